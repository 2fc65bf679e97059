"""How many planted faults does init's draft catch, and what does its judge cost?

    python benchmarks/export_models.py MODELS
    python benchmarks/judging.py MODELS [FAULTS] [SKU]

Each fault is planted in a model's IR after the import, by a toolchain that wraps the real one. So
the judge sees the right program, and the device runs a wrong one.
"""

import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np
import yaml

from ci_tools.mlir.parse import Module, Operation

IREE_CI = (sys.executable, "-m", "ci_tools")
COMPILER = Path(iree.compiler.__path__[0], "_mlir_libs", "iree-compile")
RUNTIME = Path(iree.runtime.__path__[0]).with_name("_runtime_libs")
WRAPPER = f"""#!/bin/bash
for word; do case $word in --planted=*) planted=${{word#*=}};; *) rest+=("$word");; esac; done
[ -n "$planted" ] && [ "$1" = model.mlir ] || exec {COMPILER} "${{rest[@]}}"
exec {COMPILER} "$planted" --compile-from=input "${{rest[@]:1}}"
"""
Planter = Callable[[Operation, random.Random], str | None]


def _overwriting(
    operation: Operation, chooser: random.Random, sides: tuple[int, int]
) -> str | None:
    """Follow a matmul or a convolution with an operation that spoils one tile of its result."""
    if not re.search("matmul|conv", operation.name):
        return None
    kind, (name,) = operation.result_types[0], operation.results
    spelt, rank = operation.last_type, len(kind.shape)
    lines, inside = [], "%true"
    for axis, size in enumerate(kind.shape):
        side = min(((1,) * rank + sides)[axis - rank], size or 4)
        start = 0 if side == sides[1] > 8 else chooser.randrange((size or 4) // side) * side
        end = 1 << 30 if axis == rank - 1 and sides[1] > 8 else start + side
        lines += [
            f"%i{axis} = linalg.index {axis} : index",
            f"%start{axis} = arith.constant {start} : index",
            f"%end{axis} = arith.constant {end} : index",
            f"%from{axis} = arith.cmpi sge, %i{axis}, %start{axis} : index",
            f"%to{axis} = arith.cmpi slt, %i{axis}, %end{axis} : index",
            f"%both{axis} = arith.andi %from{axis}, %to{axis} : i1",
            f"%inside{axis} = arith.andi %both{axis}, {inside} : i1",
        ]
        inside = f"%inside{axis}"
    zero = "0" if kind.element[0] == "i" else "0.0"
    lines.append(f"%zero = arith.constant {zero} : {kind.element}")
    wrong = "%zero"
    if sides[0] > 1:  # a tile holds what belongs one tile further on
        lines += [
            f"%last = arith.constant {rank - 1} : index",
            f"%width = tensor.dim %right, %last : {spelt}",
            "%shift = arith.constant 7 : index",
            f"%moved = arith.addi %i{rank - 1}, %shift : index",
            "%other = arith.remui %moved, %width : index",
        ]
        index = ", ".join([*(f"%i{axis}" for axis in range(rank - 1)), "%other"])
        lines.append(f"%misplaced = tensor.extract %right[{index}] : {spelt}")
        wrong = "%misplaced"
    loops = ", ".join(f"d{axis}" for axis in range(rank))
    identity = f"affine_map<({loops}) -> ({loops})>"
    body = re.sub(
        r"%(?!right\b)",
        "%planted_",
        "\n".join(
            [
                "%true = arith.constant true",
                *lines,
                f"%chosen = arith.select {inside}, {wrong}, %value : {kind.element}",
                f"linalg.yield %chosen : {kind.element}",
            ]
        ),
    )
    return f"""{operation.text.replace(name, "%right", 1)}
{name} = linalg.generic {{indexing_maps = [{identity}, {identity}], iterator_types = {json.dumps(["parallel"] * rank)}}}
ins(%right : {spelt}) outs({operation.outs[0][0]} : {spelt}) {{
^bb0(%planted_value: {kind.element}, %planted_unused: {kind.element}):
{body}
}} -> {spelt}"""


def swapped_operand(operation: Operation, _: random.Random) -> str | None:
    text, count = re.subn(
        r"(arith\.(?:subf|divf)) (%in\w*), (%in\w*)", r"\1 \3, \2", operation.text
    )
    return text if count else None


def lost_bias(operation: Operation, _: random.Random) -> str | None:
    """Drop a vector that is added to a larger tensor, or that a convolution starts from."""
    ranks = [spelt.count("x") for _, spelt in operation.ins]
    if operation.name == "linalg.broadcast" and ranks == [1]:
        element = operation.outs[0][1].rpartition("x")[2][:-1]
        out, spelt = operation.outs[0]
        zero = f"%planted_zero = arith.constant 0.0 : {element}"
        fill = f"linalg.fill ins(%planted_zero : {element}) outs({out} : {spelt}) -> {spelt}"
        return f"{zero}\n{operation.results[0]} = {fill}" if element[0] != "i" else None
    if operation.name != "linalg.generic" or len(ranks) != 2 or min(ranks) != 1 or max(ranks) < 2:
        return None
    kept = operation.regions[0][0].arguments[ranks.index(max(ranks))]
    added = r"arith\.addf %in\w*, %in\w*"
    text, count = re.subn(added, f"arith.maximumf {kept}, {kept}", operation.text)
    return text if count else None


PLANTERS: dict[str, Planter] = {
    "wrong tile": lambda operation, chooser: _overwriting(operation, chooser, (8, 8)),
    "row of zeros": lambda operation, chooser: _overwriting(operation, chooser, (1, 1 << 30)),
    "swapped operand": swapped_operand,
    "lost bias": lost_bias,
}


def planted(printed: str, count: int) -> list[tuple[str, str]]:
    """Return programs with one fault each, as evenly from each kind as the model allows."""
    chooser, module = random.Random(0), Module.parse(printed)
    plain = module.printed()
    operations = [inner for outer in module.operations for _, inner in outer.walk()]
    found = []
    for kind, planter in PLANTERS.items():
        edits = [(old, new) for old in operations if old.results and (new := planter(old, chooser))]
        chooser.shuffle(edits)
        found += [(rank, kind, *edit) for rank, edit in enumerate(edits)]
    programs = []
    for _, kind, old, new in sorted(found, key=lambda fault: fault[0])[:count]:
        pattern = r"\s+".join(map(re.escape, old.text.split()))
        text, hits = re.subn(pattern, lambda _, new=new: new, plain, count=1)
        assert hits, old.text
        programs.append((kind, text))
    return programs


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
    unjudged.write_text(suite.read_text().replace("    reference: auto", "    reference: none"))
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


def faulty_cases(name: str, suite: Path, count: int) -> list[dict]:
    (case,) = yaml.safe_load(suite.read_text())["cases"]
    (result,), *_ = run(suite, "--sku", "cpu", "--compile-only")
    source = result["commands"][-1].split()[1]
    printed = subprocess.check_output([COMPILER, source, "--compile-to=input"], text=True)
    # The wrapping toolchain has no ONNX importer, so such a model is given as imported.
    weights = case.get("weights", {})
    case["weights"] = {scope: str(suite.with_name(file)) for scope, file in weights.items()}
    if (imported := Path(source).with_name("weights.irpa")).exists():
        case["weights"]["model"] = str(imported)
    case["source"] = source
    cases = [case | {"id": f"{name}/unchanged/0"}]
    for number, (kind, text) in enumerate(planted(printed, count)):
        (path := Path(f"{name}-{number}.mlir").absolute()).write_text(text)
        cases.append(case | {"id": f"{name}/{kind}/{number}", "flags": [f"--planted={path}"]})
    return cases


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
    shutil.copytree(RUNTIME, "faulty/tools", symlinks=True)
    Path("faulty/tools/iree-compile").write_text(WRAPPER)
    Path("faulty/tools/iree-compile").chmod(0o755)
    each = -(-faults // len(suites))
    cases = [case for name, suite in suites.items() for case in faulty_cases(name, suite, each)]
    Path("faults.yaml").write_text(yaml.safe_dump({"name": "", "cases": cases}))
    results, *_ = run("faults.yaml", "--sku", sku, "--toolchain", "faulty")
    report(results)


def report(results: list[dict]) -> None:
    """A fault that leaves the result as it was, or that does not compile, is not counted."""
    tally: Counter[tuple[str, bool]] = Counter()
    unchanged = {case["id"].split("/")[0]: case for case in results if "/unchanged/" in case["id"]}
    for case in results:
        model, kind, _ = case["id"].split("/")
        if kind == "unchanged":
            continue
        if case["stage"] != "compare" or case["comparisons"] == unchanged[model]["comparisons"]:
            print(f"not counted: {case['id']}: {case['reason'][:100]}")
            continue
        if case["outcome"] != "fail":
            print(
                f"missed: {case['id']}: {case['outcome']}, {case['metrics']['tolerance_used']:.2f} of its tolerance"
            )
        tally.update((group, case["outcome"] == "fail") for group in ("all", model, kind))
    for group in dict.fromkeys(group for group, _ in tally):
        print(f"{group}: {tally[group, True]} of {tally[group, True] + tally[group, False]} caught")


if __name__ == "__main__":
    folder, faults, sku = (*sys.argv[1:], *(None, "200", "cpu")[len(sys.argv) - 1 :])
    main(Path(folder).absolute(), int(faults), sku)
