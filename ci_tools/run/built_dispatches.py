"""What a build knows about its dispatches, and how that goes into a bundle and comes out again."""

from collections.abc import Sequence
from dataclasses import dataclass

from ci_tools.model.dispatches import DispatchRecord
from ci_tools.run.bundle_format import Bundle, BundledDispatches, BundledDispatchModule, Members
from ci_tools.toolchain.cache.artifacts import Artifact


@dataclass(frozen=True)
class DispatchModule:
    """A module that was compiled to time some of a case's dispatches, or to watch them."""

    artifact: Artifact
    keys: tuple[str, ...]  # of their records
    repeats: int = 1  # launches of each in one call


@dataclass(frozen=True)
class BuiltDispatches:
    records: tuple[DispatchRecord, ...] = ()
    flows: tuple[Artifact | None, ...] = ()  # each module, once its dispatches were formed
    timing: tuple[DispatchModule, ...] = ()  # made ahead only for a bundle
    watching: tuple[DispatchModule, ...] = ()  # for `verify: dispatches`

    def bundled(self, members: Members) -> BundledDispatches:
        def stored(modules: Sequence[DispatchModule]) -> tuple[BundledDispatchModule, ...]:
            return tuple(
                BundledDispatchModule(members.add(it.artifact), it.keys, it.repeats)
                for it in modules
            )

        flows = tuple(members.add(it) if it else None for it in self.flows)
        return BundledDispatches(self.records, flows, stored(self.timing), stored(self.watching))

    @classmethod
    def from_bundle(cls, bundle: Bundle, bundled: BundledDispatches) -> "BuiltDispatches":
        def opened(modules: Sequence[BundledDispatchModule]) -> tuple[DispatchModule, ...]:
            return tuple(
                DispatchModule(bundle.artifact(it.module), it.keys, it.repeats) for it in modules
            )

        flows = tuple(bundle.artifact(it) if it else None for it in bundled.flows)
        return cls(bundled.records, flows, opened(bundled.timing), opened(bundled.watching))
