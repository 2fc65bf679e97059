"""The device worker: poison, restarts, and confirmation by the plain tool."""

import shlex
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from ci_tools.run import calling
from ci_tools.toolchain.locate import _find_python, _pip_install
from ci_tools.toolchain.worker.pool import WorkerPool
from tests.support.cli import iree_ci, write
from tests.support.gpus import vulkan_devices
from tests.support.programs import DOUBLE, RIGHT, WRONG, suite
from tests.support.toolchains import TOOLS, build_tree, real_tool

# Writes the first SIZE of its 1,024 results.
PARTIAL = """
func.func @main(%x: tensor<SIZExf32>) -> tensor<1024xf32> {
  %e = tensor.empty() : tensor<1024xf32>
  %y = arith.addf %x, %x : tensor<SIZExf32>
  %r = tensor.insert_slice %y into %e[0] [SIZE] [1] : tensor<SIZExf32> into tensor<1024xf32>
  return %r : tensor<1024xf32>
}
"""
WILD = """
func.func @main(%x: tensor<4xf32>, %at: tensor<4xi64>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %y = linalg.map ins(%at : tensor<4xi64>) outs(%e : tensor<4xf32>) (%i: i64, %out: f32) {
    %index = arith.index_cast %i : i64 to index
    %v = tensor.extract %x[%index] : tensor<4xf32>
    linalg.yield %v : f32
  }
  return %y : tensor<4xf32>
}
"""
ENDLESS = """
func.func @main(%step: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %end = arith.constant 1 : i32
  %last = scf.while (%i = %zero) : (i32) -> i32 {
    %more = arith.cmpi slt, %i, %end : i32
    scf.condition(%more) %i : i32
  } do {
  ^bb0(%i: i32):
    %next = arith.addi %i, %step : i32
    scf.yield %next : i32
  }
  return %last : i32
}
"""


def logging_wrapper(before=":"):
    """A --run-wrapper that logs whether it starts a worker or the plain tool."""
    log = write("started.log", "")
    script = f'case $* in *iree-run-module*=double*) kind=plain;; *iree-run-module*) kind=control;; *) kind=worker;; esac\necho $kind >>{log}\n{before}\nexec "$@"'
    wrapper = write("wrapper.sh", f"#!/bin/bash\n{script}\n")
    wrapper.chmod(0o755)
    return ("--run-wrapper", shlex.quote(str(wrapper)), "-j1"), lambda: log.read_text().split()


def partial(size, value):
    write(f"partial{size}.mlir", PARTIAL.replace("SIZE", str(size)))
    given = {"inputs": [f"{size}xf32={value}"], "expect": [f"1024xf32={2 * value}"]}
    return {"source": f"partial{size}.mlir", **given}


def test_one_process_runs_every_case_unless_told_otherwise():
    options, started = logging_wrapper()
    path = suite(RIGHT, RIGHT, RIGHT)

    assert iree_ci("run", path, *options).code == 0
    assert started() == ["worker"]
    assert iree_ci("run", path, *options, "--no-worker").code == 0
    assert started() == ["worker", "plain", "plain", "plain"]


@pytest.mark.slow
@pytest.mark.parametrize("sku", ["cpu", pytest.param("vulkan", marks=pytest.mark.exhaustive)])
def test_a_kernel_that_skips_part_of_its_output_fails_after_the_correct_one(sku):
    # Zeros are what fresh memory holds, so the plain tool may well pass the last case.
    path = suite(partial(1024, 1), partial(512, 1), partial(512, 0))
    right, skipping, lucky = iree_ci("run", path, "--sku", sku, "-j1").cases.values()

    if "no vulkan is visible" in right["reason"]:
        pytest.skip("there is no Vulkan driver")
    assert [case["outcome"] for case in (right, skipping, lucky)] == ["pass", "fail", "fail"]
    assert skipping["comparisons"][0]["nans"] == lucky["comparisons"][0]["nans"] == 512
    assert all("leaves output unwritten" in case["reason"] for case in (skipping, lucky))


@pytest.mark.slow
def test_a_crash_and_a_hang_each_cost_one_case():
    write("wild.mlir", WILD)
    write("endless.mlir", ENDLESS)
    wild = {"source": "wild.mlir", "inputs": ["4xf32=1", "4xi64=500000000"]}
    ending = {"source": "endless.mlir", "inputs": ["1"], "expect": ["1"]}
    iree_ci("run", suite(ending))  # so that the limit below is not spent on compiling
    path = suite(wild, RIGHT, {"source": "endless.mlir", "inputs": ["0"], "timeout": 0.5}, ending)
    cases = iree_ci("run", path, "-j1").cases.values()

    assert [(case["outcome"], case["cause"]) for case in cases] == [
        ("fail", "crash"),
        ("pass", None),
        ("fail", "timeout"),
        ("pass", None),
    ]


