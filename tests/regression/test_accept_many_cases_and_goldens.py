"""accept's work grows with the number of cases, and every golden that it moves then holds."""

import cProfile
import json
from itertools import cycle
from pathlib import Path

import pytest
from msgspec.structs import replace

from ci_tools.model.options import SuiteOptions
from ci_tools.model.results import CaseResult, GoldenCheck, Timing
from ci_tools.model.target import Device
from ci_tools.run.goldens import golden_for
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.registry import target_named
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite
from tests.support.records import record


def loaded(path, **options):
    return load_suites([str(path)], LoadContext(options=SuiteOptions(**options)))


def failed(case):
    return CaseResult(case.id, "fail", "compile", "no", "cpu", "refused", case=case)


def grew(case, number=1):
    check = GoldenCheck("dispatch_count", 5 + number, 1, 1, False)
    return replace(failed(case), cause="golden", goldens=(check,))


def accept(results):
    """Accept them all, and return the number of function calls that it took."""
    folder = record("out", *results)
    with cProfile.Profile() as profile:
        done = iree_ci("accept", folder, "--json").json
    assert (len(done["accepted"]), done["declined"]) == (len(results), [])
    return sum(entry.callcount for entry in profile.getstats())


def passed(case):
    return replace(failed(case), outcome="xpass")


def many_cases(style, count):
    defaults = {"source": "m.mlir", "goldens": {"dispatch_count": 1}}
    if style == "json":
        return json.dumps({"defaults": defaults, "cases": [{"id": f"c{n}"} for n in range(count)]})
    entries = {
        "anchors": "".join(f"- &c{n}\n  id: c{n}\n" for n in range(count)),
        "merges": "".join(f"- {{<<: *all, id: c{n}}}\n" for n in range(count)),
        "matrix": f"- id: m${{n}}\n  matrix: {{n: {[*range(count)]}}}\n",
    }
    return f"defaults: &all {json.dumps(defaults)}\ncases:\n{entries[style]}"


@pytest.mark.parametrize(
    ("style", "steps"),
    [
        ("json", [failed, passed, grew]),
        ("anchors", [failed, passed, grew]),
        ("merges", [grew, failed]),
        ("matrix", [failed, passed]),
    ],
)
def test_four_times_the_cases_of_a_suite_cost_four_times_as_much(style, steps):
    costs = []
    for count in (1, 15, 60):  # the first pays for the imports
        path = write("s.yaml", many_cases(style, count))
        costs.append([accept(list(map(step, loaded(path)))) for step in steps])
    assert all(large < 4.5 * small for small, large in zip(*costs[1:], strict=True))


ENTRIES = {
    "generator": "id: g\n  generate: {{kind: dispatch, op: matmul, m: {sizes}, n: 1, k: 1}}",
    "matrix": "id: m\n  source: m${{n}}.mlir\n  matrix: {{n: {sizes}}}",
}
XFAILS = [
    "",
    "\n  xfail: []",
    "\n  xfail: {stage: run, reason: r, skus: mi300x}",
    "\n  xfail:\n  - stage: run # why\n    reason: r\n    skus: mi300x",
    "\n  xfail: [\n    {stage: run, reason: r, skus: mi300x} # why\n  ]",
]


@pytest.mark.parametrize(("kind", "xfail"), list(zip(cycle(ENTRIES), XFAILS)))
def test_the_cases_of_one_entry_are_accepted_one_by_one(kind, xfail):
    entry = ENTRIES[kind].format(sizes=list(range(1, 25))) + xfail
    path = write("s.yaml", f"cases:\n- {entry}\n- {{id: z, source: m.mlir}}\n")
    before = loaded(path)
    accept(list(map(failed, before[:-1])))
    assert [len(case.xfails) for case in loaded(path)[:-1]] == [len(before[0].xfails) + 1] * 24
    assert iree_ci("accept", "out", "--json").json["accepted"] == []
    for passing in (slice(1, 24, 2), slice(0, 24, 2)):
        accept(list(map(passed, loaded(path)[passing])))
        assert [case.xfails for case in loaded(path)[passing]] == [before[0].xfails] * 12
    assert loaded(path)[-1].xfails == () and path.read_text().count("# why") == xfail.count("# why")


def test_cases_that_pass_again_leave_a_shared_list():
    names = [f"m/n={n}" for n in range(24)]
    xfail = {"stage": "compile", "reason": "a * b", "cases": names}
    path = suite({"id": "m", "source": "m${n}.mlir", "matrix": {"n": [*range(24)]}, "xfail": xfail})
    accept(list(map(passed, loaded(path)[2:])))
    assert [len(case.xfails) for case in loaded(path)] == [1, 1] + [0] * 22
    accept(list(map(passed, loaded(path)[:2])))
    assert "xfail" not in path.read_text()


