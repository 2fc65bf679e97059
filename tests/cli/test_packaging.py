import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import IREE_CI

ROOT = Path(__file__).parents[2]


def output_of(*argv, **more):
    return subprocess.run(argv, capture_output=True, text=True, check=True, **more).stdout


@pytest.mark.network
def test_the_wheel_holds_the_suites_and_specs_and_runs_from_anywhere(tmp_path):
    # Left to itself, `build` makes one environment for the sdist and another for the wheel.
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    output_of(sys.executable, "-m", "pip", "install", "--no-compile", "--target=backend", *backend)
    build = (sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    output_of(*build, env=os.environ | {"PYTHONPATH": str(tmp_path / "backend")})
    zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).extractall("site")
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    spec = output_of(IREE_CI, "spec", "which", "punet", "--sku", "mi300x", **installed)
    assert spec.startswith(f"{tmp_path}/site/ci_tools/")
    assert "1 pass" in output_of(IREE_CI, "run", "--only", "smoke/softmax", **installed)
    assert Path("iree-ci-results/report.html").stat().st_size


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
    assert "ci_tools.run.runner" in loaded and not loaded & {f"ci_tools.{it}" for it in rare}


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
