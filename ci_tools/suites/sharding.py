"""Splits a selection into shards, the same way on every host."""

from collections.abc import Sequence

from ci_tools.foundations.model.case import Case
from ci_tools.foundations.model.options import Selection


def shard_of(cases: Sequence[Case], selection: Selection) -> list[Case]:
    if selection.shard is None:
        return list(cases)
    index, count = selection.shard
    mine = set(sorted(case.id for case in cases)[index - 1 :: count])
    return [case for case in cases if case.id in mine]
