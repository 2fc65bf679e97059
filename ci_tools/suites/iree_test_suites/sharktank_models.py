"""sharktank_models: quality files, and benchmark files that borrow their modules and weights.

In IREE's pytest harnesses, benchmarks use the modules that the quality tests left on disk. Here
a benchmark reads the quality file itself, and the cache ensures that a module is compiled once.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ci_tools.model.case import (
    Benchmark,
    Case,
    ExpectedFailure,
    File,
    Golden,
    LocalFile,
    Location,
    Module,
    Skip,
    SpecRequest,
    Weights,
)
from ci_tools.model.target import CPU, Target
from ci_tools.suites.iree_test_suites.files import (
    JsonFile,
    external_folder,
    list_files,
    read_json_files,
)
from ci_tools.suites.iree_test_suites.run_flags import RunFlags
from ci_tools.suites.resolve import LoadContext, file_at, module_of
from ci_tools.suites.yaml.schema import Amount, Positive
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.toolchain.backends.rocm import Rocm
from ci_tools.toolchain.compiler import LIBRARY_SPEC_FLAG
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.flags import without

BACKENDS = ("cpu", "rocm")
GOLDEN_KEYS = {
    "time_ms": "golden_time_ms",
    "dispatch_count": "golden_dispatch",
    "module_bytes": "golden_size",
}

_DEFAULT_CHIP = "gfx942"
_SPLAT_WEIGHTS = "fake_weights.irpa"
_SCOPE = "model"


class QualityValue(Struct, frozen=True):
    source: str | None = None
    value: str | None = None


class QualityFile(Struct, frozen=True):
    mlir: str
    compiler_flags: list[str] = []
    device: str | None = None
    run_function: str | None = None
    inputs: list[QualityValue] = []
    outputs: list[QualityValue] = []  # the expected ones
    threshold_args: list[str] = []
    real_weights: str | None = None
    custom_real_weights_group: str | None = None  # our cache shares downloads by itself
    pipeline_mlir: str | None = None
    pipeline_compiler_flags: list[str] = []
    add_pipeline_module: bool = False
    compile_only: bool = False
    compile_chip_expecting_to_fail: list[str] = []
    run_test_expecting_to_fail: bool = False
    tuner_file: dict[str, str] = {}


class BenchmarkFile(Struct, frozen=True):
    function_run: str | None = None
    device: str | None = None
    inputs: list[str] = []
    benchmark_flags: list[str] = []
    benchmark_repetitions: Amount | None = None
    benchmark_min_warmup_time: Amount | None = None
    real_weights_file_name: str | None = None
    specific_chip_to_ignore: list[str] = []
    golden_time_ms: dict[str, Amount | None] = {}
    golden_time_tolerance_multiplier: dict[str, Positive] = {}
    golden_dispatch: dict[str, Amount | None] = {}
    golden_size: dict[str, Amount | None] = {}
    compilation_required: bool = False
    mlir_file_name: str | None = None
    compile_flags: list[str] = []
    compiled_file_name: str | None = None
    modules: list[str] = []


def is_benchmark(file: JsonFile) -> bool:
    return file.has_any("function_run", "benchmark_flags", *GOLDEN_KEYS.values())


def is_test(file: JsonFile) -> bool:
    if backend_of(file.path) in BACKENDS:
        return is_benchmark(file) or file.has_any(*QualityFile.__struct_fields__)
    return file.has_any("function_run", "run_function")


def backend_of(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def group_of(path: Path) -> str:
    """Return `<model>_<submodel>`, by which a benchmark finds the quality file of its module."""
    return f"{path.parent.name}_{path.stem.rpartition('_')[0]}"


def sku_named(key: str) -> str:
    """Return the SKU that a key names. An unknown one stays as it is, and matches no machine."""
    target = find_target(key)
    return target.sku if target else key


def load(top: Path, files: Sequence[JsonFile], context: LoadContext) -> list[Case]:
    options = context.options
    tests = [file for file in files if is_test(file)]
    loader = _Loader(top, tests, context)
    both_kinds = len(set(map(is_benchmark, tests))) > 1
    here = "rocm" if context.target.backend == "hip" else context.target.backend
    cases = []
    for file in tests:
        path, backend = file.path, backend_of(file.path)
        if options.backend and options.backend not in path.name:
            continue
        if backend not in BACKENDS:
            raise BadFileError(path, None, "the name must end in _cpu or _rocm. Rename the file.")
        kind = "benchmark" if is_benchmark(file) else "quality"
        # Each harness gives its tests the same names, so in one run the benchmarks need another.
        suffix = " [benchmark]" if both_kinds and kind == "benchmark" else ""
        wrong_backend = Skip(f"for {backend}, and this run is for {here}. See --sku and --backend")
        for case in [loader.benchmark(file)] if kind == "benchmark" else loader.quality(file):
            cases.append(
                replace(
                    case,
                    id=f"{path.parent.name} :: {path.stem}{suffix}{case.id}",
                    skips=case.skips if options.backend or backend == here else (wrong_backend,),
                    markers=(kind, backend),
                    warnings=tuple(dict.fromkeys((*file.warnings, *case.warnings))),
                    format="sharktank_models",
                    origin=Location(str(path)),
                    details={"type": kind, **case.details},
                )
            )
    return cases


class _Loader:
    def __init__(self, top: Path, tests: Sequence[JsonFile], context: LoadContext) -> None:
        self._top = top
        self._tests = tests
        self._external = external_folder(context.options.external_file_directory, top)
        chosen = context.target
        chip = context.options.rocm_chip or (
            chosen.arch if chosen.backend == "hip" else _DEFAULT_CHIP
        )
        own = find_target(chip) or Target(chip, "hip", chip)
        self._gpu = chosen if own.arch == chosen.arch else own

    def quality(self, file: JsonFile) -> Iterator[Case]:
        test, base = file.decode(QualityFile), file.path.parent
        flags = self._run_flags(file, test.device, test.run_function)
        main = self._main_module(file, test, flags)
        pipeline = (
            (self._module(file_at(test.pipeline_mlir, base), test.pipeline_compiler_flags, file),)
            if test.pipeline_mlir
            else ()
        )
        with file.at("add_pipeline_module"):
            if test.add_pipeline_module and not pipeline:
                raise UsageError("there is no pipeline module to add. Give `pipeline_mlir`.")
        with file.at("inputs"):
            flags.inputs += [flags.value_of(entry.value, entry.source) for entry in test.inputs]
        with file.at("outputs"):
            flags.expect += [flags.value_of(entry.value, entry.source) for entry in test.outputs]
        with file.at("threshold_args"):
            flags.add(test.threshold_args)
        xfails = _compile_failures(file, test)
        if test.run_test_expecting_to_fail:
            reason = f"run_test_expecting_to_fail in {file.path.name}"
            xfails += (ExpectedFailure(("run", "compare"), reason, crash=True),)
        together = test.add_pipeline_module or test.compile_only
        if test.compile_only:
            main = replace(main, writes_weights={})
        case = flags.case("", (main, *pipeline) if together else (main,))
        details = {"quality": str(file.path)}
        yield replace(case, xfails=xfails, compile_only=test.compile_only, details=details)
        if pipeline and not together:  # it must compile, but must not be loaded
            skips = tuple(
                Skip(failure.reason, failure.skus)
                for failure in xfails
                if "compile" in failure.stages
            )
            yield Case(" [pipeline]", pipeline, skips=skips, compile_only=True)

    def benchmark(self, file: JsonFile) -> Case:
        test = file.decode(BenchmarkFile)
        flags = self._run_flags(file, test.device, test.function_run)
        with file.at("inputs"):
            flags.inputs += map(flags.value, test.inputs)
        with file.at("benchmark_flags"):
            flags.add(test.benchmark_flags)
        for key in ("benchmark_repetitions", "benchmark_min_warmup_time"):
            if key in file.data and not any(key in flag for flag in test.benchmark_flags):
                flags.warnings.append(f"`{key}` has no effect. Put --{key} in `benchmark_flags`")
        own = [] if test.compilation_required else [group_of(file.path)]
        modules, details = [], {}
        xfails: list[ExpectedFailure] = []
        for group in test.modules or own:
            quality = self._quality_files.get((group, backend_of(file.path)))
            if quality is None:
                problem = f"no quality file describes the module {group}"
                flags.warnings.append(f"{problem}. Keep `quality_tests` beside the benchmarks")
                missing = self._top / f"quality file of {group}_{backend_of(file.path)}"
                modules.append(Module(LocalFile(str(missing))))
                continue
            described = quality.decode(QualityFile)
            modules.append(self._main_module(quality, described, flags))
            xfails += _compile_failures(quality, described)
            details = {"quality": str(quality.path)} if own else {}
            wanted, weights = test.real_weights_file_name, described.real_weights or _SPLAT_WEIGHTS
            if wanted and wanted != weights.rpartition("/")[2]:
                flags.warnings.append(f"{quality.path.name} has no {wanted}, so {weights} is used")
        if test.compilation_required:
            with file.at("compilation_required"):
                if not test.mlir_file_name:
                    raise UsageError("there is nothing to compile. Give `mlir_file_name`.")
            source = file_at(test.mlir_file_name, self._external)
            modules.append(self._module(source, test.compile_flags, file))
        goldens = tuple(_goldens(test, self._target(file), flags.warnings))
        chips = tuple(map(sku_named, test.specific_chip_to_ignore))
        return replace(
            flags.case("", tuple(modules)),
            benchmark=Benchmark(tuple(flags.benchmark_flags), 1, "mean"),
            goldens=goldens,
            xfails=tuple(xfails),
            skips=(Skip(f"specific_chip_to_ignore in {file.path.name}", chips),) if chips else (),
            details=details,
        )

    @cached_property
    def _quality_files(self) -> dict[tuple[str, str], JsonFile]:
        """Return the quality files being loaded and those in the nearest `quality*` folder."""
        above = (self._top, *self._top.parents[:3])
        found = (
            path for folder in above for path in sorted(folder.glob("quality*")) if path.is_dir()
        )
        nearest = next(found, None)
        beside = read_json_files(list_files(nearest)) if nearest else []
        return {
            (group_of(file.path), backend_of(file.path)): file
            for file in (*beside, *self._tests)
            if is_test(file) and not is_benchmark(file)
        }

    def _target(self, file: JsonFile) -> Target:
        return self._gpu if backend_of(file.path) == "rocm" else CPU

    def _run_flags(self, file: JsonFile, device: str | None, function: str | None) -> RunFlags:
        return RunFlags(file.path.parent, function, others=[f"--device={device}"] if device else [])

    def _main_module(self, file: JsonFile, test: QualityFile, flags: RunFlags) -> Module:
        """Return the quality file's module. Its weights and any warnings are added to `flags`."""
        base, target = file.path.parent, self._target(file)
        splat = [] if test.real_weights else [f"--iree-parameter-splat={_SPLAT_WEIGHTS}"]
        module = self._module(file_at(test.mlir, base), [*test.compiler_flags, *splat], file)
        if test.real_weights:
            flags.weights.append(Weights(_SCOPE, file_at(test.real_weights, base)))
        else:
            module = replace(module, writes_weights={_SCOPE: _SPLAT_WEIGHTS})
        specs = {sku_named(sku): name for sku, name in test.tuner_file.items()}
        if name := specs.get(target.sku) or specs.get(target.arch):
            spec = SpecRequest(file=str(self._external / name), flag=LIBRARY_SPEC_FLAG)
            return replace(module, spec=spec)
        if specs:
            problem = f"tuner_file in {file.path.name} names no spec for {target.sku}"
            flags.warnings.append(f"{problem}, so this compile is untuned")
        return module

    def _module(self, source: File, flags: Sequence[str], file: JsonFile) -> Module:
        if backend_of(file.path) == "rocm":
            flags = (*without(flags, *Rocm.arch_flags), f"--iree-rocm-target={self._gpu.arch}")
        return module_of(source, flags, self._external)


def _compile_failures(file: JsonFile, test: QualityFile) -> tuple[ExpectedFailure, ...]:
    chips = tuple(map(sku_named, test.compile_chip_expecting_to_fail))
    reason = f"compile_chip_expecting_to_fail in {file.path.name}"
    return (ExpectedFailure(("compile",), reason, chips, crash=True),) if chips else ()


def _goldens(test: BenchmarkFile, target: Target, warnings: list[str]) -> Iterator[Golden]:
    factors = {
        sku_named(key): factor for key, factor in test.golden_time_tolerance_multiplier.items()
    }
    for metric, key in GOLDEN_KEYS.items():
        for name, value in getattr(test, key).items():
            sku = sku_named(name)
            if target.is_one_of((sku,)) and not value:
                warnings.append(f"{key} for {name} is zero or null, which turns the check off")
            elif target.is_one_of((sku,)) and metric == "time_ms" and sku not in factors:
                warnings.append(f"golden_time_tolerance_multiplier has no {name}, so 1.0 is used")
            if value:
                factor = factors.get(sku, 1.0) if metric == "time_ms" else 1.0
                yield Golden(metric, value, factor, (sku,))
