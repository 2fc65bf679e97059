"""What each format's keys, options and variables mean."""

import shlex
import statistics
from pathlib import Path

import numpy as np
import pytest

from ci_tools.suites.generators.torch_inputs import write_argument
from ci_tools.util import shipped
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write


def listed(*arguments):
    return {case["id"]: case for case in iree_ci("list", *arguments, "--json").json}


@pytest.mark.slow
def test_the_verdict_table_of_onnx_ops():
    kinds = {"broken": (make.BROKEN, 2), "wrong": (make.DOUBLE, 3), "right": (make.DOUBLE, 2)}
    for kind, (mlir, expected) in kinds.items():
        for where in ("neither", "run", "compile", "both", "skipped"):
            make.onnx_case(f"{where}/{kind}", mlir, expected)

    def all_in(*places):
        return [f"{where}/{kind}" for where in places for kind in kinds]

    config = make.config(
        expected_run_failures=all_in("run", "both"),
        expected_compile_failures=all_in("compile", "both", "skipped"),
        skip_compile_tests=[*all_in("skipped"), "no/such/case"],
    )
    outcomes = iree_ci("run", "onnx_ops", "--config", config).outcomes
    assert [outcomes[name] for name in all_in("neither", "run", "compile", "both", "skipped")] == [
        *("fail", "fail", "pass"),
        *("fail", "xfail", "xpass"),
        *("xfail", "fail", "xpass") * 2,
        *("skip",) * 3,
    ]
    ignoring = iree_ci("run", "onnx_ops", "--config", config, "--ignore-xfails").outcomes
    assert [ignoring[name] for name in all_in("both", "skipped")] == [
        *("fail", "fail", "pass"),
        *("skip",) * 3,
    ]


def test_thresholds_mean_what_they_do_to_iree_run_module():
    table = [
        (2.00011, "", "pass"),  # within 1e-4 + 1e-5 * 2
        (2.00013, "", "fail"),  # though within our own default
        (2.4, "--expected_f32_threshold=0.5f", "pass"),
        (2.4, "--expected_f16_threshold=0.5f", "fail"),
        (2.4, "--expected_rtol=0.2", "pass"),
        (2.00001, "--expected_f32_threshold=0", "pass"),
        (2.00001, "--equality_mode=absolute", "fail"),
    ]
    for index, (expected, flag, _) in enumerate(table):
        flag_file = make.onnx_case(f"case{index}", expected=expected)
        flag_file.write_text(flag_file.read_text() + flag)
    outcomes = iree_ci("run", "onnx_ops", "--config", make.config()).outcomes
    assert outcomes == {f"case{index}": outcome for index, (*_, outcome) in enumerate(table)}
    config = make.config(iree_run_module_flags=["--expected_f32_threshold=0.5f"])
    assert iree_ci("run", "onnx_ops", "--config", config, "--only=case1").case["outcome"] == "pass"


def test_several_configs_give_distinct_ids_however_they_are_named(monkeypatch):
    make.onnx_case("case")
    first, second = make.config("O0.json"), make.config("O2.json", skip_compile_tests=["case"])
    wanted = ["case [O0]", "case [O2]"]
    assert list(listed("onnx_ops", "--config-files", first, second)) == wanted
    assert list(listed("--config", first, "--config", second, "onnx_ops")) == wanted
    monkeypatch.setenv("IREE_TEST_CONFIG_FILES", "O0.json;O2.json")
    done = iree_ci("run", "onnx_ops")
    assert done.outcomes == {"case [O0]": "pass", "case [O2]": "skip"}
    monkeypatch.delenv("IREE_TEST_CONFIG_FILES")
    again = iree_ci(*shlex.split(done.cases["case [O0]"]["repro"])[1:])
    assert again.outcomes == {"case [O0]": "pass"}


