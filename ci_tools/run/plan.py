"""A plan: one case on one toolchain and target, with its flags, specs and devices resolved.

References, baselines, triage, bisect and profile all work on variants of a case's plan.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from ci_tools.model.case import (
    Case,
    ExpectedFailure,
    File,
    LocalFile,
    Module,
    SpecRequest,
    files_of,
    is_exported,
)
from ci_tools.model.results import SpecRecord, label_of_sku
from ci_tools.model.target import CPU, Device, Target, largest_of
from ci_tools.run.bundle_fit import check_bundle_runs_here
from ci_tools.run.bundle_format import ModuleRecipe
from ci_tools.run.config import Config, Resolve
from ci_tools.run.keeping import OutputKeeper
from ci_tools.run.spec_choice import choose_spec
from ci_tools.toolchain.backends.registry import (
    backend_named_by,
    backend_of,
    driver_for,
    find_target,
    target_flag_names,
    target_flags_in,
    with_target,
)
from ci_tools.toolchain.budget import DEFAULT_TIMEOUT_SECONDS
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import Compiler
from ci_tools.toolchain.launcher import Launcher
from ci_tools.toolchain.runtime import Runtime
from ci_tools.toolchain.worker.client import DeviceWorker
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.util.environment import for_the_compiler, passed_by_name
from ci_tools.util.errors import UsageError
from ci_tools.util.flags import flag_value, name_of, without
from ci_tools.util.secrets import with_variables

# These change the function's signature, its dialect or its weights, so a reference needs them too.
_ABOUT_INPUT = ("--iree-input-", "--iree-parameter-import", "--iree-opt-import-parameter")
ScopedWeights = tuple[tuple[str, Artifact], ...]


@dataclass(frozen=True)
class ModulePlan:
    module: Module
    flags: tuple[str, ...]  # with the target's
    spec: SpecRecord | None


@dataclass(frozen=True)
class Plan:
    case: Case
    config: Config
    target: Target
    modules: tuple[ModulePlan, ...]
    runs: bool
    devices: tuple[Device, ...]  # the GPUs that it may run on
    timeout: float
    skip: str | None = None
    obstacle: str | None = None  # why it cannot run on this machine
    bundling: bool = False  # whether it is built here to be run elsewhere
    crowded: bool = False  # whether compiles fill the cores, where their threads only cost time
    keeper: OutputKeeper | None = None  # of its tensors, in a run that has a results folder
    reference_config: Config | None = None  # whose tools compute `reference: cpu`, if not its own

    @property
    def compiler(self) -> Compiler:
        config = self.config
        return Compiler(
            config.toolchain,
            config.cache,
            crowded=self.crowded,
            variables=for_the_compiler(config.variables),
            target_flags=with_target((), config.target),
        )

    @property
    def launcher(self) -> Launcher:
        """Return what starts each process that uses a device for this plan."""
        variables = self.case.env | self.config.variables
        wrapper = shlex.split(self.config.options.run_wrapper or "")
        simulator = self.config.machine.simulator_for(self.target) if self.devices else None
        by_name = passed_by_name(self.config.options.env)
        return Launcher(tuple(wrapper), tuple(sorted(variables.items())), simulator, by_name)

    @property
    def is_prebuilt(self) -> bool:
        """Return whether its modules come from a bundle. One that would embed weights does not."""
        return bool(self.config.bundle) and not _recipes_of(self.case, self.config)

    @property
    def has_spare_cores(self) -> bool:
        """Return whether other work on the case can go on while it compiles."""
        return not self.crowded and self.config.jobs > 1

    @property
    def is_simulated(self) -> bool:
        return self.config.options.is_simulated

    @property
    def label(self) -> str:
        return label_of_sku(self.target.sku, simulated=self.is_simulated)

    @property
    def is_timed(self) -> bool:
        """Return whether to time the case. A simulator's time says nothing of a GPU's."""
        return bool(self.case.benchmark) and not self.is_simulated

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.config.toolchain, self.config.cache, self.launcher)

    @property
    def driver(self) -> str:
        """Return the value of --device, short of saying which GPU."""
        own = flag_value(self.case.run_flags, "--device")
        return own or driver_for(self.modules[-1].flags, self.target)

    @property
    def expected_failures(self) -> list[ExpectedFailure]:
        """Return those of the case's expected failures that apply here."""
        return [
            expected
            for expected in self.case.xfails
            if expected.applies(self.target, simulated=self.is_simulated)
        ]

    @property
    def compiled_for(self) -> list[str | None]:
        """Return the compiler's target for each module. None stands for its default."""
        names = target_flag_names(backend_of(self.target))
        if bundled := self.config.bundled(self.case):
            return [flag_value(target_flags_in(bundled.commands), *names)]
        adapted = (self.config.toolchain.adapted(module.flags)[0] for module in self.modules)
        return [flag_value(flags, *names) for flags in adapted]

    def misfit(self, *, unless_default: bool = False) -> str | None:
        """Say why its code does not fit its devices, so that no failure there is the program's."""
        backend = backend_of(self.target)
        if not (backend.family_flag and self.devices):
            return None
        names = [name for name in self.compiled_for if name or not unless_default]
        reasons = (backend.misfit(name, gpu) for name in names for gpu in self.devices)
        return next(filter(None, reasons), None)

    def uri_of(self, gpu: Device) -> str:
        """Return the value of --device that reaches this GPU through the plan's driver."""
        driver = self.driver.partition(":")[0]
        if driver == "amdgpu" and gpu.amdgpu_uri:
            return gpu.amdgpu_uri
        return driver + gpu.uri.removeprefix(gpu.backend)

    def gpu_at(self, uri: str) -> Device | None:
        """Return the GPU that a value of --device names, or None for the CPU."""
        return next((gpu for gpu in self.devices if self.uri_of(gpu) == uri), None)

    def worker_on(self, device: str) -> DeviceWorker:
        """Return the device worker for a value of --device."""
        config, is_shared = self.config, any(not gpu.simulated for gpu in self.devices)
        return DeviceWorker(
            config.workers, config.toolchain, self.launcher, device, is_shared=is_shared
        )

    def with_toolchain(self, toolchain: str | None) -> "Plan":
        """Change the toolchain. Flags and specs stay, even if that release would get others."""
        return replace(self, config=self.config.varied(toolchain=toolchain))

    def with_flags(self, flags: Sequence[str]) -> "Plan":
        """Return the plan with exactly these flags for each module."""
        return replace(
            self, modules=tuple(replace(planned, flags=tuple(flags)) for planned in self.modules)
        )

    def as_reference(self, flags: Sequence[str] = ()) -> "Plan":
        """Plan the case untuned, with only these flags, and on the CPU unless they name a GPU."""
        named = backend_named_by(flags)
        sku = self.target.compiled_as if named and named.name != CPU.backend else CPU.sku
        modules = []
        for planned in self.modules:
            kept = [flag for flag in planned.flags if name_of(flag).startswith(_ABOUT_INPUT)]
            modules.append(
                structs.replace(planned.module, flags=(*kept, *flags), spec=None, writes_weights={})
            )
        config = self.reference_config or self.config
        config = config.varied(sku=sku, compile_flag=(), spec=None, bundle=None)
        case = structs.replace(self.case, modules=tuple(modules), run_flags=())
        if sku == CPU.sku:  # what is under test must not sway what it is judged by
            config = config.varied(run_wrapper=None, simulate=False)
            case = structs.replace(case, env={})
        return replace(plan_case(case, config), crowded=self.crowded)


