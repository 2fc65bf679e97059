"""One job at a time holds a GPU."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from ci_tools.model.target import Device
from ci_tools.toolchain.backends import machine as lease
from ci_tools.toolchain.backends.machine import DevicePool
from ci_tools.util.errors import InfrastructureError


def test_a_lease_holds_across_processes_and_dies_with_its_owner():
    gpus = [Device(backend="hip", arch="gfx942", sku="mi300x", key=key) for key in ("a", "b")]
    holder = subprocess.Popen(
        [sys.executable, "-c", _HOLD], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    )
    holder.stdout.readline()
    with DevicePool().lease(gpus) as free:
        assert free.key == "b"
        threading.Timer(0.2, holder.kill).start()
        with DevicePool().lease(gpus) as freed:
            assert freed.key == "a" and holder.wait(5) == -9


def test_a_gpu_that_is_lost_just_before_its_lock_comes_free_is_not_leased(monkeypatch):
    pool, gpu, try_lock = (
        DevicePool(),
        Device(backend="hip", arch="gfx942", sku="mi300x", key="a"),
        lease.try_lock,
    )

    def after_its_holder_gave_up(path):
        pool.mark_lost(gpu, "it is gone")
        return try_lock(path)

    monkeypatch.setattr(lease, "try_lock", after_its_holder_gave_up)
    with pytest.raises(InfrastructureError, match="it is gone"), pool.lease([gpu]):
        pass


_HOLD = """
import time
from ci_tools.model.target import Device
from ci_tools.toolchain.backends.machine import DevicePool
with DevicePool().lease([Device(backend="hip", arch="gfx942", sku="mi300x", key="a")]):
    print(flush=True)
    time.sleep(100)
"""
