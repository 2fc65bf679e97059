"""Searches for each root op's fastest candidate.

Candidates are compiled and timed briefly in rounds, each chosen from what the earlier ones showed.
The fastest are verified, and then timed afresh against the present configuration.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from ci_tools.model.case import Frozen
from ci_tools.regression import slowdown
from ci_tools.run.dispatch_records import DispatchModule
from ci_tools.run.dispatches.inventory import on_every_core
from ci_tools.run.dispatches.timing import DeviceRunner, on_every_device
from ci_tools.run.plan import Plan
from ci_tools.run.spec_proof import Spec
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import Schedule, TimeBudget
from ci_tools.tuning.candidates import Candidate, candidate_of, distance
from ci_tools.tuning.spec_file import noted_configurations
from ci_tools.tuning.tiles import compilers_own, parse_config
from ci_tools.tuning.trials import (
    CandidateCompiler,
    ModuleSource,
    Rejection,
    RootOpGroup,
    Task,
    Trial,
    get_modules,
    repeats_of,
    tasks_of,
)
from ci_tools.tuning.verification import verify
from ci_tools.util.errors import UsageError
from ci_tools.util.files import key_of

LEAST_GAIN = 0.03  # of a group's time; less is not worth a matcher
_FEWEST_IN_A_ROUND, _ROUND_PER_CORE = 6, 3
_VERIFY_EVERY_SECONDS = 60.0  # from the first round on, so that a stop finds something verified
_PATIENCE = 30  # trials since its fastest, after which a group is left alone
_DIMINISHING = 1.5  # how fast each further trial of a group loses its worth
_NEARLY_BEST = 0.95
_MOST_ROUNDS = 15  # of a finalist against the start


class _NotedTime(Frozen, frozen=True):
    ms: float


@dataclass
class Search:
    """Tries candidates on root op groups, and records what it finds in their trials."""

    plan: Plan
    source: ModuleSource
    budget: TimeBudget
    say: Callable[[str], None]
    resume: bool = False
    _owners: dict[tuple[str, str], str] = field(default_factory=dict)  # of each dispatch's binaries
    _seconds_each: float = 0.0  # of a trial, going by the last round

    def time_start(self, groups: Sequence[RootOpGroup]) -> None:
        """Compile each dispatch as the case has it now, and time it where there is a device."""
        tasks = [task for group in groups for task in tasks_of(group, group.start)]
        began = self.budget.spent
        self._compile(tasks, "compiling its dispatches")
        if self.plan.runs:
            self._time_briefly(tasks, "timing its dispatches")
        self._seconds_each = (self.budget.spent - began) / max(len(tasks), self.plan.config.jobs)

    def run(self, groups: Sequence[RootOpGroup], schedule: Schedule, *, for_bundle: bool) -> None:
        """Try candidates, and pick the winners where there is a device."""
        budget = self.budget
        with budget.until(schedule.rounds_cutoff):
            self._try_rounds(groups, schedule.rounds_end)
        if self.plan.runs:
            with budget.until(schedule.verifying_cutoff):
                while leaders := _unverified_leaders(groups):  # a rejected one has a successor
                    self._verify(leaders[: max(self.plan.config.jobs, _FEWEST_IN_A_ROUND)])
            with budget.until(max(schedule.end, budget.spent + schedule.least_for_final_timing)):
                self._time_finalists(groups)
            pick_winners(groups)
        elif for_bundle:
            tried = [(group, trial) for group in groups for trial in group.trials.values()]
            with budget.until(schedule.verifying_cutoff):
                self._compile_for_every_dispatch(tried, "compiling for the other dispatches")

    def _try_rounds(self, groups: Sequence[RootOpGroup], end: float) -> None:
        """Compile and time candidates, in no round that would end late, going by the last one."""
        jobs = self.plan.config.jobs
        full_size = max(_FEWEST_IN_A_ROUND, _ROUND_PER_CORE * jobs)

        def affordable() -> int:
            return min(full_size, int((end - self.budget.spent) / max(self._seconds_each, 1e-3)))

        verify_at, size = 0.0, max(affordable(), jobs)
        while chosen := next_round(groups, size):
            began = self.budget.spent
            tasks = [Task(group, Trial(candidate), group.lead) for group, candidate in chosen]
            self._compile(tasks, "compiling candidates")
            if self.plan.runs:
                self._time_briefly(tasks, "timing candidates")
            self._seconds_each = (self.budget.spent - began) / len(chosen)
            self.say(_progress(groups))
            if self.plan.runs and verify_at <= self.budget.spent < end:
                self._verify(_unverified_leaders(groups)[:jobs])
                verify_at = self.budget.spent + _VERIFY_EVERY_SECONDS
            if (size := affordable()) < full_size // _ROUND_PER_CORE:
                break

    def _compile(self, tasks: Sequence[Task], doing: str) -> None:
        """Compile new trials, reject those that repeat a binary, and add them to their groups."""
        try:
            get_modules(self.plan, self.source, tasks, doing)
        finally:  # the budget may have cut it off
            for task in tasks:
                trial, module = task.trial, task.trial.modules.get(task.key)
                if module:
                    first = self._owners.setdefault((task.key, module.sha256), trial.name)
                    if first != trial.name:
                        trial.rejected = Rejection("repeats a binary", f"that of {first}")
                if trial.candidate and (module or trial.rejected):
                    task.group.trials[trial.name] = trial

    def _compile_for_every_dispatch(
        self, trials: Sequence[tuple[RootOpGroup, Trial]], doing: str
    ) -> None:
        tasks = [task for group, trial in trials for task in tasks_of(group, trial)]
        get_modules(self.plan, self.source, tasks, doing)

    def _time_briefly(self, tasks: Sequence[Task], doing: str) -> None:
        """Time each task once, and note the time in the cache, where `resume` finds it."""
        plan, cache = self.plan, self.plan.config.cache
        devices = [device.key for device in plan.devices]
        where = (plan.config.toolchain.runtime_digest, plan.driver, devices, plan.case.run_flags)

        def note_of(task: Task) -> str:
            return key_of("brief time", task.trial.modules[task.key].sha256, where)

        def time(runner: DeviceRunner, task: Task) -> None:
            if (ms := _time(runner, task)) is not None:
                task.trial.brief_ms[task.key] = ms
                cache.note(note_of(task), _NotedTime(ms))

        untimed = []
        for task in tasks:
            if task.trial.rejected:
                continue
            if self.resume and (noted := cache.recall(note_of(task), _NotedTime)):
                task.trial.brief_ms[task.key] = noted.ms
            else:
                untimed.append(task)
        on_every_device(plan, doing, time, untimed)

    def _verify(self, leaders: Sequence[tuple[RootOpGroup, Trial]]) -> None:
        self._compile_for_every_dispatch(leaders, "compiling the fastest")
        verify(self.plan, leaders)
        for group, trial in leaders:
            if trial.rejected:
                self.say(f"{group.matcher_name}: {trial.name} is out, {trial.rejected}")
        if leaders:
            self.say(f"verified {sum(trial.is_verified for _, trial in leaders)} of {len(leaders)}")

    def _time_finalists(self, groups: Sequence[RootOpGroup]) -> None:
        """Time each group's best against its start afresh, so that no lucky sample decides."""
        tasks = [
            Task(group, best, dispatch)
            for group in groups
            if (best := group.best_verified)
            for dispatch in group.dispatches
        ]
        on_every_device(self.plan, "timing the fastest", _time_against_start, tasks)


