"""The keys of `generate: {kind: dispatch}`. A list under a key gives a case for each item."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ci_tools.suites.generators.dispatch.description import Data, Epilogue, Fusion
from ci_tools.suites.generators.dispatch.operations import ConvolutionLayout, Layout, Mask

Sizes = tuple[str, ...]  # each a number, a range, or a comma list of them


class Keys(Struct, frozen=True, kw_only=True):
    op: Literal["matmul", "conv", "attention"]
    shapes: tuple[str, ...] = ()  # such as 33x65x17, in place of a key for each size
    dtype: tuple[str, ...] = ("f32",)
    accumulator: str | None = None
    result: str | None = None
    fuse: tuple[dict[str, Fusion], ...] = ({},)
    force_fusion: tuple[bool, ...] = (False,)
    epilogue: tuple[Epilogue, ...] = ()  # one chain, not alternatives
    data: Data = "whole"
    seed: Annotated[int, Meta(ge=0)] = 0
    data_tiling: tuple[bool | None, ...] = (None,)  # None leaves it to the flags and the compiler
    repeat: Annotated[int, Meta(ge=1, le=10_000)] | None = None


class MatmulKeys(Keys, frozen=True, kw_only=True):
    m: Sizes = ()
    n: Sizes = ()
    k: Sizes = ()
    batch: Sizes = ()
    n_shape: tuple[Annotated[int, Meta(ge=1)], ...] = ()
    lhs_layout: tuple[Layout, ...] = ()
    rhs_layout: tuple[Layout, ...] = ()


class ConvolutionKeys(Keys, frozen=True, kw_only=True):
    n: Sizes = ()
    h: Sizes = ()
    w: Sizes = ()
    c: Sizes = ()
    f: Sizes = ()
    kh: Sizes = ()
    kw: Sizes = ()
    stride: Sizes = ()
    dilation: Sizes = ()
    padding: Sizes = ()
    layout: tuple[ConvolutionLayout, ...] = ()


class AttentionKeys(Keys, frozen=True, kw_only=True):
    batch: Sizes = ()
    queries: Sizes = ()
    keys: Sizes = ()
    head: Sizes = ()
    mask: tuple[Mask, ...] = ()
    value_layout: tuple[Layout, ...] = ()
