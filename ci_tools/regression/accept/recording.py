"""`accept --record`: makes what a run gave the expectation of YAML cases that have none."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ci_tools.model.case import Case, GeneratedFile, Weights, files_of, label_of
from ci_tools.model.results import KeptTensor
from ci_tools.model.tensors.dtypes import (
    TensorError,
    TensorType,
    fits_npy,
    is_integer,
    is_packed,
    numpy_dtype,
)
from ci_tools.model.tensors.tensor import Tensor, read_npy, write_raw
from ci_tools.regression.accept.findings import (
    CannotAcceptError,
    Finding,
    NewGolden,
    Notes,
    first_goldens,
)
from ci_tools.regression.accept.yaml_suite import YamlSuite
from ci_tools.run.goldens import golden_for
from ci_tools.run.keeping import folder_of
from ci_tools.util.documents.tree import Span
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


def record(
    suite: YamlSuite, findings: Sequence[Finding], results_folder: Path, notes: Notes
) -> tuple[list[DataFile], list[NewGolden]]:
    """Record values from the first SKU that ran each case. Return their files, and new goldens."""
    by_entry: dict[Span, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        if finding.result.outcome in ("pass", "unchecked"):
            with notes.declining(finding):
                by_entry[suite.place(finding).entry][finding.case.id].append(finding)
        elif finding.result.cause == "mismatch" and not _expects_values(finding.case):
            notes.decline(finding.result, "its results were judged wrong, so they are not recorded")
    files: list[DataFile] = []
    goldens: list[NewGolden] = []
    for cases in by_entry.values():
        ran = [next(filter(lambda found: found.ran, skus), skus[0]) for skus in cases.values()]
        first, placed = ran[0], suite.place(ran[0])
        with notes.declining(first):
            # Goldens alone would make a pass of a case whose results nothing checks.
            if not (_expects_values(placed.case) or placed.case.compile_only):
                files += _record_values(suite, ran, results_folder)
                notes.accept(first.result, "recorded its results")
            if not placed.case.variant and len(placed.entry_cases) == 1:
                for finding in cases[first.case.id]:
                    if not _has_goldens(suite, finding):
                        goldens += first_goldens(finding)
    return files, goldens


def _expects_values(case: Case) -> bool:
    return case.has_expected_values or case.reference not in (None, "auto")


def _is_drawn(weights: Weights) -> bool:
    return isinstance(weights.file, GeneratedFile) and "by_role" in weights.file.params


def _has_goldens(suite: YamlSuite, finding: Finding) -> bool:
    present = suite.place(finding).case.goldens
    return any(golden_for(golden.metric, present, finding.target) for golden in present)


def _record_values(
    suite: YamlSuite, findings: Sequence[Finding], results_folder: Path
) -> list[DataFile]:
    """Write one entry's `expect`, from its case or from each variant of its matrix."""
    source, first = suite.source, findings[0]
    placed = suite.place(first)
    data, copies = source.path.with_suffix(".data"), []
    layouts: list[list[tuple[int | None, str | None, str]]] = []  # call or name, and the value
    for finding in findings:
        folder = data / folder_of(finding.case.id.removeprefix(suite.prefix))
        layouts.append([])
        for kept, name in _file_names(finding):
            dtype = TensorType.parse(kept.type).dtype
            is_only = len(finding.result.outputs) == 1
            path = _verified(kept, results_folder, is_only=is_only)
            copies.append(DataFile(path, folder / name, dtype))
            place = "${id}" if finding.case.variant else folder.relative_to(data)
            claim = "" if fits_npy(dtype) else f"{kept.type}="
            layouts[-1].append((kept.call, kept.value, f"{claim}@{data.name}/{place}/{name}"))
    if len(findings) < len(placed.entry_cases):
        raise CannotAcceptError("its entry is shared with cases that did not run. Run them all")
    if any(layout != layouts[0] for layout in layouts):
        raise CannotAcceptError("its variants cannot share one `expect`. Split the matrix")
    calls = placed.entry.get("calls")
    if placed.case.calls and not (calls and placed.holder_of("calls") is placed.entry):
        raise CannotAcceptError("its `calls` are not its own. Use --save-outputs, and edit it")
    tools = first.run.toolchain
    made_by = f"IREE {tools.compiler_version or tools.release} on {first.result.sku}"
    with source.all_or_nothing():
        for call in dict.fromkeys(call for call, _, _ in layouts[0] if call is not None):
            expect = [text for number, _, text in layouts[0] if number == call]
            source.put(calls.listed()[call] if calls else placed.entry, ["expect"], expect)
        if values := {name: text for _, name, text in layouts[0] if name}:
            source.put(placed.entry, ["expect_values"], values)
        if placed.case.reference and any(map(_is_drawn, placed.case.weights)):
            source.put(placed.entry, ["reference"], "auto")  # or `expect` would change the draws
        source.put(placed.entry, ["recorded"], f"{made_by}, {first.run.started[:10]}")
    targets = {str(copy.target) for copy in copies}

    def is_done(case: Case) -> bool:
        named = files_of((*(call.expect for call in case.sequence), case.expect_values))
        return _expects_values(case) and set(map(label_of, named)) <= targets

    for finding in findings:
        suite.promise(finding, is_done)
    return copies


def _file_names(finding: Finding) -> Iterator[tuple[KeptTensor, str]]:
    """Yield each tensor to record, with a name for its file.

    An argument that was written in place can be expected only if the case names it.
    """
    names = (*finding.case.values, *(name for call in finding.case.calls for name in call.results))
    kept = [tensor for tensor in finding.result.outputs if tensor.value in (None, *names)]
    if not kept:
        raise CannotAcceptError("the run kept no result of it. Run it with --save-outputs")
    for number, tensor in enumerate(kept):
        stem = (
            f"output_{number}"
            if tensor.value is None
            else f"value_{tensor.value.replace('/', '_')}"
        )
        suffix = ".bin" if is_packed(TensorType.parse(tensor.type).dtype) else ".npy"
        yield tensor, folder_of(stem + suffix).name


def _verified(kept: KeptTensor, results_folder: Path, *, is_only: bool) -> Path:
    """Return the tensor's file, unless it has changed or holds what a broken program gives."""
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
    flat = array.reshape(-1) if is_integer(dtype) else array.reshape(-1).view(numpy_dtype(dtype))
    slices = [
        flat[start : start + _SLICE_ELEMENTS] for start in range(0, flat.size, _SLICE_ELEMENTS)
    ]
    fix = "Find why, or write `expect` by hand"
    if not is_integer(dtype) and not all(np.isfinite(part).all() for part in slices):
        raise CannotAcceptError(f"{path.name} holds NaN or infinity, as a fault would give. {fix}")
    if kept.depends_on_memory:
        raise CannotAcceptError(f"its results come from memory that was never written. {fix}")
    # Among other results, a single zero or a mask that is all off is common enough.
    should_vary = is_only or (flat.size > 1 and not is_integer(dtype))
    if should_vary and not any((part != 0).any() for part in slices):
        raise CannotAcceptError(f"{path.name} holds only zeros, as a fault would give. {fix}")
    return path
