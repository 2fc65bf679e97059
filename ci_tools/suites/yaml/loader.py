"""Loads a YAML suite into cases."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ci_tools.model.case import (
    Benchmark,
    Case,
    CaseCall,
    ExpectedFailure,
    Location,
    Module,
    Skip,
    Value,
    Weights,
    label_of,
)
from ci_tools.model.target import Target
from ci_tools.model.tensors.values import IGNORED, parse_inline
from ci_tools.suites.generators.recipes import expand
from ci_tools.suites.resolve import LoadContext, blaming, module_of
from ci_tools.suites.yaml import fields, schema
from ci_tools.suites.yaml.layers import Stack, layers_of, named_cases
from ci_tools.suites.yaml.matrix import Expanded, expand_matrix
from ci_tools.suites.yaml.unused import check_keys_are_used
from ci_tools.toolchain.cache.artifacts import suffix_of
from ci_tools.util import limits
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import LineDict, LineList, line_of, listed
from ci_tools.util.documents.yaml_reader import read_yaml
from ci_tools.util.errors import BadFileError, UsageError, suggest
from ci_tools.util.files import absolute

_Entries = Mapping[str, str | schema.ValueEntry]
_SEEDS_PER_CALL = 1000  # so that no two random inputs of a case are alike by default


def load_yaml_suite(path: Path, context: LoadContext) -> list[Case]:
    return [case for _, case in cases_in(read_yaml(path), path, context)]


def cases_in(raw: Any, path: Path, context: LoadContext) -> list[tuple[int, Case]]:
    """Return the cases of a parsed suite, each with the index of the entry that made it."""
    if isinstance(raw, dict) and path.suffix == ".json" and "cases" not in raw:
        fix = "For one of IREE's own tests, name its suite's folder and choose it with --only."
        raise BadFileError(path, None, f"not a suite, since it has no `cases`. {fix}")
    if isinstance(raw, dict):  # first, since a later format may have keys that we do not know
        line = line_of(raw, "format")
        if decode(raw.get("format", schema.FORMAT), int, path, line) > schema.FORMAT:
            raise BadFileError(
                path, line, f"we read suite format {schema.FORMAT}. Upgrade iree-ci."
            )
        _check_count(len(listed(raw.get("cases"))), path)
    suite = decode(_heading(raw), schema.SuiteFile, path, 1)
    name = path.stem if suite.name is None else suite.name
    spec_dirs = _spec_dirs(suite, raw, path)
    cases = []
    for index, expanded, entry, stack, named in _entries(raw, context.target, path):
        variant = expanded.variant
        if variant and name:
            variant = replace(variant, group=f"{name}/{variant.group}")
        with stack.at("id"):
            if not entry.id.strip() or not entry.id.isprintable():
                raise UsageError(f"{entry.id!r} cannot be an id. Use printable text on one line.")
            starts = _starting_points(stack, path, context.target)
            names = [start.id for start in starts]
            for start in starts:
                case_id = "/".join(filter(None, (name, entry.id, start.id)))
                if variant:  # so that `cases` in `xfail` and `skip` can pick variants
                    start = replace(start, id=case_id.removeprefix(f"{name}/"), variant=variant)
                case = _complete(start, stack, path.parent, context.target)
                case = check_keys_are_used(case, stack, names)
                case = _searching(case, spec_dirs) if spec_dirs else case
                origin = Location(str(path), stack.line("id"))
                xfails = (*case.xfails, *named.get(start.id, ()))
                cases.append((index, replace(case, id=case_id, origin=origin, xfails=xfails)))
        _check_count(len(cases), path)
    return cases


def _check_count(count: int, path: Path) -> None:
    if count > limits.CASES:
        raise BadFileError(path, None, f"over {limits.CASES:,} cases. Run fewer at once.")


def _spec_dirs(suite: schema.SuiteFile, raw: Any, path: Path) -> tuple[str, ...]:
    folders = [absolute(name, path.parent) for name in listed(suite.spec_dirs)]
    if missing := next((folder for folder in folders if not folder.is_dir()), None):
        problem = f"`spec_dirs` names {missing}, which is not a folder. Check the path."
        raise BadFileError(path, line_of(raw, "spec_dirs"), problem)
    return tuple(map(str, folders))


def _searching(case: Case, folders: tuple[str, ...]) -> Case:
    modules = (
        replace(module, spec=replace(module.spec, folders=folders))
        if module.spec and module.spec.family
        else module
        for module in case.modules
    )
    return replace(case, modules=tuple(modules))


def _heading(raw: Any) -> Any:
    """Return the file without its cases and defaults, in which a matrix must first be expanded."""
    if not isinstance(raw, dict) or raw.get("cases") is None:
        return raw
    heading = copy(raw)
    heading.update(cases=[], defaults={})
    return heading


def _entries(
    raw: Any, target: Target, path: Path
) -> Iterator[tuple[int, Expanded, schema.CaseEntry, Stack, dict[str, list[ExpectedFailure]]]]:
    """Yield each case's entry, once for every variant of its matrix."""
    shared: object = object()  # the defaults as last decoded, which only a matrix changes
    for index, whole in enumerate(listed(raw["cases"])):
        parsed, named = _split_named_failures(whole, path)
        for expanded in expand_matrix(parsed, raw.get("defaults", {}), path):
            if expanded.defaults is not shared:
                shared, line = expanded.defaults, line_of(raw, "defaults")
                decoded = decode(shared, schema.Defaults, path, line, name="'defaults'")
                defaults = layers_of(decoded, shared, target, path)
            line = line_of(raw["cases"], index) or line_of(raw, "cases")
            entry = decode(expanded.entry, schema.CaseEntry, path, line, name="'cases'")
            stack = Stack(defaults + layers_of(entry, expanded.entry, target, path), path)
            yield index, expanded, entry, stack, named


