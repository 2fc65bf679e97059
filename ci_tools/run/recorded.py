"""Keeps the files of failed cases with the results, and turns recorded results back into cases."""

import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import asdict, replace

from ci_tools.model.case import (
    Case,
    File,
    LocalFile,
    Module,
    RemoteFile,
    SpecRequest,
    files_of,
    label_of,
    map_files,
)
from ci_tools.model.options import RunOptions
from ci_tools.model.results import RED, WORST_FIRST, CaseResult, Results, RunRecord
from ci_tools.run.bundle_format import open_bundle
from ci_tools.run.identity import LOCAL_OPTIONS
from ci_tools.run.rerun import as_flags
from ci_tools.run.weights import may_write_weights, public_files
from ci_tools.toolchain.backends.registry import find_target, sku_to_repeat
from ci_tools.toolchain.cache.artifacts import is_url
from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.util import cancel, limits, shipped
from ci_tools.util.errors import NothingSelectedError, UsageError, suggest
from ci_tools.util.files import replacing, safe_name, sha256_of_file, under

FOLDER = "files"

# Any other option is replayed. Each case holds its own spec, and a replay writes only to --out.
NOT_REPLAYED = frozenset(("spec", "spec_dir", "no_spec", "bundle", "retries", "save_outputs"))


def kept_path(results_folder: Path, name: str, sha256: str) -> Path:
    return results_folder / FOLDER / safe_name(sha256[:16]) / safe_name(Path(name).name)


def keep_files(results: Results, folder: Path) -> None:
    """Copy the files of failed cases to the results folder.

    In a workflow, only what `public_files` lets in is kept, and any other kept file is removed.
    """
    failed = [case for case in results.cases if case.outcome in (*RED, "flaky")]
    files = {
        name: digest for case in failed for name, digest in case.files.items() if not is_url(name)
    }
    options, moved = results.run.options, {}
    with ExitStack() as stack:
        if files and options.bundle and Path(options.bundle).is_file():
            cache = stack.enter_context(Cache(cache_folder(options.cache_dir)))
            bundle = open_bundle(Path(options.bundle), cache)
            inside = bundle.index.local_files
            moved = {name: bundle.artifact(inside[name]).path for name in files if name in inside}
        if not may_write_weights():
            files = _only_public(files, moved, results, folder)
        _copy(files, moved, folder)


def recorded_cases(
    results: Results, case_id: str | None, sku: str
) -> tuple[list[CaseResult], RunRecord]:
    """Return the cases to run again, and the run that they were part of."""
    if case_id is None:
        chosen = [case for case in results.cases if case.outcome in RED]
        if not chosen:
            raise NothingSelectedError(
                "no case failed in these results. Name the one to run again."
            )
    elif not (chosen := [case for case in results.cases if case.id == case_id]):
        ids = (case.id for case in results.cases)
        raise NothingSelectedError(
            f"the results have no case {case_id!r}. {suggest(case_id, ids, 10)}"
        )
    if bare := next((case for case in chosen if case.case is None), None):
        raise UsageError(
            f"the results do not define {bare.id}. Use those that `iree-ci run` wrote."
        )
    # Merged results hold a case once per SKU. One is run: that asked for, or else the worst.
    asked = find_target(sku)
    first = min(
        chosen,
        key=lambda case: (not asked or case.sku != asked.sku, WORST_FIRST.index(case.outcome)),
    )
    if results.parts:
        chosen = [case for case in chosen if case.sku == first.sku]
    return chosen, results.run_of(first)


def replay_options(run: RunRecord, asked: RunOptions) -> RunOptions:
    """Return the recorded options that shape a verdict, under any that were asked for here."""
    recorded = run.options
    toolchain = recorded.toolchain
    folder = Path(toolchain or "")
    # The folder that ran a bundle did not compile it, and may hold no compiler.
    if folder.is_absolute() and (recorded.bundle or not folder.is_dir()):
        toolchain = None
    defaults = asdict(RunOptions())
    dropped = {
        name: value for name, value in defaults.items() if name in LOCAL_OPTIONS | NOT_REPLAYED
    }
    sku = sku_to_repeat(recorded.sku, run.sku) if find_target(run.sku) else "auto"
    kept = replace(recorded, **dropped, sku=sku, toolchain=toolchain)
    kept = replace(kept, compile_flag=run.as_compiled().options.compile_flag)
    if not os.access(recorded.simulator or "/", os.X_OK):
        kept = replace(kept, simulate=recorded.wants_simulator, simulator=None)
    if not os.access(recorded.reference_python or "/", os.X_OK):
        kept = replace(kept, reference_python=None)
    changes = {name: value for name, value in asdict(asked).items() if value != defaults[name]}
    # Each variable is replaced by itself, and not all of them by one.
    variables = {setting.partition("=")[0]: setting for setting in (*recorded.env, *asked.env)}
    return replace(kept, **changes | {"env": tuple(variables.values())})


