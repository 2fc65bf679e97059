"""Runs `iree-ci tune`: builds the case, finds what to tune in it, searches, and proves."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ci_tools.model.case import Case, Frozen
from ci_tools.model.dispatches import work_per_run
from ci_tools.run.config import Config
from ci_tools.run.dispatches.inventory import Inventory, inventory_of, on_every_core
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.spec_choice import spec_place
from ci_tools.run.spec_proof import stored_spec
from ci_tools.run.state import CaseState
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import TimeBudget
from ci_tools.tuning.candidates import candidates_for, why_not_tunable
from ci_tools.tuning.proof import SpecProver, Status, WholeCase
from ci_tools.tuning.search import Search, next_round, pick_winners, seed_from_spec
from ci_tools.tuning.spec_file import UNPROVEN, read_extensible, without_unproven
from ci_tools.tuning.trials import (
    BundledCandidates,
    CandidateCompiler,
    RootOpGroup,
    costliest,
    group_by_root_op,
    write_candidates,
)
from ci_tools.tuning.tune_report import TunedCase, findings_on_spec, rows_of
from ci_tools.util import cancel
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import CancelledError, CiError, ExitCode, NothingSelectedError, UsageError
from ci_tools.util.text import and_more, counted


class TuneOptions(Frozen, frozen=True):
    """Each field is the command-line option of the same name."""

    top: int
    budget: float
    family: str
    out: Path
    emit_spec: Path | None = None
    from_spec: Path | None = None
    write_bundle: Path | None = None
    resume: bool = False


class CannotTuneError(CiError):
    exit_code = ExitCode.FAILED


class Tuning:
    """Tunes one case. The budget starts once it is built as it is, as any `run` would build it."""

    def __init__(
        self, case: Case, config: Config, options: TuneOptions, say: Callable[[str], None]
    ) -> None:
        if problem := why_not_tunable(config.target):
            raise UsageError(f"{problem}. Tune for a CPU, AMD or NVIDIA --sku.")
        self._case, self._options, self._tell = case, options, say
        self._path = spec_place(options.emit_spec or options.out, options.family, config.target.sku)
        self._bundled = BundledCandidates(config.bundle) if config.bundle else None
        self._base_spec = read_extensible(self._path) if self._path.exists() else None
        self._seed_spec = options.from_spec
        if self._seed_spec:
            read_text(self._seed_spec)  # so that a bad file wastes no work
        start = _build(case, self._with_base_spec(config))
        self._plan, self._budget = start.plan, TimeBudget(options.budget)
        self._inventory = _tunable_dispatches(start)
        index = self._inventory.dispatches[0].module_index
        own_spec = self._plan.modules[index].spec
        if self._bundled:
            self._base_spec = self._base_spec or self._bundled.spec
        elif self._base_spec is None and own_spec and own_spec.file:
            self._base_spec = read_extensible(Path(own_spec.file))  # or its matchers would be lost
        self._groups: list[RootOpGroup] = []  # the search fills it, and the proof reads it
        self._whole_case = WholeCase(start, index, self._groups, self._budget, self._say)
        self._prover = SpecProver(self._whole_case, self._base_spec, self._path, options.out)
        self.was_stopped = False

    def run(self) -> TunedCase:
        """Tune the case. On a signal too, the winners so far are written."""
        try:
            self._search()
            status, reason = self._conclude()
        except CancelledError:
            self.was_stopped = True
            pick_winners(self._groups)
            status, reason = self._prover.leave_unproven("it was stopped", was_stopped=True)
        change, seed_spec = self._prover.proof.timing, self._seed_spec
        return TunedCase(
            id=self._case.id,
            sku=self._plan.target.sku,
            status=status,
            reason=reason,
            spec=str(self._path) if status in ("proven", "unproven") else None,
            before_ms=change.base if change else None,
            after_ms=change.head if change else None,
            timing=change.summary if change else "",
            seconds=round(self._budget.spent, 1),
            dispatches=tuple(rows_of(self._groups)),
            carried=findings_on_spec(read_text(seed_spec), self._groups) if seed_spec else {},
        )

    def _say(self, text: str) -> None:
        self._tell(f"{self._budget.spent:5.0f} s  {text}")

    def _with_base_spec(self, config: Config) -> Config:
        """Make the case compile with the spec that is being added to, if there is one.

        On resuming, its unproven matchers become seeds, since they must earn their place again.
        """
        if not self._base_spec or config.bundle:
            return config
        spec: Path | None = self._path
        if self._options.resume and UNPROVEN in self._base_spec:
            self._seed_spec = self._seed_spec or stored_spec(config.cache, self._base_spec).path
            self._base_spec = without_unproven(self._base_spec)
            spec = stored_spec(config.cache, self._base_spec).path if self._base_spec else None
        return config.varied(spec=spec and str(spec), no_spec=not spec)

    def _search(self) -> None:
        plan, options = self._plan, self._options
        plan.config.listener.working(plan.case.id, "tune")
        compiler = CandidateCompiler(self._inventory)
        search = Search(plan, self._bundled or compiler, self._budget, self._say, options.resume)
        with self._budget.until():
            self._choose_groups(search, compiler)
        groups = [group for group in self._groups if not group.start.rejected]
        proof_seconds = None if self._bundled else self._whole_case.seconds_needed
        search.run(
            groups, self._budget.schedule(proof_seconds), for_bundle=bool(options.write_bundle)
        )
        if plan.runs and not self._prover.winners and next_round(groups, 1):
            # With nothing to prove, the time that was kept for the proof goes to more candidates.
            search.run(groups, self._budget.schedule(proof_seconds), for_bundle=False)

    def _choose_groups(self, search: Search, compiler: CandidateCompiler) -> None:
        """Time every root op group as it is, and give the costliest their candidates."""
        groups = self._bundled.groups(self._inventory) if self._bundled else self._read(compiler)
        search.time_start(groups)
        usable = [group for group in groups if not group.start.rejected]
        self._groups += costliest(usable, self._options.top)
        self._say(f"tuning {counted(len(self._groups), 'root op')} of {len(groups)}")
        if not self._bundled:
            for group in self._groups:
                group.candidates = candidates_for(group.op)
            if self._seed_spec:
                seed_from_spec(self._plan, compiler, self._seed_spec, self._groups)
        self._groups += [group for group in groups if group.start.rejected]  # for the report

    def _read(self, compiler: CandidateCompiler) -> list[RootOpGroup]:
        """Group the dispatches by root op, and tell the user of those that fit no group."""
        dispatches = self._inventory.dispatches
        roots = on_every_core(self._plan, "reading its dispatches", compiler.root_ops, dispatches)
        groups = group_by_root_op(list(zip(dispatches, roots, strict=True)))
        tuned = {dispatch.record.key for group in groups for dispatch in group.dispatches}
        if others := [dispatch.name for dispatch in dispatches if dispatch.record.key not in tuned]:
            why = "not tuned, as no matcher could give tiles to a single root op there"
            told = f"{why}: {and_more(others[:5], len(others))}"
            if not groups:
                raise NothingSelectedError(f"{self._case.id} is {told}.")
            self._plan.config.listener.notice(told)
        return groups

    def _conclude(self) -> tuple[Status, str]:
        if self._plan.runs and self._bundled:
            return self._prover.leave_unproven("a bundle cannot be compiled again")
        if self._plan.runs:
            return self._prover.prove()
        status, reason = self._prover.match_only()
        if status == "compiled" and (path := self._options.write_bundle):
            count = write_candidates(path, self._case, self._plan, self._groups, self._base_spec)
            cancel.check()
            reason += f". Wrote {counted(count, 'candidate')} to {path}"
        return status, reason


def _build(case: Case, config: Config) -> CaseState:
    """Build the case as it is. One with nothing to judge it by gets `verify: dispatches`."""
    is_judged = case.reference or case.expect_values or any(step.expect for step in case.sequence)
    verify = case.verify if is_judged else "dispatches"
    plan = plan_case(structs.replace(case, goldens=(), xfails=(), verify=verify), config)
    check_tools([plan])
    state = Pipeline().build(CaseState.start(plan))
    if state.has_ended:
        raise_unless_about_the_case(result := result_of(state))
        if result.outcome == "skip":
            raise NothingSelectedError(f"{case.id} is skipped here: {result.reason}.")
        error = CannotTuneError(f"{case.id} failed at {result.stage}: {result.reason}")
        error.exit_code = ExitCode.INFRASTRUCTURE if result.outcome == "error" else ExitCode.FAILED
        raise error
    return state


def _tunable_dispatches(start: CaseState) -> Inventory:
    """List the dispatches to tune. A spec serves one module, so take that with the most work."""
    assert start.built
    plan = start.plan
    try:
        inventory = inventory_of(plan, start.built)
    except ToolError as error:
        raise CannotTuneError(f"{plan.case.id}: {error.reason}.") from error
    kinds, named = ["matmul", "convolution", "attention"], "matmul, convolution or attention"
    if plan.target.is_gpu:
        kinds += ["reduction", "softmax"]
        named += " or reduction"
    found = [
        dispatch
        for dispatch in inventory.dispatches
        if dispatch.record.op in kinds and dispatch.record.calls and dispatch.is_sized
    ]
    if not found:
        problem = f"has no {named} whose sizes follow from its inputs"
        raise NothingSelectedError(f"{plan.case.id} {problem}. See `iree-ci dispatches`.")
    found.sort(key=lambda dispatch: -work_per_run(dispatch.record))
    own = tuple(dispatch for dispatch in found if dispatch.module_index == found[0].module_index)
    return replace(inventory, dispatches=own)
