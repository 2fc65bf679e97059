"""The Python API. It prints nothing, installs no signal handlers, and works from any thread.

from ci_tools import api

results = api.run("suite.yaml", sku="cpu", out="results")
api.check("model.mlir", inputs=[x])
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from ci_tools.cli import in_process
from ci_tools.model import results_file
from ci_tools.model.options import RunOptions, Selection, SuiteOptions
from ci_tools.model.results import CaseResult, Results
from ci_tools.run.live_module import is_module, save_module
from ci_tools.run.request import Request
from ci_tools.suites.from_python import file_case, write_suite
from ci_tools.util.errors import CiError, UsageError, as_ci_errors, suggest

__all__ = ["CaseResult", "CiError", "Results", "check", "read_results", "run"]

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Sequence[StrPath] | Iterator[StrPath]
Option: TypeAlias = Paths | bool | float | Mapping[str, object] | None

# The others choose among a suite's cases, or time them or compare them with a baseline.
_OPTIONS_OF_CHECK = in_process.KEYWORDS.keys() & set(RunOptions.__struct_fields__)
_OPTIONS_OF_CHECK -= {"bundle", "reference_python", "samples"}


def run(*suites: Paths, **options: Option) -> Results:
    """Do what `iree-ci run` does, and return the results. A failed case raises nothing.

    Args:
        suites: Built-in names, YAML files, or folders in one of IREE's formats.
        options: The command's options, with `_` for `-`, such as `sku="cpu"`, `k="punet"`,
            `compile_only=True`, `compile_flag=[...]` or `env={"NAME": "1"}`. Those that are left
            out, or None, come from iree-ci.toml. The reports go to `out`.

    Raises:
        CiError: Nothing could be run, as for a bad suite or option, or an empty selection.
    """
    if suites and "suites" in options:
        raise UsageError("the suites are given twice. Drop the keyword `suites`.")
    named = [name for given in suites for name in _listed(given)] if suites else None
    asked = in_process.read_keywords({"suites": named, **options})
    return in_process.run_silently(asked.request, asked.out)


def check(
    model: object,
    inputs: object = (),
    expect: object = None,
    *,
    function: str | None = None,
    weights: Mapping[str, object] | None = None,
    tolerance: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    dynamic_shapes: object = None,
    out: StrPath | None = None,
    **options: Option,
) -> CaseResult:
    """Compile and run one model, and assert that its results are right.

    Args:
        model: An .mlir, .mlirbc or .onnx file, or a torch.nn.Module. A copy of the module is
            checked, in eval mode.
        inputs: A value for each argument: a NumPy array, a PyTorch tensor, a number, or what a
            suite file would hold, such as "2x3xf32=1", "@x.npy" or {"random": "2x3xf32"}.
            A module takes what its `forward` does: a list of arguments, or a dict of keywords.
        expect: A value for each result. By default, an independent judge works them out.
        function, weights, tolerance: As the keys of a suite file.
        dynamic_shapes: For a module, as in `torch.export.export`.
        out: The folder for the results. By default it is a temporary one, kept only on failure.
        options: Those of `run` that say how to compile and run, such as `sku` or `compile_flag`.

    Raises:
        AssertionError: The case did not pass, or was `unchecked`. The message has the reason,
            the folder of the results, and the commands to run next.
        CiError: An argument is wrong.
    """
    __tracebackhide__ = True  # so that pytest shows the caller's line
    keys = {"expect": expect, "function": function, "weights": weights, "tolerance": tolerance}
    for keyword in options.keys() - _OPTIONS_OF_CHECK:
        known = (*_OPTIONS_OF_CHECK, *keys, "inputs", "dynamic_shapes", "out")
        raise UsageError(f"`check` has no keyword {keyword!r}. {suggest(keyword, known, 60)}")
    if dynamic_shapes is not None and not is_module(model):
        raise UsageError("only a torch.nn.Module takes dynamic_shapes. Drop it.")
    asked = in_process.read_keywords({**options, "out": out})
    # Only the Python that pickled a module can load it, whichever iree-ci.toml names.
    run_options = replace(asked.request.options, reference_python=None)
    with in_process.temporary_results() if out is None else nullcontext(asked.out) as folder:
        with as_ci_errors():
            (files := folder / "case").mkdir(parents=True, exist_ok=True)
            if is_module(model):
                keys = save_module(model, inputs, dynamic_shapes, files) | keys
            else:
                keys = file_case(model, inputs) | keys
            suite = write_suite(files, keys)
        request = Request((str(suite),), Selection(), SuiteOptions(), run_options)
        results = in_process.run_silently(request, folder)
        (case,) = results.cases
        if case.outcome not in ("pass", "flaky"):  # only `retries` makes a case flaky
            raise AssertionError(in_process.describe_failure(case, results, folder))
        return case


def read_results(path: StrPath) -> Results:
    """Read the results of a finished run, given its folder or its results.json.

    Raises:
        CiError: They are missing, unfinished or damaged.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"results are named by text or a Path, and not by {path!r}.")
    with as_ci_errors():
        return results_file.read_results(Path(path))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | Iterator) else [given]
