"""What `accept` writes excuses what was shown, and nothing else."""

import subprocess
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from ci_tools.model.results import GoldenCheck
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.registry import target_named
from tests.regression.test_accept_many_cases_and_goldens import failed, grew, loaded
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite
from tests.support.records import record

ZEROS = make.DOUBLE.replace("addf", "subf")
TWO_DISPATCHES = make.DOUBLE.replace(
    "%y = arith.addf %x, %x",
    """%sum = arith.addf %x, %x : tensor<4xf32>
    %kept = util.optimization_barrier %sum : tensor<4xf32>
    %y = math.absf %kept""",
)


def accept(*options):
    return iree_ci("accept", "iree-ci-results", "--json", *options).json


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yaml", "onnx_ops"])
def test_an_accepted_failure_excuses_no_larger_or_other_one(kind):
    if kind == "yaml":
        command, model = [suite(RIGHT | {"expect": ["4xf32=2 4 6 8.002"]})], Path("double.mlir")
    else:
        model = make.onnx_case("case", expected=2.002).with_name("model.mlir")
        command = ["onnx_ops", "--config", make.config()]
    other_error = make.DOUBLE.replace("%x, %x", "%x, %missing")
    for program in (make.DOUBLE, ZEROS, make.BROKEN, other_error):
        model.write_text(program)
        assert iree_ci("run", *command).case["outcome"] == "fail"
        assert accept()["declined"] == [] and accept()["diff"] == ""
        known = iree_ci("run", *command).case
        assert known["outcome"] == "xfail" and "expected fail" not in known["reason"]
    model.write_text("// a line more\n" + other_error)
    assert iree_ci("run", *command).case["outcome"] == "xfail"


@pytest.mark.slow
def test_an_accepted_regression_does_not_come_back_once_it_was_repaired():
    def run(program, out, *baseline):
        write("double.mlir", program)
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", out], check=True)
        return iree_ci("run", path, "--out", out, *baseline).code

    path = suite(RIGHT)
    subprocess.run(["git", "init", "-q"], check=True)
    run(make.DOUBLE, "r1")
    assert run(TWO_DISPATCHES, "r2", "--baseline=r1") == 1
    iree_ci("accept", "r2")
    assert run(TWO_DISPATCHES, "r3", "--baseline=r1") == 0
    assert run(make.DOUBLE, "r4", "--baseline=r3") == 0
    assert run(TWO_DISPATCHES, "r5", "--baseline=r4") == 1
    iree_ci("accept", "r5")
    assert run(TWO_DISPATCHES, "r6", "--baseline=r4") == 0


def test_reports_show_the_regression_behind_a_missed_golden():
    path = suite(
        {"source": "double.mlir", "inputs": ["65536xf32=1"], "goldens": {"dispatch_count": 1}}
    )
    write("double.mlir", make.DOUBLE.replace("4x", "65536x"))
    iree_ci("run", path, "--out", "base")
    write("double.mlir", TWO_DISPATCHES.replace("4x", "65536x"))
    terminal = iree_ci("run", path, "--baseline", "base").stdout
    assert "memory" in terminal and "memory" in iree_ci("comment", "--dry-run").stdout
    assert any("peak_memory_bytes" in line for line in accept()["against_baseline"])


@pytest.mark.slow
def test_a_timed_case_gets_values_and_suspect_values_get_no_goldens():
    path = suite({"source": "double.mlir", "inputs": ["4xf32=1"], "benchmark": {"samples": 1}})
    write("double.mlir", ZEROS)
    iree_ci("run", path)
    refused = accept("--record")
    assert refused["files"] == [] and "only zeros" in refused["declined"][0]["text"]
    write("double.mlir", make.DOUBLE)
    iree_ci("run", path, "--compile-only")
    assert accept("--record")["files"] == []
    iree_ci("run", path)
    accept("--record")
    write("double.mlir", ZEROS)
    assert iree_ci("run", path).case["cause"] == "mismatch"


def test_a_golden_that_held_is_not_raised():
    path = suite({"source": "m.mlir", "goldens": {"module_bytes": {"value": 100, "factor": 1.1}}})
    held = GoldenCheck("module_bytes", 109, 100, 110, True)
    result = replace(failed(loaded(path)[0]), outcome="pass", cause=None, goldens=(held,))
    assert iree_ci("accept", record("out", result), "--json").json["files"] == []


def test_a_cases_own_goldens_do_not_hide_those_of_other_skus():
    overrides = {"mi300x": {"goldens": {"dispatch_count": 2}}}
    defaults = {"source": "m.mlir", "goldens": {"dispatch_count": 1}, "overrides": overrides}
    path = suite({}, {}, defaults=defaults)
    iree_ci("accept", record("out", grew(loaded(path)[0])))
    on_gpu = load_suites([str(path)], LoadContext(target_named("mi300x")))
    assert [case.goldens[0].value for case in (*loaded(path), *on_gpu)] == [6, 1, 2, 2]


def test_the_command_of_a_comment_takes_only_its_own_sku():
    path = suite({"source": "m.mlir", "goldens": {"dispatch_count": 1}})
    (case,) = loaded(path)
    folder = record("out", grew(case), replace(failed(case), sku="mi300x"), sku="cpu+mi300x")
    command = f"--only {case.id} --sku cpu"
    assert command in iree_ci("comment", folder, "--dry-run").stdout
    iree_ci("accept", folder, *command.split())
    (entry,) = yaml.safe_load(path.read_text())["cases"]
    assert entry["goldens"] == {"dispatch_count": 6} and "xfail" not in entry