def _time_against_start(runner: DeviceRunner, task: Task) -> None:
    """Time a lead dispatch until it is clear which is faster, and any other once."""
    group, key, tasks = task.group, task.key, (task._replace(trial=task.group.start), task)
    base, head = (runner.side(_module_of(runner, each)) for each in tasks)
    # The trials share the samples, which then count even if the budget cuts this off.
    before = base.times.samples[key] = group.start.samples[key] = []
    after = head.times.samples[key] = task.trial.samples[key] = []
    rounds = ((before[-1], after[-1]) for _ in runner.sampler.rounds(base, head))
    exactly = runner.plan.config.options.samples if task.dispatch is group.lead else 1
    try:
        slowdown.interleaved(rounds, LEAST_GAIN, exactly or 1, exactly or _MOST_ROUNDS)
    except ToolError as error:
        if error is head.failure:
            task.trial.rejected = Rejection("does not run", error.reason)


def pick_winners(groups: Sequence[RootOpGroup]) -> None:
    """Make each group's fastest verified trial its winner, if that really is faster."""
    for group in groups:
        group.winner, best, start = None, group.best_verified, group.start
        if best and group.total_ms(best) <= (1 - LEAST_GAIN) * group.total_ms(start):
            key = group.lead.record.key
            before, after = start.samples.get(key, []), best.samples.get(key, [])
            if slowdown.is_faster(list(zip(before, after, strict=False))):
                group.winner = best


