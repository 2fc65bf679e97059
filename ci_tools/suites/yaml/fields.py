"""Turns single entries of a suite file into parts of a case."""

import math
import re
from pathlib import Path

from msgspec.structs import asdict, replace

from ci_tools.model.case import (
    EXPORTED_FILES,
    TORCH_EXPORT,
    Benchmark,
    Case,
    Conditions,
    ErrorLimit,
    ExpectedFailure,
    File,
    GeneratedFile,
    Golden,
    LocalFile,
    Module,
    PythonReference,
    SpecRequest,
    Tolerance,
    Value,
    Weights,
)
from ci_tools.model.tensors.dtypes import NAMES, TensorType
from ci_tools.model.tensors.values import holds_named_tensors, parse_number, parse_value
from ci_tools.suites.resolve import file_at, random_weights
from ci_tools.suites.yaml import schema
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.toolchain.cache.artifacts import is_url
from ci_tools.util.documents.tree import listed
from ci_tools.util.environment import VARIABLE_NAME
from ci_tools.util.errors import UsageError, suggest
from ci_tools.util.files import absolute
from ci_tools.util.flags import name_of
from ci_tools.util.secrets import is_secret

# As flags, these would be neither found beside the suite, hashed, bundled nor judged.
_KEYS_FOR_RUN_FLAGS = {
    "--parameters=": "weights",
    "--input=": "inputs",
    "--expected_output=": "expect",
    "--output=": "expect",
    "--expected_": "tolerance",
    "--function=": "function",
    "--module=": "modules",
    "--flagfile=": "inputs",
}


def sku_names(names: list[str] | str | None) -> tuple[str, ...]:
    return tuple(map(canonical_name, listed(names)))


def flags(given: list[str]) -> tuple[str, ...]:
    for flag in given:
        if not flag.startswith("-") or re.match(r"[^=]*\s|[^\s{(]*\s+--[a-z]", flag):
            raise UsageError(f"{flag!r} is not one flag. Give each as its own --name=value item.")
    return tuple(given)


def run_flags(given: list[str]) -> tuple[str, ...]:
    for flag in given:
        for start, key in _KEYS_FOR_RUN_FLAGS.items():
            if flag.startswith(start):
                raise UsageError(f"{name_of(flag)} cannot be a run flag. Use the key `{key}`.")
    return flags(given)


def check_variable(name: str, value: str) -> None:
    if not VARIABLE_NAME.fullmatch(name) or "\0" in value:
        raise UsageError(f"{name!r} cannot be set so. Write it like `env: {{HSA_XNACK: 1}}`.")
    if name.endswith(("_VISIBLE_DEVICES", "DEVICE_ORDER", "DEVICE_ORDINAL")):
        problem = f"{name} would move the case off the GPU that is leased for it"
        raise UsageError(f"{problem}. Set it for the whole run, with --env.")
    if is_secret(name):
        problem = f"{name} looks like a secret, and results would hold it"
        raise UsageError(f"{problem}. Export it and give --env {name}.")


def file(entry: str | schema.FileEntry, base: Path) -> File:
    if isinstance(entry, str):
        return file_at(entry, base)
    name = entry.url or entry.path
    if name is None or (entry.url and entry.path):
        raise UsageError("a file needs either `url` or `path`. Give exactly one.")
    pin = entry.sha256 and entry.sha256.lower()
    if pin is not None and not re.fullmatch(r"[0-9a-f]{64}", pin):
        raise UsageError(f"{pin!r} is not a SHA-256. Give 64 hex digits, or use `fetch --pin`.")
    return file_at(name, base, pin)


def value(entry: str | schema.ValueEntry, position: int, base: Path) -> Value:
    if isinstance(entry, str):
        return parse_value(entry, lambda name: file_at(name, base))
    if entry.use is not None:
        if not entry.use or entry != schema.ValueEntry(use=entry.use):
            raise UsageError("`use` takes a name, and goes with no other key. Write {use: NAME}.")
        return Value(use=entry.use)
    if entry.random is None:
        named = file(entry, base)
        if entry.name and not holds_named_tensors(entry.url or entry.path or ""):
            raise UsageError("only .npz and .safetensors files name their tensors. Remove `name`.")
        return Value(
            str(TensorType.parse(entry.type)) if entry.type else "", named, name=entry.name
        )
    if entry.url or entry.path or entry.type or entry.name:
        raise UsageError("a value is either `random` or a file. Keep one.")
    if (entry.low is None) != (entry.high is None) or (entry.low or 0) > (entry.high or 0):
        raise UsageError("a random range needs `low` and `high`, in that order of size. Give both.")
    if math.isinf((entry.high or 0) - (entry.low or 0)):
        raise UsageError("this random range is too wide to draw from. Narrow it.")
    parsed = TensorType.parse(entry.random)
    # Signless integers are drawn as signed ones.
    drawn = re.sub(r"^i(?!1$)", "si", parsed.dtype)
    for end in (entry.low, entry.high):
        if end is not None and not drawn.startswith(("c", "*")):
            parse_number(f"{end:.0f}", drawn)
    kind = str(parsed)
    # By default each position has its own seed, so that swapped operands cannot pass.
    seed = position if entry.seed is None else entry.seed
    params = {"type": kind, "seed": seed, "low": entry.low, "high": entry.high}
    return Value(kind, GeneratedFile("random_data.tensor", "tensor.bin", params))


def weights_file(
    entry: str | schema.WeightsEntry, source: File, base: Path, *, has_reference: bool
) -> File:
    """Return the archive. Random ones are drawn by role where no stored result depends on them."""
    if isinstance(entry, str) or not entry.random:
        return file(entry, base)
    declaring = source if entry.of is None else file(entry.of, base)
    return random_weights(declaring, entry.seed, "always" if has_reference else "if needed")


