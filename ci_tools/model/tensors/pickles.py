"""Recognises Python pickles, in order to refuse them: loading one runs whatever code it holds."""

import re

SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")
# What torch.save writes: a zip file that starts with the pickle, or before 1.6 its magic number.
_BY_TORCH = re.compile(
    rb"PK\x03\x04.{26}[ -~]*data\.pkl|\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF", re.S
)
_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")


def is_torch_pickle(start: bytes) -> bool:
    """Whether `torch.save` wrote it. The test is strict enough not to match raw tensor data."""
    return bool(_BY_TORCH.match(start))


def may_be_pickle(start: bytes) -> bool:
    """A looser test, for a file that is already known to be in none of our formats."""
    return bool(_PROTOCOL.match(start)) or is_torch_pickle(start)


def refusal(label: str) -> str:
    return (
        f"{label} is a Python pickle, which is never loaded, since that can run any code. "
        "Save tensors with safetensors.torch.save_file or numpy.savez, and export a model to MLIR."
    )
