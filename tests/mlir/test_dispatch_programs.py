"""The programs that time dispatches alone."""

import re
import subprocess

from ci_tools.mlir.dispatch_programs import FROM_FLOW, timed_function, timing_program
from ci_tools.mlir.host import find_launches
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module
from tests.support.toolchains import real_tool

SUM = """
func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %sum = arith.addf %x, %y : tensor<2xf32>
  return %sum : tensor<2xf32>
}"""
VIEWS = "!hal.buffer_view, !hal.buffer_view, !hal.buffer_view"
BUFFERS_AFTER_A_CALL = f"""
util.func public @buffers() -> ({VIEWS}) {{
  util.call @{timed_function(0)}() : () -> ()
  %x = util.global.load @buffer0 : !hal.buffer_view
  %y = util.global.load @buffer1 : !hal.buffer_view
  %sum = util.global.load @buffer2 : !hal.buffer_view
  util.return %x, %y, %sum : {VIEWS}
}}"""


def compiled(program, *flags):
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
    command = [real_tool("iree-compile"), "-", *target, *flags]
    return subprocess.check_output(command, input=program, text=True)


def test_a_result_does_not_overwrite_operands_of_the_same_type_and_content():
    flow = Module.parse(compiled(SUM, "--compile-to=flow"))
    program = timing_program(distinct_dispatches(flow, find_launches(flow, "main")))
    unclosed = program.rstrip().removesuffix("}")
    compiled(f"{unclosed}{BUFFERS_AFTER_A_CALL}\n}}", FROM_FLOW, "-o", "timing.vmfb")
    command = [real_tool("iree-run-module"), "--module=timing.vmfb", "--function=buffers"]
    printed = subprocess.check_output(command, text=True)
    assert re.findall("2xf32=(.*)", printed) == ["1 1", "1 1", "2 2"]