def _unverified_leaders(groups: Sequence[RootOpGroup]) -> list[tuple[RootOpGroup, Trial]]:
    """List the trials that are clearly faster than what is verified, the largest saving first."""
    found = []
    for group in groups:
        to_beat = group.relative_time(group.best_verified) if group.best_verified else 1.0
        for leader in group.ranked[:1]:
            if (time := group.relative_time(leader)) < (1 - LEAST_GAIN) * to_beat:
                found.append(((to_beat - time) * group.cost, group, leader))
    found.sort(key=lambda entry: -entry[0])
    return [(group, leader) for _, group, leader in found]


def _time(runner: DeviceRunner, task: Task) -> float | None:
    """Time one launch. A failure rejects the trial, unless it is a start that ran before."""
    trial = task.trial
    try:
        return runner.time(_module_of(runner, task))
    except ToolError as error:
        if trial.candidate or task.key not in trial.brief_ms:
            trial.rejected = Rejection("does not run", error.reason)
        return None


def _module_of(runner: DeviceRunner, task: Task) -> DispatchModule:
    repeats = repeats_of(runner.plan, task.dispatch)
    return DispatchModule(task.trial.modules[task.key], (task.key,), repeats)


def _progress(groups: Sequence[RootOpGroup]) -> str:
    trials = [trial for group in groups for trial in group.trials.values()]
    told = f"{len(trials)} candidates, {sum(bool(trial.rejected) for trial in trials)} out"
    if not any(group.ranked for group in groups):
        return told
    before = sum(group.cost for group in groups)
    after = sum(group.cost * group.least_relative_time for group in groups)
    return f"{told}; these dispatches would take {after:.4g} ms, not {before:.4g}"


def next_round(groups: Sequence[RootOpGroup], size: int) -> list[tuple[RootOpGroup, Candidate]]:
    """Choose the candidates to try next.

    Each group gets one. After that, those that take longer get more, and the much tried fewer.
    """
    queues = [_in_order_to_try(group, groups) for group in groups]
    costs = [group.cost * group.least_relative_time for group in groups]
    counts = [len(group.trials) for group in groups]

    def entry(index: int) -> tuple[bool, float, int]:
        return counts[index] > 0, -costs[index] / (1 + counts[index]) ** _DIMINISHING, index

    heap = sorted(entry(index) for index, group in enumerate(groups) if not _is_settled(group))
    chosen: list[tuple[RootOpGroup, Candidate]] = []
    while heap and len(chosen) < size:
        *_, index = heapq.heappop(heap)
        if candidate := next(queues[index], None):
            chosen.append((groups[index], candidate))
            counts[index] += 1
            heapq.heappush(heap, entry(index))
    return chosen


