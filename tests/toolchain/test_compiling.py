"""What a compile is cached by, and which of its failures may be cached or expected."""

import sys
from pathlib import Path

import pytest

from ci_tools.toolchain import compiler
from tests.support.cli import iree_ci, write
from tests.support.programs import DOUBLE, RIGHT, suite
from tests.support.toolchains import build_tree, on_models


@pytest.mark.slow
def test_the_cache_goes_by_source_flags_compiler_and_processor(own_cache, monkeypatch):
    def was_cached(case=RIGHT, *more, source=DOUBLE, path="suite.yaml"):
        file = suite(case, path=path)
        write(file.parent / "double.mlir", source)
        return iree_ci("run", file, *more).case["cached"]

    assert [was_cached(), was_cached(), was_cached(path="elsewhere/suite.yaml")] == [
        False,
        True,
        True,
    ]
    assert not was_cached(source=DOUBLE + "// edited")
    assert not was_cached(RIGHT | {"flags": ["--iree-opt-level=O2"]})
    for script in ('exec "$REAL" "$@"', 'exec "$REAL" "$@" # rebuilt, with the same version'):
        assert not was_cached(RIGHT, "--toolchain", build_tree("tree", iree_compile=script))
    monkeypatch.setattr(compiler, "cpu_identity", lambda: {"model name": "another"})
    assert not was_cached()


def test_a_reason_leads_with_the_file_name_and_the_log_keeps_its_folder(tmp_path):
    case = iree_ci("run", suite({"source": "broken.mlir"})).case
    assert case["reason"].startswith("broken.mlir:2: ")
    assert f"{tmp_path}/broken.mlir:2:" in case["log"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "cause", "said", "calls"),
    [
        (":", "refused", "broken.mlir:2", 1),
        ("kill -SEGV $$", "crash", "SIGSEGV", 2),
        ("kill -KILL $$", "memory", "memory", 2),
        ("sleep 100", "timeout", "timed out", 2),
        ("exit 0", "crash", "wrote no module", 2),
        (
            "printf 'error: \\xff bad' >&2; head -c 20M /dev/zero; exit 3",
            "crash",
            "exit code 3",
            2,
        ),
    ],
)
def test_only_a_diagnosed_refusal_is_cached_or_expected(tmp_path, script, cause, said, calls):
    tools = build_tree("tree", iree_compile=on_models(f'echo >> "{tmp_path}/calls"; {script}'))
    known = {"stage": "compile", "reason": "known"}
    # With no judge, which reads the program through the compiler too, each call is for a module.
    path = suite({"source": "broken.mlir", "reference": "none", "xfail": known})
    for _ in "12":
        case = iree_ci(
            "run", path, "--toolchain", tools, "--timeout", 2 if cause == "timeout" else 60
        ).case
        assert case["outcome"] == ("xfail" if cause == "refused" else "fail")
        assert (case["stage"], case["cause"]) == ("compile", cause) and said in case["reason"]
    assert len(Path("calls").read_text()) == calls


@pytest.mark.slow
def test_a_crash_is_expected_only_when_the_suite_says_so_and_the_compiler_reports_it():
    path = suite(
        {"source": "double.mlir", "xfail": {"stage": "compile", "reason": "r", "crash": True}}
    )
    for script, outcome in (("exit 139", "fail"), ("echo 'Stack dump:' >&2; exit 139", "xfail")):
        tools = build_tree("tree", iree_compile=on_models(script))
        assert iree_ci("run", path, "--toolchain", tools).case["outcome"] == outcome


@pytest.mark.slow
def test_a_misspelt_flag_is_not_an_expected_failure():
    case = {
        "source": "double.mlir",
        "flags": ["--iree-nope"],
        "xfail": {"stage": "compile", "reason": "r"},
    }
    found = iree_ci("run", suite(case)).case
    assert found["outcome"] == "fail" and "--iree-nope" in found["reason"]


def test_a_missing_tool_or_toolchain_is_said_plainly():
    done = iree_ci("run", suite(RIGHT), "--toolchain", build_tree("tree", iree_compile=None))
    assert done.code == 4 and "has no iree-compile" in done.stderr
    assert iree_ci("run", "suite.yaml", "--toolchain", "nowhere").code == 2
    assert "--offline" in iree_ci("run", "suite.yaml", "--toolchain", "3.2", "--offline").stderr


def test_an_environment_gives_its_native_tools():
    done = iree_ci("run", suite(RIGHT), "--toolchain", sys.prefix)
    assert done.code == 0 and "_mlir_libs/iree-compile" in done.case["commands"][0]
