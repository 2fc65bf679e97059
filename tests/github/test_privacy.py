"""No secret and no weights are in what a workflow uploads, posts or prints."""

import json
import random
import shutil
import string
import zipfile
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.model.results import CaseResult, Results, RunRecord
from ci_tools.util.secrets import conceal_variable, forget_secrets, scrub, scrubbed
from ci_tools.util.text import shorten
from tests.support.cli import iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.toolchains import build_tree, on_models

PROGRAM = """
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %w = arith.constant {} : tensor<4xf32>
  %y = arith.{} %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}}
"""
REFERENCES = """
import os, numpy
def wrong(x):
    return x + (numpy.fromfile("checkpoint", "float32") != 0) * 5
def failing(x):
    print(os.environ["LICENCE"])
    raise RuntimeError(f"401 for {os.environ['INDEX']} with {os.environ['HF_TOKEN']}")
"""


@pytest.fixture(autouse=True)
def _no_secrets_left():
    yield
    forget_secrets()


def results_saying(text):
    case = CaseResult("suite/cpu-1", "fail", "compile", text, "cpu", "crash", log=text)
    return Results(run=RunRecord("cpu", workspace="/work/cpu"), cases=(case,))


@given(st.text(st.characters(codec="utf-8"), min_size=4), st.integers(0, 60))
def test_a_value_is_found_however_it_is_spelt_and_wherever_a_log_is_cut(text, cut):
    forget_secrets()
    token, secret = "hf_0123456789abcdefghijKLMNOP", f"s3cr{text}3t"
    conceal_variable("TOKEN", token)
    conceal_variable("ANY", secret)
    for spelt in (secret, repr(secret), json.dumps(secret), quote(secret)):
        assert "s3cr" not in scrubbed(results_saying(f"bad key {spelt}.")).cases[0].log
    log = scrub(shorten(f"{token} {'word ' * 30}{token}", 2 * cut + 2))
    assert token[:12] not in log
    assert token[-12:] not in log


@pytest.mark.parametrize("name", ["LEVEL", "MY_TOKEN"])
@pytest.mark.parametrize("value", ["", "1", '"', "cpu", "fail", "compile", "cases", "/work/cpu"])
def test_an_ordinary_value_changes_no_verdict_id_or_path(name, value):
    conceal_variable(name, value)
    results = results_saying("1 of 4 values are wrong")
    assert msgspec.json.encode(scrubbed(results)) == msgspec.json.encode(results)


def test_urls_that_differ_in_their_query_stay_apart():
    one, other = (scrub(f"see https://me:p@ss@host/w?sig={sig}.") for sig in ("a&b", "c"))
    assert one != other
    assert one.startswith("see https://host/w?withheld-")
    assert scrub(one) == one


@pytest.mark.parametrize("others", [0, 500])
@pytest.mark.parametrize(
    ("lead", "start"), [("Bearer ", ""), ("Authorization: Basic ", ""), ("", "hf_"), ("", "ghs_")]
)
def test_a_token_that_no_variable_holds_is_known_by_its_form(lead, start, others):
    leaking, clean = results_saying(f"{lead}{start}{'a1' * 17}"), results_saying("no secret")
    results = msgspec.structs.replace(clean, cases=clean.cases * others + leaking.cases)
    assert [case.log for case in scrubbed(results).cases] == ["no secret"] * others + [f"{lead}***"]


def test_a_plan_refuses_a_secret_that_it_cannot_name():
    wrapper = "--run-wrapper=profiler --token=0123456789"
    done = iree_ci("job", "plan", "smoke", "--sku=cpu", "--plan=plan", wrapper)
    assert (done.code, "--env NAME" in done.text, "0123456789" in done.text) == (2, True, False)


def plant(seed, server, monkeypatch):
    """Write a suite with a secret in each way that one can come in. Return those, and options."""
    draw = random.Random(seed)
    ways = "variable token ambient login query flag checkpoint archive unused constant"
    secrets = {way: "".join(draw.choices(string.ascii_letters, k=16)) for way in ways.split()}
    monkeypatch.setenv("LICENCE", secrets["variable"])
    monkeypatch.setenv("HF_TOKEN", secrets["token"])
    monkeypatch.setenv("GH_TOKEN", secrets["ambient"])
    monkeypatch.setenv("INDEX", f"https://me:{secrets['login']}@index.invalid/simple")
    monkeypatch.setenv("PROFILER", secrets["flag"])
    monkeypatch.setenv("HSA_SHORT", "1")
    constant = f'dense<"0x{secrets["constant"].encode().hex().upper()}">'
    write("plain.mlir", PROGRAM.format("dense<2.0>", "minimumf"))
    write("embeds.mlir", PROGRAM.format(constant, "minimumf"))
    write("refused.mlir", PROGRAM.format(constant, "addf").replace("4xf32>\n  %y", "5xf32>\n  %y"))
    write("crashes.mlir", PROGRAM.format("dense<1.0>", "subf"))
    write("reference.py", REFERENCES)
    write("checkpoint", secrets["checkpoint"])
    write("archive.dat", secrets["archive"])
    np.savez("state.npz", x=np.ones(4, "float32"), other=np.array(secrets["unused"].encode()))
    signed = server.add("/x.bin", np.ones(4, "float32").tobytes()) + f"?sig={secrets['query']}"
    cases = {
        "passes": {"inputs": [{"url": signed, "type": "4xf32"}], "expect": ["4xf32=1"]},
        "embeds": {"source": "embeds.mlir", "expect": ["4xf32=1"]},
        "embeds-wrong": {"source": "embeds.mlir", "expect": ["4xf32=7"]},
        "refused": {"source": "refused.mlir", "expect": ["4xf32=1"]},
        "crashes": {"source": "crashes.mlir", "expect": ["4xf32=0"]},
        "wrong": {"reference": {"python": "reference.py:wrong"}},
        "raises": {"reference": {"python": "reference.py:failing"}},
        "picks": {"inputs": [{"path": "state.npz", "name": "x"}], "expect": ["4xf32=3"]},
        "archive": {"weights": {"model": "archive.dat"}, "expect": ["4xf32=3"]},
    }
    usual = {"source": "plain.mlir", "inputs": ["4xf32=1"]}
    listed = [{"id": name} | usual | case for name, case in cases.items()]
    write("s.yaml", json.dumps({"cases": listed}))
    crash = f'echo "Stack dump: $LICENCE $INDEX {secrets["ambient"]}" >&2; kill -SEGV $$'
    tools = build_tree("../tools", iree_compile=on_models(f"! grep -q subf $1 || {{ {crash}; }}"))
    names = ("LICENCE", "HF_TOKEN", "INDEX", "PROFILER", "HSA_SHORT")
    options = [f"--toolchain={tools}", f"--run-wrapper=env KEY={secrets['flag']}"]
    options.append(f"--compile-flag=--iree-llvmcpu-wasm-linker-path={secrets['variable']}")
    return secrets, [*options, *(f"--env={name}" for name in names)]


