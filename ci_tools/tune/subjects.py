"""Groups a case's dispatches by root op, since one matcher configures all that share one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ci_tools.cache.artifacts import Artifact
from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.work import estimated_work
from ci_tools.profile.root_op import RootOp
from ci_tools.profile.spec_text import matcher_text
from ci_tools.tune.candidates import Candidate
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
