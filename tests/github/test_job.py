"""The commands of the reusable workflow, and the ways in which the base is brought back."""

import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from tests.github.samples import write_suite
from tests.github.test_artifacts import wheels
from tests.github.timed_work import Clock, model
from tests.support.cli import iree_ci, write
from tests.support.github import sha
from tests.support.gpus import plug_in_mi300x
from tests.support.toolchains import build_tree, unpacks_tar

pytestmark = pytest.mark.slow
BASE = sha("base")


def timed_suite(**shares):
    for name, share in shares.items():
        write(f"{name}.mlir", model(share))
    # With no `expect`, the evaluator would take each of the model's many steps.
    call = {"inputs": ["64xf32=3"], "expect": ["64xf32=6"], "benchmark": True}
    cases = [{"id": name, "source": f"{name}.mlir"} | call for name in shares]
    return write("suite.yaml", json.dumps({"name": "demo", "cases": cases}))


def clocked_tools():
    return build_tree("tools", iree_benchmark_module=f'exec "{Clock().tool}" "$@"')


def times(done):
    return {
        name: next(
            (change["verdict"], change["method"])
            for change in changes
            if change["metric"] == "time_ms"
        )
        for name, case in done.cases.items()
        if (changes := case["versus"].get("changes"))
    }


def run_jobs(*options):
    """All of a workflow run for a GPU. Returns the report, and what compiling said."""
    for folder in ("plan", "bundles", "parts"):
        shutil.rmtree(folder, ignore_errors=True)
    planned = iree_ci("job", "plan", "suite.yaml", "--sku=mi300x", "--plan=plan", *options)
    assert planned.code == 0, planned.text
    said = ""
    for job in json.loads(Path("plan/plan.json").read_text())["jobs"]:
        words = (job["name"], "--plan=plan", f"--bundles=bundles/{job['name']}")
        said += iree_ci("job", "compile", *words).text
        iree_ci("job", "run", *words, "--out", f"parts/{job['name']}")
    return iree_ci("job", "report", "parts", "--plan=plan", "--out", "merged"), said


def test_the_base_is_picked_from_the_bundles_of_other_shards(github, monkeypatch):
    plug_in_mi300x(monkeypatch)
    tools = f"--toolchain={clocked_tools()}"
    timed_suite(a=1, b=1.1, c=1.25)
    base, _ = run_jobs(tools, "--shards=2")
    run = github.add_run(BASE)
    github.add_artifact(run, "iree-ci-results-n", base.out)
    for folder in Path("bundles").iterdir():
        github.add_artifact(run, f"n.iree-ci-bundle-{folder.name}", folder)
    timed_suite(a=1.25, b=1.25, c=1.25)
    head, said = run_jobs(tools, "--name=n", f"--baseline=commit:{BASE}")
    assert said.count("the base of 1 case is taken from its own run's bundle") == 2
    slower, same = ("regressed", "interleaved"), ("unchanged", "identical")
    assert times(head) == {"demo/a": slower, "demo/b": slower, "demo/c": same}


@pytest.mark.parametrize("is_committed", [True, False])
def test_an_edited_source_is_found_in_git_and_two_jobs_times_fail_nothing(github, is_committed):
    tools = clocked_tools()
    timed_suite(a=1)
    script = "git init -q; git add $0; git -c user.name=a -c user.email=a@b commit -qm base"
    subprocess.run(["bash", "-ec", script, "." if is_committed else "suite.yaml"], check=True)
    base = iree_ci("run", "suite.yaml", "--toolchain", tools)
    run = github.add_run(BASE)
    github.add_artifact(run, "iree-ci-results", base.out)
    timed_suite(a=5)
    options = ("--toolchain", tools, "--cache-dir=empty", "--baseline", run["html_url"])
    head = iree_ci("run", "suite.yaml", *options)
    wanted = ("regressed", "interleaved") if is_committed else ("inconclusive", "recorded")
    assert (head.code, times(head)) == (is_committed, {"demo/a": wanted})


