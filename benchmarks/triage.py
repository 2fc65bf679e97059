"""Does triage name a pass in which a fault was planted, and what does that cost?

    python benchmarks/export_models.py MODELS
    python -m benchmarks.triage MODELS/language [PLACES] [WHOLE]

A toolchain that wraps the real one turns each `math.exp` into `math.exp2`, in all the IR that it
prints from one pass on and in the module. The places are spread evenly over the passes that change
the model. Each is searched for its culprit, and WHOLE of them get a whole triage from an empty cache.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ci_tools.debug.triage.record import Culprit
from ci_tools.debug.triage.workflow import culprit_of
from ci_tools.model.options import RunOptions, Selection, SuiteOptions
from ci_tools.run.config import open_config
from ci_tools.run.request import Request
from tests.support.faults import passes_of, spoiling_toolchain

IREE_CI = Path(sys.executable).with_name("iree-ci")


def cpu_seconds() -> float:
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(sum(resource.getrusage(user)[:2]) for user in users)


def searched(suite: Path, tools: Path) -> Culprit | None:
    options = RunOptions(toolchain=str(tools))
    with open_config(options) as config:
        request = Request((str(suite),), Selection(), SuiteOptions(), options)
        return culprit_of(request.one_case(config.target), config)


def triaged(suite: Path, tools: Path) -> Culprit | None:
    command = [IREE_CI, "triage", suite, "--toolchain", tools, "--budget", "3600", "--json"]
    done = subprocess.run(
        [*command, "--cache-dir", tempfile.mkdtemp(dir=".")], stdout=subprocess.PIPE
    )
    found = json.loads(done.stdout)
    print(f"{found['reproducer']['lines']} lines, {found['layer']}")
    return found["culprit"] and Culprit(*found["culprit"].values())


def main(model: Path, places: int, whole: int) -> None:
    os.chdir(tempfile.mkdtemp())
    os.environ["IREE_CI_CACHE_DIR"] = str(Path("cache").absolute())
    tools = spoiling_toolchain("tools", "plan", "math.exp ", "math.exp2 ").absolute()
    passes = passes_of(model / f"{model.name}.mlir")
    for find, count in ((searched, places), (triaged, whole)):
        named = 0
        for index in ((np.arange(count) + 0.5) * len(passes) / max(count, 1)).astype(int):
            phase, name = passes[index]
            Path("plan").write_text(f"{phase} {name}")
            started = cpu_seconds()
            found = find(model / "suite.yaml", tools)
            named += found == Culprit(phase, name)
            print(f"{phase}, {name}: {found} in {cpu_seconds() - started:.0f} CPU s", flush=True)
        print(f"{find.__name__}: {named} of {count} named, among {len(passes)} passes")


if __name__ == "__main__":
    folder, places, whole = (*sys.argv[1:], *(None, "10", "1")[len(sys.argv) - 1 :])
    main(Path(folder).absolute(), int(places), int(whole))
