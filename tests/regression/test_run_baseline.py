"""`iree-ci run --baseline`, with the real compiler and real processes."""

import platform
import shlex
import shutil
from pathlib import Path

import pytest
from junitparser import Failure, JUnitXml

from ci_tools.run import sampling
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.client import TimingWorker
from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree

CHAIN = """
    func.func @main(%input: tensor<8xf32>) -> tensor<8xf32> {
      %result = linalg.generic {
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]} ins(%input : tensor<8xf32>) outs(%input : tensor<8xf32>) {
      ^bb0(%x: f32, %out: f32):
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %steps = arith.constant STEPS : index
        %end = scf.for %i = %c0 to %steps step %c1 iter_args(%value = %x) -> f32 {
          %next = math.fma %value, %x, %x : f32
          scf.yield %next : f32
        }
        linalg.yield %end : f32
      } -> tensor<8xf32>
      return %result : tensor<8xf32>
    }
"""
SUITE = """
    name: demo
    cases:
      - id: chain
        source: chain.mlir
        inputs: ["8xf32=0.5"]
        expect: ["8xf32=1"]
        run_flags: [--device=local-sync]
        benchmark: {flags: [--benchmark_min_time=1x]}
"""
# Without the host's fused multiply-add, each step becomes a call into a software one.
WORSE_FLAG = "--compile-flag=--iree-llvmcpu-target-cpu=generic"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flag is worse only on x86")


def chain(steps):
    write("chain.mlir", CHAIN.replace("STEPS", str(steps)))


def run(*options, out="head"):
    return iree_ci("run", "suite.yaml", "-j", "1", "--out", out, *options)


def time_of(done):
    return next(
        change for change in done.case["versus"]["changes"] if change["metric"] == "time_ms"
    )


def assert_reported(done, *numbers):
    assert (done.code, done.case["outcome"], done.case["cause"]) == (1, "fail", "regression")
    (suite,) = JUnitXml.fromfile(str(done.out / "junit.xml"))
    ((failure,),) = (test.result for test in suite)
    assert isinstance(failure, Failure)
    rows = [
        line for line in (done.out / "summary.md").read_text().splitlines() if line.startswith("|")
    ]
    assert any(all(number in row for number in numbers) for row in rows)
    assert all(number in failure.message for number in numbers)


@pytest.fixture
def base():
    chain(10_000)
    write("suite.yaml", SUITE)
    assert run(out="base").code == 0


@pytest.mark.slow
@on_x86
def test_a_worse_flag_fails_and_its_repro_command_fails_too(base, monkeypatch, tmp_path):
    done = run("--baseline", "base", WORSE_FLAG, out="base")  # which replaces the baseline
    time = time_of(done)
    assert_reported(done, f"{time['base']:.4g}", f"{time['head']:.4g}")
    assert (time["method"], len(time["base_samples"]) >= 10) == ("interleaved", True)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    again = iree_ci(*shlex.split(done.case["repro"])[1:])
    assert (again.code, again.case["cause"]) == (1, "regression")
    shutil.move(done.out, "downloaded")
    replayed = iree_ci("repro", "downloaded", "--out", "replayed")
    assert (replayed.code, replayed.case["cause"]) == (1, "regression")


@pytest.mark.slow
def test_an_added_dispatch_fails_without_a_device():
    def model(first):
        lines = ["func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {", first]
        write(
            "m.mlir",
            "\n".join([*lines, "%c = math.exp %b : tensor<8xf32>", "return %c : tensor<8xf32> }"]),
        )

    write("suite.yaml", "name: demo\ncases: [{id: m, source: m.mlir}]\n")
    model("%b = math.absf %a : tensor<8xf32>")
    run("--compile-only", out="base")
    model("%t = math.absf %a : tensor<8xf32>\n%b = util.optimization_barrier %t : tensor<8xf32>")
    assert_reported(run("--compile-only", "--baseline", "base"), "dispatch_count rose from 1 to 2")


@pytest.mark.slow
def test_an_edited_source_meets_the_cached_base_and_an_improvement_passes(base):
    chain(1_000_000)
    slower = run("--baseline", "base", out="slow")
    assert (slower.code, time_of(slower)["method"]) == (1, "interleaved")
    chain(10_000)
    faster = run("--baseline", "slow")
    assert (faster.code, time_of(faster)["verdict"]) == (0, "improved")


