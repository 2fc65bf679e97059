"""Runs iree-ci as a user would, and reads what it wrote."""

import contextlib
import io
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from ci_tools.cli.main import invoke
from ci_tools.util.secrets import forget_secrets

IREE_CI = Path(sys.executable).with_name("iree-ci")  # for tests that need a process of its own


@dataclass
class Invocation:
    code: int
    stdout: str
    stderr: str
    out: Path  # the results folder

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def cases(self):
        return {case["id"]: case for case in self.results["cases"]}

    @property
    def case(self):
        (only,) = self.results["cases"]
        return only

    @property
    def outcomes(self):
        return {case["id"]: case["outcome"] for case in self.results["cases"]}


def iree_ci(*arguments):
    """In this process. A traceback is never the right answer, so one fails the test."""
    forget_secrets()
    words = [str(argument) for argument in arguments]
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        code = invoke(words)
    out = words[words.index("--out") + 1] if "--out" in words else "iree-ci-results"
    texts = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    done = Invocation(int(code), *texts, Path(out).absolute())
    assert done.code != 5, done.text
    return done


def start(*arguments):
    """Start iree-ci in a process of its own."""
    return subprocess.Popen(
        [IREE_CI, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def write(path, text):
    """Writes dedented text, making folders as needed."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path
