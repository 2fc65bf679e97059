"""Says where in the program a failure lies: in which dispatch, source lines and ONNX nodes.

The importer drops the names, but keeps the order: the nth Conv of the text is the nth of the graph.

This is for a failure that moves or vanishes when dispatches are watched, as one does that depends
on where buffers lie. Executables are matched by content, since their numbers may differ.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from ci_tools.debug.triage.builder import Builder, Candidate
from ci_tools.debug.triage.folder import Folder
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import Classification, Findings, FoundBy, FoundDispatch
from ci_tools.debug.triage.reference import Stepwise
from ci_tools.debug.triage.replay import DispatchReplay, Replayed, dispatches_of, source_places
from ci_tools.debug.triage.symptom import Symptom, describe, threshold_for
from ci_tools.mlir.dispatches import Dispatch, find_dispatches
from ci_tools.mlir.parse import Module
from ci_tools.mlir.program import FUNCTION, Program
from ci_tools.mlir.syntax import SYMBOL, UnreadableError, without_locations
from ci_tools.model.case import label_of
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import suffix_of
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.process import run_process

_OPERATOR = re.compile(r'torch\.operator "onnx\.(\w+)"')
_SECONDS = 600
# In a child, since a large model takes gigabytes to load.
_LIST_NODES = """
import json, sys, onnx
def nodes(graph):
    for node in graph.node:
        yield node.op_type, node.name, [*node.output, ""][0]
        for attribute in node.attribute:
            yield from nodes(attribute.g)
with open(sys.argv[2], "w") as out:
    json.dump(list(nodes(onnx.load(sys.argv[1], load_external_data=False).graph)), out)