def test_variables_are_defaults_and_a_repro_states_them(server, monkeypatch):
    flags = ["--iree-hal-target-device=hip"]
    make.quality_file(server, "net_rocm", compiler_flags=flags, tuner_file={"mi308": "spec.mlir"})
    make.quality_file(server, "net_cpu")
    for name, value in {"SKU": "MI300", "BACKEND": "rocm", "ROCM_CHIP": "gfx942"}.items():
        monkeypatch.setenv(name, value)
    case = iree_ci("run", "--test-file-directory", "sharktank", "--skip-all-runs").case
    assert (case["id"], case["sku"], case["outcome"]) == ("toy :: net_rocm", "mi300x", "unchecked")
    assert "names no spec for mi300x" in case["warnings"][0]
    for flag in ("--sku mi300x", "--backend rocm", "--rocm-chip gfx942", "--skip-all-runs"):
        assert flag in case["repro"]
    assert listed("sharktank", "--sku", "mi308")["toy :: net_rocm"]["warnings"] == []
    monkeypatch.setenv("SKU", "an unrelated product")
    assert iree_ci("list", "smoke").code == 0
    assert "the variable SKU" in iree_ci("list", "sharktank").stderr


def test_files_of_the_other_backend_show_as_skipped(server):
    make.quality_file(server, "net_rocm")
    make.quality_file(server, "net_cpu")
    assert [bool(case["skip"]) for case in listed("sharktank").values()] == [False, True]
    assert [bool(case["skip"]) for case in listed("sharktank", "--sku=mi300").values()] == [
        True,
        False,
    ]


def test_torch_models_with_two_modules_and_random_weights(server):
    make.torch_module("main", server.add("/inner.mlir", make.WEIGHTED))
    make.torch_module("v1.2", server.add("/pipeline.mlir", make.PIPELINE))
    drawn = np.random.default_rng(42).normal(0, 0.01, 4).astype("float32")
    make.torch_test(
        "two",
        "quality",
        modules=["toy/modules/main", "toy/modules/v1.2"],
        weights=[{"type": "random", "scope": "model", "module": "toy/modules/main", "seed": 42}],
        run_args=["--function=twice", "--device=local-sync"],
        expected_outputs=[{"url": server.add("/two.npy", make.npy(1 + 2 * drawn))}],
    )
    Path("harness").mkdir()
    folders = ["--test-file-directory=torch_models/toy", "--module-directory=torch_models"]
    old_flags = ["--external-file-directory=harness", "--artifact-directory=artifacts"]
    assert iree_ci("run", "harness", *folders, *old_flags).outcomes == {"two.json": "pass"}


def test_sharktank_pipelines_and_splat_weights(server):
    pipeline = {
        "pipeline_mlir": server.add("/pipeline.mlir", make.PIPELINE),
        "pipeline_compiler_flags": make.CPU,
    }
    added = {"add_pipeline_module": True, "run_function": "twice"}
    make.quality_file(server, "added_cpu", make.WEIGHTED, 21, **pipeline, **added)
    make.quality_file(server, "beside_cpu", make.WEIGHTED, 11, **pipeline)
    make.quality_file(server, "only_cpu", real_weights=None, compile_only=True)
    make.quality_file(server, "splat_cpu", make.WEIGHTED, 1, real_weights=None)
    assert iree_ci("run", "sharktank").outcomes == {
        "toy :: added_cpu": "pass",
        "toy :: beside_cpu": "pass",
        "toy :: beside_cpu [pipeline]": "unchecked",
        "toy :: only_cpu": "unchecked",
        "toy :: splat_cpu": "pass",
    }


def test_a_tuner_file_is_applied_to_the_benchmark_too(server):
    spec = next(shipped.SPECS.glob("attention_and_matmul_spec_punet_mi300*.mlir"))
    matmul = (Path(__file__).parents[2] / "data/cases/punet_matmul_i8.mlir").read_text()
    keys = {"compiler_flags": ["--iree-hal-target-device=hip"], "tuner_file": {"mi308": spec.name}}
    make.quality_file(server, "net_rocm", matmul, **keys)
    make.benchmark_file("net_rocm")
    where = f"--external-file-directory={spec.parent}"
    cases = iree_ci("run", "sharktank", "--sku=mi308", "--compile-only", where).cases
    assert [sum(case["spec"]["matched"].values()) for case in cases.values()] == [1, 1]


def test_sharktank_end_to_end_benchmark(server):
    make.quality_file(server, mlir=make.WEIGHTED)
    write("external/pipeline.mlir", make.PIPELINE)
    make.benchmark_file(
        "e2e_cpu",
        compilation_required=True,
        mlir_file_name="pipeline.mlir",
        compile_flags=make.CPU,
        modules=["toy_net"],
        function_run="twice",
        golden_time_ms={"cpu": 5000},
        golden_time_tolerance_multiplier={"cpu": 1.3},
    )
    case = iree_ci("run", "sharktank/benchmarks", "--external-file-directory=external").case
    assert (case["outcome"], case["goldens"][0]["limit"]) == ("pass", 6500)


