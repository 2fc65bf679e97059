"""Chooses a module's tuning spec. Neither the working directory nor a variable has any say."""

import re
from collections.abc import Iterator
from pathlib import Path

from ci_tools.model.case import SpecRequest
from ci_tools.model.options import RunOptions
from ci_tools.model.results import SpecRecord
from ci_tools.model.target import Target
from ci_tools.toolchain.backends.registry import find_target, spellings
from ci_tools.toolchain.backends.rocm.skus import AMD_SKUS
from ci_tools.util import shipped
from ci_tools.util.errors import UsageError, suggest

DEFAULT_FALLBACKS = {"punet": ("mi300x",)}
_PREFIX = "attention_and_matmul_spec_"
# A subfolder for one release, or for a range of them: iree-3.9, iree-3.1-3.9.
_VARIANT = re.compile(r"iree-(\d+)\.(\d+)(?:-(\d+)\.(\d+))?")


def spec_file_name(family: str, sku: str) -> str:
    return f"{_PREFIX}{family}_{sku}.mlir"


def spec_place(place: Path, family: str, sku: str) -> Path:
    """Return the file that --emit-spec and --family name."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,60}", family):
        raise UsageError(f"--family {family!r} cannot be in a file name. Use letters and digits.")
    spec = place if place.suffix == ".mlir" else place / spec_file_name(family, sku)
    if spec.parent.is_file():
        raise UsageError(f"--emit-spec {place} is a file. Give a folder, or a name in .mlir.")
    return spec


def advice_for_siblings(family: str, target: Target) -> list[str]:
    """Say how other SKUs of its architecture can use a spec that was written for this one."""
    others = [sku.name for sku in AMD_SKUS if sku.arch == target.arch and sku.name != target.sku]
    if not others or target.sku == target.arch:
        return []
    setting = f"spec: {{family: {family}, fallback: [{target.sku}]}}"
    return [f"Also {target.arch}: {', '.join(others)}. They take this spec only with `{setting}`."]


def choose_spec(
    request: SpecRequest, target: Target, options: RunOptions, release: tuple[int, ...] | None
) -> SpecRecord:
    """Choose a spec. The record's `file` is None for an untuned compile, and may be missing."""
    required = target.is_one_of(request.required)
    if options.no_spec:
        return SpecRecord(None, "--no-spec was given")
    if options.spec:
        return SpecRecord(options.spec, "--spec was given", required=required)
    if request.recorded:
        had = "used this spec" if request.file else f"found no {request.family} spec"
        return SpecRecord(request.file, f"the recorded run {had}", required=required)
    if request.file:
        # IREE's own suites name specs by flag, and have no way to say that one is required.
        strict = required or request.flag is None
        return SpecRecord(request.file, "the suite names this file", required=strict)
    family = request.family or ""
    folders = list(_folders(request, options, release))
    trail = []
    for sku, why, fallback in _candidates(family, request, target):
        if why is None:
            trail.append(f"passed over fallback {sku}: it is not a {target.arch}")
            continue
        for folder in folders:
            for path in (folder / spec_file_name(family, name) for name in spellings(sku)):
                found = path.is_file()
                trail.append(f"{'found' if found else 'no'} {path}")
                if found:
                    return SpecRecord(str(path), why, fallback, required, trail=tuple(trail))
    if problem := unknown_family(request, options):
        return SpecRecord(None, problem, required=True, trail=tuple(trail))
    outcome = "and one is required" if required else "so the compiler's defaults apply"
    why = f"no {family} spec for {target.sku} was found, {outcome}"
    return SpecRecord(None, why, False, required, trail=tuple(trail))


def unknown_family(request: SpecRequest, options: RunOptions) -> str | None:
    """Say so if a family has no file for any SKU or release, as when it is misspelt."""
    roots = _roots(request, options)
    files = (
        path.stem.removeprefix(_PREFIX)
        for root in roots
        for pattern in ("", "iree-*/")
        for path in root.glob(pattern + spec_file_name("*", "*"))
    )
    # The SKU is the last word of the name, or the last two, as in sm_80.
    families = {
        name[: cut.start()]
        for name in files
        for cut in re.finditer("_", name)
        if find_target(name[cut.end() :])
    }
    if (family := request.family or "") in families:
        return None
    problem = f"the spec family {family!r} has no file for any SKU. {suggest(family, families)}"
    return f"{problem} Its files would be named {spec_file_name(family, 'SKU')}"


def _candidates(
    family: str, request: SpecRequest, target: Target
) -> Iterator[tuple[str, str | None, bool]]:
    """Yield each name, why it would be chosen (None if it may not be), and if it is a fallback."""
    yield target.sku, f"the {family} spec for {target.sku}", False
    lacking = f"fallback: there is no {family} spec for {target.sku}"
    declared = DEFAULT_FALLBACKS.get(family, ()) if request.fallback is None else request.fallback
    for sku in (name for name in declared if name not in (target.sku, target.arch)):
        other = find_target(sku)
        fits = other is not None and other.arch == target.arch
        yield (
            sku,
            f"{lacking}, so that for {sku} (also {target.arch}) is used" if fits else None,
            True,
        )
    if target.arch != target.sku:
        yield target.arch, f"{lacking}, so that for {target.arch} is used", True


def _folders(
    request: SpecRequest, options: RunOptions, release: tuple[int, ...] | None
) -> Iterator[Path]:
    for folder in _roots(request, options):
        for variant in sorted(folder.glob("iree-*")) if release else ():
            if release and (span := _VARIANT.fullmatch(variant.name)):
                first = (int(span[1]), int(span[2]))
                last = (int(span[3]), int(span[4])) if span[3] else first
                if first <= release[:2] <= last:
                    yield variant
        yield folder


def _roots(request: SpecRequest, options: RunOptions) -> list[Path]:
    named = (*options.spec_dir, *request.folders, *filter(None, [request.beside]))
    return list(dict.fromkeys([*map(Path, named), shipped.SPECS]))