"""

_MOST_SUSPECTS = 4
_EXECUTABLE = re.compile(rf"hal\.executable (?:\w+ )?{SYMBOL.pattern}")

_MOST_NODES = 8


def nodes_at(lines: Iterable[int], imported: Path, model: Path, scratch: Path) -> list[str]:
    """Such as `/layer1/conv (Conv)`. Where the importer added or expanded nodes, none is named."""
    listing = scratch / "nodes.json"
    if not run_process(
        [sys.executable, "-P", "-c", _LIST_NODES, model, listing], timeout=_SECONDS
    ).ok:
        return []
    names, rows = defaultdict(list), defaultdict(list)
    for kind, name, output in json.loads(listing.read_text()):
        names[kind].append(f"{name} ({kind})" if name else f"the {kind} that gives {output}")
    with imported.open(errors="replace") as text:
        for number, line in enumerate(text, 1):
            if line.startswith("  }"):  # the graph's own function ends
                break
            if found := _OPERATOR.search(line[:2000]):
                rows[found[1]].append(number)
    named = {
        row: name
        for kind in rows
        if len(rows[kind]) == len(names[kind]) and kind != "Constant"
        for row, name in zip(rows[kind], names[kind], strict=True)
    }
    return [named[line] for line in sorted(set(lines)) if line in named]


def changed_executables(oracle: Oracle, whole: Candidate, found: Classification) -> set[str]:
    """Empty unless some near side is right, and differs in only a few of them."""
    for side in _near_sides(oracle, found):
        if oracle.against(side).attempt(whole).fails is False:
            right = set(_executables(side, whole).values())
            own = _executables(oracle.failing, whole)
            changed = {name for name, code in own.items() if code not in right}
            if changed and len(changed) <= min(_MOST_SUSPECTS, max(len(own) // 2, 1)):
                return changed
    return set()


def _near_sides(oracle: Oracle, found: Classification) -> Iterator[Builder]:
    failing, trusted = oracle.failing, oracle.trusted
    for flag in found.needed_flags or ():
        yield failing.with_flags([it for it in failing.job.flags if it != flag])
    if found.needs_spec:
        yield replace(failing, spec=None)
    if trusted and trusted.plan.target == failing.plan.target:
        yield replace(failing, plan=trusted.plan.with_flags(failing.job.flags))


def _executables(side: Builder, whole: Candidate) -> dict[str, str]:
    flags = ["--iree-hal-dump-executable-configurations-to=code", "-o", "module.vmfb"]
    budget = Budget(side.seconds_to("compile"))
    with side.plan.config.cache.scratch() as folder:
        side.plan.compiler.invoke(side.job_for(whole.source), flags, budget, folder)
        texts = [path.read_text(errors="replace") for path in folder.glob("code/*.mlir")]
    return {
        found[1].strip('"'): re.sub(r"dispatch_\d+", "", without_locations(text))
        for text in texts
        if (found := _EXECUTABLE.search(text))
    }


class Locator:
    def __init__(self, oracle: Oracle, case: Trial, findings: Findings, folder: Folder) -> None:
        self._oracle, self._case, self._findings, self._folder = oracle, case, findings, folder
        self._flow: tuple[Module, list[Dispatch]] | None = None
        self._disturbed = False

    def wrong_dispatch(self, call: Trial, function: str | None) -> tuple[Oracle, Trial] | None:
        """The first wrong dispatch as a program of its own, if it fails as one."""
        if self._oracle.symptom.kind == "compile":
            return None
        try:
            text = self._oracle.failing.compile_to("flow", self._case.candidate.source)
            self._flow = (module := Module.parse(text)), find_dispatches(module, function)
            wrong = self._replay(call)
        except (ToolError, UnreadableError) as error:
            self._findings.note(f"The dispatches could not be watched: {error}")
            return None
        return self._extract(wrong) if wrong else None

    def name_origin(self, best: Trial) -> None:
        """Once it is reduced: the dispatch, if none was found, and the ONNX nodes."""
        program = best.candidate.program
        if not self._findings.record.dispatch and self._flow and program:
            self._found_among(dispatches_of(program, *self._flow), "slice")
        self._name_nodes(program)

    def compare_code(self) -> None:
        record = self._findings.record
        known = record.dispatch
        doubtful = known and self._disturbed and known.fails_alone is False
        if not self._flow or (known and not doubtful):
            return
        self._findings.say("comparing its code with that of a right compile")
        changed = changed_executables(self._oracle, self._case.candidate, record.classification)
        suspects = [it for it in self._flow[1] if it.executable in changed]
        if suspects and not (known and known.executable in changed):
            self._folder.keep_dispatch(None)
            self._found_among(suspects, "code")
            self._name_nodes(None)

    def _replay(self, call: Trial) -> Replayed | None:
        oracle, findings, seen = self._oracle, self._findings, call.difference
        # One operation at a time, a dispatch may be the very code that is in doubt.
        if not (self._flow and oracle.trusted and seen) or isinstance(oracle.trusted, Stepwise):
            return None
        if call.candidate.steps or call.candidate.program:
            return None
        findings.say("looking for the first wrong dispatch")
        module, dispatches = self._flow
        replay = DispatchReplay(oracle.failing, oracle.trusted, module, call, findings.progress)
        wrong = replay.first_wrong(dispatches, threshold_for(seen.size, 0.0))
        if replay.drift > oracle.threshold and findings.record.classification.same_every_run:
            self._disturbed = True
            findings.note("Watching the dispatches changes the results, so it proves less.")
        if replay.right:
            among = "before it" if wrong else f"out of {len(dispatches)}"
            findings.note(f"Dispatches that are right for their inputs: {replay.right} {among}.")
        if replay.unchecked:
            names = ", ".join(list(dict.fromkeys(replay.unchecked))[:5])
            findings.note(f"{len(replay.unchecked)} could not be replayed, such as {names}.")
        return wrong

    def _extract(self, wrong: Replayed) -> tuple[Oracle, Trial] | None:
        findings, output = self._findings, wrong.difference.output
        threshold = threshold_for(wrong.difference.size, wrong.noise)
        comparison = describe(wrong.actual[output], wrong.trusted[output], threshold, output)
        found = self._found(wrong.dispatch, "replay", comparison=comparison)
        oracle = replace(self._oracle, symptom=Symptom(wrong.difference.kind), threshold=threshold)
        try:
            program = oracle.failing.read(wrong.alone.source, FUNCTION, "--canonicalize", "--cse")
        except (ToolError, UnreadableError) as error:
            findings.note(f"The dispatch could not be extracted: {error}")
            return None
        self._folder.keep_dispatch(program.text)
        # Its locations are lines of the extracted text, and not of the case's source.
        bare = tuple(step.placed(()) for step in program.statements)
        trial = oracle.attempt(
            oracle.candidate(replace(program, statements=bare), wrong.alone.inputs)
        )
        findings.update(dispatch=structs.replace(found, fails_alone=bool(trial.fails)))
        findings.say(f"alone, it {'fails too' if trial.fails else 'does not fail'}")
        return (oracle, trial) if trial.fails else None

    def _name_nodes(self, program: Program | None) -> None:
        side, dispatch = self._oracle.failing, self._findings.record.dispatch
        model = side.plan.modules[0].module.source
        if suffix_of(label_of(model)) != ".onnx":
            return
        places = [it for step in program.ops for it in step.places] if program else []
        lines = [int(it.split(":")[-2]) for it in places]
        if not lines and dispatch:
            lines = [int(it.rpartition(":")[2]) for it in dispatch.source_lines]
        if not lines and (error := self._case.error) and error.location:
            lines = [error.location.line or 0]
        nodes = nodes_at(lines, side.whole.path, side.plan.config.resolve(model).path, side.scratch)
        self._findings.update(onnx_nodes=tuple(nodes[:_MOST_NODES]))

    def _found_among(self, suspects: list[Dispatch], by: FoundBy) -> None:
        if suspects:
            others = dict.fromkeys(it.name for it in suspects if it.name != suspects[0].name)
            self._found(suspects[0], by, others=tuple(others))

    def _found(self, dispatch: Dispatch, by: FoundBy, **more: Any) -> FoundDispatch:
        assert self._flow
        places = source_places(*self._flow)[dispatch.index]
        source = self._oracle.failing.job
        lines = {it.rpartition(":")[0].replace('"', "") for it in places}
        in_order = sorted(lines, key=lambda it: (it.rpartition(":")[0], len(it), it))
        named = [it.replace(source.source_name, str(source.source.path)) for it in in_order]
        where = (dispatch.index, len(self._flow[1]), by, tuple(named))
        found = FoundDispatch(dispatch.name, dispatch.executable, *where, **more)
        self._findings.update(dispatch=found)
        self._findings.say(f"found {dispatch.name}")
        return found
