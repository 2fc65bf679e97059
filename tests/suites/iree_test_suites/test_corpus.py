"""IREE's own suite files. IREE_CI_FULL_CORPUS=1 runs every ONNX case, which takes minutes."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from ci_tools.model.options import SuiteOptions
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.registry import target_named
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci

HOST = "https://sharkpublic.blob.core.windows.net"
CPU_CONFIG = "configs/onnx_ops_cpu_llvm_sync_O0.json"
VAE = """
func.func @main(%x: tensor<1x4x128x128xf16>) -> tensor<1x3x1024x1024xf16> {
  %y = arith.constant dense<1.0> : tensor<1x3x1024x1024xf16>
  return %y : tensor<1x3x1024x1024xf16>
}
"""
CLIP = """
func.func @encode_prompts(%a: tensor<1x64xi64>, %b: tensor<1x64xi64>, %c: tensor<1x64xi64>,
                          %d: tensor<1x64xi64>) -> tensor<1x64xi64> {
  %y = arith.addi %a, %b : tensor<1x64xi64>
  return %y : tensor<1x64xi64>
}
"""


def ids(*arguments):
    done = iree_ci("list", *arguments, "--offline", "--json")
    assert done.code == 0, done.text
    return [case["id"] for case in done.json]


def writable_copy(folder):
    copy = Path(shutil.copytree(folder, folder.name, copy_function=shutil.copyfile))
    for path in (copy, *copy.rglob("*/")):
        path.chmod(0o755)
    return copy


@pytest.mark.slow
def test_onnx_verdicts_agree_with_pytest_and_are_green_once_accepted(corpus):
    verdicts = make.read_json(corpus / "onnx_ops/pytest-verdicts-3.14.0.json")
    if os.environ.get("IREE_CI_FULL_CORPUS") != "1":
        run_failures = make.read_json(corpus / "onnx_ops" / CPU_CONFIG)["expected_run_failures"]
        groups = {}
        for name, verdict in verdicts.items():
            groups.setdefault((verdict, name in run_failures), []).append(name)
        draw = random.Random(0).sample
        verdicts = {name: verdicts[name] for names in groups.values() for name in draw(names, 3)}
    assert set(verdicts.values()) == {"pass", "xfail", "xpass"}
    config = Path("config.json")
    text = (corpus / "onnx_ops" / CPU_CONFIG).read_text()
    config.write_text(text.replace('",\n', '", // a comment\n'))
    command = [
        "run",
        corpus / "onnx_ops",
        "--config",
        config,
        *(f"--only={name}" for name in verdicts),
    ]
    assert iree_ci(*command).outcomes == verdicts
    iree_ci("accept", "iree-ci-results")
    assert iree_ci(*command).code == 0
    assert config.read_text().count("// a comment") == text.count('",\n')


def test_every_file_lists_offline_with_its_old_id(corpus):
    models = corpus / "torch_models"
    assert ids(models) == sorted(f"sdxl/{path.name}" for path in models.glob("sdxl/*.json"))
    assert ids(models / "sdxl") == ids(models)
    for kind in ("quality_tests", "benchmarks"):
        folder = corpus / "sharktank_models" / kind
        assert ids(folder) == [
            f"sdxl :: {path.stem}" for path in sorted(folder.glob("sdxl/*.json"))
        ]
    assert len(ids(corpus / "sharktank_models")) == 19
    cases = (corpus / "torch_ops").glob("generated/*/*")
    assert ids(corpus / "torch_ops") == sorted(f"{path.parent.name}/{path.name}" for path in cases)
    one = "onnx/node/generated/test_add"
    assert ids(corpus / "onnx_ops" / one) == [one]


@pytest.mark.parametrize("suite", ["onnx_ops", "torch_ops", "torch_models", "sharktank_models"])
def test_we_know_every_key_that_iree_uses(corpus, suite):
    configs = tuple(map(str, (corpus / suite).glob("configs/*.json")))
    context = LoadContext(target_named("mi308"), SuiteOptions(config=configs))
    cases = load_suites([str(corpus / suite)], context)
    assert cases
    assert [text for case in cases for text in case.warnings] == []


def test_markers_select_as_they_do_in_pytest(corpus):
    assert ids(corpus / "torch_models", "-m", "cpu and not (quality or compstat)") == [
        "sdxl/clip_benchmark_cpu.json"
    ]


def test_the_end_to_end_benchmark_loads_the_modules_of_three_quality_files(corpus):
    options = SuiteOptions(backend="rocm", external_file_directory="/external")
    context = LoadContext(target_named("mi308"), options)
    e2e = load_suites([str(corpus / "sharktank_models/benchmarks")], context)[1]
    assert e2e.id == "sdxl :: e2e_rocm"
    assert e2e.modules[-1].source.path == "/external/sdxl_pipeline_bench_f16.mlir"
    assert [module.flags[-1] for module in e2e.modules] == ["--iree-rocm-target=gfx942"] * 4
    assert [bool(module.spec) for module in e2e.modules] == [False, True, False, False]
    assert [weights.scope for weights in e2e.weights] == ["model"] * 3


def serve_stand_ins(server, *files):
    """Something that fits, at each URL that the files name."""
    for text in (file.read_text() for file in files):
        for path in (part.partition('"')[0] for part in text.split(HOST)[1:]):
            if path.endswith(".mlir"):
                server.add(path, VAE if "vae" in path else CLIP)
            elif path.endswith(".irpa"):
                server.add(path, make.weights(1))
            elif "vae" in path:
                size = 3 * 1024 * 1024 if "output" in path else 4 * 128 * 128
                server.add(path, np.full(size, 1.01, "float16").tobytes())
    return f"--mirror={HOST}={server.url}"


def shorten(benchmark):
    text = benchmark.read_text()
    benchmark.write_text(text.replace("min_warmup_time=3.0", "min_time=2x"))


@pytest.mark.slow
def test_each_type_of_torch_models_test_runs_on_stand_ins(corpus, server, own_cache):
    suite = writable_copy(corpus / "torch_models")
    shorten(suite / "sdxl/clip_benchmark_cpu.json")
    mirror = serve_stand_ins(server, *suite.rglob("*_cpu.json"))
    done = iree_ci("run", suite, "-m", "cpu", "-k", "not clip_quality", mirror)
    names = ("clip_benchmark", "clip_compstat", "vae_quality")
    assert done.outcomes == {f"sdxl/{name}_cpu.json": "pass" for name in names}
    assert done.cases["sdxl/vae_quality_cpu.json"]["comparisons"][0]["atol"] == 0.4


@pytest.mark.slow
def test_each_type_of_sharktank_test_runs_on_stand_ins(corpus, server, own_cache):
    suite = writable_copy(corpus / "sharktank_models")
    shorten(suite / "benchmarks/sdxl/clip_cpu.json")
    mirror = serve_stand_ins(server, *suite.glob("quality_tests/sdxl/[cv]*_cpu.json"))
    done = iree_ci("run", suite, "--backend", "cpu", "-k", "benchmark or vae", mirror)
    assert done.outcomes == {"sdxl :: clip_cpu [benchmark]": "pass", "sdxl :: vae_cpu": "pass"}
    checked = {golden["metric"] for golden in done.cases["sdxl :: clip_cpu [benchmark]"]["goldens"]}
    assert checked == {"time_ms", "dispatch_count", "module_bytes"}


@pytest.mark.slow
def test_each_type_of_torch_ops_case_runs_on_stand_ins(corpus, server, own_cache):
    test = make.read_json(corpus / "torch_ops/generated/AB/Nx64xf32_64xNxf32/run_module_io.json")
    stream = np.random.RandomState(test["seed"])
    left, right = (stream.rand(64, 64).astype("float32") for _ in "ab")
    server.add(test["expected_output"][0]["url"].removeprefix(HOST), make.npy(left @ right))
    config = make.config(
        iree_run_module_flags=make.BRIEFLY, golden_times_ms={"AB/128x128xf32_bench": 5000}
    )
    only = ("-k", "Nx64xf32 or 128x128", f"--mirror={HOST}={server.url}")
    done = iree_ci("run", corpus / "torch_ops", "--config", config, *only)
    assert done.outcomes == {"AB/128x128xf32_bench": "pass", "AB/Nx64xf32_64xNxf32": "pass"}
