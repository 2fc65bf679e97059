"""iree-ci accept"""

import shutil
import textwrap
from pathlib import Path

import pytest

from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree, on_models


def accept_and_rerun(*command):
    """Accepting makes the run green, and a second time changes nothing."""
    iree_ci("run", *command)
    done = iree_ci("accept", "iree-ci-results", "--json").json
    assert done["declined"] == []
    assert iree_ci("accept", "iree-ci-results", "--json").json["diff"] == ""
    again = iree_ci("run", *command)
    assert again.code == 0, again.text
    return again


def three_cases():
    make.onnx_case("broken", make.BROKEN)
    make.onnx_case("right")
    make.onnx_case("wrong", expected=3)


@pytest.mark.parametrize("more", [[], ["--ignore-xfails"]])
def test_cases_move_between_the_lists_of_a_config(more):
    three_cases()
    config = make.config(
        expected_compile_failures=["right", "wrong"], expected_run_failures=["broken", "right"]
    )
    iree_ci("run", "onnx_ops", "--config", config, *more)
    iree_ci("accept", "iree-ci-results")
    wanted = make.config("w", expected_compile_failures=["broken"], expected_run_failures=["wrong"])
    assert config.read_text() == wanted.read_text()


def test_a_compile_only_run_says_nothing_about_the_run_list():
    three_cases()
    config = make.config(expected_compile_failures=["right"], expected_run_failures=["right"])
    iree_ci("run", "onnx_ops", "--config", config, "--compile-only", "-k", "right")
    iree_ci("accept", "iree-ci-results")
    assert make.read_json(config)["expected_compile_failures"] == []
    assert make.read_json(config)["expected_run_failures"] == ["right"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_encoding_line_ends_and_mode_stay_and_a_dry_run_writes_nothing(encoding):
    def saved(path):
        text = "// café\n" + path.read_text()
        return text.replace("\n", "\r\n").replace("  ", "\t").encode(encoding)

    make.onnx_case("wrong", expected=3)
    config = make.config()
    config.write_bytes(before := saved(config))
    config.chmod(0o640)
    iree_ci("run", "onnx_ops", "--config", config)
    assert '+\t\t"wrong"\n' in iree_ci("accept", "iree-ci-results", "--dry-run").stdout
    assert config.read_bytes() == before
    iree_ci("accept", "iree-ci-results")
    assert config.read_bytes() == saved(make.config("w", expected_run_failures=["wrong"]))
    assert config.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("fault", ["file", "flag", "silent crash"])
@pytest.mark.slow
def test_faults_that_say_nothing_about_the_compiler_are_declined(fault):
    flag_file = make.onnx_case("case")
    config = make.config(iree_compile_flags=make.CPU + ["--no-such-flag"] * (fault == "flag"))
    before, more = config.read_text(), []
    if fault == "file":
        flag_file.with_name("input_0.bin").unlink()
    if fault == "silent crash":
        more = ["--toolchain", build_tree("build", iree_compile=on_models("exit 139"))]
    assert iree_ci("run", "onnx_ops", "--config", config, *more).code in (1, 4)
    assert "not accepted: case on cpu" in iree_ci("accept", "iree-ci-results").stdout
    assert config.read_text() == before


def test_results_from_another_checkout_edit_this_one(tmp_path, monkeypatch):
    (tmp_path / "ci").mkdir()
    monkeypatch.chdir(tmp_path / "ci")
    three_cases()
    iree_ci("run", "onnx_ops", "--config", make.config())
    monkeypatch.chdir(shutil.move(tmp_path / "ci", tmp_path / "desk"))
    iree_ci("accept", "iree-ci-results", "-k", "wrong")
    assert (
        Path("config.json").read_text()
        == make.config("w", expected_run_failures=["wrong"]).read_text()
    )
    make.write_json("config.json", {"unrelated": True})
    assert "not a suite file" in iree_ci("accept", "iree-ci-results").stderr


@pytest.mark.slow
def test_goldens_move_both_ways_in_every_format(server):
    make.torch_module("main", server.add("/double.mlir", make.DOUBLE))
    size = make.torch_test("size", "compstat", golden_dispatch_count=0, golden_binary_size=10**9)
    time = make.torch_test("time", "benchmark", golden_time_ms=1e-9, tolerance_factor=1000)
    make.quality_file(server)
    shark = make.benchmark_file(golden_dispatch={"mi300": 9, "CPU": 9})
    make.torch_op("Add/time", mode="benchmark")
    config = make.config(iree_run_module_flags=make.BRIEFLY, tolerance_factor=1000)
    suites = ("torch_models", "sharktank/benchmarks", "torch_ops")
    again = accept_and_rerun(*suites, "--config", config)
    assert set(again.outcomes.values()) == {"pass"}
    module_bytes = again.cases["toy/size.json"]["metrics"]["module_bytes"]
    assert make.read_json(size)["golden_binary_size"] == module_bytes
    assert make.read_json(size)["golden_dispatch_count"] == 1
    assert make.read_json(time)["golden_time_ms"] > 1e-6
    assert make.read_json(shark)["golden_dispatch"] == {"mi300": 9, "CPU": 1}
    assert list(make.read_json(config)["golden_times_ms"]) == ["Add/time"]


def test_a_golden_does_not_move_for_a_sku_that_did_not_run():
    write("double.mlir", make.DOUBLE)
    path = write(
        "s.yaml",
        "cases:\n  - id: a\n    source: double.mlir\n    compile_only: true\n"
        "    goldens: {dispatch_count: {value: 0, skus: [cpu, mi300x]}}\n",
    )
    assert accept_and_rerun(path).case["outcome"] == "pass"
    assert iree_ci("run", path, "--sku", "mi300x").case["cause"] == "golden"


@pytest.mark.slow
def test_expected_failures_of_sharktank(server):
    make.quality_file(server, "fixed_cpu", run_test_expecting_to_fail=True)
    make.quality_file(server, "wrong_cpu", expected=5)
    assert list(accept_and_rerun("sharktank").outcomes.values()) == ["pass", "xfail"]
    chips = {"compile_chip_expecting_to_fail": ["gfx90a"]}
    flags = ["--iree-hal-target-device=hip"]
    path = make.quality_file(server, "broken_rocm", make.BROKEN, compiler_flags=flags, **chips)
    accept_and_rerun("sharktank", "--sku=mi300", "--compile-only")
    assert make.read_json(path)["compile_chip_expecting_to_fail"] == ["gfx90a", "gfx942"]
    other_chip = iree_ci("run", "sharktank", "--sku=gfx90a", "--compile-only", "-k", "broken")
    assert other_chip.case["outcome"] == "xfail"


def test_torch_models_has_no_expected_failures(server):
    make.torch_module("main", server.add("/broken.mlir", make.BROKEN))
    make.torch_test("broken", "compstat")
    iree_ci("run", "torch_models")
    assert "has no way to expect" in iree_ci("accept", "iree-ci-results").stdout


def yaml_suite(text):
    write("double.mlir", make.DOUBLE)
    shared = 'source: double.mlir, inputs: ["4xf32=1"], expect: ["4xf32=2"]'
    return write("suite.yaml", textwrap.dedent(text).replace("SHARED", shared))


@pytest.mark.slow
def test_our_yaml_keeps_its_comments_and_layout():
    path = yaml_suite("""
        defaults: {SHARED}  # café
        cases:
          - id: fixed
            xfail:  # until the fix
              # details
              stage: compare
              reason: "a # in text"
            markers: [a]
          - {id: fixed-here, xfail: {stage: run, skus: [cpu, gfx90a], reason: old}}
          - id: one-of-two
            xfail:
              - {stage: run, reason: here}
              - {stage: compile, skus: gfx90a, reason: there}
          - id: smaller
            goldens:
              dispatch_count: [{value: 9, skus: mi300}, {value: 9, skus: cpu}]  # per SKU
          - id: wrong
            expect: ["4xf32=3"]  # last
            xfail:
              stage: compile
              skus: gfx90a
              reason: there
        """)
    accept_and_rerun(path)
    head, _, added = path.read_text().rpartition("      - {")
    assert added.startswith("stage: compare, skus: [cpu], reason: ")
    assert head.partition("\n")[2] == textwrap.dedent("""\
        cases:
          - id: fixed
            # until the fix
            # details
            markers: [a]
          - {id: fixed-here, xfail: {stage: run, skus: [gfx90a], reason: old}}
          - id: one-of-two
            xfail:
              - {stage: compile, skus: gfx90a, reason: there}
          - id: smaller
            goldens:
              dispatch_count: [{value: 9, skus: mi300}, {value: 1, skus: cpu}]  # per SKU
          - id: wrong
            expect: ["4xf32=3"]  # last
            xfail:
              - stage: compile
                skus: gfx90a
                reason: there
        """)


@pytest.mark.slow
def test_what_cases_share_is_not_changed_for_those_that_did_not_run():
    path = yaml_suite("""
        defaults: {SHARED, goldens: {dispatch_count: 9}, xfail: {stage: run, reason: all}}
        cases:
          - id: a
          - id: b
        """)
    before = path.read_text()
    iree_ci("run", path, "--only", "suite/a")
    assert "also covers cases that did not pass" in iree_ci("accept", "iree-ci-results").stdout
    assert path.read_text() == before.replace("id: a", "id: a\n    goldens: {dispatch_count: 1}")
    accept_and_rerun(path)
    assert "xfail" not in path.read_text()


def test_an_anchor_does_not_carry_an_edit_to_another_case():
    path = yaml_suite("""
        defaults: {SHARED}
        cases:
          - &base
            id: wrong
            expect: ["4xf32=3"]
          - {<<: *base, id: right, expect: ["4xf32=2"]}
        """)
    before = path.read_text()
    iree_ci("run", path)
    assert "shared through an anchor" in iree_ci("accept", "iree-ci-results").stdout
    assert path.read_text() == before


def test_one_generated_case_gets_its_own_expected_failure():
    path = write(
        "suite.yaml",
        """
        cases:
          - id: sweep
            generate: {kind: dispatch, op: matmul, m: 16, n: 4, k: 4, dtype: f32}
          - id: sweep
            generate: {kind: dispatch, op: matmul, m: [4, 8], n: 4, k: 4, dtype: f32}
            expect: ["1xf32=0"]
        """,
    )
    _, first, second = iree_ci("list", path).stdout.split()
    accept_and_rerun(path, "--only", first)
    assert iree_ci("run", path, "--only", second).case["outcome"] == "fail"


def test_a_regression_becomes_an_accepted_level_and_not_an_expected_failure():
    path = yaml_suite("cases: [{id: a, SHARED}]\n")
    iree_ci("run", path, "--out", "base")
    barrier = """%square = arith.mulf %x, %x : tensor<4xf32>
        %kept = util.optimization_barrier %square : tensor<4xf32>
        %y = arith.addf %kept, %kept"""
    write("double.mlir", make.DOUBLE.replace("%y = arith.addf %x, %x", barrier))
    before = path.read_text()
    assert iree_ci("run", path, "--baseline", "base").case["cause"] == "regression"
    iree_ci("accept", "iree-ci-results", "--reason", "a second dispatch is the price")
    assert "the price" in Path("iree-ci-accepted.yaml").read_text()
    assert path.read_text() == before
    assert iree_ci("run", path, "--baseline", "base").code == 0


def test_a_case_is_left_alone_where_skus_that_share_a_config_disagree():
    make.onnx_case("case")
    config = make.config(expected_compile_failures=["case"])
    results = iree_ci("run", "onnx_ops", "--config", config).results
    results["cases"].append(results["cases"][0] | {"sku": "mi300x", "outcome": "xfail"})
    make.write_json("merged.json", results)
    assert "cpu and mi300x disagree" in iree_ci("accept", "merged.json").stdout
    assert make.read_json(config)["expected_compile_failures"] == ["case"]


def test_results_of_an_experiment_come_with_a_warning():
    make.onnx_case("broken", make.BROKEN)
    iree_ci("run", "onnx_ops", "--config", make.config(), "--no-spec")
    assert "a plain one may differ" in iree_ci("accept", "iree-ci-results").stderr