def test_each_format_keeps_its_meaning_of_time_and_its_job_summary(server):
    make.torch_module("main", server.add("/double.mlir", make.DOUBLE))
    make.torch_test("time", "benchmark", golden_time_ms=5000)
    make.torch_test("size", "compstat", golden_dispatch_count=0)
    make.quality_file(server)
    make.benchmark_file(golden_dispatch={"cpu": 7})
    make.torch_op("Add/time", mode="benchmark")
    config = make.config(iree_run_module_flags=make.BRIEFLY)
    suites = ("torch_models", "sharktank/benchmarks", "torch_ops")
    done = iree_ci("run", *suites, "--config", config, "--job-summary-path", "job")
    meanings = {
        "toy/time.json": min,
        "toy :: net_cpu": statistics.fmean,
        "Add/time": lambda t: t[0],
    }
    for name, statistic in meanings.items():
        (repetitions,) = done.cases[name]["timing"]["repetitions_ms"]
        assert len(repetitions) == 3
        assert done.cases[name]["metrics"]["time_ms"] == statistic(repetitions)
    assert done.outcomes["Add/time"] == "fail"  # in torch_ops a benchmark needs a golden
    summary = make.read_json("job/job_summary.json")
    name, _, *rest = summary["benchmark"]["rows"][0]
    assert (name, rest) == ("toy/time.json", [5000, 1.1, 5500, "PASSED"])
    size = done.cases["toy/size.json"]["metrics"]["module_bytes"]
    assert summary["compstat"]["rows"] == [["toy/size.json", 0, 1, "N/A", size, "FAILED"]]
    assert summary["dispatch_summary"] == [["toy", "net", 1, 7]]
    assert float(summary["time_summary"][0][2]) > 0
    assert "| `toy` | `net` | 1 | 7 |" in Path("job/job_summary.md").read_text()


@pytest.mark.parametrize(("shape", "dtype"), [([], "float32"), ([1100, 1000], "float16")])
def test_torch_ops_inputs_are_the_legacy_stream_bit_for_bit(shape, dtype):
    stream = np.random.RandomState(7)
    stream.rand(3, 5)
    wanted = np.asarray(2.5 * stream.rand(*shape) - 1).astype(dtype)
    params = {"seed": 7, "drawn": 15, "shape": shape, "dtype": dtype, "coeff": 2.5, "offset": -1}
    write_argument(params, (), Path("input.npy"))
    np.testing.assert_array_equal(np.load("input.npy"), wanted, strict=True)


@pytest.mark.parametrize(
    ("suite", "spoil", "message"),
    [
        ("onnx_ops", lambda: make.onnx_case("a").write_text("\n--input=4xf33"), "flags.txt:2: "),
        ("onnx_ops", lambda: make.onnx_case("a").write_text("--expected_rtol=1,5"), "like 0.02"),
        ("onnx_ops", lambda: write(make.onnx_case("a").with_name("b.mlir"), ""), "b.mlir, model"),
        (
            "onnx_ops",
            lambda: make.onnx_case("a").write_text("--flagfile=run_module_io_flags.txt"),
            "includes itself",
        ),
        ("torch_ops", lambda: make.torch_op("A/a", sead=1), "unknown key 'sead'"),
        ("torch_ops", lambda: make.torch_op("A/a", flat_args=[{"shape": [9**9] * 3}]), "too large"),
        ("torch_models", lambda: make.torch_test("a", "qualty"), "a.json:2: 'type' cannot be"),
        ("torch_models", lambda: make.torch_test("a", "quality"), "Check --module-directory"),
        ("sharktank", lambda: make.benchmark_file("net_gpu"), "must end in _cpu or _rocm"),
        ("empty", lambda: write("empty/suite.yaml", ""), "Name a suite file, such as"),
    ],
)
def test_a_bad_file_is_named_with_its_fix(suite, spoil, message):
    spoil()
    done = iree_ci("list", suite)
    assert done.code == 2
    assert message in " ".join(done.stderr.split())
