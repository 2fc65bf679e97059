"""What act cannot show of the action and the workflows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ci_tools.github.job_plan import read_plan
from tests.support import tool_cache
from tests.support.cli import write
from tests.support.github import READER, sha
from tests.support.step import read_outputs
from tests.support.tool_cache import PROJECT

WORKFLOWS = PROJECT / ".github/workflows"
ACTION = PROJECT / ".github/actions/iree-ci"
JOBS = yaml.safe_load((WORKFLOWS / "suites.yml").read_text())["jobs"]


def test_inputs_are_split_and_never_run():
    def words(suites, args):
        script = f'source "{ACTION}/words.sh"; printf "<%s>" "${{words[@]}}"'
        env = os.environ | {"SUITES": suites, "ARGS": args}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True
        )
        return done.stdout.decode() or done.returncode

    assert (
        words("a\r\n'my é.yaml'\n", "-k 'x and y' $(id) *")
        == "<a><my é.yaml><-k><x and y><$(id)><*>"
    )
    assert words("a", "-k 'x") == 2


@pytest.mark.network
@pytest.mark.exhaustive
def test_the_action_installs_its_own_checkout_under_a_python_with_a_fixed_rpath(tmp_path):
    """Only the project is installed. Its dependencies are borrowed from this environment."""
    if reason := tool_cache.why_unavailable():
        pytest.skip(reason)
    python = tool_cache.add_python(tmp_path / "_tool cache", real_pip=True)
    assert subprocess.run([python, "-V"], capture_output=True).returncode == 127
    env = os.environ | {
        "GITHUB_ACTION_PATH": str(ACTION),
        "GITHUB_PATH": str(tmp_path / "path"),
        "GITHUB_OUTPUT": str(tmp_path / "outputs"),
        "RUNNER_TEMP": str(tmp_path),
        "PYTHON": str(python),
        "EXTRAS": "onnx",
    }
    subprocess.run(["bash", ACTION / "install.sh"], env=env, check=True)
    (command,) = Path((tmp_path / "path").read_text().strip()).iterdir()
    subprocess.run([command, "run", "smoke", "-k", "softmax"], check=True)
    assert list(tmp_path.glob("iree-ci.*/venv/lib/*/site-packages/ci_tools/_shipped"))
    assert Path(read_outputs("outputs")["cache-paths"].splitlines()[0]).is_dir()


def test_a_caller_grants_what_the_reusable_workflow_asks_for():
    """GitHub refuses to start the run otherwise, and actionlint does not look."""
    jobs = {path.name: yaml.safe_load(path.read_text())["jobs"] for path in WORKFLOWS.iterdir()}
    asked = {pair for job in jobs["suites.yml"].values() for pair in job["permissions"].items()}
    for caller in ("pull-request.yml", "nightly.yml"):
        assert set(jobs[caller]["suites"]["permissions"].items()) == asked


@pytest.mark.parametrize(
    ("reviewers", "reviews", "refusal"),
    [
        (["ada"], {"gpus": "approved"}, None),
        (["ada"], {"gpus": "rejected"}, "No reviewer has approved"),
        (["ada"], {"releases": "approved"}, "No reviewer has approved"),
        ([], {"gpus": "approved"}, "no required reviewers"),
        (None, {}, "Cannot read environments/gpus"),
    ],
)
def test_only_a_required_reviewer_lets_a_fork_use_a_gpu(github, reviewers, reviews, refusal):
    github.add_environment("releases", ["ada"])
    if reviewers is not None:
        github.add_environment("gpus", reviewers)
    run = github.add_run(sha("head"), "pull_request", "eve/kernels")
    for environment, state in reviews.items():
        github.add_review(run, environment, state)
    (step,) = JOBS["approve"]["steps"]
    env = github.environment(READER) | {"ENVIRONMENT": "gpus", "GITHUB_RUN_ID": str(run["id"])}
    command = [sys.executable, "-I", "-c", step["run"]]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == (1 if refusal else 0), done.stderr
    assert (refusal or "") in done.stderr


@pytest.mark.parametrize(("is_fork", "mode"), [("yes", "simulate"), ("", "bundle")])
def test_the_simulators_options_may_wait_for_a_fork(is_fork, mode):
    Path(".iree-ci").symlink_to(PROJECT)
    (step,) = (step for step in JOBS["plan"]["steps"] if step.get("id") == "plan")
    given = {"SKUS": "mi300x", "SIMULATE": "forks", "IS_FORK": is_fork, "BASELINE": "none"}
    given |= {"ARGS": "--check-races --simulation-limit 5 --min-effect 5", "RUNNER_TEMP": "."}
    env = os.environ | dict.fromkeys(step["env"], "") | given
    script = step["run"].replace("exec iree-ci", f"exec {sys.executable} -m ci_tools")
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [job.mode for job in read_plan(Path("plan")).jobs] == [mode]


def test_only_the_report_can_write_and_only_the_approval_has_the_environment():
    writers = [name for name, job in JOBS.items() if "write" in job["permissions"].values()]
    assert writers == ["report"]
    assert "inputs.setup" not in str(JOBS["report"])
    assert [name for name, job in JOBS.items() if "environment" in job] == ["approve"]


def test_jobs_that_share_a_runner_share_a_container():
    """A job outside the container cannot delete what its root has left in the workspace."""
    sharing = [job for job in JOBS.values() if "compile-runner" in job["runs-on"]]
    assert [job.get("container") for job in sharing] == [JOBS["plan"]["container"]] * 3


def test_artifacts_last_for_the_30_days_in_which_a_job_can_be_run_again():
    steps = [step for job in JOBS.values() for step in job["steps"]]
    uploads = [step["with"] for step in steps if "upload-artifact" in step.get("uses", "")]
    assert min(upload.get("retention-days", 90) for upload in uploads) >= 30


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_in_the_docs_pass_actionlint():
    """Each calls a local copy of ours, so that its inputs are checked too."""
    shutil.copytree(PROJECT / ".github", ".github")
    Path(".git").mkdir()
    workflows = [path.read_text() for path in (PROJECT / "examples").glob("*.yml")]
    for page in (PROJECT / "docs").glob("*.md"):
        blocks = re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)
        workflows += [text for text in blocks if re.search(r"^jobs:", text, re.M)]
    shown = []
    for number, text in enumerate(workflows):
        trigger = "" if re.search(r"^on:", text, re.M) else "on: push\n"
        local = re.sub(r"OWNER/iree-ci/(\S+)@COMMIT", r"./\1", text)
        shown.append(str(write(f".github/workflows/shown-{number}.yml", trigger + local)))
    assert shown
    done = subprocess.run(["actionlint", *shown], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
