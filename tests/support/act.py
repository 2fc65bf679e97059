"""Runs workflows on nektos/act, an independent runner, against the loopback GitHub."""

import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import github_actions, namespace, tool_cache
from tests.support.cli import write
from tests.support.github import READER, WRITER, serve
from tests.support.tool_cache import PROJECT

TOOLS = "team/iree-ci"  # the repository under which other projects know this one
# Bash reads this first. Each job gets an empty cache, but for the hashes of IREE's large files.
_MACHINE = """
    export IREE_CI_CACHE_DIR=$RUNNER_TEMP/cache
    if [ ! -e "$IREE_CI_CACHE_DIR" ]; then
      mkdir -p "$IREE_CI_CACHE_DIR/v1" && ln -s "{notes}" "$IREE_CI_CACHE_DIR/v1/notes"
      echo "runner: $ImageOS"
    fi
"""
_GIT_CONFIG = """
    [user]
    name = a
    email = a@b
    [uploadpack]
    allowAnySHA1InWant = true
    [protocol "file"]
    allow = always
    [url "file://{repositories}/"]
    insteadOf = {server}/
"""


def why_unavailable():
    if missing := [it for it in ("act", "git-lfs") if not shutil.which(it)]:
        return f"{missing[0]} is not installed; .ci/run installs it"
    if problem := namespace.why_unavailable():
        return f"act may run only in a network namespace, and none can be made: {problem}"
    return tool_cache.why_unavailable()


@dataclass
class WorkflowRun:
    github: object
    record: dict
    lines: list  # act's log

    @property
    def conclusion(self):
        return self.record["conclusion"]

    @property
    def log(self):
        return "\n".join(f"[{it.get('job', '').strip()}] {it['msg'].rstrip()}" for it in self.lines)

    @property
    def runners(self):
        """The last label of each job's runner, by the job's name."""
        found = re.findall(r"^\[(?:.*/)?(.*?)\] runner: (.*)", self.log, re.MULTILINE)
        return {job: label.replace("ubuntu20", "ubuntu-latest") for job, label in found}

    @property
    def errors(self):
        """The annotations that its steps made."""
        found = (it for it in self.lines if it.get("command") == "error")
        return [it["kvPairs"] | {"message": it["arg"]} for it in found]

    @property
    def artifacts(self):
        return {it["name"]: it for it in self.github.artifacts if it["run"] == self.record["id"]}

    def files(self, artifact):
        archive = zipfile.ZipFile(io.BytesIO(self.github.blobs[self.artifacts[artifact]["id"]]))
        return {name: archive.read(name) for name in archive.namelist()}

    def results(self, artifact="iree-ci-results"):
        assert artifact in self.artifacts, self.log
        return json.loads(self.files(artifact)["results.json"])


