"""The small program with which `iree-ci doctor` tries a device."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

_SQUARE = """\
func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def write_program(_params: dict[str, Any], _needs: Sequence[Path], path: Path) -> None:
    path.write_text(_SQUARE)


RECIPES = {"program": write_program}
