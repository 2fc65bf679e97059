"""A warm cache gives the verdict of a cold one, whichever input was edited."""

import numpy as np
import onnx
import pytest
from onnx import helper

from ci_tools.util import limits
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite

FLAG = "--iree-preprocessing-transform-spec-filename"
DOES_NOTHING = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !transform.any_op {transform.readonly}) {
    transform.yield
  }
}
"""


def save_model(nodes, **options):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
    graph = helper.make_graph(nodes, "main", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, "model.onnx", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("named", "in_suite"),
    [
        ("specs/pre.mlir", True),
        ("./specs", False),
        pytest.param("specs/pre.mlir", False, marks=pytest.mark.exhaustive),
        pytest.param("./specs", True, marks=pytest.mark.exhaustive),
    ],
)
def test_what_a_flag_reads(named, in_suite):
    flag = f"{FLAG}={named}"
    given = (
        [suite(RIGHT | {"flags": [flag]})] if in_suite else [suite(RIGHT), "--compile-flag", flag]
    )
    for text, outcome in ((DOES_NOTHING, "pass"), ("garbage", "fail")):
        write("specs/pre.mlir", text)
        assert iree_ci("run", *given).case["outcome"] == outcome


@pytest.mark.slow
def test_a_flags_missing_file_is_not_an_expected_failure():
    case = RIGHT | {"flags": [f"{FLAG}=absent.mlir"], "xfail": {"stage": "compile", "reason": "x"}}
    assert iree_ci("run", suite(case)).case["outcome"] == "fail"


def test_onnx_runtime_is_given_a_big_endian_input_as_its_values():
    save_model([helper.make_node("Neg", ["x"], ["y"])])
    np.save("x.npy", np.arange(4, dtype=">f4"))
    case = {"source": "model.onnx", "inputs": ["@x.npy"], "reference": "onnxruntime"}
    assert iree_ci("run", suite(case)).case["outcome"] == "pass"


def test_a_folder_too_large_to_hash_is_a_usage_error(monkeypatch):
    monkeypatch.setattr(limits, "FLAG_FOLDER_FILES", 0)
    write("specs/pre.mlir", DOES_NOTHING)
    done = iree_ci("run", suite(RIGHT), f"--compile-flag={FLAG}=./specs")
    assert done.code == 2 and "smaller folder" in done.stderr
