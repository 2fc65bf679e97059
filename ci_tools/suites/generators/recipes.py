"""Finds the generator that a suite or a stored case names, and computes its files into the cache.

The recipe `a.b.name` is `RECIPES["name"]` in this package's module `a.b`.
"""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools import mlir
from ci_tools.model import tensors
from ci_tools.model.case import Case, GeneratedFile
from ci_tools.model.target import Target
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.documents.tree import LineDict
from ci_tools.util.errors import InfrastructureError, UsageError, suggest
from ci_tools.util.files import key_of, safe_name, sha256_of_file

# Given the parameters and the paths of the files that it needs, a recipe writes the last path.
Recipe = Callable[[dict[str, Any], Sequence[Path], Path], None]

# Each has a module `<kind>.cases` whose `expand(params, target, path)` checks the parameters and
# returns cases. A case's id there is what follows the entry's own id, and may be empty.
KINDS = ("dispatch", "punet")


def generate(file: GeneratedFile, needs: Sequence[Artifact], store: Cache) -> Artifact:
    """Return a generated file, which is computed only if the cache lacks it."""
    name = safe_name(file.name)
    key = key_of(file.recipe, name, file.params, [need.sha256 for need in needs], _code_version())

    def build(folder: Path) -> None:
        _recipe(file.recipe)(file.params, [need.path for need in needs], folder / name)

    entry = store.ensure("generated", key, build)
    return Artifact.in_entry(entry, name)


def _recipe(name: str) -> Recipe:
    module, _, key = name.rpartition(".")
    try:
        if re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)*", module):
            recipe: Recipe = importlib.import_module(f"{__package__}.{module}").RECIPES[key]
            return recipe
    except (ModuleNotFoundError, AttributeError, KeyError):
        pass
    raise InfrastructureError(f"this iree-ci has no generator {name!r}. Upgrade it.")


@cache
def _code_version() -> str:
    """Hash the generators, the code that they use, and NumPy's release, which has its streams."""
    folders = (Path(__file__).parent, Path(tensors.__file__).parent)
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    sources += [Path(mlir.__file__).with_name(name) for name in ("write.py", "interface.py")]
    return key_of([sha256_of_file(path) for path in sources], np.__version__)


def expand(entry: LineDict, target: Target, path: Path) -> list[Case]:
    """Return the cases that a `generate` entry stands for."""
    kind = str(entry.get("kind", ""))
    if kind not in KINDS:
        raise UsageError(
            f"`generate` needs a `kind`, and {kind!r} is not one. {suggest(kind, KINDS)}"
        )
    module = importlib.import_module(f"{__package__}.{kind}.cases")
    cases: list[Case] = module.expand(entry.without("kind"), target, path)
    return cases
