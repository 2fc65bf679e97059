"""Triage, end to end, on the real tools."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from ci_tools.debug.triage.folder import read_triage
from ci_tools.model.tensors.archives import write_irpa
from tests.support import faults
from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.toolchains import build_tree, real_tool
from tests.support.triage import follow_the_report, suite, triage

T = "tensor<8x8xf32>"
LAYERS = f"""
    util.global private @w = #stream.parameter.named<"model"::"w"> : {T}
    func.func private @mix(%x: {T}) -> {T} {{
      %w = util.global.load @w : {T}
      %zero = arith.constant dense<0.0> : {T}
      %y = linalg.matmul ins(%x, %w : {T}, {T}) outs(%zero : {T}) -> {T}
      return %y : {T}
    }}
    func.func @other(%x: {T}) -> {T} {{
      return %x : {T}
    }}
    func.func @main(%x: {T}) -> {T} {{
      %a = call @mix(%x) : ({T}) -> {T}
      %b = math.tanh %a : {T}
      %c = call @mix(%b) : ({T}) -> {T}
      %d = math.absf %c : {T}
      %e = arith.divf %d, %x : {T}
      %f = call @mix(%e) : ({T}) -> {T}
      return %f : {T}
    }}
"""
DIVISION_LINE = 16
SPEC = """
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @match_matmul(%op: !transform.any_op {transform.readonly})
          -> !transform.any_op {
        transform.match.operation_name %op ["linalg.matmul"] : !transform.any_op
        transform.yield %op : !transform.any_op
      }
      transform.named_sequence @match_tanh(%op: !transform.any_op {transform.readonly})
          -> !transform.any_op {
        transform.match.operation_name %op ["math.tanh"] : !transform.any_op
        transform.yield %op : !transform.any_op
      }
      transform.named_sequence @match_abs(%op: !transform.any_op {transform.readonly})
          -> !transform.any_op {
        transform.match.operation_name %op ["math.absf"] : !transform.any_op
        transform.yield %op : !transform.any_op
      }
      transform.named_sequence @tag(%op: !transform.any_op {transform.readonly}) {
        transform.annotate %op "seen" : !transform.any_op
        transform.yield
      }
      transform.named_sequence @spoil(%op: !transform.any_op {transform.readonly}) {
        %layer = transform.get_parent_op %op : (!transform.any_op) -> !transform.any_op
        %maps = transform.param.constant [affine_map<(i, j) -> (j, i)>,
            affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>] -> !transform.any_param
        transform.annotate %layer "indexing_maps" = %maps : !transform.any_op, !transform.any_param
        transform.yield
      }
      transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.consumed}) {
        %done = transform.foreach_match in %root
            @match_matmul -> @tag, @match_abs -> @spoil, @match_tanh -> @tag
            : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }
