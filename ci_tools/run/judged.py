"""What a judge is asked, and the one file in which its answer is cached and bundled.

The file is a .npz. `result CALL INDEX` is a result, `written NAME` a value that was written in
place, and `replaced NAME` one that a result took over. `bound X` is the error that X may have,
and `exact X` its value before any rounding, which is kept only where rounding moves it far.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ci_tools.model.case import Case, Frozen, Location, Value
from ci_tools.model.tensors.archives import NamedTensors
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Allowance, Loaded
from ci_tools.run.config import Resolve, load
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call, ScriptedCall
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.files import key_of
from ci_tools.util.packages import installed_version
from ci_tools.util.shipped import own_code
from ci_tools.util.text import counted

FILE = "outputs.npz"
_JUDGEMENT, _EXACT = "judgement", "exact "


@dataclass(frozen=True)
class Script:
    """A case's calls with their data, which a judge makes without a module or a device."""

    steps: tuple[ScriptedCall, ...]
    tensors: Mapping[str, Tensor]
    numbers: frozenset[str]  # the names of those that are bare numbers

    @classmethod
    def of(cls, case: Case, resolve: Resolve) -> "Script":
        loaded = {name: load([value], resolve)[0] for name, value in case.values.items()}
        numbers = set()
        steps = []
        for place, entry in enumerate(case.sequence):
            names = []
            for index, item in enumerate(load(entry.inputs, resolve)):
                if not (item.tensor or item.use):
                    problem = f"input {index} cannot be {item.argument}"
                    raise ToolError("setup", f"{problem}. Give it a value")
                names.append(item.use or _input(place, index))
                loaded.setdefault(names[-1], item)
                if item.primitive:
                    numbers.add(names[-1])
            steps.append(ScriptedCall(entry.function, tuple(names), entry.results, entry.repeat))
        tensors = {name: item.tensor for name, item in loaded.items() if item.tensor}
        return cls(tuple(steps), tensors, frozenset(numbers))


class Judgement(Frozen, frozen=True):
    """What a judge has to say besides the values."""

    judge: str = ""  # its name, as results give it
    hints: Sequence[str] = ()  # likely causes, should a result be wrong
    gap: str = ""  # why there are no values, and what would give some
    undefined: str = ""  # what the program does that has no defined result
    place: Location | None = None  # of that
    is_import_wrong: bool = False  # whether the imported program differs from the frontend's
    # A hint about a sum in too narrow a type, and the most `tolerance_used` that it explains.
    narrow_sum: tuple[str, float] | None = None
    limits: dict[str, tuple[float, float]] = {}  # the rest of each tensor's `Allowance`


@dataclass(frozen=True)
class Expected:
    results: list[Loaded]  # of each call in turn; none at all if nothing is expected of any
    values: Mapping[str, Loaded] = field(default_factory=dict)  # after the last call
    # Where a reference watched its arguments, those that it wrote. It left the others as they were.
    written: tuple[str, ...] | None = None
    judgement: Judgement = field(default_factory=Judgement)


def write_judged(
    folder: Path,
    tensors: Mapping[str, Tensor],
    allowances: Mapping[str, Allowance],
    judgement: Judgement,
    exact: Mapping[str, Tensor] | None = None,
) -> None:
    limits = {name: allowed[1:] for name, allowed in allowances.items()}
    told = msgspec.json.encode(msgspec.structs.replace(judgement, limits=limits))
    arrays: dict[str, Any] = {name: tensor.array for name, tensor in tensors.items()}
    for name, allowed in allowances.items():
        is_double = tensors[name].dtype in ("f64", "cf128")
        with np.errstate(over="ignore"):
            arrays[f"bound {name}"] = allowed.bound.astype("float64" if is_double else "float32")
    arrays |= {f"{_EXACT}{name}": tensor.array for name, tensor in (exact or {}).items()}
    arrays[_JUDGEMENT] = np.frombuffer(told, "uint8")
    np.savez(folder / FILE, **arrays)


def read_judged(judged: Artifact, call: Call) -> Expected:
    file = NamedTensors(judged.path, "the reference's output")
    judgement = Judgement()
    if _JUDGEMENT in file.names:
        judgement = msgspec.json.decode(file.read(_JUDGEMENT).array.tobytes(), type=Judgement)
    if judgement.gap or judgement.undefined:
        return Expected([], judgement=judgement)

    def tensor_named(name: str) -> Loaded:
        allowance = None
        if limits := judgement.limits.get(name):
            allowance = Allowance(file.read(f"bound {name}").array, *limits)
        return Loaded(file.read(name), None, adapts=True, allowance=allowance)

    def named(start: str) -> dict[str, Loaded]:
        names = (name for name in file.names if name.startswith(start))
        return {name.removeprefix(start): tensor_named(name) for name in names}

    results: list[Loaded] = []
    spelt: dict[str, str] = {}
    for place, step in enumerate(call.sequence):
        own, count = named(f"result {place} "), step.function.results
        if len(own) != count:
            counts = f"{counted(count, 'result')}, and the reference gives {len(own)}"
            raise ToolError("setup", f"{step.function.name} has {counts}. Make them agree")
        results += own.values()
        for index in range(len(step.inputs)):
            spelt[_input(place, index)] = call.name_of_input(place, index)
    written = named("written ")
    values = {spelt.get(name, name): item for name, item in (named("replaced ") | written).items()}
    return Expected(results, values, tuple(spelt.get(name, name) for name in written), judgement)


def read_exact(judged: Artifact) -> dict[str, Tensor]:
    file = NamedTensors(judged.path, "the reference's output")
    names = (name for name in file.names if name.startswith(_EXACT))
    return {name.removeprefix(_EXACT): file.read(name) for name in names}


def input_hashes(case: Case, resolve: Resolve) -> list[object]:
    """Return all that the case gives its functions, by content."""

    def hashed(value: Value) -> object:
        content = value.file and resolve(value.file).sha256
        return value.use or (value.text, value.mode + (value.name or ""), content)

    calls = [(c.function, [*map(hashed, c.inputs)], c.results, c.repeat) for c in case.calls]
    named = [(name, hashed(value)) for name, value in case.values.items()]
    return [*map(hashed, case.inputs), *calls, *named]


@cache
def judges_identity() -> str:
    """Return a hash of the evaluator's code and of the versions of the frontends' judges."""
    versions = [installed_version(name) for name in ("onnx", "onnxruntime", "jax", "jaxlib")]
    return key_of(own_code(), versions, np.__version__)


def _input(place: int, index: int) -> str:
    return f"<{place} {index}>"
