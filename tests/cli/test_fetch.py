"""What is downloaded and when, and `fetch --pin`."""

import hashlib
import json
from pathlib import Path

from tests.support.cli import iree_ci
from tests.support.programs import DOUBLE, RIGHT, suite


def paths(server):
    return [path for path, _ in server.requests]


def test_only_what_the_selected_cases_need_is_fetched(server, own_cache):
    first = {
        "source": server.add("/a.mlir", DOUBLE),
        "weights": {"model": server.add("/w.irpa", "IRPA\0\0")},
    }
    path = suite(first, {"source": server.add("/b.mlir", DOUBLE)})
    iree_ci("list", path)
    iree_ci("run", path, "--only", "demo/c0", "--compile-only")
    assert paths(server) == ["/a.mlir"]
    assert len(iree_ci("fetch", path, "--only", "demo/c0", "--json").json) == 2
    assert paths(server) == ["/a.mlir", "/w.irpa"]


def test_a_pin_catches_a_file_that_was_replaced(server):
    url = server.add("/a.mlir", DOUBLE)
    path = suite(RIGHT | {"source": url})
    assert iree_ci("fetch", path, "--pin", "--cache-dir", "one").code == 0
    pins = json.loads(Path("suite.pins").read_text())
    assert pins == {"format": 1, "sha256": {url: hashlib.sha256(DOUBLE.encode()).hexdigest()}}
    server.add("/a.mlir", DOUBLE + "// replaced")
    done = iree_ci("run", path, "--cache-dir", "two")
    assert done.code == 4 and "pinned" in done.case["reason"]
    iree_ci("fetch", path, "--pin", "--refresh", "--cache-dir", "one")
    assert iree_ci("run", path, "--cache-dir", "two").code == 0


def test_one_failed_download_does_not_stop_the_others(server):
    done = iree_ci(
        "fetch", suite({"source": f"{server.url}/gone"}, {"source": server.add("/a", "a")})
    )
    assert done.code == 4 and "404" in done.stderr and "1 of 2" in done.stdout


def test_a_failed_download_is_tried_once_for_all_its_cases(server):
    done = iree_ci("run", suite(*[{"source": f"{server.url}/gone.mlir"}] * 5))
    assert set(done.outcomes.values()) == {"error"} and paths(server) == ["/gone.mlir"]
