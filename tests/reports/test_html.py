"""report.html, in a real browser."""

import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from ci_tools.model.case import Case, Variant
from ci_tools.model.dispatches import DispatchChange, DispatchCheck
from ci_tools.model.results import Comparison, Kernel, Measure, Versus
from ci_tools.regression.slowdown import interleaved
from ci_tools.reports.html import page as data
from ci_tools.reports.html.page import render_html
from tests.support import records
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite
from tests.support.rendered import HOSTILE
from tests.support.sample_results import (
    case,
    everything,
    hostile,
    many,
    profiled,
    results_of,
    timed,
)

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def page():
    """One for all the tests, since a new window costs more than most of them do."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("neither chromium nor google-chrome is on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser.new_page(offline=True)


@pytest.fixture
def show(page):
    """Opens results or a file. Any script error, refusal or second request fails the test."""
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    complaints, requests = [], []
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "console": lambda message: complaints.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def show(report, address=""):
        if not isinstance(report, Path):
            Path("report.html").write_bytes(b"".join(render_html(report)))
            report = Path("report.html").absolute()
        page.goto(report.as_uri() + address)
        return page

    yield show
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert (complaints, len({url.partition("#")[0] for url in requests})) == ([], 1)


def names(page):
    return page.locator("button.case").all_inner_texts()


def go_to(page, view):
    page.locator("nav").get_by_text(view).click()
    expect(page.locator("nav [aria-current]")).to_have_text(view)
    return page.locator("main")


@pytest.mark.slow
def test_variants_stand_side_by_side_with_their_measures(show):
    def variant(batch, outcome, psnr):
        measure = Measure("psnr", psnr, 35, outcome == "pass", 0.5)
        return replace(
            case(f"net-{batch}", outcome),
            metrics={"psnr": psnr},
            comparisons=(Comparison(0, measure.passed, "4xf32", "", measures=(measure,)),),
            case=Case(f"net-{batch}", (), variant=Variant("net-${batch}", {"batch": batch})),
        )

    page = show(results_of(variant("1", "pass", 41.0), variant("4", "fail", 12.5)))
    rows = go_to(page, "Variants").locator("tbody tr:visible").all_inner_texts()
    assert [row.split() for row in rows] == [
        ["1", "pass", "41.0", "dB"],
        ["4", "fail", "12.5", "dB"],
    ]
    go_to(page, "Cases").locator("button.case").first.click()
    expect(page.locator("main")).to_contain_text("12.5, beyond its limit of 35")


@pytest.mark.slow
def test_filter_and_sort(show):
    page = show(everything())
    expect(page.locator("header")).to_contain_text("shard 2/4 of mi300x is missing")
    assert names(page)[:3] == ["demo/wrong", "demo/slowest", "demo/slower"]
    page.get_by_role("button", name="Change", exact=True).click()
    assert names(page)[:4] == ["demo/slowest", "demo/slower", "demo/noisy", "demo/faster"]
    page.get_by_role("button", name="Change").click()
    assert names(page)[0] == "demo/faster"
    page.get_by_label("Filter").fill("SLOW -slowest")
    assert names(page) == ["demo/slower"]
    page.get_by_label("Filter").fill("")
    page.get_by_label("SKU").select_option("mi325x")
    assert names(page) == ["demo/tuned", "demo/conv"]
    page.get_by_label("SKU").select_option("")
    page.get_by_role("button", name="fail 5").click()
    page.get_by_label("Label").select_option("regressed")
    assert names(page) == ["demo/slower", "demo/slowest", "demo/split"]
    expect(page.get_by_role("status")).to_have_text("3 of 22 cases")


def test_a_regression_shows_its_samples_and_history_and_has_a_link(show):
    page = show(everything())
    go_to(page, "Changes").get_by_role("link", name="demo/slower").click()
    expect(page.locator(".samples circle")).to_have_count(20)
    base, head = (
        [float(it.get_attribute("cx")) for it in page.locator(f".samples circle.{side}").all()]
        for side in ("base", "head")
    )
    assert max(base) < min(head)
    expect(page.locator(".history circle")).to_have_count(21)
    expect(page.locator(".history")).to_contain_text("+11.1% at 12abcdef99")
    assert page.url.endswith("#sku=mi300x&case=demo%2Fslower")


def test_the_other_views(show):
    page = show(everything())
    expect(go_to(page, "Specs")).to_contain_text("2 of 3 matchers fired")
    expect(go_to(page, "Kernels").locator("tbody tr").first).to_contain_text("hungry256")
    expect(go_to(page, "Carried forward")).to_contain_text("3 days old")
    expect(go_to(page, "Changes")).to_contain_text("demo/deleted")
    panel = go_to(page, "Profile").locator("section", has_text="matmul_512_f16 on mi300x")
    assert panel.locator("a").all_inner_texts() == ["tile_128", "default", "tile_broken"]
    expect(panel.locator(".bar")).to_have_count(2)  # the fastest gave a wrong answer
    expect(page.locator(".intensity circle")).to_have_count(3)
    page.get_by_label("Metric").select_option("time_ms")
    expect(panel).to_contain_text("2 ms")


def test_a_real_mismatch_is_drawn_where_it_is(show):
    write(
        "m.mlir",
        "func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> { return %x : tensor<2x4xf32> }",
    )
    suite = """
        name: demo
        cases:
          - {id: m, source: m.mlir, inputs: ["2x4xf32=1"], expect: ["2x4xf32=1 1 1 1 1 1 9 1"]}
        """
    done = iree_ci("run", write("suite.yaml", suite), "--sku", "cpu")
    page = show(done.out / "report.html")
    expect(page.locator(".heat-map rect")).to_have_text(["rows 1, columns 2: 100% wrong"])
    expect(page.locator(".command pre").first).to_have_text(
        "iree-ci run suite.yaml --only demo/m --sku cpu"
    )
    expect(page.locator(".command pre").nth(1)).to_have_text(done.case["repro"])
    frame = page.locator(".tensor .frame").bounding_box()
    assert frame["width"] / frame["height"] == pytest.approx(4 / 2, rel=0.02)
    assert page.locator(".tensor text").all_text_contents() == list("012301")


def test_hostile_text_stays_text(show):
    page = show(hostile())
    assert page.locator("button.case").all_text_contents() == list(HOSTILE)
    for row in page.locator("button.case").all()[1:]:
        row.dispatch_event("click")
    expect(page.locator(".detail")).to_have_count(len(HOSTILE))
    for view in page.locator("nav a").all_inner_texts():
        expect(go_to(page, view)).to_contain_text("EVIL<script>")
        assert page.locator("script, img, a:not([href^='#'])").count() == 2
    assert page.evaluate("window.hacked") is None


def test_many_cases_are_drawn_a_page_at_a_time_and_all_are_searched(show, monkeypatch):
    monkeypatch.setattr(data, "DETAIL_BYTES", 100_000)
    page = show(many(10_000))
    assert len(names(page)) == 100
    expect(page.locator(".detail")).to_contain_text("failed to legalize")
    page.get_by_role("button", name="Show more (9,900 left)").click()
    assert len(names(page)) == 200
    page.get_by_label("Filter").fill("case9999")
    page.locator("button.case").click()
    expect(page.locator(".opened")).to_contain_text("See results.json")


def test_the_theme_follows_the_system_and_the_button(show):
    page = show(results_of())
    expect(page.locator("h1")).to_contain_text("no cases")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_text("Light or dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def with_kernels(count):
    kernels = tuple(Kernel(f"main_dispatch_{n}", 64, spills=n == 77) for n in range(count))
    return case("demo/big", "fail", kernels=kernels, log="error: the cause")


def test_profile_gives_the_ratio_to_the_default(show):
    lone = [profiled("conv", "default", 1.0, "fail"), profiled("conv", "tile_64", 2.0)]
    page = show(results_of(*everything().cases, *lone), "#view=profile&metric=time_ms")
    panel = page.locator("section", has_text="matmul_512_f16 on mi300x")
    expect(panel).to_contain_text("tile_128 is 2.00\u00d7 as fast as the default.")
    expect(panel).to_contain_text("default compiler's choice2 ms")
    expect(page.locator("section", has_text="conv on")).to_contain_text("has no time that counts")


def test_a_case_shows_its_cause_first_and_its_spills_first(show):
    page = show(results_of(with_kernels(150)))
    expect(page.locator(".log")).to_be_in_viewport()
    expect(page.locator(".detail")).to_contain_text("150 kernels, 1 with spills")
    kernels = page.locator(".detail tbody tr")
    expect(kernels).to_have_count(10)
    expect(kernels.first).to_contain_text("main_dispatch_77")
    expect(kernels.first.locator(".badge[data-kind=fail]")).to_have_text("1")


def test_the_five_costliest_dispatches_and_the_wrong_ones_are_in_view(show):
    changes = tuple(
        DispatchChange(f"d{n}", "changed", "", "", "d", 2, 2, 1.0, 9.0 - n, ("tiles: 64 → 16",))
        for n in range(7)
    )
    checks = (DispatchCheck("fine", "right"), DispatchCheck("bad", "wrong", reason="[0] is 3"))
    failed = case("demo/net", "fail", versus=Versus(dispatches=changes), dispatch_checks=checks)
    page = show(results_of(failed))
    differing = page.locator(".detail section", has_text="the costliest first").locator("tbody tr")
    expect(differing).to_have_count(5)
    expect(differing.first).to_contain_text(re.compile(r"d0.*\+16 ms.*tiles: 64 → 16"))
    verified = page.locator(".detail section", has_text="1 of 2 distinct dispatches verified")
    expect(verified.locator("tbody tr").first).to_contain_text("[0] is 3")


def test_the_address_holds_the_filters_the_order_and_the_open_case(show):
    page = show(everything())
    page.get_by_label("SKU").select_option("mi300x")
    page.get_by_label("Filter").fill("slow")
    page.get_by_role("button", name="fail 2").click()
    page.get_by_role("button", name="Time", exact=True).click()
    page.get_by_role("button", name="demo/slower").click()
    before = page.locator("main").inner_text()
    page.reload()
    assert page.locator("main").inner_text() == before and "Base against head" in before
    expect(page.get_by_label("Filter")).to_have_value("slow")
    go_to(page, "Specs")
    expect(page.locator("nav [aria-current]")).to_be_focused()
    assert go_to(page, "Cases").inner_text() == before


def test_a_link_to_an_absent_case_opens_no_other(show):
    page = show(everything(), "#sku=cpu&case=demo/slower")
    expect(page.locator("main")).to_contain_text("no case demo/slower on cpu")
    expect(page.locator(".detail")).to_have_count(0)
    page.get_by_role("link", name="See it on mi300x").click()
    expect(page.locator(".detail")).to_contain_text("1.2 to 1.5")


def test_a_link_from_kernels_shows_the_top_of_the_case_and_back_returns(show):
    page = show(results_of(with_kernels(150)), "#view=kernels")
    link = page.locator("main a").nth(90)
    link.click()
    expect(page.locator("button.case")).to_be_in_viewport()
    expect(page.locator("button.case")).to_be_focused()
    page.go_back()
    expect(link).to_be_in_viewport()


def test_the_timing_chart_draws_the_pairs_and_the_base_of_the_sentence(show):
    # The machine slows down, so that base's own median is not the paired estimate.
    pairs = iter([(10 + n % 2 * 10, (10 + n % 2 * 10) * (1.5 - n % 2 * 0.3)) for n in range(200)])
    change = interleaved(lambda: next(pairs), 0.05)
    slow = timed("demo/slow", 1, 2, "regressed")
    page = show(results_of(replace(slow, versus=replace(slow.versus, changes=(change,)))))
    assert f"from {change.base:.4g} to {change.head:.4g}" in change.summary and change.base != 15
    figures = [f"{change.base:.4g} ms", f"{change.head:.4g} ms"]
    expect(page.locator(".samples .figure")).to_have_text(figures)
    expect(page.locator(".samples .pair")).to_have_count(len(change.base_samples))
    assert page.locator(".pairs title").all_text_contents()[:2] == [
        "pair 1: +50.0%",
        "pair 2: +20.0%",
    ]


def test_words_and_counts_agree_with_the_results(show):
    results = everything()
    long = case("demo/long", "fail", reason="x " * 2000 + "needle", sku="mi325x")
    page = show(replace(results, cases=(*results.cases, long)))
    for word, found in (("needle", ["demo/long"]), ("xfail", ["demo/known"])):
        page.get_by_label("Filter").fill(word)
        assert names(page) == found
    page.get_by_label("Filter").fill("")
    new = sum(it.versus.transition == "newly failing" for it in results.cases if it.versus)
    expect(page.get_by_label("Label")).to_contain_text(f"newly failing ({new})")
    page.get_by_label("SKU").select_option("mi325x")
    expect(page.get_by_label("Label")).to_contain_text("newly failing (0)")
    assert {"fail 1", "pass 2", "error 0"} < set(page.locator(".chip").all_inner_texts())
    expect(page.get_by_role("status")).to_have_text("3 cases on mi325x")


def test_on_a_phone_no_name_breaks_inside_a_word(show):
    name = "matmul_1024x1024x4096_f16_f32_transposed"
    extra = [profiled(name, "128x256_64x2_sg2x4_prefetch", 1), profiled(name, "default", 2)]
    page = show(replace(everything(), cases=(*everything().cases, *extra)))
    page.set_viewport_size({"width": 360, "height": 740})
    broken = """(names) => names.flatMap((name) => [...name.childNodes]).filter((part) => {
        const range = document.createRange();
        range.selectNodeContents(part);
        return range.getClientRects().length > 1;
    }).map((part) => part.textContent)"""
    for view in ("Cases", "Profile", "Changes", "Specs", "Kernels", "Carried forward"):
        shown = go_to(page, view).locator(".name")
        assert shown.count() and shown.evaluate_all(broken) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_stored_history_and_a_carried_sku(show):
    for day in range(1, 13):
        past = records.record(f"day{day}", records.case(ms=10 + day / 100), day=day)
        iree_ci("history", "add", past, "--to", "history")
    gone = records.record("gone", records.case("gpu-only", ms=3.0), sku="mi300x", day=10)
    iree_ci("history", "add", gone, "--to", "history")
    head = records.record("head", records.case(ms=20.0), day=13)
    page = show(iree_ci("report", head, "--baseline", "history").out / "report.html")
    expect(page.locator(".history circle.base")).to_have_count(12)
    expect(page.locator(".history circle.regressed")).to_have_text("20 ms in this run")
    expect(page.locator(".samples circle.base")).to_have_count(12)  # the runs that judged it
    carried = go_to(page, "Carried forward")
    expect(carried).to_contain_text("3 days old")
    expect(carried.locator("td")).to_have_text(["s/gpu-only", "was pass", "3 ms", "why"])


def test_goldens_of_a_real_run(show):
    done = iree_ci("run", suite(RIGHT | {"goldens": {"dispatch_count": 1, "module_bytes": 100}}))
    goldens = show(done.out / "report.html").locator("section", has_text="Goldens")
    expect(goldens.locator("tbody tr")).to_have_text(
        ["pass dispatch_count111", re.compile(r"fail module_bytes[\d.]+ KiB100 B100 B")]
    )


def test_the_kernel_limit_keeps_the_spills_and_says_so(show):
    main = show(results_of(with_kernels(2500)), "#view=kernels").locator("main")
    expect(main).to_contain_text("The 2,000 of 2,500 kernels")
    expect(main.locator("tbody tr").first).to_contain_text("main_dispatch_77")
