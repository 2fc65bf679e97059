"""The one place that starts processes: no shell, own group, a deadline and bounded output."""

import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ci_tools.util import cancel, limits, reaper
from ci_tools.util.environment import tool_environment
from ci_tools.util.errors import UndiagnosedError
from ci_tools.util.text import strip_ansi

_LOOK_EVERY_SECONDS = 1.0
# Places in /proc/PID/stat, counted from the field after the command's name.
_STATE, _GROUP, _TIMES = 0, 2, slice(11, 15)
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Finished:
    """How a process ended, and what it printed."""

    code: int
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False
    cpu_seconds: float | None = None  # its own, and that of the children that it waited for
    was_cut: bool = False  # whether the middle of its output is missing

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out

    @property
    def output(self) -> str:
        return "\n".join(text for text in (self.stderr.strip(), self.stdout.strip()) if text)

    @property
    def last_line(self) -> str:
        """Return the last line, which is where Python puts the message of an exception."""
        return self.output.rpartition("\n")[2]

    @property
    def signal_name(self) -> str | None:
        """Return the signal that ended it, also as a wrapping shell reports one."""
        number = -self.code if self.code < 0 else self.code - 128
        return signal.Signals(number).name if 0 < number < 32 else None


def run_process(
    argv: Sequence[str | Path],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    most_output: int = limits.TOOL_OUTPUT_BYTES,
    most_idle: float | None = None,
) -> Finished:
    """Run a command to its end or its deadline, and leave nothing of its group behind.

    With `most_idle`, it also times out once it has used no processor for that many seconds.
    """
    cancel.check()
    started = time.monotonic()
    child = _start_child(tuple(map(str, argv)), cwd, env)
    captures = (_Capture(most_output), _Capture(most_output))
    watch = _IdleWatch(child.pid, most_idle) if most_idle else None
    try:
        in_time = _pump(child, *captures, started + timeout, watch=watch)
    finally:
        _end_child(child)
    stdout, stderr = (capture.text() for capture in captures)
    code = -signal.SIGKILL if child.returncode is None else child.returncode
    seconds = time.monotonic() - started
    was_cut = any(capture.dropped for capture in captures)
    return Finished(code, stdout, stderr, seconds, not in_time, child.cpu_seconds, was_cut)


class WorkerProcess:
    """A child process that stays, and answers one line with another.

    As with `run_process`, each answer has a deadline and bounded output, and can be cancelled.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], mark: str) -> None:
        """Start it. An answer is the rest of the line after `mark`, on standard output."""
        self._mark = mark.encode()
        # Like the other tools it runs in a scratch folder, for what a wrapper leaves behind.
        self._folder = tempfile.TemporaryDirectory(prefix="iree-ci-", ignore_cleanup_errors=True)
        self._child = _start_child(argv, Path(self._folder.name), env, talks=True)
        self.is_open = True

    @property
    def is_alive(self) -> bool:
        return self.is_open and self._child.poll() is None

    def ask(self, line: bytes, timeout: float) -> tuple[bytes | None, Finished]:
        """Return the answer, and what else was printed. With no answer, the process is ended."""
        started = time.monotonic()
        answer, errors = _Answer(self._mark), _Capture(limits.TOOL_OUTPUT_BYTES)
        try:
            in_time = _pump(self._child, answer, errors, started + timeout, unsent=line)
        except BaseException:
            self.close()
            raise
        code, timed_out = 0, False
        if answer.line is None:
            self.close()
            answer.printed.add(answer.pending.partition(self._mark)[0])
            code, timed_out = self._child.returncode or 0, not in_time
        printed, seconds = answer.printed.text(), time.monotonic() - started
        was_cut = bool(answer.printed.dropped or errors.dropped)
        finished = Finished(code, printed, errors.text(), seconds, timed_out, was_cut=was_cut)
        return answer.line, finished

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            _end_child(self._child)
            self._folder.cleanup()


def _start_child(
    command: Sequence[str], cwd: Path | None, env: Mapping[str, str] | None, *, talks: bool = False
) -> "_Child":
    """Start it in a process group of its own. The caller serves its pipes, and ends it."""
    _REAPER.start()
    try:
        child = _Child(
            command,
            cwd=cwd,
            env=tool_environment() if env is None else env,
            stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
    except OSError as error:
        problem = f"cannot start {command[0]}: {error.strerror}"
        raise UndiagnosedError(problem, "`iree-ci doctor` checks the tools.") from error
    _REAPER.tell("+", child.pid)
    return child


class _Child(subprocess.Popen[bytes]):
    """Also learns what the process cost, which only the call that reaps it is told."""

    cpu_seconds: float | None = None

    def poll(self) -> int | None:
        if self.returncode is not None:
            return self.returncode
        try:
            pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        except ChildProcessError:  # SIGCHLD is ignored, so the kernel has reaped it
            return super().poll()
        if pid:
            self.returncode = os.waitstatus_to_exitcode(status)
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
        return self.returncode


class _IdleWatch:
    """Watches a process group. Without /proc, it never finds one idle."""

    def __init__(self, group: int, seconds: float) -> None:
        self._group, self._seconds = str(group), seconds
        self._looked = self._last_busy = time.monotonic()
        self._ticks: int | None = None

    def is_idle(self) -> bool:
        """Return whether the group has only slept for that long. Cheap to ask often."""
        now = time.monotonic()
        if now - self._looked < _LOOK_EVERY_SECONDS:
            return False
        before, self._ticks, self._looked = self._ticks, self._ticks_if_asleep(), now
        if self._ticks is None or self._ticks != before:
            self._last_busy = now
        return now - self._last_busy >= self._seconds

    def _ticks_if_asleep(self) -> int | None:
        members = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, IndexError):  # it has just ended
                fields = path.read_text(errors="replace").rpartition(")")[2].split()
                if fields[_GROUP] == self._group:
                    members.append(fields)
        if not members or any(fields[_STATE] not in "SZ" for fields in members):
            return None
        return sum(int(ticks) for fields in members for ticks in fields[_TIMES])


class _Capture:
    """The start and the end of a stream of any length."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._data = bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > 3 * self._half:
            self.dropped += len(self._data) - 2 * self._half
            del self._data[self._half : -self._half]

    def text(self) -> str:
        if self.dropped:
            self._data[self._half : self._half] = b"\n[%d bytes left out]\n" % self.dropped
        return strip_ansi(self._data.decode(errors="replace"))


