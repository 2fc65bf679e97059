"""Names the keys of a suite that are well formed, but have no effect.

Where a file, a spec or a limit would be lost, the suite is refused, since the case could pass
without it. Any other such key cannot change a verdict, and becomes a warning of its case.

Settings that a case inherits, or that a matrix fills in, may be meant for another case. So only
a case's own settings are checked against each other.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, structs, to_builtins

from ci_tools.model.case import Case, label_of
from ci_tools.suites.yaml import schema
from ci_tools.suites.yaml.layers import Stack
from ci_tools.toolchain.cache.artifacts import suffix_of
from ci_tools.toolchain.compiler import SPEC_FLAGS
from ci_tools.util.documents.tree import listed
from ci_tools.util.errors import UsageError
from ci_tools.util.flags import name_of

# An entry takes one of several forms. Each is chosen by its first key, and reads only these keys.
_FORMS: dict[type[Struct], tuple[tuple[str, ...], ...]] = {
    schema.SourceEntry: (("torch", "environment", "needs"), ("url", "sha256"), ("path", "sha256")),
    schema.WeightsEntry: (
        ("written",),
        ("random", "seed", "of"),
        ("url", "sha256"),
        ("path", "sha256"),
    ),
    schema.ValueEntry: (
        ("use",),
        ("random", "seed", "low", "high"),
        ("url", "sha256", "type", "name"),
        ("path", "sha256", "type", "name"),
    ),
    schema.SpecEntry: (("family", "fallback", "required"), ("file", "required")),
}
_OF_A_FILE = ("url", "path", "sha256")


class _Unused(NamedTuple):
    problem: str
    is_harmless: bool = False


def check_keys_are_used(case: Case, stack: Stack, names: Sequence[str]) -> Case:
    """Refuse a key that nothing would read, or return the case with a warning about it.

    `names` are what globs see of the entry's cases: those that it generates, or its variant.
    """
    warnings = []
    for key in stack.given_keys:
        found = [*_outside_their_form(getattr(stack.settings, key))]
        if stack.is_own(key) and not case.variant:
            found += [*_overruled(key, case, stack), *_needless(key, case, stack, names)]
        for problem, is_harmless in found:
            if not is_harmless:
                with stack.at(key):
                    raise UsageError(problem)
            warnings.append(f"line {stack.line(key)} of the suite: {problem}")
    return structs.replace(case, warnings=(*case.warnings, *warnings)) if warnings else case


def _outside_their_form(given: object) -> Iterator[_Unused]:
    """Find each key, at any depth, that the form of its entry does not read."""
    if isinstance(given, Struct):
        if forms := _FORMS.get(type(given)):
            keys = list(to_builtins(given))
            form = next((form for form in forms if form[0] in keys), keys)
            for key in (key for key in keys if key not in form):
                problem = f"`{key}` has no effect beside `{form[0]}`. Remove one of them."
                yield _Unused(problem, is_harmless=key not in _OF_A_FILE)
        given = list(structs.astuple(given))
    if isinstance(given, dict):
        given = list(given.values())
    if isinstance(given, list):
        for part in given:
            yield from _outside_their_form(part)


def _overruled(key: str, case: Case, stack: Stack) -> Iterator[_Unused]:
    """Find a spec, a file or a limit under this key that another one takes the place of."""
    settings = stack.settings
    if key == "spec" and settings.spec:
        first = settings.modules[:1] if settings.modules else []
        if any(module.spec not in (None, settings.spec) for module in first):
            yield _Unused("the case and its first module both have a `spec`. Keep one.")
        yield from _spec_flags([*settings.flags, *(flag for one in first for flag in one.flags)])
    elif key == "modules":
        for module in settings.modules or ():
            if module.spec:
                yield from _spec_flags([*settings.flags, *module.flags])
    elif key == "weights":
        for scope, entries in (settings.weights or {}).items():
            if sum(bool(getattr(entry, "written", None)) for entry in listed(entries)) > 1:
                yield _Unused(f"the scope {scope!r} has several `written` archives. Keep one.")
    elif key == "tolerance":
        yield from _unreachable_tolerances(listed(settings.tolerance))
    elif key == "goldens":
        for metric, goldens in (settings.goldens or {}).items():
            if isinstance(goldens, list):
                yield from _repeated_goldens(metric, goldens)
    elif key == "values":
        passed = {value.use for call in case.sequence for value in call.inputs}
        for name in sorted(case.values.keys() - passed):
            problem = f"no call is given the value {name!r}. Pass it as {{use: {name}}}"
            yield _Unused(f"{problem}, or remove it.", is_harmless=name not in case.expect_values)


def _needless(key: str, case: Case, stack: Stack, names: Sequence[str]) -> Iterator[_Unused]:
    """Find whether the key has nothing in this case to act on."""
    given, reasons = getattr(stack.settings, key), []
    if key == "onnx_opset" and given:
        if all(suffix_of(label_of(module.source)) != ".onnx" for module in case.modules):
            reasons.append("no source is an .onnx file")
    elif key in ("xfail", "skip"):
        for entry in (one for own, _ in stack.own_layers for one in listed(getattr(own, key))):
            reasons += [
                f"`cases: {glob}` matches no case that this entry generates"
                for glob in listed(entry.cases)
                if not any(fnmatchcase(name, glob) for name in names)
            ]
    for reason in reasons:
        yield _Unused(f"`{key}` has no effect, as {reason}.", is_harmless=True)


def _spec_flags(flags: Sequence[str]) -> Iterator[_Unused]:
    for name in map(name_of, flags):
        if name in SPEC_FLAGS:
            yield _Unused(f"`spec` has no effect beside {name}. Keep one.")


def _unreachable_tolerances(entries: Sequence[schema.ToleranceEntry]) -> Iterator[_Unused]:
    for index, entry in enumerate(entries):
        if entry not in entries[:index] and any(
            earlier.output in (None, entry.output) and earlier.dtype in (None, entry.dtype)
            for earlier in entries[:index]
        ):
            problem = f"tolerance {index + 1} is never used, as an earlier one fits its results"
            yield _Unused(f"{problem}. Put the narrower one first, or join the two.")


def _repeated_goldens(metric: str, entries: Sequence[schema.GoldenEntry]) -> Iterator[_Unused]:
    limits: dict[object, float] = {}
    for entry in entries:
        places = [(sku, entry.measured_with) for sku in listed(entry.skus) or ["all"]]
        limit = entry.value * entry.factor
        if all(place in limits for place in places):
            problem = f"{metric} has two goldens for the same SKUs, and only one counts. Keep one."
            yield _Unused(problem, is_harmless=all(limits[place] == limit for place in places))
        limits = dict.fromkeys(places, limit) | limits
