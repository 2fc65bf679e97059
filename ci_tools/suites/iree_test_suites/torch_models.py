"""torch_models: a JSON file per test, which refers to JSON files that describe modules."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ci_tools.model.case import Benchmark, Case, Golden, LocalFile, Location, Module, Skip, Weights
from ci_tools.model.options import SuiteOptions
from ci_tools.suites.iree_test_suites.files import JsonFile, external_folder
from ci_tools.suites.iree_test_suites.run_flags import RunFlags
from ci_tools.suites.resolve import file_at, module_of, random_weights
from ci_tools.suites.yaml.schema import Amount, Positive
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import listed
from ci_tools.util.errors import UsageError, suggest

GOLDEN_KEYS = {
    "time_ms": "golden_time_ms",
    "dispatch_count": "golden_dispatch_count",
    "module_bytes": "golden_binary_size",
}


class ModuleFile(Struct, frozen=True):
    mlir: str
    compiler_flags: list[str] = []


class TestWeights(Struct, frozen=True):
    type: Literal["url", "random"]
    scope: str
    url: str | None = None
    module: str | None = None
    seed: Annotated[int, Meta(ge=0)] | None = None


class TestValue(Struct, frozen=True):
    value: str | None = None
    url: str | None = None


class Test(Struct, frozen=True, kw_only=True):
    type: Literal["quality", "benchmark", "compstat"]
    markers: list[str]


class QualityTest(Test, frozen=True, kw_only=True):
    modules: list[str]
    weights: list[TestWeights] = []
    inputs: list[TestValue] = []
    expected_outputs: list[TestValue] = []
    outputs: list[TestValue] = []
    run_args: list[str] = []


class BenchmarkTest(QualityTest, frozen=True, kw_only=True):
    golden_time_ms: Amount | None = None
    tolerance_factor: Positive = 1.1


class CompstatTest(Test, frozen=True, kw_only=True):
    module: str
    golden_dispatch_count: Amount | None = None
    golden_binary_size: Amount | None = None


def is_test(file: JsonFile) -> bool:
    """Return whether a file looks like a test, even one whose `type` is misspelt."""
    names_modules = file.has_any("module", "modules")
    return file.has_any("markers", "run_args") or (names_modules and file.has_any("type"))


def load(top: Path, files: Sequence[JsonFile], options: SuiteOptions) -> list[Case]:
    tests = [file for file in files if is_test(file) or file.has_any("type")]
    root = _root_of(top, tests)
    named = Path(options.test_file_directory or root)
    loader = _Loader(
        Path(options.module_directory or root),
        external_folder(options.external_file_directory, root),
    )
    cases = []
    for file in tests:
        case = loader.case(file)
        cases.append(
            replace(
                case,
                id=file.path.relative_to(named).as_posix(),
                warnings=tuple(dict.fromkeys((*file.warnings, *case.warnings))),
                format="torch_models",
                origin=Location(str(file.path)),
            )
        )
    return cases


def _root_of(top: Path, tests: Sequence[JsonFile]) -> Path:
    """Return the nearest folder that holds a module file which the tests refer to."""
    references = {
        name
        for file in tests
        for name in listed(file.data.get("modules") or file.data.get("module"))
        if isinstance(name, str) and name.isprintable() and len(name) < 250
    }
    for folder in (top, *top.parents):
        if any((folder / f"{name}.json").is_file() for name in references):
            return folder
    return top


class _Loader:
    def __init__(self, modules: Path, external: Path) -> None:
        self._folder = modules
        self._external = external
        self._modules: dict[str, tuple[Module, list[str]]] = {}

    def case(self, file: JsonFile) -> Case:
        if "type" not in file.data:
            return _typeless(file)
        head = decode(file.data, Test, file.path, 1, lambda _: None)
        if head.type == "compstat":
            case = self._compstat(file, file.decode(CompstatTest))
        elif head.type == "quality":
            case = self._call(file, file.decode(QualityTest))[0]
        else:
            case = self._benchmark(file, file.decode(BenchmarkTest))
        markers = tuple(dict.fromkeys((*head.markers, head.type)))
        return replace(case, markers=markers, details={"type": head.type})

    def _compstat(self, file: JsonFile, test: CompstatTest) -> Case:
        limits = {
            "dispatch_count": test.golden_dispatch_count,
            "module_bytes": test.golden_binary_size,
        }
        goldens = tuple(Golden(name, limit) for name, limit in limits.items() if limit is not None)
        module = self._module(test.module, file, "module")
        return Case("", (module,), goldens=goldens, compile_only=True)

    def _benchmark(self, file: JsonFile, test: BenchmarkTest) -> Case:
        case, flags = self._call(file, test)
        golden = test.golden_time_ms
        return replace(
            case,
            benchmark=Benchmark(tuple(flags.benchmark_flags), 1, "min"),
            goldens=() if golden is None else (Golden("time_ms", golden, test.tolerance_factor),),
        )

    def _call(self, file: JsonFile, test: QualityTest) -> tuple[Case, RunFlags]:
        flags = RunFlags(file.path.parent)
        with file.at("modules"):
            if not test.modules:
                raise UsageError("`modules` is empty. Name at least one.")
        modules = tuple(self._module(name, file, "modules") for name in test.modules)
        with file.at("weights"):
            flags.weights += [self._weights(entry, file) for entry in test.weights]
        with file.at("inputs"):
            flags.inputs += [flags.value_of(entry.value, entry.url) for entry in test.inputs]
        with file.at("expected_outputs"):
            flags.expect += [
                flags.value_of(entry.value, entry.url) for entry in test.expected_outputs
            ]
        with file.at("run_args"):
            flags.add(test.run_args)
        if test.outputs:
            flags.warnings.append("`outputs` checks nothing and is ignored. Use `expected_outputs`")
        return flags.case("", modules), flags

    def _weights(self, entry: TestWeights, file: JsonFile) -> Weights:
        if entry.type == "url" and entry.url:
            return Weights(entry.scope, file_at(entry.url, file.path.parent))
        if entry.type == "url" or entry.module is None or entry.seed is None:
            needed = "`url`" if entry.type == "url" else "`module` and `seed`"
            raise UsageError(f"weights of type {entry.type} need {needed}. Add what is missing.")
        source = self._module(entry.module, file, "weights").source
        return Weights(entry.scope, random_weights(source, entry.seed))

    def _module(self, name: str, user: JsonFile, key: str) -> Module:
        if name not in self._modules:
            path = self._folder / f"{name}.json"
            with user.at(key):
                if not path.is_file():
                    near = (
                        f"{Path(name).parent}/{sibling.stem}"
                        for sibling in path.parent.glob("*.json")
                    )
                    problem = f"there is no module file {path}. Check --module-directory."
                    raise UsageError(f"{problem} {suggest(name, near, 10)}")
            file = JsonFile.read(path)
            entry = file.decode(ModuleFile)
            source = file_at(entry.mlir, path.parent)
            module = module_of(source, entry.compiler_flags, self._external)
            self._modules[name] = module, file.warnings
        module, warnings = self._modules[name]
        user.warnings += warnings
        return module


def _typeless(file: JsonFile) -> Case:
    """Return a skipped case for a test with no `type`, which IREE's harness silently ignores."""
    known = {*BenchmarkTest.__struct_fields__, *CompstatTest.__struct_fields__}
    odd = "".join(f" {key!r} is not a known key." for key in file.data if key not in known)
    reason = f"{file.path} looks like a test but has no 'type', so it cannot run.{odd}"
    markers = tuple(
        marker for marker in listed(file.data.get("markers")) if isinstance(marker, str)
    )
    module = Module(LocalFile(str(file.path)))
    return Case("", (module,), skips=(Skip(reason),), markers=markers, warnings=(reason,))
