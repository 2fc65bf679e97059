"""Keeps what a case gave as .npy files: for --save-outputs, after a mismatch, and for --record."""

import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ci_tools.model.case import Case
from ci_tools.model.results import Comparison, KeptTensor
from ci_tools.model.results_file import KEPT_OUTPUTS
from ci_tools.model.tensors.dtypes import fits_npy, is_packed
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.util import limits
from ci_tools.util.files import replacing, safe_name, sha256_of_file

# Nothing that leaves the folder, or that a workflow's artifact may not be called.
_PLAIN_NAME = re.compile(r'[^.\\"<>|*?:][^\\"<>|*?:]{0,59}|[\w.=,+-]{60,200}', re.ASCII)


def folder_of(case_id: str) -> PurePosixPath:
    """Return the id as a relative path, with only those of its parts changed that must be."""
    parts = case_id.split("/")
    return PurePosixPath(
        *(part if _PLAIN_NAME.fullmatch(part) else safe_name(part) for part in parts)
    )


class OutputKeeper:
    """Saves one run's tensors. Its results get the wrong ones, and those that could be recorded."""

    def __init__(self, results_folder: Path, save_outputs: Path | None) -> None:
        self._results_folder = results_folder
        self.save_outputs = save_outputs
        self._room, self._lock = limits.SAVED_TOTAL_BYTES, threading.Lock()

    def keep(
        self,
        case: Case,
        call: Call,
        outputs: Outputs,
        comparisons: Sequence[Comparison],
        compared_values: Sequence[str],
    ) -> tuple[KeptTensor, ...]:
        """Save a case's tensors. `compared_values` name the comparisons after those of results."""
        wrong = {comparison.output for comparison in comparisons if not comparison.passed}
        numbers = {name: at for at, name in enumerate(compared_values, len(outputs.results))}
        kept = []
        for number, step, value, tensor in _tensors(call, outputs):
            name = f"output_{number}" if value is None else f"value_{value.replace(' ', '_')}"
            file = folder_of(case.id) / folder_of(f"{name.replace('/', '_')}.npy")
            places = [self.save_outputs / file] if self.save_outputs else []
            is_wrong = (number if value is None else numbers.get(value)) in wrong
            is_recordable = case.reference == "auto" or not (comparisons or case.reference)
            inside = f"{KEPT_OUTPUTS}/{file}"
            if (is_wrong or is_recordable) and self._take_room(tensor.array.nbytes):
                places.append(self._results_folder / inside)
            elif places:
                inside = str(places[0])
            for place in places:
                _write_npy(tensor, place)
            if places or is_recordable:
                found = (inside, sha256_of_file(places[0])) if places else (None, None)
                kept.append(KeptTensor(str(tensor.type), step, value, *found))
        return tuple(kept)

    def _take_room(self, size: int) -> bool:
        with self._lock:
            fits = size <= min(self._room, limits.SAVED_FILE_BYTES)
            self._room -= size if fits else 0
        return fits


def _tensors(call: Call, outputs: Outputs) -> Iterator[tuple[int, int | None, str | None, Tensor]]:
    """Yield each tensor with its number, and its call or else its name."""
    steps = [at for at, step in enumerate(call.sequence) for _ in range(step.function.results)]
    for number, (step, tensor) in enumerate(zip(steps, outputs.results, strict=True)):
        yield number, step, None, tensor
    for number, (name, tensor) in enumerate(outputs.values.items(), len(steps)):
        if name in outputs.written or name in call.read:
            yield number, None, name, tensor


def _write_npy(tensor: Tensor, path: Path) -> None:
    """Save a tensor. A type that NumPy lacks goes as opaque elements, a packed one a byte each."""
    array = tensor.array
    if not (fits_npy(tensor.dtype) or is_packed(tensor.dtype)):
        array = array.view(f"V{array.itemsize}")
    with replacing(path) as temporary, temporary.open("wb") as stream:
        np.save(stream, array)
