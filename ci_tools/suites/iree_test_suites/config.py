"""The config of onnx_ops, onnx_models and torch_ops: flags for every case, and the exceptions.

Those formats can only list a name, which excuses any failure, and IREE's own harnesses read the
same files. So `accept` keeps what it saw beside each one, as `xfail` entries of our YAML. A listed
name that has no entry there keeps its wide meaning.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ci_tools.model.case import Case, ExpectedFailure, File, Module, Skip, Stage
from ci_tools.suites.export import inline_value, one_line, xfail_entry
from ci_tools.suites.iree_test_suites.files import JsonFile
from ci_tools.suites.iree_test_suites.run_flags import RunFlags
from ci_tools.suites.resolve import LoadContext, blaming, module_of
from ci_tools.suites.yaml import fields
from ci_tools.suites.yaml.schema import Amount, ExpectedFailureEntry, Positive
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import line_of
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError

COMPILE_FAILURES = "expected_compile_failures"
RUN_FAILURES = "expected_run_failures"

FORMAT = 1


class ConfigFile(Struct, frozen=True):
    config_name: str
    iree_compile_flags: list[str]
    iree_run_module_flags: list[str]
    skip_compile_tests: list[str] = []
    skip_run_tests: list[str] = []
    expected_compile_failures: list[str] = []
    expected_run_failures: list[str] = []
    golden_times_ms: dict[str, Amount | None] = {}
    tolerance_factor: Positive = 1.1


@dataclass
class HarnessConfig:
    """One config that the cases run under."""

    settings: ConfigFile
    file: JsonFile | None = None  # None for our default
    suffix: str = ""  # tells a case under this config from the same case under another

    def module(self, source: File, folder: Path) -> Module:
        flags = self.settings.iree_compile_flags
        if self._may_name_files:
            return module_of(source, flags, folder)
        return Module(source, tuple(flags))

    def run_flags(self, folder: Path) -> RunFlags:
        flags = RunFlags(folder)
        flags.warnings += self.file.warnings if self.file else ()
        with self.file.at("iree_run_module_flags") if self.file else nullcontext():
            flags.add(self.settings.iree_run_module_flags)
        return flags

    def expectations(self, name: str, last_stage: Stage) -> dict[str, Any]:
        """Return the fields of a case that follow from the config's lists of skips and failures."""
        lists = self._lists
        where = self.file.path.name if self.file else ""
        xfails: tuple[ExpectedFailure, ...] = ()
        for key in (COMPILE_FAILURES, RUN_FAILURES):
            if name in lists[key] and not xfails:
                stages: tuple[Stage, ...] = (
                    ("compile",) if key == COMPILE_FAILURES else ("run", last_stage)
                )
                xfails = (ExpectedFailure(stages, f"in {key} of {where}", crash=True),)
        skipped = name in lists["skip_compile_tests"]
        return {
            "xfails": xfails,
            "skips": (Skip(f"in skip_compile_tests of {where}"),) if skipped else (),
            "compile_only": name in lists["skip_run_tests"],
            "details": {"config": str(self.file.path), "name": name} if self.file else {},
        }

    @cached_property
    def _lists(self) -> dict[str, set[str]]:
        keys = ("skip_compile_tests", "skip_run_tests", COMPILE_FAILURES, RUN_FAILURES)
        return {key: set(getattr(self.settings, key)) for key in keys}

    @cached_property
    def _may_name_files(self) -> bool:
        """Return whether a flag could name a file. If not, a thousand folders need no search."""
        return any("." in flag or "/" in flag for flag in self.settings.iree_compile_flags)


def configs(context: LoadContext, kind: type[ConfigFile] = ConfigFile) -> Iterator[HarnessConfig]:
    """Yield each config that the options name, or else one for the SKU that expects no failure."""
    paths = list(dict.fromkeys(map(Path, context.options.config)))
    if not paths:
        # The SKU adds the target. The cases were recorded with f64 results kept as they are.
        device = ["--device=local-sync"] if context.target.backend == "cpu" else []
        default = ConfigFile("default", ["--iree-input-demote-f64-to-f32=false"], device)
        yield HarnessConfig(default)
    stems = [path.stem for path in paths]
    for index, path in enumerate(paths):
        # Not `config_name`: IREE's O0 and O2 configs share theirs.
        label = path.stem if stems.count(path.stem) == 1 else f"{path.stem}.{index + 1}"
        file = JsonFile.read(path)
        suffix = f" [{label}]" if len(paths) > 1 else ""
        yield HarnessConfig(file.decode(kind), file, suffix)


class XfailsFile(Struct):
    format: int = FORMAT
    xfails: dict[str, list[ExpectedFailureEntry]] = {}  # by the name of the case


def listed_name(case: Case) -> str:
    return case.details.get("name", case.id)


def xfails_path(listing: Path) -> Path:
    return listing.with_suffix(".xfails.yaml")


def read_xfails(path: Path) -> dict[str, list[ExpectedFailure]]:
    data = read_yaml(path) if path.exists() else None
    content = XfailsFile() if data is None else decode(data, XfailsFile, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, line_of(data, "format"), problem)
    failures = {}
    for name, entries in content.xfails.items():
        with blaming(path, line_of(data["xfails"], name) if data else None):
            failures[name] = list(map(fields.expected_failure, entries))
    return failures


def xfails_text(failures: Mapping[str, Sequence[ExpectedFailure]], listing: Path) -> str:
    """Return the text of the file beside `listing`, or nothing if it would have no entry."""
    lines = [
        f"  {inline_value(name)}: {one_line(list(map(xfail_entry, failures[name])))}\n"
        for name in sorted(failures)
        if failures[name]
    ]
    heading = f"# How the cases that {listing.name} lists may fail. `iree-ci accept` writes this.\n"
    return f"{heading}format: {FORMAT}\nxfails:\n{''.join(lines)}" if lines else ""


def narrow_failures(cases: Sequence[Case]) -> list[Case]:
    """Replace each listed failure that has entries by those of the same stages."""
    read_once = cache(read_xfails)

    def narrow(case: Case) -> Case:
        listing = case.details.get("config") or case.details.get("quality")
        if not (case.xfails and listing):
            return case
        accepted = read_once(xfails_path(Path(listing))).get(listed_name(case), [])
        xfails = (failure for listed in case.xfails for failure in _narrowed(listed, accepted))
        return replace(case, xfails=tuple(xfails))

    return [narrow(case) for case in cases]


def _narrowed(
    listed: ExpectedFailure, accepted: Sequence[ExpectedFailure]
) -> list[ExpectedFailure]:
    own = [
        replace(failure, reason=listed.reason)
        for failure in accepted
        if set(failure.stages) <= set(listed.stages)
        and (not listed.skus or set(failure.skus) <= set(listed.skus))
    ]
    # A list of chips may also name some that were never accepted.
    if others := tuple(sku for sku in listed.skus if all(sku not in one.skus for one in own)):
        return [*own, replace(listed, skus=others)]
    return own or [listed]
