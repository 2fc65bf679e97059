"""Draws sequences of what happens to a CI setup, and holds each verdict against a plain run.

The plain run starts from nothing: new files, an empty cache and a healthy machine.

    python -m tests.support.sequences SECONDS [FIRST_SEED]
"""

import contextlib
import functools
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

from ci_tools.util.files import sha256_of_file
from tests.support.cli import iree_ci, write
from tests.support.programs import BROKEN, DOUBLE, RIGHT
from tests.support.toolchains import build_tree, real_tool

STEPS = 14
_ROOT = Path(__file__).parents[2]
_SQUARE = DOUBLE.replace("addf", "mulf")
_IN_TWO_DISPATCHES = DOUBLE.replace(
    "return %y",
    "%b = util.optimization_barrier %y : tensor<4xf32>\n"
    "  %z = math.absf %b : tensor<4xf32>\n  return %z",
)
_TRANSFORM = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%it: !transform.any_op {transform.readonly}) {
    transform.yield
  }
}"""
_PIPELINE = "builtin.module(iree-preprocessing-transform-interpreter{transform-spec-path=pre.mlir})"
_REAL = 'exec "$(dirname "$0")/remembering" "$@"'
# The real compiler, asked each distinct question once, or a sequence would take minutes.
_REMEMBERING = """#!/bin/bash
[ "$1" = --version ] && exec {real} "$@"
words="$*"; words=${{words/ --mlir-disable-threading}}; given=/dev/null; spec=/dev/null
[ -e "$1" ] && given=$1
[[ $words =~ spec-path=([^}}]*) ]] && spec=${{BASH_REMATCH[1]}}
at={answers}/$({{ echo "${{words/$spec}}"; cat $given $spec; }} | sha256sum | head -c 32)
if ! [ -e $at/code ]; then
  mkdir -p $at; {real} "$@" >$at/out 2>$at/err; echo $? >$at/code
  cp module.vmfb statistics.json $at 2>/dev/null