@pytest.mark.slow
def test_a_failure_is_confirmed_once(own_cache):
    options, started = logging_wrapper()
    known = {"xfail": {"stage": ["run", "compare"], "reason": "known"}}
    path = suite(WRONG, *(RIGHT | known | {"inputs": [f"{size}xf32=1"]} for size in (4, 5)))
    first = iree_ci("run", path, *options).outcomes
    confirmations = started().count("plain")

    assert list(first.values()) == ["fail", "xfail", "xfail"] and confirmations == 3
    assert iree_ci("run", path, *options).outcomes == first
    assert started().count("plain") == confirmations


@pytest.mark.slow
def test_a_warm_run_notices_a_device_that_now_gives_other_values(own_cache):
    options, started = logging_wrapper(
        f"[ $kind != worker ] || [ ! -e {Path('broken').absolute()} ] "
        """|| exec "$@" < <(sed -u 's/"pattern": "00/"pattern": "01/')"""
    )
    path = suite(WRONG)
    assert iree_ci("run", path, *options).case["outcome"] == "fail"

    write("broken", "")  # which changes the last bit of one element
    assert iree_ci("run", path, *options).case["outcome"] == "fail"
    assert started().count("plain") == 2


@pytest.mark.slow
def test_a_kept_refusal_needs_todays_control(own_cache):
    options, _ = logging_wrapper(
        f"[ $kind = worker ] || [ ! -e {Path('broken').absolute()} ] || exit 1"
    )
    path = suite(RIGHT | {"xfail": {"stage": "run", "reason": "known"}, "inputs": ["5xf32=1"]})

    assert iree_ci("run", path, *options).case["outcome"] == "xfail"
    write("broken", "")
    assert iree_ci("run", path, *options).case["outcome"] == "error"


def test_unwritten_integers_match_no_reference():
    write("ints.mlir", PARTIAL.replace("SIZE", "512").replace("f32", "i32").replace("addf", "addi"))
    path = suite({"source": "ints.mlir", "inputs": ["512xi32=1"], "reference": "cpu"})
    case = iree_ci("run", path).case

    assert case["outcome"] == "fail" and "leaves output unwritten" in case["reason"]


def spoiling_wrapper(edit):
    """A --run-wrapper that passes the worker's requests through `sed`."""
    return logging_wrapper(f'[ $kind != worker ] || exec "$@" < <(sed -u {shlex.quote(edit)})')[0]


@pytest.mark.slow
def test_a_failure_that_only_the_poison_brings_out_counts():
    options = spoiling_wrapper('/"poison": 255/s/"shape": .4./"shape": [2, 2]/')
    case = iree_ci("run", suite(RIGHT), *options).case

    assert case["outcome"] == "fail" and "reads memory that it never wrote" in case["reason"]


@pytest.mark.slow
def test_a_failure_that_a_new_worker_does_not_repeat_is_flaky():
    options = spoiling_wrapper('2s/"shape": .4./"shape": [2, 2]/')
    in_calls = {
        "source": "double.mlir",
        "calls": [{key: RIGHT[key] for key in ("inputs", "expect")}],
    }
    done = iree_ci("run", suite(RIGHT, RIGHT, in_calls), *options)

    assert list(done.outcomes.values()) == ["pass", "flaky", "flaky"]


def test_a_broken_worker_satisfies_no_expected_failure():
    options = spoiling_wrapper('s/"shape": .4./"shape": [2, 2]/')
    case = {"source": "double.mlir", "calls": [{"inputs": RIGHT["inputs"]}]}
    path = suite(case | {"xfail": {"stage": "run", "reason": "known"}})

    assert iree_ci("run", path, *options).case["outcome"] == "error"


def test_the_plain_tool_has_the_last_word_and_the_disagreement_is_said():
    mend = 'set -- "${@/--input=4xf32=9/--input=4xf32=1}"'
    options, _ = logging_wrapper(mend)
    case = iree_ci("run", suite(RIGHT | {"inputs": ["4xf32=9 2 3 4"]}), *options).case

    assert case["outcome"] == "pass"
    assert "the device worker disagrees with iree-run-module" in case["warnings"][0]


@pytest.mark.slow
def test_a_plain_tool_that_hangs_does_not_hide_what_the_worker_saw(monkeypatch):
    vulkan_devices()
    monkeypatch.setattr(calling, "_CONFIRM_SECONDS", 0.2)
    options, _ = logging_wrapper("[ $kind != plain ] || exec sleep 600")
    case = iree_ci("run", suite(RIGHT | {"inputs": ["5xf32=1"]}), "--sku", "vulkan", *options).case

    assert (case["outcome"], case["cause"]) == ("fail", "refused")
    assert "INVALID_ARGUMENT" in case["reason"] and "hangs on it instead" in case["reason"]


