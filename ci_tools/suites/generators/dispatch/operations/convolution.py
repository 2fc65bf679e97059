"""2D convolution."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from ci_tools.mlir.write import FunctionWriter, Node
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.element_types import Types
from ci_tools.suites.generators.dispatch.operations.base import Contraction, ProfileDefaults
from ci_tools.util.errors import UsageError

ConvolutionLayout = Literal["nhwc_hwcf", "nhwc_fhwc", "nchw_fchw"]


class Convolution(Contraction, frozen=True, tag="conv"):
    """N images of HxW with C channels, zero-padded on each side, by F filters of KHxKW."""

    n: int
    h: int
    w: int
    c: int
    f: int
    kh: int = 3
    kw: int = 3
    types: Types = Types()
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    layout: ConvolutionLayout = "nhwc_hwcf"

    PROFILE: ClassVar = {
        "conv": ProfileDefaults(
            {"n": 1, "h": 32, "w": 32, "c": 64, "f": 64},
            ((2, 66, 66, 640, 640), (2, 34, 34, 1280, 1280)),
        )
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.output_size) < 1:
            problem = f"a {self.kh}x{self.kw} filter does not fit a {self.h}x{self.w} image"
            raise UsageError(f"{problem}. Pad or enlarge the image, or lower the dilation.")

    @property
    def name(self) -> str:
        shape = f"{self.n}x{self.h}x{self.w}x{self.c}_{self.kh}x{self.kw}x{self.f}"
        steps = f"_s{self.stride}" if self.stride > 1 else ""
        steps += f"_d{self.dilation}" if self.dilation > 1 else ""
        steps += f"_p{self.padding}" if self.padding else ""
        types = f"{self.types.operand}_{self.types.result}{self._accumulator_suffix}"
        return f"conv2d_{self.layout}_{shape}{steps}_{types}"

    @property
    def output_size(self) -> tuple[int, int]:
        def steps(size: int, window: int) -> int:
            return (size + 2 * self.padding - self.dilation * (window - 1) - 1) // self.stride + 1

        return steps(self.h, self.kh), steps(self.w, self.kw)

    @property
    def image_order(self) -> str:
        """Return the axes of the image, and of the result, whose `c` counts filters."""
        return self.layout[:4]

    @property
    def filter_order(self) -> str:
        return self.layout[5:]

    @property
    def operands(self) -> dict[str, TensorType]:
        image = {"n": self.n, "h": self.h, "w": self.w, "c": self.c}
        filters = {"f": self.f, "h": self.kh, "w": self.kw, "c": self.c}
        dtype = self.types.operand
        return {
            "image": TensorType(tuple(image[axis] for axis in self.image_order), dtype),
            "filter": TensorType(tuple(filters[axis] for axis in self.filter_order), dtype),
        }

    @property
    def result(self) -> TensorType:
        sizes = dict(zip("nhwc", (self.n, *self.output_size, self.f), strict=True))
        return TensorType(tuple(sizes[axis] for axis in self.image_order), self.types.result)

    @property
    def depth(self) -> int:
        return self.kh * self.kw * self.c

    @property
    def result_axes(self) -> tuple[int, int, int]:
        order = self.image_order
        return order.index("h"), order.index("w"), order.index("c")

    def write(self, function: FunctionWriter, operands: Sequence[Node], attributes: str) -> Node:
        image, filters = operands
        if self.padding:
            image = function.pad(image, self.result_axes[:2], self.padding, self.padding)
        steps = [
            f"{name} = dense<{value}> : tensor<2xi64>"
            for name, value in (("dilations", self.dilation), ("strides", self.stride))
        ]
        op, shape, dtype = f"conv_2d_{self.layout}", self.result.shape, self.types.accumulator
        return function.contraction(op, [image, filters], shape, dtype, *steps, attributes)

    def contract(self, first: Array, second: Array) -> Array:
        """Do one matmul per place in the window, which needs no unrolled copy of the image."""
        border = (self.padding, self.padding)
        image = np.pad(
            np.einsum(f"{self.image_order}->nhwc", first), ((0, 0), border, border, (0, 0))
        )
        filters = np.ascontiguousarray(np.einsum(f"{self.filter_order}->hwcf", second))
        height, width = self.output_size
        sums = np.zeros((self.n * height * width, self.f), image.dtype)
        for row, column in np.ndindex(self.kh, self.kw):
            seen = image[
                :, row * self.dilation :: self.stride, column * self.dilation :: self.stride
            ]
            sums += seen[:, :height, :width].reshape(-1, self.c) @ filters[row, column]
        result: Array = np.einsum(
            f"nhwc->{self.image_order}", sums.reshape(self.n, height, width, -1)
        )
        return result

    def as_second_operand(self, terms: Array) -> Array:
        return terms.T if self.filter_order[-1] == "f" else terms

    def csv_arguments(self) -> tuple[int | str, ...]:
        """Return the columns of the matmul that it implies."""
        types = (self.types.operand, self.types.operand, self.types.result)
        return (1, self.result.size // self.f, self.f, self.depth, *types)
