"""The evaluator on what the real compiler prints, against plain NumPy."""

import math
import subprocess
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from iree.compiler.tools.binaries import find_tool

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.precision import OWN_TYPES, WIDE
from ci_tools.judge.values import UndefinedBehaviourError, UnsupportedError
from ci_tools.mlir.named_ops import named_maps
from ci_tools.mlir.parse import Module
from ci_tools.mlir.types import numpy_type, read_type
from ci_tools.model.tensors.archives import write_irpa
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError

SOURCE = Path(__file__).with_name("operations.mlir")


def printed(tool, text, *flags):
    command = [find_tool(tool), "-", "--mlir-print-debuginfo", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Module.parse(done.stdout)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "model.irpa"
    write_irpa([("other", np.zeros(3)), ("layer.0", np.array([10, 20], "float32"))], weights)
    module = printed("iree-compile", SOURCE.read_text(), "--compile-to=input")
    return partial(Evaluator, module, weights=[("model", weights)])


def call(evaluator, name, *arrays):
    return evaluator.call(name, [Tensor.of(array) for array in arrays]).results[0].array


def inputs_of(function):
    """Floats are normal, and integers are from 0 to 3."""
    random = np.random.default_rng(0)
    for kind in map(read_type, function.signature()[0].values()):
        is_float = kind.element == "f32"
        drawn = random.normal(size=kind.shape) if is_float else random.integers(0, 4, kind.shape)
        yield drawn.astype(numpy_type(kind.element))


def causal_attention(query, key, value):
    weights = np.tril(np.exp(query @ key.T / 2))
    return weights @ value / weights.sum(1, keepdims=True)


EXPECTED = {
    "sort": lambda keys, x: np.take_along_axis(x, keys.argsort(1), 1),
    "top_k": lambda x: (-x).argsort(1)[:, :4],
    "scan": lambda x: 5 + x.cumsum(1) - x,
    "scatter": lambda rows, x: np.eye(4)[rows].T @ x,
    "gather": lambda places, x: x[places[:, 1], places[:, 0]],
    "fft": lambda x: np.fft.fft(x[:, [0, 2, 1, 3]]).imag,
    "causal_attention": causal_attention,
    "last_argmax": lambda x: 36 - x[:, ::-1].argmax(1),
    "guarded_read": lambda places, x: np.array([*x, 7, 7])[places],
    "int4": lambda x: (x + np.array([7, -8, 6, -1])) % 16,
    "fp8": lambda x: x.astype(ml_dtypes.float8_e4m3fn).astype("float32"),
    "erf": np.vectorize(math.erf),
    "pack": lambda x: np.pad(x, [(0, 1), (0, 0)]).reshape(3, 2, 2, 3).transpose(2, 0, 3, 1),
    "forall": np.transpose,
    "branches": lambda x: 8 * x,
    "indirect": lambda x: [*x, 7],
    "initialised": lambda: [11, 22],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_operation_computes_what_numpy_does(load, name):
    inputs = list(inputs_of(load.args[0].function(name)))
    for precision in (WIDE, OWN_TYPES):
        result = call(load(precision), name, *inputs)
        np.testing.assert_allclose(result, EXPECTED[name](*inputs), rtol=2e-6, atol=5e-7)


@pytest.mark.parametrize(
    ("name", "inputs", "problem"),
    [
        ("half_written", [np.ones(2, "f4")], r"tensor.empty at .*:\d+ has elements that are used"),
        ("sort", [np.ones((3, 37), "f4"), np.eye(3, 37, dtype="f4")], "equal keys in any order"),
        ("divide", [np.arange(2, dtype="i4")], r"arith.divsi at .*:\d+ divides by zero"),
        ("gather", [np.full((9, 2), 4, "i4"), np.ones((4, 4, 3), "f4")], "reads out of bounds"),
        ("scatter", [np.full(9, -1, "i4"), np.ones((9, 3), "f4")], r"writes .*, at \[-1, 0\]"),
    ],
)
def test_undefined_behaviour_is_reported_and_gets_no_value(load, name, inputs, problem):
    with pytest.raises(UndefinedBehaviourError, match=problem):
        call(load(), name, *inputs)


def test_a_missing_parameter_is_named(load):
    with pytest.raises(UnsupportedError, match=r"needs the parameter layer\.0 of scope"):
        call(load(weights=[]), "initialised")


def test_own_types_round_a_sum_once_and_name_it_if_its_type_is_too_narrow(load):
    wide, own = load(WIDE), load(OWN_TYPES)
    call(own, "half_sum", np.ones(2000, "float16"))
    assert not own.narrow_sums
    ones = np.ones(4097, "float16")
    assert (call(wide, "half_sum", ones), call(own, "half_sum", ones)) == (4097, 4096)
    (narrow,) = own.narrow_sums
    assert (narrow.operation.name, narrow.terms, round(narrow.lost, 2)) == (
        "linalg.reduce",
        4097,
        0.5,
    )


def test_a_caller_sees_each_result_and_can_cancel_between_two(load):
    seen = {}
    with cancel.scope() as scope, pytest.raises(CancelledError):

        def observe(operation, results):
            seen[operation.name] = results[0]
            if operation.name == "arith.addi":
                scope.cancel()

        call(load(observe=observe), "int4", np.ones(4, "int32"))
    assert seen["arith.addi"].tolist() == [-8, -7, 7, 0]
    assert "arith.extui" not in seen


NAMED = [
    "batch_reduce_matmul",
    "batch_mmt4d",
    "batch_vecmat",
    "dot",
    "quantized_batch_matmul",
    "conv_2d",
    "conv_1d_ncw_fcw",
    "conv_2d_ngchw_gfchw_q",
    "conv_2d_nhwgc_gfhwc",
    "conv_3d_ndhwc_dhwcf",
    "depthwise_conv_2d_nhwc_hwcm_q",
    "depthwise_conv_2d_nchw_chw",
    "pooling_nchw_sum",
    "pooling_nhwc_min",
    "pooling_nwc_max_unsigned",
]


def named_function(name):
    is_strided = name.count("_") > 1 and ("conv" in name or "pooling" in name)
    rank = sum("+" in result for result in named_maps(name, "")[0].results)
    steps = f"dense<{[2, 1, 3][:rank]}> : vector<{rank}xi64>"
    attributes = f"{{strides = {steps}, dilations = {steps}}}" if is_strided else ""
    maps = named_maps(name, attributes)
    last = [1 + loop % 2 for loop in range(len(maps[0].variables))]
    shapes = ["".join(f"{end + 1}x" for end in indexing(last)) for indexing in maps]
    kinds = [f"tensor<{shape}i8>" for shape in shapes[:2]]
    if name.endswith("_q") or name.startswith("quantized"):
        kinds += ["i32", "i32"]
    names, result = [f"%in{index}" for index in range(len(kinds))], f"tensor<{shapes[2]}i32>"
    declared = ", ".join(map(": ".join, zip(names, kinds, strict=True)))
    return f"""func.func @{name}({declared}, %out: {result}) -> {result} {{
      %r = linalg.{name} {attributes} ins({", ".join(names)} : {", ".join(kinds)})
        outs(%out : {result}) -> {result}
      return %r : {result}
    }}"""


def test_a_named_operation_is_the_generic_that_mlir_makes_of_it():
    text = "\n".join(map(named_function, NAMED))
    named = printed("iree-opt", text)
    generic = printed("iree-opt", text, "--linalg-generalize-named-ops")
    for name in NAMED:
        inputs = [np.asarray(array - 2) for array in inputs_of(named.function(name))]
        results = [call(Evaluator(module), name, *inputs) for module in (named, generic)]
        np.testing.assert_array_equal(*results, err_msg=name)
