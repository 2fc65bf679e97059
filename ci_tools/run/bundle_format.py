"""The bundle format: a zip file whose last 64 bytes are the SHA-256 of all the others."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import Case, File, Frozen, GeneratedFile, Location, Stage
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.model.options import Selection
from ci_tools.model.results import Bundled, Cause, Kernel, SpecRecord, ToolchainRecord
from ci_tools.model.target import Target
from ci_tools.run.torch_export import TorchExport
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache, CacheEntry
from ci_tools.util import limits
from ci_tools.util.archive import unpack_zip
from ci_tools.util.documents.text import decode_stored
from ci_tools.util.documents.tree import texts_in
from ci_tools.util.errors import BadFileError, InfrastructureError
from ci_tools.util.files import key_of, replacing, safe_name, under
from ci_tools.util.secrets import scrubbed

FORMAT = 1
_INDEX = "bundle.json"
_CHECKSUM_BYTES = 64


class BuildFailure(Frozen, frozen=True):
    stage: Stage
    cause: Cause | None  # None for an infrastructure error
    reason: str
    log: str = ""
    location: Location | None = None


class BundledDispatchModule(Frozen, frozen=True):
    module: str
    keys: tuple[str, ...]  # of the dispatches that it times or watches
    repeats: int = 1


class BundledDispatches(Frozen, frozen=True):
    """What it takes to list, time and verify a case's dispatches where there is no compiler."""

    records: tuple[DispatchRecord, ...] = ()
    flows: tuple[str | None, ...] = ()
    timing: tuple[BundledDispatchModule, ...] = ()
    watching: tuple[BundledDispatchModule, ...] = ()


class ModuleRecipe(Frozen, frozen=True):
    """How to compile a module that a bundle may not hold, since it would embed weights."""

    flags: tuple[str, ...]
    flag_files: dict[str, File] = {}
    spec: SpecRecord | None = None


class BundledCase(Frozen, frozen=True):
    """A case, and how building it went. Files are given by their names in the bundle."""

    case: Case
    failure: BuildFailure | None = None
    modules: tuple[str, ...] = ()
    reference_modules: tuple[str, ...] = ()
    weights: tuple[tuple[str, str], ...] = ()
    sources: tuple[str, ...] = ()
    spec: SpecRecord | None = None
    metrics: dict[str, float] = {}
    kernels: tuple[Kernel, ...] = ()
    commands: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    files: dict[str, str] = {}
    specs: tuple[SpecRecord, ...] = ()  # where several modules have one
    control: str | None = None  # the trivial program, compiled as the case was
    lacks_imported_weights: bool = False  # they are split off its ONNX model again where it runs
    dispatches: BundledDispatches = BundledDispatches()
    reference_outputs: str | None = None  # a Python reference's, so the runner needs no PyTorch
    recipes: tuple[ModuleRecipe, ...] = ()  # in place of all that the compiler made
    # The files of its PyTorch export, by `export_key`. One that is left out has its name too.
    exported: dict[str, str] = {}
    fault_in_forming: str = ""


class BundleIndex(Frozen, frozen=True):
    format: int
    version: str  # of iree-ci
    target: Target
    toolchain: ToolchainRecord
    cases: tuple[BundledCase, ...]
    local_files: dict[str, str] = {}  # the name in the bundle, by the path that cases give
    selection: Selection = Selection()
    cpu_features: tuple[str, ...] = ()  # where a module was compiled for the host's processor
    made_with: dict[str, str] = {}  # the options that shaped its cases, by their flags
    # For an architecture: what differs on the SKUs that it does not serve. None: not looked into.
    unlike_skus: dict[str, str] | None = None
    bundled: Bundled | None = None
    # Weights to take from the checkout where it runs: each path, and any hash it must have.
    left_out: dict[str, str | None] = {}