def test_a_worker_that_cannot_start_or_take_a_flag_leaves_the_case_to_the_plain_tool():
    options, started = logging_wrapper('[ $kind = plain ] || [ -z "$BROKEN" ] || exit 1')
    flagged = RIGHT | {"run_flags": ["--device_allocator=caching"]}
    done = iree_ci("run", suite(flagged, RIGHT | {"env": {"BROKEN": "1"}}), *options)

    assert (done.code, started()) == (0, ["plain", "worker", "plain"])
    assert all("unwritten output was not" in case["warnings"][0] for case in done.cases.values())


def test_a_fault_in_the_workers_own_code_is_no_refusal():
    options = spoiling_wrapper('s/"fenced"/"fence"/')
    case = {"source": "double.mlir", "calls": [{"inputs": RIGHT["inputs"]}]}
    path = suite(case | {"xfail": {"stage": "run", "reason": "known"}}, RIGHT)

    assert list(iree_ci("run", path, *options).outcomes.values()) == ["error", "pass"]


@pytest.mark.parametrize("release", [None, pytest.param("3.4.0", marks=pytest.mark.network)])
def test_the_worker_agrees_with_the_plain_tool_on_buffers_and_bare_numbers(release):
    same = "func.func @{0}(%x: {1}) -> {1} {{ return %x : {1} }}\n".format
    write("kinds.mlir", DOUBLE + same("number", "f32") + same("buffer", "!hal.buffer"))
    cases = (
        {"function": "double", "calls": [{key: RIGHT[key] for key in ("inputs", "expect")}]},
        {"function": "number", "inputs": ["2.5"], "expect": ["2.5"]},
        {"function": "buffer", "calls": [{"inputs": ["&2xi8=1 2"], "expect": ["2xi8=1 2"]}]},
    )
    path = suite(*({"source": "kinds.mlir"} | case for case in cases))
    done = iree_ci("run", path, "-j1", *(["--toolchain", release] if release else []))

    assert set(done.outcomes.values()) == {"pass"}
    in_calls, number, buffer = (case["warnings"] for case in done.cases.values())
    assert not in_calls and not buffer
    assert "bindings cannot pass a bare f32" in number[0] if release else not number


def test_a_runtime_behind_a_script_is_never_swapped_for_other_bindings():
    tools = build_tree("tree", iree_run_module=f'touch {Path("ran").absolute()}; exec "$REAL" "$@"')

    done = iree_ci("run", suite(RIGHT), "--toolchain", tools)

    assert done.code == 0 and "unwritten output is not looked for" in done.stderr
    assert Path("ran").exists()


@pytest.mark.slow
def test_the_worker_keeps_nothing_of_a_case_and_ends_with_its_run(monkeypatch):
    close_idle, seen = WorkerPool.close_idle, []

    def look_and_close(pool):
        ((_, idle, _),) = pool._idle
        own = Path(f"/proc/{idle._child.pid}")
        seen.append((len(list((own / "fd").iterdir())), (own / "maps").read_text().count(".vmfb")))
        close_idle(pool)
        assert not own.exists()

    monkeypatch.setattr(WorkerPool, "close_idle", look_and_close)
    iree_ci("run", suite(RIGHT))
    iree_ci("run", suite(*[RIGHT] * 200), "-j1")

    after_one, after_many = seen
    assert after_many == after_one


def test_bindings_for_a_python_that_is_absent_are_an_error_that_names_the_fix():
    for name in TOOLS:
        inner = "compiler/_mlir_libs" if name in TOOLS[:2] else "_runtime_libs"
        tool = write(f"site/iree/{inner}/{name}", f'#!/bin/sh\nexec "{real_tool(name)}" "$@"\n')
        tool.chmod(0o755)
    write("site/iree/_runtime_libs/_runtime.cpython-399-x86_64-linux-gnu.so", "")
    run = ("run", suite(RIGHT), "--toolchain", "site")
    case = iree_ci(*run).case

    assert case["outcome"] == "error" and 'python-version: "3.99"' in case["reason"]
    assert iree_ci(*run, "--no-worker").case["outcome"] == "pass"


@pytest.mark.network
def test_wheels_for_another_python_keep_the_worker():
    """Python 3.12 and later share one wheel, so only an older one can be the other."""
    other = "3.10" if sys.version_info.minor == 11 else "3.11"
    if not _find_python(other):
        pytest.skip(f"there is no python{other} on the PATH")
    wheel = f"iree-base-runtime=={version('iree-base-runtime')}"
    _pip_install(["--python-version", other, wheel], Path("site").absolute(), wheel)
    Path("site/iree/compiler").symlink_to(real_tool("iree-compile").parents[1])
    in_calls = {
        "source": "double.mlir",
        "calls": [{key: RIGHT[key] for key in ("inputs", "expect")}],
    }
    case = iree_ci("run", suite(in_calls), "--toolchain", "site").case

    assert case["outcome"] == "pass", case["reason"]
