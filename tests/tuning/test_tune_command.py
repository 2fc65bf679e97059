"""`iree-ci tune` through the real tools. Only times are made up, where a test needs a winner."""

import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ci_tools.mlir.tuning_spec import matcher_names
from ci_tools.model.results import Sample
from ci_tools.run.timing import TimedCall
from ci_tools.tuning import proof, search
from ci_tools.tuning import tune as tuning
from ci_tools.tuning.candidates import candidate_of
from ci_tools.tuning.tiles import parse_config
from ci_tools.util import cancel
from tests.run.networks import suite
from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree

pytestmark = pytest.mark.slow
FAST, SLOW = "8x32_4x1_simd_vector_v4x16", "24x16_1x1_simd_vector_v8x16"
TIMES = {"the default": 4.0, FAST: 1.0, SLOW: 2.0}
SPEC = Path("specs/attention_and_matmul_spec_net_cpu.mlir")
EMIT = ("--top", 1, "--emit-spec", "specs", "--family", "net", "--samples", 1, "--json")
# Starts each sum at 1, wherever it is given the tiles of FAST.
MISCOMPILING = """
for word in "$@"; do case "$word" in --iree-codegen-transform-dialect-library=*)
  if grep -q 'distribution = .8, 32' "${word#*=}"; then
    sed 's/0.000000e+00 : f32/1.0 : f32/' "$1" > wrong.mlir; shift; exec "$REAL" wrong.mlir "$@"
  fi;; esac; done
exec "$REAL" "$@"
"""
BY_HAND = """
module attributes {transform.with_named_sequence} {
  // Mine.
  transform.named_sequence @mine(%op: !transform.any_op {transform.readonly})
      -> !transform.any_op {
    transform.match.operation_name %op ["linalg.dot"] : !transform.any_op
    transform.yield %op : !transform.any_op
  }
  transform.named_sequence @apply_config(%op: !transform.any_op {transform.readonly}) {
    transform.yield
  }
  transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.consumed}) {
    transform.foreach_match in %root @mine -> @apply_config
      : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
"""


@pytest.fixture(autouse=True)
def model_ms(monkeypatch):
    """Two candidates with known times. Gives the whole case's, before and after, to change."""
    real, real_final = search._time, search._time_against_start
    times = {False: 10.0, True: 5.0}

    def time(runner, task):
        assert real(runner, task) > 0
        return TIMES[task.trial.name]

    def candidates(op):
        return list(filter(None, (candidate_of(parse_config(name), op) for name in (FAST, SLOW))))

    def time_against_start(runner, task):
        real_final(runner, task)
        for trial in (task.group.start, task.trial):
            ms, taken = TIMES[trial.name], trial.samples[task.key]
            assert taken
            trial.samples[task.key] = [Sample(ms, ms)] * len(taken)

    def add(timed, *_):
        spec = timed.plan.modules[0].spec
        ms = times[bool(spec and spec.why == "it is being tuned")]
        timed.samples.append(Sample(ms, ms))

    monkeypatch.setattr(search, "_time", time)
    monkeypatch.setattr(tuning, "candidates_for", candidates)
    monkeypatch.setattr(search, "_time_against_start", time_against_start)
    monkeypatch.setattr(TimedCall, "_add", add)
    monkeypatch.setattr(tuning, "costliest", lambda groups, _: groups[:1])
    return times


def tune(*more):
    return iree_ci("tune", suite(), "--sku", "cpu", *EMIT, *more)


def test_the_fastest_is_proven_beside_a_hand_written_matcher_and_then_serves_a_run():
    before = write(SPEC, BY_HAND).read_text()
    done = tune()
    assert (done.code, done.json["status"]) == (0, "proven"), done.text
    (row,) = done.json["dispatches"]
    assert (row["configuration"], row["before_ms"], row["after_ms"]) == (FAST, 4.0, 1.0)
    assert "10 ms before, 5 ms after: 2.00x" in done.text
    assert "the whole case" in "".join(
        ElementTree.parse("iree-ci-tuning/tune.svg").getroot().itertext()
    )
    assert matcher_names(SPEC.read_text()) == [row["matcher"], "mine"]
    assert SPEC.read_text().startswith(before.partition("@mine -> ")[0])
    settings = "spec: {file: " + str(SPEC) + "}, verify: dispatches"
    case = iree_ci("run", suite(settings), "--sku", "cpu").case
    assert (case["outcome"], case["spec"]["matched"]) == ("pass", {row["matcher"]: 1})


