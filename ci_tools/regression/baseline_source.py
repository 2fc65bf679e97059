"""Reads the baseline that --baseline names."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import RunRecord
from ci_tools.model.results_file import NAME, in_force, read_earlier_results
from ci_tools.regression import history_store as history
from ci_tools.regression import kept_baseline
from ci_tools.regression.accepted import Accepted, default_path, read_levels
from ci_tools.regression.baseline import Baseline, HeadRuns
from ci_tools.regression.compare import Comparer
from ci_tools.regression.merge import merge
from ci_tools.regression.results_source import locate_baseline, read_fetched
from ci_tools.reports.search import Found
from ci_tools.run.config import Config
from ci_tools.run.rerun import as_flags
from ci_tools.toolchain.github_api.runs import run_name
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util.errors import UsageError
from ci_tools.util.files import absolute
from ci_tools.util.git import checkout_of, has_edits
from ci_tools.util.secrets import scrubbed


def open_comparer(
    options: BaselineOptions, config: Config, head: Sequence[RunRecord] = ()
) -> Comparer | None:
    """Read the baseline whole, since the reports may be about to replace it.

    `head` is what will be judged, if it has run already.
    """
    if options.baseline is None:
        if flags := as_flags(options):
            raise UsageError(f"{flags[0]} needs something to compare with. Add --baseline.")
        return None
    if not options.baseline.strip():
        raise UsageError("--baseline is empty. Name results or a history, or leave it out.")
    baseline = _read_baseline(options.baseline, options.merge_base, config, head)
    path = Path(options.accepted) if options.accepted else default_path()
    tools = options.base_toolchain
    if tools and not RELEASE.fullmatch(tools) and absolute(tools).is_dir():
        options = replace(options, base_toolchain=str(absolute(tools)))
    options = replace(
        options, baseline=baseline.source, accepted=str(path) if path.exists() else None
    )
    return Comparer(baseline, options, Accepted(read_levels(path)))


def _read_baseline(
    text: str, merge_base: str | None, config: Config, runs: Sequence[RunRecord]
) -> Baseline:
    aside = in_force(Path(text).parent if Path(text).name == NAME else Path(text))
    source = str(absolute(text)) if aside or os.path.lexists(text) else scrubbed(text)
    if text.endswith(kept_baseline.SUFFIX):
        return kept_baseline.read_kept_baselines([Path(text)], source)
    baseline = Baseline(source, HeadRuns(runs or [_coming_run(config)]))
    if fetched := read_fetched(Path(text)):
        baseline.source = fetched.source
        path = Path(text, NAME)
        _add_file(baseline, path if path.exists() else None, fetched.problem)
    elif aside:
        _add_file(baseline, _noting(baseline, aside))
    elif history.is_store(text):
        _add_history(baseline, text, merge_base)
    elif Path(text).is_dir() and not (Path(text) / NAME).exists():
        _add_shards(baseline, Path(text).resolve())
    else:
        found = locate_baseline(text, config)
        _add_file(baseline, found.path, found.problem)
        baseline.notices += [
            f"The baseline is the results in {text} itself, and not those in {inner}."
            for inner in (Found().runs_below(Path(text)) if Path(text).is_dir() else ())
        ]
    baseline.from_github = bool(run_name(baseline.source)) or text.startswith("branch:")
    return baseline


def _coming_run(config: Config) -> RunRecord:
    commit = checkout_of(Path.cwd())[1]
    tools = config.toolchain.record()
    if config.bundle:
        tools = replace(tools, compiler_sha256=config.bundle.index.toolchain.compiler_sha256)
    return RunRecord(config.target.sku, tools, commit, options=config.options)


def _noting(baseline: Baseline, aside: Path) -> Path:
    baseline.notices.append(
        f"The baseline is {aside}, as no later run of all its cases has passed there."
    )
    return aside


def _add_file(baseline: Baseline, path: Path | None, problem: str = "") -> None:
    if path:
        kept_baseline.add_kept_baselines(baseline, [path])
        baseline.add_file(path)
    if problem:
        baseline.notices.append(problem)


def _add_shards(baseline: Baseline, folder: Path) -> None:
    paths, found = [], Found()
    for run in found.runs_below(folder):
        if aside := in_force(run):
            paths.append(_noting(baseline, aside))
        elif (run / NAME).exists():
            paths.append(run / NAME)
        else:
            baseline.notices.append(f"The baseline lacks {run}, where no run has finished.")
    baseline.notices += found.problems
    if not paths:
        raise UsageError(f"there is no {NAME} in or below {folder}. Check the path.")
    kept_baseline.add_kept_baselines(baseline, paths)
    baseline.add(merge(map(read_earlier_results, paths)))


def _add_history(baseline: Baseline, text: str, merge_base: str | None) -> None:
    """Add a history's recent runs.

    Earlier attempts at this very job count only for a SKU that has nothing before them.
    """
    attempts, is_committed = [], not has_edits(Path.cwd())
    with history.open_store(text) as store:
        entries = history.up_to_merge_base(
            history.entries_of(store), merge_base, baseline.notices.append
        )
        for results in history.read_runs(store, history.recent(entries, history.RECENT_RUNS)):
            if is_committed and baseline.head.repeats(results):
                attempts.append(results)
            else:
                baseline.add(results)
    for results in [attempt for attempt in attempts if attempt.run.label not in baseline.skus]:
        baseline.add(results)
