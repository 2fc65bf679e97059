"""Where IREE's pytest harnesses give a wrong or unhelpful verdict, and what we do instead."""

import time
from pathlib import Path

import pytest

from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci
from tests.support.toolchains import build_tree, on_models


def run_onnx(*more, **keys):
    return iree_ci("run", "onnx_ops", "--config", make.config(**keys), *more)


def test_a_missing_tuner_file_fails_the_case(server):
    make.quality_file(server, tuner_file={"cpu": "gone.mlir"})
    done = iree_ci("run", "sharktank")
    assert (done.code, done.case["outcome"], done.case["stage"]) == (1, "fail", "spec")
    assert "gone.mlir" in done.case["reason"]


def test_a_golden_for_another_sku_is_no_pass_and_the_time_is_reported(server):
    make.quality_file(server)
    make.benchmark_file(golden_time_ms={"mi300": 1e-9})
    done = iree_ci("run", "sharktank/benchmarks")
    assert done.case["outcome"] == "unchecked"
    assert "time_ms has no golden for cpu" in done.text
    assert done.case["metrics"]["time_ms"] > 0


def test_a_benchmark_with_no_module_is_an_error_and_not_a_skip():
    make.benchmark_file()
    done = iree_ci("run", "sharktank")
    assert (done.code, done.case["outcome"]) == (4, "error")
    assert "no quality file describes the module toy_net" in done.text


def test_a_golden_with_no_multiplier_is_checked(server):
    make.quality_file(server)
    make.benchmark_file(golden_time_ms={"cpu": 1e-9})
    done = iree_ci("run", "sharktank/benchmarks")
    assert (done.case["outcome"], done.case["cause"]) == ("fail", "golden")
    assert "1.0 is used" in done.text


@pytest.mark.slow
def test_the_cache_follows_the_source_and_the_flags(server):
    def outcome(source, flags):
        Path("model.mlir").write_text(source)
        make.torch_module("main", str(Path("model.mlir").absolute()), flags)
        return iree_ci("run", "torch_models", "--cache-modules").case["outcome"]

    make.torch_test("right", "quality", expected_outputs=[{"value": "4xf32=2"}])
    assert outcome(make.DOUBLE, make.CPU) == "pass"
    assert outcome("garbage", make.CPU) == "fail"
    assert outcome(make.DOUBLE, [*make.CPU, "--no-such-flag"]) == "fail"


def test_accepting_one_case_keeps_the_other_entries_and_the_comments():
    make.onnx_case("new_failure", make.BROKEN)
    make.onnx_case("old_failure", make.BROKEN)
    path = make.config(expected_compile_failures=["old_failure"], expected_run_failures=["absent"])
    before = path.read_text().replace('"old_failure"', '"old_failure" // see the tracker')
    path.write_text(before)
    iree_ci("run", "onnx_ops", "--config", path, "-k", "new")
    iree_ci("accept", "iree-ci-results")
    assert path.read_text() == before.replace('"old_', '"new_failure",\n    "old_')


@pytest.mark.parametrize(("compiler", "code"), [(None, 4), (on_models("exit 139"), 1)])
@pytest.mark.slow
def test_a_compiler_that_is_absent_or_dies_silently_is_no_expected_failure(compiler, code):
    make.onnx_case("case", make.BROKEN)
    tools = build_tree("build", iree_compile=compiler)
    done = run_onnx("--toolchain", tools, expected_compile_failures=["case"])
    assert done.code == code
    assert "xfail" not in done.text


def test_brackets_in_a_flag_reach_the_compiler():
    make.onnx_case("case")
    flag = "--iree-preprocessing-pass-pipeline=builtin.module(util.func(canonicalize))"
    assert run_onnx(iree_compile_flags=[*make.CPU, flag]).case["outcome"] == "pass"


@pytest.mark.slow
def test_a_timeout_ends_every_process_fails_the_case_and_is_not_accepted(tmp_path):
    make.onnx_case("case")
    blocked = (
        '[[ "$*" == *--module* && ! "$*" =~ --function=(control|fit) ]] || exec "$REAL" "$@"\n'
        f"sleep 60 & echo $! >{tmp_path}/pid; wait"
    )
    tools = build_tree("build", iree_run_module=blocked)
    run_onnx("--toolchain", tools, "--compile-only")
    done = run_onnx("--toolchain", tools, "--timeout", 3, expected_run_failures=["case"])
    assert (done.case["outcome"], done.case["cause"]) == ("fail", "timeout")
    status = Path(f"/proc/{Path('pid').read_text().strip()}/status")
    deadline = time.monotonic() + 5
    while status.exists() and "zombie" not in status.read_text():
        assert time.monotonic() < deadline, "the tool's child outlived the run"
        time.sleep(0.05)
    assert "a timeout is never expected" in iree_ci("accept", done.out).text
    assert make.read_json("config.json")["expected_run_failures"] == ["case"]


@pytest.mark.parametrize("how", [{"skip_run_tests": ["case"]}, {}])
def test_a_run_that_was_skipped_cannot_pass_unexpectedly(how):
    make.onnx_case("case")
    done = run_onnx(*["--skip-all-runs"] * (not how), expected_run_failures=["case"], **how)
    assert (done.code, done.case["outcome"]) == (0, "unchecked")


def test_misspelt_keys_are_named_and_nothing_passes(server):
    make.torch_module("main", server.add("/double.mlir", make.DOUBLE))
    make.torch_test("a", "quality", expected_output=[{"value": "4xf32=999"}])
    make.torch_test("b", "compstat", golden_dispatch=0)
    typeless = make.torch_test("c", "quality")
    typeless.write_text(typeless.read_text().replace('"type"', '"typ"'))
    done = iree_ci("run", "torch_models")
    assert list(done.outcomes.values()) == ["unchecked", "unchecked", "skip"]
    for hint in ("mean 'expected_outputs'", "mean 'golden_dispatch_count'", "'typ' is not a known"):
        assert hint in " ".join(done.text.split())


def test_a_local_golden_is_compared():
    make.torch_op("Add/right", make.drawn() * 2)
    make.torch_op("Add/wrong", make.drawn() * 3)
    assert iree_ci("run", "torch_ops").outcomes == {"Add/right": "pass", "Add/wrong": "fail"}


def test_a_golden_of_another_shape_is_not_broadcast():
    constant = [{"Formula": {"shape": [4], "dtype": "float32", "coeff": 0, "offset": 1}}]
    make.torch_op("Add/shape", make.ONES[:3].reshape(3, 1) * 2, flat_args=constant)
    case = iree_ci("run", "torch_ops").case
    assert case["outcome"] == "fail"
    assert "3x1xf32 was expected" in case["reason"]


def test_a_listed_mismatch_is_expected_is_explained_and_leaves_the_suite_alone():
    make.torch_op("Add/wrong", make.drawn() * 3)
    before = sorted(Path("torch_ops").rglob("*"))
    config = make.config(expected_run_failures=["Add/wrong"])
    case = iree_ci("run", "torch_ops", "--config", config).case
    assert (case["outcome"], case["stage"]) == ("xfail", "compare")
    assert case["comparisons"][0]["wrong"] == 4
    assert sorted(Path("torch_ops").rglob("*")) == before


def test_an_expected_failure_is_run_so_that_a_fix_is_noticed(server):
    make.quality_file(server, "fixed_cpu", run_test_expecting_to_fail=True)
    make.quality_file(server, "wrong_cpu", expected=5, run_test_expecting_to_fail=True)
    done = iree_ci("run", "sharktank")
    assert done.outcomes == {"toy :: fixed_cpu": "xpass", "toy :: wrong_cpu": "xfail"}
