"""Turns problems and the configurations to try into cases, with their MLIR written out."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.case import Benchmark, Case, SpecRequest
from ci_tools.profile.attributes import attributes_of, compilers_own, with_family
from ci_tools.profile.configuration import (
    DEFAULT_NAME,
    PREFIX,
    TileConfig,
    UnfitError,
)
from ci_tools.profile.labels import Label, label_on, left_out
from ci_tools.profile.problems import SPLIT_FLAG, Problem
from ci_tools.profile.root_op import RootOp, read_root_op
from ci_tools.profile.spec_text import matcher_text, spec_text
from ci_tools.profile.sweeps import Sweep
from ci_tools.run.build import untuned_job
from ci_tools.run.config import Config
from ci_tools.run.dispatches.inventory import configured_dispatch
from ci_tools.run.plan import plan_case
from ci_tools.suites.generators.dispatch.checked_case import case_of
from ci_tools.suites.generators.dispatch.operations import Matmul
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG, STAGES_FLAG
from ci_tools.util.errors import NothingSelectedError, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.workers import Workers

MOST_DISPATCHES = 20_000
_BATCH_SIZE = 100
_CPU_FLOPS_PER_CALL = 10**9  # enough to dwarf the cost of a call
_REBUILT = "for a CPU, this compiler drops the tiles of a convolution of one image. Try --n 2"
_NAMES_A_TILE = re.compile(r"\dx\d+_\d+x\d|tensorcore")


@dataclass(frozen=True)
class Choice:
    """Which configurations each problem gets, and what is done with them."""

    named: tuple[TileConfig, ...] = ()
    sweep: Sweep | None = None
    default: bool = True
    patterns: tuple[str, ...] = ()
    batch_size: int | None = None
    verify: bool = True
    time: bool = True


def candidate_cases(
    problems: Sequence[Problem], choice: Choice, config: Config, folder: Path
) -> list[Case]:
    """Those that are known to be impossible are skipped, with the reason. Writes nothing."""
    if not (choice.named or choice.sweep) and any(map(_NAMES_A_TILE.search, choice.patterns)):
        choice = changed(choice, sweep=Sweep("classic"))  # a name from the old profiler
    plain = [_plain_case(problem, choice, config) for problem in problems]
    config.toolchain.tool("iree-compile")
    with Workers(config.jobs) as pool:
        views = list(pool.map(lambda case: _configured(case, config), plain))
    has_stages_flag = STAGES_FLAG in config.toolchain.known_flags
    every = (
        case
        for start, view in zip(plain, views, strict=True)
        for case in _cases_of(
            start, view, read_root_op(view or "", has_stages_flag=has_stages_flag), choice, folder
        )
    )
    cases = list(itertools.islice(every, MOST_DISPATCHES + 1))
    if len(cases) > MOST_DISPATCHES:
        raise UsageError(f"that makes over {MOST_DISPATCHES:,} dispatches. Give fewer sizes.")
    return matching(list({case.id: case for case in cases}.values()), choice.patterns)


def matching(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """A pattern may match any part of a dispatch's name, and `*` in it stands for any text."""
    names = [label_on(case).name for case in cases]
    chosen = [
        case
        for case, name in zip(cases, names, strict=True)
        if not patterns or any(_matches(pattern, name) for pattern in patterns)
    ]
    if not chosen:
        hint = f"Names look like {names[-1]}; --dry-run lists them" if names else "Add a --sweep"
        raise NothingSelectedError(f"no dispatch matches {','.join(patterns) or '*'}. {hint}.")
    return chosen


def write_sources(cases: Sequence[Case], config: Config, folder: Path) -> None:
    """Each operation's MLIR, and beside it the spec of each of its configurations."""
    written = set()
    for case in (case for case in cases if not case.skips):
        label, module = label_on(case), case.modules[0]
        if (name := label.problem.name) not in written:
            source = config.resolve(module.source).path
            write_atomically(folder / name / f"{name}.mlir", source.read_bytes())
            written.add(name)
        if module.spec and module.spec.file:
            text = spec_text({label.matcher_name: label.matcher}, config.target)
            write_atomically(Path(module.spec.file), text)


