"""Reads printed MLIR as operations. It relies on the printer's layout, not on any dialect."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ci_tools.mlir.affine import AffineMap, maps_in
from ci_tools.mlir.syntax import (
    STRING,
    SYMBOL,
    VALUE,
    UnreadableError,
    closing,
    indented,
    results_of,
    split_list,
    symbols_in,
    type_list,
    without_locations,
)
from ci_tools.mlir.types import Type, read_type
from ci_tools.model.case import Location

ASYNC = "$async"  # the suffix under which the torch front end keeps a function's body
_FUNCTIONS = ("func.func", "util.func")
_ALIAS_LINE = re.compile(r"^([#!]\w+) = (.*)\n?", re.MULTILINE)
_ALIAS = re.compile(rf"{STRING}|([#!][A-Za-z_]\w*)(?![\w.<])")
_PLACE = re.compile(rf"({STRING}:\d+:\d+)|(#loc\d*)")
_RESOURCE = re.compile(rf'^ +({STRING}|[\w$.-]+): ("0x[0-9A-Fa-f]*")', re.MULTILINE)
_CONTINUATION = (" ", "}", ")", "]", "^", "case ", "default ", "cond {", "reducer(")
_NAME = re.compile(r' *(?:%[^=]*= )?(?:torch\.operator )?"?([\w.]+)"?')
_LIST = re.compile(r"\[([^\[\]]*)\]")
_TUPLE = re.compile(r"\(([^()]*)\)")
_WORD = re.compile(rf"{STRING}|[%@^#!][\w$.#-]+|(-?[\w.]+)")
_DECLARED = re.compile(r"%[\w$.-]+(?=: | = )|\(%[^():=]*\)(?= in | = )")
_SUCCESSOR = re.compile(r"(\^\w+)(?:\(([^:]*) :)?")
_CASE = re.compile(r"case (-?\d+)|(-?\d+): \^")
_OUTPUT_STORAGE = re.compile(
    r"(%[\w$.-]+): (?:!hal\.buffer(?:_view)?|tensor<\S*) \{iree\.abi\.output = (\d+)"
)


@dataclass(frozen=True)
class Block:
    """One block of a region."""

    label: str  # empty for an entry block that is printed without one
    arguments: tuple[str, ...]
    operations: tuple["Operation", ...]
    lines: range = range(0)  # those of its operations, counted as `Operation.line` is
    types: tuple[str, ...] = ()  # of its arguments, where its label declares them

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(name for operation in self.operations for name in operation.uses)

    @cached_property
    def last_uses(self) -> tuple[tuple[str, ...], ...]:
        """List, for each operation, the block's own values that no later one needs."""
        last = {
            name: index
            for index, operation in enumerate(self.operations)
            for name in (*operation.results, *operation.uses)
            if name in self.definitions
        }
        names: list[list[str]] = [[] for _ in self.operations]
        for name, index in last.items():
            names[index].append(name)
        return tuple(map(tuple, names))

    @cached_property
    def definitions(self) -> Mapping[str, "Operation"]:
        return {name: operation for operation in self.operations for name in operation.results}

    def computing(self, names: Sequence[str]) -> "Block":
        """Return a block of only the operations that these values need, and the assertions."""
        needed, kept = set(names), []
        for operation in reversed(self.operations):
            if operation.name == "cf.assert" or not needed.isdisjoint(operation.results):
                kept.append(operation)
                needed.update(operation.uses)
        end = Operation(f"linalg.yield {', '.join(names)}")
        return Block(self.label, self.arguments, (*reversed(kept), end))


Region = tuple[Block, ...]


