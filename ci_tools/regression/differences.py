"""Lists what differs between two runs besides their results: tools, flags, specs and machine."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from ci_tools.model.changes import (
    Difference,
    Upgrade,
)
from ci_tools.model.results import (
    CaseResult,
    Results,
    RunRecord,
    SpecRecord,
    ToolchainRecord,
)
from ci_tools.regression.baseline import (
    SkuBaseline,
    machine_differences,
    machine_of,
)
from ci_tools.toolchain.backends.registry import find_target, target_flags_in, with_target
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util.secrets import scrubbed

_MOST_DIFFERENCES = 50


def differences_between(earlier: SkuBaseline, head: Results) -> tuple[Difference, ...]:
    """List how the tools, flags, specs and machine of one SKU's run differ from the base's."""
    head = scrubbed(head)  # as the base was, when it was stored
    found = dict.fromkeys(_run_differences(earlier.runs[-1].as_compiled(), head.run.as_compiled()))
    for case in head.cases:
        if past := earlier.cases.get(case.id):
            found |= dict.fromkeys(
                _case_differences(past.latest.result, past.latest.run, case, head.run)
            )
    return tuple(found)[:_MOST_DIFFERENCES]


def upgrade_between(base: RunRecord, head: RunRecord) -> Upgrade | None:
    old, new = base.toolchain, head.toolchain
    if not (old.version and new.version) or old.version == new.version:
        return None
    first, last = (run.as_compiled().options.toolchain or "" for run in (base, head))
    if first.startswith("commit:") and last.startswith("commit:"):
        return Upgrade(old.version, new.version, (first, last))
    first, last = _as_installed(old), _as_installed(new)
    if first != last and RELEASE.fullmatch(first) and RELEASE.fullmatch(last):
        return Upgrade(first, last, (first, last))
    return Upgrade(old.version, new.version)


def _as_installed(tools: ToolchainRecord) -> str:
    """Return what `--toolchain` takes for these tools. Earlier results record no wheel."""
    return tools.wheel or (tools.release if tools.origin == "installed" else tools.origin)


def _run_differences(base: RunRecord, head: RunRecord) -> Iterator[Difference]:
    old, new = base.toolchain, head.toolchain
    if old.version != new.version:
        yield Difference("IREE", old.version or "unknown", new.version or "unknown")
    else:  # two builds of one version, as from a build tree
        for what, before, after in (
            ("IREE's compiler build", old.compiler_sha256, new.compiler_sha256),
            ("IREE's runtime build", old.runtime_sha256, new.runtime_sha256),
        ):
            if before and after and before != after:
                yield Difference(what, f"sha256:{before[:6]}", f"sha256:{after[:6]}")
    flags = (_portable(run.options.compile_flag, run) for run in (base, head))
    yield from _setting_differences("flag", *flags)
    yield from _setting_differences("variable", base.options.env, head.options.env)
    if base.options.run_wrapper != head.options.run_wrapper:
        yield Difference("run wrapper", *(run.options.run_wrapper or "" for run in (base, head)))
    yield from machine_differences(
        *(machine_of(head.sku, run.host, run.devices) for run in (base, head))
    )


def _case_differences(
    base: CaseResult, base_run: RunRecord, head: CaseResult, head_run: RunRecord
) -> Iterator[Difference]:
    if base.case and head.case:
        flags = (
            _portable(
                (*(flag for module in case.modules for flag in module.flags), *case.run_flags), run
            )
            for case, run in ((base.case, base_run), (head.case, head_run))
        )
        yield from _setting_differences("flag", *flags)
    if all("module_bytes" in side.metrics for side in (base, head)):
        yield from _setting_differences(
            "flag", _target_flags(base, base_run), _target_flags(head, head_run)
        )
    # A case that stopped before its spec was chosen has none on record.
    if all(side.all_specs or "module_bytes" in side.metrics for side in (base, head)):
        before, after = ([spec for spec in side.all_specs if spec.file] for side in (base, head))
        if [spec.sha256 for spec in before] != [spec.sha256 for spec in after]:
            is_edit = _spec_names(before) == _spec_names(after)
            yield Difference(
                "spec", *(_spec_names(specs, with_hash=is_edit) for specs in (before, after))
            )


def _target_flags(result: CaseResult, run: RunRecord) -> tuple[str, ...]:
    """Return the flags that named the compiler's target.

    Releases that did not record them compiled for the architecture, where no flag named another.
    """
    if result.target_flags is not None:
        return result.target_flags
    own = result.case.modules[0].flags if result.case else ()
    flags = (*own, *run.as_compiled().options.compile_flag)
    if target := find_target(result.sku):
        flags = with_target(flags, replace(target, is_generic=True))
    return target_flags_in(flags)


def _spec_names(specs: Sequence[SpecRecord], *, with_hash: bool = False) -> str:
    return ", ".join(
        PurePosixPath(spec.file or "").name + (f"@{(spec.sha256 or '')[:6]}" if with_hash else "")
        for spec in specs
    )


def _portable(flags: Iterable[str], run: RunRecord) -> list[str]:
    """Strip the checkout's path from the flags, since it differs from runner to runner."""
    root = (run.bundled.workspace if run.bundled else run.workspace).rstrip("/")
    return [flag.replace(f"={root}/", "=") if root else flag for flag in flags]


def _setting_differences(
    what: str, base: Sequence[str], head: Sequence[str]
) -> Iterator[Difference]:
    """Compare lists of NAME or NAME=VALUE. A changed value is one difference, and not two."""
    gone = [setting for setting in base if setting not in head]
    for new in (setting for setting in head if setting not in base):
        old = next(
            (setting for setting in gone if setting.partition("=")[0] == new.partition("=")[0]), ""
        )
        gone = [setting for setting in gone if setting != old]
        yield Difference(what, old, new)
    yield from (Difference(what, old, "") for old in gone)
