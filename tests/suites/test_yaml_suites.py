"""Reading a YAML suite, and selecting its cases."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.selection import parse_expression
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.util import shipped
from ci_tools.util.errors import UsageError
from ci_tools.util.shipped import built_in_suites
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite

CLEAN = """\
name: demo
cases:
  - id: 3.10
    source: modèle.mlir
    inputs: ["2xf32=1 2"]
    tolerance: {atol: 1e-3, rtol: .5}
    xfail:
      skus: [mi300x]
      stage: compile
      reason: on
"""


def load(text, sku="cpu"):
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_suites(["s.yaml"], LoadContext(target_named(sku)))


def test_scalars_mean_what_their_key_says():
    (case,) = load(CLEAN)
    assert (case.id, case.xfails[0].reason) == ("demo/3.10", "on")
    assert (case.tolerances[0].atol, case.tolerances[0].rtol) == (0.001, 0.5)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("mi300x]", "MI300X,]  # why"),
        CLEAN.replace("[mi300x]", "mi300"),
        CLEAN.replace("1e-3", '"1e-3"'),
    ],
    ids=["crlf", "bom", "utf16", "utf16-bare", "comma", "one-sku", "quoted"],
)
def test_files_as_people_save_them(saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("tolerance", "tolerence", 6, "Did you mean 'tolerance'"),
        ("    inputs", "\tinputs", 5, "Indent with spaces"),
        ("atol", "atoll", 6, "Did you mean 'atol'"),
        (
            "    inputs",
            "    source: b.mlir\n    inputs",
            5,
            "duplicate key 'source', first on line 4",
        ),
        ("reason: on\n", "reason: on\n  - {id: 3.10, source: a}\n", 11, "duplicate id 'demo/3.10'"),
        ("1e-3", "small", 6, "a number"),
        ("1e-3", "-1", 6, "at least 0"),
        ("1e-3", "nan", 6, "a number"),
        ("1 2", "1 2 3", 5, "3 are given"),
        ("2xf32", "9999999x9999999xf32", 5, "over the limit"),
        ("mi300x", "mi3000", 8, "unknown SKU"),
        ("compile", "compiel", 9, "Did you mean 'compile'"),
        ("compile", "spec", 8, "never an expected failure"),
        ("    source: modèle.mlir\n", "", 3, "needs one of `source`"),
        ('["2xf32=1 2"]', "[@a.npy]", 5, "quote values"),
        ("    inputs", "    flags: [--a --b]\n    inputs", 5, "not one flag"),
        ("    inputs", "    reference: onnxruntime\n    inputs", 5, "needs one .onnx source"),
        ("name: demo", "format: 2\nnovelty: 1", 1, "Upgrade"),
        ("name: demo", f"name: {'[' * 60}{']' * 60}", 1, "nested over"),
        ("name: demo", "name:\xa0demo", 2, "Line 1 has a no-break space"),
        ("2xf32=1 2", "2xf16=1 70000", 5, "70000 does not fit f16"),
        ("2xf32=1 2", "2xf8E4M3FN=1 inf", 5, "inf does not fit f8E4M3FN"),
        ('"2xf32=1 2"', "{random: 2xi8, low: 0, high: 200}", 5, "Use -128 to 127"),
        ("    inputs", "    run_flags: [--parameters=m=w.irpa]\n    inputs", 5, "key `weights`"),
        ('"2xf32=1 2"', "{random: 2xf16, low: 0, high: 1e5}", 5, "does not fit f16"),
        ("modèle.mlir", "'http://[::1/m.mlir'", 4, "URL is malformed"),
        ('"2xf32=1 2"', "{random: 2xf64, low: -1e308, high: 1e308}", 5, "too wide"),
        ("cases:", "defaults: {xfail: {stage: spec, reason: r}}\ncases:", 2, "never an expected"),
        (CLEAN, "", 1, "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_file_the_line_and_the_fix(tmp_path, old, new, line, said):
    write("s.yaml", CLEAN.replace(old, new))
    done = iree_ci("list", "s.yaml")
    assert done.code == 2 and f"{tmp_path}/s.yaml:{line}: " in done.stderr and said in done.stderr


def test_other_encodings_are_named():
    with pytest.raises(UsageError, match=r"s.yaml:4: .*Save the file as UTF-8"):
        load(CLEAN.encode("cp1252"))


def test_aliases_work_but_cannot_explode():
    shared = "cases:\n  - &a {id: a, source: x.mlir, timeout: 5}\n  - {<<: *a, id: b}\n"
    assert [(case.id, case.timeout) for case in load(shared)] == [("s/a", 5), ("s/b", 5)]
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
    with pytest.raises(UsageError, match="fewer aliases"):
        load(bomb)


def test_defaults_and_overrides_stack_from_general_to_particular():
    text = """
