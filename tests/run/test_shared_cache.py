"""A cache that many jobs and users share, trim and damage."""

import errno
import os

import pytest

from ci_tools.toolchain.cache import store as cache_module
from ci_tools.toolchain.cache.store import Cache
from tests.support.cli import iree_ci, start, write
from tests.support.programs import DOUBLE, RIGHT, suite


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_several_jobs_on_one_cache_that_is_being_trimmed(own_cache, server, count):
    source = server.add("/double.mlir", DOUBLE)
    path = suite(
        RIGHT | {"source": source},
        {"source": source, "inputs": [{"random": "4xf32"}], "reference": "cpu"},
    )
    jobs = [start("run", path, "--out", f"out{index}") for index in range(count)]
    while any(job.poll() is None for job in jobs):
        assert iree_ci("cache", "trim", "--max-size", "0").code == 0
    for job in jobs:
        output = job.communicate()[0]
        assert job.returncode == 0 and "2 pass" in output, output
    assert iree_ci("cache", "verify").code == 0
    iree_ci("cache", "trim", "--max-size", "0")
    assert iree_ci("cache", "--json").json["bytes"] == 0 and not any(
        (own_cache / "v1/jobs").iterdir()
    )


def test_trimming_counts_and_removes_all_that_the_cache_holds(own_cache):
    with Cache(own_cache) as cache:
        cache.note("fact", 12345)
        cache.ensure("generated", "key", lambda folder: (folder / "data").write_text("x"))
    for name in ("partial/cut", "jobs/killed/scratch/half", "jobs/killed/alive", "locks/left"):
        write(own_cache / "v1" / name, "half" if "half" in name or "cut" in name else "")

    def files():
        return [path for path in own_cache.rglob("*") if path.is_file()]

    assert iree_ci("cache", "--json").json["bytes"] == sum(path.stat().st_size for path in files())
    assert "removed 4 entries" in iree_ci("cache", "trim", "--max-size", "0").stdout
    assert files() == [own_cache / "v1/locks/trim"]


@pytest.mark.slow
def test_trimming_takes_the_least_recently_used(own_cache):
    old, new = (
        suite(RIGHT | {"flags": [f"--iree-opt-level=O{level}"]}, path=f"{level}.yaml")
        for level in "01"
    )
    for path in (new, old, new):
        iree_ci("run", path)
    held = iree_ci("cache", "--json").json
    iree_ci("cache", "trim", "--max-size", held["bytes"] - held["kinds"]["notes"]["bytes"] - 1)
    assert [iree_ci("run", path).case["cached"] for path in (new, old)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["module.vmfb", "entry.json"])
def test_a_corrupted_entry_is_built_again(own_cache, victim):
    iree_ci("run", suite(RIGHT))
    (file,) = own_cache.rglob(victim)
    file.write_bytes(bytes(file.stat().st_size))
    for note in own_cache.glob("v1/notes/*"):
        note.write_bytes(b"\xff")
    case = iree_ci("run", "suite.yaml").case
    assert (case["outcome"], case["cached"]) == ("pass", False)


@pytest.mark.slow
def test_verify_finds_damage_that_kept_its_size_and_time(own_cache):
    iree_ci("run", suite(RIGHT))
    (file,) = own_cache.rglob("module.vmfb")
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [iree_ci("cache", "verify").code for _ in "12"] == [4, 0]


@pytest.mark.slow
def test_a_read_only_cache_is_still_read(own_cache, monkeypatch):
    iree_ci("run", suite(RIGHT))
    join = cache_module.Cache._join

    def refuse(cache):  # root ignores file modes
        if cache.root.parent == own_cache:
            raise OSError(errno.EROFS, "Read-only file system", str(cache.root))
        join(cache)

    monkeypatch.setattr(cache_module.Cache, "_join", refuse)
    before = sorted(own_cache.rglob("*"))
    done = iree_ci("run", suite(RIGHT, RIGHT | {"flags": ["--iree-opt-level=O1"]}))
    assert [(case["outcome"], case["cached"]) for case in done.results["cases"]] == [
        ("pass", True),
        ("pass", False),
    ]
    assert "Read-only" in done.stderr and sorted(own_cache.rglob("*")) == before


def fill(folder):
    with Cache(folder) as cache:
        cache.ensure("kind", "key", lambda entry: (entry / "file").write_text("x"))
        cache.note("fact", 1)
    return [path for path in folder.rglob("*") if path.parent.name != "locks"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_adds_to_a_cache_goes_to_its_owner(own_cache):
    own_cache.mkdir()
    os.chown(own_cache, 54321, 54321)
    assert {path.stat().st_uid for path in fill(own_cache)} == {54321}


def test_a_groups_cache_stays_open_to_the_group(own_cache):
    own_cache.mkdir()
    own_cache.chmod(0o2775)
    assert all(path.stat().st_mode & 0o020 for path in fill(own_cache) if path.is_dir())


def test_a_cache_with_a_folder_of_another_user_is_only_read(own_cache, monkeypatch):
    fill(own_cache)
    monkeypatch.setattr(os, "access", lambda path, _: path.name != "kind")  # root may write all
    with Cache(own_cache) as cache:
        assert "entries/kind" in cache.warning and cache.find("kind", "key")
        assert not cache.ensure("kind", "new", lambda _: None).folder.is_relative_to(own_cache)
