"""A toolchain, identified by the content of its files: a source build keeps its version string."""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ci_tools.model.results import ToolchainRecord
from ci_tools.toolchain.backends import cpu
from ci_tools.toolchain.backends.registry import backend_named_by, generic_flags
from ci_tools.toolchain.cache.artifacts import check_unchanged
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.control import Controls
from ci_tools.toolchain.flags import adapt
from ci_tools.toolchain.identity import ToolIdentity, identify_compiler, identify_runtime
from ci_tools.toolchain.locate import Installation
from ci_tools.util.environment import for_the_compiler, tool_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.process import run_process

_PROBE_SECONDS = 20.0
_KNOWS_EVERY_CARD = (3, 14)  # an older compiler, or one with no version, is asked
_RUNTIME_TOOLS = ("iree-run-module", "iree-benchmark-module")


class _CompilerFacts(Struct):
    version: str
    flags: frozenset[str]


class Toolchain:
    """An installation of IREE: its tools, their versions and the flags that they take."""

    def __init__(
        self,
        installation: Installation,
        cache: Cache,
        timeout: float | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.installation = installation
        self.controls = Controls()
        self._cache = cache
        self._probe_seconds = min(max(timeout or _PROBE_SECONDS, 2), _PROBE_SECONDS)
        self._variables = dict(variables or {})  # what --env gives, which can choose a library
        self._identities: dict[str, ToolIdentity] = {}
        self._identifying = threading.Lock()
        self._tools: dict[str, Path | None] = {}

    def find(self, name: str) -> Path | None:
        if name not in self._tools:
            paths = (folder / name for folder in self.installation.tool_folders)
            usable = (path for path in paths if path.is_file() and os.access(path, os.X_OK))
            self._tools[name] = next(usable, None)
        return self._tools[name]

    def tool(self, name: str) -> Path:
        if path := self.find(name):
            return path
        wheel = "compiler" if name in ("iree-compile", "iree-opt") else "runtime"
        problem = f"the toolchain ({self.installation.origin}) has no {name}"
        raise InfrastructureError(f"{problem}. Install iree-base-{wheel}, or build that tool.")

    @property
    def compiler_digest(self) -> str:
        return self._identity("compiler").digest

    @cached_property
    def device_libraries(self) -> list[Path]:
        """Return the bitcode beside the compiler, which it links into code for a GPU."""
        folders = {file.path.resolve().parent for file in self._identity("compiler").files}
        return sorted(
            path for folder in folders for path in folder.glob("iree_platform_libs/*/*.bc")
        )

    @property
    def runtime_digest(self) -> str:
        return self._identity("runtime").digest

    @property
    def unknown_parts(self) -> list[str]:
        """List those of the compiler and the runtime, used so far, that hide what they run."""
        return [part for part, identity in list(self._identities.items()) if not identity.is_known]

    def check_unchanged(self) -> None:
        """Raise InfrastructureError if it was rebuilt or replaced since it was identified."""
        for identity in list(self._identities.values()):
            check_unchanged(identity.files, self._cache)

    @cached_property
    def runtime_version(self) -> str:
        """Return the runtime's version, or nothing, since only a wheel records it."""
        runner = self.find("iree-run-module")
        record = runner.resolve().with_name("version.py") if runner else None
        text = record.read_text() if record and record.is_file() else ""
        found = re.search(r'^VERSION = "(.*)"', text, re.MULTILINE)
        return found[1] if found else ""

    @property
    def known_flags(self) -> frozenset[str]:
        return self._compiler_facts.flags

    def adapted(self, flags: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the flags as this compiler takes them, and those that it does not have.

        In place of a card that it does not know, it gets the card's architecture.
        """
        spelt, lacking = adapt(flags, self.known_flags)
        backend, taken = backend_named_by(spelt), []
        for flag in spelt:
            generic = generic_flags(flag)
            if backend and generic is not None and not self._knows_card(backend.name, flag):
                taken += generic
                lacking += (flag,)
            else:
                taken.append(flag)
        return tuple(taken), lacking

    @property
    def release(self) -> tuple[int, ...] | None:
        """Return (major, minor, patch), where the tools say."""
        version = (
            self._compiler_facts.version if self.find("iree-compile") else self.runtime_version
        )
        found = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
        return tuple(map(int, found.groups())) if found else None

    def record(self) -> ToolchainRecord:
        has_compiler = self.find("iree-compile") is not None
        paths = self.installation.python_paths
        wheels = (found for path in paths for found in path.glob("iree_base_compiler-*.dist-info"))
        return ToolchainRecord(
            origin=self.installation.origin,
            release=".".join(map(str, self.release or ())),
            compiler=self._compiler_facts.version if has_compiler else "",
            runtime=self.runtime_version,
            compiler_sha256=self.compiler_digest if has_compiler else "",
            runtime_sha256=self.runtime_digest if self.find("iree-run-module") else "",
            wheel=next((found.stem.partition("-")[2] for found in wheels), ""),
        )

    def check_fit(self) -> None:
        """Raise if the runtime cannot load what the compiler writes."""
        compiler, runner = self.tool("iree-compile"), self.tool("iree-run-module")
        version = self._compiler_facts.version
        note = key_of("fit", self.compiler_digest, self.runtime_digest)
        is_same_release = version and version.split()[0] == self.runtime_version
        if is_same_release or self._cache.recall(note, bool):
            return
        with self._cache.scratch() as folder:
            (folder / "fit.mlir").write_text("func.func @fit() { return }\n")
            command = [str(compiler), "fit.mlir", *cpu.DEVICE_FLAGS, "-o", "fit.vmfb"]
            if not run_process(command, timeout=self._probe_seconds, cwd=folder).ok:
                return  # a broken compiler shows in the cases, with its own words
            command = [str(runner), "--module=fit.vmfb", "--function=fit", "--device=local-sync"]
            loaded = run_process(command, timeout=self._probe_seconds, cwd=folder)
        if loaded.ok:
            self._cache.note(note, True)
        elif clash := re.search(
            r"[^;\n]*(version mismatch|signature mismatch|required import)[^;\n]*", loaded.output
        ):
            raise InfrastructureError(
                f"the compiler ({version or compiler}) and the runtime "
                f"({self.runtime_version or runner}) do not fit each other: {clash[0].strip()}. "
                "Install the same release of iree-base-compiler and iree-base-runtime."
            )

    @property
    def _compiler_environment(self) -> dict[str, str]:
        return tool_environment() | for_the_compiler(self._variables)

    def _knows_card(self, device: str, flag: str) -> bool:
        if (self.release or ()) >= _KNOWS_EVERY_CARD:
            return True
        note = key_of("knows card", self.compiler_digest, flag)
        if (known := self._cache.recall(note, bool)) is not None:
            return known
        with self._cache.scratch() as folder:
            (folder / "card.mlir").write_text("func.func @card() { return }\n")
            flags = [f"--iree-hal-target-device={device}", flag, "-o", "card.vmfb"]
            finished = run_process(
                [self.tool("iree-compile"), "card.mlir", *flags],
                timeout=_PROBE_SECONDS,
                cwd=folder,
                env=self._compiler_environment,
            )
        is_unknown = bool(re.search(r"Unknown \w+ target", finished.output))
        if finished.ok or is_unknown:  # any other failure shows in the cases, with its own words
            self._cache.note(note, not is_unknown)
        return not is_unknown

    def _identity(self, part: str) -> ToolIdentity:
        with self._identifying:
            if part not in self._identities:
                seconds, cache = self._probe_seconds, self._cache
                if part == "compiler":
                    shim = self.tool("iree-compile")
                    found = identify_compiler(shim, self._compiler_environment, seconds, cache)
                else:
                    tools = list(filter(None, map(self.find, _RUNTIME_TOOLS)))
                    environment = tool_environment() | self._variables
                    found = identify_runtime(tools, environment, seconds, cache)
                self._identities[part] = found
            return self._identities[part]

    @cached_property
    def _compiler_facts(self) -> _CompilerFacts:
        note = key_of("compiler facts", self.compiler_digest)
        if facts := self._cache.recall(note, _CompilerFacts):
            return facts
        if (about := self._identity("compiler").about) is None:
            return _CompilerFacts("", frozenset())
        usage = run_process(
            [self.tool("iree-compile"), "--help-list-hidden"],
            timeout=self._probe_seconds,
            env=self._compiler_environment,
            most_output=1 << 24,
        )
        version = re.search(r"IREE compiler version (.*)", about)
        flags = frozenset(re.findall(r"^ +(--iree-[\w-]+)", usage.stdout, re.MULTILINE))
        facts = _CompilerFacts(version[1].strip() if version else "", flags)
        if usage.ok:
            self.check_unchanged()
            self._cache.note(note, facts)
        return facts
