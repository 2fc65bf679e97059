"""Choosing a tuning spec, and proving that it loads and matches."""

import json
from pathlib import Path

import pytest

from ci_tools.model.case import SpecRequest
from ci_tools.model.options import RunOptions
from ci_tools.run.spec_choice import choose_spec
from ci_tools.toolchain.backends.registry import target_named
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, RIGHT, spec_text, suite
from tests.support.toolchains import build_tree

MATMUL = str(CASES / "punet_matmul_i8.mlir")


def spec_file(name, text="", folder="."):
    return write(f"{folder}/attention_and_matmul_spec_toy_{name}.mlir", text)


def choose(sku, fallback=("mi300x",), release=(3, 14, 0), **options):
    request = SpecRequest("toy", fallback, beside=str(Path("suite").absolute()))
    return choose_spec(request, target_named(sku), RunOptions(**options), release)


def compile_for_mi300(case, *more):
    return iree_ci("run", suite(case), "--sku", "mi300x", "--compile-only", *more)


def test_the_order_is_sku_then_fallback_then_architecture_then_none():
    files = [spec_file(name, folder="suite") for name in ("mi325", "mi300", "gfx942")]
    for index, file in enumerate(files):
        choice = choose("mi325x")
        assert (choice.file, choice.fallback) == (str(file), index > 0)
        assert choice.trail[-1] == f"found {file}"
        file.unlink()
    assert choose("mi325x").file is None


def test_a_fallback_of_another_architecture_is_passed_over():
    spec_file("mi300", folder="suite")
    choice = choose("mi250")
    assert choice.file is None and "passed over fallback mi300x: it is not a gfx90a" in choice.trail


def test_a_better_name_beats_an_earlier_folder_and_the_working_directory_is_ignored():
    spec_file("mi325x")
    given = spec_file("mi300x", folder="given")
    spec_file("mi300x", folder="suite")
    assert choose("mi325x", spec_dir=(str(given.parent),)).file == str(given)
    exact = spec_file("mi325x", folder="suite")
    assert choose("mi325x", spec_dir=(str(given.parent),)).file == str(exact)


def test_variants_for_particular_releases():
    general, old = (
        spec_file("mi300", folder="suite"),
        spec_file("mi300", folder="suite/iree-3.2-3.9"),
    )
    chosen = [choose("mi300x", release=(3, minor, 0)).file for minor in (1, 2, 9, 10)]
    assert chosen == list(map(str, (general, old, old, general)))


def test_which_names_the_shipped_fallback_and_the_reason():
    found = iree_ci("spec", "which", "punet", "--sku", "MI325X", "--json").json
    assert (
        found["file"].endswith("attention_and_matmul_spec_punet_mi300.mlir")
        and "fallback" in found["why"]
    )
    assert iree_ci("spec", "which", "punet", "--sku", "w7900", "--json").json["file"] is None


@pytest.mark.parametrize("modern", [True, False])
def test_live_and_dead_matchers_are_counted(modern):
    spec_file("mi300", spec_text(modern=modern))
    done = iree_ci(
        "spec",
        "check",
        suite({"source": MATMUL, "spec": {"family": "toy"}}),
        "--sku",
        "mi300",
        "--json",
    )
    (found,) = done.json
    assert (found["spec"]["matched"], found["spec"]["dead"]) == ({"match_live": 1}, ["match_dead"])
    assert done.code == 0 and "dead matchers: match_dead" in done.stderr


def test_a_spec_applies_on_cuda_too():
    write("mine.mlir", spec_text())
    done = iree_ci("spec", "check", suite(RIGHT), "--spec", "mine.mlir", "--sku", "h200", "--json")
    assert done.json[0]["spec"]["matched"] == {"match_live": 1}


def test_a_fallback_shows_in_every_report():
    spec_file("gfx942", spec_text())
    done = compile_for_mi300({"source": "double.mlir", "spec": {"family": "toy"}})
    texts = [
        done.stdout,
        *(path.read_text() for path in done.out.iterdir() if path.suffix != ".jsonl"),
    ]
    assert len(texts) == 5 and all("fallback" in text for text in texts)


def test_a_missing_required_spec_fails_unless_untuned_is_asked_for():
    case = {"source": "double.mlir", "spec": {"family": "toy", "required": ["gfx942"]}}
    case["xfail"] = {"stage": "compile", "reason": "must not hide it"}
    done = compile_for_mi300(case)
    assert (done.code, done.case["outcome"], done.case["stage"]) == (1, "fail", "spec")
    assert "attention_and_matmul_spec_toy_mi300.mlir" in done.case["log"]
    del case["xfail"]
    assert compile_for_mi300(case, "--no-spec").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("modern", [True, False])
def test_a_spec_that_does_not_parse_is_named_with_its_line(modern):
    lines = spec_text(modern=modern).splitlines()
    lines.insert(10, "    this is not MLIR")
    path = spec_file("mi300", "\n".join(lines))
    case = compile_for_mi300({"source": MATMUL, "spec": {"family": "toy"}}).case
    assert (case["outcome"], case["stage"]) == ("fail", "spec")
    assert f"{path}:11" in case["reason"] and case["location"] == {"file": str(path), "line": 11}