defaults: {source: a.mlir, flags: [--all], timeout: 1, overrides: {rocm: {flags: [--amd]}}}
cases:
  - id: a
    flags: [--own]
    overrides:
      mi300: {timeout: 3}
      gfx942: {timeout: 2, flags: [--gfx]}
"""
    found = {sku: load(text, sku)[0] for sku in ("cpu", "mi308x", "mi300x")}
    assert [case.timeout for case in found.values()] == [1, 2, 3]
    assert found["cpu"].modules[0].flags == ("--all", "--own")
    assert found["mi300x"].modules[0].flags == ("--all", "--amd", "--own", "--gfx")


@pytest.mark.slow
def test_the_shipped_schema_is_current_and_fits_the_built_in_suites():
    schema = iree_ci("schema").json
    assert json.loads((shipped.SUITES / "suite.schema.json").read_text()) == schema
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in built_in_suites().values():
        # PyYAML follows YAML 1.1, where 1e-3 is text; editors follow 1.2.
        validator.validate(yaml.load(path.read_text(), _Yaml12))
    with pytest.raises(jsonschema.ValidationError):
        validator.validate({"cases": [{"id": "a", "sauce": "a.mlir"}]})


class _Yaml12(yaml.SafeLoader):
    pass


_Yaml12.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[\d.]+e-?\d+$"), "0123456789"
)


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["-k", "PUNET and not fp8"], ["punet-f16"]),
        (["-m", "slow or local-task"], ["punet-fp8", "vae"]),
        (["--only", "demo/vae"], ["vae"]),
    ],
)
def test_selection(flags, ids):
    marked = {"punet-f16": [], "punet-fp8": ["slow"], "vae": ["local-task"]}
    path = suite(*(RIGHT | {"id": name, "markers": markers} for name, markers in marked.items()))
    assert [case["id"] for case in iree_ci("list", path, "--json", *flags).json] == [
        f"demo/{name}" for name in ids
    ]


def test_selecting_nothing_is_not_a_pass():
    path = suite(RIGHT)
    assert iree_ci("run", path, "-k", "nothing").code == 3
    done = iree_ci("run", path, "--only", "demo/c1")
    assert done.code == 3 and "'demo/c0'" in done.stderr
    assert "'smoke'" in iree_ci("run", "smok").stderr


@given(
    st.lists(st.sampled_from(["a", "b", "and", "or", "not", "(", ")"]), min_size=1, max_size=9),
    st.booleans(),
    st.booleans(),
)
def test_expressions_agree_with_python(words, a, b):
    text, truth = " ".join(words), {"a": a, "b": b}
    try:
        found = parse_expression(text, "-k")(truth.__getitem__)
    except UsageError as error:
        assert "column" in str(error)
        # Python also takes calls and empty tuples.
        if not re.search(r"[ab)] \(|\( \)", text):
            with pytest.raises(SyntaxError):
                compile(text, "", "eval")
    else:
        assert found == eval(text, truth)


def test_a_deep_expression_is_refused():
    with pytest.raises(UsageError, match="nesting"):
        parse_expression("(" * 5000, "-k")
