"""Keeps the baseline of each regressed case beside its results, so that it can be reproduced."""

import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import Frozen
from ci_tools.model.results import FORMAT as RESULTS_FORMAT
from ci_tools.model.results import CaseResult, Results, RunRecord, Versus
from ci_tools.regression.baseline import Baseline
from ci_tools.regression.compare import Comparer
from ci_tools.run.recorded import FOLDER as FILES_FOLDER
from ci_tools.run.rerun import as_flags
from ci_tools.util import limits
from ci_tools.util.documents.text import read_stored
from ci_tools.util.files import key_of, replacing, write_atomically
from ci_tools.util.secrets import scrubbed

FORMAT = 1
FOLDER = "baselines"
SUFFIX = ".baseline.json"


class _Excerpt(Frozen, frozen=True):
    format: int
    runs: tuple[Results, ...]  # oldest first


class _JudgedCase(Frozen, frozen=True):
    versus: Versus | None = None


class _Judged(Frozen, frozen=True):
    """Just enough of results to find the baselines that they kept."""

    run: RunRecord
    cases: tuple[_JudgedCase, ...]


def with_kept_baseline(case: CaseResult, comparer: Comparer, out: Path | None) -> CaseResult:
    """Keep a regressed case's baseline in `out`, and name it in the case's repro command."""
    if case.cause != "regression" or not case.versus or case.versus.kept or out is None:
        return case
    if not comparer.baseline.past(case.label, case.id):
        return case  # it was judged as it ran, against another baseline
    options = replace(comparer.options, skip_unchanged=False, base_checkout=None)
    data = msgspec.json.encode(scrubbed(_excerpt(comparer.baseline, case)))
    name = f"{FOLDER}/{key_of(data)[:16]}{SUFFIX}"
    with suppress(OSError):  # a full disk must not cost the verdict
        write_atomically(out / name, data + b"\n")
        case = replace(case, versus=replace(case.versus, kept=name))
        # These results, or those of the repro command, may take the place of the baseline.
        source = Path(options.baseline or "")
        if source.is_relative_to(out) or "iree-ci-results" in source.parts:
            options = replace(options, baseline=str(out / name), merge_base=None)
    return (
        replace(case, repro=f"{case.repro} {shlex.join(as_flags(options))}") if case.repro else case
    )


def with_kept_baselines(results: Results, comparer: Comparer, out: Path | None) -> Results:
    return replace(
        results, cases=tuple(with_kept_baseline(case, comparer, out) for case in results.cases)
    )


def gather_kept_files(folders: Iterable[Path], out: Path) -> None:
    """Copy what each part kept for `iree-ci repro` into the folder of the merged results."""
    for folder in set(folders) - {out}:
        for path in (*folder.glob(f"{FOLDER}/*"), *folder.glob(f"{FILES_FOLDER}/*/*")):
            copy = out / path.relative_to(folder)
            if path.is_file() and path.resolve() == path and not copy.exists():  # no links
                with replacing(copy) as temporary:
                    shutil.copyfile(path, temporary)


def read_kept_baselines(paths: Iterable[Path], source: str) -> Baseline:
    """Read excerpts of one baseline, and put them together again."""
    baseline = Baseline(source)
    _add_excerpts(baseline, paths)
    return baseline


def add_kept_baselines(baseline: Baseline, results: Iterable[Path]) -> None:
    """Add what the regressions in these files were held to, if they are of head's own commit."""
    kept = set()
    for path in results:
        if not (folder := path.parent / FOLDER).is_dir():
            continue
        stored = read_stored(path, _Judged, "results", RESULTS_FORMAT, limits.RESULTS_BYTES)
        if baseline.head.shares_commit(stored.run):
            names = (case.versus.kept for case in stored.cases if case.versus and case.versus.kept)
            kept |= {folder / Path(name).name for name in names}
    _add_excerpts(baseline, sorted(filter(Path.is_file, kept)))


def _add_excerpts(baseline: Baseline, paths: Iterable[Path]) -> None:
    runs: dict[tuple[str, str, str], Results] = {}
    for path in paths:
        for part in read_stored(path, _Excerpt, "baseline", FORMAT, limits.RESULTS_BYTES).runs:
            key = (part.run.started, part.run.id, part.run.sku)
            runs[key] = replace(part, cases=(runs[key].cases if key in runs else ()) + part.cases)
    for key in sorted(runs):
        baseline.add(runs[key])


def _excerpt(baseline: Baseline, case: CaseResult) -> _Excerpt:
    earlier = baseline.skus[case.label]
    past = earlier.cases[case.id]
    whole = {id(row.run): row.result for row in (*past.timed, past.latest)}
    runs = []
    for place, metrics in past.points:
        run = earlier.runs[place]
        bare = CaseResult(case.id, "unchecked", "benchmark", "", case.sku, metrics=metrics)
        runs.append(Results(run=run, cases=(whole.get(id(run), bare),)))
    return _Excerpt(FORMAT, tuple(runs))