def plan_case(case: Case, config: Config, *, compile_only: bool = False) -> Plan:
    """Resolve a case's target, flags, specs and devices."""
    options, extra = config.options, config.options.compile_flag
    _check_flags_fit(extra, config.target)
    flags = [(*without(module.flags, *map(name_of, extra)), *extra) for module in case.modules]
    # The run's flags fit its target, so only those that they leave standing can name another.
    target = _target_of(without(flags[0], *map(name_of, extra)), config.target)
    if backend_of(target).family_flag and target.backend != config.target.backend:
        target = config.machine.target(target.sku)
    runs = not (compile_only or options.compile_only or case.compile_only)
    devices = tuple(config.machine.devices_for(target)) if runs else ()
    if case.benchmark:  # on cards of one kind, so that its times can be compared
        largest = largest_of(devices)
        devices = tuple(gpu for gpu in devices if largest and gpu.partition == largest.partition)
    tuned = [module for module in case.modules if module.spec] or (
        case.modules[:1] if options.spec else []
    )
    modules = tuple(
        ModulePlan(
            structs.replace(module, flag_files=module.flag_files | config.flag_files),
            with_target(own, target),
            choose_spec(module.spec or SpecRequest(), target, options, config.toolchain.release)
            if module in tuned and not config.bundle
            else None,
        )
        for module, own in zip(case.modules, flags, strict=True)
    )
    if recipes := _recipes_of(case, config):
        modules = tuple(map(partial(_from_recipe, config), case.modules, recipes))
    obstacle = None
    if target.arch == target.backend and backend_of(target).arch_flags:
        obstacle = f"the flags ask for {target.backend} but name no GPU. Give one with --sku."
    elif runs and target.is_gpu and not devices:
        problem = f"no {target.sku} is visible here (GPUs: {config.machine.describe()})"
        fix = "To compile for it without running, add --compile-only."
        obstacle = " ".join([f"{problem}. {fix}", *config.machine.problems])
    timeout = options.timeout or case.timeout or DEFAULT_TIMEOUT_SECONDS
    skip = case.skip_reason(target, simulated=options.is_simulated)
    plan = Plan(case, config, target, modules, runs, devices, timeout, skip, obstacle)
    # Much code for the compiler's default target runs anywhere, so that is tried.
    return replace(plan, obstacle=obstacle or plan.misfit(unless_default=True))


