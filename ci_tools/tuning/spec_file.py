"""Writes tuning specs. A candidate is compiled through the very matcher that would be shipped."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from ci_tools.backends.registry import backend_of
from ci_tools.mlir.root_op import RootOp
from ci_tools.mlir.tuning_spec import (
    Edit,
    NamedSequence,
    edited,
    match_lists,
    matcher_names,
    named_sequences,
    with_only_matchers,
)
from ci_tools.model.target import Target
from ci_tools.specs.prove import TUNING_SPEC_FLAG, WHOLE_SPEC
from ci_tools.toolchain.compiler import LIBRARY_SPEC_FLAG
from ci_tools.tuning.tiles import Attributes
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError

HEADER = "// Written by `iree-ci profile`, which keeps the matchers of other operations."
_OP = "!transform.any_op"
_PARAM = "!transform.any_param"
_ANY_SIZE = -1
_GROUPS_OF_LOOPS = {"contraction": 4, "convolution": 8}  # the results of the matching operation
_ACTIONS = {
    "apply_config": ("compilation_info",),
    "apply_attention_config": ("compilation_info", "decomposition_config"),
    "apply_config_with_consumer": ("compilation_info", "lowering_config"),
}


def matcher_text(name: str, op: RootOp, attributes: Attributes) -> str:
    """A matcher that gives the attributes to operations of this kind, layout, shape and type."""
    lines = [f"transform.iree.match.has_no_lowering_config %op : {_OP}"]
    if op.kind in ("attention", "reduction"):
        lines.append(f'transform.match.operation_name %op ["{op.name}"] : {_OP}')
        lines += _reduction_checks(op) if op.kind == "reduction" else []
    else:
        left, right, result = op.dtypes
        lines += [
            f"%loops:{_GROUPS_OF_LOOPS[op.kind]} = transform.iree.match.{op.kind} %op,",
            f"  lhs_type = {left}, rhs_type = {right}, output_type = {result}, indexing_maps = [",
            ",\n    ".join(f"    {it}" for it in op.maps),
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


def spec_text(matchers: Mapping[str, str], target: Target, header: str = HEADER) -> str:
    """A whole spec, from the text of each matcher by its name."""
    actions = {name: action_for(text) for name, text in matchers.items()}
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
    body = "\n\n".join([*map(action_text, sorted({*actions.values()})), *matchers.values(), entry])
    marks = "transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint"
    flag = TUNING_SPEC_FLAG if backend_of(target).reads_tuning_spec_path else LIBRARY_SPEC_FLAG
    usage = f"// iree-compile takes it with {flag}."
    return f"{header}\n{usage}\nmodule @iree_ci_profile attributes {{{marks}}} {{\n{body}\n}}\n"


def matchers_in(spec: str) -> dict[str, str]:
    """The matchers of a spec that `spec_text` wrote, each with the comment above it."""
    return {
        it.name: spec[above.end : it.end].lstrip("\n")
        for above, it in pairwise(named_sequences(spec))  # an action always comes first
        if it.name.startswith("match_")
    }


def action_for(matcher: str) -> str:
    """The name of the action that takes what this matcher yields."""
    if "%consumer" in matcher:
        return "apply_config_with_consumer"
    return "apply_attention_config" if "%decomposition" in matcher else "apply_config"


def action_text(name: str, prefix: str = "") -> str:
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
    """Its reduced loops and its number of inputs. The generic form suits every release."""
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


NOTE = "  // tune: "  # starts the comment above each of our matchers
UNPROVEN = "; not proven on the whole case"  # ends that comment, where it is so
_HEADER = "// Written by `iree-ci tune`, which keeps the matchers that others add."
_PREFIX = "tune_"  # of our actions, among another author's


def read_extensible(path: Path) -> str:
    text = read_text(path)
    if _entry(text) is None:
        problem = "it has no `transform.foreach_match` to add matchers to"
        raise BadFileError(
            path, 1, f"{problem}. Mend it, or tune with --no-spec into a new folder."
        )
    return text


def with_matchers(spec: str | None, matchers: Mapping[str, str], target: Target) -> str:
    """New ones are tried first, and one with a name that is there already takes its place."""
    if spec is None:
        return spec_text(matchers, target, _HEADER)
    entry = _entry(spec)
    assert entry
    owner, first_pair = entry
    present = {it.name: it for it in named_sequences(spec) if it.module == owner.module}
    edits: list[Edit] = []
    for name in matchers.keys() & present.keys():
        edits.append((_start_of_note(spec, present[name]), present[name].end, matchers[name]))
    listed = {it.matcher for _, pairs in match_lists(spec) for it in pairs}
    actions = {name: action_for(text) for name, text in matchers.items() if name not in listed}
    lacking = sorted(it for it in set(actions.values()) if _PREFIX + it not in present)
    added = [action_text(it, _PREFIX) for it in lacking]
    added += [text for name, text in matchers.items() if name not in present]
    pairs = "".join(f"@{name} -> @{_PREFIX}{it},\n      " for name, it in actions.items())
    edits.append((owner.end, owner.end, "".join(f"\n\n{text}" for text in added)))
    return edited(spec, [*edits, (first_pair, first_pair, pairs)])


def without_unproven(spec: str) -> str | None:
    """None where no matcher is left."""
    spans = {it.name: (_start_of_note(spec, it), it.end) for it in named_sequences(spec)}
    unproven = {name: span for name, span in spans.items() if UNPROVEN in spec[slice(*span)]}
    kept = [name for name in matcher_names(spec) if name not in unproven]
    rest = edited(spec, [(*span, "") for span in unproven.values()])
    return with_only_matchers(rest, kept) if kept else None


def _start_of_note(spec: str, sequence: NamedSequence) -> int:
    line = spec.rfind("\n", 0, sequence.start) + 1
    if spec[line : sequence.start].strip():
        return sequence.start
    above = spec.rfind("\n", 0, max(line - 1, 0)) + 1
    return above if spec.startswith(NOTE, above) else line


def _entry(spec: str) -> tuple[NamedSequence, int] | None:
    """The sequence that applies the matchers, and where its first pair starts."""
    lists = [(owner, pairs[0].start) for owner, pairs in match_lists(spec) if owner]
    return min(lists, key=lambda it: it[0].name != WHOLE_SPEC, default=None)
