"""junit.xml, read back by another library."""

import re

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from msgspec.structs import replace

from ci_tools.reports.junit import render_junit
from tests.support.rendered import HOSTILE
from tests.support.sample_results import RUN, case, everything, hostile, results_of


def read_back(results):
    return JUnitXml.fromstring(render_junit(results))


def cases_in(results):
    return {case.name: case for suite in read_back(results) for case in suite}


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("demo/fine", []),
        ("demo/flaky", []),
        ("demo/wrong", [Failure]),
        ("demo/stale", [Failure]),
        ("demo/slower", [Failure]),
        ("problem 1", [Failure]),
        ("demo/lost0", [Error]),
        ("demo/compiled", [Skipped]),
        ("demo/known", [Skipped]),
        ("demo/skipped", [Skipped]),
        ("demo/old", [Skipped]),
    ],
)
def test_outcomes(name, kinds):
    assert [type(result) for result in cases_in(everything())[name].result] == kinds


def test_messages_name_the_cause():
    cases = cases_in(everything())
    (slower,) = cases["demo/slower"].result
    assert (slower.type, "from 1.2 to 1.5" in slower.message) == ("regression", True)
    assert "iree-ci run demo --only demo/slower" in slower.text
    assert "shard 2/4" in cases["problem 1"].result[0].message
    assert "3 days old" in cases["demo/old"].result[0].message
    assert cases["demo/flaky"].system_out.startswith("flaky: ")
    assert cases["demo/faster"].system_out.startswith("improved: ")
    assert "mi325x has no spec of its own" in cases["demo/tuned"].system_out


def test_stated_counts_match_the_cases_and_times_have_three_places():
    xml = read_back(everything())
    stated = [(part.tests, part.failures, part.errors) for part in (xml, *xml)]
    xml.update_statistics()
    assert [(part.tests, part.failures, part.errors) for part in (xml, *xml)] == stated
    assert stated[0] == (24, 7, 3)
    text = render_junit(everything()).decode()
    assert len(re.findall(r' time="\d+\.\d{3}"', text)) == text.count("<test")
    assert "disabled" not in text


def test_many_failures_share_the_room_for_logs():
    log = "first" + "x" * 8000 + "last"
    xml = render_junit(results_of(*(case(f"c{i}", "fail", log=log) for i in range(4000))))
    assert len(xml) < 18_000_000
    assert xml.count(b"first") == xml.count(b"characters left out") == xml.count(b"last") == 4000


def test_an_interrupted_run_is_not_green():
    results = replace(results_of(case("a")), run=replace(RUN, interrupted=True))
    assert read_back(results).errors == 1


def test_hostile_text_stays_text():
    assert {text for text in HOSTILE if text.isprintable()} <= cases_in(hostile()).keys()
    assert read_back(hostile()).failures == 2 * len(HOSTILE)
    assert list(cases_in(results_of(case("a\udc80\x1b[31m", "fail")))) == ["a\ufffd"]
