"""The toolchain, target, flags and spec that cases are built and run with, as one frozen value."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ci_tools.model.case import Case, File, GeneratedFile, LocalFile, Value, is_exported
from ci_tools.model.options import RunOptions
from ci_tools.model.results import CaseResult, RunRecord
from ci_tools.model.target import Target
from ci_tools.model.tensors.values import Loaded, load_values
from ci_tools.run.bundle_fit import bundle_target
from ci_tools.run.bundle_format import Bundle, BundledCase, open_bundle
from ci_tools.run.torch_export import TorchExport, export_module
from ci_tools.run.user_python import UserPython
from ci_tools.suites.generators.recipes import generate
from ci_tools.toolchain.backends.cpu import usable_cores
from ci_tools.toolchain.backends.machine import DevicePool, Machine, SimulatedMachine
from ci_tools.toolchain.budget import DEFAULT_TIMEOUT_SECONDS, Budget
from ci_tools.toolchain.cache.artifacts import Artifact, ArtifactStore
from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.toolchain.cache.upkeep import sweep
from ci_tools.toolchain.flags import files_read_by
from ci_tools.toolchain.locate import locate
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.toolchain.worker.pool import WorkerPool
from ci_tools.util.environment import for_the_compiler, passed_by_name, variables_of
from ci_tools.util.errors import UsageError
from ci_tools.util.secrets import conceal_credentials_in, with_variables

_OF_THE_TOOLS = {"toolchain", "machine"}

Resolve = Callable[[File], Artifact]


class Listener:
    """Hears of a run's progress and ignores it. A subclass picks what to show."""

    def started(self, run: RunRecord, case_count: int) -> None:
        pass

    def downloading(self, url: str, received: int, total: int | None) -> None:
        pass

    def working(self, case_id: str, stage: str) -> None:
        pass

    def progressed(self, case_id: str, doing: str, done: int, total: int) -> None:
        """Hear of progress within one stage of a case."""

    def finished(self, result: CaseResult) -> None:
        pass

    def notice(self, message: str) -> None:
        pass


@dataclass(frozen=True)
class Config:
    """A run's options, which say all that can affect a verdict, and what its variants share.

    What the options name is looked up on first use, since `list` needs no toolchain.
    """

    options: RunOptions
    cache: Cache = field(compare=False)
    listener: Listener = field(compare=False)
    store: ArtifactStore = field(compare=False)
    pool: DevicePool = field(compare=False)
    workers: WorkerPool = field(compare=False)

    def varied(self, *, quiet: bool = False, **options: Any) -> "Config":
        """Return a copy with other values for some options. A `quiet` one reports no progress."""
        listener = Listener() if quiet else self.listener
        changed = _revealed(replace(self.options, **options))
        other = dataclasses.replace(self, options=changed, listener=listener)
        # Finding the tools again takes time.
        if options.keys().isdisjoint(("toolchain", "offline", "env")):
            vars(other).update(
                {name: vars(self)[name] for name in vars(self).keys() & _OF_THE_TOOLS}
            )
        if not options.keys().isdisjoint(("run_wrapper", "simulate", "check_races")):
            vars(other).pop("machine", None)
        return other

    @property
    def jobs(self) -> int:
        return self.options.jobs or usable_cores()

    @cached_property
    def variables(self) -> dict[str, str]:
        return variables_of(self.options.env)

    @cached_property
    def toolchain(self) -> Toolchain:
        installation = locate(self.options.toolchain, self.cache, offline=self.options.offline)
        return Toolchain(installation, self.cache, self.options.timeout, self.variables)

    @cached_property
    def machine(self) -> Machine:
        options = self.options
        if options.wants_simulator:
            return SimulatedMachine(options, os.environ | self.variables, self.cache, self.jobs)
        if options.check_races and options.simulate is None:
            raise UsageError("only the simulator can look for races. Add --simulate.")
        return Machine(
            environ=os.environ | self.variables,
            runtime_tool=lambda: self.toolchain.find("iree-run-module"),
            is_wrapped=bool(self.options.run_wrapper),
        )

    @cached_property
    def bundle(self) -> Bundle | None:
        return open_bundle(Path(self.options.bundle), self.cache) if self.options.bundle else None

    def bundled(self, case: Case) -> BundledCase | None:
        """Return the bundle's record of the case, if the run has a bundle that holds it."""
        return self.bundle.built.get(case.id) if self.bundle else None

    @cached_property
    def target(self) -> Target:
        if self.bundle:
            return bundle_target(self.bundle, self.options, self.machine)
        return self.machine.target(self.options.sku)

    @cached_property
    def flag_files(self) -> dict[str, File]:
        """Return the files that --compile-flag reads. Their paths are absolute already."""
        return files_read_by(self.options.compile_flag, Path("/"))

    def resolve(self, file: File, budget: Budget | None = None) -> Artifact:
        """Fetch, generate, export or just check a file."""
        if is_exported(file):
            export = partial(self.export, file, budget)
            return self.bundle.exported(file, export) if self.bundle else export().file(file.name)
        if isinstance(file, GeneratedFile):
            return generate(file, [self.resolve(need) for need in file.needs], self.cache)
        if self.bundle and isinstance(file, LocalFile):
            return self.bundle.local_file(file.path, self.cache) or self.store.get(file)
        return self.store.get(file)

    def export(self, file: GeneratedFile, budget: Budget | None = None) -> TorchExport:
        """Return the export of a PyTorch module that this file is part of."""
        needs = [self.resolve(need) for need in file.needs]
        python = UserPython(
            needs[0].path,
            file.params["name"],
            self.options.reference_python or file.params["environment"],
            for_the_compiler(file.params["env"] | self.variables),
        )
        budget = budget or Budget(self.options.timeout or DEFAULT_TIMEOUT_SECONDS)
        return export_module(python, needs, self.cache, budget)


def load(values: Sequence[Value], resolve: Resolve) -> list[Loaded]:
    return load_values(values, lambda file: resolve(file).path)


@contextmanager
def open_config(
    options: RunOptions, listener: Listener | None = None, *, refresh: bool = False
) -> Iterator[Config]:
    """Open the cache, the devices and the workers of a run, for as long as the block lasts."""
    listener = listener or Listener()
    with Cache(cache_folder(options.cache_dir)) as cache:
        if cache.warning:
            listener.notice(cache.warning)
        sweep(cache)
        store = ArtifactStore(
            cache,
            mirrors=options.mirror,
            offline=options.offline,
            refresh=refresh,
            on_download=listener.downloading,
        )
        with cache.scratch() if options.is_simulated else nullcontext() as own:
            devices = DevicePool(listener.notice, own)
            workers = WorkerPool(cache, offline=options.offline)
            try:
                yield Config(_revealed(options), cache, listener, store, devices, workers)
            finally:
                workers.close_idle()


def _revealed(options: RunOptions) -> RunOptions:
    """Note the secrets in the options, and put back what `${NAME}` stands for in stored ones."""
    passed = variables_of(passed_by_name(options.env))
    for text in (*options.compile_flag, *options.env, *options.mirror, options.run_wrapper or ""):
        conceal_credentials_in(text)
    words = shlex.split(wrapper := options.run_wrapper or "")
    return replace(
        options,
        compile_flag=tuple(with_variables(flag, passed) for flag in options.compile_flag),
        env=tuple(with_variables(setting, passed) for setting in options.env),
        run_wrapper=shlex.join(with_variables(word, passed) for word in words)
        if "${" in wrapper
        else options.run_wrapper,
    )