def timed_on_a_partition(case, *checks, outcome="fail"):
    result = replace(
        failed(case),
        outcome=outcome,
        sku="mi300x",
        cause="golden",
        stage="benchmark",
        goldens=checks,
        timing=Timing((10.0,)),
        metrics={"time_ms": 10.0},
    )
    gpu = Device(backend="hip", arch="gfx942", sku="mi300x", partition="CPX NPS4")
    return record("out", result, sku="mi300x", devices=(gpu,))


@pytest.mark.parametrize(
    ("goldens", "checks"),
    [
        ({}, ()),
        ({"time_ms": 2}, ()),
        (
            {"time_ms": [{"value": 2}, {"value": 2, "measured_with": {"partition": "CPX NPS4"}}]},
            (GoldenCheck("time_ms", 10, 2, 2, False),),
        ),
    ],
)
def test_a_partitions_time_is_never_the_golden_of_a_whole_card(goldens, checks):
    path = suite({"benchmark": {"needs_golden": True}, "goldens": goldens, "source": "m.mlir"})
    results = timed_on_a_partition(loaded(path)[0], *checks)
    iree_ci("accept", results)
    found = [
        (golden.value, golden.measured_with and golden.measured_with.partition)
        for golden in loaded(path)[0].goldens
    ]
    assert found == [(2, None)] * bool(goldens) + [(11, "CPX NPS4")]
    assert iree_ci("accept", results, "--json").json["diff"] == ""


def test_a_configs_lists_stay_sorted():
    names = [f"c{n:02}" for n in range(30)]
    for name in names:
        make.onnx_case(name)
    config = make.config(expected_compile_failures=["c05x", "c20x"], expected_run_failures=names)
    results = list(map(failed, loaded("onnx_ops", config=(str(config),))))
    accept(results)
    found = make.read_json(config)
    assert found["expected_compile_failures"] == sorted([*names, "c05x", "c20x"])
    assert found["expected_run_failures"] == []


@pytest.mark.parametrize(
    "goldens",
    [
        "goldens:\n  dispatch_count: {value: 0, skus: [cpu, mi300x]}",
        "goldens:\n  dispatch_count:\n    value: 0 # why\n    skus:\n    - mi300x\n    - cpu",
        "overrides:\n  all:\n    goldens:\n      dispatch_count:\n      - {value: 0, skus: [cpu, hip]}",
    ],
)
def test_a_golden_of_several_skus_moves_for_the_one_that_ran(goldens):
    suite()
    entry = f"id: a\nsource: double.mlir\ninputs: [4xf32]\n{goldens}".replace("\n", "\n  ")
    path = write("s.yaml", f"cases:\n- {entry}\n")
    assert iree_ci("run", path).code == 1
    iree_ci("accept", "iree-ci-results")
    (case,) = loaded(path)
    values = [
        golden_for("dispatch_count", case.goldens, target_named(sku)).value
        for sku in ("cpu", "mi300x")
    ]
    assert values == [1, 0] and path.read_text().count("# why") == goldens.count("# why")


def test_a_golden_with_a_strict_factor_holds_once_it_is_accepted():
    path = suite(RIGHT | {"goldens": {"module_bytes": {"value": 5, "factor": 0.7}}})
    iree_ci("run", path)
    iree_ci("accept", "iree-ci-results")
    assert iree_ci("run", path).code == 0
    assert iree_ci("accept", "iree-ci-results", "--json").json["diff"] == ""


def test_a_suite_with_spec_dirs_can_have_a_shared_line_edited():
    Path("specs").mkdir()
    path = suite({}, spec_dirs="specs", defaults={"source": "m", "goldens": {"dispatch_count": 1}})
    iree_ci("accept", record("out", *map(grew, loaded(path))))
    assert loaded(path)[0].goldens[0].value == 6


def test_one_variant_of_a_matrix_can_be_expected_to_fail():
    entry = {"id": "m-${n}", "matrix": {"n": [1, 2]}, "source": "m${n}.mlir"}
    path = suite({"source": "m.mlir"}, entry, {"source": "m.mlir"})
    iree_ci("accept", record("out", failed(loaded(path)[2])))
    assert [len(case.xfails) for case in loaded(path)] == [0, 0, 1, 0]


def test_a_recorded_time_names_its_partition():
    path = suite(RIGHT | {"benchmark": True})
    iree_ci("accept", timed_on_a_partition(loaded(path)[0], outcome="pass"), "--record")
    (golden,) = loaded(path)[0].goldens
    assert (golden.skus, golden.measured_with.partition) == (("mi300x",), "CPX NPS4")


def test_irees_formats_take_no_time_from_a_partition():
    (case,) = loaded(suite(RIGHT | {"benchmark": {"needs_golden": True}}))
    config = make.config()
    case = replace(case, format="torch_ops", details={"config": str(config.resolve()), "name": "a"})
    done = iree_ci("accept", timed_on_a_partition(case), "--json").json
    assert done["diff"] == "" and "whole cards only" in done["declined"][0]["text"]
