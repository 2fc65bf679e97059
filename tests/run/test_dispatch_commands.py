"""dispatches, diff, verify and peak memory, through the real tools."""

import re
from pathlib import Path

import pytest

from tests.run.networks import suite
from tests.support import faults
from tests.support.cli import iree_ci
from tests.support.toolchains import build_tree

pytestmark = pytest.mark.slow
CPU = ("--sku", "cpu")


def test_compile_only_ranks_by_work_at_the_sizes_of_the_inputs():
    rows = iree_ci("dispatches", suite(), *CPU, "--compile-only", "--json").json
    assert [(row["op"], row["shape"], row["calls"]) for row in rows] == [
        ("matmul", "24x64x16", 1),
        ("matmul", "24x8x64", 1),
        ("softmax", "24x8", 3),
    ]
    assert rows[0]["flops"] == 2 * 24 * 64 * 16
    assert rows[0]["bytes"] == 4 * (24 * 16 + 16 * 64 + 24 * 64)
    assert rows[0]["location"]["file"].endswith("net.mlir")
    assert {(row["time_ms"], row["share"], row["matcher"]) for row in rows} == {(None, None, None)}


def test_a_bundle_is_timed_and_verified_with_no_compiler(tmp_path):
    made = iree_ci("bundle", suite("verify: dispatches"), *CPU, "--out", "net.bundle")
    assert made.code == 0, made.text
    tools = build_tree(tmp_path / "tools")
    for compiler in tools.rglob("iree-compile"):
        compiler.unlink()
    there = ("--bundle", "net.bundle", "--toolchain", tools)
    rows = iree_ci("dispatches", *there, "--samples", 1, "--json").json
    assert len(rows) == 3
    assert all(row["time_ms"] > 0 for row in rows)
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    case = iree_ci("run", *there).case
    assert case["outcome"] == "pass"
    assert "3 of 3 distinct dispatches verified" in case["reason"]


def test_a_wrong_dispatch_is_named_and_those_after_it_are_not(tmp_path):
    zero, wrong = r"0\.000000e\+00 : f32", "0.01 : f32"
    tools = faults.corrupting_toolchain(tmp_path / "tools", "matmul_Dx64x16", zero, wrong)
    done = iree_ci("run", suite("verify: dispatches"), *CPU, "--toolchain", tools)
    assert (done.case["outcome"], done.case["stage"]) == ("fail", "compare")
    assert done.case["reason"].startswith("dispatch main_dispatch_0_matmul_Dx64x16_f32 is wrong")
    assert [check["verdict"] for check in done.case["dispatch_checks"]] == [
        "wrong",
        "right",
        "right",
    ]
    assert "main_dispatch_0_matmul" in (done.out / "summary.md").read_text()


def test_substituted_code_is_judged_by_the_results_of_the_original():
    path = suite("verify: dispatches", turns=1)
    source = faults.executables_of("net.mlir", ".")["main_dispatch_0"]
    bad = source.replace("0.000000e+00 : f32", "0.5 : f32")
    flag = faults.substitution_flag(".", "main_dispatch_0", bad)
    case = iree_ci("run", path, *CPU, f"--compile-flag={flag}").case
    assert case["outcome"] == "fail"
    assert [check["verdict"] for check in case["dispatch_checks"]] == ["wrong", "right", "right"]


@pytest.mark.slow
def test_a_dispatch_that_cannot_be_verified_leaves_the_case_unchecked():
    Path("roots.mlir").write_text("""
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %twice = arith.addf %x, %x : tensor<4xf32>
  %apart = util.optimization_barrier %twice : tensor<4xf32>
  %root = math.sqrt %apart : tensor<4xf32>
  return %root : tensor<4xf32>
}""")
    keys = "id: a, source: roots.mlir, inputs: [4xf32=-1], verify: dispatches"
    Path("roots.yaml").write_text(f"cases: [{{{keys}}}]")
    case = iree_ci("run", "roots.yaml", *CPU).case
    assert [check["verdict"] for check in case["dispatch_checks"]] == ["right", "unverified"]
    assert case["outcome"] == "unchecked"


def test_an_added_dispatch_is_found_although_the_numbers_shift():
    iree_ci("run", suite(), *CPU, "--out", "base")
    iree_ci("run", suite(), *CPU, "--out", "same")
    assert iree_ci("diff", "base", "same", "--json").json == []
    head = iree_ci("run", suite(extra=True), *CPU, "--baseline", "base", "--out", "head")
    assert head.case["cause"] == "regression"
    (added,) = head.case["versus"]["dispatches"]
    assert (added["change"], added["op"], added["shape"]) == ("added", "softmax", "24x16")
    assert added["head_ms"] > 0
    assert added["name"] in (head.out / "summary.md").read_text().partition("<details>")[0]
    (case,) = iree_ci("diff", "head", "base", "--no-timing", "--json").json
    (removed,) = case["dispatches"]
    assert (case["id"], case["sku"]) == ("net/case", "cpu")
    assert (removed["name"], removed["change"]) == (added["name"], "removed")
    assert (removed["base_ms"], removed["head_ms"]) == (None, None)
    (case,) = iree_ci("diff", "same", "head", "--json").json
    assert [(dispatch["change"], dispatch["head_ms"] > 0) for dispatch in case["dispatches"]] == [
        ("added", True)
    ]
    forgotten = iree_ci("diff", "head", "base", "--cache-dir", "empty")
    assert "is not timed" in forgotten.text and "--base-" not in forgotten.text


def test_diff_times_the_whole_call_in_turns_and_draws_nothing_from_recorded_times():
    for out, extra in (("base", False), ("head", True)):
        iree_ci("run", suite("benchmark: {samples: 1}", extra=extra), *CPU, "--out", out)
    assert re.search(r"time_ms .* rounds, in turns in one", iree_ci("diff", "base", "head").text)
    untimed = iree_ci("diff", "base", "head", "--no-timing").text
    assert re.search(r"time_ms was recorded as \S+ and \S+, by runs that did not take", untimed)


def test_peak_memory_follows_the_inputs_and_has_goldens_and_regressions():
    def run(out, *more, **settings):
        return iree_ci("run", suite(**settings), *CPU, "--compile-only", "--out", out, *more).case

    small = run("base")["metrics"]["peak_memory_bytes"]
    arguments_and_widest = 4 * (24 * 16 + 16 * 64 + 64 * 8 + 24 * 64)
    assert arguments_and_widest < small < 2 * arguments_and_widest
    large = run("head", "--baseline", "base", rows=2400)
    assert large["cause"] == "regression"
    assert "peak_memory_bytes rose" in large["reason"]
    golden = f"goldens: {{peak_memory_bytes: {small - 1}}}"
    assert run("golden", settings=golden)["cause"] == "golden"
