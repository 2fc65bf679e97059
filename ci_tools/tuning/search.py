"""Tries candidates in rounds, verifies the fastest, and then times those properly."""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median

from ci_tools.mlir.tuning_spec import matcher_names
from ci_tools.model.case import Frozen
from ci_tools.regression import slowdown
from ci_tools.run.built_dispatches import DispatchModule
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.dispatches.timing import DeviceRunner, on_every_device
from ci_tools.run.plan import Plan
from ci_tools.specs.prove import Spec
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import Clock
from ci_tools.tuning.candidates import Candidate, candidate_of, distance
from ci_tools.tuning.tiles import compilers_own, parse_config
from ci_tools.tuning.trials import Order, Subject, Supplier, Trial, Workshop, repeats_of, supply
from ci_tools.tuning.verification import verify
from ci_tools.util.errors import UsageError
from ci_tools.util.files import key_of

LEAST_GAIN = 0.03  # of a subject's time; less is not worth a matcher
_FEWEST_IN_A_ROUND, _ROUND_PER_CORE = 6, 3
_VERIFY_EVERY_SECONDS = 60.0  # from the first round on, so that a stop finds something verified


class _Timed(Frozen, frozen=True):
    ms: float


@dataclass
class Search:
    plan: Plan
    supplier: Supplier
    clock: Clock
    say: Callable[[str], None]
    resume: bool = False
    _seconds_each: float = 0.0  # of a trial, going by the last round

    def time_start(self, subjects: Sequence[Subject]) -> None:
        """Compiles each dispatch as the case has it now, and times it where there is a device."""
        orders = [(it, it.start, dispatch) for it in subjects for dispatch in it.dispatches]
        began = self.clock.spent
        supply(self.plan, self.supplier, orders, "compiling its dispatches")
        if self.plan.runs:
            self._time_briefly(orders, "timing its dispatches")
        self._seconds_each = (self.clock.spent - began) / max(len(orders), self.plan.config.jobs)

    def explore(self, subjects: Sequence[Subject], until: float) -> None:
        """Starts no round that would end after `until`, going by the last."""
        size = max(_FEWEST_IN_A_ROUND, _ROUND_PER_CORE * self.plan.config.jobs)
        verify_at, count = 0.0, max(self._affordable(size, until), self.plan.config.jobs)
        while count > 0 and (chosen := next_round(subjects, count)):
            began = self.clock.spent
            orders = [(it, Trial(candidate), it.lead) for it, candidate in chosen]
            self._compile(orders)
            if self.plan.runs:
                self._time_briefly(orders, "timing candidates")
            self._seconds_each = (self.clock.spent - began) / len(chosen)
            self.say(_progress(subjects))
            if self.plan.runs and verify_at <= self.clock.spent < until:
                self._verify(_unverified_leaders(subjects)[: self.plan.config.jobs])
                verify_at = self.clock.spent + _VERIFY_EVERY_SECONDS
            count = self._affordable(size, until)
            count *= count >= size // _ROUND_PER_CORE

    def verify_leaders(self, subjects: Sequence[Subject]) -> None:
        """Those that save most first. Where one is rejected, the next fastest has its turn."""
        while leaders := _unverified_leaders(subjects):
            self._verify(leaders[: max(self.plan.config.jobs, _FEWEST_IN_A_ROUND)])

    def time_properly(self, subjects: Sequence[Subject]) -> None:
        """Afresh, so that the figures that decide are not those that had the luck to stand out."""
        finalists = [(it, best) for it in subjects if (best := _best_verified(it))]
        for turn in range(self.plan.config.options.samples or slowdown.FEWEST_SAMPLES):
            orders = [
                (subject, trial, dispatch)
                for subject, best in finalists
                for dispatch in (subject.dispatches if turn == 0 else [subject.lead])
                for trial in (subject.start, best)[:: -1 if turn % 2 else 1]
            ]
            on_every_device(self.plan, f"timing the fastest, turn {turn + 1}", _sample, orders)

    def _affordable(self, most: int, until: float) -> int:
        return min(most, int((until - self.clock.spent) / max(self._seconds_each, 1e-3)))

    def _compile(self, orders: Sequence[Order]) -> None:
        try:
            supply(self.plan, self.supplier, orders, "compiling candidates")
        finally:  # the clock may have cut it off
            for subject, trial, dispatch in orders:
                key = dispatch.record.key
                if module := trial.modules.get(key):
                    earlier = (subject.start, *subject.trials.values())
                    same = (it for it in earlier if key in it.modules)
                    if twin := next(
                        (it for it in same if it.modules[key].sha256 == module.sha256), None
                    ):
                        name = twin.candidate.name if twin.candidate else "the default"
                        trial.rejected = f"repeats a binary: that of {name}"
                if trial.candidate and (module or trial.rejected):
                    subject.trials[trial.candidate.name] = trial

    def _time_briefly(self, orders: Sequence[Order], doing: str) -> None:
        """Each time is noted as it is taken, which is what `resume` goes on from."""
        plan, cache = self.plan, self.plan.config.cache
        where = (plan.driver, [it.key for it in plan.devices], plan.case.run_flags)

        def note_of(order: Order) -> str:
            return key_of("brief time", order[1].modules[order[2].record.key].sha256, where)

        def time(runner: DeviceRunner, order: Order) -> None:
            if (ms := _time(runner, order)) is not None:
                order[1].brief_ms[order[2].record.key] = ms
                cache.note(note_of(order), _Timed(ms))

        fresh = []
        for order in (it for it in orders if not it[1].rejected):
            if self.resume and (noted := cache.recall(note_of(order), _Timed)):
                order[1].brief_ms[order[2].record.key] = noted.ms
            else:
                fresh.append(order)
        on_every_device(plan, doing, time, fresh)

    def _verify(self, entrants: Sequence[tuple[Subject, Trial]]) -> None:
        orders = [(it, trial, dispatch) for it, trial in entrants for dispatch in it.dispatches]
        supply(self.plan, self.supplier, orders, "compiling the fastest")
        verify(self.plan, entrants)
        for subject, trial in entrants:
            if trial.rejected and trial.candidate:
                self.say(f"{subject.matcher_name}: {trial.candidate.name} is out, {trial.rejected}")
        if entrants:
            self.say(f"verified {sum(it.is_verified for _, it in entrants)} of {len(entrants)}")


