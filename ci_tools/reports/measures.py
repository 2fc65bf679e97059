"""Each metric in a reader's words: its name, its unit, and what a change in it is called."""

from collections.abc import Callable
from typing import NamedTuple

from ci_tools.model.changes import MATCHER, Change
from ci_tools.util.files import format_bytes


class Measure(NamedTuple):
    name: str
    rise: str
    fall: str
    show: Callable[[float], str] = "{:.4g}".format
    is_count: bool = False  # its change is a difference, and not a share


def _milliseconds(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 1000 else f"{time:.4g} ms"


def _counted(name: str, things: str) -> Measure:
    return Measure(name, f"more {things}", f"fewer {things}", "{:.0f}".format, is_count=True)


_MEASURES = {
    "time_ms": Measure("time", "slower", "faster", _milliseconds),
    "dispatch_count": _counted("dispatch count", "dispatches"),
    "spills": _counted("spill count", "register spills"),
    "matrix_instructions": _counted("matrix instruction count", "matrix instructions"),
    "module_bytes": Measure("module size", "a larger module", "a smaller module", format_bytes),
    "peak_memory_bytes": Measure(
        "peak memory", "more device memory", "less device memory", format_bytes
    ),
    "tolerance_used": Measure(
        "numeric error", "more numeric error", "less numeric error", "{:.0%} of tolerance".format
    ),
    "cosine": Measure("cosine", "a higher cosine", "a lower cosine", "{:.8g}".format),
    "psnr": Measure("PSNR", "a higher PSNR", "a lower PSNR", "{:.1f} dB".format),
    "wrong_share": Measure(
        "share wrong", "more wrong elements", "fewer wrong elements", "{:.3%}".format
    ),
    "top_k": Measure(
        "top-k agreement", "more top-k agreement", "less top-k agreement", "{:.1%}".format
    ),
    "compile_seconds": Measure(
        "compile time", "slower to compile", "faster to compile", "{:.1f} s".format
    ),
    "compile_cpu_seconds": Measure(
        "compile time", "slower to compile", "faster to compile", "{:.1f} CPU s".format
    ),
}
_OF_QUALITY = ("cosine", "psnr", "wrong_share", "top_k")  # a share of these would mean nothing
_OF_A_MATCHER = Measure("matcher", "", "a spec's matcher no longer fires", is_count=True)
_OTHER = Measure("a metric", "a metric rose", "a metric fell")


def measure_of(metric: str) -> Measure:
    """The words are ours whatever the metric is called, so they need no escaping."""
    return _OF_A_MATCHER if metric.startswith(MATCHER) else _MEASURES.get(metric, _OTHER)


def change_title(change: Change) -> str:
    measure = measure_of(change.metric)
    return measure.rise if change.head > change.base else measure.fall


def change_figures(change: Change) -> str:
    """Such as `1 → 2`, or `1.2 ms → 1.5 ms, +25.0%`."""
    measure = measure_of(change.metric)
    if measure is _OF_A_MATCHER:
        return change.metric.removeprefix(MATCHER)
    name = f"{change.metric} " if measure is _OTHER else ""
    share = (
        ""
        if measure.is_count or change.metric in _OF_QUALITY or change.share is None
        else f", {change.share:+.1%}"
    )
    return f"{name}{measure.show(change.base)} → {measure.show(change.head)}{share}"
