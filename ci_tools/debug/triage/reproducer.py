"""Writes a failing trial as files, and as commands that show the failure in their folder."""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from ci_tools.debug.triage.builder import Builder, Input
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import Reproducer
from ci_tools.debug.triage.symptom import typed_like
from ci_tools.model.results import Comparison
from ci_tools.model.tensors.tensor import write_raw
from ci_tools.run.build import is_bytecode
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.locate import RELEASE, nightlies_url
from ci_tools.toolchain.runtime import HAS_THRESHOLD_FLAG, spelt_inline
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.toolchain.worker.script import Check, script_for
from ci_tools.util import limits
from ci_tools.util.files import replacing, safe_name, write_atomically

# In a crash's log. It has flags of ours that the report's own command lacks.
_OUR_COMMAND = re.compile(r"^\d+\.\s+Program arguments: .*\n", re.MULTILINE)


@dataclass(frozen=True)
class ReproducerWriter:
    oracle: Oracle
    trial: Trial
    new_file: Callable[[str], Path]  # claims a name in the folder
    stem: str = "repro"
    time_limit: float | None = None  # for a tool that hangs

    def write(self) -> Reproducer:
        side, candidate, error = self.oracle.failing, self.trial.candidate, self.trial.error
        source, program = candidate.source, candidate.program
        binary = is_bytecode(source)
        name = self._copy(source, f"{self.stem}.mlirbc" if binary else f"{self.stem}.mlir")
        job = side.job_for(source)
        named = {
            file: f"flag{n}_{file.path.name}" for n, file in enumerate(job.named_files.values())
        }
        flags = job.flags_with(lambda file: self._attach(file, named[file]))
        compiling = [*self._limit("compile"), "iree-compile", name, *flags, "-o", self._module]
        written = Reproducer(
            file=name,
            function=candidate.function,
            lines=None if binary else len(source.path.read_bytes().splitlines()),
            operations=tuple(step.name for step in program.ops) if program else (),
            inputs=(),
            expected=(),
            commands=(shlex.join(compiling),),
            files=(),
            error=error.reason.replace(source.path.name, name) if error else "",
            log=_OUR_COMMAND.sub("", error.log).replace(str(source.path), name) if error else "",
        )
        return written if self.oracle.symptom.kind == "compile" else self._with_call(written)

    @property
    def _module(self) -> str:
        return f"{self.stem}.vmfb"

    def _with_call(self, written: Reproducer) -> Reproducer:
        side, trial, candidate = self.oracle.failing, self.trial, self.trial.candidate
        prefix = "" if self.stem == "repro" else f"{self.stem}_"
        given = {
            name: self._value(value, f"{prefix}input_{n}")
            for n, (name, value) in enumerate(candidate.given.items())
        }
        right = [*map(typed_like, trial.right.tensors, trial.actual)] or trial.right.tensors
        expected = [self._value(one, f"{prefix}expected_{n}") for n, one in enumerate(right)]
        comparison = None
        if (found := trial.difference) and len(trial.actual) == len(trial.right.tensors):
            comparison = found.comparison
            if (at := found.output - len(trial.actual) + len(candidate.read)) >= 0:
                comparison = structs.replace(comparison, name=f"{candidate.read[at]} afterwards")
        call = side.call_of(side.compile(candidate.source), candidate, given)
        call = replace(call, weights=self._weights())
        commands_for = self._tool_commands if call.is_plain else self._script
        commands = commands_for(call, expected, comparison)
        return structs.replace(
            written,
            inputs=tuple(given.values()),
            expected=tuple(expected),
            commands=(*written.commands, *commands),
            comparison=comparison,
        )

    def _tool_commands(
        self, call: Call, expected: Sequence[str], comparison: Comparison | None
    ) -> list[str]:
        plan = self.oracle.failing.plan
        run = [*self._limit("run"), *plan.launcher.words(), "iree-run-module"]
        run += call.arguments(plan.driver, [self._module])
        # Another result may differ by its rounding, and would go on failing once the bug is fixed.
        checks = [
            f"--expected_output={'(ignored)' if comparison and at != comparison.output else text}"
            for at, text in enumerate(expected)
        ]
        if comparison and (dtype := comparison.type.rpartition("x")[2]) in HAS_THRESHOLD_FLAG:
            checks.append(f"--expected_{dtype}_threshold={_threshold(comparison):.3g}")
        checking = shlex.join([*run, *checks])
        # Older releases take a NaN for a match, so there the values are printed as well.
        return [shlex.join(run), checking] if comparison and comparison.nans else [checking]

    def _script(
        self, call: Call, expected: Sequence[str], comparison: Comparison | None
    ) -> list[str]:
        plan, path = self.oracle.failing.plan, self.new_file(f"{self.stem}.py")

        def located(argument: str) -> str:  # the script's writer reads the files
            return argument.replace("=@", f"=@{path.parent}/")

        checks: dict[int | str, Check] = {}
        if comparison:
            at = comparison.output - len(expected) + len(call.read)
            check = (located(expected[comparison.output]), _threshold(comparison), 0.0)
            checks[call.read[at] if at >= 0 else comparison.output] = check
        call = replace(
            call,
            inputs=tuple(map(located, call.inputs)),
            values={name: located(value) for name, value in call.values.items()},
        )
        script = script_for(call, plan.driver, [self._module], checks)
        write_atomically(path, script.replace(f"{path.parent}/", "") + "\n")
        return [shlex.join([*self._limit("run"), *plan.launcher.words(), "python3", path.name])]

    def _limit(self, stage: str) -> list[str]:
        hangs = self.time_limit and self.oracle.symptom.kind == stage
        return ["timeout", "--verbose", f"{self.time_limit:g}"] if hangs else []

    def _weights(self) -> tuple[tuple[str, Artifact], ...]:
        """Attach the archives that the call needs, and return each by its name in the folder."""
        side, program = self.oracle.failing, self.trial.candidate.program
        if program and "parameter" not in program.text:
            return ()
        files = [
            (scope, self._attach(file, f"weights{index}{file.path.suffix}"))
            for index, (scope, file) in enumerate(side.weights)
        ]
        files += side.plan.modules[0].module.writes_weights.items()
        return tuple((scope, Artifact(Path(name), "")) for scope, name in files)

    def _value(self, value: Input, stem: str) -> str:
        """Write raw bytes, which every release reads, and return the value as --input takes it."""
        if isinstance(value, str):
            return value
        with replacing(self.new_file(f"{stem}.bin")) as temporary:
            write_raw(value, temporary)
        return spelt_inline(value) or f"{value.type}=@{stem}.bin"

    def _attach(self, file: Artifact, name: str) -> str:
        """Copy a file into the folder, or link to it if it is large."""
        if file.path.stat().st_size <= limits.SAVED_FILE_BYTES:
            return self._copy(file, safe_name(name))
        (link := self.new_file(safe_name(name))).unlink(missing_ok=True)
        link.symlink_to(file.path)
        return link.name

    def _copy(self, file: Artifact, name: str) -> str:
        with replacing(self.new_file(name)) as temporary:
            shutil.copyfile(file.path, temporary)
        return name


