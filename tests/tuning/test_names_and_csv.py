"""The names of tile configurations, and the CSV file."""

import contextlib
import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.mlir.tuning_spec import matcher_names
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.tuning.profile_output import COLUMNS, OLD_COLUMNS, CsvFile, parse_tags
from ci_tools.tuning.spec_file import PROFILE, noted_configurations, with_matchers
from ci_tools.tuning.tiles import (
    FAMILIES,
    SWITCHES,
    TileConfig,
    parse_config,
)
from ci_tools.util.errors import UsageError

ROW = dict.fromkeys(COLUMNS, "1")
SIZE = st.integers(1, 99_999)
CONFIGS = st.builds(
    TileConfig,
    SIZE,
    SIZE,
    SIZE,
    st.integers(1, 99),
    st.none() | st.sampled_from(FAMILIES),
    st.none() | st.tuples(SIZE, SIZE),
    st.none() | st.tuples(SIZE, SIZE),
    st.none() | st.tuples(SIZE, SIZE, SIZE),
    st.sets(st.integers(0, 2)).map(lambda chosen: tuple(sorted(chosen))),
    st.frozensets(st.sampled_from(SWITCHES)),
    st.none() | st.integers(1, 99),
)


@given(CONFIGS)
def test_a_name_gives_its_configuration_back(config):
    assert parse_config(config.name) == parse_config(f" {config.name.upper()} ") == config


@given(st.text("0123x_sgvipabc", max_size=30).map("64x64_".__add__) | st.text(max_size=30))
def test_any_text_is_a_configuration_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        config = parse_config(text)
        assert parse_config(config.name) == config


def test_appending_writes_one_header_even_to_a_new_file():
    for run in "12":
        CsvFile(Path("t.csv"), {"run": run}, append=True).write([ROW])
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert rows == [{"run": "1"} | ROW, {"run": "2"} | ROW]
    CsvFile(Path("t.csv"), {}, append=False).write([ROW])
    assert Path("t.csv").read_text().count("\n") == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_old_file_keeps_its_columns_and_form(encoding, separator):
    header, row = separator.join(OLD_COLUMNS), separator.join("1" * len(OLD_COLUMNS))
    Path("é t.csv").write_bytes(f"{header}\r\n{row}".encode(encoding))
    CsvFile(Path("é t.csv"), {}, append=True).write([ROW])
    assert Path("é t.csv").read_bytes() == f"{header}\r\n{row}\r\n{row}\r\n".encode(encoding)


def test_a_separator_hint_and_a_header_in_capitals_are_understood():
    Path("t.csv").write_text(f"sep=;\n{';'.join(OLD_COLUMNS).upper()}\n")
    CsvFile(Path("t.csv"), {}, append=True).write([ROW])
    assert Path("t.csv").read_text().splitlines()[2:] == [";".join("1" * len(OLD_COLUMNS))]


def test_a_file_without_the_column_of_a_tag_is_refused_before_any_work():
    CsvFile(Path("t.csv"), {}, append=False).write([ROW])
    with pytest.raises(UsageError, match=r"t\.csv:1: its first line has no column 'gpu'"):
        CsvFile(Path("t.csv"), {"gpu": "x"}, append=True)


def test_no_cell_is_a_formula():
    CsvFile(Path("t.csv"), parse_tags("=a:=1+1, b: @x,c:-2,d:+3:4"), append=False).write([ROW])
    header, row = csv.reader(Path("t.csv").read_text().splitlines())
    assert (header[0], *row[:4]) == ("'=a", "'=1+1", "'@x", "'-2", "'+3:4")


def test_a_spec_from_the_first_release_can_still_be_added_to():
    text = (Path(__file__).parents[1] / "data/formats/profile-spec-1.mlir").read_text()
    assert text.startswith(PROFILE.header)
    (name,) = matcher_names(text)
    matchers = {
        each: PROFILE.with_note(
            f"  transform.named_sequence @{each}() {{}}", "tile_config_x", "why"
        )
        for each in (name, "match_other")
    }
    added = with_matchers(text, matchers, target_named("cpu"), PROFILE)
    assert matcher_names(added) == [name, "match_other"]
    assert noted_configurations(added) == {name: "x", "match_other": "x"}
    assert added.count("// tile_config_") == 2  # the old note went with the old matcher
