"""iree-ci.toml, and --preset."""

import re
import shlex
from pathlib import Path

import click
import pytest

from ci_tools.cli.main import cli
from ci_tools.cli.settings_file import keys_of
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, WRONG, suite


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A repository, with the working directory below its root."""
    suite(RIGHT | {"id": "right"}, WRONG | {"id": "wrong"}, path="ci/suite.yaml", name="my")
    for name in (".git", "specs", "below"):
        Path(name).mkdir()
    monkeypatch.chdir("below")
    return tmp_path


def settings(text):
    return write("../iree-ci.toml", text)


def listed(*arguments):
    done = iree_ci("list", *arguments)
    assert done.code == 0, done.text
    return done.stdout.split()


def test_options_beat_the_preset_which_beats_the_top_level():
    settings("""
        suites = ["ci/suite.yaml"]
        keywords = "right"
        [preset.pr]
        k = "wrong"
    """)
    assert listed() == ["my/right"]
    assert listed("--preset", "pr") == ["my/wrong"]
    assert listed("--preset", "pr", "-k", "my") == ["my/right", "my/wrong"]
    assert listed("--preset", "pr", "--only", "my/right") == ["my/right"]
    assert listed("--no-settings") == listed("smoke", "-k", "smoke")


def test_results_record_what_was_resolved_and_the_repro_command_needs_no_file(root):
    file = settings("""
        suites = "ci/suite.yaml"
        compile-only = true
        no-spec = true
        [preset.pr]
        compile-only = false
        spec-dir = ["specs"]
        timeout = 99
        retries = 3
        min-effect = 3
        shards = 2
        keywords = "wrong"
    """)
    done = iree_ci("run", "--preset", "pr", "--retries", "0")
    run = done.results["run"]
    assert done.outcomes == {"my/wrong": "fail"}
    assert run["suites"] == [str(root / "ci/suite.yaml")]
    assert run["options"]["spec_dir"] == [str(root / "specs")]
    assert (run["options"]["timeout"], run["options"].get("retries", 0)) == (99, 0)
    assert (run["options"]["preset"], run["options"]["settings"]) == ("pr", str(file.resolve()))
    assert iree_ci(*shlex.split(done.case["repro"])[1:]).outcomes == {"my/wrong": "fail"}
    assert iree_ci("repro", done.out, "--out", "again").outcomes == {"my/wrong": "fail"}


def test_one_preset_serves_every_job_of_a_workflow(root):
    settings("""
        [preset.pr]
        suites = ["ci/suite.yaml"]
        sku = ["cpu", "mi300x"]
        runner = {mi300x = ["self-hosted", "big"]}
        keywords = "right"
        compile-flag = ["--iree-opt-level=O1"]
        retries = 1
        out = "results"
        [preset.compared]
        baseline = "results"
        min-effect = "2.5%"
    """)
    jobs = iree_ci("matrix", "--preset", "pr").json["include"]
    assert [job["sku"] for job in jobs] == ["cpu", "mi300x"]
    assert jobs[1]["runner"] == ["self-hosted", "big"]
    assert "give --sku" in iree_ci("run", "--preset", "pr").stderr
    assert iree_ci("bundle", "--preset", "pr", "--sku", "cpu", "--out", "a.bundle").code == 0
    assert iree_ci("run", "--preset", "pr", "--bundle", "a.bundle").code == 0
    run = iree_ci("report", root / "results", "--preset", "compared").results
    assert [case["id"] for case in run["cases"]] == ["my/right"]
    assert run["run"]["options"]["retries"] == 1
    assert run["baselines"][0]["source"] == str(root / "results")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nretrys = 1", r":2: retrys: no such setting. Did you mean 'retries'"),
        ("compile_only = true", r":1: compile_only: .*'compile-only'"),
        ("timeout = 1\n[preset.other]\ntimeout = -1", r":3: timeout: .*range"),
        ("[presets.pr]\ntimeout = 1", r":1: presets: .*'preset'"),
        ("[preset]\ntimeout = 1", r":2: timeout: put it below"),
        ("preset = 'pr'", r":1: preset: start each"),
        ("toolchain = 3.10", r"toolchain: write text in quotes"),
        ("offline = 'no'", r"offline: write true or false"),
        ("retries = true", r"retries: write a number"),
        ("retries = 1.5", r"retries: .*not a valid integer"),
        ("timeout = [1, 2]", r"timeout: this takes one value"),
        ("timeout = nan", r"timeout: .*finite"),
        ("shard = '5/4'", r"shard: .*like 2/4"),
        ("k = 'a'\nkeywords = 'b'", r":2: keywords: this is another name for k"),
        ("pins = 'a'\ndurations = 'absent'", r":2: durations: .*does not exist"),
        ("\nsku = cpu", r":2: not valid TOML"),
        ("format = 2", r"format: .*Upgrade"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, said):
    Path("../iree-ci.toml").write_text(text)
    done = iree_ci("list")
    assert done.code == 2
    assert "iree-ci.toml" in done.stderr and re.search(said, done.stderr), done.stderr


def test_baseline_none_beats_the_presets():
    settings('[preset.ci]\nbaseline = "absent"\nmin-effect = 5')
    done = iree_ci("run", suite(RIGHT), "--preset", "ci", "--baseline", "none")
    assert done.code == 0, done.text


def test_a_preset_that_is_not_there_is_an_error():
    assert "does not exist" in iree_ci("list", "--preset", "pr").stderr
    settings("[preset.nightly]")
    assert "Did you mean 'nightly'" in iree_ci("list", "--preset", "nighty").stderr


def test_every_option_of_run_is_a_key():
    for option in cli.get_command(click.Context(cli), "run").params:
        if option.expose_value and option.name not in ("preset", "no_settings"):
            settings(f"{keys_of(option)[0]} = 1979-05-27")
            assert re.search(r"write .*, and not datetime", iree_ci("list").stderr), option.name


def test_the_file_in_the_docs_is_valid():
    page = (Path(__file__).parents[2] / "docs/running.md").read_text()
    settings(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert listed("--preset", "pr") == ["my/right", "my/wrong"]


def test_an_option_before_a_subcommand_beats_the_file(root, monkeypatch):
    monkeypatch.delenv("IREE_CI_CACHE_DIR")
    settings('cache-dir = "shared"')
    for words in (["--json"], ["show", "--json"], ["--json", "show"]):
        assert iree_ci("cache", *words).json["path"] == str(root / "shared")
    assert iree_ci("cache", "--cache-dir", "own", "trim", "--max-size", "0").code == 0
    assert Path("own").exists() and not (root / "shared").exists()


def test_the_file_reaches_profile(monkeypatch):
    settings("""
        compile-flag = ["--iree-opt-level=O1"]
        timeout = 99
        [preset.pr]
        sku = ["cpu", "mi300x"]
    """)
    asked = []
    monkeypatch.setattr(
        "ci_tools.tuning.profile.profile", lambda _, request: asked.append(request.options)
    )
    iree_ci("profile", "--preset", "pr", "--sku", "mi300x", "matmul")
    iree_ci("profile", "--bundle", write("a.bundle", ""))
    assert [(options.sku, options.timeout, options.compile_flag) for options in asked] == [
        ("mi300x", 99, ("--iree-opt-level=O1",)),
        ("auto", 99, ()),
    ]


def test_a_mistake_in_the_file_is_no_bad_commit_to_git_bisect():
    done = iree_ci("bisect", "--git-run", "--preset", "absent")
    assert done.code == 128 and "does not exist" in done.stderr
