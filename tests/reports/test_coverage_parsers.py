"""The readers of diffs and reports, against git and against generated input."""

import contextlib
import difflib
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.reports.coverage.diff import parse_diff
from ci_tools.reports.coverage.readers import parse_cobertura, parse_lcov
from ci_tools.util.errors import BadFileError

# Source lines that look like the diff's own syntax.
LINES = st.lists(st.sampled_from(["a", "b", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "\f", "x\ry"]))
COUNTS = st.dictionaries(
    st.integers(1, 30), st.tuples(st.integers(0, 2), st.lists(st.booleans(), max_size=3))
)


@given(LINES, LINES, st.integers(0, 3))
def test_kept_and_added_lines_make_up_the_new_file(old, new, context):
    text = "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context, lineterm=""))
    changes = parse_diff(text + "\n", "p")
    assert len(changes) == (old != new)
    for change in changes:
        move = change.mover()
        kept = {move(number): line for number, line in enumerate(old, 1) if move(number)}
        assert sorted([*kept, *change.added]) == list(range(1, len(new) + 1))
        assert all(new[number - 1] == line for number, line in kept.items())


@pytest.mark.parametrize(
    "options", [[], ["--no-prefix"], ["--color=always"], ["-U0"], ["--stat", "-p", "--binary"]]
)
def test_what_git_writes(options):
    def git(*words):
        command = ("git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *words)
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    body = "".join(f"line {i}\n" for i in range(20))
    before = {"src/old.c": body, "same.c": "same\n", "gone.c": "gone\n", "d/a b.c": "1"}
    after = {'lib/é "q"\t.c': f"new\n{body}", "moved.c": "same\n", "d/a b.c": "1\n2", "bin": "\0"}
    git("init", "-q")
    for files in (before, after):
        git("rm", "-rq", "--ignore-unmatch", ".")
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        git("add", ".")
        git("commit", "-qm", "x")
    changes = parse_diff(git("diff", "-M", *options, "HEAD~"), "p")
    assert {(change.old, change.new): change.added for change in changes} == {
        ("src/old.c", 'lib/é "q"\t.c'): [1],
        ("same.c", "moved.c"): [],
        ("gone.c", None): [],
        ("d/a b.c", "d/a b.c"): [1, 2],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>Not Found</html>\n", "not a unified diff"),
        ("--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n", "p:3: this hunk"),
        ("--- a/f\n+++ b/f\n@@@ -1 -1 +1 @@@\n", "between two commits"),
        ("--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+a\n" * 2, "series of patches"),
    ],
)
def test_bad_diffs_are_refused(text, message):
    with pytest.raises(BadFileError, match=message):
        parse_diff(text, "p")


@given(COUNTS)
def test_both_formats_give_each_line_its_state(counts):
    lcov, xml, expected = "SF:f\n", '<coverage><class filename="f">', {}
    for line, (hits, branches) in counts.items():
        lcov += f"DA:{line},{hits},checksum\n"
        lcov += "".join(f"BRDA:{line},0,f(a,{i}),{taken:d}\n" for i, taken in enumerate(branches))
        conditions = f'condition-coverage="1% ({sum(branches)}/{len(branches)})"'
        xml += f'<line number="{line}" hits="{hits}" {conditions}/>'
        expected[line] = "miss" if not hits else "hit" if all(branches) else "partial"
    from_xml, _ = parse_cobertura(f"{xml}</class></coverage>", "r")
    for file in (parse_lcov(f"{lcov}end_of_record", "r")["f"], from_xml["f"]):
        assert {line: file.state(line) for line in file.ran} == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_lcov, "SF:f\nDA:1,1\nBRDA:1,0,0,-\nend_of_record\n"),
        (parse_cobertura, '<coverage><class filename="f"><line number="1" hits="1"/></class>'),
        (parse_diff, 'rename from a\nrename to "\\303"\n--- a\n+++ b\n@@ -1 +1 @@\n-a\n+b\n'),
    ],
)
@given(start=st.integers(0, 70), length=st.integers(0, 5), noise=st.text(max_size=4))
def test_damage_is_read_or_refused_by_name(parse, text, start, length, noise):
    with contextlib.suppress(BadFileError):
        assert parse(text[:start] + noise + text[start + length :], "r") is not None
