"""Brings the base's own build back, so that it can take turns with head on the device."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ci_tools.cache.artifacts import Artifact
from ci_tools.cache.store import Cache
from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import CachedFile, RunRecord
from ci_tools.regression.base_files import BaseFiles
from ci_tools.regression.base_tools import has_compiler_of, with_tools_of
from ci_tools.regression.baseline import Row
from ci_tools.regression.compare import Comparer
from ci_tools.run.build import Built
from ci_tools.run.built_dispatches import BuiltDispatches
from ci_tools.run.config import Config
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, plan_case
from ci_tools.run.state import CaseState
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
    def __init__(self, head: Config, comparer: Comparer) -> None:
        self._head = head
        self._comparer = comparer
        self._options = options = comparer.options
        self._runs: dict[str, tuple[Config | None, BaseFiles]] = {}
        self._lock = threading.Lock()
        self.was_named = bool(options.base_toolchain or options.base_bundle)
        # A base that was named and cannot be had is one error now, not a doubt on every case.
        if options.base_toolchain:
            head.varied(toolchain=options.base_toolchain).toolchain.tool("iree-benchmark-module")
        bundle = head.varied(bundle=options.base_bundle).bundle
        if bundle and bundle.index.target.arch != head.target.arch:
            problem = f"--base-bundle was made for {bundle.index.target.sku}"
            raise UsageError(f"{problem}, not {head.target.sku}. Name one for this SKU.")

    def find(self, row: Row, head: Case, *, same_machine: bool) -> BaseBuild | str:
        """The base, ready to be timed; or else why it is not at hand."""
        with self._lock:
            if row.run.id not in self._runs:
                files = BaseFiles.of(row.run, self._comparer, self._head)
                self._runs[row.run.id] = self._config_for(row.run), files
        config, files = self._runs[row.run.id]
        if config is None:
            release = row.run.toolchain.release or "DIR"
            return f"its runtime is not here; add --base-toolchain {release}"
        if flags := config.options.compile_flag:
            config = config.varied(compile_flag=files.flags(row.result, flags))
        why = "it cannot be built as it was; --base-toolchain or --base-bundle supplies it"
        # Tools or a bundle that were named come before what the cache holds.
        ways = (self._rebuilt, _cached) if self.was_named else (_cached, self._rebuilt)
        for case, is_its_own in _cases(row, head, config, files, self._options):
            for build in ways:
                try:
                    base = build(row, CaseState.start(plan_case(case, config)))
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
                may_differ = build is not _cached and is_moved
                same_files = files.are_the_bases(base.trace.files.values(), row.result)
                is_alike = may_differ and is_its_own and (same_files or self._options.base_bundle)
                if is_alike or base.fingerprint == row.result.fingerprint:
                    return BaseBuild(base.plan, base.call, base.fingerprint, base.built)
        return why

    def _rebuilt(self, row: Row, start: CaseState) -> CaseState | None:
        config = start.plan.config
        if config.bundle and start.plan.case.id not in config.bundle.built:
            return None
        can_build = self.was_named or config.bundle or has_compiler_of(row.run, config)
        return Pipeline().build(start) if can_build else None

    def _config_for(self, run: RunRecord) -> Config | None:
        """With the base's options, and the tools that are most like its own."""
        head, named = self._head, self._options
        recorded = run.options.bundle
        is_kept = recorded and recorded != head.options.bundle and Path(recorded).is_file()
        bundle = named.base_bundle or (recorded if is_kept and not self.was_named else None)
        base = head.varied(
            quiet=True,
            bundle=bundle,
            compile_flag=() if bundle else run.as_compiled().options.compile_flag,
            spec=None,
            spec_dir=(),
            no_spec=not bundle and run.as_compiled().options.no_spec,
        )
        if named.base_toolchain:
            return base.varied(toolchain=named.base_toolchain)
        fitting = with_tools_of(run, base, install=self._comparer.baseline.from_github)
        if not fitting and named.base_bundle:
            head.listener.notice("the base's runtime is not here, so its bundle runs on this one")
            return base
        return fitting


def _cases(
    row: Row, head: Case, config: Config, files: BaseFiles, named: BaselineOptions
) -> Iterator[tuple[Case, bool]]:
    """Each definition that may be the base's, and whether it is known to be."""
    if config.bundle and row.result.id in config.bundle.built:
        yield config.bundle.built[row.result.id].case, bool(named.base_bundle)
    elif row.result.case:
        yield files.case(row.result), not config.bundle
    if not config.bundle:
        yield head, False


def _cached(row: Row, start: CaseState) -> CaseState | None:
    """The very modules that were timed. They serve even when their source has been edited."""
    timed = row.result.timing.modules if row.result.timing else ()
    modules = tuple(found for it in timed if (found := _in_cache(it, start.plan.config.cache)))
    if not modules or len(modules) < len(timed):
        return None
    beside = (it.path.with_name(FLOW) for it in modules)
    digest = start.plan.config.cache.digest
    flows = tuple(Artifact(it, digest(it)) if it.is_file() else None for it in beside)
    built = Built(modules, dispatches=BuiltDispatches(row.result.dispatches, flows))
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
