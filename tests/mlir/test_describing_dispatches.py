"""A dispatch's record says what it touches and how often it runs, and a new name is no change."""

import subprocess

import pytest
from msgspec import structs

from ci_tools.mlir.host import find_launches
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.regression.dispatch_changes import pair_dispatches
from tests.support.toolchains import real_tool

TABLE, ROWS, IDS = "tensor<1000x8xf32>", "tensor<4x8xf32>", "tensor<4xi32>"
PROGRAM = f"""
func.func @extract(%table: {TABLE}, %ids: {IDS}, %rows: {ROWS}) -> {ROWS} {{
  %found = linalg.generic {{iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}}
      ins(%ids : {IDS}) outs(%rows : {ROWS}) {{
    ^bb0(%id: i32, %unused: f32):
      %row = arith.index_cast %id : i32 to index
      %column = linalg.index 1 : index
      %element = tensor.extract %table[%row, %column] : {TABLE}
      linalg.yield %element : f32
  }} -> {ROWS}
  return %found : {ROWS}
}}
func.func @gather(%table: {TABLE}, %ids: {IDS}) -> {ROWS} {{
  %rows = tensor.empty() : {ROWS}
  %found = iree_linalg_ext.gather dimension_map = [0]
      ins(%table, %ids : {TABLE}, {IDS}) outs(%rows : {ROWS}) -> {ROWS}
  return %found : {ROWS}
}}
func.func @scatter(%table: {TABLE}, %ids: {IDS}, %rows: {ROWS}) -> {TABLE} {{
  %new = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
      ins(%rows, %ids : {ROWS}, {IDS}) outs(%table : {TABLE}) {{
    ^bb0(%update: f32, %old: f32):
      iree_linalg_ext.yield %update : f32
  }} -> {TABLE}
  return %new : {TABLE}
}}
func.func @asserts(%x: {ROWS}, %holds: i1) -> {ROWS} {{
  cf.assert %holds, "it must hold"
  %y = arith.addf %x, %x : {ROWS}
  return %y : {ROWS}
}}
"""


@pytest.fixture(scope="module")
def flow():
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
    command = [real_tool("iree-compile"), "-", *flags, "--compile-to=flow"]
    return Module.parse(subprocess.check_output(command, input=PROGRAM, text=True))


def record_of(flow, function):
    (dispatch,) = distinct_dispatches(flow, find_launches(flow, function))
    return dispatch.record


@pytest.mark.parametrize(("function", "copies"), [("extract", 2), ("gather", 2), ("scatter", 3)])
def test_only_the_rows_of_a_table_that_are_touched_count(flow, function, copies):
    assert record_of(flow, function).bytes == copies * 4 * 8 * 4 + 4 * 4


def test_an_assertion_is_no_branch(flow):
    assert record_of(flow, "asserts").is_counted


@pytest.mark.parametrize(
    ("before", "after", "details"),
    [
        ("CPUDoubleTilingExpert a=[8]", "DoubleTilingExpert a=[8]", ()),
        ("LLVMGPUTileAndFuse a=[8]", "TileAndFuse a=[4]", ("tiles: a=[8] → a=[4]",)),
        ("LLVMGPUDistribute", "TileAndFuse", ("tiles: LLVMGPUDistribute → TileAndFuse",)),
    ],
)
def test_a_renamed_pipeline_is_no_change(before, after, details):
    base = DispatchRecord("name", "matmul", "8x8x8", "f32", 1, "identity", tiles=before)
    (pair,) = pair_dispatches([base], [structs.replace(base, tiles=after)])
    assert pair.details == details
