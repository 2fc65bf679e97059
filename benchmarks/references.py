"""The cold cost of a matmul's inputs and reference: its time, and its peak memory.

Each figure comes from a new process and an empty cache. `--tiny` only checks that this works.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import at_most

TARGET_SECONDS = 1.0
TARGET_MEGABYTES = 1000
RUNS = 5


def measure(m: int, n: int, k: int, dtype: str, data: str) -> dict[str, float]:
    """The clock covers drawing the inputs, multiplying, writing and hashing."""
    from ci_tools.model.options import RunOptions
    from ci_tools.model.target import CPU
    from ci_tools.run.config import open_config
    from ci_tools.suites.generators.dispatch.cases import case_of
    from ci_tools.suites.generators.dispatch.description import Dispatch
    from ci_tools.suites.generators.dispatch.element_types import Types
    from ci_tools.suites.generators.dispatch.operations import Matmul

    matmul = Matmul(m, n, k, Types(dtype, dtype, dtype))
    expected = case_of(Dispatch(matmul, data=data), CPU).expect[0].file
    with (
        tempfile.TemporaryDirectory() as cache,
        open_config(RunOptions(cache_dir=cache)) as config,
    ):
        start = time.perf_counter()
        path = config.resolve(expected).path
        seconds = time.perf_counter() - start
        assert path.stat().st_size == matmul.result.byte_count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"seconds": seconds, "megabytes": peak}


def cold(*problem: object) -> dict[str, float]:
    argv = [sys.executable, str(Path(__file__)), "--measure", json.dumps(problem)]
    return json.loads(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)


def main(tiny: bool) -> int:
    timed, weighed = [(32, 32, 32)] * 2 if tiny else [(3456, 1024, 2048), (2560, 2560, 2560)]
    met = []
    for dtype in ("f16", "f32"):
        runs = [cold(*timed, dtype, "whole")["seconds"] for _ in range(1 if tiny else RUNS)]
        what = f"{'x'.join(map(str, timed))} {dtype}, median of {len(runs)}"
        met.append(at_most(what, statistics.median(runs), TARGET_SECONDS, "s"))
    for dtype, data in (("f16", "whole"), ("f32", "whole"), ("f32", "real")):
        what = f"{'x'.join(map(str, weighed))} {dtype}, {data} numbers, peak memory"
        met.append(at_most(what, cold(*weighed, dtype, data)["megabytes"], TARGET_MEGABYTES, "MB"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    else:
        sys.exit(main("--tiny" in sys.argv))
