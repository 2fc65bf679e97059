"""The keys of a suite file. The loader and the JSON Schema for editors both come from these."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ci_tools.model.case import Stage, Statistic

FORMAT = 1
Amount = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Metric = Literal[
    "dispatch_count",
    "module_bytes",
    "peak_memory_bytes",
    "compile_seconds",
    "time_ms",
    "vgprs",
    "sgprs",
    "spills",
    "lds_bytes",
    "scratch_bytes",
    "matrix_instructions",
]


class Entry(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    pass


class FileEntry(Entry, frozen=True):
    """A URL or a path, which `sha256` pins."""

    url: str | None = None
    path: str | None = None
    sha256: str | None = None


class SourceEntry(FileEntry, frozen=True):
    """A file; or FILE:NAME, where NAME() returns a PyTorch module and its example inputs."""

    torch: str | None = None
    environment: str | None = None
    needs: list[str | FileEntry] = []


class WeightsEntry(FileEntry, frozen=True):
    """A file; or seeded random values for the parameters that a source declares; or the archive
    that the first module's flags make the compiler write."""

    random: bool = False
    seed: Whole = 0
    of: str | FileEntry | None = None
    written: str | None = None


class ValueEntry(FileEntry, frozen=True):
    """A file (of raw bytes, if `type` is given), a seeded random tensor of type `random`, or
    the named tensor `use`."""

    use: str | None = None
    type: str | None = None
    name: str | None = None  # which tensor of a .npz or .safetensors file
    random: str | None = None
    seed: Whole | None = None
    low: float | None = None
    high: float | None = None


class CallEntry(Entry, frozen=True):
    """One of several calls. With `repeat`, `expect` is for the last turn."""

    function: str | None = None
    inputs: list[str | ValueEntry] = []
    expect: list[str | ValueEntry] = []
    results: list[str] = []
    repeat: Count = 1


class ToleranceEntry(Entry, frozen=True):
    """An element passes when |actual - expected| <= atol + rtol * |expected|. The other limits are
    on the result as a whole. All that are given must hold."""

    atol: Amount | None = None
    rtol: Amount | None = None
    equal_nan: bool | None = None
    output: Whole | None = None
    dtype: str | None = None
    cosine: Share | None = None
    psnr: Positive | None = None
    peak: Positive | None = None
    wrong_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Count | None = None
    top_k_share: Share = 1.0


class ReferenceEntry(Entry, frozen=True):
    """FILE:FUNCTION, which takes and gives NumPy arrays, and the environment to run it in."""

    python: str
    environment: str | None = None
    needs: list[str | FileEntry] = []


class SpecEntry(Entry, frozen=True):
    """The tuning spec: chosen by family and SKU, or one file."""

    family: str | None = None
    file: str | None = None
    fallback: list[str] | str | None = None
    required: list[str] | bool | str = False


class ErrorLimitEntry(Entry, frozen=True):
    """How wrong one output, or one verified dispatch, may be under an expected failure."""

    output: Whole | None = None
    dispatch: str | None = None
    type: str | None = None
    wrong: Whole | None = None
    non_finite: Whole = 0
    max_error: Amount | None = None
    mean_error: Amount | None = None
    tolerance_used: Amount | None = None


class ExpectedFailureEntry(Entry, frozen=True):
    """The case must fail at this stage. Passing, or failing elsewhere, fails the run."""

    stage: list[Stage] | Stage
    reason: str
    skus: list[str] | str = []
    cases: list[str] | str = []
    match: str | None = None
    crash: bool = False
    simulated: bool | None = None
    up_to: list[ErrorLimitEntry] | ErrorLimitEntry = []


class SkipEntry(Entry, frozen=True):
    reason: str
    simulated: bool | None = None
    skus: list[str] | str = []
    cases: list[str] | str = []


class ConditionsEntry(Entry, frozen=True):
    """A time golden counts only in a run that has all of these. By default, on any whole card."""

    iree: str | None = None
    spec: str | None = None
    inputs: Literal["zeros"] | None = None
    partition: str | None = None


class GoldenEntry(Entry, frozen=True):
    """The metric may reach `value` times `factor`."""

    value: Amount
    factor: Positive = 1.0
    measured_with: ConditionsEntry | None = None
    skus: list[str] | str = []


class BenchmarkEntry(Entry, frozen=True):
    flags: list[str] = []
    samples: Count | None = None
    statistic: Statistic = "median"
    batch_size: Count = 1
    needs_golden: bool = False


class ModuleEntry(Entry, frozen=True):
    """One of several modules. The last holds the function."""

    source: str | FileEntry
    flags: list[str] = []
    spec: SpecEntry | None = None


class Settings(Entry, frozen=True):
    """What a case, the suite's defaults and a per-SKU override can all set."""

    source: str | SourceEntry | None = None
    modules: list[ModuleEntry] | None = None
    generate: dict[str, Any] | None = None
    function: str | None = None
    flags: list[str] = []
    run_flags: list[str] = []
    env: dict[str, str] = {}
    onnx_opset: Count | None = None
    weights: dict[str, str | WeightsEntry | list[str | WeightsEntry]] | None = None
    inputs: list[str | ValueEntry] | None = None
    expect: list[str | ValueEntry] | None = None
    values: dict[str, str | ValueEntry] | None = None
    calls: list[CallEntry] | None = None
    expect_values: dict[str, str | ValueEntry] | None = None
    reference: Literal["auto", "none", "cpu", "onnxruntime"] | ReferenceEntry | None = None
    recorded: str | None = None
    verify: Literal["dispatches", "results"] | None = None
    tolerance: ToleranceEntry | list[ToleranceEntry] | None = None
    spec: SpecEntry | None = None
    xfail: ExpectedFailureEntry | list[ExpectedFailureEntry] = []
    skip: SkipEntry | list[SkipEntry] = []
    skus: list[str] | str | None = None
    goldens: dict[Metric, Amount | GoldenEntry | list[GoldenEntry]] | None = None
    benchmark: bool | BenchmarkEntry | None = None
    compile_only: bool | None = None
    markers: list[str] = []
    timeout: Positive | None = None


class Defaults(Settings, frozen=True):
    overrides: dict[str, Settings] = {}
    matrix: dict[str, Any] | None = None  # expanded before the rest is read


class CaseEntry(Defaults, frozen=True, kw_only=True):
    id: str


class SuiteFile(Entry, frozen=True, kw_only=True):
    """An iree-ci suite."""

    format: Count = FORMAT
    name: str | None = None
    description: str | None = None
    spec_dirs: list[str] | str = []
    defaults: Defaults = Defaults()
    cases: list[CaseEntry]


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a suite file."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(SuiteFile),
    }
