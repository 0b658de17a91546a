"""How the direct convolution lays out and blocks one geometry, chosen by a cost model.

The output is cut into patches. The input under a patch is packed, with its padding, so that any
one tap reads consecutive cells for consecutive outputs, even from one row to the next.
Costs are in units of the time that one vector multiply-add takes.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.simd.tasks import LINE_BYTES, WORK_PER_CALL
from daphne_kernels.simd.units import VectorUnit

MAX_PACKED_BYTES = 8 << 20  # exceeded only if the input under a single output cell is larger
_MAX_PATCH_VECTORS = 256
_MAX_TILE_SIDE = 8
_CHUNK_TERMS = 384

Number = TypeVar("Number")


class Arguments(NamedTuple, Generic[Number]):
    """What the generated function takes after the task control."""

    images: Number
    image_step: Number  # bytes from one image to the next
    cell_step: Number  # and from one cell to the next
    filters: Number
    bias: Number
    offsets: Number
    result: Number


class Cut(NamedTuple):
    """One axis of a patch, `outputs` long, and of the input packed for it.

    The input is dealt into `phases` copies. Copy p holds the cells under tap p, a stride apart,
    and serves tap p + phases as well, `shift` cells further on.
    """

    axis: Axis
    outputs: int
    phases: int

    @property
    def shift(self) -> int:
        shared = self.phases < self.axis.window
        return self.phases * self.axis.dilation // self.axis.stride if shared else 0

    @property
    def halo(self) -> int:
        """How many more cells than outputs a copy holds."""
        return (self.axis.window - 1) // self.phases * self.shift

    @property
    def reach(self) -> int:
        """How many cells of the padded image the patch depends on."""
        return (self.outputs - 1) * self.axis.stride + self.axis.reach

    @property
    def pieces(self) -> int:
        return ceil_div(self.axis.out, self.outputs)

    @property
    def pitch(self) -> int:
        """Cells from one packed row to the next. The padding between two rows serves both."""
        axis, length = self.axis, self.outputs + self.halo
        if self.outputs < axis.out:
            return length
        leading = ceil_div(axis.padding - (self.phases - 1) * axis.dilation, axis.stride)
        trailing = length - ceil_div(axis.size + axis.padding, axis.stride)
        return length - max(0, min(leading, trailing, self.halo))


class Tile(NamedTuple):
    """The sums that are held in registers."""

    filters: int
    vectors: int

    @property
    def cost(self) -> float:
        """Of one term: the multiply-adds, their latency or the loads, whichever takes longest."""
        loads = 2 * self.vectors + self.filters  # an unaligned vector lies in two cache lines
        return max(self.filters * self.vectors, 8, loads) + loads / 16


class Plan(NamedTuple):
    """Everything that the generated code depends on."""

    geometry: ConvGeometry
    unit: VectorUnit
    itemsize: int
    adjacent: bool  # whether an image's cells lie side by side
    tile: Tile
    rows: Cut
    columns: Cut

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    @property
    def channels(self) -> int:
        """In one group, as are `filters`, `blocks` and `patches`."""
        return self.geometry.channels // self.geometry.groups

    @property
    def filters(self) -> int:
        return self.geometry.filters // self.geometry.groups

    @property
    def blocks(self) -> int:
        return ceil_div(self.filters, self.tile.filters)

    @property
    def patches(self) -> int:
        return self.rows.pieces * self.columns.pieces

    @property
    def chunk(self) -> int:
        """Terms summed on their own before they join the total, which bounds rounding errors."""
        terms = self.geometry.filter_cells
        return ceil_div(terms, ceil_div(terms, max(_CHUNK_TERMS, math.isqrt(terms))))

    @property
    def plane_cells(self) -> int:
        """From one packed plane to the next. A channel has one for each pair of phases."""
        cells = (self.rows.outputs + self.rows.halo - 1) * self.columns.pitch
        cells += self.columns.outputs + self.columns.halo
        line = LINE_BYTES // self.itemsize
        # An odd number of lines spreads the planes over all the sets of a cache.
        return cells if cells < line else (ceil_div(cells, line) | 1) * line

    @property
    def packed_cells(self) -> int:
        return self.channels * self.rows.phases * self.columns.phases * self.plane_cells

    @property
    def sum_cells(self) -> int:
        """Room for one filter's sums over a patch, and for a vector that reads past them."""
        return (self.vectors(self.rows.outputs) + 1) * self.lanes

    @property
    def scratch_bytes(self) -> int:
        """The sums of a block of filters, the packed input, and a vector's overrun."""
        return (self.tile.filters * self.sum_cells + self.packed_cells + self.lanes) * self.itemsize

    @property
    def steps(self) -> int:
        """How often one task goes round the innermost loop of a whole tile."""
        tiles = max(1, self.vectors(self.rows.outputs) // self.tile.vectors)
        return tiles * self.geometry.filter_cells

    def vectors(self, rows: int) -> int:
        return ceil_div((rows - 1) * self.columns.pitch + self.columns.outputs, self.lanes)

    def offsets(self) -> Array:
        """For each term of a filter, the packed cell that a patch's first output reads."""
        rows, columns, plane = self.rows, self.columns, self.plane_cells
        down, row_phase = np.divmod(np.arange(rows.axis.window), rows.phases)
        across, column_phase = np.divmod(np.arange(columns.axis.window), columns.phases)
        by_channel = np.arange(self.channels) * (rows.phases * columns.phases * plane)
        by_row = row_phase * (columns.phases * plane) + down * (rows.shift * columns.pitch)
        by_column = column_phase * plane + across * columns.shift
        return np.ravel(by_channel[:, None, None] + by_row[:, None] + by_column).astype(np.int64)

    def cost(self) -> float:
        """Of one group of one image."""
        bands, rest = divmod(self.rows.axis.out, self.rows.outputs)
        strip = bands * self._patch_cost(self.rows.outputs) + (rest and self._patch_cost(rest))
        return strip * self.columns.pieces

    def _patch_cost(self, rows: int) -> float:
        columns, lanes, terms = self.columns, self.lanes, self.geometry.filter_cells
        tiles, singles = divmod(self.vectors(rows), self.tile.vectors)
        per_term = tiles * self.tile.cost + singles * Tile(self.tile.filters, 1).cost
        packed_bytes = self.packed_cells * self.itemsize
        spilled = max(0.0, 1 - self.unit.cache_bytes / packed_bytes)
        reread = packed_bytes / LINE_BYTES * (0.5 + 8 * spilled)
        multiply = self.blocks * (terms * per_term + reread)
        fetch_filters = self.filters * terms * self.itemsize / LINE_BYTES * 8
        # Each run of cells that is read or written starts with a wait for memory.
        wait = 100 * (1 if columns.pieces == 1 else rows)
        packed_row = 4 * ceil_div(columns.outputs + columns.halo, lanes) + 4
        packed_rows = self.rows.phases * columns.phases * (rows + self.rows.halo)
        pack = self.channels * (packed_rows * packed_row + wait)
        unpack = self.filters * (rows * (2 * ceil_div(columns.outputs, lanes) + 4) + wait)
        return multiply + fetch_filters + pack + unpack


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def choose(geometry: ConvGeometry, unit: VectorUnit, itemsize: int, adjacent: bool) -> Plan:
    """The cheapest plan. It depends on neither the batch size nor the number of threads."""
    geometry = _flattened(geometry)
    height, width = geometry.height, geometry.width
    tile = _tile(geometry.filters // geometry.groups, unit)
    single_cell = Cut(height, 1, height.window), Cut(width, 1, width.window)
    smallest = Plan(geometry, unit, itemsize, adjacent, tile, *single_cell)
    return min([smallest, *_candidates(smallest)], key=Plan.cost)


def _flattened(geometry: ConvGeometry) -> ConvGeometry:
    """A pointwise convolution has no use for rows, so its image is taken as a single one."""
    height, width = geometry.height, geometry.width
    if any((axis.window, axis.stride, axis.padding) != (1, 1, 0) for axis in (height, width)):
        return geometry
    axes = Axis("height", 1, 1), Axis("width", height.size * width.size, 1)
    return ConvGeometry(geometry.channels, geometry.filters, *axes, geometry.groups)


def _tile(filters: int, unit: VectorUnit) -> Tile:
    # Besides the sums, registers hold one vector of input for each column and one weight.
    tiles = [
        Tile(side, min((unit.registers - 1) // (side + 1), _MAX_TILE_SIDE))
        for side in range(1, min(filters, _MAX_TILE_SIDE) + 1)
    ]
    return min(tiles, key=lambda tile: ceil_div(filters, tile.filters) * tile.cost / tile.vectors)


def _candidates(base: Plan) -> Iterator[Plan]:
    height, width = base.geometry.height, base.geometry.width
    # One block of filters over one patch cannot be interrupted, so long sums get small patches.
    affordable = WORK_PER_CALL // (4 * base.geometry.filter_cells * base.tile.filters)
    most_cells = max(1, min(_MAX_PATCH_VECTORS, affordable)) * base.lanes
    tile_cells = base.tile.vectors * base.lanes
    strips = {width.out, base.lanes, *(tile_cells << doubling for doubling in range(7))}
    for strip, row_phases, column_phases in product(sorted(strips), phases(height), phases(width)):
        if strip > width.out:
            return
        columns = Cut(width, strip, column_phases)
        for band in _even_pieces(height.out, 1 + (most_cells - strip) // columns.pitch):
            plan = base._replace(rows=Cut(height, band, row_phases), columns=columns)
            if plan.packed_cells * plan.itemsize <= MAX_PACKED_BYTES:
                yield plan


def phases(axis: Axis) -> list[int]:
    """As few copies as the stride allows; or one for each tap, which needs no halo."""
    fewest = axis.stride // math.gcd(axis.stride, axis.dilation)
    return [fewest, axis.window] if fewest < axis.window else [axis.window]


def _even_pieces(size: int, most: int) -> Iterator[int]:
    """Falling lengths, from `most` at most, that cut `size` into nearly equal pieces."""
    while most >= 1:
        length = ceil_div(size, ceil_div(size, most))
        yield length
        most = length * 3 // 4