@pytest.mark.slow
@on_x86
def test_the_base_is_built_again_when_the_cache_lacks_it(base):
    done = run("--baseline", "base", WORSE_FLAG, "--cache-dir", "empty")
    assert (done.code, time_of(done)["method"]) == (1, "interleaved")


@pytest.mark.slow
def test_a_base_bundle_is_timed_in_turns():
    chain(10_000)
    write("suite.yaml", SUITE)
    iree_ci("bundle", "suite.yaml", "--out", "made.zip")
    iree_ci("run", "--bundle", "made.zip", "--out", "base", "--cache-dir", "gone")
    shutil.move("made.zip", "base.zip")
    chain(1_000_000)
    done = run("--baseline", "base", "--base-bundle", "base.zip")
    assert (done.code, time_of(done)["method"]) == (1, "interleaved")


@pytest.fixture
def starts(monkeypatch):
    """The workers that are started, each with the sides that it loads."""
    real, loads = TimingWorker.load, {}

    def load(worker, side, *given, **more):
        loads.setdefault(worker.process, []).append(side)
        real(worker, side, *given, **more)

    monkeypatch.setattr(TimingWorker, "load", load)
    monkeypatch.setattr(sampling.Side, "round_ms", 10.0)
    return loads


def slowed(benchmark):
    """Compare a hundred times the work, which no load on the machine can hide."""
    write("suite.yaml", SUITE.replace("{flags: [--benchmark_min_time=1x]}", benchmark))
    chain(500_000)
    done = run("--baseline", "base")
    assert (done.code, time_of(done)["method"]) == (1, "interleaved"), done.text
    return done


@pytest.fixture
def plain_base():
    chain(5_000)
    write("suite.yaml", SUITE.replace("{flags: [--benchmark_min_time=1x]}", "true"))
    assert run(out="base").code == 0


@pytest.mark.parametrize(("long_load", "workers"), [(1e9, 3), (0, 1)])
def test_a_lone_sample_has_its_own_worker_unless_loading_takes_long(
    starts, monkeypatch, long_load, workers
):
    monkeypatch.setattr(sampling, "_LONG_LOAD_SECONDS", long_load)
    chain(5_000)
    write("suite.yaml", SUITE.replace("{flags: [--benchmark_min_time=1x]}", "{samples: 3}"))
    assert (len(run().case["timing"]["samples_ms"]), len(starts)) == (3, workers)


@pytest.mark.slow
def test_both_sides_share_each_worker_and_are_loaded_afresh_in_each_order(plain_base, starts):
    done = slowed("true")
    time, (first, second, *_) = time_of(done), starts.values()
    assert "in turns in one process" in time["summary"]
    assert f"a slowdown of {time['detectable']:.1%} would show" in " ".join(done.text.split())
    assert len(first) == len(second) == 10
    assert first[:2] == first[2:4][::-1] and first[0] != first[1]
    assert len(done.case["timing"]["samples_ms"]) == len(time["head_samples"])


