"""A failure has one signature, whichever tool met it and whatever a report adds to its words."""

import pytest

from ci_tools.toolchain.failure import ToolError, explain, signature_of
from ci_tools.util.process import Finished


@pytest.mark.parametrize(
    ("code", "log"),
    [
        (1, "a.mlir:3:5: error: 'linalg.generic' op is WHAT"),
        (1, "iree/hal/buffer.c:12: OUT_OF_RANGE; is WHAT"),
        (-6, "iree-compile: a.cpp:1: Assertion (is WHAT) failed."),
    ],
)
def test_a_signature_has_only_the_tools_words(code, log):
    def error(tool, what):
        return explain(Finished(code, "", log.replace("WHAT", what), 0.0), tool)

    first = error("iree-run-module", "too large")
    stored = ToolError(first.cause, f"{first.reason}. Some new advice", first.log, first.location)
    alike = (first, stored, error("the device worker", "too large"))
    (signature,) = set(map(signature_of, alike))
    assert signature != signature_of(error("iree-run-module", "not aligned"))
