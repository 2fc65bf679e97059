"""Groups a case's dispatches by root op, since one matcher configures all that share one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import msgspec

from ci_tools.bundle.format import Bundle
from ci_tools.cache.artifacts import Artifact
from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.programs import program_alone, trial_program
from ci_tools.dispatches.work import estimated_work
from ci_tools.mlir.root_op import RootOp, read_reductions, read_root_op
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.case import Case, Frozen
from ci_tools.run.bundling import write_bundle
from ci_tools.run.dispatches.inventory import Inventory, configured_dispatch
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.plan import Plan
from ci_tools.specs.prove import Spec, stored_spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.compiler import CompileJob, ModuleFacts
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG, STAGES_FLAG
from ci_tools.tuning.candidates import Candidate
from ci_tools.tuning.spec_file import matcher_text, spec_text
from ci_tools.util.documents.stored import decode_stored
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import key_of


@dataclass
class Trial:
    """What is known of one candidate for one subject. Times are per call, by dispatch key."""

    candidate: Candidate | None  # None for the configuration that the case has now
    modules: dict[str, Artifact] = field(default_factory=dict)
    brief_ms: dict[str, float] = field(default_factory=dict)
    samples_ms: dict[str, list[float]] = field(default_factory=dict)  # one a process
    rejected: str = ""  # why it is out
    is_wrong: bool = False
    is_verified: bool = False  # on each of the subject's dispatches


@dataclass
class Subject:
    """A root op with the dispatches that are built around it, the costliest first."""

    op: RootOp
    dispatches: list[DistinctDispatch]
    candidates: list[Candidate] = field(default_factory=list)
    start: Trial = field(default_factory=lambda: Trial(None))
    trials: dict[str, Trial] = field(default_factory=dict)  # by candidate, in the order tried
    winner: Trial | None = None
    dropped: str = ""  # why its winner is not in the spec after all

    @property
    def lead(self) -> DistinctDispatch:
        """The one on which candidates are compared."""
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

    def speed_of(self, trial: Trial) -> float:
        """Its brief time as a share of the present configuration's."""
        key = self.lead.record.key
        return trial.brief_ms[key] / self.start.brief_ms[key]

    def cost_of(self, dispatch: DistinctDispatch) -> float:
        """In one run of the case as it is: milliseconds, or estimated work if nothing is timed."""
        record = dispatch.record
        return self.start.brief_ms.get(record.key, estimated_work(record)) * record.calls

    @property
    def cost(self) -> float:
        return sum(map(self.cost_of, self.dispatches))

    @property
    def ranked(self) -> list[Trial]:
        """The timed trials that are still in, the fastest first."""
        key = self.lead.record.key
        timed = (it for it in self.trials.values() if key in it.brief_ms and not it.rejected)
        return sorted(timed, key=self.speed_of)


def grouped(roots: Sequence[tuple[DistinctDispatch, Sequence[RootOp]]]) -> list[Subject]:
    """Leaves out an op that some dispatch has beside another: its matcher would fire there too."""
    subjects: dict[str, Subject] = {}
    shared = {_signature(op) for _, ops in roots if len(ops) > 1 for op in ops}
    for dispatch, ops in roots:
        if ops and (signature := _signature(ops[0])) not in shared:
            subjects.setdefault(signature, Subject(ops[0], [])).dispatches.append(dispatch)
    return list(subjects.values())


def costliest(subjects: Sequence[Subject], top: int) -> list[Subject]:
    """Those of the `top` costliest dispatches."""
    for subject in subjects:
        subject.dispatches.sort(key=subject.cost_of, reverse=True)
    costs = [(it.cost_of(each), at) for at, it in enumerate(subjects) for each in it.dispatches]
    chosen = {at for _, at in sorted(costs, reverse=True)[:top]}
    return sorted((subjects[at] for at in sorted(chosen)), key=lambda it: -it.cost)


def _signature(op: RootOp) -> str:
    """Of all that a matcher looks at."""
    return key_of(op.name, op.operands, op.loops.k if op.kind == "reduction" else op.maps)


Order = tuple[Subject, Trial, DistinctDispatch]

# The estimated work that one call should hold, so that the call itself costs little.
_WORK_ON_CPU, _WORK_ON_GPU = 10**8, 10**11
_MOST_REPEATS = 8
# A candidate may take this long to compile, or this many times as long as the default.
_COMPILE_SECONDS, _COMPILE_FACTOR = 12.0, 10


class RejectedError(Exception):
    """A candidate is out. The message says why."""


class Supplier(Protocol):
    def module(
        self, subject: Subject, candidate: Candidate | None, of: DistinctDispatch
    ) -> Artifact:
        """The `trial_program` of a dispatch, compiled. Raises RejectedError."""


