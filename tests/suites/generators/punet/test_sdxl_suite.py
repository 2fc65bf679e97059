"""The sdxl suite says what IREE's own files say, and runs against stand-ins on loopback."""

import io

import numpy as np
import pytest

from ci_tools.model.case import RemoteFile, files_of
from ci_tools.model.tensors.archives import write_irpa
from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.run.goldens import golden_for
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.registry import target_named
from tests.suites.generators.punet.programs import matmul
from tests.support.cli import iree_ci

HOST = "https://sharkpublic.blob.core.windows.net"
IREE_REPOSITORY = "https://raw.githubusercontent.com/iree-org"
ON_BOTH = {
    "clip": "clip",
    "scheduler": "scheduler",
    "unet-fp16": "unet_fp16",
    "unet-fp16-960x1024": "unet_fp16_960_1024",
    "vae": "vae",
}
PUNETS = {"punet-int8-fp16": "punet_int8_fp16", "punet-int8-fp8": "punet_int8_fp8"}
NEWER = {"newer/clip": "clip", "newer/punet-int8-fp16": "punet", "newer/vae": "vae"}
ADDED_BY_HARNESS = (
    "--iree-hal-",
    "--iree-rocm-target",
    "--iree-llvmcpu-target",
    "--iree-scheduling-",
    "--iree-parameter-splat",
)
NPY_TYPE = "2x3xf16"


def cases_of(suite, sku):
    return {case.id: case for case in load_suites([str(suite)], LoadContext(target_named(sku)))}


def what_is_checked(case):
    return (
        [
            (
                module.source,
                {flag for flag in module.flags if not flag.startswith(ADDED_BY_HARNESS)},
            )
            for module in case.modules
        ],
        (case.function, case.weights, case.inputs, case.expect, case.compile_only),
        next(
            (tolerance.atol for tolerance in case.tolerances if tolerance.dtype in (None, "f16")),
            None,
        ),
    )


def limits_of(cases, sku):
    goldens = [golden for case in cases for golden in case.goldens]
    chosen = (golden_for(golden.metric, goldens, target_named(sku)) for golden in goldens)
    return {golden.metric: (golden.value, golden.factor) for golden in chosen if golden}


@pytest.mark.parametrize(
    ("sku", "backend", "names"), [("cpu", "cpu", ON_BOTH), ("mi300x", "rocm", ON_BOTH | PUNETS)]
)
def test_files_flags_and_tolerances_are_the_published_ones(corpus, sku, backend, names):
    ours, theirs = cases_of("sdxl", sku), cases_of(corpus / "sharktank_models", sku)
    for name, published in names.items():
        wanted = what_is_checked(theirs[f"sdxl :: {published}_{backend}"])
        assert what_is_checked(ours[f"sdxl/{name}"]) == wanted, name


@pytest.mark.parametrize("sku", ["mi250", "mi300x", "mi308x"])
def test_goldens_are_the_published_ones(corpus, sku):
    ours, theirs = cases_of("sdxl", sku), cases_of(corpus / "sharktank_models", sku)
    timed = {"clip": "clip", "unet-fp16-step": "unet_fp16", "vae": "vae"}
    for name, published in (timed if sku == "mi250" else timed | PUNETS).items():
        wanted = limits_of([theirs[f"sdxl :: {published}_rocm [benchmark]"]], sku)
        assert len(wanted) == 3
        timed_case = ours.get(f"sdxl/{name}-time", ours[f"sdxl/{name}"])
        assert limits_of([ours[f"sdxl/{name}"], timed_case], sku) == wanted, name
        published_case = theirs[f"sdxl :: {published}_rocm [benchmark]"]
        zeros = [f"{value.text}=0" for value in published_case.inputs]
        assert [value.text for value in timed_case.inputs] == zeros
        assert timed_case.modules == ours[f"sdxl/{name}"].modules
        assert timed_case.weights == published_case.weights


def test_a_golden_that_was_timed_on_zeros_is_on_a_case_that_takes_zeros():
    on_zeros = [
        case
        for case in cases_of("sdxl", "mi300x").values()
        if any(golden.measured_with and golden.measured_with.inputs for golden in case.goldens)
    ]
    assert len(on_zeros) == 6
    assert all(value.text.endswith("=0") for case in on_zeros for value in case.inputs)


def test_the_newer_cases_are_the_published_ones(corpus):
    ours, theirs = cases_of("sdxl", "mi325x"), cases_of(corpus / "torch_models", "mi325x")
    for name, published in NEWER.items():
        case = ours[f"sdxl/{name}"]
        quality, *measured = (
            theirs[f"sdxl/{published}_{kind}.json"]
            for kind in ("quality_gfx942", "compstat_gfx942", "benchmark_mi325")
        )
        assert what_is_checked(case) == what_is_checked(quality), name
        assert limits_of([case], "mi325x") == limits_of(measured, "mi325x"), name


