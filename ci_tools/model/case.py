"""A case: what every suite format loads into. It is plain data, so results and bundles hold it."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeGuard, TypeVar, get_args

from msgspec import Struct, structs

from ci_tools.model.target import Target

Stage = Literal["fetch", "import", "spec", "compile", "run", "compare", "benchmark"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Statistic = Literal["median", "min", "mean", "first"]


class Frozen(Struct, frozen=True, omit_defaults=True):
    """Base of the stored types: a field with a default can be added without a new format."""


class Location(Frozen, frozen=True):
    file: str
    line: int | None = None


class LocalFile(Frozen, frozen=True, tag="local"):
    path: str  # absolute
    sha256: str | None = None
    may_be_pickle: bool = False  # since only the user's own Python reads it


class RemoteFile(Frozen, frozen=True, tag="remote"):
    url: str
    sha256: str | None = None


class GeneratedFile(Frozen, frozen=True, tag="generated"):
    """A file that a recipe in `suites.generators` computes, on first use, into the cache."""

    recipe: str
    name: str  # the file name, whose suffix tells IREE's tools the format
    params: dict[str, Any] = {}
    needs: "tuple[LocalFile | RemoteFile | GeneratedFile, ...]" = ()


File = LocalFile | RemoteFile | GeneratedFile

# The recipe that exports the PyTorch module in the first file that it needs, and what it makes.
TORCH_EXPORT = "torch"
EXPORTED_FILES = ("model.mlir", "weights.safetensors", "inputs.safetensors")


def is_exported(file: File | None) -> TypeGuard[GeneratedFile]:
    return isinstance(file, GeneratedFile) and file.recipe == TORCH_EXPORT


class Value(Frozen, frozen=True):
    """An argument or an expected result, in iree-run-module's syntax with the file split off.

    With no file, `text` is all of it: `2x2xf32=1 2 3 4`, `5`, `(ignored)`. With one, `text` is the
    shape and type of its raw bytes, or empty for a file that states its own.
    """

    text: str = ""
    file: File | None = None
    mode: Literal["@", "+", "*"] = "@"  # from the start, continuing, or every remaining array
    name: str | None = None  # which tensor of a .npz or .safetensors file
    use: str | None = None  # instead of all that, the name of a tensor that is on the device


class CaseCall(Frozen, frozen=True):
    """One of a case's calls. They share a context, so globals keep their state."""

    function: str | None = None
    inputs: tuple[Value, ...] = ()
    expect: tuple[Value, ...] = ()  # of the last turn
    results: tuple[str, ...] = ()  # names for its first results, which later inputs can use
    repeat: int = 1


class Weights(Frozen, frozen=True):
    scope: str
    file: File


class SpecRequest(Frozen, frozen=True):
    """How to choose a module's tuning spec: by family, or one file that the suite names."""

    family: str | None = None
    fallback: tuple[str, ...] | None = None  # None: the family's default
    required: tuple[str, ...] = ()  # SKUs; "all" for every one
    beside: str | None = None  # the suite's folder
    file: str | None = None  # absolute
    flag: str | None = None  # the compiler flag to pass it with, where the suite insists on one
    recorded: bool = False  # the choice was made by an earlier run: `file`, or no spec
    folders: tuple[str, ...] = ()  # the suite's `spec_dirs`, absolute


class Module(Frozen, frozen=True):
    """One compile. Flags that name no device get those of the SKU."""

    source: File
    flags: tuple[str, ...] = ()
    flag_files: dict[str, File] = {}  # a flag's value, and the file that it names
    spec: SpecRequest | None = None
    writes_weights: dict[str, str] = {}  # scope, and the archive that the flags make it write
    onnx_opset: int | None = None


