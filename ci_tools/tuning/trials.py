"""Groups a case's dispatches by root op, and gets a module for each candidate that is tried.

Modules come from the compiler, through the very matcher that would be shipped. On a machine that
has the GPU and no compiler, they come from a bundle.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple, Protocol

import msgspec

from ci_tools.mlir.dispatch_programs import program_alone, trial_program
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.root_op import RootOp, read_reductions, read_root_op
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.case import Case, Frozen
from ci_tools.model.dispatches import estimated_work
from ci_tools.model.results import Sample
from ci_tools.run.bundle_format import Bundle
from ci_tools.run.bundling import write_bundle
from ci_tools.run.dispatches.inventory import Inventory, configured_dispatch, on_every_core
from ci_tools.run.plan import Plan
from ci_tools.run.spec_proof import Spec, stored_spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompileJob, ModuleFacts
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG, STAGES_FLAG
from ci_tools.tuning.candidates import Candidate
from ci_tools.tuning.spec_file import TUNE, matcher_text, with_matchers
from ci_tools.util.documents.text import decode_stored
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import key_of

# The estimated work that one call should hold, so that the call itself costs little.
_WORK_ON_CPU, _WORK_ON_GPU = 10**8, 10**11
_MOST_REPEATS = 8
# A candidate may take this long to compile, or this many times as long as the default.
_COMPILE_SECONDS, _COMPILE_FACTOR = 12.0, 10
_BUNDLE_FORMAT = 1
_BUNDLE_INDEX = "tune/candidates.json"


@dataclass(frozen=True)
class Rejection:
    """Why a candidate is out. Reports count rejections by their kind."""

    kind: str
    detail: str = ""
    is_wrong: bool = False  # whether its results were

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


@dataclass
class Trial:
    """What is known of one candidate for one root op. Times are per call, by dispatch key."""

    candidate: Candidate | None  # None for the configuration that the case has now
    modules: dict[str, Artifact] = field(default_factory=dict)
    brief_ms: dict[str, float] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)  # in turns with its rival
    rejected: Rejection | None = None
    is_verified: bool = False  # on each dispatch of its group

    @property
    def name(self) -> str:
        return self.candidate.name if self.candidate else "the default"


@dataclass
class RootOpGroup:
    """The dispatches that share a root op, and so a matcher, with the costliest first."""

    op: RootOp
    dispatches: list[DistinctDispatch]
    candidates: list[Candidate] = field(default_factory=list)
    start: Trial = field(default_factory=lambda: Trial(None))
    trials: dict[str, Trial] = field(default_factory=dict)  # by candidate, in the order tried
    winner: Trial | None = None
    dropped: str = ""  # why its winner is not in the spec after all

    @property
    def lead(self) -> DistinctDispatch:
        """Return the dispatch on which candidates are compared."""
        return self.dispatches[0]

    @property
    def matcher_name(self) -> str:
        op = self.op
        sizes = "x".join(
            "D" if loop in op.loops.dynamic else str(size)
            for loop, size in enumerate(op.loops.sizes)
        )
        return f"match_{op.kind}_{sizes}_{op.dtypes[0]}_{_signature(op)[:6]}"

    def matcher(self, candidate: Candidate) -> str:
        return matcher_text(self.matcher_name, self.op, candidate.attributes)

    @property
    def ranked(self) -> list[Trial]:
        """List the timed trials that are still in, with the fastest first."""
        key = self.lead.record.key
        timed = (trial for trial in self.trials.values() if key in trial.brief_ms)
        return sorted((trial for trial in timed if not trial.rejected), key=self.relative_time)

    @property
    def best_verified(self) -> Trial | None:
        return next((trial for trial in self.ranked if trial.is_verified), None)

    def relative_time(self, trial: Trial) -> float:
        """Return the trial's brief time as a share of the present configuration's."""
        key = self.lead.record.key
        return trial.brief_ms[key] / self.start.brief_ms[key]

    @property
    def least_relative_time(self) -> float:
        return min([1.0, *map(self.relative_time, self.ranked[:1])])

    def call_ms(self, trial: Trial, dispatch: DistinctDispatch) -> float:
        """Return the best figure for a call of the dispatch, scaled from the lead's if need be."""
        key = dispatch.record.key
        if samples := trial.samples.get(key):
            return median(sample.fastest_ms for sample in samples)
        return trial.brief_ms.get(key) or self.start.brief_ms[key] * self.relative_time(trial)

    def total_ms(self, trial: Trial) -> float:
        """Return what its dispatches would take in one run of the case."""
        return sum(
            self.call_ms(trial, dispatch) * dispatch.record.calls for dispatch in self.dispatches
        )

    def cost_of(self, dispatch: DistinctDispatch) -> float:
        """Return its milliseconds in one run of the case, or its work if nothing is timed."""
        record = dispatch.record
        return self.start.brief_ms.get(record.key, estimated_work(record)) * record.calls

    @property
    def cost(self) -> float:
        return sum(map(self.cost_of, self.dispatches))


