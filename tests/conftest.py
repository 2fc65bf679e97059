"""Every test starts in an empty folder, with a cache that the whole test run shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.server import FileServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")

_HIDDEN = (
    "GITHUB_",
    "GH_",
    "RUNNER_",
    "ACTIONS_",
    "IREE_TEST_",
    "ROCM_CHIP",
    "BACKEND",
    "SKU",
    "JOB_SUMMARY",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that download and exhaustive ones are slow too, so `-m "not slow"` leaves them out."""
    for item in items:
        if item.get_closest_marker("network") or item.get_closest_marker("exhaustive"):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """IREE_CI_TEST_CACHE keeps it between test runs, which saves installing old releases."""
    base = tmp_path_factory.getbasetemp()
    common = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return Path(os.environ.get("IREE_CI_TEST_CACHE") or common / "cache")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, shared_cache):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(_HIDDEN)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("IREE_CI_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("IREE_CI_LEASE_DIR", str(tmp_path / "leases"))
    # The tests expect the CPU, even on a machine that has GPUs.
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for tests about what is cached."""
    monkeypatch.setenv("IREE_CI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server():
    host = FileServer()
    yield host
    host.close()


def _public_folder(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name the folder of {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def corpus():
    return _public_folder("IREE_CI_CORPUS", "IREE's public suite files")


@pytest.fixture(scope="session")
def captures():
    return _public_folder("IREE_CI_CAPTURES", "output captured from AMD's tools")