class Tolerance(Frozen, frozen=True):
    """An element passes when |actual - expected| <= atol + rtol * |expected| (+ bound).

    With none of the three set, the defaults for the type apply. Of a case's tolerances, the first
    whose `output` and `dtype` fit a result is used. Where it has measures of the whole result,
    elements are judged only if one of the three is set, or through `wrong_share`.
    """

    atol: float | None = None
    rtol: float | None = None
    bound: Value | None = None  # a tensor of absolute tolerances, one per element
    equal_nan: bool = True  # stored cases leave out True, so a loader must say where it is not
    output: int | None = None
    dtype: str | None = None
    cosine: float | None = None  # the least cosine similarity
    psnr: float | None = None  # the least peak signal-to-noise ratio, in decibels
    peak: float | None = None  # for `psnr`; None: the largest expected magnitude
    wrong_share: float | None = None  # the largest share of elements that may fail
    top_k: int | None = None  # how many of the largest along the last axis must agree
    top_k_share: float = 1.0  # the least share of those that do

    @property
    def has_limits(self) -> bool:
        return any(limit is not None for limit in (self.atol, self.rtol, self.bound))

    @property
    def has_measures(self) -> bool:
        return any(
            limit is not None for limit in (self.cosine, self.psnr, self.wrong_share, self.top_k)
        )


class ErrorLimit(Frozen, frozen=True):
    """How wrong one result, or one verified dispatch, may be. None sets no limit."""

    output: int | None = None  # numbered through the results of all calls, and then the values
    dispatch: str | None = None
    type: str | None = None  # the type that it has, where that is what is wrong
    wrong: int | None = None  # elements
    non_finite: int = 0  # elements that are NaN or infinite on either side
    max_error: float | None = None
    mean_error: float | None = None
    tolerance_used: float | None = None


class ExpectedFailure(Frozen, frozen=True):
    """A suite's `xfail`: where, and how, a case is known to fail."""

    stages: tuple[Stage, ...]
    reason: str
    skus: tuple[str, ...] = ()
    match: str | None = None  # text that the reason or the tool's output must contain
    crash: bool = False  # whether a crash of the tool counts
    simulated: bool | None = None  # true: under simulation alone; false: never there
    up_to: tuple[ErrorLimit, ...] = ()  # if any, only these may be wrong

    def applies(self, target: Target, *, simulated: bool) -> bool:
        return target.is_covered_by(self.skus) and self.simulated in (None, simulated)


class Skip(Frozen, frozen=True):
    reason: str
    skus: tuple[str, ...] = ()
    simulated: bool | None = None  # as for an expected failure


class Conditions(Frozen, frozen=True):
    """What a time was measured with. None: it does not matter."""

    iree: str | None = None  # a release, or its start: 3.12
    spec: str | None = None  # the start of the tuning spec's SHA-256, or `none`
    inputs: Literal["zeros"] | None = None
    partition: str | None = None  # as `doctor` gives it. Here, None is a whole card


class Golden(Frozen, frozen=True):
    """A metric may not exceed `value * factor`; matrix instructions may not fall below it."""

    metric: str
    value: float
    factor: float = 1.0
    skus: tuple[str, ...] = ()
    measured_with: Conditions | None = None


class Benchmark(Frozen, frozen=True):
    """How to time a case."""

    flags: tuple[str, ...] = ()
    samples: int | None = None  # rounds; None leaves it to the run
    statistic: Statistic = "median"  # over the repetitions of one round
    batch_size: int = 1  # how often the module repeats its dispatches per call
    needs_golden: bool = False
    flops: int | None = None
    bytes: int | None = None


class PythonReference(Frozen, frozen=True):
    """A function that gives the expected results, or a class with a method for each call."""

    file: File
    name: str
    environment: str | None = None  # a Python or its environment's folder, absolute; None: ours
    needs: tuple[File, ...] = ()  # files that it reads, to be checked and put on record


class Variant(Frozen, frozen=True):
    """A case's place in a `matrix`."""

    group: str  # the id that its siblings share, with the placeholders still in it
    labels: dict[str, str]  # its value of each of the matrix's names


