from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ci_tools.model.case import LocalFile
from ci_tools.model.tensors.archives import write_irpa
from ci_tools.model.tensors.dtypes import TensorError, TensorType
from ci_tools.model.tensors.tensor import Tensor, read_raw, write_raw
from ci_tools.model.tensors.values import load_values, parse_value


def load(*texts):
    values = [parse_value(text, LocalFile) for text in texts]
    return [item.tensor.array for item in load_values(values, lambda file: Path(file.path))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2xf32", [0, 0]),
        ("2xf32=", [0, 0]),
        ("2xf32=+7", [7, 7]),
        ("2x2xi32=[1,2][3,4]", [[1, 2], [3, 4]]),
        ("3xi32=0x10 010 -3", [16, 8, -3]),
        ("2xi8=255 -128", [-1, -128]),
        ("4xi1=1 0 true 00", [True, False, True, False]),
        ("f32=3", 3),
        ("0x3xf32", []),
        ("2xf16=inf -inf", [np.inf, -np.inf]),
        ("cf64=0000803f00000040", 1 + 2j),
        ("-1.5", -1.5),
    ],
)
def test_inline_values(text, expected):
    assert load(text)[0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("4xi32=4294967297", "does not fit"),
        ("2xi32=1.9 2", "whole number"),
        ("2xf32=1.5abc 2", "not a number"),
        ("4xf32=1 2 3", "3 are given"),
        ("4xfp32=1", "Did you mean 'f32'"),
        ("99999999x99999999xf32=1", "over the limit"),
        ("?x4xf32", "not a shape"),
    ],
)
def test_what_the_tools_would_misread_is_refused(text, said):
    with pytest.raises(TensorError, match=said):
        load(text)


@given(
    st.sampled_from(["float32", "float16", "int64", "uint8", "int8"]).flatmap(
        lambda dtype: arrays.arrays(dtype, arrays.array_shapes(min_dims=0, max_dims=3))
    )
)
def test_printed_arrays_read_back(array):
    text = f"{Tensor.of(array).type}={' '.join(map(repr, array.ravel().tolist()))}"
    np.testing.assert_array_equal(load(text)[0], array, strict=True)


@given(st.text("0123456789xfiu=@+*&-. []()e,", max_size=16))
def test_any_text_is_a_value_or_a_clear_error(text):
    try:
        value = parse_value(text, LocalFile)
    except TensorError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert value.file or len(load(text)) == 1


@pytest.mark.parametrize("count", [3, 8])
def test_a_raw_file_of_the_wrong_size_is_an_error(count):
    np.ones(count, "float32").tofile("a.bin")
    with pytest.raises(TensorError, match=f"holds {count * 4} bytes, but 4xf32 needs 16"):
        load("4xf32=@a.bin")


def test_files_can_be_read_in_parts():
    np.arange(4, dtype="int32").tofile("a.bin")
    assert [part.tolist() for part in load("1xi32=@a.bin", "3xi32=+a.bin")] == [[0], [1, 2, 3]]
    with Path("many.npy").open("wb") as stream:
        for number in range(3):
            np.save(stream, np.array([number]))
    assert [part.item() for part in load("@many.npy", "*many.npy")] == [0, 1, 2]


def test_a_type_before_a_npy_file_is_checked_against_its_header():
    np.save("a.npy", np.arange(4, dtype="float32"))
    assert load("4xf32=@a.npy")[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(TensorError, match="4xf32, not 2x2xf32"):
        load("2x2xf32=@a.npy")


def test_a_type_gives_meaning_to_bf16_in_a_npy_file():
    np.save("a.npy", np.array([1.5], ml_dtypes.bfloat16))
    assert load("1xbf16=@a.npy")[0].tolist() == [1.5]


def test_damaged_npy_files_are_named():
    np.save("a.npy", np.ones(100))
    Path("a.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    with pytest.raises(TensorError, match="cut short"):
        load("@a.npy")
    np.save("objects.npy", np.array([{}]))
    with pytest.raises(TensorError, match="no element type"):
        load("@objects.npy")


def test_packed_integers_round_trip():
    write_raw(Tensor(np.array([1, -2, 7], "int8"), "i4"), Path("a.bin"))
    assert Path("a.bin").read_bytes() == b"\xe1\x07"
    assert read_raw(Path("a.bin"), TensorType.parse("3xi4")).array.tolist() == [1, -2, 7]


def test_the_runtime_reads_our_parameter_archives():
    from iree.runtime import ParameterIndex

    given_arrays = {"a": np.arange(5, dtype="int8"), "second": np.ones((3, 3), "float32")}
    write_irpa(given_arrays.items(), Path("w.irpa"))
    index = ParameterIndex()
    index.load("w.irpa")
    read = {name: bytes(entry.file_view) for name, entry in index.items()}
    assert read == {name: array.tobytes() for name, array in given_arrays.items()}