@unpacks_tar
@pytest.mark.exhaustive
def test_the_base_is_timed_with_the_toolchain_that_its_run_built(github):
    tools = clocked_tools()
    theirs = {tool.name: f'#!/bin/sh\nexec "{tool}" "$@"\n' for tool in (tools / "tools").iterdir()}
    for name, script in theirs.items():
        write(f"build/tools/{name}", script).chmod(0o755)
    run = github.add_run(BASE)
    github.add_artifact(run, "iree", Path(shutil.make_archive("iree", "tar", "build")))
    timed_suite(a=1)
    base = iree_ci("run", "suite.yaml", "--toolchain", f"{run['html_url']}#iree")
    github.add_artifact(run, "iree-ci-results", base.out)
    options = ("--toolchain", tools, "--cache-dir=empty", "--baseline", run["html_url"])
    assert times(iree_ci("run", "suite.yaml", *options)) == {"demo/a": ("unchanged", "interleaved")}


def save_large_onnx_model():
    onnx = pytest.importorskip("onnx")
    make, weights = onnx.helper, np.random.default_rng(0).random((1, 300_000), "float32")
    x, y = (make.make_tensor_value_info(name, 1, weights.shape) for name in "xy")
    node, known = (
        make.make_node("Add", ["x", "w"], ["y"]),
        onnx.numpy_helper.from_array(weights, "w"),
    )
    graph = make.make_graph([node], "double", [x], [y], [known])
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), "net.onnx")
    case = "{id: net, source: net.onnx, inputs: [1x300000xf32=1], reference: none}"
    return write("suite.yaml", f"name: demo\ncases: [{case}]")


def test_an_onnx_models_weights_travel_only_when_asked_for(monkeypatch, tmp_path):
    plug_in_mi300x(monkeypatch)
    job = ("mi300x-1-of-1", f"--plan={tmp_path}/plan", f"--bundles={tmp_path}/bundles")
    for name in ("hosted", "own"):
        Path(name).mkdir()
    with chdir("hosted"):
        iree_ci("job", "plan", save_large_onnx_model(), "--sku=mi300x", job[1])
        iree_ci("job", "compile", *job)
        assert (tmp_path / "bundles/cases.bundle").stat().st_size < 100_000
        shutil.move("net.onnx", tmp_path)
    with chdir("own"):
        assert "upload-weights" in iree_ci("job", "run", *job, "--out", "part").case["reason"]
        shutil.copy(tmp_path / "net.onnx", ".")
        done = iree_ci("job", "run", *job, "--out", "part")
        assert (done.code, done.case["stage"]) in ((0, "run"), (0, "compare")), done.text
    with chdir("hosted"):
        shutil.move(tmp_path / "net.onnx", ".")
        monkeypatch.setenv("IREE_CI_UPLOAD_WEIGHTS", "true")
        iree_ci("job", "compile", *job)
        assert (tmp_path / "bundles/cases.bundle").stat().st_size > 1_000_000


def test_an_importer_for_another_python_is_no_failure_of_the_case(github):
    other, made = sys.version_info.minor + 1, wheels("3.15.0.dev0")
    for name, content in made.items():
        Path(name).write_bytes(content)
    with zipfile.ZipFile(next(iter(made)), "a") as wheel:
        wheel.writestr(f"iree/compiler/_mlir_libs/_mlir.cpython-3{other}-x86_64-linux-gnu.so", "")
        wheel.writestr("iree/compiler/__init__.py", "raise ImportError('cannot import name _mlir')")
    run = github.add_run(BASE)
    github.add_artifact(run, "iree", {name: Path(name).read_bytes() for name in made})
    tools = ("--toolchain", f"run:{run['id']}#iree", "--cache-dir=empty", "--compile-only")
    case = iree_ci("run", save_large_onnx_model(), *tools).case
    assert case["outcome"] == "error"
    assert f'python-version: "3.{other}"' in case["reason"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["plan", "--name=a/b"], "will not do"),
        (["plan", "--shard=1/2"], "Give --shards"),
        (["run", "cpu-2-of-2", "--out=part"], "Did you mean 'cpu-1-of-1'"),
        (["run", "mi300x-1-of-1", "--out=part"], "Add --bundles"),
    ],
)
def test_a_mistake_is_named(words, message):
    assert iree_ci("job", "plan", write_suite(), "--sku=cpu,mi300x", "--plan=plan").code == 0
    done = iree_ci("job", *words, "--plan=plan")
    assert (done.code, message in done.text) == (2, True)


def test_with_a_history_only_a_typed_option_for_running_is_refused():
    write("iree-ci.toml", "skip-unchanged = true")
    plan = ("job", "plan", write_suite(), "--sku=cpu", "--plan=plan", "--baseline=branch:history")
    assert iree_ci(*plan).code == 0
    assert "--skip-unchanged acts while a job runs" in iree_ci(*plan, "--skip-unchanged").text
