"""The one answer to "is it unchanged?", for --resume, --skip-unchanged, timing and repro.

Every option and every field of a case counts, with the content of any file that it names, unless it
is listed here. So a new one is safe from the start, and listing it only allows more reuse.
"""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ci_tools.model.case import (
    Case,
    File,
    GeneratedFile,
    LocalFile,
    PythonReference,
    is_exported,
    label_of,
    map_files,
)
from ci_tools.run.build import Built
from ci_tools.run.config import Config, Resolve
from ci_tools.run.judged import input_hashes, judges_identity
from ci_tools.run.plan import Plan, files_needed
from ci_tools.toolchain import onnx_import
from ci_tools.toolchain.backends.cpu import cpu_identity
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact, suffix_of, watched
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import named_by_flags, named_by_source
from ci_tools.toolchain.identity import follow, libraries_chosen_by
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.util.documents.tree import texts_in
from ci_tools.util.environment import recorded_environment, variables_for_key
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of
from ci_tools.util.shipped import own_code

# Options that cannot change a verdict.
LOCAL_OPTIONS = frozenset(("jobs", "cache_dir", "offline", "preset", "no_settings", "settings"))
# Options whose whole effect on a call shows in its module, files, runtime or launcher.
_BEFORE_THE_CALL = LOCAL_OPTIONS | {
    "sku", "toolchain", "compile_only", "compile_flag", "spec", "spec_dir", "no_spec", "mirror",
    "bundle", "run_wrapper", "env", "timeout", "retries", "samples", "simulate", "simulator",
    "check_races", "simulation_limit", "reference_python",
}  # fmt: skip
# Fields of a case that name it or choose it.
_LABELS = frozenset((
    "id", "markers", "skips", "warnings", "suite", "format", "origin", "details", "variant",
    "recorded",
))  # fmt: skip
# Fields that a call is made from.
_IN_THE_CALL = frozenset(
    ("modules", "function", "weights", "inputs", "run_flags", "benchmark", "env")
)
# With these, every field that only judges a call, or that `input_hashes` covers.
_COVERED = _LABELS | _IN_THE_CALL | {
    "expect", "reference", "verify", "tolerances", "goldens", "xfails", "timeout", "compile_only",
    "calls", "values", "expect_values",
}  # fmt: skip
# Which of several like GPUs runs a call, and where programs are looked for.
_PLACING = ("PATH", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class CaseIdentity:
    key: str  # empty where it cannot be known
    specs: tuple[Artifact, ...] = ()
    companions: tuple[Artifact, ...] = ()  # what the case's own files refer to


def run_identity(config: Config) -> str:
    """Hash what every verdict of a run depends on."""
    options, bundle = _settings_of(config.options, LOCAL_OPTIONS), config.bundle
    tools = config.toolchain.record()
    return key_of(
        own_code(),
        options,
        _named_by(_settings_of(config.options, _BEFORE_THE_CALL), config.cache),
        bundle and bundle.index,  # which names each member by its hash
        tools.runtime_sha256 if bundle else tools,
        recorded_environment() | variables_for_key(config.options.env),
        cpu_identity(),
    )


def case_identity(plan: Plan, resolve: Resolve) -> CaseIdentity:
    """Hash what a case's verdict depends on within a run, without compiling or generating."""
    if isinstance(plan.case.reference, PythonReference):
        return CaseIdentity("")  # only running it shows what it imports and reads
    cache = plan.config.cache
    compiled = () if plan.is_prebuilt else plan.modules
    files = [
        *files_needed(plan),
        *(file for one in compiled for file in one.module.flag_files.values()),
    ]
    read = {label_of(file): resolve(file) for file in files if not isinstance(file, GeneratedFile)}
    chosen = (Path(planned.spec.file) for planned in compiled if planned.spec and planned.spec.file)
    try:
        specs = tuple(watched(path, cache) for path in chosen)
        companions = tuple(
            watched(path, cache)
            for name, file in read.items()
            for path in _companions(name, file, cache)
        )
    except (ToolError, InfrastructureError, OSError):
        return CaseIdentity("")  # the stage that needs the file says what is wrong with it
    key = key_of(
        plan.case,
        [(planned.flags, planned.spec, _named_by(planned.flags, cache)) for planned in compiled],
        (plan.target, plan.devices, plan.runs),
        [(name, file.sha256) for name, file in read.items()],
        [file.sha256 for file in (*specs, *companions)],
        _named_at_run(plan),
        _judge_version(plan.case),
        *_exports(plan),
    )
    return CaseIdentity(key, specs, companions)


def fingerprint(plan: Plan, call: Call, resolve: Resolve) -> str:
    """Hash which code runs, in which way and on which data, wherever its files lie."""
    case = plan.case
    unlisted = _settings_of(case, _COVERED)
    inherited = {
        name: value for name, value in recorded_environment().items() if name not in _PLACING
    }
    further = (
        map_files(unlisted, lambda file: LocalFile("", resolve(file).sha256)),
        _settings_of(plan.config.options, _BEFORE_THE_CALL),
        inherited,
        _named_at_run(plan),
    )
    return key_of(
        [module.sha256 for module in call.modules],
        plan.config.toolchain.runtime_digest,
        [(scope, file.sha256) for scope, file in call.weights],
        input_hashes(plan.case, resolve),
        (call.function.name, case.run_flags, case.benchmark),
        *plan.launcher.identity(),
        *filter(None, further),  # so that the fingerprints in stored results stay valid
    )


def demands(plan: Plan, built: Built, hashes: Mapping[str, str]) -> str:
    """Hash what a case asks of its call, and who judges that. Empty where it cannot be known.

    Where this and the fingerprint are equal, the call has the same verdict.
    """
    case = plan.case

    def by_content(file: File) -> File:
        is_generated = isinstance(file, GeneratedFile)
        return file if is_generated else LocalFile("", hashes.get(label_of(file)))

    if isinstance(case.reference, PythonReference):
        return ""  # as in `case_identity`
    asked = map_files(_settings_of(case, _LABELS | _IN_THE_CALL | {"timeout"}), by_content)
    # These can change while the module under test stays the same.
    judged_by = (*built.sources, *built.reference_modules) if case.reference or case.verify else ()
    bundle = plan.config.bundle
    compiler = case.verify and (bundle.index if bundle else plan.config.toolchain.compiler_digest)
    judges = ([file.sha256 for file in judged_by], compiler, _judge_version(case), own_code())
    return key_of(asked, plan.timeout, judges, *_exports(plan))


def _exports(plan: Plan) -> list[object]:
    """Hash all that a PyTorch module was exported from, or else the bundle's record of it."""
    if not is_exported(source := plan.case.modules[0].source):
        return []
    if bundled := plan.config.bundled(plan.case):
        return [bundled.exported, bundled.reference_outputs]
    return [plan.config.export(source, Budget(plan.timeout)).key]


def _judge_version(case: Case) -> str | None:
    return judges_identity() if case.is_judged_ahead else None


def _settings_of(struct: Struct, leaving: Collection[str]) -> dict[str, object]:
    """Return the fields that differ from their defaults, so a new field changes no identity."""
    names, defaults = struct.__struct_fields__, struct.__struct_defaults__
    usual = dict(zip(reversed(names), reversed(defaults), strict=False))
    values = ((name, getattr(struct, name)) for name in names if name not in leaving)
    return {
        name: value
        for name, value in values
        if value != {} and (name not in usual or value != usual[name])
    }


def _companions(name: str, file: Artifact, cache: Cache) -> list[Path]:
    suffix = suffix_of(name)
    if suffix == ".onnx":
        return onnx_import.external_data(file, cache)
    return named_by_source(file, cache) if suffix in (".mlir", ".mlirbc") else []


def _named_at_run(plan: Plan) -> list[str]:
    """Hash the wrapper, and the files that run flags, variables and the like name."""
    if not plan.runs:
        return []
    case, launcher, cache = plan.case, plan.launcher, plan.config.cache
    unlisted = _settings_of(case, _COVERED)
    options = _settings_of(plan.config.options, _BEFORE_THE_CALL)
    without_files = map_files(unlisted, lambda _: LocalFile(""))
    hashes = _named_by(
        (case.run_flags, case.benchmark, launcher.identity(), without_files, options), cache
    )
    hashes += map(cache.digest, libraries_chosen_by(launcher.environment()))
    toolchain = plan.config.toolchain
    if not toolchain.runtime_version and (bindings := find_bindings(toolchain)):
        hashes.append(cache.digest(bindings))  # a build tree can rebuild these without the tools
    if launcher.prefix:
        environment = launcher.environment()
        found = (shutil.which(word, path=environment["PATH"]) for word in launcher.prefix)
        hashes += map(cache.digest, follow((Path(path) for path in found if path), environment))
    return hashes


def _named_by(settings: object, cache: Cache) -> list[str]:
    hashes = []
    for path in named_by_flags(list(texts_in(msgspec.to_builtins(settings)))):
        with suppress(OSError):
            hashes.append(cache.digest(path))
    return hashes
