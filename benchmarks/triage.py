"""Triage on whole models: a real miscompile of IREE 3.4.0, and faults planted in two models.

    python benchmarks/triage.py [concat] [minilm] [punet-mini]

The concat check starts from an empty cache, and its time leaves out installing 3.4.0.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.measuring import IREE_CI, at_least, at_most
from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.toolchain.locate import locate
from tests.support import faults

CONCAT_SECONDS = 300
CONCAT_LINES = 15
SUITES = {"minilm": "models", "punet-mini": "punet-mini"}
FAULT = ("arith.addf", "arith.subf")


def iree_ci(*arguments: object) -> tuple[dict, float]:
    started = time.monotonic()
    command = [IREE_CI, *map(str, arguments), "--sku", "cpu", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout), time.monotonic() - started


def reproduces(record: dict, folder: Path) -> bool:
    """Whether the report's commands get as far as a mismatch."""
    path = f"{Path(IREE_CI).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(record["reproducer"]["commands"])
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env={"PATH": path}, capture_output=True, check=False
    )
    return b"[FAILED]" in done.stdout + done.stderr


def concat(folder: Path) -> bool:
    with Cache(cache_folder(os.environ.get("IREE_CI_CACHE_DIR"))) as cache:
        old = locate("3.4.0", cache).python_paths[0]
    suite = faults.buried_concat(folder, 11, 11)
    cold = ("--cache-dir", folder / "cache", "--out", folder / "out")
    record, seconds = iree_ci("triage", suite, "--toolchain", old, *cold)
    elsewhere = record["classification"]["fails_on_installed_release"]
    real = elsewhere is False and reproduces(record, folder / "out")
    verdicts = [
        at_least("concat: the model", record["dispatch"]["of"], 20, "dispatches"),
        at_most("concat: the reproducer", record["reproducer"]["lines"], CONCAT_LINES, "lines"),
        at_most("concat: triage", seconds, CONCAT_SECONDS, "s"),
        report("concat: the report's commands", "fail on 3.4.0 only", real),
    ]
    return all(verdicts)


def planted(model: str, folder: Path) -> bool:
    results, _ = iree_ci("run", SUITES[model], "--out", folder / "run")
    case = results["cases"][0]
    compiling = next(line for line in case["commands"] if line.startswith("iree-compile"))
    _, source, *flags = shlex.split(compiling)[:-2]
    executables = faults.executables_of(source, folder, flags)
    suitable = [name for name, text in executables.items() if FAULT[0] in text]
    numbers = {name: int(name.rpartition("_")[2]) for name in executables}
    name = min(suitable, key=lambda it: abs(numbers[it] - max(numbers.values()) / 2))
    flag = faults.substitution_flag(folder, name, executables[name].replace(*FAULT, 1))
    tools = faults.corrupting_toolchain(folder / "tools", rf"@{re.escape(name)}\b", *FAULT)
    met = True
    for way, option in (("flag", f"--compile-flag={flag}"), ("compiler", f"--toolchain={tools}")):
        out = folder / way
        record, seconds = iree_ci(
            "triage", SUITES[model], "--only", case["id"], option, "--out", out
        )
        named = (record["dispatch"] or {}).get("executable")
        right = named == name and reproduces(record, out)
        met &= report(f"{model}, planted by a {way}: {named}, {seconds:.0f} s", name, right)
    return met


def report(figures: str, target: str, met: bool) -> bool:
    print(f"{figures} (target: {target}): {'met' if met else 'MISSED'}", flush=True)
    return met


def main() -> int:
    verdicts = []
    for check in sys.argv[1:] or ["concat", *SUITES]:
        with tempfile.TemporaryDirectory() as name:
            verdicts.append(concat(Path(name)) if check == "concat" else planted(check, Path(name)))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
