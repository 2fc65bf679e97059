"""Says why a tool failed, and what that has in common with the same failure elsewhere."""

import re
from pathlib import PurePath

from ci_tools.model.case import Location
from ci_tools.model.results import Cause
from ci_tools.toolchain.backends.registry import BACKENDS
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import Finished
from ci_tools.util.text import shorten

_DIAGNOSTIC = re.compile(r"^(?:(\S[^\n]*?):(\d+):\d+: |<unknown>:0: )?error: (.*)$", re.MULTILINE)
_ERROR = re.compile(
    # Mesa says this of a host with no display, and then works.
    r"^(?!\s|.*(?:warning|note|remark): |error: XDG_RUNTIME_DIR)(?:.*?: )?error: ",
    re.MULTILINE,
)
_SYSTEM = re.compile(
    r"[Ll]inking failed|(?:fail\w*|unable|cannot|could not)(?: to)? "
    r"(?:open|link|load|create|write|read|find|allocate|map|execute)|No such file"
    r"|Permission denied|not permitted|Input/output error|Too many open|temporarily unavailable"
    r"|RESOURCE_EXHAUSTED|UNAVAILABLE|DATA_LOSS|PERMISSION_DENIED|INTERNAL|ABORTED"
)
_STATUS = re.compile(r"^\S+:\d+: ([A-Z_]{5,};?.*)$", re.MULTILINE)
_ASSERTION = re.compile(r"(Assertion .* failed|LLVM ERROR: .*|UNREACHABLE.*)")
_NO_MEMORY = re.compile(
    r"[Oo]ut of memory|OUT_OF_(HOST_)?MEMORY|bad_alloc|MemoryError|Allocation failed"
    r"|[Cc]annot allocate memory|Memory allocation (still )?failed|failed to map (segment|file)"
    # IREE has this status for all that it cannot get, and also for a program's own limits.
    r"|RESOURCE_EXHAUSTED(?!;[^;\n]*(stack|(local|shared) memory|binding))"
)
_NO_GPU_MEMORY = re.compile(
    r"hipError(OutOfMemory|MemoryAllocation)|HSA_STATUS_ERROR_OUT_OF_RESOURCES"
    r"|(CUDA|HIP)_ERROR_OUT_OF_MEMORY|VK_ERROR_OUT_OF_DEVICE_MEMORY"
)
# What else a machine can lack, in the words of the C library, LLVM, IREE and Python.
_SHORTAGES = {
    r"No space left on device|Disk quota exceeded|Read-only file system": (
        "could not write: {}. Free some space."
    ),
    r"File too large": "may not write so large a file: {}. Raise `ulimit -f`.",
    r"Too many open files": "could not open a file: {}. Raise `ulimit -n`, or try a lower -j.",
    r"Resource temporarily unavailable|pthread_create failed|thread creation failed"
    r"|can't start new thread|Couldn't fork|Cannot fork": (
        "could not start a thread or a process: {}. Raise `ulimit -u`, or try a lower -j."
    ),
    r"Input/output error|Stale file handle|Transport endpoint is not connected": (
        "could not use a disk: {}. Check it, and run again."
    ),
    # IREE's runtime drops the system's words, but names the layer that met them.
    r"(?m)^\S*iree/(io/(stdio_stream|file_\w+)|async/\S+|base/(threading|internal)/\S+)\.\w+:\d+: "
    r"(?P<said>(UNKNOWN|INTERNAL|UNAVAILABLE|PERMISSION_DENIED);[^\n]{0,200})": (
        "was let down by the system: {}. Check the disk and `ulimit -a`, and run again."
    ),
    # The code is a status from wait(), in which 256 is the linker's own refusal.
    r"command line returned exit code (?!256\b|1\b)-?\d+": (
        "lost its linker: the {}. Check the machine's memory, and run again."
    ),
}
# The signals that a program's own fault raises. Any other comes from outside. That includes
# SIGBUS, which is how a mapped file on a full or lost disk fails.
_OWN_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP")
_NOT_STARTED_CODES = range(124, 128)  # as from timeout, docker, a shell and the loader
_BAD_WEIGHTS = re.compile(
    r"iree/(?:io/(?:file_handle|formats/|parameter_)|modules/io/parameters/|tooling/parameter_)"
    r"\S*:\d+: ((?:NOT_FOUND|OUT_OF_RANGE|INVALID_ARGUMENT|UNIMPLEMENTED|DATA_LOSS);[^;\n]*)"
)
_MISSING_FILE = re.compile(
    r"^.*(\bopen\b.*No such file or directory|is neither a file nor a directory)", re.MULTILINE
)
_CRASH_REPORT = re.compile(r"Stack dump|Please report issues|Assertion .* failed|LLVM ERROR")

