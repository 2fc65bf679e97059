"""Runs workflows from their YAML. Shell steps are real; GitHub's own four actions are stood in."""

import fnmatch
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.cli import IREE_CI
from tests.support.expressions import as_text, expand, holds
from tests.support.github import READER, WRITER
from tests.support.step import read_outputs

PROJECT = Path(__file__).parents[2]
TOOLS = "team/iree-ci"  # the repository under which other projects know this one


@dataclass
class Job:
    name: str
    runner: object
    workspace: Path
    temp: Path
    env: dict
    log: str = ""
    failed: bool = False
    outputs: dict = field(default_factory=dict)


class WorkflowRun:
    """One run, on the commit `sha` of the git repository `origin`."""

    def __init__(self, github, origin, name, event, sha, *, variables=None, **run):
        self.github, self.origin, self.jobs = github, origin, []
        pull = event.get("pull_request")
        source = pull["head"]["repo"]["full_name"] if pull else github.repository
        head = (pull["head"]["sha"], pull["head"]["ref"]) if pull else (sha, "main")
        self.record = github.add_run(head[0], name, source, head[1], conclusion=None, **run)
        self.contexts = {
            "github": {
                "event": event | {"repository": {"default_branch": "main"}},
                "event_name": name,
                "sha": sha,
                "ref_name": head[1],
                "repository": github.repository,
                "token": WRITER if source == github.repository else READER,
            },
            "vars": variables or {},
            "secrets": {},
        }

    @property
    def log(self):
        return "\n".join(f"== {job.name}\n{job.log}" for job in self.jobs)

    def start(self, workflow):
        passed = self._workflow(yaml.safe_load(Path(workflow).read_text()), {})
        self.record["conclusion"] = "success" if passed else "failure"
        return self

    def _workflow(self, workflow, inputs):
        needs = {}
        for name, job in workflow["jobs"].items():
            wanted = job.get("needs", [])
            mine = {it: needs[it] for it in ([wanted] if isinstance(wanted, str) else wanted)}
            contexts = self.contexts | {"inputs": inputs, "needs": mine}
            succeeded = all(it["result"] == "success" for it in mine.values())
            outputs = {}
            if not holds(job.get("if"), contexts, succeeded=succeeded):
                needs[name] = {"result": "skipped"}
                continue
            if "uses" in job:
                called = yaml.safe_load((PROJECT / job["uses"]).read_text())
                declared = called[True]["workflow_call"]["inputs"]  # YAML reads `on` as true
                passed = self._workflow(called, _inputs(declared, expand(job["with"], contexts)))
            else:
                matrix = expand(job.get("strategy", {}).get("matrix", {"include": [{}]}), contexts)
                jobs = [
                    self._job(job, workflow, contexts | {"matrix": entry})
                    for entry in matrix["include"]
                ]
                passed, outputs = not any(it.failed for it in jobs), jobs[-1].outputs
            needs[name] = {"result": "success" if passed else "failure", "outputs": outputs}
        return all(it["result"] != "failure" for it in needs.values())

    def _job(self, spec, workflow, contexts):
        runner = expand(spec["runs-on"], contexts)
        # As on GitHub, hosted runners share a workspace path, and a self-hosted one has its own.
        machine = self.origin.parent / ("hosted runner" if "ubuntu-latest" in runner else "own")
        shutil.rmtree(machine, ignore_errors=True)
        workspace, temp = machine / "work", machine / "temp"
        for folder in (workspace, temp):
            folder.mkdir(parents=True)
        about = contexts["github"]
        (temp / "event.json").write_text(json.dumps(about["event"]))
        env = os.environ | self.github.environment()
        del env["GITHUB_TOKEN"]  # a step has it only if its YAML passes it
        env |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": about["event_name"],
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_RUN_ID": str(self.record["id"]),
            "GITHUB_SHA": about["sha"],
            "GITHUB_WORKSPACE": str(workspace),
            "RUNNER_TEMP": str(temp),
        }
        env |= _texts(workflow.get("env", {}) | spec.get("env", {}), contexts)
        job = Job(expand(spec.get("name", "job"), contexts), runner, workspace, temp, env)
        self.jobs.append(job)
        contexts = contexts | {"runner": {"temp": str(temp)}}
        job.failed, job.outputs = self._steps(job, spec["steps"], contexts, spec.get("outputs", {}))
        return job

    def _steps(self, job, steps, contexts, outputs, action=None):
        contexts, failed = contexts | {"steps": {}}, False
        for step in steps:
            state = {"outcome": "skipped"}
            if holds(step.get("if"), contexts, succeeded=not failed):
                if "run" in step:
                    passed, given = self._shell(job, step, contexts, action)
                else:
                    passed, given = self._uses(job, step, contexts)
                failed |= not passed
                state = {"outcome": "success" if passed else "failure", "outputs": given}
            contexts["steps"][step.get("id")] = state
        return failed, _texts(outputs, contexts)

    def _shell(self, job, step, contexts, action):
        assert "${{" not in step["run"], "inputs must reach a shell through its environment"
        if "install.sh" in step["run"]:  # it has a test of its own
            job.env["PATH"] = f"{IREE_CI.parent}:{job.env['PATH']}"
            return True, {}
        folder = Path(tempfile.mkdtemp(dir=job.temp))
        files = {name: folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        files["GITHUB_OUTPUT"].touch()
        env = job.env | _texts(step.get("env", {}), contexts) | files
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=job.workspace,
            env=env | ({"GITHUB_ACTION_PATH": action} if action else {}),
            capture_output=True,
            text=True,
        )
        job.log += done.stdout + done.stderr
        assert done.returncode != 5, job.log
        return done.returncode == 0, read_outputs(files["GITHUB_OUTPUT"])

    def _uses(self, job, step, contexts):
        name, given = step["uses"].partition("@")[0], _texts(step.get("with", {}), contexts)
        if name.startswith("actions/"):
            return getattr(self, name.replace("actions/", "_").replace("-", "_"))(job, given)
        folder = job.workspace / name if name[0] == "." else PROJECT / name[len(TOOLS) + 1 :]
        action = yaml.safe_load((folder / "action.yml").read_text())
        inner = contexts | {"inputs": _texts(_inputs(action["inputs"], given), contexts)}
        outputs = {key: it["value"] for key, it in action["outputs"].items()}
        failed, outputs = self._steps(job, action["runs"]["steps"], inner, outputs, folder)
        return not failed, outputs

    def _setup_python(self, job, given):
        return True, {"python-path": sys.executable}

    def _checkout(self, job, given):
        folder = job.workspace / given.get("path", "")
        subprocess.run(["git", "clone", "-q", self.origin, folder], check=True)
        commit = given.get("ref", job.env["GITHUB_SHA"])
        subprocess.run(["git", "checkout", "-q", commit], cwd=folder, check=True)
        return True, {}

    def _upload_artifact(self, job, given):
        if (path := job.workspace / given["path"]).exists():
            self.github.add_artifact(self.record, given["name"], path)
        return True, {}

    def _download_artifact(self, job, given):
        found = [
            artifact
            for artifact in self.github.artifacts
            if artifact["run"] == self.record["id"]
            and fnmatch.fnmatch(artifact["name"], given.get("name") or given["pattern"])
        ]
        for artifact in found:
            folder = Path(given["path"], artifact["name"] if len(found) > 1 else "")
            zipfile.ZipFile(io.BytesIO(self.github.blobs[artifact["id"]])).extractall(folder)
        return bool(found) or "pattern" in given, {}


def _inputs(declared, given):
    assert given.keys() <= declared.keys()
    return {name: given[name] if name in given else it["default"] for name, it in declared.items()}


def _texts(values, contexts):
    return {key: as_text(value) for key, value in expand(values, contexts).items()}
