"""The programs that time dispatches alone."""

import re
import subprocess

import pytest

from ci_tools.mlir.dispatch_programs import FROM_FLOW, timed_function, timing_program
from ci_tools.mlir.host import find_launches
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module
from tests.support.toolchains import real_tool

PROGRAM = """
func.func @main(%x: tensor<2x{element}>, %y: tensor<2x{element}>) -> tensor<2x{element}> {{
  %z = arith.{op} %x, %y : tensor<2x{element}>
  return %z : tensor<2x{element}>
}}"""
FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
)
VIEWS = "!hal.buffer_view, !hal.buffer_view, !hal.buffer_view"
BUFFERS_AFTER_A_CALL = f"""
util.func public @buffers() -> ({VIEWS}) {{
  util.call @{timed_function(0)}() : () -> ()
  %x = util.global.load @buffer0 : !hal.buffer_view
  %y = util.global.load @buffer1 : !hal.buffer_view
  %z = util.global.load @buffer2 : !hal.buffer_view
  util.return %x, %y, %z : {VIEWS}
}}"""


def compiled(program, *flags):
    command = [real_tool("iree-compile"), "-", *FLAGS, *flags]
    return subprocess.check_output(command, input=program, text=True)


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64", "i8", "i32", "i64"])
def test_a_result_does_not_overwrite_operands_of_the_same_type_and_content(element):
    """Each starts as ones. IREE fills a 64-bit type with a dispatch of its own."""
    op = "remsi" if element.startswith("i") else "subf"
    flow = Module.parse(compiled(PROGRAM.format(op=op, element=element), "--compile-to=flow"))
    program = timing_program(distinct_dispatches(flow, find_launches(flow, "main")))
    unclosed = program.rstrip().removesuffix("}")
    compiled(f"{unclosed}{BUFFERS_AFTER_A_CALL}\n}}", FROM_FLOW, "-o", "timing.vmfb")
    command = [real_tool("iree-run-module"), "--module=timing.vmfb", "--function=buffers"]
    printed = subprocess.check_output(command, text=True)
    assert re.findall(f"2x{element}=(.*)", printed) == ["1 1", "1 1", "0 0"]
