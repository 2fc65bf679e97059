"""Baselines, reproductions and toolchains from workflow runs."""

import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.toolchain.github_api.runs import parse_run_name
from ci_tools.util.errors import UsageError
from tests.github.samples import case, saved, write_suite
from tests.support.cli import iree_ci, write
from tests.support.github import WRITER, sha, zip_of
from tests.support.step import annotations_in
from tests.support.toolchains import build_tree, real_tool, unpacks_tar

OLD, BASE, TIP, HEAD, MERGE = map(sha, ("old", "base", "tip", "head", "merge"))
WHEELS = "linux_x86_64_release_packages"


def upload(github, commit, label, **run):
    """Results that are told from others by their label, which stands in for the release."""
    made = github.add_run(commit, **run)
    return made, github.add_artifact(
        made, "iree-ci-results", saved(case(), folder="up", release=label)
    )


def baseline_used(name="merge-base"):
    done = iree_ci("report", saved(case("new", "pass")), "--baseline", name, "--out", "merged")
    assert done.code == 0, done.text
    return done.results["baselines"][0]["runs"][0]["release"]


@pytest.fixture
def pull(github, set_event, monkeypatch):
    """Main has moved on to TIP since the test merge was made on BASE."""
    github.parents = {OLD: [], BASE: [OLD], TIP: [BASE], HEAD: [OLD], MERGE: [BASE, HEAD]}
    github.branches["main"] = TIP
    github.page_size = 2
    set_event(pull_request=github.add_pull(5, HEAD, base=OLD))
    monkeypatch.setenv("GITHUB_SHA", MERGE)


def test_the_baseline_is_the_merge_bases_own_push(github, pull):
    upload(github, OLD, "old")
    upload(github, BASE, "base", conclusion="failure")
    upload(github, BASE, "a fork's main", source="eve/kernels")
    upload(github, BASE, "a pull request", event="pull_request")
    upload(github, BASE, "cancelled", conclusion="cancelled")
    github.add_run(BASE)
    upload(github, TIP, "tip")
    assert baseline_used() == "base"
    assert baseline_used("latest:main") == "tip"
    assert baseline_used(f"commit:{OLD[:9]}") == "old"


def test_an_expired_baseline_gives_way_to_an_ancestor(github, pull):
    upload(github, OLD, "old")
    upload(github, BASE, "base")[1]["expired"] = True
    assert baseline_used() == "old"


@pytest.mark.parametrize("variable", [True, False])
def test_the_baseline_is_of_this_workflow(github, pull, monkeypatch, variable):
    ours, nightly = ({"path": f".github/workflows/{name}.yml"} for name in ("iree", "nightly"))
    upload(github, BASE, "ours", event="merge_group", **ours)
    upload(github, BASE, "a nightly", **nightly)
    if variable:
        monkeypatch.setenv("GITHUB_WORKFLOW_REF", f"team/kernels/{ours['path']}@refs/pull/5/merge")
    else:
        monkeypatch.setenv("GITHUB_RUN_ID", str(github.add_run(HEAD, "pull_request", **ours)["id"]))
    assert baseline_used() == "ours"
    assert baseline_used("merge-base@nightly.yml") == "a nightly"


def test_a_vain_search_of_a_busy_repository_takes_few_requests(github, pull):
    github.page_size = 100
    line = [OLD, *(sha(str(number)) for number in range(30))]
    github.parents |= {commit: [parent] for commit, parent in pairwise(line)}
    for commit in [BASE, *github.parents] * 4:
        github.add_run(commit)
    done = iree_ci("report", saved(case("new", "pass")), "--baseline", "merge-base", "--out", "m")
    assert "there is no baseline" in done.text
    assert len(github.requests) <= 8


def test_a_failed_lookup_does_not_stop_the_tests(github, pull):
    upload(github, BASE, "base")
    github.limit_rate(3000, primary=True)
    done = iree_ci("run", write_suite(), "--baseline", "merge-base")
    assert (done.code, done.case["outcome"]) == (0, "pass")
    assert "could not be fetched: GitHub's rate limit" in done.results["notices"][0]
    assert iree_ci("run", write_suite(), "--baseline", f"commit:{BASE}").code == 4


