"""Marks a tuning spec's matchers so that they can be counted, and says why one found nothing.

A matcher may not change the IR, and matchers share actions. So each pair gets its own copy of its
action, which annotates the operation first. Lines stay where they were, for the sake of errors.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ci_tools.mlir.affine import AffineMap, maps_in
from ci_tools.mlir.syntax import attribute, symbols_in, without_comments
from ci_tools.mlir.tuning_spec import Edit, edited, match_lists, named_sequences
from ci_tools.model.dispatches import DispatchRecord, NearMiss, work_per_run

_MARK = "iree_ci.fired."
_HANDLE = re.compile(r'(%[\w$.-]+)\s*:\s*(!transform\.(?:any_op|op<"[^"]*">))')
_FIRED = re.compile(rf"{re.escape(_MARK)}(\d+)")
_OPS = {"attention": "attention", "conv": "convolution", "contraction|matmul": "matmul"}
_MATCHED_OP = re.compile(r"match\.\w+ %|operation_name [^\]]*\]|(?:linalg|linalg_ext)\.\w+")
_CONFIGURATION = re.compile(r"transform\.param\.constant\b.*?-> !transform\.\w+", re.DOTALL)
_TYPE = re.compile(r"(?<!scale)(?<!max)(?<!sum)_type = (\w+)|tensor<((?:[\d?]+x)*)(\w+)>")
_SIZES = re.compile(r"dims_equal \S+ \[([^\]]*)\]")
_MULTIPLE = re.compile(r"dim_is_multiple_of (%[\w$.-]+\[\d+\]), (\d+)")


@dataclass(frozen=True)
class Instrumented:
    text: str
    matchers: tuple[str, ...]  # an operation marked _MARK + N was configured through matchers[N]
    complete: bool  # False when some pair could not be marked, or there is none


@dataclass(frozen=True)
class _Demands:
    """What a matcher asks for, as far as its text shows."""

    op: str | None
    types: frozenset[str]
    sizes: tuple[int, ...]
    maps: tuple[str, ...]
    others: tuple[str, ...]


def instrument(spec: str) -> Instrumented:
    """Return the spec with each action marking what it configures."""
    text = without_comments(spec)  # a copy goes on one line, which a comment would cut short
    pairs = [pair for _, listed in match_lists(text) for pair in listed]
    edits: list[Edit] = []
    matchers: list[str] = []
    for pair in pairs:
        action = pair.action
        if action and (handle := _HANDLE.search(text, action.arguments, action.body)):
            name = f"iree_ci_action_{len(matchers)}"
            copy = (
                f" transform.named_sequence @{name}{text[action.arguments : action.body + 1]}"
                f' transform.annotate {handle[1]} "{_MARK}{len(matchers)}" : {handle[2]} '
                f"{text[action.body + 1 : action.end]}"
            ).replace("\n", " ")
            edits += [(pair.action_start, pair.end, name), (action.end, action.end, copy)]
            matchers.append(pair.matcher)
    return Instrumented(edited(text, edits), tuple(matchers), 0 < len(matchers) == len(pairs))


def marks_in(configured: str) -> list[int]:
    """Return, for each operation that an instrumented spec configured, its matcher's number."""
    return [int(number) for number in _FIRED.findall(configured)]


def has_entry_point(spec: str) -> bool:
    return "iree_codegen.tuning_spec_entrypoint" in without_comments(spec)


