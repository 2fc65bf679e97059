"""Reads IREE's page of nightly wheels."""

import os
import re

from ci_tools.util import http
from ci_tools.util.errors import InfrastructureError

_PAGE_BYTES = 64 << 20
_WHEEL = re.compile(r"iree_base_(compiler|runtime)-(\d+\.\d+\.\d+rc\d{8})-")


def nightlies_url() -> str:
    return os.environ.get("IREE_CI_NIGHTLIES_URL") or "https://iree.dev/pip-release-links.html"


def nightly_versions() -> list[str]:
    """Oldest first, and only those for which both wheels were built."""
    with http.request("GET", nightlies_url()) as answer:
        if answer.status != 200:
            problem = f"{nightlies_url()} answered {answer.status}"
            raise InfrastructureError(f"{problem}. Try again, or name a release.")
        found = set(_WHEEL.findall(answer.read(_PAGE_BYTES).decode(errors="replace")))
    whole = {
        version for _, version in found if {("compiler", version), ("runtime", version)} <= found
    }
    return sorted(whole, key=lambda version: (version[-8:], *map(int, re.findall(r"\d+", version))))
