"""Do ONNX operator cases get the same verdicts once their expected values are taken away?

python benchmarks/judging_onnx.py SUITE_FOLDER CONFIG
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import at_least, at_most

# A module that is None in sys.modules counts as not installed.
START = "import sys; sys.modules.update({hidden}); from ci_tools.cli.main import main; main()"
HIDDEN = {
    "the evaluator alone": {"onnxruntime": None, "onnx": None},
    "without ONNX Runtime": {"onnxruntime": None},
    "by default": {},
}


def verdicts(suite: Path, config: str, out: Path, hidden: dict[str, None]) -> dict[str, dict]:
    command = [sys.executable, "-c", START.format(hidden=hidden), "run", suite, "--config", config]
    subprocess.run([*command, "--ignore-xfails", "--out", out], capture_output=True)
    return {case["id"]: case for case in json.loads((out / "results.json").read_text())["cases"]}


def main(suite: Path, config: str) -> bool:
    folder = Path(tempfile.mkdtemp())
    stripped = shutil.copytree(suite, folder / suite.name, copy_function=shutil.copyfile)
    for flags in stripped.rglob("run_module_io_flags.txt"):
        flags.write_text(re.sub(r"(?m)^--expected_output.*", "", flags.read_text()))
    known = verdicts(suite, config, folder / "known", {})
    compiled = [name for name, case in known.items() if case["stage"] in ("run", "compare")]
    met = []
    for title, hidden in HIDDEN.items():
        judged = verdicts(stripped, config, folder / title, hidden)
        differing = [name for name in compiled if judged[name]["outcome"] != known[name]["outcome"]]
        for name in differing:
            print(
                f"  {name}: {known[name]['outcome']} -> {judged[name]['outcome']}: {judged[name]['reason'][:300]}"
            )
        same = len(compiled) - len(differing)
        missed = sum(judged[name]["outcome"] == "pass" for name in differing)
        met.append(
            at_least(
                f"{title}, {same} of {len(compiled)} alike", 100 * same / len(compiled), 95, "%"
            )
        )
        met.append(at_most(f"{title}, wrong cases that pass", missed, 0, "cases"))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute(), sys.argv[2]))
