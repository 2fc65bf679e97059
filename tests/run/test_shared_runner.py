"""What goes wrong on a machine that many jobs share."""

import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from ci_tools.toolchain.cache import store as cache_module
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.files import key_of
from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.processes import is_alive, pids_in, wait_until
from tests.support.programs import DOUBLE, RIGHT, WRONG, spec_text, suite
from tests.support.toolchains import build_tree


def start(*arguments):
    return subprocess.Popen(
        [IREE_CI, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def journalled():
    path = Path("iree-ci-results/journal.jsonl")
    return len(path.read_text().splitlines()) - 1 if path.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["fetch", "spec", "compile", "run", "benchmark"])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name
)
def test_a_signal_loses_nothing_and_resume_does_the_rest(tmp_path, server, stage, number):
    def hanging(when, mark):
        hang = f'sleep 300 & echo $$ $! > "{tmp_path}/pids"; wait' if when == stage else ":"
        return f'case "$*" in {mark}) [ -e "{tmp_path}/go" ] || {{ {hang}; }} ;; esac\n'

    log = f'echo "$*" >> "{tmp_path}/calls"\nexec "$REAL" "$@"'
    compiling = hanging("spec", "*--compile-to*") + hanging("compile", "*spec.mlir*module.vmfb*")
    tools = build_tree(
        "tree",
        # A script is a new compiler, with nothing cached, so there is one only where it must hang.
        **({"iree_compile": compiling + log} if stage in ("spec", "compile") else {}),
        iree_run_module=hanging("run", "*--input=4xf32=@*") + log,
        iree_benchmark_module=hanging("benchmark", "*") + log,
    )
    if stage == "fetch":
        server.faults = [
            lambda request: (
                request.serve(cut_after=5),
                write(tmp_path / "pids", ""),
                server.closing.wait(),
            )
        ]
    write("spec.mlir", spec_text())
    second = {"source": "double.mlir", "spec": {"file": "spec.mlir"}, "benchmark": {"samples": 1}}
    second |= {"inputs": [f"4xf32=@{server.add('/x.bin', bytes(16))}"], "expect": ["4xf32"]}
    command = ("run", suite(RIGHT, second), "--toolchain", tools, "-j", 2)
    write("iree-ci-results/junit.xml", "an earlier run's green")

    job = start(*command)
    wait_until(lambda: Path("pids").exists() and journalled() == 1)
    job.send_signal(number)
    output = job.communicate(timeout=60)[0]
    wait_until(lambda: not any(map(is_alive, pids_in("pids"))))
    if number == signal.SIGKILL:
        assert not Path("iree-ci-results/junit.xml").exists()
    else:
        cases = json.loads(Path("iree-ci-results/results.json").read_text())["cases"]
        assert job.returncode == 130 and "Traceback" not in output
        assert [(case["outcome"], case["stage"]) for case in cases] == [
            ("pass", "compare"),
            ("error", stage),
        ]

    write("go", "")
    write("calls", "")
    resumed = iree_ci(*command, "--resume")
    assert resumed.outcomes == {"demo/c0": "pass", "demo/c1": "pass"}
    assert "1 2 3 4" not in Path("calls").read_text()


def test_resume_redoes_what_has_changed():
    path = suite(RIGHT)
    iree_ci("run", path)
    write("double.mlir", DOUBLE.replace("addf", "mulf"))
    assert iree_ci("run", path, "--resume").case["outcome"] == "fail"
    assert "other tools, options" in iree_ci("run", path, "--resume", "--compile-only").stderr


@pytest.mark.slow
def test_eight_jobs_on_one_cache_that_is_being_trimmed(own_cache, server):
    source = server.add("/double.mlir", DOUBLE)
    path = suite(
        RIGHT | {"source": source},
        {"source": source, "inputs": [{"random": "4xf32"}], "reference": "cpu"},
    )
    jobs = [start("run", path, "--out", f"out{index}") for index in range(8)]
    while any(job.poll() is None for job in jobs):
        assert iree_ci("cache", "trim", "--max-size", "0").code == 0
    for job in jobs:
        output = job.communicate()[0]
        assert job.returncode == 0 and "2 pass" in output, output
    assert iree_ci("cache", "verify").code == 0
    iree_ci("cache", "trim", "--max-size", "0")
    assert iree_ci("cache", "--json").json["bytes"] == 0 and not any(
        (own_cache / "v1/jobs").iterdir()
    )


