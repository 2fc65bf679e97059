"""Reads and edits tuning specs: their named sequences, and the pairs of `foreach_match`.

What is malformed is passed over, since the compiler reports it better than we could.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ci_tools.mlir.syntax import (
    STRING,
    SYMBOL,
    UnreadableError,
    attribute,
    closing,
    split_list,
    without_comments,
)

Edit = tuple[int, int, str]  # start, end, and the text to put there

_PAIR = re.compile(rf"{SYMBOL.pattern}\s*->\s*{SYMBOL.pattern}")
_FOREACH = re.compile(rf"{STRING}|\bforeach_match\b[^@]*((?:{_PAIR.pattern}\s*,?\s*)+)")
_SEQUENCE = rf"\btransform\.named_sequence\s+(?:(?:private|public)\s+)?{SYMBOL.pattern}\s*(?=\()"
_STRUCTURE = re.compile(rf"{STRING}|{_SEQUENCE}|\battributes\s*\{{|[({{}}]")
_IDLE_PAIR = "@iree_ci_never -> @iree_ci_nothing"
_IDLE_SEQUENCES = """
transform.named_sequence @iree_ci_never(%op: !transform.any_op {transform.readonly})
    -> !transform.any_op {
  transform.match.operation_name %op ["iree_ci.none"] : !transform.any_op
  transform.yield %op : !transform.any_op
}
transform.named_sequence @iree_ci_nothing(%op: !transform.any_op {transform.readonly}) {
  transform.yield
}
"""


@dataclass(frozen=True)
class NamedSequence:
    """A `transform.named_sequence` with a body. The numbers are offsets into the spec."""

    name: str
    module: int  # where its module opens; linked specs repeat names across modules
    start: int
    arguments: int  # the opening parenthesis
    body: int  # the opening brace
    end: int


@dataclass(frozen=True)
class MatchPair:
    """One `@matcher -> @action` of a `foreach_match`."""

    matcher: str
    action: NamedSequence | None  # None where its module does not define it
    start: int
    action_start: int
    end: int


def named_sequences(spec: str) -> Iterator[NamedSequence]:
    text, position, modules = without_comments(spec), 0, [-1]
    header: re.Match[str] | None = None  # of the sequence whose body comes next
    with suppress(UnreadableError):
        while found := _STRUCTURE.search(text, position):
            position = found.end()
            if found[1]:
                header = found
            elif found[0] == "{" and header:
                position = closing(text, found.start())
                name = header[1].strip('"')
                yield NamedSequence(name, modules[-1], *header.span(), found.start(), position)
                header = None
            elif found[0] == "{":
                modules.append(found.start())
            elif found[0] == "}":
                modules, header = modules[:-1] or [-1], None
            elif not found[0].startswith('"'):  # arguments, result types or attributes
                position = closing(text, position - 1)


def match_lists(spec: str) -> Iterator[tuple[NamedSequence | None, list[MatchPair]]]:
    """Yield, for each `foreach_match`, the sequence that holds it and its pairs."""
    text, sequences = without_comments(spec), list(named_sequences(spec))
    for loop in (found for found in _FOREACH.finditer(text) if found[1]):
        owner = next((outer for outer in sequences if outer.body < loop.start() < outer.end), None)
        visible = {
            sequence.name: sequence
            for sequence in sequences
            if owner and sequence.module == owner.module
        }
        pairs = [
            MatchPair(
                pair[1].strip('"'), visible.get(pair[2].strip('"')), pair.start(), *pair.span(2)
            )
            for pair in _PAIR.finditer(text, *loop.span(1))
        ]
        yield owner, pairs


def matcher_names(spec: str) -> list[str]:
    """List each matcher once, in the order in which they are tried."""
    return list(dict.fromkeys(pair.matcher for _, pairs in match_lists(spec) for pair in pairs))


def with_only_matchers(spec: str, kept: Collection[str]) -> str:
    """Remove the spec's other pairs. A list cannot be empty, so it may get an idle pair."""
    edits: list[Edit] = []
    idle: dict[int, Edit] = {}  # by module
    for owner, pairs in match_lists(spec):
        listed = ", ".join(spec[pair.start : pair.end] for pair in pairs if pair.matcher in kept)
        edits.append((pairs[0].start, pairs[-1].end, listed or _IDLE_PAIR))
        if owner and not listed:
            idle.setdefault(owner.module, (owner.start, owner.start, _IDLE_SEQUENCES))
    return edited(spec, [*edits, *idle.values()])


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Their offsets are into the unedited text."""
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def with_lists(config: str, **lists: list[int]) -> str:
    """Replace the named lists in a configuration's attribute. Those that it lacks are not added."""
    for key, numbers in lists.items():
        config = config.replace(f"{key} = {attribute(key, config)}", f"{key} = {numbers}")
    return config


def with_subgroup_counts(config: str, counts: list[int]) -> str:
    """Replace the counts of every `subgroup_basis`, and keep the order of its loops."""
    return re.sub(r"(subgroup_basis = \[)\[[^]]*]", rf"\g<1>{counts}", config)


def intrinsic_rows(config: str) -> list[int]:
    """Return the M of each matrix instruction that a configuration names."""
    return [int(rows) for rows in re.findall(r"_(\d+)x\d+x\d+_", config)]


def with_llvm_attribute(translation: str, name: str, value: str) -> str:
    """Set one of the `llvm_func_attrs` of a `translation_info`, and keep all else in it."""
    present = attribute("llvm_func_attrs", translation)
    others = [entry for entry in split_list((present or "{}")[1:-1]) if f'"{name}"' not in entry]
    entries = ", ".join([*others, f'"{name}" = "{value}"'])
    if present:
        return translation.replace(present, f"{{{entries}}}")
    setting = f"llvm_func_attrs = {{{entries}}}"
    if translation.endswith("}>"):
        return f"{translation.removesuffix('}>')}, {setting}}}>"
    return f"{translation.removesuffix('>')}, {{{setting}}}>"
