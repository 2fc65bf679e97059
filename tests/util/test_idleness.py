import sys

from ci_tools.util import process
from ci_tools.util.process import run_process


def test_only_a_process_group_that_uses_no_processor_is_ended(monkeypatch):
    monkeypatch.setattr(process, "_LOOK_EVERY_SECONDS", 0.05)
    spin = "import time\nwhile time.process_time() < 0.8: pass"
    busy = run_process(
        ["sh", "-c", '"$@"; echo done', "-", sys.executable, "-c", spin], timeout=600, most_idle=0.3
    )
    assert (busy.ok, busy.stdout) == (True, "done\n")
    asleep = run_process(["sh", "-c", "sleep 30; echo done"], timeout=600, most_idle=0.3)
    assert (asleep.timed_out, asleep.stdout) == (True, "")
