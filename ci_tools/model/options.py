"""The choices that shape a run. Results store them, and repro commands are written from them."""

from ci_tools.model.case import Frozen


class Selection(Frozen, frozen=True):
    """Which of the suites' cases a run takes."""

    keywords: str | None = None
    markers: str | None = None
    only: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None  # (index from 1, count)
    durations: str | None = None  # results whose timings balance the shards
    split_id: str | None = None  # a hash of what every shard holds; not an option


class SuiteOptions(Frozen, frozen=True):
    """What IREE's own suite formats need besides their folder. Paths are absolute."""

    config: tuple[str, ...] = ()
    test_file_directory: str | None = None
    module_directory: str | None = None
    external_file_directory: str | None = None
    backend: str | None = None
    rocm_chip: str | None = None
    ignore_xfails: bool = False
    skip_all_runs: bool = False
    pins: str | None = None


class RunOptions(Frozen, frozen=True):
    """Each field is the command-line option of the same name. Paths are absolute."""

    sku: str = "auto"
    toolchain: str | None = None
    compile_only: bool = False
    compile_flag: tuple[str, ...] = ()
    spec: str | None = None
    spec_dir: tuple[str, ...] = ()
    no_spec: bool = False
    cache_dir: str | None = None
    offline: bool = False
    mirror: tuple[str, ...] = ()
    timeout: float | None = None
    jobs: int | None = None
    retries: int = 0
    samples: int | None = None
    bundle: str | None = None
    no_worker: bool = False
    run_wrapper: str | None = None  # quoted as for a shell
    env: tuple[str, ...] = ()  # NAME=VALUE, or a bare name, whose value is stored nowhere
    simulate: bool | None = None
    simulator: str | None = None
    check_races: bool = False
    simulation_limit: float | None = None
    reference_python: str | None = None
    preset: str | None = None
    no_settings: bool = False
    settings: str | None = None  # the iree-ci.toml that was read; not an option

    @property
    def wants_simulator(self) -> bool:
        return bool(self.simulator) if self.simulate is None else self.simulate

    @property
    def is_simulated(self) -> bool:
        """Say whether the simulator runs. A run that only compiles is the same without it."""
        return self.wants_simulator and not self.compile_only
