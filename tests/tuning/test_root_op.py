"""What we read from printed IR is what IREE's own bindings find in it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ci_tools.mlir.root_op import read_root_op
from tests.support.cli import iree_ci
from tests.support.toolchains import real_tool

ASK_THE_BINDINGS = """
import json, sys
from iree.compiler import ir
from iree.compiler.dialects import iree_codegen, iree_gpu, linalg

with ir.Context():
    module = ir.Module.parse(sys.stdin.read())
    (op,) = (root for root in iree_codegen.get_tuner_root_ops(module) if len(root.operands) > 2)
    (variant,) = iree_codegen.get_executable_variant_ops(module)
    gpu = iree_gpu.TargetInfo.get_gpu_target_info(variant.opview.target)
    if op.name.endswith("attention"):  # isa_attention_op does not know online_attention
        query, key, value, _, result, *_ = (entry.value for entry in op.attributes["indexing_maps"])
        dims = iree_codegen.get_attention_op_detail(query, key, value, result)
        loops = dims.batch_dims, dims.m_dims, dims.n_dims, dims.k2_dims
    else:
        dims = linalg.infer_contraction_dimensions(op)
        loops = dims.batch, dims.m, dims.n, dims.k
    plain = [intrinsic.name for intrinsic in gpu.mma_intrinsics if type(intrinsic) is iree_gpu.MMAIntrinsic]
    print(json.dumps({
        "operands": [str(operand.type) for operand in op.operands],
        "loops": [list(part) for part in loops],
        "lowering": str(op.attributes["lowering_config"]),
        "subgroup_size": gpu.subgroup_size_choices[0],
        "threads": gpu.max_thread_count_per_workgroup,
        "shared_bytes": gpu.max_workgroup_memory_bytes,
        # The profiler uses neither mixed operand types nor blocks, as in 4x4x4x16B.
        "intrinsics": [name for name in plain if (name.count("_"), name.count("x")) == (3, 2)],
    }))
"""


def output_of(*command, given=None):
    return subprocess.run(
        command, input=given, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


@pytest.mark.parametrize(
    "operation",
    [
        "batch-matmul --batch 2 --m 64 --n 128 --k 256 --rhs-layout n --dtype f16",
        "attention --batch 2 --queries 128 --keys 256",
    ],
)
def test_the_bindings_agree(operation):
    iree_ci("profile", *operation.split(), "--sku", "mi300x", "--generate-only", "--out", "out")
    (source,) = Path("out/generated").glob("*/*.mlir")
    flags = "--iree-hal-target-device=hip --iree-rocm-target=gfx942"
    flags += " --iree-codegen-add-tuner-attributes --compile-to=executable-configurations"
    configured = output_of(real_tool("iree-compile"), source, *flags.split())

    op = read_root_op(configured, has_stages_flag=True)

    assert json.loads(output_of(sys.executable, "-c", ASK_THE_BINDINGS, given=configured)) == {
        "operands": list(op.operands),
        "loops": [list(part) for part in (op.loops.batch, op.loops.m, op.loops.n, op.loops.k)],
        "lowering": op.lowering,
        "subgroup_size": op.gpu.subgroup_size,
        "threads": op.gpu.threads,
        "shared_bytes": op.gpu.shared_bytes,
        "intrinsics": [intrinsic.name for intrinsic in op.gpu.intrinsics],
    }
