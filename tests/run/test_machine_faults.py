"""A fault of the machine never satisfies an expected failure."""

import threading

import pytest

from ci_tools.run.pipeline import Pipeline
from ci_tools.toolchain.failure import explain
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.process import Finished
from tests.support.cli import iree_ci, write
from tests.support.programs import DOUBLE, RIGHT, suite
from tests.support.toolchains import build_tree, on_models

XFAIL = {"xfail": {"stage": ["compile", "run"], "reason": "an old bug", "crash": True}}


def can_be_expected(code, said):
    try:
        return explain(Finished(code, "", said, 1.0), "tool").cause in ("refused", "crash")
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


@pytest.mark.slow
def test_a_full_disk_is_an_error_that_is_neither_expected_nor_cached(tmp_path, own_cache, server):
    script = (
        f'[ -e "{tmp_path}/freed" ] || set -- "${{@/module.vmfb//dev/full}}"; exec "$REAL" "$@"'
    )
    command = (
        "run",
        suite(RIGHT | {"xfail": {"stage": "compile", "reason": "r"}}),
        "--toolchain",
        build_tree("tree", iree_compile=script),
    )
    case = iree_ci(*command).case
    assert case["outcome"] == "error" and "No space left" in case["reason"]
    write("freed", "")
    assert iree_ci(*command).case["outcome"] == "xpass"


@pytest.mark.slow
def test_a_full_disk_during_a_download(own_cache, server):
    url = server.add("/double.mlir", DOUBLE)
    part = own_cache / "v1/partial" / key_of("url", url)
    part.parent.mkdir(parents=True)
    part.symlink_to("/dev/full")
    done = iree_ci("run", suite(RIGHT | {"source": url}))
    assert done.code == 4 and "No space left" in done.case["reason"]
    part.unlink()
    assert iree_ci("run", "suite.yaml").code == 0


@pytest.mark.slow
def test_fetching_does_not_use_up_the_time_limit(server):
    iree_ci("run", suite(RIGHT))
    server.faults = [lambda request: (server.closing.wait(4), request.serve())]
    done = iree_ci(
        "run", suite(RIGHT | {"source": server.add("/double.mlir", DOUBLE)}), "--timeout", 3
    )
    assert done.case["outcome"] == "pass"


def test_a_runtime_that_says_nothing_and_writes_nothing_is_not_a_pass():
    done = iree_ci("run", suite(RIGHT), "--toolchain", build_tree("tree", iree_run_module="exit 0"))
    assert done.case["outcome"] == "error" and "exited with 0" in done.case["reason"]


@pytest.mark.parametrize("threads", [0, 1])
def test_a_run_makes_do_with_the_threads_that_it_gets(monkeypatch, threads):
    write("mirror/m.mlir", DOUBLE)
    path = suite(RIGHT, RIGHT | {"source": "https://example.invalid/m.mlir"})
    start, left = threading.Thread.start, [None] * threads

    def limited(thread):
        if not left:
            raise RuntimeError("can't start new thread")
        left.pop()
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    done = iree_ci("run", path, "--offline", "--mirror", "https://example.invalid/=mirror")
    assert list(done.outcomes.values()) == ["pass", "pass"]


def test_a_stage_that_raises_costs_its_case_and_does_not_hang_the_run(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Pipeline, "check", exhausted)
    case = iree_ci("run", suite(RIGHT)).case
    assert (case["outcome"], case["cause"]) == ("error", "memory")