def _is_settled(group: RootOpGroup) -> bool:
    timed = [trial for trial in group.trials.values() if trial.brief_ms]
    leader = next(iter(group.ranked), None)
    return len(timed) - (timed.index(leader) if leader else 0) > _PATIENCE


def _in_order_to_try(group: RootOpGroup, groups: Sequence[RootOpGroup]) -> Iterator[Candidate]:
    """Yield the untried candidates, starting with those that came from another spec.

    The rest come in turn from what won on similar groups, what is near this group's fastest, and
    the likeliest.
    """
    seen = set(group.trials)
    untried = [candidate for candidate in group.candidates if candidate.name not in seen]
    sources = [_good_elsewhere(group, untried, groups), _near_leader(group, untried), untried]
    turn = len(seen) % len(sources) if group.ranked else 0
    mixed = itertools.chain.from_iterable(itertools.zip_longest(*sources[turn:], *sources[:turn]))
    seeded = (candidate for candidate in untried if candidate.origin)
    for candidate in itertools.chain(seeded, mixed):
        if candidate and candidate.name not in seen:
            seen.add(candidate.name)
            yield candidate


def _good_elsewhere(
    group: RootOpGroup, candidates: Sequence[Candidate], groups: Sequence[RootOpGroup]
) -> list[Candidate]:
    """List the candidates that were nearly the best for some op of the same kind and types."""
    scores: dict[str, list[float]] = defaultdict(list)  # its speed as a share of the best there
    for other in groups:
        if other.ranked and (other.op.kind, other.op.dtypes) == (group.op.kind, group.op.dtypes):
            best = other.least_relative_time
            for name, trial in other.trials.items():
                if trial.rejected and trial.rejected.is_wrong:
                    scores[name].append(0.0)
                elif trial.brief_ms and not trial.rejected:
                    scores[name].append(best / other.relative_time(trial))
    good = {name for name, speeds in scores.items() if max(speeds) >= _NEARLY_BEST}
    # A lone trial is the best there by default, so one that has won often goes first.
    return sorted(
        (candidate for candidate in candidates if candidate.name in good),
        key=lambda candidate: -fmean([*scores[candidate.name], 0.8]),
    )


def _near_leader(group: RootOpGroup, candidates: Sequence[Candidate]) -> list[Candidate]:
    configs = (trial.candidate.config for trial in group.ranked if trial.candidate)
    if (leader := next(filter(None, configs), None)) is None:
        return []
    return sorted(
        candidates,
        key=lambda candidate: distance(candidate.config, leader) if candidate.config else 0,
    )


def seed_from_spec(
    plan: Plan, compiler: CandidateCompiler, path: Path, groups: Sequence[RootOpGroup]
) -> None:
    """Add the configurations of a spec, perhaps for another release or SKU, as the first to try."""
    spec, failures = Spec(path, plan.config.cache), []
    noted = noted_configurations(spec.text)

    def seed(group: RootOpGroup) -> None:
        seeds = []
        if name := noted.get(group.matcher_name):
            with suppress(UsageError):  # a reduction's name is no tile configuration
                # The family and the intrinsic are the old target's.
                tiles = replace(parse_config(name), family=None, intrinsic=None)
                if candidate := candidate_of(tiles, group.op):
                    seeds.append(replace(candidate, origin=group.matcher_name))
        try:
            if fired := compiler.matchers_fired(group.lead, spec):
                for op in compiler.root_ops(group.lead, spec):
                    seeds.append(Candidate(f"as in {fired[0]}", compilers_own(op), None, fired[0]))
        except ToolError as error:
            failures.append(error.reason)
        names = {candidate.name for candidate in seeds}
        others = [candidate for candidate in group.candidates if candidate.name not in names]
        group.candidates = seeds + others

    on_every_core(plan, f"reading {path.name}", seed, groups)
    if failures:
        kept = "so only the tiles that its comments name are tried"
        plan.config.listener.notice(f"{path} cannot be applied here, {kept}: {failures[0]}")
