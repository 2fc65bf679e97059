"""Holds a module's dispatches, as the compiler formed them, against its source in f64.

In 16 bits or quantised, rounding moves a result as far as a small fault does. With both programs
evaluated in f64 there is no such noise, so a fault in any pass up to the `flow` phase stands out.
"""

from collections.abc import Mapping, Sequence

from ci_tools.judge.compare import compare_within
from ci_tools.judge.folding import Folded
from ci_tools.judge.sequence import Called
from ci_tools.judge.tolerance import allowance_for
from ci_tools.judge.values import EvaluationError
from ci_tools.mlir.parse import Module, resources_in
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.judging import Judging, in_f32
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel

Tensors = Mapping[str, Tensor]


def fault_in_forming(judging: Judging, exact: Tensors, job: CompileJob, flow: Artifact) -> str:
    """Say how a job's `flow` phase differs from the source's `exact` values, if it does.

    Raises ToolError if that cannot be told.
    """
    plan = judging.plan
    try:
        with cancel.move_on_after(plan.timeout):
            module = Module.parse(text := flow.path.read_text(errors="replace"))
            if not module.resources.keys() >= set(resources_in(text)):  # large ones are left out
                module = Module.parse(plan.compiler.compile_to("flow", job, Budget(plan.timeout)))
            return _fault(judging, exact, module)
    except (EvaluationError, UnreadableError, TensorError) as error:
        raise ToolError("setup", str(error)) from error
    raise ToolError("timeout", f"that takes over {plan.timeout:g} s. Raise --timeout")


def _fault(judging: Judging, exact: Tensors, flow: Module) -> str:
    formed = judging.calls.run(flow, doing="evaluating its dispatches in f64").named
    if not _difference(formed, exact, ()):
        return ""
    source = Module.parse(judging.imported())
    folded = [Folded(source, direction) for direction in (0, 1, -1)]
    samples = judging.calls.samples(source, folded, "finding what folded constants explain")
    if not (difference := _difference(formed, exact, samples)):
        return ""
    return (
        "a pass between the input and flow phases changes what the program computes, although "
        f"rounding hides that on the device. With both phases evaluated in f64, {difference}"
    )


def _difference(formed: Tensors, exact: Tensors, samples: Sequence[Called]) -> str:
    """Describe the first value that is further off than an f32 program's result may be."""
    for name, right in exact.items():
        if name not in formed:  # an argument that only the source writes in place
            continue
        noisy = [in_f32(sample.named[name]) for sample in samples if name in sample.named]
        # The compiler may have demoted a result's type.
        got = Tensor(in_f32(formed[name]).array.astype(right.array.dtype), right.dtype)
        comparison = compare_within(got, right, allowance_for(right, noisy))
        if not comparison.passed:
            label = name.replace("result 0 ", "result ").removeprefix("written ")
            return f"{label}: {comparison.summary.partition('; would need')[0]}"
    return ""
