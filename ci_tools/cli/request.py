"""Turns the options that Click parsed into a `Request`, and refuses those that could not act."""

from collections.abc import Mapping
from typing import Any, TypeVar

import click
import msgspec
from click.core import ParameterSource

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import RunOptions, Selection, SuiteOptions
from ci_tools.run.request import Request
from ci_tools.util.errors import UsageError

S = TypeVar("S", bound=msgspec.Struct)


def request_from(given: Mapping[str, Any]) -> Request:
    """Build a request from all the options that the command's function has not named.

    Each must have a field of its name, or this raises. So no option can be declared and dropped.
    """
    _refuse_idle(given)
    left = dict(given)
    comparing = take_struct(BaselineOptions, left)
    return Request(
        suites=tuple(left.pop("suites", ())),
        selection=take_struct(Selection, left),
        suite_options=take_struct(SuiteOptions, left),
        options=take_struct(RunOptions, left),
        baseline_options=BaselineOptions() if comparing.baseline == "none" else comparing,
        **left,
    )


def take_struct(kind: type[S], given: dict[str, Any], **fields: Any) -> S:
    """Move each option that is named like a field of `kind` out of `given` and into a struct."""
    names = given.keys() & set(kind.__struct_fields__)
    return kind(**{name: given.pop(name) for name in names} | fields)


def print_warnings(cases: list[Case]) -> None:
    for warning in dict.fromkeys(text for case in cases for text in case.warnings):
        click.echo(f"warning: {warning}", err=True)


def _may_be_history(baseline: str | None) -> bool:
    if not baseline:
        return True  # a missing baseline has a message of its own
    from ci_tools.regression.history_store import is_store

    return is_store(baseline)


def _refuse_idle(given: Mapping[str, Any]) -> None:
    """Refuse a typed option that the other options leave nothing to do.

    A key of iree-ci.toml is not refused, since the file serves other runs too.
    """
    context = click.get_current_context()
    is_simulator_named = given.get("simulate") is not None or given.get("simulator")
    is_sharded = given.get("shard") or "shards" in context.params
    runs_nothing = given.get("compile_only") or given.get("skip_all_runs")
    remedies = {}
    if not _may_be_history(given.get("baseline")):
        remedies["merge_base"] = (
            "chooses among the runs of a history. Give --baseline a history, or drop it"
        )
    if not is_sharded:
        remedies["durations"] = "balances shards. Add --shard I/N"
    if not is_simulator_named:
        remedies["simulation_limit"] = "bounds the simulator. Add --simulate"
    if runs_nothing:
        remedies["save_outputs"] = "needs a run, and this one only compiles. Drop it"
    for name, remedy in remedies.items():
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"--{name.replace('_', '-')} {remedy}.")