class Task(NamedTuple):
    """A trial on one dispatch of its group: the unit that is compiled, timed and verified."""

    group: RootOpGroup
    trial: Trial
    dispatch: DistinctDispatch

    @property
    def key(self) -> str:
        return self.dispatch.record.key


def tasks_of(group: RootOpGroup, trial: Trial) -> list[Task]:
    return [Task(group, trial, dispatch) for dispatch in group.dispatches]


def group_by_root_op(
    roots: Sequence[tuple[DistinctDispatch, Sequence[RootOp]]],
) -> list[RootOpGroup]:
    """Group the dispatches that one matcher would configure.

    An op that some dispatch has beside another is left out, as its matcher would fire there too.
    """
    groups: dict[str, RootOpGroup] = {}
    shared = {_signature(op) for _, ops in roots if len(ops) > 1 for op in ops}
    for dispatch, ops in roots:
        if ops and (signature := _signature(ops[0])) not in shared:
            groups.setdefault(signature, RootOpGroup(ops[0], [])).dispatches.append(dispatch)
    return list(groups.values())


def costliest(groups: Sequence[RootOpGroup], top: int) -> list[RootOpGroup]:
    """Return the groups of the `top` costliest dispatches."""
    costs = []
    for index, group in enumerate(groups):
        group.dispatches.sort(key=group.cost_of, reverse=True)
        costs += [(group.cost_of(dispatch), index) for dispatch in group.dispatches]
    chosen = {index for _, index in sorted(costs, reverse=True)[:top]}
    return sorted((groups[index] for index in sorted(chosen)), key=lambda group: -group.cost)


def _signature(op: RootOp) -> str:
    """Hash all that a matcher looks at."""
    return key_of(op.name, op.operands, op.loops.k if op.kind == "reduction" else op.maps)


class ModuleSource(Protocol):
    def module(self, task: Task) -> Artifact | Rejection:
        """Return the dispatch's `trial_program`, compiled with the trial's candidate."""


def get_modules(plan: Plan, source: ModuleSource, tasks: Sequence[Task], doing: str) -> None:
    """Give each trial its module for that dispatch, or the reason why it is out."""

    def get(task: Task) -> None:
        if task.trial.rejected or task.key in task.trial.modules:
            return
        if isinstance(module := source.module(task), Rejection):
            task.trial.rejected = module
        else:
            task.trial.modules[task.key] = module

    on_every_core(plan, doing, get, tasks)


