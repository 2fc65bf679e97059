"""Runs a PyTorch module in its own types for the noise, and in wider ones for the right answer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from .calls import MistakeError, as_array, make_calls
from .torch_model import Model, saved_tensors
from .torch_replay import Recording


def judge(load: Callable[[], Any], request: dict[str, Any], folder: Path) -> dict[str, Any]:
    model = Model(load)
    with torch.no_grad():
        # The module may have drawn other weights this time, from a generator that is not seeded.
        for name, exported in saved_tensors(Path(request["weights"])):
            with suppress(AttributeError):  # a constant that `forward` makes has no such name
                if not torch.equal(held := attrgetter(name)(model.module), exported):
                    held.copy_(exported)
        drawn, runs, not_widened = torch.get_rng_state(), _Runs(model), ""
        make_calls(lambda _: runs.in_own_types, request, folder / "own.npz")
        is_random = runs.recording.has_own_generator or not drawn.equal(torch.get_rng_state())
        try:
            make_calls(lambda _: runs.in_wider_types, request, folder / "exact.npz")
        except (RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
            not_widened = str(error).partition("\n")[0] or type(error).__name__
            (folder / "exact.npz").symlink_to("own.npz")
    return {
        "version": str(torch.__version__),
        "types": [str(dtype).removeprefix("torch.") for dtype in runs.result_types],
        "is_random": is_random,
        "not_widened": not_widened,
    }


class _Runs:
    """Calls the module on NumPy's arrays, and writes back to those that it changes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._written: set[int] = set()  # the places of the inputs that it writes to
        self.recording = Recording()
        self.result_types: list[Any] = []

    def in_own_types(self, *arrays: Any) -> Any:
        module, examples = self._model.module, self._model.examples
        if len(arrays) != len(examples):
            counts = f"{len(examples)} tensors, and the case gives {len(arrays)}"
            raise MistakeError(f"the module takes {counts}. Make them agree")
        tensors = [torch.tensor(array).to(examples[at].dtype) for at, array in enumerate(arrays)]
        arguments, keywords = self._model.arguments(tensors)
        versions = [tensor._version for tensor in tensors]
        results = self.recording.record(lambda: module(*arguments, **keywords), tensors)
        self.result_types = [result.dtype for result in results]
        self._written |= {at for at, old in enumerate(versions) if tensors[at]._version != old}
        self._write_back(tensors, arrays)
        return results

    def in_wider_types(self, *arrays: Any) -> Any:
        results, tensors = self.recording.replay([torch.tensor(array) for array in arrays])
        self._write_back(tensors, arrays)
        return results

    def _write_back(self, tensors: Sequence[Any], arrays: Sequence[Any]) -> None:
        for at in self._written:
            arrays[at][...] = as_array(tensors[at])
