"""A child process has a deadline, bounded output and an allow-listed environment."""

import sys

import pytest

from ci_tools.util import process
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import run_process
from tests.support.processes import is_alive, wait_until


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


@pytest.mark.slow
def test_only_a_process_group_that_uses_no_processor_is_ended(monkeypatch):
    monkeypatch.setattr(process, "_LOOK_EVERY_SECONDS", 0.05)
    spin = "import time\nwhile time.process_time() < 0.8: pass"
    busy = run_process(
        ["sh", "-c", '"$@"; echo done', "-", sys.executable, "-c", spin], timeout=600, most_idle=0.3
    )
    assert (busy.ok, busy.stdout) == (True, "done\n")
    asleep = run_process(["sh", "-c", "sleep 30; echo done"], timeout=600, most_idle=0.3)
    assert (asleep.timed_out, asleep.stdout) == (True, "")
