"""Lists the distinct dispatches of a module at the `flow` phase."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.dispatches import Dispatch, Operand, kernel_of
from ci_tools.mlir.integers import Integers
from ci_tools.mlir.kernel import read_kernel
from ci_tools.mlir.launches import Launch
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.types import elements_in, sizes_of
from ci_tools.mlir.work import work_of
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.model.tensors.dtypes import NAMES, bits_of
from ci_tools.util.files import key_of


@dataclass(frozen=True)
class DistinctDispatch:
    """A kernel at one set of sizes. `site` is the first place that launches it."""

    record: DispatchRecord
    module: Module
    site: Dispatch
    integers: Integers  # the site's sizes and scalar operands, as far as they are known
    function: str | None = None  # the one through which the case reaches the site
    module_index: int = 0  # among the case's modules

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def kernel(self) -> Operation:
        return kernel_of(self.module, self.site)

    @property
    def is_sized(self) -> bool:
        """Whether its sizes follow from those of the case's inputs, and not from any data."""
        indices = [it.name for it in self.site.operands if it.type == "index"]
        sizes = mlir.VALUE.findall(" ".join(it.sizes for it in self.site.values))
        return all(it in self.integers for it in (*self.site.workload, *sizes, *indices))

    def type_of(self, value: Operand) -> str:
        """With the dynamic sizes filled in."""
        return _sized_type(value, self.integers)


@mlir.reading("a dispatch")
def distinct_dispatches(module: Module, launches: Iterable[Launch]) -> list[DistinctDispatch]:
    """In the order in which they first run."""
    groups: dict[tuple[str, ...], list[Launch]] = {}
    for launch in launches:
        types = (_sized_type(it, launch.integers) for it in launch.dispatch.values)
        groups.setdefault((launch.dispatch.name, *types), []).append(launch)
    found = []
    for (_, *sized), group in groups.items():
        first = next((it for it in group if it.count), group[0])
        record = _record(module, first, sized, group)
        found.append(
            DistinctDispatch(record, module, first.dispatch, first.integers, first.function)
        )
    return found


def _record(
    module: Module, first: Launch, types: Sequence[str], launches: Sequence[Launch]
) -> DispatchRecord:
    site = first.dispatch
    function = kernel_of(module, site)
    kernel = read_kernel(function, [first.integers.get(it.name) for it in site.operands])
    work = work_of(kernel)
    tensors = [it for it in types if it.startswith("tensor<")]
    elements = elements_in(" ".join(tensors))
    if work.root:
        operands = (*work.root.ins, *work.root.outs)
        elements = elements_in(" ".join(kind for _, kind in operands))
    moved = []
    for step in kernel.operations:
        if step.name.endswith((".dispatch.tensor.load", ".dispatch.tensor.store")):
            shape = kernel.shapes.get((step.results or step.operands)[0])
            moved.append(None if shape is None else _bytes(shape, step.types[-1].element))
    sizes = sizes_of(tensors[-1]) if work.shape is None else work.shape
    return DispatchRecord(
        name=site.name,
        op=work.op,
        shape="x".join("?" if size is None else str(size) for size in sizes) or "1",
        types="x".join(elements),
        calls=sum(it.count for it in launches),
        identity=key_of(function.text.replace(site.name, ""), types)[:16],
        fused=" ".join(work.fused),
        flops=work.flops,
        bytes=None if None in moved else sum(it or 0 for it in moved),
        is_counted=all(it.is_counted for it in launches),
        location=(work.root or function).location,
    )


def _sized_type(value: Operand, integers: Integers) -> str:
    sizes = iter(mlir.VALUE.findall(value.sizes))
    return re.sub(r"\?(?=x)", lambda _: str(integers.get(next(sizes, ""), "?")), value.type)


def _bytes(shape: Sequence[int], element: str) -> int:
    count = bits_of(element) if element in NAMES else 64
    for size in shape:
        count *= size
    return count // 8
