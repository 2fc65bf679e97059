"""A watchdog process that kills our children if we are killed outright.

It reads `+PGID` and `-PGID` lines. The pipe closes when its parent dies, however that happens.
"""

import os
import signal
import sys
from contextlib import suppress

QUIT = b"quit\n"  # it then does as if its parent had died


def kill_session(leader: int) -> None:
    """Kill the leader's group, and any group that a launcher such as mirage has split off."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                if os.getsid(pid) == leader:
                    os.kill(pid, signal.SIGKILL)


def watch() -> None:
    groups: set[int] = set()
    for line in sys.stdin.buffer:
        if line == QUIT:
            break
        (groups.add if line.startswith(b"+") else groups.discard)(int(line[1:]))
    for group in groups:
        kill_session(group)


if __name__ == "__main__":
    watch()
