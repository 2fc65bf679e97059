"""Writes what `iree-ci profile` found: console blocks, the CSV file, and the winners' spec.

Blocks and rows are those of IREE's old dispatch profiler, with spread and bandwidth added.
"""

import csv
import io
import json
import re
import shlex
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from msgspec import to_builtins
from msgspec.structs import replace

from ci_tools.model.case import Case, SpecRequest
from ci_tools.model.results import CaseResult, Sample, Timing
from ci_tools.regression import slowdown
from ci_tools.run.config import Config
from ci_tools.run.outcome import result_of
from ci_tools.run.spec_choice import advice_for_siblings, choose_spec, spec_file_name, spec_place
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.tuning.profile_cases import Label, by_operation, compile_all, label_on, with_spec
from ci_tools.tuning.spec_file import PROFILE, read_extensible, with_matchers
from ci_tools.tuning.tiles import parse_config
from ci_tools.util.documents.text import decode_text, read_bytes, read_text
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError, CiError, ExitCode, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.flags import without
from ci_tools.util.secrets import scrubbed

_ARGUMENTS = (
    "batch_count", "m", "n", "k", "lhs", "rhs", "result", "split_k_mode", "split_k_slices",
)  # fmt: skip
OLD_COLUMNS = (
    "Provider", "op_kind", "Operation", "bytes", "flops", *_ARGUMENTS,
    "Tile config", "Core class", "Instruction class", "Verification", "Runtime(ms)", "GFLOPs",
)  # fmt: skip
COLUMNS = (*OLD_COLUMNS, "Spread(%)", "GB/s", "Samples")
# iree-dispatch-profiler's names, for the subcommands whose own name differs.
_KINDS = {
    "batch-matmul": ("batch_matmul", "BatchMatmul"),
    "split-k": ("matmul_splitk", "SplitkMatmul"),
    "conv": ("conv2d", "Conv2d"),
}
_FORMULA_STARTS = ("=", "+", "-", "@")
_HEADER_CHARACTERS = 100_000
_SEPARATOR_HINT = re.compile(r"\Asep=.\n")  # a first line that Excel reads
_SUITE_HEADER = "# Written by `iree-ci profile`, which keeps the cases of other operations."


def was_tried(result: CaseResult) -> bool:
    return result.outcome != "skip"


def row_of(result: CaseResult) -> dict[str, str]:
    label = label_on(result)
    problem, metrics = label.problem, result.metrics
    cells = [
        "IREE Codegen",
        _kind(problem.command)[0],
        problem.name,
        problem.operation.bytes,
        problem.operation.flops,
        *problem.operation.csv_arguments(),
        *(("parallel", problem.slices) if problem.slices else ("N/A", "N/A")),
        *_configuration(label),
        _verification(result),
    ]
    if result.timing:
        cells += [f"{metrics['time_ms']:.6g}", f"{metrics['gflops']:.2f}"]
        cells += [f"{_spread(result.timing):.1%}"[:-1], f"{metrics['gbytes_per_second']:.2f}"]
        cells.append(len(result.timing.samples_ms))
    else:
        cells += ["", "Not run", "", "", ""]
    return dict(zip(COLUMNS, map(str, cells), strict=True))


def console_block(result: CaseResult) -> str:
    label, row = label_on(result), row_of(result)
    arguments = " ".join(f"--{name}={row[name]}" for name in _ARGUMENTS)
    lines = {
        "Dispatch": label.name,
        "Provider": row["Provider"],
        "OpKind": f"OperationKind.{_kind(label.problem.command)[1]}",
        "Operation": row["Operation"],
        "Configuration": label.configuration,
        "Arguments": f"\n{' ' * 16}".join(textwrap.wrap(arguments, 64, break_on_hyphens=False)),
        "Verification": row["Verification"],
    }
    if result.timing:
        lines |= {name: row[name] for name in ("Runtime(ms)", "GFLOPs", "Spread(%)", "GB/s")}
    else:
        lines |= dict.fromkeys(("Runtime(ms)", "GFLOPs"), "Not profiled")
    return "\n".join(["-" * 64, *(f"{name:<14}: {value}" for name, value in lines.items())])


def standings(results: Sequence[CaseResult]) -> list[str]:
    """Write a line for each operation that had more than one configuration timed."""
    lines = []
    for name, group in by_operation(results).items():
        timed = [result for result in group if result.timing]
        if len(timed) > 1 and (best := _fastest(timed)):
            time = best.metrics["time_ms"]
            line = f"{name}: the fastest of {len(timed)} is {label_on(best).configuration}"
            line += f", at {time:.4g} ms"
            default = _fastest(result for result in timed if label_on(result).is_default)
            if default and default is not best:
                usual = default.metrics["time_ms"]
                line += f", {usual / time:.2f} times as fast as the default's {usual:.4g} ms"
            lines.append(line)
    return lines


def _kind(command: str) -> tuple[str, str]:
    return _KINDS.get(command, (command, command.title()))