def check_tools(plans: Sequence[Plan]) -> None:
    """Raise for a missing or ill-fitting tool, once now and not once per case after its compile."""
    if not (active := [plan for plan in plans if not plan.skip and not plan.obstacle]):
        return
    toolchain, bundle = active[0].config.toolchain, active[0].config.bundle
    if not bundle:
        toolchain.tool("iree-compile")
    if running := [plan for plan in active if plan.runs]:
        if bundle:
            check_bundle_runs_here(bundle, toolchain)
        else:
            toolchain.check_fit()
        toolchain.tool("iree-dump-module")
        running[0].launcher.check()
        if not (running[0].config.options.no_worker or find_bindings(toolchain)):
            running[0].config.listener.notice(
                "unwritten output is not looked for, as this iree-run-module has no Python "
                "bindings beside it. Build IREE with -DIREE_BUILD_PYTHON_BINDINGS=ON."
            )
        if any(plan.is_timed for plan in running):
            toolchain.tool("iree-benchmark-module")


def files_to_run(case: Case) -> list[File]:
    """List the files that a case reads once it is built."""
    parts = (case.weights, case.sequence, case.values, case.expect_values, case.tolerances)
    files = [] if case.compile_only else list(files_of((*parts, case.reference)))
    # A bundle may hold the export, and then nothing reads the Python that it came from.
    behind_exports = [need for file in files if is_exported(file) for need in file.needs]
    return [file for file in files if file not in behind_exports]


def files_needed(plan: Plan) -> list[File]:
    if plan.skip or plan.obstacle:
        return []
    bundled = plan.config.bundled(plan.case)
    if bundled and bundled.failure and is_exported(plan.case.modules[0].source):
        return []  # it may have failed for want of an export
    to_build = [] if plan.is_prebuilt else list(files_of(plan.case.modules))
    to_run = files_to_run(plan.case) if plan.runs or plan.bundling else []
    return to_build + [file for file in to_run if plan.runs or isinstance(file, LocalFile)]


def with_given_weights(plan: Plan, written: ScopedWeights, resolve: Resolve) -> ScopedWeights:
    return (*written, *((given.scope, resolve(given.file)) for given in plan.case.weights))


def _recipes_of(case: Case, config: Config) -> tuple[ModuleRecipe, ...]:
    bundled = config.bundled(case)
    return bundled.recipes if bundled else ()


def _from_recipe(config: Config, module: Module, recipe: ModuleRecipe) -> ModulePlan:
    if (spec := recipe.spec) and spec.file:
        spec = structs.replace(spec, file=str(config.resolve(LocalFile(spec.file)).path))
    flags = tuple(with_variables(flag, config.variables) for flag in recipe.flags)
    return ModulePlan(structs.replace(module, flag_files=recipe.flag_files), flags, spec)


def _check_flags_fit(flags: Sequence[str], target: Target) -> None:
    """Refuse flags for another target, or results would bear the wrong SKU's name."""
    backend, named = backend_of(target), backend_named_by(flags)
    arch = flag_value(flags, *backend.arch_flags)
    if named and named.name != backend.name:
        asked = named.name
    elif arch and not backend.code_runs_on(arch, target):
        asked = arch
    else:
        return
    problem = f"--compile-flag compiles for {asked}, but the SKU is {target.sku} ({target.arch})"
    raise UsageError(f"{problem}. Leave that flag out, and choose the target with --sku.")


def _target_of(flags: Sequence[str], chosen: Target) -> Target:
    """Return the run's target, unless the case's own flags name another."""
    backend = backend_named_by(flags) or backend_of(chosen)
    same_backend = backend.name == chosen.backend
    if not (named := flag_value(flags, *backend.arch_flags)):
        return chosen if same_backend else Target(backend.name, backend.name, backend.name)
    own = find_target(named) or Target(named, backend.name, named)
    return chosen if own.arch == chosen.arch else own
