"""Says where a failure lies: in which phase and pass, which dispatch, and which layer."""

import math
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from msgspec import structs

from ci_tools.debug.triage.builder import INLINE, Builder
from ci_tools.debug.triage.culprit import CulpritSearch, WrongDispatch
from ci_tools.debug.triage.folder import AFTER, BEFORE, DISPATCH, Folder
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import (
    Culprit,
    Findings,
    FoundBy,
    FoundDispatch,
    Layer,
    PassChange,
)
from ci_tools.debug.triage.symptom import Symptom
from ci_tools.debug.triage.trusted import NO_VALUE
from ci_tools.judge.divergence import (
    Divergence,
    across_pass,
    error_between,
    in_own_types,
    summary_of,
)
from ci_tools.judge.evaluator import in_own_type
from ci_tools.mlir import origins
from ci_tools.mlir.dispatches import Dispatch, find_dispatches
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.passes import changed_operations
from ci_tools.mlir.program import FUNCTION
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.diagnosis import Compared, LayerError, LayerErrors
from ci_tools.run.weights import is_onnx
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.onnx_import import nodes_of
from ci_tools.toolchain.pass_log import IMPORT, STREAM
from ci_tools.util.errors import InfrastructureError

_MOST_NODES = 8
_MOST_LAYERS = 500  # of a longer program, each stretch is shown by its worst

Start = tuple[Oracle, Trial]  # a failing program to reduce, and what judges it


