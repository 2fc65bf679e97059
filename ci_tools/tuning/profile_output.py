"""A result as the old profiler's CSV row and console block, with spread and bandwidth added."""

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
from ci_tools.model.results import CaseResult, Timing
from ci_tools.regression import slowdown
from ci_tools.run.config import Config
from ci_tools.run.outcome import result_of
from ci_tools.specs.choose import advice_for_siblings, choose_spec, spec_file_name, spec_place
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.tuning.profile_cases import Label, by_operation, compile_all, label_on, with_spec
from ci_tools.tuning.spec_file import HEADER, matchers_in, spec_text
from ci_tools.tuning.tiles import parse_config
from ci_tools.util.documents.text import decode_text, read_bytes, read_text
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError, CiError, ExitCode, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.flags import without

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
    """A line for each operation that had more than one configuration timed."""
    lines = []
    for name, group in by_operation(results).items():
        timed = [result for result in group if result.timing]
        if len(timed) > 1 and (best := fastest(timed)):
            time = best.metrics["time_ms"]
            line = f"{name}: the fastest of {len(timed)} is {label_on(best).configuration}"
            line += f", at {time:.4g} ms"
            default = fastest([result for result in timed if label_on(result).is_default])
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
    """The range as a share of the median: over processes, or else over the repetitions of one."""
    times = timing.samples_ms if len(timing.samples_ms) > 1 else timing.repetitions_ms[0]
    return (max(times) - min(times)) / statistics.median(times)


_FORMULA_STARTS = ("=", "+", "-", "@")
_HEADER_CHARACTERS = 100_000
_SEPARATOR_HINT = re.compile(r"\Asep=.\n")  # a first line that Excel reads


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
    """Made before any work is done, so that a file that cannot be appended to wastes none."""

    def __init__(self, path: Path, tags: dict[str, str], *, append: bool) -> None:
        self.path = path
        self._tags = {_inert(key): value for key, value in tags.items()}
        self._append = append
        self._layout(self._existing()[0])

    def write(self, rows: Iterable[dict[str, str]]) -> None:
        """An existing file keeps its columns, separator, line endings and encoding."""
        text, data = self._existing()
        header, delimiter = self._layout(text)
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
        if text:
            stream.write(text.removesuffix("\n") + "\n")
        else:
            writer.writerow(header)
        for row in rows:
            cells = self._tags | row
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
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


_SUITE_HEADER = "# Written by `iree-ci profile`, which keeps the cases of other operations."


class UnprovenSpecError(CiError):
    exit_code = ExitCode.FAILED


class SpecWriter:
    """Made before any work is done, so that it refuses early to replace a person's own file."""

    def __init__(self, place: Path, family: str, config: Config) -> None:
        self._config, self._family, self._sku = config, family, config.target.sku
        self.spec = spec_place(place, family, self._sku)
        self.suite = self.spec.with_name(f"{family}_{self._sku}.yaml")
        for path, header in ((self.spec, HEADER), (self.suite, _SUITE_HEADER)):
            if path.exists() and not read_text(path).startswith(header):
                fix = "Give --emit-spec another folder, or use another --family"
                raise BadFileError(path, 1, f"`profile` did not write it, so it stays. {fix}.")
        self._earlier_entries()

    def write(self, results: Sequence[CaseResult]) -> list[str]:
        """Returns what to tell the user. A spec that fails its proof replaces nothing."""
        winners = [it for it in map(_winner, by_operation(results).values()) if it]
        if not winners:
            raise UnprovenSpecError("no spec was written: no configuration was verified and timed.")
        matchers = matchers_in(read_text(self.spec)) if self.spec.exists() else {}
        for best in winners:
            label = label_on(best)
            comment = f"  // {label.configuration}: {_evidence(best)}"
            matchers[label.matcher_name] = f"{comment}\n{label.matcher}"
        text = spec_text(matchers, self._config.target)
        cases = [best.case for best in winners if best.case]
        proof = self._prove(text, cases)
        write_atomically(self.spec, text)
        self._write_suite(cases)
        command = shlex.join(
            ["iree-ci", "run", str(self.suite), "--sku", self._config.target.compiled_as]
        )
        siblings = advice_for_siblings(self._family, self._config.target)
        return [
            f"Wrote {self.spec}",
            *proof,
            *siblings,
            f"To verify and time with it:\n  {command}",
        ]

    def _prove(self, text: str, cases: list[Case]) -> list[str]:
        given = self._config
        if not given.toolchain.find("iree-compile"):
            command = shlex.join(
                [
                    "iree-ci",
                    "spec",
                    "check",
                    str(self.suite),
                    "--sku",
                    self._config.target.compiled_as,
                ]
            )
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

    def _earlier_entries(self) -> list[dict[str, Any]]:
        suite = read_yaml(self.suite) if self.suite.exists() else {"cases": []}
        entries = suite.get("cases") if isinstance(suite, dict) else None
        if not isinstance(entries, list) or not all(isinstance(it, dict) for it in entries):
            raise BadFileError(self.suite, 1, "it has no list of `cases`. Mend it, or remove it.")
        plain: list[dict[str, Any]] = to_builtins(entries)
        return plain

    def _write_suite(self, cases: list[Case]) -> None:
        entries = {_identity(it): it for it in (*self._earlier_entries(), *map(_entry, cases))}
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


def _winner(group: Sequence[CaseResult]) -> CaseResult | None:
    """Where nothing ran, a lone configuration that compiled is what the user asked to have."""
    usable = [result for result in group if label_on(result).matcher]
    named = [it for it in usable if it.outcome == "unchecked" and not label_on(it).is_default]
    return winner(usable) or (named[0] if len(named) == 1 and not named[0].timing else None)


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
    """Entries that would give one case id."""
    generate = entry.get("generate")
    if not isinstance(generate, dict):
        return repr(entry)
    return repr(
        [entry.get("id"), *(it for it in generate.items() if it[0] not in ("repeat", "seed"))]
    )


def fastest(results: Sequence[CaseResult]) -> CaseResult | None:
    """Of those that were verified and have the most samples."""
    ranked = [
        (-len(it.timing.samples_ms), it.metrics["time_ms"], index)
        for index, it in enumerate(results)
        if it.timing and it.outcome == "pass"
    ]
    return results[min(ranked)[2]] if ranked else None


def winner(results: Sequence[CaseResult]) -> CaseResult | None:
    """The fastest, unless there are samples enough to show that the default is no slower."""
    best, default = fastest(results), fastest([it for it in results if label_on(it).is_default])
    if not (best and best.timing and default and default.timing):
        return best
    sides = default.timing.samples_ms, best.timing.samples_ms
    if min(map(len, sides)) < slowdown.FEWEST_SAMPLES:
        return best
    return best if slowdown.same_job(*sides).verdict == "improved" else default
