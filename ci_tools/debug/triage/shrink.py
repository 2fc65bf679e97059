"""Smaller sizes to try. Equal sizes change together, and the compiler rejects what does not fit."""

from collections.abc import Iterator, Sequence

from ci_tools.mlir.program import Program
from ci_tools.mlir.types import sizes_of

_WIDEST_WINDOW = 7


def sizes_in(program: Program) -> list[int]:
    """The largest first."""
    names = [*program.arguments, *(name for it in program.statements for name in it.results)]
    sizes = {size for name in names for size in sizes_of(program.types[name])}
    return sorted((size for size in sizes if size and size > 1), reverse=True)


def size_changes(size: int, present: Sequence[int]) -> Iterator[dict[int, int]]:
    """The boldest first: the size alone, and with the sizes that may follow from it."""
    if size not in present:
        return
    for smaller in sorted({1, 2, size // 16, size // 4, size // 2} - {0, size}):
        alone = {size: smaller}
        # A reshape multiplies, a window or a pad adds, and a stride does both.
        products = {it: it // size * smaller for it in present if it % size == 0}
        windows = {it: it - size + smaller for it in present if 0 <= it - size < _WIDEST_WINDOW}
        strided = {
            it: it - 2 * (size - smaller) for it in present if 0 <= it - 2 * size < _WIDEST_WINDOW
        }
        sums = {it: it - size + smaller for it in present if it - size in present}
        tried = []
        for change in (alone, products, windows, alone | strided, alone | sums):
            if change not in tried:
                tried.append(change)
                yield change


def name_of_size(program: Program, size: int) -> str:
    """M, N or K where the program has one matrix product that settles it."""
    products = [step for step in program.ops if step.name.endswith(("matmul", ".mm", "MatMul"))]
    if len(products) == 1 and "indexing_maps" not in products[0].text:
        left = sizes_of(program.types[products[0].uses[0]])
        result = sizes_of(program.types[products[0].results[0]])
        sizes = zip("MNK", [*result[-2:], *left[-1:]], strict=False)
        if len(result) > 1 and (names := [name for name, it in sizes if it == size]):
            return " and ".join(names)
    return "a dimension"
