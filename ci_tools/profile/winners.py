"""Writes the fastest configurations as a tuning spec, with a suite that runs them through it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from msgspec import to_builtins
from msgspec.structs import replace

from ci_tools.model.case import Case, SpecRequest
from ci_tools.model.results import CaseResult
from ci_tools.profile.candidates import with_spec
from ci_tools.profile.labels import by_operation, label_on
from ci_tools.profile.measuring import winner
from ci_tools.profile.screening import compile_all
from ci_tools.profile.spec_text import HEADER, matchers_in, spec_text
from ci_tools.run.config import Config
from ci_tools.run.outcome import result_of
from ci_tools.specs.choose import advice_for_siblings, choose_spec, spec_file_name, spec_place
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.util.documents.text import read_text
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError, CiError, ExitCode
from ci_tools.util.files import write_atomically
from ci_tools.util.flags import without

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
