"""Compiles a module, cached by the content of everything that goes into it.

The compiler also prints its dispatches while it makes the module, which costs no second compile.
The --iree-hal-dump-executable-* flags would do the same, but they change the module's bytes.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import Struct

from ci_tools.mlir.host import host_code
from ci_tools.mlir.root_op import Configuration, configurations_in
from ci_tools.mlir.syntax import UnreadableError, is_plain_text, source_dialect
from ci_tools.model.case import Location
from ci_tools.model.results import Kernel
from ci_tools.toolchain import control
from ci_tools.toolchain.backends.cpu import cpu_identity
from ci_tools.toolchain.backends.registry import backend_named_by
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact, check_unchanged, watched
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.failure import (
    ToolError,
    blames_the_system,
    explain,
    has_crash_report,
    has_error,
)
from ci_tools.toolchain.flags import named_by_flags, named_by_source, renamed
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util.environment import tool_environment
from ci_tools.util.files import key_of
from ci_tools.util.flags import flag_value, without
from ci_tools.util.process import Finished
from ci_tools.util.secrets import scrub

MODULE = "module.vmfb"
TUNING_SPEC_FLAG = "--iree-codegen-tuning-spec-path"
LIBRARY_SPEC_FLAG = "--iree-codegen-transform-dialect-library"
SPEC_FLAGS = (TUNING_SPEC_FLAG, LIBRARY_SPEC_FLAG)
_STATISTICS = ("--iree-scheduling-dump-statistics-format", "--iree-scheduling-dump-statistics-file")
_ONE_THREAD = "--mlir-disable-threading"
_SMALL_SOURCE_BYTES = 1 << 20
_DEADLOCK_SECONDS = 2.0
_RECIPE = 7  # raise it when entries gain facts, so that older ones are not reused

FLOW = "iree-ci-flow.mlir"
_HOST = "iree-ci-host.mlir"
_PRINTED_FOLDER = "iree-ci-ir"
_AFTER_FLOW = "iree-stream-verify-input"
_AFTER_ALLOCATION = "iree-stream-verify-lowering-to-cmd"
_AFTER_CONFIGURATION = "iree-hal-translate-target-executable-variants"
LOCATED = ("--mlir-print-debuginfo",)
WITHOUT_DATA = (
    "--mlir-elide-elementsattrs-if-larger=8",
    "--mlir-elide-resource-strings-if-larger=8",
)
# Weights are left out. The limits are above what the compiler puts inside a dispatch.
_FLOW_PRINTING = (
    *LOCATED,
    "--mlir-elide-elementsattrs-if-larger=2048",
    "--mlir-elide-resource-strings-if-larger=8192",
)
_PRINTED_WHOLE_BYTES = 512 << 20
_UNKNOWN_PASS = re.compile(r"for the --mlir-print-ir-before option|argument '--mlir-print-ir-tree")


@dataclass(frozen=True)
class CompileJob:
    """A source and its flags: all that one run of iree-compile is given."""

    source: Artifact
    flags: tuple[str, ...]
    named_files: dict[str, Artifact] = field(default_factory=dict)  # by the flag value
    untuned: "CompileJob | None" = None  # the same without its spec, if it has one
    stem: str = "model"

    @property
    def source_name(self) -> str:
        """Return the name to compile it under.

        Modules embed their source's name, so a fixed one keeps them the same on every host.
        """
        return self.stem + (".mlirbc" if self.source.path.suffix == ".mlirbc" else ".mlir")

    def plain_flags(self) -> list[str]:
        """Return the flags, with each file that they name given by its real path."""
        return self.flags_with(lambda file: str(file.path))

    def flags_with(self, name: Callable[[Artifact], str]) -> list[str]:
        files = self.named_files
        if not files:
            return list(self.flags)
        return [
            renamed(flag, lambda text: name(files[text]) if text in files else None)
            for flag in self.flags
        ]


class ModuleFacts(Struct, frozen=True):
    """What a compile showed about a module, which the cache keeps beside it."""

    seconds: float = 0.0
    dispatch_count: int | None = None
    kernels: tuple[Kernel, ...] = ()
    configurations: dict[str, Configuration] = {}  # by dispatch
    cpu_seconds: float | None = None


class _Outcome(Struct, frozen=True):
    facts: ModuleFacts = ModuleFacts()
    refusal: str | None = None  # a diagnosis, which the same input always gives again


@dataclass(frozen=True)
class CompiledModule:
    artifact: Artifact
    facts: ModuleFacts
    was_cached: bool
    written: dict[str, Artifact] = field(default_factory=dict)  # other files that flags asked for
    flow: Artifact | None = None  # the module once its dispatches were formed, without its weights
    host: Artifact | None = None  # the host's code once its memory was laid out


class Compiler:
    """Runs one toolchain's iree-compile, and caches what it makes."""

    def __init__(
        self,
        toolchain: Toolchain,
        cache: Cache,
        *,
        crowded: bool = False,
        variables: Mapping[str, str] | None = None,
        target_flags: Sequence[str] = (),
    ) -> None:
        self._variables = dict(variables or {})
        self._target_flags = target_flags  # all that a program with no flags of its own gets
        self.toolchain = toolchain
        self._cache = cache
        self.crowded = crowded  # whether compiles fill the cores, where threads only cost time

    def key(self, job: CompileJob, purpose: str) -> str:
        return self._key(job, purpose, self._files_read(job))

    def has_compiled(self, job: CompileJob) -> bool:
        return bool(self._cache.find(_kind_of(job), self.key(job, "module")))

    def compile(self, job: CompileJob, budget: Budget) -> CompiledModule:
        read = self._files_read(job)

        def build(folder: Path) -> _Outcome:
            with self._unchanged(read):
                return self._build(job, budget, folder)

        entry = self._cache.ensure(_kind_of(job), self._key(job, "module", read), build)
        outcome = entry.facts(_Outcome)
        if outcome.refusal:
            raise self.failure(job, Finished(1, "", outcome.refusal, 0.0))
        written = {name: Artifact.in_entry(entry, name) for name in entry.manifest.files}
        module, flow = written.pop(MODULE), written.pop(FLOW, None)
        host = written.pop(_HOST, None)
        return CompiledModule(module, outcome.facts, entry.was_cached, written, flow, host)

    def flow(self, job: CompileJob, budget: Budget, *, with_weights: bool) -> Artifact:
        """Return the module once its dispatches are formed, with its locations."""
        flags = LOCATED if with_weights else _FLOW_PRINTING
        entry = self._cache.ensure(
            "programs",
            self.key(job, f"flow {with_weights}"),
            lambda to: (to / "flow.mlir").write_text(self.compile_to("flow", job, budget, *flags)),
        )
        return Artifact.in_entry(entry, "flow.mlir")

    def compile_to(self, phase: str, job: CompileJob, budget: Budget, *extra: str) -> str:
        """Return the IR after a phase. A control decides whether a failure is the program's."""
        try:
            return self._printed(phase, job, budget, extra)
        except ToolError as error:
            raise self._on_evidence(job, error, budget) from None

    def input_phase(self, job: CompileJob, budget: Budget, *extra: str) -> str:
        """Return the program as the evaluator reads it. The job need name no device."""
        is_bytecode = job.source.path.suffix == ".mlirbc"
        is_untold = flag_value(job.flags, "--iree-input-type") is None
        if is_bytecode and is_untold and source_dialect(job.source.path) == "stablehlo":
            # Stopped early, IREE 3.14 fails on a portable artifact whose type it must detect.
            extra += ("--iree-input-type=stablehlo",)
        return self._printed("input", job, budget, extra)

    def optimised(self, source: Artifact, budget: Budget, *flags: str, label: str = "") -> str:
        """Return what iree-opt prints. An error calls the source `label`, or else by its path."""
        # Under the name that the compiler knows it by, so that their locations agree.
        name, tool = CompileJob(source, ()).source_name, self.toolchain.tool("iree-opt")
        with self._cache.scratch() as folder, _linked(folder / name, source.path):
            finished = budget.run([tool, name, *flags, "-o", "printed.mlir"], folder)
            if not finished.ok:
                raise explain(finished, "iree-opt", {name: label or str(source.path)})
            return (folder / "printed.mlir").read_text(errors="replace")

    def _printed(self, phase: str, job: CompileJob, budget: Budget, extra: Sequence[str]) -> str:
        with self._unchanged(self._files_read(job)), self._cache.scratch() as folder:
            flags = [f"--compile-to={phase}", *extra, "-o", "printed.mlir"]
            finished = self.invoke(job, flags, budget, folder)
            if not finished.ok or not (folder / "printed.mlir").is_file():
                raise self.failure(job, finished)
            return (folder / "printed.mlir").read_text(errors="replace")

    def invoke(
        self, job: CompileJob, extra: Sequence[str], budget: Budget, folder: Path
    ) -> Finished:
        """Run the compiler inside `folder`, so that whatever its flags write lands there."""
        flags = [*without(job.plain_flags(), *_STATISTICS), *extra]
        is_ours_to_choose = flag_value(flags, _ONE_THREAD) is None
        is_small = job.source.path.stat().st_size < _SMALL_SOURCE_BYTES
        with _linked(folder / job.source_name, job.source.path):
            command = [str(self.toolchain.tool("iree-compile")), job.source_name, *flags]
            run = partial(budget.run, cwd=folder, env=tool_environment() | self._variables)
            if is_ours_to_choose and self.crowded and is_small:
                return run([*command, _ONE_THREAD])
            if not is_ours_to_choose or flag_value(flags, LIBRARY_SPEC_FLAG) is None:
                return run(command)
            # With threads, IREE 3.14 now and then deadlocks on its own lock as it loads a library.
            finished = run(command, most_idle=_DEADLOCK_SECONDS)
            is_deadlocked = finished.timed_out and budget.left > 0
            return run([*command, _ONE_THREAD]) if is_deadlocked else finished

    def failure(self, job: CompileJob, finished: Finished) -> ToolError:
        error = explain(finished, "iree-compile", {job.source_name: str(job.source.path)})
        if error.location and not Path(error.location.file).is_absolute():
            error.location = Location(str(job.source.path))
        return error

    def control_job(self, job: CompileJob) -> CompileJob:
        """Return the control program under the job's flags, without any tuning spec."""
        job, source = job.untuned or job, control.control_source(self._cache)
        flags = without(job.flags, "--compile-from")
        return replace(job, source=source, flags=flags, stem=control.NAME)

    def _key(self, job: CompileJob, purpose: str, read: Sequence[Artifact]) -> str:
        """Return a hash of all that `invoke` gives the compiler."""
        flags = without(job.flags_with(lambda file: file.sha256), *_STATISTICS)
        # A file of flags may ask for the host's processor too.
        may_be_for_host = any(
            flag.endswith("host") or flag.startswith(("@", "--flagfile")) for flag in flags
        )
        host = cpu_identity() if may_be_for_host else None
        # In a folder that a flag names, the compiler finds each file by its name.
        plain = job.plain_flags()
        in_folders = set(named_by_flags(plain, folders=True)) - set(named_by_flags(plain))
        flags = (*flags, *map(str, sorted(in_folders)))
        hashes, compiler = [file.sha256 for file in read], self.toolchain.compiler_digest
        return key_of(
            _RECIPE, purpose, job.source_name, flags, hashes, compiler, host, self._variables
        )

    def _files_read(self, job: CompileJob) -> list[Artifact]:
        """List the job's own files, and any others that the real command leads to."""
        known = [job.source, *job.named_files.values()]
        others = [
            *named_by_flags(job.plain_flags(), folders=True),
            *named_by_flags(list(self._variables.values())),
        ]
        # A spec or a transform can link an object, just as the source can.
        programs = [watched(path, self._cache) for path in others if path.suffix == ".mlir"]
        for program in (job.source, *programs):
            others += named_by_source(program, self._cache)
        if (backend := backend_named_by(job.flags)) and backend.name == "hip":
            others += self.toolchain.device_libraries
        paths = {file.path for file in known} if others else ()
        return [*known, *(watched(path, self._cache) for path in others if path not in paths)]

    @contextmanager
    def _unchanged(self, read: Sequence[Artifact]) -> Iterator[None]:
        """Raise after the block if an input changed, since no module or failure then counts."""
        try:
            yield
        finally:
            self.toolchain.check_unchanged()
            check_unchanged(read, self._cache)

    def _on_evidence(self, job: CompileJob, error: ToolError, budget: Budget) -> ToolError:
        """Run a control, and blame the case's flags for the failure if the control fails too."""
        own = self.control_job(job)
        flags, _ = self.toolchain.adapted(self._target_flags)
        plain = replace(own, flags=flags, named_files={})
        # All that the compiler says about a line or an operation shows that it got that far.
        is_placed = error.location or "note: see current operation" in error.log
        reached = (error.cause == "refused" and is_placed) or has_crash_report(error.log)
        is_usual = reached and not blames_the_system(error.log)
        fault = self.toolchain.controls.fault_of_flags(
            self._control(own, budget),
            self._control(plain, budget),
            "in the program" if is_usual else control.symptom_of(error),
            "even a trivial program does not compile here",
        )
        return control.blame_flags(error, fault) if fault else error

    def _control(self, job: CompileJob, budget: Budget) -> control.Control:
        def attempt() -> None:
            with self._cache.scratch() as folder:
                flags = ["-o", MODULE]
                finished = self.invoke(job, flags, control.control_budget(budget.seconds), folder)
                if error := self._failure_in(folder, job, finished):
                    raise error

        return control.Control(self.key(job, "control"), attempt)

    def _failure_in(self, folder: Path, job: CompileJob, finished: Finished) -> ToolError | None:
        if not finished.ok:
            return self.failure(job, finished)
        if (folder / MODULE).is_file() and (folder / MODULE).stat().st_size:
            return None
        return ToolError("crash", "iree-compile exited with 0 but wrote no module", finished.output)

    def _build(self, job: CompileJob, budget: Budget, folder: Path) -> _Outcome:
        extra = [f"{_STATISTICS[0]}=json", f"{_STATISTICS[1]}=statistics.json", "-o", MODULE]
        backend = backend_named_by(job.flags)
        extra += backend.kernel_flags if backend else ()
        tool = self.toolchain.tool("iree-compile")
        recording = _recording_flags(job.flags, tool, job.source.path)
        finished = self.invoke(job, [*recording, *extra], budget, folder)
        if not finished.ok and _UNKNOWN_PASS.search(finished.output):
            finished = self.invoke(job, extra, budget, folder)
        configurations = _gather_printed(folder)
        if error := self._failure_in(folder, job, finished):
            error = self._on_evidence(job, error, budget)
            if error.cause != "refused" or not _is_about_source(job, finished):
                raise error
            (folder / MODULE).unlink(missing_ok=True)
            outcome = _Outcome(refusal=scrub(finished.output)[:20_000])
        else:
            kernels = tuple(backend.kernels_in(folder) if backend else ())
            count = _dispatch_count(folder)
            facts = ModuleFacts(
                finished.seconds, count, kernels, configurations, finished.cpu_seconds
            )
            outcome = _Outcome(facts)
        shutil.rmtree(folder / "intermediates", ignore_errors=True)
        (folder / "statistics.json").unlink(missing_ok=True)
        return outcome


