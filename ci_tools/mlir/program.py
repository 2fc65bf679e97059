"""One function as a list of statements, from which triage cuts smaller functions.

Each result is compiled, so an invalid rewrite is caught.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.constants import cropped_constants
from ci_tools.mlir.parse import Module, Operation, reachable, with_resources
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import element_of, resized, sizes_of, with_shape

FUNCTION = "repro"
_STORED = ("util.global.load", "flow.tensor.constant")
_CONSTANTS = (
    "arith.constant",
    "onnx.Constant",
    "torch.vtensor.literal",
    "stablehlo.constant",
    "tosa.const",
)
_SETUP = ("tensor.empty", "linalg.fill", "tensor.from_elements", "torch_c.from_builtin_tensor")
_SHORT_CONSTANT = 200
# These write their first operand into the argument that is their last. The first has a result.
ALIAS, OVERWRITE = "hal.tensor.alias", "torch.overwrite.tensor.contents"
VIEW = "!hal.buffer_view"
_ONNX_VERSIONS = re.compile(r"torch\.onnx_meta\.(?:ir_version|opset_versions?) = .*")
_ALIASED = re.compile(r"(\S+) = .*?(%[\w$.#-]+ : tensor<.* to %\S+ : !hal\.buffer_view)")
GETTER = "iree_ci_state"
_MUTABLE = re.compile(r"util\.global (?:\w+ )?mutable ")
_LOAD, _STORE = "util.global.load", "util.global.store"


def is_weight(operation: Operation) -> bool:
    bulky = len(operation.text) > _SHORT_CONSTANT or "dense_resource" in operation.text
    return operation.name in _STORED or (operation.name in _CONSTANTS and bulky)


@dataclass(frozen=True)
class Program:
    arguments: tuple[str, ...]
    statements: tuple[Operation, ...]
    results: tuple[str, ...]
    types: Mapping[str, str]  # of every argument, and every result of a statement
    attributes: str  # the function's
    definitions: tuple[Operation, ...]  # the globals and functions that it may refer to
    resources: Mapping[str, str]

    def can_pass(self, statement: Operation) -> bool:
        """Tell whether its results can be a function's arguments or results."""
        return bool(statement.results) and all(
            element_of(self.types[name]) for name in statement.results
        )

    @cached_property
    def ops(self) -> tuple[Operation, ...]:
        """List the statements that compute tensors, where cuts are made. Others follow them."""
        return tuple(
            statement
            for statement in self.statements
            if self.can_pass(statement) and statement.name not in (*_STORED, *_CONSTANTS, *_SETUP)
        )

    @property
    def writes(self) -> dict[str, str]:
        """Map each argument that is written in place to the value that it ends up holding."""
        return {
            statement.uses[-1]: (statement.results or statement.uses)[0]
            for statement in self.statements
            if statement.name in (ALIAS, OVERWRITE)
        }

    @property
    def returned(self) -> tuple[str, ...]:
        """List its results, except those that torch writes in place, which returning would copy."""
        written = {
            statement.uses[0] for statement in self.statements if statement.name == OVERWRITE
        }
        return tuple(name for name in self.results if name not in written)

    def without_overwrites(self) -> "Program":
        return replace(
            self,
            statements=tuple(
                statement for statement in self.statements if statement.name != OVERWRITE
            ),
        )

    def keeping_writes(self) -> "Program":
        """Make what it writes in place a result, which slices keep."""
        return self.sliced(list(dict.fromkeys([*self.results, *self.writes.values()])))

    def sliced(self, results: Sequence[str], cut: Iterable[Operation] = ()) -> "Program":
        """Return the part that computes `results`, with the `cut` statements as arguments."""
        given = [name for statement in cut for name in statement.results]
        outside, needed, kept = set(given), set(results), []
        for statement in reversed(self.statements):
            writes_result = statement.name == OVERWRITE and statement.uses[0] in results
            if writes_result or needed.intersection(statement.results) - outside:
                kept.append(statement)
                needed.update(statement.uses)
        arguments = tuple(name for name in (*self.arguments, *given) if name in needed)
        return replace(
            self, arguments=arguments, statements=tuple(kept[::-1]), results=tuple(results)
        )

    def without_last(self, dropped: Collection[Operation]) -> "Program":
        """Keep the start of the function, and return all that the `dropped` ones needed."""
        gone = set(dropped)
        kept = [op for op in self.ops if op not in gone]
        wanted = self.sliced(self.results, kept).arguments
        return self.sliced([name for name in wanted if name not in self.arguments])

    def parts_around(self, places: frozenset[str]) -> Iterator["Program"]:
        """Yield ever larger parts around the operations from these places in the source."""
        ops = self.ops
        there = [at for at, step in enumerate(ops) if step.places and step.places <= places]
        for margin in (1, 4, 16) if there else ():
            start, end = max(there[0] - margin, 0), there[-1] + margin + 1
            if 2 * (end - start) <= len(ops):
                used = {name for step in ops[start:end] for name in step.uses}
                results = [name for step in ops[start:end] for name in step.results]
                yield self.sliced([name for name in results if name not in used], ops[:start])

    def renamed(self, names: Mapping[str, str]) -> "Program":
        """Return the program with other values wherever those in `names` were used."""

        def changed(statement: Operation) -> Operation:
            if names.keys().isdisjoint(statement.uses):
                return statement
            left, equals, right = statement.text.partition(" = " if statement.results else " ")
            return statement.rewritten(left + equals + mlir.renamed(right, names))

        results = dict.fromkeys(names.get(name, name) for name in self.results)
        return replace(self, statements=tuple(map(changed, self.statements))).sliced(list(results))

    def rewritten(self, statement: Operation, text: str) -> "Program":
        statements = (
            other.rewritten(text) if other is statement else other for other in self.statements
        )
        return replace(self, statements=tuple(statements)).sliced(self.results)

    def resized(self, sizes: dict[int, int]) -> "Program":
        """Raises UnreadableError where a constant cannot follow."""
        texts, blobs = cropped_constants(
            [statement.text for statement in self.statements], self.resources, sizes
        )
        pairs = zip(self.statements, texts, strict=True)
        return replace(
            self,
            statements=tuple(
                statement.rewritten(resized(text, sizes)) for statement, text in pairs
            ),
            types={name: resized(kind, sizes) for name, kind in self.types.items()},
            resources=blobs,
        )

    def with_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> "Program":
        """These arguments get static types, and are cast to what they were."""
        types, casts, names = dict(self.types), [], {}
        for index, (name, shape) in enumerate(shapes.items()):
            cast = names[name] = f"%dynamic{index}"
            types[cast], types[name] = types[name], with_shape(types[name], shape)
            casts.append(Operation(f"{cast} = tensor.cast {name} : {types[name]} to {types[cast]}"))
        rest = (
            statement.rewritten(_reading(statement.text, names)) for statement in self.statements
        )
        results = tuple(names.get(name, name) for name in self.results)
        return replace(self, statements=(*casts, *rest), results=results, types=types)

    @cached_property
    def text(self) -> str:
        """Write the program as an MLIR file, with the definitions and blobs that it uses."""
        return self.module_of([self.function(FUNCTION)])

    def module_of(self, functions: Sequence[str]) -> str:
        symbols = mlir.symbols_in("\n".join(printed.partition("\n")[2] for printed in functions))
        used = [definition.text for definition in reachable(self.definitions, symbols)]
        return with_resources("\n".join([*used, *functions]), self.resources)

    def function(self, symbol: str) -> str:
        names = {name: f"%input{index}" for index, name in enumerate(self.arguments)}
        returned = ", ".join(self.types[name] for name in self.returned)
        lines = [statement.text for statement in self.statements]
        lines.append(f"return {', '.join(self.returned)} : {returned}" if returned else "return")
        body, types = "\n".join(lines), dict(self.types)
        for name in dict.fromkeys(
            statement.uses[-1] for statement in self.statements if statement.name == ALIAS
        ):
            body, types[name] = _importing(body, name, names[name], types[name]), VIEW
        body = _renumbered(mlir.renamed(body, names))
        arguments = ", ".join(f"{names[name]}: {types[name]}" for name in self.arguments)
        signature = f"({arguments}) -> {returned if len(self.returned) == 1 else f'({returned})'}"
        attributes = f" attributes {self.attributes}" if self.attributes else ""
        return f"func.func @{symbol}{signature}{attributes} {{\n{mlir.indented(body)}\n}}"


