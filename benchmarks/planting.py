"""Plants the faults of judging.py. As a script, it is a compiler that takes --planted=FILE."""

import json
import random
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.syntax import indented

Planter = Callable[[Operation, random.Random], str | None]
_TILE, _ROW = (8, 8), (1, 1 << 30)
_CONTRACTION = re.compile(r'"reduction".*arith\.mul[fi] .*arith\.add[fi] ', re.DOTALL)


def _overwriting(
    operation: Operation, chooser: random.Random, sides: tuple[int, int], *, in_kernel: bool = False
) -> str | None:
    """Follow a matmul or a convolution with an operation that spoils one tile of its result."""
    is_generalised = in_kernel and len(operation.ins) == 2 and _CONTRACTION.search(operation.text)
    if not (re.search("matmul|conv", operation.name) or is_generalised):
        return None
    kind, (name,) = operation.result_types[0], operation.results
    spelt, rank = operation.last_type, len(kind.shape)
    lines, inside = [], "%true"
    for axis, size in enumerate(kind.shape):
        side = min(((1,) * rank + sides)[axis - rank], size or 4)
        start = 0 if side == sides[1] > 8 else chooser.randrange((size or 4) // side) * side
        end = 1 << 30 if axis == rank - 1 and sides[1] > 8 else start + side
        lines += [
            f"%i{axis} = linalg.index {axis} : index",
            f"%start{axis} = arith.constant {start} : index",
            f"%end{axis} = arith.constant {end} : index",
            f"%from{axis} = arith.cmpi sge, %i{axis}, %start{axis} : index",
            f"%to{axis} = arith.cmpi slt, %i{axis}, %end{axis} : index",
            f"%both{axis} = arith.andi %from{axis}, %to{axis} : i1",
            f"%inside{axis} = arith.andi %both{axis}, {inside} : i1",
        ]
        inside = f"%inside{axis}"
    zero = "0" if kind.element[0] == "i" else "0.0"
    lines.append(f"%zero = arith.constant {zero} : {kind.element}")
    wrong = "%zero"
    if sides[0] > 1 and in_kernel:  # which cannot read another tile, so this one changes its sign
        lines.append(f"%negated = arith.sub{kind.element[0]} %zero, %value : {kind.element}")
        wrong = "%negated"
    elif sides[0] > 1:  # a tile holds what belongs one tile further on
        lines += [
            f"%last = arith.constant {rank - 1} : index",
            f"%width = tensor.dim %right, %last : {spelt}",
            "%shift = arith.constant 7 : index",
            f"%moved = arith.addi %i{rank - 1}, %shift : index",
            "%other = arith.remui %moved, %width : index",
        ]
        index = ", ".join([*(f"%i{axis}" for axis in range(rank - 1)), "%other"])
        lines.append(f"%misplaced = tensor.extract %right[{index}] : {spelt}")
        wrong = "%misplaced"
    loops = ", ".join(f"d{axis}" for axis in range(rank))
    identity = f"affine_map<({loops}) -> ({loops})>"
    body = re.sub(
        r"%(?!right\b)",
        "%planted_",
        "\n".join(
            [
                "%true = arith.constant true",
                *lines,
                f"%chosen = arith.select {inside}, {wrong}, %value : {kind.element}",
                f"linalg.yield %chosen : {kind.element}",
            ]
        ),
    )
    return f"""{operation.text.replace(name, "%right", 1)}
{name} = linalg.generic {{indexing_maps = [{identity}, {identity}], iterator_types = {json.dumps(["parallel"] * rank)}}}
ins(%right : {spelt}) outs({operation.outs[0][0]} : {spelt}) {{
^bb0(%planted_value: {kind.element}, %planted_unused: {kind.element}):
{body}
}} -> {spelt}"""


def swapped_operand(operation: Operation, _: random.Random) -> str | None:
    text, count = re.subn(
        r"(arith\.(?:subf|divf)) (%in\w*), (%in\w*)", r"\1 \3, \2", operation.text
    )
    return text if count else None


def swapped_fused_operand(operation: Operation, chooser: random.Random) -> str | None:
    found = list(re.finditer(r"(?<=arith\.(?:sub|div)f )(%\w+), (%\w+)", operation.text))
    return _one_replaced(found, r"\2, \1", chooser) if operation.ins else None


def lost_bias(operation: Operation, _: random.Random) -> str | None:
    """Drop a vector that is added to a larger tensor, or that a convolution starts from."""
    ranks = [spelt.count("x") for _, spelt in operation.ins]
    if operation.name == "linalg.broadcast" and ranks == [1]:
        element = operation.outs[0][1].rpartition("x")[2][:-1]
        out, spelt = operation.outs[0]
        zero = f"%planted_zero = arith.constant 0.0 : {element}"
        fill = f"linalg.fill ins(%planted_zero : {element}) outs({out} : {spelt}) -> {spelt}"
        return f"{zero}\n{operation.results[0]} = {fill}" if element[0] != "i" else None
    if operation.name != "linalg.generic" or len(ranks) != 2 or min(ranks) != 1 or max(ranks) < 2:
        return None
    kept = operation.regions[0][0].arguments[ranks.index(max(ranks))]
    added = r"arith\.addf %in\w*, %in\w*"
    text, count = re.subn(added, f"arith.maximumf {kept}, {kept}", operation.text)
    return text if count else None


def lost_fused_bias(operation: Operation, chooser: random.Random) -> str | None:
    if operation.name != "linalg.generic" or operation.outs[0][1].count("x") < 2:
        return None
    names = zip(operation.regions[0][0].arguments, operation.ins, strict=False)
    vectors = "|".join(name for name, (_, spelt) in names if spelt.count("x") == 1)
    added = rf"arith\.addf (?:(?:{vectors}), (%\w+)|(%\w+), (?:{vectors})\b)"
    found = list(re.finditer(added, operation.text)) if vectors else []
    return _one_replaced(found, r"arith.maximumf \1\2, \1\2", chooser)


def _one_replaced(found: list[re.Match[str]], new: str, chooser: random.Random) -> str | None:
    if not found:
        return None
    old = chooser.choice(found)
    return old.string[: old.start()] + old.expand(new) + old.string[old.end() :]


IN_PROGRAMS: dict[str, Planter] = {
    "wrong tile": partial(_overwriting, sides=_TILE),
    "row of zeros": partial(_overwriting, sides=_ROW),
    "swapped operand": swapped_operand,
    "lost bias": lost_bias,
}
IN_KERNELS: dict[str, Planter] = {
    "wrong tile": partial(_overwriting, sides=_TILE, in_kernel=True),
    "row of zeros": partial(_overwriting, sides=_ROW, in_kernel=True),
    "swapped operand": swapped_fused_operand,
    "lost bias": lost_fused_bias,
}


def program_faults(printed: str, count: int) -> list[tuple[str, str]]:
    """Return programs with one fault each, as evenly from each kind as the model allows."""
    chooser, module = random.Random(0), Module.parse(printed)
    operations = [inner for outer in module.operations for _, inner in outer.walk()]
    found = []
    for kind, planter in IN_PROGRAMS.items():
        edits = [(old, new) for old in operations if old.results and (new := planter(old, chooser))]
        chooser.shuffle(edits)
        found += [(rank, kind, *edit) for rank, edit in enumerate(edits)]
    chosen, plain = sorted(found, key=lambda fault: fault[0])[:count], module.printed()
    return [(kind, _replaced(plain, old, new)) for _, kind, old, new in chosen]


def kernel_faults(printed: str, count: int) -> list[tuple[str, str]]:
    """Return where to plant each fault. It is planted anew in each compile, as a real one would be."""
    chooser, found = random.Random(0), []
    for kind, planter in IN_KERNELS.items():
        places = [
            (executable.symbol, number)
            for executable in Module.parse(printed).operations
            if executable.name == "hal.executable"
            for number, operation in enumerate(_computing(executable))
            if planter(operation, chooser)
        ]
        chooser.shuffle(places)
        found += [(rank, kind, *place) for rank, place in enumerate(places)]
    return [(fault[1], json.dumps(fault)) for fault in sorted(found)[:count]]


def with_kernel_fault(printed: str, fault: str) -> str:
    seed, kind, symbol, number = json.loads(fault)
    parts = re.split(r"(?m)^(?=  (?:hal\.executable|util\.\w+) )", printed)
    for at, part in enumerate(parts):
        if part.startswith(f"  hal.executable private @{symbol} "):
            # Aliases are inlined in what is parsed, and so in what is searched.
            executable = Module.parse(printed).by_symbol[symbol]
            old = _computing(executable)[number]
            new = IN_KERNELS[kind](old, random.Random(seed))
            parts[at] = indented(_replaced(executable.text, old, new)) + "\n"
    return "".join(parts)


def _computing(executable: Operation) -> list[Operation]:
    return [inner for _, inner in executable.walk() if inner.ins and inner.results]


def _replaced(text: str, old: Operation, new: str) -> str:
    pattern = r"\s+".join(map(re.escape, old.text.split()))
    text, hits = re.subn(pattern, lambda _: new, text, count=1)
    assert hits, old.text
    return text


def compile_with_fault(compiler: str, source: str, *flags: str) -> int:
    (fault,) = (Path(flag.partition("=")[2]) for flag in flags if flag.startswith("--planted="))
    flags = tuple(flag for flag in flags if not flag.startswith("--planted="))
    later = [flag for flag in flags if not flag.startswith("--compile-from")]
    if source == "model.mlir" and fault.suffix == ".mlir" and len(later) == len(flags):
        return subprocess.call([compiler, fault, "--compile-from=input", *flags])
    if source != "model.mlir" or fault.suffix == ".mlir" or "--compile-to" in " ".join(flags):
        return subprocess.call([compiler, source, *flags])
    first = [compiler, source, *flags[: flags.index("-o")], "--compile-to=executable-sources"]
    text = with_kernel_fault(subprocess.check_output(first, text=True), fault.read_text())
    rest = [compiler, "-", *later, "--compile-from=executable-sources"]
    return subprocess.run(rest, input=text, text=True).returncode


if __name__ == "__main__":
    sys.exit(compile_with_fault(*sys.argv[1:]))