class Members:
    """The files that will go into a bundle, each content once."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}

    def add(self, file: Artifact) -> str:
        self.paths[name := member_name(file)] = file.path
        return name


def member_name(file: Artifact) -> str:
    return f"files/{file.sha256[:24]}/{safe_name(file.path.name)}"


def export_key(file: GeneratedFile) -> str:
    return key_of(scrubbed(file))


@dataclass(frozen=True)
class Bundle:
    path: Path
    index: BundleIndex
    built: dict[str, BundledCase]  # by case id
    _entry: CacheEntry

    @property
    def cases(self) -> list[Case]:
        return [bundled.case for bundled in self.index.cases]

    @property
    def names(self) -> set[str]:
        return set(self._entry.manifest.files) - {_INDEX}

    def local_file(self, path: str, cache: Cache) -> Artifact | None:
        """Return the file that its cases know by this path, if the bundle has a say in it."""
        if path in self.index.local_files:
            return self.artifact(self.index.local_files[path])
        if path not in self.index.left_out:
            return None
        for place in filter(Path.is_file, (*under(Path.cwd(), path), Path(path))):
            if self.index.left_out[path] in (None, digest := cache.digest(place)):
                return Artifact(place, digest)
        raise InfrastructureError(
            f"{path} may hold weights, so it is not in the bundle, and this checkout lacks it or "
            "has another. Set the workflow's input lfs, or upload-weights to send it along."
        )

    def exported(self, file: GeneratedFile, export: Callable[[], TorchExport]) -> Artifact:
        """Return a file of a PyTorch export. One that was left out is exported again here."""
        key = export_key(file)
        name = next((case.exported[key] for case in self.index.cases if key in case.exported), "")
        if name in self._entry.manifest.files:
            return self.artifact(name)
        fix = "Set the workflow's input upload-weights to send them along."
        try:
            again = export().file(file.name)
        except InfrastructureError as error:
            problem = "the bundle leaves out the module's weights, so it is exported again here"
            raise InfrastructureError(f"{problem}. {fix} Or: {error}") from None
        if name and member_name(again) != name:
            problem = "the bundle leaves out the module's weights, and here it exports differently"
            raise InfrastructureError(f"{problem}. {fix}")
        return again

    def artifact(self, name: str) -> Artifact:
        if name not in self._entry.manifest.files:
            raise BadFileError(self.path, None, f"it lacks its file {name!r}. Make it again.")
        return Artifact(self._entry.folder / name, self._entry.sha256(name))


def write_bundle_file(path: Path, index: BundleIndex, members: Members) -> None:
    with replacing(path) as temporary:
        with zipfile.ZipFile(
            temporary, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
        ) as archive:
            archive.writestr(_INDEX, msgspec.json.encode(scrubbed(index)))
            for name, source in members.paths.items():
                # Weights hardly shrink, and take minutes to try.
                large = source.stat().st_size > limits.SAVED_FILE_BYTES
                archive.write(source, name, zipfile.ZIP_STORED if large else None)
            archive.comment = bytes(_CHECKSUM_BYTES)
        checksum, _ = _checksums(temporary)
        with temporary.open("r+b") as stream:
            stream.seek(-_CHECKSUM_BYTES, os.SEEK_END)
            stream.write(checksum)


def open_bundle(path: Path, cache: Cache) -> Bundle:
    """Check the bundle's checksum, and unpack it into the cache."""

    def unpack(folder: Path) -> None:
        actual, claimed = _checksums(path)
        if actual != claimed:
            problem = "its checksum is wrong, so it is damaged, cut short or not a bundle"
            raise BadFileError(path, None, f"{problem}. Copy it again, or run `iree-ci bundle`.")
        unpack_zip(path, folder, limits.BUNDLE_BYTES)
        if (
            not (folder / _INDEX).is_file()
            or (folder / _INDEX).stat().st_size > limits.RESULTS_BYTES
        ):
            raise BadFileError(path, None, f"its {_INDEX} is missing or too large. Make it again.")

    if not path.is_file():
        raise BadFileError(path, None, "there is no such bundle. Make it with `iree-ci bundle`.")
    entry = cache.ensure("bundles", key_of("bundle", cache.digest(path)), unpack)
    index = decode_stored((entry.folder / _INDEX).read_bytes(), path, BundleIndex, "bundle", FORMAT)
    return Bundle(path, index, {bundled.case.id: bundled for bundled in index.cases}, entry)


def _checksums(path: Path) -> tuple[bytes, bytes]:
    """Return the checksum of the content, and the one that the file ends with."""
    digest = hashlib.sha256()
    left = path.stat().st_size - _CHECKSUM_BYTES
    with path.open("rb") as stream:
        while left > 0 and (chunk := stream.read(min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
        return digest.hexdigest().encode(), stream.read()


def combine(chosen: Sequence[tuple[Bundle, Sequence[str]]], path: Path) -> None:
    """Write the chosen cases to `path`. `chosen` pairs each bundle with the ids to take from it.

    It is only for timing, so any weights that were left out may be those of a later commit.
    """
    members, cases = Members(), list[BundledCase]()
    local_files: dict[str, str] = {}
    left_out: dict[str, str | None] = {}
    for bundle, ids in chosen:
        taken = [bundle.built[case_id] for case_id in ids]
        # Among them is the name of each file that a case needs.
        texts = set(texts_in(msgspec.to_builtins(taken), with_keys=True))
        own_files = {path: name for path, name in bundle.index.local_files.items() if path in texts}
        for name in (texts & bundle.names) | set(own_files.values()):
            members.paths[name] = bundle.artifact(name).path
        cases += taken
        local_files |= own_files
        left_out |= dict.fromkeys(bundle.index.left_out)
    index = replace(
        chosen[0][0].index,
        cases=tuple(cases),
        local_files=local_files,
        left_out=left_out,
        selection=Selection(),
    )
    write_bundle_file(path, index, members)
