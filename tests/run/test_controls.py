"""A failure counts against a case only once a trivial program has worked in its place."""

from pathlib import Path

import pytest
from onnx import helper

from ci_tools.toolchain.failure import has_error
from tests.run.test_edited_inputs import save_model
from tests.support.cli import iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.programs import BROKEN, DOUBLE, RIGHT, WRONG, suite
from tests.support.toolchains import build_tree, on_models

REAL = 'exec "$REAL" "$@"'
ODD = "echo 'the licence server sulks' >&2; exit 1"


def expecting(stage):
    return {"xfail": {"stage": stage, "reason": "known"}}


def while_exists(mark, script, when="*"):
    return (
        f'case "$*" in {when}) [ -e "{Path(mark).absolute()}" ] && {{ {script}; }} ;; esac; {REAL}'
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "stage"),
    [
        ("iree_compile", "compile"),
        ("iree_dump_module", "run"),
        ("iree_run_module", "run"),
        ("iree_benchmark_module", "benchmark"),
    ],
)
def test_a_broken_tool_is_one_error_that_is_not_expected_accepted_or_kept(own_cache, tool, stage):
    tools = build_tree("tree", **{tool: while_exists("broken", ODD, "*.vmfb*")})
    case = RIGHT | {"benchmark": {"samples": 1}} | expecting(stage)
    command = ("run", suite(case, case), "--toolchain", tools)
    write("broken", "")
    done = iree_ci(*command)
    assert done.code == 4 and set(done.outcomes.values()) == {"error"}
    assert done.stdout.count("licence server") == 1
    assert "Not accepted: 2" in iree_ci("accept", done.out).text
    Path("broken").unlink()
    assert set(iree_ci(*command, "--only", "demo/c0").outcomes.values()) == {"xpass"}


@pytest.mark.slow
def test_one_control_serves_many_cases_until_something_new_goes_wrong(tmp_path, own_cache):
    script = f"""echo "$1" >> {tmp_path}/calls
    grep -qs last -- "$1" && touch {tmp_path}/broken\n{while_exists("broken", ODD)}"""
    texts = [f"{BROKEN}// {word}" for word in ("one", "two", "three", "last")]
    cases = ({"source": str(write(f"{n}.mlir", text))} for n, text in enumerate(texts))
    path = suite(*cases, defaults=expecting("compile"))
    tools = build_tree("tree", iree_compile=script)
    done = iree_ci("run", path, "--toolchain", tools, "-j", 1, "--compile-only")
    assert list(done.outcomes.values()) == ["xfail", "xfail", "xfail", "error"]
    calls = [word[:-5] for word in Path("calls").read_text().split() if word.endswith(".mlir")]
    assert calls == ["model", "control", "model", "model", "model", "control"]


@pytest.mark.slow
def test_refusals_of_operations_that_have_no_location_share_a_control(tmp_path, own_cache):
    tools = build_tree("tree", iree_compile=f'echo "$1" >> {tmp_path}/calls; {REAL}')
    unknown = 'func.func @f() {{ "{}"() : () -> () loc(unknown)\n return }}'.format
    cases = (
        {"source": str(write(f"{op}.mlir", unknown(op)))} for op in ("arith.addf", "func.call")
    )
    done = iree_ci("run", suite(*cases), "--toolchain", tools, "-j", 1, "--compile-only")
    assert all("<unknown>:0: error" in case["log"] for case in done.cases.values())
    assert Path("calls").read_text().split().count("control.mlir") == 1


@pytest.mark.slow
def test_flags_that_no_program_survives_are_the_suites_fault():
    flags = [
        "--iree-hal-local-target-device-backends=llvmcpu",
        "--iree-llvmcpu-target-cpu=znver99",
        "--iree-preprocessing-pass-pipeline=builtin.module(no-such-pass)",  # which exits with 0
    ]
    cases = [RIGHT | {"flags": [flag]} for flag in flags]
    cases.append(RIGHT | {"run_flags": ["--device_allocator=nonsense"]})
    done = iree_ci("run", suite(*cases, defaults=expecting(["compile", "run"])))
    for case in done.cases.values():
        assert (case["outcome"], case["cause"]) == ("fail", "setup"), case["reason"]
        assert "A trivial program fails" in case["reason"]


