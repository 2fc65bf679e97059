"""The `iree-ci profile` command."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from ci_tools.cli import options
from ci_tools.cli.base import Group
from ci_tools.util.errors import suggest

Option = Callable[[Any], Any]


class _Axis(click.Option):
    """An option that takes a list, each of whose values makes a problem of its own."""


def _sizes(name: str, about: str, *other_names: str) -> Option:
    key = name.replace("-", "_")
    return click.option(f"--{name}", *other_names, key, cls=_Axis, metavar="SIZES", help=about)


def _words(name: str, about: str, *choices: str, **aliases: str) -> Option:
    """Declare an option that takes a comma list of choices, of which the first is the default."""

    def parse(_context: click.Context, _option: click.Parameter, text: str) -> str:
        words = [aliases.get(word, word) for word in text.lower().replace(" ", "").split(",")]
        for word in words:
            if word not in choices:
                raise click.BadParameter(f"{word!r} is unknown. {suggest(word, choices)}")
        return ",".join(words)

    shown = f"{about}: {', '.join(choices)}. Default: {choices[0]}."
    return click.option(
        f"--{name}", cls=_Axis, default=choices[0], callback=parse, metavar="LIST", help=shown
    )


def _layout(name: str, operand: str) -> Option:
    return _words(name, f"{operand} by rows or by columns", "t", "n", row="t", col="n", column="n")


def _types(default: str, accumulator: str | None) -> Option:
    summing = click.option("--accumulator", "--acc", metavar="TYPE", help=accumulator)
    return options.group(
        click.option(
            "--dtype",
            cls=_Axis,
            metavar="LIST",
            help=f"f32, f16, bf16, fp8 or i8. Default: {default}.",
        ),
        *([summing] if accumulator else []),
        click.option("--result", metavar="TYPE", help="The result's type, where it should differ."),
        click.option(
            "--data",
            type=click.Choice(["whole", "real"], case_sensitive=False),
            default="whole",
            help="Whole numbers, checked exactly (the default); or reals, checked within a bound.",
        ),
        click.option(
            "--seed", type=click.IntRange(0), default=0, help="The seed of the random data."
        ),
    )


_matmul = options.group(
    _sizes("m", "Rows of the result.", "--problem-m"),
    _sizes("n", "Columns of the result.", "--problem-n"),
    _sizes("k", "The length of each sum.", "--problem-k"),
    _layout("lhs-layout", "The left operand"),
    _layout("rhs-layout", "The right operand"),
    _types(
        "f16,f32",
        "The type of the sums. Default: f16 for f16 (but not on MFMA), i32 for i8, else f32.",
    ),
)
_building = options.group(
    options.repeatable(
        "--tile-config",
        metavar="NAME",
        help="Try this configuration, such as 128x256_64x2_sg2x4. Repeatable.",
    ),
    click.option(
        "--sweep",
        type=click.Choice(["quick", "wide", "classic"], case_sensitive=False),
        is_flag=False,
        flag_value="quick",
        help="Try dozens of configurations (quick, if bare), hundreds, or the old profiler's.",
    ),
    *(_sizes(f"tile-{axis}", f"Sweep these tile sizes along {axis.upper()}.") for axis in "mnk"),
    _sizes("stages", "Sweep these numbers of prefetch stages."),
    click.option(
        "--default-config/--no-default-config",
        default=True,
        help="Whether to include the compiler's own choice. Default: yes.",
    ),
    click.option(
        "--batch-size",
        type=click.IntRange(1, 10_000),
        metavar="N",
        help="Dispatches per call, which hide its overhead. Default: 100, or fewer on a CPU.",
    ),
    options.flag("--generate-only", help="Stop after writing the MLIR into OUT/generated."),
    options.compile_only,
    options.out_file("--bundle-out", help="Compile into a bundle, and stop."),
    options.compile_flag,
)
_measuring = options.group(
    options.bundle,
    click.option(
        "--dispatches", default="", metavar="PATTERNS", help="Parts of names, with * for any text."
    ),
    options.flag("--dry-run", help="Only list the dispatches."),
    click.option(
        "--verification-enabled", type=click.BOOL, default=True, help="false times unverified."
    ),
    click.option("--profiling-enabled", type=click.BOOL, default=True, help="false only verifies."),
    options.samples(
        "--benchmark-repetitions",
        help="Rounds of timing. Default: 5 to 16, but 1 for the slower ones of a sweep.",
    ),
    options.out_file("--output", help="Write a CSV file."),
    options.flag(
        "--append",
        help="Add rows to that file, keeping its columns, separator and encoding.",
    ),
    click.option("--tags", default="", metavar="KEY:VALUE,...", help="Columns to lead each row."),
    click.option(
        "--emit-spec",
        is_flag=False,
        flag_value="",
        metavar="[DIR]",
        help="Write the winners as a tuning spec, with a suite that uses it. Default: into --out. "
        "With no --tile-config, it implies --sweep.",
    ),
    click.option("--family", default="profile", metavar="NAME", help="The family of that spec."),
    options.sku,
    options.toolchain,
    options.network,
    options.jobs,
    options.timeout,
    options.out,
    options.as_json,
)


@click.group("profile", cls=Group, section="Tune", invoke_without_command=True)
@_measuring
@click.pass_context
def command(context: click.Context, /, **given: Any) -> int:
    """Generate dispatches, verify them, time them across tile configurations, and keep the best.

    Name an operation, or give --bundle. SIZES are lists and ranges, such as 768,512:1024:128,
    whose end is left out.

    \b
    Examples:
      iree-ci profile matmul --m 3456 --n 1024 --k 2048 --dtype f16 --sweep --emit-spec specs
      iree-ci profile --bundle sweep.bundle --output times.csv
    """
    if context.invoked_subcommand:
        return 0
    if not given["bundle"]:
        raise click.UsageError(f"name an operation ({', '.join(command.commands)}), or a --bundle.")
    return _profile(None, given)


def _profile(operation: str | None, given: dict[str, Any]) -> int:
    from ci_tools.cli.request import request_from, take_struct
    from ci_tools.tuning.profile import ProfileRequest, profile
    from ci_tools.tuning.profile_cases import ProblemOptions

    context = click.get_current_context()
    typed = {
        name for name in given if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    shared = {parameter.name for parameter in command.params}
    if given["bundle"] and (idle := sorted(typed - shared)):
        flag = f"--{idle[0].replace('_', '-')}"
        raise click.UsageError(f"a bundle is already compiled. Drop {flag}, and use --dispatches.")
    names = [option.name for option in context.command.params if isinstance(option, _Axis)]
    lists = {name: text for name, text in given.items() if name in names and text is not None}
    problems = None
    if operation:
        problems = take_struct(ProblemOptions, given, command=operation, lists=lists)
    asked = take_struct(ProfileRequest, given, problems=problems)
    return profile(asked, request_from({name: given[name] for name in given if name not in names}))


@command.command()
@options.group(_matmul, _building, _measuring)
def matmul(**given: Any) -> int:
    """Profile matmuls of MxK by KxN. A size that is left out is 256.

    With no size: 128x128x256, 256x512x128, 1024x512x2048, 2560x2560x2560, 3456x1024x2048 and
    256x256x256. Sums of f16 on gfx9 are f32, as IREE cannot compile f16 ones there, and the name
    then ends in _acc_f32.

    \b
    Example:
      iree-ci profile matmul --m 768,512:1024:128 --n 1024 --k 2048 --dtype f16 --output times.csv
    """
    return _profile("matmul", given)


@command.command("batch-matmul")
@_sizes("batch", "How many matmuls.", "--batch-count", "--b")
@options.group(_matmul, _building, _measuring)
def batch_matmul(**given: Any) -> int:
    """Profile matmuls of BxMxK by BxKxN. With no size, 16x512x64x512.

    \b
    Example:
      iree-ci profile batch-matmul --batch 16 --m 512 --n 64 --k 512 --dtype bf16 --sweep
    """
    return _profile("batch-matmul", given)


@command.command("split-k")
@_sizes("slices", "How many parts K is cut into. Default: 2,4,16,18.", "--split-k-slices")
@options.group(_matmul, _building, _measuring)
def split_k(**given: Any) -> int:
    """Profile matmuls whose sums are cut into slices. With no size, 128x128x12288.

    One that the compiler did not split is listed with the reason, and is not timed.

    \b
    Example:
      iree-ci profile split-k --m 128 --n 128 --k 12288 --slices 2,4,16
    """
    return _profile("split-k", given)


@command.command()
@options.group(
    _sizes("n", "Images. Default: 1.", "--batch"),
    _sizes("h", "Their height. Default: 32.", "--height"),
    _sizes("w", "Their width. Default: 32.", "--width"),
    _sizes("c", "Their channels. Default: 64.", "--channels"),
    _sizes("f", "Filters. Default: 64.", "--filters"),
    _sizes("kh", "The filters' height. Default: 3."),
    _sizes("kw", "The filters' width. Default: 3."),
    _sizes("stride", "The step between windows. Default: 1."),
    _sizes("dilation", "The step within a window. Default: 1."),
    _sizes("padding", "Zeros on each side. Default: 0."),
    _words("layout", "The axes of images and filters", "nhwc_hwcf", "nhwc_fhwc", "nchw_fchw"),
    _types("f16", "The type of the sums. Default: i32 for i8, else f32."),
    _building,
    _measuring,
)
def conv(**given: Any) -> int:
    """Profile 2D convolutions. With no size, two of SDXL's.

    \b
    Example:
      iree-ci profile conv --n 2 --h 34 --w 34 --c 640 --f 640 --dtype i8 --sweep
    """
    return _profile("conv", given)


@command.command()
@options.group(
    _sizes("batch", "Batches; times heads, unless --heads is given. Default: 1."),
    _sizes("heads", "Heads on an axis of their own, as PyTorch's models have them."),
    _sizes("queries", "Rows of Q. Default: 1024.", "--m"),
    _sizes("keys", "Rows of K and V. Default: 1024.", "--n"),
    _sizes("head", "The size of a head. Default: 64.", "--k"),
    _words("mask", "The mask", "none", "causal", "boolean", "additive"),
    _layout("value-layout", "V"),
    _types("f16", None),
    _building,
    _measuring,
)
def attention(**given: Any) -> int:
    """Profile scaled dot-product attention, summed in f32. With no size, the four of SDXL.

    \b
    Example:
      iree-ci profile attention --batch 40 --queries 1024 --keys 1024,64 --head 64 --sweep
    """
    return _profile("attention", given)
