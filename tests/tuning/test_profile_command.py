"""`iree-ci profile` on the CPU, with the real compiler."""

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree, on_models

SMALL = ("matmul", "--m", 64, "--n", 64, "--k", 32, "--dtype", "f32")
NAME = "matmul_64x64x32_f32t_f32t_f32t"
OLD_COLUMNS = (
    "Provider,op_kind,Operation,bytes,flops,batch_count,m,n,k,lhs,rhs,result,split_k_mode,"
    "split_k_slices,Tile config,Core class,Instruction class,Verification,Runtime(ms),GFLOPs"
)
ONLY_VERIFY = ("--profiling-enabled", "false")
SPEC = Path("specs/attention_and_matmul_spec_profile_cpu.mlir")


def stopwatch(*milliseconds, **scripts):
    """A toolchain that gives the n-th module that it times the n-th time, and logs each call."""
    log = Path("timed.log").absolute()
    script = f"""times=({" ".join(map(str, milliseconds))})
for word; do case $word in --module=*) module=$word ;; --benchmark_out=*) out=${{word#*=}} ;; esac; done
echo "$module" >> {log}
index=$(awk '!seen[$0]++' {log} | grep -nxF -e "$module" | cut -d: -f1)
echo '{{"benchmarks": [{{"time_unit": "ms", "real_time": '${{times[index - 1]:-50}}'}}]}}' > $out"""
    return ("--toolchain", build_tree("tools", iree_benchmark_module=script, **scripts), "-j", 1)


def timed_modules():
    return Path("timed.log").read_text().splitlines()


def by_configuration(done):
    cases = done.results["cases"]
    return {case["case"]["details"]["profile.configuration"][12:]: case for case in cases}


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_verifies_times_and_reports_as_the_old_profiler_did():
    done = iree_ci("profile", *SMALL, "--samples", 2, "--output", "t.csv", "--tags", "gpu:none")
    assert done.code == 0
    metrics = done.case["metrics"]
    assert metrics["gflops"] == pytest.approx(2 * 64 * 64 * 32 / metrics["time_ms"] / 1e6)
    assert len(done.case["timing"]["samples_ms"]) == 2
    compile_line, *_, benchmark_line = done.case["commands"]
    assert "dispatch-repeat-count=100" in compile_line and "--batch_size=100" in benchmark_line
    assert "lhs.bin" in benchmark_line and "rhs.bin" in benchmark_line
    assert Path("t.csv").read_text().startswith(f"gpu,{OLD_COLUMNS},")
    (row,) = rows_of("t.csv")
    assert (row["Operation"], row["Verification"], row["bytes"]) == (NAME, "SUCCESS", "32768")
    assert float(row["Runtime(ms)"]) == pytest.approx(metrics["time_ms"], rel=1e-5)
    block = f"""{"-" * 64}
Dispatch      : {NAME}_tile_config_default
Provider      : IREE Codegen
OpKind        : OperationKind.Matmul
Operation     : {NAME}
Configuration : tile_config_default
Arguments     : --batch_count=1 --m=64 --n=64 --k=32 --lhs=f32t --rhs=f32t
                --result=f32t --split_k_mode=N/A --split_k_slices=N/A
Verification  : SUCCESS
Runtime(ms)   : {row["Runtime(ms)"]}
GFLOPs        : {row["GFLOPs"]}
"""
    assert block in done.stdout


def test_one_binary_is_timed_once_and_an_unfit_tile_does_not_end_the_sweep():
    names = "32x32_8,32x32_8_v8x16,512x512_8,32x32_8_v5x16,32x32_8_tensorcore_mfma"
    done = iree_ci("profile", *SMALL, "--tile-config", names, "--samples", 1, *stopwatch(4, 2))
    cases = by_configuration(done)
    assert done.code == 0
    assert len(set(timed_modules())) == 2
    twin = cases["32x32_8x1_simd_vector_v8x16"]
    assert (twin["outcome"], twin["metrics"]["time_ms"]) == ("pass", 2)
    assert "the same binary as tile_config_32x32_8x1_simd_vector" in twin["reason"]
    assert "too large" in cases["512x512_8x1_simd_vector"]["reason"]
    assert "inner tile of 5" in cases["32x32_8x1_simd_vector_v5x16"]["reason"]
    assert "not for a CPU" in cases["32x32_8x1_tensorcore_mfma"]["reason"]
    assert "2.00 times as fast as the default" in done.stdout


