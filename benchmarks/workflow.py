"""Whether the reusable workflow's own commands catch a slowdown, and raise no false alarm.

    python benchmarks/workflow.py --sku sm_80
    python benchmarks/workflow.py --sku cpu --slowdown 25

Where the GPU's host has no compiler, let `job compile` run elsewhere first:

    python benchmarks/workflow.py --sku sm_80 --prepare bundles
    python benchmarks/workflow.py --sku sm_80 --prepared bundles

A push to main and two pull requests go through `iree-ci job plan`, `compile`, `run` and `report`,
against the tests' GitHub on loopback. Each pull request is compiled once, and then run and reported
--runs times. The unchanged one does one more step in thousands, because a module that is the very
same as the base's is never tested, and so could raise no alarm.
"""

import argparse
import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from measuring import at_least, at_most
from noise import chain

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT))

from tests.support.github import FakeGitHub  # noqa: E402

FEWEST_CAUGHT = 0.9
STEPS = 30_000
SUITE = """\
name: workflow
cases:
  - id: chain
    source: chain.mlir
    inputs: ["{elements}xf32=0.5"]
    expect: ["{elements}xf32=1"]
    benchmark: true
"""


@dataclass
class Repository:
    folder: Path
    github: FakeGitHub
    sku: str
    elements: int
    deadline: float
    prepared: Path | None  # where each commit's bundle is, if they are compiled already

    def commit(self, steps: int) -> str:
        model = chain(self.elements, steps)
        (self.folder / "chain.mlir").write_text(model)
        (self.folder / "suite.yaml").write_text(SUITE.format(elements=self.elements))
        commit = hashlib.sha1(model.encode()).hexdigest()
        self.github.files[commit, "chain.mlir"] = model.encode()
        return commit


class WorkflowRun:
    """Its plan and compile jobs run at once."""

    def __init__(self, repository: Repository, steps: int, base: str | None = None) -> None:
        self.repository, github = repository, repository.github
        self.commit = repository.commit(steps)
        self.temp = Path(tempfile.mkdtemp(dir=repository.folder.parent))
        self.job, self.plan = f"{repository.sku}-1-of-1", ("--plan", self.temp / "plan")
        self.bundles = () if repository.sku == "cpu" else ("--bundles", self.temp / "bundles")
        self.steps, github.parents[self.commit] = steps, [base] if base else []
        event = {"pull_request": github.add_pull(1, self.commit, base=base)} if base else {}
        (self.temp / "event.json").write_text(json.dumps(event))
        self.record = github.add_run(self.commit, "pull_request" if base else "push")
        self._job("plan", "suite.yaml", "--sku", repository.sku, "--baseline", "merge-base")
        if repository.prepared:
            (self.temp / "bundles").mkdir()
            for name, commit in (("cases", self.commit), ("base", base)):
                if commit:
                    shutil.copy(repository.prepared / commit, self.temp / f"bundles/{name}.bundle")
        elif self.bundles:
            self._job("compile", self.job, *self.bundles)
            github.add_artifact(self.record, f"iree-ci-bundle-{self.job}", self.temp / "bundles")

    def finish(self) -> tuple[int, dict]:
        """The report's exit code, and the case."""
        self.repository.commit(self.steps)
        self._job("run", self.job, *self.bundles, "--out", self.temp / "parts/one")
        code = self._job("report", self.temp / "parts", "--out", self.temp / "results")
        return code, json.loads((self.temp / "results/results.json").read_text())["cases"][0]

    def _job(self, *words: object) -> int:
        variables = self.repository.github.environment() | {
            "GITHUB_EVENT_PATH": str(self.temp / "event.json"),
            "GITHUB_RUN_ID": str(self.record["id"]),
            "GITHUB_SHA": self.commit,
            "PYTHONPATH": os.pathsep.join([str(PROJECT), *sys.path[1:]]),
        }
        done = subprocess.run(
            [sys.executable, "-m", "ci_tools", "job", *map(str, (*words, *self.plan))],
            cwd=self.repository.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=max(1, self.repository.deadline - time.monotonic()),
        )
        if done.returncode > 1:
            sys.exit(f"job {words[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.returncode


def steps_of_pulls(percent: float) -> dict[str, int]:
    return {"slower": round(STEPS * (1 + percent / 100)), "unchanged": STEPS + 1}


def prepare(repository: Repository, percent: float, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for steps in (STEPS, *steps_of_pulls(percent).values()):
        run = WorkflowRun(repository, steps)
        shutil.copy(run.temp / "bundles/cases.bundle", folder / run.commit)


def measure(repository: Repository, percent: float, runs: int) -> bool:
    push = WorkflowRun(repository, STEPS)
    code, case = push.finish()
    print(f"base: {case['outcome']}, {case['metrics'].get('time_ms')} ms on {case['device']}")
    if code:
        sys.exit(case["reason"])
    repository.github.branches["main"] = push.commit
    repository.github.add_artifact(push.record, "iree-ci-results", push.temp / "results")
    pulls = {
        name: WorkflowRun(repository, steps, push.commit)
        for name, steps in steps_of_pulls(percent).items()
    }
    made, red = Counter(), Counter()
    try:
        for name in [*pulls] * runs:
            started = time.monotonic()
            code, case = pulls[name].finish()
            change = next(it for it in case["versus"]["changes"] if it["metric"] == "time_ms")
            if change["method"] != "interleaved":
                sys.exit(f"the base was not timed in turns with head: {change['summary']}")
            made[name] += 1
            red[name] += bool(code) and (name == "unchanged" or change["verdict"] == "regressed")
            seconds = time.monotonic() - started
            print(f"{name:<10} exit {code} {seconds:5.1f} s  {change['summary']}", flush=True)
    except subprocess.TimeoutExpired:
        print("MISSED: the time limit came before the last run")
    caught = f"caught, of {made['slower']} runs with {percent:g}% more work"
    alarms = f"alarms, in {made['unchanged']} unchanged runs"
    return all(
        [
            at_least(caught, red["slower"], math.ceil(FEWEST_CAUGHT * runs), "runs"),
            at_most(alarms, red["unchanged"], 0, "runs"),
            made["unchanged"] == runs,
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sku", default="cpu")
    parser.add_argument("--slowdown", type=float, default=10, help="percent more work")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--limit", type=float, default=270, help="seconds in all")
    parser.add_argument("--prepare", type=Path, metavar="DIR")
    parser.add_argument("--prepared", type=Path, metavar="DIR")
    given = parser.parse_args()
    # A software GPU, such as lavapipe, gets as little work as the CPU.
    elements = 64 if given.sku in ("cpu", "vulkan") else 1 << 21
    deadline = time.monotonic() + given.limit
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "checkout")).mkdir()
        repository = Repository(folder, FakeGitHub(), given.sku, elements, deadline, given.prepared)
        if given.prepare:
            prepare(repository, given.slowdown, given.prepare)
            return 0
        return int(not measure(repository, given.slowdown, given.runs))


if __name__ == "__main__":
    sys.exit(main())
