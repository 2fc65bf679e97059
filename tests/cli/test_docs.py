"""The commands, links and suite files that the docs and the help show."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from ci_tools.cli.main import cli
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, WRONG, suite

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")] + MANUAL
PAGES.append(ROOT / "benchmarks/README.md")
LONG_PAGES = ("tuning.md", "built-in-suites.md", "running.md")
# These are checked against the real options below, and their areas' tests run their like.
NOT_RUN = {
    "GitHub or a git remote": r"comment (?!.*--dry-run)|merge-base|github\.com|nightl|commit:|branch:",
    "the reader's model": r"init model|demo/net",
    "SDXL's files": r"run (sdxl|torch_|sharktank)",
    "an AMD GPU": r"(run|triage) (?!.*--compile-only).*mi300x|attention\.bundle|specs/profile_",
    "AMD's simulator": r"--simulate",
    "minutes of compiling": r"run (dispatch|onnx_)|--sweep|bisect|fuzz|--trusted-toolchain|punet-full|ci tune |dispatches punet",
    "the results of a command that is not run": r"accept (after|downloaded)|-k punet$|--spec specs/|model\.bundle",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_in(text):
    lines = (line.strip().removeprefix("bin/") for line in text.replace("\\\n", " ").splitlines())
    return [re.sub(r"\s+(#|>) .*", "", line) for line in lines if line.startswith("iree-ci ")]


def subcommands(command, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from subcommands(command.get_command(context, name), (*path, name))


COMMANDS = dict(subcommands(cli))


def assert_is_real(line):
    words = tuple(shlex.split(line)[1:])
    path = max((path for path in COMMANDS if path == words[: len(path)]), key=len)
    options = COMMANDS[path].params
    known = {name for option in options for name in (*option.opts, *option.secondary_opts)}
    used = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
    assert path and used <= known, line


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def desk():
    """The files that the docs' commands name."""
    iree_ci("run", suite(RIGHT, WRONG, path="ci/suite.yaml"))
    suite(WRONG | {"id": "case"}, path="my_suite.yaml", name="my")
    suite(RIGHT, path="ci/suite.yaml")
    suite(RIGHT)
    iree_ci("run", suite(RIGHT, path="passing.yaml"), "--out", "main-results")
    shutil.copytree("main-results", "artifacts/one")
    for name in ("head.info", "main.info", "cpu.info", "main-cpu.info", "lcov.info", "base.info"):
        write(name, "SF:a.c\nDA:1,1\nend_of_record\n")
    for name in ("mfma.xml", "main-mfma.xml"):
        write(
            name,
            '<coverage><class filename="a.c"><lines><line number="1" hits="1"/></lines></class></coverage>',
        )
    write("change.patch", "--- a/a.c\n+++ b/a.c\n@@ -0,0 +1 @@\n+x\n")


def commands_on(page):
    return [line for block in blocks(page, "sh") for line in commands_in(block)]


def runnable_on(page):
    if page.name == "tutorial.md":  # which needs PyTorch
        return []
    reasons = NOT_RUN.values()
    return [line for line in commands_on(page) if not any(re.search(why, line) for why in reasons)]


def test_every_command_on_a_page_is_real():
    sessions = [text.replace("$ ", "") for page in PAGES for text in blocks(page, "console")]
    lines = [line for page in PAGES for line in commands_on(page)] + commands_in("".join(sessions))
    assert lines
    for line in lines:
        assert_is_real(line)


@pytest.mark.network
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.exhaustive if page.name in LONG_PAGES else ())
        for page in filter(runnable_on, PAGES)
    ],
    ids=name_of,
)
@pytest.mark.usefixtures("desk")
def test_the_commands_on_a_page_work(page, request, monkeypatch):
    runnable = runnable_on(page)
    if any("torch_models" in line for line in runnable):
        for name in ("torch_models", "sharktank_models"):
            shutil.copytree(request.getfixturevalue("corpus") / name, name)
    for line in runnable:
        with monkeypatch.context() as own:
            if line.startswith("iree-ci cache"):  # leave the cache that other tests use alone
                own.setenv("IREE_CI_CACHE_DIR", "cache")
            done = iree_ci(*shlex.split(line)[1:])
        # The desk holds a failing case, and lacks the SKU that one command expects.
        shows_a_failure = re.search(
            r"(run|triage) my_suite|(repro|report) iree-ci-results|--expect-sku", line
        )
        assert done.code == (1 if shows_a_failure else 0), f"{line}\n{done.text}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.M)
    assert sorted(listed) == [name_of(page) for page in MANUAL]


def test_the_reference_lists_every_command():
    text = (ROOT / "docs/reference.md").read_text()
    assert [path for path in COMMANDS if len(path) == 1 and f"`{path[0]}`" not in text] == []


def test_the_paths_and_names_in_contributing_exist():
    text = (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`([\w.]+/[\w./-]*)[` ]", text)
    assert paths
    for path in paths:
        assert (ROOT / "ci_tools" / path).exists() or (ROOT / path).exists(), path
    for name, path in re.findall(r"`(\w+)` in `(\S+\.py)`", text):
        assert re.search(rf"^(class )?{name}\b", (ROOT / "ci_tools" / path).read_text(), re.M), name


def test_the_suites_in_the_docs_load():
    shown = [
        text for page in PAGES for text in blocks(page, "yaml") if re.search(r"^cases:", text, re.M)
    ]
    assert shown
    for text in shown:
        done = iree_ci("list", write("shown.yaml", text))
        assert done.code == 0, done.text


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_help_has_a_real_example(path):
    text = iree_ci(*path, "--help").stdout
    examples = commands_in(text.partition("Example")[2])
    assert examples
    for line in examples:
        assert_is_real(line)