def with_spec(case: Case, path: Path) -> Case:
    return replace(case, modules=(replace(case.modules[0], spec=SpecRequest(file=str(path))),))


def _matches(pattern: str, name: str) -> bool:
    position = 0
    for piece in pattern.lower().split("*"):
        if (position := name.lower().find(piece, position)) < 0:
            return False
        position += len(piece)
    return True


def _plain_case(problem: Problem, choice: Choice, config: Config) -> Case:
    """The problem's case, untuned. One binary, with its repeats, is both verified and timed."""
    operation, target = problem.operation, config.target
    enough = _BATCH_SIZE if target.is_gpu else _CPU_FLOPS_PER_CALL // operation.flops
    repeats = choice.batch_size or max(1, min(enough, _BATCH_SIZE))
    flags = [f"{SPLIT_FLAG}={problem.slices}"] if problem.slices else []
    flags += [f"{REPEAT_FLAG}={repeats}"] if choice.time else []
    case = case_of(problem.dispatch, target, flags=(*flags, *config.options.compile_flag))
    benchmark = Benchmark(batch_size=repeats, flops=operation.flops, bytes=operation.bytes)
    case = replace(case, benchmark=benchmark, format="profile")
    return Label(problem, DEFAULT_NAME).put_on(case)


def _configured(case: Case, config: Config) -> str | None:
    """The IR with the compiler's own configuration, or None where it refuses the operation."""
    plan = plan_case(case, config, compile_only=True)
    job = untuned_job(plan, config.resolve(case.modules[0].source))
    try:
        return configured_dispatch(plan, job)
    except ToolError:
        return None


def _cases_of(
    plain: Case, view: str | None, root: RootOp | None, choice: Choice, folder: Path
) -> Iterator[Case]:
    default = label_on(plain)
    if view is None:
        yield plain  # compiling it reports why, which no configuration would change
        return
    if default.problem.slices and (reason := _why_not_split(default.problem, root)):
        yield left_out(plain, reason)
        return
    if root is None or _is_rebuilt(root):
        yield from [plain] if choice.default else []
        reason = _REBUILT if root else "the compiler leaves no operation to give tiles to"
        names = [config.name for config in choice.named] + [f"{PREFIX}sweep"] * bool(choice.sweep)
        yield from (
            left_out(changed(default, tile_config=it).put_on(plain), reason) for it in names
        )
        return
    if choice.default:
        own = matcher_text(default.matcher_name, root, compilers_own(root))
        yield changed(default, matcher=own).put_on(plain)
    swept = choice.sweep.configurations(root) if choice.sweep else ()
    for config in itertools.chain(choice.named, swept):
        complete = with_family(config, root)
        label = changed(default, tile_config=complete.name)
        try:
            matcher = matcher_text(label.matcher_name, root, attributes_of(complete, root))
        except UnfitError as error:
            yield left_out(label.put_on(plain), str(error))
        else:
            path = folder / label.problem.name / f"{label.configuration}.spec.mlir"
            yield with_spec(changed(label, matcher=matcher).put_on(plain), path)


def _is_rebuilt(root: RootOp) -> bool:
    """Whether it is a one-image CPU convolution, which IREE forms again after specs apply."""
    return root.kind == "convolution" and not root.gpu and root.loops.sizes[0] == 1


def _why_not_split(problem: Problem, root: RootOp | None) -> str | None:
    """None if the kernel loops over slices of a shorter K. IREE may ignore the flag silently."""
    operation, slices = problem.operation, problem.slices
    assert isinstance(operation, Matmul) and slices
    if root is None:
        return "not proven to be split: the compiled program holds no matmul that can be read"
    depth, count = (root.loops.extent(it) for it in (root.loops.k, root.loops.batch))
    if count == slices and depth * slices == operation.k:
        return None
    cause = f", since {slices} does not divide it" if operation.k % slices else ""
    return f"not split: the compiled kernel sums over a K of {depth}{cause}"
