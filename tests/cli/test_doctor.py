"""What `iree-ci doctor` says of a machine."""

from tests.support.cli import iree_ci
from tests.support.gpus import plug_in_mi300x
from tests.support.toolchains import build_tree


def test_doctor_on_a_healthy_machine(monkeypatch):
    assert iree_ci("doctor").code == 0
    done = iree_ci("doctor", "--toolchain", plug_in_mi300x(monkeypatch))
    assert done.code == 0 and "hip://0 is mi300x" in done.stdout


def test_doctor_gives_each_problem_with_its_fix():
    done = iree_ci(
        "doctor",
        "--sku",
        "mi300x",
        "--json",
        "--toolchain",
        build_tree("tree", iree_dump_module=None),
    )
    problems = [finding["text"] for finding in done.json if finding["status"] == "problem"]
    assert (
        done.code == 4
        and "Install iree-base-runtime" in problems[0]
        and "--compile-only" in problems[1]
    )