def test_the_cases_that_are_only_timed_are_the_published_ones(corpus):
    for name, sku, folder, published in (
        ("pipeline", "mi300x", "sharktank_models", ["sdxl :: e2e_rocm [benchmark]"]),
        (
            "newer/punet-int8-fp16-v2",
            "mi325x",
            "torch_models",
            ["sdxl/punet_benchmark_mi325_v2.json", "sdxl/punet_compstat_gfx942_v2.json"],
        ),
    ):
        ours, theirs = cases_of("sdxl", sku)[f"sdxl/{name}"], cases_of(corpus / folder, sku)
        timed = theirs[published[0]]
        assert limits_of([ours], sku) == limits_of([theirs[name] for name in published], sku)
        our_modules, their_modules = (what_is_checked(case)[0] for case in (ours, timed))
        assert our_modules[:-1] == their_modules[:-1] and our_modules[-1][1] == their_modules[-1][1]
        assert (ours.function, ours.weights) == (timed.function, timed.weights)
        assert [value.text for value in ours.inputs] == [
            f"{value.text}=0" for value in timed.inputs
        ]


def stand_in_program(case):
    """It has the real signature, and fills each result with its one weight."""
    kinds = [TensorType.parse(value.text or NPY_TYPE) for value in (*case.inputs, *case.expect)]
    arguments, results = kinds[: len(case.inputs)], kinds[len(case.inputs) :]
    listed = ", ".join(f"%in{index}: tensor<{kind}>" for index, kind in enumerate(arguments))
    types = ", ".join(f"tensor<{kind}>" for kind in results)
    fills = "".join(
        f"%empty{index} = tensor.empty() : tensor<{kind}>\n"
        f"%out{index} = linalg.fill ins(%fill : f16) outs(%empty{index} : tensor<{kind}>)"
        f" -> tensor<{kind}>\n"
        for index, kind in enumerate(results)
    )
    returned = ", ".join(f"%out{index}" for index in range(len(results)))
    return f"""
        util.global private @weight = #stream.parameter.named<"model"::"weight"> : tensor<f16>
        func.func @{case.function}({listed}) -> ({types}) {{
          %weight = util.global.load @weight : tensor<f16>
          %unhoisted = util.optimization_barrier %weight : tensor<f16>
          %fill = tensor.extract %unhoisted[] : tensor<f16>
          {fills}
          return {returned} : {types}
        }}"""


def stand_in_tensor(value):
    kind = TensorType.parse(value.text or NPY_TYPE)
    array = np.full(kind.shape, 3, numpy_dtype(kind.dtype))
    if value.text:
        return array.tobytes()
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def serve(server, file, content):
    assert isinstance(file, RemoteFile)
    server.add(file.url.removeprefix(HOST).removeprefix(IREE_REPOSITORY), content)


@pytest.mark.slow
def test_the_cpu_cases_run_against_stand_ins(server, tmp_path, own_cache):
    write_irpa([("weight", np.float16(3))], weights := tmp_path / "weights.irpa")
    cases = cases_of("sdxl", "cpu")
    for case in (cases[f"sdxl/{name}"] for name in ON_BOTH):
        for module in case.modules:
            serve(server, module.source, f"module @part {{ {matmul('f', (2,), 2, 2, 'f16')} }}")
        if not case.compile_only:
            serve(server, case.modules[-1].source, stand_in_program(case))
            serve(server, case.weights[0].file, weights.read_bytes())
        for value in (*case.inputs, *case.expect):
            serve(server, value.file, stand_in_tensor(value))
    # The VAE's tolerance is the only one that this difference exceeds.
    write_irpa([("weight", np.float16(3.1))], weights)
    for name in ("vae", "clip"):
        serve(server, cases[f"sdxl/{name}"].weights[0].file, weights.read_bytes())

    done = iree_ci("run", "sdxl", "--mirror", f"{HOST}={server.url}")

    assert {name: outcome for name, outcome in done.outcomes.items() if outcome != "skip"} == {
        "sdxl/clip": "pass",
        "sdxl/scheduler": "unchecked",
        "sdxl/unet-fp16": "pass",
        "sdxl/unet-fp16-960x1024": "pass",
        "sdxl/vae": "fail",
    }, done.text
    assert done.cases["sdxl/vae"]["stage"] == "compare"
    assert {path for path, _ in server.requests} == set(server.files)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_compiler_takes_every_gpu_flag_and_punet_gets_its_spec(server, own_cache):
    cases = cases_of("sdxl", "mi325x")
    for name, case in cases.items():
        size = ((2048,), 1280, 1280, "i8") if "/punet" in name else ((2,), 2, 2, "f16")
        for module in case.modules:
            serve(server, module.source, matmul("main", *size))

    mirrors = (f"--mirror={host}={server.url}" for host in (HOST, IREE_REPOSITORY))
    done = iree_ci("run", "sdxl", "--sku", "mi325x", "--compile-only", *mirrors)

    assert done.outcomes == dict.fromkeys(cases, "unchecked"), done.text
    for name in PUNETS:
        assert done.cases[f"sdxl/{name}"]["spec"]["matched"] == {"match_mmt_i8_2048x1280x1280": 1}


def test_every_file_is_on_the_one_host_and_punet_is_expected_to_fail_on_gfx90a():
    cases = cases_of("sdxl", "mi250")
    elsewhere = [
        file for file in files_of(tuple(cases.values())) if not file.url.startswith(f"{HOST}/")
    ]
    assert elsewhere == [cases["sdxl/pipeline"].modules[-1].source]  # which IREE keeps in git
    for name in PUNETS:
        case = cases[f"sdxl/{name}"]
        assert case.skip_reason(target_named("mi250")) is None
        assert [(failure.stages, failure.skus) for failure in case.xfails] == [
            (("compile",), ("gfx90a",))
        ]
