"""The lexical level of MLIR: strings, comments, locations, brackets, names and attributes.

Nothing here depends on a dialect or on layout, so it also reads what people write.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ci_tools.util.files import mapped

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
VALUE = re.compile(r"%[\w$.-]+(?:#\d+)?")
SYMBOL = re.compile(rf"@({STRING}|[\w$.-]+)")
_COMMENT = re.compile(rf"({STRING})|//[^\n]*")
_BRACKET = re.compile(rf"{STRING}|[-=]>|[<>]=|[()\[\]{{}}<>,]| (?:[:=]|to|into) ")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LOCATION = re.compile(rf"{STRING}|(\sloc\()")
_FREE_TEXT = re.compile(
    rf"""{SYMBOL.pattern}
    | "(?P<operation>[\w.]+)"(?=\() | {STRING}  # the generic form quotes an operation's name
    | [%^][\w$.-]+ | [#!][\w$-]++(?![.<])  # values, blocks and aliases
    | dense_resource<[^>]*> | (?s:\{{-\#.*)  # the names of blobs, and the blobs
    | (?<=[{{,])\s*[\w$.]+\s*= | (?<![\w?*])(?<!tensor<)0x\w+  # attribute names, hex numbers
    """,
    re.VERBOSE,
)

_DATA = (
    re.compile(rb"\0"),  # bytecode, or no program at all, which cannot be shown to hold none
    re.compile(rb'"0x[0-9A-Fa-f]{16}'),  # a dense constant, or a resource's blob
    re.compile(rb"dense<\s*\[[^>]{400}"),
)
_LARGE_CONSTANT = re.compile(r'"0x[0-9A-Fa-f]{16,}"?|(?<=dense<)\s*\[[^>\n]{100,}')
_IN_PLACE = re.compile(r"torch\.overwrite\.tensor|iree\.abi\.output|hal\.tensor\.alias")
_NARROW_SUM = re.compile(r"linalg\.(?:\w*matmul|conv)\w*[^\n]*\n?[^\n]*outs\([^)]*x(b?f16)>")


class UnreadableError(Exception):
    """The IR has a form that we cannot read. The message says which."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn the errors that unfamiliar syntax causes into UnreadableError, which callers handle."""
    try:
        yield
    except (ValueError, LookupError, StopIteration) as error:
        raise UnreadableError(f"{what} has syntax that is not understood ({error!r})") from error


def without_comments(text: str) -> str:
    """Overwrite comments with spaces, so that all else keeps its offset."""
    return _COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)


def without_locations(text: str) -> str:
    parts, start = [], 0
    for found in _LOCATION.finditer(text):
        if found[1] and found.start() >= start:
            parts.append(text[start : found.start()])
            start = closing(text, found.end() - 1)
    return "".join([*parts, text[start:]])


def bare_code(text: str) -> str:
    """Return the text without comments, locations, strings and names that its author chose.

    Search this for a type or an operation, so that `@from_bf16` is not taken for one.
    """
    text = without_comments(text)
    with suppress(UnreadableError):  # bytecode, or a program that the compiler will refuse
        text = without_locations(text)
    return _FREE_TEXT.sub(lambda found: f" {found['operation'] or ''} ", text)


def closing(text: str, opening: int) -> int:
    """Return the index just past the bracket that closes the one at `opening`."""
    opener, depth = text[opening], 0
    for found in _BRACKET.finditer(text, opening):
        depth += (found[0] == opener) - (found[0] == _CLOSERS[opener])
        if not depth:
            return found.end()
    raise UnreadableError("a bracket is never closed")


def split_list(text: str, *separators: str) -> list[str]:
    """Split at the commas that are outside every bracket, or at the given separators.

    Those may be ",", "->", " : ", " = ", " to " and " into ".
    """
    separators = separators or (",",)
    parts, depth, start = [], 0, 0
    for found in _BRACKET.finditer(text):
        depth += (found[0] in _CLOSERS) - (found[0] in _CLOSERS.values())
        if not depth and found[0] in separators:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def type_list(text: str) -> list[str]:
    """Return the types in `T`, `(T, U)` or `()`."""
    return split_list(text[1:-1] if text.startswith("(") else text)


def attribute(key: str, text: str) -> str | None:
    """Return the value of the first `key = ` that has brackets, such as `[1, 2]` or `#a.b<...>`."""
    found = re.search(rf"(?<![\w.]){key} = ([#\w.]*)[<\[{{]", text)
    return text[found.start(1) : closing(text, found.end(1))] if found else None


def results_of(text: str) -> tuple[str, ...]:
    """Return the values that an operation defines: `%0:2 = ...` gives %0#0 and %0#1."""
    names: list[str] = []
    for group in split_list(text.partition(" = ")[0]) if text.startswith("%") else ():
        name, _, count = group.partition(":")
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return tuple(names)


def renamed(text: str, names: Mapping[str, str]) -> str:
    """Return the text with each value in `names`, such as `%0`, replaced."""
    return VALUE.sub(lambda found: names.get(found[0], found[0]), text) if names else text


def symbols_in(text: str) -> set[str]:
    """Return the symbols that the text defines or uses, without `@` and quotes."""
    return {name.strip('"') for name in re.findall(rf"{SYMBOL.pattern}|{STRING}", text) if name}


def indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def writes_in_place(text: str) -> bool:
    """Return whether a source has an operation or attribute that can write to an argument."""
    return bool(_IN_PLACE.search(text))


def sum_in_16_bits(text: str) -> tuple[int, str] | None:
    """Return the line and type of the first matmul or convolution with a 16-bit accumulator."""
    found = _NARROW_SUM.search(text)
    return (text.count("\n", 0, found.start()) + 1, found[1]) if found else None


def source_dialect(path: Path) -> str:
    """Return "onnx", "stablehlo" or "" for a source. Bytecode spells out these names too."""
    with mapped(path) as data:
        if data.find(b"torch.onnx_meta.opset_version") >= 0:
            return "onnx"
        names = rb"(?:stablehlo|[cv]hlo)\0" if data[:2] == b"ML" else rb"[ \"](?:stable|c)hlo\.\w"
        return "stablehlo" if re.search(names, data) else ""


def draws_random_numbers(path: Path) -> bool:
    """Return whether a source has an operation whose results differ from runtime to runtime."""
    names = rb"onnx\.(?:Random|Bernoulli|Multinomial)|stablehlo\.rng\b"
    with mapped(path) as data:
        return bool(re.search(names, data))


def takes_or_holds_f64(path: Path) -> bool:
    """Return whether a function's signature or a global of a PyTorch export has f64 elements."""
    with mapped(path) as text:
        return bool(re.search(rb"(func\.func|util\.global) [^\n]*f64>", text))


def without_data(text: str) -> str:
    """Replace the values of large constants by an ellipsis, also in a line that was cut short."""
    return _LARGE_CONSTANT.sub("…", text)


def is_plain_text(path: Path) -> bool:
    """Return whether the file is text with no tensor in it, short of a few written-out numbers."""
    try:
        with mapped(path) as text:
            return not any(pattern.search(text) for pattern in _DATA)
    except ValueError:  # it is empty
        return True
    except OSError:
        return False
