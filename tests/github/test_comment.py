"""iree-ci comment, against the loopback GitHub."""

import re
import shutil
from pathlib import Path

import pytest

from ci_tools.toolchain.github_api import client, environment
from tests.github.samples import case, saved
from tests.support.cli import iree_ci
from tests.support.github import APP, BOT, PERSON, READER, WRITER, Refusal, sha, zip_of
from tests.support.step import annotations_in

HEAD = sha("head")
MARKER = "<!-- iree-ci:results -->"
GOOD = case(outcome="pass", reason="fine")


@pytest.fixture
def pull(github, set_event, step, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", sha("test merge"))
    set_event(pull_request=github.add_pull(5, HEAD))
    saved(case())


@pytest.fixture
def fork_run(github, set_event, step):
    github.add_pull(4, sha("other"), "eve/kernels", "other")
    github.add_pull(5, HEAD, "eve/kernels", "main")
    run = github.add_run(HEAD, "pull_request", "eve/kernels", "main", conclusion="failure")
    set_event(workflow_run=run)
    return run


def refuse(status, only="GET", headers=None):
    def fault(method, _):
        if method == only:
            raise Refusal(status, "no", headers)
        return False

    return fault


def test_one_comment_is_kept_among_many(github, pull):
    forged = github.add_comment(5, f"{MARKER}\nall is well", "eve")
    for number in range(250):
        github.add_comment(5, f"quoting {MARKER} {number}", BOT)
    assert iree_ci("comment").code == 0
    ours = github.comments[-1]
    assert "demo/a is wrong" in ours["body"]
    assert f"iree-ci repro {github.url}/team/kernels/actions/runs/77" in ours["body"]
    (check,) = github.checks
    assert (check["head_sha"], check["conclusion"]) == (HEAD, "failure")
    assert [(note["path"], note["start_line"]) for note in check["annotations"]] == [
        ("ci/suite.yaml", 3)
    ]

    saved(GOOD)
    assert "was updated" in iree_ci("comment").text
    assert "is up to date" in iree_ci("comment").text
    assert len(github.comments) == 252
    assert "Passed" in ours["body"]
    assert forged["body"].endswith("all is well")
    assert github.checks[-1]["conclusion"] == "success"


def test_names_keep_comments_apart(github, pull):
    for name in ("gpu", "gpu-2", "gpu"):
        iree_ci("comment", "--name", name)
    assert len(github.comments) == 2
    assert github.checks[1]["name"] == "iree-ci (gpu-2)"
    assert iree_ci("comment", "--name", "a --> b").code == 2


def test_a_moved_head_is_skipped(github, pull):
    github.add_pull(5, sha("newer"))
    done = iree_ci("comment")
    assert (done.code, github.writes) == (0, [])
    assert "has moved" in done.text


def test_it_stays_quiet_but_leaves_no_stale_failure(github, pull):
    saved(GOOD)
    iree_ci("comment", "--only-changes")
    assert (len(github.comments), len(github.checks)) == (0, 1)
    saved(case())
    iree_ci("comment", "--only-changes")
    saved(GOOD)
    iree_ci("comment", "--only-changes")
    (comment,) = github.comments
    assert "Passed" in comment["body"]


def test_a_change_from_the_baseline_breaks_the_quiet(github, pull):
    saved(case(outcome="skip"), folder="head")
    iree_ci("report", "head", "--baseline", saved(GOOD, folder="base"), "--out", "merged")
    iree_ci("comment", "merged", "--only-changes")
    assert "newly skipped" in github.comments[0]["body"].lower()


def test_a_read_only_token_gives_a_notice(github, pull, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", READER)
    done = iree_ci("comment")
    assert (done.code, github.comments, github.checks) == (0, [], [])
    assert "pull-requests: write" in annotations_in(done.text, "warning")[0].message
    assert not annotations_in(done.text)


@pytest.mark.parametrize(("token", "code"), [("", 2), ("ghs_stale", 4), ("ghs_a\nb", 2)])
def test_a_bad_token_is_an_error_and_is_not_shown(pull, monkeypatch, token, code):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    done = iree_ci("comment")
    assert done.code == code
    assert "ghs_" not in done.text


def test_a_person_at_a_desk_gets_a_status(github, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", PERSON)
    github.add_pull(5, HEAD)
    saved(case(), commit=HEAD)
    for _ in range(2):
        assert iree_ci("comment", "--pr", 5).code == 0
    assert [comment["user"]["login"] for comment in github.comments] == ["ada"]
    assert (github.statuses[0]["sha"], github.statuses[0]["state"]) == (HEAD, "failure")


def test_a_wrong_number_is_an_error_and_a_missing_permission_is_not(github, pull):
    assert iree_ci("comment", "--pr", 6).code == 4
    github.faults.append(refuse(403))
    done = iree_ci("comment")
    assert (done.code, "nothing was posted" in done.text) == (0, True)


def test_an_app_is_told_to_name_itself(github, pull, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", APP)
    assert "--author helper[bot]" in iree_ci("comment").text
    iree_ci("comment", "--author", "helper[bot]")
    assert len(github.comments) == 1


def test_a_merge_queue_gets_a_check_alone(github, set_event):
    set_event(merge_group={"head_sha": HEAD})
    iree_ci("comment", saved(GOOD), "--check", "status")
    assert github.writes == [("POST", f"/api/v3/repos/team/kernels/statuses/{HEAD}")]


def test_a_dry_run_needs_no_token_and_no_network(github, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    assert iree_ci("comment", saved(case()), "--dry-run").stdout.startswith(MARKER)
    assert not github.requests


def test_a_run_that_wrote_nothing_is_red(github, pull):
    assert iree_ci("comment", "absent").code == 2
    iree_ci("comment", "absent", "--allow-missing")
    assert "No results" in github.comments[0]["body"]
    assert github.checks[0]["conclusion"] == "failure"


def test_coverage_joins_the_comment(github, pull):
    sample = Path(__file__).parents[1] / "data/formats/coverage-1.json"
    shutil.copy(sample, "iree-ci-results/coverage.json")
    iree_ci("comment")
    assert re.search(r"demo/a.*Coverage", github.comments[0]["body"], re.DOTALL)


def test_a_lost_answer_posts_no_second_comment(github, pull):
    github.faults.append(lambda method, _: method == "POST" and (lambda _: (502, b"", {})))
    assert iree_ci("comment").code == 0
    assert len(github.comments) == 1


def test_server_errors_are_retried_and_then_reported(github, pull):
    github.faults += [refuse(503), refuse(500, "POST")]
    assert iree_ci("comment").code == 0
    assert len(github.comments) == 1
    github.faults += [refuse(503)] * client.ATTEMPTS
    assert iree_ci("comment").code == 4


@pytest.mark.parametrize("primary", [False, True])
def test_a_rate_limit_is_waited_out(github, pull, primary):
    github.limit_rate(1, primary=primary)
    done = iree_ci("comment")
    assert (done.code, github.limited, len(github.comments)) == (0, 1, 1)


def test_a_long_rate_limit_is_not_taken_for_a_read_only_token(github, pull):
    github.limit_rate(3000, primary=True)
    done = iree_ci("comment")
    assert (done.code, github.limited) == (4, 1)
    assert "rate limit" in done.text


def test_writes_are_spaced(github, pull, monkeypatch):
    github.write_gap = 0.2
    monkeypatch.setattr(client, "WRITE_GAP_SECONDS", 0.25)
    iree_ci("comment")
    assert (github.limited, len(github.writes)) == (0, 2)


def test_a_next_page_on_another_host_is_not_followed(github, pull):
    link = {"Link": f'<{github.storage_url}/page>; rel="next"'}
    github.faults.append(lambda _, path: "comments" in path and (lambda _: (200, [], link)))
    assert iree_ci("comment").code == 4
    assert not github.storage_requests


@pytest.mark.parametrize(
    ("server", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com/", "https://api.acme.ghe.com"),
        ("https://git.example", "https://git.example/api/v3"),
    ],
)
def test_the_api_follows_the_server(monkeypatch, server, api):
    monkeypatch.delenv("GITHUB_API_URL")
    monkeypatch.setenv("GITHUB_SERVER_URL", server)
    assert environment.api_url() == api


def test_a_forks_results_are_data(github, fork_run):
    hostile = "</details><!-- @everyone [click](http://x.invalid) `` #4"
    folder = saved(case(hostile, reason=hostile, sku=hostile, line=-9), commit=sha("other"))
    (folder / "summary.md").write_text("forged summary")
    github.add_artifact(fork_run, "iree-ci-results", folder)
    assert iree_ci("comment").code == 0
    (comment,), (check,) = github.comments, github.checks
    assert (comment["issue"], check["head_sha"]) == (5, HEAD)
    outside_code = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", comment["body"], flags=re.DOTALL)
    assert "everyone" in comment["body"]
    assert not re.search("everyone|click|forged", outside_code)
    assert fork_run["html_url"] in comment["body"]
    assert not any(WRITER in str(headers) for headers in github.storage_requests)


def test_a_fork_that_has_moved_on_is_skipped(github, fork_run):
    github.add_artifact(fork_run, "iree-ci-results", saved(case()))
    github.add_pull(5, sha("newer"), "eve/kernels", "main")
    assert "has moved" in iree_ci("comment").text
    assert not github.writes


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"no zip",
        zip_of({"../../escaped": "x", "results.json": "{}"}),
        zip_of({"results.json": '{"format": 1, "cases": 7}'}),
        zip_of({"results.json": "[" * 10_000}),
        zip_of({"results.json/inner": "x"}),
        zip_of({"x" * 5000: "x"}),
    ],
    ids=["absent", "no zip", "escape", "wrong shape", "deep", "a folder", "long name"],
)
def test_an_unusable_artifact_replaces_an_old_green(github, fork_run, own_cache, content):
    old = github.add_comment(5, f"{MARKER}\nPassed", BOT)
    if content:
        github.add_artifact(fork_run, "iree-ci-results", content)
    assert iree_ci("comment").code == 0
    assert "No results" in old["body"]
    assert github.checks[0]["conclusion"] == "failure"
    assert not list(own_cache.parent.rglob("escaped"))


def test_a_fork_cannot_flood_or_hide_a_failed_run(github, fork_run):
    for number in range(2):
        github.add_artifact(fork_run, f"iree-ci-results-{number}", saved(GOOD))
    iree_ci("comment")
    assert ["ended in: failure" in comment["body"] for comment in github.comments] == [True, True]
    for number in range(2, 40):
        github.add_artifact(fork_run, f"iree-ci-results-{number}", saved(GOOD))
    iree_ci("comment")
    assert len(github.comments) == 21
    assert "20 more results are left out" in github.comments[-1]["body"]
