"""Every test here talks to the loopback GitHub, and to no other."""

import json
from types import SimpleNamespace

import pytest

from ci_tools.toolchain.github_api import client
from tests.support.github import FakeGitHub


@pytest.fixture(autouse=True)
def github(_isolated, monkeypatch):
    fake = FakeGitHub()
    for name, value in fake.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("IREE_CI_NIGHTLIES_URL", f"{fake.url}/no-nightlies")
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(client, "WRITE_GAP_SECONDS", 0)
    yield fake
    fake.close()


@pytest.fixture
def step(_isolated, tmp_path, monkeypatch):
    """Makes the test a step of a workflow."""
    files = SimpleNamespace(summary=tmp_path / "step-summary", outputs=tmp_path / "step-outputs")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(files.summary))
    monkeypatch.setenv("GITHUB_OUTPUT", str(files.outputs))
    return files


@pytest.fixture
def set_event(tmp_path, monkeypatch):
    def set_to(**payload):
        (tmp_path / "event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))

    return set_to
