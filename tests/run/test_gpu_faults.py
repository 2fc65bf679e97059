"""What ROCm does when a run goes wrong, injected under IREE's real HIP driver."""

import json
import os
from pathlib import Path

import pytest

from ci_tools.toolchain import control
from tests.support.cli import iree_ci, start, write
from tests.support.gpus import MI300X, plug_in, plug_in_mi300x
from tests.support.programs import DOUBLE, RIGHT, suite

EXCUSED = RIGHT | {"xfail": {"stage": "run", "reason": "r"}}
SLICES = [
    MI300X | {"simd_count": 152, "location_id": 256 + index, "unique_id": 7} for index in (0, 1)
]
TIMED = RIGHT | {"benchmark": {"samples": 1, "flags": ["--benchmark_min_time=1x"]}}


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        ("hang", "crash", "HW Exception by GPU node-2 reason :GPU Hang"),
        ("bad-address", "crash", "Memory access fault by GPU node-2 on address 0x7f0000001000"),
        ("queue-error", "crash", "aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"),
        ("launch-failure", "crash", "hipErrorLaunchFailure"),
        ("no-binary", "setup", "hipErrorNoBinaryForGpu"),
        ("no-memory", "memory", "ran out of GPU memory (hipErrorOutOfMemory)"),
    ],
)
def test_a_fault_that_spares_the_gpu_fails_the_case_unexcused(monkeypatch, fault, cause, said):
    hip = plug_in(monkeypatch, MI300X)
    hip.inject(fault, "double")
    case = iree_ci("run", suite(EXCUSED)).case
    assert (case["outcome"], case["cause"]) == ("fail", cause)
    assert said in case["reason"] and "-j" not in case["reason"]
    assert hip.launches[-1] == (0, "control")


@pytest.mark.parametrize(
    ("fault", "options", "said"),
    [
        ("bad-address", ["--no-worker"], "Memory access fault by GPU"),
        ("bad-address+no-abort", [], "hipErrorIllegalAddress"),
        ("queue-error+no-abort+late", [], "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"),
    ],
)
def test_a_faulting_kernel_is_a_crash_and_frees_the_gpu(monkeypatch, fault, options, said):
    plug_in(monkeypatch, MI300X).inject(fault, "square")
    write("square.mlir", DOUBLE.replace("double", "square").replace("addf", "mulf"))
    faulting = {"source": "square.mlir", "xfail": {"stage": "run", "reason": "r", "crash": True}}
    done = iree_ci("run", suite(RIGHT | faulting, RIGHT), "-j", 1, "--timeout", 60, *options)
    assert list(done.outcomes.values()) == ["xfail", "pass"], done.text
    reason = done.cases["demo/c0"]["reason"]
    assert said in reason and "hangs" not in reason


@pytest.mark.parametrize(
    ("fault", "options", "said"),
    [
        ("hang!", ["--no-worker"], "reason :GPU Hang"),
        ("ecc", ["--no-worker"], "reason :ECC"),
        ("ecc", [], "reason :ECC"),
    ],
)
def test_a_gpu_at_fault_is_one_error_and_is_not_used_again(monkeypatch, fault, options, said):
    hip = plug_in(monkeypatch, MI300X)
    hip.inject(fault, "double")
    done = iree_ci("run", suite(*[EXCUSED] * 5), *options)
    (reason,) = {case["reason"] for case in done.cases.values()}
    assert done.code == 4 and "cannot be used" in reason and said in reason
    assert hip.launches.count((0, "double")) == 1


def test_a_gpu_that_gets_the_control_wrong_is_not_used_again(tmp_path, monkeypatch):
    spoil = f'echo "$*" >> "{tmp_path}/calls"; set -- "${{@/=1 2 3 4/=0 0 0 0}}"'
    done = iree_ci("run", suite(*[RIGHT] * 5), "--toolchain", plug_in_mi300x(monkeypatch, 1, spoil))
    assert set(done.outcomes.values()) == {"error"} and "cannot be used" in done.stdout
    assert Path("calls").read_text().count("=double") <= 2  # one runs while another is compared


def test_the_other_gpu_carries_on(monkeypatch):
    hip = plug_in(monkeypatch, MI300X, MI300X)
    hip.inject("ecc", device=0)
    done = iree_ci("run", suite(*[RIGHT] * 5), "--no-worker")
    assert sorted(done.outcomes.values()) == ["error", *["pass"] * 4]


@pytest.mark.slow
def test_a_stalled_gpu_costs_one_timeout(monkeypatch):
    hip = plug_in(monkeypatch, MI300X)
    assert iree_ci("run", suite(RIGHT), "--no-worker").code == 0  # so that nothing need compile
    monkeypatch.setattr(control, "_LEAST_SECONDS", 3)
    hip.inject("stall")
    done = iree_ci("run", suite(*[RIGHT] * 5), "--timeout", 3, "--no-worker")
    assert set(done.outcomes.values()) == {"error"} and hip.launches.count((0, "double")) == 2


