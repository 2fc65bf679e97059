"""`iree-ci init`, and the suites that it writes."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml

from ci_tools.model.tensors.archives import write_irpa
from tests.support.cli import iree_ci, write

MODEL = """
    util.global private @bias = #stream.parameter.named<"model"::"bias"> : tensor<4xf32>
    func.func @shift(%x: tensor<4xf32>) -> tensor<4xf32> {
      %bias = util.global.load @bias : tensor<4xf32>
      %y = arith.addf %x, %bias : tensor<4xf32>
      return %y : tensor<4xf32>
    }
    func.func private @helper() { return }
    """
ODD_ARGUMENTS = """
    func.func @odd(%a: tensor<?x3xi64>,
        %b: tensor<bf16>, %c: i32) -> (tensor<?x3xi64>, tensor<bf16>) {
      return %a, %b : tensor<?x3xi64>, tensor<bf16>
    }
    """
COMPILE = "iree-compile m.mlir --iree-opt-level=O2 -o m.vmfb"
RUN = "iree-run-module --module=m.vmfb --function=shift --input='4xf32=1 2 3 4' --parameters=model=w.irpa"


@pytest.fixture(autouse=True)
def _model():
    write("m.mlir", MODEL)
    write_irpa([("bias", np.ones(4, "float32"))], Path("w.irpa"))


def drafted(*sources, out="suite.yaml"):
    done = iree_ci("init", *sources, "--out", out)
    assert done.code == 0, done.text
    return yaml.safe_load(Path(out).read_text())["cases"]


@pytest.mark.slow
def test_two_commands_lead_from_bytecode_without_weights_to_checked_cases():
    write("alone/m.mlir", MODEL + ODD_ARGUMENTS)
    tool = Path(sys.executable).with_name("iree-opt")
    subprocess.run([tool, "alone/m.mlir", "--emit-bytecode", "-o", "alone/m.mlirbc"], check=True)
    _, odd = drafted("alone/m.mlirbc", out="ci/net.yaml")
    assert odd["reference"] == "auto" and "tolerance" not in odd  # which the reference derives
    assert iree_ci("run", "ci/net.yaml").outcomes == {"net/shift": "pass", "net/odd": "pass"}


def test_files_beside_the_model_are_used_where_they_fit():
    write_irpa([("other", np.ones(4, "float32"))], Path("m.irpa"))
    np.save("input_0.npy", np.zeros(4, "float32"))
    np.save("other_model_output_0.npy", np.zeros(4, "float32"))
    np.savez("golden.npz", np.full(4, 2, "float32"))
    (case,) = drafted("m.mlir", out="ci/s.yaml")
    assert case == {
        "id": "shift",
        "source": "../m.mlir",
        "function": "shift",
        "weights": {"model": "../w.irpa"},
        "inputs": ["@../input_0.npy"],
        "expect": ["@../golden.npz:arr_0"],
    }
    assert "not used: ../other_model_output_0.npy" in Path("ci/s.yaml").read_text()
    assert "[0] is 1.0, expected 2.0" in iree_ci("run", "ci/s.yaml").case["reason"]


@pytest.mark.parametrize(
    "text",
    [
        f"{COMPILE} && {RUN}",
        f"#!/bin/sh\n# iree-compile old.mlir -o m.vmfb\n{COMPILE}\n{RUN} 2>&1 | tee log",
        f"iree-compile is wrong here:\r\n```\r\n$ ./tools/{COMPILE}\r\n```\r\nThen `{RUN}`, and it's off.",
        f"A=1 iree-compile --iree-opt-level O2 \\\n  m.mlir > m.vmfb\n{RUN} --device=local-task",
        f"iree-compile m.mlir --iree-opt-level=O2 | {RUN.replace('m.vmfb', '-')}",
        "iree-compile m.mlir @compile.flags -o=m.vmfb; iree-run-module --flagfile=run.flags",
        None,
    ],
)
def test_ordinary_spellings_of_commands_read_alike(text):
    write("compile.flags", "--iree-opt-level=O2\n")
    write("run.flags", "--module=m.vmfb\n# the input\n--input=4xf32=1 2 3 4\n")
    sources = [write("report.md", text)] if text else ["m.mlir", "compile.flags", "run.flags"]
    assert drafted(*sources) == [
        {
            "id": "shift",
            "source": "m.mlir",
            "function": "shift",
            "flags": ["--iree-opt-level=O2"],
            "weights": {"model": "w.irpa"},
            "inputs": ["4xf32=1 2 3 4"],
            "reference": "auto",
        }
    ]


def test_a_call_that_is_checked_and_timed_is_one_case():
    timed = RUN.replace("run-module", "benchmark-module") + " --benchmark_repetitions=2"
    (case,) = drafted(COMPILE, f"{RUN} --expected_output=4xf32=0", timed)
    assert case["expect"] == ["4xf32=0"]
    assert case["benchmark"] == {"flags": ["--benchmark_repetitions=2"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.sh", "\niree-compile $MODEL -o m.vmfb", "a.sh:2: $MODEL has no value"),
        ("a.sh", f"{COMPILE}\n{RUN} --input=4xf33", "a.sh:2: unknown element type"),
        ("a.sh", f"{COMPILE}\n{RUN} --function=shif", "Did you mean 'shift'"),
        ("a.sh", RUN, "nothing says which model"),
        ("a.txt", "hello", "holds no command"),
        ("a.mlir", "\nfunc.func @f( {", "a.mlir:2"),
        ("a.pt", "", "is a Python pickle"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(name, text, message):
    Path(name).write_text(text)
    done = iree_ci("init", name)
    assert (done.code, message in done.text) == (2, True), done.text
    assert not Path("suite.yaml").exists()


def test_settings_and_a_workflow_are_added_and_nothing_is_overwritten():
    drafted("m.mlir", "--settings", "--action", "us/tools@abc", out="ci/a.yaml")
    assert iree_ci("list").stdout == "a/shift\n"
    step = yaml.safe_load(Path(".github/workflows/iree-ci.yml").read_text())["jobs"]["iree"][
        "steps"
    ][1]
    assert step["uses"] == "us/tools/.github/actions/iree-ci@abc"
    assert step["with"]["suites"] == "ci/a.yaml"
    assert iree_ci("init", "m.mlir", "--out", "ci/a.yaml").code == 2
    drafted("m.mlir", "--settings", out="ci/b.yaml")
    assert tomllib.loads(Path("iree-ci.toml").read_text()) == {"suites": ["ci/a.yaml"]}


def test_settings_go_to_the_root_of_a_repository_that_has_no_commit_yet(monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert iree_ci("init", "../m.mlir", "--settings").code == 0
    assert iree_ci("list").stdout == "suite/shift\n"


@pytest.mark.parametrize("golden", [np.full(4, 2.0), np.full((1, 4), 2, "float32")])
def test_a_golden_of_another_width_or_with_a_leading_axis_still_judges(golden):
    np.save("input_0.npy", np.zeros(4))
    np.save("expected.npy", golden)
    assert "expected.npy is used through a copy as 4xf32" in iree_ci("init", "m.mlir").stdout
    assert "[0] is 1.0, expected 2.0" in iree_ci("run", "suite.yaml").case["reason"]


def test_tensors_are_used_where_they_fit_whatever_their_names():
    write("m.mlir", "func.func @f(%a: tensor<2xf32>, %b: tensor<3xf32>) { return }")
    np.savez("params.npz", w1=np.ones(2, "float32"), out=np.ones(3, "float32"))
    assert drafted("m.mlir")[0]["inputs"] == ["@params.npz:w1", "@params.npz:out"]


def test_every_file_of_data_that_is_not_used_is_named():
    np.savez("io.npz", input=np.zeros(4, "float32"), spare=np.zeros(9, "int8"))
    np.save("output_0.npy", np.zeros(5, "float32"))
    write_irpa([("other", np.ones(4, "float32"))], Path("old.irpa"))
    for name in ("cut.npy", "input_7.bin", "golden.pt", "output_0.pb"):
        write(name, "x")
    lines = iree_ci("init", "m.mlir").stdout.splitlines()
    assert {line.partition("not used: ")[2] for line in lines if "not used" in line} == {
        "io.npz:spare (9xi8)",
        "output_0.npy (5xf32)",
        *("old.irpa", "cut.npy", "input_7.bin", "golden.pt", "output_0.pb"),
    }


def test_a_model_that_no_command_compiles_gets_its_own_case():
    write("second.mlir", "func.func @second() { return }")
    assert [case["id"] for case in drafted("m.mlir", "second.mlir", COMPILE)] == ["shift", "second"]
