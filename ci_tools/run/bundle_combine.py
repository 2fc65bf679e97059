"""Makes one bundle of chosen cases from several that were made for one target."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.options import Selection
from ci_tools.run.bundle_format import Bundle, BundledCase, Members, write_bundle_file
from ci_tools.util.nested import texts_in


def combine(chosen: Sequence[tuple[Bundle, Sequence[str]]], path: Path) -> None:
    """Writes the chosen cases to `path`. `chosen` pairs each bundle with the ids to take from it.

    It is only for timing, so any weights that were left out may be those of a later commit.
    """
    members, cases = Members(), list[BundledCase]()
    local_files: dict[str, str] = {}
    left_out: dict[str, str | None] = {}
    for bundle, ids in chosen:
        taken = [bundle.built[it] for it in ids]
        # Among them is the name of each file that a case needs.
        texts = set(texts_in(msgspec.to_builtins(taken), with_keys=True))
        own_files = {path: name for path, name in bundle.index.local_files.items() if path in texts}
        for name in (texts & bundle.names) | set(own_files.values()):
            members.paths[name] = bundle.artifact(name).path
        cases += taken
        local_files |= own_files
        left_out |= dict.fromkeys(bundle.index.left_out)
    index = replace(
        chosen[0][0].index,
        cases=tuple(cases),
        local_files=local_files,
        left_out=left_out,
        selection=Selection(),
    )
    write_bundle_file(path, index, members)