_OPERATION = re.compile(r"[a-z_]+(\.[A-Za-z_]\w*)+")
_QUOTED = re.compile(r"'([^']*)'|\"[^\"]*\"|`[^`]*`")
# A printed operation, or a stack of calls.
_TAIL = re.compile(r': (%|")|; \[|; while calling|; invoking function')
_PARTICULARS = re.compile(r"(?<=[a-z])<.*>?|\[[^\]]*\]|[@%!][\w$.#]+|/\S+|[\w$.]*\d[\w$.]*")
_ONNX_OPERATOR = re.compile(r'"(onnx\.\w+)"')
_FRAME = re.compile(r"^ *#?\d+ +(?:\S+ +)?0x\w*(\w{3})\b(.*)", re.MULTILINE)
_NOT_THE_CAUSE = re.compile(
    r"PrintStackTrace|SignalHandler|libc\.so|libpthread|libstdc|raise|abort|restore_rt|pthread_kill"
)
_FRAMES = 2


class ToolError(Exception):
    """The toolchain failed on its input: a verdict, unlike an InfrastructureError."""

    def __init__(
        self,
        cause: Cause,
        reason: str,
        log: str = "",
        location: Location | None = None,
        problem: str = "",
        likely_cause: str = "",
    ) -> None:
        super().__init__(reason)
        self.cause: Cause = cause
        self.reason = reason
        self.log = shorten(log)
        self.location = location
        self.likely_cause = likely_cause
        self.problem = problem or reason  # without the tool, place and blame that `reason` adds


def explain(finished: Finished, tool: str, renames: dict[str, str] | None = None) -> ToolError:
    """Return the error for a tool that failed, or raise if the machine is to blame.

    `renames` maps file names as the tool was given them to those that the user knows.
    """
    log = finished.output
    for given, known in (renames or {}).items():
        log = re.sub(rf"(?<![\w/.-]){re.escape(given)}(?=:\d)", known.replace("\\", r"\\"), log)
    if error := _fault_of_the_machine(finished, tool, log):
        return error
    if found := re.search(r"bytecode version mismatch[^;]*;[^;]*", log):
        raise InfrastructureError(f"{found[0]}. Use the runtime of the compiler's own release.")
    for backend in BACKENDS.values():
        if fault := backend.fault_in(log):
            return ToolError(fault.cause, f"{tool} {fault.what}", log, problem=fault.what)
    if finished.timed_out:
        reason = (
            f"{tool} timed out after {finished.seconds:.1f} s. If it is only slow, raise --timeout"
        )
        return ToolError("timeout", reason, log, problem="timed out")
    if finished.code not in (0, 1):
        found = _ASSERTION.search(log)
        how = f"crashed ({finished.signal_name or f'exit code {finished.code}'})"
        reason = f"{tool} {how}: {found[0]}" if found else f"{tool} {how}"
        return ToolError("crash", reason, log, problem=found[0][:400] if found else how)
    # Like a rejected flag below, these are faults of the suite and not of the program.
    if found := _BAD_WEIGHTS.search(log):
        fix = "Check the scopes and files of the case's `weights`"
        return ToolError("setup", f"the weights cannot be loaded: {found[1][:400]}. {fix}", log)
    if found := _MISSING_FILE.search(log):
        return ToolError("setup", f"{tool}: {found[0][:400]}", log)
    if found := _DIAGNOSTIC.search(log):
        place = Location(found[1], int(found[2])) if found[1] else None
        # Tables cut a reason short, so the folder is left to the location and the log.
        where = f"{PurePath(place.file).name}:{place.line}: " if place else ""
        return ToolError("refused", f"{where}{found[3][:400]}", log, place, found[3][:400])
    found = _STATUS.search(log)
    said = (found[1] if found else log.strip().partition("\n")[0])[:400]
    if not said:
        return ToolError("crash", f"{tool} exited with {finished.code} and no message")
    # A rejected flag says nothing about the program, so it must not pass for an expected failure.
    bad_flag = re.search(r"Unknown command line argument|FLAGS ERROR|for the -[\w-]+ option:", log)
    return ToolError("setup" if bad_flag else "refused", f"{tool}: {said}", log, problem=said)


