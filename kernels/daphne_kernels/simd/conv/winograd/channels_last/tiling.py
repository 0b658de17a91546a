"""Chooses the tile, with no regard to the image's size, so that a new size needs no new code."""

import functools
import math
from itertools import product
from typing import TypeAlias

from daphne_kernels.geometry import Axis
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.winograd.accuracy import Accuracy
from daphne_kernels.simd.conv.winograd.channels_last.plan import TiledAxis
from daphne_kernels.simd.conv.winograd.matrices import MOST_POINTS, derive, with_plain_filters

_POSITIONS = 4, 3, 2  # along a tile. One small image has too few of any larger tile.
_TALL_POSITIONS = 8, *_POSITIONS
_MOST_PRODUCTS = 13  # along an axis; this bounds the size of the code

Slide: TypeAlias = tuple[int, int, int, int]  # window, stride, padding, dilation


def accuracy_of(
    down: TiledAxis, across: TiledAxis, channels: int, chunk: int, itemsize: int
) -> Accuracy:
    depth, taps = channels * down.fold * across.fold, down.taps * across.taps
    return Accuracy(down.matrices, across.matrices, depth, taps, chunk, itemsize)


@functools.lru_cache(maxsize=256)
def choose(
    slides: tuple[Slide, ...],
    is_folded: bool,
    may_be_tall: bool,
    channels: int,
    chunk: int,
    itemsize: int,
) -> tuple[TiledAxis, TiledAxis] | None:
    """The accurate one with the fewest products."""
    corner = channels * math.prod(
        window - padding // dilation for window, _, padding, dilation in slides
    )
    found = [
        (down, across)
        for down in _tiled_axes(
            slides[0], is_folded, _TALL_POSITIONS if may_be_tall else _POSITIONS
        )
        for across in _tiled_axes(slides[1], is_folded, _POSITIONS)
        if accuracy_of(down, across, channels, chunk, itemsize).suffices(max(corner, 1))
    ]
    return min(
        found,
        key=lambda axes: math.prod(e.matrices.products / e.matrices.results for e in axes),
        default=None,
    )


@functools.lru_cache(maxsize=256)
def _tiled_axes(slide: Slide, is_folded: bool, positions: tuple[int, ...]) -> list[TiledAxis]:
    window, stride, _, dilation = slide
    fold, longest = stride if is_folded else 1, ceil_div(window, stride)
    taps = ceil_div(window, fold)
    sliding = SlidingAxis.along(Axis("tile", taps, taps, stride // fold), backward=False)
    pieces = [longest, ceil_div(longest, 2)] if longest > 4 else [longest]
    found = (
        derive(sliding, *each)
        for each in product(positions, pieces)
        if sum(each) <= MOST_POINTS + 1
    )
    return [
        TiledAxis(with_plain_filters(matrices), window, stride, dilation, fold)
        for matrices in found
        if matrices.products <= _MOST_PRODUCTS
    ]
