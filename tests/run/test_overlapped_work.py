"""Work that goes on beside a compile or a call gives the verdict that it would give in turn."""

from pathlib import Path

import numpy as np
import pytest

from ci_tools.model.tensors.archives import write_irpa
from ci_tools.toolchain.backends.vulkan import Vulkan
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.workers import Workers
from tests.support.cli import iree_ci, write
from tests.support.gpus import vulkan_devices
from tests.support.programs import RIGHT, suite
from tests.support.toolchains import build_tree, on_models

VERIFIED = RIGHT | {"verify": "dispatches"}
WEIGHTED = """
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %y = arith.addf %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def around_the_worker(script):
    """A --run-wrapper that runs the script in the worker's place. "$@" is the worker."""
    others = '[[ $2 == */child.py ]] || exec "$@"'
    (wrapper := write("wrapper.sh", f"#!/bin/bash\n{others}\n{script}\n")).chmod(0o755)
    return "--run-wrapper", wrapper


def weighted_case():
    write("weighted.mlir", WEIGHTED)
    write_irpa([("w", np.arange(1, 5, dtype="float32"))], Path("w.irpa"))
    return RIGHT | {"source": "weighted.mlir", "weights": {"model": "w.irpa"}}


@pytest.mark.slow
def test_the_verified_copy_is_compiled_once_and_beside_the_module(own_cache):
    log = write("copies.log", "")
    # The module's own compile waits for the copy's to begin.
    script = f"""case $* in
      *compile-from=flow*) echo copy >>{log} ;;
      *-o?module.vmfb*) until [ -s {log} ]; do sleep 0.05; done ;;
    esac"""
    tools = build_tree("tree", iree_compile=on_models(script))
    run = ("run", suite(VERIFIED), "--toolchain", tools, "-j2", "--timeout", 100)

    assert [iree_ci(*run).case["outcome"] for _ in range(2)] == ["pass", "pass"]
    assert log.read_text().split() == ["copy"]


@pytest.mark.slow
def test_a_kept_check_does_not_hide_a_device_that_now_gives_other_values():
    # It overwrites one element of the last tensor that the copy returns: the dispatch's result.
    options = around_the_worker(f"""\
"$@" | while IFS= read -r line; do
  last=$(grep -o '/[^"]*tensor_2.bin' <<<"$line")
  [ ! -e {Path("broken").absolute()} ] || [ -z "$last" ] || printf AAAA 1<>"$last"
  echo "$line"
done""")
    run = ("run", suite(VERIFIED), *options)
    assert iree_ci(*run).case["outcome"] == "pass"

    write("broken", "")
    case = iree_ci(*run).case
    assert case["outcome"] == "fail" and "1 of 4 elements" in case["reason"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_weights_that_cannot_be_drawn_are_no_expected_failure_to_compile(jobs):
    known = {"stage": "compile", "reason": "known"}
    given = {"source": "broken.mlir", "weights": {"model": {"random": True}}, "xfail": known}
    case = iree_ci("run", suite(RIGHT | given), "-j", jobs).case

    assert (case["outcome"], case["stage"]) == ("error", "fetch")
    assert "declares no named parameter" in case["reason"]


def test_a_guard_on_the_cache_also_stops_other_threads(own_cache):
    def refuse():
        raise ValueError("an input has changed")

    with Cache(own_cache) as cache, cache.guarded(refuse), Workers(1) as workers:
        error = workers.submit(cache.ensure, "references", "key", lambda _: None).exception()
        assert isinstance(error, ValueError) and not cache.find("references", "key")


@pytest.mark.slow
def test_compiling_the_copys_kernels_early_leaves_a_worker_fit_to_run_it(monkeypatch):
    vulkan_devices()
    monkeypatch.setattr(Vulkan, "compiles_on_load", True)
    log = write("requests.log", "")
    options = around_the_worker(f'exec "$@" < <(tee -a {log})')
    path = suite(weighted_case() | {"verify": "dispatches"})
    case = iree_ci("run", path, "--sku", "vulkan", *options).case

    assert (case["outcome"], case["warnings"]) == ("pass", [])
    assert log.read_text().count('"compile_kernels"') == 1


def test_weights_that_are_read_into_memory_give_the_same_results():
    """The worker does that only for large files on CUDA, so a copy of it is made to."""
    copy = Path("always.py").absolute()
    edit = r"s/preloads = .*/preloads = True/; s/piece: int = 1 << 26/piece: int = 100/"
    options = around_the_worker(f'sed "{edit}" "$2" >{copy}; exec "$1" {copy} "${{@:3}}"')
    case = iree_ci("run", suite(weighted_case()), *options).case

    assert "preloads = True" in copy.read_text()
    assert (case["outcome"], case["warnings"]) == ("pass", [])
