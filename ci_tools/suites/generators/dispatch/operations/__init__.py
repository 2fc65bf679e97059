"""The operations of the dispatch suite, one per module. `base` says what each must provide."""

from typing import get_args

from ci_tools.suites.generators.dispatch.operations.attention import Attention
from ci_tools.suites.generators.dispatch.operations.base import Contraction, DispatchOperation
from ci_tools.suites.generators.dispatch.operations.convolution import Convolution
from ci_tools.suites.generators.dispatch.operations.matmul import Matmul

__all__ = [
    "OPERATIONS",
    "AnyOperation",
    "Attention",
    "Contraction",
    "Convolution",
    "DispatchOperation",
    "Matmul",
]

# The registry. It is a union because msgspec needs one to read a stored dispatch.
AnyOperation = Matmul | Convolution | Attention
OPERATIONS: dict[str, type[AnyOperation]] = {
    operation.op(): operation for operation in get_args(AnyOperation)
}
