"""Triage of the kinds of fault that people have reported, and of what only looks like one."""

import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from ci_tools.debug.triage import investigation
from ci_tools.debug.triage.symptom import Symptom
from ci_tools.toolchain import control
from ci_tools.toolchain.failure import ToolError
from tests.support.cli import iree_ci
from tests.support.toolchains import build_tree
from tests.support.triage import CASES, follow_the_report, report, stop_reducing, suite, triage

# Told the SKU's 304 compute units, this release picks other tiles, and fails with another error.
ON_GFX942 = ("--toolchain", "3.10.0", "--sku", "gfx942", "--compile-only")
TANH = "func.func @f(%x: f32) -> f32 {\n  %y = math.tanh %x : f32\n  return %y : f32\n}\n"


@pytest.fixture(autouse=True)
def _patient_controls(monkeypatch):
    """A short timeout shortens the control's too, which a busy machine may then miss."""
    monkeypatch.setattr(control, "_LEAST_SECONDS", 120)


def reproducer():
    return Path("out/repro.mlir").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_that_every_compile_shares_is_reported_against_the_cases_values():
    found = triage(CASES / "aliased_argument/suite.yaml", "--budget", 0)

    assert found["status"] == "reduced"
    assert "the NumPy evaluator" in found["trusted"]["why"]
    own = np.load(CASES / "aliased_argument/b.npy")
    assert Path("out/whole_expected_1.bin").read_bytes() == own.tobytes()
    assert "[FAILED]" in follow_the_report()
    assert "[FAILED]" in follow_the_report(block=1)


@pytest.mark.slow
def test_values_that_no_side_confirms_get_a_report_that_says_so():
    kind = "tensor<2xi64>"
    source = f"func.func @f(%x: {kind}) -> {kind} {{ %y = arith.addi %x, %x : {kind} return %y : {kind} }}"
    found = triage(suite(source, inputs=["2xi64=1"], expect=["2xsi64=3"]))

    assert (found["status"], found["trusted"]) == ("no-trusted-side", None)
    assert "check them before filing" in report()
    assert "does not match the expected (3)" in follow_the_report()


@pytest.mark.network
@pytest.mark.exhaustive
def test_an_error_that_quotes_the_functions_name_is_reduced():
    found = triage(CASES / "quoted_name/suite.yaml", *ON_GFX942, "--budget", 0)

    assert (found["status"], found["reproducer"]["operations"]) == ("reduced", ["onnx.Conv"])
    assert re.search(r"'repro\S+' uses \d+ bytes of shared memory", follow_the_report())


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_loop_is_reduced_inside(monkeypatch):
    stop_reducing(monkeypatch, lambda program: ":9 = stablehlo.while" not in program.text)
    found = triage(CASES / "long_loop/suite.yaml", "--toolchain", "3.12.0", "--budget", 600)

    assert ":8 = stablehlo.while" in reproducer()
    assert found["reproducer"]["lines"] < 103
    assert "OUT_OF_RANGE" in follow_the_report()


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_hang_is_tried_on_the_other_driver():
    case = CASES / "runtime_hang/suite.yaml"
    iree_ci("run", case, "--toolchain", "3.9.0", "--compile-only", "--timeout", 600)
    found = triage(case, "--toolchain", "3.9.0", "--timeout", 4, "--budget", 0)

    assert found["classification"]["drivers"] == {"local-sync": "is right", "local-task": "hangs"}
    assert "`local-sync` is right and `local-task` hangs" in report()
    assert found["reproducer"]["commands"][-1].startswith("timeout ")


def test_a_file_that_the_release_cannot_read_is_no_bug():
    found = triage(CASES / "old_bytecode/suite.yaml")

    assert found["status"] == "not-triaged"
    assert "this release cannot read the file; export it again" in found["notes"][0]
    assert not Path("out/issue.md").exists()


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_resource_shrinks_with_its_type(monkeypatch):
    stop_reducing(monkeypatch, lambda program: "> : tensor<4xf32>" not in program.text)
    triage(CASES / "resource_blob/suite.yaml", "--toolchain", "3.4.0")

    assert "dense_resource<gain> : tensor<1xf32>" in reproducer()
    assert '"0x040000000000803F"' in reproducer()
    assert "does not provide iteration facilities" in follow_the_report()


def lingering_compiler(seconds):
    """It takes this long over the last pass that it starts."""
    script = f"""
        case "$*" in model.mlir*) if grep -q tanh model.mlir; then
          case "$*" in *print-ir-before-all*)
            printf '// -----// IR Dump Before %s //----- //\\n' 'Quick (quick)' 'Slow (slow)' >&2 ;;
          esac
          sleep {seconds}
        fi ;; esac
        exec "$REAL" "$@" 2>/dev/null
    """
    return build_tree("tools", iree_compile=script)


