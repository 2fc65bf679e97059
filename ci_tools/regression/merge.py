"""Merges the results of shards and SKUs, and notices what is missing or there twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from ci_tools.model.changes import BaselineRecord
from ci_tools.model.results import WORST_FIRST, Carried, CaseResult, Results, RunRecord
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.util.files import key_of
from ci_tools.util.text import and_more

_MOST_NAMED = 5


def merge(inputs: Iterable[Results], expected_skus: Sequence[str] = ()) -> Results:
    """Merge results, even merged ones. A case that is there twice keeps its worse outcome."""
    parts: list[RunRecord] = []
    cases: dict[tuple[str, str], CaseResult] = {}
    first_of_id: dict[str, CaseResult] = {}
    baselines: dict[str, BaselineRecord] = {}
    carried: dict[str, Carried] = {}
    notices: list[str] = []
    problems: list[str] = []
    twice: dict[str, list[str]] = defaultdict(list)
    seen: dict[str, set[tuple[str, str]]] = defaultdict(set)
    expected = dict.fromkeys(expected_skus)
    for results in inputs:
        expected |= dict.fromkeys(results.expected_skus)
        parts += results.parts or [results.run]
        notices += results.notices
        # These are worked out again below, since more parts may fill what was missing.
        gaps = _shard_problems(results.parts)
        gaps += _missing_skus(results.expected_skus, results.parts, results.cases)
        problems += [text for text in results.problems if text not in gaps]
        carried |= {rows.sku: rows for rows in results.carried}
        places = {record.sku: _join(baselines, record) for record in results.baselines}
        asked = results.run.loaded_for or results.run.sku
        for case in results.cases:
            case = case if case.sku else replace(case, sku=results.run.sku)
            case = replace(case, simulated=True) if results.run.simulated else case
            if case.outputs and not results.parts:
                outputs = tuple(replace(kept, run=results.run.id) for kept in case.outputs)
                case = replace(case, outputs=outputs)
            case = _with_places(case, places.get(case.label))
            case = _sharing(case, first_of_id.setdefault(case.id, case))
            # A case whose own flags name its target is rightly in the job of every SKU.
            job = case.sku if results.parts else asked
            if (case.label, case.id) in seen[job]:
                twice[case.label].append(case.id)
            seen[job].add((case.label, case.id))
            if (other := cases.setdefault((case.label, case.id), case)) is not case:
                cases[case.label, case.id] = min(
                    other, case, key=lambda result: WORST_FIRST.index(result.outcome)
                )
    present = {label for label, _ in cases} | {part.label for part in parts}
    problems += _shard_problems(parts)
    problems += [
        f"Interrupted: a run on {part.label} did not finish. Run that job again."
        for part in parts
        if part.interrupted
    ]
    problems += [
        f"Duplicated cases: {len(ids)} on {sku} appear more than once ({_some(ids)}). "
        "Give each run's results once."
        for sku, ids in twice.items()
    ]
    problems += _missing_skus(expected, parts, cases.values())
    if len(commits := sorted({part.commit[:12] for part in parts if part.commit})) > 1:
        notices.append(f"These results are of different commits: {_some(commits)}.")
    return Results(
        run=_overall(parts),
        cases=tuple(cases.values()),
        parts=tuple(parts),
        baselines=tuple(baselines.values()),
        carried=tuple(rows for sku, rows in carried.items() if sku not in present),
        expected_skus=tuple(expected),
        problems=tuple(dict.fromkeys(problems)),
        notices=tuple(dict.fromkeys(notices)),
    )


def separate_runs(inputs: Iterable[Results]) -> list[list[Results]]:
    """Group the shards of each commit together. Any other results are a run of their own."""
    groups: dict[object, list[Results]] = defaultdict(list)
    for results in inputs:
        groups[results.run.commit if results.run.selection.shard else object()].append(results)
    return list(groups.values())


def _missing_skus(
    expected: Iterable[str], parts: Sequence[RunRecord], cases: Iterable[CaseResult]
) -> list[str]:
    ran = {case.sku for case in cases} | {part.sku for part in parts}
    ran |= {part.loaded_for for part in parts if part.loaded_for}
    targets = [find_target(sku) for sku in ran]
    return [
        f"Missing SKU: there are no results for {sku}. Run its jobs again."
        for sku in expected
        if sku not in ran and not any(target and target.is_one_of((sku,)) for target in targets)
    ]


def _shard_problems(parts: Sequence[RunRecord]) -> list[str]:
    splits: dict[tuple[object, ...], list[RunRecord]] = defaultdict(list)
    for part in parts:
        chosen = part.selection
        if chosen.shard:
            # Runners keep their checkouts in different places, so only names can be compared.
            names = (PurePath(path).name for path in (*part.suites, *part.suite_options.config))
            split = (
                part.loaded_for or part.sku,
                part.simulated,
                *sorted(names),
                chosen.keywords,
                chosen.markers,
                chosen.only,
            )
            splits[split].append(part)
    problems = []
    for members in splits.values():
        first = members[0]
        sku = first.loaded_for or first.sku
        what = f"{sku} ({', '.join(first.suites)})" if first.suites else sku
        shards = Counter(part.selection.shard for part in members if part.selection.shard)
        if len(totals := sorted({total for _, total in shards})) > 1:
            ways = " and ".join(map(str, totals))
            problems.append(f"Mixed shards: {what} was split {ways} ways. Use one count for all.")
            continue
        total = totals[0]
        if missing := [
            f"{number}/{total}"
            for number in range(1, min(total, 10**6) + 1)
            if (number, total) not in shards
        ]:
            problems.append(f"Missing shard {_some(missing)} of {what}. Run that job again.")
        if doubled := [
            f"{number}/{total}" for (number, _), times in sorted(shards.items()) if times > 1
        ]:
            problems.append(f"Duplicated shard {_some(doubled)} of {what}. Give each one once.")
        if len({part.commit for part in members if part.commit}) > 1:
            problems.append(
                f"Mixed shards: those of {what} are of different commits. Run them again."
            )
        elif len({part.selection.split_id for part in members} - {None}) > 1:
            problems.append(
                f"Mixed shards: the jobs of {what} split the cases differently, so some may not "
                "have run. Give every job the same suites and --durations."
            )
    return problems


def _overall(parts: Sequence[RunRecord]) -> RunRecord:
    first = parts[0]
    return replace(
        first,
        sku="+".join(dict.fromkeys(part.sku for part in parts)),
        id=key_of(sorted(part.id for part in parts))[:16] if len(parts) > 1 else first.id,
        started=max(part.started for part in parts),
        seconds=max(part.seconds for part in parts),
        selection=replace(first.selection, shard=None, split_id=None),
        loaded_for="",
        simulated=all(part.simulated for part in parts),
        set_aside="",
        interrupted=False,  # that is a problem of the part, and this report is whole
    )


def _join(records: dict[str, BaselineRecord], record: BaselineRecord) -> list[int] | None:
    """Join a shard's history to those of the others, and return where its runs now are."""
    known = records.setdefault(record.sku, record)
    runs = (*known.runs, *(run for run in record.runs if run not in known.runs))
    found = [side.differences for side in (known, record) if side.differences is not None]
    records[record.sku] = replace(
        known,
        differences=tuple(dict.fromkeys(sum(found, ()))) if found else None,
        runs=runs,
        unlike=tuple(dict.fromkeys(known.unlike + record.unlike)),
        removed=tuple(dict.fromkeys(known.removed + record.removed)),
    )
    return None if known.runs == record.runs else [runs.index(run) for run in record.runs]


def _sharing(case: CaseResult, twin: CaseResult) -> CaseResult:
    """Let the case reuse an equal definition of its twin on another SKU, to save memory."""
    if case is twin or (case.case, case.files) != (twin.case, twin.files):
        return case
    return replace(case, case=twin.case, files=twin.files)


def _with_places(case: CaseResult, places: list[int] | None) -> CaseResult:
    """Return the case with its history pointing into the joined list of runs."""
    if not places or not case.versus:
        return case
    history = tuple(
        replace(series, runs=tuple(places[place] for place in series.runs))
        for series in case.versus.history
        if all(0 <= place < len(places) for place in series.runs)
    )
    return replace(case, versus=replace(case.versus, history=history))


def _some(names: Sequence[str]) -> str:
    return and_more(names[:_MOST_NAMED], len(names))
