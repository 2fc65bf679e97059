"""The card that is leased is the card that runs, under the real HIP driver on a stand-in."""

import os
from pathlib import Path

import pytest

from tests.support.cli import iree_ci
from tests.support.gpus import MI300X, plug_in
from tests.support.programs import RIGHT, suite

MI325X = MI300X | {"device_id": 0x74A5}
INTEGRATED = {"device_id": 0x13C0, "simd_count": 4, "simd_per_cu": 2, "gfx_target_version": 100306}
NO_UUID = {"unique_id": 0}


@pytest.mark.parametrize(
    ("gpus", "known", "variables", "number"),
    [
        pytest.param([INTEGRATED, MI300X, MI325X], [0, 1, 2], (), 1, id="all are known"),
        pytest.param([INTEGRATED, MI300X, MI325X], [1, 2], (), 0, id="an unknown one is first"),
        pytest.param([MI325X, MI300X, MI325X], [1, 2], (), 0, id="only its UUID tells"),
        pytest.param(
            [it | NO_UUID for it in (INTEGRATED, MI300X, MI325X)], [1, 2], (), 0, id="no UUIDs"
        ),
        pytest.param(
            [INTEGRATED, MI300X, MI325X], [1], ["--env=HIP_VISIBLE_DEVICES=0"], 0, id="filtered"
        ),
    ],
)
def test_the_leased_card_is_the_one_opened(monkeypatch, gpus, known, variables, number):
    hip = plug_in(monkeypatch, *gpus, known=known)
    done = iree_ci("run", suite(RIGHT), "--sku", "mi300x", *variables)
    assert (done.case["outcome"], hip.opened) == ("pass", {number})
    (lease,) = Path(os.environ["IREE_CI_LEASE_DIR"]).iterdir()
    assert "02" in lease.name  # the MI300X's bus


def test_a_card_that_hip_does_not_list_is_not_used(monkeypatch):
    hip = plug_in(monkeypatch, MI300X, MI325X, known=[1])
    done = iree_ci("run", suite(RIGHT), "--sku", "mi300x")
    assert done.code == 4 and "no mi300x is visible" in done.case["reason"] and not hip.opened
