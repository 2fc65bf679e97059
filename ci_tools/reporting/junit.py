"""junit.xml, in the subset that the common readers agree on."""

import re
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from ci_tools.foundations.model.results import RED, CaseResult, Results
from ci_tools.foundations.system.process import strip_ansi
from ci_tools.reporting.wording import matchers_phrase, spec_phrase

_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTS = ("tests", "failures", "errors")


def render_junit(results: Results) -> bytes:
    by_sku: dict[str, list[CaseResult]] = {}
    for case in results.cases:
        by_sku.setdefault(case.sku or results.run.sku, []).append(case)
    root = ElementTree.Element("testsuites", name="iree-ci")
    root.extend(_suite(sku, cases, results) for sku, cases in by_sku.items())
    for name in _COUNTS:
        root.set(name, str(sum(int(suite.attrib[name]) for suite in root)))
    root.set("time", f"{sum(case.seconds for case in results.cases):.3f}")
    text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return text + b"\n"


def _suite(sku: str, cases: list[CaseResult], results: Results) -> ElementTree.Element:
    properties = {"sku": _clean(sku), "compiler": _clean(results.run.toolchain.compiler)}
    suite = TestSuite(
        _clean(f"iree-ci.{sku}"), [_case(sku, case) for case in cases], properties=properties
    )
    element: ElementTree.Element = suite.build_xml_doc()
    # The library writes `disabled`, which the schema forbids, and leaves out or overdoes times.
    del element.attrib["disabled"]
    element.set("time", f"{sum(case.seconds for case in cases):.3f}")
    for case, child in zip(cases, element.iter("testcase"), strict=True):
        child.set("time", f"{case.seconds:.3f}")
    return element


def _case(sku: str, result: CaseResult) -> TestCase:
    notes = [f"{result.outcome}: {result.reason}"] if result.outcome == "flaky" else []
    notes += [f"warning: {warning}" for warning in result.warnings]
    if result.spec:
        notes.append(f"spec: {spec_phrase(result.spec)}; {matchers_phrase(result.spec)}")
    case = TestCase(_clean(result.id), _clean(f"iree-ci.{sku}"), stdout=_clean("\n".join(notes)))
    message = _clean(f"{result.outcome} at {result.stage}: {result.reason}")
    if result.outcome in RED:
        detail = "\n\n".join(
            filter(None, (result.reason, result.repro, "\n".join(result.commands), result.log))
        )
        add = case.add_error_info if result.outcome == "error" else case.add_failure_info
        add(message, _clean(detail), result.stage)
    elif result.outcome not in ("pass", "flaky"):  # only what was checked may count as passed
        case.add_skipped_info(message)
    return case


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", strip_ansi(text).replace("\r", ""))
