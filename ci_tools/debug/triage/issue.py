"""Writes issue.md and the terminal's closing lines from the record alone."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from msgspec.structs import replace

from ci_tools.debug.triage.record import Classification, Reproducer, SideRecord, Triage
from ci_tools.reports.markdown import code, fence, folded, table

_WHAT = {
    "values": "Wrong values",
    "nan": "NaN or infinity",
    "shape": "Wrong shape",
    "compile": "Compiler failure",
    "run": "Runtime failure",
}
_STOPPED = {
    "interrupted": "The triage was interrupted; this is the best reproducer so far.",
    "out-of-time": "Time ran out; this is what was found until then. `--budget` gives it more.",
    "unfinished": "The triage had not finished; this is the best reproducer so far.",
}
_WITHOUT_REPRODUCER = {
    "does-not-fail": "does not fail, so there is nothing to reproduce",
    "reduced": "fails",  # and a note says why its reproducer is withheld
    "whole-program": "fails",
    "not-triaged": "fails, but cannot be triaged",
    "no-trusted-side": "fails, and nothing shows that the compiler is at fault. Suspect its"
    " expected values or its tolerance",
}
_UNCONFIRMED = (
    "No side that was tried gives the case's own expected values, and this report is against those."
    " Either every side shares the fault or they are wrong, so check them before filing it."
)
_PHASES = {
    "input": "the import",
    "stream": "the scheduling of work and memory",
    "executable-targets": "code generation",
}
_FOLDERS = re.compile(r"(?<![\w.:/$)>-])/(?:[^\s/:'\"`()<>]+/)+")


def issue_text(record: Triage, source: str) -> str:
    """Write issue.md. `source` is the reproducer's text, or empty if that is too long."""
    repro = record.reproducer
    assert repro
    release = record.failing.toolchain.release or "of unknown version"
    parts = [
        f"# {_title(record)} on {record.failing.label} with IREE {release}",
        "## What happened",
        f"The case {code(record.id)} fails: {_quoted(record.reason)}",
        *_findings(record),
        "## Steps to reproduce",
    ]
    if source:
        parts += [f"{code(repro.file)}:", fence(source.rstrip(), "mlir")]
    else:
        parts.append(f"The program is {code(repro.file)}.")
    if record.failing.toolchain.origin == "installed" and record.failing.toolchain.release:
        wheels = f"pip install iree-base-compiler=={release} iree-base-runtime=={release}"
        parts.append(f"Get the tools with {code(wheels)}.")
    parts += ["In the folder of this report:", fence("\n".join(repro.commands), "sh")]
    parts += ["## Expected against actual", *_outcome(record, repro)]
    if change := record.change:
        parts += ["## What the pass changes", "From `before.mlir` to `after.mlir`:"]
        parts.append(fence(change.diff, "diff"))
        if change.command:
            parts += ["The pass alone makes the same mistake:", fence(change.command, "shell")]
    if whole := record.whole_case:
        parts += ["## The whole case, against its own expected values"]
        parts += [fence("\n".join(whole.commands), "sh"), *_outcome(record, whole)]
    ruled_out = [*map(_public, _classified(record.classification)), *map(_prose, record.notes)]
    ruled_out += [f"The failure disappears {code(cure)}." for cure in record.disappears]
    if ruled_out:
        parts += ["## What was ruled out", "\n".join(f"- {line}" for line in ruled_out)]
    sides = [("Fails", record.failing)]
    # A judge that is no compile has the failing side's tools, which only import for it.
    if (
        record.trusted
        and replace(record.trusted, why="", spec=record.failing.spec) != record.failing
    ):
        sides.append(("Trusted", record.trusted))
    header = ["Side", "SKU", "Compiler", "Runtime", "Flags"]
    parts += ["## Versions", table(header, [[name, *_cells(side)] for name, side in sides])]
    parts.append(f"The trusted side is {record.trusted.why}." if record.trusted else "")
    return "\n\n".join(filter(None, parts)) + "\n"