class _Answer:
    """Picks out of a stream the rest of the line after a mark, and captures what comes before."""

    def __init__(self, mark: bytes) -> None:
        self.printed = _Capture(limits.TOOL_OUTPUT_BYTES)
        self.line: bytes | None = None
        self.pending = b""  # what is, or may be the start of, the mark and the answer
        self._mark = mark

    def add(self, chunk: bytes) -> None:
        if self.line is not None:
            return
        before, mark, after = (self.pending + chunk).partition(self._mark)
        if mark:
            self.printed.add(before)
            self.pending = mark + after
        else:
            self.printed.add(before[: -len(self._mark)])
            self.pending = before[-len(self._mark) :]
        if b"\n" in after:
            self.line, self.pending = after.partition(b"\n")[0], b""


def _pump(
    child: _Child,
    stdout: _Capture | _Answer,
    stderr: _Capture,
    deadline: float,
    *,
    unsent: bytes = b"",
    watch: _IdleWatch | None = None,
) -> bool:
    """Serve the child's pipes until it ends or answers. Return False if it was late or idle."""
    assert child.stdout and child.stderr
    with selectors.PollSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, stdout)
        selector.register(child.stderr, selectors.EVENT_READ, stderr)
        if unsent and child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            selector.register(child.stdin, selectors.EVENT_WRITE)
        pause = 0.00005
        while (left := deadline - time.monotonic()) > 0 and not (watch and watch.is_idle()):
            cancel.check()
            has_answered = isinstance(stdout, _Answer) and stdout.line is not None
            is_over = has_answered or child.poll() is not None
            if not (is_over or selector.get_map()):  # it has closed its pipes, and will soon end
                time.sleep(pause)
                pause = min(pause * 2, _POLL_SECONDS)
                continue
            ready = selector.select(0 if is_over else min(left, _POLL_SECONDS))
            if is_over and not ready:  # a grandchild may hold the pipes open
                return True
            for key, _ in ready:
                chunk = b""
                if key.fileobj is child.stdin:
                    with suppress(BrokenPipeError):
                        chunk = unsent = unsent[os.write(key.fd, unsent) :]
                else:
                    key.data.add(chunk := os.read(key.fd, 1 << 16))
                if not chunk:
                    selector.unregister(key.fileobj)
    return False


def _end_child(child: subprocess.Popen[bytes]) -> None:
    reaper.kill_session(child.pid)
    # A process stuck in a wedged GPU driver cannot die; do not hang with it.
    with suppress(subprocess.TimeoutExpired):
        child.wait(2)
    _REAPER.tell("-", child.pid)
    for stream in (child.stdin, child.stdout, child.stderr):
        if stream:
            stream.close()


class _Reaper:
    """Our end of the watchdog, which starts with the first child."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._users = 0

    def start(self) -> None:
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__],
                env=tool_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )

    def tell(self, sign: str, group: int) -> None:
        with self._lock, suppress(OSError):
            if self._process and self._process.stdin:
                self._process.stdin.write(f"{sign}{group}\n".encode())

    @contextmanager
    def leaving_no_process(self) -> Iterator[None]:
        """End every child, and the watchdog too, once no thread is inside such a block."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._process and not self._users:
                    ending, self._process = self._process, None
                    # A fork of the host program may hold the pipe open, so closing it is no sign.
                    ending.communicate(reaper.QUIT)


_REAPER = _Reaper()
leaving_no_process = _REAPER.leaving_no_process
