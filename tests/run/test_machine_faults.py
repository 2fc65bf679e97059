"""A fault of the machine never satisfies an expected failure."""

import pytest

from ci_tools.toolchain.failure import explain
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import Finished
from tests.support.cli import iree_ci
from tests.support.programs import RIGHT, suite
from tests.support.toolchains import build_tree, on_models

XFAIL = {"xfail": {"stage": ["compile", "run"], "reason": "an old bug", "crash": True}}


def can_be_expected(code, said):
    try:
        return explain(Finished((), code, "", said, 1.0), "tool").cause in ("refused", "crash")
    except InfrastructureError:
        return False


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (1, "a.c:1: RESOURCE_EXHAUSTED; libc allocator failed the request"),
        (1, "a.c:1: INTERNAL; thread creation failed with 11"),
        (1, "a.c:1: UNKNOWN; VK_ERROR_OUT_OF_HOST_MEMORY"),
        (1, "m.mlir:1:1: error: cannot open output file: Too many open files"),
        (1, "Linking failed; escaped command line returned exit code 35072"),
        (1, "MemoryError"),
        (1, "src/iree/io/stdio_stream.c:399: UNKNOWN; write failed, possibly out of disk space"),
        (1, "src/iree/io/file_contents.c:159: UNKNOWN; unable to duplicate file descriptor"),
        (-6, "LLVM ERROR: pthread_create failed: Resource temporarily unavailable"),
        (-6, "LLVM ERROR: IO failure on output stream: Input/output error"),
        (-6, "Memory access fault by GPU node-1\nstd::bad_alloc"),
        *((code, "Stack dump:") for code in (-1, -2, -3, -7, -9, -15, -24, -25, 143, 124, 127)),
    ],
)
def test_what_a_machine_can_cause_cannot_be_expected(code, said):
    assert not can_be_expected(code, said)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (1, "a.c:1: RESOURCE_EXHAUSTED; stack overflow"),
        (1, "m.mlir:1:1: error: @out_of_memory_test uses 99 bytes of shared memory"),
        (1, "Linking failed; escaped command line returned exit code 256"),
        (-11, "Stack dump:"),
    ],
)
def test_a_programs_own_fault_can(code, said):
    assert can_be_expected(code, said)


def test_a_runtime_that_cannot_allocate_fails_its_case():
    limited = 'ulimit -v 400000; exec "$REAL" "$@"'
    huge = {"inputs": ["500000000xf32=1"], "expect": [], "run_flags": ["--device=local-sync"]}
    path = suite(RIGHT | XFAIL | huge)
    tools = build_tree("tree", iree_run_module=limited)
    case = iree_ci("run", path, "--toolchain", tools, "--no-worker").case
    assert (case["outcome"], case["cause"]) == ("fail", "memory")


def test_a_compiler_that_is_ended_from_outside_is_an_error():
    tools = build_tree("tree", iree_compile=on_models("echo 'Stack dump:' >&2; kill -TERM $$"))
    case = iree_ci("run", suite(RIGHT | XFAIL), "--toolchain", tools).case
    assert case["outcome"] == "error" and "SIGTERM" in case["reason"]
