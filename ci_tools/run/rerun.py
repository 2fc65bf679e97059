"""Spells a run's options as the `iree-ci` command that runs a case again."""

import shlex

from msgspec import Struct, structs

from ci_tools.model.case import Case
from ci_tools.model.results import RunRecord
from ci_tools.toolchain.backends.registry import sku_to_repeat

_NO_BEARING = ("sku", "jobs", "retries", "preset", "settings")
# What `repro` needs to be told, or it would use the recorded value.
_TURNED_OFF = {("simulate", False): "--no-simulate", ("run_wrapper", ""): "--run-wrapper="}


def repro_command(case: Case, run: RunRecord, sku: str) -> str:
    """Return the command that runs one case again, from any directory and with no variables.

    `sku` is the one that the suite was loaded for, which is never left to detection.
    """
    suite = [] if run.options.bundle else [case.suite]
    words = ["iree-ci", "run", *suite, "--only", case.id]
    words += ["--sku", sku_to_repeat(run.options.sku, sku)]
    # --simulator implies it, but a report for other machines leaves that path out.
    options = structs.replace(run.options, simulate=run.options.wants_simulator or None)
    if not options.simulate:
        options = structs.replace(options, simulation_limit=None)
    words += [*as_flags(run.suite_options), *as_flags(options)]
    # The file's values are spelled out, and its top level may hold some that a preset turned off.
    return shlex.join([*words, "--no-settings"] if run.options.settings else words)


def as_flags(options: Struct) -> list[str]:
    """Spell options as a command line. Each field is the flag of the same name."""
    words: list[str] = []
    for name, value in structs.asdict(options).items():
        flag = f"--{name.replace('_', '-')}"
        if (name, value) in _TURNED_OFF:
            words.append(_TURNED_OFF[name, value])
        if name in _NO_BEARING or not value:
            continue
        if value is True:
            words.append(flag)
            continue
        for item in map(str, value if isinstance(value, tuple) else (value,)):
            words += [f"{flag}={item}"] if item.startswith("-") else [flag, item]
    return words
