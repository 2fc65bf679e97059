"""What each operation computes, in one module for each dialect.

Register a function with `@evaluates("dialect.name")`, or with `elementwise` if it treats each
element by itself. The named operations of linalg are spelt out in `mlir/named_ops.py`.
"""

from ci_tools.judge.dialects import (  # noqa: F401 (each fills the registry)
    arith,
    complex,
    iree,
    linalg,
    linalg_ext,
    math,
    scf,
    tensor,
)
