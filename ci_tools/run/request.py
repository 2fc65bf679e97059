"""The options that many commands share, and the cases that follow from them."""

from dataclasses import dataclass, field
from pathlib import Path

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import RunOptions, Selection, SuiteOptions
from ci_tools.model.target import Target
from ci_tools.run.bundle_fit import check_options_fit
from ci_tools.run.bundle_format import open_bundle
from ci_tools.suites.load import as_asked, load_suites, with_whole_urls
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.selection import select
from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.util.errors import UsageError, check_storable

_LISTED_CASES = 5


@dataclass(frozen=True)
class Request:
    suites: tuple[str, ...]
    selection: Selection
    suite_options: SuiteOptions
    options: RunOptions
    as_json: bool = False
    baseline_options: BaselineOptions = field(default_factory=BaselineOptions)
    quiet: bool = False
    fail_fast: bool = False
    resume: bool = False
    save_outputs: str | None = None
    job_summary_path: str | None = None

    def __post_init__(self) -> None:
        check_storable(
            self.suites, self.selection, self.suite_options, self.options, self.baseline_options
        )
        if self.options.spec and self.options.no_spec:
            raise UsageError("--spec and --no-spec contradict each other. Give one.")

    def one_case(self, target: Target) -> Case:
        """Return the selected case, for commands that work on exactly one."""
        cases = self.cases(target)
        if len(cases) > 1:
            some = ", ".join(case.id for case in cases[:_LISTED_CASES])
            more = ", ..." if len(cases) > _LISTED_CASES else ""
            raise UsageError(
                f"{len(cases)} cases are selected. Choose one with --only: {some}{more}"
            )
        return cases[0]

    def cases(self, target: Target, *, use_pins: bool = True) -> list[Case]:
        return self.choose(target, use_pins=use_pins)[0]

    def choose(self, target: Target, *, use_pins: bool = True) -> tuple[list[Case], Selection]:
        """Return the selected cases, and the selection as it goes on record."""
        context = LoadContext(target, self.suite_options)
        if self.options.bundle:
            cases, selection = self._bundled_cases(Path(self.options.bundle))
            return with_whole_urls(cases, context), selection
        return select(load_suites(self.suites, context, use_pins=use_pins), self.selection)

    def _bundled_cases(self, path: Path) -> tuple[list[Case], Selection]:
        if self.suites:
            raise UsageError("a bundle holds its own cases. Leave out SUITE, and choose with -k.")
        with Cache(cache_folder(self.options.cache_dir)) as cache:
            bundle = open_bundle(path, cache)
        check_options_fit(bundle, self.suite_options, self.options)
        cases = [as_asked(case, self.suite_options) for case in bundle.cases]
        # One shard of many may be empty.
        return select(cases, self.selection) if cases else ([], self.selection)
