"""Tensors by name, from .npz and .safetensors files, and the refusal of pickles."""

import json
import pickle
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ci_tools.model.case import LocalFile
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.values import load_values, parse_value

ARRAYS = {
    "model/x.0": np.arange(6, dtype="float32").reshape(2, 3),
    "ids": np.array([3, 1], "int64"),
    "large": np.arange(1 << 18, dtype="float32"),
    "scalar": np.array(True),
}


def loaded(*texts):
    values = [parse_value(text, LocalFile) for text in texts]
    return [it.tensor for it in load_values(values, lambda file: Path(file.path))]


def save_safetensors(name, **arrays):
    names = {"float32": "F32", "int64": "I64", "bool": "BOOL", "bfloat16": "BF16"}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for key, array in arrays.items():
        place = [len(data), len(data) + array.nbytes]
        header[key] = {
            "dtype": names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": place,
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(name).write_bytes(struct.pack("<Q", len(text)) + text + data)


SAVERS = [("a.npz", np.savez), ("a.npz", np.savez_compressed), ("a.safetensors", save_safetensors)]


@pytest.mark.parametrize(("name", "save"), SAVERS)
def test_each_tensor_is_read_by_name(name, save):
    save(name, **ARRAYS)
    for key, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded(f"@{name}:{key}")[0].array, array, strict=True)
    for text, message in {
        f"@{name}": "holds 4 tensors, so name one",
        f"@{name}:idz": "holds no 'idz'. Did you mean 'ids'",
        f"3xi64=@{name}:ids": "a tensor of 2xi64, not 3xi64",
    }.items():
        with pytest.raises(TensorError, match=message):
            loaded(text)


@pytest.mark.parametrize(("name", "save"), SAVERS)
def test_a_file_cut_anywhere_is_an_error(name, save):
    save(name, ids=ARRAYS["ids"])
    whole = Path(name).read_bytes()
    assert loaded(f"@{name}")[0].array.tolist() == [3, 1]
    for length in range(len(whole)):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(TensorError, match=name):
            loaded(f"@{name}")


def test_only_npz_has_an_order():
    np.savez("a.npz", z=[1], a=[2], m=[3])
    assert [it.array[0] for it in loaded("+a.npz", "*a.npz")] == [1, 2, 3]
    save_safetensors("a.safetensors", **ARRAYS)
    with pytest.raises(TensorError, match="in no order"):
        loaded("*a.safetensors")


def test_bf16_keeps_its_type():
    array = np.array([1.5, -2], ml_dtypes.bfloat16)
    save_safetensors("a.safetensors", x=array)
    np.savez("a.npz", x=array)
    for tensor in loaded("@a.safetensors:x", "2xbf16=@a.npz:x"):
        assert (tensor.dtype, tensor.array.tolist()) == ("bf16", [1.5, -2])


@pytest.mark.parametrize("text", ["@data.bin", "@objects.npy", "@objects.npz:x"])
def test_pickles_are_refused(text):
    Path("data.bin").write_bytes(pickle.dumps(ARRAYS["ids"]))
    np.save("objects.npy", {"x": 1})
    np.savez("objects.npz", x={"x": 1})
    with pytest.raises(TensorError, match="is a Python pickle"):
        loaded(text)
