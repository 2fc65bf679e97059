"""--simulate, with a script in rocjitsu's place over the stand-in for HIP."""

import json
import os
import shlex
from pathlib import Path

import pytest

from ci_tools.model.results_file import read_results
from ci_tools.reports.html.page import page_data
from ci_tools.run import simulator_checks
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.toolchain.backends.rocm.simulator import races_in, simulator_for
from ci_tools.util import shipped
from ci_tools.util.process import WorkerProcess
from tests.support.cli import iree_ci, write
from tests.support.gpus import MI300X, Hip, fake_tool, plug_in
from tests.support.processes import is_alive, pids_in, wait_until
from tests.support.programs import DOUBLE, RIGHT, WRONG, suite

CONFIGS = {  # gfx_target_version, device_id, and anything else
    "a": (90402, 0x74A0, ""),
    "b_longer": (90402, 0x74A1, ""),
    "c": (90402, 0x74A1, '"num_gpus": 2,'),
    "d": (90500, 0x75A0, '"dbt_guest": {},'),
    "e": (110000, 0x7448, ""),
}
RACE = """\
RACE {}type=LDS reg=4 wave=0 lane=1 wg=0,0,0 conflict=unknown
Race on LDS byte 4 [workgroup (0, 0, 0), wave 0, lane 1]
  ==>  0x54000047bc  ds_write_b32 v1, v2  ; <-- wave 1
       0x54000047d4  s_nop 0
  ==>  0x54000047d8  ds_read_b32 v1, v1  ; <-- wave 0 lane 1
END_RACE
"""


def install(after=":"):
    """`after` is shell that runs once a plain tool has called `double`."""
    for name, (version, pci_id, more) in CONFIGS.items():
        device = f'{{"gfx_target_version": {version}, "device_id": {pci_id}}}'
        write(f"rocm/share/rocjitsu/configs/{name}.json", f'{{{more} "device": {device}}}')
    script = f"""#!/bin/bash
[ "$1 $3" = "--config --" -a -z "${{ROCR_VISIBLE_DEVICES+set}}" ] || exit 9
echo "$2" >> {Path.cwd()}/started; mkdir "$ROCJITSU_RUNTIME_DIR"; shift 3
case "$*" in *function=double*) "$@"; {after} ;; *) exec "$@" ;; esac
"""
    (program := write("rocm/bin/rocjitsu", script)).chmod(0o755)
    return program


@pytest.fixture
def hip(monkeypatch):
    stand_in = Hip(monkeypatch, "XX")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")  # meant for the host's real GPUs
    monkeypatch.setenv("ROCM_PATH", str(install().parents[1]))
    monkeypatch.setenv("PATH", os.defpath)
    return stand_in


@pytest.mark.slow
def test_a_run_is_checked_labelled_and_never_timed(hip):
    timed = RIGHT | {"goldens": {"time_ms": 1e-9}}
    skipped, excused = (
        {"skip": {"simulated": True, "reason": "r"}},
        {"xfail": {"simulated": True, "stage": "compare", "reason": "r"}},
    )
    real_only = {"skip": {"simulated": False, "reason": "r"}}
    path = suite(timed, WRONG | skipped, WRONG | excused, WRONG | real_only)
    done = iree_ci("run", path, "--simulate", "-j", 2)
    assert list(done.outcomes.values()) == ["pass", "skip", "xfail", "fail"]
    run, first = done.results["run"], done.cases["demo/c0"]
    assert (run["sku"], run["simulated"], len(run["devices"])) == ("mi300x", True, 2)
    assert first["timing"] is None and "time_ms" not in first["metrics"]
    assert "rocjitsu --config" in first["commands"][-1] and "--simulate" in first["repro"]
    for name in ("summary.md", "junit.xml"):
        assert "mi300x-simulated" in (done.out / name).read_text(), name
    assert page_data(read_results(done.out))["skus"][0]["sku"] == "mi300x-simulated"
    assert "simulated" in done.stdout.splitlines()[-1]
    assert not Path("rocjitsu").exists() and not list(Path().glob("leases/*"))
    assert "it was simulated" in iree_ci("accept", done.out).text
    assert list(iree_ci("run", path, "--out", "cpu").outcomes.values())[1:] == [
        "fail",
        "fail",
        "skip",
    ]


def test_one_process_serves_many_cases_and_a_bundle_runs(hip):
    iree_ci("bundle", suite(*[RIGHT] * 4), "--simulate", "--out", "a.bundle")
    done = iree_ci("run", "--bundle", "a.bundle", "--simulate", "-j", 1)
    assert set(done.outcomes.values()) == {"pass"} and done.results["run"]["simulated"]
    assert [Path(config).name for config in Path("started").read_text().split()] == [
        "b_longer.json"
    ]


