import sys
from pathlib import Path

import pytest

from ci_tools.toolchain import compiler
from ci_tools.toolchain.flags import adapt
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, DOUBLE, RIGHT, suite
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
    path = suite({"source": "broken.mlir", "xfail": {"stage": "compile", "reason": "known"}})
    for _ in "12":
        case = iree_ci(
            "run", path, "--toolchain", tools, "--timeout", 2 if cause == "timeout" else 60
        ).case
        assert case["outcome"] == ("xfail" if cause == "refused" else "fail")
        assert (case["stage"], case["cause"]) == ("compile", cause) and said in case["reason"]
    assert len(Path("calls").read_text()) == calls


def test_a_crash_is_expected_only_when_the_suite_says_so_and_the_compiler_reports_it():
    path = suite(
        {"source": "double.mlir", "xfail": {"stage": "compile", "reason": "r", "crash": True}}
    )
    for script, outcome in (("exit 139", "fail"), ("echo 'Stack dump:' >&2; exit 139", "xfail")):
        tools = build_tree("tree", iree_compile=on_models(script))
        assert iree_ci("run", path, "--toolchain", tools).case["outcome"] == outcome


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


def test_flags_take_the_spelling_of_the_compiler():
    old = (
        "--iree-hip-target=gfx942",
        "--iree-hip-waves-per-eu=2",
        "--iree-llvmgpu-enable-prefetch=true",
    )
    new = (
        "--iree-rocm-target=gfx942",
        "--iree-rocm-waves-per-eu=2",
        "--iree-llvmgpu-prefetch-num-stages=2",
    )
    known = [frozenset(flag.partition("=")[0] for flag in flags) for flags in (old, new)]
    assert (adapt(new, known[0])[0], adapt(old, known[1])[0]) == (old, new)


@pytest.mark.network
@pytest.mark.parametrize("release", ["3.1.0", "3.9.0", None])
def test_old_and_new_flags_compile_for_amd_on_each_release(release):
    flags = [
        "--iree-hip-waves-per-eu=2",
        "--iree-llvmgpu-prefetch-num-stages=2",
        "--iree-opt-level=O3",
    ]
    path = suite({"source": str(CASES / "punet_matmul_i8.mlir"), "flags": flags})
    chosen = ["--toolchain", release] if release else []
    case = iree_ci("run", path, "--sku", "mi300x", "--compile-only", *chosen).case
    assert case["outcome"] == "unchecked", case["reason"]
    assert bool(case["warnings"]) == (release == "3.1.0")
    (kernel,) = case["kernels"]
    assert case["metrics"]["dispatch_count"] == 1 and 0 < kernel["vgprs"] <= 512
    assert kernel["matrix_instructions"] > 0
    # 3.1 asks for its LDS at launch, so the assembly shows none.
    assert (kernel["lds_bytes"] > 0) == (release != "3.1.0")


@pytest.mark.network
def test_nan_fails_under_a_release_whose_own_tool_passes_it():
    case = {
        "source": str(CASES / "divide.mlir"),
        "inputs": ["4xf32", "4xf32"],
        "expect": ["4xf32=1"],
    }
    done = iree_ci("run", suite(case), "--toolchain", "3.9.0")
    assert done.code == 1 and done.case["comparisons"][0]["nans"] == 4
    assert done.results["run"]["toolchain"]["release"] == "3.9.0"


@pytest.mark.network
def test_an_old_miscompile_is_caught():
    case = {
        "source": str(CASES / "concat_order.mlir"),
        "inputs": ["1x2xf32=1 3"],
        "expect": ["1x2xf32=12 9"],
    }
    assert iree_ci("run", suite(case), "--toolchain", "3.1.0").case["outcome"] == "fail"


@pytest.mark.network
def test_a_compiler_and_runtime_that_do_not_fit():
    old = iree_ci("run", suite(RIGHT), "--toolchain", "3.9.0").case["commands"][0].split()[0]
    done = iree_ci(
        "run", "suite.yaml", "--toolchain", build_tree("tree", iree_compile=f'exec {old} "$@"')
    )
    assert done.code == 4 and "do not fit each other" in done.stderr and "3.9.0" in done.stderr
