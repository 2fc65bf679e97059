"""onnx_ops: a folder per case, with its MLIR and a file of iree-run-module flags."""

from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import Case, LocalFile, Location
from ci_tools.suites.context import LoadContext
from ci_tools.suites.iree_test_suites.config import configs
from ci_tools.suites.iree_test_suites.files import Listing
from ci_tools.util.errors import BadFileError

FLAG_FILE = "run_module_io_flags.txt"


def load(top: Path, listing: Listing, context: LoadContext) -> list[Case]:
    prefix = len(str(_root_of(top, listing)).rstrip("/")) + 1
    folders = [folder for folder, names in listing.items() if FLAG_FILE in names]
    cases = []
    for config in configs(context):
        for text in folders:
            folder, name = Path(text), text[prefix:]
            source = _source(text, listing[text])
            flags = config.run_flags(folder)
            flags.add_file(folder / FLAG_FILE)
            case = flags.case(
                name + config.suffix, (config.module(source, folder),)
            ).judged_by_default()
            origin = Location(f"{text}/{FLAG_FILE}")
            expectations = config.expectations(name, "compare")
            cases.append(replace(case, format="onnx_ops", origin=origin, **expectations))
    return cases


def _root_of(top: Path, listing: Listing) -> Path:
    """The folder that ids start from. Configs list ids, so a subfolder must keep them."""
    start = top.parent if FLAG_FILE in listing[str(top)] else top
    for folder in (start, *start.parents):
        is_above_cases = top.is_relative_to(folder / "onnx") and (folder / "onnx/node").is_dir()
        if folder.name == "onnx_ops" or is_above_cases or any(folder.glob("configs/onnx_ops*")):
            return folder
        if folder == top and any((top / name).is_dir() for name in ("configs", "onnx")):
            return top
    return start


def _source(folder: str, names: list[str]) -> LocalFile:
    sources = [name for name in names if ".mlir" in name and not name.endswith("~")]
    if len(sources) != 1:
        found = ", ".join(sources) or "none"
        raise BadFileError(folder, None, f"a case needs one .mlir file, and has {found}. Keep one.")
    return LocalFile(f"{folder}/{sources[0]}")
