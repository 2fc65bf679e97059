"""A case's expected values: given in the suite, or computed by a reference."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from ci_tools.model.case import PythonReference, label_of
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import read_raw, write_raw
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.build import Built
from ci_tools.run.cached_judging import judged_values
from ci_tools.run.calling import Way, call_outputs
from ci_tools.run.config import Resolve, load
from ci_tools.run.judged import Expected, Judgement, input_hashes, read_judged
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.util.files import key_of
from ci_tools.util.text import counted

_SUITE = "the suite's expected values"
_ITSELF = "the compiler itself, on a generic CPU, which misses a fault that both compiles share"


class _Facts(NamedTuple):
    types: list[str]  # of the results, and then of the values
    names: list[str]  # of the values
    written: tuple[str, ...] | None


def expected_values(
    plan: Plan, built: Built, call: Call, resolve: Resolve, budget: Budget
) -> Expected:
    case = plan.case
    if not case.reference:
        return _from_suite(plan, call, resolve)
    if case.reference == "cpu":
        return _from_cpu(plan, built, call, resolve, budget)
    if not (judged := built.reference_outputs):
        # Bundles of earlier releases hold no values for `reference: onnxruntime`.
        judged = judged_values(plan, CompileJob(built.modules[-1], ()), (), resolve)
    expected = read_judged(judged, call)
    if isinstance(case.reference, PythonReference):
        name = f"{Path(label_of(case.reference.file)).name}:{case.reference.name}"
        return replace(expected, judgement=Judgement(f"the Python reference {name}"))
    return expected


def _from_suite(plan: Plan, call: Call, resolve: Resolve) -> Expected:
    results: list[Loaded] = []
    for entry, step in zip(plan.case.sequence, call.sequence, strict=True):
        own, count = load(entry.expect, resolve), step.function.results
        if own and len(own) != count:
            counts = f"{counted(count, 'result')}, and the case expects {len(own)}"
            problem = f"{step.function.name} has {counts}"
            raise ToolError("setup", f"{problem}. Use (ignored) to pass over one")
        results += own or [Loaded(None, "(ignored)")] * count
    values = {name: load([value], resolve)[0] for name, value in plan.case.expect_values.items()}
    if not any(entry.expect for entry in plan.case.sequence):
        results = []
    origin = f"values recorded with {plan.case.recorded}" if plan.case.recorded else _SUITE
    return Expected(results, values, judgement=Judgement(origin if results or values else ""))


def _from_cpu(plan: Plan, built: Built, call: Call, resolve: Resolve, budget: Budget) -> Expected:
    cache, reference = plan.config.cache, plan.as_reference()
    tools = reference.config.toolchain
    watches = not plan.config.options.no_worker and bool(find_bindings(tools))
    # Or memory that neither side writes would hold the same poison on both, and match.
    way: Way = "on zeroed memory"
    key = key_of(
        [module.sha256 for module in built.reference_modules],
        [(scope, file.sha256) for scope, file in call.weights],
        (input_hashes(plan.case, resolve), call.function, watches, way),
        (tools.runtime_digest, reference.launcher.variables),
    )
    on_cpu = replace(call, modules=built.reference_modules, flags=())

    def build(folder: Path) -> object:
        with cache.scratch() as scratch:
            try:
                outputs = call_outputs(reference, on_cpu, budget, scratch, way=way, watch=True)
            except ToolError as error:
                problem = f"the cpu reference failed: {error.reason}"
                raise ToolError("setup", problem, error.log) from None
            tensors = [*outputs.results, *outputs.values.values()]
            for index, tensor in enumerate(tensors):
                write_raw(tensor, folder / f"{index}.bin")
        written = outputs.written if outputs.by_worker else None
        return [str(tensor.type) for tensor in tensors], list(outputs.values), written

    entry = cache.ensure("references", key_of("outputs", key), build)
    if watches and entry.was_cached and entry.facts(_Facts).written is None:
        # The worker failed that time, so the arguments were not seen. It may work now.
        entry = cache.ensure("references", key_of("outputs", key, uuid4().hex), build)
    kinds, names, written = entry.facts(_Facts)
    files = [(kind, entry.folder / f"{index}.bin") for index, kind in enumerate(kinds)]
    found = [Loaded(read_raw(at, TensorType.parse(kind)), f"{kind}=@{at}") for kind, at in files]
    count = len(found) - len(names)
    values = dict(zip(names, found[count:], strict=True))
    return Expected(found[:count], values, written, Judgement(_ITSELF))
