"""Chooses the tile, from the filter's shape and the channels alone."""

import functools
import math
from itertools import product

from daphne_kernels.geometry import Axis
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.winograd.accuracy import Accuracy
from daphne_kernels.simd.conv.winograd.channels_last.plan import TiledAxis
from daphne_kernels.simd.conv.winograd.matrices import derive, with_plain_filters

_POSITIONS = 4  # along a tile. Small images would waste much of a larger one.
_MOST_PRODUCTS = 13  # along an axis; this bounds the size of the code


def accuracy_of(
    down: TiledAxis, across: TiledAxis, channels: int, chunk: int, itemsize: int
) -> Accuracy:
    depth, taps = channels * down.fold * across.fold, down.taps * across.taps
    return Accuracy(down.matrices, across.matrices, depth, taps, chunk, itemsize)


@functools.lru_cache(maxsize=256)
def choose(
    slides: tuple[tuple[int, int, int, int], ...],
    is_folded: bool,
    channels: int,
    chunk: int,
    itemsize: int,
) -> tuple[TiledAxis, TiledAxis] | None:
    """The accurate one with the fewest products. A slide is a window, stride, padding, dilation."""
    corner = channels * math.prod(
        window - padding // dilation for window, _, padding, dilation in slides
    )
    found = [
        (down, across)
        for down, across in product(*(_tiled_axes(*slide, is_folded) for slide in slides))
        if accuracy_of(down, across, channels, chunk, itemsize).suffices(max(corner, 1))
    ]
    return min(
        found,
        key=lambda axes: math.prod(e.matrices.products / e.matrices.results for e in axes),
        default=None,
    )


@functools.lru_cache(maxsize=256)
def _tiled_axes(
    window: int, stride: int, _: int, dilation: int, is_folded: bool
) -> list[TiledAxis]:
    fold, longest = stride if is_folded else 1, ceil_div(window, stride)
    taps = ceil_div(window, fold)
    sliding = SlidingAxis.along(Axis("tile", taps, taps, stride // fold), backward=False)
    pieces = [longest, ceil_div(longest, 2)] if longest > 4 else [longest]
    found = (derive(sliding, *each) for each in product(range(_POSITIONS, 1, -1), pieces))
    return [
        TiledAxis(with_plain_filters(matrices), window, stride, dilation, fold)
        for matrices in found
        if matrices.products <= _MOST_PRODUCTS
    ]
