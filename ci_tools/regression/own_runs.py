"""Keeps a run out of its own baseline, so that running a red job again cannot turn it green."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import LocalFile
from ci_tools.model.changes import MATCHER
from ci_tools.model.results import CaseResult, Results, RunRecord, SpecRecord, Timing
from ci_tools.regression.slowdown import METRIC
from ci_tools.util.files import sha256_of_file


@dataclass(frozen=True)
class Head:
    """The runs that are to be judged. One that has yet to start has no id."""

    runs: Sequence[RunRecord] = ()

    def includes(self, run: RunRecord) -> bool:
        return bool(run.id) and any(
            (run.id, run.started) == (it.id, it.started) for it in self.runs
        )

    def shares_commit(self, run: RunRecord) -> bool:
        """Whether the run is of head's commit. Outside a repository, every run is."""
        return any(run.commit == it.commit for it in self.runs)

    def has_tools_of(self, run: RunRecord) -> bool:
        """Return whether the run had head's tools, flags and specs, whatever its commit."""
        return any(_job(run)[1:] == _job(own)[1:] for own in self.runs)

    def repeats(self, earlier: Results) -> bool:
        """Whether that was this job: the same commit, tools, flags and specs."""
        return bool(earlier.run.commit) and _job(earlier.run) in map(_job, self.runs)


def has_regressed(case: CaseResult) -> bool:
    """Whether any metric regressed, even if the case's cause is another failure."""
    return case.cause == "regression" or any(it.verdict == "regressed" for it in case.changes)


def was_edited_since(case: CaseResult) -> bool:
    """Whether a source that the case read now holds something else."""
    sources = (module.source for module in (case.case.modules if case.case else ()))
    paths = (it.path for it in sources if isinstance(it, LocalFile) and it.path in case.files)
    return any(Path(it).is_file() and sha256_of_file(Path(it)) != case.files[it] for it in paths)


def before_regression(case: CaseResult) -> CaseResult:
    """A regressed case with the numbers that it was held to, where its baseline is not at hand."""
    for change in (it for it in case.changes if it.verdict == "regressed"):
        if change.metric.startswith(MATCHER):
            fired = {change.metric.removeprefix(MATCHER): int(change.base)}
            specs = tuple(_having_fired(spec, fired) for spec in case.specs)
            case = replace(case, spec=case.spec and _having_fired(case.spec, fired), specs=specs)
            continue
        case = replace(case, metrics=case.metrics | {change.metric: change.base})
        if change.metric == METRIC:
            case = replace(case, timing=Timing(change.base_samples), fingerprint="")
    return case


def _having_fired(spec: SpecRecord, fired: dict[str, int]) -> SpecRecord:
    again = {name: count for name, count in fired.items() if name in spec.dead}
    dead = tuple(name for name in spec.dead if name not in again)
    return replace(spec, matched=spec.matched | again, dead=dead)


def _job(run: RunRecord) -> tuple[object, ...]:
    tools, options = run.toolchain, run.options
    flags = (options.compile_flag, bool(options.spec), options.no_spec)
    return run.commit, tools.compiler_sha256, tools.runtime_sha256, flags
