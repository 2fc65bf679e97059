"""summary.md."""

from ci_tools.foundations.model.results import Results
from ci_tools.reporting.markdown import Page, code, fence, folded, table
from ci_tools.reporting.wording import headline, problems, spec_phrase, worst_first


def render_summary(results: Results, most_bytes: int = 1_000_000) -> str:
    parts = [f"## {headline(results)}"]
    for first, *rest in problems(results.cases):
        others = f" and {len(rest)} more" if rest else ""
        title = f"**{first.outcome}** {code(first.id)}{others} at {first.stage}"
        parts.append(f"{title}: {code(first.reason, 1000)}")
        parts.append(fence("\n".join((first.repro, *first.commands)), "sh"))
    specs = {spec_phrase(case.spec) for case in results.cases if case.spec and case.spec.fallback}
    parts += [f"Spec: {code(phrase)}" for phrase in sorted(specs)]
    rows = [
        (code(case.id), case.outcome, case.stage, code("; ".join((case.reason, *case.warnings))))
        for case in worst_first(results.cases)
    ]
    parts.append(folded("All cases", table(("Case", "Outcome", "Stage", "Reason"), rows)))
    page = Page(most_bytes, "`report.html`")
    page.add_blocks(parts, len(parts), "notes")
    return page.text()
