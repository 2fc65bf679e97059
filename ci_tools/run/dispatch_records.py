"""What a build knows about its dispatches and its memory, from the IR that its compile left."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from ci_tools.mlir.host import Argument, Launch, find_launches, peak_bytes, reads_input_sizes
from ci_tools.mlir.inventory import DistinctDispatch, distinct_dispatches
from ci_tools.mlir.parse import ASYNC, Module
from ci_tools.mlir.root_op import Configuration
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.case import RemoteFile, Value, files_of
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.values import load_values
from ci_tools.run.bundle_format import Bundle, BundledDispatches, BundledDispatchModule, Members
from ci_tools.run.config import Resolve
from ci_tools.run.plan import Plan
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompiledModule
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.shipped import own_code

_UNKNOWN = Value("f32=0")  # stands for an earlier call's result: at rank 0, it gives no sizes


@dataclass(frozen=True)
class DispatchModule:
    """A module that was compiled to time some of a case's dispatches, or to watch them."""

    artifact: Artifact
    keys: tuple[str, ...]  # of their records
    repeats: int = 1  # launches of each in one call


@dataclass(frozen=True)
class BuiltDispatches:
    records: tuple[DispatchRecord, ...] = ()
    flows: tuple[Artifact | None, ...] = ()  # each module, once its dispatches were formed
    timing: tuple[DispatchModule, ...] = ()  # made ahead only for a bundle
    watching: tuple[DispatchModule, ...] = ()  # for `verify: dispatches`

    def bundled(self, members: Members) -> BundledDispatches:
        def stored(modules: Sequence[DispatchModule]) -> tuple[BundledDispatchModule, ...]:
            return tuple(
                BundledDispatchModule(members.add(module.artifact), module.keys, module.repeats)
                for module in modules
            )

        flows = tuple(members.add(flow) if flow else None for flow in self.flows)
        return BundledDispatches(self.records, flows, stored(self.timing), stored(self.watching))

    @classmethod
    def from_bundle(cls, bundle: Bundle, bundled: BundledDispatches) -> "BuiltDispatches":
        def opened(modules: Sequence[BundledDispatchModule]) -> tuple[DispatchModule, ...]:
            return tuple(
                DispatchModule(bundle.artifact(module.module), module.keys, module.repeats)
                for module in modules
            )

        flows = tuple(bundle.artifact(name) if name else None for name in bundled.flows)
        return cls(bundled.records, flows, opened(bundled.timing), opened(bundled.watching))


class _FunctionCall(NamedTuple):
    function: str | None
    arguments: list[Argument]
    repeat: int


def read_dispatches(plan: Plan, index: int, flow: str, resolve: Resolve) -> list[DistinctDispatch]:
    """Return the distinct dispatches of the module of that index, or raise UnreadableError."""
    return _read(flow, index, _calls(plan, index, flow, resolve))


def records_of(
    plan: Plan,
    index: int,
    printed: Artifact | None,
    configurations: Mapping[str, Configuration],
    source: Artifact,
    matchers: Mapping[str, str],
    resolve: Resolve,
) -> list[DispatchRecord]:
    """Describe a module's dispatches for the results. IR that cannot be read has none."""
    if printed is None:
        return []
    cache, flow = plan.config.cache, printed.path.read_text(errors="replace")
    calls = _calls(plan, index, flow, resolve)
    note = key_of("dispatches", own_code(), printed.sha256, calls)
    if (records := cache.recall(note, list[DispatchRecord])) is None:
        try:
            records = [dispatch.record for dispatch in _read(flow, index, calls)]
        except UnreadableError:
            records = []
        cache.note(note, records)
    completed = []
    for record in records:
        place, configuration = record.location, configurations.get(record.name)
        if place and place.file in ("model.mlir", "model.mlirbc"):
            place = structs.replace(place, file=str(source.path))
        chosen = structs.asdict(configuration) if configuration else {}
        matcher = matchers.get(record.name)
        completed.append(structs.replace(record, location=place, matcher=matcher, **chosen))
    return completed


def peak_memory(plan: Plan, compiled: Sequence[CompiledModule], resolve: Resolve) -> int | None:
    """Return the bytes of device memory that the case's calls need, or None if that is unknown."""
    cache, total = plan.config.cache, 0
    for index, module in enumerate(compiled):
        if module.host is None:
            return None
        host = module.host.path.read_text()
        calls = _calls(plan, index, host, resolve)
        note = key_of("memory", own_code(), module.host.sha256, calls)
        if (peak := cache.recall(note, int)) is None:
            with suppress(UnreadableError):
                each = _public(Module.parse(host)) if calls is None else ()
                peak = peak_bytes(
                    host, [*((name, ()) for name in each), *(call[:2] for call in calls or ())]
                )
            if peak is None:
                return None
            cache.note(note, peak)
        total += peak
    return total


def _public(module: Module) -> list[str]:
    names = (function.symbol for function in module.public_functions)
    return [name for name in names if name and not name.endswith(ASYNC)]


def _read(flow: str, index: int, calls: Sequence[_FunctionCall] | None) -> list[DistinctDispatch]:
    module = Module.parse(flow)
    launches: list[Launch] = []
    if calls is None:  # which of its functions run, and how often, is up to another module
        for name in _public(module):
            launches += (
                replace(launch, is_counted=False) for launch in find_launches(module, name)
            )
    for call in calls or ():
        found = find_launches(module, call.function, call.arguments)
        launches += (replace(launch, count=launch.count * call.repeat) for launch in found)
    return [
        replace(dispatch, module_index=index) for dispatch in distinct_dispatches(module, launches)
    ]


def _calls(plan: Plan, index: int, flow: str, resolve: Resolve) -> list[_FunctionCall] | None:
    """Return the case's calls of that module, or None if it does not call the module itself."""
    case = plan.case
    if index < len(plan.modules) - 1 or (case.compile_only and not case.function):
        return None
    is_dynamic = reads_input_sizes(flow)
    calls = []
    for call in case.sequence:
        inputs = [
            case.values.get(value.use, _UNKNOWN) if value.use else value for value in call.inputs
        ]
        has_numbers = any(not value.file and "=" not in value.text for value in inputs)
        arguments = _arguments(plan, inputs, resolve) if is_dynamic or has_numbers else []
        calls.append(_FunctionCall(call.function, arguments, call.repeat))
    return calls


def _arguments(plan: Plan, inputs: Sequence[Value], resolve: Resolve) -> list[Argument]:
    """Return the shape of each tensor among the inputs, and each whole number."""
    if not plan.runs and any(isinstance(file, RemoteFile) for file in files_of(tuple(inputs))):
        return []
    try:
        loaded = load_values(inputs, lambda file: resolve(file).path)
    except InfrastructureError:  # running the case reports it, and compiling needs no inputs
        return []
    arguments: list[Argument] = []
    for item in loaded:
        if item.tensor and item.primitive:
            whole = is_integer(item.tensor.dtype) or float(item.tensor.array).is_integer()
            arguments.append(int(item.tensor.array) if whole else None)
        else:
            arguments.append(item.tensor.array.shape if item.tensor else None)
    return arguments
