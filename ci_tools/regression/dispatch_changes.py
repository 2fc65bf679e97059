"""Pairs the dispatches of two builds by content, says which differ, and times those that do."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from ci_tools.model.dispatches import DispatchChange, DispatchRecord, work_per_run
from ci_tools.model.results import CaseResult, Kernel
from ci_tools.regression.base_build import BaseBuild
from ci_tools.regression.slowdown import LOOKS, paired
from ci_tools.run.build import Built
from ci_tools.run.dispatches.inventory import inventory_of
from ci_tools.run.dispatches.timing import DispatchTimer, time_in_turns, timer_for
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError

# What two dispatches must share to be the same one, from the surest to the loosest.
_LIKENESS: tuple[Callable[[DispatchRecord], object], ...] = (
    lambda record: record.identity,
    lambda record: (record.op, record.shape, record.types),
    lambda record: (record.op, record.shape),
    lambda record: record.location and (record.op, record.location.line),
    lambda record: record.location and (record.shape, record.location.line),
)
_SHOWN_OPERATIONS = 4
# IREE 3.11 and earlier put the backend before a pipeline's name, as in CPUDoubleTilingExpert.
_BACKEND_PREFIX = re.compile(r"^(?:CPU|LLVMGPU|SPIRV|VMVX)(?=[A-Z])")
_REGISTERS = {"vgprs": "VGPRs", "agprs": "AGPRs", "spills": "spills", "lds_bytes": "LDS bytes"}

_LOOKS = LOOKS[:3]
# A dispatch that reads the same on both sides is named only if its time has clearly moved: by this
# much of its own, and by this share of the time of all that were timed.
_CLEAR_ON_CPU, _CLEAR_ON_GPU, _CLEAR_SHARE = 0.25, 0.05, 0.01
_OTHER_BINARY = "code: the same operations and tiles, but its time has changed"


@dataclass(frozen=True)
class DispatchPair:
    """A dispatch of the base and its counterpart in head. One of the two may be missing."""

    base: DispatchRecord | None
    head: DispatchRecord | None
    details: tuple[str, ...] = ()

    @property
    def differs(self) -> bool:
        return not (self.base and self.head) or bool(self.details)

    @property
    def keys(self) -> tuple[str | None, str | None]:
        return self.base.key if self.base else None, self.head.key if self.head else None

    @property
    def added_work(self) -> int:
        before, after = (work_per_run(record) if record else 0 for record in (self.base, self.head))
        return after - before

    def change(self, base_ms: Mapping[str, float], head_ms: Mapping[str, float]) -> DispatchChange:
        base, head = self.base, self.head
        shown = head or base
        assert shown
        return DispatchChange(
            name=shown.name,
            change="changed" if base and head else "added" if head else "removed",
            op=shown.op,
            shape=shown.shape,
            base_name=base.name if base else None,
            base_calls=base.calls if base else 0,
            head_calls=head.calls if head else 0,
            base_ms=base_ms.get(base.key) if base else None,
            head_ms=head_ms.get(head.key) if head else None,
            details=self.details,
            location=shown.location,
        )


def pair_dispatches(
    base: Sequence[DispatchRecord],
    head: Sequence[DispatchRecord],
    base_kernels: Iterable[Kernel] = (),
    head_kernels: Iterable[Kernel] = (),
) -> list[DispatchPair]:
    """Pair the dispatches by likeness, so that each of either side appears once."""
    kernels = [{kernel.name: kernel for kernel in side} for side in (base_kernels, head_kernels)]
    left, right, pairs = list(base), list(head), []
    for likeness in _LIKENESS:
        alike: dict[object, list[DispatchRecord]] = {}
        for old in left:
            alike.setdefault(likeness(old), []).append(old)
        alike.pop(None, None)
        candidates = [(old, new) for new in right for old in alike.get(likeness(new), ())]
        for old, new in sorted(candidates, key=lambda pair: -_resemblance(*pair)):
            if old in left and new in right:
                left.remove(old)
                right.remove(new)
                registers = _registers(kernels[0].get(old.name), kernels[1].get(new.name))
                pairs.append(DispatchPair(old, new, (*_details(old, new), *registers)))
    return [
        *pairs,
        *(DispatchPair(None, new) for new in right),
        *(DispatchPair(old, None) for old in left),
    ]


def costliest_first(
    pairs: Iterable[DispatchPair], base_ms: Mapping[str, float], head_ms: Mapping[str, float]
) -> tuple[DispatchChange, ...]:
    """Return the pairs' changes, sorted by the time that each adds.

    One that was not timed goes by its work, before any savings.
    """
    changes = [(pair.change(base_ms, head_ms), pair.added_work) for pair in pairs]

    def cost(change: DispatchChange, work: int) -> tuple[float, int]:
        at_most = (change.head_ms or 0) * change.head_calls  # where only head was timed
        return at_most if change.cost_ms is None else change.cost_ms, work

    return tuple(
        change for change, _ in sorted(changes, key=lambda entry: cost(*entry), reverse=True)
    )


@dataclass(frozen=True)
class Side:
    """One of the two runs of a case. Without its build, its dispatches cannot be timed."""

    result: CaseResult
    plan: Plan | None = None
    built: Built | None = None

    @classmethod
    def of(cls, result: CaseResult, found: BaseBuild | str) -> "Side":
        """`found` is the result's build, or why it is not at hand."""
        return cls(result) if isinstance(found, str) else cls(result, found.plan, found.built)


