"""report.html, in a real browser, on the results of real runs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from ci_tools.model.changes import Upgrade
from ci_tools.model.diagnosis import FuzzCause, FuzzRun
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import Sample, Timing
from ci_tools.model.results_file import read_results
from ci_tools.regression.slowdown import paired
from ci_tools.reports.html import page as data
from ci_tools.reports.html.page import render_html
from ci_tools.reports.summary import render_summary
from tests.reports.real_runs import LAYERS, make_history, make_runs, make_upgrade
from tests.support import faults
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, RIGHT, suite
from tests.support.rendered import HOSTILE, assert_inert
from tests.support.sample_results import hostile

pytestmark = pytest.mark.slow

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


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def runs(shared_folder, monkeypatch):
    """The folder of the real runs, which the first test makes, in its clean environment."""
    if not (shared_folder / "merged").exists():
        with monkeypatch.context() as patch:
            patch.chdir(shared_folder)
            make_runs()
    return shared_folder


@pytest.fixture
def show(page):
    """Open results or a folder. Any script error, refusal or second request fails the test."""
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
            report = Path()
        page.goto("about:blank")
        page.goto((report / "report.html").absolute().as_uri() + address)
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


def detail_of(page, name, sku="cpu"):
    page.evaluate("hash => { location.hash = hash }", f"#sku={sku}&case=demo/{name}")
    expect(page.locator("button.case")).to_have_text([f"demo/{name}"])
    return page.locator(".detail")


def one_case(folder, name, **fields):
    """Return a real run's results with one case alone, changed as no small run could."""
    results = read_results(folder)
    (case,) = (case for case in results.cases if case.id == f"demo/{name}")
    return replace(results, cases=(replace(case, **fields),))


def test_the_page_says_all_that_the_summary_says(show, runs):
    page = show(runs / "head")
    top = (runs / "head/summary.md").read_text().partition("\n### ")[0].replace("`", "")
    text = page.locator("body").text_content().replace("`", "")
    titles = re.findall(r"❌ (?:\*\*)?([^*<\n]+ in \d+ cases?[^:*<\n]*)", top)
    assert page.locator(".entry summary span").all_text_contents() == titles and len(titles) == 7
    assert "An error from the compiler in 1 case, as on the base" in titles
    said = re.findall(r"\*\*(.+?)\*\*|(iree-ci .+)|\n((?:Why|Likely cause|Judged by): .+)", top)
    assert [line for line in map("".join, said) if line.strip() not in text] == []
    for part in ("Likely cause: narrow.mlir", "Nearest to failing: demo/net", "Give inputs and"):
        assert part in top and part in text
    # A cause that is folded away, and its row, lead with what the tool said and not with a file.
    error = "use of undeclared SSA value name"
    expect(page.locator(".entry:not([open]) .gist", has_text=error)).to_be_visible()
    assert f": <code>{error}</code></summary>" in top
    expect(page.locator(".note", has_text=f"from the compiler: {error}")).to_have_count(1)
    page.get_by_label("Cause").select_option(label="Wrong results in 3 cases")
    assert sorted(names(page)) == ["demo/block", "demo/scalar", "demo/v2"]


def test_search_finds_what_the_reports_call_a_failure(show, runs):
    page = show(runs / "head")
    found = {
        "wrong results -v2 -nan": ["block", "narrow", "scalar"],
        "NaN in the results": ["nan"],
        "compiler": ["broken"],
        "xfail": ["known"],
        "fail known": [],
        "pass numpy": ["net"],
    }
    for words, cases in found.items():
        page.get_by_label("Filter").fill(words)
        assert sorted(names(page)) == [f"demo/{name}" for name in cases]
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("14 cases")
    page.get_by_label("Label").select_option("regressed")
    assert names(page) == ["demo/split"]  # as the header counts, without a wrong result's figures
    page.get_by_label("Label").select_option("as on the base")
    assert names(page) == ["demo/broken"]
    expect(page.locator(".chip", has_text=re.compile("^fail"))).to_have_text("fail 1")


