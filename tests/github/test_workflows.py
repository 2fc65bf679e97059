"""The action and the workflows, on act."""

import io
import json
import re
import shutil
import sys
import zipfile

import pytest

from tests.github.samples import write_suite
from tests.github.timed_work import Clock, model
from tests.run.test_simulation import install as install_simulator
from tests.suites.iree_test_suites import stand_ins
from tests.support import act
from tests.support.act import TOOLS, Team
from tests.support.cli import iree_ci, write
from tests.support.github import READER, WRITER
from tests.support.gpus import Hip, plug_in_mi300x
from tests.support.tool_cache import PROJECT
from tests.support.toolchains import TOOLS as IREE_TOOLS
from tests.support.toolchains import build_tree, on_models

pytestmark = pytest.mark.slow

SUITE = """
    name: demo
    cases:
      - id: double
        source: double.mlir
        inputs: ["64xf32=3"]
        expect: ["64xf32=6"]
        benchmark: true
"""
WEIGHTED = "  - {id: weighted, source: weighted.mlir, weights: {model: %s}, inputs: [4xf32=1], expect: [4xf32=0]}\n"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def team(github, shared_cache, clock):
    if reason := act.why_unavailable():
        pytest.skip(reason)
    made = Team(github, shared_cache / "v1/notes", [clock.folder])
    made.add({"ci/suite.yaml": SUITE, "ci/double.mlir": model()})
    yield made
    made.close()


def call(needs=(), **inputs):
    """act's `job` context cannot say where the workflow is from, so each call does."""
    given = {key.replace("_", "-"): value for key, value in inputs.items()}
    return {
        "uses": f"{TOOLS}/.github/workflows/suites.yml@main",
        "needs": list(needs),
        "with": {"tools-repository": TOOLS, "tools-ref": "main", **given},
        "secrets": "inherit",
    }


def workflow(**jobs):
    text = json.dumps({"name": "IREE", "on": ["push", "pull_request", "merge_group"], "jobs": jobs})
    return {".github/workflows/iree.yml": text}


def own_workflow(name):
    """One of this project's, copied as the docs say."""
    text = (PROJECT / ".github/workflows" / name).read_text()
    text = re.sub(r"uses: \./(\S+)", rf"uses: {TOOLS}/\1@main", text)
    return {f".github/workflows/{name}": with_tools(text)}


def with_tools(text):
    said = f"\n      tools-repository: {TOOLS}\n      tools-ref: main"
    return re.sub(r"(?m)^    with:$", rf"\g<0>{said}", text)


def times(run):
    """Each timed case's verdict, and how it was reached."""
    return {
        case["id"]: (change["verdict"], change["method"])
        for case in run.results()["cases"]
        for change in (case["versus"] or {}).get("changes", ())
        if change["metric"] == "time_ms"
    }


def holds(content, wanted):
    """Also inside a zip file."""
    if wanted in content or not zipfile.is_zipfile(io.BytesIO(content)):
        return wanted in content
    archive = zipfile.ZipFile(io.BytesIO(content))
    return any(holds(archive.read(name), wanted) for name in archive.namelist())


