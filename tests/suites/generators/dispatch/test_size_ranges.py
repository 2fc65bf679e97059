"""Lists and ranges of sizes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.suites.generators.dispatch.element_types import LARGEST_SIZE, MOST_SIZES, parse_sizes
from ci_tools.util.errors import UsageError


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("768,512:1024:128", (768, 512, 640, 896)),
        ("64:256:64", (64, 128, 192)),
        ("3:6", (3, 4, 5)),
        (" 8 , 16 : 33 : 16,", (8, 16, 32)),
        ("8\t9\r\n10", (8, 9, 10)),
    ],
)
def test_lists_and_ranges(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" , ", "is empty"),
        ("8:8", "stops before its end"),
        ("8:16:0", "step of 0"),
        ("0", "out of range"),
        ("99999999999", "out of range"),
        ("-4", "not a size"),
        ("1.5", "not a size"),
        ("1:2:3:4", "not a size"),
        ("1:2000000000", "more than 10,000"),
        ("1:6000,1:6000", "more than 10,000"),
    ],
)
def test_refusals(text, problem):
    with pytest.raises(UsageError, match=problem):
        parse_sizes(text)


@given(st.lists(st.tuples(*[st.integers(1, 300)] * 3), min_size=1, max_size=6))
def test_ranges_mean_what_pythons_do(spans):
    text = ",".join(f"{start}:{start + length}:{step}" for start, length, step in spans)
    sizes = [size for start, length, step in spans for size in range(start, start + length, step)]
    assert list(parse_sizes(text)) == sorted(set(sizes), key=sizes.index)


@given(st.text("0123456789,: -x\n²", max_size=24))
def test_any_text_gives_sizes_or_a_refusal(text):
    try:
        sizes = parse_sizes(text)
    except UsageError as error:
        assert str(error).endswith(".")
    else:
        assert 0 < len(sizes) <= MOST_SIZES
        assert 1 <= min(sizes) <= max(sizes) <= LARGEST_SIZE
        assert parse_sizes(",".join(map(str, sizes))) == sizes
