"""A bundle gives the verdicts of a direct run, or is refused."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ci_tools.run import bundle_fit
from tests.support.cli import iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.programs import RIGHT, WRONG, suite
from tests.support.toolchains import build_tree

SAME = (
    "id",
    "outcome",
    "stage",
    "reason",
    "spec",
    "metrics",
    "comparisons",
    "warnings",
    "fingerprint",
)
LATER = RIGHT | {"skip": {"reason": "nothing need compile"}}


@pytest.mark.slow
def test_a_bundle_gives_the_results_of_a_direct_run_with_no_compiler(server):
    Path("source").mkdir()
    np.save("source/e.npy", np.array([2, 4, 6, 8], "float32"))
    remote = server.add("/x.bin", np.array([1, 2, 3, 4], "float32").tobytes())
    path = suite(
        RIGHT | {"inputs": [f"4xf32=@{remote}"], "expect": ["@e.npy"]},
        WRONG,
        {"source": "double.mlir", "inputs": [{"random": "4xf32"}], "reference": "cpu"},
        {"source": "broken.mlir"},
        {"source": "broken.mlir", "xfail": {"stage": "compile", "reason": "known"}},
        RIGHT | {"spec": {"family": "toy", "required": True}},
        RIGHT | {"skip": {"reason": "later"}},
        path="source/suite.yaml",
    )
    assert iree_ci("bundle", path, "--out", "a.bundle").code == 1
    assert not server.requests
    assert not [name for name in zipfile.ZipFile("a.bundle").namelist() if name.endswith(".bin")]
    direct = iree_ci("run", path).results["cases"]
    shutil.rmtree("source")
    runtime_only = build_tree("tree", iree_compile=None, iree_opt=None)
    bundled = iree_ci(
        "run",
        "--bundle",
        "a.bundle",
        "--toolchain",
        runtime_only,
        "--cache-dir",
        "new",
        "--out",
        "b",
    )
    for one, other in zip(direct, bundled.results["cases"], strict=True):
        assert {key: one[key] for key in SAME} == {key: other[key] for key in SAME}
    assert list(bundled.outcomes.values()) == [
        "pass",
        "fail",
        "pass",
        "fail",
        "xfail",
        "fail",
        "skip",
    ]
    assert iree_ci("repro", "b", "demo/c1", "--out", "again").case["reason"] == direct[1]["reason"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:90] + b"!" + data[91:], lambda _: b""]
)
def test_a_damaged_bundle_is_refused(damage):
    iree_ci("bundle", suite(RIGHT), "--out", "a.bundle")
    Path("a.bundle").write_bytes(damage(Path("a.bundle").read_bytes()))
    done = iree_ci("run", "--bundle", "a.bundle")
    assert done.code == 2 and "checksum" in done.stderr


def test_the_wrong_sku_is_refused(monkeypatch):
    iree_ci("bundle", suite(RIGHT), "--sku", "mi325x", "--out", "a.bundle")
    assert (
        "made for mi325x, not cpu" in iree_ci("run", "--bundle", "a.bundle", "--sku", "cpu").stderr
    )
    plug_in_mi300x(monkeypatch)
    done = iree_ci("run", "--bundle", "a.bundle")
    assert done.code == 4 and "made for mi325x" in done.stderr and "GPUs: mi300x" in done.stderr


def test_a_bundle_for_an_architecture_runs_on_its_skus(monkeypatch):
    tools = plug_in_mi300x(monkeypatch)
    with monkeypatch.context() as no_gpu:
        no_gpu.setenv("ROCR_VISIBLE_DEVICES", "")
        iree_ci(
            "bundle", suite(RIGHT), "--sku", "gfx942", "--out", "a.bundle", "--toolchain", tools
        )
    case = iree_ci("run", "--bundle", "a.bundle", "--toolchain", tools).case
    assert (case["outcome"], case["sku"], case["device"]) == ("pass", "mi300x", "hip://0")


@pytest.mark.network
def test_the_wrong_runtime_or_processor_is_refused(monkeypatch):
    iree_ci("bundle", suite(RIGHT), "--out", "a.bundle")
    done = iree_ci("run", "--bundle", "a.bundle", "--toolchain", "3.9.0")
    assert done.code == 4 and "the runtime here is 3.9.0" in done.stderr
    monkeypatch.setattr(bundle_fit, "cpu_features", set)
    assert "which this lacks" in iree_ci("run", "--bundle", "a.bundle").stderr


def test_a_run_records_the_shard_of_its_bundle_even_an_empty_one():
    counts = []
    for shard in ("1/2", "2/2"):
        iree_ci("bundle", suite(RIGHT), "--shard", shard, "--out", "a.bundle")
        results = iree_ci("run", "--bundle", "a.bundle").results
        assert results["run"]["selection"]["shard"] == [int(shard[0]), 2]
        counts.append(len(results["cases"]))
    assert sorted(counts) == [0, 1]


@pytest.mark.parametrize(
    "setting",
    [
        {"skus": ["mi300x"]},
        {"overrides": {"mi300x": {"tolerance": {"atol": 0}}}},
        {"spec": {"family": "toy"}},
        {"spec": {"family": "toy", "required": ["mi300x"]}},
    ],
)
def test_a_bundle_for_an_architecture_serves_only_the_skus_that_are_alike(setting):
    write("attention_and_matmul_spec_toy_mi300.mlir", "")
    iree_ci("bundle", suite(LATER | setting), "--sku", "gfx942", "--out", "a.bundle")
    run = ("run", "--bundle", "a.bundle", "--compile-only", "--sku")
    refused = iree_ci(*run, "mi300x")
    assert refused.code == 2 and "does not serve mi300x: demo/c0" in refused.stderr
    assert iree_ci(*run, "mi325x").code == 0


@pytest.mark.slow
def test_options_act_on_a_bundle_or_are_refused():
    path = suite(WRONG | {"xfail": {"stage": "compare", "reason": "known"}})
    Path("specs").mkdir()
    iree_ci("bundle", path, "--spec-dir", "specs", "--timeout", "900", "--out", "a.bundle")
    for option in (["--ignore-xfails"], ["--skip-all-runs"], ["--spec-dir", "specs"]):
        bundled = iree_ci("run", "--bundle", "a.bundle", *option).case
        assert bundled["outcome"] == iree_ci("run", path, *option).case["outcome"]
        assert bundled["case"]["timeout"] == 900
    for option in (["--pins", "a.pins"], ["--spec-dir", "."]):
        done = iree_ci("run", "--bundle", "a.bundle", *option)
        assert done.code == 2 and f"Give {option[0]} to `iree-ci bundle`" in done.stderr