def crown(subjects: Sequence[Subject]) -> None:
    """Gives each subject its fastest verified trial as its winner, if that really helps."""
    for subject in subjects:
        best = _best_verified(subject)
        subject.winner = best if best and _helps(subject, best) else None


def ms_of(subject: Subject, trial: Trial, key: str) -> float:
    """The best figure that there is for a call of one dispatch, if need be from the lead's."""
    if samples := trial.samples_ms.get(key):
        return median(samples)
    return trial.brief_ms.get(key) or subject.start.brief_ms[key] * subject.speed_of(trial)


def total_ms(subject: Subject, trial: Trial) -> float:
    return sum(ms_of(subject, trial, it.record.key) * it.record.calls for it in subject.dispatches)


def _helps(subject: Subject, best: Trial) -> bool:
    if total_ms(subject, best) > (1 - LEAST_GAIN) * total_ms(subject, subject.start):
        return False
    before, after = (it.samples_ms.get(subject.lead.record.key, []) for it in (subject.start, best))
    return slowdown.is_faster(before, after, in_turns=True)


def _best_verified(subject: Subject) -> Trial | None:
    return next((it for it in subject.ranked if it.is_verified), None)


def _unverified_leaders(subjects: Sequence[Subject]) -> list[tuple[Subject, Trial]]:
    """Those clearly faster than what is verified, the largest saving first."""
    found = []
    for subject in subjects:
        best = _best_verified(subject)
        to_beat = subject.speed_of(best) if best else 1.0
        for leader in subject.ranked[:1]:
            if (speed := subject.speed_of(leader)) < (1 - LEAST_GAIN) * to_beat:
                found.append(((to_beat - speed) * subject.cost, subject, leader))
    return [it[1:] for it in sorted(found, key=lambda it: -it[0])]


def _time(runner: DeviceRunner, order: Order) -> float | None:
    _, trial, dispatch = order
    try:
        key, repeats = dispatch.record.key, repeats_of(runner.plan, dispatch)
        return runner.time(DispatchModule(trial.modules[key], (key,), repeats))
    except ToolError as error:
        if not (trial.candidate is None and dispatch.record.key in trial.brief_ms):
            trial.rejected = f"does not run: {error.reason}"
        return None


def _sample(runner: DeviceRunner, order: Order) -> None:
    if (ms := _time(runner, order)) is not None:
        order[1].samples_ms.setdefault(order[2].record.key, []).append(ms)


def _progress(subjects: Sequence[Subject]) -> str:
    trials = [trial for it in subjects for trial in it.trials.values()]
    told = f"{len(trials)} candidates, {sum(bool(it.rejected) for it in trials)} out"
    if not any(it.ranked for it in subjects):
        return told
    before = sum(it.cost for it in subjects)
    after = sum(it.cost * min([1.0, *map(it.speed_of, it.ranked[:1])]) for it in subjects)
    return f"{told}; these dispatches would take {after:.4g} ms, not {before:.4g}"


_PATIENCE = 30  # trials since its fastest, after which a subject is left alone
_DIMINISHING = 1.5  # how fast each further trial of a subject loses its worth
_NEARLY_BEST = 0.95


def next_round(subjects: Sequence[Subject], size: int) -> list[tuple[Subject, Candidate]]:
    """One for each subject. Then more for those that take longer, fewer for the much tried."""
    offers = [_offers(it, subjects) for it in subjects]
    left = [it.cost * min([1.0, *map(it.speed_of, it.ranked[:1])]) for it in subjects]
    counts = [len(it.trials) for it in subjects]

    def entry(at: int) -> tuple[bool, float, int]:
        return counts[at] > 0, -left[at] / (1 + counts[at]) ** _DIMINISHING, at

    heap = sorted(entry(at) for at, it in enumerate(subjects) if not _is_settled(it))
    chosen: list[tuple[Subject, Candidate]] = []
    while heap and len(chosen) < size:
        *_, at = heapq.heappop(heap)
        if candidate := next(offers[at], None):
            chosen.append((subjects[at], candidate))
            counts[at] += 1
            heapq.heappush(heap, entry(at))
    return chosen


