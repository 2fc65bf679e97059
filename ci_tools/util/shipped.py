"""What ships with the package: its suites, its specs and its own code."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds them inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent

SUITES = _ROOT / "suites"
SPECS = _ROOT / "external_test_suite"


def built_in_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SUITES.glob("*.yaml"))}


@cache
def own_code() -> str:
    """Hash iree-ci's own source, for the key of what it works out. Commits share a version."""
    from ci_tools.util.files import key_of, sha256_of_file  # too slow for --help to import

    return key_of([sha256_of_file(path) for path in sorted(_PACKAGE.rglob("*.py"))])
