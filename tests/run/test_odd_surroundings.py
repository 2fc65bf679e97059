"""Links, names that are not UTF-8, other users, and limits on threads and cases."""

import os
import threading
from pathlib import Path

import pytest

from ci_tools.run.pipeline import Pipeline
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util import limits
from ci_tools.util.files import absolute
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write
from tests.support.programs import DOUBLE, RIGHT, suite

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


def fill(folder):
    with Cache(folder) as cache:
        cache.ensure("kind", "key", lambda entry: (entry / "file").write_text("x"))
        cache.note("fact", 1)
    return [it for it in folder.rglob("*") if it.parent.name != "locks"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_adds_to_a_cache_goes_to_its_owner(own_cache):
    own_cache.mkdir()
    os.chown(own_cache, 54321, 54321)
    assert {it.stat().st_uid for it in fill(own_cache)} == {54321}


def test_a_groups_cache_stays_open_to_the_group(own_cache):
    own_cache.mkdir()
    own_cache.chmod(0o2775)
    assert all(it.stat().st_mode & 0o020 for it in fill(own_cache) if it.is_dir())


def test_a_cache_with_a_folder_of_another_user_is_only_read(own_cache, monkeypatch):
    fill(own_cache)
    monkeypatch.setattr(os, "access", lambda path, _: path.name != "kind")  # root may write all
    with Cache(own_cache) as cache:
        assert "entries/kind" in cache.warning and cache.find("kind", "key")
        assert not cache.ensure("kind", "new", lambda _: None).folder.is_relative_to(own_cache)


@pytest.mark.parametrize("threads", [0, 1])
def test_a_run_makes_do_with_the_threads_that_it_gets(monkeypatch, threads):
    write("mirror/m.mlir", DOUBLE)
    path = suite(RIGHT, RIGHT | {"source": "https://example.invalid/m.mlir"})
    start, left = threading.Thread.start, [None] * threads

    def limited(thread):
        if not left:
            raise RuntimeError("can't start new thread")
        left.pop()
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    done = iree_ci("run", path, "--offline", "--mirror", "https://example.invalid/=mirror")
    assert list(done.outcomes.values()) == ["pass", "pass"]


def test_too_many_cases_are_refused_before_any_is_loaded(monkeypatch):
    monkeypatch.setattr(limits, "CASES", 2)
    assert "over 2 cases" in iree_ci("list", suite({"no": "such key"}, RIGHT, RIGHT)).stderr


def test_a_flag_file_may_quote_and_space_its_values_as_the_tool_allows():
    flags = make.onnx_case("case")
    lines = (line.partition("=") for line in flags.read_text().splitlines())
    flags.write_text("".join(f'{name} = "{value}"\n' for name, _, value in lines if value))
    assert iree_ci("run", "onnx_ops").case["outcome"] == "pass"


def test_a_stage_that_raises_costs_its_case_and_does_not_hang_the_run(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Pipeline, "check", exhausted)
    case = iree_ci("run", suite(RIGHT)).case
    assert (case["outcome"], case["cause"]) == ("error", "memory")
