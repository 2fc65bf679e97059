import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.util import http
from ci_tools.util.archive import unpack_zip
from ci_tools.util.errors import BadFileError, InfrastructureError
from ci_tools.util.files import replacing, safe_name
from ci_tools.util.process import run_process
from tests.support.processes import is_alive, wait_until
from tests.support.server import FileServer


def shell(script, timeout=60):
    return run_process(["bash", "-c", script], timeout=timeout)


def test_a_deadline_ends_the_whole_process_group():
    finished = shell("sleep 100 & echo $!; wait", timeout=2)
    assert finished.timed_out and not finished.ok
    wait_until(lambda: not is_alive(int(finished.stdout)))


def test_a_grandchild_neither_delays_the_end_nor_survives_it():
    finished = shell("sleep 100 & echo $!")
    assert finished.ok
    wait_until(lambda: not is_alive(int(finished.stdout)))


def test_a_flood_of_output_keeps_its_two_ends():
    finished = shell("echo first; head -c 64M /dev/zero; printf 'last \\xff\\xfe'")
    assert finished.stdout.startswith("first") and finished.stdout.endswith("last \ufffd\ufffd")
    assert len(finished.stdout) < 2 << 20 and finished.was_cut and "left out" in finished.stdout


def test_tools_see_only_allowed_variables(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    monkeypatch.setenv("IREE_COMPILE_FLAGS", "--sly")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    seen = shell("env").stdout
    assert "HIP_VISIBLE_DEVICES=3" in seen and "secret" not in seen and "sly" not in seen


def test_a_missing_program_is_an_infrastructure_error():
    with pytest.raises(InfrastructureError, match="cannot start"):
        run_process(["/no/such/tool"], timeout=1)


def test_a_failed_write_keeps_the_old_file():
    Path("a").write_text("old")
    with pytest.raises(ValueError), replacing(Path("a")) as temporary:
        temporary.write_text("half")
        raise ValueError
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@given(st.text(), st.text())
def test_safe_names_stay_in_their_folder_and_apart(one, other):
    assert "/" not in safe_name(one) and safe_name(one) not in ("", ".", "..")
    assert (safe_name(one) == safe_name(other)) == (one == other)


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/absolute", "..\\out"])
def test_an_archive_cannot_write_outside_its_folder(name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("fine", "x")
        archive.writestr(zipfile.ZipInfo(name), "x")
    with pytest.raises(BadFileError, match="outside"):
        unpack_zip(Path("a.zip"), Path("in/side"), 1000)
    assert [path.name for path in Path().iterdir()] == ["a.zip"]


def test_an_archive_that_is_too_large_is_refused():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(3 << 20))
    with pytest.raises(BadFileError, match="over the limit"):
        unpack_zip(Path("a.zip"), Path("out"), 2 << 20)


def test_a_token_follows_a_redirect_only_within_its_origin(server):
    other = FileServer()
    server.faults = [
        lambda request: request.answer(302, headers={"Location": "/moved"}),
        lambda request: request.answer(302, headers={"Location": other.add("/data", "here")}),
    ]
    with http.request("GET", f"{server.url}/start", token="secret") as response:
        assert response.read(100) == b"here"
    other.close()
    sent = [headers["Authorization"] for _, headers in server.requests + other.requests]
    assert sent == ["Bearer secret", "Bearer secret", None]
