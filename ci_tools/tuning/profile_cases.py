"""Turns the options of `iree-ci profile` into cases: one for each problem and configuration.

A problem is an operation to try tiles on. A `Label` says which problem and configuration a case is,
in results and bundles too.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from ci_tools.mlir.root_op import RootOp, read_root_op
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.case import Benchmark, Case, Frozen, Skip, SpecRequest
from ci_tools.model.dispatches import ProfileDetails, profile_details
from ci_tools.model.results import CaseResult
from ci_tools.model.target import Target
from ci_tools.run.build import untuned_job
from ci_tools.run.config import Config
from ci_tools.run.dispatches.inventory import configured_dispatch
from ci_tools.run.plan import plan_case
from ci_tools.run.schedule import execute
from ci_tools.run.state import CaseState
from ci_tools.suites.generators.dispatch.cases import case_of
from ci_tools.suites.generators.dispatch.description import Data, Dispatch
from ci_tools.suites.generators.dispatch.element_types import least_size, parse_sizes
from ci_tools.suites.generators.dispatch.operations import OPERATIONS, AnyOperation, Matmul
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG, STAGES_FLAG
from ci_tools.tuning.candidates import Sweep, why_not_tunable
from ci_tools.tuning.spec_file import PROFILE, matcher_text, with_matchers
from ci_tools.tuning.tiles import (
    DEFAULT_NAME,
    PREFIX,
    TileConfig,
    UnfitError,
    attributes_of,
    compilers_own,
    with_family,
)
from ci_tools.util import cancel
from ci_tools.util.errors import NothingSelectedError, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.workers import Workers

MOST_PROBLEMS = 2_000
SPLIT_FLAG = "--iree-dispatch-creation-split-matmul-reduction"
_DEFAULT_SLICES = "2,4,16,18"
MOST_DISPATCHES = 20_000
_BATCH_SIZE = 100
_CPU_FLOPS_PER_CALL = 10**9  # enough to dwarf the cost of a call
_REBUILT = "for a CPU, this compiler drops the tiles of a convolution of one image. Try --n 2"
_NAMES_A_TILE = re.compile(r"\dx\d+_\d+x\d|tensorcore")


class ProblemOptions(Frozen, frozen=True):
    """The options of a `profile` subcommand that say which operations to generate."""

    command: str
    lists: dict[str, str] = {}  # the comma lists given, such as {"m": "64,128", "dtype": "f16"}
    accumulator: str | None = None
    result: str | None = None
    data: Data = "whole"
    seed: int = 0


class Problem(Frozen, frozen=True):
    dispatch: Dispatch
    slices: int | None = None  # of K, for split-k

    @property
    def operation(self) -> AnyOperation:
        return self.dispatch.operation

    @property
    def name(self) -> str:
        """Return its name, without the slices, which belong to the configuration."""
        name = self.dispatch.name
        return name.replace("matmul_", "matmul_splitk_", 1) if self.slices else name

    @property
    def command(self) -> str:
        if isinstance(self.operation, Matmul):
            return (
                "split-k" if self.slices else "batch-matmul" if self.operation.batch else "matmul"
            )
        return self.operation.op()

    @property
    def settings(self) -> dict[str, Any]:
        """Return the keys of a suite's `generate` entry that gives this problem."""
        fields = structs.asdict(self.operation)
        types = fields.pop("types")
        fields |= {"dtype": types.operand, "accumulator": types.accumulator, "result": types.result}
        fields |= {"data": self.dispatch.data, "seed": self.dispatch.seed}
        return {key: value for key, value in fields.items() if value}


def problems_of(given: ProblemOptions, target: Target) -> list[Problem]:
    """Make a problem of every combination of a subcommand's options."""
    operation = next(kind for kind in OPERATIONS.values() if given.command in kind.PROFILE)
    defaults, lists = operation.PROFILE[given.command], given.lists
    axes: list[list[dict[str, Any]]]
    if lists.keys() & defaults.sizes:
        axes = [_axis(key, lists.get(key, str(size))) for key, size in defaults.sizes.items()]
    else:
        axes = [[dict(zip(defaults.sizes, shape, strict=True)) for shape in defaults.shapes]]
    further = [key for key in operation.size_keys() if key in lists and key not in defaults.sizes]
    axes += [_axis(key, lists[key]) for key in further]
    if given.command == "split-k":
        axes.append(_axis("slices", lists.get("slices", _DEFAULT_SLICES)))
    words = [key for key in operation.word_keys() if key in lists]
    axes += [[{key: word} for word in lists[key].split(",")] for key in words]
    dtypes = (lists.get("dtype") or defaults.dtypes).split(",")
    types = [
        operation.profile_types(target, dtype, given.accumulator, given.result) for dtype in dtypes
    ]
    axes.append([{"types": chosen} for chosen in types])
    if (count := math.prod(map(len, axes))) > MOST_PROBLEMS:
        problem = f"these options make {count:,} operations, over the limit of {MOST_PROBLEMS:,}"
        raise UsageError(f"{problem}. Give fewer sizes, or larger steps.")
    problems = []
    for parts in itertools.product(*axes):
        fields = {key: value for part in parts for key, value in part.items()}
        slices = fields.pop("slices", None)
        dispatch = Dispatch(operation(**fields), data=given.data, seed=given.seed)
        problems.append(Problem(dispatch, slices))
    return list({repr(made): made for made in problems}.values())