fi
cp $at/*.vmfb $at/*.json . 2>/dev/null; cat $at/out; cat $at/err >&2; exit $(<$at/code)
"""
_MISCOMPILE = (
    'case $1 in model.mlir) sed s/addf/mulf/ $1 >m.mlir; shift; set -- m.mlir "$@" ;; esac'
)
# What each file may hold. `compiler` is the one behind the toolchain's wrapper.
CONTENTS = {
    "plain.mlir": (DOUBLE, _IN_TWO_DISPATCHES, _SQUARE),
    "expected.bin": (np.float32([2, 4, 6, 8]).tobytes(), np.float32([1, 4, 9, 16]).tobytes()),
    "known.mlir": (BROKEN, DOUBLE),
    "mirror/remote.mlir": (DOUBLE, _SQUARE),
    "pre.mlir": (_TRANSFORM, "garbage"),
    "compiler": (f"#!/bin/sh\n{_REAL}\n", f"#!/bin/sh\n{_MISCOMPILE}\n{_REAL}\n"),
}
_CASES = {
    "plain": RIGHT | {"source": "plain.mlir", "expect": ["4xf32=@expected.bin"]},
    "known": RIGHT
    | {"source": "known.mlir", "xfail": {"stage": ["compile", "run"], "reason": "r"}},
    "remote": RIGHT
    | {
        "source": "https://models.invalid/remote.mlir",
        "flags": [f"--iree-preprocessing-pass-pipeline={_PIPELINE}"],
    },
}
_READS = {
    "s/plain": ("plain.mlir", "expected.bin", "compiler"),
    "s/known": ("known.mlir", "compiler"),
    "s/remote": ("mirror/remote.mlir", "pre.mlir", "compiler"),
}
# How to take each mechanism out of the product.
MECHANISMS = {
    "control": {"toolchain.control.Controls.fault_of_flags": lambda *_: None},
    "identity of tools": {"toolchain.identity.key_of": lambda own, *_: own[0]},
    "identity of cases": {"run.runner._holds": lambda entry, _: entry.result.outcome != "error"},
    "one run a folder": {
        f"reports.folder.ResultsFolder.{name}": lambda *_, **__: None
        for name in ("mark_unfinished", "invalidate", "clear")
    },
}
_plain_runs = {}


@functools.cache
def _answers():
    return tempfile.TemporaryDirectory()


@functools.cache
def _hash_of_tool(path):
    return sha256_of_file(path)


def _hash_once(path):
    """Each empty cache would hash the real compiler's library again."""
    return _hash_of_tool(path) if path.stat().st_size > 1 << 20 else sha256_of_file(path)


class WrongVerdictError(AssertionError):
    pass


@contextlib.contextmanager
def disabled(mechanism):
    with contextlib.ExitStack() as patches:
        patches.enter_context(
            mock.patch("ci_tools.toolchain.cache.store.sha256_of_file", _hash_once)
        )
        for name, stand_in in MECHANISMS.get(mechanism, {}).items():
            patches.enter_context(mock.patch(f"ci_tools.{name}", stand_in))
        yield


class Checkout:
    """A suite, its files, a toolchain and a cache."""

    def __init__(self, folder, state, *, wraps_runtime=True):
        self.folder, self.state = Path(folder), {}
        for name, choice in state.items():
            self.put(name, choice)
        script = _REMEMBERING.format(real=real_tool("iree-compile"), answers=_answers().name)
        write(self.folder / "remembering", script).chmod(0o755)
        cases = [{"id": name, **case} for name, case in _CASES.items()]
        self.suite = write(self.folder / "s.yaml", yaml.safe_dump({"cases": cases}))
        fault = f'[ -e {folder}/broken ] && {{ echo "an unheard-of fault" >&2; exit 1; }}'
        # By a variable, or the file that comes and goes would count as a part of the wrapper.
        upgrade = f"next=upgrade; [ -e {folder}/$next ] && mv {folder}/$next {folder}/compiler"
        scripts = {
            "iree_compile": f"case $1 in *.mlir) {fault}; {upgrade} ;; esac\n"
            f'exec {folder}/compiler "$@"'
        }
        if wraps_runtime:  # which also keeps the device worker out
            scripts["iree_run_module"] = f'{fault}; exec "$REAL" "$@"'
        self.options = ["--toolchain", build_tree(self.folder / "tree", **scripts), "-j", 1]
        self.options += ["--cache-dir", self.folder / "cache"]
        self.options += ["--mirror", f"https://models.invalid/={folder}/mirror"]

    def put(self, name, choice, at=None):
        path, content = self.folder / (at or name), CONTENTS[name][choice]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o755)
        if at is None:
            self.state[name] = choice


def plain_result(case_id, state):
    """Kept by the files that the case reads, since a plain run is what takes the time."""

    def key(name):
        return name, *(state[file] for file in _READS[name])

    if key(case_id) not in _plain_runs:
        wanted = [
            word for name in _READS if key(name) not in _plain_runs for word in ("--only", name)
        ]
        with tempfile.TemporaryDirectory() as folder, disabled(None):
            fresh = Checkout(folder, state)
            done = iree_ci("run", fresh.suite, *fresh.options, *wanted, "--out", f"{folder}/out")
            assert "error" not in done.outcomes.values(), done.text
            _plain_runs.update({key(name): result for name, result in done.cases.items()})
    return _plain_runs[key(case_id)]


class Sequence:
    """Each public method is a step."""

    def __init__(self, folder, seed, without=None):
        self._random, self._without = random.Random(seed), without
        self._at = Checkout(folder, dict.fromkeys(CONTENTS, 0), wraps_runtime=seed % 4 != 3)
        self._folder, self._story = Path(folder), [f"seed {seed}"]
        self._last, self._base = self.run, None
        self.verdicts = 0

    def take(self, count):
        steps = {
            self.run: 2, self.resume: 4, self.rerun: 1, self.bundle: 2, self.shards: 1,
            self.baseline: 3, self.own_baseline: 1, self.kill: 2, self.on_broken_machine: 2,
            self.swap_during_run: 1,
        }  # fmt: skip
        for number in range(count):
            if number % 2:
                step = self._random.choices((self.edit, self.swap), (3, 1))[0]
            else:
                step = self._random.choices(list(steps), list(steps.values()))[0]
            self._story.append(step.__name__)
            step()
            if step in steps and step != self.rerun:
                self._last = step

    def edit(self):
        names = [name for name in CONTENTS if name != "compiler"]
        for name in self._random.sample(names, self._random.randint(1, 2)):
            others = [it for it in range(len(CONTENTS[name])) if it != self._at.state[name]]
            self._at.put(name, self._random.choice(others))

    def swap(self):
        self._at.put("compiler", 1 - self._at.state["compiler"])

    def run(self):
        self._judge(self._run("out"))

    def resume(self):
        self._judge(self._run("out", "--resume"))

    def rerun(self):
        self._last()

    def bundle(self):
        path = self._folder / "b.bundle"
        self._ci("bundle", self._at.suite, *self._at.options, "--out", path)
        resume = ["--resume"] * self._random.randint(0, 1)
        out = self._folder / "bundled"
        self._judge(self._ci("run", "--bundle", path, *self._at.options, "--out", out, *resume))

    def shards(self):
        for index in (1, 2):
            self._run(f"shards/{index}", "--shard", f"{index}/2", "--resume")
        self._judge(self._report("shards"))

    def baseline(self):
        if self._base is None:
            self._judge(self._run("base"))
            self._base = dict(self._at.state)
            self.edit()
        extra = self._random.choice([[], ["--skip-unchanged"], ["--skip-unchanged", "--resume"]])
        self._judge(self._run("out", "--baseline", self._folder / "base", *extra), self._base)

    def own_baseline(self):
        """A job that keeps its baseline in its results folder is run twice."""
        shutil.rmtree(self._folder / "own", ignore_errors=True)
        self._judge(self._run("own"))
        base = dict(self._at.state)
        self.edit()
        for _ in range(2):
            self._judge(self._run("own", "--baseline", self._folder / "own"), base)

    def kill(self):
        words = ["run", self._at.suite, *self._at.options, "--out", self._folder / "out"]
        child = [sys.executable, "-c", f"import {__spec__.name} as it; it.run_and_die()"]
        child += [self._without or "", self._random.randint(1, 2), *words]
        done = subprocess.run(list(map(str, child)), cwd=_ROOT, capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        report = self._report("out")
        is_refused = report.code == 2 or (report.code == 1 and report.results["problems"])
        self._require(is_refused, f"a killed run is reported, with exit code {report.code}")

    def on_broken_machine(self):
        write(self._folder / "broken", "")
        self._judge(self._run("out"), may_err=True)
        (self._folder / "broken").unlink()

    def swap_during_run(self):
        other = 1 - self._at.state["compiler"]
        self._at.put("compiler", other, at="upgrade")
        self._judge(self._run("out"), may_err=True)
        if (self._folder / "upgrade").exists():  # nothing had to be compiled
            (self._folder / "upgrade").unlink()
        else:
            self._at.put("compiler", 1 - other)

    def _ci(self, *words):
        with disabled(self._without):
            return iree_ci(*words)

    def _run(self, out, *more):
        return self._ci(
            "run", self._at.suite, *self._at.options, "--out", self._folder / out, *more
        )

    def _report(self, source):
        places = ("--out", self._folder / "report", "--cache-dir", self._folder / "cache")
        return self._ci("report", self._folder / source, *places)

    def _judge(self, done, base=None, *, may_err=False):
        self._require(done.code in (0, 1, 4) and done.cases.keys() == _READS.keys(), done.text)
        for name, result in done.cases.items():
            plain = plain_result(name, self._at.state)
            wanted = plain["outcome"], plain["stage"]
            if base and plain["outcome"] == "pass":
                before = plain_result(name, base)["metrics"].get("dispatch_count", np.inf)
                if plain["metrics"]["dispatch_count"] > before:
                    wanted = "fail", "compile"
            got = result["outcome"], result["stage"]
            is_excused = got[0] == "error" and may_err
            is_settled = got[0] == "skip" and wanted[0] == "pass" and base
            problem = f"{name} is {got}, and in a plain run {wanted}: {result['reason']}"
            self._require(got == wanted or is_excused or is_settled, problem)
            self.verdicts += 1
        is_red = not {"fail", "xpass", "error"}.isdisjoint(done.outcomes.values())
        self._require(bool(done.code) == is_red, f"exit code {done.code} for {done.outcomes}")

    def _require(self, condition, problem):
        if not condition:
            raise WrongVerdictError(f"{problem}\nafter: {', '.join(self._story)}")


def run_and_die():
    """In a child: a run that is killed as soon as it has noted so many results."""
    from ci_tools.run.runner import Journal

    without, count, *words = sys.argv[1:]
    add, added = Journal.add, itertools.count(1)

    def add_and_die(*arguments):
        add(*arguments)
        if next(added) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)

    with disabled(without), mock.patch.object(Journal, "add", add_and_die):
        iree_ci(*words)


def main(seconds, first_seed=100):
    deadline, verdicts = time.monotonic() + seconds, 0
    for count in itertools.count(1):
        with tempfile.TemporaryDirectory() as folder:
            sequence = Sequence(folder, first_seed + count - 1)
            sequence.take(STEPS)
        verdicts += sequence.verdicts
        print(f"{count} sequences, {count * STEPS} steps, {verdicts} verdicts", flush=True)
        if time.monotonic() > deadline:
            break


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