def test_trimming_counts_and_removes_all_that_the_cache_holds(own_cache):
    with Cache(own_cache) as cache:
        cache.note("fact", 12345)
        cache.ensure("generated", "key", lambda folder: (folder / "data").write_text("x"))
    for name in ("partial/cut", "jobs/killed/scratch/half", "jobs/killed/alive", "locks/left"):
        write(own_cache / "v1" / name, "half" if "half" in name or "cut" in name else "")

    def files():
        return [path for path in own_cache.rglob("*") if path.is_file()]

    assert iree_ci("cache", "--json").json["bytes"] == sum(path.stat().st_size for path in files())
    assert "removed 4 entries" in iree_ci("cache", "trim", "--max-size", "0").stdout
    assert files() == [own_cache / "v1/locks/trim"]


@pytest.mark.slow
def test_trimming_takes_the_least_recently_used(own_cache):
    old, new = (
        suite(RIGHT | {"flags": [f"--iree-opt-level=O{it}"]}, path=f"{it}.yaml") for it in "01"
    )
    for path in (new, old, new):
        iree_ci("run", path)
    held = iree_ci("cache", "--json").json
    iree_ci("cache", "trim", "--max-size", held["bytes"] - held["kinds"]["notes"]["bytes"] - 1)
    assert [iree_ci("run", path).case["cached"] for path in (new, old)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["module.vmfb", "entry.json"])
def test_a_corrupted_entry_is_built_again(own_cache, victim):
    iree_ci("run", suite(RIGHT))
    (file,) = own_cache.rglob(victim)
    file.write_bytes(bytes(file.stat().st_size))
    for note in own_cache.glob("v1/notes/*"):
        note.write_bytes(b"\xff")
    case = iree_ci("run", "suite.yaml").case
    assert (case["outcome"], case["cached"]) == ("pass", False)


def test_verify_finds_damage_that_kept_its_size_and_time(own_cache):
    iree_ci("run", suite(RIGHT))
    (file,) = own_cache.rglob("module.vmfb")
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [iree_ci("cache", "verify").code for _ in "12"] == [4, 0]


@pytest.mark.slow
def test_a_read_only_cache_is_still_read(own_cache, monkeypatch):
    iree_ci("run", suite(RIGHT))
    join = cache_module.Cache._join

    def refuse(cache):  # root ignores file modes
        if cache.root.parent == own_cache:
            raise OSError(errno.EROFS, "Read-only file system", str(cache.root))
        join(cache)

    monkeypatch.setattr(cache_module.Cache, "_join", refuse)
    before = sorted(own_cache.rglob("*"))
    done = iree_ci("run", suite(RIGHT, RIGHT | {"flags": ["--iree-opt-level=O1"]}))
    assert [(case["outcome"], case["cached"]) for case in done.results["cases"]] == [
        ("pass", True),
        ("pass", False),
    ]
    assert "Read-only" in done.stderr and sorted(own_cache.rglob("*")) == before


@pytest.mark.slow
def test_a_full_disk_is_an_error_that_is_neither_expected_nor_cached(tmp_path, own_cache, server):
    script = (
        f'[ -e "{tmp_path}/freed" ] || set -- "${{@/module.vmfb//dev/full}}"; exec "$REAL" "$@"'
    )
    command = (
        "run",
        suite(RIGHT | {"xfail": {"stage": "compile", "reason": "r"}}),
        "--toolchain",
        build_tree("tree", iree_compile=script),
    )
    case = iree_ci(*command).case
    assert case["outcome"] == "error" and "No space left" in case["reason"]
    write("freed", "")
    assert iree_ci(*command).case["outcome"] == "xpass"


def test_a_full_disk_during_a_download(own_cache, server):
    url = server.add("/double.mlir", DOUBLE)
    part = own_cache / "v1/partial" / key_of("url", url)
    part.parent.mkdir(parents=True)
    part.symlink_to("/dev/full")
    done = iree_ci("run", suite(RIGHT | {"source": url}))
    assert done.code == 4 and "No space left" in done.case["reason"]
    part.unlink()
    assert iree_ci("run", "suite.yaml").code == 0


