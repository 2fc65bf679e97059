"""Keeping what cases gave, and `accept --record`."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree, on_models

MODEL = """
    func.func @root(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xbf16>) {
      %y = math.sqrt %x : tensor<?xf32>
      %z = arith.truncf %y : tensor<?xf32> to tensor<?xbf16>
      return %y, %z : tensor<?xf32>, tensor<?xbf16>
    }
    func.func @store(%x: tensor<2xf32>, %to: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<2xf32> {
      %y = arith.negf %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }
    func.func @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.negf %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }
    """
SUITE = """
    defaults: {source: m.mlir, function: root}
    cases:
      - id: plain  # stays
        inputs: [2xf32=4 9]
        reference: auto
      - id: calls
        values: {x: 2xf32=16, cache: "&2xf32"}
        calls:
          - {inputs: [{use: x}], results: [x], repeat: 2}
          - function: store
            inputs: [{use: x}, {use: cache}]
      - id: size-${n}
        matrix: {n: [1, 3]}
        function: negate
        inputs: ["${n}xf32=5"]
      - {id: nan, inputs: [2xf32=-1]}
      - {id: wrong, inputs: [2xf32=1], expect: [2xf32=7, 2xbf16=1]}
    """


@pytest.fixture(autouse=True)
def _suite():
    write("m.mlir", MODEL)
    write("s.yaml", SUITE)


@pytest.mark.slow
def test_outputs_are_saved_and_a_mismatch_keeps_the_wrong_one():
    done = iree_ci("run", "s.yaml", "--save-outputs", "saved")
    assert np.load("saved/s/plain/output_0.npy").tolist() == [2, 3]
    assert np.load("saved/s/calls/output_2.npy").tolist() == [-2, -2]
    assert np.load("saved/s/calls/value_cache.npy").tolist() == [-2, -2]
    (kept,) = (done.out / "kept-outputs/s/wrong").iterdir()
    assert (kept.name, np.load(kept).tolist()) == ("output_0.npy", [1, 1])
    assert "kept-outputs/s/wrong/output_0.npy" in done.cases["s/wrong"]["log"]
    iree_ci("run", "s.yaml", "--only", "s/plain")
    assert not kept.exists()


@pytest.mark.slow
def test_recorded_cases_pass_until_the_model_changes():
    chosen = ("-k", "not wrong")
    assert iree_ci("run", "s.yaml", *chosen).outcomes["s/size-3"] == "pass"  # by the default judge
    iree_ci("accept", "iree-ci-results", "--record", "--dry-run")
    assert not Path("s.data").exists()
    accepted = iree_ci("accept", "iree-ci-results", "--record", "--json").json
    assert [(note["id"], "NaN" in note["text"]) for note in accepted["declined"]] == [
        ("s/nan", True)
    ]
    text = Path("s.yaml").read_text()
    assert "Nothing to update" in iree_ci("accept", "iree-ci-results", "--record").text
    plain, calls, *_ = yaml.safe_load(text)["cases"]
    assert "# stays" in text
    assert plain["expect"] == ["@s.data/plain/output_0.npy", "2xbf16=@s.data/plain/output_1.npy"]
    assert plain["goldens"]["dispatch_count"][0]["skus"] == ["cpu"]
    assert calls["expect_values"] == {"cache": "@s.data/calls/value_cache.npy"}

    chosen = ("-k", "not wrong and not nan")
    assert set(iree_ci("run", "s.yaml", *chosen).outcomes.values()) == {"pass"}
    write("m.mlir", MODEL.replace("math.sqrt", "math.absf").replace("arith.negf", "math.absf"))
    done = iree_ci("run", "s.yaml", *chosen)
    assert set(done.outcomes.values()) == {"fail"}
    assert " on cpu, 20" in done.cases["s/plain"]["log"].partition("recorded with IREE 3.")[2]

    iree_ci("accept", "iree-ci-results", "--only", "s/size-3")
    outcomes = iree_ci("run", "s.yaml", "-k", "size").outcomes
    assert outcomes == {"s/size-1": "fail", "s/size-3": "xfail"}


def test_results_that_their_judge_found_wrong_are_not_recorded():
    miscompiling = on_models('[[ $* == *compile-to=input* ]] || sed -i s/sqrt/absf/ "$1"')
    tools = build_tree("tools", iree_compile=miscompiling)
    done = iree_ci("run", "s.yaml", "--only", "s/plain", "--toolchain", tools)
    assert done.case["cause"] == "mismatch"
    (declined,) = iree_ci("accept", "iree-ci-results", "--record", "--json").json["declined"]
    assert "judged wrong" in declined["text"]
    assert not Path("s.data").exists()


def test_nothing_is_recorded_from_a_changed_file_or_from_part_of_a_matrix():
    iree_ci("run", "s.yaml", "--only", "s/plain", "--only", "s/size-1")
    np.save("iree-ci-results/kept-outputs/s/plain/output_0.npy", np.zeros(2, "float32"))
    declined = iree_ci("accept", "iree-ci-results", "--record", "--json").json["declined"]
    assert "has changed" in declined[0]["text"]
    assert "cases that did not run" in declined[1]["text"]
    assert not Path("s.data").exists()


def test_infinity_and_unwritten_memory_are_not_recorded():
    write(
        "m.mlir",
        """
        func.func @float(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }
        func.func @int(%x: tensor<2xi32>) -> tensor<2xi32> { return %x : tensor<2xi32> }
        func.func @half(%x: tensor<2xi32>) -> tensor<4xi32> {
          %all = tensor.empty() : tensor<4xi32>
          %y = tensor.insert_slice %x into %all[0][2][1] : tensor<2xi32> into tensor<4xi32>
          return %y : tensor<4xi32>
        }
        """,
    )
    cases = [
        {"id": "a", "function": "float", "inputs": ["2xf32=1 inf"]},
        {"id": "b", "function": "half", "inputs": ["2xi32=1 2"], "reference": "none"},
        {"id": "c", "function": "int", "inputs": ["2xi32=-1"], "reference": "none"},
    ]
    iree_ci("run", write("s.yaml", yaml.dump({"defaults": {"source": "m.mlir"}, "cases": cases})))
    done = iree_ci("accept", "iree-ci-results", "--record", "--json").json
    infinite, unwritten = (note["text"] for note in done["declined"])
    assert "infinity" in infinite and "never written" in unwritten
    assert [path.name for path in Path("s.data").iterdir()] == ["c"]


def test_random_weights_are_the_same_when_auto_is_implied_given_or_recorded():
    write(
        "w.mlir",
        """util.global private @gain = #stream.parameter.named<"m"::"weight"> : tensor<64xf32>
        func.func @f() -> tensor<64xf32> {
          %w = util.global.load @gain : tensor<64xf32>
          %y = arith.negf %w : tensor<64xf32>
          return %y : tensor<64xf32>
        }""",
    )
    case = {"source": "w.mlir", "weights": {"m": {"random": True}}}
    cases = [case | {"id": "implied"}, case | {"id": "given", "reference": "auto"}]
    write("w.yaml", yaml.safe_dump(json.loads(json.dumps({"cases": cases}))))
    iree_ci("run", "w.yaml")
    iree_ci("accept", "iree-ci-results", "--record")
    implied, given = (np.load(f"w.data/{case['id']}/output_0.npy") for case in cases)
    assert implied.max() < -0.5 and (implied == given).all()
    assert set(iree_ci("run", "w.yaml").outcomes.values()) == {"pass"}
