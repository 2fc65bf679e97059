"""`iree-ci fuzz`: one finding for each cause, and only news is red."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.cli import iree_ci, start, write
from tests.support.toolchains import build_tree, real_tool

FUZZ = ("fuzz", "--sku", "cpu", "-j", "1")
DOUBLE = """
func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
  %e = tensor.empty() : tensor<3xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%x : tensor<3xf32>) outs(%e : tensor<3xf32>) {
  ^bb0(%a: f32, %out: f32):
    %s = arith.addf %a, %a : f32
    linalg.yield %s : f32
  } -> tensor<3xf32>
  return %r : tensor<3xf32>
}
"""


@pytest.fixture
def faulty():
    """Options for small elementwise programs, and a compiler that refuses each one of them."""
    script = """
        case "$*" in *--compile-to*) ;; *) if grep -qs 'linalg.generic.*parallel' "$1" && [ "$1" = model.mlir ]; then
          echo "model.mlir:3:1: error: 'linalg.generic' op has $(wc -c < "$1") faults" >&2; exit 1
        fi;; esac
        exec "$REAL" "$@"
    """
    toolchain = build_tree("faulty", iree_compile=script)
    return (*FUZZ, "--toolchain", toolchain, "--like", write("model.mlir", DOUBLE))


@pytest.mark.slow
def test_a_cause_is_reduced_once_and_is_red_until_it_is_known(faulty):
    done = iree_ci(*faulty, "--count", 3, "--json", "--out", "first")
    (finding,) = done.json["findings"]
    assert (done.code, done.json["programs"]) == (1, 3)
    assert (finding["kind"], finding["count"], finding["known"]) == ("compile", 3, False)
    assert finding["id"] == "compile-refused-0aab9377"  # users' files of known causes hold such ids
    assert "repro.mlir" in Path(finding["suite"]).read_text()
    assert Path(finding["issue"]).read_text().count("= linalg.generic") == 1
    assert list(done.outcomes.values()) == ["fail"]
    summary = Path("first/summary.md").read_text()
    assert "Failed: 3 programs, 1 cause (1 new)" in summary and "Found in: 3 of 3" in summary
    assert f"Bug report: `{finding['id']}/issue.md`" in summary
    assert iree_ci("run", finding["suite"], *faulty[1:7]).case["stage"] == "compile"

    again = iree_ci(*faulty, "--known", "first", "--out", "first", "--json")
    assert (again.code, again.json["programs"]) == (0, 3)
    assert "repro.mlir" in Path(finding["suite"]).read_text()
    assert iree_ci("accept", "first").code == 0
    shard = iree_ci(*faulty, "--count=3", "--shard=2/2", "--known=iree-ci-known.yaml", "--json")
    assert (shard.code, shard.json["programs"]) == (0, 1)
    assert shard.json["findings"][0]["program"] == "fuzz/0-1"


@pytest.mark.slow
def test_a_real_miscompile_is_named_by_its_culprit_and_its_suite_fails_with_the_same_flags():
    known = write("known.yaml", "known: [{id: wrong-stream}]")
    flag = "--compile-flag=--iree-opt-level=O1"
    done = iree_ci(*FUZZ, "--seed=3", "--count=2", "--known", known, flag, "--json")
    (finding,) = done.json["findings"]
    assert (done.code, finding["id"], finding["kind"]) == (0, "wrong-stream", "values")
    for again in ((), (flag,)):
        case = iree_ci("run", finding["suite"], "--sku", "cpu", *again).case
        assert case["cause"] == "mismatch" and "-level=O1" in case["commands"][0]


@pytest.mark.slow
def test_what_the_base_gets_wrong_too_is_no_finding(faulty):
    done = iree_ci(*faulty, "--count", 2, "--base-toolchain", faulty[6], "--json")
    assert (done.code, done.json["findings"], done.json["wrong_on_base"]) == (0, [], 2)


@pytest.mark.slow
def test_an_interrupt_keeps_what_was_found(faulty):
    process, record = start(*faulty, "--budget", 300), Path("iree-ci-fuzz/fuzz.json")
    while process.poll() is None and not (record.exists() and "refused" in record.read_text()):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    kept = json.loads(record.read_text())
    assert process.returncode == 130 and kept["interrupted"], output
    source = Path(kept["findings"][0]["suite"]).with_name("program.mlir")
    subprocess.run([real_tool("iree-opt"), source], check=True, capture_output=True)


@pytest.mark.slow
def test_a_flag_that_breaks_every_compile_is_an_error_and_no_finding():
    done = iree_ci(*FUZZ, "--count", 1, "--compile-flag=--no-such-flag")
    assert done.code == 4 and "no program gets a verdict" in done.stderr


def test_a_folder_with_no_findings_cannot_be_known():
    Path("empty").mkdir()
    done = iree_ci(*FUZZ, "--known", "empty")
    assert done.code == 2 and "holds no fuzz.json" in done.stderr