class Case(Frozen, frozen=True):
    """One program to compile, run and check."""

    id: str
    modules: tuple[Module, ...]  # loaded in order; the last holds the function
    function: str | None = None
    run_flags: tuple[str, ...] = ()
    weights: tuple[Weights, ...] = ()
    inputs: tuple[Value, ...] = ()
    expect: tuple[Value, ...] = ()
    reference: Literal["auto", "cpu", "onnxruntime"] | PythonReference | None = None
    tolerances: tuple[Tolerance, ...] = ()
    xfails: tuple[ExpectedFailure, ...] = ()
    skips: tuple[Skip, ...] = ()
    goldens: tuple[Golden, ...] = ()
    benchmark: Benchmark | None = None
    compile_only: bool = False
    markers: tuple[str, ...] = ()
    timeout: float | None = None
    warnings: tuple[str, ...] = ()  # what the loader noticed; shown with the result
    suite: str = ""  # as `iree-ci run` takes it: a built-in name or an absolute path
    format: str = "yaml"
    origin: Location | None = None
    details: dict[str, str] = {}  # facts for one format's own tools, such as its config file
    env: dict[str, str] = {}  # for the processes that run it
    calls: tuple[CaseCall, ...] = ()  # instead of `inputs` and `expect`
    values: dict[str, Value] = {}  # named tensors, which stay on the device between calls
    expect_values: dict[str, Value] = {}  # after the last call
    variant: Variant | None = None
    recorded: str = ""  # which toolchain and SKU gave the expected values, if a run did
    verify: Literal["dispatches"] | None = None  # also check each on the inputs that it really got

    @property
    def sequence(self) -> tuple[CaseCall, ...]:
        """Return its calls, also where it makes just one."""
        return self.calls or (CaseCall(self.function, self.inputs, self.expect),)

    @property
    def has_expected_values(self) -> bool:
        return bool(self.expect_values or any(call.expect for call in self.sequence))

    @property
    def is_judged_ahead(self) -> bool:
        """Tell whether the evaluator or a frontend works out its values while it is built."""
        return self.reference in ("auto", "onnxruntime")

    def judged_by_default(self) -> "Case":
        """Return the case with `reference: auto`, if it has nothing else to compare with."""
        is_settled = self.reference or self.has_expected_values or self.compile_only
        return self if is_settled else structs.replace(self, reference="auto")

    def skip_reason(self, target: Target, *, simulated: bool = False) -> str | None:
        here = (skip for skip in self.skips if skip.simulated in (None, simulated))
        return next((skip.reason for skip in here if target.is_covered_by(skip.skus)), None)


T = TypeVar("T")


def files_of(item: object) -> Iterator[File]:
    """Yield every file that a case, or any part of one, refers to."""
    if isinstance(item, LocalFile | RemoteFile | GeneratedFile):
        yield item
    if isinstance(item, Struct):
        item = structs.astuple(item)
    elif isinstance(item, dict):
        item = tuple(item.values())
    if isinstance(item, tuple):
        for part in item:
            if part and not isinstance(part, str):
                yield from files_of(part)


def map_files(item: T, change: Callable[[File], File]) -> T:
    """Return a copy of a case, or any part of one, with every file passed through `change`."""
    changed: Any = item
    if isinstance(item, Struct):
        changed = type(item)(*(map_files(part, change) for part in structs.astuple(item)))
        if isinstance(changed, LocalFile | RemoteFile | GeneratedFile):
            changed = change(changed)
    elif isinstance(item, tuple):
        changed = tuple(map_files(part, change) for part in item)
    elif isinstance(item, dict):
        changed = {key: map_files(part, change) for key, part in item.items()}
    result: T = changed
    return result


def label_of(file: File) -> str:
    """Return the path, URL or name by which a person knows the file."""
    if isinstance(file, LocalFile):
        return file.path
    return file.url if isinstance(file, RemoteFile) else file.name