@pytest.mark.slow
def test_a_compile_that_is_only_slow_is_no_bug(own_cache):
    case = suite(TANH, timeout=0.5, compile_only=True)
    found = triage(case, "--toolchain", lingering_compiler(1))

    assert (found["status"], found["failing_pass"]) == ("not-triaged", None)
    assert "only slow" in found["notes"][0]
    assert not Path("out/issue.md").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_compile_that_never_ends_blames_no_pass():
    case = suite(TANH, timeout=0.3, compile_only=True)
    found = triage(case, "--toolchain", lingering_compiler(60), "--budget", 0)

    assert (found["unfinished_after"], found["failing_pass"]) == (3, None)
    assert next(iter(found["slowest_passes"])) == "Slow (slow)"
    assert "in pass `Slow (slow)` when stopped" in report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_failing_pass_is_found_amid_megabytes_of_printed_ir():
    script = """
        case "$*" in *.mlir*) if grep -q tanh "$1"; then
          echo "$1:2:8: error: failed to distribute" >&2
          case "$*" in *print-ir-after-failure*) for it in 'Inner Failed (in)' 'Outer Failed (out)'; do
            seq 300000; echo "// -----// IR Dump After $it //----- //"
          done >&2 ;; esac
          exit 1
        fi ;; esac
        exec "$REAL" "$@"
    """
    tools = build_tree("tools", iree_compile=script)
    found = triage(suite(TANH, compile_only=True), "--toolchain", tools, "--budget", 0)

    assert found["failing_pass"] == "Inner (in)"
    assert f"On IREE {version('iree-base-compiler')} from pip, the reproducer passes" in report()


def symptom(reason, log="", cause="refused"):
    return Symptom.of_error("compile", ToolError(cause, reason, log))


def crash(*frames):
    frames = ("a01 llvm::sys::PrintStackTrace()", "050 (/lib/libc.so.6+0x3c050)", *frames)
    log = "".join(f"#{at} 0x00007f{at}{len(frames)}{frame}\n" for at, frame in enumerate(frames))
    return symptom("iree-compile crashed (SIGSEGV)", log, "crash")


def test_a_failure_is_the_same_under_other_names_and_sizes():
    uses = "function '{}' uses {} bytes of {}; see {}".format
    one = symptom(uses("net.main_dispatch_1_conv_2x8_f32", 77824, "tensor<2x8xf32>", "[1, 2]"))
    other = symptom(uses("repro$async_dispatch_0_matmul", 65600, "tensor<f32>", "[]"))

    assert one.is_shown_by(other)
    assert crash("123 f", "456 g", "789 h").is_shown_by(crash("123 f", "456 g"))


def test_a_failure_is_not_the_same_for_another_operation_or_crash():
    illegal = "failed to legalize operation '{}' that was explicitly marked illegal".format
    nodes = (
        symptom(illegal("torch.operator"), f'"onnx.{node}"(%0)') for node in ("Conv", "Resize")
    )

    assert not symptom(illegal("stablehlo.fft")).is_shown_by(symptom(illegal("stablehlo.sort")))
    assert not next(nodes).is_shown_by(next(nodes))
    assert not crash("123 f", "456 g").is_shown_by(crash("abc k", "456 g"))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_only_a_budget_lets_the_reduction_go_on(monkeypatch):
    monkeypatch.setattr(investigation, "_BRIEF_SECONDS", 0)
    monkeypatch.setattr(investigation, "_BRIEF_FACTOR", 1)
    case = suite(TANH.replace("math.tanh %x : f32", '"math.tanh"(%x) : (f32) -> f32'))
    refuses = 'grep -qs math.tanh "$1" && { echo "error: no tanh" >&2; exit 1; }; exec "$REAL" "$@"'
    arguments = (case, "--toolchain", build_tree("tools", iree_compile=refuses), "--compile-only")

    assert triage(*arguments)["stopped"] == "out-of-time"
    assert triage(*arguments, "--budget", 600)["stopped"] is None


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fused_layer_that_the_reduction_rules_out_is_not_named():
    source = """func.func @f(%x: tensor<1xf32>) -> tensor<1xf32> {
      %base = arith.addf %x, %x : tensor<1xf32>
      %power = math.powf %base, %x : tensor<1xf32>
      return %power : tensor<1xf32>
    }"""
    found = triage(suite(source, inputs=["1xf32=-2"]))  # IREE gives NaN for a negative base

    assert found["layer"]["source"].endswith("model.mlir:3")
    assert found["trusted"]["why"] == "the NumPy evaluator"


def test_an_input_that_the_module_refuses_gets_no_report():
    source = TANH.replace("math.tanh", "math.absi").replace("f32", "tensor<2xi64>")
    found = triage(suite(source, inputs=["2xi64=1"], flags=["--iree-input-demote-i64-to-i32"]))

    assert (found["status"], found["reproducer"]) == ("not-triaged", None)
    assert "refuses an input's type" in found["notes"][0]
