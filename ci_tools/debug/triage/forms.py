"""Rewrites a failing call as programs that can be cut, and keeps those that still fail."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ci_tools.debug.triage.builder import INLINE, Candidate, input_name
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.mlir import simplify
from ci_tools.mlir.parse import Module
from ci_tools.mlir.program import Program
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import ToolError

_SHORT_LINES = 30  # linalg is wordy, and would hardly get shorter than such a source


def failing_forms(
    oracle: Oracle, call: Trial, source_lines: float, note: Callable[[str], None]
) -> Iterator[tuple[Oracle, Trial]]:
    whole = call.candidate
    if whole.program:
        yield oracle, call
        return
    # A write that is lost, or that nobody asked for, shows only in the argument itself.
    oracles = [oracle, replace(oracle, reads_arguments=True)] if whole.read else [oracle]
    seen = set()
    for form in _forms(oracle, whole, source_lines <= _SHORT_LINES, note):
        program = form.keeping_writes()
        given = dict(zip(form.arguments, whole.inputs, strict=False))
        inputs = [given[name] for name in program.arguments if name in given]
        if program.text in seen or not program.results:
            continue
        seen.add(program.text)
        for part in program.parts_around(oracle.suspects):  # which spares a search of a large model
            with suppress(ToolError):
                candidate = oracle.candidate(part, oracle.inputs_for(part, program, given))
                if (trial := oracle.attempt(candidate)).fails:
                    yield oracle, trial
                    break
        focus = _same_output(whole, form, program)
        for judge in oracles[-1:] if focus is None else oracles:
            candidate = replace(judge.candidate(program, inputs), focus=focus)
            if judge.reads_arguments:
                candidate = candidate.reading_all()
            if (trial := judge.attempt(candidate)).fails:
                yield judge, trial
                break


def _same_output(whole: Candidate, form: Program, program: Program) -> int | None:
    """Which result of `program` is the output of `whole` that counts."""
    written = {input_name(form.arguments.index(to)): it for to, it in form.writes.items()}
    outputs = [*form.results, *map(written.get, whole.read)]
    name = outputs[whole.focus] if whole.focus is not None and whole.focus < len(outputs) else None
    return program.returned.index(name) if name in program.returned else None


def _forms(
    oracle: Oracle, whole: Candidate, is_short: bool, note: Callable[[str], None]
) -> Iterator[Program]:
    """The likeliest to get short is first. A front end's fault shows only in the source's own."""
    side = oracle.failing

    def read(source: Artifact) -> Iterator[Program]:
        try:
            yield side.read(source, whole.function, INLINE)
        except UnreadableError as error:
            note(f"The program cannot be cut: {error}.")
        except ToolError:
            return

    def straightened(linalg: Artifact) -> Iterator[Program]:
        with suppress(ToolError, UnreadableError):
            blocks = side.optimised(linalg, simplify.TO_BLOCKS, "--mlir-print-debuginfo")
            for text in simplify.straight_modules(Module.parse(blocks), whole.function):
                yield side.read(side.source(text), whole.function)

    own = read(whole.source)
    try:
        text = side.compile_to("input", whole.source)
    except ToolError:
        yield from own
        return
    linalg = side.source(text)
    if not simplify.has_control_flow(text):
        yield from chain(own, read(linalg)) if is_short else chain(read(linalg), own)
    elif oracle.symptom.is_numeric:
        yield from chain(straightened(linalg), own, read(linalg))
    else:  # a tool that fails on a program with a loop mostly needs the loop
        yield from chain(own, straightened(linalg), read(linalg))