def test_by_default_more_work_is_red_and_a_loaded_runner_is_not(team, github, clock):
    call_of = {"modules": ["toy/main"], "inputs": [{"value": "64xf32=3"}], "type": "benchmark"}
    team.add(
        workflow(suites=call())
        | {
            "iree-ci.toml": 'suites = ["ci/suite.yaml", "torch_models"]',
            "torch_models/toy/main.json": json.dumps(
                {"mlir": "../../ci/double.mlir", "compiler_flags": stand_ins.CPU}
            ),
            "torch_models/toy/time.json": json.dumps(
                call_of | {"markers": [], "run_args": ["--function=double", "--device=local-sync"]}
            ),
        }
    )
    base = team.push()
    assert (base.conclusion, github.writes) == ("success", []), base.log
    nightly = github.add_run(team.main, "schedule", path=".github/workflows/nightly.yml")
    github.add_artifact(nightly, "iree-ci-results", {"results.json": "of other suites"})

    github.requests.clear()
    team.add({"ci/double.mlir": model(1.25)})
    red = team.propose()
    assert red.conclusion == "failure", red.log
    both = ("demo/double", "toy/time.json")
    assert times(red) == dict.fromkeys(both, ("regressed", "interleaved")), red.log
    assert sum("/actions/" in path or "/compare/" in path for _, path in github.requests) <= 5
    (comment,), (check,) = github.comments, github.checks
    assert red.record["html_url"] in comment["body"]
    assert (check["head_sha"], check["conclusion"]) == (team.head, "failure")
    assert "ci/suite.yaml" in [error["file"] for error in red.errors]
    assert len(red.errors) <= len(both)
    assert str(team.home) not in comment["body"] + str(red.errors)

    clock.set_load(5)
    team.add({"ci/double.mlir": model(), "README.md": "Only words have changed."})
    green = team.propose()
    assert green.conclusion == "success", green.log
    assert times(green) == dict.fromkeys(both, ("unchanged", "identical"))
    assert github.comments == [comment]
    assert "Passed" in comment["body"]
    assert (github.checks[-1]["head_sha"], github.checks[-1]["conclusion"]) == (
        team.head,
        "success",
    )
    assert not re.search(f"{WRITER}|{READER}", red.log + green.log)


@pytest.mark.exhaustive
def test_a_gpu_job_times_the_bases_bundle_and_a_real_repository_fits(team, github, monkeypatch):
    """Its model is exported from a submodule's script, and its weights are in LFS."""
    plug_in_mi300x(monkeypatch)
    weights = stand_ins.weights(1234.5)
    exporter = team.origin.with_name("exporter")
    write(exporter / "export.sh", 'test "$HF_TOKEN" = hf_hush && cp ci/model.in ci/double.mlir')
    team.start_repository(exporter)
    team.git("submodule", "-q", "add", f"{github.url}/team/exporter")
    team.git("lfs", "install", "--skip-smudge", "--skip-repo")
    team.git("lfs", "track", "*.irpa")
    (team.origin / "ci/double.mlir").unlink()
    (team.origin / "ci/w.irpa").write_bytes(weights)
    team.secrets["HF_TOKEN"] = "hf_hush"
    inputs = {"preset": "pr", "lfs": True, "submodules": True, "cache": "always"}
    inputs |= {"setup": "bash exporter/export.sh", "compile_runner": '["self-hosted", "large"]'}
    args = "--spec-dir ci --retries 1 --compile-flag=--iree-opt-level=O1"
    team.add(
        workflow(suites=call(args=args, **inputs))
        | {
            "iree-ci.toml": '[preset.pr]\nsuites = "ci/suite.yaml"\nsku = "mi300x"\nsamples = 6',
            "ci/suite.yaml": f"{SUITE}        weights: {{model: w.irpa}}\n",
            "ci/model.in": model(),
        }
    )
    base = team.push()
    assert base.conclusion == "success", base.log
    assert base.runners == {
        "Plan": "large",
        "Compile mi300x-1-of-1": "large",
        "Run mi300x-1-of-1": "mi300x",
        "Report": "large",
    }
    (case,), run = base.results()["cases"], base.results()["run"]
    assert (case["outcome"], len(case["timing"]["samples_ms"])) == ("pass", 6)
    assert (run["options"]["retries"], run["options"]["preset"]) == (1, "pr")
    assert "--iree-opt-level=O1" in case["commands"][0]

    team.add({"ci/model.in": model(1.1)})
    kept = team.propose()
    assert times(kept) == {"demo/double": ("regressed", "interleaved")}, kept.log
    assert "taken from its own run's bundle" in kept.log
    assert "Cache restored from key" in kept.log

    base.artifacts["iree-ci-bundle-mi300x-1-of-1"]["expired"] = True
    rebuilt = team.propose()
    assert times(rebuilt) == {"demo/double": ("regressed", "interleaved")}, rebuilt.log
    assert "was compiled again" in rebuilt.log
    assert (rebuilt.conclusion, github.checks[-1]["conclusion"]) == ("failure", "failure")
    uploaded = [*github.blobs.values(), *team.services.caches.values()]
    assert not any(holds(blob, weights) for blob in uploaded)


