"""Turns the matchers of a spec for another release or SKU into candidates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ci_tools.mlir.tuning_spec import matcher_names
from ci_tools.profile.attributes import compilers_own
from ci_tools.profile.configuration import parse_config
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.plan import Plan
from ci_tools.specs.prove import Spec
from ci_tools.toolchain.failure import ToolError
from ci_tools.tune.candidates import Candidate, candidate_of
from ci_tools.tune.subjects import Subject
from ci_tools.tune.workshop import Workshop
from ci_tools.util.errors import UsageError

# The comment that `tune` or `profile` puts above a matcher, which no release can make stale.
_NAMED = re.compile(
    r"// (?:tune: |tile_config_)(\d+x\d+_\w+).*\n *transform\.named_sequence @match_(\w+)"
)


def carry_over(plan: Plan, workshop: Workshop, path: Path, subjects: Sequence[Subject]) -> None:
    """Puts them first among each subject's candidates."""
    spec, failures = Spec(path, plan.config.cache), []

    def carry(subject: Subject) -> None:
        carried = []
        try:
            fired = workshop.matchers_fired(subject.lead, spec)
            for op in workshop.root_ops(subject.lead, spec) if fired else ():
                carried.append(Candidate(f"as in {fired[0]}", compilers_own(op), None, fired[0]))
        except ToolError as error:
            failures.append(error.reason)
        for name, matcher in _NAMED.findall(spec.text):
            if f"match_{matcher}" == subject.matcher_name:
                with suppress(UsageError):  # the family and the intrinsic are the old target's
                    tiles = replace(parse_config(name), family=None, intrinsic=None)
                    if candidate := candidate_of(tiles, subject.op):
                        carried.insert(0, replace(candidate, origin=subject.matcher_name))
        names = {it.name for it in carried}
        subject.candidates[:] = [
            *carried,
            *(it for it in subject.candidates if it.name not in names),
        ]

    on_every_core(plan, f"reading {path.name}", carry, subjects)
    if failures:
        kept = "so only the tiles that its comments name are tried"
        plan.config.listener.notice(f"{path} cannot be applied here, {kept}: {failures[0]}")


def what_still_helps(spec: str, subjects: Sequence[Subject], least_gain: float) -> dict[str, str]:
    """A finding for each matcher of the other spec."""
    findings = dict.fromkeys(matcher_names(spec), "reaches none of the tuned dispatches")
    for subject in subjects:
        for candidate in reversed([it for it in subject.candidates if it.origin]):
            trial = subject.trials.get(candidate.name)
            if trial and trial.rejected:
                finding = trial.rejected
            elif trial and trial.brief_ms:
                speed = subject.speed_of(trial)
                verdict = "still helps" if speed < 1 - least_gain else "does not help"
                finding = f"{verdict}: {1 / speed:.2f}x on {subject.lead.name}"
            else:
                finding = "compiles, and was not timed" if trial else "was not tried"
            findings[candidate.origin] = finding
    return findings
