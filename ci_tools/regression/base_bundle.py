"""Puts together the bundle that a GPU times in turns with head's: the base of each changed case.

The base's own bundles serve while they last. Their shards need not be head's, so cases are picked
from several. What none of them holds is compiled again.
"""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import Case, File, LocalFile, map_files
from ci_tools.regression.base_build import RecordedRun
from ci_tools.regression.baseline import PastResult
from ci_tools.regression.compare import Comparer
from ci_tools.run.bundle_format import Bundle, BundledCase, combine, open_bundle
from ci_tools.run.bundling import write_bundle
from ci_tools.run.config import Config
from ci_tools.util.files import key_of
from ci_tools.util.text import counted


def write_base_bundle(
    head: Bundle,
    comparer: Comparer,
    kept: Iterable[Bundle],
    config: Config,
    path: Path,
    *,
    with_weights: bool,
) -> None:
    """Write the base's bundle, if there is anything to time. `kept` is read only as needed."""
    wanted = _changed(head, comparer)
    chosen: list[tuple[Bundle, list[str]]] = []

    def take(bundle: Bundle, ids: list[str], how: str) -> None:
        if ids:
            config.listener.notice(f"the base of {counted(len(ids), 'case')} {how}")
            chosen.append((bundle, ids))
        for case_id in ids:
            del wanted[case_id]

    for bundle in kept if wanted else ():
        ids = [
            case_id
            for case_id, row in wanted.items()
            if _was_timed(bundle, bundle.built.get(case_id), row)
        ]
        take(bundle, ids, "is taken from its own run's bundle")
        if not wanted:
            break
    if wanted and (rebuilt := _rebuilt(list(wanted.values()), comparer, config, with_weights)):
        take(*rebuilt, "was compiled again")
    if wanted:
        config.listener.notice(f"the base of {counted(len(wanted), 'case')} cannot be had")
    if chosen:
        combine(chosen, path)


def _changed(head: Bundle, comparer: Comparer) -> dict[str, PastResult]:
    """Return the baseline's rows for the timed cases that are no longer what they were."""
    changed = {}
    for bundled in head.index.cases:
        past = comparer.baseline.past(head.index.target.sku, bundled.case.id)
        if not bundled.modules or not (bundled.case.benchmark and past and past.timed):
            continue
        row = past.timed[-1]
        is_same = (
            _was_timed(head, bundled, row)
            and head.index.toolchain.runtime_sha256 == row.run.toolchain.runtime_sha256
            and set(bundled.files.values()) <= set(row.result.files.values())
            and _call_of(bundled.case) == _call_of(row.result.case)
        )
        if not is_same or comparer.options.no_shortcut:
            changed[bundled.case.id] = row
    return changed


def _was_timed(bundle: Bundle, bundled: BundledCase | None, row: PastResult) -> bool:
    timed = [module.sha256 for module in row.result.timing.modules] if row.result.timing else None
    return (
        bundled is not None
        and [bundle.artifact(module).sha256 for module in bundled.modules] == timed
    )


def _call_of(case: Case | None) -> str:
    """Return a hash of all that is timed besides the modules. Local files count by name alone."""
    calls = case and tuple(replace(call, expect=()) for call in case.sequence)
    parts = case and (calls, case.values, case.run_flags, case.weights, case.benchmark)

    def by_name(file: File) -> File:
        return LocalFile(Path(file.path).name) if isinstance(file, LocalFile) else file

    return key_of(map_files(parts, by_name), case and case.env)


def _rebuilt(
    rows: list[PastResult], comparer: Comparer, head: Config, with_weights: bool
) -> tuple[Bundle, list[str]] | None:
    recorded = RecordedRun(
        rows[0].run.as_compiled(),
        head,
        replace(comparer.options, base_bundle=None),
        from_github=comparer.baseline.from_github,
        may_install=True,
    )
    config, files = recorded.config_for(row.result for row in rows), recorded.files
    if config is None or not recorded.can_build(config):
        head.listener.notice("the base's compiler cannot be had. Name it with --base-toolchain")
        return None
    results = {row.result.id: row.result for row in rows if row.result.case}
    with head.cache.scratch() as scratch:
        cases = list(map(files.case, results.values()))
        write_bundle(cases, config, scratch / "base.bundle", with_weights=with_weights)
        bundle = open_bundle(scratch / "base.bundle", head.cache)
    return bundle, [
        case_id
        for case_id, bundled in bundle.built.items()
        if bundled.modules and files.are_the_bases(bundled.files.values(), results[case_id])
    ]
