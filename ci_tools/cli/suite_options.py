"""Options that say how suites are read, those of IREE's own harnesses among them."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ci_tools.cli import options
from ci_tools.cli.base import Fetching, OfIreeHarnesses
from ci_tools.util.errors import UsageError
from ci_tools.util.shipped import built_in_suites

_FOR_FOLDERS = (
    "config",
    "test_file_directory",
    "module_directory",
    "external_file_directory",
    "backend",
    "rocm_chip",
)
_ROCPROF_NOTE = (
    "warning: --benchmark-with-rocprofv3 has no effect. Whole calls are timed, so goldens that are"
    " kernel times will be too low. `iree-ci accept` records new ones."
)

job_summary_path = options.out_folder(
    "--job-summary-path",
    cls=OfIreeHarnesses,
    type=options.NEW_FOLDER,
    envvar="JOB_SUMMARY_PATH",
    show_envvar=True,
    help="Also write job_summary.md and job_summary.json, as IREE's harnesses do.",
)


_declared = options.group(
    options.unchecked_file(
        "--pins",
        cls=Fetching,
        help="The file of pinned hashes. Default: the one beside each suite.",
    ),
    options.repeatable(
        "--config",
        "--config-files",
        "--test-config-file",
        "config",
        cls=OfIreeHarnesses,
        type=options.FILE,
        metavar="FILE...",
        help="onnx_ops, onnx_models, torch_ops: run each case with each. "
        "Default: $IREE_TEST_CONFIG_FILES.",
    ),
    options.folder(
        "--test-file-directory",
        cls=OfIreeHarnesses,
        help="torch_models, sharktank_models: where the tests are.",
    ),
    options.folder(
        "--module-directory",
        cls=OfIreeHarnesses,
        help="torch_models: where module references start.",
    ),
    options.folder(
        "--external-file-directory",
        cls=OfIreeHarnesses,
        help="Where the specs and pipelines that tests name are.",
    ),
    click.option(
        "--backend",
        cls=OfIreeHarnesses,
        metavar="cpu|rocm",
        help="sharktank_models: only files with this in their name. Default: $BACKEND.",
    ),
    click.option(
        "--rocm-chip",
        cls=OfIreeHarnesses,
        metavar="GFX",
        help="sharktank_models: the target of rocm files. Default: $ROCM_CHIP, or the SKU's.",
    ),
    options.flag("--ignore-xfails", cls=OfIreeHarnesses, help="Expect no failures."),
    options.flag("--skip-all-runs", cls=OfIreeHarnesses, help="Make every case compile-only."),
    # Accepted so that an old command line works. The cache does the job of the first two.
    click.option("--artifact-directory", hidden=True, expose_value=False),
    options.flag("--cache-modules", hidden=True, expose_value=False),
    options.flag("--benchmark-with-rocprofv3", "rocprof", cls=OfIreeHarnesses, hidden=True),
)


def suite_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add these options to a command, with their defaults read from environment variables."""

    @functools.wraps(command)
    def with_defaults(rocprof: bool, **given: Any) -> Any:
        if rocprof:
            click.echo(_ROCPROF_NOTE, err=True)
        _sort_arguments(given)
        if any(map(_is_folder, given["suites"])):
            _read_variables(given)
        elif not given.get("bundle"):
            _refuse_folder_options()
        return command(**given)

    return _declared(with_defaults)


def _sort_arguments(given: dict[str, Any]) -> None:
    """Move b of `--config-files a b` to the configs, since Click takes it for a suite."""
    suites = given["suites"]
    more = [name for name in suites if given["config"] and name.endswith((".json", ".json5"))]
    given["config"] += tuple(_config_file(name, "--config-files") for name in more)
    tests = given["test_file_directory"]
    given["suites"] = tuple(name for name in suites if name not in more) or (
        (tests,) if tests else ()
    )
    if given["config"] and not given["suites"] and not given.get("bundle"):
        raise UsageError("--config needs a folder of onnx_ops, onnx_models or torch_ops. Name one.")


def _is_folder(suite: str) -> bool:
    return os.path.isdir(suite) and suite not in built_in_suites()  # noqa: PTH112 (Path raises on a long name)


def _refuse_folder_options() -> None:
    """Refuse a typed option that only IREE's formats use, since no such folder is named."""
    context = click.get_current_context()
    for name in _FOR_FOLDERS:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            problem = f"--{name.replace('_', '-')} is for a folder in one of IREE's formats"
            raise UsageError(f"{problem}. Name one, or drop the option.")


def _read_variables(given: dict[str, Any]) -> None:
    """Read the variables of IREE's harnesses. Names like SKU are common, so only folders do."""
    from ci_tools.toolchain.backends.registry import target_named

    def variable(name: str) -> str:
        return os.environ.get(name, "").strip()

    for origin in ("IREE_TEST_CONFIG_FILES", "IREE_TEST_CONFIG_FILE"):  # the second: onnx_models
        names = filter(None, map(str.strip, variable(origin).split(";")))
        given["config"] = given["config"] or tuple(_config_file(name, origin) for name in names)
    backend = (given["backend"] or variable("BACKEND")).lower()
    given["backend"] = "rocm" if backend == "hip" else backend or None
    chip = (given["rocm_chip"] or variable("ROCM_CHIP")).lower()
    given["rocm_chip"] = None if chip in ("", "none") else chip
    is_default = click.get_current_context().get_parameter_source("sku") is ParameterSource.DEFAULT
    if is_default and variable("SKU"):
        try:
            given["sku"] = target_named(variable("SKU")).sku
        except UsageError as error:
            raise UsageError(f"the variable SKU: {error}") from None


def _config_file(name: str, origin: str) -> str:
    if not (path := Path(name)).is_file():
        raise UsageError(f"{origin} names {name!r}, which is not a file. Check the path.")
    return str(path.resolve())