@dataclass(frozen=True)
class Operation:
    """An operation with all that is nested in it, unindented. Each part is read when first used.

    Custom syntax differs from one operation to the next, but is made of the same few parts. So
    this knows the parts, and no dialect.
    """

    located: str  # with its loc(...) clauses
    aliases: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # of #loc
    line: int = field(default=0, compare=False)  # its first, in the top-level operation around it

    @cached_property
    def text(self) -> str:
        return without_locations(self.located)

    @cached_property
    def name(self) -> str:
        """Return a name such as `linalg.generic`. A `torch.operator` gives the one it wraps."""
        found = _NAME.match(self.located)
        return found[1] if found else ""

    @cached_property
    def results(self) -> tuple[str, ...]:
        return results_of(self.located)

    @cached_property
    def symbol(self) -> str | None:
        """Return the first symbol that it defines or refers to."""
        found = SYMBOL.search(self._first_line)
        return found[1].strip('"') if found else None

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """List the symbols before its types: `@a::@b` gives a and b."""
        return tuple(name.strip('"') for name in SYMBOL.findall(self._parts[0]))

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """List the values that it names before its types, in their printed order."""
        defined = _defined_in(self._parts[0]) if self.regions else ()
        return tuple(name for name in _values_in(self._parts[0]) if name not in defined)

    @cached_property
    def uses(self) -> tuple[str, ...]:
        """List all values that it names, including those that are local to its regions."""
        right = self.text.partition(" = ")[2] if self.results else self.text
        return tuple(dict.fromkeys(VALUE.findall(right)))

    @cached_property
    def ins(self) -> tuple[tuple[str, str], ...]:
        """List each value in `ins(...)`, with its type."""
        return self.typed_values("ins")

    @cached_property
    def outs(self) -> tuple[tuple[str, str], ...]:
        return self.typed_values("outs")

    def typed_values(self, keyword: str) -> tuple[tuple[str, str], ...]:
        """List the values and types in a clause such as `keyword(%a, %b : f32, f32)`."""
        text = self._parts[0]
        if (start := text.find(f" {keyword}(")) < 0:
            return ()
        start += len(keyword) + 1
        names, _, kinds = text[start + 1 : closing(text, start) - 1].partition(" : ")
        return tuple(zip(split_list(names), split_list(kinds), strict=True))

    @cached_property
    def types(self) -> tuple[Type, ...]:
        """List the types that it ends with. The last is usually that of its result."""
        return _types_in(self._parts[1])

    @cached_property
    def result_types(self) -> tuple[Type, ...]:
        """List the types after its arrow. With no arrow, that is the last type."""
        sides = split_list(self._parts[1], "->")
        return _types_in(sides[1]) if len(sides) > 1 else self.types[-1:]

    @cached_property
    def lists(self) -> tuple[tuple[str, ...], ...]:
        """List the items of each innermost [...]: a slice's offsets, sizes and strides, say."""
        return tuple(tuple(split_list(items)) for items in _LIST.findall(self._parts[0]))

    @cached_property
    def tuples(self) -> tuple[tuple[str, ...], ...]:
        """List the items of each innermost (...)."""
        return tuple(tuple(split_list(items)) for items in _TUPLE.findall(self._parts[0]))

    @cached_property
    def words(self) -> tuple[str, ...]:
        """List its bare keywords and numbers, such as a comparison's predicate."""
        return tuple(word for word in _WORD.findall(self._parts[0]) if word)

    @cached_property
    def strings(self) -> tuple[str, ...]:
        return tuple(quoted[1:-1] for quoted in re.findall(STRING, self._own_text))

    @cached_property
    def successors(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """List the label of each block that it may branch to, with the values that it passes."""
        found = _SUCCESSOR.findall(self._own_text)
        return tuple((label, tuple(VALUE.findall(passed))) for label, passed in found)

    @cached_property
    def cases(self) -> tuple[int, ...]:
        """List the numbers that a switch tests for."""
        return tuple(int(a or b) for a, b in _CASE.findall(self._own_text))

    def attribute(self, key: str) -> str | None:
        """Return the text of `key = value`, `key(value)` or `key [value]`, outside its regions."""
        text = self._own_text
        if not (found := re.search(rf"(?<![\w.%]){key}(?: = ([#\w.+-]*)| ?(?=[(\[]))", text)):
            return None
        start, end = found.start(1) if found[1] else found.end(), found.end()
        return text[start : closing(text, end) if text[end : end + 1] in tuple("<[{(") else end]

    @cached_property
    def attributes(self) -> dict[str, str]:
        """Return the text of each entry in its {...}, which comes before its types."""
        if (start := (text := self._parts[0]).find("{")) < 0:
            return {}
        entries = split_list(text[start + 1 : closing(text, start) - 1])
        return {key: value for key, _, value in (entry.partition(" = ") for entry in entries)}

    @property
    def last_type(self) -> str:
        """Return the type that it ends with, as it is spelt."""
        return split_list(self._parts[1], "->")[-1]

    def integers(self, key: str) -> tuple[int, ...]:
        """Return the integers of an attribute, or none if it is absent."""
        return tuple(map(int, re.findall(r"(?<!\w)-?\d+", self.attribute(key) or "")))

    @cached_property
    def maps(self) -> tuple[AffineMap, ...]:
        """List the affine maps that it spells out, outside its regions."""
        before_types = self._own_text.partition("tensor<")[0]  # whose encodings have maps too
        return tuple(maps_in(self.attribute("indexing_maps") or before_types))

    @property
    def regions(self) -> tuple[Region, ...]:
        return self._layout[1]

    @property
    def body(self) -> list["Operation"]:
        """List the operations of its first region, which must be one block."""
        if self.regions and len(self.regions[0]) > 1:
            raise UnreadableError("a function has several blocks")
        return list(self.regions[0][0].operations) if self.regions else []

    def walk(self) -> Iterator[tuple[Block, "Operation"]]:
        """Yield each operation that is nested in it, at any depth, with the block that holds it."""
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield block, operation
                    yield from operation.walk()

    @property
    def end(self) -> int:
        """Return the line after its last."""
        return self.line + self.located.count("\n") + 1

    @property
    def header(self) -> str:
        """Return the first line, without the brace that opens a region."""
        return without_locations(self._first_line).removesuffix(" {")

    @cached_property
    def places(self) -> frozenset[str]:
        """Return its source locations and those of what it holds, as `"file":line:column`."""
        return frozenset(_places_in(self.located, self.aliases))

    @property
    def location(self) -> Location | None:
        """Return its own innermost place in the source. A call site names its callee first."""
        own = self.located.rpartition("\n")[2].partition(" loc(")[2]
        for place in _places_in(own, self.aliases):
            path, line, _ = place.rsplit(":", 2)
            return Location(path[1:-1], int(line))
        return None

    def rewritten(self, text: str) -> "Operation":
        """Return an operation of this text, with the same source locations."""
        return self if text == self.text else Operation(text).placed(self.places)

    def placed(self, places: Iterable[str]) -> "Operation":
        """Return the same operation, with these source locations instead of its own."""
        listed = ", ".join(sorted(places))
        return Operation(f"{self.text} loc(fused[{listed}])" if listed else self.text)

    @property
    def output_storage(self) -> dict[str, int]:
        """Map each argument in which a function stores a result to the number of that result."""
        return {name: int(number) for name, number in _OUTPUT_STORAGE.findall(self.header)}

    @property
    def _first_line(self) -> str:
        end = self.located.find("\n")
        return self.located if end < 0 else self.located[:end]

    @property
    def _own_text(self) -> str:
        """Return what follows its name, in one line and without regions or locations."""
        return self._layout[0]

    @cached_property
    def _parts(self) -> tuple[str, str]:
        """Split its own text where the types start."""
        text = self._own_text
        for separator in (" : ", "->"):
            before, *after = split_list(text, separator) or [""]
            if after:
                types = split_list(f" {separator.strip()} ".join(after), " = ") or [""]
                return f" {before}", types[0]
        return text, ""

    @cached_property
    def _layout(self) -> tuple[str, tuple[Region, ...]]:
        lines, own, regions = self.located.split("\n"), [], []
        name = _NAME.match(lines[0])
        lines[0] = lines[0][name.end() if name else 0 :]
        row = 0
        while row < len(lines):
            opener = without_locations(lines[row]).strip().removeprefix("}")
            own.append(opener.removesuffix("{"))
            row += 1
            if opener.endswith("{") and row < len(lines):
                first = lines[row].lstrip()
                depth = len(lines[row]) - len(first) - (0 if first.startswith(("^", "}")) else 2)
                closer = " " * depth + "}"
                end = next((at for at in range(row, len(lines)) if lines[at].startswith(closer)), 0)
                if not end:
                    raise UnreadableError(f"a region of {self.name} is never closed")
                inner = [line[depth:] for line in lines[row:end]]
                regions.append(_blocks(inner, _defined_in(opener), self.aliases, self.line + row))
                row = end
        return " " + " ".join(own), tuple(regions)

    def signature(self) -> tuple[dict[str, str], list[str]]:
        """Return a function's arguments with their types, and its result types."""
        header = self.header
        start = header.index("(")
        end = closing(header, start)
        pairs = (item.partition(": ") for item in split_list(header[start + 1 : end - 1]))
        returned = header[end:].partition(" attributes ")[0].removeprefix(" -> ")
        results = [kind.partition(" {")[0] for kind in type_list(returned)]
        return {name: kind.partition(" {")[0] for name, _, kind in pairs}, results


@dataclass(frozen=True)
class Module:
    """A `builtin.module` as the compiler prints it, with attribute and type aliases inlined."""

    header: str
    operations: tuple[Operation, ...]
    locations: Mapping[str, str]  # what each #loc stands for
    resources: Mapping[str, str]  # the blob of each dense_resource, by name

    @classmethod
    def parse(cls, printed: str) -> "Module":
        code, _, trailer = printed.partition("\n{-#\n")
        aliases = dict(_ALIAS_LINE.findall(code))
        locations = {name: text for name, text in aliases.items() if text.startswith("loc(")}
        inlined: dict[str, str] = {}

        def inline(text: str) -> str:
            return _ALIAS.sub(lambda found: inlined.get(found[1], found[0]), text)

        for name, text in aliases.items():
            if name not in locations:
                inlined[name] = inline(text)
        lines = inline(_ALIAS_LINE.sub("", code)).strip().split("\n")
        if not lines[0].startswith(("module", '"builtin.module"')):
            raise UnreadableError("the compiler printed no module")
        operations = tuple(Operation(text, locations) for _, text in _split(lines[1:-1]))
        return cls(lines[0], operations, locations, dict(_RESOURCE.findall(trailer)))

    def printed(self) -> str:
        aliases = [f"{name} = {text}" for name, text in self.locations.items()]
        operations = [operation.located for operation in self.operations]
        return with_resources("\n".join([*aliases, self.header, *operations, "}"]), self.resources)

    def without_locations(self) -> str:
        operations = [indented(operation.text) for operation in self.operations]
        return with_resources("\n".join([self.header, *operations, "}"]), self.resources)

    @property
    def public_functions(self) -> list[Operation]:
        """List the public functions, without the asynchronous forms of those that have two."""
        public = [
            function
            for function in self._functions
            if " private " not in function.located.partition("@")[0]
        ]
        doubles = {f"{function.symbol}{ASYNC}" for function in public}
        return [function for function in public if function.symbol not in doubles]

    def function(self, name: str | None) -> Operation:
        """Return the function of that name, or with no name the only public one."""
        named = [function for function in self._functions if function.symbol == name]
        functions = named if name else self.public_functions
        if len(functions) != 1:
            raise UnreadableError(f"it has no single function {name or 'to call'}")
        return functions[0]

    def implementation(self, name: str | None) -> Operation:
        """Return the function, or the one to which the torch front end has moved its body."""
        function = self.function(name)
        return self.by_symbol.get(f"{function.symbol}{ASYNC}", function)

    def places(self, located: str) -> frozenset[str]:
        """Return the source locations in the text, as `"file":line:column`."""
        return frozenset(_places_in(located, self.locations))

    @cached_property
    def names(self) -> frozenset[str]:
        """Return the names of all operations inside its functions."""
        return frozenset(inner.name for outer in self.operations for _, inner in outer.walk())

    @cached_property
    def by_symbol(self) -> Mapping[str | None, Operation]:
        return {operation.symbol: operation for operation in self.operations}

    @property
    def _functions(self) -> list[Operation]:
        return [operation for operation in self.operations if operation.name in _FUNCTIONS]


def _places_in(located: str, aliases: Mapping[str, str]) -> Iterator[str]:
    """Yield the source locations in the order in which they are named, with aliases followed."""
    seen, pending = set(), _PLACE.findall(located)[::-1]
    while pending:
        place, alias = pending.pop()
        if place:
            yield place
        elif alias not in seen:
            seen.add(alias)
            pending += _PLACE.findall(aliases.get(alias, ""))[::-1]


def _values_in(text: str) -> list[str]:
    return VALUE.findall(re.sub(STRING, "", text) if '"' in text else text)


def _defined_in(opener: str) -> tuple[str, ...]:
    """List the block arguments that the line before a region declares."""
    declared = _DECLARED.findall(re.sub(STRING, "", opener))
    return tuple(VALUE.findall(" ".join(declared)))


def _types_in(text: str) -> tuple[Type, ...]:
    found: list[Type] = []
    for item in split_list(text, ",", "->", " to ", " into "):
        found += _types_in(item[1 : closing(item, 0) - 1]) if item[:1] == "(" else [read_type(item)]
    return tuple(found)


def _blocks(
    lines: Sequence[str], arguments: tuple[str, ...], aliases: Mapping[str, str], first: int
) -> Region:
    """Read the lines of a region, the first of which has that number."""
    labels = [row for row, line in enumerate(lines) if line.startswith("^")]
    starts = labels if labels[:1] == [0] else [-1, *labels]
    blocks = []
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        label, types = "", list[str]()
        if start >= 0:
            declared = without_locations(lines[start])
            label, arguments = re.split(r"[(:]", declared)[0], tuple(VALUE.findall(declared))
            listed = declared.partition("(")[2].rpartition("):")[0]
            types = [item.partition(": ")[2] for item in split_list(listed)]
        rows = range(first + start + 1, first + end)
        pieces = _split(lines[start + 1 : end])
        operations = tuple(Operation(text, aliases, rows.start + row) for row, text in pieces)
        blocks.append(Block(label, arguments, operations, rows, tuple(types)))
    return tuple(blocks)


def _split(lines: Iterable[str]) -> list[tuple[int, str]]:
    """Return the first row and the text of each operation in lines indented by one level."""
    groups: list[tuple[int, list[str]]] = []
    for row, line in enumerate(lines):
        if line and not line.isspace() and (groups or not line.startswith("^")):
            line = line.removeprefix("  ")
            if groups and line.startswith(_CONTINUATION):
                groups[-1][1].append(line)
            else:
                groups.append((row, [line]))
    return [(row, "\n".join(group)) for row, group in groups]


def reachable(definitions: Sequence[Operation], symbols: set[str]) -> list[Operation]:
    """Return the definitions of the symbols, with all that those use or are initialised by."""
    kept: set[int] = set()
    while fresh := [
        index
        for index, definition in enumerate(definitions)
        if index not in kept and not symbols.isdisjoint(_defined_by(definition))
    ]:
        kept.update(fresh)
        symbols = symbols.union(*(symbols_in(definitions[index].text) for index in fresh))
    return [definitions[index] for index in sorted(kept)]


def _defined_by(operation: Operation) -> set[str | None]:
    if operation.located.startswith("util.initializer"):
        return {*symbols_in("\n".join(re.findall(r"util\.global\.store .*", operation.text)))}
    return {operation.symbol}


def resources_in(code: str) -> list[str]:
    """List the names of the `dense_resource` blobs that the code uses."""
    return re.findall(r"dense_resource<([^>]*)>", code)


def with_resources(code: str, resources: Mapping[str, str]) -> str:
    """Return the code, followed by the `dense_resource` blobs that it uses."""
    used = dict.fromkeys(resources_in(code)) if resources else {}
    entries = ",\n".join(f"  {name}: {resources[name]}" for name in used if name in resources)
    trailer = f"{{-# dialect_resources: {{ builtin: {{\n{entries}\n}} }} #-}}\n"
    return f"{code}\n{trailer if entries else ''}"