def test_only_a_merge_base_may_have_no_results(github, pull, step):
    done = iree_ci("run", write_suite(), "--baseline", "merge-base")
    assert done.code == 0
    assert "nothing was compared" in annotations_in(done.text, "warning")[0].message
    run, artifact = upload(github, OLD, "old")
    artifact["expired"] = True
    done = iree_ci("run", write_suite(), "--baseline", run["html_url"])
    assert (done.code, "expired" in done.text) == (4, True)


def test_at_a_desk_git_knows_the_merge_base_and_the_repository(github, monkeypatch):
    script = f"""git init -q; git remote add origin {github.url}/team/kernels.git
        c() {{ git -c user.name=a -c user.email=a@b commit -q --allow-empty -m "$1"; }}
        c base; git update-ref refs/remotes/origin/main HEAD; git rev-parse HEAD; c mine"""
    upload(github, subprocess.check_output(["bash", "-ec", script], text=True).strip(), "base")
    monkeypatch.delenv("GITHUB_REPOSITORY")
    assert baseline_used() == "base"


def test_a_damaged_download_is_retried_with_new_links_and_refused(github):
    run, artifact = upload(github, OLD, "old")
    github.blobs[artifact["id"]] += b"x"
    done = iree_ci("report", f"run:{run['id']}", "--out", "merged")
    assert (done.code, len(github.storage_requests)) == (4, 4)
    assert "SHA-256" in done.text
    assert "hush" not in done.text


def test_a_link_to_another_host_gets_no_request(github):
    done = iree_ci("repro", f"{github.storage_url}/team/kernels/actions/runs/1")
    assert (done.code, github.storage_requests) == (2, [])
    assert "GITHUB_SERVER_URL" in done.text


def test_one_command_goes_from_a_run_to_its_failure(github):
    failed = iree_ci("run", write_suite("checkout", "arith.mulf"), "--out", "red")
    run = github.add_run(HEAD, "pull_request")
    github.add_artifact(run, "iree-ci-results-a", saved(case(outcome="pass")))
    github.add_artifact(run, "iree-ci-results-b", failed.out)
    reason = failed.case["reason"]
    shutil.rmtree("checkout")
    shutil.rmtree("red")
    done = iree_ci("repro", f"{run['html_url']}/job/9?pr=5#step:4:1", "--out", "again")
    assert (done.code, done.case["reason"]) == (1, reason)
    assert WRITER not in done.text + (done.out / "results.json").read_text()

    run["head_repository"]["full_name"] = "eve/kernels"
    refused = iree_ci("repro", run["html_url"], "--out", "fork")
    assert (refused.code, refused.out.exists()) == (2, False)
    assert iree_ci("repro", run["html_url"], "--trust").code == 1


def wheels(version):
    """Small ones for another Python, whose tools start the real ones."""
    made = {}
    for part, folder, tools in (
        ("compiler", "iree/compiler/_mlir_libs", ["iree-compile"]),
        ("runtime", "iree/_runtime_libs", ["iree-run-module", "iree-dump-module"]),
    ):
        name = f"iree_base_{part}-{version}"
        files = {
            f"{name}.dist-info/METADATA": f"Name: iree-base-{part}\nVersion: {version}\n",
            f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
            f"{name}.dist-info/RECORD": "",
            **{f"{folder}/{tool}": f'#!/bin/sh\nexec "{real_tool(tool)}" "$@"\n' for tool in tools},
        }
        tag = "cp310-cp310" if "dev" in version else "py3-none"
        platform = "linux_x86_64" if "dev" in version else "any"
        made[f"{name}-{tag}-{platform}.whl"] = zip_of(files, mode=0o100755)
    return made