def _configuration(label: Label) -> list[str]:
    if label.is_default:
        return ["Default"] * 3
    config = parse_config(label.tile_config)
    return ["_".join([config.tile, *config.details]), *str(config.family).split("_")]


def _verification(result: CaseResult) -> str:
    if result.comparisons and all(comparison.passed for comparison in result.comparisons):
        return "SUCCESS"
    return "FAILED" if result.outcome == "fail" else "Not verified"


def _spread(timing: Timing) -> float:
    """Return the range as a share of the median: over samples, or the repetitions of one."""
    times = timing.samples_ms if len(timing.samples_ms) > 1 else timing.repetitions_ms[0]
    return (max(times) - min(times)) / statistics.median(times)


def parse_tags(text: str) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        key, colon, value = (part.strip() for part in pair.partition(":"))
        if not key or not colon or not pair.isprintable():
            raise UsageError(f"--tags: {pair!r} is not KEY:VALUE. Write it like gpu:mi300x,run:2.")
        if key in tags or key in COLUMNS:
            raise UsageError(f"--tags: there is already a column {key!r}. Choose another key.")
        tags[key] = value
    return tags


class CsvFile:
    """The file of `--output`. Make it first, so that one that cannot be added to wastes no work."""

    def __init__(self, path: Path, tags: dict[str, str], *, append: bool) -> None:
        self.path = path
        self._tags = {_inert(key): value for key, value in tags.items()}
        self._append = append
        self._layout(self._existing()[0])

    def write(self, rows: Iterable[dict[str, str]]) -> None:
        """Write the rows. An old file keeps its columns, separator, line ends and encoding."""
        text, data = self._existing()
        header, delimiter = self._layout(text)
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
        if text:
            stream.write(text.removesuffix("\n") + "\n")
        else:
            writer.writerow(header)
        for row in rows:
            cells = scrubbed(self._tags | row)
            writer.writerow(_inert(cells.get(name, "")) for name in header)
        ending = "\r\n" if "\r\n" in data.decode(json.detect_encoding(data)) else "\n"
        write_atomically(
            self.path, stream.getvalue().replace("\n", ending).encode(json.detect_encoding(data))
        )

    def _existing(self) -> tuple[str, bytes]:
        data = read_bytes(self.path) if self._append and self.path.exists() else b""
        text = decode_text(data, self.path)
        return (text, data) if text.strip() else ("", b"")

    def _layout(self, text: str) -> tuple[list[str], str]:
        if not text:
            return [*self._tags, *COLUMNS], ","
        line = _SEPARATOR_HINT.sub("", text.lstrip()).partition("\n")[0][:_HEADER_CHARACTERS]
        delimiter = max(",;\t", key=line.count)
        known = {name.lower(): name for name in (*self._tags, *COLUMNS)}
        names = (name.strip() for name in next(csv.reader([line], delimiter=delimiter), []))
        header = [
            name if name in known.values() else known.get(name.lower(), name) for name in names
        ]
        if missing := [name for name in (*self._tags, *OLD_COLUMNS) if name not in header]:
            fix = "Give the --tags that it was written with, or another --output"
            raise BadFileError(
                self.path, 1, f"its first line has no column {missing[0]!r} to append to. {fix}."
            )
        return header, delimiter


def _inert(cell: str) -> str:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


class UnprovenSpecError(CiError):
    exit_code = ExitCode.FAILED


