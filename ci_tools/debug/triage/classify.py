"""Finds what a failure depends on: chance, inputs, a spec's matchers, flags and the release."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from msgspec import structs

from ci_tools.debug.triage.builder import RUNS, Builder, Candidate, Input
from ci_tools.debug.triage.oracle import Oracle
from ci_tools.debug.triage.record import Classification
from ci_tools.mlir.tuning_spec import matcher_names, with_only_matchers
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Array, Tensor
from ci_tools.run.spec_proof import Spec
from ci_tools.toolchain.backends.registry import BACKENDS, target_flag_names
from ci_tools.util.flags import name_of

_NAMES_THE_TARGET = (
    "--iree-hal-target-device",
    "--iree-hal-target-backends",
    "--iree-hal-local-target-device-backends",
    *(name for backend in BACKENDS.values() for name in target_flag_names(backend)),
)


def repeatability(oracle: Oracle, whole: Candidate, found: Classification) -> Classification:
    trials = [oracle.attempt(whole) for _ in range(RUNS)]
    outputs = {tuple(hash(tensor.array.tobytes()) for tensor in trial.actual) for trial in trials}
    failed = sum(bool(trial.fails) for trial in trials)
    same = len(outputs) == 1 and failed in (0, RUNS)
    return structs.replace(found, runs=RUNS, failed_runs=failed, same_every_run=same)


def input_dependence(oracle: Oracle, whole: Candidate, found: Classification) -> Classification:
    random = np.random.default_rng(0)
    makers: dict[str, Callable[[Array], Array]] = {
        "all zeros": np.zeros_like,
        "all ones": np.ones_like,
        "the same values shuffled": lambda array: random.permutation(array.ravel()).reshape(
            array.shape
        ),
    }

    def changed(value: Input, name: str) -> Input:
        # An index of 1 may be out of bounds.
        if isinstance(value, str) or (name == "all ones" and is_integer(value.dtype)):
            return value
        return Tensor(makers[name](value.array), value.dtype)

    verdicts: dict[str, bool] = {}
    for name in makers:
        other = whole.with_inputs(partial(changed, name=name))
        if any(map(_differs, other.given.values(), whole.given.values())):
            fails = oracle.attempt(other).fails
            verdicts |= {} if fails is None else {name: fails}
    depends = not all(verdicts.values()) if verdicts else None
    return structs.replace(found, depends_on_inputs=depends, other_inputs=verdicts)


def spec_blame(
    oracle: Oracle, candidate: Candidate, whole: tuple[Oracle, Candidate], found: Classification
) -> Classification:
    """Search on the reproducer, which is quick, and confirms on the whole case."""
    side = oracle.failing
    assert side.spec
    untuned = oracle.against(replace(side, spec=None)).attempt(candidate).fails
    if untuned is not False:
        return structs.replace(found, needs_spec=False if untuned else None)
    names = matcher_names(side.spec.text)

    def fails_with(kept: Collection[str], on: Oracle, tried: Candidate) -> bool | None:
        return on.against(_with_matchers(side, kept)).attempt(tried).fails

    # A spec that fails with no matcher at all is broken as a whole.
    blamed = needed(names, lambda kept: bool(fails_with(kept, oracle, candidate)))
    rest = fails_with([name for name in names if name not in blamed], *whole) if blamed else None
    return structs.replace(
        found,
        needs_spec=True,
        matchers=tuple(blamed),
        whole_case_passes_without_matchers=None if rest is None else not rest,
    )


def flag_blame(oracle: Oracle, candidate: Candidate, found: Classification) -> Classification:
    flags = oracle.failing.job.flags
    optional = [flag for flag in flags if name_of(flag) not in _NAMES_THE_TARGET]

    @cache
    def fails_with(kept: frozenset[str]) -> bool | None:
        side = oracle.failing.with_flags(
            [option for option in flags if option in kept or option not in optional]
        )
        return oracle.against(side).attempt(candidate).fails

    kept = needed(optional, lambda some: bool(fails_with(frozenset(some))))
    # One without which something else goes wrong is neither blamed nor cleared.
    blamed = tuple(flag for flag in kept if fails_with(frozenset(kept) - {flag}) is False)
    rest = tuple(flag for flag in optional if flag not in kept)
    return structs.replace(found, needed_flags=blamed, unneeded_flags=rest)


def release_blame(oracle: Oracle, candidate: Candidate, found: Classification) -> Classification:
    """Check whether the installed release fails too, with the same flags."""
    failing = oracle.failing
    side = replace(failing, plan=failing.plan.with_flags(failing.job.flags).with_toolchain(None))
    fails = oracle.against(side).attempt(candidate).fails
    release = side.toolchain.record().release
    return structs.replace(found, fails_on_installed_release=fails, installed_release=release)


def needed(items: Sequence[str], fails_with: Callable[[Collection[str]], bool]) -> list[str]:
    """Return a subset that still fails, by dropping ever smaller runs of the items."""
    kept, size = list(items), len(items)
    while size:
        start = 0
        while start < len(kept):
            fewer = kept[:start] + kept[start + size :]
            if fails_with(fewer):
                kept = fewer
            else:
                start += size
        size = min(size // 2, len(kept))
    return kept


def _differs(one: Input, other: Input) -> bool:
    if isinstance(one, str) or isinstance(other, str):
        return False
    return one.array.tobytes() != other.array.tobytes()


def _with_matchers(side: Builder, kept: Collection[str]) -> Builder:
    assert side.spec
    text = with_only_matchers(side.spec.text, kept)
    flag = name_of(side.job_for(side.job.source).flags[-1])
    spec = Spec(side.source(text).path, side.plan.config.cache, flag)
    return replace(side, spec=spec)