def tolerance(entry: schema.ToleranceEntry, *, is_computed: bool = False) -> Tolerance:
    """Return a tolerance. By default NaN matches NaN, unless a reference computed the values."""
    if entry.dtype is not None and entry.dtype not in NAMES:
        raise UsageError(f"unknown element type {entry.dtype!r}. {suggest(entry.dtype, NAMES)}")
    if entry.wrong_share == 1:
        raise UsageError("a `wrong_share` of 1 lets every element be wrong. For 1%, write 0.01.")
    if entry.peak and entry.psnr is None:
        raise UsageError("`peak` is the signal of `psnr`. Give that too.")
    if entry.top_k_share != 1 and entry.top_k is None:
        raise UsageError("`top_k_share` is a share of `top_k`. Give that too.")
    equal_nan = not is_computed if entry.equal_nan is None else entry.equal_nan
    return replace(Tolerance(**asdict(entry)), equal_nan=equal_nan)


def python_reference(entry: schema.ReferenceEntry, base: Path) -> PythonReference:
    path, name = python_name(entry.python, "reference.py:forward")
    environment = entry.environment and str(absolute(entry.environment, base))
    needs = tuple(_needed(need, base) for need in entry.needs)
    return PythonReference(file(path, base), name, environment, needs)


def torch_case(entry: schema.SourceEntry, env: dict[str, str], base: Path) -> Case:
    """Return a case that runs the exported module on its own weights and example inputs."""
    path, name = python_name(entry.torch or "", "model.py:build")
    environment = entry.environment and str(absolute(entry.environment, base))
    params = {"name": name, "environment": environment, "env": env}
    needs = (file(path, base), *(_needed(need, base) for need in entry.needs))
    source, weights, inputs = (
        GeneratedFile(TORCH_EXPORT, part, params, needs) for part in EXPORTED_FILES
    )
    case = Case("", (Module(source),), "main", weights=(Weights("model", weights),))
    return replace(case, inputs=(Value(file=inputs, mode="*"),))


def _needed(entry: str | schema.FileEntry, base: Path) -> File:
    if isinstance(entry, str) and not is_url(entry):
        return LocalFile(str(absolute(entry, base)), may_be_pickle=True)
    return file(entry, base)


def python_name(text: str, example: str) -> tuple[str, str]:
    path, _, name = (part.strip() for part in text.replace("::", ":").rpartition(":"))
    if not path.endswith(".py") or not name.isidentifier():
        raise UsageError(f'{text!r} is not FILE:FUNCTION. Write it like "{example}".')
    return path, name


def spec(entry: schema.SpecEntry | None, base: Path) -> SpecRequest | None:
    if entry is None:
        return None
    if (entry.family is None) == (entry.file is None):
        raise UsageError("a spec needs either `family` or `file`. Give exactly one.")
    if entry.file:
        return SpecRequest(file=str(absolute(entry.file, base)))
    required = entry.required
    return SpecRequest(
        family=entry.family,
        fallback=None if entry.fallback is None else sku_names(entry.fallback),
        required=(("all",) if required else ())
        if isinstance(required, bool)
        else sku_names(required),
        beside=str(base),
    )


def expected_failure(entry: schema.ExpectedFailureEntry) -> ExpectedFailure:
    stages = tuple(entry.stage) if isinstance(entry.stage, list) else (entry.stage,)
    if not stages or {"fetch", "spec"} & set(stages):
        problem = "a missing file or a broken spec is never an expected failure"
        raise UsageError(f"{problem}. Use import, compile, run, compare or benchmark, or `skip`.")
    up_to = tuple(ErrorLimit(**asdict(limit)) for limit in listed(entry.up_to))
    if any((limit.output is None) == (limit.dispatch is None) for limit in up_to):
        raise UsageError("each item of `up_to` needs `output` or `dispatch`. Give exactly one.")
    skus = sku_names(entry.skus)
    return ExpectedFailure(
        stages, entry.reason, skus, entry.match, entry.crash, entry.simulated, up_to
    )


def goldens(
    metric: str, entry: float | schema.GoldenEntry | list[schema.GoldenEntry]
) -> list[Golden]:
    if isinstance(entry, float | int):
        return [Golden(metric, entry)]
    return [
        Golden(
            metric, golden.value, golden.factor, sku_names(golden.skus), _conditions(metric, golden)
        )
        for golden in listed(entry)
    ]


def _conditions(metric: str, entry: schema.GoldenEntry) -> Conditions | None:
    if (given := entry.measured_with) is None:
        return None
    if metric != "time_ms":
        raise UsageError(f"`measured_with` is for time_ms. Remove it from {metric}.")
    if not re.fullmatch(r"\d+(\.\d+){0,2}", given.iree or "0"):
        raise UsageError(f"{given.iree!r} is not a release. Write it like 3.12.")
    if not re.fullmatch(r"none|[0-9a-f]{8,64}", given.spec or "none"):
        raise UsageError(f"{given.spec!r} is not a spec's SHA-256. Give 8 digits or more, or none.")
    return Conditions(given.iree, given.spec, given.inputs, given.partition)


def benchmark(entry: bool | schema.BenchmarkEntry, generated: Benchmark | None) -> Benchmark | None:
    """Keep the FLOPs, bytes and batch size that a generator supplied."""
    if isinstance(entry, bool):
        return (generated or Benchmark()) if entry else None
    work = generated or Benchmark()
    return Benchmark(
        run_flags(entry.flags),
        entry.samples,
        entry.statistic,
        max(entry.batch_size, work.batch_size),
        needs_golden=entry.needs_golden,
        flops=work.flops,
        bytes=work.bytes,
    )
