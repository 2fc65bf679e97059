"""Runs triage, and then the commands of its report."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from ci_tools.debug.triage.reduce import Reducer
from ci_tools.model.options import RunOptions
from ci_tools.run.config import open_config
from ci_tools.util import cancel
from tests.support.cli import iree_ci, write

CASES = Path(__file__).parents[1] / "data/cases"


def suite(source, **fields):
    write("model.mlir", source)
    case = {"id": "it", "source": "model.mlir", **fields}
    return write("suite.yaml", json.dumps({"name": "demo", "cases": [case]}))


def triage(*arguments, code=1):
    done = iree_ci("triage", *arguments, "--out", "out", "--json")
    assert done.code == code, done.text
    assert done.json == json.loads(Path("out/triage.json").read_text())
    if done.json["reproducer"]:
        assert os.environ["IREE_CI_CACHE_DIR"] not in report()
    return done.json


def report():
    return Path("out/issue.md").read_text()


def stop_reducing(monkeypatch, is_enough):
    """Ends the budget at a given program, where seconds would depend on the machine."""
    accept = Reducer._accept

    def until_enough(reducer, *arguments, **named):
        if is_enough(reducer.program):
            cancel._current.get().cancel()
        return accept(reducer, *arguments, **named)

    monkeypatch.setattr(Reducer, "_accept", until_enough)


def follow_the_report(*, own_tools=True, block=0):
    """Runs the commands of issue.md, with only IREE's tools and the system's on the path.

    The release that they would install is taken from the cache.
    """
    lines = report().split("```sh\n")[block + 1].split("```")[0].splitlines()
    release = re.search(r"venv/bin/pip .*iree-base-compiler==(\S+)", report())
    with open_config(RunOptions(toolchain=release[1] if release and own_tools else None)) as config:
        installation = config.toolchain.installation
    lines = [it for it in lines if "venv" not in it and (own_tools or not it.startswith("export"))]
    folders = [*installation.tool_folders, Path(sys.executable).parent, os.defpath]
    environment = {
        "PATH": os.pathsep.join(map(str, folders)),
        "PYTHONPATH": os.pathsep.join(map(str, installation.python_paths)),
    }
    command = ["/bin/bash", "-ec", "\n".join(lines)]
    done = subprocess.run(command, cwd="out", env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr
