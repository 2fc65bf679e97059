"""Fake AMD devices: a sysfs tree, and a stand-in for the HIP library under IREE's real driver."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from ci_tools.toolchain.backends.machine import Machine
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.toolchain.backends.rocm import probes
from tests.support.cli import write
from tests.support.toolchains import build_tree, real_tool

MI300X = {"device_id": 0x74A1, "simd_count": 1216, "simd_per_cu": 4, "gfx_target_version": 90402}


def kfd_tree(root, *gpus):
    """Node 0 is the CPU, as on a real machine."""
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    write(nodes / "0/properties", "simd_count 0\nsimd_per_cu 0\ngfx_target_version 0\n")
    for index, gpu in enumerate(gpus, 1):
        facts = {"vendor_id": 4098, "drm_render_minor": 127 + index, "location_id": index << 8}
        facts |= {"unique_id": 0xABC0 + index} | gpu
        write(
            nodes / f"{index}/properties",
            "".join(f"{key} {value}\n" for key, value in facts.items()),
        )
        write(root / f"dev/dri/renderD{127 + index}", "")
    return root


def fake_tool(monkeypatch, name, script):
    tool = write(Path("fake-bin") / name, f"#!/bin/bash\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")


def vulkan_devices():
    """Skips the test where there are none."""
    machine = Machine(runtime_tool=lambda: real_tool("iree-run-module"))
    if not (found := machine.devices_for(target_named("vulkan"))):
        pytest.skip("there is no Vulkan driver; Debian's is in mesa-vulkan-drivers")
    return found


@cache
def _built_stand_in():
    if not shutil.which("cc"):
        pytest.skip("the stand-in for HIP needs a C compiler; .ci/run installs one")
    source = Path(__file__).with_name("hip_stand_in.c")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=gnu11", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
        subprocess.run(["cc", *flags, source, "-o", f"{folder}/hip.so", "-ldl"], check=True)
        return Path(folder, "hip.so").read_bytes()


class Hip:
    """Makes IREE load the stand-in for HIP, with these devices. hip_stand_in.c says what it does."""

    def __init__(self, monkeypatch, *uuids):
        self.folder = write("hip/gpus", "".join(f"{uuid}\n" for uuid in uuids)).parent
        (self.folder / "libamdhip64.so").write_bytes(_built_stand_in())
        write(self.folder / "log", "")
        monkeypatch.setenv("IREE_HIP_DYLIB_PATH", str(self.folder))
        for name in ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)

    def inject(self, fault, kernel="*", device="*"):
        with (self.folder / "faults").open("a") as faults:
            faults.write(f"{device} {kernel} {fault}\n")

    @property
    def opened(self):
        return {int(device) for device, *_ in self._logged("open")}

    @property
    def launches(self):
        """Each as its device, and the function that its kernel is from."""
        return [
            (int(it), re.split(r"\$|_dispatch", name)[0]) for it, name in self._logged("launch")
        ]

    def _logged(self, event):
        lines = map(str.split, (self.folder / "log").read_text().splitlines())
        return [rest for first, *rest in lines if first == event]


def plug_in(monkeypatch, *gpus, known=None):
    """For runs in this process. `gpus` are KFD nodes, and ROCm knows those at the places `known`."""
    root, read_kfd = kfd_tree(Path("root").absolute(), *gpus), probes.read_kfd
    monkeypatch.setattr(probes, "read_kfd", lambda _: read_kfd(root))
    uuids = [gpu.uuid.removeprefix("GPU-") or "XX" for gpu in read_kfd(root)]
    return Hip(monkeypatch, *(uuids if known is None else [uuids[it] for it in known]))


def plug_in_mi300x(monkeypatch, count=1, on_run=":"):
    """Returns a toolchain that runs the shell `on_run` first, with the --device value as $device.

    The cards are found through amd-smi, so other processes see them too.
    """
    asic = {"device_id": "0x74a1", "num_compute_units": 304, "target_graphics_version": "gfx942"}
    listing = write(
        "gpus.json", json.dumps([{"gpu": index, "asic": asic} for index in range(count)])
    )
    fake_tool(monkeypatch, "amd-smi", f"cat '{listing}'")
    Hip(monkeypatch, *(f"{index + 1:016x}" for index in range(count)))
    run = f"""device=${{1#--device=}}
case $device in hip*) {on_run} ;; esac
exec "$REAL" "$@" """
    return build_tree("gpu-tools", iree_run_module=run, iree_benchmark_module=run)
