"""Reads the keys of a case that makes several calls: `values`, `calls` and `expect_values`."""

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import Case, CaseCall, Value
from ci_tools.model.tensors.syntax import IGNORED, parse_inline
from ci_tools.suites.yaml import fields, schema
from ci_tools.suites.yaml.layers import Stack
from ci_tools.util.errors import UsageError, suggest

_Entries = Mapping[str, str | schema.ValueEntry]
_SEEDS_PER_CALL = 1000  # so that no two random inputs of a case are alike by default


def with_calls(case: Case, stack: Stack, base: Path) -> Case:
    """A case that names values but gives no `calls` makes its one call as a sequence of one."""
    settings = stack.settings
    for key in ("inputs", "expect"):
        with stack.at(key):
            if settings.calls and getattr(case, key):
                raise UsageError(
                    f"a case with `calls` has no `{key}` of its own. Give each call's."
                )
            _check_uses(getattr(case, key), (settings.values or {}) if key == "inputs" else None)
    if not (settings.values or settings.calls or settings.expect_values):
        return case
    values = _named(settings.values or {}, "values", stack, base)
    calls, known = [], set(values)
    for index, entry in enumerate(settings.calls or ()):
        with stack.at("calls", index):
            calls.append(_call(entry, case.function, index * _SEEDS_PER_CALL, base))
            _check_uses(calls[-1].inputs, known)
            _check_uses(calls[-1].expect, None)
            known |= set(entry.results)
    expect_values = _named(settings.expect_values or {}, "expect_values", stack, base)
    for name in expect_values:
        with stack.at("expect_values", name):
            _check_uses([Value(use=name)], known)
    return replace(
        case,
        inputs=(),
        expect=(),
        values=values,
        calls=tuple(calls) or case.sequence,
        expect_values=expect_values,
    )


def _call(entry: schema.CallEntry, function: str | None, first_seed: int, base: Path) -> CaseCall:
    names = entry.results
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"`results` has {twice!r} twice. Give each result its own name.")
    inputs, expect = (
        tuple(fields.value(it, at, base) for at, it in enumerate(entries, first_seed))
        for entries in (entry.inputs, entry.expect)
    )
    return CaseCall(entry.function or function, inputs, expect, tuple(names), entry.repeat)


def _named(entries: _Entries, key: str, stack: Stack, base: Path) -> dict[str, Value]:
    values = {}
    for place, (name, entry) in enumerate(entries.items(), 1):
        with stack.at(key, name):
            value = values[name] = fields.value(entry, _SEEDS_PER_CALL - place, base)
            _check_uses([value], None)
            is_literal = not value.file and value.text not in IGNORED
            if value.mode == "*" or not (
                value.file or (is_literal and parse_inline(value.text).type)
            ):
                raise UsageError(f"{name} must be one tensor. Write it like 4xf32=0 or @file.npy.")
    return values


def _check_uses(values: Collection[Value], known: Collection[str] | None) -> None:
    for name in (value.use for value in values if value.use):
        if known is None:
            raise UsageError(
                "`use` goes in `inputs`. To check a named tensor, use `expect_values`."
            )
        if name not in known:
            problem = f"{name!r} is in neither `values` nor an earlier call's `results`"
            raise UsageError(f"{problem}. {suggest(name, known) if known else 'Add it to one.'}")