def closing_lines(record: Triage) -> list[str]:
    lines = [*plain_findings(record), *plain_ruled_out(record)]
    if repro := record.reproducer:
        size = f", {repro.lines:,} lines" if repro.lines else ""
        title = f"{_title(record)}: {repro.file}{size}"
    else:
        title = f"{record.id} {_WITHOUT_REPRODUCER[record.status]}."
        if record.culprit:
            title = f"{record.id} fails, and has no reproducer but the case itself."
        if record.stopped and not record.kind:
            title = f"The triage of {record.id} stopped before it had the failure in hand."
        lines[:0] = filter(None, [record.reason])
    return [title.replace("`", ""), *(f"  {line}".replace("`", "") for line in lines)]


def plain_findings(record: Triage) -> list[str]:
    return [line.replace("`", "") for line in _findings(record)]


def plain_ruled_out(record: Triage) -> list[str]:
    cures = (f"It disappears {cure}." for cure in record.disappears)
    lines = (*_classified(record.classification), *record.notes, *cures)
    return [line.replace("`", "") for line in lines]


def _title(record: Triage) -> str:
    what = _WHAT[record.kind or "values"]
    if record.unfinished_after:
        what = "Runtime hang" if record.kind == "run" else "Compile that does not finish"
    return f"{what} from {_subject(record)}"


def _outcome(record: Triage, repro: Reproducer) -> list[str]:
    if found := repro.comparison:
        rows = [
            [str(list(element.index)), element.expected, element.actual] for element in found.worst
        ]
        label = code(found.name) if found.name else f"Result {found.output}"
        told = f"{label} ({found.type}): {code(found.summary)}"
        return [told, table(["Index", "Expected", "Actual"], rows) if rows else ""]
    if record.unfinished_after:
        return [f"It should finish, and was stopped after {record.unfinished_after:g} s."]
    told = f"It should succeed, and instead: {_quoted(repro.error)}"
    return [told, folded("Output", fence(_public(repro.log))) if repro.log else ""]


def _subject(record: Triage) -> str:
    operations = list(dict.fromkeys(record.reproducer.operations)) if record.reproducer else []
    if 0 < len(operations) <= 3:
        return ", ".join(map(code, operations))
    return code(record.dispatch.name if record.dispatch else record.id)


def _findings(record: Triage) -> Iterator[str]:
    if record.status == "no-trusted-side" and record.reproducer:
        yield _UNCONFIRMED
    yield from _culprit(record)
    drivers = record.classification.drivers
    if len(set(drivers.values())) > 1:
        outcomes = " and ".join(f"{code(name)} {outcome}" for name, outcome in drivers.items())
        yield f"With one and the same module, {outcomes}."
    if call := record.call:
        turn = f", in turn {call.turn + 1}" if call.turn else ""
        alone = {True: " It fails alone too.", False: " Alone, it does not fail.", None: ""}
        which = f"call {call.index} ({code(call.function)}){turn}"
        yield f"It first goes wrong in {which}.{alone[call.fails_alone]}"
    if dispatch := record.dispatch:
        named = f"{code(dispatch.name)} (number {dispatch.index + 1} of {dispatch.of})"
        if dispatch.found_by == "replay":
            apart = {
                True: " It fails alone too.",
                False: " Alone, as in `dispatch.mlir`, it does not fail.",
                None: "",
            }[dispatch.fails_alone]
            yield f"The first dispatch that is wrong for its inputs is {named}.{apart}"
        else:
            yield f"The failing slice lies in or beside the dispatch {named}."
        if dispatch.source_lines[1:] and not record.onnx_nodes:
            places = (code(PurePath(place).name) for place in dispatch.source_lines[:4])
            yield f"It comes from {', '.join(places)}."
    if record.onnx_nodes[1 if record.layer else 0 :]:
        yield f"In the ONNX model, it comes from {', '.join(map(code, record.onnx_nodes))}."
    if record.stopped_in_pass:
        yield f"It was in pass {code(record.stopped_in_pass)} when stopped."
    if passes := [f"{code(name)} {seconds:g} s" for name, seconds in record.slowest_passes.items()]:
        yield f"The slowest passes, on one thread: {', '.join(passes)}."
    if record.failing_pass:
        yield f"The failing pass is {code(record.failing_pass)}."
    if record.stopped:
        yield _STOPPED[record.stopped]


