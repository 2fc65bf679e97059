"""The `cf` dialect: branches between blocks, and assertions."""

import numpy as np

from ci_tools.judge.interpreter import Exit, Frame, evaluates
from ci_tools.judge.values import UndefinedBehaviourError
from ci_tools.mlir.parse import Operation


@evaluates("cf.br", "cf.cond_br", "cf.switch")
def _branch(frame: Frame, operation: Operation) -> Exit:
    number = 0
    if operation.name != "cf.br":
        (flag,) = frame.integers(operation.operands[:1])
        if operation.name == "cf.cond_br":
            number = 0 if flag else 1
        elif flag in operation.cases:
            number = 1 + operation.cases.index(flag)  # the default comes first
    label, passed = operation.successors[number]
    return Exit([frame.values[name] for name in passed], label)


@evaluates("cf.assert")
def _assert(frame: Frame, operation: Operation) -> None:
    if np.any(~frame[operation.operands[0]] & frame.active):
        raise UndefinedBehaviourError(operation, f"fails: {operation.strings[0]}")
