"""`reference: {python: ...}`, and the quality measures in a whole run."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.cli import iree_ci, write

MODEL = """
    func.func @scale(%x: tensor<8xf16>) -> tensor<8xf16> {
      %y = arith.addf %x, %x : tensor<8xf16>
      return %y : tensor<8xf16>
    }
    func.func @store(%x: tensor<8xf16>, %cache: !hal.buffer {iree.abi.output = 0 : index}) -> tensor<8xf16> {
      %y = arith.negf %x : tensor<8xf16>
      return %y : tensor<8xf16>
    }
    """
REFERENCES = """
    import os
    import helper

    def doubled(x):
        with open("calls.log", "a") as log:
            log.write("called\\n")
        return x.astype("float64") * helper.FACTOR + float(open("offset.txt").read())

    class Model:
        def scale(self, x):
            return {"y": x * 2}

        def store(self, x, cache):
            cache[:] = -x
            return cache

    class Forgetful(Model):
        def store(self, x, cache):
            return -x

    def raises(x):
        return x[99]

    def dies(x):
        os.abort()

    def two(x):
        return x, x

    def huge(x):
        return x.astype("float32") * 1e30
    """


def suite(*cases):
    entries = "".join(f"  - {case}\n" for case in cases)
    return write("s.yaml", f"defaults: {{source: m.mlir, function: scale}}\ncases:\n{entries}")


def case(name, more=""):
    return f"{{id: {name}, inputs: [{{random: 8xf16}}], reference: {{python: 'ref.py:{name}'}}, {more}}}"


@pytest.fixture(autouse=True)
def _files():
    write("m.mlir", MODEL)
    write("ref.py", REFERENCES)
    write("helper.py", "FACTOR = 2")
    write("offset.txt", "0")


@pytest.mark.slow
def test_it_runs_once_in_every_run_whatever_it_read_before():
    write(
        "newest.py",
        """
        import glob, numpy as np
        def f(x):
            print(file=open("calls.log", "a"))
            return x * np.array(np.memmap(max(glob.glob("step_*.bin")), "float16"))
        """,
    )
    same = "inputs: [8xf16=1], reference: {python: 'newest.py:f'}"
    suite(f"{{id: a, {same}}}", f"{{id: b, {same}}}")
    for step, outcome in ((2, "pass"), (3, "fail")):
        np.full(8, step, "float16").tofile(f"step_{step}.bin")
        assert iree_ci("run", "s.yaml").outcomes == {"s/a": outcome, "s/b": outcome}
    assert Path("calls.log").read_text() == "\n\n"


def test_what_it_imports_from_beside_it_goes_on_record():
    files = iree_ci("run", suite(case("doubled"))).case["files"]
    assert sorted(Path(name).name for name in files) == ["helper.py", "m.mlir", "ref.py"]


@pytest.mark.slow
def test_a_class_follows_several_calls_and_writes_in_place():
    calls = """calls: [{inputs: [{use: x}], results: [x], repeat: 3},
        {function: store, inputs: [{use: x}, {use: cache}]}],
        values: {x: {random: 8xf16}, cache: "&8xf16"}"""
    names = ("Model", "Forgetful")
    done = iree_ci(
        "run",
        suite(
            *(f"{{id: {name}, reference: {{python: 'ref.py:{name}'}}, {calls}}}" for name in names)
        ),
    )
    assert done.outcomes == {"s/Model": "pass", "s/Forgetful": "fail"}, done.text
    assert done.cases["s/Forgetful"]["reason"].startswith("cache after the calls")


@pytest.mark.slow
def test_a_broken_reference_is_named_and_never_an_expected_failure():
    xfail = "xfail: {stage: [compile, run, compare], reason: known, crash: true}"
    messages = {
        "raises": "ref.py:22: IndexError",
        "dies": "it ended with code -6",
        "two": "scale has 1 result, and the reference gives 2",
        "absent": "has no 'absent'. It defines: doubled, Model",
    }
    done = iree_ci("run", suite(*(case(name, xfail) for name in messages), case("huge")))
    for name, message in (messages | {"huge": "f16 cannot hold"}).items():
        found = done.cases[f"s/{name}"]
        assert (found["outcome"], message in found["reason"]) == ("fail", True), found["reason"]


def test_a_bundle_holds_what_the_named_environment_gave():
    python = write(
        "env/bin/python", f'#!/bin/sh\ntouch {Path.cwd()}/used\nexec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    suite(case("doubled"))
    assert "holds no Python" in iree_ci("run", "s.yaml", "--reference-python", "none").text
    assert iree_ci("bundle", "s.yaml", "--reference-python", "env", "--out", "b.bundle").code == 0
    assert Path("used").exists()
    shutil.rmtree("env")
    Path("ref.py").unlink()
    assert iree_ci("run", "--bundle", "b.bundle").outcomes == {"s/doubled": "pass"}


@pytest.mark.slow
def test_a_measure_shows_its_headroom_and_regresses_against_a_baseline():
    def run(error, *more):
        np.save("y.npy", np.full(8, 2 + error, "float16"))
        return iree_ci("run", "s.yaml", *more).case

    suite("{id: a, inputs: [8xf16=1], expect: ['@y.npy'], tolerance: {psnr: 30}}")
    base = run(1 / 256, "--out", "base")
    assert "psnr 54.2 dB (at least 30; 6% of the allowed error)" in base["reason"]
    worse = run(1 / 32, "--baseline", "base")
    assert (worse["outcome"], worse["stage"]) == ("fail", "compare")
    assert worse["reason"] == "regression: psnr fell from 54.2 to 36.26"
    assert iree_ci("accept", "iree-ci-results").code == 0
    assert run(1 / 32, "--baseline", "base")["outcome"] == "pass"


def test_the_env_option_wins_over_the_cases_as_it_does_for_the_module():
    write("m.mlir", MODEL)
    write("by_env.py", "import os\ndef f(x): return x * int(os.environ['FACTOR'])")
    path = suite("{id: c, inputs: [8xf16=1], env: {FACTOR: 3}, reference: {python: 'by_env.py:f'}}")
    assert iree_ci("run", path, "--env", "FACTOR=2").case["outcome"] == "pass"