class Workshop(Supplier):
    def __init__(self, inventory: Inventory) -> None:
        self._plan = replace(inventory.plan, crowded=True)
        self._inventory = replace(inventory, plan=self._plan)
        self._at_start: dict[str, ModuleFacts] = {}  # by dispatch key

    def root_ops(self, dispatch: DistinctDispatch, spec: Spec | None = None) -> list[RootOp]:
        """With the compiler's own configuration, or with the one that `spec` gives them.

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
                real_sizes=[int(it) for it in shape if it.isdecimal()],
            )
        except (ToolError, UnreadableError):
            return []
        return [op] if op else []

    def matchers_fired(self, dispatch: DistinctDispatch, spec: Spec) -> list[str]:
        """Raises ToolError where the spec does not load."""
        plan = self._plan
        counts = spec.prove(self._job_alone(dispatch), plan.compiler, Budget(plan.timeout))
        return [name for name, count in counts.items() if count]

    def module(
        self, subject: Subject, candidate: Candidate | None, of: DistinctDispatch
    ) -> Artifact:
        plan, before = self._plan, self._at_start.get(of.record.key, ModuleFacts())
        flag, seconds = f"{REPEAT_FLAG}={repeats_of(plan, of)}", plan.timeout
        cache = plan.config.cache
        try:
            if candidate:
                text = spec_text({subject.matcher_name: subject.matcher(candidate)}, plan.target)
                job = self._inventory.untuned_job(trial_program(of), of.module_index, flag)
                job = Spec(stored_spec(cache, text).path, cache).applied_to(job)
                seconds = min(seconds, max(_COMPILE_SECONDS, _COMPILE_FACTOR * before.seconds))
            else:
                job = self._inventory.job(trial_program(of), of.module_index, flag)
            compiled = plan.compiler.compile(job, Budget(seconds))
        except (ToolError, UnreadableError) as error:
            said = error.reason if isinstance(error, ToolError) else str(error)
            raise RejectedError(f"does not compile: {said[:300]}") from error
        if candidate is None:
            self._at_start[of.record.key] = compiled.facts
        elif (spills := _spills(compiled.facts)) > _spills(before):
            raise RejectedError(f"spills: {spills} registers")
        return compiled.artifact

    def _job_alone(self, dispatch: DistinctDispatch) -> CompileJob:
        return self._inventory.untuned_job(program_alone(dispatch), dispatch.module_index)


def supply(plan: Plan, supplier: Supplier, orders: Sequence[Order], doing: str) -> None:
    """Gives each trial its module for that dispatch, or the reason why it is out."""

    def make(order: Order) -> None:
        subject, trial, dispatch = order
        key = dispatch.record.key
        if trial.rejected or key in trial.modules:
            return
        try:
            trial.modules[key] = supplier.module(subject, trial.candidate, dispatch)
        except RejectedError as error:
            trial.rejected = str(error)

    on_every_core(plan, doing, make, orders)


def repeats_of(plan: Plan, dispatch: DistinctDispatch) -> int:
    """Launches in one call. One that works in place would give other results if repeated."""
    if any(tie is not None for tie in dispatch.site.tied):
        return 1
    enough = _WORK_ON_GPU if plan.target.is_gpu else _WORK_ON_CPU
    return max(1, min(_MOST_REPEATS, enough // max(estimated_work(dispatch.record), 1)))


def _spills(facts: ModuleFacts) -> int:
    return sum(it.spills for it in facts.kernels)


_FORMAT = 1
_INDEX = "tune/candidates.json"


class _Subject(Frozen, frozen=True):
    op: RootOp
    keys: tuple[str, ...]
    candidates: tuple[Candidate, ...]


class _Index(Frozen, frozen=True):
    format: int
    subjects: tuple[_Subject, ...]
    spec: str | None = None  # the text of the one that the case was compiled with


class BundledCandidates(Supplier):
    def __init__(self, bundle: Bundle) -> None:
        if _INDEX not in bundle.index.local_files:
            fix = "Make it with `iree-ci tune --compile-only --write-bundle`"
            raise BadFileError(bundle.path, None, f"it holds no candidates. {fix}.")
        self._bundle = bundle
        stored = self._file(_INDEX).path.read_bytes()
        self._index = decode_stored(stored, bundle.path, _Index, "bundle", _FORMAT)

    @property
    def spec(self) -> str | None:
        return self._index.spec

    def subjects(self, inventory: Inventory) -> list[Subject]:
        by_key = {it.record.key: it for it in inventory.dispatches}
        if any(key not in by_key for it in self._index.subjects for key in it.keys):
            problem = "its candidates are for other dispatches than its case has"
            raise BadFileError(self._bundle.path, None, f"{problem}. Make it again.")
        return [
            Subject(it.op, [by_key[key] for key in it.keys], list(it.candidates))
            for it in self._index.subjects
        ]

    def module(
        self, subject: Subject, candidate: Candidate | None, of: DistinctDispatch
    ) -> Artifact:
        if (path := _path_of(candidate, of.record.key)) not in self._bundle.index.local_files:
            raise RejectedError("is not in the bundle")
        return self._file(path)

    def _file(self, path: str) -> Artifact:
        return self._bundle.artifact(self._bundle.index.local_files[path])


def write_candidates(
    path: Path, case: Case, plan: Plan, subjects: Sequence[Subject], spec: str | None
) -> int:
    """Those that compiled for each dispatch of their subject. Returns how many."""
    files: dict[str, Artifact] = {}
    listed = []
    for subject in (it for it in subjects if not it.start.rejected):
        keys = tuple(it.record.key for it in subject.dispatches)
        whole = [
            it for it in subject.trials.values() if not it.rejected and {*keys} <= {*it.modules}
        ]
        for trial in (subject.start, *whole):
            files |= {_path_of(trial.candidate, key): it for key, it in trial.modules.items()}
        listed.append(
            _Subject(subject.op, keys, tuple(it.candidate for it in whole if it.candidate))
        )
    cache = plan.config.cache
    with cache.scratch() as folder:
        index = folder / "candidates.json"
        index.write_bytes(msgspec.json.encode(_Index(_FORMAT, tuple(listed), spec)))
        files[_INDEX] = Artifact(index, cache.digest(index))
        write_bundle([case], plan.config.varied(quiet=True), path, extra_files=files)
    return sum(len(it.candidates) for it in listed)


def _path_of(candidate: Candidate | None, key: str) -> str:
    return f"tune/{key}/{candidate.name if candidate else 'start'}"
