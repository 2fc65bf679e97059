"""Records findings in the JSON files of IREE's formats."""

import json
from collections.abc import Callable

from ci_tools.accept.findings import CannotAcceptError, Finding, NewGolden
from ci_tools.accept.name_lists import NameLists
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.model.case import Stage
from ci_tools.suites.iree_test_suites import onnx_models, sharktank_files, torch_models
from ci_tools.suites.iree_test_suites.config import COMPILE_FAILURES, RUN_FAILURES
from ci_tools.suites.iree_test_suites.sharktank_models import sku_named
from ci_tools.util.documents.spans import Span

Open = Callable[[str], SuiteFile]  # by the path that the results give
_FAILING_CHIPS = "compile_chip_expecting_to_fail"
_RUN_FAILS = "run_test_expecting_to_fail"


def record_outcome(finding: Finding, open_lists: Callable[[str], NameLists]) -> None:
    """Sets the lists of expected failures from the outcome alone, so --ignore-xfails works too."""
    case = finding.case
    if finding.result.outcome == "xfail":
        return
    if "config" in case.details:
        _in_config(finding, open_lists(case.details["config"]))
    elif "quality" in case.details:
        _in_quality_file(finding, open_lists(case.details["quality"]))
    elif finding.is_new_failure and case.format in ("onnx_ops", "onnx_models", "torch_ops"):
        raise CannotAcceptError("it ran with no config to list it in. Run it with --config")
    elif finding.is_new_failure:
        raise _no_place(finding)


def record_golden(golden: NewGolden, open_file: Open) -> None:
    case, value = golden.finding.case, json.dumps(golden.value)
    assert case.origin
    if golden.measured_with:
        problem = f"it was timed on a partition, and {case.format} has goldens for whole cards only"
        raise CannotAcceptError(f"{problem}. Our YAML has both: see `iree-ci convert`")
    if case.format == "torch_ops":
        if "config" not in case.details:
            raise CannotAcceptError("it ran with no config to hold a golden. Run it with --config")
        source = open_file(case.details["config"])
        _set(source, _container(source, "golden_times_ms", "{}"), case.details["name"], value)
        return
    source = open_file(case.origin.file)
    if case.format == "torch_models":
        span = source.root.get(torch_models.GOLDEN_KEYS[golden.metric])
    else:
        by_sku = source.root.get(sharktank_files.GOLDEN_KEYS[golden.metric])
        skus = golden.old.skus if golden.old else ()
        entries = reversed(by_sku.items) if by_sku else ()
        span = next((it for it in entries if it.key and sku_named(it.key.value) in skus), None)
    if span is None:
        raise CannotAcceptError(f"{source.path} no longer has a golden for {golden.metric}")
    source.replace(span, value)


def _in_config(finding: Finding, lists: NameLists) -> None:
    config, name = finding.case.details["config"], finding.case.details["name"]
    _check_agreement(finding, lambda other: other.case.details.get("config") == config)
    stage = finding.failed_at
    if finding.case.format == "onnx_models":
        _set_outcome(finding, lists.source, name)
        return
    _list(lists, COMPILE_FAILURES, name, wanted=stage == "compile")
    if finding.ran or stage:
        _list(lists, RUN_FAILURES, name, wanted=stage not in (None, "compile"))


def _set_outcome(finding: Finding, source: SuiteFile, name: str) -> None:
    """Write the one outcome that an onnx_models config holds for a test."""
    stage, stages_of = finding.failed_at, onnx_models.STAGES_OF
    outcome = next((key for key in stages_of if stage in stages_of[key]), "pass")
    if stage and outcome == "pass":
        raise _no_place(finding)
    outcomes = _container(source, onnx_models.OUTCOMES, "{}")
    listed = outcomes.get(name) or outcomes.get("default")
    was = listed.value if listed else "skip"
    if was != outcome and (stage or finding.ran or was != "fail-run"):
        _set(source, outcomes, name, json.dumps(outcome))


def _in_quality_file(finding: Finding, lists: NameLists) -> None:
    stage, target, source = finding.failed_at, finding.target, lists.source
    is_quality = finding.case.details["type"] == "quality"
    if target.backend == "hip":
        _check_agreement(finding, lambda other: other.target.arch == target.arch)
        _list(lists, _FAILING_CHIPS, target.arch, wanted=stage == "compile")
    if stage == "compile" and target.backend == "hip":
        return
    if stage == "compile" or (stage and not is_quality):
        raise _no_place(finding)
    flag = source.root.get(_RUN_FAILS)
    if is_quality and finding.ran and bool(stage) != bool(flag and flag.value):
        _check_agreement(finding, lambda other: other.failed_at != "compile")
        _set(source, source.root, _RUN_FAILS, json.dumps(bool(stage)))


def _check_agreement(finding: Finding, shares_the_entry: Callable[[Finding], bool]) -> None:
    def kind(stage: Stage | None) -> str | None:
        return stage if stage in (None, "compile") else "run"

    for other in filter(shares_the_entry, finding.elsewhere):
        comparable = other.ran == finding.ran or "compile" in (other.failed_at, finding.failed_at)
        if comparable and kind(other.failed_at) != kind(finding.failed_at):
            skus = f"{finding.result.sku} and {other.result.sku}"
            raise CannotAcceptError(f"{skus} disagree, and the file has one entry for both")


def _no_place(finding: Finding) -> CannotAcceptError:
    problem = f"{finding.case.format} has no way to expect this failure at {finding.failed_at}"
    return CannotAcceptError(f"{problem}. Our YAML has: see `iree-ci convert`")


def _list(lists: NameLists, key: str, name: str, *, wanted: bool) -> None:
    asked = len(lists.log)
    lists.ask(key, name, wanted=wanted)
    if len(lists.log) > asked:
        _container(lists.source, key, "[]")


def _container(source: SuiteFile, key: str, empty: str) -> Span:
    if source.root.get(key) is None:
        _set(source, source.root, key, empty)
    span = source.root.get(key)
    if span is None or source.text[span.start] != empty[0]:
        raise CannotAcceptError(f"{key} in {source.path} is not written with {empty}")
    return span


def _set(source: SuiteFile, mapping: Span, key: str, value: str) -> None:
    if span := mapping.get(key):
        source.replace(span, value)
    else:
        source.insert(mapping, f"{json.dumps(key, ensure_ascii=False)}: {value}")
