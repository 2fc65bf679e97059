"""The JSON5 reader, and edits to what it read."""

import json
from pathlib import Path

import json5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.regression.accept.suite_file import EditableFile
from ci_tools.util.documents.json_reader import parse_json, read_json
from ci_tools.util.errors import BadFileError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)
GAPS = st.sampled_from(["", " ", "\n  ", "\r\n\t", " /* a, ] */ ", ' // b, "]\n  '])


def read(text, on_duplicate=pytest.fail):
    Path("file.json").write_bytes(text.encode())
    return read_json(Path("file.json"), on_duplicate)


@given(VALUES, st.sampled_from([None, 2]), st.booleans())
def test_plain_json_reads_as_python_reads_it(value, indent, ascii_only):
    assert read(json.dumps(value, indent=indent, ensure_ascii=ascii_only)) == value


def test_json5_reads_as_the_library_reads_it():
    text = "// c\n{a: 'it\\'s', /* c */ $b: [0x1F, +1, .5, 5., -Infinity,], 'c': \"x\\\ny//\",}"
    assert read(text) == json5.loads(text)


@given(st.text("{}[],:\"'\\/*\n a1.-", max_size=30))
def test_any_text_is_read_or_refused_with_its_place(text):
    try:
        root = parse_json(text, Path("file.json"))
    except BadFileError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    else:
        assert 0 <= root.start < root.end <= len(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"a": 1\n"b": 2}', ":3: not valid JSON"), ("[" * 10**5, "nested over"), ("", "the end")],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(BadFileError, match=message):
        read(text)


def test_of_two_values_the_last_wins_with_a_warning():
    told = []
    assert read('{"a": 1,\n"a": 2}', told.append) == {"a": 2}
    assert "line 1 has no effect" in str(told[0])


@given(st.data(), st.integers(0, 4), st.booleans())
def test_edits_keep_the_rest_of_a_list_and_every_comment(data, count, trailing_comma):
    names = [f"n{index}" for index in range(count)]
    items = [f'{data.draw(GAPS)}"{name}"{data.draw(GAPS)}' for name in names]
    text = (
        f'{{\n  "k": [{",".join(items)}{"," * (trailing_comma and count > 0)}{data.draw(GAPS)}]}}'
    )
    Path("file.json").write_bytes(text.encode())
    source = EditableFile(Path("file.json"), is_json=True)
    span, names = source.root.get("k"), []
    for index in range(count + 1):
        for step in range(data.draw(st.integers(0, 2))):
            names.append(f"new{index}{step}")
            source.insert(span, names[-1], index)
        if index < count and data.draw(st.booleans()):
            source.remove(span.items[index])
        elif index < count:
            names.append(f"n{index}")
    source.apply()
    assert json5.loads(source.text) == {"k": names}
    for comment in ("/* a, ] */", '// b, "]'):
        assert source.text.count(comment) == text.count(comment)