def test_a_wrong_result_is_drawn_where_it_is_with_only_figures_that_mean_something(show, runs):
    page = show(runs / "head")
    block = detail_of(page, "block")
    tips = block.locator(".heat-map title").all_text_contents()
    assert tips[0] == "[256, 0, 6] to [271, 7, 6]: 100% wrong" and len(tips) == 8
    assert "[256, 0, :]" in block.locator(".tensor text").all_text_contents()
    assert block.locator(".tensor .frame").bounding_box()["width"] > 200
    expect(block).to_contain_text("the suite's expected values; the error is 5,000 times")
    expect(block).to_contain_text("On the base: pass")
    assert (runs / "head" / block.locator("a[href$=npy]").get_attribute("href")).is_file()
    expect(detail_of(page, "scalar").locator(".tensor")).to_have_count(0)
    assert not re.search("(?i)(mean|largest)[a-z ]* error", detail_of(page, "nan").inner_text())
    expect(detail_of(page, "v2")).to_contain_text("beyond its limit of 35")
    expect(detail_of(page, "stale")).to_contain_text("expected to fail atcompare")
    expect(detail_of(page, "golden").locator("tbody tr")).to_have_text(
        ["pass dispatch_count111", re.compile(r"fail module_bytes[\d.]+ KiB100 B100 B")]
    )
    split = detail_of(page, "split")
    expect(split).to_contain_text(re.compile("unknown1 call, not timed1 \u00d7 .*gained negf"))
    expect(split).to_contain_text("the base's are missing")
    variants = go_to(page, "Variants").locator("tbody tr").all_inner_texts()
    assert [row.split()[:2] for row in variants] == [["1", "pass"], ["2", "fail"]]


def test_a_sweep_gives_each_ratio_to_the_default(show, runs):
    main = show(runs / "sweep").locator("main")
    expect(main).to_contain_text(re.compile("times as fast as the default|default is the fastest"))
    expect(main.locator(".ratio")).to_have_count(4)
    expect(main).to_contain_text(re.compile(r"tile_config_default compiler's choice[\d.,]+1\.00"))
    expect(main).to_contain_text("_v8x16 (the binary of tile_config_32x32_8x1_simd_vector)")
    if "avx512f" in Path("/proc/cpuinfo").read_text():  # elsewhere the default has other tiles
        expect(main).to_contain_text("8x64_16x1_simd_vector_v8x16 the default's binary")


