"""Small suites in IREE's formats. They share a few programs, so that little is compiled."""

import io
import json
from pathlib import Path

import numpy as np

from tests.support.cli import write

CPU = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
BRIEFLY = ["--benchmark_repetitions=3", "--benchmark_min_time=2x"]
ONES = np.ones(4, "float32")

DOUBLE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
BROKEN = "func.func @main() { no.such.op }"
WEIGHTED = """
module @inner {
  util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
  util.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %w = util.global.load @w : tensor<4xf32>
    %y = arith.addf %x, %w : tensor<4xf32>
    util.return %y : tensor<4xf32>
  }
}
"""
PIPELINE = """
module @pipeline {
  func.func private @inner.main(%x: tensor<4xf32>) -> tensor<4xf32>
  func.func @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = func.call @inner.main(%x) : (tensor<4xf32>) -> tensor<4xf32>
    %z = func.call @inner.main(%y) : (tensor<4xf32>) -> tensor<4xf32>
    return %z : tensor<4xf32>
  }
}
"""


def write_json(path, data):
    return write(path, json.dumps(data, indent=2) + "\n")


def read_json(path):
    return json.loads(Path(path).read_text())


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def onnx_case(name, mlir=DOUBLE, expected=2):
    folder = Path("onnx_ops", name)
    write(folder / "model.mlir", mlir)
    ONES.tofile(folder / "input_0.bin")
    (ONES * expected).tofile(folder / "output_0.bin")
    flags = "--input=4xf32=@input_0.bin\n--expected_output=4xf32=@output_0.bin\n"
    return write(folder / "run_module_io_flags.txt", flags)


def config(path="config.json", **keys):
    flags = {"iree_compile_flags": CPU, "iree_run_module_flags": ["--device=local-sync"]}
    return write_json(path, {"config_name": "cpu", **flags, **keys})


def drawn(seed=3):
    return np.random.RandomState(seed).rand(4).astype("float32")


def torch_op(name, expected=None, **keys):
    """`expected` is saved beside the case."""
    folder = Path("torch_ops/generated", name)
    write(folder / "test.mlir", DOUBLE)
    if expected is not None:
        np.save(folder / "golden.npy", expected)
        keys["expected_output"] = [{"url": None, "value": "golden.npy"}]
    arguments = [{"Formula": {"shape": [4], "dtype": "float32"}}]
    return write_json(folder / "run_module_io.json", {"flat_args": arguments, "seed": 3, **keys})


def torch_module(name, url, flags=CPU):
    return write_json(
        f"torch_models/toy/modules/{name}.json", {"mlir": url, "compiler_flags": flags}
    )


def torch_test(name, kind, **keys):
    run_args = ["--function=main", "--device=local-sync", *BRIEFLY * (kind == "benchmark")]
    call = {"modules": ["toy/modules/main"], "inputs": [{"value": "4xf32=1"}], "run_args": run_args}
    base = {"module": "toy/modules/main"} if kind == "compstat" else call
    test = {"type": kind, "markers": ["cpu"], **base, **keys}
    return write_json(f"torch_models/toy/{name}.json", test)


def quality_file(server, name="net_cpu", mlir=DOUBLE, expected=2, **keys):
    test = {
        "mlir": server.add(f"/{name}/model.mlir", mlir),
        "real_weights": server.add(f"/{name}/real_weights.irpa", weights(10)),
        "compiler_flags": CPU,
        "device": "local-sync",
        "run_function": "main",
        "inputs": [{"source": server.add(f"/{name}/in.bin", ONES.tobytes()), "value": "4xf32"}],
        "outputs": [{"source": server.add(f"/{name}/out.npy", npy(ONES * expected))}],
        **keys,
    }
    given = {key: value for key, value in test.items() if value is not None}
    return write_json(f"sharktank/quality_tests/toy/{name}.json", given)


def benchmark_file(name="net_cpu", **keys):
    test = {"inputs": ["4xf32"], "function_run": "main", "device": "local-sync"}
    path = f"sharktank/benchmarks/toy/{name}.json"
    return write_json(path, {**test, "benchmark_flags": BRIEFLY, **keys})


def weights(value, name="w"):
    from ci_tools.model.tensors.archives import write_irpa

    path = Path(f"{name}-{value}.irpa")
    write_irpa(iter([(name, ONES * value)]), path)
    return path.read_bytes()