@pytest.mark.slow
def test_a_toolchain_comes_from_a_commits_run(github, own_cache):
    github.repository, github.page_size = "iree-org/iree", 2
    github.parents[BASE] = []
    run = github.add_run(BASE, conclusion="failure")
    for name in "abc":
        github.add_artifact(run, name, {})
    github.add_artifact(run, WHEELS, wheels(f"3.15.0.dev0+{BASE}"))
    github.add_artifact(github.add_run(BASE, "pull_request"), WHEELS, b"of a merge")
    github.add_artifact(github.add_run(BASE, source="eve/iree"), WHEELS, b"of a fork")
    for name in (BASE, f"commit:{BASE[:8]}", f"run:{run['id']}", run["html_url"], "latest:main"):
        done = iree_ci("run", write_suite(), "--toolchain", name)
        assert done.code == 0, done.text
        assert done.results["run"]["toolchain"]["origin"] == run["html_url"]
    assert len(github.storage_requests) == 1
    github.requests.clear()
    assert iree_ci("run", write_suite(), "--toolchain", "latest:main", "--offline").code == 0
    assert iree_ci("run", write_suite(), "--toolchain", "run:5", "--offline").code == 4
    assert not github.requests
    assert "has no artifact" in iree_ci("run", write_suite(), "--toolchain", OLD).text


@unpacks_tar
def test_a_toolchain_comes_packed_from_a_run_of_our_own(github):
    tree = build_tree("build")
    (tree / "tools/source").symlink_to("/a/link/into/the/sources")
    for tool in list((tree / "tools").glob("iree-*")):
        tool.unlink()
        write(tool, f'#!/bin/sh\nexec "{real_tool(tool.name)}" "$@"\n').chmod(0o755)
    packed = Path(shutil.make_archive("tree", "gztar", ".", "build")).absolute()
    run = github.add_run(HEAD)
    github.add_artifact(run, "compiler", packed)
    done = iree_ci("run", write_suite(), "--toolchain", f"run:{run['id']}#compiler")
    assert done.code == 0, done.text
    assert done.results["run"]["toolchain"]["origin"] == f"{run['html_url']}#compiler"
    assert iree_ci("run", write_suite(), "--toolchain", packed.name).code == 0
    packed.write_bytes(packed.read_bytes()[:-60])
    assert "not a whole tar file" in iree_ci("run", write_suite(), "--toolchain", packed).text


@pytest.mark.slow
def test_a_toolchain_comes_from_the_nightlies(server, own_cache, monkeypatch):
    files = wheels("3.9.0rc20250102") | wheels("3.10.0rc20250105")
    files["iree_base_compiler-3.10.0rc20250106-py3-none-any.whl"] = b"with no runtime"
    page = "".join(
        f"<a href={server.add(f'/{name}', files[name])}>{name}</a>" for name in files
    ).encode()
    server.files["/links"] = page
    server.faults += [
        lambda request: request.serve(
            headers={"Content-Type": "text/html"} if request.path == "/links" else {}
        )
    ] * 20
    monkeypatch.setenv("IREE_CI_NIGHTLIES_URL", f"{server.url}/links")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    done = iree_ci("run", write_suite(), "--toolchain", "nightly")
    assert done.code == 0, done.text
    assert done.results["run"]["toolchain"]["origin"] == "3.10.0rc20250105"
    assert iree_ci("run", write_suite(), "--toolchain", "nightly:2025-01-05").code == 0
    assert (
        "3.9.0rc20250102" in iree_ci("run", write_suite(), "--toolchain", "nightly:20250104").text
    )


def test_an_environment_is_found_from_its_bin_folder():
    site = Path("my venv/lib/python3.12/site-packages")
    site.mkdir(parents=True)
    Path("my venv/bin").mkdir()
    Path("my venv/pyvenv.cfg").touch()
    assert "without IREE" in iree_ci("run", write_suite(), "--toolchain", "my venv").text
    (site / "iree").symlink_to(real_tool("iree-run-module").parents[1])
    assert iree_ci("run", write_suite(), "--toolchain", "my venv/bin").code == 0
    assert "is a file" in iree_ci("run", write_suite(), "--toolchain", "my venv/pyvenv.cfg").text


@given(
    st.lists(st.sampled_from(["run:", "commit:", "http://", "a", "/", "..", "@", "#", "1", "["]))
)
def test_no_name_can_steer_a_request_out_of_its_repository(pieces):
    try:
        name = parse_run_name("".join(pieces))
    except UsageError:
        return
    if name:
        assert ".." not in (name.repository or "").split("/")
        assert name.kind != "run" or name.value.isdecimal()