def _reading(text: str, names: Mapping[str, str]) -> str:
    """Renames arguments where their contents are read, and not where they are written."""
    parts = re.split(rf"( to %\S+ : {VIEW})", text)
    return "".join(
        piece if at % 2 else mlir.renamed(piece, names) for at, piece in enumerate(parts)
    )


def _importing(body: str, name: str, view: str, kind: str) -> str:
    """Write the import of an argument that comes as a buffer view, as a written one must."""
    tensor = f"{view}_before"
    if (reading := _reading(body, {name: tensor})) == body:
        return body
    sizes = {axis: f"{view}_size{axis}" for axis, size in enumerate(sizes_of(kind)) if size is None}
    lines = [
        f"{size_value} = hal.buffer_view.dim<{view} : {VIEW}>[{at}] : index"
        for at, size_value in sizes.items()
    ]
    dynamic = f"{{{', '.join(sizes.values())}}}" if sizes else ""
    lines.append(f"{tensor} = hal.tensor.import {view} : {VIEW} -> {kind}{dynamic}")
    return "\n".join([*lines, reading])


def _renumbered(body: str) -> str:
    numbers: dict[str, str] = {}
    return re.sub(r"%\d+\b", lambda found: numbers.setdefault(found[0], f"%{len(numbers)}"), body)


