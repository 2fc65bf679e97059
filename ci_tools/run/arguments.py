"""Turns a case's function and inputs, or its sequence of calls, into a `Call` of its modules."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from ci_tools.model.tensors.dtypes import NAMES, TensorError
from ci_tools.model.tensors.tensor import write_raw
from ci_tools.model.tensors.values import Loaded, parse_number
from ci_tools.run.build import Built
from ci_tools.run.calling import load
from ci_tools.run.config import Resolve
from ci_tools.run.control import check_reader
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call, Function, Invocation, Use
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.files import key_of
from ci_tools.util.flags import without
from ci_tools.util.text import counted


def prepare_call(plan: Plan, built: Built, resolve: Resolve, budget: Budget) -> Call:
    case, cache = plan.case, plan.config.cache
    weights = (*built.weights, *((given.scope, resolve(given.file)) for given in case.weights))
    steps = []
    for entry in case.sequence:
        try:
            function = plan.runtime.function(built.modules[-1], entry.function, budget)
        except ToolError:
            check_reader(plan)
            raise
        inputs = load(entry.inputs, resolve)
        _check_inputs(inputs, function)
        if len(entry.results) > function.results:
            counts = (
                f"{counted(function.results, 'result')}, and `results` names {len(entry.results)}"
            )
            raise ToolError("setup", f"{function.name} has {counts}. Give a name for each")
        arguments = tuple(
            Use(item.use) if item.use else as_argument(item, cache) for item in inputs
        )
        steps.append(Invocation(function, arguments, entry.results, entry.repeat))
    texts = tuple(item for item in steps[-1].inputs if isinstance(item, str))
    flags = without(case.run_flags, "--device")
    call = Call(built.modules, steps[-1].function, weights, texts, flags)
    if not case.calls:
        return call
    values = {
        name: as_argument(load([value], resolve)[0], cache) for name, value in case.values.items()
    }
    return replace(call, steps=tuple(steps), values=values, read=tuple(case.expect_values))


def as_argument(item: Loaded, cache: Cache) -> str:
    """As --input takes it. A value that IREE's tools cannot read is written as a raw file."""
    if item.argument:
        return item.argument
    tensor = item.tensor
    assert tensor is not None
    content = hashlib.sha256(tensor.array.tobytes()).hexdigest()
    key = key_of("input", str(tensor.type), tensor.array.dtype.str, content)
    entry = cache.ensure("inputs", key, lambda folder: write_raw(tensor, folder / "input.bin"))
    return f"{tensor.type}=@{entry.folder / 'input.bin'}"


def _check_inputs(inputs: Sequence[Loaded], function: Function) -> None:
    if len(inputs) != function.arguments:
        counts = f"{function.arguments} inputs, and the case gives {len(inputs)}"
        raise ToolError("setup", f"{function.name} takes {counts}. Correct its `inputs`")
    for index, (item, kind) in enumerate(zip(inputs, function.argument_types, strict=True)):
        if item.tensor is None and not item.use:
            raise ToolError("setup", f"input {index} cannot be {item.argument}. Give it a value")
        if item.primitive and item.argument and kind in NAMES:
            try:  # the runtime would cut 5.7 to 5, and wrap what is too large
                parse_number(item.argument, kind)
            except TensorError as error:
                raise ToolError("setup", f"input {index}: {error}") from error