def tools_on_path(side: Builder, *, for_script: bool) -> list[str]:
    """Return the commands that put the failing side's tools on the path."""
    config, origin = side.plan.config, side.toolchain.installation.origin
    if not config.options.toolchain:
        return []
    if RELEASE.fullmatch(origin):
        is_nightly = "rc" in origin
        version = origin if is_nightly else side.toolchain.record().release
        wheels = [f"iree-base-{part}=={version}" for part in ("compiler", "runtime")]
        wheels += ["--find-links", nightlies_url()] if is_nightly else []
        install = shlex.join(["venv/bin/pip", "install", "--quiet", *wheels])
        return ["python3 -m venv venv", install, 'export PATH="$PWD/venv/bin:$PATH"']
    tools = [tool for tool in map(side.toolchain.find, ("iree-compile", "iree-run-module")) if tool]
    if any(tool.is_relative_to(config.cache.folder) for tool in tools):
        return [f"# with the tools of {re.sub(r'^/.*/', '', origin)} on the PATH"]
    folders = ":".join(dict.fromkeys(str(tool.parent) for tool in tools))
    commands = [f'export PATH={shlex.quote(folders)}:"$PATH"']
    if for_script and (bindings := find_bindings(side.toolchain)):
        commands.append(f"export PYTHONPATH={shlex.quote(str(bindings.parents[2]))}")
    return commands


def _threshold(comparison: Comparison) -> float:
    """Return one absolute threshold, as IREE's tools take it, that lies between right and wrong."""
    allowed = comparison.atol + comparison.bound
    return (
        max(allowed, comparison.max_error / 2)
        if comparison.non_finite
        else comparison.max_error / 2
    )