@pytest.mark.slow
def test_a_worker_lasts_as_long_as_all_before_it(plain_base, starts):
    slowed("{samples: 22}")
    assert [len(sides) // 2 for sides in starts.values()][:4] == [5, 5, 10, 2]


@pytest.mark.slow
def test_sides_that_cannot_share_a_worker_get_new_ones_for_each_round(plain_base, starts):
    done = slowed("{flags: [--benchmark_min_time=1x, --device_allocator=caching]}")
    assert "in turns in two live processes" in time_of(done)["summary"]
    workers = 2 * len(time_of(done)["head_samples"])
    assert [len(sides) for sides in starts.values()][:workers] == [1] * workers
    # The case's flags are for the tool, so that gives the time on record.
    assert len(done.case["timing"]["samples_ms"]) == 5


@pytest.mark.slow
def test_the_tool_takes_over_from_a_worker_that_fails(base, monkeypatch):
    def fail(*_):
        raise ToolError("memory", "there is no room for both")

    monkeypatch.setattr(TimingWorker, "take_turn", fail)
    done = slowed("{flags: [--benchmark_min_time=1x]}")
    assert "in turns in separate processes" in time_of(done)["summary"]
    assert "no room for both" in done.case["warnings"][0]


def clock(folder, milliseconds):
    """A toolchain whose benchmarks take that long, and which logs each one."""
    script = f"""
        echo {folder} >> {Path.cwd()}/turns
        for word; do case $word in --benchmark_out=*) file=${{word#*=}};; esac; done
        echo '{{"benchmarks": [{{"real_time": {milliseconds}.'$(($$ % 90 + 10))', "time_unit": "ms"}}]}}' > $file
    """
    return build_tree(folder, iree_benchmark_module=script)


def turns():
    taken = Path("turns").read_text().split() if Path("turns").exists() else []
    Path("turns").unlink(missing_ok=True)
    return taken


@pytest.fixture
def clocked_base():
    chain(10_000)
    write("suite.yaml", SUITE)
    run("--toolchain", clock("old", 100), out="base")
    assert turns() == ["old"] * 5


def test_a_slower_runtime_takes_turns_with_the_bases_own(clocked_base):
    assert run("--baseline", "base", "--toolchain", clock("new", 120)).code == 1
    taken = turns()
    assert len(taken) == 20
    assert {" ".join(taken[at : at + 4]) for at in range(0, 20, 4)} <= {
        "old new new old",
        "new old old new",
    }


@pytest.mark.slow
def test_without_the_bases_runtime_only_a_large_slowdown_is_certain(clocked_base):
    shutil.move("old", "moved")
    small = run("--baseline", "base", "--toolchain", clock("new", 120))
    assert (small.code, time_of(small)["verdict"]) == (0, "inconclusive")
    assert "--base-toolchain" in time_of(small)["summary"]
    assert run("--baseline", "base", "--toolchain", "new", "--base-toolchain", "moved").code == 1
    turns()
    assert run("--baseline", "base", "--toolchain", clock("worse", 200)).code == 1
    assert turns() == ["worse"] * 10  # it was measured again


def test_a_base_that_does_not_run_is_not_heads_failure(clocked_base):
    broken = build_tree("broken", iree_benchmark_module="echo no; exit 1")
    done = run("--baseline", "base", "--toolchain", clock("new", 100), "--base-toolchain", broken)
    assert (done.code, len(done.case["timing"]["samples_ms"])) == (0, 5)
    assert "the base was not timed again" in done.case["warnings"][0]


@pytest.mark.slow
def test_an_identical_case_is_unchanged_unless_the_shortcut_is_off(clocked_base):
    same = ("--baseline", "base", "--toolchain", "old")
    assert (time_of(run(*same))["method"], len(turns())) == ("identical", 5)
    assert (time_of(run(*same, "--no-shortcut"))["method"], len(turns())) == ("interleaved", 10)


def test_skip_unchanged_runs_nothing_and_still_serves_as_a_baseline(clocked_base):
    skipping = ("--toolchain", "old", "--skip-unchanged", "--baseline")
    assert run(*skipping, "base", out="second").case["outcome"] == "skip"
    assert run(*skipping, "second", out="third").case["outcome"] == "skip"
    assert turns() == []
    assert run("--baseline", "third", "--toolchain", clock("new", 120)).code == 1


def test_skip_unchanged_runs_what_expects_something_else_or_failed(clocked_base):
    write("suite.yaml", SUITE.replace("8xf32=1", "8xf32=7"))
    for baseline, out in (("base", "second"), ("second", "third")):
        done = run("--toolchain", "old", "--skip-unchanged", "--baseline", baseline, out=out)
        assert done.case["cause"] == "mismatch"


@pytest.mark.slow
def test_accept_lets_a_regression_through(clocked_base):
    slower = ("--baseline", "base", "--toolchain", clock("new", 120))
    assert run(*slower).code == 1
    assert iree_ci("accept", "head").code == 0
    done = run(*slower)
    assert (done.code, time_of(done)["verdict"]) == (0, "accepted")


def test_a_bad_baseline_stops_the_run_before_it_clears_anything(base):
    done = run("--baseline", write("bad.json", "{"), out="base")
    assert (done.code, done.case["outcome"]) == (2, "pass")
