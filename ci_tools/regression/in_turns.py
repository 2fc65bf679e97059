"""Times a call in turns with its base, until it is clear whether one is slower."""

from collections.abc import Iterator
from itertools import chain

from ci_tools.model.changes import BaselineOptions, Change
from ci_tools.regression.slowdown import Pair, interleaved, paired
from ci_tools.run.sampling import Sampler
from ci_tools.run.timing import TimedCall

# Half of what must not be missed: a millisecond's kernel that is 2% slower adds 1.5% to its call.
_GPU_MIN_EFFECT = 0.0075
_GPU_LEAST_MS = 0.005  # of a whole call; less may be the host's doing


def compare_in_turns(
    sampler: Sampler, base: TimedCall, head: TimedCall, options: BaselineOptions
) -> Change:
    rounds = pairs_of(sampler, base, head)
    first = next(rounds)  # which shows how closely the sides can be paired
    min_effect = options.least_share
    is_close = sampler.pairing != "separate processes"
    if options.min_effect is None and head.plan.devices and is_close:
        call_ms = first[0].fastest_ms * base.benchmark.batch_size
        min_effect = min(min_effect, max(_GPU_MIN_EFFECT, _GPU_LEAST_MS / call_ms))
    pairs = interleaved(chain([first], rounds), min_effect, head.planned)
    change = paired(pairs, min_effect, sampler.pairing)
    if head.is_reported_by_tool and sampler.pairing != "separate processes":
        head.samples.clear()
        head.take(sampler, head.planned)
    return change


def pairs_of(sampler: Sampler, base: TimedCall, head: TimedCall) -> Iterator[Pair]:
    return ((base.samples[-1], head.samples[-1]) for _ in sampler.rounds(base, head))