@pytest.mark.slow
def test_fetching_does_not_use_up_the_time_limit(server):
    iree_ci("run", suite(RIGHT))
    server.faults = [lambda request: (server.closing.wait(4), request.serve())]
    done = iree_ci(
        "run", suite(RIGHT | {"source": server.add("/double.mlir", DOUBLE)}), "--timeout", 3
    )
    assert done.case["outcome"] == "pass"


def test_retries_report_a_case_that_passes_only_sometimes_as_flaky(tmp_path):
    once = f'case "$*" in *double*) mkdir "{tmp_path}/failed" && kill -SEGV $$ ;; esac; exec "$REAL" "$@"'
    tools = build_tree("tree", iree_run_module=once)
    done = iree_ci("run", suite(RIGHT, WRONG), "--retries", 2, "-j", 1, "--toolchain", tools)
    assert [(case["outcome"], case["attempts"]) for case in done.results["cases"]] == [
        ("flaky", 2),
        ("fail", 3),
    ]
    assert "SIGSEGV" in done.cases["demo/c0"]["reason"]


def test_a_kill_during_a_retry_does_not_forget_the_failure(tmp_path):
    script = f"""cd "{tmp_path}"; case "$*" in *double*)
mkdir failed && kill -SEGV $$
mkdir hung && sleep 300 ;; esac; exec "$REAL" "$@" """
    tools = build_tree("tree", iree_run_module=script)
    command = ("run", suite(RIGHT), "--retries", 1, "--toolchain", tools)
    job = start(*command)
    wait_until(Path("hung").exists)
    job.kill()
    job.communicate()
    case = iree_ci(*command, "--resume").case
    assert case["outcome"] == "fail" and "SIGSEGV" in case["reason"]


def test_a_runtime_that_says_nothing_and_writes_nothing_is_not_a_pass():
    done = iree_ci("run", suite(RIGHT), "--toolchain", build_tree("tree", iree_run_module="exit 0"))
    assert done.case["outcome"] == "error" and "exited with 0" in done.case["reason"]


def test_gpus_work_side_by_side_with_one_process_each_across_jobs(tmp_path, monkeypatch):
    busy = f'"{tmp_path}/busy${{device#hip://}}"'
    # The first process on each GPU waits for the other GPU to be in use too.
    hold = f"""mkdir {busy} || exit 9; touch "{tmp_path}/seen${{device#hip://}}"
    until [ -e "{tmp_path}/seen0" -a -e "{tmp_path}/seen1" ]; do sleep 0.05; done; sleep 0.05; rmdir {busy}"""
    tools = plug_in_mi300x(monkeypatch, 2, hold)
    path = suite(*[RIGHT] * 4)
    jobs = [
        start("run", path, "--toolchain", tools, "--out", f"out{it}", "--timeout", 60)
        for it in "12"
    ]
    assert [job.wait(120) for job in jobs] == [0, 0]
    results = json.loads(Path("out1/results.json").read_text())
    assert results["run"]["sku"] == "mi300x" and len(results["run"]["devices"]) == 2


@pytest.mark.parametrize(
    "loss",
    [
        "echo 'INTERNAL; HIP driver error hipErrorNoDevice' >&2; exit 1",
        "echo [] > {}/gpus.json; kill -ABRT $$",
    ],
)
def test_a_lost_device_is_one_error(tmp_path, monkeypatch, loss):
    tools = plug_in_mi300x(monkeypatch, 1, f'echo >> "{tmp_path}/calls"; {loss.format(tmp_path)}')
    done = iree_ci(
        "run",
        suite(*[RIGHT | {"xfail": {"stage": "run", "reason": "r"}}] * 20),
        "--toolchain",
        tools,
    )
    assert done.code == 4 and set(done.outcomes.values()) == {"error"}
    assert Path("calls").read_text() == "\n" and done.stdout.count("cannot be used") == 1


def test_a_kernel_that_faults_on_a_healthy_gpu_is_a_failure(monkeypatch):
    fault = "[[ $* == *double* ]] && echo 'Memory access fault by GPU' >&2 && kill -ABRT $$"
    tools = plug_in_mi300x(monkeypatch, 1, fault)
    assert iree_ci("run", suite(RIGHT), "--toolchain", tools).case["outcome"] == "fail"
