"""Renders one set of results, which are untrusted, as a comment and a check."""

from collections.abc import Callable
from dataclasses import dataclass

from ci_tools.github.annotations import annotations_of, split_for_step
from ci_tools.github.posting import BODY_BYTES, Check, CheckAnnotation, Conclusion, marker
from ci_tools.model.coverage import Coverage
from ci_tools.model.results import Results
from ci_tools.reports.blind_spots import blind_spots
from ci_tools.reports.comment import render_overview
from ci_tools.reports.coverage.markdown import coverage_headline, render_coverage
from ci_tools.reports.markdown import code
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.summary import render_summary
from ci_tools.reports.wording import headline, news_of
from ci_tools.toolchain.github_api.artifacts import ARTIFACT, artifact_named
from ci_tools.util.errors import ExitCode

CHECK_ANNOTATIONS = 200  # four requests; nobody reads more
_COVERAGE_BYTES = 15_000
_NO_FILE = ".github"  # where GitHub itself puts annotations that name no file


@dataclass(frozen=True)
class Report:
    name: str = ""  # tells apart the reports of several workflows or jobs
    results: Results | None = None
    coverage: Coverage | None = None
    trouble: str = ""  # why the results are missing or incomplete
    commit: str | None = None
    run_url: str | None = None
    folder: str = ARTIFACT  # of the results, for commands where there is no run to name

    @property
    def key(self) -> str:
        return self.name or "results"

    @property
    def conclusion(self) -> Conclusion:
        code = self.results.exit_code() if self.results else ExitCode.FAILED
        if code == ExitCode.INTERRUPTED:
            return "cancelled"
        is_covered = not self.coverage or self.coverage.passed()
        return "success" if code == ExitCode.OK and is_covered else "failure"

    @property
    def has_news(self) -> bool:
        if not self.results or self.conclusion != "success" or self.trouble:
            return True
        if blind_spots(self.results) or (self.coverage and self.coverage.has_news()):
            return True
        for case in self.results.cases:
            if case.outcome == "flaky" or news_of(case):
                return True
        return any(baseline.removed for baseline in self.results.baselines)

    def comment(self) -> str:
        return self._body(render_overview, marker(self.key), "")

    def check(self) -> Check:
        found = annotations_of(self._reader(self.results)) if self.results else []
        if self.results and self.results.annotated:  # the diff would show each of those twice
            _, found = split_for_step(found)
        left_out = len(found) - CHECK_ANNOTATIONS
        note = f"Left out: {left_out:,} more annotations." if left_out > 0 else ""
        title = headline(self.results) if self.results else "No results"
        if self.coverage and not self.coverage.passed():
            title = f"{coverage_headline(self.coverage)}. {title}"
        annotations = [
            CheckAnnotation(
                annotation.path or _NO_FILE,
                annotation.line or 1,
                annotation.line or 1,
                "failure" if annotation.level == "error" else annotation.level,
                annotation.title,
                annotation.message,
            )
            for annotation in found[:CHECK_ANNOTATIONS]
        ]
        name = f"iree-ci ({self.name})" if self.name else "iree-ci"
        body = self._body(_whole_summary, "", note)
        return Check(name, self.conclusion, title, body, self.run_url, annotations)

    def _reader(self, results: Results) -> Reader:
        artifact = f"#{artifact_named(self.name)}" if self.name else ""
        source = self.run_url + artifact if self.run_url else self.folder
        return Reader(results, source, self.commit, self.run_url, is_wary=bool(self.run_url))

    def _body(self, render: Callable[[Reader, int], str], first: str, last: str) -> str:
        before = [first, f"**{code(self.name)}**" if self.name else ""]
        after = [
            f"> [!WARNING]\n> {code(self.trouble, 1000)}" if self.trouble else "",
            render_coverage(self.coverage, most_bytes=_COVERAGE_BYTES) if self.coverage else "",
            last,
        ]
        room = BODY_BYTES - len("\n\n".join([*before, "", *after]).encode())
        main = render(self._reader(self.results), room) if self.results else self._no_results()
        return "\n\n".join(part.strip() for part in (*before, main, *after) if part)

    def _no_results(self) -> str:
        parts = [f"Commit {code(self.commit[:12])}"] if self.commit else []
        parts += [f"[logs]({self.run_url})"] if self.run_url else []
        return f"## No results\n\n{' · '.join(parts)}"


def _whole_summary(reader: Reader, most_bytes: int) -> str:
    return render_summary(reader.results, most_bytes, reader)
