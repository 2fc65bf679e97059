"""The built wheel works away from a checkout."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import IREE_CI, write
from tests.support.programs import DOUBLE

ROOT = Path(__file__).parents[2]
OWN_TEST = """
from ci_tools import api

def test_own():
    assert api.__file__.startswith("{site}")
    api.check("double.mlir", inputs=["4xf32=1 2 3 4"])
"""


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

    # pytest finds the plug-in by the wheel's entry point.
    write("user/test_own.py", OWN_TEST.format(site=tmp_path / "site"))
    write("user/double.mlir", DOUBLE)
    words = ("-m", "pytest", "--iree-suite", "smoke", "-k", "softmax or own", "--assert=plain")
    assert "2 passed" in output_of(sys.executable, *words, cwd="user", **installed)
