"""A case's settings, stacked from defaults and per-SKU overrides, and its several calls."""

import glob
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ci_tools.model.case import Case, CaseCall, Value
from ci_tools.model.target import Target
from ci_tools.model.tensors.values import IGNORED, parse_inline
from ci_tools.suites.resolve import blaming
from ci_tools.suites.yaml import fields, schema
from ci_tools.suites.yaml.schema import Defaults, Settings
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.documents.tree import line_of, listed
from ci_tools.util.errors import UsageError, suggest

# These add up from layer to layer. Any other key replaces what came before.
_ADDED_UP = ("flags", "run_flags", "markers", "xfail", "skip")

Layer = tuple[Settings, Any]  # decoded, and as parsed, which has the lines

_Entries = Mapping[str, str | schema.ValueEntry]
_SEEDS_PER_CALL = 1000  # so that no two random inputs of a case are alike by default


def layers_of(entry: Defaults, raw: Any, target: Target, path: Path) -> list[Layer]:
    """Return the entry, then its overrides for this target from the least to the most specific."""
    canonical = {}
    for name in entry.overrides:
        with blaming(path, line_of(raw["overrides"], name)):
            canonical[name] = canonical_name(name)
    names = [
        name
        for general in reversed(target.names)
        for name in canonical
        if canonical[name] == general
    ]
    return [(entry, raw), *((entry.overrides[name], raw["overrides"][name]) for name in names)]


def named_cases(item: Any) -> list[str]:
    """Return the `cases` of an `xfail` as it was parsed, if all are full names and not globs."""
    names = listed(item.get("cases")) if isinstance(item, dict) else []
    is_plain = all(isinstance(name, str) and name == glob.escape(name) for name in names)
    return names if is_plain and "${" not in str(item) else []


class Stack:
    """The merged settings of a case, and the line that each key came from."""

    def __init__(self, layers: list[Layer], path: Path) -> None:
        self._path = path
        self._holders: dict[str, Any] = {}
        self._item_lines: dict[str, list[int | None]] = defaultdict(list)  # of keys that add up
        values: dict[str, Any] = {}
        for settings, raw in layers:
            for key in raw:
                if key in _ADDED_UP:
                    items = listed(getattr(settings, key))
                    values[key] = values.get(key, []) + items
                    self._item_lines[key] += (line_of(raw[key], at) for at in range(len(items)))
                elif key == "env":  # variable by variable
                    values[key] = values.get(key, {}) | settings.env
                elif key not in ("id", "overrides"):
                    values[key] = getattr(settings, key)
                self._holders[key] = raw
        self.settings = Settings(**values)
        self.given_keys = tuple(values)
        first_own = next(index for index, (_, raw) in enumerate(layers) if "id" in raw)
        self.own_layers = layers[first_own:]  # the case's entry, and then its overrides

    def is_own(self, key: str) -> bool:
        """Return whether the case itself sets the key, and does not only inherit it."""
        return any(key in raw for _, raw in self.own_layers)

    def parsed(self, key: str) -> Any:
        """Return the key's value as it was read, which has the lines that decoding drops."""
        return self._holders[key][key]

    def line(self, key: str, item: int | str | None = None) -> int | None:
        if key in _ADDED_UP and isinstance(item, int):
            return self._item_lines[key][item] or self.line(key)
        holder = self._holders.get(key) or self._holders["id"]
        inner = line_of(holder.get(key), item) if item is not None else None
        return inner or line_of(holder, key)

    def at(self, key: str, item: int | str | None = None) -> AbstractContextManager[None]:
        """Return a context that blames errors on the key's line, or on that of one of its items."""
        return blaming(self._path, self.line(key, item))


def with_calls(case: Case, stack: Stack, base: Path) -> Case:
    """Add `values`, `calls` and `expect_values`. Without `calls`, the case's one call is used."""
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
        tuple(fields.value(entry, at, base) for at, entry in enumerate(entries, first_seed))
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