@pytest.mark.exhaustive
def test_two_calls_keep_apart_and_need_no_baseline(team, github):
    """One has no baseline by choice, and the other because its lookup is refused."""
    weights = stand_ins.weights(1234.5)
    (team.origin / "ci/w.irpa").write_bytes(weights)
    team.add(
        workflow(
            red=call(name="a", suites="ci/wrong.yaml", baseline="none"),
            green=call(name="a-b", suites="ci/suite.yaml"),
        )
        | {
            "ci/wrong.yaml": f"name: wrong\ncases:\n{WEIGHTED % 'w.irpa'}",
            "ci/weighted.mlir": stand_ins.WEIGHTED,
        }
    )
    team.push(workflow=None)
    github.refuse_for_an_hour("/compare/")
    run = team.propose()
    checks = {check["name"]: check["conclusion"] for check in github.checks}
    assert checks == {"iree-ci (a)": "failure", "iree-ci (a-b)": "success"}, run.log
    assert len(github.comments) == 2
    red, green = run.results("iree-ci-results-a"), run.results("iree-ci-results-a-b")
    assert [(case["id"], case["cause"]) for case in red["cases"]] == [
        ("wrong/weighted", "mismatch")
    ]
    assert [case["outcome"] for case in green["cases"]] == ["pass"]
    assert "rate limit" in str(green["notices"])
    assert any(name.endswith("weighted.mlir") for name in run.files("iree-ci-results-a"))
    assert not any(holds(blob, weights) for blob in github.blobs.values())


@pytest.mark.exhaustive
def test_a_fork_stays_on_hosted_runners_and_gets_its_comment(team, github, monkeypatch):
    Hip(monkeypatch, "XX")
    inputs = {"skus": "mi300x sm_80", "compile_runner": "self-hosted", "suites": "ci/suite.yaml"}
    setup = f'echo "ROCM_PATH={install_simulator().parents[1]}" >> "$GITHUB_ENV"'
    inputs |= {"simulate": "forks", "setup": setup}
    team.add(workflow(suites=call(**inputs)) | own_workflow("comment.yml"))
    team.push(workflow=None)
    run = team.propose("eve/kernels")
    assert (run.conclusion, github.writes) == ("success", []), run.log
    assert set(run.runners.values()) == {"ubuntu-latest"}
    outcomes = {case["sku"]: case["outcome"] for case in run.results()["cases"]}
    assert outcomes == {"mi300x": "pass", "sm_80": "unchecked"}
    poster = team.run("workflow_run", {"workflow_run": run.record}, team.main, "comment.yml")
    assert poster.conclusion == "success", poster.log
    assert "simulated" in github.comments[0]["body"].lower()
    assert (github.checks[0]["head_sha"], github.checks[0]["conclusion"]) == (team.head, "success")


@pytest.mark.exhaustive
def test_a_fork_gets_a_gpu_for_the_approved_commit_alone(team, github, monkeypatch):
    plug_in_mi300x(monkeypatch)
    team.give_workspaces_to_another_user()
    github.add_environment("gpus", reviewers=["ada"])
    inputs = {"skus": "mi300x", "compile_runner": "self-hosted", "suites": "ci/suite.yaml"}
    team.add(workflow(suites=call(fork_environment="gpus", baseline="none", **inputs)))
    team.push(workflow=None)
    approved = team.propose("eve/kernels", approved_in="gpus")
    assert (approved.conclusion, github.writes) == ("success", []), approved.log
    own_runners = {job for job, label in approved.runners.items() if label != "ubuntu-latest"}
    assert own_runners == {"Run mi300x-1-of-1"}
    assert [case["outcome"] for case in approved.results()["cases"]] == ["pass"]

    later = team.propose("eve/kernels")
    assert later.conclusion == "failure"
    assert "No reviewer has approved this run" in later.log
    assert set(later.runners.values()) == {"ubuntu-latest"}, later.log