def recorded_changes(base: CaseResult, head: CaseResult) -> tuple[DispatchChange, ...]:
    """Return the dispatches that differ, from the two results alone and so with no times."""
    return costliest_first((pair for pair in _pairs_of(base, head) if pair.differs), {}, {})


def timed_changes(base: Side, head: Side) -> tuple[DispatchChange, ...]:
    """Time the dispatches that differ, base and head in turns on one device.

    With another compiler or other flags, it also times those that read the same.
    """
    pairs = _pairs_of(base.result, head.result)
    differing = [pair for pair in pairs if pair.differs]
    may_have_moved = len(pairs) > 1 and not _is_built_alike(base, head)
    alike = [pair for pair in pairs if may_have_moved and not pair.differs]
    if not (head.plan and (differing or alike)):
        return costliest_first(differing, {}, {})
    budget, timers = Budget(head.plan.timeout), []
    try:
        timers.append(_timer(base, [pair.base for pair in (*differing, *alike)], budget))
        alike = alike if timers[0] else []
        timers.append(_timer(head, [pair.head for pair in (*differing, *alike)], budget))
        time_in_turns(timers, [pair.keys for pair in (*differing, *alike)], _LOOKS[0], budget)
        if alike and timers[0] and timers[1]:
            moved = _moved(alike, timers[0], timers[1], budget)
            differing += [replace(pair, details=(_OTHER_BINARY,)) for pair in moved]
    except (ToolError, InfrastructureError) as error:  # the verdict stands without an explanation
        head.plan.config.listener.notice(f"{head.result.id}: timing its dispatches failed: {error}")
        return costliest_first(differing, {}, {})
    return costliest_first(differing, *(timer.times.ms if timer else {} for timer in timers))


def _is_built_alike(base: Side, head: Side) -> bool:
    """Return whether equal dispatches must have given equal binaries."""

    def recipe(plan: Plan) -> object:
        tools, modules = plan.config.toolchain.record(), plan.modules
        files = [sorted(planned.module.flag_files) for planned in modules]
        compiler = plan.config.options.bundle or tools.compiler_sha256
        return compiler, tools.runtime_sha256, [planned.flags for planned in modules], files

    if base.result.fingerprint and base.result.fingerprint == head.result.fingerprint:
        return True
    return not (base.plan and head.plan) or recipe(base.plan) == recipe(head.plan)


def _timer(
    side: Side, records: Sequence[DispatchRecord | None], budget: Budget
) -> DispatchTimer | None:
    plan, built = side.plan, side.built
    if not (plan and built and any(built.dispatches.flows)):
        return None
    if not (plan.config.bundle or plan.config.toolchain.find("iree-compile")):
        return None
    recorded = replace(built.dispatches, records=side.result.dispatches)
    inventory = inventory_of(plan, replace(built, dispatches=recorded))
    keys = {record.key for record in records if record}
    return timer_for(
        inventory,
        budget,
        [dispatch for dispatch in inventory.dispatches if dispatch.record.key in keys],
    )