def _split_named_failures(entry: Any, path: Path) -> tuple[Any, dict[str, list[ExpectedFailure]]]:
    """Take the expected failures that name their cases out of an entry, and index them by name.

    `accept` may write one for each of thousands of variants, and each variant would read them all.
    """
    named: dict[str, list[ExpectedFailure]] = defaultdict(list)
    if not (isinstance(entry, LineDict) and entry.get("xfail")):
        return entry, named
    others = LineList(line_of(entry, "xfail"))
    for index, item in enumerate(listed(entry["xfail"])):
        line = line_of(entry["xfail"], index) or others.line or 1
        if names := named_cases(item):
            with blaming(path, line):
                written = decode(item, schema.ExpectedFailureEntry, path, line, name="'xfail'")
                failure = fields.expected_failure(written)
            for name in dict.fromkeys(names):
                named[name].append(failure)
        else:
            others.lines[len(others)] = line
            others.append(item)
    if named:
        entry = entry.without("xfail")
        entry["xfail"] = others
    return entry, named


def _starting_points(stack: Stack, path: Path, target: Target) -> list[Case]:
    """Return the entry's cases, so far with only their modules and the last part of their ids."""
    settings, base = stack.settings, path.parent
    if [settings.source, settings.modules or None, settings.generate].count(None) != 2:
        raise UsageError(
            "a case needs one of `source`, `modules` and `generate`. "
            "Give exactly one, counting any in `defaults`."
        )
    if settings.generate is not None:
        with stack.at("generate"):
            return expand(stack.parsed("generate"), target, path)
    if isinstance(settings.source, schema.SourceEntry) and settings.source.torch is not None:
        with stack.at("weights"):
            if settings.weights:
                raise UsageError("a PyTorch module brings its weights. Load them there instead.")
        with stack.at("source"):
            case = fields.torch_case(settings.source, settings.env, base)
        return [replace(case, inputs=()) if settings.calls else case]
    if settings.source is not None:
        with stack.at("source"):
            return [Case("", (Module(fields.file(settings.source, base)),))]
    modules = []
    for index, entry in enumerate(settings.modules or ()):
        with stack.at("modules", index):
            source, spec = fields.file(entry.source, base), fields.spec(entry.spec, base)
            modules.append(Module(source, fields.flags(entry.flags), spec=spec))
    return [Case("", tuple(modules))]