@dataclass
class RecordedFiles:
    """Finds the files that recorded cases had, and notes which have changed."""

    folder: Path  # of the results
    cache: Cache
    differences: list[str] = field(default_factory=list)

    def case(self, recorded: CaseResult) -> Case:
        """Return the case with the very files that it had, wherever they can be found."""
        assert recorded.case

        def locate(file: File) -> File:
            if isinstance(file, RemoteFile):
                return RemoteFile(file.url, file.sha256 or recorded.files.get(file.url))
            if isinstance(file, LocalFile):
                return replace(file, path=self.local(file.path, recorded.files.get(file.path)))
            return file

        case = map_files(recorded.case, locate)
        own = {*map(label_of, files_of(recorded.case)), *(spec.file for spec in recorded.all_specs)}
        for name, digest in recorded.files.items():  # such as a model's external data
            if name not in own and not is_url(name) and (state := self._state(name, digest)):
                self.differences.append(f"{name} {state}")
        return replace(case, modules=self._with_recorded_spec(case.modules, recorded))

    def command(self, case_id: str, asked: RunOptions) -> str:
        sku = [] if asked.sku == "auto" else ["--sku", asked.sku]
        return shlex.join(["iree-ci", "repro", str(self.folder), case_id, *sku, *as_flags(asked)])

    def _with_recorded_spec(
        self, modules: Sequence[Module], recorded: CaseResult
    ) -> tuple[Module, ...]:
        tuned = [index for index, module in enumerate(modules) if module.spec] or [0]
        changed = list(modules)
        # Results that hold one spec for several modules hold that of the last.
        for index, spec in zip(reversed(tuned), reversed(recorded.all_specs), strict=False):
            earlier = modules[index].spec or SpecRequest()
            request = SpecRequest(
                family=earlier.family,
                required=("all",) if spec.required else (),
                flag=earlier.flag,
                recorded=True,
                file=spec.file and self.local(spec.file, spec.sha256),
            )
            changed[index] = replace(modules[index], spec=request)
        return tuple(changed)

    def local(self, name: str, digest: str | None) -> str:
        """Return where the content that `name` had is now or, failing that, `name`."""
        if digest is None or not (state := self._state(name, digest)):
            return name
        # Only a file with the recorded hash will do, so looking around cannot sway the verdict.
        moved = (path for root in (Path.cwd(), shipped.SUITES.parent) for path in under(root, name))
        for path in (kept_path(self.folder, name, digest), *moved):
            if path.is_file() and self.cache.digest(path) == digest:
                self.differences.append(f"{name} {state}; using its recorded content, from {path}")
                return str(path)
        self.differences.append(f"{name} {state}, and the results hold no copy")
        return name

    def _state(self, name: str, digest: str) -> str | None:
        if not Path(name).is_file():
            return "is missing here"
        return None if self.cache.digest(Path(name)) == digest else "has changed"


def _only_public(
    files: dict[str, str], moved: dict[str, Path], results: Results, folder: Path
) -> dict[str, str]:
    def locate(name: str) -> Path:
        copy = kept_path(folder, name, files[name])  # merged results have only this
        return copy if copy.is_file() else moved.get(name, Path(name))

    cases = results.cases if files else ()
    runs = (results.run, *results.parts)
    flags = " ".join(flag for run in runs for flag in run.as_compiled().options.compile_flag)
    settings = {spec.file for case in cases for spec in case.all_specs if spec.file}
    public = public_files(
        (case.case for case in cases if case.case),
        settings | {name for name in files if name in flags},
        lambda name: locate(name) if name in files else Path(os.devnull),
    )
    files = {name: digest for name, digest in files.items() if name in public}
    wanted = {kept_path(folder, name, digest) for name, digest in files.items()}
    for path in {*folder.glob(f"{FOLDER}/{'[0-9a-f]' * 16}/*")} - wanted:
        path.unlink()
    return files


def _copy(files: dict[str, str], moved: dict[str, Path], folder: Path) -> None:
    room = limits.SAVED_TOTAL_BYTES
    for name, digest in files.items():
        source = moved.get(name, Path(name))
        copy = kept_path(folder, name, digest)
        with suppress(OSError):  # repro says which files it lacks
            size = source.stat().st_size
            fits = source.is_file() and size <= min(room, limits.SAVED_FILE_BYTES)
            # Merged results come from elsewhere, so a path alone is no reason to publish a file.
            if fits and not cancel.is_requested() and sha256_of_file(source) == digest:
                with replacing(copy) as temporary:
                    shutil.copyfile(source, temporary)
                room -= size
