"""What a tool's failure has in common with the same failure of a smaller, renamed program."""

import re

from ci_tools.toolchain.failure import ToolError

_OPERATION = re.compile(r"[a-z_]+(\.[A-Za-z_]\w*)+")
_QUOTED = re.compile(r"'([^']*)'|\"[^\"]*\"|`[^`]*`")
# A printed operation, a stack of calls, or our own advice.
_TAIL = re.compile(r': (%|")|; \[|; while calling|; invoking function|\. (If it|It fails|It comp)')
_PARTICULARS = re.compile(r"(?<=[a-z])<.*>?|\[[^\]]*\]|[@%!][\w$.#]+|/\S+|[\w$.]*\d[\w$.]*")
_ONNX_OPERATOR = re.compile(r'"(onnx\.\w+)"')
_FRAME = re.compile(r"^ *#?\d+ +(?:\S+ +)?0x\w*(\w{3})\b(.*)", re.MULTILINE)
_NOT_THE_CAUSE = re.compile(
    r"PrintStackTrace|SignalHandler|libc\.so|libpthread|libstdc|raise|abort|restore_rt|pthread_kill"
)
_FRAMES = 2


def signature_of(error: ToolError) -> str:
    """Its words, with no name, type, size or place. The names of operations stay."""
    said = re.sub(r"^\S.*?:\d+: ", "", error.reason) if error.location else error.reason
    said = _TAIL.split(re.sub(r"^(iree-[\w-]+|the device worker):? ", "", said))[0]
    quoted = (found[1] or "" for found in _QUOTED.finditer(said))
    operations = [it for it in quoted if _OPERATION.fullmatch(it) and "dispatch_" not in it]
    if "torch.operator" in operations:  # which stands for any node of an ONNX model
        operations += _ONNX_OPERATOR.findall(error.log)[:1]
    words = re.findall(r"[A-Za-z_.]+", _PARTICULARS.sub("", _QUOTED.sub("", said)))
    return f"{error.cause}: {' '.join([*words[:20], *operations])}"


def site_of(error: ToolError) -> tuple[str, ...]:
    """The innermost frames of a crash that has no words of its own, for one build of the tool.

    Of an address, only the last three digits are the same in every run.
    """
    if error.cause != "crash" or "): " in error.reason:
        return ()
    frames = (it for it in _FRAME.finditer(error.log) if not _NOT_THE_CAUSE.search(it[0]))
    return tuple(it[1] for it in frames)[:_FRAMES]
