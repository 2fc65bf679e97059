"""What `fuzz` writes: fuzz.json, a suite for each finding, and the file of known causes."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from ci_tools.debug.triage.record import Reproducer
from ci_tools.debug.triage.symptom import Kind
from ci_tools.model.case import Case
from ci_tools.model.diagnosis import FuzzCause, FuzzRun
from ci_tools.run.config import Config
from ci_tools.suites.generators.fuzz.cases import TIMEOUT_SECONDS
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.text import read_stored
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError, NothingSelectedError, UsageError, suggest
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed

RECORD, SUITE, KNOWN_FILE = "fuzz.json", "suite.yaml", "iree-ci-known.yaml"
FORMAT = 1
_SUITE_NAME = "fuzz"
_HEADER = "# Causes that `iree-ci fuzz --known` does not fail for. `iree-ci accept` adds to them.\n"


class Finding(Struct, kw_only=True):
    """One cause, however many programs showed it."""

    id: str
    kind: Kind
    count: int = 0
    known: bool
    suite: str
    summary: str  # its culprit, or the first program's message
    program: str  # the id of the one that stands for them
    issue: str | None = None  # the path of its report, once triage has written one

    @property
    def case_id(self) -> str:
        return f"{_SUITE_NAME}/{self.id}"


class Record(Struct, kw_only=True):
    """All that fuzz.json holds."""

    format: int = FORMAT
    seed: int
    sku: str
    programs: int = 0
    reached: int = 0  # the shard's programs below this number have all been tried
    unjudged: int = 0  # those that gave no verdict, such as where a simulator is at fault
    wrong_on_base: int = 0  # those that fail with --base-toolchain too
    findings: list[Finding] = []
    interrupted: bool = False

    def summary(self) -> FuzzRun:
        causes = (
            FuzzCause(one.case_id, one.count, one.known, one.summary) for one in self.findings
        )
        return FuzzRun(self.programs, self.unjudged, self.wrong_on_base, tuple(causes))

    def save(self, folder: Path) -> None:
        write_atomically(folder / RECORD, msgspec.json.format(msgspec.json.encode(scrubbed(self))))


class KnownCause(Struct, omit_defaults=True):
    id: str
    summary: str = ""
    reason: str = ""


class _KnownFile(Struct):
    format: int = FORMAT
    known: list[KnownCause] = []


def read_record(path: Path) -> Record:
    return read_stored(path, Record, "findings", FORMAT)


def read_known(paths: Sequence[Path]) -> tuple[set[str], list[Record]]:
    """Return the ids of the known causes, and the earlier runs among the paths."""
    ids, records = set[str](), list[Record]()
    for path in paths:
        if not (path.is_dir() or path.name == RECORD):
            ids.update(cause.id for cause in _causes_in(path))
        elif files := sorted(path.rglob(RECORD)) if path.is_dir() else [path]:
            records += map(read_record, files)
        else:
            fix = f"Give --known an earlier --out, or {KNOWN_FILE}."
            raise UsageError(f"{path} holds no {RECORD}. {fix}")
    return ids | {finding.id for record in records for finding in record.findings}, records


def accept_findings(
    folder: Path, path: Path, only: Collection[str], reason: str, dry_run: bool
) -> list[str]:
    """Add a run's causes to the file of known ones, and return the ids that it lacked."""
    found = {finding.id: finding for finding in read_record(folder / RECORD).findings}
    for wanted in set(only) - found.keys():
        raise NothingSelectedError(f"no finding has the id {wanted!r}. {suggest(wanted, found)}")
    causes = _causes_in(path) if path.exists() else []
    added = sorted(set(only or found) - {cause.id for cause in causes})
    causes += [KnownCause(name, found[name].summary, reason) for name in added]
    if added and not dry_run:
        write_atomically(path, _HEADER + _as_yaml(_KnownFile(FORMAT, causes)))
    return added


def write_whole(finding: Finding, case: Case, config: Config) -> None:
    """Write a generated case as the finding's suite."""
    folder, inputs = Path(finding.suite).parent, []
    folder.mkdir(exist_ok=True)
    shutil.copyfile(config.resolve(case.modules[0].source).path, folder / "program.mlir")
    for place, value in enumerate(case.inputs):
        assert value.file
        shutil.copyfile(config.resolve(value.file).path, folder / f"program_{place}.bin")
        inputs.append(f"{value.text}=@program_{place}.bin")
    _write_suite(finding, config, "program.mlir", inputs)


def write_reduced(finding: Finding, reproducer: Reproducer, config: Config) -> None:
    _write_suite(finding, config, reproducer.file, reproducer.inputs)


def _write_suite(finding: Finding, config: Config, source: str, inputs: Sequence[str]) -> None:
    case: dict[str, object] = {"id": finding.id, "source": source, "timeout": TIMEOUT_SECONDS}
    case |= {"compile_only": True} if finding.kind == "compile" else {"inputs": inputs}
    if flags := scrubbed(config.options).compile_flag:
        case["flags"] = flags
    release = config.toolchain.record().release or "of unknown version"
    description = f"Found on {config.target.sku} with IREE {release}, in {finding.program}."
    suite = {"name": _SUITE_NAME, "description": description, "cases": [case]}
    write_atomically(Path(finding.suite), _as_yaml(suite))


def _causes_in(path: Path) -> list[KnownCause]:
    content = decode(read_yaml(path) or {}, _KnownFile, path)
    if content.format != FORMAT:
        problem = f"this is format {content.format}, and we read {FORMAT}. Upgrade iree-ci."
        raise BadFileError(path, None, problem)
    return content.known


def _as_yaml(data: object) -> str:
    return yaml.safe_dump(msgspec.to_builtins(scrubbed(data)), sort_keys=False, width=120)
