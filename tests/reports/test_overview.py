"""The comment, and the same grouping in the terminal and the step summary."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ci_tools.cli.main import cli
from ci_tools.github.pull_request import Report
from ci_tools.model.changes import BaselineRecord, Change
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.options import RunOptions
from ci_tools.model.results import Comparison, Versus
from ci_tools.reports.causes import failure_groups
from ci_tools.reports.markdown import prose
from ci_tools.reports.next_steps import Reader
from tests.support import records
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, RIGHT, SPLIT, WRONG, spec_text, suite
from tests.support.rendered import assert_inert
from tests.support.sample_results import case, hostile, results_of, timed

BASE = (BaselineRecord("mi300x", "base"),)


def comment_on(*cases, **fields):
    return Report(results=results_of(*cases, **fields)).comment()


def commands_in(text):
    return {line.split()[1]: shlex.split(line)[1:] for line in re.findall(r"iree-ci [^`\n]+", text)}


@pytest.mark.slow
def test_like_failures_are_said_once_with_commands_that_work_in_another_checkout(
    tmp_path, monkeypatch
):
    Path("runner").mkdir()
    monkeypatch.chdir("runner")
    suite(*[RIGHT] * 12, RIGHT | {"id": "odd"}, path="ci/suite.yaml")
    iree_ci("run", "ci/suite.yaml", "--out", "base")
    suite(*[RIGHT] * 12, WRONG | {"id": "odd"}, path="ci/suite.yaml")
    write("ci/double.mlir", SPLIT)
    write("ci/tuned.mlir", spec_text())
    flags = ["--compile-flag=--iree-opt-level=O1", "--spec", "ci/tuned.mlir"]
    assert iree_ci("bundle", "ci/suite.yaml", *flags, "--out", "a.bundle").code == 0
    done = iree_ci("run", "--bundle", "a.bundle", "--baseline", "base", "--quiet")
    text = iree_ci("comment", "--dry-run").stdout

    assert len(text.splitlines()) < 35 and len(done.stdout.splitlines()) < 40
    for report in (text, done.stdout):
        assert report.count("More dispatches in 12 cases") == 1
        assert report.count("Wrong results in 1 case") == 1
        assert "at compile" not in report
    assert (done.out / "summary.md").read_text().count("dispatch_count rose") == 3  # not 13
    assert "flag `--iree-opt-level=O1` added; spec `tuned.mlir` added" in text
    assert str(tmp_path) not in text

    monkeypatch.chdir(shutil.move(tmp_path / "runner", tmp_path / "desk"))
    Path("a.bundle").unlink()
    commands = commands_in(text)
    assert iree_ci(*commands["run"], "--out", "again").outcomes == {"demo/odd": "fail"}
    assert iree_ci(*commands["repro"], "--out", "again").case["cause"] == "regression"
    assert commands["triage"] == ["triage", *commands["run"][1:]]
    assert iree_ci(*commands["accept"]).code == 0
    after = iree_ci("run", "ci/suite.yaml", *flags, "--baseline", "base")
    assert [name for name, outcome in after.outcomes.items() if outcome != "pass"] == ["demo/odd"]


@pytest.mark.slow
def test_every_report_gives_the_likely_cause_the_judge_and_the_remedy():
    narrow = {
        "inputs": ["4x4096xf16=1", "4096x4xf16=1"],
        "expect": ["4x4xf16=4096"],
    }
    for name in ("a", "b"):
        write(f"{name}.mlir", (CASES / "f16_accumulator.mlir").read_text())
    blind = {"source": "double.mlir", "inputs": ["4xf32=0"]}
    cases = (WRONG, narrow | {"source": "a.mlir"}, narrow | {"source": "b.mlir"}, blind)
    done = iree_ci("run", suite(*cases, blind | {"inputs": ["4xf32=1"]}))
    cause = done.cases["demo/c1"]["likely_cause"]
    assert "f16 accumulator" in cause and done.cases["demo/c0"]["likely_cause"] == ""
    comment = iree_ci("comment", "--dry-run").stdout
    for report in (done.stdout, comment, (done.out / "summary.md").read_text()):
        text = report.replace("`", "")
        assert "Wrong results in 1 case" in text and "Wrong results in 2 cases" in text
        assert text.count(f"Likely cause: {cause}") == 1
        assert re.search(r"Judged by: the NumPy evaluator \(\d\)", text)
        assert re.search("Unchecked in 1 case.*Give inputs and weights", text, re.DOTALL)
    assert "Note:" not in done.stdout + comment


def test_one_fault_is_one_group_wherever_it_is_met():
    def refused(name, reason):
        return case(name, "fail", stage="compile", cause="refused", reason=reason)

    groups = failure_groups(
        [
            refused("a", "a.mlir:3: cannot tile tensor<4x8xf32> by 3 loc(unknown)"),
            refused("b", "b.mlir:70: cannot tile tensor<16xf16> by 5 loc(fused[])"),
            refused("c", "c.mlir:3: failed to legalize 'tosa.add'"),
            refused("d", "c.mlir:3: failed to legalize 'tosa.mul'"),
        ]
    )
    assert [[member.id for member, _ in group.members] for group in groups] == [
        ["a", "b"],
        ["c"],
        ["d"],
    ]


def test_a_wrong_dispatch_is_not_put_down_to_the_judge_of_results_that_match():
    right = {"comparisons": (Comparison(0, True, "4xf32", "matches"),), "judge": "PyTorch"}
    checks = (DispatchCheck("main_dispatch_1", "wrong"),)
    comment = comment_on(case("a", "fail", cause="mismatch", dispatch_checks=checks, **right))
    assert "A wrong dispatch" in comment and "PyTorch" not in comment


def test_a_failure_that_the_base_has_too_is_told_apart():
    old = case("old", "fail", cause="mismatch", versus=Versus("fail"))
    new = case("new", "fail", cause="mismatch", versus=Versus("pass", "newly failing"))
    titles = [group.title for group in failure_groups([old, new])]
    assert titles == ["Wrong results in 1 case", "Wrong results in 1 case, as on the base"]


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ({"sku": "gfx90a"}, "not compared with the base"),
        ({"name": "other"}, "not compared with the base"),
        ({"name": "untimed", "ms": 1.0}, "time not compared in 1 case"),
        ({"ms": 1.2}, "inconclusive on a 5% slowdown in 1 case"),
    ],
)
def test_a_comparison_that_saw_too_little_is_in_the_headline(head, said):
    base = records.record("base", records.case(ms=1.0), records.case("untimed"))
    fields = {name: value for name, value in head.items() if name != "sku"}
    now = records.record("head", records.case(**fields), sku=head.get("sku", "cpu"), day=2)
    done = iree_ci("report", now, "--baseline", base)
    text = iree_ci("comment", "--dry-run", "--only-changes")
    assert done.code == 0 and said in done.stdout.splitlines()[-1]
    assert f"## ⚠️ Passed: 1 pass; {said}\n" in text.stdout
    assert not re.search("no change|nothing changed", done.text + text.text)


def test_only_a_whole_comparison_is_no_change():
    same = timed("a", 1.0, 1.01, "unchanged")
    assert re.search(r"## ✅ Passed: 1 pass\n.*no change", comment_on(same, baselines=BASE), re.S)
    assert "No slower in 1 case, where 4.0% would show" in comment_on(same, baselines=BASE)
    text = comment_on(same, case("b", sku="cpu"), baselines=BASE)
    assert "; 1 case not compared with the base\n" in text and "no change" not in text


def test_changes_that_fail_nothing_get_a_line_each():
    fewer = Versus("pass", changes=(Change("dispatch_count", "improved", 9, 7, "fell"),))
    text = comment_on(*(case(f"c{n}", versus=fewer) for n in range(50)), baselines=BASE)
    assert "**Fewer dispatches in 50 cases**: `c0`, `c1`, `c2` and 47 more (each 9 → 7)" in text


def test_one_commit_is_shown():
    text = Report(results=results_of(case("a", "fail")), commit="ab12" * 10).comment()
    assert re.findall(r"\b[0-9a-f]{12}\b", text) == ["ab12" * 3]


def test_a_cases_name_cannot_become_an_option():
    text = Report(results=results_of(case("--trust", "fail")), run_url="run:7").comment()
    assert commands_in(text)["repro"] == ["repro", "run:7"]


def test_the_triage_command_keeps_just_the_options_that_triage_has():
    offered = {option.opts[-1] for option in cli.get_command(click.Context(cli), "triage").params}
    recorded = {f"--{name.replace('_', '-')}" for name in RunOptions.__struct_fields__}
    recorded -= {"--jobs", "--preset", "--settings"}  # no repro command has these
    failed = case("a", "fail", cause="mismatch", repro=f"iree-ci run {' '.join(recorded)}")
    reader = Reader(results_of(failed), None, is_on_this_machine=True)
    triage = reader.steps(*failure_groups([failed]))[-1].command
    assert set(triage.split()[2:]) == recorded & offered


def test_a_hostile_comment_stays_text():
    assert_inert(Report(results=hostile()).comment().partition("\n")[2])


@given(st.text("`|\\<>&@*_[]()!:~$#./ a1-", max_size=30))
def test_a_sentence_makes_no_markup(text):
    (block,) = MarkdownIt("commonmark").enable("strikethrough").parseInline(f"x {prose(text)}")
    assert {token.type for token in block.children} <= {"text", "code_inline"}
    plain = "".join(token.content for token in block.children if token.type == "text")
    assert not re.search(r"[@#<$`]|:\w|[a-z]\.[a-z]", plain)