def test_a_fast_and_wrong_candidate_never_reaches_the_spec(tmp_path):
    done = tune("--toolchain", build_tree(tmp_path / "tools", iree_compile=MISCOMPILING))
    assert f"{FAST} is out, wrong: in main_dispatch_0" in done.text
    assert (done.json["status"], done.json["dispatches"][0]["configuration"]) == ("proven", SLOW)
    assert FAST not in SPEC.read_text()


def test_a_matcher_that_slows_the_whole_case_is_dropped(model_ms):
    model_ms[True] = 12.0
    done = tune("--no-worker")  # so that IREE's own tools time and verify the candidates
    assert (done.code, done.json["spec"], SPEC.exists()) == (1, None, False)
    assert "the whole case is slower with it" in done.json["dispatches"][0]["note"]


@pytest.mark.parametrize(
    ("later_seconds", "verdict", "rounds"), [(5, "fell", 10), (90, "is inconclusive:", 5)]
)
def test_the_proof_takes_the_rounds_that_fit_however_long_the_first_was(
    monkeypatch, later_seconds, verdict, rounds
):
    """A GPU's driver compiles the module in the first round, so that one predicts no other."""
    clock, pairs_of, added = time.monotonic, proof.pairs_of, []

    def slow_pairs(*arguments):
        for pair in pairs_of(*arguments):
            added.append(later_seconds if added else 90)
            yield pair

    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(added))
    monkeypatch.setattr(proof, "pairs_of", slow_pairs)
    done = tune()
    assert done.json["status"] == "proven", done.text
    assert done.json["timing"].startswith(f"time_ms {verdict} from 10 to 5, -50.0%")
    assert f"of {rounds} rounds" in done.json["timing"]


def test_a_stop_keeps_the_best_and_resuming_proves_it(monkeypatch):
    with monkeypatch.context() as patch, cancel.scope() as scope:
        patch.setattr(proof.WholeCase, "prove", lambda *_: (scope.cancel(), cancel.check()))
        stopped = tune()
    assert (stopped.code, stopped.json["status"]) == (130, "unproven")
    assert "not proven" in SPEC.read_text()
    monkeypatch.setitem(TIMES, SLOW, 0.5)  # which it would find, if it timed them again
    done = tune("--resume")
    assert (done.json["status"], done.json["dispatches"][0]["configuration"]) == ("proven", FAST)
    assert "not proven" not in SPEC.read_text()
    assert "still helps: 4.00x" in next(iter(done.json["carried"].values()))


def test_one_machine_compiles_and_one_with_no_compiler_times(tmp_path):
    made = tune("--compile-only", "--write-bundle", "candidates.zip")
    assert (made.code, made.json["status"], SPEC.exists()) == (0, "compiled", False), made.text
    with zipfile.ZipFile("candidates.zip") as bundle:  # under the key that earlier releases wrote
        assert any(b'{"format":1,"subjects":[' in bundle.read(name) for name in bundle.namelist())
    tools = build_tree(tmp_path / "tools")
    for compiler in tools.rglob("iree-compile"):
        compiler.unlink()
    done = iree_ci("tune", "--bundle", "candidates.zip", "--toolchain", tools, *EMIT)
    assert (done.code, done.json["status"]) == (0, "unproven"), done.text
    assert FAST in SPEC.read_text()


def test_the_budget_cuts_off_a_compiler_that_hangs(tmp_path):
    hanging = 'case "$*" in *--compile-from=flow*) exec sleep 600;; esac; exec "$REAL" "$@"'
    done = tune("--budget", 0.5, "--toolchain", build_tree(tmp_path / "t", iree_compile=hanging))
    assert (done.code, done.json["status"], SPEC.exists()) == (1, "failed", False)
    assert "budget ran out" in done.json["reason"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--family", "a/b"), "cannot be in a file name"),
        (("--write-bundle", "b.zip"), "Add --compile-only"),
        (("--emit-spec", "net.mlir"), "no `transform.foreach_match`"),
        (("--from", "absent.mlir"), "does not exist"),
    ],
)
def test_bad_options_are_refused_before_any_work(words, said):
    done = tune(*words)
    assert (done.code, said in done.text) == (2, True), done.text
