"""Finds the tools, options and files that a recorded run had, to build its cases again."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import CaseResult, RunRecord
from ci_tools.run.config import Config
from ci_tools.run.recorded import RecordedFiles
from ci_tools.toolchain.flags import renamed
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.runs import is_full_sha, parse_run_name
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util import limits
from ci_tools.util.errors import CiError
from ci_tools.util.files import key_of, safe_name, under
from ci_tools.util.git import ask_git, checkout_of, save_file_at

_MOST_REQUESTS = 50  # of the token's 1,000 an hour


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
