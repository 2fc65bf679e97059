"""Writes matchers, and adds them to a tuning spec. All else in that spec stays as it was written.

A candidate is compiled through the very matcher that would be shipped.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_tools.mlir.root_op import RootOp
from ci_tools.mlir.tuning_spec import (
    Edit,
    MatchPair,
    NamedSequence,
    edited,
    match_lists,
    matcher_names,
    named_sequences,
    with_only_matchers,
)
from ci_tools.model.target import Target
from ci_tools.run.spec_proof import WHOLE_SPEC
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.compiler import LIBRARY_SPEC_FLAG, TUNING_SPEC_FLAG
from ci_tools.tuning.tiles import Attributes
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError

UNPROVEN = "; not proven on the whole case"  # ends the note above a matcher, where it is so
_NOTE = re.compile(r" *// (?:tune: |tile_config_)(\w*)")
_OP = "!transform.any_op"
_PARAM = "!transform.any_param"
_ANY_SIZE = -1
_GROUPS_OF_LOOPS = {"contraction": 4, "convolution": 8}  # the results of the matching operation
_ACTIONS = {
    "apply_config": ("compilation_info",),
    "apply_attention_config": ("compilation_info", "decomposition_config"),
    "apply_config_with_consumer": ("compilation_info", "lowering_config"),
}


@dataclass(frozen=True)
class Author:
    """How one command writes into specs."""

    header: str  # the first line of a spec that it starts
    note_prefix: str
    # A guest's matchers go first and bring their own actions, as the spec may be anyone's.
    is_guest: bool

    def with_note(self, matcher: str, configuration: str, evidence: str) -> str:
        """Put a comment above the matcher, which names its configuration in any release."""
        return f"  // {self.note_prefix}{configuration}: {evidence}\n{matcher}"


PROFILE = Author(
    "// Written by `iree-ci profile`, which keeps the matchers of other operations.", "", False
)
TUNE = Author(
    "// Written by `iree-ci tune`, which keeps the matchers that others add.", "tune: ", True
)


def matcher_text(name: str, op: RootOp, attributes: Attributes) -> str:
    """Write a matcher that gives the attributes to ops of this kind, layout, shape and type."""
    lines = [f"transform.iree.match.has_no_lowering_config %op : {_OP}"]
    if op.kind in ("attention", "reduction"):
        lines.append(f'transform.match.operation_name %op ["{op.name}"] : {_OP}')
        lines += _reduction_checks(op) if op.kind == "reduction" else []
    else:
        left, right, result = op.dtypes
        lines += [
            f"%loops:{_GROUPS_OF_LOOPS[op.kind]} = transform.iree.match.{op.kind} %op,",
            f"  lhs_type = {left}, rhs_type = {right}, output_type = {result}, indexing_maps = [",
            ",\n    ".join(f"    {indexing}" for indexing in op.maps),
            f"  ] : {_OP} -> !transform.param<i64>",
        ]
    if op.kind == "contraction":  # types alone would let dynamic sizes through
        loops = op.loops
        for index, part in enumerate((loops.batch, loops.m, loops.n, loops.k)):
            sizes = [_ANY_SIZE if loop in loops.dynamic else loops.sizes[loop] for loop in part]
            check = f"transform.iree.match.dims_equal %loops#{index}, {sizes}"
            lines += [f"{check} : !transform.param<i64>"] if sizes else []
    for index, operand in enumerate(op.operands):
        if operand.startswith("tensor<"):
            value = f"%operand{index}"
            lines += [
                f"{value} = transform.get_operand %op[{index}] : ({_OP}) -> !transform.any_value",
                f"transform.iree.match.cast_compatible_type {value} = {operand}"
                " : !transform.any_value",
            ]
    lines += [
        "%config = transform.param.constant #iree_codegen.compilation_info<",
        f"  lowering_config = {attributes.lowering},",
        f"  translation_info = {attributes.translation}",
        f"> -> {_PARAM}",
    ]
    yielded = ["%op", "%config"]
    further = {"%decomposition": attributes.decomposition, "%consumer": attributes.consumer}
    for value, text in further.items():
        if text:
            lines.append(f"{value} = transform.param.constant {text} -> {_PARAM}")
            yielded.append(value)
    types = ", ".join([_OP, *[_PARAM] * (len(yielded) - 1)])
    lines.append(f"transform.yield {', '.join(yielded)} : {types}")
    return _sequence(f"@{name}(%op: {_OP} {{transform.readonly}})\n      -> ({types})", lines)


def _new_spec(matchers: Mapping[str, str], target: Target, header: str) -> str:
    actions = {name: _action_for(text) for name, text in matchers.items()}
    entry = _sequence(
        f"@__kernel_config(%root: {_OP} {{transform.consumed}}) -> {_OP}\n"
        "      attributes {iree_codegen.tuning_spec_entrypoint}",
        [
            "%tuned = transform.foreach_match in %root",
            ",\n    ".join(f"  @{name} -> @{action}" for name, action in actions.items()),
            f"  : ({_OP}) -> {_OP}",
            f"transform.yield %tuned : {_OP}",
        ],
    )
    body = "\n\n".join([*map(_action_text, sorted({*actions.values()})), *matchers.values(), entry])
    marks = "transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint"
    flag = TUNING_SPEC_FLAG if backend_of(target).reads_tuning_spec_path else LIBRARY_SPEC_FLAG
    usage = f"// iree-compile takes it with {flag}."
    return f"{header}\n{usage}\nmodule @iree_ci_profile attributes {{{marks}}} {{\n{body}\n}}\n"


def _action_for(matcher: str) -> str:
    """Name the action that takes what one of our matchers yields."""
    if "%consumer" in matcher:
        return "apply_config_with_consumer"
    return "apply_attention_config" if "%decomposition" in matcher else "apply_config"


def _action_text(name: str, prefix: str = "") -> str:
    keys = _ACTIONS[name]
    arguments = [f"%op: {_OP}", *(f"%{key}: {_PARAM}" for key in keys)]
    listed = ",\n      ".join(f"{argument} {{transform.readonly}}" for argument in arguments)
    lines = []
    for key in keys:
        target = "%consumers" if key == "lowering_config" else "%op"
        if target != "%op":
            lines.append(f"{target} = transform.get_consumers_of_result %op[0] : ({_OP}) -> {_OP}")
        lines.append(f'transform.annotate {target} "{key}" = %{key} : {_OP}, {_PARAM}')
    return _sequence(f"@{prefix}{name}({listed})", [*lines, "transform.yield"])


def _reduction_checks(op: RootOp) -> list[str]:
    """Match the reduced loops and the number of inputs. The generic form suits every release."""
    loops, count = ", ".join(map(str, op.loops.k)), "!transform.param<i64>"
    reduced = f"<{{raw_dim_list = array<i64: {loops}>, reduction}}>"
    return [
        f"%inputs = transform.match.structured %op : ({_OP}) -> {count} {{",
        f"^bb0(%loops: {_OP}):",
        f'  "transform.match.structured.dim"(%loops) {reduced} : ({_OP}) -> ()',
        f"  %count = transform.match.structured.num_inputs %loops : ({_OP}) -> {count}",
        f"  transform.match.structured.yield %count : {count}",
        "}",
        f"%wanted = transform.param.constant {len(op.operands) - 1} : i64 -> {count}",
        f"transform.match.param.cmpi eq %inputs, %wanted : {count}",
    ]


def _sequence(signature: str, lines: list[str]) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f"  transform.named_sequence {signature} {{\n{body}  }}"


def read_extensible(path: Path, fix: str = "tune with --no-spec into a new folder") -> str:
    """Read a spec that `with_matchers` can add to."""
    text = read_text(path)
    if _entry_point(text) is None:
        problem = "it has no `transform.foreach_match` to add matchers to"
        raise BadFileError(path, 1, f"{problem}. Mend it, or {fix}.")
    return text


def with_matchers(
    spec: str | None, matchers: Mapping[str, str], target: Target, author: Author
) -> str:
    """Add matchers, given by name, to a spec or to a new one. Each replaces any of its name."""
    if spec is None:
        return _new_spec(matchers, target, author.header)
    found = _entry_point(spec)
    assert found
    entry, pairs = found
    sequences = (sequence for sequence in named_sequences(spec) if sequence.module == entry.module)
    present = {sequence.name: sequence for sequence in sequences}
    edits: list[Edit] = [
        (_start_of_note(spec, present[name]), present[name].end, matchers[name])
        for name in matchers.keys() & present.keys()
    ]
    prefix = "tune_" if author.is_guest else ""
    listed = matcher_names(spec)
    actions = {name: _action_for(text) for name, text in matchers.items() if name not in listed}
    lacking = sorted({action for action in actions.values() if prefix + action not in present})
    added = [_action_text(action, prefix) for action in lacking]
    added += [text for name, text in matchers.items() if name not in present]
    new_pairs = [f"@{name} -> @{prefix}{action}" for name, action in actions.items()]
    if author.is_guest:
        insertions = {
            entry.end: "".join(f"\n\n{text}" for text in added),
            pairs[0].start: "".join(f"{pair},\n      " for pair in new_pairs),
        }
    else:
        insertions = {
            _start_of_note(spec, entry): "".join(f"{text}\n\n" for text in added),
            pairs[-1].end: "".join(f",\n      {pair}" for pair in new_pairs),
        }
    return edited(spec, [*edits, *((place, place, text) for place, text in insertions.items())])


def without_unproven(spec: str) -> str | None:
    """Remove the matchers that are noted as unproven. Return None if no matcher is left."""
    unproven = {
        sequence.name: (_start_of_note(spec, sequence), sequence.end, "")
        for sequence in named_sequences(spec)
        if UNPROVEN in _note_above(spec, sequence)
    }
    kept = [name for name in matcher_names(spec) if name not in unproven]
    return with_only_matchers(edited(spec, unproven.values()), kept) if kept else None


def noted_configurations(spec: str) -> dict[str, str]:
    """Map each matcher that has a note of ours to the configuration that the note names."""
    return {
        sequence.name: note[1]
        for sequence in named_sequences(spec)
        if (note := _NOTE.match(_note_above(spec, sequence)))
    }


def _note_above(spec: str, sequence: NamedSequence) -> str:
    return spec[_start_of_note(spec, sequence) : sequence.start]


def _start_of_note(spec: str, sequence: NamedSequence) -> int:
    """Return where our note above the sequence starts, or where its own line does."""
    line = spec.rfind("\n", 0, sequence.start) + 1
    if spec[line : sequence.start].strip():
        return sequence.start
    above = spec.rfind("\n", 0, max(line - 1, 0)) + 1
    return above if _NOTE.match(spec, above) else line


def _entry_point(spec: str) -> tuple[NamedSequence, list[MatchPair]] | None:
    """Find the sequence that applies the matchers, and its pairs of matcher and action."""
    lists = [(owner, pairs) for owner, pairs in match_lists(spec) if owner]
    return min(lists, key=lambda found: found[0].name != WHOLE_SPEC, default=None)