@pytest.mark.exhaustive
def test_a_bad_suite_turns_the_merge_queues_check_red(team, github):
    team.add(workflow(suites=call(suites="ci/suite.yaml")))
    team.push(workflow=None)
    team.add({"ci/suite.yaml": "name: demo\ncases: 7\n"})
    run = team.enqueue()
    assert run.errors[0]["file"] == "ci/suite.yaml", run.log
    (check,) = github.checks
    assert (check["head_sha"], check["conclusion"]) == (team.head, "failure")
    assert "No results" in check["output"]["summary"]


@pytest.mark.exhaustive
def test_the_nightly_records_history_in_a_workspace_that_another_user_owns(team):
    team.give_workspaces_to_another_user()
    team.add(own_workflow("nightly.yml"))
    team.variables["IREE_CI_NIGHTLY_SUITES"] = "ci/suite.yaml"
    team.variables["IREE_CI_NIGHTLY_TOOLCHAIN"] = sys.prefix
    night = team.push("nightly.yml", "schedule")
    assert night.conclusion == "success", night.log
    assert "cpu" in team.git("ls-tree", "-r", "--name-only", "iree-ci-history")


def examples():
    text = (PROJECT / "docs/github.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    return [block.replace("OWNER/iree-ci", TOOLS).replace("COMMIT", "main") for block in blocks]


def test_the_shortest_workflow_in_the_docs_on_a_self_hosted_runner(team, github):
    team.give_workspaces_to_another_user()
    team.add({".github/workflows/iree.yml": examples()[0].replace("ubuntu-latest", "self-hosted")})
    base = team.push()
    assert base.conclusion == "success", base.log
    team.add({"ci/double.mlir": model(1.25)})
    run = team.propose()
    assert run.conclusion == "failure", run.log
    assert times(run) == {"demo/double": ("regressed", "interleaved")}
    assert len(github.comments) == 1

    write_suite(team.origin / "ci", "arith.mulf")
    queued = team.enqueue()
    assert (github.checks[-1]["head_sha"], github.checks[-1]["conclusion"]) == (
        team.head,
        "failure",
    )
    shutil.rmtree(team.origin)
    again = iree_ci("repro", queued.record["html_url"], "--out", "again")
    assert (again.code, again.case["cause"]) == (1, "mismatch")


@pytest.mark.exhaustive
def test_an_iree_from_an_earlier_job_is_tested_and_its_failure_triaged(team, github):
    tree = build_tree("crashing", iree_compile=on_models("kill -SEGV $$"))
    tools = {name: (tree / "tools" / name).resolve() for name in IREE_TOOLS}
    build = "mkdir -p build/tools; " + "; ".join(
        f"""printf '#!/bin/sh\\nexec {path} "$@"' > build/tools/{name}"""
        for name, path in tools.items()
    )
    text = with_tools(examples()[2]) + "      triage-minutes: 10\n"
    team.add({".github/workflows/iree.yml": f"name: IREE\non: pull_request\n{text}"})
    team.add({"build.sh": f"{build}; chmod +x build/tools/*"})
    write_suite(team.origin / "ci")
    team.push(workflow=None)
    run = team.propose()
    assert run.conclusion == "failure", run.log
    assert run.results()["run"]["toolchain"]["origin"] == f"{run.record['html_url']}#iree"
    body = github.comments[0]["body"]
    assert "Bug report: `triage/cpu-1-of-1/issue.md`" in body, run.log
    assert "triage/cpu-1-of-1/issue.md" in run.files("iree-ci-results")
