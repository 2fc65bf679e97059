"""Gives each GPU to one process at a time, across every job on the host."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ci_tools.model.target import Device
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import safe_name
from ci_tools.util.locks import try_lock

_POLL_SECONDS = 0.02
_MENTION_AFTER_POLLS = 250


def lease_folder() -> Path:
    # Not under the cache or TMPDIR: jobs that share a GPU often differ in both.
    folder = Path(os.environ.get("IREE_CI_LEASE_DIR") or "/tmp/iree-ci-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


class DevicePool:
    def __init__(
        self, on_wait: Callable[[str], None] = lambda _: None, own_folder: Path | None = None
    ) -> None:
        """`own_folder` holds the locks of simulated devices, which no other job waits for."""
        self._own_folder = own_folder
        self._on_wait = on_wait
        self._lost: dict[str, str] = {}
        self._ours: set[str] = set()

    def mark_lost(self, device: Device, reason: str) -> None:
        self._lost.setdefault(device.key, reason)

    @contextmanager
    def lease(self, devices: Sequence[Device]) -> Iterator[Device]:
        """Whichever of them is free first."""
        descriptor, device = self._acquire(devices)
        self._ours.add(device.key)
        try:
            yield device
        finally:
            self._ours.discard(device.key)
            os.close(descriptor)

    def _acquire(self, devices: Sequence[Device]) -> tuple[int, Device]:
        folder = (self._own_folder if devices[0].simulated else None) or lease_folder()
        polls = 0
        while working := [device for device in devices if device.key not in self._lost]:
            for device in working:
                if (descriptor := try_lock(folder / safe_name(device.key))) is not None:
                    if device.key not in self._lost:  # its last holder may have just found it so
                        return descriptor, device
                    os.close(descriptor)
            # A wait for this job's own cases is no news.
            if self._ours.isdisjoint(device.key for device in working):
                polls += 1
                if polls == _MENTION_AFTER_POLLS:
                    self._on_wait(f"waiting for a GPU that is leased (locks are in {folder})")
            cancel.sleep(_POLL_SECONDS)
        raise InfrastructureError(self._lost[devices[0].key])