def _complete(start: Case, stack: Stack, base: Path, target: Target) -> Case:
    settings = stack.settings
    changes = _data(start, stack, base) | _expectations(start, stack, target)
    for key in ("function", "recorded", "compile_only", "timeout"):
        if getattr(settings, key) is not None:
            changes[key] = getattr(settings, key)
    changes["verify"] = "dispatches" if settings.verify == "dispatches" else None
    if settings.run_flags:
        with stack.at("run_flags"):
            changes["run_flags"] = start.run_flags + fields.run_flags(settings.run_flags)
    for name, value in settings.env.items():
        with stack.at("env", name):
            fields.check_variable(name, value)
    changes["env"] = settings.env
    if settings.benchmark is not None:
        with stack.at("benchmark"):
            changes["benchmark"] = fields.benchmark(settings.benchmark, start.benchmark)
    markers = tuple(dict.fromkeys((*start.markers, *settings.markers)))
    case = replace(start, modules=_modules(start, stack, base), markers=markers, **changes)
    case = _with_calls(case, stack, base)
    with stack.at("reference"):
        case = _with_reference(case, stack, base)
    if settings.weights is not None:
        with stack.at("weights"):
            case = replace(case, weights=_weights(case, settings, base))
    if settings.benchmark is None and any(golden.metric == "time_ms" for golden in case.goldens):
        case = replace(case, benchmark=case.benchmark or Benchmark())
    return case


def _modules(start: Case, stack: Stack, base: Path) -> tuple[Module, ...]:
    """Give the case's flags to every module, and its spec to the first."""
    settings = stack.settings
    with stack.at("flags"):
        shared = fields.flags(settings.flags)
    with stack.at("spec"):
        spec = fields.spec(settings.spec, base)
    written = {
        scope: entry.written
        for scope, entry in _weights_entries(settings)
        if not isinstance(entry, str) and entry.written
    }
    modules = []
    for module in start.modules:
        made = module_of(module.source, shared + module.flags, base, spec or module.spec)
        modules.append(replace(made, onnx_opset=settings.onnx_opset, writes_weights=written))
        spec, written = None, {}
    return tuple(modules)


def _weights(case: Case, settings: schema.Settings, base: Path) -> tuple[Weights, ...]:
    # A case that is judged by default has a reference too. `auto` beside `expect` keeps its draws.
    has_reference = bool(case.reference) or settings.reference == "auto"
    source = case.modules[0].source
    return tuple(
        Weights(scope, fields.weights_file(given, source, base, has_reference=has_reference))
        for scope, given in _weights_entries(settings)
        if isinstance(given, str) or not given.written
    )


def _weights_entries(settings: schema.Settings) -> list[tuple[str, str | schema.WeightsEntry]]:
    """List each archive with its scope, which may be spread over several."""
    return [
        (scope, entry)
        for scope, entries in (settings.weights or {}).items()
        for entry in (entries if isinstance(entries, list) else [entries])
    ]


def _data(start: Case, stack: Stack, base: Path) -> dict[str, Any]:
    settings = stack.settings
    changes: dict[str, Any] = {}
    for key, entries in (("inputs", settings.inputs), ("expect", settings.expect)):
        if entries is not None:
            values = []
            for index, entry in enumerate(entries):
                with stack.at(key, index):
                    values.append(fields.value(entry, index, base))
            changes[key] = tuple(values)
    is_computed = settings.reference not in (None, "none", "auto")
    is_computed |= bool(start.expect and settings.expect is None)
    if settings.tolerance is not None:
        with stack.at("tolerance"):
            changes["tolerances"] = tuple(
                fields.tolerance(entry, is_computed=is_computed)
                for entry in listed(settings.tolerance)
            )
    elif is_computed:
        changes["tolerances"] = tuple(
            replace(tolerance, equal_nan=False) for tolerance in start.tolerances
        )
    return changes


def _expectations(start: Case, stack: Stack, target: Target) -> dict[str, Any]:
    settings = stack.settings

    def concerns(globs: list[str] | str) -> bool:
        return not globs or any(fnmatchcase(start.id, glob) for glob in listed(globs))

    xfails, skips, goldens = list(start.xfails), list(start.skips), list(start.goldens)
    for index, failure in enumerate(listed(settings.xfail)):
        if concerns(failure.cases):
            with stack.at("xfail", index):
                xfails.append(fields.expected_failure(failure))
    for index, skip in enumerate(listed(settings.skip)):
        if concerns(skip.cases):
            with stack.at("skip", index):
                skips.append(Skip(skip.reason, fields.sku_names(skip.skus), skip.simulated))
    if settings.skus:
        with stack.at("skus"):
            if not target.is_one_of(names := fields.sku_names(settings.skus)):
                skips.append(Skip(f"only for {', '.join(names)}"))
    for metric, golden in (settings.goldens or {}).items():
        with stack.at("goldens", metric):
            goldens += fields.goldens(metric, golden)
    return {"xfails": tuple(xfails), "skips": tuple(skips), "goldens": tuple(goldens)}


