"""Turns what a user typed for RESULTS into a path on this machine."""

from pathlib import Path

from ci_tools.foundations.documents.results_file import results_path
from ci_tools.running.session import Session


def locate_results(text: str, session: Session) -> Path:
    """The results.json that `text` means."""
    return results_path(Path(text)).resolve()