@pytest.mark.slow
def test_a_wrong_kernel_fails_untimed_and_never_wins_and_a_crash_is_only_listed():
    faults = """case "$*" in *32x32_4*) sed 's/constant 0.0/constant 1.0/' "$1" > wrong.mlir
shift; set -- wrong.mlir "$@" ;; *32x32_2*) kill -SEGV $$ ;; esac"""
    tools = stopwatch(4, 2, iree_compile=on_models(faults))
    options = ("--tile-config", "32x32_2,32x32_4,32x32_8", "--samples", 1, "--output", "t.csv")
    done = iree_ci("profile", *SMALL, *options, "--emit-spec", "specs", *tools)
    cases = by_configuration(done)
    wrong, crashed = cases["32x32_4x1_simd_vector"], cases["32x32_2x1_simd_vector"]
    assert done.code == 1
    assert (wrong["outcome"], wrong["stage"], wrong["timing"]) == ("fail", "compare", None)
    assert crashed["outcome"] == "skip" and "crashed" in crashed["reason"]
    assert [row["Verification"] for row in rows_of("t.csv")] == ["SUCCESS", "FAILED", "SUCCESS"]
    assert "tile_config_32x32_8x1_simd_vector: verified" in SPEC.read_text()
    again = iree_ci(*shlex.split(wrong["repro"])[1:])
    assert (again.code, again.outcomes) == (1, {wrong["id"]: "fail"})


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_large_sweep_spends_its_samples_on_the_finalists():
    sweep = ("--tile-m", "16,32", "--tile-n", 32, "--tile-k", "2,4")
    done = iree_ci("profile", *SMALL, *sweep, *stopwatch(9, 8, 1, 7, 2, 6, 3, 5, 4))
    samples = {
        case["metrics"]["time_ms"]: len(case["timing"]["samples_ms"])
        for case in done.results["cases"]
    }
    assert samples == {1: 10, 2: 10, 3: 10, 4: 10, 5: 1, 6: 1, 7: 1, 8: 1, 9: 10}


@pytest.mark.slow
def test_the_emitted_spec_gathers_operations_and_run_gets_the_winning_binaries():
    tools = stopwatch(4, 2, 4, 2)
    emit = ("--tile-config", "32x32_8", "--samples", 1, "--emit-spec", "specs", *tools)
    first = iree_ci("profile", *SMALL, *emit)
    winner = by_configuration(first)["32x32_8x1_simd_vector"]
    assert "gives the very binary" in first.stdout
    # Only the layout tells this one's operands from those of a row-major matmul.
    iree_ci("profile", "matmul", "--m", 32, "--n", 32, "--k", 32, "--dtype", "f32", "--rhs-layout", "col", *emit)  # fmt: skip
    assert iree_ci("spec", "which", "profile", "--spec-dir", "specs", "--json").json["file"] == str(
        SPEC.absolute()
    )
    done = iree_ci("run", "specs/profile_cpu.yaml", "--samples", 1, *tools)
    assert list(done.outcomes.values()) == ["pass", "pass"]
    case = done.cases[f"profile/matmul/{NAME}"]
    assert case["spec"]["matched"] == {f"match_{NAME}": 1}
    assert case["fingerprint"] == winner["fingerprint"]
    other = "cases: [{id: x, generate: {kind: dispatch, op: matmul, shapes: [32x32x32]}}]"
    untouched = iree_ci("run", write("other.yaml", other), "--spec", SPEC, "--compile-only")
    assert untouched.case["spec"]["matched"] == {}


