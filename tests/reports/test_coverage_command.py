"""`iree-ci coverage`, from files to Markdown and exit codes."""

import subprocess
from pathlib import Path

import msgspec
import pytest

from ci_tools.model.coverage import Flag, IndirectLoss, PatchFile, Totals, read_coverage
from ci_tools.reports.coverage.markdown import render_coverage
from ci_tools.util.errors import BadFileError
from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.rendered import HOSTILE, assert_inert

SAMPLE = Path(__file__).parents[1] / "data/formats/coverage-1.json"


def lcov(name, files):
    """Each file is a letter per line: Hit, Miss, Partial, or a dot for no code."""
    text = ""
    for path, states in files.items():
        text += f"TN:\nSF:{path}\n"
        for line, state in enumerate(states, 1):
            text += f"DA:{line},{int(state != 'M')}\n" * (state != ".")
            text += f"BRDA:{line},0,0,1\nBRDA:{line},0,1,0\n" * (state == "P")
        text += "end_of_record\n"
    return write(name, text).name


def adding(path, count, at=1):
    hunk = f"@@ -{at - 1},0 +{at},{count} @@\n" + "+x\n" * count
    return write("change.patch", f"--- a/{path}\n+++ b/{path}\n{hunk}").name


def measured(*arguments):
    return iree_ci("coverage", *arguments, "--json").json


def test_partial_lines_are_not_covered():
    head = lcov("head.info", {"src/a.cpp": "H" * 164 + "M" * 18 + "P" * 14 + "..." + "H" * 50})
    done = iree_ci("coverage", head, "--diff", adding("src/a.cpp", 199))
    assert done.code == 0
    assert "Patch coverage is **83.67%**, with **32 lines** of 196" in done.stdout
    assert "| `src/a.cpp` | 83.67% | 18 (L165-182) | 14 (L183-196) |" in done.stdout


def test_percentages_round_down():
    base = lcov("base.info", {"a.c": "H" * 20495 + "M" * (26252 - 20495)})
    head = lcov("head.info", {"a.c": "H" * 20570 + "M" * (26369 - 20570)})
    rows = [row.split() for row in iree_ci("coverage", head, "--base", base).stdout.splitlines()]
    assert ["-", "Coverage", "78.07%", "78.00%", "-0.07%"] in rows
    assert ["Lines", "26252", "26369", "+117"] in rows
    assert ["+", "Hits", "20495", "20570", "+75"] in rows


def test_two_runs_can_each_take_half_of_a_branch():
    for name, counts in (("one.info", (1, 0)), ("two.info", ("-", 3))):
        branches = "".join(f"BRDA:1,0,{i},{count}\n" for i, count in enumerate(counts))
        write(name, f"SF:a.c\nDA:1,1\n{branches}end_of_record\n")
    coverage = measured("one=one.info", "two=two.info")
    assert (coverage["project"]["hits"], coverage["project"]["branches"]) == (1, 1)
    assert [flag["project"]["partials"] for flag in coverage["flags"]] == [1, 1]


def test_a_carried_flag_follows_its_lines_and_never_covers_the_patch():
    write(
        "change.patch",
        "diff --git a/old.c b/new.c\nrename from old.c\nrename to new.c\n"
        "--- a/old.c\n+++ b/new.c\n@@ -1 +1,2 @@\n-x\n+y\n+z\n"
        "diff --git a/gone.c b/gone.c\n--- a/gone.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n",
    )
    arguments = (
        f"cpu={lcov('cpu.info', {'new.c': 'MMMH'})}",
        *("--base", f"cpu={lcov('base-cpu.info', {'old.c': 'MMH'})}"),
        *("--base", f"mfma={lcov('base-mfma.info', {'old.c': 'HHM', 'gone.c': 'H'})}"),
        *("--diff", "change.patch"),
    )
    coverage = measured(*arguments)
    assert (coverage["patch"]["hits"], coverage["patch"]["lines"]) == (0, 2)
    assert [coverage["project"][name] for name in ("files", "lines", "hits")] == [1, 4, 2]
    assert [flag["carried_forward"] for flag in coverage["flags"]] == [False, True]
    assert "carried forward" in iree_ci("coverage", *arguments).stdout


def test_a_base_without_a_flag_is_not_carried():
    coverage = measured(f"cpu={lcov('h', {'a.c': 'M'})}", "--base", lcov("b", {"a.c": "H"}))
    assert coverage["project"]["percent"] == 0


def test_losses_outside_the_patch_and_unmeasured_files_are_named():
    head, base = lcov("h", {"a.c": "HMP"}), lcov("b", {"a.c": "HHH"})
    coverage = measured(head, "--base", base, "--diff", adding("new.c", 2))
    assert coverage["indirect"] == [{"path": "a.c", "lines": [[2, 3]]}]
    assert coverage["unmeasured"] == ["new.c"]


@pytest.mark.parametrize("root", ["/home/runner/work/x/x/", "D:\\a\\x\\", "../../", "./"])
def test_the_build_machines_folder_is_found(root):
    head = lcov("h", {f"{root}src/a.c": "HM", f"{root}lib/src/a.c": "MM", "/usr/a.h": "H"})
    base = lcov("b", {"/elsewhere/lib/src/a.c": "HM", "/elsewhere/src/a.c": ""})
    coverage = measured(head, "--base", base, "--diff", adding("src/a.c", 2), "--ignore", "/usr/*")
    assert (coverage["patch"]["percent"], coverage["project"]["files"]) == (50, 2)
    assert [loss["path"] for loss in coverage["indirect"]] == ["lib/src/a.c"]


