"""Records findings in the JSON files of IREE's formats."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache
from os.path import commonprefix

from msgspec.structs import replace

from ci_tools.model.case import ExpectedFailure, Stage
from ci_tools.regression.accept.findings import CannotAcceptError, Finding, NewGolden
from ci_tools.regression.accept.suite_file import EditableFile, TextFile
from ci_tools.suites.iree_test_suites import onnx_models, sharktank_models, torch_models
from ci_tools.suites.iree_test_suites.config import (
    COMPILE_FAILURES,
    RUN_FAILURES,
    listed_name,
    read_xfails,
    xfails_path,
    xfails_text,
)
from ci_tools.suites.iree_test_suites.sharktank_models import sku_named

_FAILING_CHIPS = "compile_chip_expecting_to_fail"
_RUN_FAILS = "run_test_expecting_to_fail"


class JsonSuites:
    """Collects the edits of every file. `open_file` finds one by the path that the results give."""

    def __init__(self, open_file: Callable[[Finding, str], EditableFile]) -> None:
        self._open = open_file
        self._lists: dict[tuple[EditableFile, str], set[str]] = {}  # the names, as they will be
        self._flags: dict[EditableFile, bool] = {}
        self._failures = cache(_read_failures)  # as they will be, by the listing file
        self._narrowed: dict[EditableFile, None] = {}  # the files for which those have changed
        self._changes = 0

    def record_outcome(self, finding: Finding) -> bool:
        """Set the expected failures from the outcome alone, so that --ignore-xfails works too.

        Return whether that changed anything.
        """
        case, changes = finding.case, self._changes
        if finding.result.outcome == "xfail":
            return False
        if "config" in case.details:
            self._in_config(finding, self._open(finding, case.details["config"]))
        elif "quality" in case.details:
            self._in_quality_file(finding, self._open(finding, case.details["quality"]))
        elif finding.is_new_failure and case.format in ("onnx_ops", "onnx_models", "torch_ops"):
            raise CannotAcceptError("it ran with no config to list it in. Run it with --config")
        elif finding.is_new_failure:
            raise _no_place(finding)
        return self._changes > changes

    def record_golden(self, golden: NewGolden) -> bool:
        """Set the golden, and return whether that changed it."""
        case = golden.finding.case
        assert case.origin
        if golden.conditions:
            problem = f"it was timed on a partition, and {case.format} has goldens for whole cards"
            raise CannotAcceptError(f"{problem} only. Our YAML has both: see `iree-ci convert`")
        if case.format == "torch_ops" and "config" not in case.details:
            raise CannotAcceptError("it ran with no config to hold a golden. Run it with --config")
        source = self._open(golden.finding, case.details.get("config", case.origin.file))
        if case.format == "torch_ops":
            keys = ["golden_times_ms", case.details["name"]]
        elif case.format == "torch_models":
            keys = [torch_models.GOLDEN_KEYS[golden.metric]]
        else:
            keys = [sharktank_models.GOLDEN_KEYS[golden.metric]]
            by_sku, skus = source.root.get(keys[0]), golden.old.skus if golden.old else ()
            names = (by_sku and by_sku.by_key) or {}
            keys.append(next((name for name in reversed(names) if sku_named(name) in skus), ""))
        span = source.root.get(keys[0])
        span = span.get(keys[1]) if span and len(keys) > 1 else span
        if span is None and case.format != "torch_ops":
            raise CannotAcceptError(f"{source.path} no longer has a golden for {golden.metric}")
        if span and span.value == golden.value:
            return False
        source.put(source.root, keys, golden.value)
        return True

    def finish(self) -> list[TextFile]:
        """Hand the edits to their files, and return the files of accepted failures that change."""
        for (source, key), names in self._lists.items():
            _update_list(source, key, names)
        for source, flag in self._flags.items():
            source.put(source.root, [_RUN_FAILS], flag)
        files = []
        for source in self._narrowed:
            file = TextFile(xfails_path(source.path))
            text = xfails_text(self._failures(source), source.path)
            file.text = text.replace("\n", file.newline)
            files.append(file)
        return files

    def _in_config(self, finding: Finding, source: EditableFile) -> None:
        config, name = finding.case.details["config"], finding.case.details["name"]
        _check_agreement(finding, lambda other: other.case.details.get("config") == config)
        stage = finding.failed_at
        if finding.case.format == "onnx_models":
            self._in_outcomes(finding, source, name)
            return
        compile_list, run_list = (
            self._list(source, key) for key in (COMPILE_FAILURES, RUN_FAILURES)
        )
        self._set_member(compile_list, name, wanted=stage == "compile")
        if finding.ran or stage:
            self._set_member(run_list, name, wanted=stage not in (None, "compile"))

        def is_kept(failure: ExpectedFailure) -> bool:
            is_listed = name in (compile_list if "compile" in failure.stages else run_list)
            return is_listed and not (stage and failure.skus == finding.skus)

        self._narrow(finding, source, is_kept, finding.skus)

    def _in_outcomes(self, finding: Finding, source: EditableFile, name: str) -> None:
        """Write the one outcome that an onnx_models config holds for a test."""
        stage, stages_of = finding.failed_at, onnx_models.STAGES_OF
        outcome = next((key for key in stages_of if stage in stages_of[key]), "pass")
        if stage and outcome == "pass":
            raise _no_place(finding)
        outcomes = source.root.get(onnx_models.OUTCOMES)
        listed = outcomes and (outcomes.get(name) or outcomes.get("default"))
        was = listed.value if listed else "skip"
        if was == "fail-run" and not (stage or finding.ran):
            return
        if was != outcome:
            source.put(source.root, [onnx_models.OUTCOMES, name], outcome)
            self._changes += 1

        def is_kept(failure: ExpectedFailure) -> bool:
            stages = next((stages for stages in stages_of.values() if stage in stages), ())
            return failure.stages[0] in stages and failure.skus != finding.skus

        self._narrow(finding, source, is_kept, finding.skus)

    def _in_quality_file(self, finding: Finding, source: EditableFile) -> None:
        stage, target = finding.failed_at, finding.target
        is_quality = finding.case.details["type"] == "quality"
        is_chip_failure = stage == "compile" and target.backend == "hip"
        if not is_chip_failure and (stage == "compile" or (stage and not is_quality)):
            raise _no_place(finding)
        written = source.root.get(_RUN_FAILS)
        run_fails = self._flags.get(source, bool(written and written.value))
        judges_the_run = is_quality and finding.ran and not is_chip_failure
        if judges_the_run and bool(stage) != run_fails:
            _check_agreement(finding, lambda other: other.failed_at != "compile")
        if target.backend == "hip":
            _check_agreement(finding, lambda other: other.target.arch == target.arch)
            chips = self._list(source, _FAILING_CHIPS)
            self._set_member(chips, target.arch, wanted=is_chip_failure)
        if judges_the_run and bool(stage) != run_fails:
            self._flags[source] = bool(stage)
            self._changes += 1

        def is_kept(failure: ExpectedFailure) -> bool:
            if "compile" in failure.stages:
                return failure.skus != (target.arch,)
            return not judges_the_run or bool(stage and failure.skus != finding.skus)

        self._narrow(finding, source, is_kept, (target.arch,) if is_chip_failure else finding.skus)

    def _narrow(
        self,
        finding: Finding,
        source: EditableFile,
        is_kept: Callable[[ExpectedFailure], bool],
        skus: tuple[str, ...],
    ) -> None:
        """Keep what the failure looks like beside the file, which can only list its name."""
        accepted, name = self._failures(source), listed_name(finding.case)
        old = accepted.get(name, [])
        new = list(filter(is_kept, old))
        if finding.is_new_failure:
            new.append(replace(finding.expectation, skus=skus))
        if set(new) != set(old):
            accepted[name] = new
            self._narrowed[source] = None
            self._changes += 1

    def _list(self, source: EditableFile, key: str) -> set[str]:
        if (source, key) not in self._lists:
            written = source.root.get(key)
            if written and written.kind != "list":
                raise CannotAcceptError(f"{key} in {source.path} is not written with []")
            self._lists[source, key] = {
                str(item.value) for item in (written.items if written else ())
            }
        return self._lists[source, key]

    def _set_member(self, names: set[str], name: str, *, wanted: bool) -> None:
        if wanted != (name in names):
            names ^= {name}
            self._changes += 1


def _read_failures(source: EditableFile) -> dict[str, list[ExpectedFailure]]:
    return read_xfails(xfails_path(source.path))


def _update_list(source: EditableFile, key: str, names: set[str]) -> None:
    """Put each new name beside the most similar one, which keeps a sorted list sorted."""
    written = source.root.get(key)
    if written is None:
        if names:
            source.put(source.root, [key], sorted(names))
        return
    kept: dict[str, int] = {}
    for index, item in enumerate(written.items):
        if str(item.value) in names:
            kept[str(item.value)] = index
        else:
            source.remove(item)
    known = sorted(kept)
    for name in sorted(names - kept.keys()):
        source.insert(written, name, _place(name, known, kept))


def _place(name: str, known: list[str], indices: Mapping[str, int]) -> int | None:
    after = bisect_left(known, name)
    nearest = max(
        known[max(after - 1, 0) : after + 1],
        key=lambda other: len(commonprefix([other, name])),  # noqa: RUF071
        default=None,
    )
    return None if nearest is None else indices[nearest] + (nearest < name)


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
