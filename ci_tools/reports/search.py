"""Finds the results below a folder, and every folder there that cannot be used."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ci_tools.model import results_file
from ci_tools.model.results_file import JOURNAL, NAME, UNFINISHED, is_unfinished
from ci_tools.util.errors import describe_os_error

# Any of these shows that a run began in a folder.
_TRACES = (NAME, UNFINISHED, JOURNAL, results_file.SET_ASIDE)
_KEPT_FOR_REPRO = ("files", "baselines")
_KEPT_FILE_FOLDER = re.compile(r"[0-9a-f]{16}")  # holds a case's input, whatever its name


@dataclass
class Found:
    paths: list[Path] = field(default_factory=list)  # of each finished run's results
    problems: list[str] = field(default_factory=list)  # each fails a report
    notices: list[str] = field(default_factory=list)

    def add_run(self, folder: Path) -> None:
        if is_unfinished(folder):
            self.problems.append(
                f"Unfinished run: the one in {folder} was killed, stopped early or is still "
                "going. Run that job again, or finish it with --resume."
            )
        else:
            self.paths.append(folder / NAME)

    def add_folder(self, folder: Path, ignored: Path | None = None) -> None:
        """Add the folder's own run and every run below it, and name what else may hold one."""
        runs = self.runs_below(folder, ignored)
        has_own = folder != ignored and holds_run(folder)
        for run in [folder, *runs] if has_own else runs:
            self.add_run(run)
        for inner in sorted(folder.iterdir()):
            is_used = any(used and used.is_relative_to(inner) for used in (*runs, ignored))
            is_a_runs_own = has_own or (folder == ignored and inner.name in _KEPT_FOR_REPRO)
            if is_used or inner.name.startswith("."):
                continue
            if inner.is_symlink() and not os.path.exists(inner):  # noqa: PTH110 (Path raises without permission)
                self.problems.append(f"Broken link: {inner} leads nowhere. Mend it, or remove it.")
            elif inner.suffix == ".zip":
                self.notices.append(f"{inner} was not used. Unpack it, if it holds results.")
            elif os.path.isdir(inner) and not is_a_runs_own:  # noqa: PTH112
                self.notices.append(f"{inner} was not used, as it holds no {NAME}.")

    def runs_below(self, folder: Path, ignored: Path | None = None) -> list[Path]:
        """Find each folder in which a run began, also inside another or behind a link."""

        def unreadable(error: OSError) -> None:
            self.problems.append(f"Unreadable folder: {describe_os_error(error)}")

        runs, seen = [], {ignored} - {folder.resolve()}
        for name, inner, _ in os.walk(folder, onerror=unreadable, followlinks=True):
            place = Path(name)
            inner.sort(key=lambda child: (os.path.islink(f"{name}/{child}"), child))  # noqa: PTH114
            if (real := place.resolve()) in seen or (
                place != folder and folder.resolve().is_relative_to(real)
            ):
                inner.clear()
                continue
            if holds_run(place):
                runs += [place] if place != folder else []
            elif holds_run(place.parent) and place.name == "files":
                inner[:] = [kept for kept in inner if not _KEPT_FILE_FOLDER.fullmatch(kept)]
            seen.add(real)
        return runs


def holds_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _TRACES)


def is_among(out: Path, sources: tuple[str | None, ...]) -> bool:
    """Tell whether --out holds a run that one of `sources` names, and not an earlier merge."""
    named = [Path(text).resolve() for text in sources if text]
    if out / NAME in named or (out in named and not Found().runs_below(out)):
        return holds_run(out)
    return (out / JOURNAL).exists() and any(out.is_relative_to(source) for source in named)
