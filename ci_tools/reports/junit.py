"""junit.xml, in the subset that the common readers agree on."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from ci_tools.model.results import RED, Carried, CaseResult, Results
from ci_tools.reports.wording import carried_phrase, matchers_phrase, remarks, spec_phrase
from ci_tools.util.text import shorten, strip_ansi

_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTS = ("tests", "failures", "errors")
_MESSAGE_CHARACTERS = 2000
_ALL_LOGS_CHARACTERS = 16_000_000  # shared by the failures, since readers load the file whole


def render_junit(results: Results) -> bytes:
    root = ElementTree.Element("testsuites", name="iree-ci")
    root.extend(_suites(results))
    for name in _COUNTS:
        root.set(name, str(sum(int(suite.attrib[name]) for suite in root)))
    root.set("time", f"{sum(case.seconds for case in results.cases):.3f}")
    text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return text + b"\n"


def _suites(results: Results) -> Iterator[ElementTree.Element]:
    if of_the_run := list(_run_problems(results)):
        yield _suite("run", of_the_run, {})
    logged = sum(case.outcome in RED and bool(case.log) for case in results.cases)
    log_characters = max(2, _ALL_LOGS_CHARACTERS // max(1, logged))
    for part in results.by_sku():
        run = part.run
        properties = {"sku": run.sku, "compiler": run.toolchain.compiler, "commit": run.commit}
        properties |= {"simulated": "true"} if run.simulated else {}
        yield _suite(run.label, [_case(case, log_characters) for case in part.cases], properties)
    for carried in results.carried:
        properties = {"sku": carried.sku, "commit": carried.commit, "carried": "true"}
        yield _suite(carried.sku, list(_carried_cases(carried)), properties)


def _suite(
    name: str, cases: list[TestCase], properties: dict[str, str | None]
) -> ElementTree.Element:
    name = _clean(f"iree-ci.{name}")
    known = {key: _clean(value) for key, value in properties.items() if value}
    element: ElementTree.Element = TestSuite(name, cases, properties=known).build_xml_doc()
    # The library writes `disabled`, which the schema forbids, and leaves out or overdoes times.
    del element.attrib["disabled"]
    element.set("time", f"{sum(case.elapsed_sec or 0 for case in cases):.3f}")
    for case, child in zip(cases, element.iter("testcase"), strict=True):
        child.set("classname", name)
        child.set("time", f"{case.elapsed_sec or 0:.3f}")
    return element


def _run_problems(results: Results) -> Iterator[TestCase]:
    """Write each problem with the whole run as a test case, since JUnit has nothing else."""
    for number, problem in enumerate(results.problems, 1):
        case = TestCase(f"problem {number}")
        case.add_failure_info(_clean(problem) or "a problem with the run", None, "merge")
        yield case
    if results.run.interrupted:
        case = TestCase("finished")
        case.add_error_info("the run was interrupted, so its results are partial", None, "run")
        yield case


def _carried_cases(carried: Carried) -> Iterator[TestCase]:
    label = carried_phrase(carried)
    for old in carried.cases:
        case = TestCase(_clean(old.id))
        case.add_skipped_info(f"{label}: was {old.outcome}")
        yield case


def _case(result: CaseResult, log_characters: int) -> TestCase:
    notes = [f"flaky: {result.reason}"] if result.outcome == "flaky" else []
    notes += remarks(result)
    notes += [f"spec: {spec_phrase(spec)}; {matchers_phrase(spec)}" for spec in result.all_specs]
    case = TestCase(_clean(result.id), elapsed_sec=result.seconds, stdout=_clean("\n".join(notes)))
    if result.outcome in ("pass", "flaky"):  # only what was checked may count as passed
        return case
    message = _clean(f"{result.outcome} at {result.stage}: {result.reason}"[:_MESSAGE_CHARACTERS])
    if result.outcome in RED:
        log = shorten(result.log, log_characters)
        parts = (result.reason, result.repro, "\n".join(result.commands), log)
        add = case.add_error_info if result.outcome == "error" else case.add_failure_info
        kind = "regression" if result.cause == "regression" else result.stage
        add(message, _clean("\n\n".join(filter(None, parts))), kind)
    else:
        case.add_skipped_info(message)
    return case


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", strip_ansi(text).replace("\r", ""))