def test_doctor_says_how_to_load_a_hip_with_only_a_versioned_name(monkeypatch):
    hip = plug_in(monkeypatch, MI300X)
    versioned = (hip.folder / "libamdhip64.so").rename(hip.folder / "libamdhip64.so.7")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    done = iree_ci("doctor")
    advice = f"IREE_HIP_DYLIB_PATH=file:{versioned}"
    assert done.code == 4 and advice in done.stdout and "iree-ci doctor" not in done.stdout
    assert iree_ci("doctor", "--env", advice).code == 0


def test_a_time_golden_counts_only_as_it_was_measured(monkeypatch):
    plug_in(monkeypatch, MI300X)
    conditions = {
        "none": None,
        "met": {"iree": "3", "spec": "none"},
        "with IREE 2.9": {"iree": "2.9"},
        "with another tuning spec": {"spec": "0123abcd"},
        "on inputs of zeros": {"inputs": "zeros"},
        "on a partition (CPX)": {"partition": "CPX"},
    }
    goldens = (
        {"value": 1e-9} | ({"measured_with": how} if how else {}) for how in conditions.values()
    )
    done = iree_ci("run", suite(*(TIMED | {"goldens": {"time_ms": golden}} for golden in goldens)))
    first, second, *others = done.cases.values()
    assert first["cause"] == second["cause"] == "golden"
    for case, how in zip(others, list(conditions)[2:], strict=True):
        assert case["outcome"] == "pass" and f"was measured {how}" in case["warnings"][0]


def test_a_partition_is_not_held_to_the_cards_golden_and_is_timed_alone(monkeypatch):
    plug_in(monkeypatch, *SLICES)
    lock = Path(os.environ["IREE_CI_LEASE_DIR"], "*-timing")
    witness = f"case $1 in *benchmark*) flock -n {lock} true; echo $? >> {Path.cwd()}/held ;; esac"
    write("witness.sh", f'#!/bin/sh\n{witness}\nexec "$@"\n').chmod(0o755)
    case = TIMED | {"goldens": {"time_ms": 1e-9}}
    done = iree_ci("run", suite(case, case), "--run-wrapper=./witness.sh")
    assert done.code == 0 and "on a whole card and not a partition (38 of 304 CUs)" in done.text
    assert Path("held").read_text().split() == ["1", "1"]  # what flock says of a lock that is held


@pytest.mark.slow
def test_gpus_work_side_by_side_with_one_process_each_across_jobs(tmp_path, monkeypatch):
    busy = f'"{tmp_path}/busy${{device#hip://}}"'
    # The first process on each GPU waits for the other GPU to be in use too.
    hold = f"""mkdir {busy} || exit 9; touch "{tmp_path}/seen${{device#hip://}}"
    until [ -e "{tmp_path}/seen0" -a -e "{tmp_path}/seen1" ]; do sleep 0.05; done; sleep 0.05; rmdir {busy}"""
    tools = plug_in_mi300x(monkeypatch, 2, hold)
    path = suite(*[RIGHT] * 4)
    jobs = [
        start("run", path, "--toolchain", tools, "--out", f"out{index}", "--timeout", 60)
        for index in "12"
    ]
    assert [job.wait(120) for job in jobs] == [0, 0]
    results = json.loads(Path("out1/results.json").read_text())
    assert results["run"]["sku"] == "mi300x" and len(results["run"]["devices"]) == 2


@pytest.mark.parametrize(
    "loss",
    [
        "echo 'INTERNAL; HIP driver error hipErrorNoDevice' >&2; exit 1",
        "echo [] > {}/gpus.json; kill -ABRT $$",
    ],
)
def test_a_lost_device_is_one_error(tmp_path, monkeypatch, loss):
    tools = plug_in_mi300x(monkeypatch, 1, f'echo >> "{tmp_path}/calls"; {loss.format(tmp_path)}')
    done = iree_ci(
        "run",
        suite(*[RIGHT | {"xfail": {"stage": "run", "reason": "r"}}] * 20),
        "--toolchain",
        tools,
    )
    assert done.code == 4 and set(done.outcomes.values()) == {"error"}
    assert Path("calls").read_text() == "\n" and done.stdout.count("cannot be used") == 1


def test_a_kernel_that_faults_on_a_healthy_gpu_is_a_failure(monkeypatch):
    fault = "[[ $* == *double* ]] && echo 'Memory access fault by GPU' >&2 && kill -ABRT $$"
    tools = plug_in_mi300x(monkeypatch, 1, fault)
    assert iree_ci("run", suite(RIGHT), "--toolchain", tools).case["outcome"] == "fail"
