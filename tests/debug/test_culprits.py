"""A wrong result names the phase and the pass that broke it, and the layer."""

from pathlib import Path

import pytest

from ci_tools.mlir.passes import Pass
from tests.support import faults
from tests.support.cli import write
from tests.support.toolchains import build_tree, on_models
from tests.support.triage import CASES, follow_the_report, report, suite, triage

H = "tensor<4xf16>"
# The square of 300 overflows f16, although the norm that it is divided by would fit.
OVERFLOWING = f"""
    func.func @main(%x: {H}) -> {H} {{
      %a = arith.addf %x, %x : {H} loc("net/double"("net.py":7:1))
      %b = arith.mulf %a, %a : {H} loc("net/norm/square"("net.py":8:1))
      %c = math.sqrt %b : {H} loc("net/norm/root"("net.py":9:1))
      return %c : {H}
    }}
"""


def case_of(name, *inputs):
    return suite((CASES / f"{name}.mlir").read_text(), inputs=inputs)


@pytest.mark.slow
def test_a_real_miscompile_names_its_pass_and_shows_what_that_changed():
    found = triage(case_of("strided_reader", "3x2xf32=1 2 3 4 5 6", "2xf32=10"), "--budget", 0)

    guilty = "FuseMultiUseElementwiseProducerPass"
    assert found["culprit"] == {"phase": "dispatch-creation", "pass": guilty}
    assert found["change"]["command"].startswith("iree-opt before.mlir")
    assert "+ %6:2 = linalg.generic" in report()
    assert "hal.tensor" not in found["change"]["diff"]
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_dispatches_that_are_each_right_blame_the_stream_phase_and_reduction_keeps_that_fault():
    found = triage(case_of("barrier_alias", "4xf32=1 2 3 4"))

    assert found["culprit"] == {"phase": "stream", "pass": None}
    assert "flow.tensor.barrier" in Path("out/repro.mlir").read_text()
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_planted_fault_names_its_pass_and_its_layer():
    kind = "tensor<4xf32>"
    names = ("absf", "tanh", "exp", "floor", "sqrt", "sin")
    lines = [f"%v{n + 1} = math.{name} %v{n} : {kind}" for n, name in enumerate(names)]
    source = "\n".join(
        [f"func.func @f(%v0: {kind}) -> {kind} {{", *lines, f"return %v6 : {kind} }}"]
    )
    plan = write("plan", "dispatch-creation CloneProducersIntoDispatchRegionsPass")
    tools = faults.spoiling_toolchain("tools", plan, "math.exp ", "math.log ")
    found = triage(suite(source, inputs=["4xf32=1 2 3 4"]), "--toolchain", tools)

    assert found["culprit"]["pass"] == "CloneProducersIntoDispatchRegionsPass"
    assert found["layer"]["source"].endswith("model.mlir:4")
    assert found["change"]["command"] is None  # iree-opt does not have the fault
    assert "math.sin" not in Path("out/repro.mlir").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_wrong_node_of_a_long_onnx_model_is_named():
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    kinds = ["Neg"] * 60 + ["DepthToSpace"] + ["Neg"] * 60
    nodes = [
        onnx.helper.make_node(kind, [f"v{n}"], [f"v{n + 1}"], f"/layer{n}")
        for n, kind in enumerate(kinds)
    ]
    nodes[60].attribute.extend(map(onnx.helper.make_attribute, ("blocksize", "mode"), (3, "CRD")))
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("v0", [1, 9, 2, 2]), ("v121", [1, 1, 6, 6]))
    ]
    graph, opset = onnx.helper.make_graph(nodes, "net", *ends), onnx.helper.make_opsetid("", 17)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8), "net.onnx")
    case = "cases: [{id: net, source: net.onnx, inputs: [{random: 1x9x2x2xf32}]}]"
    found = triage(write("suite.yaml", case), "--budget", 0)

    assert found["culprit"] == {"phase": "input", "pass": None}
    assert found["layer"]["name"] == "/layer60 (DepthToSpace)"
    assert found["reproducer"]["operations"] == ["onnx.DepthToSpace"]
    wrong = [layer["name"] for layer in found["layer_errors"]["layers"] if layer["error"] > 0.1]
    assert (wrong[0], len(wrong)) == ("/layer60 (DepthToSpace)", 61)


@pytest.mark.slow
def test_an_overflow_names_its_layer_and_no_pass():
    found = triage(suite(OVERFLOWING, inputs=["4xf16=1 2 3 150"]))

    assert (found["culprit"], found["precision"]) == (None, "arith.mulf overflows in f16")
    assert found["layer"] == {"name": "net/norm/square", "source": "net.py:8", "weight": None}
    assert {"name": "net/norm/square", "error": None, "is_first": True} in found["layer_errors"][
        "layers"
    ]


@pytest.mark.slow
def test_the_budget_ends_a_compile_that_never_would():
    tools = build_tree("tools", iree_compile=on_models("exec sleep 600"))
    found = triage(suite(OVERFLOWING, inputs=["4xf16=1"]), "--toolchain", tools, "--budget", 1)

    assert (found["status"], found["stopped"]) == ("not-triaged", "out-of-time")


@pytest.mark.parametrize(
    ("banner", "pipeline"),
    [
        ("CSE (cse) ('builtin.module' operation)", "builtin.module(cse)"),
        (
            "CSE: cse{a=1 b={c}} ('util.func' operation: @f)",
            "builtin.module(util.func(cse{a=1 b={c}}))",
        ),
    ],
)
def test_a_pass_is_read_as_old_and_new_releases_print_it(banner, pipeline):
    found = Pass.read(banner)
    assert (found.name, found.label, found.pipeline) == ("CSE", "CSE (cse)", pipeline)
