"""Turns the untyped options that Click parsed into typed arguments for `ci_tools.app`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from ci_tools.app.request import Request
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import RunOptions, Selection, SuiteOptions

S = TypeVar("S", bound=msgspec.Struct)


def arguments_for(function: Callable[..., object], given: Mapping[str, Any]) -> dict[str, Any]:
    """A `Request` or a struct is built from many options. Any other parameter names one."""
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation is Request:
            arguments[name] = request_from(given)
        elif isinstance(parameter.annotation, type(msgspec.Struct)):
            arguments[name] = struct_from(parameter.annotation, given)
        else:
            arguments[name] = given[name]
    return arguments


def request_from(given: Mapping[str, Any]) -> Request:
    return Request(
        suites=tuple(given.get("suites", ())),
        selection=struct_from(Selection, given),
        suite_options=struct_from(SuiteOptions, given),
        options=struct_from(RunOptions, given),
        quiet=given.get("quiet", False),
        fail_fast=given.get("fail_fast", False),
        as_json=given.get("as_json", False),
        baseline_options=struct_from(BaselineOptions, given),
    )


def struct_from(kind: type[S], given: Mapping[str, Any]) -> S:
    """Fills each field from the option of its name. A field with no option keeps its default."""
    return kind(**{name: given[name] for name in kind.__struct_fields__ if name in given})
