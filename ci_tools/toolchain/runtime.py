"""Calls a compiled function and reads its results back as tensors. One path for every device."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ci_tools.mlir.parse import ASYNC
from ci_tools.model.tensors.dtypes import TensorError, TensorType, is_integer, is_packed
from ci_tools.model.tensors.tensor import Tensor, read_npy, read_raw
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call, Function
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.launcher import Launcher
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util.errors import InfrastructureError, suggest
from ci_tools.util.files import key_of
from ci_tools.util.shipped import own_code

_EXPORT = re.compile(r"^ +\[ *\d+\] (\S+?)\((.*?)\) -> \((.*)\)$((?:\n {6,}\w.*)*)", re.MULTILINE)
_PRINTED_TYPE = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n)?([^=\n]+)=", re.MULTILINE)
HAS_THRESHOLD_FLAG = ("f16", "f32", "f64")  # the types with an --expected_*_threshold
_INLINE_ELEMENTS = 32
_FULL_BELOW_BYTES = 1 << 20
_NOT_NPY = "unsupported data encoding"
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}


class Runtime:
    """Runs one toolchain's iree-run-module and iree-benchmark-module."""

    def __init__(self, toolchain: Toolchain, cache: Cache, launcher: Launcher) -> None:
        self.launcher = launcher
        self.toolchain = toolchain
        self._cache = cache

    def function(self, module: Artifact, name: str | None, budget: Budget) -> Function:
        """Return the function of that name, or the module's only one."""
        exported = self._exports(module, budget)
        # A function that has only its asynchronous form goes by either name.
        public = [
            key
            for key in exported
            if not key.startswith("__")
            and not (key.endswith(ASYNC) and key.removesuffix(ASYNC) in exported)
        ]
        if name is None and len(public) == 1:
            return exported[public[0]]
        if name and (found := exported.get(name) or exported.get(name + ASYNC)):
            return found
        problem = f"the module has no function {name!r}" if name else "the case needs a `function`"
        raise ToolError("setup", f"{problem}. {suggest(name or '', public)}")

    def run(
        self, call: Call, device: str, budget: Budget, folder: Path, *, as_npy: bool = True
    ) -> list[Tensor]:
        """Return the results, backed by files in `folder`.

        Clear `as_npy` where .npy cannot hold one.
        """
        command = [str(self.toolchain.tool("iree-run-module")), *call.arguments(device)]
        paths = [folder / f"output_{index}.npy" for index in range(call.function.results)]
        try:
            if as_npy:
                outputs = [f"--output=@{path}" for path in paths]
                finished = self.launcher.run([*command, *outputs], budget, folder)
                if finished.ok:
                    with suppress(TensorError):  # a packed type is written under i8's header
                        return [read_npy(path)[0] for path in paths]
                elif _NOT_NPY not in finished.output:
                    raise explain(finished, "iree-run-module")
            return self._run_raw(
                command, [path.with_suffix(".bin") for path in paths], budget, folder
            )
        except (FileNotFoundError, TensorError) as error:
            problem = f"iree-run-module exited with 0, but its results cannot be read: {error}"
            if shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
                raise InfrastructureError(
                    f"{problem}. The disk is full: free some space."
                ) from error
            raise ToolError("crash", problem) from error

    def benchmark(
        self, call: Call, device: str, flags: Sequence[str], budget: Budget, folder: Path
    ) -> list[float]:
        """Return the time of each repetition in one process, in milliseconds."""
        report = folder / "benchmark.json"
        report.unlink(missing_ok=True)
        command = [
            str(self.toolchain.tool("iree-benchmark-module")),
            *call.arguments(device),
            *flags,
        ]
        finished = self.launcher.run(
            [*command, f"--benchmark_out={report}", "--benchmark_out_format=json"], budget, folder
        )
        if not finished.ok:
            raise explain(finished, "iree-benchmark-module")
        try:
            rows = json.loads(report.read_bytes())["benchmarks"]
            times = [
                float(row["real_time"]) * _MILLISECONDS[row["time_unit"]]
                for row in rows
                if "aggregate_name" not in row and not row.get("error_occurred")
            ]
        except (OSError, ValueError, KeyError):
            times = []
        if not times:
            raise ToolError("crash", "iree-benchmark-module reported no time", finished.output)
        return times

    def _run_raw(
        self, command: list[str], paths: list[Path], budget: Budget, folder: Path
    ) -> list[Tensor]:
        """Read results through raw files.

        A raw file has no shape and a printed tensor no exact values, so this takes two runs.
        """
        printed = ""
        for extra in (["--output_max_element_count=0"], [f"--output=@{path}" for path in paths]):
            finished = self.launcher.run([*command, *extra], budget, folder)
            # Printing a packed type fails, but only after its shape and type.
            if not finished.ok and not (not printed and "OUT_OF_RANGE" in finished.stderr):
                raise explain(finished, "iree-run-module")
            printed = printed or finished.stdout
        kinds = [TensorType.parse(text) for text in _PRINTED_TYPE.findall(printed)]
        if [kind.byte_count for kind in kinds] != [path.stat().st_size for path in paths]:
            raise TensorError("their sizes do not fit the types that it printed")
        return [read_raw(path, kind) for path, kind in zip(paths, kinds, strict=True)]

    def _exports(self, module: Artifact, budget: Budget) -> dict[str, Function]:
        tool = self.toolchain.tool("iree-dump-module")
        note = key_of("functions", own_code(), self._cache.digest(tool), module.sha256)
        if (known := self._cache.recall(note, dict[str, Function])) is not None:
            return known
        finished = budget.run([tool, module.path], module.path.parent)
        if not finished.ok:
            raise explain(finished, "iree-dump-module")
        section = finished.stdout.partition("Exported Functions:\n")[2].partition("\n\n")[0]
        exported = {found[0]: _function(*found) for found in _EXPORT.findall(section)}
        if exported:  # a tool that is broken today may list none
            self._cache.note(note, exported)
        return exported


def _function(name: str, arguments: str, results: str, reflection: str) -> Function:
    types, count = _listed(arguments), len(_listed(results))
    is_declared = "iree.abi.model: coarse-fences" in reflection
    if not is_declared and not (name.endswith(ASYNC) and len(types) >= 2):
        return Function(name, types, count)
    return Function(name, types[:-2], count, is_async=True, hides_fences=not is_declared)


def _listed(types: str) -> tuple[str, ...]:
    return tuple(types.split(", ")) if types else ()


def spelt_inline(tensor: Tensor) -> str | None:
    """Spell a tensor as --input takes it inline, if it is a splat or has only a few elements."""
    flat = tensor.array.ravel()
    if not flat.size:
        return str(tensor.type)
    plain = is_integer(tensor.dtype) or tensor.dtype in HAS_THRESHOLD_FLAG
    if not plain or tensor.dtype == "i1" or is_packed(tensor.dtype) or not np.isfinite(flat).all():
        return None
    flat = flat[:1] if (flat == flat[0]).all() else flat
    if flat.size > _INLINE_ELEMENTS:
        return None
    # The tools read f16 through f32, whose shortest form is exact for both.
    numbers = flat.astype("float32") if tensor.dtype == "f16" else flat
    return f"{tensor.type}={' '.join(str(number).removesuffix('.0') for number in numbers)}"
