"""How many planted faults does init's draft catch, and what does its judge cost?

    python benchmarks/export_models.py MODELS
    python benchmarks/judging.py MODELS [FAULTS] [SKU]

A toolchain that wraps the real one plants FAULTS in the programs after their import, and as many in
their kernels. So the judge sees the right program, and the device runs a wrong one.
"""

import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np
import planting
import yaml

IREE_CI = (sys.executable, "-m", "ci_tools")
COMPILER = Path(iree.compiler.__path__[0], "_mlir_libs", "iree-compile")
RUNTIME = Path(iree.runtime.__path__[0]).with_name("_runtime_libs")
PLANTING = Path(planting.__file__).absolute()
WRAPPER = """#!/bin/bash
[[ "$*" = *--planted=* ]] || exec {compiler} "$@"
exec {python} {planting} {compiler} "$@"
"""


def run(*words: object) -> tuple[list[dict], float, float]:
    """Return the cases, and the run's wall and processor seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run(
        [*IREE_CI, "run", *map(str, words), "--json"], capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode in (0, 1), done.stderr
    cases = json.loads(Path("iree-ci-results/results.json").read_text())["cases"]
    return cases, time.monotonic() - started, sum(after[:2]) - sum(before[:2])


def cost_of_judging(name: str, suite: Path, sku: str) -> bool:
    """Print the verdict and the times, and return whether the model passes."""
    unjudged = suite.with_name("unjudged.yaml")
    (case,) = yaml.safe_load(suite.read_text())["cases"]
    unjudged.write_text(
        yaml.safe_dump({"cases": [case | {"reference": "none", "verify": "results"}]})
    )
    seconds = []
    for file in (unjudged, suite):
        cache = tempfile.mkdtemp(dir=".")
        for _ in ("cold", "warm"):
            (case,), wall, _ = run(file, "--sku", sku, "--cache-dir", cache)
            seconds.append(wall)
    print(
        f"{name} on {sku}: {case['outcome']}, using {case['metrics'].get('tolerance_used', np.nan):.2f} of its tolerance; "
        f"cold {seconds[0]:.1f} -> {seconds[2]:.1f} s, warm {seconds[1]:.2f} -> {seconds[3]:.2f} s; {case['reason'][:400]}",
        flush=True,
    )
    return case["outcome"] == "pass"


def faulty_cases(name: str, suite: Path, count: int, sku: str) -> list[dict]:
    """Return the drafted case as it is, and once with each fault."""
    (case,) = yaml.safe_load(suite.read_text())["cases"]
    (result,), *_ = run(suite, "--sku", sku, "--compile-only")
    words = shlex.split(result["commands"][-1])
    command = [COMPILER, *words[1 : words.index("-o")]]
    weights = case.get("weights", {})
    case["weights"] = {scope: str(suite.with_name(file)) for scope, file in weights.items()}
    case["source"] = str(suite.with_name(case["source"]))
    cases = [case | {"id": f"{name}/unchanged/none/0"}]
    for place, phase, suffix, plant in (
        ("program", "input", "mlir", planting.program_faults),
        ("kernel", "executable-sources", "json", planting.kernel_faults),
    ):
        printed = subprocess.check_output([*command, f"--compile-to={phase}"], text=True)
        for number, (kind, text) in enumerate(plant(printed, count)):
            (path := Path(f"{name}-{number}.{suffix}").absolute()).write_text(text)
            flags = [*case.get("flags", ()), f"--planted={path}"]
            cases.append(case | {"id": f"{name}/{place}/{kind}/{number}", "flags": flags})
    return cases


def write_toolchain(folder: Path) -> None:
    shutil.copytree(RUNTIME, tools := folder / "tools", symlinks=True)
    wrapper = WRAPPER.format(compiler=COMPILER, python=sys.executable, planting=PLANTING)
    (tools / "iree-compile").write_text(wrapper)
    (tools / "iree-compile").chmod(0o755)
    (tools / "iree-opt").symlink_to(COMPILER.with_name("iree-opt"))
    (packages := folder / "python_packages").mkdir()  # for the ONNX importer
    (packages / "iree_compiler").symlink_to(RUNTIME.parent.parent)


def main(models: Path, faults: int, sku: str) -> None:
    os.chdir(tempfile.mkdtemp())
    os.environ["IREE_CI_CACHE_DIR"] = str(Path("cache").absolute())
    suites = {}
    for folder in sorted(models.iterdir()):
        shutil.copytree(
            folder, own := Path(folder.name).absolute(), ignore=shutil.ignore_patterns("*.yaml")
        )
        (model,) = own.glob(f"{folder.name}.[mo]*")
        subprocess.run(
            [*IREE_CI, "init", model, "--out", own / "suite.yaml"], check=True, capture_output=True
        )
        if cost_of_judging(folder.name, own / "suite.yaml", sku):
            suites[folder.name] = own / "suite.yaml"
    if not faults:
        return
    write_toolchain(Path("faulty"))
    each = -(-faults // len(suites))
    cases = [case for name in suites for case in faulty_cases(name, suites[name], each, sku)]
    Path("faults.yaml").write_text(yaml.safe_dump({"name": "", "cases": cases}))
    results, *_ = run("faults.yaml", "--sku", sku, "--toolchain", "faulty")
    report(results)


def report(results: list[dict]) -> None:
    """A fault that leaves the result as it was, or that does not compile, is not counted."""
    tally: Counter[tuple[str, bool]] = Counter()
    unchanged = {case["id"].split("/")[0]: case for case in results if "/unchanged/" in case["id"]}
    for case in results:
        model, place, kind, _ = case["id"].split("/")
        if place == "unchanged":
            print(f"{model}, unchanged: {case['outcome']}")
            continue
        if case["stage"] != "compare" or case["comparisons"] == unchanged[model]["comparisons"]:
            print(f"not counted: {case['id']}: {case['reason'][:100]}")
            continue
        if case["outcome"] != "fail":
            print(
                f"missed: {case['id']}: {case['outcome']}, {case['metrics']['tolerance_used']:.2f} of its tolerance"
            )
        groups = ("all", f"all, {place}", f"{model}, {place}", kind)
        tally.update((group, case["outcome"] == "fail") for group in groups)
    for group in sorted({group for group, _ in tally}):
        print(f"{group}: {tally[group, True]} of {tally[group, True] + tally[group, False]} caught")


if __name__ == "__main__":
    folder, faults, sku = (*sys.argv[1:], *(None, "200", "cpu")[len(sys.argv) - 1 :])
    main(Path(folder).absolute(), int(faults), sku)