@pytest.mark.slow
def test_a_compile_that_deadlocks_on_a_library_spec_is_started_again_on_one_thread(tmp_path):
    spec_file("mi300", spec_text(modern=False))
    script = f"""echo "$*" >>{tmp_path}/calls
    case "$*" in *disable-threading*) ;; *dialect-library=*module.vmfb*) sleep 600;; esac
    exec "$REAL" "$@"
    """
    tools = build_tree("build", iree_compile=script)
    case = {"source": MATMUL, "spec": {"family": "toy"}}
    assert compile_for_mi300(case, "--toolchain", tools, "-j", 1).code == 0
    *_, stuck, again = Path("calls").read_text().splitlines()
    assert "dialect-library=" in stuck and again == f"{stuck} --mlir-disable-threading"


def test_a_missing_spec_hidden_in_the_flags_does_not_compile_untuned():
    flag = "--iree-codegen-transform-dialect-library=gone.mlir"
    case = compile_for_mi300({"source": MATMUL, "flags": [flag]}).case
    assert (case["outcome"], case["stage"]) == ("fail", "spec") and "gone.mlir" in case["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("required", [True, False])
def test_a_matcher_that_wants_rank_4_attention_matches_nothing(required):
    def with_rank(sizes):
        also = f"""%q = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
        transform.iree.match.cast_compatible_type %q = tensor<{sizes}f16> : !transform.any_value"""
        spec_file("mi300", spec_text(matches="iree_linalg_ext.online_attention", also=also))
        source = str(CASES / "attention_f16.mlir")
        return compile_for_mi300(
            {"source": source, "spec": {"family": "toy", "required": required}}
        ).case

    case = with_rank("?x?x?x?x")
    assert case["spec"]["matched"] == {}
    assert (case["outcome"], case["stage"]) == (
        ("fail", "spec") if required else ("unchecked", "compile")
    )
    assert "matches nothing" in (case["reason"] if required else case["warnings"][0])
    assert with_rank("?x?x?x")["spec"]["matched"] == {"match_live": 1}


def test_a_tuned_compile_that_fails_says_that_the_spec_is_to_blame():
    config = """#iree_codegen.compilation_info<
      lowering_config = #iree_gpu.lowering_config<{workgroup = [64, 64, 0], reduction = [0, 0, 1280], promote_operands = [0, 1],
        mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, subgroup_basis = [[2, 2, 1], [0, 1, 2]]}>,
      translation_info = #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<VectorDistribute>
        workgroup_size = [256, 1, 1] subgroup_size = 64>>"""
    write("bad.mlir", spec_text(config=config, name="compilation_info"))
    case = compile_for_mi300(
        {"source": MATMUL, "xfail": {"stage": "compile", "reason": "no"}}, "--spec", "bad.mlir"
    ).case
    assert (case["outcome"], case["stage"]) == ("fail", "compile")
    assert "compiles without the spec" in case["reason"]


@pytest.mark.slow
def test_a_source_that_fails_anyway_clears_the_spec():
    write("good.mlir", spec_text())
    case = compile_for_mi300({"source": "broken.mlir"}, "--spec", "good.mlir").case
    assert (case["outcome"], case["stage"]) == ("fail", "compile") and "not to blame" in case[
        "reason"
    ]


def test_a_spec_with_no_matchers_is_judged_by_what_it_changes():
    text = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.readonly}) {
        %ops = transform.structured.match ops{["OP"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.annotate %ops "seen" : !transform.any_op
        transform.yield
      }
    }"""
    outcomes = []
    for operation in ("linalg.generic", "linalg.matmul"):
        write("plain.mlir", text.replace("OP", operation))
        outcomes.append(
            compile_for_mi300({"source": "double.mlir", "spec": {"file": "plain.mlir"}}).case[
                "outcome"
            ]
        )
    assert outcomes == ["unchecked", "fail"]


def test_a_spec_saved_as_utf16_with_crlf_works():
    Path("odd.mlir").write_bytes(spec_text().replace("\n", "\r\n").encode("utf-16"))
    assert compile_for_mi300({"source": "double.mlir"}, "--spec", "odd.mlir").case["spec"][
        "matched"
    ]


@pytest.mark.slow
def test_editing_a_spec_compiles_again_and_the_module_is_built_from_the_users_own_file(tmp_path):
    tools = build_tree("tools", iree_compile=f'echo "$@" >> "{tmp_path}/calls"; exec "$REAL" "$@"')
    for config in ('"one"', '"one"', '"two"'):
        write("mine.mlir", spec_text(config=config))
        assert iree_ci("run", suite(RIGHT), "--spec", "mine.mlir", "--toolchain", tools).code == 0
    builds = [line for line in Path("calls").read_text().splitlines() if "module.vmfb" in line]
    assert len(builds) == 2 and all(f"={tmp_path}/mine.mlir" in line for line in builds)
    assert json.loads(Path("iree-ci-results/results.json").read_text())["cases"][0]["spec"][
        "sha256"
    ]
