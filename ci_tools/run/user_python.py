"""Runs a task on a user's Python file, in a child process in the user's own environment."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from ci_tools.model.case import Location
from ci_tools.toolchain.budget import Budget, out_of_time
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.environment import helper_environment, tool_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import run_process

CHILD = Path(__file__).with_name("child")
Task = Literal["reference", "export", "judge"]
_DOING = {"reference": "the Python reference", "export": "the export", "judge": "PyTorch's run"}
# Where a model hub's client keeps its files, and how it reaches the network.
_FOR_HUBS = re.compile(r"HF_|TORCH_HOME|XDG_CACHE_HOME|SSL_CERT_|\w+_CA_BUNDLE|(?i:\w+_proxy)$")
_PACKAGES = {
    "torch": "torch iree-turbine",
    "iree": "iree-turbine",
    "diffusers": "diffusers transformers",
    "transformers": "transformers",
}
# The child's folder becomes a package by itself, so that none of our modules is on its path.
_START_CHILD = """
import sys
del sys.path[0]
package = sys.modules["iree_ci_child"] = type(sys)("iree_ci_child")
package.__path__ = [sys.argv[1]]
from iree_ci_child.main import Path, main
main(Path(sys.argv[2]))
"""


class Answer(msgspec.Struct, frozen=True):
    """What the child reports. Each task fills in its own fields."""

    imported: tuple[str, ...] = ()  # the user's own Python files
    problem: str | None = None
    file: str | None = None  # with `line`, the last of the user's code before the problem
    line: int | None = None
    log: str | None = None  # the traceback, without the frames inside of packages
    missing: str | None = None  # a package that could not be imported
    # Of an export: the paths that it opened or looked for, and the folders that it listed.
    read: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    is_complete: bool = False  # whether it depended on nothing else
    elements: int = 0  # in all of the program's tensors
    # Of PyTorch as the judge.
    version: str = ""
    types: tuple[str, ...] = ()  # of the module's results, by NumPy's names
    is_random: bool = False
    not_widened: str = ""  # why it could not be run in wider types


@dataclass(frozen=True)
class UserPython:
    """A name in a user's file, and how to start the Python that imports it."""

    file: Path
    name: str
    environment: str | None  # a Python or its environment's folder; None: ours
    variables: Mapping[str, str]

    @property
    def interpreter(self) -> Path:
        if self.environment is None:
            return Path(sys.executable)
        for path in (Path(self.environment), Path(self.environment, "bin", "python")):
            if path.is_file() and os.access(path, os.X_OK):
                return path
        problem = f"the environment {self.environment} holds no Python"
        raise InfrastructureError(f"{problem}. Make it, or name another with --reference-python.")

    @property
    def hub_variables(self) -> dict[str, str]:
        return {name: text for name, text in helper_environment().items() if _FOR_HUBS.match(name)}

    def run(self, task: Task, request: dict[str, Any], folder: Path, budget: Budget) -> Answer:
        """Do the task, which reads and writes its files in `folder`."""
        request = request | {"task": task, "file": str(self.file), "name": self.name}
        (folder / "request.json").write_bytes(msgspec.json.encode(request))
        environment = tool_environment() | self.hub_variables | dict(self.variables)
        if task != "reference":  # no GPU is leased for this, and sets must keep their order
            environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
            environment |= {"PYTHONHASHSEED": "0", "TMPDIR": str(folder)}
        command = [str(self.interpreter), "-c", _START_CHILD, str(CHILD), str(folder)]
        finished = run_process(command, timeout=budget.left, cwd=self.file.parent, env=environment)
        budget.spent += finished.seconds
        if finished.timed_out and task != "reference":
            raise out_of_time(budget.seconds, f"waiting for {_DOING[task]}")
        died = "it timed out" if finished.timed_out else f"it ended with code {finished.code}"
        answer = Answer(problem=died)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            answer = msgspec.json.decode((folder / "answer.json").read_bytes(), type=Answer)
        if answer.problem is None:
            return answer
        if task != "reference" and answer.missing in _PACKAGES:
            install = f"{shlex.quote(command[0])} -m pip install {_PACKAGES[answer.missing]}"
            problem = f"{self.file.name} cannot be exported: {answer.problem}"
            raise InfrastructureError(f"{problem}. Run `{install}`, or give --reference-python.")
        file = Path(answer.file or self.file)
        place = f"{file.name}:{answer.line}" if answer.line else file.name
        problem = f"{_DOING[task]} failed: {place}: {answer.problem}"
        if answer.missing:
            problem += f" in {command[0]}. Install it, or name another `environment`"
        log = finished.output if task == "reference" or answer.log is None else answer.log
        raise ToolError("setup", problem, log, Location(str(file), answer.line))