def contents(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        yield path, path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from ((path / name, archive.read(name)) for name in archive.namelist())


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "sku"), [(1, "cpu"), (2, "mi300x")])
def test_nothing_planted_leaves_a_workflow(seed, sku, server, own_cache, tmp_path, monkeypatch):
    if sku == "mi300x":
        plug_in_mi300x(monkeypatch)
    uploaded, job = tmp_path / "uploaded", f"{sku}-1-of-1"
    plan, part, merged = (f"--plan={uploaded}/plan", uploaded / "parts/one", uploaded / "merged")
    bundles = [f"--bundles={uploaded}/bundles"] if sku == "mi300x" else []
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(write(uploaded / "summary.md", "")))
    Path("hosted").mkdir()
    with chdir("hosted"):
        secrets, options = plant(seed, server, monkeypatch)
        steps = [iree_ci("job", "plan", "s.yaml", f"--sku={sku}", plan, *options)]
        assert steps[0].code == 0, steps[0].text
        steps += [iree_ci("job", "compile", job, plan, *bundles)] if bundles else []
    with chdir(shutil.move("hosted", "runner")):
        steps.append(ran := iree_ci("job", "run", job, plan, *bundles, "--out", part))
        if sku == "cpu":
            for case in ("crashes", "refused"):
                chosen = (f"--only=s/{case}", "--budget=0", "--out", part / "triage" / case)
                steps.append(iree_ci("triage", "s.yaml", *chosen, *options))
            assert [path.parent.name for path in part.glob("triage/*/repro.mlir")] == ["crashes"]
            again = ("--only=s/passes", "--baseline", part, "--out", uploaded / "again")
            steps.append(iree_ci("run", "s.yaml", *again, *options))
            assert not steps[-1].results["baselines"][0].get("differences")
        steps.append(iree_ci("job", "report", part.parent, plan, "--out", merged))
        steps.append(iree_ci("comment", merged, "--dry-run"))
        steps.append(iree_ci("history", "add", merged, "--to", uploaded / "history"))

    others = {case: outcome for case, outcome in ran.outcomes.items() if outcome != "fail"}
    assert others == {"s/passes": "pass", "s/embeds": "pass"}, ran.text
    assert {path for path, _ in server.requests} == {f"/x.bin?sig={secrets['query']}"}
    assert "${LICENCE}" in ran.cases["s/crashes"]["log"]
    kept = {path.name for path in merged.glob("files/*/*")}
    assert kept == {"plain.mlir", "crashes.mlir", "reference.py"}
    write(uploaded / "log", "".join(step.text for step in steps))
    shutil.copytree(own_cache / "v1/entries/modules", uploaded / "cache")
    leaks = {
        (way, str(path.relative_to(uploaded)))
        for path, data in contents(uploaded)
        for way, secret in secrets.items()
        if secret.encode() in data or secret.encode().hex().upper().encode() in data
    }
    assert not leaks


@pytest.mark.slow
def test_onnx_weights_stay_out_and_a_left_out_module_is_compiled_as_planned(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    Path("hosted").mkdir()
    with chdir("hosted"):
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        graph = "f (float[1024] x) => (float[1024] y) { y = Add(x, w) }"
        model = onnx.parser.parse_model(header + graph)
        weights = np.frombuffer(b"PRIVATE!" * 512, "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, "inside.onnx")
        onnx.save(model, "beside.onnx", save_as_external_data=True, location="data")
        defaults = "defaults: {inputs: [1024xf32=1], expect: [1024xf32=0]}"
        cases = "cases: [{id: a, source: inside.onnx}, {id: b, source: beside.onnx}]"
        write("s.yaml", f"{defaults}\n{cases}")
        flag = "--compile-flag=--iree-llvmcpu-target-cpu=generic"
        made = iree_ci("bundle", "s.yaml", "--sku=cpu", flag, "--out", tmp_path / "up/b.bundle")
        assert made.code == 0, made.text
    with chdir(shutil.move("hosted", "runner")):
        ran = iree_ci("run", "--bundle", tmp_path / "up/b.bundle", "--out", tmp_path / "up/results")
    for case in ran.cases.values():
        assert case["cause"] == "mismatch", ran.text
        assert "--iree-llvmcpu-target-cpu=generic" in " ".join(case["commands"])
    shutil.rmtree(ran.out / "kept-outputs")  # adding 1 leaves such large numbers as they were
    assert not [path for path, data in contents(tmp_path / "up") if b"PRIVATE!" in data]
