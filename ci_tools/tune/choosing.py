"""Decides which candidates to try next, from what has been timed so far."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ci_tools.tune.candidates import Candidate, distance
from ci_tools.tune.subjects import Subject

_PATIENCE = 30  # trials since its fastest, after which a subject is left alone
_DIMINISHING = 1.5  # how fast each further trial of a subject loses its worth
_NEARLY_BEST = 0.95


def next_round(subjects: Sequence[Subject], size: int) -> list[tuple[Subject, Candidate]]:
    """One for each subject. Then more for those that take longer, fewer for the much tried."""
    offers = [_offers(it, subjects) for it in subjects]
    left = [it.cost * min([1.0, *map(it.speed_of, it.ranked[:1])]) for it in subjects]
    counts = [len(it.trials) for it in subjects]

    def entry(at: int) -> tuple[bool, float, int]:
        return counts[at] > 0, -left[at] / (1 + counts[at]) ** _DIMINISHING, at

    heap = sorted(entry(at) for at, it in enumerate(subjects) if not _is_settled(it))
    chosen: list[tuple[Subject, Candidate]] = []
    while heap and len(chosen) < size:
        *_, at = heapq.heappop(heap)
        if candidate := next(offers[at], None):
            chosen.append((subjects[at], candidate))
            counts[at] += 1
            heapq.heappush(heap, entry(at))
    return chosen


def _is_settled(subject: Subject) -> bool:
    timed = [it for it in subject.trials.values() if it.brief_ms]
    leader = next(iter(subject.ranked), None)
    return len(timed) - (timed.index(leader) if leader else 0) > _PATIENCE


def _offers(subject: Subject, subjects: Sequence[Subject]) -> Iterator[Candidate]:
    """In turn: what won on similar subjects, what is near its own fastest, and the likeliest.

    Those that another spec brought come before all these.
    """
    seen = set(subject.trials)
    open_ = [it for it in subject.candidates if it.name not in seen]
    sources = [_proven_elsewhere(subject, open_, subjects), _near_leader(subject, open_), open_]
    turn = len(seen) % len(sources) if subject.ranked else 0
    rotated = [iter(it) for it in (*sources[turn:], *sources[:turn])]
    mixed = itertools.chain.from_iterable(itertools.zip_longest(*rotated))
    for candidate in itertools.chain((it for it in open_ if it.origin), mixed):
        if candidate and candidate.name not in seen:
            seen.add(candidate.name)
            yield candidate


def _proven_elsewhere(
    subject: Subject, candidates: Sequence[Candidate], subjects: Sequence[Subject]
) -> list[Candidate]:
    scores: dict[str, list[float]] = defaultdict(list)  # its speed as a share of the best there
    for other in subjects:
        ranked = other.ranked
        if ranked and (other.op.kind, other.op.dtypes) == (subject.op.kind, subject.op.dtypes):
            best = min(1.0, other.speed_of(ranked[0]))
            for name, trial in other.trials.items():
                if trial.is_wrong or (trial.brief_ms and not trial.rejected):
                    scores[name].append(0.0 if trial.is_wrong else best / other.speed_of(trial))
    good = [it for it in candidates if max(scores[it.name], default=0) >= _NEARLY_BEST]
    # A lone trial is the best there by default, so one that has won often goes first.
    return sorted(good, key=lambda it: -fmean([*scores[it.name], 0.8]))


def _near_leader(subject: Subject, candidates: Sequence[Candidate]) -> list[Candidate]:
    configs = (it.candidate.config for it in subject.ranked if it.candidate)
    if (leader := next(filter(None, configs), None)) is None:
        return []
    return sorted(candidates, key=lambda it: distance(it.config, leader) if it.config else 0)