def _culprit(record: Triage) -> Iterator[str]:
    if culprit := record.culprit:
        what = "The compile fails" if record.kind == "compile" else "Its meaning changes"
        gloss = f" ({_PHASES[culprit.phase]})" if culprit.phase in _PHASES else ""
        named = (
            f", in {code(culprit.pass_name)}"
            if culprit.pass_name and not record.failing_pass
            else ""
        )
        yield f"{what} in the phase {code(culprit.phase)}{gloss}{named}."
    if layer := record.layer:
        names = [code(layer.name)] if layer.name else []
        names += [f"at {code(PurePath(layer.source).name)}"] if layer.source else []
        weight = f" The next weight in use is {code(layer.weight)}." if layer.weight else ""
        dispatch, repro = record.dispatch, record.reproducer
        is_fused = dispatch and dispatch.source_lines[1:] and repro and len(repro.operations) != 1
        doubt = ", or one that is fused with it" if is_fused else ""
        yield f"The first layer that goes wrong is {', '.join(names)}{doubt}.{weight}"
    if record.precision:
        blamed = (
            "Its types are too narrow"
            if record.culprit
            else "No pass is at fault, but the program's own types"
        )
        yield f"{blamed}: {code(record.precision)}."


def _classified(found: Classification) -> Iterator[str]:
    if len(set(found.drivers.values())) == 1:
        outcome, *_ = found.drivers.values()
        yield f"It {outcome} on {' and '.join(map(code, found.drivers))}."
    if found.runs:
        how = "in the same way" if found.same_every_run else "and the runs differ from each other"
        yield f"It fails in {found.failed_runs} of {found.runs} runs, {how}."
    for verdict, fails in (("It also fails", True), ("It passes", False)):
        if names := [name for name, failed in found.other_inputs.items() if failed is fails]:
            yield f"{verdict} when the case's inputs are {' or '.join(names)}."
    if found.needs_spec is not None:
        yield f"Without the spec it {'passes' if found.needs_spec else 'still fails'}."
    if found.matchers:
        rest = {
            True: " With the rest of the spec, the whole case is right.",
            False: " With the rest of the spec, the whole case still fails.",
            None: "",
        }[found.whole_case_passes_without_matchers]
        yield f"To blame in the spec: {', '.join(map(code, found.matchers))}.{rest}"
    if found.needed_flags:
        yield f"It needs {', '.join(map(code, found.needed_flags))}."
    if found.unneeded_flags:
        yield f"It still fails without {', '.join(map(code, found.unneeded_flags))}."
    if found.fails_on_installed_release is not None:
        verdict = "fails too" if found.fails_on_installed_release else "passes"
        release = f"IREE {found.installed_release} from pip" if found.installed_release else None
        yield f"On {release or 'the installed release'}, the reproducer {verdict}."


def _prose(note: str) -> str:
    """Quote a note unless it is plain, since a tool's words must not be taken for Markdown."""
    return note if re.fullmatch(r"[\w .,:;'()-]*", note) else _quoted(note)


def _quoted(text: str) -> str:
    return code(_public(text), 600)


def _public(text: str) -> str:
    """Drop the folders from paths, since the report will leave this machine."""
    return _FOLDERS.sub("", text)


def _cells(side: SideRecord) -> list[str]:
    tools = side.toolchain
    flags = " ".join([*side.flags, *([f"(spec: {side.spec})"] if side.spec else [])])
    return [code(side.label), code(tools.compiler), code(tools.runtime), code(_public(flags), 2000)]