def _kind_of(job: CompileJob) -> str:
    # A workflow saves `modules` in GitHub's cache, which a fork's pull request can read.
    given = (job.source.path, *named_by_flags(job.plain_flags()))
    return "modules" if all(map(is_plain_text, given)) else "weighted"


def _is_about_source(job: CompileJob, finished: Finished) -> bool:
    # A diagnostic that names one of the flags' files would name a stale path next time.
    names_a_file = any(str(file.path) in finished.output for file in job.named_files.values())
    return has_error(finished.output) and not (names_a_file or blames_the_system(finished.output))


@contextmanager
def _linked(link: Path, source: Path) -> Iterator[None]:
    link.symlink_to(source)
    try:
        yield
    finally:
        link.unlink()


def _dispatch_count(folder: Path) -> int | None:
    try:
        statistics = json.loads((folder / "statistics.json").read_bytes())
        return int(statistics["stream-aggregate"]["execution"]["dispatch-count"])
    except (OSError, ValueError, KeyError):
        return None


def _recording_flags(flags: Sequence[str], compiler: Path, source: Path) -> list[str]:
    """Return the flags that print the IR, or none where they would disturb the job's own."""
    if any(
        re.match(r"--(?:mlir-(?:print|elide)|dump-|iree-hal-dump-|compile-to)", flag)
        for flag in flags
    ):
        return []
    passes = f"--mlir-print-ir-before={_AFTER_FLOW},{_AFTER_ALLOCATION},{_AFTER_CONFIGURATION}"
    with compiler.open("rb") as stream:
        is_script = stream.read(2) == b"#!"
    # A script may compile in steps. It would then hand on IR that lacks its weights.
    is_plain = is_script and source.stat().st_size <= _PRINTED_WHOLE_BYTES
    return [
        passes,
        f"--mlir-print-ir-tree-dir={_PRINTED_FOLDER}",
        *(() if is_plain else _FLOW_PRINTING),
    ]


def _gather_printed(folder: Path) -> dict[str, Configuration]:
    """Keep the flow IR and the host's code, and return each dispatch's configuration."""
    printed = folder / _PRINTED_FOLDER
    configurations: dict[str, Configuration] = {}
    if flow := _last_printed(printed, _AFTER_FLOW):
        (folder / FLOW).write_text(flow)
    if allocated := _last_printed(printed, _AFTER_ALLOCATION):
        with suppress(UnreadableError):
            (folder / _HOST).write_text(host_code(allocated))
    for path in printed.rglob(f"*{_AFTER_CONFIGURATION}.mlir"):
        configurations |= configurations_in(path.read_text(errors="replace"))
    shutil.rmtree(printed, ignore_errors=True)
    return configurations


def _last_printed(printed: Path, before: str) -> str:
    """Return the IR that was last printed before a pass.

    Constants are evaluated by a compile of their own, which may print before the real one.
    """
    paths = sorted(printed.glob(f"*/*{before}.mlir"), key=lambda path: path.stat().st_mtime_ns)
    return paths[-1].read_text(errors="replace").partition("\n")[2] if paths else ""
