"""`pytest --iree-suite FILE`: one test for each case of a suite.

pytest loads this module in every run, so the rest of iree-ci is imported only once it is needed.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ci_tools.model.case import Case
    from ci_tools.model.results import CaseResult

_MARKERS_THAT_ACT = ("skip", "skipif", "xfail", "timeout", "usefixtures", "filterwarnings")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("iree-ci")
    group.addoption(
        "--iree-suite",
        action="append",
        default=[],
        metavar="SUITE",
        help="Add a test for each case of this file, folder or built-in suite. Repeatable.",
    )
    group.addoption(
        "--iree-options",
        default="",
        metavar="OPTIONS",
        help="Options of `iree-ci run`, as in --iree-options='--sku mi300x --compile-only'.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("iree_suite"):
        from ci_tools.util.errors import CiError

        try:
            config.pluginmanager.register(_Suites(config), "iree-ci-suites")
        except CiError as error:
            raise pytest.UsageError(f"iree-ci: {error}") from None
    elif config.getoption("iree_options"):
        raise pytest.UsageError("--iree-options needs a suite. Add --iree-suite.")


class _Suites:
    """The cases of the suites that were named, and their results once they have run."""

    def __init__(self, config: pytest.Config) -> None:
        from ci_tools.cli.in_process import isolated, read_keywords
        from ci_tools.run.config import open_config

        def load() -> list[Case]:
            with open_config(self._asked.request.options) as opened:
                return self._asked.request.cases(opened.target)

        try:
            words = shlex.split(config.getoption("iree_options"))
        except ValueError as error:
            raise pytest.UsageError(f"--iree-options: {error}") from None
        self._asked = read_keywords({"suites": config.getoption("iree_suite")}, words)
        self._is_parallel = hasattr(config, "workerinput")  # a worker of pytest-xdist
        self._verdicts: dict[str, tuple[CaseResult, str]] = {}  # by id, with what a failure says
        self._error: BaseException | None = None
        self.cases: dict[Path, list[Case]] = {}  # by suite
        loaded = isolated(load)
        for case in loaded:
            self.cases.setdefault(_path_of(case.suite), []).append(case)
        for marker in sorted({marker for case in loaded for marker in _markers_of(case)}):
            config.addinivalue_line("markers", f"{marker}: a marker of a suite's case")

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
        """Collect a suite that is also an argument, so that FILE::ID chooses a case."""
        if file_path in self.cases and parent.session.isinitpath(file_path):
            return SuiteFile.from_parent(parent, path=file_path, suites=self)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add the other suites, which need not lie where pytest looks."""
        report = yield
        if isinstance(collector, pytest.Session):
            for path in self.cases:
                if not (collector.isinitpath(path) and path.is_file()):
                    name = os.path.relpath(path, collector.config.rootpath)
                    report.result.append(
                        SuiteFile.from_parent(collector, path=path, nodeid=name, suites=self)
                    )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Place a skip at the case's own line, and not in this file."""
        report = yield
        if isinstance(item, CaseTest) and isinstance(report.longrepr, tuple):
            file, line, _ = item.reportinfo()
            report.longrepr = str(file), line + 1, report.longrepr[2]
        return report

    def verdict_on(self, test: CaseTest) -> tuple[CaseResult, str]:
        """Return a case's result, and what to say if it failed. The first call runs them all."""
        if self._error:
            raise self._error
        if test.case.id not in self._verdicts:
            selected = [test] if self._is_parallel else test.session.items
            try:
                self._run([item.case for item in selected if isinstance(item, CaseTest)])
            except BaseException as error:
                self._error = None if self._is_parallel else error
                raise
        return self._verdicts[test.case.id]

    def _run(self, cases: list[Case]) -> None:
        import dataclasses

        from ci_tools.cli.in_process import describe_failure, run_silently, temporary_results
        from ci_tools.model.options import Selection
        from ci_tools.model.results import RED
        from ci_tools.util.files import safe_name

        request, out, is_out_named = self._asked
        cases = list({case.id: case for case in cases}.values())
        if len(cases) < sum(map(len, self.cases.values())):
            only = tuple(case.id for case in cases)
            request = dataclasses.replace(request, selection=Selection(only=only))
        if self._is_parallel:
            cases = [_untimed(case) for case in cases]
            out /= safe_name(cases[0].id)
        has_failed = False
        with nullcontext(out) if is_out_named else temporary_results(lambda: has_failed) as folder:
            results = run_silently(request, folder, cases)
            for case in results.cases:
                failure = describe_failure(case, results, folder) if case.outcome in RED else ""
                self._verdicts[case.id] = case, failure
                has_failed |= bool(failure)


class SuiteFile(pytest.File):
    """One suite, which may also be a folder."""

    def __init__(self, *, suites: _Suites, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._suites = suites

    def collect(self) -> Iterator[CaseTest]:
        for case in self._suites.cases[self.path]:
            yield CaseTest.from_parent(self, name=case.id, case=case, suites=self._suites)


class CaseTest(pytest.Item):
    """One case. `unchecked` skips, and `fail`, `xpass` and `error` fail."""

    def __init__(self, *, case: Case, suites: _Suites, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.case, self._suites = case, suites
        for marker in _markers_of(case):
            self.add_marker(marker)

    def runtest(self) -> None:
        result, failure = self._suites.verdict_on(self)
        if failure:
            pytest.fail(failure, pytrace=False)
        if result.outcome in ("skip", "unchecked"):
            pytest.skip(f"{result.id}: {result.outcome}: {result.reason}")
        if result.outcome == "xfail":
            pytest.xfail(result.reason)
        flaky = [f"flaky: {result.reason}"] if result.outcome == "flaky" else []
        for warning in (*flaky, *result.warnings):
            self.warn(pytest.PytestWarning(warning))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from ci_tools.util.errors import CiError

        if isinstance(excinfo.value, CiError):
            return f"iree-ci: {excinfo.value}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        origin = self.case.origin
        file, line = (Path(origin.file), origin.line or 1) if origin else (self.path, 1)
        return file, line - 1, f"case {self.name}"


def _path_of(suite: str) -> Path:
    from ci_tools.util.shipped import built_in_suites

    return built_in_suites().get(suite, Path(suite))


def _untimed(case: Case) -> Case:
    """Leave out its timing, which the other workers of pytest-xdist would disturb."""
    from msgspec.structs import replace

    if not case.benchmark:
        return case
    goldens = tuple(golden for golden in case.goldens if golden.metric != "time_ms")
    warnings = (*case.warnings, "nothing is timed under pytest-xdist. To time it, drop -n")
    return replace(case, benchmark=None, goldens=goldens, warnings=warnings)


def _markers_of(case: Case) -> list[str]:
    """Return those of its markers that pytest can take as plain words for -m."""
    return [
        marker
        for marker in case.markers
        if marker[:1].isalnum() and marker not in _MARKERS_THAT_ACT and not {":", "("} & set(marker)
    ]
