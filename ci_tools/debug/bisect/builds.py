"""The builds between two ends, oldest first, each named as --toolchain takes it."""

import math
import re
import sys
from collections.abc import Sequence

from ci_tools.run.config import Config
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.payloads import Commit
from ci_tools.toolchain.locate import RELEASE, locate
from ci_tools.toolchain.nightlies import nightly_versions
from ci_tools.toolchain.run_wheels import REPOSITORY
from ci_tools.util.environment import helper_environment
from ci_tools.util.errors import UsageError
from ci_tools.util.files import key_of
from ci_tools.util.process import run_process

INSTALLED = "installed"
_COMMIT = re.compile(r"commit:(?:([\w.-]+/[\w.-]+)@)?([0-9a-f]{7,40})|([0-9a-f]{40})")
_LISTING_SECONDS = 60
_Order = tuple[int, int, int, float]  # major, minor, patch, and a nightly's date or else infinity


def builds_between(
    good: str, bad: str, among: Sequence[str], config: Config, *, nightlies: bool
) -> list[str]:
    """The ends are first and last. Where nothing tells their order, `good` is the older."""
    if good == bad:
        raise UsageError(f"--good and --bad are both {good}. Give two different builds.")
    if among:
        of_good, of_bad = (_order_of_end(end, config) for end in (good, bad))
        older, newer = (bad, good) if of_good and of_bad and of_bad < of_good else (good, bad)
        listed = list(dict.fromkeys([*among, newer] if older in among else [older, *among, newer]))
        first, last = sorted(map(listed.index, (good, bad)))
        return listed[first : last + 1]
    if (one := _COMMIT.fullmatch(good)) and (other := _COMMIT.fullmatch(bad)):
        return _commits(one, other)
    orders = [_order_of_end(end, config) for end in (good, bad)]
    if orders[0] is None or orders[1] is None:
        problem = f"nothing says which builds lie between {good} and {bad}"
        raise UsageError(f"{problem}. Give two releases, nightlies or commits, or use --among.")
    (low, oldest), (high, newest) = sorted([(orders[0], good), (orders[1], bad)])
    daily = nightlies or math.isfinite(low[3]) or math.isfinite(high[3])
    versions = [*_releases(config, high), *(nightly_versions() if daily else ())]
    inner = {order: it for it in versions if (order := _order(it)) and low < order < high}
    return [oldest, *(inner[order] for order in sorted(inner)), newest]


def have_releases_between(one: str, other: str, config: Config) -> bool:
    """Whether their versions show that at least one minor release lies between the two builds."""
    first, second = (_order_of_end(end, config) for end in (one, other))
    return bool(first and second and first[0] == second[0] and abs(first[1] - second[1]) > 1)


def _releases(config: Config, newest: _Order) -> list[str]:
    """As pip lists them; failing that, as it last did, and every minor release up to `newest`."""
    note = key_of("releases")
    if not config.options.offline:
        command = [sys.executable, "-m", "pip", "index", "versions", "iree-base-compiler"]
        listing = run_process(command, timeout=_LISTING_SECONDS, env=helper_environment())
        if found := re.search(r"^Available versions: (.*)", listing.stdout, re.MULTILINE):
            config.cache.note(note, found[1].split(", "))
            return found[1].split(", ")
        config.listener.notice("pip could not list IREE's releases, so some may be left out")
    guessed = [f"{newest[0]}.{minor}.0" for minor in range(min(newest[1], 100) + 1)]
    return [*guessed, *(config.cache.recall(note, list[str]) or ())]


def _order(version: str) -> _Order | None:
    """A nightly comes before the release whose number it bears."""
    if not (found := RELEASE.fullmatch(version)):
        return None
    major, minor = map(int, found[1].split("."))
    date = float(found[3].removeprefix("rc")) if found[3] else math.inf
    return major, minor, int((found[2] or ".0")[1:]), date


def _order_of_end(end: str, config: Config) -> _Order | None:
    if end == INSTALLED:
        release = config.varied(toolchain=None).toolchain.release
        return _order(".".join(map(str, release or ())))
    if end.startswith("nightly"):
        return _order(locate(end, config.cache, offline=config.options.offline).origin)
    return _order(end)


def _commits(one: re.Match[str], other: re.Match[str]) -> list[str]:
    repository = one[1] or other[1]
    github = GitHub.from_environment(repository or REPOSITORY)
    for old, new in ((one, other), (other, one)):
        span = f"compare/{old[2] or old[3]}...{new[2] or new[3]}"
        if commits := list(github.pages(span, Commit, "commits")):
            prefix = f"commit:{repository}@" if repository else "commit:"
            return [old[0], *(prefix + commit.sha for commit in commits[:-1]), new[0]]
    raise UsageError(f"{one[0]} and {other[0]} are the same commit. Give two different ones.")
