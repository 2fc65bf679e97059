"""Brings the base's own build back, so that it can take turns with head on the device."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import CachedFile, CaseResult, RunRecord
from ci_tools.regression.recorded_run import BaseFiles, RecordedRun
from ci_tools.run.build import Built
from ci_tools.run.config import Config
from ci_tools.run.dispatch_records import BuiltDispatches
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, plan_case
from ci_tools.run.state import CaseState
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.ir_record import FLOW
from ci_tools.util import cancel
from ci_tools.util.errors import CiError, UsageError

_IN_ENTRY = re.compile(r"([a-z]+)/([0-9a-f]+)/(.+)")


@dataclass(frozen=True)
class BaseBuild:
    plan: Plan
    call: Call
    fingerprint: str
    built: Built | None = None


class BaseBuilds:
    """Prepares recorded cases for timing: from the cache, a bundle or a new compile."""

    def __init__(
        self, head: Config, options: BaselineOptions, *, from_github: bool = False
    ) -> None:
        self._head, self._options, self._from_github = head, options, from_github
        self._runs: dict[str, RecordedRun] = {}
        self._lock = threading.Lock()
        self.was_named = bool(options.base_toolchain or options.base_bundle)
        # A base that was named and cannot be had is one error now, not a doubt on every case.
        if options.base_toolchain:
            head.varied(toolchain=options.base_toolchain).toolchain.tool("iree-benchmark-module")
        bundle = head.varied(bundle=options.base_bundle).bundle
        if bundle and bundle.index.target.arch != head.target.arch:
            problem = f"--base-bundle was made for {bundle.index.target.sku}"
            raise UsageError(f"{problem}, not {head.target.sku}. Name one for this SKU.")

    def find(
        self, run: RunRecord, result: CaseResult, head: Case, *, same_machine: bool
    ) -> BaseBuild | str:
        """Return the base, ready to be timed, or else why it is not at hand."""
        with self._lock:
            if run.id not in self._runs:
                self._runs[run.id] = RecordedRun(
                    run,
                    self._head,
                    self._options,
                    from_github=self._from_github,
                    may_install=self._from_github,
                )
        recorded = self._runs[run.id]
        config, files = recorded.config_for([result]), recorded.files
        if config is None:
            release = run.toolchain.release or "DIR"
            return f"its runtime is not here; add --base-toolchain {release}"
        why = "it cannot be built as it was; --base-toolchain or --base-bundle supplies it"
        # Tools or a bundle that were named come before what the cache holds.
        cached, rebuilt = partial(_cached, result), partial(_rebuilt, recorded)
        ways = (rebuilt, cached) if self.was_named else (cached, rebuilt)
        for case, is_its_own in _cases(result, head, config, files, self._options):
            for build in ways:
                try:
                    base = build(CaseState.start(plan_case(case, config)))
                except (CiError, OSError) as error:
                    why = f"preparing it failed: {error}"
                    continue
                if base and base.trace.failure:
                    cancel.check()
                    why = f"preparing it failed: {base.trace.failure.reason}"
                if not (base and base.call):
                    continue
                # Named tools or files, or another processor, may make another module.
                is_moved = self.was_named or files.checkout or not same_machine
                may_differ = build is rebuilt and is_moved
                same_files = files.are_the_bases(base.trace.files.values(), result)
                is_alike = may_differ and is_its_own and (same_files or self._options.base_bundle)
                if is_alike or base.fingerprint == result.fingerprint:
                    return BaseBuild(base.plan, base.call, base.fingerprint, base.built)
        return why


def _rebuilt(recorded: RecordedRun, start: CaseState) -> CaseState | None:
    config = start.plan.config
    if config.bundle and start.plan.case.id not in config.bundle.built:
        return None
    return Pipeline().build(start) if recorded.can_build(config) else None


def _cases(
    result: CaseResult, head: Case, config: Config, files: BaseFiles, named: BaselineOptions
) -> Iterator[tuple[Case, bool]]:
    """Yield each definition that may be the base's, and whether it is known to be."""
    if config.bundle and result.id in config.bundle.built:
        yield config.bundle.built[result.id].case, bool(named.base_bundle)
    elif result.case:
        yield files.case(result), not config.bundle
    if not config.bundle:
        yield head, False


def _cached(result: CaseResult, start: CaseState) -> CaseState | None:
    """Prepare the very modules that were timed, which serve even if their source was edited."""
    timed = result.timing.modules if result.timing else ()
    modules = tuple(found for file in timed if (found := _in_cache(file, start.plan.config.cache)))
    if not modules or len(modules) < len(timed):
        return None
    beside = (module.path.with_name(FLOW) for module in modules)
    digest = start.plan.config.cache.digest
    flows = tuple(Artifact(flow, digest(flow)) if flow.is_file() else None for flow in beside)
    built = Built(modules, dispatches=BuiltDispatches(result.dispatches, flows))
    return Pipeline().prepare(replace(start, built=built))


def _in_cache(file: CachedFile, cache: Cache) -> Artifact | None:
    found = _IN_ENTRY.fullmatch(file.path)
    if not found:
        return None
    kind, key, name = found.groups()
    entry = cache.find(kind, key)
    if entry and name in entry.manifest.files and entry.sha256(name) == file.sha256:
        return Artifact(entry.folder / name, file.sha256)
    return None