@pytest.mark.slow
def test_a_missing_temporary_folder_is_named(own_cache, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nowhere/at/all")
    done = iree_ci("run", suite(RIGHT | expecting("compile")))
    assert done.code == 4 and "TMPDIR is /nowhere/at/all" in done.case["reason"]


@pytest.mark.parametrize("bundled", [False, True])
def test_a_device_that_gets_everything_wrong_satisfies_no_expectation(bundled):
    tools = build_tree("tree", iree_run_module='exec "$REAL" "${@/=1 2 3 4/=0}"')
    cases = [suite(RIGHT | expecting("compare"))]
    if bundled:
        assert iree_ci("bundle", *cases, "--out", "b.bundle").code == 0
        cases = ["--bundle", "b.bundle"]
    done = iree_ci("run", *cases, "--toolchain", tools)
    assert done.code == 4 and "it gives [0, 0, 0, 0]" in done.case["reason"]


def test_a_gpu_that_fails_the_control_is_not_used_again(tmp_path, monkeypatch):
    tools = plug_in_mi300x(monkeypatch, 1, f'echo >> "{tmp_path}/calls"; kill -ABRT $$')
    done = iree_ci("run", suite(*[WRONG] * 6), "--toolchain", tools)
    assert set(done.outcomes.values()) == {"error"} and done.stdout.count("cannot be used") == 1
    assert Path("calls").read_text() == "\n" * 2


@pytest.mark.slow
def test_a_module_that_is_trimmed_while_in_use_is_an_error(own_cache):
    script = f'case "$*" in *=double*) rm -r {own_cache}/v1/entries/modules ;; esac; {REAL}'
    tools = build_tree("tree", iree_run_module=script)
    done = iree_ci("run", suite(RIGHT | expecting("run")), "--toolchain", tools)
    assert done.code == 4 and "was removed during this run" in done.case["reason"]


@pytest.mark.slow
def test_triage_and_bisect_do_not_study_a_broken_compiler():
    broken = build_tree("broken", iree_compile=f'case "$1" in *.mlir) {ODD} ;; esac; {REAL}')
    done = iree_ci("triage", suite(RIGHT), "--toolchain", broken)
    assert done.code == 4 and "trivial program does not compile" in done.text
    wrong = build_tree("wrong", iree_compile=on_models("exit 139"))
    ends = ("--good", build_tree("good"), "--bad", wrong, "--among", broken)
    assert "trivial program does not compile" in iree_ci("bisect", "suite.yaml", *ends).text


@pytest.mark.slow
def test_an_importer_that_fails_on_every_model_is_an_error():
    save_model([helper.make_node("Neg", ["x"], ["y"])])
    tools = build_tree("tree")
    package = tools / "compiler/bindings/python/iree/compiler/tools/import_onnx"
    write(package / "__main__.py", "raise RuntimeError('half built')")
    write(package.parent.parent / "__init__.py", "")
    path = suite({"source": "model.onnx", "compile_only": True} | expecting("import"))
    done = iree_ci("run", path, "--toolchain", tools)
    assert done.code == 4 and "half built" in done.case["reason"]
    save_model([helper.make_node("Neg", ["undefined"], ["y"])])
    assert iree_ci("run", path).case["outcome"] == "xfail"


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("m.mlir", '{"error": "rate limited"}'),
        ("m.mlir", "Too many requests. Try later."),
        ("m.npy", "upstream connect error"),
        ("m.bin", '{"code": 503 }   '[:16]),
    ],
)
def test_a_hosts_message_is_not_kept_as_the_file(server, name, answer):
    url = server.add(f"/{name}", answer)
    uses = {"m.npy": {"inputs": [f"@{url}"]}, "m.bin": {"inputs": [f"4xf32=@{url}"]}}
    path = suite(RIGHT | uses.get(name, {"source": url}))
    done = iree_ci("run", path)
    assert done.code == 4 and "which is not the file" in done.case["reason"]
    if name == "m.mlir":
        server.add(f"/{name}", DOUBLE)
        assert iree_ci("run", path).code == 0


def test_what_counts_as_a_printed_error():
    errors = ["error: x", "a.mlir:1:2: error: x", 'loc("a"): error: x', "ok\nlld: error: x"]
    others = ["a.mlir:1:2: warning: on error: x", '  %0 = "x: error: y"', "max error: 3"]
    assert all(map(has_error, errors)) and not any(map(has_error, others))
