"""Reads what a source program offers and needs: its functions' signatures, and its parameters."""

import mmap
import re
from collections.abc import Iterator

from ci_tools.mlir.parse import ASYNC, Module

_PUBLIC_FUNCTION = re.compile(r"(?:func|util)\.func (?:public )?@")
_IMPORT = re.compile(
    r"hal\.tensor\.import [^\n]*?(%\w+)[^%\n]*: !hal\.buffer_view -> (tensor<\S*>)"
)
_NAMED = r'#(?:stream|flow)\.parameter\.named<(?:"([^"]*)"::)?"([^"]*)"'  # the scope and the name
# These read bytes, since a source that holds its weights may be too large to parse.
_SYMBOL = rb'@("[^"]*"|[\w$.-]+)'
_GLOBAL = re.compile(rb"util\.global\b[^\n@]*" + _SYMBOL + rb"[^\n]*?" + _NAMED.encode())
_TYPED = re.compile(rb"util\.global\b[^\n]*?" + _NAMED.encode() + rb"[^>]*>\s*:\s*tensor<([^>]*)>")
_USE = re.compile(
    rb"(%[\w$.-]+)(?::\d+)? = (?:util\.global\.load (?:immutable )?" + _SYMBOL + rb"|"
    rb'(?:torch\.operator ")?([\w.]*(?:from_builtin_tensor|batch_norm\w*|BatchNormalization|'
    rb'[sS]qrt|[lL]og))"?[ (]([^:\n]*))'
)


def signatures(module: Module) -> dict[str, tuple[list[str], list[str]]]:
    """Return the argument and result types of each public function, as a caller sees them."""
    found: dict[str, tuple[list[str], list[str]]] = {}
    for function in module.operations:
        if not (_PUBLIC_FUNCTION.match(function.text) and function.symbol):
            continue
        arguments, results = function.signature()
        # Where the ABI is spelt out, a tensor's type is where its buffer is imported.
        types = arguments | dict(_IMPORT.findall(function.text))
        passed = [types[name] for name, kind in arguments.items() if kind != "!hal.fence"]
        # A function that only waits for its asynchronous twin imports nothing itself.
        name = function.symbol.removesuffix(ASYNC)
        if name not in found or name != function.symbol:
            found[name] = passed, results
    return found


def parameter_names(module: Module) -> dict[str, set[str]]:
    """Return the names of the parameters that each scope must hold."""
    names: dict[str, set[str]] = {}
    for operation in module.operations:
        for scope, name in re.findall(_NAMED, operation.text):
            names.setdefault(scope, set()).add(name)
    return names


def parameter_declarations(module: Module) -> str:
    """Return the text of the globals that are parameters."""
    texts = (operation.text for operation in module.operations if operation.name == "util.global")
    return "".join(f"{text}\n" for text in texts if re.search(_NAMED, text))


def parameter_types(source: mmap.mmap) -> list[tuple[str, str]]:
    """Return the name and the type, such as `4xf32`, of each parameter in order of declaration."""
    return [(name.decode(), kind.decode()) for _, name, kind in _TYPED.findall(source)]


def parameter_uses(source: mmap.mmap) -> Iterator[tuple[str, list[str | None]]]:
    """Yield each batch norm, square root and logarithm, with the parameter that each operand is."""
    parameters = {symbol: name.decode() for symbol, _, name in _GLOBAL.findall(source)}
    held: dict[bytes, str | None] = {}  # the parameter that each value is
    for value, symbol, operation, operands in (use.groups() for use in _USE.finditer(source)):
        names = [held.get(operand) for operand in re.findall(rb"%[\w$.-]+", operands or b"")]
        held[value] = parameters.get(symbol)
        if operation and operation.endswith(b"builtin_tensor"):
            held[value] = names[0] if names else None
        elif operation:
            yield operation.decode(), names