@pytest.mark.slow
def test_simulated_and_real_results_are_kept_apart(hip, monkeypatch):
    path = suite(WRONG)
    iree_ci("run", path, "--simulate", "--out", "simulated")
    assert iree_ci("repro", "simulated", "--out", "again").results["run"]["simulated"]
    plug_in(monkeypatch, MI300X)
    on_gpu = iree_ci("repro", "simulated", "--no-simulate", "--out", "again")
    assert not on_gpu.results["run"]["simulated"] and "--no-simulate" in on_gpu.case["repro"]

    real = iree_ci("run", path, "--baseline", "simulated", "--out", "real")
    assert real.case["versus"] is None and "it has mi300x-simulated" in real.text
    alike = iree_ci("run", path, "--simulate", "--baseline", "simulated", "--out", "alike")
    assert alike.case["versus"]["base_outcome"] == "fail"
    merged = iree_ci("report", "real", "simulated", "--out", "merged").results
    assert [case["simulated"] for case in merged["cases"]] == [False, True] and not merged[
        "problems"
    ]


def test_what_is_too_large_is_a_visible_skip(hip):
    case = iree_ci("run", suite(RIGHT), "--simulate", "--simulation-limit", 3e-6).case
    assert case["outcome"] == "skip" and "too large to simulate" in case["reason"]
    assert not hip.opened
    assert iree_ci("run", suite(RIGHT), "--simulate", "--simulation-limit", 4e-6).code == 0
    assert hip.opened


def test_the_simulators_own_fault_is_no_verdict_and_costs_one_case(hip):
    lacks = 'echo "  what():  Unimplemented instruction: s_trap" >&2; kill -ABRT $$'
    install(f"case $* in *=7*) {lacks} ;; esac")
    excused = {"inputs": ["4xf32=7"], "xfail": {"stage": "run", "reason": "r", "crash": True}}
    done = iree_ci("run", suite(RIGHT | excused, RIGHT), "--simulate", "-j", 1, "--no-worker")
    assert list(done.outcomes.values()) == ["error", "pass"]
    assert "Unimplemented instruction: s_trap" in done.cases["demo/c0"]["reason"]
    assert "no verdict under simulation" in done.text


@pytest.mark.slow
def test_doctor_names_what_the_simulator_gets_wrong(hip, monkeypatch):
    write("square.mlir", DOUBLE.replace("double", "square").replace("addf", "mulf"))
    square = {"source": "square.mlir", "inputs": ["4xf32=3"], "expect": ["4xf32=9"]}
    write("negate.mlir", DOUBLE.replace("double", "negate").replace("addf %x, %x", "negf %x"))
    negate = square | {"source": "negate.mlir", "expect": ["4xf32=-3"]}  # which it only copies
    known = suite(square | {"id": "products"}, negate | {"id": "signs"})
    monkeypatch.setattr(simulator_checks, "SUITE", str(known))
    done = iree_ci("doctor", "--simulate")
    assert done.code == 0 and "gets right: products" in done.stdout
    assert "gets signs wrong: result 0 (4xf32): 4 of 4" in done.stdout
    write("negate.mlir", "no program")
    said = iree_ci("doctor", "--simulate").stdout
    assert "signs could not be tried" in said and "gets signs wrong" not in said
    assert "gets right: products" in said


@pytest.mark.slow
def test_only_a_kernel_that_uses_what_the_simulator_gets_wrong_has_no_verdict(hip, monkeypatch):
    """The stand-in computes only a few elementwise kernels, so it gets every known answer wrong."""
    folder = shipped.SUITES / "simulator"
    turn = {"source": str(folder / "transpose.mlir"), "inputs": ["64x64xi32=1"]}
    turn["expect"] = turn["inputs"]
    add = {"source": str(folder / "constants.mlir"), "function": "packed"}
    add |= {"inputs": ["4096xf16=2"], "expect": ["4096xf16=6"]}
    excused = add | {"xfail": {"simulated": True, "stage": "compare", "reason": "r"}}
    done = iree_ci("run", suite(turn, add, excused, WRONG), "--simulate")
    assert list(done.outcomes.values()) == ["error", "error", "xfail", "fail"], done.text
    turned, added, *_ = (case["reason"] for case in done.cases.values())
    assert done.cases["demo/c0"]["kernels"][0]["features"][0] == "two-dimensional-workgroup"
    # The known answer for such a workgroup has barriers too, so it shows nothing here.
    assert "gets lds-and-barriers wrong, and main_dispatch_0_transpose" in turned
    assert "gets packed-f16-constant wrong" in added and "result 0 (4096xf16)" in added

    # A known answer that is wrong without using its feature excuses nothing.
    known = write("known.yaml", suite(WRONG | {"id": "two-dimensional-workgroup"}).read_text())
    monkeypatch.setattr(simulator_checks, "SUITE", str(known))
    assert iree_ci("run", suite(turn), "--simulate").case["outcome"] == "fail"


