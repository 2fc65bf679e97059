"""A case's `matrix`."""

import pytest

from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.yaml.loader import load_yaml_suite
from ci_tools.util.errors import BadFileError
from tests.support.cli import iree_ci, write


def cases_of(text):
    return {case.id: case for case in load_yaml_suite(write("s.yaml", text), LoadContext())}


def test_values_reach_shapes_numbers_flags_and_specs():
    cases = cases_of("""
        defaults: {timeout: "${batch}"}
        cases:
          - id: net-${batch}
            source: ${id}$${x}.mlir
            matrix:
              batch: [1, 4]
              how:
                plain: {flags: [], spec: null}
                tuned: {flags: [--a, --b], spec: {family: unet}}
              exclude: {batch: 4, how: plain}
            flags: [--first, "${how.flags}"]
            spec: ${how.spec}
            inputs: [{random: "${batch}x2xf16"}]
            xfail: {stage: run, reason: too large, cases: net-4/*}
        """)
    assert list(cases) == ["s/net-1/how=plain", "s/net-1/how=tuned", "s/net-4/how=tuned"]
    plain, _, tuned = cases.values()
    assert (plain.modules[0].flags, plain.modules[0].spec, plain.xfails) == (("--first",), None, ())
    assert tuned.modules[0].flags == ("--first", "--a", "--b")
    assert tuned.modules[0].spec.family == "unet"
    assert tuned.modules[0].source.path.endswith("net-4/how=tuned${x}.mlir")
    assert (tuned.inputs[0].text, tuned.timeout, len(tuned.xfails)) == ("4x2xf16", 4, 1)
    assert (tuned.variant.group, tuned.variant.labels) == (
        "s/net-${batch}",
        {"batch": "4", "how": "tuned"},
    )


def test_reports_set_the_variants_side_by_side():
    write(
        "m.mlir",
        """
        func.func @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
          %y = arith.negf %x : tensor<?xf32>
          return %y : tensor<?xf32>
        }
        """,
    )
    cases_of("""
        cases:
          - id: negate
            source: m.mlir
            matrix: {size: {small: {n: 2, y: -1.01}, large: {n: 8, y: -1.1}}}
            inputs: ["${size.n}xf32=1"]
            expect: ["${size.n}xf32=${size.y}"]
            tolerance: {psnr: 30}
        """)
    done = iree_ci("run", "s.yaml")
    header, small, large = done.text.partition("Variants of s/negate on cpu:\n")[2].split("\n")[:3]
    assert header.split()[:2] == ["size", "outcome"]
    assert (small.split()[:2], large.split()[:2]) == (["small", "pass"], ["large", "fail"])
    assert header.index("PSNR") == small.index("40.1 dB") == large.index("20.8 dB")
    summary = (done.out / "summary.md").read_text()
    assert "| `small` | pass | 1 |" in summary
    assert "PSNR 20.8 dB, limit 30.0 dB" in summary


@pytest.mark.parametrize("placeholder", ["${n}", "${ n }", "${{ matrix.n }}"])
def test_a_matrix_in_the_defaults_applies_unless_a_case_opts_out(placeholder):
    cases = cases_of(f"""
        defaults: {{source: m.mlir, matrix: {{n: [1, 2]}}}}
        cases:
          - id: a{placeholder}
          - {{id: b, matrix: {{}}}}
        """)
    assert list(cases) == ["s/a1", "s/a2", "s/b"]


@pytest.mark.parametrize(
    ("matrix", "inputs", "line", "message"),
    [
        ("{n: [1, 2]}", '["${m}xf32"]', 5, "the matrix has no 'm'"),
        ("{n: [1, 2]}", "[${n}xf32]", 5, "quote a value that holds a placeholder"),
        ("{n: [1, 2]}", "[1xf32]", 4, "nothing uses 'n'"),
        ("{n: [1, x]}", '["${n}xf32"]', 5, "unknown element type"),
        ("{n: [[1, 2]]}", '["${n}xf32"]', 5, "not a single value"),
        ("{n: [1]}", '["${n.rows}xf32"]', 5, "has no 'rows'"),
        ("{n: []}", '["${n}xf32"]', 4, "has no values"),
        ("{n: [1, 1]}", '["${n}xf32"]', 4, "twice"),
        ("[1, 2]", '["${n}xf32"]', 4, "needs names"),
        ("{n: [1], exclude: [{n: 3}]}", '["${n}xf32"]', 4, "no '3' to exclude"),
        ("{n: [1], exclude: [{n: 1}]}", '["${n}xf32"]', 4, "leaves no variant"),
        ("{n: [1]}", '["@${n}.pt:x"]', 5, "is a Python pickle"),
    ],
)
def test_a_mistake_is_named_with_its_line(matrix, inputs, line, message):
    with pytest.raises(BadFileError, match=message) as caught:
        cases_of(f"cases:\n- id: a\n  source: m.mlir\n  matrix: {matrix}\n  inputs: {inputs}\n")
    assert caught.value.line == line
