"""Recognises which of IREE's formats a folder is in, and loads it."""

from pathlib import Path

from ci_tools.model.case import Case
from ci_tools.suites.iree_test_suites import onnx_models, ops, sharktank_models, torch_models
from ci_tools.suites.iree_test_suites.files import list_files, read_json_files
from ci_tools.suites.resolve import LoadContext
from ci_tools.util.errors import UsageError


def load_folder(top: Path, context: LoadContext) -> list[Case]:
    listing = list_files(top)
    names = {name for found in listing.values() for name in found}
    model_tests = onnx_models.find_test_files(listing)
    holds = {
        "onnx_ops": ops.FLAG_FILE in names,
        "torch_ops": ops.CASE_FILE in names,
        "onnx_models": bool(model_tests),
    }
    if len(held := [name for name in holds if holds[name]]) > 1:
        raise _mixed(top, " and ".join(held[:2]))
    if model_tests:
        return onnx_models.load(top, model_tests, context)
    if holds["onnx_ops"]:
        return ops.load_onnx_ops(top, listing, context)
    if holds["torch_ops"]:
        return ops.load_torch_ops(listing, context)
    # IREE's pytest command names the harness's folder, and the tests' in this option.
    if (given := context.options.test_file_directory) and not top.is_relative_to(given):
        top = Path(given)
        listing = list_files(top)
    files = read_json_files(listing)
    if any(map(torch_models.is_test, files)):
        if any(file.has_any("run_function", "function_run") for file in files):
            raise _mixed(top, "torch_models and sharktank_models")
        return torch_models.load(top, files, context.options)
    if any(map(sharktank_models.is_test, files)):
        return sharktank_models.load(top, files, context)
    suites = sorted(name for name in listing[str(top)] if name.endswith((".yaml", ".yml")))
    fix = f"a suite file, such as {top / suites[0]}" if suites else "a folder of one of them"
    formats = "onnx_ops, onnx_models, torch_ops, torch_models or sharktank_models"
    raise UsageError(f"{top} holds no test in the format of {formats}. Name {fix}.")


def _mixed(top: Path, formats: str) -> UsageError:
    return UsageError(f"{top} holds both {formats} tests. Name the folder of each suite.")
