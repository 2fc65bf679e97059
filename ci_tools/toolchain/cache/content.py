"""Refuses a file that is not what its name says, such as a host's error message."""

import codecs
import re
from pathlib import Path

from ci_tools.model.tensors import pickles
from ci_tools.util.errors import InfrastructureError

_START_BYTES = 1024
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/")
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<!--[ -~]{4}|<!doctype html|<html|<head|<body|<\?xml[^>]*>\s*<Error>)",
    re.I,
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MLIR = re.compile(rb'ML\xefR|\s*(//|[#!%]\w|\{-#|module\b|"\w+\.[\w.]+"\(|[a-z_]\w*\.[\w.]+\s|\Z)')
_BINARY = (".mlirbc", ".onnx", ".npy", ".npz", ".irpa", ".safetensors", ".gguf")
_NOT_TEXT = re.compile(rb"[\x00-\x08]")
_JSON_MESSAGE = re.compile(rb'\s*\{\s*"\w+"\s*:[\t-\r -~]*\}\s*\Z')


def check_content(path: Path, label: str, digest: str, pin: str | None) -> None:
    start = _start_of(path)
    if _LFS_POINTER.match(start):
        fix = "Run `git lfs pull`, or on Hugging Face use a /resolve/ URL."
        raise InfrastructureError(f"{label} is a Git LFS pointer, not the file itself. {fix}")
    if _WEB_PAGE.match(start):
        fix = "Use the file's direct URL, and check for a login or error page."
        raise InfrastructureError(f"{label} is an HTML or XML error page, not the data. {fix}")
    if pickles.is_torch_pickle(start):
        raise InfrastructureError(pickles.refusal(label))
    if not start and path.suffix in (".mlir", *_BINARY):
        raise InfrastructureError(f"{label} is empty. Export or upload it again.")
    if path.suffix == ".mlir" and start.startswith(_BYTE_ORDER_MARKS):
        problem = f"{label} starts with a byte-order mark, which IREE cannot read"
        raise InfrastructureError(f"{problem}. Save it as UTF-8 without one.")
    if pin and digest != pin:
        problem = f"{label} has SHA-256 {digest}, but is pinned to {pin}"
        raise InfrastructureError(f"{problem}. If the change is meant, update the pin.")


def stray_answer(path: Path) -> str | None:
    """The start of a download that cannot be what its suffix says, quoted. Otherwise None."""
    start = _start_of(path)
    if path.suffix == ".mlir":
        fits = bool(_MLIR.match(start))
    elif path.suffix in _BINARY:
        fits = bool(_NOT_TEXT.search(start) or _MLIR.match(start))
    else:
        fits = path.suffix == ".json" or not _JSON_MESSAGE.match(start)
    return None if fits else repr(start[:80].decode(errors="replace"))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_START_BYTES)
