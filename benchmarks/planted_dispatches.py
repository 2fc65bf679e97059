"""Plants a wrong value, and a slowdown, in one dispatch at a time, and sees whether it is named.

    python benchmarks/planted_dispatches.py [--places N] [punet-mini] [minilm] [wrong] [slow]

A wrapper around the compiler plants them. Each place costs two or more compiles of the model.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks.measuring import IREE_CI, at_least, at_most  # noqa: E402
from tests.support import faults  # noqa: E402

SUITES = {"punet-mini": "punet-mini", "minilm": "models"}
NAMED_SHARE = 0.9
SLOW_STEPS = 10**7  # in a run of the model
YIELD = r"linalg\.yield (%\w+) : ({})\n"
OFF_BY = r"%off = arith.constant {} : \2\n%bad = arith.{} \1, %off : \2\nlinalg.yield %bad : \2\n"
# The value stays as it is, but the compiler cannot know that.
SLOW = r"""%from = arith.constant 0 : index
%by = arith.constant 1 : index
%to = arith.constant {} : index
%never = arith.constant 7.0 : \2
%spun = scf.for %turn = %from to %to step %by iter_args(%wave = \1) -> \2 {{
  %next = math.sin %wave : \2
  scf.yield %next : \2
}}
%odd = arith.cmpf oeq, %spun, %never : \2
%same = arith.select %odd, %never, \1 : \2
linalg.yield %same : \2
"""

Record = dict[str, Any]


def run(suite: object, out: Path, *options: object) -> Record:
    command = [IREE_CI, "run", suite, "--sku", "cpu", "--json", "--out", out, *options]
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)["cases"][0]


def spread(records: list[Record], count: int) -> list[Record]:
    if len(records) < count:
        sys.exit(f"only {len(records)} dispatches can take this fault. Lower --places")
    return [records[(2 * at + 1) * len(records) // (2 * count)] for at in range(count)]


def planted(folder: Path, record: Record, types: str, new: str) -> Path:
    where = rf"@{re.escape(record['name'])}\b"
    return faults.corrupting_toolchain(folder / record["name"], where, YIELD.format(types), new)


def told(record: Record, named: list[str], case: Record) -> bool:
    is_right = named[:1] == [record["name"]]
    verdict = "named" if is_right else f"NOT NAMED, but {named[:1]}: {case['reason'][:200]}"
    print(f"  {record['name']}: {verdict}", flush=True)
    return is_right


def wrong_values(model: str, folder: Path, places: int) -> bool:
    def named(case: Record) -> list[str]:
        return [it["name"] for it in case["dispatch_checks"] if it["verdict"] == "wrong"]

    clean = run(SUITES[model], folder / "clean")
    print(f"{model}, unchanged: {clean['outcome']}: {clean['reason']}", flush=True)
    suitable = [it for it in clean["dispatches"] if re.search(r"\b(add|mul)", it.get("fused", ""))]
    hits = 0
    for record in spread(suitable, places):
        if "muli" in record["fused"]:
            tools = planted(folder, record, "i32", OFF_BY.format(1, "addi"))
        elif "fptosi" in record["fused"]:
            tools = planted(folder, record, "i8", OFF_BY.format(1, "addi"))
        else:
            tools = planted(folder, record, "f32|f16", OFF_BY.format(0.02, "addf"))
        case = run(SUITES[model], folder / "wrong", "--toolchain", tools)
        hits += told(record, named(case), case)
    return judged(f"{model}, wrong values", hits, places, len(named(clean)))


def slowdowns(model: str, folder: Path, places: int) -> bool:
    def named(out: Path) -> list[str]:
        comment = (out / "summary.md").read_text()
        return re.findall(r"^\| `(\S*dispatch_\d+\w*)`", comment, re.MULTILINE)

    suite, out, base = folder / "timed.yaml", folder / "slow", ("--baseline", folder / "base")
    text = (ROOT / "suites" / f"{SUITES[model]}.yaml").read_text()
    suite.write_text(text.replace("verify: dispatches", "verify: results"))
    records = run(suite, folder / "base")["dispatches"]
    run(suite, out, *base, "--no-shortcut")
    falsely, hits = len(named(out)), 0
    floating = [it for it in records if it["calls"] and it["types"].endswith(("f16", "f32"))]
    suitable = [it for it in floating if it["op"] in ("elementwise", "reduction")]
    if len(suitable) < places:  # these matmuls have a body to plant it in
        suitable += [it for it in floating if "matmul_like" in it["name"]]
    for record in spread(suitable, places):
        steps = record["calls"] * math.prod(map(int, record["shape"].split("x")))
        tools = planted(folder, record, "f32|f16", SLOW.format(SLOW_STEPS // steps + 1))
        case = run(suite, out, *base, "--toolchain", tools)
        hits += told(record, named(out), case)
    return judged(f"{model}, slowdowns", hits, places, falsely)


def judged(what: str, hits: int, places: int, falsely: int) -> bool:
    found = at_least(what, hits, math.ceil(NAMED_SHARE * places), f"named of {places}")
    return at_most(f"{what}, unchanged", falsely, 0, "named") and found


def main() -> int:
    kinds = {"wrong": wrong_values, "slow": slowdowns}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--places", type=int, default=10)
    options = parser.parse_args()
    if unknown := set(options.words) - {*SUITES, *kinds}:
        parser.error(f"no model or kind of fault {unknown.pop()}")
    verdicts = []
    for model in [it for it in SUITES if it in options.words] or SUITES:
        for kind in [it for it in kinds if it in options.words] or kinds:
            with tempfile.TemporaryDirectory() as name:
                verdicts.append(kinds[kind](model, Path(name), options.places))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
