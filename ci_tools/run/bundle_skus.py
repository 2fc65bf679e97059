"""Finds the SKUs on which a bundle for an architecture would not give a direct run's verdicts."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.run.config import Config
from ci_tools.run.plan import plan_case
from ci_tools.toolchain.backends.registry import TARGETS
from ci_tools.util.errors import CiError


def unlike_skus(
    cases: Sequence[Case], config: Config, cases_for: Callable[[Target], Sequence[Case]]
) -> dict[str, str]:
    """What differs on each of them. A suite may have other settings, cases or specs per SKU."""
    made_for = config.target
    if made_for.sku != made_for.arch:
        return {}
    skus = {
        other for other in TARGETS.values() if other.arch == made_for.arch and other != made_for
    }
    bundled, unlike = _resolved(cases, config) if skus else {}, {}
    for target in sorted(skus, key=lambda other: other.sku):
        try:
            direct = _resolved(cases_for(target), config.varied(sku=target.sku))
        except CiError as error:
            unlike[target.sku] = f"the suites do not load for it ({error})"
            continue
        if ids := [
            case_id
            for case_id in {**bundled, **direct}
            if bundled.get(case_id) != direct.get(case_id)
        ]:
            unlike[target.sku] = f"{ids[0]} has other settings or another spec there"
    return unlike


def _resolved(cases: Sequence[Case], config: Config) -> dict[str, object]:
    resolved: dict[str, object] = {}
    for case in cases:
        modules = plan_case(case, config, compile_only=True).modules
        specs = [planned.spec and (planned.spec.file, planned.spec.required) for planned in modules]
        resolved[case.id] = (replace(case, warnings=()), specs)
    return resolved
