"""accept's work grows with the number of cases, and every golden that it moves then holds."""

import json
from itertools import cycle
from pathlib import Path

import pytest
from msgspec.structs import replace

from ci_tools.accept import yaml_entry, yaml_spans
from ci_tools.backends.registry import target_named
from ci_tools.model.options import SuiteOptions
from ci_tools.model.results import CaseResult, GoldenCheck, Timing
from ci_tools.model.target import Device
from ci_tools.run.goldens import golden_for
from ci_tools.suites.context import LoadContext
from ci_tools.suites.load import load_suites
from ci_tools.util.documents import json_reader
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


def characters_parsed(monkeypatch, results):
    sizes = []
    with monkeypatch.context() as patch:
        for module, name in (
            (yaml_spans, "parse_yaml"),
            (yaml_entry, "parse_yaml_text"),
            (json_reader, "parse_json"),
        ):
            real = getattr(module, name)
            patch.setattr(
                module, name, lambda *it, real=real: sizes.append(len(it[0])) or real(*it)
            )
        done = iree_ci("accept", record("out", *results), "--json").json
    assert (len(done["accepted"]), done["declined"]) == (len(results), [])
    return sum(sizes)


@pytest.mark.parametrize("style", ["block", "json"])
@pytest.mark.parametrize("finding", [failed, grew])
def test_four_times_the_cases_of_a_suite_cost_four_times_as_much(monkeypatch, style, finding):
    costs = []
    for count in (20, 80):
        content = {"defaults": {"source": "m.mlir", "goldens": {"dispatch_count": 1}}}
        path = suite(*[{}] * count, **content)
        if style == "json":
            path.write_text(
                json.dumps({"cases": [{"id": f"c{it}"} for it in range(count)]} | content)
            )
        costs.append(characters_parsed(monkeypatch, list(map(finding, loaded(path)))))
        assert all(it.xfails or it.goldens[0].value == 6 for it in loaded(path))
    assert costs[1] < 6 * costs[0]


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
def test_the_cases_of_one_entry_are_accepted_in_one_edit(monkeypatch, kind, xfail):
    entry = ENTRIES[kind].format(sizes=list(range(1, 25))) + xfail
    path = write("s.yaml", f"cases:\n- {entry}\n- {{id: z, source: m.mlir}}\n")
    before = loaded(path)
    parsed = characters_parsed(monkeypatch, list(map(failed, before[:-1])))
    size = len(path.read_text())
    assert parsed < 3 * size
    assert [len(it.xfails) for it in loaded(path)[:-1]] == [len(before[0].xfails) + 1] * 24
    assert iree_ci("accept", "out", "--json").json["accepted"] == []
    for passing in (slice(1, 24, 2), slice(0, 24, 2)):
        passed = [replace(failed(it), outcome="xpass") for it in loaded(path)[passing]]
        assert characters_parsed(monkeypatch, passed) < 3 * size
        assert [it.xfails for it in loaded(path)[passing]] == [before[0].xfails] * 12
    assert loaded(path)[-1].xfails == () and path.read_text().count("# why") == xfail.count("# why")


def test_cases_that_pass_again_leave_a_shared_list_in_one_edit(monkeypatch):
    names = [f"m/n={it}" for it in range(24)]
    xfail = {"stage": "compile", "reason": "a * b", "cases": names}
    path = suite({"id": "m", "source": "m${n}.mlir", "matrix": {"n": [*range(24)]}, "xfail": xfail})
    passed = [replace(failed(it), outcome="xpass") for it in loaded(path)]
    assert characters_parsed(monkeypatch, passed[2:]) < 3 * 24 * len("  - m/n=00\n  - 00\n")
    assert [len(it.xfails) for it in loaded(path)] == [1, 1] + [0] * 22
    characters_parsed(monkeypatch, passed[:2])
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
    gpu = Device("hip", "gfx942", "mi300x", partition="CPX NPS4")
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
        (it.value, it.measured_with and it.measured_with.partition)
        for it in loaded(path)[0].goldens
    ]
    assert found == [(2, None)] * bool(goldens) + [(11, "CPX NPS4")]
    assert iree_ci("accept", results, "--json").json["diff"] == ""


def test_a_configs_lists_are_parsed_a_few_times_and_stay_sorted(monkeypatch):
    names = [f"c{it:02}" for it in range(30)]
    for name in names:
        make.onnx_case(name)
    config = make.config(expected_compile_failures=["c05x", "c20x"], expected_run_failures=names)
    results = list(map(failed, loaded("onnx_ops", config=(str(config),))))
    assert characters_parsed(monkeypatch, results) < 10 * len(config.read_text())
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
        golden_for("dispatch_count", case.goldens, target_named(it)).value
        for it in ("cpu", "mi300x")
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
    assert [len(it.xfails) for it in loaded(path)] == [0, 0, 1, 0]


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
