"""`accept --record`: makes what a run gave the expectation of YAML cases that have none."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.accept.findings import CannotAcceptError, Finding, first_goldens
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.accept.yaml_entry import CaseEntry
from ci_tools.model.case import Case, files_of, label_of
from ci_tools.model.results import KeptTensor, RunRecord
from ci_tools.run.goldens import golden_for
from ci_tools.run.keeping import folder_of
from ci_tools.suites.export import goldens_entry, inline_value
from ci_tools.tensors.dtypes import (
    TensorError,
    TensorType,
    fits_npy,
    is_integer,
    is_packed,
    numpy_dtype,
)
from ci_tools.tensors.tensor import Tensor, read_npy, write_raw
from ci_tools.util.documents.spans import Span
from ci_tools.util.files import replacing, sha256_of_file

_SLICE_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class DataFile:
    """A kept tensor, and where it goes beside the suite."""

    source: Path
    target: Path
    dtype: str

    def save(self) -> None:
        with replacing(self.target) as temporary:
            if is_packed(self.dtype):
                write_raw(Tensor(read_npy(self.source)[0].array, self.dtype), temporary)
            else:
                shutil.copyfile(self.source, temporary)


def expects_values(case: Case) -> bool:
    return bool(case.reference or case.expect_values or any(it.expect for it in case.sequence))


def record_values(
    findings: Sequence[Finding],
    run: RunRecord,
    results_folder: Path,
    files: dict[Path, DataFile],
    source: SuiteFile,
) -> None:
    """`findings` are one case's, or one for each variant of a matrix. Adds to `files`."""
    entry = CaseEntry(source, findings[0])
    if expects_values(entry.loaded()):  # since the run
        return
    data, copies = source.path.with_suffix(".data"), []
    layouts: list[list[tuple[int | None, str | None, str]]] = []  # call or name, and the value
    for finding in findings:
        folder = data / folder_of(CaseEntry(source, finding).own_id())
        layouts.append([])
        for kept, name in _file_names(finding):
            dtype = TensorType.parse(kept.type).dtype
            copies.append(DataFile(_verified(kept, results_folder), folder / name, dtype))
            place = "${id}" if finding.case.variant else folder.relative_to(data)
            claim = "" if fits_npy(dtype) else f"{kept.type}="
            layouts[-1].append((kept.call, kept.value, f"{claim}@{data.name}/{place}/{name}"))
    if any(layout != layouts[0] for layout in layouts):
        raise CannotAcceptError("its variants cannot share one `expect`. Split the matrix")
    made_by = f"IREE {run.toolchain.compiler_version or run.toolchain.release}"
    made_by += f" on {findings[0].result.sku}, {run.started[:10]}"

    def edit() -> None:
        for call in dict.fromkeys(call for call, _, _ in layouts[0] if call is not None):
            calls = entry.find()[0].get("calls")
            holder = calls.listed()[call] if calls else entry.find()[0]
            _set(source, holder, "expect", [text for at, _, text in layouts[0] if at == call])
        if values := {name: text for _, name, text in layouts[0] if name}:
            _set(source, entry.find()[0], "expect_values", values)
        _set(source, entry.find()[0], "recorded", made_by)

    targets = {str(it.target) for it in copies}

    def is_done(case: Case) -> bool:
        named = files_of((*(it.expect for it in case.sequence), case.expect_values))
        return expects_values(case) and {label_of(it) for it in named} <= targets

    if not entry.attempt(edit, is_done, {it.case.id for it in findings}):
        problem = "its entry is shared with cases that did not run, or by an anchor or `defaults`"
        raise CannotAcceptError(f"{problem}. Run them all, or use --save-outputs and edit it")
    files |= {it.target: it for it in copies}


def record_goldens(findings: Sequence[Finding], source: SuiteFile) -> None:
    """`findings` are one case's, on each SKU. A SKU that has any golden gets no more."""
    entry = CaseEntry(source, findings[0])
    present = entry.loaded().goldens
    added = [
        golden
        for finding in findings
        if not any(golden_for(it.metric, present, finding.target) for it in present)
        for golden in first_goldens(finding)
    ]
    if added and (
        entry.has_siblings()
        or not entry.attempt(
            lambda: _set(source, entry.find()[0], "goldens", goldens_entry([*present, *added])),
            lambda case: set(added) <= set(case.goldens),
        )
    ):
        raise CannotAcceptError("its goldens would be shared with other cases. Add them by hand")


def _file_names(finding: Finding) -> Iterator[tuple[KeptTensor, str]]:
    """An argument that was written in place can be expected only if the case names it."""
    names = (*finding.case.values, *(name for it in finding.case.calls for name in it.results))
    kept = [it for it in finding.result.outputs if it.value in (None, *names)]
    if not kept:
        problem = "the run kept no result of it, as it does not for a case that is only timed"
        raise CannotAcceptError(f"{problem}. If it has any, run it with --save-outputs")
    for number, it in enumerate(kept):
        stem = f"output_{number}" if it.value is None else f"value_{it.value.replace('/', '_')}"
        suffix = ".bin" if is_packed(TensorType.parse(it.type).dtype) else ".npy"
        yield it, folder_of(stem + suffix).name


def _verified(kept: KeptTensor, results_folder: Path) -> Path:
    if kept.path is None:
        raise CannotAcceptError(f"its {kept.type} was too large to keep. Run with --save-outputs")
    path = results_folder / kept.path
    if not path.is_file() or sha256_of_file(path) != kept.sha256:
        fix = "Accept the results folder of the job that ran it, or run it again"
        raise CannotAcceptError(f"{path} is missing or has changed. {fix}")
    try:
        dtype, array = TensorType.parse(kept.type).dtype, read_npy(path)[0].array
    except TensorError as error:
        raise CannotAcceptError(str(error)) from error
    if not is_integer(dtype):
        flat = array.reshape(-1).view(numpy_dtype(dtype))
        starts = range(0, flat.size, _SLICE_ELEMENTS)
        if any(np.isnan(flat[at : at + _SLICE_ELEMENTS]).any() for at in starts):
            raise CannotAcceptError(f"{path.name} holds NaN, which would prove nothing. Find why")
    return path


def _set(source: SuiteFile, mapping: Span, key: str, value: Any) -> None:
    text = inline_value(value)
    if (present := mapping.get(key)) is None:
        source.insert(mapping, f"{key}: {text}")
    else:
        source.replace(Span("mapping", present.lead, present.end), f"{key}: {text}")