class Locator:
    """Locates the failure of one call, and records each finding as soon as it has it."""

    def __init__(self, oracle: Oracle, call: Trial, findings: Findings, folder: Folder) -> None:
        self.oracle = oracle  # which learns the culprit and the suspects
        self._call, self._findings, self._folder = call, findings, folder
        self._side = oracle.failing
        self._search = CulpritSearch(oracle.failing, call.candidate, call.right)
        self._layer_places: frozenset[str] = frozenset()  # from which the layer was named

    def find_culprit(self) -> Start | None:
        """Search for the culprit of wrong values. Returns any part that failed alone."""
        findings, search = self._findings, self._search
        if not self.oracle.can_judge_parts:
            search.check_precision()
        else:
            findings.say("looking for the phase and the pass that change its meaning")
            try:
                self.oracle = replace(self.oracle, culprit=search.find())
            except InfrastructureError:  # a dispatch that is wrong may take the device down
                if search.dispatch:
                    self._found(search.dispatch.site, "replay")
                raise
            findings.update(culprit=self.oracle.culprit)
        for note in search.notes:
            findings.note(note)
        with suppress(ToolError, *NO_VALUE):
            return self._follow_up()
        return None

    def show_change(self, best: Trial) -> None:
        """Record what the guilty pass does to the reproducer, with the command that repeats it."""
        search, culprit = self._search, self.oracle.culprit
        if best.candidate is not search.candidate and culprit and culprit.pass_name:
            (search := CulpritSearch(self._side, best.candidate, best.right)).confirms(culprit)
        if not (guilty := search.guilty):
            return
        before, after = (module.without_locations() for module in (guilty.before, guilty.after))
        self._folder.attach(BEFORE, before)
        self._folder.attach(AFTER, after)
        flag, command = f"--pass-pipeline={guilty.ran.pipeline}", None
        with suppress(ToolError, UnreadableError):
            if search.is_wrong(Module.parse(self._side.optimised(self._side.source(before), flag))):
                command = shlex.join(["iree-opt", BEFORE, flag])
        diff = changed_operations(guilty.before, guilty.after)
        self._findings.update(change=PassChange(diff, command))

    def name_origin(self, best: Trial) -> None:
        """Name the dispatch, the layer and the ONNX nodes from the reproducer, if still unknown."""
        program, error, record = best.candidate.program, self._call.error, self._findings.record
        places = origins.places_of(program.ops) if program else frozenset()
        if not places and error and error.location and error.location.line:
            places = frozenset([f'"{self._side.job.source_name}":{error.location.line}:0'])
        is_before_dispatches = (
            record.kind == "compile" or record.change or record.culprit == Culprit(IMPORT)
        )
        if program and not (record.dispatch or is_before_dispatches):
            with suppress(ToolError, UnreadableError):
                sites = self._sites()
                if shared := [site for site, own in sites if own & places]:
                    self._found(shared[0], "slice", tuple(site.name for site in shared))
        # Operations that fail alone tell more than the first of those that were fused with them.
        is_single = not (program and program.ops[1:])
        is_narrower = frozenset() < places < self._layer_places
        if is_narrower or (is_single and not record.layer):
            self._name_layer(places)
        elif not record.layer:
            self._name_nodes(places)

    def follow_on_the_device(self) -> None:
        """Record each dispatch's error, if one is wrong. It costs another run and evaluation."""
        if wrong := self._search.dispatch:
            with suppress(ToolError, *NO_VALUE):
                self._record_errors("device", self._search.on_the_device(wrong.site))

    def _follow_up(self) -> Start | None:
        search, culprit = self._search, self.oracle.culprit
        if search.guilty:
            self.show_change(self._call)
            modules = (search.guilty.before, search.guilty.after)
            self._record_errors("pass", found := across_pass(search.evaluation, *modules))
            if operation := found.first:
                self._name_layer(operation.places, operation)
                self.oracle = replace(self.oracle, suspects=operation.places)
        elif search.is_imprecise:
            imported = self._side.module_at(IMPORT, search.candidate.source)
            self._record_errors("types", found := in_own_types(search.evaluation, imported))
            if found.first:
                self._findings.update(precision=found.effect)
                self._name_layer(found.first.places, found.first)
        elif culprit == Culprit(STREAM):
            written = self._side.written_by(self._call.candidate)
            self.oracle = replace(self.oracle, most_written=len(written or ()))
        elif search.dispatch:
            return self._extract(search.dispatch)
        elif culprit == Culprit(IMPORT):
            found, alone = _across_import(self.oracle, self._call)
            self._record_errors("import", found)
            if found.first and alone:
                self._name_layer(found.first.places, found.first)
                return self.oracle, alone
        return None

    def _record_errors(self, compared: Compared, found: Divergence) -> None:
        def badness(entry: tuple[Operation, float | None]) -> tuple[bool, float]:
            return entry[0] is found.first, math.inf if entry[1] is None else entry[1]

        if not (errors := found.errors):
            return
        step = math.ceil(len(errors) / _MOST_LAYERS)
        shown = (max(errors[at : at + step], key=badness) for at in range(0, len(errors), step))
        layers = tuple(
            LayerError(self._label(operation), error, operation is found.first)
            for operation, error in shown
        )
        self._findings.update(layer_errors=LayerErrors(compared, layers))

    def _label(self, operation: Operation) -> str:
        """Name an operation by what the model's author would know it as."""
        nodes = origins.nodes_at(operation.places, self._nodes)
        if own := (nodes[0] if nodes else origins.exported_name(operation)):
            return own
        if not (place := operation.location):
            return operation.name
        file = self._side.whole.path if place.file == self._side.job.source_name else place.file
        return f"{operation.name} at {PurePath(file).name}:{place.line}"

    @cached_property
    def _nodes(self) -> dict[int, str]:
        side, module = self._side, self._side.plan.modules[0].module
        if not is_onnx(module):
            return {}
        listed = nodes_of(side.plan.config.resolve(module.source), side.plan.config.cache)
        return origins.nodes_by_line(side.whole.path, listed)

    def _extract(self, wrong: WrongDispatch) -> Start | None:
        self._name_layer(self._found(wrong.site, "replay", fails_alone=wrong.fails_alone))
        program = self._side.read(wrong.alone.source, FUNCTION, "--canonicalize", "--cse")
        self._folder.attach(DISPATCH, program.text)
        # Its locations are lines of the extracted text, and not of the case's source.
        bare = replace(program, statements=tuple(step.placed(()) for step in program.statements))
        trial = self.oracle.attempt(self.oracle.candidate(bare, wrong.alone.inputs))
        if not (trial.fails and trial.difference and (found := self._findings.record.dispatch)):
            return None
        self._findings.update(
            dispatch=structs.replace(found, comparison=trial.difference.comparison)
        )
        return replace(self.oracle, symptom=Symptom(trial.difference.kind)), trial

    def _name_layer(self, places: frozenset[str], known: Operation | None = None) -> None:
        self._layer_places = places
        with suppress(ToolError, UnreadableError):
            nodes = self._name_nodes(places)
            layer = Layer(nodes[0]) if nodes else _layer_at(self._side, places, known)
            self._findings.update(layer=layer)

    def _name_nodes(self, places: frozenset[str]) -> list[str]:
        if nodes := origins.nodes_at(places, self._nodes) if places else []:
            self._findings.update(onnx_nodes=tuple(nodes[:_MOST_NODES]))
        return nodes

    def _sites(self) -> list[tuple[Dispatch, frozenset[str]]]:
        """List the dispatches of the called function in the case's source, with their places."""
        call, module = self._findings.record.call, self._side.module_at("flow", self._side.whole)
        sites = find_dispatches(module, call.function if call else self._call.candidate.function)
        return list(zip(sites, origins.source_places(module, sites), strict=True))

    def _found(
        self,
        site: Dispatch,
        by: FoundBy,
        among: tuple[str, ...] = (),
        fails_alone: bool | None = None,
    ) -> frozenset[str]:
        """Record a dispatch, and return its places in the source."""
        sites = self._sites()
        # A call that was cut out of the case has dispatches of its own, in the same order.
        site, places = sites[site.index] if site.index < len(sites) else (site, frozenset())
        lines = tuple(_source_lines(self._side, places))
        others = tuple(dict.fromkeys(name for name in among if name != site.name))
        where = (site.name, site.executable, site.index, len(sites), by, lines)
        self._findings.update(dispatch=FoundDispatch(*where, fails_alone, others=others))
        return places