def _is_settled(subject: Subject) -> bool:
    timed = [it for it in subject.trials.values() if it.brief_ms]
    leader = next(iter(subject.ranked), None)
    return len(timed) - (timed.index(leader) if leader else 0) > _PATIENCE


def _offers(subject: Subject, subjects: Sequence[Subject]) -> Iterator[Candidate]:
    """In turn: what won on similar subjects, what is near its own fastest, and the likeliest.

    Those that another spec brought come before all these.
    """
    seen = set(subject.trials)
    open_ = [it for it in subject.candidates if it.name not in seen]
    sources = [_proven_elsewhere(subject, open_, subjects), _near_leader(subject, open_), open_]
    turn = len(seen) % len(sources) if subject.ranked else 0
    rotated = [iter(it) for it in (*sources[turn:], *sources[:turn])]
    mixed = itertools.chain.from_iterable(itertools.zip_longest(*rotated))
    for candidate in itertools.chain((it for it in open_ if it.origin), mixed):
        if candidate and candidate.name not in seen:
            seen.add(candidate.name)
            yield candidate


def _proven_elsewhere(
    subject: Subject, candidates: Sequence[Candidate], subjects: Sequence[Subject]
) -> list[Candidate]:
    scores: dict[str, list[float]] = defaultdict(list)  # its speed as a share of the best there
    for other in subjects:
        ranked = other.ranked
        if ranked and (other.op.kind, other.op.dtypes) == (subject.op.kind, subject.op.dtypes):
            best = min(1.0, other.speed_of(ranked[0]))
            for name, trial in other.trials.items():
                if trial.is_wrong or (trial.brief_ms and not trial.rejected):
                    scores[name].append(0.0 if trial.is_wrong else best / other.speed_of(trial))
    good = [it for it in candidates if max(scores[it.name], default=0) >= _NEARLY_BEST]
    # A lone trial is the best there by default, so one that has won often goes first.
    return sorted(good, key=lambda it: -fmean([*scores[it.name], 0.8]))


def _near_leader(subject: Subject, candidates: Sequence[Candidate]) -> list[Candidate]:
    configs = (it.candidate.config for it in subject.ranked if it.candidate)
    if (leader := next(filter(None, configs), None)) is None:
        return []
    return sorted(candidates, key=lambda it: distance(it.config, leader) if it.config else 0)


# The comment that `tune` or `profile` puts above a matcher, which no release can make stale.
_NAMED = re.compile(
    r"// (?:tune: |tile_config_)(\d+x\d+_\w+).*\n *transform\.named_sequence @match_(\w+)"
)


def carry_over(plan: Plan, workshop: Workshop, path: Path, subjects: Sequence[Subject]) -> None:
    """Puts them first among each subject's candidates."""
    spec, failures = Spec(path, plan.config.cache), []

    def carry(subject: Subject) -> None:
        carried = []
        try:
            fired = workshop.matchers_fired(subject.lead, spec)
            for op in workshop.root_ops(subject.lead, spec) if fired else ():
                carried.append(Candidate(f"as in {fired[0]}", compilers_own(op), None, fired[0]))
        except ToolError as error:
            failures.append(error.reason)
        for name, matcher in _NAMED.findall(spec.text):
            if f"match_{matcher}" == subject.matcher_name:
                with suppress(UsageError):  # the family and the intrinsic are the old target's
                    tiles = replace(parse_config(name), family=None, intrinsic=None)
                    if candidate := candidate_of(tiles, subject.op):
                        carried.insert(0, replace(candidate, origin=subject.matcher_name))
        names = {it.name for it in carried}
        subject.candidates[:] = [
            *carried,
            *(it for it in subject.candidates if it.name not in names),
        ]

    on_every_core(plan, f"reading {path.name}", carry, subjects)
    if failures:
        kept = "so only the tiles that its comments name are tried"
        plan.config.listener.notice(f"{path} cannot be applied here, {kept}: {failures[0]}")


def what_still_helps(spec: str, subjects: Sequence[Subject], least_gain: float) -> dict[str, str]:
    """A finding for each matcher of the other spec."""
    findings = dict.fromkeys(matcher_names(spec), "reaches none of the tuned dispatches")
    for subject in subjects:
        for candidate in reversed([it for it in subject.candidates if it.origin]):
            trial = subject.trials.get(candidate.name)
            if trial and trial.rejected:
                finding = trial.rejected
            elif trial and trial.brief_ms:
                speed = subject.speed_of(trial)
                verdict = "still helps" if speed < 1 - least_gain else "does not help"
                finding = f"{verdict}: {1 / speed:.2f}x on {subject.lead.name}"
            else:
                finding = "compiles, and was not timed" if trial else "was not tried"
            findings[candidate.origin] = finding
    return findings