def nearest_dispatch(
    spec: str, matcher: str, records: Sequence[DispatchRecord], configured: Mapping[str, str]
) -> NearMiss:
    """Find the dispatch that a dead matcher comes closest to, and say what differs.

    `configured` has each dispatch's IR as the spec saw it.
    """
    wanted = _demands(_with_includes(spec, matcher))
    candidates = [record for record in records if wanted.op in (None, record.op)]
    if not candidates:
        return NearMiss(matcher, None, (f"the case has no {wanted.op or 'dispatch'}",))

    def distance(record: DispatchRecord) -> tuple[float, ...]:
        sizes = _sizes(record)
        ratio = math.prod(sizes) / math.prod(wanted.sizes) if wanted.sizes else 1
        unmet = sum((Counter(wanted.sizes) - Counter(sizes)).values())
        others = len(list(_differences(wanted, record, configured.get(record.name, ""))))
        return abs(math.log(ratio or 1)) + unmet, others, -work_per_run(record)

    nearest = min(candidates, key=distance)
    found = tuple(_differences(wanted, nearest, configured.get(nearest.name, "")))
    if nearest.matcher:
        found += (f"{nearest.matcher} configured it",)
    rest = f"check what else it asks for: {', '.join(wanted.others)}" if wanted.others else ""
    return NearMiss(matcher, nearest.name, found or (rest or "its sizes, types and maps all fit",))


def _sizes(record: DispatchRecord) -> list[int]:
    return [int(size) for size in record.shape.split("x") if size.isdecimal()]


def _with_includes(spec: str, matcher: str) -> str:
    text = without_comments(spec)
    bodies = {
        sequence.name: text[sequence.body : sequence.end] for sequence in named_sequences(text)
    }
    parts, pending = [], [matcher]
    while pending:
        parts.append(_CONFIGURATION.sub("", bodies.pop(pending.pop(), "")))
        pending += sorted(symbols_in(parts[-1]) & bodies.keys())
    return "\n".join(parts)


def _demands(text: str) -> _Demands:
    named = " ".join(_MATCHED_OP.findall(text))
    op = next((op for words, op in _OPS.items() if re.search(words, named)), None)
    maps = maps_in(text)
    if op is None and "reduction" in text and len(maps) == 3:
        op = "convolution" if "+" in " ".join(maps[0].results) else "matmul"
    types = _TYPE.findall(text)
    sizes = [int(size) for listed in _SIZES.findall(text) for size in re.findall(r"-?\d+", listed)]
    shapes = dict.fromkeys(f"{shape}{element}" for _, shape, element in types if shape)
    if not sizes and len(maps) <= len(listed := [found[1] for found in types if found[2]]):
        loops: dict[int | None, str] = {}
        for indexing, shape in zip(maps, listed, strict=False):
            loops |= zip(indexing.plain, shape.split("x"), strict=False)
        sizes = [int(size) for loop, size in loops.items() if loop is not None and size.isdecimal()]
    multiples = (f"{axis} a multiple of {unit}" for axis, unit in _MULTIPLE.findall(text))
    return _Demands(
        op,
        frozenset(plain or element for plain, _, element in types),
        tuple(size for size in sizes if size > 0),
        tuple(map(_spelt, maps)),
        (*(f"an operand of {shape}" for shape in shapes), *multiples),
    )


def _differences(wanted: _Demands, record: DispatchRecord, configured: str) -> Iterator[str]:
    if Counter(wanted.sizes) - Counter(_sizes(record)):
        yield f"it wants sizes {'x'.join(map(str, wanted.sizes))}, not {record.shape}"
    lines = [line for line in configured.split("\n") if " ins(" in line]
    roots = [line for line in lines if "attention" in line or '"reduction"' in line]
    root = max(roots, key=lambda line: len(maps_in(line)), default="")
    has = {*record.types.split("x"), *(element for _, _, element in _TYPE.findall(root))}
    if missing := sorted(wanted.types - has):
        yield f"it wants {' and '.join(missing)}, not {record.types}"
    maps = map(_spelt, maps_in(attribute("indexing_maps", root) or ""))
    for number, (asked, given) in enumerate(zip(wanted.maps, maps, strict=False)):
        if asked != given:
            yield f"it wants operand {number} indexed as {asked}, not {given}"
            break


def _spelt(indexing: AffineMap) -> str:
    """Spell a map's results with its loops called d0, d1 and so on."""
    names = {name: f"d{at}" for at, name in enumerate(indexing.variables)}
    return re.sub(
        r"\w+", lambda word: names.get(word[0], word[0]), f"({', '.join(indexing.results)})"
    )
