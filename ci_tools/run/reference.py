"""A case's expected values: given in the suite, or computed by a reference."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from ci_tools.run.build import Built
from ci_tools.run.calling import Way, call_outputs, load
from ci_tools.run.config import Resolve
from ci_tools.run.identity import input_hashes
from ci_tools.run.plan import Plan
from ci_tools.run.python_reference import read_reference
from ci_tools.tensors.dtypes import TensorType
from ci_tools.tensors.tensor import Tensor, read_npy, read_raw, write_raw
from ci_tools.tensors.values import Loaded
from ci_tools.toolchain import onnx_import
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.util.files import key_of
from ci_tools.util.plurals import counted

# In a child, so that it has a deadline and its crash is not ours.
_ONNX_RUNTIME = """
import sys, numpy, onnxruntime
model = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feed = {}
for index, wanted in enumerate(model.get_inputs()):
    array = numpy.load(f"input_{index}.npy")
    # IREE's integers are signless.
    feed[wanted.name] = array.view(wanted.type[7:-1]) if "uint" in wanted.type else array
for index, array in enumerate(model.run(None, feed)):
    numpy.save(f"output_{index:04}.npy", array)
"""


class _Facts(NamedTuple):
    types: list[str]  # of the results, and then of the values
    names: list[str]  # of the values
    written: tuple[str, ...] | None


@dataclass(frozen=True)
class Expected:
    results: list[Loaded]  # of each call in turn; none at all if nothing is expected of any
    values: Mapping[str, Loaded] = field(default_factory=dict)  # after the last call
    # Where a reference watched its arguments, those that it wrote. It left the others as they were.
    written: tuple[str, ...] | None = None


def expected_values(
    plan: Plan, built: Built, call: Call, resolve: Resolve, budget: Budget
) -> Expected:
    case, config = plan.case, plan.config
    if not case.reference:
        return _from_suite(plan, call, resolve)
    if built.reference_outputs:
        return Expected(*read_reference(built.reference_outputs, call))
    given = input_hashes(plan, resolve)
    if case.reference == "cpu":
        modules = [module.sha256 for module in built.reference_modules]
        weights = [(scope, file.sha256) for scope, file in call.weights]
        reference = plan.as_reference()
        tools = reference.config.toolchain
        runtime = (tools.runtime_digest, reference.launcher.variables)
        watches = not config.options.no_worker and bool(find_bindings(tools))
        # Or memory that neither side writes would hold the same poison on both, and match.
        way: Way = "on zeroed memory"
        key = key_of(modules, weights, given, call.function, watches, way, *runtime)
        on_cpu = replace(call, modules=built.reference_modules, flags=())
        compute = partial(call_outputs, reference, on_cpu, budget, way=way, watch=True)
        return _cached(plan, key, compute, watches=watches)
    model, inputs = resolve(case.modules[0].source), load(case.inputs, resolve)
    version = onnx_import.require_extra("onnxruntime")
    key = key_of(onnx_import.content_of(model, config.cache), given, version, _ONNX_RUNTIME)
    return _cached(plan, key, lambda to: Outputs(_onnx_runtime(model.path, inputs, budget, to)))


def _from_suite(plan: Plan, call: Call, resolve: Resolve) -> Expected:
    results: list[Loaded] = []
    for entry, step in zip(plan.case.sequence, call.sequence, strict=True):
        own, count = load(entry.expect, resolve), step.function.results
        if own and len(own) != count:
            counts = f"{counted(count, 'result')}, and the case expects {len(own)}"
            problem = f"{step.function.name} has {counts}"
            raise ToolError("setup", f"{problem}. Use (ignored) to pass over one")
        results += own or [Loaded(None, "(ignored)")] * count
    values = {name: load([it], resolve)[0] for name, it in plan.case.expect_values.items()}
    return Expected(results if any(it.expect for it in plan.case.sequence) else [], values)


def _cached(
    plan: Plan, key: str, compute: Callable[[Path], Outputs], *, watches: bool = False
) -> Expected:
    cache = plan.config.cache

    def build(folder: Path) -> object:
        with cache.scratch() as scratch:
            try:
                outputs = compute(scratch)
            except ToolError as error:
                problem = f"the {plan.case.reference} reference failed: {error.reason}"
                raise ToolError("setup", problem, error.log) from None
            tensors = [*outputs.results, *outputs.values.values()]
            for index, tensor in enumerate(tensors):
                write_raw(tensor, folder / f"{index}.bin")
        written = outputs.written if outputs.by_worker else None
        return [str(tensor.type) for tensor in tensors], list(outputs.values), written

    entry = cache.ensure("references", key_of("outputs", key), build)
    if watches and entry.was_cached and entry.facts(_Facts).written is None:
        # The worker failed that time, so the arguments were not seen. It may work now.
        entry = cache.ensure("references", key_of("outputs", key, uuid4().hex), build)
    kinds, names, written = entry.facts(_Facts)
    files = [(kind, entry.folder / f"{index}.bin") for index, kind in enumerate(kinds)]
    found = [Loaded(read_raw(at, TensorType.parse(kind)), f"{kind}=@{at}") for kind, at in files]
    count = len(found) - len(names)
    return Expected(found[:count], dict(zip(names, found[count:], strict=True)), written)


def _onnx_runtime(
    model: Path, inputs: Sequence[Loaded], budget: Budget, folder: Path
) -> list[Tensor]:
    for index, item in enumerate(inputs):
        if item.tensor:
            array = item.tensor.array  # ONNX Runtime takes any byte order for the native one
            np.save(folder / f"input_{index}.npy", array.astype(array.dtype.newbyteorder("=")))
    finished = budget.run([sys.executable, "-P", "-c", _ONNX_RUNTIME, model], folder)
    if not finished.ok:
        said = "it timed out" if finished.timed_out else finished.last_line
        raise ToolError("setup", said, finished.output)
    return [read_npy(path)[0] for path in sorted(folder.glob("output_*.npy"))]
