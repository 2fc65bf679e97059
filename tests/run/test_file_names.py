"""Paths with links, spaces and accents, and names that are not UTF-8."""

import os
from pathlib import Path

import pytest

from ci_tools.util.files import absolute
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, WRONG, suite

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", ["link/../f", "link/../ci/../f", "repo/ci/../../link/../f"])
def test_a_path_means_what_it_means_to_the_system(name):
    write("f", "beside the link")
    write("repo/f", "beside its target")
    Path("repo/ci").mkdir()
    Path("link").symlink_to("repo/ci")
    assert absolute(name).read_text() == Path(name).read_text() == "beside its target"
    assert absolute("link/./g") == Path.cwd() / "link/g"


@pytest.mark.parametrize(
    "words",
    [[f"{LATIN_1}/suite.yaml"], ["--cache-dir", LATIN_1], ["--spec-dir", LATIN_1], ["-k", LATIN_1]],
)
def test_a_name_that_results_cannot_hold_is_refused_before_any_work(words):
    suite(RIGHT, path=f"{LATIN_1}/suite.yaml")
    done = iree_ci("run", *words)
    assert done.code == 2 and "caf\\xe9" in done.stderr and not done.stdout


def test_a_variable_and_a_working_directory_need_not_be_utf8(monkeypatch, tmp_path):
    path = suite(RIGHT)
    Path(LATIN_1).mkdir()
    monkeypatch.chdir(LATIN_1)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/{LATIN_1}")
    done = iree_ci("run", path)
    assert done.code == 0 and done.results["run"]["environment"]["PATH"].endswith("/caf\\xe9")


@pytest.mark.slow
def test_paths_with_spaces_and_accents_and_ids_that_climb(tmp_path):
    path = suite(WRONG | {"id": "../../escape"}, path="mes modèles/la suite.yaml")
    done = iree_ci("run", path, "--out", "a/b/résultats", "--cache-dir", "mon caché")
    assert done.outcomes == {"demo/../../escape": "fail"} and done.case["stage"] == "compare"
    kept = tmp_path / "a/b/résultats/kept-outputs/demo"
    assert all(found.is_relative_to(kept) for found in tmp_path.rglob("*escape*"))
    assert sorted(file.name for file in path.parent.iterdir()) == [
        "broken.mlir",
        "double.mlir",
        "la suite.yaml",
    ]
