"""Proves that a spec loads, and counts how often each of its matchers fires. It needs no GPU.

The count is made with a marked copy of the spec. The module is built from the user's own file.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_tools.mlir.matchers import has_entry_point, instrument, marks_in
from ci_tools.mlir.root_op import functions_in
from ci_tools.mlir.syntax import without_comments
from ci_tools.model.case import Location
from ci_tools.toolchain.backends.registry import backend_named_by
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache, CacheEntry
from ci_tools.toolchain.compiler import LIBRARY_SPEC_FLAG, TUNING_SPEC_FLAG, CompileJob, Compiler
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import key_of

WHOLE_SPEC = "__kernel_config"
_CONFIGURED = "configured.mlir"
_ELIDED = (
    "--mlir-elide-elementsattrs-if-larger=16",
    "--mlir-elide-resource-strings-if-larger=16",
)


class Spec:
    """A spec file, ready to give to the compiler."""

    def __init__(self, path: Path, cache: Cache, flag: str | None = None) -> None:
        self.path = path
        self._cache = cache
        try:
            self.text = read_text(path)
        except BadFileError as error:
            raise ToolError(
                "spec", f"the spec {error}", location=Location(error.path, error.line)
            ) from error
        self.sha256 = cache.digest(path)
        self.flag = flag  # where the suite insists on one

    def applied_to(self, job: CompileJob) -> CompileJob:
        # MLIR's parser takes neither a byte-order mark nor UTF-16.
        plain = self.path.read_bytes() == self.text.encode()
        file = Artifact(self.path, self.sha256) if plain else stored_spec(self._cache, self.text)
        return self._with(job, file)

    def prove(self, job: CompileJob, compiler: Compiler, budget: Budget) -> dict[str, int]:
        """Count the operations that each matcher, live or dead, configures in the untuned job."""
        return self._proof(job, compiler, budget).facts(dict[str, int])

    def configured(self, job: CompileJob, compiler: Compiler, budget: Budget) -> dict[str, str]:
        """Return the IR of each dispatch of the untuned `job` by name, with the spec applied."""
        folder = self._proof(job, compiler, budget).folder
        return dict(functions_in((folder / _CONFIGURED).read_text()))

    def matchers_in(self, configured: Mapping[str, str]) -> dict[str, str]:
        """Return the matcher of each dispatch that one has configured."""
        matchers = instrument(self.text).matchers
        marks = {name: marks_in(text) for name, text in configured.items()}
        return {name: matchers[found[0]] for name, found in marks.items() if found}

    def _proof(self, job: CompileJob, compiler: Compiler, budget: Budget) -> CacheEntry:
        marked = instrument(self.text)
        copy = stored_spec(self._cache, marked.text)
        tuned = self._with(job, copy)

        def count(folder: Path) -> dict[str, int]:
            try:
                configured = configured_ir(tuned, compiler, budget)
            except ToolError as error:
                raise self._in_own_terms(error, copy.path) from None
            (folder / _CONFIGURED).write_text(configured)
            fired = marks_in(configured)
            counts = dict.fromkeys(marked.matchers, 0)
            for index in fired:
                counts[marked.matchers[index]] += 1
            if not marked.complete and not fired:
                # No matcher to count, so count the lines of IR that the spec changed.
                untuned = set(configured_ir(job, compiler, budget).splitlines())
                counts[WHOLE_SPEC] = sum(line not in untuned for line in configured.splitlines())
            return counts

        return self._cache.ensure("proofs", compiler.key(tuned, "proof"), count)

    def _with(self, job: CompileJob, file: Artifact) -> CompileJob:
        return replace(
            job,
            flags=(*job.flags, f"{self.flag or self._flag_for(job)}={self.path}"),
            named_files=job.named_files | {str(self.path): file},
            untuned=job,
        )

    def _flag_for(self, job: CompileJob) -> str:
        """Choose the flag. The newer needs an entry point, and some backends may not read it."""
        text = without_comments(self.text)
        backend = backend_named_by(job.flags)
        suits_newer = (backend and backend.reads_tuning_spec_path) or WHOLE_SPEC not in text
        return TUNING_SPEC_FLAG if has_entry_point(text) and suits_newer else LIBRARY_SPEC_FLAG

    def _in_own_terms(self, error: ToolError, copy: Path) -> ToolError:
        """Name the user's file where the compiler named our copy, and lead with that line."""
        log = error.log.replace(str(copy), str(self.path))
        inside = re.search(rf"{re.escape(str(self.path))}\"?:(\d+):\d+\)?: (?:error: )?(.*)", log)
        if inside is None:
            return ToolError(
                error.cause, error.reason.replace(str(copy), str(self.path)), log, error.location
            )
        reason = f"the spec does not load: {self.path}:{inside[1]}: {inside[2][:400]}"
        problem = f"the spec does not load: {inside[2][:400]}"
        return ToolError("spec", reason, log, Location(str(self.path), int(inside[1])), problem)


def stored_spec(cache: Cache, text: str) -> Artifact:
    entry = cache.ensure(
        "specs", key_of("spec", text), lambda to: (to / "spec.mlir").write_bytes(text.encode())
    )
    return Artifact.in_entry(entry, "spec.mlir")


def configured_ir(job: CompileJob, compiler: Compiler, budget: Budget) -> str:
    """Return the IR once each dispatch has its configuration, which is all that a spec decides."""
    return compiler.compile_to("executable-configurations", job, budget, *_ELIDED)
