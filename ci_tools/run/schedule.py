"""Runs many cases at once: downloads, compiles and GPUs side by side, then timing in quiet."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ci_tools.model.case import Case, RemoteFile, files_of
from ci_tools.run.config import Config
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, files_needed
from ci_tools.run.state import CaseState
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError, InfrastructureError, describe_os_error
from ci_tools.util.workers import Workers

_PARALLEL_DOWNLOADS = 4
_WAKE_SECONDS = 0.1
_CACHED_BUILD_SECONDS = 0.015
_WIND_DOWN_SECONDS = 2.0  # a cancelled job has about seven

OnEnd = Callable[[CaseState], None]
_Stage = Callable[[CaseState], CaseState]


def execute(
    plans: Sequence[Plan],
    pipeline: Pipeline | None = None,
    on_end: OnEnd = lambda _: None,
    stop: threading.Event | None = None,
) -> list[CaseState]:
    """Take the plans through their stages, and return how each ended.

    `on_end` is called once per plan, on this thread, even when the run is interrupted. Once `stop`
    is set, steps under way may finish, but no other begins and no other is reported.
    """
    active = (plan for plan in plans if not plan.skip and not plan.obstacle)
    distinct = len({repr(module) for plan in active for module in plan.modules})
    states = [
        CaseState.start(replace(plan, crowded=distinct >= 2 * plan.config.jobs)) for plan in plans
    ]
    schedule = _Schedule(states, pipeline or Pipeline(), on_end, stop or threading.Event())
    with cancel.deferred(), cancel.scope() as scope:
        return schedule.run(scope)


def remote_files(cases: Sequence[Case], config: Config) -> list[RemoteFile]:
    wanted = (
        case.modules if case.compile_only or config.options.compile_only else case
        for case in cases
        if not case.skip_reason(config.target)
    )
    found = (file for part in wanted for file in files_of(part) if isinstance(file, RemoteFile))
    return list(dict.fromkeys(found))


def fetch_all(files: Sequence[RemoteFile], config: Config) -> dict[RemoteFile, Artifact | str]:
    """Download each file, or say why it could not be had. One failure does not stop the others."""

    def fetch(file: RemoteFile) -> Artifact | str:
        try:
            return config.store.get(file)
        except InfrastructureError as error:
            return str(error)
        except OSError as error:
            return describe_os_error(error)

    pool = Workers(_PARALLEL_DOWNLOADS)
    try:
        return dict(zip(files, pool.map(fetch, files), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Schedule:
    """Hands cases to the pools. A case is known by its place in `_states`."""

    def __init__(
        self, states: list[CaseState], pipeline: Pipeline, on_end: OnEnd, stop: threading.Event
    ) -> None:
        self._stop = stop
        self._states, self._pipeline, self._on_end = states, pipeline, on_end
        self._pools: dict[str, Workers] = {}
        self._pools_lock = threading.Lock()
        self._downloads: dict[RemoteFile, Future[object]] = {}
        self._done: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._unreported = dict.fromkeys(range(len(states)))  # an ordered set
        self._in_a_stage: set[int] = set()
        self._turn = threading.Lock()
        self._latest_build = threading.Event(), 0.0  # its end, and when it began

    def run(self, scope: cancel.Scope) -> list[CaseState]:
        try:
            for place in range(len(self._states)):
                self._start(place)
            to_time = self._collect(len(self._states))
            on_gpus = [place for place in to_time if self._states[place].plan.devices]
            for place in to_time:
                if not self._states[place].plan.devices:  # it needs the whole machine
                    self._on_device(place, self._pipeline.time)
                    self._collect(1)
            for place in on_gpus:
                self._on_device(place, self._pipeline.time)
            self._collect(len(on_gpus))
        except BaseException:
            scope.cancel()
            raise
        finally:
            for pool in list(self._pools.values()):
                pool.shutdown(wait=not cancel.is_requested(), cancel_futures=True)
            self._wind_down()
        states = list(self._states)
        for place in () if self._stop.is_set() else self._unreported:
            states[place] = states[place].failed(CancelledError())
            self._on_end(states[place])
        return states

    def _wind_down(self) -> None:
        """Wait briefly for running stages, as only they know how far an interrupted case came."""
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while cancel.is_requested() and self._in_a_stage and time.monotonic() < deadline:
            time.sleep(0.01)

    def _collect(self, count: int) -> list[int]:
        """Wait for that many steps, and return the cases that are still to be timed."""
        to_time = []
        while (
            count and not self._stop.is_set() and not (cancel.is_requested() and self._done.empty())
        ):
            with suppress(queue.Empty):
                place = self._done.get(timeout=_WAKE_SECONDS)
                count -= 1
                if self._states[place].wants_timing:
                    to_time.append(place)
                else:
                    del self._unreported[place]
                    self._on_end(self._states[place])
        return to_time

    def _start(self, place: int) -> None:
        """Start a case's downloads. It takes a core only once they are in."""
        plan = self._states[place].plan
        remote = [file for file in files_needed(plan) if isinstance(file, RemoteFile)]
        for file in remote:
            if file not in self._downloads:
                pool = self._pool("downloads", _PARALLEL_DOWNLOADS)
                self._downloads[file] = pool.submit(plan.config.store.get, file)
        self._after([self._downloads[file] for file in remote], place)

    def _after(self, downloads: list[Future[object]], place: int) -> None:
        while downloads and downloads[-1].done():
            download = downloads.pop()
            if not download.cancelled() and (error := download.exception()):
                self._states[place] = self._states[place].failed(error)
        if downloads:
            downloads[-1].add_done_callback(lambda _: self._after(downloads, place))
        else:
            self._submit("cores", self._states[place].plan.config.jobs, partial(self._build, place))

    def _build(self, place: int) -> None:
        # A cached build is all Python, and many at once would only fight over the interpreter's
        # lock. So each waits for the one before, unless that takes long enough to be compiling.
        with self._turn:
            has_ended, started = self._latest_build
            has_ended.wait(started + _CACHED_BUILD_SECONDS - time.monotonic())
            self._latest_build = (own := threading.Event()), time.monotonic()
        if self._stop.is_set():
            return
        state = self._advance(place, self._pipeline.build_for_check)
        own.set()
        if state.plan.devices and not state.has_ended:
            self._on_device(place, self._pipeline.check)
        else:
            self._finish(place, self._pipeline.check)

    def _on_device(self, place: int, stage: _Stage) -> None:
        plan = self._states[place].plan
        # Two workers a GPU, so that one can run on it while the other compares.
        workers = 2 * len(plan.devices) or 1
        self._submit(plan.target.sku, workers, partial(self._finish, place, stage))

    def _finish(self, place: int, stage: _Stage) -> None:
        self._advance(place, stage)
        self._done.put(place)

    def _advance(self, place: int, stage: _Stage) -> CaseState:
        self._in_a_stage.add(place)
        try:
            state = stage(self._states[place])
        except (Exception, CancelledError) as error:  # or `_collect` would wait for it for ever
            state = self._states[place].failed(error)
        self._states[place] = state
        self._in_a_stage.discard(place)
        return state

    def _submit(self, pool: str, workers: int, work: Callable[[], None]) -> None:
        if not (cancel.is_requested() or self._stop.is_set()):
            with suppress(RuntimeError):  # an interrupt has just shut the pool
                self._pool(pool, workers).submit(work)

    def _pool(self, name: str, workers: int) -> Workers:
        with self._pools_lock:
            if name not in self._pools:
                self._pools[name] = Workers(workers, name)
            return self._pools[name]
