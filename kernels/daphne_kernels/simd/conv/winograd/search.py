"""Finds the cheapest plan for Winograd's convolution that is accurate enough."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.blocking import PatchAxis, RegisterTile, even_pieces, evenly
from daphne_kernels.simd.conv.calls import LEAST_GAIN
from daphne_kernels.simd.conv.direct.plan import choose as choose_direct
from daphne_kernels.simd.conv.problem import Problem, SlidingAxis
from daphne_kernels.simd.conv.winograd.accuracy import CHUNK_BYTES
from daphne_kernels.simd.conv.winograd.matrices import MOST_POINTS, Matrices, derive
from daphne_kernels.simd.conv.winograd.plan import WinogradPlan, tiles_along
from daphne_kernels.simd.units import VectorUnit

MAX_SCRATCH_BYTES = 8 << 20
_MOST_PRODUCTS = 20  # along an axis; this bounds the size of the code
_MOST_TILES = 128
_TILINGS_TRIED = 5


def choose(
    problem: Problem, unit: VectorUnit, itemsize: int, contiguous: bool, images: int
) -> WinogradPlan | None:
    """None if no plan fits in its scratch memory."""
    lanes = unit.vector_bytes // itemsize
    chunks = ceil_div(problem.channels * itemsize, CHUNK_BYTES)
    chunk = ceil_div(problem.channels, chunks * lanes) * lanes
    firsts = []
    target = problem, unit, itemsize, contiguous
    axes_taps = (axis.fewest_taps(padded=True) for axis in (problem.height, problem.width))
    fewest_terms = problem.channels * math.prod(
        min(map(len, taps), default=1) for taps in axes_taps
    )
    for down, across in product(tilings(problem.height), tilings(problem.width)):
        axes = spans(problem.height, down, 1), spans(problem.width, across, 1)
        plan = WinogradPlan(*target, *axes, down, across, chunk, RegisterTile(1, 1))
        if plan.accuracy.suffices(fewest_terms):
            firsts.append(plan)
    firsts.sort(key=lambda plan: _rough_cost(plan, images))
    for start in range(0, len(firsts), _TILINGS_TRIED):
        tried = firsts[start : start + _TILINGS_TRIED]
        if plans := [plan for first in tried for plan in _blockings(first, images)]:
            return min(plans, key=lambda plan: plan.cost(images))
    return None


def beat_direct(
    problem: Problem, unit: VectorUnit, itemsize: int, contiguous: bool, images: int, theirs: int
) -> WinogradPlan | None:
    """None unless it beats the plan that `direct` makes for a batch of `theirs`."""
    if problem.height.has_blank_windows or problem.width.has_blank_windows:
        return None  # they must give exact zeros, so `direct` would compute them again
    if (plan := choose(problem, unit, itemsize, contiguous, images)) is None:
        return None
    cost = plan.cost(images) * LEAST_GAIN / problem.groups
    outputs = problem.height.axis.out * problem.width.axis.out
    if cost * plan.lanes < images * outputs * problem.filters * problem.terms:
        return plan  # no direct plan can beat its own multiply-adds
    direct = choose_direct(problem, unit, itemsize, contiguous, theirs)
    return plan if cost < ceil_div(images, direct.images_per_patch) * direct.cost() else None


def spans(sliding: SlidingAxis, matrices: Matrices, count: int) -> PatchAxis:
    return PatchAxis(sliding, count * matrices.positions * sliding.dilation, 1)


def tilings(sliding: SlidingAxis) -> Iterator[Matrices]:
    longest = ceil_div(sliding.axis.window, sliding.axis.stride)
    out = ceil_div(sliding.out, sliding.dilation)
    yield derive(sliding, 1, longest)
    for piece in {longest, ceil_div(longest, 2) if longest > 4 else longest} - {1}:
        for positions in range(2, min(out, MOST_POINTS + 1 - piece) + 1):
            # Of the tiles that cover the axis in as many steps, the smallest is best.
            if evenly(out, positions) == positions:
                matrices = derive(sliding, positions, piece)
                if matrices.products <= _MOST_PRODUCTS:
                    yield matrices


def _rough_cost(plan: WinogradPlan, images: int) -> float:
    """Enough to rank the methods: products, each with a share in the transforms."""
    problem, lanes = plan.problem, plan.lanes
    tiles = images * tiles_along(problem.height, plan.down.positions)
    tiles *= tiles_along(problem.width, plan.across.positions)
    inputs, outputs = ceil_div(problem.channels, lanes), ceil_div(problem.filters, lanes)
    each = 3 + (plan.down.products + plan.across.products) / 4
    per_tile = problem.channels * outputs + each * (inputs + outputs)
    filters = 5 * problem.channels * outputs * ceil_div(tiles, _MOST_TILES // 4)
    return plan.products * (tiles * per_tile + filters)


def _blockings(first: WinogradPlan, images: int) -> Iterator[WinogradPlan]:
    """Variants of a plan whose patch is a single span each way."""
    problem = first.problem
    vectors = ceil_div(problem.filters, first.lanes)
    each = problem.height.dilation * problem.width.dilation
    for count, rows, columns in _patches(images, first.rows.pieces, first.columns.pieces, each):
        band = spans(problem.height, first.down, rows)
        strip = spans(problem.width, first.across, columns)
        patch = replace(first, images_per_patch=count, rows=band, columns=strip)
        for tile in _tiles(count * rows * columns * each, vectors, first.unit):
            # Kept filters would serve one group only.
            for keeps_filters in (False, True)[: 1 + (problem.groups == 1)]:
                plan = replace(patch, tile=tile, keeps_filters=keeps_filters)
                if sum(plan.regions) * plan.itemsize <= MAX_SCRATCH_BYTES:
                    yield plan


def _patches(images: int, rows: int, columns: int, each: int) -> Iterator[tuple[int, int, int]]:
    """Images, rows and columns of spans with `each` tiles, in falling numbers down to a few."""
    most = max(_MOST_TILES // each, 2)
    for count in even_pieces(images, most // (rows * columns)):
        yield count, rows, columns
    for band in even_pieces(rows, min(rows - 1, most // columns)):
        yield 1, band, columns
    for strip in even_pieces(columns, min(columns - 1, most // 2)):
        if strip * each >= 8 or columns <= 8:
            yield 1, 1, strip


def _tiles(tiles: int, vectors: int, unit: VectorUnit) -> Iterator[RegisterTile]:
    """Besides the sums, registers hold the weights of one channel and one input."""
    for width in (1, 2, 3, 4):
        if width == vectors or (1 < width < vectors and (vectors % width == 0 or width == 2)):
            most = min((unit.registers - 1) // width - 1, 16)
            yield RegisterTile(evenly(tiles, most), width)