"""


@pytest.fixture
def layers():
    random = np.random.default_rng(1)
    x, w = (random.uniform(low, 1, (8, 8)).astype("float32") for low in (0.5, -1))
    write_irpa([("w", w)], Path("w.irpa"))
    np.save("x.npy", x)
    np.save("y.npy", (np.abs(np.tanh(x @ w) @ w) / x) @ w)
    values = {"inputs": ["@x.npy"], "expect": ["@y.npy"], "weights": {"model": "w.irpa"}}
    return suite(LAYERS, function="main", **values)


def dividing_executable():
    executables = faults.executables_of("model.mlir", ".")
    return next((name, text) for name, text in executables.items() if "arith.divf" in text)


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_real_miscompile_between_dispatches_is_reduced():
    found = triage(faults.buried_concat(".", 1, 1), "--only", "buried/net", "--toolchain", "3.4.0")

    assert found["culprit"] == {"phase": "stream", "pass": None}
    assert found["reproducer"]["operations"] == ["arith.mulf", "arith.addf", "tensor.concat"]
    assert len(Path("out/repro.mlir").read_text().splitlines()) <= 15
    assert found["dispatch"]["name"] == "main_dispatch_2_elementwise"
    assert "without the tensor.concat" in found["disappears"]
    assert "[FAILED]" in follow_the_report()
    assert "[SUCCESS]" in follow_the_report(own_tools=False)


@pytest.mark.slow
def test_a_wrong_kernel_is_named_extracted_and_shrunk(layers):
    tools = faults.corrupting_toolchain("tools", "arith.divf", "arith.divf", "arith.subf")
    found = triage(layers, "--toolchain", tools)

    dispatch = found["dispatch"]
    assert found["culprit"] == {"phase": "executable-targets", "pass": None}
    assert (dispatch["executable"], dispatch["fails_alone"]) == (dividing_executable()[0], True)
    assert f"{Path('model.mlir').absolute()}:{DIVISION_LINE}" in dispatch["source_lines"]
    repro = Path("out/repro.mlir").read_text()
    assert "arith.divf" in repro
    assert not any(gone in repro for gone in ("absf", "matmul", "8x8", "parameter"))
    assert "without the arith.divf" in found["disappears"]
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_of_the_full_compile_alone_keeps_the_whole_program(layers):
    name, text = dividing_executable()
    flag = faults.substitution_flag(".", name, text.replace("arith.divf", "arith.mulf"))
    harmless = "--iree-opt-strip-assertions"
    found = triage(layers, f"--compile-flag={flag}", f"--compile-flag={harmless}")

    assert (found["status"], found["dispatch"]["executable"]) == ("whole-program", name)
    assert found["classification"]["needed_flags"] == [flag]
    assert harmless in found["classification"]["unneeded_flags"]
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_one_bad_matcher_is_named(layers):
    found = triage(layers, "--spec", write("spec.mlir", SPEC), "--budget", 0)

    assert found["classification"]["matchers"] == ["match_abs"]
    assert found["classification"]["whole_case_passes_without_matchers"] is True
    assert found["stopped"] == "out-of-time"
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_nans_are_traced_into_a_loop_with_dynamic_shapes():
    source = """
        func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %n = tensor.dim %x, %c0 : tensor<?xf32>
          %y = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> tensor<?xf32> {
            %b = math.absf %a : tensor<?xf32>
            scf.yield %b : tensor<?xf32>
          }
          return %y : tensor<?xf32>
        }
    """
    case = suite(source, inputs=["1xf32=-4"], expect=["1xf32=4"])
    found = triage(case, "--toolchain", faults.corrupting_toolchain("t", "absf", "absf", "sqrt"))

    assert (found["kind"], found["dispatch"]["found_by"]) == ("nan", "replay")
    assert found["classification"]["depends_on_inputs"] is True
    assert found["disappears"][-1] == "with input 0 all ones"
    assert "scf.for" not in Path("out/repro.mlir").read_text()
    assert "NAN" in follow_the_report().upper()


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_miscompile_is_cut_out_of_a_branch_in_a_loop_of_a_torch_model():
    row, one = "!torch.vtensor<[1,2],f32>", "!torch.vtensor<[1,1],f32>"
    source = f"""
        func.func @main(%x: {row}, %flag: !torch.vtensor<[1],i1>) -> {row} {{
          %i1 = torch.constant.int 1
          %i2 = torch.constant.int 2
          %true = torch.constant.bool true
          %skip = torch.aten.Bool.Tensor %flag : !torch.vtensor<[1],i1> -> !torch.bool
          %y = torch.prim.Loop %i2, %true, init(%x) {{
          ^bb0(%turn: !torch.int, %it: {row}):
            %next = torch.prim.If %skip -> ({row}) {{
              torch.prim.If.yield %it : {row}
            }} else {{
              %a = torch.aten.narrow %it, %i1, %i1, %i1
                  : {row}, !torch.int, !torch.int, !torch.int -> {one}
              %b = torch.aten.mul.Tensor %a, %a : {one}, {one} -> {one}
              %c = torch.aten.add.Tensor %a, %b, %i1 : {one}, {one}, !torch.int -> {one}
              %both = torch.prim.ListConstruct %c, %b : ({one}, {one}) -> !torch.list<vtensor>
              %r = torch.aten.cat %both, %i1 : !torch.list<vtensor>, !torch.int -> {row}
              torch.prim.If.yield %r : {row}
            }}
            torch.prim.Loop.condition %true, iter(%next : {row})
          }} : (!torch.int, !torch.bool, {row}) -> {row}
          return %y : {row}
        }}
    """
    case = suite(source, inputs=["1x2xf32=1 3", "1xi1=0"], expect=["1x2xf32=90 81"])
    found = triage(case, "--toolchain", "3.4.0", "--budget", 0)

    assert found["reproducer"]["operations"][-1] == "tensor.concat"
    assert "cf." not in Path("out/repro.mlir").read_text()
    assert not any("could not be watched" in note for note in found["notes"])
    assert "[FAILED]" in follow_the_report()


def triage_on_a_wrong_gpu(monkeypatch, on_run):
    """The stand-in for HIP knows no `absf`, and copies the input."""
    tools = plug_in_mi300x(monkeypatch, on_run=on_run)
    source = f"func.func @f(%x: {T}) -> {T} {{ %y = math.absf %x : {T} return %y : {T} }}"
    case = suite(source, inputs=["8x8xf32=-1.5"], expect=["8x8xf32=1.5"])
    return triage(case, "--toolchain", tools, "--budget", 0)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_run_on_a_gpu_holds_its_lease(monkeypatch):
    log = Path("runs.log").absolute()
    witness = f"flock -n {os.environ['IREE_CI_LEASE_DIR']}/* true; echo $? >> {log}"
    found = triage_on_a_wrong_gpu(monkeypatch, witness)

    assert (found["stopped"], found["dispatch"]["fails_alone"]) == ("out-of-time", True)
    assert found["failing"]["sku"] == "mi300x"
    assert set(log.read_text().split()) == {"1"}  # what flock says of a lock that is held


@pytest.mark.slow
def test_a_gpu_that_is_lost_midway_leaves_a_report(monkeypatch):
    gone = "echo 'UNAVAILABLE; no HIP devices: hipErrorNoDevice' >&2; exit 1"
    found = triage_on_a_wrong_gpu(monkeypatch, f'case "$*" in *=repro*) {gone} ;; esac')

    assert (found["stopped"], found["dispatch"]["found_by"]) == ("unfinished", "replay")
    assert "could not go on" in found["notes"][-1]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_dispatches_that_share_storage_are_not_blamed():
    half, whole = "tensor<2x2xf32>", "tensor<2x4xf32>"
    source = f"""
        func.func @main(%x: {half}) -> {whole} {{
          %a = arith.negf %x : {half}
          %e = tensor.empty() : {whole}
          %p = tensor.insert_slice %x into %e[0, 0] [2, 2] [1, 1] : {half} into {whole}
          %q = tensor.insert_slice %a into %p[0, 2] [2, 2] [1, 1] : {half} into {whole}
          %r = math.absf %q : {whole}
          return %r : {whole}
        }}
    """
    case = suite(source, inputs=["2x2xf32=1.5"], expect=["2x4xf32=1.5"])
    tools = faults.corrupting_toolchain("t", "absf", "absf", "floor")
    found = triage(case, "--toolchain", tools, "--budget", 0)

    assert (found["dispatch"]["index"], found["dispatch"]["fails_alone"]) == (3, True)


@pytest.mark.slow
def test_a_compile_error_is_reduced_and_its_pass_named():
    source = """
        func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
          %a = math.exp %x : tensor<64xf32>
          %b = arith.fptosi %a : tensor<64xf32> to tensor<64xi24>
          %c = arith.sitofp %b : tensor<64xi24> to tensor<64xf32>
          %d = tensor.generate {
          ^bb0(%i: index):
            %m = memref.alloc(%i) : memref<?xf32>
            %v = memref.load %m[%i] : memref<?xf32>
            tensor.yield %v : f32
          } : tensor<64xf32>
          %e = arith.addf %c, %d : tensor<64xf32>
          return %e : tensor<64xf32>
        }
    """
    found = triage(suite(source), "--compile-only")

    assert found["kind"] == "compile"
    assert found["reproducer"]["operations"] == ["tensor.generate"]
    assert found["failing_pass"].startswith(found["culprit"]["pass"])
    assert "error" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_crash_is_reduced_and_the_last_pass_to_start_is_named(layers):
    script = """
        case "$*" in *.mlir*) if grep -q tanh "$1"; then
          "$REAL" "$@" --compile-to=input 2>&1 | sed '/IR Dump Before.*iree-import-ml-program/q' >&2
          kill -SEGV $$
        fi ;; esac
        exec "$REAL" "$@"
    """
    found = triage(layers, "--toolchain", build_tree("tools", iree_compile=script))

    assert found["reproducer"]["operations"] == ["math.tanh"]
    assert "iree-import-ml-program" in found["failing_pass"]
    assert "SIGSEGV" in found["reproducer"]["error"]


@pytest.mark.slow
def test_no_reproducer_is_invented_or_left_over(layers):
    sample = Path(__file__).parents[1] / "data/formats/triage-1.json"
    assert read_triage(sample).reproducer.lines == 6
    write("out/triage.json", sample.read_text())
    write("out/repro.mlir", "from an earlier triage")
    found = triage(layers, code=0)

    assert (found["status"], found["reproducer"]) == ("does-not-fail", None)
    assert [path.name for path in Path("out").iterdir()] == ["triage.json"]


@pytest.mark.slow
def test_a_wrong_expectation_is_not_blamed_on_the_compiler():
    source = "func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }"
    found = triage(suite(source, inputs=["2xf32=1"], expect=["2xf32=2"]))

    assert (found["status"], found["reproducer"]) == ("no-trusted-side", None)
    assert "is wrong in the same way" in found["notes"][0]


def test_several_cases_are_refused():
    cases = [{"id": name, "source": "model.mlir"} for name in "ab"]
    write("model.mlir", "")
    done = iree_ci("triage", write("two.yaml", json.dumps({"name": "two", "cases": cases})))
    assert done.code == 2
    assert "--only: two/a, two/b" in done.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_interrupt_keeps_the_best_reproducer_so_far(layers):
    tools = faults.corrupting_toolchain("tools", "arith.divf", "arith.divf", "arith.subf")
    compiler = tools / "tools/iree-compile"
    # Hangs on the first candidate that has smaller sizes.
    hang = (
        f'[ -f "$1" ] && grep -q "0: tensor<1x" "$1" && touch {Path.cwd()}/hung && exec sleep 60\n'
    )
    compiler.write_text(compiler.read_text().replace("exec ", hang + "exec ", 1))
    command = [IREE_CI, "triage", layers, "--toolchain", tools, "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not Path("hung").exists():
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)

    found = read_triage(Path("out/triage.json"))
    assert (child.returncode, found.stopped, found.status) == (130, "interrupted", "reduced")
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
def test_a_refusal_is_never_reduced_to_a_program_that_is_invalid():
    """Cut to one element, this reads out of bounds, which draws the very message of the fault."""
    maps = "[affine_map<(i) -> (44 - i)>, affine_map<(i) -> (i)>]"
    source = f"""
        func.func @f(%x: tensor<45xi32>) -> tensor<45xi32> {{
          %r = linalg.generic {{indexing_maps = {maps}, iterator_types = ["parallel"]}} ins(%x : tensor<45xi32>) outs(%x : tensor<45xi32>) {{
          ^bb0(%a: i32, %out: i32):
            linalg.yield %a : i32
          }} -> tensor<45xi32>
          return %r : tensor<45xi32>
        }}"""
    assert triage(suite(source, compile_only=True))["kind"] == "compile"
    subprocess.run([real_tool("iree-opt"), "out/repro.mlir"], check=True, capture_output=True)