@pytest.mark.slow
def test_a_race_fails_a_case_whose_values_are_right(hip):
    install(f'[ "$RJ_RACE" != 1 ] || echo {shlex.quote(RACE.format(""))} >&2')
    run = ("run", suite(RIGHT), "--simulate", "--no-worker")
    assert iree_ci(*run).code == 0
    # The control passes only where the detector shows that it is on.
    assert "its detector never ran" in iree_ci(*run, "--check-races").case["reason"]
    program = Path("rocm/bin/rocjitsu")
    sign = "echo '[rocjitsu] Race detection enabled (RJ_RACE)' >&2; shift 3"
    program.write_text(program.read_text().replace("shift 3", sign))
    case = iree_ci(*run, "--check-races").case
    assert (case["outcome"], case["cause"]) == ("fail", "race")
    assert case["reason"] == (
        "a race in double_dispatch_0_elementwise_4_f32, on LDS byte 4: "
        "nothing orders `ds_write_b32 v1, v2` and `ds_read_b32 v1, v1`"
    )
    config = Path(Path("started").read_text().split()[-1])
    assert json.loads(config.read_text())["plugins"] == {"race": {}}
    iree_ci("job", "plan", *run[1:], "--check-races", "--sku=mi300x", "--plan=plan")
    job, part = "mi300x-1-of-1", Path("iree-ci-results")
    done = iree_ci("job", "triage", job, "--plan=plan", "--part", part, "--minutes=0")
    assert "a race in" in (part / "triage" / job / "triage.json").read_text(), done.text


def test_a_report_that_names_its_kernel_is_believed_and_counted_once():
    output = f"ShaderName : other\n{RACE.format('kernel=own symbol=own dispatch=2 ') * 2}"
    assert [race.dispatch for race in races_in(output + RACE.format("kernel=? "))] == [
        "own",
        "other",
    ]


@pytest.fixture
def mirage(hip, monkeypatch):
    """As its manual describes it. The workload has its streams, and a process group of its own."""
    script = f"""[ "$1" = run ] || exit 2; shift; options=
while [ "$1" != -- ]; do options+=" $1"; shift; done; shift
echo "$options" >> {Path.cwd()}/started
case $options in *--config*--plugin*) exit 2 ;; esac
echo "mirage: session s-20260730-191636-1f4a-0" >&2
[ -z "$NO_SESSION" ] || {{ echo "error: the session failed to come up" >&2; exit 1; }}
case $options in *"--plugin race"*) echo "[rocjitsu] Race detection enabled" >&2 ;; esac
set -m; "$@" <&0 & echo $! >> {Path.cwd()}/workloads; wait $!"""
    Path("rocm/bin/rocjitsu").unlink()
    fake_tool(monkeypatch, "mirage", script)


def test_mirage_hides_no_cause_and_is_blamed_only_for_its_own_errors(hip, mirage):
    hip.inject("bad-address", "double")
    excused = RIGHT | {"xfail": {"stage": "run", "reason": "r", "crash": True}}
    done = iree_ci("run", suite(excused, RIGHT | {"env": {"NO_SESSION": "1"}}), "--simulate")
    crashed, not_started = done.cases.values()
    assert crashed["outcome"] == "xfail" and "Memory access fault" in crashed["reason"]
    assert "mirage: session" not in crashed["log"]
    assert not_started["outcome"] == "error" and "failed to come up" in not_started["reason"]


def test_mirage_keeps_the_worker_looks_for_races_and_takes_any_config(mirage):
    assert iree_ci("run", suite(RIGHT, RIGHT), "--simulate", "-j", 1).code == 0
    assert iree_ci("run", suite(RIGHT), "--simulate", "--check-races", "--no-worker").code == 0
    assert iree_ci("run", suite(RIGHT), "--simulate", "--sku", "w7900").code == 0
    worker, races, other_card = Path("started").read_text().splitlines()
    assert worker == " --profile mi300x" and races.endswith("--plugin race")
    assert other_card.startswith(" --config /") and other_card.endswith("/e.json")


def test_a_workload_that_is_cut_short_does_not_outlive_mirage(mirage):
    ended = WorkerProcess(["mirage", "run", "--", "sleep", "600"], os.environ, "no answer")
    wait_until(lambda: pids_in("workloads"))
    ended.close()
    wait_until(lambda: not is_alive(*pids_in("workloads")))


def test_a_config_is_that_of_the_card_or_else_of_its_architecture():
    program = install()
    chosen = (
        simulator_for(target_named(sku), program, {}) for sku in ("mi300a", "mi300x", "mi325x")
    )
    assert [Path(simulator.gpu).stem for simulator in chosen] == ["a", "b_longer", "a"]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--simulator", "nowhere"], 4, "amdrocm-emulation"),
        (
            ["--simulate", "--sku", "mi350x"],
            4,
            "cannot simulate mi350x (gfx950). Give a --sku of gfx1100, gfx942",
        ),
        (["--simulate", "--sku", "cpu"], 2, "only AMD GPUs can be simulated"),
        (["--check-races"], 2, "Add --simulate"),
    ],
)
def test_what_cannot_be_simulated_is_explained(hip, words, code, said):
    done = iree_ci("run", suite(RIGHT), *words)
    assert (done.code, said in done.stderr) == (code, True), done.text