@mlir.reading("the function")
def read_program(module: Module, generic: Module, name: str | None) -> Program:
    """`generic` is the same module in the generic form, which alone spells out every type."""
    function = module.implementation(name)
    body = function.body
    aligned = len(generic.operations) == len(module.operations)
    spelt = generic.operations[module.operations.index(function)].body if aligned else []
    if not body or len(body) != len(spelt):
        raise UnreadableError("its operations cannot be told apart")
    types = function.signature()[0]
    arguments = tuple(types)
    statements = body[:-1]
    for statement, operation in zip(statements, spelt, strict=False):
        last = operation.text.rpartition("\n")[2]
        kinds = mlir.type_list(last.rpartition(") -> ")[2])
        if len(kinds) != len(statement.results):
            raise UnreadableError(f"the types of {statement.name} cannot be read")
        types.update(zip(statement.results, kinds, strict=True))
    program = Program(
        arguments,
        tuple(statements),
        tuple(mlir.VALUE.findall(body[-1].text)),
        types,
        _attributes(function),
        tuple(operation for operation in module.operations if operation is not function),
        module.resources,
    )
    if any(types[name] in (VIEW, "!hal.fence") for name in arguments):
        program = _without_abi(program)
    for argument, index in function.output_storage.items():
        program = _stored_in(program, argument, index)
    return program


def _stored_in(program: Program, argument: str, index: int) -> Program:
    """Spells out that a result lives in an argument, which only an attribute said."""
    result, stored = program.results[index], f"%stored{index}"
    kind = program.types[result]
    if None in sizes_of(kind):
        return program
    alias = Operation(f"{stored} = {ALIAS} {result} : {kind} to {argument} : {VIEW}")
    return replace(
        program,
        statements=(*program.statements, alias),
        results=(*program.results[:index], stored, *program.results[index + 1 :]),
        types={**program.types, argument: kind, stored: kind},
    )


def _attributes(function: Operation) -> str:
    """Return the function's ONNX version attributes, which its operators need to convert."""
    given = function.header.partition(" attributes ")[2]
    kept = [item for item in mlir.split_list(given[1:-1]) if _ONNX_VERSIONS.match(item)]
    return f"{{{', '.join(kept)}}}" if kept else ""


