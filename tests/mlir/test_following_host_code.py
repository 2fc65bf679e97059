"""The memory that a call holds follows from its arguments, through loops and branches."""

import pytest

from ci_tools.mlir.host import peak_bytes

HOST = """module {
  util.func public @main(%n: index) {
    %c8 = arith.constant 8 : index
    %c64 = arith.constant 64 : index
    %many = arith.cmpi sgt, %n, %c8 : index
    scf.if %many {
      %0 = scf.for %i = %c8 to %n step %c8 iter_args(%size = %c64) -> (index) {
        %1 = arith.addi %i, %size : index
        %2 = stream.resource.alloc uninitialized : !stream.resource<transient>{%1}
        scf.yield %1 : index
      }
    } else {
      %0 = util.align %n, %c64 : index
      %1 = stream.resource.alloc uninitialized : !stream.resource<transient>{%0}
    }
    util.return
  }
}"""


@pytest.mark.parametrize(("argument", "peak"), [(16, 72), (3, 64), (None, None)])
def test_only_the_branch_that_runs_counts_and_a_loop_has_its_first_values(argument, peak):
    assert peak_bytes(HOST, [("main", [argument])]) == peak
