"""A cancelled scope stops its own work, and nothing that comes after it."""

import pytest

from ci_tools.run.schedule import execute
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError
from ci_tools.util.process import run_process
from ci_tools.util.workers import Workers
from tests.support.cli import iree_ci, write


def test_a_deadline_kills_the_children_of_its_threads_and_the_program_goes_on():
    with cancel.move_on_after(0.05), Workers(1) as pool:
        pool.submit(run_process, ["sleep", "600"], timeout=600).result()
        pytest.fail("the child was not cut off")
    assert run_process(["true"], timeout=60).ok


def test_an_interrupt_during_a_cut_off_is_not_lost():
    with cancel.scope() as run, pytest.raises(CancelledError), cancel.move_on_after(0):
        run.cancel()
        cancel.sleep(600)


def test_a_run_that_raises_does_not_cancel_the_next(monkeypatch):
    def broken_listener(_):
        raise OSError("the terminal is gone")

    write("m.mlir", "func.func @f() { return }")
    write("s.yaml", "cases: [{id: a, source: m.mlir}]")
    with monkeypatch.context() as patch:
        patch.setattr(
            "ci_tools.run.runner.execute",
            lambda plans, pipeline, *_, **__: execute(plans, pipeline, broken_listener),
        )
        assert "the terminal is gone" in iree_ci("run", "s.yaml", "--compile-only").text
    assert iree_ci("run", "s.yaml", "--compile-only").code == 0