class Team:
    """A repository, its runners, and the events that start its workflows."""

    def __init__(self, github, notes, overlay=()):
        self.github, self.home = github, Path("runner").absolute()
        self.origin = self.home / "repositories" / github.repository
        self.tools = self.home / "repositories" / TOOLS
        self.services = github_actions.Services(github)
        self.server = serve(lambda *request: self.services.answer(*request))
        self.variables, self.secrets, self.head = {}, {}, None
        notes.mkdir(parents=True, exist_ok=True)
        write(self.home / "machine.sh", _MACHINE.format(notes=notes))
        config = _GIT_CONFIG.format(repositories=self.home / "repositories", server=github.url)
        write(self.home / ".gitconfig", config)
        self.actions = self.home / "actions"
        github_actions.write_actions(self.actions)
        tool_cache.add_python(self.home / ".cache/act/tool_cache", first=overlay)
        shutil.copytree(PROJECT / ".github", self.tools / ".github")
        shutil.copy(PROJECT / "pyproject.toml", self.tools)
        self.start_repository(self.tools)
        self.start_repository(self.origin)

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def git(self, *words, folder=None):
        env = os.environ | {"HOME": str(self.home)}
        command = ["git", *map(str, words)]
        return subprocess.check_output(command, cwd=folder or self.origin, env=env).decode().strip()

    def give_workspaces_to_another_user(self):
        """Make git treat each workspace as it does in a container, which act cannot start here."""
        with (self.home / "machine.sh").open("a") as script:
            script.write("export GIT_TEST_ASSUME_DIFFERENT_OWNER=1\n")
        self.git("config", "--global", "safe.directory", self.origin / ".git")  # the server's side

    def start_repository(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for words in ("init -q -b main", "add .", "commit -q --allow-empty -m Start"):
            self.git(*words.split(), folder=folder)

    def add(self, files):
        for name, text in files.items():
            write(self.origin / name, text)

    def push(self, workflow="iree.yml", event="push"):
        """Commits to main. Later commits are on the pull request's branch."""
        self.main = self.github.branches["main"] = self.commit()
        self.git("checkout", "-q", "-B", "change")
        return workflow and self.run(event, {"before": "0" * 40}, self.main, workflow)

    def propose(self, fork=None, approved_in=None):
        """act never waits for a review, so an approval is on record from the start."""
        self.head = self.commit()
        merge = self.git("commit-tree", "HEAD^{tree}", "-p", "main", "-p", "HEAD", "-m", "Merge")
        self.github.parents[merge] = [self.main, self.head]
        pull = self.github.add_pull(5, self.head, fork, base=self.main)
        event = {"number": 5, "pull_request": pull}
        return self.run("pull_request", event, merge, approved_in=approved_in)

    def enqueue(self):
        self.head = self.commit()
        group = {"head_sha": self.head, "base_sha": self.main}
        return self.run("merge_group", {"merge_group": group}, self.head)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        commit, *parents = self.git("log", "-1", "--format=%H %P").split()
        self.github.parents[commit] = parents
        for name in self.git("ls-files").splitlines():
            if (self.origin / name).is_file():
                self.github.files[commit, name] = (self.origin / name).read_bytes()
        return commit

    def run(self, name, event, commit, workflow="iree.yml", approved_in=None):
        github, pull = self.github, event.get("pull_request")
        source = pull["head"]["repo"]["full_name"] if pull else github.repository
        head, branch = (pull["head"]["sha"], "change") if pull else (commit, "main")
        path = f".github/workflows/{workflow}"
        record = github.add_run(head, name, source, branch, conclusion=None, path=path)
        if approved_in:
            github.add_review(record, approved_in)
        event = event | {"repository": {"default_branch": "main"}}
        env = github.environment() | {
            "GITHUB_RUN_ID": record["id"],
            "GITHUB_REF": "refs/pull/5/merge" if pull else "refs/heads/main",
            "SHA_REF": commit,
            "ACTIONS_RESULTS_URL": f"http://127.0.0.1:{self.server.server_port}",
            "BASH_ENV": self.home / "machine.sh",
        }
        del env["GITHUB_TOKEN"]  # a step has it only if its YAML passes it
        secrets = {"GITHUB_TOKEN": WRITER} | self.secrets
        options = {
            "--env": env,
            "--var": self.variables,
            "--secret": secrets if source == github.repository else {"GITHUB_TOKEN": READER},
            "--platform": dict.fromkeys(("ubuntu-latest", "self-hosted"), "-self-hosted"),
            "--local-repository": {f"{TOOLS}@main": self.tools} | self._pinned_actions(),
        }
        command = ["act", name, "--workflows", path, "--json", "--no-skip-checkout", "--rm"]
        command += ["--eventpath", write(self.home / "event.json", json.dumps(event))]
        command += ["--container-daemon-socket", "-", "--no-cache-server", "--action-offline-mode"]
        command += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
        for flag, values in options.items():
            command += [f"{flag}={key}={value}" for key, value in values.items()]
        done = namespace.run_isolated(
            command, [*github.servers, self.server], cwd=self.origin, env=self._environment()
        )
        record["conclusion"] = "failure" if done.returncode else "success"
        lines = [
            json.loads(line) if line.startswith("{") else {"msg": line}
            for line in done.stdout.splitlines()
        ]
        run = WorkflowRun(github, record, lines)
        write(f"{name}-{record['id']}.log", run.log)
        assert "This is a bug in iree-ci" not in run.log, run.log
        return run

    def _pinned_actions(self):
        texts = "".join(path.read_text() for path in (PROJECT / ".github").rglob("*.yml"))
        pins = re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w+)", texts)
        return {f"actions/{name}@{pin}": self.actions / name for name, pin in pins}

    def _environment(self):
        """No iree-ci is on the PATH, until the action puts it there."""
        folders = [it for it in os.get_exec_path() if not Path(it, "iree-ci").exists()]
        wanted = ("IREE_CI_LEASE_DIR", "IREE_HIP_DYLIB_PATH", "CUDA_VISIBLE_DEVICES", "LANG")
        return {name: os.environ[name] for name in wanted if name in os.environ} | {
            "PATH": os.pathsep.join(folders),
            "HOME": str(self.home),
            "ACT_DISABLE_VERSION_CHECK": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
