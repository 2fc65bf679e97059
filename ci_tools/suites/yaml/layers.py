"""Stacks a case's settings from the suite's defaults, its own entry and their per-SKU overrides."""

import glob
from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ci_tools.model.target import Target
from ci_tools.suites.resolve import blaming
from ci_tools.suites.yaml.schema import Defaults, Settings
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.documents.tree import line_of, listed

# These add up from layer to layer. Any other key replaces what came before.
_ADDED_UP = ("flags", "run_flags", "markers", "xfail", "skip")

Layer = tuple[Settings, Any]  # decoded, and as parsed, which has the lines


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
