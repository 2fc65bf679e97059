"""Writes cases from IREE's formats as our YAML, in which they get the same verdicts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ci_tools.model.case import (
    Case,
    ExpectedFailure,
    File,
    GeneratedFile,
    Golden,
    LocalFile,
    Module,
    Value,
    label_of,
)
from ci_tools.model.tensors.dtypes import TensorType, dtype_name, is_integer
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.util.errors import UsageError
from ci_tools.util.files import safe_name

_SHAREABLE = ("flags", "run_flags", "function", "markers", "tolerance")
_UNFOLDED = 1 << 30


def one_line(data: object) -> str:
    return _dump(data, flow=True).strip()


def inline_value(value: object) -> str:
    """Return a value as it stands in a flow list. Alone, a scalar would be a whole document."""
    return one_line([value])[1:-1]


def goldens_entry(goldens: Sequence[Golden]) -> dict[str, Any]:
    entries: dict[str, list[dict[str, Any]]] = {}
    for golden in filter(_names_known_skus, goldens):
        entry = msgspec.to_builtins(golden)
        entry["value"] = int(golden.value) if float(golden.value).is_integer() else golden.value
        entries.setdefault(entry.pop("metric"), []).append(entry)
    return {
        metric: items[0]["value"] if [list(item) for item in items] == [["value"]] else items
        for metric, items in entries.items()
    }


def xfail_entry(failure: ExpectedFailure) -> dict[str, Any]:
    entry = {"stage": _one_or_all(failure.stages)} | _filled({"skus": _known(failure.skus)})
    limits = {"crash": failure.crash, "match": failure.match, "up_to": failure.up_to}
    return entry | {"reason": failure.reason} | _filled(limits)


class Export:
    """Writes cases for a suite at `path`. `data` gathers the files that must go beside it."""

    def __init__(self, path: Path) -> None:
        self.data: dict[Path, GeneratedFile] = {}
        self._path = path

    def suite(self, cases: Sequence[Case], heading: str) -> str:
        entries = [self.entry(case) for case in cases]
        defaults = {
            key: entries[0][key]
            for key in _SHAREABLE
            if len(entries) > 1
            and all(key in entry and entry[key] == entries[0][key] for entry in entries)
        }
        # With no name, the ids stay what they were.
        lines = [
            _comment(heading),
            _dump({"name": ""} | _filled({"defaults": defaults})),
            "cases:\n",
        ]
        for case, entry in zip(cases, entries, strict=True):
            own = _dump([{key: value for key, value in entry.items() if key not in defaults}])
            notes = "".join(_comment(f"warning: {text}") for text in case.warnings)
            lines.append(re.sub(r"(?m)^(?=.)", "  ", notes + own))
        return "".join(lines)

    def entry(self, case: Case) -> dict[str, Any]:
        """Return the keys of one case, with paths that lead from the suite."""
        modules = [self._module(module) for module in case.modules]
        entry = {
            "id": case.id,
            **(modules[0] if len(modules) == 1 else {"modules": modules}),
            "function": case.function,
            "run_flags": case.run_flags,
            "weights": self._weights(case),
            "inputs": [self._value(value, case) for value in case.inputs],
            "expect": [self._value(value, case) for value in case.expect],
            "reference": "none" if case.judged_by_default() is not case else None,
            "tolerance": _one_or_all(case.tolerances),
            "benchmark": case.benchmark,
            "goldens": goldens_entry(case.goldens),
            "compile_only": case.compile_only,
            "xfail": _one_or_all(list(map(xfail_entry, filter(_names_known_skus, case.xfails)))),
            "skip": _one_or_all(
                [
                    _filled({"reason": skip.reason, "skus": _known(skip.skus)})
                    for skip in filter(_names_known_skus, case.skips)
                ]
            ),
            "markers": case.markers,
        }
        return _filled(entry)

    def _module(self, module: Module) -> dict[str, Any]:
        flags = []
        for flag in module.flags:
            start, _, value = flag.rpartition("=")
            named = module.flag_files.get(value)
            flags.append(f"{start}={self._place(named)}" if named else flag)
        if module.spec and module.spec.file:
            flags.append(f"{module.spec.flag}={self._place(LocalFile(module.spec.file))}")
        return _filled({"source": self._file(module.source), "flags": flags})

    def _weights(self, case: Case) -> dict[str, Any]:
        by_scope: dict[str, list[Any]] = {}
        for scope, name in case.modules[0].writes_weights.items():
            by_scope[scope] = [{"written": name}]
        for weights in case.weights:
            file = weights.file
            by_scope.setdefault(weights.scope, []).append(
                {"random": True, "seed": file.params["seed"], "of": self._file(file.needs[0])}
                if isinstance(file, GeneratedFile)
                else self._file(file)
            )
        return {scope: _one_or_all(files) for scope, files in by_scope.items()}

    def _value(self, value: Value, case: Case) -> object:
        file = value.file
        if file is None:
            return value.text
        if isinstance(file, GeneratedFile):
            if file.needs:
                problem = f"{case.format} cannot be converted, since only a model knows its inputs"
                raise UsageError(f"{problem}. Draft a case with `iree-ci init MODEL.onnx`.")
            if case.benchmark and (alike := _random_like(file.params)):
                return alike
            path = self._path.with_suffix(".data") / safe_name(case.id) / file.name
            self.data[path] = file
            file = LocalFile(str(path))
        if file.sha256 and value.mode == "@":
            pinned = {"url": label_of(file), "sha256": file.sha256, "name": value.name}
            return _filled({"type": value.text, **pinned})
        place = ":".join(filter(None, (self._place(file), value.name)))
        return f"{value.text}{'=' if value.text else ''}{value.mode}{place}"

    def _file(self, file: File) -> object:
        pin = None if isinstance(file, GeneratedFile) else file.sha256
        return {"url": label_of(file), "sha256": pin} if pin else self._place(file)

    def _place(self, file: File) -> str:
        """Return a relative path, so the suite can move with its files, if they share a folder."""
        if not isinstance(file, LocalFile):
            return label_of(file)
        is_related = os.path.commonpath([file.path, self._path]) != self._path.anchor
        return os.path.relpath(file.path, self._path.parent) if is_related else file.path


def _random_like(formula: dict[str, Any]) -> dict[str, Any] | None:
    """Return a `random` entry with the formula's type and range, which spares a large file."""
    import numpy as np

    if "shape" not in formula:
        return None
    kind = TensorType(tuple(formula["shape"]), dtype_name(np.dtype(formula["dtype"])))
    if is_integer(kind.dtype) or kind.dtype.startswith("c"):
        return None
    low, high = sorted((formula["offset"], formula["offset"] + formula["coeff"]))
    return {"random": str(kind), "low": low, "high": high}


def _known(skus: Sequence[str]) -> list[str]:
    """Drop the SKUs of IREE's files that iree-ci does not know, since they never match."""
    return [sku for sku in skus if find_target(sku) or sku in ("hip", "all")]


def _names_known_skus(item: Any) -> bool:
    return not item.skus or bool(_known(item.skus))


def _filled(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}


def _one_or_all(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _comment(text: str) -> str:
    return f"# {''.join(character if character.isprintable() else ' ' for character in text)}\n"


def _dump(data: object, *, flow: bool = False) -> str:
    """Return YAML. Going through JSON leaves no tuples, and no shared lists to become anchors."""
    return yaml.dump(
        msgspec.json.decode(msgspec.json.encode(data)),
        Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper),
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=_UNFOLDED,
    )