def test_a_command_is_copied_and_the_button_says_so_for_a_while(show, runs):
    page = show(runs / "head")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    block = page.locator(".command").first
    block.locator("button").click()
    expect(block.locator("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == block.locator("pre").inner_text()
    expect(block.locator("button")).to_have_text("Copy")


def test_merged_results_show_work_coverage_and_kernels_for_the_chosen_sku(show, runs):
    page = show(runs / "merged")
    expect(detail_of(page, "block")).to_contain_text(".npy, in the results of the run on cpu, st")
    work = detail_of(page, "net", "mi300x").locator("section", has_text="Where the time goes")
    expect(work.locator("tbody tr")).to_have_text([re.compile("matmul.*99"), re.compile("elem")])
    specs = go_to(page, "Specs").locator("section", has_text="mi300x: 2 cases")
    expect(specs).to_contain_text("99% of the estimated work, and nothing in 1 case")
    expect(specs.locator("tbody tr").first).to_have_text("demo/doublenone")
    go_to(page, "Cases")
    page.get_by_label("SKU").select_option("cpu")
    expect(go_to(page, "Kernels").locator("tbody tr")).to_have_count(0)
    page.get_by_label("SKU").select_option("mi300x")
    for _ in ("descending", "ascending"):
        page.get_by_role("button", name="VGPRs").click()
    page.reload()
    expect(page.locator("tbody tr").last).to_contain_text("matmul")
    expect(go_to(page, "Cases").get_by_role("status")).to_have_text("2 cases on mi300x")
    page.goto(page.url.partition("#")[0] + "#sku=cpu&case=demo/double")
    expect(page.locator("main")).to_contain_text("no case demo/double on cpu")
    page.get_by_role("link", name="See it on mi300x").click()
    expect(page.locator(".detail")).to_contain_text("compiled, not run")


@pytest.mark.parametrize("width", [360, 1280])
def test_nothing_is_off_the_screen_and_no_name_breaks_inside_a_word(show, runs, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    merged = read_results(runs / "merged")
    long = replace(merged.cases[0], id="fuzz/wrong-" + "FuseMultiUseElementwiseProducerPass" * 2)
    opened = "#view=cases&sku=cpu&case=demo/split&sku=mi300x&case=demo/net"
    show(replace(merged, cases=(*merged.cases, long)), opened)
    faults = """() => [...document.querySelectorAll("td, .name")].flatMap((node) => {
        const broken = [...node.matches(".name") ? node.childNodes : []].filter((part) => {
            const range = document.createRange();
            range.selectNodeContents(part);
            return range.getClientRects().length > 1;
        });
        return node.getBoundingClientRect().right > innerWidth ? [node] : broken;
    }).map((part) => part.textContent)"""
    for view in page.locator("nav a").all_inner_texts():
        go_to(page, view)
        assert page.evaluate(faults) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_many_cases_are_paged_and_searched_and_an_address_leads_back(show, runs, monkeypatch):
    monkeypatch.setattr(data, "DETAIL_BYTES", 500_000)
    results = read_results(runs / "head")
    copies = (replace(case, id=f"{case.id}{n}") for n in range(50) for case in results.cases)
    page = show(replace(results, cases=tuple(copies)))
    assert len(names(page)) == 100
    page.get_by_role("button", name="See all 150").click()
    expect(page.get_by_role("status")).to_have_text("150 of 700 cases")
    name = page.locator('[data-title="Case"]').nth(2)
    name.drag_to(name, source_position={"x": 12, "y": 15}, target_position={"x": 150, "y": 15})
    assert page.evaluate("getSelection().toString()") == names(page)[2]
    expect(page.locator(".detail")).to_have_count(0)
    page.get_by_role("button", name="Show more (50 left)").click()
    expect(page.locator(".case-row").nth(100)).to_be_focused()
    for place in (0, 60):
        page.locator("button.case").nth(place).click()
    show(Path(), "#" + page.url.partition("#")[2])
    expect(page.locator("button.case").nth(60)).to_be_in_viewport()
    expect(page.locator("button.case").nth(60)).to_have_attribute("aria-expanded", "true")
    page.get_by_label("Cause").select_option("")
    page.get_by_label("Filter").fill("timed49")
    page.locator("button.case").click()
    expect(page.locator(".opened")).to_contain_text("See results.json")


def test_hostile_text_stays_text(show):
    page = show(hostile())
    assert page.locator("button.case").all_text_contents() == list(HOSTILE)
    page.locator("button.case").evaluate_all("all => all.forEach((button) => button.click())")
    expect(page.locator(".detail")).to_have_count(len(HOSTILE))
    for view in page.locator("nav a").all_inner_texts():
        expect(go_to(page, view)).to_contain_text("EVIL<script>")
        assert page.locator("script, img").count() == 2
        links = page.locator("a").evaluate_all("all => all.map((link) => link.href)")
        assert all(link.startswith(Path.cwd().as_uri()) for link in links)
    assert page.evaluate("window.hacked") is None


def test_hostile_versions_and_causes_stay_text(show):
    results = hostile()
    bases = tuple(
        replace(it, upgrade=Upgrade(it.sku, "2", (it.sku, "2"))) for it in results.baselines
    )
    fuzz = FuzzRun(9, causes=tuple(FuzzCause(it[::2], 1, True, it) for it in HOSTILE))
    results = replace(results, baselines=bases, run=replace(results.run, fuzz=fuzz))
    page = show(results)
    expect(page.locator("h2")).to_contain_text("EVIL<script>")
    assert page.locator("script, img").count() == 2
    assert_inert(render_summary(results))


def test_the_printed_triage_puts_the_culprit_and_its_ir_on_the_page_of_the_run(show):
    write("net.mlir", (CASES / "strided_reader.mlir").read_text())
    case = {"id": "net", "source": "net.mlir", "inputs": ["3x2xf32=1 2 3 4 5 6", "2xf32=10"]}
    done = iree_ci("run", suite(case, RIGHT), "--out", "results")
    triage = shlex.split(re.search("iree-ci (triage .*)", done.stdout)[1])
    assert f"Page: {done.out}/report.html" in iree_ci(*triage, "--budget", 0).stdout

    guilty = "FuseMultiUseElementwiseProducerPass"
    assert guilty in iree_ci("comment", "results", "--dry-run").stdout
    page = show(done.out)
    expect(page.locator(".entry").first).to_contain_text(f"in {guilty}. The first layer")
    page.get_by_role("link", name="See the IR before and after, and the error").click()
    expect(page.locator(".detail h3").first).to_have_text(f"The culprit: {guilty}")
    fused = ":2 = linalg.generic"
    expect(page.get_by_label("Before")).not_to_contain_text(fused)
    expect(page.get_by_label("After")).to_contain_text(fused)
    expect(page.locator(".ir [data-kind=good]").first).to_contain_text(fused)
    expect(page.locator(".layers .regressed")).to_contain_text("undefined values")
    assert (done.out / page.get_by_role("link", name="issue.md").get_attribute("href")).is_file()

    suite(case | {"inputs": ["3x2xf32=7", "2xf32=10"]})
    before = (done.out / "results.json").read_bytes()
    assert "was not added to the results" in iree_ci(*triage, "--budget", 0).text
    assert (done.out / "results.json").read_bytes() == before


@pytest.mark.exhaustive
def test_a_triage_has_a_page_that_draws_the_error_and_holds_no_weights(show, monkeypatch):
    write("net.mlir", LAYERS)
    tools = faults.corrupting_toolchain("tools", "math.exp ", "math.exp ", "math.exp2 ")
    case = suite({"id": "net", "source": "net.mlir", "inputs": ["8x8xf32=0.5"]})
    triage = ("triage", case, "--toolchain", tools, "--budget", 0, "--out", "bug")
    assert iree_ci(*triage).code == 1
    page = show(Path("bug"))
    *right, later, wrong = page.locator(".layers circle").all_text_contents()
    errors = [float(re.search(r"error of (.*)|$", tip)[1] or 0) for tip in (*right, wrong, later)]
    assert "dispatch_1" in wrong and len(errors) == 3 and errors[0] < 1e-6 < 0.01 < min(errors[1:])
    expect(page.get_by_label("Reproducer")).to_contain_text("math.exp")
    assert "0x0000803E0000" not in Path("bug/report.html").read_text()

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    iree_ci(*triage)
    expect(show(Path("bug")).locator(".detail")).to_contain_text("The culprit: executable-targets")
    assert "math.exp" not in Path("bug/report.html").read_text()


def test_a_fuzz_run_has_an_entry_for_each_cause_and_names_those_that_are_known(show):
    fuzz = ("fuzz", "--sku", "cpu", "--seed=3", "--count=2", "--out", "found")
    iree_ci(*fuzz, "--known", write("known.yaml", "known: [{id: wrong-stream}]"))
    page = show(Path("found"))
    expect(page.locator("h1")).to_have_text("No new cause: 2 programs, 1 cause (0 new)")
    expect(page.locator(".entry")).to_have_text(
        "fuzz/wrong-stream was found in 1 of 2 programs: wrong values from stream (known)"
    )


def test_fuzz_causes_with_one_symptom_are_told_apart_while_they_are_folded(show):
    """Crashes all say `SIGSEGV`, and wrong values say nothing, so the culprit has to."""
    iree_ci("fuzz", "--sku", "cpu", "--seed=3", "--count=2", "--out", "found")
    found = read_results(Path("found"))
    (case,), (cause,) = found.cases, found.run.fuzz.causes
    passes = [f"Pass{number}" for number in range(4)]
    causes = (cause, *(replace(cause, id=f"fuzz/{name}", summary=name) for name in passes))
    results = replace(
        found,
        cases=tuple(replace(case, id=cause.id) for cause in causes),
        run=replace(found.run, fuzz=replace(found.run.fuzz, causes=causes)),
    )
    expect(show(results).locator(".gist")).to_have_text(["wrong values from stream", *passes])
    comment = render_summary(results).partition("\n### ")[0]
    assert re.findall("<code>(.*)</code></summary>", comment) == passes[2:]


def test_an_upgrade_is_one_table_in_the_terminal_the_comment_and_the_page(show):
    done = make_upgrade()
    comment, page = iree_ci("comment", done.out, "--dry-run").stdout, show(done.out)
    rows = page.locator(".case-row").all_inner_texts()
    expected = (
        r"pass → fail.*0% → [\d,]+x.*wrong results",
        r"pass → regressed.*1 → 2.*dispatch_\d.*calls 0 → 1",
    )
    for text in (done.stdout, comment, page.locator("main").inner_text()):
        assert "IREE 3.1.0 → 3." in text and "2 of 3 cases changed" in text
        assert re.findall(r"bisect \S+ --only (\S+) .*--good 3.1.0 --bad \S+(.*)", text) == [
            ("demo/root", ""),
            ("demo/split", " --metric dispatch_count"),
        ]
    table = [line for line in comment.splitlines() if line.startswith("| `demo/")]
    for shown in (rows, table):
        assert len(shown) == 3
        for row, pattern in zip(shown, expected, strict=False):
            assert re.search(pattern, " ".join(row.split()))


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_real_upgrade_shows_what_broke_and_what_was_fixed(show):
    cases = ("run", "miscompiles", "-k", "strided or gather")
    iree_ci(*cases, "--toolchain", "3.10.0", "--out", "old")
    page = show(iree_ci(*cases, "--baseline", "old").out)
    expect(page.locator(".case-row")).to_have_text(
        [re.compile("xpass → xfail.*0% → NaN.*2 → 1"), re.compile("fail → pass.*4,000x → 0%")]
    )
    expect(page.locator(".command pre")).to_contain_text("second-use --sku cpu --good 3.10.0 --bad")


def test_the_theme_follows_the_system_and_the_button_outlasts_a_reload(show, runs):
    page, white = show(replace(read_results(runs / "amd"), cases=())), "rgb(255, 255, 255)"
    expect(page.locator("h1")).to_contain_text("no cases")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", white)
    page.get_by_text("Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", white)


def test_spills_and_wrong_dispatches_come_first_and_a_limit_is_said(show, runs):
    kernel = one_case(runs / "amd", "net").cases[0].kernels[0]
    kernels = tuple(replace(kernel, name=f"k{n}", spills=int(n == 77)) for n in range(2500))
    checks = (DispatchCheck("fine", "right"), DispatchCheck("bad", "wrong", reason="[0] is 3"))
    page = show(one_case(runs / "amd", "net", kernels=kernels, dispatch_checks=checks))
    main = go_to(page, "Kernels")
    expect(main).to_contain_text("The 2,000 of 2,500 kernels")
    link = main.locator("a").nth(90)
    link.click()
    expect(page.locator("button.case")).to_be_focused()
    for title, first in (("2,500 kernels, 1 with spills", "k77"), ("1 of 2 distinct", "[0] is 3")):
        expect(
            main.locator("section", has_text=title).locator("td").first.locator("..")
        ).to_contain_text(first)
    page.go_back()
    expect(link).to_be_in_viewport()


def test_the_timing_chart_draws_the_pairs_and_labels_close_ticks_apart(show, runs):
    # The machine slows down, so that base's own median is not the paired estimate.
    pairs = [(10 + n % 2 * 10, (10 + n % 2 * 10) * (1.5 - n % 2 * 0.3)) for n in range(16)]
    change = paired([(Sample(a, a), Sample(b, b)) for a, b in pairs], 0.05)
    versus = replace(one_case(runs / "head", "timed").cases[0].versus, changes=(change,))
    detail = detail_of(show(one_case(runs / "head", "timed", versus=versus)), "timed")
    figures = [f"{change.base:.4g} ms", f"{change.head:.4g} ms"]
    expect(detail.locator(".samples .figure")).to_have_text(figures)
    expect(detail.locator(".samples .pair")).to_have_count(len(change.base_samples))
    expect(detail.locator(".pairs title").first).to_have_text("pair 1: +50.0%")
    steady = one_case(runs / "head", "timed", versus=None, timing=Timing((1904.01, 1904.3)))
    ticks = detail_of(show(steady), "timed").locator(".grid + text").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 2


@pytest.mark.exhaustive
def test_a_stored_history_and_a_carried_sku(show):
    make_history()
    page = show(Path("history-report"))
    go_to(page, "Changes").get_by_role("link").click()
    expect(page.locator(".history circle.base")).to_have_count(12)
    expect(page.locator(".history circle.regressed")).to_have_text("20 ms in this run")
    expect(page.locator(".samples circle.base")).to_have_count(12)  # the runs that judged it
    carried = go_to(page, "Carried forward")
    expect(carried).to_contain_text("3 days old")
    expect(carried.locator("td")).to_have_text(["s/gpu-only", "was pass", "3 ms", "why"])
