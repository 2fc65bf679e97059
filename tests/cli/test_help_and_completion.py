"""What the commands offer, in --help and to a shell, and what they load to start."""

import os
import subprocess
import sys

import click
import pytest

from ci_tools.cli.main import cli
from ci_tools.model.case import STAGES
from tests.support.cli import IREE_CI


def output_of(*argv, **more):
    return subprocess.run(argv, capture_output=True, text=True, check=True, **more).stdout


def test_bisect_offers_every_stage():
    options = cli.get_command(click.Context(cli), "bisect").params
    assert (
        tuple(next(option for option in options if option.name == "stage").type.choices) == STAGES
    )


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from ci_tools.cli.main import invoke; invoke(['--help']); print(*sys.modules)"
    )
    loaded = {
        name.partition(".")[0]
        for name in output_of(sys.executable, "-c", script).splitlines()[-1].split()
    }
    heavy = {"numpy", "iree", "urllib3", "rich", "yaml", "msgspec", "tomllib", "hashlib"}
    assert "click" in loaded and not loaded & heavy


def test_run_loads_only_on_use_what_few_runs_need():
    script = "import sys, ci_tools.github.step, ci_tools.run.runner, ci_tools.cli.request; print(*sys.modules)"
    loaded = set(output_of(sys.executable, "-c", script).split())
    rare = ("regression", "debug", "judge.evaluator", "suites.iree_test_suites")
    assert "ci_tools.run.runner" in loaded and not loaded & {f"ci_tools.{name}" for name in rare}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bu", "bundle"),
        ("run --compile-o", "--compile-only"),
        ("run punet-m", "punet-mini"),
        ("run --sku mi325", "mi325x"),
    ],
)
def test_shell_completion(typed, offered):
    asked = {"COMP_WORDS": f"iree-ci {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert (
        output_of(IREE_CI, env=os.environ | asked | {"_IREE_CI_COMPLETE": "bash_complete"})
        == f"plain,{offered}\n"
    )
