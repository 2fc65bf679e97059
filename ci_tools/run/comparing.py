"""Compares what a call gave with what is expected, and says what is wrong."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from ci_tools.judge.compare import compare, compare_within
from ci_tools.mlir.syntax import sum_in_16_bits, writes_in_place
from ci_tools.model.case import Case, LocalFile, Location, RemoteFile, Tolerance
from ci_tools.model.results import Comparison, as_note
from ci_tools.model.tensors.dtypes import TensorError, is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Loaded, parse_number, same_elements
from ci_tools.run.config import Resolve, load
from ci_tools.run.judged import Expected, Judgement
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.client import loaded

_SCANNED_SOURCE_BYTES = 16 << 20

Comparisons = tuple[Comparison, ...]


def compare_outputs(
    case: Case,
    call: Call,
    outputs: Outputs,
    results: Sequence[Loaded],
    values: Mapping[str, Loaded],
    resolve: Resolve,
) -> Comparisons:
    """Compare each result and then each value, numbered in that order.

    A tolerance's `output` counts within one call.
    """
    _check_tolerances(case, max(step.function.results for step in call.sequence))
    has_floats = not all(
        is_integer(got.dtype) for got in (*outputs.results, *outputs.values.values())
    )
    compare_one = partial(_compare, case, resolve=resolve, has_floats=has_floats)
    of_calls = [
        (at, f"result {at} of call {place} ({step.function.name})" if len(call.steps) > 1 else "")
        for place, step in enumerate(call.sequence)
        for at in range(step.function.results)
    ]
    found = [
        replace(compare_one(at, got, item), output=number, name=name)
        for number, ((at, name), got, item) in enumerate(
            zip(of_calls, outputs.results, results, strict=False)
        )
        if item.tensor
    ]
    for number, (name, item) in enumerate(values.items(), len(outputs.results)):
        returned = [Loaded(result, None) for result in outputs.results]
        got = outputs.values.get(name) or _as_first_held(name, call, returned).tensor
        assert got
        label = f"{name} after the call" if len(call.steps) < 2 else f"{name} after the calls"
        found.append(replace(compare_one(-1, got, item), output=number, name=label))
    return tuple(found)


def values_to_compare(
    case: Case, call: Call, outputs: Outputs, expected: Expected
) -> Mapping[str, Loaded]:
    """Return the named values to check. With a reference, one counts if either side wrote it."""
    if not outputs.by_worker:
        return {}
    if expected.written is None:
        return expected.values
    # IREE often reuses an argument's memory. That is a warning, unless a reference was asked for.
    written = (*expected.written, *(() if case.reference == "auto" else outputs.written))
    return {
        name: expected.values.get(name) or _as_first_held(name, call, expected.results)
        for name in (*call.arguments_by_name(), *call.results_by_name())
        if name in written
    }


def mismatch(
    comparisons: Comparisons, sources: Sequence[Artifact] = (), judgement: Judgement | None = None
) -> ToolError | None:
    """Return an error that says which results are wrong, if any is."""
    if not (wrong := [comparison for comparison in comparisons if not comparison.passed]):
        return None
    told = [f"{result.label} ({result.type}): {result.summary}" for result in wrong]
    more = f" ({len(wrong) - 1} more results are wrong)" if len(wrong) > 1 else ""
    if all(
        0 < result.shared_nans == result.wrong for result in wrong
    ):  # which says nothing of the compiler
        return ToolError("setup", told[0] + more, "\n".join(told[1:]))
    judgement = judgement or Judgement()
    hints = list(judgement.hints)
    if judgement.narrow_sum and wrong[0].tolerance_used <= judgement.narrow_sum[1]:
        hints.append(judgement.narrow_sum[0])
    likely, place = ". ".join(hints), None
    # Where the evaluator has tried the sums, a look at the source adds nothing.
    if not (hints or judgement.limits) and sources and wrong[0].wrong and not wrong[0].nans:
        likely, place = _narrow_accumulator(sources[0])
    reason = told[0] + more + as_note(likely)
    return ToolError("mismatch", reason, "\n".join(told[1:]), place, likely_cause=likely)


def gaps_in(case: Case, expected: Expected, comparisons: Comparisons) -> list[str]:
    """Say why a comparison could not have shown a fault, and what would make it do so."""
    gaps = [expected.judgement.gap] if expected.judgement.gap else []
    for comparison in comparisons:
        if comparison.zeros_would_pass:
            fix = "Tighten it" if case.tolerances else "Give inputs on which it is less noisy"
            problem = f"{comparison.label}'s tolerance is so loose that all zeros would pass"
            gaps.append(f"{problem}. {fix}")
    # Files of real data may well be meant to give zeros, as in a test of an empty reduction.
    inputs = [*case.values.values(), *(value for call in case.sequence for value in call.inputs)]
    is_real = all(value.use or isinstance(value.file, LocalFile | RemoteFile) for value in inputs)
    is_blind = case.reference and not is_real
    computed = (*expected.results, *expected.values.values()) if is_blind else ()
    arrays = [item.tensor.array for item in computed if item.tensor and item.tensor.array.size]
    if arrays and not any(np.any(np.isfinite(array) & (array != 0)) for array in arrays):
        problem = "the reference gives nothing but zeros, NaN or infinity, which shows little"
        gaps.append(f"{problem}. Give inputs and weights that lead to other values")
    return gaps


def may_write_in_place(source: Artifact) -> bool:
    return writes_in_place(_text_of(source))


def _check_tolerances(case: Case, count: int) -> None:
    for tolerance in case.tolerances:
        if tolerance.output is not None and tolerance.output >= count:
            problem = f"a tolerance is for output {tolerance.output}, which does not exist"
            raise ToolError("setup", f"{problem}. Number them from 0 to {count - 1}")


def _as_first_held(name: str, call: Call, results: Sequence[Loaded]) -> Loaded:
    """Return what a name still holds on a side that did not write to it."""
    place = call.results_by_name().get(name)
    return loaded(call.arguments_by_name()[name]) if place is None else results[place]


def _compare(
    case: Case, index: int, got: Tensor, item: Loaded, *, resolve: Resolve, has_floats: bool
) -> Comparison:
    assert item.tensor
    wanted = _typed_like(item.tensor, got) if item.primitive else item.tensor
    wanted = _as_wide_as(got, wanted) if item.adapts else wanted
    tolerance = _tolerance_for(case, index, got.dtype, has_floats=has_floats)
    if item.allowance and not (tolerance.has_limits or tolerance.has_measures):
        return compare_within(
            got, wanted, item.allowance, equal_nan=tolerance.equal_nan, output=index
        )
    bound = load([tolerance.bound], resolve)[0].tensor if tolerance.bound else None
    if bound and bound.array.shape not in ((), wanted.array.shape):
        raise TensorError(f"the bound is {bound.type}, but the expected value is {wanted.type}.")
    return compare(got, wanted, tolerance, index, bound.array if bound else None)


def _tolerance_for(case: Case, index: int, dtype: str, *, has_floats: bool) -> Tolerance:
    """Return the first that fits. Beside floats, integers take only one that names them."""
    for tolerance in case.tolerances:
        is_named = tolerance.output is not None or tolerance.dtype is not None
        fits = tolerance.output in (None, index) and tolerance.dtype in (None, dtype)
        if fits and (is_named or not (has_floats and is_integer(dtype))):
            return tolerance
    # Two runs of one compiler, or a careless reference, can agree on NaN and show nothing.
    return Tolerance(equal_nan=case.reference in (None, "auto"))


def _text_of(source: Artifact) -> str:
    is_small = source.path.stat().st_size <= _SCANNED_SOURCE_BYTES
    return source.path.read_text(errors="replace") if is_small else ""


def _typed_like(number: Tensor, actual: Tensor) -> Tensor:
    """Give a bare number the result's type, unless a fraction would become an integer."""
    if not is_integer(actual.dtype):
        parse_number(str(number.array), actual.dtype)  # or 1e60 would match an f32 overflow
    elif number.array.astype(actual.array.dtype) != number.array:
        return number
    return Tensor(number.array.astype(actual.array.dtype), actual.dtype)


