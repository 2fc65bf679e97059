"""The programs that `fuzz` draws are valid, defined, the same everywhere, and like a given model."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.precision import OWN_TYPES, WIDE
from ci_tools.mlir.parse import Module
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import read_raw
from ci_tools.suites.generators.fuzz.cases import USUAL, palette_of, random_case, write_input
from ci_tools.suites.generators.fuzz.steps import STEPS
from ci_tools.util.files import key_of
from tests.support.toolchains import real_tool


def program_of(case):
    return case.modules[0].source.params


def inputs_of(case):
    for value in case.inputs:
        write_input(value.file.params, [], Path("input.bin"))
        yield read_raw(Path("input.bin"), TensorType.parse(value.text))


def printed(texts):
    command = [real_tool("iree-opt"), "--split-input-file"]
    source = "\n// -----\n".join(texts)
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout.split("// -----\n")


@pytest.mark.slow
def test_each_step_is_valid_and_means_to_the_evaluator_what_it_does_to_iree():
    palettes = [USUAL._replace(steps=[name, "pad"], dynamic_share=0.4) for name in STEPS]
    cases = [random_case(5, number, palettes[number % len(palettes)]) for number in range(100)]
    for case, reprinted in zip(cases, printed(program_of(c)["text"] for c in cases), strict=True):
        program, inputs = program_of(case), list(inputs_of(case))
        right = Evaluator(Module.parse(reprinted), WIDE).call("main", inputs).results
        if program["is_printed_form"]:
            precision = OWN_TYPES if program["is_exact"] else WIDE
            own = Evaluator(Module.parse(program["text"]), precision).call("main", inputs).results
            for ours, theirs in zip(own, right, strict=True):
                np.testing.assert_array_equal(ours.array, theirs.array, case.id)


def test_a_seed_gives_the_same_programs_and_inputs_on_every_machine():
    """The hash changes with the generator, but must not with Python, NumPy or the machine."""
    cases = [random_case(0, number) for number in range(40)]
    data = [tensor.array.astype("int32").tolist() for tensor in inputs_of(cases[0])]
    assert key_of([program_of(case)["text"] for case in cases], data)[:12] == "56437ed2567c"


def test_programs_like_a_model_have_its_operations_types_and_sizes():
    (model,) = printed(["""
        func.func @f(%x: tensor<11x19xf16>, %w: tensor<19x23xf16>, %y: tensor<11x23xf16>) -> tensor<11x23xf16> {
          %r = linalg.matmul ins(%x, %w : tensor<11x19xf16>, tensor<19x23xf16>) outs(%y : tensor<11x23xf16>) -> tensor<11x23xf16>
          return %r : tensor<11x23xf16>
        }"""])  # fmt: skip
    cases = [random_case(0, number, palette_of(model)) for number in range(20)]
    kinds = [TensorType.parse(value.text) for case in cases for value in case.inputs]
    assert {size for kind in kinds for size in kind.shape} == {11, 19, 23}
    assert {case.inputs[0].text[-3:] for case in cases} == {"f16"}
    names = set().union(*(Module.parse(program_of(case)["text"]).names for case in cases))
    assert "linalg.matmul" in names and "tensor.pad" not in names
