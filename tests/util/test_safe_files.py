"""Writes are atomic, and neither a name nor an archive leaves its folder."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.util.archive import unpack_zip
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import replacing, safe_name


def test_a_failed_write_keeps_the_old_file():
    Path("a").write_text("old")
    with pytest.raises(ValueError), replacing(Path("a")) as temporary:
        temporary.write_text("half")
        raise ValueError
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@given(st.text(), st.text())
def test_safe_names_stay_in_their_folder_and_apart(one, other):
    assert "/" not in safe_name(one) and safe_name(one) not in ("", ".", "..")
    assert (safe_name(one) == safe_name(other)) == (one == other)


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/absolute", "..\\out"])
def test_an_archive_cannot_write_outside_its_folder(name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("fine", "x")
        archive.writestr(zipfile.ZipInfo(name), "x")
    with pytest.raises(BadFileError, match="outside"):
        unpack_zip(Path("a.zip"), Path("in/side"), 1000)
    assert [path.name for path in Path().iterdir()] == ["a.zip"]


def test_an_archive_that_is_too_large_is_refused():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(3 << 20))
    with pytest.raises(BadFileError, match="over the limit"):
        unpack_zip(Path("a.zip"), Path("out"), 2 << 20)
