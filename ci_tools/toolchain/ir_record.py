"""Has the compiler print its dispatches while it makes a module, which costs no second compile.

The --iree-hal-dump-executable-* flags would do the same, but they change the module's bytes.
"""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.host import host_code
from ci_tools.mlir.root_op import Configuration, configurations_in

FLOW = "iree-ci-flow.mlir"
HOST = "iree-ci-host.mlir"
_FOLDER = "iree-ci-ir"
_AFTER_FLOW = "iree-stream-verify-input"
_AFTER_ALLOCATION = "iree-stream-verify-lowering-to-cmd"
_AFTER_CONFIGURATION = "iree-hal-translate-target-executable-variants"
LOCATED = ("--mlir-print-debuginfo",)
# Weights are left out. The limits are above what the compiler puts inside a dispatch.
FLOW_PRINTING = (
    *LOCATED,
    "--mlir-elide-elementsattrs-if-larger=2048",
    "--mlir-elide-resource-strings-if-larger=8192",
)
_PRINTED_WHOLE_BYTES = 512 << 20
_UNKNOWN_PASS = re.compile(r"for the --mlir-print-ir-before option|argument '--mlir-print-ir-tree")


def recording_flags(flags: Sequence[str], compiler: Path, source: Path) -> list[str]:
    """Return the flags that print the IR, or none where they would disturb the job's own."""
    if any(
        re.match(r"--(?:mlir-(?:print|elide)|dump-|iree-hal-dump-|compile-to)", flag)
        for flag in flags
    ):
        return []
    passes = f"--mlir-print-ir-before={_AFTER_FLOW},{_AFTER_ALLOCATION},{_AFTER_CONFIGURATION}"
    with compiler.open("rb") as stream:
        is_script = stream.read(2) == b"#!"
    # A script may compile in steps. It would then hand on IR that lacks its weights.
    is_plain = is_script and source.stat().st_size <= _PRINTED_WHOLE_BYTES
    return [passes, f"--mlir-print-ir-tree-dir={_FOLDER}", *(() if is_plain else FLOW_PRINTING)]


def refuses_recording(output: str) -> bool:
    return bool(_UNKNOWN_PASS.search(output))


def gather(folder: Path) -> dict[str, Configuration]:
    """Write FLOW and HOST from what was printed, and return each dispatch's configuration."""
    printed = folder / _FOLDER
    configurations: dict[str, Configuration] = {}
    if flow := _latest(printed, _AFTER_FLOW):
        (folder / FLOW).write_text(flow)
    if allocated := _latest(printed, _AFTER_ALLOCATION):
        with suppress(mlir.UnreadableError):
            (folder / HOST).write_text(host_code(allocated))
    for path in printed.rglob(f"*{_AFTER_CONFIGURATION}.mlir"):
        configurations |= configurations_in(path.read_text(errors="replace"))
    shutil.rmtree(printed, ignore_errors=True)
    return configurations


def _latest(printed: Path, before: str) -> str:
    """Return the IR that was last printed before a pass.

    Constants are evaluated by a compile of their own, which may print before the real one.
    """
    paths = sorted(printed.glob(f"*/*{before}.mlir"), key=lambda path: path.stat().st_mtime_ns)
    return paths[-1].read_text(errors="replace").partition("\n")[2] if paths else ""