def _across_import(oracle: Oracle, call: Trial) -> tuple[Divergence, Trial | None]:
    """Find the first operation of the source on which the import and the trusted side disagree.

    The trial is of that operation alone, on the frontend's values.
    """
    side, whole = oracle.failing, call.candidate
    assert oracle.trusted
    program = side.read(whole.source, whole.function, INLINE)
    given = dict(zip(program.arguments, whole.inputs, strict=True))
    owners = {name: operation for operation in program.ops for name in operation.results}
    exposed = program.sliced(list(owners))
    candidate = oracle.candidate(exposed, [given[name] for name in exposed.arguments])
    right = oracle.trusted.right(candidate)
    outputs = side.evaluation(candidate).run(side.module_at("input", candidate.source)).outputs
    given |= dict(zip(owners, right.tensors, strict=False))
    errors = [
        (operation, error_between(*(summary_of(operation, tensor.array) for tensor in pair)))
        for operation, *pair in zip(owners.values(), right.tensors, outputs, strict=False)
        if pair[0].array.size == pair[1].array.size
    ]
    for output, operation in enumerate(owners.values()):
        # Rounding can flip a quantised value anywhere, so an operation must be wrong alone too.
        if right.selected([output]).difference([in_own_type(outputs[output])]):
            others = [other for other in program.ops if other is not operation]
            alone = program.sliced(operation.results, others)
            trial = oracle.attempt(
                oracle.candidate(alone, [*map(given.__getitem__, alone.arguments)])
            )
            if trial.fails:
                return Divergence(errors, operation), trial
    return Divergence(errors), None


def _layer_at(side: Builder, places: frozenset[str], known: Operation | None) -> Layer | None:
    """Name the first layer at these places. `known` is one of its operations, at any phase."""
    module = side.module_at(IMPORT, side.whole)
    if not (found := origins.operations_at(module, places)) or not (place := found[0].location):
        return None
    # Layers that share their code share their places too, and only their names tell them apart.
    names = {origins.exported_name(operation) for operation in ([known] if known else found)}
    name = names.pop() if len(names) == 1 else None
    if place.file != side.job.source_name:
        return Layer(name, f"{place.file}:{place.line}")
    return Layer(name, f"{side.whole.path}:{place.line}", origins.next_weight(module, found[0]))


def _source_lines(side: Builder, places: Iterable[str]) -> list[str]:
    """Spell places as `path:line`, in order, with the case's source by its real path."""
    real = {side.job.source_name: str(side.whole.path)}
    lines = sorted(set(map(origins.line_of, places)))
    return [f"{real.get(file, file)}:{line}" for file, line in lines]
