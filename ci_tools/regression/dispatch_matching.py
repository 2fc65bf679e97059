"""Pairs the dispatches of two builds by content, since their numbers shift when one is added."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from ci_tools.mlir.work import work_per_run
from ci_tools.model.dispatches import DispatchChange, DispatchRecord
from ci_tools.model.results import Kernel

# What two dispatches must share to be the same one, from the surest to the loosest.
_LIKENESS: tuple[Callable[[DispatchRecord], object], ...] = (
    lambda it: it.identity,
    lambda it: (it.op, it.shape, it.types),
    lambda it: (it.op, it.shape),
    lambda it: it.location and (it.op, it.location.line),
    lambda it: it.location and (it.shape, it.location.line),
)
_SHOWN_OPERATIONS = 4
_REGISTERS = {"vgprs": "VGPRs", "agprs": "AGPRs", "spills": "spills", "lds_bytes": "LDS bytes"}


@dataclass(frozen=True)
class Pair:
    """One of the two may be missing."""

    base: DispatchRecord | None
    head: DispatchRecord | None
    details: tuple[str, ...] = ()

    @property
    def differs(self) -> bool:
        return not (self.base and self.head) or bool(self.details)

    @property
    def added_work(self) -> int:
        before, after = (work_per_run(it) if it else 0 for it in (self.base, self.head))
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
) -> list[Pair]:
    """Every dispatch of either side, once."""
    kernels = [{it.name: it for it in side} for side in (base_kernels, head_kernels)]
    left, right, pairs = list(base), list(head), []
    for likeness in _LIKENESS:
        alike: dict[object, list[DispatchRecord]] = {}
        for old in left:
            alike.setdefault(likeness(old), []).append(old)
        alike.pop(None, None)
        candidates = [(old, new) for new in right for old in alike.get(likeness(new), ())]
        for old, new in sorted(candidates, key=lambda it: -_resemblance(*it)):
            if old in left and new in right:
                left.remove(old)
                right.remove(new)
                registers = _registers(kernels[0].get(old.name), kernels[1].get(new.name))
                pairs.append(Pair(old, new, (*_details(old, new), *registers)))
    return [*pairs, *(Pair(None, it) for it in right), *(Pair(it, None) for it in left)]


def costliest_first(
    pairs: Iterable[Pair], base_ms: Mapping[str, float], head_ms: Mapping[str, float]
) -> tuple[DispatchChange, ...]:
    """By the time that each adds. One that was not timed goes by its work, before any savings."""
    changes = [(it.change(base_ms, head_ms), it.added_work) for it in pairs]

    def cost(change: DispatchChange, work: int) -> tuple[float, int]:
        at_most = (change.head_ms or 0) * change.head_calls  # where only head was timed
        return at_most if change.cost_ms is None else change.cost_ms, work

    return tuple(it for it, _ in sorted(changes, key=lambda it: cost(*it), reverse=True))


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
    if base.tiles and head.tiles and base.tiles != head.tiles:
        yield f"tiles: {_only_in(base.tiles, head.tiles)} → {_only_in(head.tiles, base.tiles)}"
    elif is_alike and base.identity != head.identity:
        yield "code: the same operations, with other constants, layouts or spelling"
    elif is_alike and base.code and head.code and base.code != head.code:
        yield "code: the same source, which the compiler now rewrites in another way"


def _registers(base: Kernel | None, head: Kernel | None) -> Iterator[str]:
    sides = {word: (getattr(base, it, 0), getattr(head, it, 0)) for it, word in _REGISTERS.items()}
    moved = [f"{word} {old} → {new}" for word, (old, new) in sides.items() if old != new]
    if base and head and moved:
        yield f"registers: {', '.join(moved)}"


def _listed(names: Counter[str]) -> str:
    shown = [f"{count} {name}" if count > 1 else name for name, count in names.most_common()]
    return ", ".join(shown[:_SHOWN_OPERATIONS]) + ", …" * (len(shown) > _SHOWN_OPERATIONS)


def _only_in(tiles: str, other: str) -> str:
    return " ".join(word for word in tiles.split() if word not in other.split()) or "none"
