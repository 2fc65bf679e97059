"""Each option of `run` is passed on or refused, by every command that takes it."""

import dataclasses
import inspect
from pathlib import Path

import click
import pytest

from ci_tools.cli import request as request_module
from ci_tools.cli.main import cli
from ci_tools.cli.request import request_from
from ci_tools.github import job_steps
from ci_tools.github.job_plan import read_plan
from ci_tools.model.options import RunOptions
from ci_tools.model.results import RunRecord
from ci_tools.run.recorded import replay_options
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite

# What a command needs before it gets as far as its request.
NEEDS = {
    "accept": ["folder"],
    "bundle": ["--out", "cases.bundle"],
    "diff": ["folder", "folder"],
    "history add": ["folder", "--to", "store"],
    "history show": ["store"],
    "history steps": ["store"],
    "init": ["double.mlir"],
    "job plan": ["suite.yaml", "--plan", "plan"],
    "profile": ["--bundle", "other.json"],
    "report": ["folder"],
    "repro": ["folder"],
    "spec which": ["punet"],
}
VALUES = {
    "compile_flag": "--iree-opt-level=O1",
    "env": "HSA_XNACK=1",
    "mirror": "https://host.invalid/=folder",
    "shard": "1/2",
    "sku": "mi300x",
    "keywords": "c0",
    "markers": "not slow",
    "only": "demo/c0",
    "preset": "pr",
    "baseline": "folder",
    "toolchain": "folder",
    "base_toolchain": "folder",
}
# These name where this one command writes, or are documented to have no effect and hidden.
NOT_PASSED_ON = {"out", "artifact_directory", "cache_modules", "rocprof"}
# With these, an option that would be refused as idle has something to do.
WITH = {
    "durations": ["--shard", "1/2"],
    "simulation_limit": ["--simulate", "--sku", "mi300x"],
    "simulator": ["--sku", "mi300x"],
    "simulate": ["--sku", "mi300x"],
    "check_races": ["--simulate", "--sku", "mi300x"],
    **{
        name: ["--baseline", "folder"]
        for name in ("min_effect", "accepted", "no_shortcut", "base_toolchain", "skip_unchanged")
    },
}


def leaves(command=cli, path=()):
    if path and (not isinstance(command, click.Group) or command.invoke_without_command):
        yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from leaves(command.get_command(context, name), (*path, name))


COMMANDS = dict(leaves())
OF_RUN = {option.name for option in COMMANDS["run"].params if isinstance(option, click.Option)}


def shared_options(name):
    return [option for option in COMMANDS[name].params if option.name in OF_RUN - NOT_PASSED_ON]


def typed(option):
    """Return the words that give an option a value other than its default."""
    flag = max(option.opts, key=len)
    if option.is_flag:
        return [flag]
    if option.name in VALUES:
        value = VALUES[option.name]
    elif isinstance(option.type, click.Path):
        value = "folder" if option.type.dir_okay else "file.json"
    else:
        value = "3"
    return [f"{flag}={value}"] if flag.startswith("--") else [flag, value]


@pytest.fixture(autouse=True)
def _files():
    suite(RIGHT)
    write("iree-ci.toml", "[preset.pr]\n")
    for name in ("file.json", "other.json", "folder/file"):
        write(name, "{}")


class Reached(BaseException):
    """Stops a command at the point where its options have become values."""


@pytest.fixture
def received(monkeypatch):
    """Return what a command's function made of a command line, or else the refusal."""

    def stop(given):
        frame = inspect.currentframe().f_back
        own = {
            name: frame.f_locals[name]
            for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
        }
        own.pop("given", None)
        taken_first = [frame.f_locals.get(name) for name in ("asked", "query")]
        raise Reached(request_from(given), own, taken_first)

    monkeypatch.setattr(request_module, "request_from", stop)

    def run(name, *words):
        try:
            return iree_ci(*name.split(), *NEEDS.get(name, ()), *words)
        except Reached as reached:
            return reached.args

    return run


def makes_a_request(name):
    """The others name each option as an argument, and ruff fails if one goes unused."""
    return "given" in inspect.signature(COMMANDS[name].callback).parameters


@pytest.mark.parametrize("name", [name for name in COMMANDS if makes_a_request(name)])
def test_every_option_reaches_the_request_or_is_refused_by_name(name, received):
    plain = received(name)
    assert isinstance(plain, tuple), plain.text
    for option in shared_options(name):
        found = received(name, *typed(option))
        if isinstance(found, tuple):
            assert found != plain, f"{name} drops {option.opts[0]}"
        else:
            assert found.code == 2 and any(flag in found.stderr for flag in option.opts), found.text


def test_an_option_before_a_subcommand_that_lacks_it_is_refused():
    done = iree_ci("cache", "--json", "verify")
    assert done.code == 2 and "verify does not take --json" in done.stderr


def test_a_command_cannot_declare_an_option_that_no_field_takes():
    with click.Context(cli), pytest.raises(TypeError, match="new_option"):
        request_from({"new_option": 1})


@pytest.mark.parametrize("option", shared_options("repro"), ids=lambda option: option.name)
def test_repro_puts_each_option_over_the_recorded_ones(option, received):
    request = received("repro", *typed(option), *WITH.get(option.name, ()))[0]
    if option.name in RunOptions.__struct_fields__:
        replayed = replay_options(RunRecord("cpu"), request.options)
        assert getattr(replayed, option.name) == getattr(request.options, option.name)
        assert getattr(replayed, option.name) != getattr(RunOptions(), option.name)
    else:
        assert getattr(request, option.name)


def value_in(request, name):
    for part in (request, *(getattr(request, field.name) for field in dataclasses.fields(request))):
        if name in getattr(part, "__struct_fields__", getattr(part, "__dataclass_fields__", ())):
            return getattr(part, name)
    raise AssertionError(f"no field takes {name}")


# The plan itself acts on these: it prints, splits the cases, or picks the runner's cache.
SPENT_ON_THE_PLAN = {"as_json", "durations", "shard", "cache_dir"}


@pytest.mark.parametrize(
    "option",
    [option for option in shared_options("job plan") if option.name not in SPENT_ON_THE_PLAN],
    ids=lambda option: option.name,
)
def test_a_planned_job_or_its_report_gets_each_option(option, received, monkeypatch):
    if option.name == "pins":
        write("file.json", '{"format": 1, "sha256": {}}')
    words = [*typed(option), *WITH.get(option.name, ())]
    asked = received("job plan", *words)
    monkeypatch.setattr(request_module, "request_from", request_from)
    done = iree_ci("job", "plan", *NEEDS["job plan"], *words)
    if done.code:
        assert done.code == 2 and any(flag in done.stderr for flag in option.opts), done.text
        return
    plan = Path("plan").absolute()
    of_job = job_steps.request_to_run(read_plan(plan).jobs[0].name, plan, None, None)
    of_report = job_steps.request_to_report(plan)[0]
    step = of_report if option.name == "job_summary_path" else of_job
    assert value_in(step, option.name) == value_in(asked[0], option.name)
