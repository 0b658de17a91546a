"""Turns a geometry into the tap table and the launches of `direct`; see source/gather.cu."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from daphne_kernels.cuda import launch, tiling
from daphne_kernels.cuda.launch import BLOCK, DeviceArray, Launcher, Struct, clamped
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div

_BAND, _WINDOW = 8, 9  # as in depthwise.cu
THIN_ROWS = 4  # groups with no more rows than this would leave most of a tile idle
_MOST_TAPS, _MOST_PHASES = 1 << 20, 1024


class Gather(NamedTuple):
    """One product. Its pixels are `lines` x `columns` in each image."""

    groups: int
    rows: int
    taps: int
    first_tap: int  # in the table, and in each row of weights
    all_taps: int
    pixels: int
    lines: int
    columns: int
    height: int  # of a source plane
    width: int
    step_down: int  # in the source, from one pixel to the next
    step_across: int
    source_group: int  # the cells of one group of one image
    target_plane: int
    target_first: int  # the first pixel's cell in a target plane
    target_line: int  # in the target, from one pixel to the next
    target_column: int
    span: int = 0  # the terms in one split of a sum
    result_cells: int = 0


class ProductPlan(NamedTuple):
    kernel: str
    tile: tiling.Tile | None
    splits: int
    shape: tuple[int, int]
    launches: list[tuple[int, Struct]]  # each product, after the blocks that one split of it takes
    table: DeviceArray
    order: DeviceArray = None  # for the data gradient, where a filter keeps each tap


@lru_cache(256)
def obstacle(geometry: ConvGeometry, backward_data: bool) -> str | None:
    height, width = clamped(geometry.height), clamped(geometry.width)
    if max(height.padded, width.padded) >= 2**31:
        return "the padded image is too large"
    planes = (geometry.filters if backward_data else geometry.channels) // geometry.groups
    if planes * height.window * width.window > _MOST_TAPS:
        return "the filter is too large"
    phases = min(height.stride, height.size) * min(width.stride, width.size)
    return "the stride is too large" if backward_data and phases > _MOST_PHASES else None


def forward(gpu: Launcher, geometry: ConvGeometry, images: int, itemsize: int) -> ProductPlan:
    gather, table = _convolution(geometry, images)
    return _outputs(gpu, [gather], table, (images, geometry.output_cells), itemsize)


def backward_data(gpu: Launcher, geometry: ConvGeometry, images: int, itemsize: int) -> ProductPlan:
    """Cells that lie a stride apart meet the same taps, and form a convolution with stride 1."""
    height, width, groups = clamped(geometry.height), clamped(geometry.width), geometry.groups
    filters = geometry.filters // groups
    gathers, tables, orders, all_taps = [], [], [], 0
    for (y, rs, down), (x, ss, across) in product(_phases(height), _phases(width)):
        tables.append(_table(filters, height.out, width.out, down, across))
        orders.append(_sums(np.arange(filters) * geometry.filter_cells, rs * width.window, ss))
        lines = ceil_div(height.size - y, height.stride)
        columns = ceil_div(width.size - x, width.stride)
        gathers.append(
            Gather(
                *(groups, geometry.channels // groups, len(tables[-1]), all_taps, 0),
                *(images * lines * columns, lines, columns),
                *(height.out, width.out, 1, 1, geometry.output_cells // groups),
                *(height.size * width.size, y * width.size + x),
                *(height.stride * width.size, width.stride),
            )
        )
        all_taps += len(tables[-1])
    gathers = [gather._replace(all_taps=all_taps) for gather in gathers]
    shape = images, geometry.input_cells
    plan = _outputs(gpu, gathers, np.concatenate(tables), shape, itemsize)
    return plan._replace(order=gpu.cupy.asarray(np.concatenate(orders)))


def backward_filter(
    gpu: Launcher, geometry: ConvGeometry, images: int, itemsize: int
) -> ProductPlan:
    gather, table = _convolution(geometry, images)
    work = tiling.Product(gather.groups, gather.rows, gather.taps, gather.pixels)
    if gather.rows <= THIN_ROWS:
        kernel, tile, blocks = "thin_weights", None, work.blocks(1, _WINDOW)
        splits = work.splits(blocks, shortest=8 * BLOCK, waves=8, sharers=BLOCK)
    else:
        tile, splits = tiling.choose(work, itemsize)
        kernel, blocks = "tiled_weights", work.blocks(tile.rows, tile.columns)
    shape = geometry.filters, geometry.filter_cells
    launches = [(blocks, _struct(gather, work.span(splits), shape))]
    return ProductPlan(kernel, tile, splits, shape, launches, gpu.cupy.asarray(table))


def _outputs(
    gpu: Launcher, gathers: list[Gather], table: Array, shape: tuple[int, int], itemsize: int
) -> ProductPlan:
    """The products share one result, so the one with the longest sums chooses for all."""
    works = [tiling.Product(each.groups, each.rows, each.pixels, each.taps) for each in gathers]
    longest = max(works, key=lambda work: work.terms)
    # A thin kernel does not split its sums, so long ones need enough pixels to fill the GPU.
    thin_terms = min(max(256, longest.blocks(1, _BAND)), launch.LONGEST_SUM)
    if longest.rows <= THIN_ROWS and longest.terms <= thin_terms:
        kernel, tile, splits = "thin_outputs", None, 1
        planes = shape[0] * longest.groups * longest.rows
        bands = (planes * ceil_div(each.lines, _BAND) * each.columns for each in gathers)
        blocks = [ceil_div(threads, BLOCK) for threads in bands]
    else:
        tile, splits = tiling.choose(longest, itemsize)
        kernel, blocks = "tiled_outputs", [work.blocks(tile.rows, tile.columns) for work in works]
    launches = [
        (count, _struct(gather, work.span(splits), shape))
        for count, gather, work in zip(blocks, gathers, works, strict=True)
    ]
    return ProductPlan(kernel, tile, splits, shape, launches, gpu.cupy.asarray(table))


def _struct(gather: Gather, span: int, shape: tuple[int, int]) -> Struct:
    return launch.struct(*gather._replace(span=span, result_cells=shape[0] * shape[1]))


def _convolution(geometry: ConvGeometry, images: int) -> tuple[Gather, Array]:
    height, width, groups = clamped(geometry.height), clamped(geometry.width), geometry.groups
    gather = Gather(
        *(groups, geometry.filters // groups, geometry.filter_cells, 0, geometry.filter_cells),
        *(images * height.out * width.out, height.out, width.out),
        *(height.size, width.size, height.stride, width.stride, geometry.input_cells // groups),
        *(height.out * width.out, 0, width.out, 1),
    )
    moves = _moves(height), _moves(width)
    return gather, _table(geometry.channels // groups, height.size, width.size, *moves)


def _moves(axis: Axis) -> Array:
    return np.arange(axis.window, dtype=np.int64) * axis.dilation - axis.padding


def _phases(axis: Axis) -> list[tuple[int, Array, Array]]:
    """Each phase's first cell, the taps that land on it, and the outputs that they come from."""
    phases = []
    for first in range(min(axis.stride, axis.size)):
        outputs, rest = np.divmod(first - _moves(axis), axis.stride)
        phases.append((first, np.flatnonzero(rest == 0), outputs[rest == 0]))
    return phases


def _sums(planes: Array, rows: Array, columns: Array) -> Array:
    result: Array = planes[:, None, None] + rows[:, None] + columns
    return result.reshape(-1)


def _table(planes: int, height: int, width: int, down: Array, across: Array) -> Array:
    """A `Tap` in each row: the move in cells, then the two 32-bit moves in one number."""
    numbers = np.arange(planes, dtype=np.int64)
    cells = _sums(numbers * height * width, down * width, across)
    return np.stack([cells, _sums(0 * numbers, down & 0xFFFFFFFF, across << 32)], axis=1)