def _as_wide_as(actual: Tensor, computed: Tensor) -> Tensor:
    """Round to the result's type, so that f32 can judge f16. Integers must keep their values."""
    kinds = {re.sub(r"^[bsu]", "", tensor.dtype)[0] for tensor in (actual, computed)}
    if len(kinds) > 1 or same_elements(actual.dtype, computed.dtype):
        return computed
    with np.errstate(over="ignore", invalid="ignore"):
        array = computed.array.astype(actual.array.dtype)
    # Or an overflow in the reference's values would match one in the result.
    kept = (
        array == computed.array
        if kinds == {"i"}
        else np.isfinite(array) == np.isfinite(computed.array)
    )
    if not kept.all():
        problem = f"the reference gives values that {actual.dtype} cannot hold"
        raise ToolError("mismatch", f"{problem}. Compute this result in a wider type")
    return Tensor(array, actual.dtype)


def _narrow_accumulator(source: Artifact) -> tuple[str, Location | None]:
    """Name a narrow accumulator in the source, which is a likely cause of wrong values."""
    if not (found := sum_in_16_bits(_text_of(source))):
        return "", None
    line, dtype = found
    stall = 2048 if dtype == "f16" else 256
    hint = f"{source.path.name}:{line} sums in an {dtype} accumulator"
    place = Location(str(source.path), line)
    return f"{hint}, where adding 1 stops at {stall}; accumulate in f32", place
