"""What a case's stages leave for the record, whether they succeed or fail."""

import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ci_tools.model.case import File, GeneratedFile, Location, Stage, is_exported, label_of
from ci_tools.model.results import Cause, KeptTensor, SpecRecord
from ci_tools.run.judged import Judgement
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget, out_of_time
from ci_tools.toolchain.cache.artifacts import Artifact, check_unchanged
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.launcher import SimulatorError
from ci_tools.util import cancel
from ci_tools.util.errors import (
    CancelledError,
    InfrastructureError,
    UndiagnosedError,
    describe_os_error,
)


@dataclass(frozen=True)
class Failure:
    cause: Cause
    reason: str
    log: str = ""
    location: Location | None = None
    is_verdict: bool = False  # whether the case is at fault, and not the machine or iree-ci
    problem: str = ""  # what went wrong, without the place, blame or advice that `reason` adds
    likely_cause: str = ""  # of a wrong result
    blames_simulator: bool = False

    def as_error(self) -> ToolError:
        return ToolError(self.cause, self.reason, self.log, self.location, self.problem)

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, ToolError):
            return cls(
                error.cause,
                error.reason,
                error.log,
                error.location,
                is_verdict=True,
                problem=error.problem,
            )
        if isinstance(error, CancelledError):
            reason = "the run was interrupted before this case finished"
            return cls("interrupted", f"{reason}. `run --resume` does the rest.")
        if isinstance(error, SimulatorError):
            return cls("setup", str(error), problem=error.problem, blames_simulator=True)
        if isinstance(error, UndiagnosedError):
            return cls("setup", str(error), problem=error.problem)
        if isinstance(error, InfrastructureError):
            return cls("setup", str(error))
        if isinstance(error, OSError):
            return cls("setup", describe_os_error(error))
        if isinstance(error, MemoryError):
            return cls("memory", "out of memory. Try a lower -j.")
        reason = f"a bug in iree-ci ({error!r}). Please report it with this case's log."
        return cls("bug", reason, "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Trace:
    stage: Stage = "fetch"  # the last one that was begun
    failure: Failure | None = None
    commands: tuple[str, ...] = ()  # the plain IREE commands
    warnings: tuple[str, ...] = ()
    specs: Mapping[int, SpecRecord] = field(default_factory=dict)  # by the module's index
    files: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by path or URL
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)  # by their `File` or path
    device: str = ""
    flaky: str = ""  # how it failed once, where that did not happen again
    seconds: float = 0.0
    tool_seconds: float = 0.0  # the part that counts against the time limit
    identity: str = ""  # of all that its verdict depends on
    outputs: tuple[KeptTensor, ...] = ()
    judgement: Judgement = field(default_factory=Judgement)
    gaps: tuple[str, ...] = ()  # why a check could not have shown a fault, and what would help


class StageRecorder:
    """Extends a trace during one stage. It never outlives that stage."""

    def __init__(self, plan: Plan, earlier: Trace) -> None:
        self._plan, self._earlier, self._started = plan, earlier, time.monotonic()
        self._artifacts = dict(earlier.artifacts)
        self.stage, self.device, self.flaky = earlier.stage, earlier.device, earlier.flaky
        self.commands, self.warnings = list(earlier.commands), list(earlier.warnings)
        self.specs, self.files = dict(earlier.specs), dict(earlier.files)
        self.identity = earlier.identity
        self.outputs, self.judgement = earlier.outputs, earlier.judgement
        self.gaps = list(earlier.gaps)
        self.budget = Budget(plan.timeout, earlier.tool_seconds)

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self._plan.config.listener.working(self._plan.case.id, stage)

    def on_device(self, device: str) -> None:
        self.device = device

    def resolve(self, file: File) -> Artifact:
        """Return the file, and put its hash on record."""
        config = self._plan.config
        if (found := self._artifacts.get(key := repr(file))) is None:
            if is_exported(file) and not config.bundle:
                self.enter("import")
                imported = config.export(file, self.budget).answer.imported
                self.files |= {name: config.cache.digest(Path(name)) for name in imported}
            with cancel.following(partial(self._on_step, file, time.monotonic())):
                found = self._artifacts[key] = config.resolve(file, self.budget)
            if not isinstance(file, GeneratedFile):
                self.files[label_of(file)] = found.sha256
        return found

    def _on_step(self, file: File, started: float, done: int, total: int) -> None:
        """Show the progress of making a file, which may take as long as the case's tools may."""
        plan, doing = self._plan, f"generating {label_of(file)}"
        plan.config.listener.progressed(plan.case.id, doing, done, total)
        if time.monotonic() - started > plan.timeout:
            raise out_of_time(plan.timeout, doing)

    def watch(self, *files: Artifact) -> None:
        """Have these files checked for changes too, besides those that were resolved."""
        self._artifacts |= {str(file.path): file for file in files}

    def check_unchanged(self) -> None:
        """Raise InfrastructureError if a file or tool that the case used is not as it was."""
        config = self._plan.config
        config.toolchain.check_unchanged()
        check_unchanged(self._artifacts.copy().values(), config.cache)  # other threads may add

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Let neither a cache entry nor a verdict out of the block without `check_unchanged`."""
        try:
            with self._plan.config.cache.guarded(self.check_unchanged):
                yield
        except ToolError:
            self.check_unchanged()
            raise
        self.check_unchanged()

    def finish(self, failure: Failure | None) -> Trace:
        return Trace(
            self.stage,
            failure,
            tuple(self.commands),
            tuple(self.warnings),
            self.specs,
            self.files,
            self._artifacts,
            self.device,
            self.flaky,
            self._earlier.seconds + time.monotonic() - self._started,
            self.budget.spent,
            self.identity,
            outputs=self.outputs,
            judgement=self.judgement,
            gaps=tuple(self.gaps),
        )
