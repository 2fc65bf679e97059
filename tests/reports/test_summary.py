"""summary.md."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ci_tools.reports.markdown import code, folded, table
from ci_tools.reports.summary import render_summary
from tests.support.rendered import HOSTILE, assert_inert
from tests.support.sample_results import case, everything, hostile, many, results_of, timed


def test_the_verdict_and_the_worst_cases_come_before_the_tables():
    top = render_summary(everything()).partition("| SKU |")[0]
    assert top.startswith("## ❌ Failed: 1 problem with the run; 5 fail, 1 xpass, 3 error")
    order = ("shard 2/4", "demo/wrong", "demo/slowest", "demo/slower", "demo/stale", "demo/faster")
    assert sorted(order, key=top.index) == list(order)
    assert top.count("the GPU is gone") == 1 and "An error while running in 3 cases" in top
    assert (
        "4 newly failing, 3 regressed, 1 newly skipped, 1 improved, 1 inconclusive, 1 removed"
        in top
    )
    assert "mi325x fell back to `attention_and_matmul_spec_punet_mi300x.mlir`" in top
    assert "another partition" in top
    assert "demo/fine" not in top


@pytest.mark.parametrize(
    "expected",
    [
        "| 1.2 ms → 1.5 ms (**+25.0%**) |",
        "| 10 → 12 (**+2**) |",
        "| 2.1 ms (+5.0%, inconclusive) |",
        "warning: the tolerance is loose",
        "| `match_attention x4, match_conv x2` | 1: `match_mmt` |",
        "### `gfx90a`: did not run; carried forward, 3 days old, and not counted",
        "| `demo/deleted` |",
        "```sh\niree-ci run demo --only demo/wrong\n```",
        "iree-compile demo/wrong.mlir -o model.vmfb\n",
        "the tool's last words",
    ],
)
def test_it_shows(expected):
    assert expected in render_summary(everything())


def test_only_a_checked_result_earns_a_tick():
    assert render_summary(results_of(case("a"))).startswith("## ✅ Passed")
    assert render_summary(results_of(case("a", "unchecked"))).startswith("## ⚪ Nothing failed")
    assert render_summary(results_of(case("a"), problems=("x",))).startswith("## ❌ Failed")


def test_a_small_page_keeps_the_worst_and_counts_the_rest():
    results = many(5000, failing_every=1)
    worst = timed("the/worst", 1, 9, "regressed")
    text = render_summary(results_of(*results.cases, worst), 65_536)
    assert 60_000 < len(text.encode()) <= 65_536
    assert text.index("the/worst") < text.index("ops/group")
    causes, rows, details = map(
        int, re.findall(r"\((\d+)\)", text.splitlines()[-1].replace(",", ""))
    )
    assert rows + text.partition("<details>")[2].count("| ❌ fail") == 5001
    assert causes == 5001 - 30
    assert details + text.count("With IREE's tools alone") == 5001
    assert_inert(text)


@given(st.integers(0, 25_000))
def test_any_size_is_kept_to_and_hostile_text_stays_text(most_bytes):
    text = render_summary(hostile(), most_bytes)
    assert len(text.encode()) <= most_bytes
    assert most_bytes < 500 or text.startswith("## ❌ Failed")
    assert most_bytes < 20 or "for length" in text or text == render_summary(hostile())
    assert_inert(text)


def test_a_whole_hostile_page_stays_text():
    text = render_summary(hostile())
    assert "for length" not in text
    assert_inert(text)


def test_a_hostile_gist_stays_text_in_the_title_of_a_fold():
    for text in HOSTILE:
        assert_inert(folded("A title", "A body.", gist=text))


@given(st.text("`|\\<>&@* a", min_size=1).filter(str.strip))
def test_a_cell_reads_back_as_it_was_given(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(table(["h"], [[code(text)]]))
    (span,) = [token for token in tokens if token.type == "inline"][-1].children
    assert (span.type, span.content) == ("code_inline", " ".join(text.split()))
