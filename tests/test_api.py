"""`ci_tools.api`, called as another program would."""

import os
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ci_tools import api
from tests.support.cli import iree_ci, write
from tests.support.processes import is_alive, pids_in, wait_until
from tests.support.programs import DOUBLE, RIGHT, WRONG, suite
from tests.support.toolchains import build_tree, on_models

X = np.float32([1, 2, 3, 4])


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    """Return a function that lists the temporary results that have been kept."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    write("double.mlir", DOUBLE)
    return lambda: list(folder.iterdir())


def outcomes(results):
    return {case.id: case.outcome for case in results.cases}


def children():
    lists = Path("/proc/self/task").glob("*/children")
    return {pid for path in lists for pid in pids_in(path)}


def state_of_the_process():
    handlers = [signal.getsignal(number) for number in signal.Signals]
    return handlers, dict(os.environ), Path.cwd(), np.geterr()


def test_run_returns_what_the_command_stores_and_leaves_nothing_behind(capfd, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_OUTPUT", "step-outputs")
    path = suite(RIGHT, WRONG)
    state, processes, threads = state_of_the_process(), children(), set(threading.enumerate())
    results = api.run(path, sku="cpu", out=Path("results"), timeout=60, env={"A": "1"})
    assert capfd.readouterr() == ("", "") and not Path("step-outputs").exists()
    assert state_of_the_process() == state
    assert children() <= processes and set(threading.enumerate()) <= threads
    assert api.read_results("results") == results and Path("results/report.html").exists()

    command = iree_ci("run", path, "--sku", "cpu", "--timeout", "60", "--env", "A=1")
    assert outcomes(results) == command.outcomes == {"demo/c0": "pass", "demo/c1": "fail"}
    assert results.exit_code() == command.code == 1
    assert results.run.options == api.read_results(command.out).run.options


def test_keywords_win_over_the_settings_file_even_when_false():
    suite(RIGHT, WRONG)
    write("iree-ci.toml", 'suites = ["suite.yaml"]\ncompile-only = true\nonly = ["demo/c0"]\n')
    assert outcomes(api.run(compile_only=None)) == {"demo/c0": "unchecked"}
    assert outcomes(api.run(compile_only=False, only=["demo/c1"])) == {"demo/c1": "fail"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"skuu": "cpu"}, "no keyword 'skuu'. Did you mean 'sku'"),
        ({"sku": "cpuu"}, "unknown SKU"),
        ({"sku": ["cpu", "h100"]}, "sku takes one value"),
        ({"compile_only": "no"}, "compile_only takes True or False"),
        ({"jobs": True}, "jobs takes a number"),
        ({"jobs": 0}, "jobs: 0 is not in the range"),
        ({"only": []}, "the list of only is empty"),
        ({"k": "absent"}, "is selected"),
        ({"suites": "smoke"}, "given twice"),
        ({"out": "double.mlir/results"}, "Not a directory"),
    ],
)
def test_a_bad_keyword_raises(keywords, message):
    with pytest.raises(api.CiError, match=message):
        api.run(suite(RIGHT), **keywords)


def test_results_that_are_missing_raise():
    with pytest.raises(api.CiError, match="absent"):
        api.read_results("absent")


def test_threads_run_at_once_and_keep_their_own_secrets(monkeypatch):
    path = suite(RIGHT, WRONG)
    monkeypatch.setenv("HIDDEN", "8.0, expected 9.0")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(api.run, path, out="first", env=["HIDDEN"])
        second = pool.submit(api.run, path, out="second")
    assert outcomes(first.result()) == outcomes(second.result())
    assert "${HIDDEN}" in first.result().cases[1].reason
    assert "8.0, expected 9.0" in second.result().cases[1].reason


def test_a_run_that_raises_does_not_affect_the_next(monkeypatch):
    path = suite(RIGHT)
    with pytest.raises(api.CiError, match=r"bad\.yaml:1"):
        api.run(write("bad.yaml", "casess: []"))
    with monkeypatch.context() as broken:
        broken.setattr("ci_tools.run.runner.result_of", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            api.run(path)
    assert outcomes(api.run(path)) == {"demo/c0": "pass"}


def test_an_interrupt_stops_the_tools_and_does_not_affect_the_next_run(request):
    # A shell starts its background jobs with SIGINT ignored, and the tests may be one.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    path, pids, processes = suite(RIGHT), Path("pids").absolute(), children()
    hanging = build_tree("build", iree_compile=on_models(f"echo $$ > {pids}; exec sleep 600"))

    def interrupt():
        wait_until(lambda: pids_in(pids))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        api.run(path, toolchain=hanging)
    assert not any(map(is_alive, pids_in(pids))) and children() <= processes
    assert api.read_results("iree-ci-results").exit_code() == 130
    results = api.run(path)
    assert outcomes(results) == {"demo/c0": "pass"} and results.exit_code() == 0


def test_check_returns_a_pass_and_keeps_no_files(kept):
    assert "evaluator" in api.check("double.mlir", inputs=[X]).judge
    assert kept() == [] and not Path("iree-ci-results").exists()


def test_check_raises_with_the_reason_and_a_command_that_shows_it_again(kept):
    with pytest.raises(AssertionError, match=r"\[3\] is 8.0, expected 9.0") as raised:
        api.check(Path("double.mlir"), [X], expect=["4xf32=2 4 6 9"])
    (folder,) = kept()
    assert api.read_results(folder).exit_code() == 1
    (line,) = (line for line in str(raised.value).splitlines() if "iree-ci run" in line)
    assert "expected 9.0" in iree_ci(*line.split()[1:]).case["reason"]


@pytest.mark.parametrize("keywords", [{"compile_only": True}, {"tolerance": {"atol": 100}}])
def test_an_unchecked_model_is_no_pass(keywords):
    with pytest.raises(AssertionError, match="unchecked"):
        api.check("double.mlir", [X], **keywords)


def test_zeros_that_give_zeros_are_unchecked_unless_that_is_what_is_expected():
    zeros = np.zeros_like(X)
    with pytest.raises(AssertionError, match="unchecked"):
        api.check("double.mlir", [zeros])
    api.check("double.mlir", [zeros], expect=[zeros])


def test_a_second_check_into_one_folder_has_its_own_inputs():
    api.check("double.mlir", [X], [2 * X], out="results")
    with pytest.raises(AssertionError, match="fail at compare"):
        api.check("double.mlir", [X[::-1]], [2 * X], out="results")


def test_inputs_are_arrays_of_any_type_or_a_suites_values():
    np.save("x.npy", X)
    for value in (Path("x.npy"), "@x.npy", X.astype(">f4")):
        api.check("double.mlir", [value], [2 * X])
    api.check("double.mlir", {"random": "4xf32"})
    narrow = X.astype(ml_dtypes.bfloat16)
    api.check(write("narrow.mlir", DOUBLE.replace("f32", "bf16")), narrow, narrow + narrow)


def test_an_onnx_model_is_judged_by_onnx_runtime():
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "negate.onnx")
    assert "ONNX Runtime" in api.check("negate.onnx", inputs=[X]).judge


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("absent.mlir",), {}, "'absent.mlir' is not a file"),
        ((3,), {}, "3 cannot be checked"),
        (("double.mlir", [[1, 2]]), {}, r"inputs\[0\]: a value of type list"),
        (("double.mlir", {"x": X}), {}, "have no names"),
        (("double.mlir", [X]), {"tolerance": {"atoll": 1}}, "Did you mean 'atol'"),
        (("double.mlir", [X]), {"baseline": "x"}, "no keyword 'baseline'"),
    ],
)
def test_a_bad_argument_of_check_is_no_verdict(arguments, keywords, message, kept):
    with pytest.raises(api.CiError, match=message):
        api.check(*arguments, **keywords)
    assert kept() == []