class SpecWriter:
    """Writes the winners as a tuning spec, with a suite that runs them through it.

    Make it first, so that it refuses to replace a person's own file before any work is done.
    """

    def __init__(self, place: Path, family: str, config: Config) -> None:
        self._config, self._family, self._sku = config, family, config.target.sku
        self.spec = spec_place(place, family, self._sku)
        self.suite = self.spec.with_name(f"{family}_{self._sku}.yaml")
        for path, header in ((self.spec, PROFILE.header), (self.suite, _SUITE_HEADER)):
            if path.exists() and not read_text(path).startswith(header):
                fix = "Give --emit-spec another folder, or use another --family"
                raise BadFileError(path, 1, f"`profile` did not write it, so it stays. {fix}.")
        self._earlier_spec()
        self._earlier_entries()

    def write(self, results: Sequence[CaseResult]) -> list[str]:
        """Write both files, and return what to tell the user. A failed proof replaces nothing."""
        winners = [best for best in map(_winner, by_operation(results).values()) if best]
        if not winners:
            raise UnprovenSpecError("no spec was written: no configuration was verified and timed.")
        matchers = {}
        for best in winners:
            label = label_on(best)
            noted = PROFILE.with_note(label.matcher, label.configuration, _evidence(best))
            matchers[label.matcher_name] = noted
        text = with_matchers(self._earlier_spec(), matchers, self._config.target, PROFILE)
        cases = [best.case for best in winners if best.case]
        proof = self._prove(text, cases)
        write_atomically(self.spec, text)
        self._write_suite(cases)
        siblings = advice_for_siblings(self._family, self._config.target)
        return [
            f"Wrote {self.spec}",
            *proof,
            *siblings,
            f"To verify and time with it:\n  {self._command('run')}",
        ]

    def _command(self, *words: str) -> str:
        sku = self._config.target.compiled_as
        return shlex.join(["iree-ci", *words, str(self.suite), "--sku", sku])

    def _prove(self, text: str, cases: list[Case]) -> list[str]:
        given = self._config
        if not given.toolchain.find("iree-compile"):
            command = self._command("spec", "check")
            return [
                f"  It is not proven yet: there is no compiler here. Where one is:\n  {command}"
            ]
        config = given.varied(bundle=None, sku=given.target.compiled_as)
        with config.cache.scratch() as folder:
            write_atomically(folder / self.spec.name, text)
            tuned = [with_spec(replace(case, skips=()), folder / self.spec.name) for case in cases]
            states = compile_all(tuned, config)
        lines = []
        for state in states:
            label, result = label_on(state.plan.case), result_of(state)
            if state.built is None or result.spec is None:
                problem = f"{self.spec} was not written, since for {label.problem.name}"
                raise UnprovenSpecError(f"{problem} {result.reason}")
            same = state.built.modules[0].sha256 == label.binary
            binary = "gives the very" if same else "does not give quite the"
            fired = ", ".join(result.spec.matched)
            lines.append(f"  Proven: {fired} fires, and {binary} binary of {label.configuration}")
        return lines

    def _earlier_spec(self) -> str | None:
        return read_extensible(self.spec, "remove it") if self.spec.exists() else None

    def _earlier_entries(self) -> list[dict[str, Any]]:
        suite = read_yaml(self.suite) if self.suite.exists() else {"cases": []}
        entries = suite.get("cases") if isinstance(suite, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise BadFileError(self.suite, 1, "it has no list of `cases`. Mend it, or remove it.")
        plain: list[dict[str, Any]] = to_builtins(entries)
        return plain

    def _write_suite(self, cases: list[Case]) -> None:
        entries = {
            _identity(entry): entry for entry in (*self._earlier_entries(), *map(_entry, cases))
        }
        config = self._config
        request = SpecRequest(self._family, beside=str(self.spec.parent))
        chosen = choose_spec(request, config.target, config.options, config.toolchain.release)
        spec: dict[str, Any] = {"family": self._family, "required": True}
        if chosen.file != str(self.spec):
            spec = {"file": self.spec.name}
            wanted = chosen.file or spec_file_name(self._family, self._sku)
            config.listener.notice(f"spec selection takes {wanted}, and not {self.spec.name}")
        suite = {"name": self._family, "defaults": {"spec": spec}, "cases": list(entries.values())}
        text = yaml.safe_dump(suite, sort_keys=False, default_flow_style=None)
        write_atomically(self.suite, f"{_SUITE_HEADER}\n{text}")


def _fastest(results: Iterable[CaseResult]) -> CaseResult | None:
    """Return the fastest of the results that were verified and have the most samples."""

    def rank(result: CaseResult) -> tuple[int, float]:
        return -len(_samples(result)), result.metrics["time_ms"]

    verified = (result for result in results if result.timing and result.outcome == "pass")
    return min(verified, key=rank, default=None)


def _samples(result: CaseResult) -> list[Sample]:
    timing = result.timing
    return list(map(Sample, timing.samples_ms, timing.fastest_ms)) if timing else []


def _winner(results: Sequence[CaseResult]) -> CaseResult | None:
    """Pick an operation's fastest configuration, unless it does not really beat the default.

    Where nothing ran, a lone configuration that compiled is what the user asked to have.
    """
    usable = [result for result in results if label_on(result).matcher]
    best = _fastest(usable)
    default = _fastest(result for result in usable if label_on(result).is_default)
    if best and default:
        pairs = list(zip(_samples(default), _samples(best), strict=False))
        return best if slowdown.is_faster(pairs) else default
    unchecked = [result for result in usable if result.outcome == "unchecked"]
    named = [result for result in unchecked if not label_on(result).is_default]
    return best or (named[0] if len(named) == 1 and not named[0].timing else None)


def _evidence(best: CaseResult) -> str:
    if best.timing is None:
        return f"compiled for {best.sku}, but neither verified nor timed"
    return f"verified, and {best.metrics['time_ms']:.4g} ms on {best.sku}"


def _entry(case: Case) -> dict[str, Any]:
    problem = label_on(case).problem
    generate = {"kind": "dispatch", "op": problem.operation.__struct_config__.tag}
    generate |= problem.settings | {"repeat": case.benchmark.batch_size if case.benchmark else 1}
    flags = list(without(case.modules[0].flags, REPEAT_FLAG))
    return {"id": problem.command, "generate": generate, **({"flags": flags} if flags else {})}


def _identity(entry: dict[str, Any]) -> str:
    """Return what is equal in entries that would give one case id."""
    generate = entry.get("generate")
    if not isinstance(generate, dict):
        return repr(entry)
    settings = [(key, value) for key, value in generate.items() if key not in ("repeat", "seed")]
    return repr([entry.get("id"), *settings])
