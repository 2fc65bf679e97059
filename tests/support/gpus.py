"""Fake AMD devices: a sysfs tree, and a toolchain that runs their modules on the CPU."""

import json
import os
from pathlib import Path

from tests.support.cli import write
from tests.support.toolchains import build_tree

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


def plug_in_mi300x(monkeypatch, count=1, on_run=":"):
    """Returns a toolchain for them. `on_run` is shell that sees the --device value as $device."""
    asic = {"device_id": "0x74a1", "num_compute_units": 304, "target_graphics_version": "gfx942"}
    listing = write(
        "gpus.json", json.dumps([{"gpu": index, "asic": asic} for index in range(count)])
    )
    fake_tool(monkeypatch, "amd-smi", f"cat '{listing}'")
    monkeypatch.delenv("ROCR_VISIBLE_DEVICES")
    to_cpu = "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu"
    run = f"""device=${{1#--device=}}; shift
case $device in hip*) {on_run} ;; esac
exec "$REAL" --device=local-sync "$@" """
    return build_tree(
        "gpu-tools",
        iree_compile=f'exec "$REAL" ${{@/--iree-hal-target-device=hip/{to_cpu}}}',
        iree_run_module=run,
        iree_benchmark_module=run,
    )
