"""The keys of sharktank_models files, and what their names say."""

from pathlib import Path

from msgspec import Struct

from ci_tools.suites.iree_test_suites.files import JsonFile
from ci_tools.suites.yaml.schema import Amount, Positive

BACKENDS = ("cpu", "rocm")
GOLDEN_KEYS = {
    "time_ms": "golden_time_ms",
    "dispatch_count": "golden_dispatch",
    "module_bytes": "golden_size",
}


class Argument(Struct, frozen=True):
    source: str | None = None
    value: str | None = None


class QualityFile(Struct, frozen=True):
    mlir: str
    compiler_flags: list[str] = []
    device: str | None = None
    run_function: str | None = None
    inputs: list[Argument] = []
    outputs: list[Argument] = []  # the expected ones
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
    """`<model>_<submodel>`, by which a benchmark finds the quality file of its module."""
    return f"{path.parent.name}_{path.stem.rpartition('_')[0]}"
