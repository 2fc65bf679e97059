"""What the reports cost to write, and how quick the page is in a browser.

The results are made up: one case in 20 fails, and one in 10 has samples and a history. Each
writing figure comes from a new process. `--tiny` only checks that this works.
"""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from ci_tools.model.results_file import read_results, write_results

RUNS = 5


def write_once(folder: Path) -> dict[str, float]:
    """The clock covers importing the writers, as well as running them."""
    results = read_results(folder)
    start = time.perf_counter()
    from ci_tools.reports.folder import write_reports

    write_reports(results, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"seconds": time.perf_counter() - start, "megabytes": peak}


def make(folder: Path, count: int) -> None:
    from tests.support.sample_results import many

    write_results(many(count), folder)


def in_new_process(*arguments: object) -> bytes:
    argv = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def writing(folder: Path, count: int, runs: int) -> dict[str, float]:
    in_new_process("--make", folder, count)
    figures = [json.loads(in_new_process("--write", folder)) for _ in range(runs)]
    return {name: statistics.median(it[name] for it in figures) for name in figures[0]}


def browsing(report: Path, runs: int) -> dict[str, float]:
    """Seconds from each action until the frame that shows it."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True)
        actions = {
            "open": lambda: page.goto(report.as_uri()),
            "sort": lambda: (
                page.locator(".controls + .table th button").nth(1).dispatch_event("click")
            ),
            "filter": lambda: page.locator("input").fill("case1"),
        }
        seconds: dict[str, list[float]] = {name: [] for name in actions}
        for name, action in [*actions.items()] * runs:
            start = time.perf_counter()
            action()
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def main(is_tiny: bool) -> int:
    small, medium, large, runs = (10, 20, 30, 1) if is_tiny else (289, 10_000, 100_000, RUNS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, most = writing(folder, small, runs), writing(folder, large, min(runs, 3))
        writing(folder, medium, 1)
        page = browsing(folder / "report.html", runs)
    figures = [
        (f"write {small:,} cases", few["seconds"], 0.15, "s"),
        (f"write {large:,} cases", most["seconds"], 12, "s"),
        (f"read and write {large:,} cases", most["megabytes"], 1000, "MB"),
        (f"open a page of {medium:,} cases", page["open"], 2, "s"),
        ("sort it", page["sort"], 0.5, "s"),
        ("filter it", page["filter"], 0.5, "s"),
    ]
    for what, figure, target, unit in figures:
        verdict = "met" if figure < target else "MISSED"
        print(f"{what}: {figure:.3g} {unit} (under {target}: {verdict})")
    return int(any(figure >= target for _, figure, target, _ in figures))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--make", folder, count]:
            make(Path(folder), int(count))
        case ["--write", folder]:
            print(json.dumps(write_once(Path(folder))))
        case arguments:
            sys.exit(main("--tiny" in arguments))
