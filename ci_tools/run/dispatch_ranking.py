"""Puts a case's dispatches in order of their time, or of their estimated work."""

from collections.abc import Mapping, Sequence

from ci_tools.mlir.work import work_per_run
from ci_tools.model.dispatches import DispatchRecord, DispatchRow
from ci_tools.model.results import Kernel

_UNCOUNTED = "how often it runs depends on data or on its callers"


def ranked(
    records: Sequence[DispatchRecord],
    kernels: Sequence[Kernel],
    ms: Mapping[str, float],
    untimed: Mapping[str, str],
) -> list[DispatchRow]:
    """The costliest first. `ms` has the time of a call, and `untimed` why there is none, by key."""
    by_name = {it.name: it for it in kernels}
    all_ms = sum(ms.get(it.key, 0) * it.calls for it in records) or 1
    all_work = sum(map(work_per_run, records)) or 1
    rows = []
    for it in records:
        time, kernel = ms.get(it.key), by_name.get(it.name)
        row = DispatchRow(
            name=it.name,
            op=it.op,
            shape=it.shape,
            calls=it.calls,
            time_ms=time,
            share=None if time is None else time * it.calls / all_ms,
            matcher=it.matcher,
            types=it.types,
            location=it.location,
            flops=it.flops,
            bytes=it.bytes,
            work_share=work_per_run(it) / all_work,
            gflops=it.flops / time / 1e6 if time and it.flops else None,
            gbytes_per_second=it.bytes / time / 1e6 if time and it.bytes else None,
            vgprs=kernel.vgprs if kernel else None,
            spills=kernel.spills if kernel else None,
            tiles=it.tiles,
            fused=it.fused,
            identity=it.identity,
            note=untimed.get(it.key, "" if it.is_counted else _UNCOUNTED),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: (-(row.share or 0), -row.work_share))