@pytest.mark.slow
def test_a_winning_default_is_pinned():
    emit = ("--tile-config", "32x32_8", "--samples", 1, "--emit-spec", "specs")
    done = iree_ci("profile", *SMALL, *emit, *stopwatch(1, 2))
    assert done.code == 0 and "Proven" in done.stdout
    assert "tile_config_default: verified" in SPEC.read_text()


def test_a_persons_own_spec_is_never_replaced():
    write(SPEC, "// mine\n")
    done = iree_ci("profile", *SMALL, "--emit-spec", "specs")
    assert done.code == 2 and "did not write it" in done.stderr
    assert SPEC.read_text() == "// mine\n"


@pytest.mark.slow
def test_a_spec_that_fails_its_proof_replaces_nothing():
    emit = ("--tile-config", "32x32_8", "--compile-only", "--emit-spec", "specs")
    assert iree_ci("profile", *SMALL, *emit).code == 0
    SPEC.write_text(stale := SPEC.read_text().replace("iree_cpu.lowering_config", "gone.config"))
    done = iree_ci("profile", *SMALL, "--k", 16, *emit)
    assert done.code == 1 and "was not written" in done.stderr
    assert SPEC.read_text() == stale


def test_a_bundle_is_profiled_where_there_is_no_compiler():
    names = ("--tile-config", "32x32_8,32x32_8_v8x16,512x512_8")
    assert iree_ci("profile", *SMALL, *names, "--bundle-out", "b.bundle").code == 0
    tools = stopwatch(4, 2, iree_compile=None)
    done = iree_ci("profile", "--bundle", "b.bundle", "--emit-spec", "specs", *tools)
    assert sorted(done.outcomes.values()) == ["pass", "pass", "pass", "skip"]
    assert "not proven yet" in done.stdout
    assert iree_ci("spec", "check", "specs/profile_cpu.yaml").code == 0
    one = iree_ci("profile", *tools, "matmul", "--bundle", "b.bundle", "--dispatches", "v8x16")
    assert by_configuration(one)["32x32_8x1_simd_vector_v8x16"]["metrics"]["time_ms"] == 2
    assert iree_ci("profile", "conv", "--bundle", "b.bundle").code == 3
    assert iree_ci("profile", *SMALL, "--bundle", "b.bundle").code == 2


@pytest.mark.slow
def test_only_a_kernel_that_was_split_is_called_split_k():
    shape = ("--m", 16, "--n", 16, "--dtype", "f32", "--slices", 4, *ONLY_VERIFY)
    done = iree_ci("profile", "split-k", *shape, "--k", "1024,1022", "--output", "t.csv")
    split, whole = done.results["cases"]
    assert (split["outcome"], split["metrics"]["dispatch_count"]) == ("pass", 2)
    assert whole["outcome"] == "skip" and whole["reason"].startswith("not split")
    assert [(row["k"], row["split_k_slices"]) for row in rows_of("t.csv")] == [("1024", "4")]
    assert iree_ci("profile", "split-k", *shape, "--k", 1022).code == 3


