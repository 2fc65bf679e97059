"""The frontends' own judges: ONNX Runtime for ONNX, and XLA for StableHLO.

They read a model as its author meant it, so they also see faults in the compiler's import. Each
runs in a child process, which has a deadline and whose crash is not ours.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_tools.model.tensors.tensor import Tensor, read_npy, write_plain_npy
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.util.packages import installed_version

# Each script defines `results`, given the model's path, the function's name and `inputs`.
_START = """
import glob, sys, numpy
path, function = sys.argv[1:]
inputs = [numpy.load(name) for name in sorted(glob.glob("input_*.npy"))]
"""
_END = """
for index, array in enumerate(map(numpy.asarray, results)):
    is_plain = array.dtype.isbuiltin == 1
    wider = "int8" if "int" in array.dtype.name else "float32"
    numpy.save(f"output_{index:04}.npy", array if is_plain else array.astype(wider))
"""
_ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.log_severity_level = 4
# Its fused kernels round otherwise than the graph says, and its int8 ones may saturate.
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.add_session_config_entry("session.x64quantprecision", "1")
model = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
feed = {}
for wanted, array in zip(model.get_inputs(), inputs, strict=True):
    # IREE's integers are signless, and it narrows 64-bit types by default.
    name = wanted.type[7:-1].replace("double", "float64")
    feed[wanted.name] = array.astype("float32" if name == "float" else name)
results = model.run(None, feed)
if b"Dropout" in open(path, "rb").read():  # which is random only in training mode
    if any(a.tobytes() != b.tobytes() for a, b in zip(results, model.run(None, feed))):
        sys.exit("it draws random numbers")
"""
_ONNX_REFERENCE = """
import onnx.reference
if b"Dropout" in open(path, "rb").read():  # with a seed, even two runs would not show it
    sys.exit("it may draw random numbers")
model = onnx.load(path)
weights = {tensor.name for tensor in model.graph.initializer}
feed = {}
for wanted, array in zip((v for v in model.graph.input if v.name not in weights), inputs):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(wanted.type.tensor_type.elem_type)
    feed[wanted.name] = array.astype(dtype)
results = onnx.reference.ReferenceEvaluator(model).run(None, feed)
"""
_XLA = """
import jax
from jax.extend import backend
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
data = open(path, "rb").read()
with mlir.make_ir_context() as context:
    is_portable = data.startswith(b"ML") and b"vhlo" in data
    read = stablehlo.deserialize_portable_artifact
    module = read(context, data) if is_portable else ir.Module.parse(data)
    functions = {op.name.value: op for op in module.body.operations}
    public = [op for op in functions.values() if "private" not in str(op.sym_visibility)]
    entry = functions[function] if function else public[0]
    if entry.name.value != "main":  # the one that XLA calls
        for old, new in (("main", "not_main"), (entry.name.value, "main")):
            if old in functions:
                for caller in functions.values():
                    ir.SymbolTable.replace_all_symbol_uses(old, new, caller)
                ir.SymbolTable.set_symbol_name(functions[old], new)
    names = {"i1": "bool", "bf16": "bfloat16", "f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
    for index, kind in enumerate(entry.type.inputs):
        name = str(kind.element_type)
        if name in names or name[0] in "iuf":
            spelt = name.replace("i", "int") if name[0] != "f" else name.replace("f", "float")
            inputs[index] = inputs[index].astype(names.get(name, spelt))
    text = module.operation.get_asm()
cpu = backend.get_backend("cpu")
options = backend.get_compile_options(1, 1)
options.executable_build_options.debug_options.xla_backend_optimization_level = 0  # it runs once
program = cpu.compile_and_load(text, cpu.devices()[:1], options)
results = program.execute([jax.device_put(array) for array in inputs])
"""


@dataclass(frozen=True)
class Frontend:
    title: str
    package: str
    extra: str  # of iree-ci, which installs it
    script: str

    @property
    def version(self) -> str | None:
        return installed_version(self.package)

    def results(
        self, model: Path, function: str, inputs: Sequence[Tensor], budget: Budget, folder: Path
    ) -> list[Tensor]:
        """Call the model, working in an empty folder. Raises ToolError if the frontend cannot."""
        for index, tensor in enumerate(inputs):
            write_plain_npy(tensor, folder / f"input_{index:04}.npy")
        script = _START + self.script + _END
        finished = budget.run([sys.executable, "-P", "-c", script, model, function], folder)
        if not finished.ok:
            error = explain(finished, self.title)
            if error.cause in ("timeout", "memory"):  # which may not happen next time
                raise error
            raise ToolError("setup", finished.last_line, finished.output)
        return [read_npy(path)[0] for path in sorted(folder.glob("output_*.npy"))]


ONNX_RUNTIME = Frontend("ONNX Runtime", "onnxruntime", "onnx", _ONNX_RUNTIME)
ONNX_REFERENCE = Frontend("ONNX's reference implementation", "onnx", "onnx", _ONNX_REFERENCE)
XLA = Frontend("XLA", "jax", "jax", _XLA)
FRONTENDS = {"onnx": ONNX_RUNTIME, "stablehlo": XLA}
