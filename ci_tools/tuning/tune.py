"""The options of `iree-ci tune`, checked before any work is done."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ci_tools.dispatches.work import estimated_work
from ci_tools.model.case import Case, Frozen
from ci_tools.model.target import Target
from ci_tools.regression.slowdown import may_be_slower
from ci_tools.run.build import untuned_job
from ci_tools.run.config import Config
from ci_tools.run.dispatches.inventory import Inventory, inventory_of
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.state import CaseState
from ci_tools.specs.choose import spec_place
from ci_tools.specs.prove import Spec, stored_spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import Clock
from ci_tools.tuning.candidates import candidates_for
from ci_tools.tuning.proof import Proof, WholeModel
from ci_tools.tuning.search import (
    LEAST_GAIN,
    Search,
    carry_over,
    crown,
    next_round,
    total_ms,
    what_still_helps,
)
from ci_tools.tuning.spec_file import (
    NOTE,
    UNPROVEN,
    read_extensible,
    with_matchers,
    without_unproven,
)
from ci_tools.tuning.trials import (
    BundledCandidates,
    Subject,
    Workshop,
    costliest,
    grouped,
    supply,
    write_candidates,
)
from ci_tools.tuning.tune_report import Status, TunedCase, rows_of
from ci_tools.util import cancel
from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import CancelledError, CiError, ExitCode, NothingSelectedError
from ci_tools.util.files import write_atomically
from ci_tools.util.plurals import and_more, counted


class TuneOptions(Frozen, frozen=True):
    top: int
    budget: float
    family: str
    out: Path
    emit_spec: Path | None = None
    from_spec: Path | None = None
    write_bundle: Path | None = None
    resume: bool = False

    def spec_path(self, target: Target) -> Path:
        return spec_place(self.emit_spec or self.out, self.family, target.sku)


# The least and the most of the budget that is kept for the whole case.
_RESERVE = (0.2, 0.68)
# Shares of the rest, at which rounds end, a late round is cut off, and verifying is cut off.
_ROUNDS, _LAST_ROUND, _VERIFYING = 0.62, 0.72, 1.05
_PROPER_TIMING = 0.12  # the most that it may take


class CannotTuneError(CiError):
    exit_code = ExitCode.FAILED


class Tuning:
    """The budget starts once the case is built as it is, which any `run` would have to do."""

    def __init__(
        self, case: Case, config: Config, options: TuneOptions, say: Callable[[str], None]
    ) -> None:
        self._case, self._options, self._tell = case, options, say
        self._path, self._other_spec = options.spec_path(config.target), options.from_spec
        self._bundled = BundledCandidates(config.bundle) if config.bundle else None
        self._spec = read_extensible(self._path) if self._path.exists() else None
        if self._other_spec:
            read_text(self._other_spec)
        self._start = self._built(case, config)
        self._plan, self._clock = self._start.plan, Clock(options.budget)
        self._inventory = self._tunable()
        self._index = self._inventory.dispatches[0].module_index
        chosen = self._plan.modules[self._index].spec
        if self._bundled:
            self._spec = self._spec or self._bundled.spec
        elif self._spec is None and chosen and chosen.file:
            self._spec = read_extensible(Path(chosen.file))  # or the new file would lose them
        self._subjects: list[Subject] = []
        self._proof = Proof()
        self._is_suspect = False  # whether the whole case has spoken against these winners
        self.was_stopped = False

    def run(self) -> TunedCase:
        """On a signal too, the winners so far are written."""
        try:
            self._search()
            status, reason = self._conclude() if self._plan.runs else self._conclude_compiled()
        except CancelledError:
            self.was_stopped = True
            crown(self._subjects)
            status, reason = self._unproven("it was stopped")
        change = self._proof.timing
        other = self._other_spec and read_text(self._other_spec)
        return TunedCase(
            id=self._case.id,
            sku=self._plan.target.sku,
            status=status,
            reason=reason,
            spec=str(self._path) if status in ("proven", "unproven") else None,
            before_ms=change.base if change else None,
            after_ms=change.head if change else None,
            timing=change.summary if change else "",
            seconds=round(self._clock.spent, 1),
            dispatches=tuple(rows_of(self._subjects)),
            carried=what_still_helps(other, self._subjects, LEAST_GAIN) if other else {},
        )

    def _say(self, text: str) -> None:
        self._tell(f"{self._clock.spent:5.0f} s  {text}")

    def _built(self, case: Case, config: Config) -> CaseState:
        """With the spec that is being added to, if there is one, and with something to judge by."""
        if self._spec and not config.bundle:
            spec: Path | None = self._path
            if self._options.resume and UNPROVEN in self._spec:  # those must earn their place again
                self._spec = without_unproven(self._spec)
                whole = stored_spec(config.cache, read_text(self._path))
                self._other_spec = self._other_spec or whole.path
                spec = stored_spec(config.cache, self._spec).path if self._spec else None
            config = config.varied(spec=spec and str(spec), no_spec=not spec)
        is_judged = case.reference or case.expect_values or any(it.expect for it in case.sequence)
        verify = case.verify if is_judged else "dispatches"
        plan = plan_case(structs.replace(case, goldens=(), xfails=(), verify=verify), config)
        check_tools([plan])
        state = Pipeline().build(CaseState.start(plan))
        if state.has_ended:
            raise_unless_about_the_case(result := result_of(state))
            if result.outcome == "skip":
                raise NothingSelectedError(f"{case.id} is skipped here: {result.reason}.")
            error = CannotTuneError(f"{case.id} failed at {result.stage}: {result.reason}")
            error.exit_code = (
                ExitCode.INFRASTRUCTURE if result.outcome == "error" else ExitCode.FAILED
            )
            raise error
        return state

    def _tunable(self) -> Inventory:
        """A spec serves one module: that with the most work."""
        assert self._start.built
        try:
            inventory = inventory_of(self._plan, self._start.built)
        except ToolError as error:
            raise CannotTuneError(f"{self._case.id}: {error.reason}.") from error
        kinds = ["matmul", "convolution", "attention"]
        kinds += ["reduction", "softmax"] if self._plan.target.is_gpu else []
        found = [
            it
            for it in inventory.dispatches
            if it.record.op in kinds and it.record.calls and it.is_sized
        ]
        if not found:
            tunable = "matmul, convolution or attention" + " or reduction" * ("reduction" in kinds)
            problem = f"has no {tunable} whose sizes follow from its inputs"
            raise NothingSelectedError(f"{self._case.id} {problem}. See `iree-ci dispatches`.")
        found.sort(key=lambda it: -estimated_work(it.record) * it.record.calls)
        own = tuple(it for it in found if it.module_index == found[0].module_index)
        return replace(inventory, dispatches=own)

    def _search(self) -> None:
        plan, clock, options = self._plan, self._clock, self._options
        plan.config.listener.working(plan.case.id, "tune")
        workshop = Workshop(self._inventory)
        search = Search(plan, self._bundled or workshop, clock, self._say, options.resume)
        with clock.until(clock.seconds):
            subjects = (
                self._bundled.subjects(self._inventory) if self._bundled else self._read(workshop)
            )
            search.time_start(subjects)
            usable = [it for it in subjects if not it.start.rejected]
            self._subjects = costliest(usable, options.top)
            self._say(f"tuning {counted(len(self._subjects), 'root op')} of {len(subjects)}")
            if not self._bundled:
                for subject in self._subjects:
                    subject.candidates = candidates_for(subject.op)
                if self._other_spec:
                    carry_over(plan, workshop, self._other_spec, self._subjects)
            self._subjects += [it for it in subjects if it.start.rejected]
        subjects = [it for it in self._subjects if not it.start.rejected]
        self._try_candidates(search, subjects)
        if plan.runs and not self._winners and next_round(subjects, 1):  # nothing to reserve for
            self._try_candidates(search, subjects)

    def _try_candidates(self, search: Search, subjects: list[Subject]) -> None:
        plan, clock, options = self._plan, self._clock, self._options
        began, span = clock.spent, max(clock.left - self._reserve(), clock.left / 4)
        with clock.until(began + _LAST_ROUND * span):
            search.explore(subjects, began + _ROUNDS * span)
        with clock.until(began + _VERIFYING * span):
            if plan.runs:
                search.verify_leaders(subjects)
            elif options.write_bundle:
                trials = [(it, trial) for it in subjects for trial in it.trials.values()]
                orders = [(it, trial, each) for it, trial in trials for each in it.dispatches]
                supply(plan, search.supplier, orders, "compiling for the other dispatches")
        if plan.runs:
            with clock.until(max(began + span, clock.spent + _PROPER_TIMING * span)):
                search.time_properly(subjects)
            crown(subjects)

    def _read(self, workshop: Workshop) -> list[Subject]:
        dispatches = self._inventory.dispatches
        roots = on_every_core(self._plan, "reading its dispatches", workshop.root_ops, dispatches)
        subjects = grouped(list(zip(dispatches, roots, strict=True)))
        tuned = {each.record.key for it in subjects for each in it.dispatches}
        if others := [it.name for it in dispatches if it.record.key not in tuned]:
            why = "not tuned, as no matcher could give tiles to a single root op there"
            told = f"{why}: {and_more(others[:5], len(others))}"
            if not subjects:
                raise NothingSelectedError(f"{self._case.id} is {told}.")
            self._plan.config.listener.notice(told)
        return subjects

    @property
    def _whole(self) -> WholeModel:
        timed = (it for it in self._subjects if self._plan.runs and not it.start.rejected)
        dispatch_ms = sum(it.cost for it in timed)
        return WholeModel(self._start, self._index, dispatch_ms, self._clock, self._say)

    def _reserve(self) -> float:
        least, most = (share * self._clock.seconds for share in _RESERVE)
        return 0.0 if self._bundled else min(max(self._whole.seconds_needed, least), most)

    @property
    def _winners(self) -> list[Subject]:
        """The largest saving first."""
        kept = [(it, it.winner) for it in self._subjects if it.winner and not it.dropped]
        kept.sort(key=lambda it: total_ms(*it) - total_ms(it[0], it[0].start))
        return [subject for subject, _ in kept]

    def _text(self, remark: str = "") -> str:
        matchers = {}
        # A dynamic size matches any other, so those matchers go last.
        for subject in sorted(self._winners, key=lambda it: len(it.op.loops.dynamic)):
            assert subject.winner and subject.winner.candidate
            candidate = subject.winner.candidate
            ratio = total_ms(subject, subject.start) / total_ms(subject, subject.winner)
            evidence = f"verified, and {ratio:.2f} times as fast on {self._plan.target.sku}{remark}"
            comment = f"{NOTE}{candidate.name}: {evidence}"
            matchers[subject.matcher_name] = f"{comment}\n{subject.matcher(candidate)}"
        return with_matchers(self._spec, matchers, self._plan.target)

    def _conclude(self) -> tuple[Status, str]:
        if self._bundled:
            return self._unproven("a bundle cannot be compiled again")
        while winners := self._winners:
            self._say(f"proving {counted(len(winners), 'matcher')} on the whole case")
            write_atomically(self._options.out / "best.mlir", text := self._text())
            proof = self._proof = Proof()
            with self._clock.until(self._clock.seconds):
                self._whole.prove(stored_spec(self._plan.config.cache, text).path, proof)
            for subject in winners if proof.matched is not None else ():
                if subject.matcher_name not in (proof.matched or ()):
                    subject.dropped = "its matcher does not fire on the whole case"
            if proof.result is None or (proof.result.outcome == "pass" and not proof.timing):
                return self._unproven("the budget ran out")
            if proof.result.outcome == "pass" and proof.timing and not may_be_slower(proof.timing):
                if self._winners:
                    write_atomically(self._path, self._text())
                    return "proven", proof.result.reason
            elif failure := self._drop_culprits(proof):
                return "failed", failure
        if self._is_suspect:
            return "failed", "each matcher that helped its dispatch alone was dropped"
        return self._unproven("")

    def _drop_culprits(self, proof: Proof) -> str | None:
        """Returns why there is no use in trying again, if that is so."""
        assert proof.result
        self._is_suspect, result, winners = True, proof.result, self._winners
        why = f"the whole case is slower with it: {proof.timing and proof.timing.summary}"
        if result.outcome != "pass":
            why = f"the whole case fails with it: {result.reason}"
        named = [it for it in winners if any(each.name in proof.wrong for each in it.dispatches)]
        if result.outcome != "pass" and not named:
            with self._clock.until(self._clock.seconds):
                if failure := self._whole.failure_at_start():
                    return f"the case does not pass before tuning either: {failure}"
        for subject in named or winners[len(winners) // 2 :]:
            subject.dropped = why
            self._say(f"dropped {subject.matcher_name}")
        return None

    def _unproven(self, why: str) -> tuple[Status, str]:
        if not (self.was_stopped or any(it.ranked for it in self._subjects)):
            if self._clock.left <= 0 or next_round(self._subjects, 1):
                return "failed", "the budget ran out before a candidate was timed. Raise --budget"
            return "failed", "no candidate compiles and runs"
        if not self._winners:
            return "no gain", "no candidate was both verified and faster"
        best = self._options.out / "best.mlir" if self._is_suspect else self._path
        write_atomically(best, self._text(UNPROVEN))
        if self._is_suspect:
            return "failed", f"{why} after the whole case had refused a spec. The rest is in {best}"
        return "unproven", f"{why}, so it is not proven on the whole case"

    def _conclude_compiled(self) -> tuple[Status, str]:
        """Nothing is verified, so nothing wins. The likeliest of each is matched on the case."""
        plan, options, built = self._plan, self._options, self._start.built
        assert built
        matchers = {
            subject.matcher_name: subject.matcher(trial.candidate)
            for subject in self._subjects
            for trial in reversed(subject.trials.values())
            if trial.candidate and not trial.rejected
        }
        if not matchers:
            return "failed", "no candidate compiles"
        sample = options.out / "unverified.mlir"
        write_atomically(sample, with_matchers(self._spec, matchers, plan.target))
        told = f"the budget ran out before the matchers in {sample} were tried on the case"
        with self._clock.until(self._clock.seconds):
            job = untuned_job(plan, built.sources[self._index], self._index)
            try:
                counts = Spec(sample, plan.config.cache).prove(
                    job, plan.compiler, Budget(plan.timeout)
                )
            except ToolError as error:
                return "failed", error.reason
            if dead := [name for name in matchers if not counts.get(name)]:
                return "failed", f"these do not fire on the whole case: {', '.join(dead)}"
            told = f"{counted(len(matchers), 'matcher fires', 'matchers fire')} on it: see {sample}"
        if path := options.write_bundle:
            count = write_candidates(path, self._case, plan, self._subjects, self._spec)
            cancel.check()
            told += f". Wrote {counted(count, 'candidate')} to {path}"
        return "compiled", f"nothing was verified or timed; {told}"
