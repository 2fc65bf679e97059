"""Compile time is what the compiler spent, and not how long it waited."""

import sys

import pytest

from ci_tools.util.process import run_process
from tests.support.cli import iree_ci
from tests.support.programs import RIGHT, suite
from tests.support.records import case, record


def test_a_process_is_charged_for_its_childrens_work():
    burn = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 0.2: pass'; true"
    assert run_process(["sh", "-c", burn], timeout=60).cpu_seconds >= 0.2
    slept = run_process(["sleep", "0.3"], timeout=60)
    assert slept.cpu_seconds < slept.seconds / 2


@pytest.mark.slow
def test_a_run_records_it(own_cache):
    assert iree_ci("run", suite(RIGHT), "--compile-only").case["metrics"]["compile_cpu_seconds"] > 0


@pytest.mark.parametrize(
    ("clock", "cpu", "noticed"), [(100, 10.5, []), (10, 30, ["compile_cpu_seconds"])]
)
def test_only_more_cpu_time_is_noticed(clock, cpu, noticed):
    base = record("base", case(compile_seconds=10, compile_cpu_seconds=10))
    head = record("head", case(compile_seconds=clock, compile_cpu_seconds=cpu))
    changes = iree_ci("report", head, "--baseline", base).case["versus"].get("changes", [])
    assert [change["metric"] for change in changes] == noticed
