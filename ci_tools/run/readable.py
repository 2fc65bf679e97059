"""Tells a file that a release cannot read from a program that it cannot compile."""

from ci_tools.run.build import import_source
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder, Trace
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.failure import explain

_BYTECODE_MAGIC = b"ML\xefR"
_LEAST_SECONDS = 60


def is_bytecode(source: Artifact) -> bool:
    with source.path.open("rb") as stream:
        return stream.read(len(_BYTECODE_MAGIC)) == _BYTECODE_MAGIC


def is_unreadable(plan: Plan, reason: str) -> bool:
    """Whether the compile that failed for `reason` could not even parse its source."""
    sources = (
        import_source(plan, planned.module, StageRecorder(plan, Trace()))[0]
        for planned in plan.modules
    )
    return any(_fails_to_parse(plan, source, reason) for source in sources)


def _fails_to_parse(plan: Plan, source: Artifact, reason: str) -> bool:
    """iree-opt must fail as the compiler did, since it lacks the dialects of plugins."""
    if (tool := plan.config.toolchain.find("iree-opt")) is None:
        return False
    with plan.config.cache.scratch() as folder:
        command = [str(tool), str(source.path), "--emit-bytecode", "-o", "read.mlirbc"]
        finished = Budget(max(plan.timeout, _LEAST_SECONDS)).run(command, folder)
    if finished.ok:
        return False
    error = explain(finished, "iree-opt")
    if error.cause == "crash":  # on text, that is a bug in a parser or a verifier
        return is_bytecode(source) and "crashed" in reason
    return error.cause == "refused" and error.reason.split(": ", 1)[-1][:60] in reason