def has_crash_report(log: str) -> bool:
    """Say whether the compiler reported its own crash, which shows that it reached the input."""
    return bool(_CRASH_REPORT.search(log))


def has_error(output: str) -> bool:
    return "error: " in output and bool(_ERROR.search(output))


def blames_the_system(log: str) -> bool:
    """Say whether the log speaks of a file, a process or a device that may work next time."""
    return bool(_SYSTEM.search(log))


def signature_of(error: ToolError) -> str:
    """Return an error's words and operations, with no other name, and no type, size or place."""
    said = error.problem
    if said == error.reason:  # as in a stored failure, where only the log has the tool's words
        patterns = {"crash": [_ASSERTION], "refused": [_DIAGNOSTIC, _STATUS]}.get(error.cause, [])
        searched = (pattern.search(error.log) for pattern in patterns)
        said = next((found.groups()[-1][:400] for found in searched if found), said)
    said = _TAIL.split(said)[0]
    quoted = (found[1] or "" for found in _QUOTED.finditer(said))
    operations = [name for name in quoted if _OPERATION.fullmatch(name) and "dispatch_" not in name]
    if "torch.operator" in operations:  # which stands for any node of an ONNX model
        operations += _ONNX_OPERATOR.findall(error.log)[:1]
    words = re.findall(r"[A-Za-z_.]+", _PARTICULARS.sub("", _QUOTED.sub("", said)))
    return f"{error.cause}: {' '.join([*words[:20], *operations])}"


def site_of(error: ToolError) -> tuple[str, ...]:
    """Return the innermost frames of a crash that has no words of its own, for one build.

    Of an address, only the last three digits are the same in every run.
    """
    if error.cause != "crash" or _ASSERTION.search(error.log):
        return ()
    frames = (frame for frame in _FRAME.finditer(error.log) if not _NOT_THE_CAUSE.search(frame[0]))
    return tuple(frame[1] for frame in frames)[:_FRAMES]


def _fault_of_the_machine(finished: Finished, tool: str, log: str) -> ToolError | None:
    """Raise or return an error that no expected failure covers, if the machine is to blame."""
    for pattern, problem in _SHORTAGES.items():
        if found := re.search(pattern, log):
            said = found.groupdict().get("said", found[0])
            raise InfrastructureError(f"{tool} {problem.format(said)}")
    signal = None if finished.timed_out else finished.signal_name
    if signal == "SIGXFSZ":
        raise InfrastructureError(f"{tool} may not write so large a file. Raise `ulimit -f`.")
    if found := _NO_GPU_MEMORY.search(log):
        fix = "Make the case smaller, use a larger GPU, or stop what else holds this one's memory"
        return ToolError("memory", f"{tool} ran out of GPU memory ({found[0]}). {fix}", log)
    if _NO_MEMORY.search(log):
        return ToolError("memory", f"{tool} ran out of memory. Try a lower -j", log)
    if any(backend.fault_in(log) for backend in BACKENDS.values()):
        return None  # then it was we who ended it
    if signal == "SIGKILL":
        problem = f"{tool} was killed (SIGKILL), most likely for memory"
        return ToolError("memory", f"{problem}. Try a lower -j", log)
    if signal and signal not in _OWN_SIGNALS:
        problem = f"{tool} was ended from outside ({signal})"
        raise InfrastructureError(f"{problem}. Check the machine's limits, and run again.")
    if finished.code in _NOT_STARTED_CODES and not finished.timed_out:
        problem = f"{tool} could not start, or was stopped by its wrapper"
        said = f"exit code {finished.code}{f': {finished.last_line[:400]}' if log else ''}"
        return ToolError("setup", f"{problem} ({said})", log)
    return None
