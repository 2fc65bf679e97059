"""Puts the checks of a case's dispatches into words."""

from collections.abc import Sequence

from ci_tools.model.dispatches import DispatchCheck
from ci_tools.util.plurals import and_more, counted

_NAMED = 8


def verified_phrase(checks: Sequence[DispatchCheck]) -> str:
    """Empty if none was verified."""
    if not (right := [it for it in checks if it.verdict == "right"]):
        return ""
    calls = sum(it.calls for it in checks)
    share = f"{100 * sum(it.calls for it in right) // calls}% of the calls" if calls else ""
    distinct = counted(len(checks), "distinct dispatch", "distinct dispatches")
    return f"{len(right):,} of {distinct} verified" + (f" ({share})" if share else "")


def wrong_phrase(checks: Sequence[DispatchCheck]) -> tuple[str, str]:
    """The first that is wrong, and a line for each of the others. Empty if none is."""
    wrong = [it for it in checks if it.verdict == "wrong"]
    if not wrong:
        return "", ""
    first, *others = (f"dispatch {it.name} is wrong: {it.reason}" for it in wrong)
    more = f" ({counted(len(others), 'more dispatch is', 'more dispatches are')} wrong)"
    return first + more * bool(others), "\n".join(others)


def unverified_lines(checks: Sequence[DispatchCheck]) -> list[str]:
    """One for each reason."""
    names: dict[str, list[str]] = {}
    for check in checks:
        if check.verdict == "unverified":
            names.setdefault(check.reason, []).append(check.name)
    return [
        f"not verified, as {reason}: {and_more(these[:_NAMED], len(these))}"
        for reason, these in names.items()
    ]
