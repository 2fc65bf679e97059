"""iree-ci convert"""

from pathlib import Path

import pytest
from msgspec.structs import replace

from ci_tools.model.options import SuiteOptions
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.registry import target_named
from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci


@pytest.mark.parametrize(
    ("suite", "config"),
    [
        ("onnx_ops", "onnx_ops_gpu_hip_rdna3_O3.json"),
        ("torch_models", None),
        ("sharktank_models", None),
    ],
)
def test_the_converted_corpus_loads_as_the_same_cases(corpus, suite, config):
    def cases(path, configs=()):
        context = LoadContext(target_named("mi308"), SuiteOptions(config=configs))
        place = {"suite": "", "format": "", "origin": None, "details": {}}
        return [replace(case, **place) for case in load_suites([str(path)], context)]

    configs = (str(corpus / suite / "configs" / config),) if config else ()
    flags = [f"--config={path}" for path in configs]
    assert iree_ci("convert", corpus / suite, *flags, "--sku=mi308", "--out=new.yaml").code == 0
    assert cases("new.yaml") == cases(corpus / suite, configs)


def test_converted_cases_get_the_same_verdicts(server):
    make.torch_op("Add/right", make.drawn() * 2)
    make.torch_op("Add/known", make.drawn() * 3)
    make.torch_op("Add/time", mode="benchmark")
    make.quality_file(server, "splat_cpu", make.WEIGHTED, 1, real_weights=None, treshold_args=[])
    config = make.config(iree_run_module_flags=make.BRIEFLY, expected_run_failures=["Add/known"])
    old = ("torch_ops", "sharktank", "--config", config)
    assert iree_ci("convert", *old, "--out", "new/suite.yaml").code == 0
    outcomes = iree_ci("run", *old).outcomes
    assert list(outcomes.values()) == ["xfail", "pass", "fail", "pass"]
    assert iree_ci("run", "new/suite.yaml").outcomes == outcomes
    text = Path("new/suite.yaml").read_text()
    assert "source: ../torch_ops/generated/Add/right/test.mlir" in text
    assert "unknown key 'treshold_args'" in text


def test_it_prints_by_default_and_overwrites_only_when_forced():
    make.onnx_case("case")
    Path("suite.yaml").write_text(printed := iree_ci("convert", "onnx_ops").stdout)
    assert iree_ci("list", "suite.yaml").stdout == "case\n"
    Path("suite.yaml").write_text("mine")
    assert iree_ci("convert", "onnx_ops", "--out", "suite.yaml").code == 2
    assert Path("suite.yaml").read_text() == "mine"
    iree_ci("convert", "onnx_ops", "--out", "suite.yaml", "--force")
    assert Path("suite.yaml").read_text() == printed
