"""Evaluates the part of GitHub's expression language that our workflows use."""

import json
import re

_TOKEN = re.compile(r"\s*('(?:[^']|'')*'|[\w.-]+|&&|\|\||[=!]=|[!>(),])")
_EMBEDDED = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_BINARY = (
    {"||": lambda a, b: a or b},
    {"&&": lambda a, b: a and b},
    {"==": lambda a, b: _equal(a, b), "!=": lambda a, b: not _equal(a, b)},
    {">": lambda a, b: _number(a) > _number(b)},
)


def as_text(value):
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def expand(value, contexts):
    """A value that is one expression keeps that expression's type."""
    if isinstance(value, dict):
        return {key: expand(inner, contexts) for key, inner in value.items()}
    if not isinstance(value, str):
        return value
    if value.count("${{") == 1 and (whole := _EMBEDDED.fullmatch(value)):
        return evaluate(whole[1], contexts)
    return _EMBEDDED.sub(lambda found: as_text(evaluate(found[1], contexts)), value)


def holds(condition, contexts, *, succeeded):
    """An `if`. With no status function in it, it also needs all to have gone well."""
    text = re.sub(r"\$\{\{|\}\}", "", condition or "true")
    return (succeeded or re.search(r"(always|cancelled)\(", text)) and evaluate(text, contexts)


def evaluate(text, contexts):
    tokens = [*_TOKEN.findall(text), ""]
    assert "".join("".join(tokens).split()) == "".join(text.split()), text
    functions = {
        "always": lambda: True,
        "cancelled": lambda: False,
        "fromJSON": json.loads,
        "startsWith": str.startswith,
    }

    def binary(level=0):
        if level == len(_BINARY):
            return operand()
        value = binary(level + 1)
        while tokens[0] in _BINARY[level]:
            value = _BINARY[level][tokens.pop(0)](value, binary(level + 1))
        return value

    def arguments():
        values = []
        while tokens[0] != ")":
            values.append(binary())
            if tokens[0] == ",":
                tokens.pop(0)
        tokens.pop(0)
        return values

    def operand():
        token = tokens.pop(0)
        if token == "!":
            return not operand()
        if token == "(":
            return arguments()[0]
        if token.startswith("'"):
            return token[1:-1].replace("''", "'")
        if token in ("true", "false") or token.isdecimal():
            return json.loads(token)
        if tokens[0] == "(":
            tokens.pop(0)
            return functions[token](*arguments())
        first, *rest = token.split(".")
        value = contexts[first]
        for name in rest:
            value = (value or {}).get(name)
        return value

    value = binary()
    assert tokens == [""], text
    return value


def _equal(one, other):
    if isinstance(one, str) and isinstance(other, str):
        return one.lower() == other.lower()
    return _number(one) == _number(other)


def _number(value):
    try:
        return float(value or 0)
    except ValueError:
        return float("nan")
