"""The Vulkan backend, run for real on Mesa's lavapipe."""

import subprocess
import sys
import threading

import pytest

from ci_tools.toolchain.backends.machine import DevicePool
from ci_tools.toolchain.backends.vulkan import parse_dump
from tests.support.cli import iree_ci
from tests.support.gpus import vulkan_devices
from tests.support.programs import RIGHT, WRONG, suite


@pytest.fixture
def devices():
    return vulkan_devices()


def test_cases_run_and_are_judged(devices):
    path = suite(RIGHT | {"skus": ["vulkan"]}, WRONG, RIGHT | {"skus": ["cpu"]})
    done = iree_ci("run", path, "--sku", "vulkan")

    assert list(done.outcomes.values()) == ["pass", "fail", "skip"]
    assert (done.cases["demo/c0"]["sku"], done.cases["demo/c0"]["device"]) == (
        "vulkan",
        devices[0].uri,
    )
    assert iree_ci("run", path, "--only", "demo/c0").case["outcome"] == "skip"  # never automatic


@pytest.mark.slow
def test_a_case_whose_flags_name_vulkan_waits_for_the_lease(devices):
    path = suite(RIGHT | {"flags": ["--iree-hal-target-backends=vulkan-spirv"]})
    impatient = "import ci_tools.toolchain.backends.machine as m; m._MENTION_AFTER_POLLS = 5"
    command = [sys.executable, "-c", f"{impatient}; import ci_tools.__main__", "run", path]
    with DevicePool().lease(devices[:1]):
        job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        watchdog = threading.Timer(120, job.kill)
        watchdog.start()
        assert any("waiting for a GPU" in line for line in job.stderr)
    watchdog.cancel()
    assert job.wait(120) == 0


def test_no_driver_is_an_error_and_no_verdict(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", "/nowhere.json")
    done = iree_ci(
        "run", suite(RIGHT | {"xfail": {"stage": "run", "reason": "r"}}), "--sku", "vulkan"
    )

    assert done.code == 4 and "no vulkan is visible" in done.case["reason"]


def test_a_card_has_the_lease_of_its_native_backend_and_lavapipe_yields_to_it():
    listed = {
        "GPU-00000000030000000000000000000000": "AMD Radeon RX 7900 XTX (RADV NAVI31)",
        "1a2b3c4d-0000-1111-2222-333344445555": "NVIDIA H100",
        "GPU-6d65736132322e332e36000000000000": "llvmpipe (LLVM 15.0.6, 256 bits)",
    }
    dump = "".join(f"# --device=vulkan://{path}\n#   {name}\n" for path, name in listed.items())

    keys = [device.key for device in parse_dump(dump)]
    assert keys == ["0000:03:00.0", "GPU-1a2b3c4d-0000-1111-2222-333344445555"]


@pytest.mark.parametrize(
    ("name", "details", "arch"),
    [
        ("NVIDIA H200 (NVIDIA 580.178.04)", "subgroup: size=32", "vulkan-ampere"),
        ("NVIDIA GeForce GTX 1080", "", "vulkan-pascal"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "subgroup: size=64", "vulkan-rdna3"),
        ("AMD Radeon RX 7900 XTX", "features: cooperativeMatrix=no\nsubgroup: size=64", "vulkan-rdna2"),
        ("A card to come", "subgroup: size=128", "vulkan"),
    ],
)  # fmt: skip
def test_a_device_gets_a_target_that_it_can_run(name, details, arch):
    (device,) = parse_dump(f"# --device=vulkan://GPU-{'1' * 32}\n#   {name}\n{details}\n")
    assert device.arch == arch


def test_a_target_that_does_not_fit_the_device_is_an_error_and_no_verdict(devices):
    own = devices[0].arch.removeprefix("vulkan-")
    other = "ampere" if devices[0].subgroup_size == 64 else "rdna3"
    misfit = {"flags": [f"--iree-vulkan-target={other}"], "xfail": {"stage": "run", "reason": "r"}}
    done = iree_ci("run", suite(RIGHT, WRONG | misfit), "--sku", "vulkan")

    assert list(done.outcomes.values()) == ["pass", "error"]
    assert f"--iree-vulkan-target={own}" in done.cases["demo/c0"]["commands"][0]
    assert f"Compile with --iree-vulkan-target={own}" in done.cases["demo/c1"]["reason"]


def test_a_bundle_for_another_family_is_an_error(devices):
    other = "vulkan-ampere" if devices[0].subgroup_size == 64 else "vulkan-rdna3"
    assert iree_ci("bundle", suite(RIGHT), "--sku", other, "--out", "other.bundle").code == 0

    assert iree_ci("run", "--bundle", "other.bundle", "--sku", "vulkan").code == 4
