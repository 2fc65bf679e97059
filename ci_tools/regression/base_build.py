"""Builds a recorded run's cases again, with the tools, options and files that it had."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import CachedFile, CaseResult, RunRecord
from ci_tools.run.build import Built
from ci_tools.run.config import Config
from ci_tools.run.dispatch_records import BuiltDispatches
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, plan_case
from ci_tools.run.recorded import RecordedFiles
from ci_tools.run.state import CaseState
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.compiler import FLOW
from ci_tools.toolchain.flags import renamed
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.runs import is_full_sha, parse_run_name
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util import cancel, limits
from ci_tools.util.errors import CiError, UsageError
from ci_tools.util.files import key_of, safe_name, under
from ci_tools.util.git import ask_git, checkout_of, save_file_at

_MOST_REQUESTS = 50  # of the token's 1,000 an hour

_IN_ENTRY = re.compile(r"([a-z]+)/([0-9a-f]+)/(.+)")


class RecordedRun:
    """What a run's cases are rebuilt with. Tools, a bundle or a checkout in `named` come first.

    `may_install` lets it download the run's tools, and `from_github` its files.
    """

    def __init__(
        self,
        run: RunRecord,
        head: Config,
        named: BaselineOptions,
        *,
        from_github: bool,
        may_install: bool,
    ) -> None:
        can_ask = from_github and os.environ.get("GITHUB_REPOSITORY") and not head.options.offline
        self.files = BaseFiles(
            Path(named.baseline or "."),
            head.cache,
            commit=run.commit,
            checkout=Path(named.base_checkout) if named.base_checkout else None,
            github=GitHub.from_environment() if can_ask else None,
        )
        self._run = run
        self._was_named = bool(named.base_toolchain or named.base_bundle)
        own = run.options.bundle
        is_kept = own and own != head.options.bundle and Path(own).is_file()
        bundle = named.base_bundle or (own if is_kept and not self._was_named else None)
        compiled = run.as_compiled().options
        base = head.varied(
            quiet=True,
            bundle=bundle,
            compile_flag=() if bundle else compiled.compile_flag,
            spec=None,
            spec_dir=(),
            no_spec=not bundle and compiled.no_spec,
        )
        self._config: Config | None
        if named.base_toolchain:
            self._config = base.varied(toolchain=named.base_toolchain)
        else:
            self._config = _with_tools_of(run, base, install=may_install)
        if not self._config and named.base_bundle:
            head.listener.notice("the base's runtime is not here, so its bundle runs on this one")
            self._config = base

    def config_for(self, results: Iterable[CaseResult]) -> Config | None:
        """Return the config that builds these cases, or None if the run's runtime is not here."""
        if not (self._config and (flags := self._config.options.compile_flag)):
            return self._config
        for result in results:
            flags = self.files.flags(result, flags)
        return self._config.varied(compile_flag=flags)

    def can_build(self, config: Config) -> bool:
        """Return whether `config` gives the run's modules, or those that the user asked for."""
        return bool(self._was_named or config.bundle or _has_compiler_of(self._run, config))


@dataclass(kw_only=True)
class BaseFiles(RecordedFiles):
    """Finds a case's files also in a checkout of the base, in git and on GitHub."""

    commit: str | None
    checkout: Path | None = None
    github: GitHub | None = None
    _remade: set[str] = field(default_factory=set)
    _requests: int = 0

    def flags(self, recorded: CaseResult, flags: tuple[str, ...]) -> tuple[str, ...]:
        """Return the compiler flags, with the base's own files in those that name one."""

        def moved(name: str) -> str | None:
            return self.local(name, recorded.files[name]) if name in recorded.files else None

        return tuple(renamed(flag, moved) for flag in flags)

    def are_the_bases(self, digests: Iterable[str], recorded: CaseResult) -> bool:
        return set(digests) <= {*recorded.files.values(), *self._remade}

    def local(self, name: str, digest: str | None) -> str:
        usual = super().local(name, digest)
        if digest is None or self._holds(Path(usual), digest):
            return usual
        checked_out = list(under(self.checkout, name)) if self.checkout else []
        for path in chain(checked_out, self._committed(name)):
            if self._holds(path, digest):
                return str(path)
        if not checked_out:
            return usual
        # A model that the base's own script has exported again need not have the same bytes.
        self._remade.add(self.cache.digest(checked_out[0]))
        return str(checked_out[0])

    def _holds(self, path: Path, digest: str) -> bool:
        return path.is_file() and self.cache.digest(path) == digest

    def _committed(self, name: str) -> Iterator[Path]:
        commit, root = self.commit or "", Path(checkout_of(Path.cwd())[0])
        if self.checkout or not is_full_sha(commit):
            return
        # The base may have been run in a checkout elsewhere, so head's file shows the path.
        here = next(under(root, name), Path(name))
        if not here.is_relative_to(root):
            return
        path = here.relative_to(root).as_posix()

        def fetch(folder: Path) -> None:
            copy = folder / safe_name(here.name)
            if ask_git("cat-file", "-t", commit):
                save_file_at(commit, path, copy)
            elif self.github and self._requests < _MOST_REQUESTS:
                self._requests += 1
                copy.write_bytes(self.github.file_at(commit, path, limits.SAVED_FILE_BYTES))
            else:
                raise FileNotFoundError(path)

        with suppress(CiError, OSError):
            entry = self.cache.ensure("committed", key_of(commit, path), fetch)
            yield entry.folder / safe_name(here.name)


@dataclass(frozen=True)
class BaseBuild:
    plan: Plan
    call: Call
    fingerprint: str
    built: Built | None = None


class BaseBuilds:
    """Prepares recorded cases for timing: from the cache, a bundle or a new compile.

    `advises_options` says whether the command has the options that supply a base.
    """

    def __init__(
        self,
        head: Config,
        options: BaselineOptions,
        *,
        from_github: bool = False,
        advises_options: bool = True,
    ) -> None:
        self._advises_options = advises_options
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
            fix = f"; add --base-toolchain {run.toolchain.release or 'DIR'}"
            return f"its runtime is not here{fix if self._advises_options else ''}"
        why = "it cannot be built as it was"
        if self._advises_options:
            why += "; --base-toolchain or --base-bundle supplies it"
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


def _with_tools_of(run: RunRecord, config: Config, *, install: bool) -> Config | None:
    """Return `config` with the run's runtime and, if that can be had too, its compiler."""
    recorded = (run.options.toolchain, run.toolchain.runtime or run.toolchain.release or None)
    choices = [(tools, True) for tools in (config.options.toolchain, *recorded)]
    if install and not config.options.offline:
        choices += [(tools, False) for tools in recorded if tools and _is_fixed(tools)]
    runtime_only = None
    for tools, offline in dict.fromkeys(choices):
        candidate = config.varied(toolchain=tools, offline=offline)
        with suppress(CiError):
            if candidate.toolchain.runtime_digest == run.toolchain.runtime_sha256:
                if _has_compiler_of(run, candidate):
                    return candidate
                runtime_only = runtime_only or candidate
    return runtime_only


def _has_compiler_of(run: RunRecord, config: Config) -> bool:
    tools, wanted = config.toolchain, run.toolchain.compiler_sha256
    return bool(tools.find("iree-compile")) and tools.compiler_digest == wanted


def _is_fixed(tools: str) -> bool:
    """Return whether the name still means the same build, unlike `nightly` and `latest:main`."""
    with suppress(CiError):
        name = parse_run_name(tools)
        return bool(RELEASE.fullmatch(tools) or (name and name.is_fixed))
    return False