def repeats_of(plan: Plan, dispatch: DistinctDispatch) -> int:
    """Return the launches in one call. Repeating would change the results of one that is tied."""
    if any(tie is not None for tie in dispatch.site.tied):
        return 1
    enough = _WORK_ON_GPU if plan.target.is_gpu else _WORK_ON_CPU
    return max(1, min(_MOST_REPEATS, enough // max(estimated_work(dispatch.record), 1)))


class CandidateCompiler(ModuleSource):
    """Compiles a case's dispatches alone."""

    def __init__(self, inventory: Inventory) -> None:
        self._plan = replace(inventory.plan, crowded=True)
        self._inventory = replace(inventory, plan=self._plan)
        self._at_start: dict[str, ModuleFacts] = {}  # by dispatch key

    def root_ops(self, dispatch: DistinctDispatch, spec: Spec | None = None) -> list[RootOp]:
        """Read the root ops, with the compiler's own configuration or the one that `spec` gives.

        Only reductions come several to a dispatch, as in a softmax.
        """
        plan, shape = self._plan, dispatch.record.shape.split("x")
        try:
            job = self._job_alone(dispatch)
            configured = configured_dispatch(plan, spec.applied_to(job) if spec else job)
            if dispatch.record.op in ("reduction", "softmax"):
                return read_reductions(configured)
            op = read_root_op(
                configured,
                has_stages_flag=STAGES_FLAG in plan.config.toolchain.known_flags,
                real_sizes=[int(size) for size in shape if size.isdecimal()],
            )
        except (ToolError, UnreadableError):
            return []
        return [op] if op else []

    def matchers_fired(self, dispatch: DistinctDispatch, spec: Spec) -> list[str]:
        """List the matchers that fire on the dispatch. A spec that fails raises ToolError."""
        plan = self._plan
        counts = spec.prove(self._job_alone(dispatch), plan.compiler, Budget(plan.timeout))
        return [name for name, count in counts.items() if count]

    def module(self, task: Task) -> Artifact | Rejection:
        group, trial, dispatch = task
        plan, before = self._plan, self._at_start.get(task.key, ModuleFacts())
        flag, seconds = f"{REPEAT_FLAG}={repeats_of(plan, dispatch)}", plan.timeout
        cache, index = plan.config.cache, dispatch.module_index
        try:
            if trial.candidate:
                matchers = {group.matcher_name: group.matcher(trial.candidate)}
                spec = stored_spec(cache, with_matchers(None, matchers, plan.target, TUNE))
                job = self._inventory.untuned_job(trial_program(dispatch), index, flag)
                job = Spec(spec.path, cache).applied_to(job)
                seconds = min(seconds, max(_COMPILE_SECONDS, _COMPILE_FACTOR * before.seconds))
            else:
                job = self._inventory.job(trial_program(dispatch), index, flag)
            compiled = plan.compiler.compile(job, Budget(seconds))
        except (ToolError, UnreadableError) as error:
            return Rejection("does not compile", str(error)[:300])
        if trial.candidate is None:
            self._at_start[task.key] = compiled.facts
        elif (spills := _spills(compiled.facts)) > _spills(before):
            return Rejection("spills", f"{spills} registers")
        return compiled.artifact

    def _job_alone(self, dispatch: DistinctDispatch) -> CompileJob:
        return self._inventory.untuned_job(program_alone(dispatch), dispatch.module_index)


def _spills(facts: ModuleFacts) -> int:
    return sum(kernel.spills for kernel in facts.kernels)


class _StoredGroup(Frozen, frozen=True):
    op: RootOp
    keys: tuple[str, ...]
    candidates: tuple[Candidate, ...]


class _StoredIndex(Frozen, frozen=True, rename={"groups": "subjects"}):
    format: int
    groups: tuple[_StoredGroup, ...]
    spec: str | None = None  # the text of the one that the case was compiled with


class BundledCandidates(ModuleSource):
    """Reads the candidates that `write_candidates` put into a case's bundle."""

    def __init__(self, bundle: Bundle) -> None:
        if _BUNDLE_INDEX not in bundle.index.local_files:
            fix = "Make it with `iree-ci tune --compile-only --write-bundle`"
            raise BadFileError(bundle.path, None, f"it holds no candidates. {fix}.")
        self._bundle = bundle
        stored = self._file(_BUNDLE_INDEX).path.read_bytes()
        self._index = decode_stored(stored, bundle.path, _StoredIndex, "bundle", _BUNDLE_FORMAT)
        self.spec = self._index.spec

    def groups(self, inventory: Inventory) -> list[RootOpGroup]:
        by_key = {dispatch.record.key: dispatch for dispatch in inventory.dispatches}
        if any(key not in by_key for group in self._index.groups for key in group.keys):
            problem = "its candidates are for other dispatches than its case has"
            raise BadFileError(self._bundle.path, None, f"{problem}. Make it again.")
        return [
            RootOpGroup(group.op, [by_key[key] for key in group.keys], list(group.candidates))
            for group in self._index.groups
        ]

    def module(self, task: Task) -> Artifact | Rejection:
        if (path := _path_in_bundle(task.trial, task.key)) not in self._bundle.index.local_files:
            return Rejection("is not in the bundle")
        return self._file(path)

    def _file(self, path: str) -> Artifact:
        return self._bundle.artifact(self._bundle.index.local_files[path])


def write_candidates(
    path: Path, case: Case, plan: Plan, groups: Sequence[RootOpGroup], spec: str | None
) -> int:
    """Bundle the candidates that compiled for each dispatch of their group, and count them."""
    files: dict[str, Artifact] = {}
    stored = []
    for group in groups:
        if group.start.rejected:
            continue
        keys = tuple(dispatch.record.key for dispatch in group.dispatches)
        kept = [trial for trial in group.trials.values() if not trial.rejected]
        kept = [trial for trial in kept if trial.modules.keys() >= set(keys)]
        for trial in (group.start, *kept):
            files |= {_path_in_bundle(trial, key): module for key, module in trial.modules.items()}
        candidates = tuple(trial.candidate for trial in kept if trial.candidate)
        stored.append(_StoredGroup(group.op, keys, candidates))
    cache = plan.config.cache
    with cache.scratch() as folder:
        index = folder / "candidates.json"
        index.write_bytes(msgspec.json.encode(_StoredIndex(_BUNDLE_FORMAT, tuple(stored), spec)))
        files[_BUNDLE_INDEX] = Artifact(index, cache.digest(index))
        write_bundle([case], plan.config.varied(quiet=True), path, extra_files=files)
    return sum(len(group.candidates) for group in stored)


def _path_in_bundle(trial: Trial, key: str) -> str:
    return f"tune/{key}/{trial.candidate.name if trial.candidate else 'start'}"