def test_a_namesake_is_not_taken_for_the_changed_file():
    head = lcov("h", {"/w/vendor/util.c": "HH", "/w/src/a.c": "H", "/w/src/b.c": "H"})
    assert measured(head, "--diff", adding("util.c", 2))["patch"]["lines"] == 0


def test_paths_that_do_not_meet_cannot_pass_a_threshold():
    arguments = (lcov("h", {"pkg/a.py": "HH"}), "--diff", adding("src/pkg/a.py", 2))
    done = iree_ci("coverage", *arguments, "--min-patch", "50")
    assert done.code == 1
    assert "--path-prefix" in done.stdout
    for prefix in ("=src", "pkg=src/pkg"):
        assert measured(*arguments, "--path-prefix", prefix)["patch"]["percent"] == 100


def test_cobertura_picks_the_source_folder_that_holds_the_file():
    write(
        "c.xml",
        """
        <?xml version="1.0" ?>
        <!DOCTYPE coverage SYSTEM "coverage-04.dtd">
        <coverage><sources><source>/w/tools</source><source>/w/src</source></sources>
        <packages><package><classes><class filename="pkg/a.py">
        <methods><method><lines><line number="1" hits="1"/></lines></method></methods>
        <lines><line number="1" hits="1"/><line number="2" hits="0"/>
        <line number="3" hits="4" branch="true" condition-coverage="50% (1/2)"/>
        <line number="4" hits="4" branch="true" condition-coverage="100% (2/2)"/>
        </lines></class></classes></package></packages></coverage>
        """,
    )
    (file,) = measured("c.xml", "--diff", adding("src/pkg/a.py", 4))["files"]
    assert file["patch"] == msgspec.to_builtins(Totals(1, 4, 2, 2, 1, 1, 50))


@pytest.mark.parametrize(
    ("option", "met", "missed"),
    [("--min-patch", "50%", "50.01"), ("--min-project", "75", "76"), ("--max-drop", "25", "24.9")],
)
def test_thresholds(option, met, missed):
    head, base = lcov("h", {"a.c": "HMHH"}), lcov("b", {"a.c": "HH"})
    arguments = ("coverage", head, "--base", base, "--diff", adding("a.c", 2), option)
    assert iree_ci(*arguments, met).code == 0
    done = iree_ci(*arguments, missed, "--out", "out")
    assert (done.code, "is not met" in done.stdout) == (1, True)
    assert render_coverage(read_coverage(done.out)) == done.stdout
    assert (done.out / "coverage.md").read_text() == done.stdout


@pytest.mark.parametrize("option", ["--min-patch=1", "--max-drop=1", "--min-project=nan"])
def test_a_threshold_that_could_not_fail_is_refused(option):
    assert iree_ci("coverage", lcov("h", {"a.c": "H"}), option).code == 2


def test_a_patch_with_no_code_passes():
    arguments = (lcov("h", {"a.c": "H"}), "--diff", adding("README.md", 1), "--min-patch", "90")
    assert iree_ci("coverage", *arguments).code == 0


def test_an_empty_diff_is_pointed_out():
    (warning,) = measured(lcov("h", {"a.c": "H"}), "--diff", write("empty.patch", ""))["warnings"]
    assert "changes no lines" in warning


def test_the_diff_may_be_piped():
    patch = Path(adding("a.c", 2)).read_bytes()
    command = (IREE_CI, "coverage", lcov("h", {"a.c": "HM"}), "--diff", "-")
    assert b"patch 50.00%" in subprocess.run(command, input=patch, capture_output=True).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    names = lcov("h", {"é b.c": "HM"}), adding("é b.c", 2)
    for path in map(Path, names):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert measured(names[0], "--diff", names[1])["patch"]["percent"] == 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "bad: holds no LCOV or Cobertura"),
        ("SF:a.c\nDA:1,1\n", "cut short"),
        ("SF:a.c\nDA:one,1\nend_of_record\n", "bad:2: 'DA:one,1' is not"),
        ("DA:1,1\n", "bad:1: DA comes before"),
        ("<coverage>\n<packages>", "bad:2: not whole XML"),
        ("<report/>", "does not start a Cobertura report"),
        ('<coverage><class filename="a"><line number="1"/>', "needs numbers"),
        ('<!DOCTYPE c [<!ENTITY a "aa">]><coverage>&a;</coverage>', "XML entity"),
        ('<!DOCTYPE c [<!ENTITY a SYSTEM "bad">]><coverage>&a;</coverage>', "XML entity"),
        ("<coverage>" + "<a>" * 1000, "nested more than"),
    ],
)
def test_bad_reports_are_refused(text, message):
    done = iree_ci("coverage", write("bad", text).name)
    assert (done.code, message in done.stderr) == (2, True), done.text


def test_format_1_opens_and_its_numbers_are_bounded():
    assert "patch 50.00%" in render_coverage(read_coverage(SAMPLE))
    forged = write("forged.json", '{"format": 1, "project": {"lines": -1}}')
    with pytest.raises(BadFileError, match="lines"):
        read_coverage(forged)


@pytest.mark.parametrize("most_bytes", [0, 100, 1500, 20_000, 10**7])
def test_a_hostile_file_stays_text_and_fits(most_bytes):
    names = HOSTILE * 40
    coverage = msgspec.structs.replace(
        read_coverage(SAMPLE),
        files=tuple(PatchFile(name, Totals(1, 1, misses=1), ((1, 1),)) for name in names),
        flags=tuple(Flag(name, Totals()) for name in names),
        indirect=tuple(IndirectLoss(name, ((1, 2),)) for name in names),
        unmeasured=names,
        warnings=HOSTILE,
    )
    text = render_coverage(coverage, most_bytes)
    assert len(text.encode()) <= most_bytes
    assert ("for length" in text) == (0 < most_bytes < 10**7)
    assert_inert(text)
