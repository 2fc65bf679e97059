"""Tunes punet-full on an NVIDIA GPU, and says whether it is then 1.5 times as fast and verified.

    python benchmarks/tune.py OUT [--cache DIR] [--budget SECONDS] [--limit SECONDS]

OUT gets the log, tune.json, the chart and the spec. The budget covers the search and the whole
model's proof; it starts once the untuned model is built, which a warm cache makes quick. At the
limit the tuning is stopped, and still writes what it has. Further arguments go to `iree-ci tune`.
`--suite FILE --sku cpu` tries the script out on a small machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from measuring import at_least

ROOT = Path(__file__).resolve().parent.parent
SPEEDUP = 1.5
GRACE_SECONDS = 8


def tune(options: argparse.Namespace, further: list[str]) -> int:
    words = [sys.executable, "-m", "ci_tools", "tune", options.suite]
    words += ["--only", "punet-full/f16"] * (options.suite == "punet-full")
    words += ["--sku", options.sku, "--cache-dir", str(options.cache), "--top", str(options.top)]
    words += ["--budget", str(options.budget), "--family", "punet", "--out", str(options.out)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    started = time.monotonic()
    with (
        (options.out / "tune.log").open("w", buffering=1) as log,
        subprocess.Popen(
            [*words, *further],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment,
        ) as child,
    ):
        timers = (
            threading.Timer(options.limit - GRACE_SECONDS, child.terminate),
            threading.Timer(options.limit, child.kill),
        )
        for timer in timers:
            timer.start()
        for line in child.stdout or ():
            log.write(f"{time.monotonic() - started:6.1f} {line}")
            if not re.search(r", \d+ of \d+$", line):  # such as "compiling, 5 of 48"
                print(line.rstrip()[:200], flush=True)
        for timer in timers:
            timer.cancel()
    print(f"exit code {child.returncode} after {time.monotonic() - started:.0f} s")
    return child.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("/tmp/iree-ci-gpu-cache"))
    parser.add_argument("--budget", type=float, default=600)
    parser.add_argument("--limit", type=float, default=900)
    parser.add_argument("--top", type=int, default=80)
    parser.add_argument("--suite", default="punet-full")
    parser.add_argument("--sku", default="auto")
    options, further = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    (report := options.out / "tune.json").unlink(missing_ok=True)
    tune(options, further)
    if not report.exists():
        print("MISSED: no results; see tune.log")
        return 1
    tuned = json.loads(report.read_text())
    before, after = (
        sum((it[side] or 0) * it["calls"] for it in tuned["dispatches"])
        for side in ("before_ms", "after_ms")
    )
    print(f"the tuned dispatches alone: {before:.1f} ms before, {after:.1f} ms after")
    is_verified = tuned["status"] == "proven"
    print(f"verified on the whole model: {'met' if is_verified else 'MISSED'}: {tuned['reason']}")
    if not tuned["after_ms"]:
        print("the whole model: MISSED: it was not timed")
        return 1
    is_fast = at_least("the whole model", tuned["before_ms"] / tuned["after_ms"], SPEEDUP, "times")
    return 0 if is_fast and is_verified else 1


if __name__ == "__main__":
    sys.exit(main())