def test_a_compiler_that_ignores_the_split_is_caught():
    deaf = build_tree("tools", iree_compile='exec "$REAL" "${@/reduction=4/reduction=1}"')
    done = iree_ci(
        "profile", "split-k", "--k", 1024, "--slices", 4, "--toolchain", deaf, "--dry-run"
    )
    assert done.stdout.count("left out: not split") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "operation",
    [
        "matmul --m 70 --n 64 --k 50 --dtype bf16 --lhs-layout n",
        pytest.param(
            "matmul --m 70 --n 64 --k 50 --dtype i8 --lhs-layout n", marks=pytest.mark.exhaustive
        ),
        pytest.param(
            "matmul --m 32 --n 32 --k 16 --dtype f32 --data real", marks=pytest.mark.exhaustive
        ),
        pytest.param(
            "batch-matmul --batch 3 --m 32 --n 32 --k 16 --dtype fp8", marks=pytest.mark.exhaustive
        ),
        "split-k --m 32 --n 32 --k 256 --slices 4 --dtype f32",
        "conv --n 2 --h 6 --w 32 --c 8 --f 32 --padding 1 --dtype f32",
        "attention --batch 2 --queries 32 --keys 32 --head 32 --mask causal --dtype f32",
    ],
)
def test_each_operation_is_right_when_tiled_and_repeated(operation):
    options = ("--tile-config", "32x32_8", "--no-default-config", "--batch-size", 3, "--samples", 1)
    done = iree_ci("profile", *operation.split(), *options, *stopwatch())
    assert set(done.outcomes.values()) == {"pass"}
    assert all(case["spec"]["matched"] for case in done.results["cases"])


def test_generating_and_compiling_alone_leave_files_that_iree_takes():
    options = (*SMALL, "--tile-config", "32x32_8")
    folder = Path("iree-ci-results/generated") / NAME
    assert iree_ci("profile", *options, "--generate-only").code == 0
    assert "linalg.matmul" in (folder / f"{NAME}.mlir").read_text()
    assert "[32, 32, 0]" in (folder / "tile_config_32x32_8x1_simd_vector.spec.mlir").read_text()
    assert not list(folder.glob("*.vmfb"))
    done = iree_ci("profile", *options, "--compile-only", "--output", "t.csv")
    assert set(done.outcomes.values()) == {"unchecked"}
    assert len(list(folder.glob("*.vmfb"))) == 2
    assert {
        (row["Verification"], row["Runtime(ms)"], row["GFLOPs"]) for row in rows_of("t.csv")
    } == {("Not verified", "", "Not run")}


def test_ranges_old_options_and_patterns_choose_the_dispatches():
    shape = ("--problem-m", "96,32:64:16", "--problem-k", 32, "--dtype", "f32")
    done = iree_ci(
        "profile", "matmul", *shape, "--dispatches", "_48x*f32t,96x", "--dry-run", "--json"
    )
    assert [entry["name"].split("_")[1] for entry in json.loads(done.stdout)] == [
        "96x256x32",
        "48x256x32",
    ]
    assert iree_ci("profile", "matmul", *shape, "--dispatches", "conv").code == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name an operation"),
        ("matmul --m 0", "--m"),
        ("matmul --m 1:100 --n 1:100", "over the limit"),
        ("matmul --dtype f61", "unknown element type"),
        ("matmul --dtype i8 --accumulator f16", "cannot be summed"),
        ("matmul --rhs-layout sideways", "unknown"),
        ("matmul --tile-config 128", "not a tile configuration"),
        ("matmul --tile-config 64x64_32x2_reoder", "'reorder'"),
        ("matmul --tags gpu", "KEY:VALUE"),
        ("matmul --append", "--output"),
        ("matmul --emit-spec . --family ../x", "--family"),
        ("matmul --emit-spec . --compile-only", "verified and timed"),
        ("split-k --slices 1", "--slices"),
        ("conv --h 2", "does not fit"),
    ],
)
def test_bad_options_are_refused_with_the_fix(options, message):
    done = iree_ci("profile", *options.split())
    assert done.code == 2 and message in done.stderr


def test_help_loads_no_numpy():
    code = "import sys, ci_tools.cli.commands.profile; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_vulkan_is_told_that_it_has_no_configurations():
    vulkan = ("--sku", "vulkan-ampere", "--compile-only")
    cases = by_configuration(iree_ci("profile", *SMALL, "--sweep", *vulkan))
    assert cases["default"]["outcome"] == "unchecked"
    assert cases["sweep"]["reason"] == "iree-ci has no configurations for vulkan"
    tuned = iree_ci("tune", "smoke", "--only", "smoke/punet-mini", *vulkan)
    assert tuned.code == 2 and "no configurations for vulkan" in tuned.text