def sizes_of(key: str, text: str) -> tuple[int, ...]:
    try:
        return parse_sizes(text, least_size(key))
    except UsageError as error:
        raise UsageError(f"--{key.replace('_', '-')}: {error}") from error


def _axis(key: str, text: str) -> list[dict[str, Any]]:
    return [{key: size} for size in sizes_of(key, text)]


@dataclass(frozen=True)
class Label:
    """Which problem and configuration a case is, and what compiling it showed."""

    problem: Problem
    tile_config: str
    matcher: str = ""  # the MLIR of a tuning spec's matcher for this configuration
    binary: str = ""  # the module's SHA-256, once it is compiled
    same_as: str = ""  # the id of an earlier case with that binary

    @property
    def configuration(self) -> str:
        slices = self.problem.slices
        return f"{self.tile_config}_slices{slices}" if slices else self.tile_config

    @property
    def name(self) -> str:
        return f"{self.problem.name}_{self.configuration}"

    @property
    def is_default(self) -> bool:
        return self.tile_config == DEFAULT_NAME

    @property
    def matcher_name(self) -> str:
        return f"match_{self.problem.name}"

    def put_on(self, case: Case) -> Case:
        """Return the case with this label in its id and its details."""
        problem = msgspec.json.encode(self.problem).decode()
        own = (self.tile_config, self.matcher, self.binary, self.same_as)
        details = ProfileDetails(self.problem.name, self.configuration, problem, *own)
        return structs.replace(case, id=f"profile/{self.name}", details=details.as_details())


def is_labelled(case: Case) -> bool:
    return bool(profile_details(case).problem)


def label_on(labelled: Case | CaseResult) -> Label:
    details = profile_details(labelled if isinstance(labelled, Case) else labelled.case)
    problem = msgspec.json.decode(details.problem, type=Problem)
    return Label(problem, details.tile_config, details.matcher, details.binary, details.same_as)


def left_out(case: Case, reason: str) -> Case:
    return structs.replace(case, skips=(Skip(reason),))


