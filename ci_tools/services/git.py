"""Asks git about the repository under test."""

import os
import shutil
from pathlib import Path

from ci_tools.foundations.system.environment import helper_environment
from ci_tools.foundations.system.process import run_process


def checkout_of(folder: Path) -> tuple[str, str | None]:
    """The root of the repository that holds `folder`, and its commit; or what Actions says."""
    if shutil.which("git"):
        command = ["git", "rev-parse", "--show-toplevel", "HEAD"]
        finished = run_process(command, timeout=10, cwd=folder, env=helper_environment())
        if finished.ok and len(lines := finished.stdout.splitlines()) == 2:
            return lines[0], lines[1]
    return os.environ.get("GITHUB_WORKSPACE", str(folder)), os.environ.get("GITHUB_SHA")