def _with_reference(case: Case, stack: Stack, base: Path) -> Case:
    given = stack.settings.reference
    if given == "none":
        return case
    if given is None or given == "auto":
        return case.judged_by_default()
    if isinstance(given, schema.ReferenceEntry):
        case = replace(case, reference=fields.python_reference(given, base))
    else:
        case = replace(case, reference=given)
    if stack.settings.expect or case.expect_values or any(call.expect for call in case.calls):
        raise UsageError("`expect` and `reference` both say what is right. Keep one.")
    is_onnx = [suffix_of(label_of(module.source)) == ".onnx" for module in case.modules]
    if case.reference == "onnxruntime" and is_onnx != [True]:
        raise UsageError("ONNX Runtime needs one .onnx source. Use `reference: auto` instead.")
    if case.reference == "onnxruntime" and case.calls:
        raise UsageError("ONNX Runtime makes one call. Use `reference: auto` instead.")
    return replace(case, expect=())


def _with_calls(case: Case, stack: Stack, base: Path) -> Case:
    """Add `values`, `calls` and `expect_values`. Without `calls`, the case's one call is used."""
    settings = stack.settings
    for key in ("inputs", "expect"):
        with stack.at(key):
            if settings.calls and getattr(case, key):
                raise UsageError(
                    f"a case with `calls` has no `{key}` of its own. Give each call's."
                )
            _check_uses(getattr(case, key), (settings.values or {}) if key == "inputs" else None)
    if not (settings.values or settings.calls or settings.expect_values):
        return case
    values = _named(settings.values or {}, "values", stack, base)
    calls, known = [], set(values)
    for index, entry in enumerate(settings.calls or ()):
        with stack.at("calls", index):
            calls.append(_call(entry, case.function, index * _SEEDS_PER_CALL, base))
            _check_uses(calls[-1].inputs, known)
            _check_uses(calls[-1].expect, None)
            known |= set(entry.results)
    expect_values = _named(settings.expect_values or {}, "expect_values", stack, base)
    for name in expect_values:
        with stack.at("expect_values", name):
            _check_uses([Value(use=name)], known)
    return replace(
        case,
        inputs=(),
        expect=(),
        values=values,
        calls=tuple(calls) or case.sequence,
        expect_values=expect_values,
    )


def _call(entry: schema.CallEntry, function: str | None, first_seed: int, base: Path) -> CaseCall:
    names = entry.results
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"`results` has {twice!r} twice. Give each result its own name.")
    inputs, expect = (
        tuple(fields.value(entry, at, base) for at, entry in enumerate(entries, first_seed))
        for entries in (entry.inputs, entry.expect)
    )
    return CaseCall(entry.function or function, inputs, expect, tuple(names), entry.repeat)


def _named(entries: _Entries, key: str, stack: Stack, base: Path) -> dict[str, Value]:
    values = {}
    for place, (name, entry) in enumerate(entries.items(), 1):
        with stack.at(key, name):
            value = values[name] = fields.value(entry, _SEEDS_PER_CALL - place, base)
            _check_uses([value], None)
            is_literal = not value.file and value.text not in IGNORED
            if value.mode == "*" or not (
                value.file or (is_literal and parse_inline(value.text).type)
            ):
                raise UsageError(f"{name} must be one tensor. Write it like 4xf32=0 or @file.npy.")
    return values


def _check_uses(values: Collection[Value], known: Collection[str] | None) -> None:
    for name in (value.use for value in values if value.use):
        if known is None:
            raise UsageError(
                "`use` goes in `inputs`. To check a named tensor, use `expect_values`."
            )
        if name not in known:
            problem = f"{name!r} is in neither `values` nor an earlier call's `results`"
            raise UsageError(f"{problem}. {suggest(name, known) if known else 'Add it to one.'}")
