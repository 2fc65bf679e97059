"""Many edits to one YAML file, in any layout, read back as they were meant."""

import random

import pytest
import yaml

from ci_tools.regression.accept.suite_file import EditableFile
from ci_tools.util.documents.yaml_reader import parse_yaml_text
from tests.support.cli import write


def random_value(draw, depth):
    kind = draw.choice(["word", "list", "mapping"]) if depth else "word"
    if kind == "word":
        return draw.choice(["a", "b # c", "[d", "é: 😀"])
    items = [random_value(draw, depth - 1) for _ in range(draw.randint(0, 3))]
    return items if kind == "list" else {f"k{index}": item for index, item in enumerate(items)}


def edit(draw, source, span, may_add=True):
    """Edit the span at random, and return the value that it should then have."""
    if span.kind == "scalar":
        if draw.random() < 0.2:
            source.replace(span, "new, word")
            return "new, word"
        return span.value
    adds = may_add and draw.random() < 0.4
    becomes_list = may_add and not adds and span.key and draw.random() < 0.3
    may_add = may_add and not becomes_list
    kept = [item for item in span.items if draw.random() < 0.7]
    if not (kept or adds or span.bracketed):
        kept = span.items[:1]
    for item in span.items:
        if item not in kept:
            source.remove(item)
    if span.kind == "list":
        value = [edit(draw, source, item, may_add) for item in kept]
        if adds:
            source.insert(span, {"n": "x"})
            value.append({"n": "x"})
        return value
    value = {item.key.value: edit(draw, source, item, may_add) for item in kept}
    if adds:
        source.put(span, ["n", "m"], ["x"])
        value["n"] = {"m": ["x"]}
    elif becomes_list:
        source.insert(span, {"n": "x"})
        return [value, {"n": "x"}]
    return value


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("flow", [False, True, None])
def test_random_edits_give_the_value_and_keep_the_comments(flow, newline):
    draw = random.Random(0)
    for _ in range(60):
        data = {"first": random_value(draw, 4), "last": random_value(draw, 3)}
        text = yaml.safe_dump(data, default_flow_style=flow, allow_unicode=True, width=10**6)
        if flow:
            text = text.replace(", ", draw.choice([", ", ",\n  "]))
        lines = (line + draw.choice(["", "  # note"]) for line in text.splitlines())
        path = write("s.yaml", "")
        path.write_bytes((newline.join(lines) + draw.choice(["", newline])).encode())
        source = EditableFile(path, is_json=False)
        wanted = edit(draw, source, source.root)
        source.apply()
        assert parse_yaml_text(source.text, path) == wanted, source.diff("s.yaml")
        assert source.text.count("# note") == source.original.count("# note")
