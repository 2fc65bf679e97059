"""How a round's calls are made, and what they come to."""

import threading
import time
from contextlib import nullcontext
from functools import partial

import pytest

from ci_tools.run import timing
from ci_tools.run.sampling import Sampler, sample_of
from ci_tools.toolchain.worker import client
from ci_tools.toolchain.worker.client import TimingWorker
from tests.support.cli import iree_ci
from tests.support.gpus import MI300X, plug_in
from tests.support.programs import RIGHT, suite

# The microseconds are an H200's, for two binaries that do the same. The fastest are 6% apart.
IDLE_HOST = (
    "1518 1389 1453 1472 1367 1447 1449 1417 1400 1452 1550 1487 1433 1435 1457 1365 1446 1392 "
    "1398 1374 1443 1403 1435 1442 1374 1498 1708 1608 1376 1439 1373 1371 1390 1431 1438 1456",
    "1528 1457 1468 1501 1456 1406 1505 1493 1489 1448 1421 1449 1413 1402 1464 1470 1453 1383 "
    "1425 1365 1461 1415 1428 1420 1454 1448 1413 1447 1376 1291 1285 1308 1467 1458 1474",
)
# The means are 60% apart.
BUSY_HOST = (
    "1371 1310 1296 1291 7358 1438 1339 1363 1342 1409 1297 1284 1286 1445 1347 1401 1293 1428 "
    "1338 1368 1317 1390 1357 6570 1604 1587 1434 1599 1609 1448",
    "1475 1389 1348 1317 1368 1386 1280 1263 1391 6728 1360 7315 4450 1415 1400 1350 6347 4435 "
    "1376 1519 6659 1504 6676",
)


def milliseconds(side):
    return [int(word) / 1000 for word in side.split()]


@pytest.mark.parametrize("sides", [IDLE_HOST, BUSY_HOST], ids=["idle", "busy"])
def test_neither_a_lucky_call_nor_a_held_up_one_tells_equal_sides_apart(sides):
    base, head = (sample_of(milliseconds(side), on_gpu=True) for side in sides)
    assert head.fastest_ms == pytest.approx(base.fastest_ms, rel=0.01)


def test_on_a_cpu_the_fastest_call_counts_alone():
    assert sample_of([1.1, 1.0, 1.05, 3.0], on_gpu=False).fastest_ms == 1.0


def test_a_sampler_that_shares_a_gpu_only_compiles_while_another_may_be_timing(monkeypatch):
    hip, lock, asked, ask = plug_in(monkeypatch, MI300X), threading.Lock(), [], TimingWorker._ask

    def noting(worker, action, budget, **more):
        before = len(hip.launches)
        reply = ask(worker, action, budget, **more)
        asked.append((action, lock.locked(), len(hip.launches) > before))
        return reply

    monkeypatch.setattr(TimingWorker, "_ask", noting)
    monkeypatch.setattr(timing, "Sampler", partial(Sampler, timing_lock=lock, compiles_ahead=True))
    assert iree_ci("run", suite(RIGHT | {"benchmark": {"samples": 1}})).code == 0
    assert asked == [  # the action, whether the lock was held, and whether a kernel ran
        ("stay", False, False),
        ("compile_kernels", False, False),
        ("load", True, True),
        ("take_turn", True, True),
        ("unload", True, False),
    ]


@pytest.mark.slow
def test_a_worker_waits_for_its_turn_for_longer_than_it_would_stay_idle(monkeypatch):
    class Busy(nullcontext):
        def __enter__(self):
            time.sleep(1.5)

    plug_in(monkeypatch, MI300X)
    monkeypatch.setattr(client, "_IDLE_SECONDS_ON_SHARED_GPU", 1.0)
    monkeypatch.setattr(timing, "Sampler", partial(Sampler, timing_lock=Busy()))
    case = iree_ci("run", suite(RIGHT | {"benchmark": {"samples": 1}})).case
    assert (case["outcome"], case["warnings"]) == ("pass", [])