def _without_abi(program: Program) -> Program:
    """Turns a function of buffer views and fences back into one of tensors."""
    types = dict(program.types)
    same: dict[str, str] = {}
    statements = []
    for statement in program.statements:
        operands = [
            same.get(value, value) for value in statement.uses if types.get(value) != "!hal.fence"
        ]
        if statement.name == "hal.tensor.import":
            types[operands[0]] = types[statement.results[0]]
        if statement.name == ALIAS and (found := _ALIASED.match(statement.text)):
            types[operands[-1]] = types[found[1]]
            text = f"{found[1]} = {ALIAS} {mlir.renamed(found[2], same)}"
            statements.append(statement.rewritten(text))
        elif statement.name.startswith("hal.tensor."):
            same.update(zip(statement.results, operands, strict=False))
        else:
            statements.append(statement.rewritten(mlir.renamed(statement.text, same)))
    plain = []
    for statement in statements:
        if found := re.match(r"(\S+) = hal\.buffer_view\.dim<(\S+) .*\[(\d+)\]", statement.text):
            axis = f"%axis_of_{found[1][1:]}"
            types[axis] = "index"
            plain.append(Operation(f"{axis} = arith.constant {found[3]} : index"))
            statement = Operation(f"{found[1]} = tensor.dim {found[2]}, {axis} : {types[found[2]]}")
        plain.append(statement)
    return replace(
        program,
        arguments=tuple(name for name in program.arguments if types[name] != "!hal.fence"),
        statements=tuple(plain),
        results=tuple(same.get(name, name) for name in program.results),
        types=types,
    )


@dataclass(frozen=True)
class Stateless:
    """A function that loads each mutable global at most once, and stores none."""

    program: Program
    loads: Mapping[str, str]  # by global, the value that holds its state before the call
    stores: Mapping[str, str]  # and after it


def without_state(program: Program) -> Stateless:
    mutable = {
        definition.symbol for definition in program.definitions if _MUTABLE.match(definition.text)
    }
    functions = [
        definition
        for definition in program.definitions
        if definition.text.startswith(("util.func", "func.func"))
    ]
    loads: dict[str, str] = {}
    stores: dict[str, str] = {}
    same: dict[str, str] = {}
    statements = []
    for statement in program.statements:
        statement = statement.rewritten(mlir.renamed(statement.text, same))
        symbols = mlir.symbols_in(statement.text)
        symbols = symbols.union(
            *(mlir.symbols_in(helper.text) for helper in reachable(functions, symbols))
        )
        symbol = next(iter(symbols & mutable), None)
        if symbol and statement.name == _STORE:
            stores[symbol] = statement.uses[0]
            continue
        if symbol and statement.name != _LOAD:
            raise UnreadableError(f"the global {symbol} is used inside {statement.name}")
        if symbol and (known := stores.get(symbol) or loads.get(symbol)):
            same[statement.results[0]] = known
            continue
        if symbol:
            loads[symbol] = statement.results[0]
        statements.append(statement)
    results = tuple(same.get(name, name) for name in program.results)
    return Stateless(replace(program, statements=tuple(statements), results=results), loads, stores)


def with_getter(module: Module) -> tuple[str, list[str]]:
    """Return the module with a function that reads its mutable globals, and their names."""
    kinds = {
        definition.symbol or "": definition.text.rpartition(" : ")[2]
        for definition in module.operations
        if _MUTABLE.match(definition.text)
    }
    names, types = ", ".join(f"%{at}" for at in range(len(kinds))), ", ".join(kinds.values())
    lines = [f'%{at} = {_LOAD} @"{symbol}" : {kinds[symbol]}' for at, symbol in enumerate(kinds)]
    lines = [f"util.func public @{GETTER}() -> ({types}) {{", *lines]
    getter = Operation("\n".join([*lines, f"util.return {names} : {types}", "}"]))
    return replace(module, operations=(*module.operations, getter)).printed(), list(kinds)