def _moved(
    pairs: Sequence[DispatchPair], base: DispatchTimer, head: DispatchTimer, budget: Budget
) -> list[DispatchPair]:
    """Return those whose time has changed. All have had their first rounds, and some get more."""
    min_effect = _CLEAR_ON_GPU if head.plan.devices else _CLEAR_ON_CPU
    timed = [
        (
            pair,
            base.times.samples[pair.base.key],
            head.times.samples[pair.head.key],
            pair.head.calls,
        )
        for pair in pairs
        if pair.base and pair.head
        if pair.base.key in base.times.samples and pair.head.key in head.times.samples
    ]
    least_ms = _CLEAR_SHARE * sum(
        min(sample.fastest_ms for sample in before) * calls for _, before, _, calls in timed
    )
    moved, taken = [], _LOOKS[0]
    for look in _LOOKS:
        if look > taken:
            time_in_turns([base, head], [pair.keys for pair, *_ in timed], look - taken, budget)
        undecided, taken = [], look
        for pair, before, after, calls in timed:
            change = paired(list(zip(before, after, strict=False)), min_effect)
            if change.verdict == "unchanged" or abs(change.head - change.base) * calls <= least_ms:
                continue
            if change.verdict == "inconclusive":
                undecided.append((pair, before, after, calls))
            else:
                moved.append(pair)
        timed = undecided
    return moved


def _resemblance(base: DispatchRecord, head: DispatchRecord) -> float:
    operations = SequenceMatcher(None, base.fused.split(), head.fused.split(), autojunk=False)
    return operations.ratio() + (base.calls == head.calls) / 4 + (base.name == head.name) / 8


def _details(base: DispatchRecord, head: DispatchRecord) -> Iterator[str]:
    before, after = Counter(base.fused.split()), Counter(head.fused.split())
    if before != after:
        parts = (("gained", after - before), ("lost", before - after))
        yield "fusion: " + "; ".join(f"{verb} {_listed(names)}" for verb, names in parts if names)
    for name in ("op", "shape", "types", "calls"):
        if (old := getattr(base, name)) != (new := getattr(head, name)):
            yield f"{name}: {old} → {new}"
    if base.matcher != head.matcher:
        yield f"matcher: {base.matcher or 'none'} → {head.matcher or 'none'}"
    is_alike = before == after and (base.shape, base.types) == (head.shape, head.types)
    lost, gained = _only_in(base.tiles, head.tiles), _only_in(head.tiles, base.tiles)
    if base.tiles and head.tiles and (lost or gained):
        yield f"tiles: {lost or 'none'} → {gained or 'none'}"
    elif is_alike and base.identity != head.identity:
        yield "code: the same operations, with other constants, layouts or spelling"
    elif is_alike and base.code and head.code and base.code != head.code:
        yield "code: the same source, which the compiler now rewrites in another way"


def _registers(base: Kernel | None, head: Kernel | None) -> Iterator[str]:
    sides = {
        word: (getattr(base, name, 0), getattr(head, name, 0)) for name, word in _REGISTERS.items()
    }
    moved = [f"{word} {old} → {new}" for word, (old, new) in sides.items() if old != new]
    if base and head and moved:
        yield f"registers: {', '.join(moved)}"


def _listed(names: Counter[str]) -> str:
    shown = [f"{count} {name}" if count > 1 else name for name, count in names.most_common()]
    if len(shown) > _SHOWN_OPERATIONS:
        shown[_SHOWN_OPERATIONS:] = ["…"]
    return ", ".join(shown)


def _only_in(tiles: str, other: str) -> str:
    known = {_BACKEND_PREFIX.sub("", word) for word in other.split()}
    return " ".join(word for word in tiles.split() if _BACKEND_PREFIX.sub("", word) not in known)


def _pairs_of(base: CaseResult, head: CaseResult) -> list[DispatchPair]:
    """Pair the dispatches of two results, if both have a record of them."""
    if not (base.dispatches and head.dispatches):
        return []
    return pair_dispatches(base.dispatches, head.dispatches, base.kernels, head.kernels)
