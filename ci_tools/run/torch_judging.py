"""Has PyTorch work out what an exported module should give, and how far its own types stray."""

from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of bf16 and fp8)
import numpy as np

from ci_tools.judge.tolerance import allowance_for
from ci_tools.model.case import EXPORTED_FILES
from ci_tools.model.tensors.dtypes import dtype_name
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Allowance
from ci_tools.run.judged import Judgement, Script, write_judged
from ci_tools.run.judging import (
    EVALUATOR,
    IS_RANDOM,
    Evaluation,
    Judging,
    as_stored,
    raise_if_of_the_machine,
)
from ci_tools.run.plan import Plan
from ci_tools.run.python_reference import calls_request
from ci_tools.run.torch_export import TorchExport
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError

_EVALUATED_ELEMENTS = 3e7  # in a module's tensors; above this, PyTorch judges alone


class _Values(NamedTuple):
    """Tensors have the names that `write_judged` takes, and wider arrays than their types."""

    judge: str
    exact: dict[str, Tensor]
    allowances: dict[str, Allowance]
    hints: list[str]  # likely causes, should a result be wrong
    is_random: bool


def write_by_pytorch(judging: Judging, export: TorchExport, folder: Path) -> None:
    """Do as `Judging.write` does. On a small module, the evaluator adds its tolerance and hints."""
    given = _ask_pytorch(judging.plan, judging.script, export)
    if given.is_random:
        return write_judged(folder, {}, {}, Judgement(gap=IS_RANDOM))
    found = judging.evaluate() if export.answer.elements < _EVALUATED_ELEMENTS else Evaluation()
    tensors = {name: as_stored(exact) for name, exact in given.exact.items()}
    allowances, is_import_wrong = dict(given.allowances), False
    hints = [*found.hints, *given.hints]
    for name in tensors.keys() & found.tensors.keys():
        if found.tensors[name].array.shape == tensors[name].array.shape:
            # One run of PyTorch shows one way to round, and a right compiler may take another.
            ours, theirs = found.allowances[name], allowances[name]
            bound = np.maximum(ours.bound, theirs.bound)
            allowances[name] = Allowance(bound, *map(max, ours[1:], theirs[1:]))
            found.allowances[name] = allowances[name]
        is_import_wrong |= not found.agrees_on(name, tensors[name])
    if is_import_wrong:
        how = f"{EVALUATOR} already disagrees with PyTorch"
        hints = [f"The fault is in the export or the import, after which {how}", *hints]
    judgement = Judgement(
        given.judge, hints, is_import_wrong=is_import_wrong, narrow_sum=found.narrow_sum
    )
    return write_judged(folder, tensors, allowances, judgement, found.exact)


def _ask_pytorch(plan: Plan, script: Script, export: TorchExport) -> _Values:
    plan.config.listener.working(plan.case.id, "PyTorch")
    with plan.config.cache.scratch() as folder:
        request = calls_request(script, folder)
        request["weights"] = str(export.file(EXPORTED_FILES[1]).path)
        try:
            answer = export.python.run("judge", request, folder, Budget(plan.timeout))
        except ToolError as error:
            raise_if_of_the_machine(error)
            raise
        with np.load(folder / "exact.npz") as wide, np.load(folder / "own.npz") as narrow:
            exact, own = dict(wide), dict(narrow)

    def type_of(name: str) -> str:
        kind, _, rest = name.partition(" ")
        if kind == "result":
            return dtype_name(np.dtype(answer.types[int(rest.split()[1])]))
        given = script.tensors.get(rest)
        return given.dtype if given else dtype_name(own[name].dtype)

    tensors, allowances, overflows = {}, {}, False
    for name, noisy in own.items():
        array = exact.get(name, noisy)
        if array.shape != noisy.shape or array.dtype.kind != noisy.dtype.kind:
            array = noisy  # the module reinterprets bits, or rounding changes what a mask selects
        wider = array.astype("float64") if array.dtype.kind == "f" else array
        tensors[name] = Tensor(wider, type_of(name))
        allowances[name] = allowance_for(tensors[name], [Tensor(noisy, type_of(name))])
        overflows |= bool(np.any(np.isfinite(array) & ~np.isfinite(noisy)))
    hints = ["In the module's own types, PyTorch overflows too"] if overflows else []
    if answer.not_widened:
        problem = f"PyTorch cannot run the module in wider types ({answer.not_widened})"
        hints.append(f"{problem}, so its tolerance may be too tight. If so, give one")
    return _Values(f"PyTorch {answer.version}", tensors, allowances, hints, answer.is_random)