def by_operation(results: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = {}
    for result in results:
        groups.setdefault(label_on(result).problem.name, []).append(result)
    return groups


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
    """Make the cases, and write no file. One known to be impossible is skipped, with the reason."""
    if not (choice.named or choice.sweep) and any(map(_NAMES_A_TILE.search, choice.patterns)):
        choice = replace(choice, sweep=Sweep("classic"))  # a name from the old profiler
    plain = [_plain_case(problem, choice, config) for problem in problems]
    config.toolchain.tool("iree-compile")
    with Workers(config.jobs) as pool:
        views = list(pool.map(lambda case: _configured(case, config), plain))
    every = (
        case
        for start, view in zip(plain, views, strict=True)
        for case in _cases_of(start, view, choice, config, folder)
    )
    cases = list(itertools.islice(every, MOST_DISPATCHES + 1))
    if len(cases) > MOST_DISPATCHES:
        raise UsageError(f"that makes over {MOST_DISPATCHES:,} dispatches. Give fewer sizes.")
    return matching(list({case.id: case for case in cases}.values()), choice.patterns)


def matching(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """Select the cases whose name holds one of the patterns, in which `*` stands for any text."""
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
    """Write each operation's MLIR, and beside it the spec of each of its configurations."""
    written = set()
    for case in (case for case in cases if not case.skips):
        label, module = label_on(case), case.modules[0]
        if (name := label.problem.name) not in written:
            source = config.resolve(module.source).path
            write_atomically(folder / name / f"{name}.mlir", source.read_bytes())
            written.add(name)
        if module.spec and module.spec.file:
            text = with_matchers(None, {label.matcher_name: label.matcher}, config.target, PROFILE)
            write_atomically(Path(module.spec.file), text)


def with_spec(case: Case, path: Path) -> Case:
    module = structs.replace(case.modules[0], spec=SpecRequest(file=str(path)))
    return structs.replace(case, modules=(module,))


def _matches(pattern: str, name: str) -> bool:
    position = 0
    for piece in pattern.lower().split("*"):
        if (position := name.lower().find(piece, position)) < 0:
            return False
        position += len(piece)
    return True


def _plain_case(problem: Problem, choice: Choice, config: Config) -> Case:
    """Make the untuned case. One binary, with its repeats, is both verified and timed."""
    operation, target = problem.operation, config.target
    enough = _BATCH_SIZE if target.is_gpu else _CPU_FLOPS_PER_CALL // operation.flops
    repeats = choice.batch_size or max(1, min(enough, _BATCH_SIZE))
    flags = [f"{SPLIT_FLAG}={problem.slices}"] if problem.slices else []
    if choice.time:
        flags.append(f"{REPEAT_FLAG}={repeats}")
    case = case_of(problem.dispatch, target, flags=(*flags, *config.options.compile_flag))
    benchmark = Benchmark(batch_size=repeats, flops=operation.flops, bytes=operation.bytes)
    case = structs.replace(case, benchmark=benchmark, format="profile")
    return Label(problem, DEFAULT_NAME).put_on(case)


def _configured(case: Case, config: Config) -> str | None:
    """Return the IR with the compiler's own configuration, or None where it refuses the op."""
    plan = plan_case(case, config, compile_only=True)
    job = untuned_job(plan, config.resolve(case.modules[0].source))
    try:
        return configured_dispatch(plan, job)
    except ToolError:
        return None


def _cases_of(
    plain: Case, view: str | None, choice: Choice, config: Config, folder: Path
) -> Iterator[Case]:
    default = label_on(plain)
    if view is None:
        yield plain  # compiling it reports why, which no configuration would change
        return
    root = None
    with suppress(UnreadableError):
        root = read_root_op(view, has_stages_flag=STAGES_FLAG in config.toolchain.known_flags)
    if default.problem.slices and (reason := _why_not_split(default.problem, root)):
        yield left_out(plain, reason)
        return
    reason = why_not_tunable(config.target)
    if reason or root is None or _is_rebuilt(root):
        if choice.default:
            yield plain
        if not reason:
            reason = _REBUILT if root else "the compiler leaves no operation to give tiles to"
        names = [tiles.name for tiles in choice.named]
        if choice.sweep:
            names.append(f"{PREFIX}sweep")
        for name in names:
            yield left_out(replace(default, tile_config=name).put_on(plain), reason)
        return
    if choice.default:
        own = matcher_text(default.matcher_name, root, compilers_own(root))
        yield replace(default, matcher=own).put_on(plain)
    swept = choice.sweep.configurations(root) if choice.sweep else ()
    for tiles in itertools.chain(choice.named, swept):
        complete = with_family(tiles, root)
        label = replace(default, tile_config=complete.name)
        try:
            matcher = matcher_text(label.matcher_name, root, attributes_of(complete, root))
        except UnfitError as error:
            yield left_out(label.put_on(plain), str(error))
        else:
            path = folder / label.problem.name / f"{label.configuration}.spec.mlir"
            yield with_spec(replace(label, matcher=matcher).put_on(plain), path)


def _is_rebuilt(root: RootOp) -> bool:
    """Tell whether it is a one-image CPU convolution, which IREE forms again after specs."""
    return root.kind == "convolution" and not root.gpu and root.loops.sizes[0] == 1


def _why_not_split(problem: Problem, root: RootOp | None) -> str | None:
    """Explain why the kernel does not loop over slices of K. IREE may silently ignore the flag."""
    operation, slices = problem.operation, problem.slices
    assert isinstance(operation, Matmul) and slices
    if root is None:
        return "not proven to be split: the compiled program holds no matmul that can be read"
    depth, count = (root.loops.extent(part) for part in (root.loops.k, root.loops.batch))
    if count == slices and depth * slices == operation.k:
        return None
    cause = f", since {slices} does not divide it" if operation.k % slices else ""
    return f"not split: the compiled kernel sums over a K of {depth}{cause}"


def compile_all(cases: Sequence[Case], config: Config) -> list[CaseState]:
    states = execute([plan_case(case, config, compile_only=True) for case in cases])
    cancel.check()
    return states
