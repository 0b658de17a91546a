"""How Winograd's convolution tiles and blocks one geometry, and what that costs.

Vectors run across channels and filters, so that a small image fills them as well as a large one.
With a dilation of d, the cells of a tile lie d apart, and d interleaved tiles make a span.
"""

import functools
from dataclasses import dataclass
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.conv.blocking import PatchPlan, RegisterTile
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.winograd.accuracy import Accuracy
from daphne_kernels.simd.conv.winograd.matrices import Matrices, Matrix
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.system import machine
from daphne_kernels.system.machine import LINE_BYTES, odd_lines

_TEAM = 3  # threads that a plan allows for. Their real number must not change the result.

Place = TypeVar("Place")


class Report:
    """The places in the table of integers through which the code reports on its results."""

    WATCHES_SIGN = 0  # set by the caller, if it wants the next entry
    NEGATIVE_RESULTS = 1  # not 0 if a result was negative before its bias
    FAILED_PATCHES = 2  # from here on an entry for each patch, not 0 if it must be computed again


@dataclass(frozen=True)
class WinogradPlan(PatchPlan):
    """A patch has a whole number of spans. Sizes are in cells."""

    down: Matrices
    across: Matrices
    chunk: int  # channels that are summed on their own; a multiple of the lanes
    tile: RegisterTile
    keeps_filters: bool = False  # a thread transforms them all once, not each chunk when it is due

    @property
    def products(self) -> int:
        return self.down.products * self.across.products

    @property
    def block(self) -> int:
        return self.tile.vectors * self.lanes

    @property
    def chunks(self) -> int:
        return ceil_div(self.problem.channels, self.chunk)

    @property
    def tiles(self) -> int:
        """In a whole patch, with those that fill the last registers."""
        positions = self.down.positions * self.across.positions
        tiles = self.images_per_patch * self.rows.outputs * self.columns.outputs // positions
        return round_up(tiles, self.tile.rows)

    @property
    def input_extent(self) -> tuple[int, int]:
        """The rows and columns of the input that are read for a patch."""
        rows, columns = self.rows, self.columns
        whole = columns.pieces == 1 and columns.reach + self.lanes > columns.axis.size
        width = columns.axis.size if whole else min(columns.reach, columns.axis.size)
        return min(rows.reach, rows.axis.size), width

    @property
    def pitches(self) -> list[int]:
        """From one product to the next, in the transformed input, filters and sums."""
        filters = min(self.chunk, self.problem.channels) * self.block
        sizes = self.tiles * self.chunk, filters, self.tiles * self.block
        return [odd_lines(cells, self.itemsize) for cells in sizes]

    @property
    def windows(self) -> tuple[list[list[int]], list[list[int]]]:
        """Down and across a tile, the cells that each of its results reads."""
        height, width = self.problem.height, self.problem.width
        return height.windows(self.down.positions), width.windows(self.across.positions)

    @property
    def column_vectors(self) -> int:
        """That have a lane for each of a tile's rows of results."""
        return ceil_div(self.down.results, self.lanes)

    @property
    def regions(self) -> "ScratchLayout[int]":
        problem, lanes, products = self.problem, self.lanes, self.products
        (rows, columns), (inputs, filters, sums) = self.input_extent, self.pitches
        results = self.columns.outputs * problem.width.out_stride
        staged = max(rows * columns, lanes * problem.taps, self.down.results * results + lanes)
        halfway = max(self.columns.reach, results, problem.width.axis.window) | 1
        return ScratchLayout(
            zeros=columns * lanes,
            staged=staged * lanes,
            halfway=self.down.products * halfway * lanes,
            inputs=self.chunks * products * inputs,
            filters=(self.blocks * self.chunks if self.keeps_filters else 1) * products * filters,
            sums=products * sums,
            pixel_energy=(self.images_per_patch * rows * columns // lanes + 2) * lanes,
            column_energy=self.columns.reach * self.column_vectors * lanes,
            weakest_window=round_up(2 * self.tiles, lanes),
            tap_energy=self.block * problem.taps,
            weakest_weights=(self.blocks if self.keeps_filters else 1) * 2 * self.block,
            tile_energy=self._tiles_across * lanes,
        )

    @property
    def accuracy(self) -> Accuracy:
        sizes = self.problem.channels, self.problem.taps, self.chunk, self.itemsize
        return Accuracy(self.down, self.across, *sizes)

    def task(self) -> Task:
        return self._task(self.cost(self.images_per_patch), sum(self.regions))

    def cost(self, images: int) -> float:
        problem, regions, vectors = self.problem, self.regions, self.tile.vectors
        input_vectors = ceil_div(problem.channels, self.lanes)
        filter_vectors = problem.channels * self.blocks * vectors
        # To move a vector costs more as what lies between two uses of it outgrows the core's cache.
        reused = regions.sums + (0 if self.keeps_filters else regions.filters)
        near = self._move(reused, machine.RUN_MISS)
        far = self._move(sum(regions), machine.STREAM_MISS)
        written = self._move(regions.inputs + reused, 1.5 * machine.RUN_MISS)

        transform_filters = filter_vectors * (self._filter_cost() + self.products * near)
        per_patch = filter_vectors * self.products * (far if self.keeps_filters else near)
        per_patch += 0 if self.keeps_filters else transform_filters
        per_band = input_vectors * _copy(*self.input_extent, problem.width.size, self.lanes)
        row_in = input_vectors * self._input_row_cost()
        row_out = ceil_div(problem.filters, self.lanes) * self._output_row_cost()
        multiply = (problem.channels * self.tile.cost + 10 * self.chunks) / self.tile.rows
        per_block = multiply + self.chunks * vectors * (0.5 + 2 * near) + input_vectors * far
        per_tile = self.products * (self.blocks * per_block + input_vectors * written)

        total, patches, band = 0.0, 0, self.rows.outputs // self.down.positions
        for (count, times), (rows, bands) in product(
            _shares(images, self.images_per_patch),
            _shares(tiles_along(problem.height, self.down.positions), band),
        ):
            tiles = round_up(count * rows * self._tiles_across, self.tile.rows)
            patch = per_patch + count * (per_band + rows * (row_in + row_out)) + tiles * per_tile
            repeats = times * bands * self.columns.pieces * problem.groups
            total, patches = total + repeats * patch, patches + repeats
        # Threads repeat some work, and wait for the last task.
        last_task = total / patches / self.blocks
        repeated = self.images_per_patch * (per_band + band * row_in) + last_task
        if self.keeps_filters:
            total, repeated = total + transform_filters, repeated + 2 * transform_filters
        return total + (_TEAM - 1) / 2 * repeated

    @property
    def _tiles_across(self) -> int:
        return self.columns.outputs // self.across.positions

    def _move(self, cells_between: int, when_spilled: float) -> float:
        spilled = self.unit.caches.l2_miss_rate(0.8 * cells_between * self.itemsize)
        return (0.5 + spilled * when_spilled) * self.unit.vector_bytes / LINE_BYTES

    def _filter_cost(self) -> float:
        """Of transforming a vector of filters for one channel."""
        problem = self.problem
        moved = max(problem.taps, 0.8 * self.lanes) if problem.backward else problem.taps
        down = problem.width.axis.window * _operations(self.down.filters)
        return 7 * moved + down + self.down.products * _pass(self.across.filters)

    def _input_row_cost(self) -> float:
        """Of transforming a row of tiles, for a vector of channels."""
        across = self._tiles_across * self.down.products * _pass(self.across.inputs)
        return self.columns.reach * _pass(self.down.inputs) + across

    def _output_row_cost(self) -> float:
        """Of transforming and writing a row of tiles, for a vector of filters."""
        down, across, width = self.down, self.across, self.problem.width.results
        results = min(self._tiles_across * across.results, width)
        first = self._tiles_across * down.products * (_pass(across.outputs) + across.products / 2)
        pitch = width * self.problem.height.dilation
        return (
            first + results * _pass(down.outputs) + _copy(down.results, results, pitch, self.lanes)
        )


class ScratchLayout(NamedTuple, Generic[Place]):
    """The parts of a thread's scratch memory, in order."""

    zeros: Place  # a row of padding
    staged: Place  # cells on their way to or from an operand, with a lane for each plane
    halfway: Place  # a row of tiles, transformed along one axis
    inputs: Place  # chunk x product x tile x channel
    filters: Place  # [block x chunk x] product x channel x filter
    sums: Place  # product x tile x filter
    # The guard's sums of squares:
    pixel_energy: Place  # image x row x column, over all channels
    column_energy: Place  # column x result row, for one row of tiles
    weakest_window: Place  # tile x (the energy, 1 if the tile reaches into the padding)
    tap_energy: Place  # vector of filters x tap x filter, over all channels
    weakest_weights: Place  # [block x] vector of filters x (inside, at the border) x filter
    tile_energy: Place  # tile x filter, for the sums of one row of tiles


def tiles_along(sliding: SlidingAxis, positions: int) -> int:
    spans, rest = divmod(sliding.out, positions * sliding.dilation)
    return spans * sliding.dilation + min(rest, sliding.dilation)


def _shares(count: int, size: int) -> list[tuple[int, int]]:
    """The sizes of the pieces of `count`, and how often each occurs."""
    return [pair for pair in ((size, count // size), (count % size, 1)) if all(pair)]


@functools.lru_cache(maxsize=1024)
def _operations(matrix: Matrix) -> float:
    """About as many as `combine` emits, which shares work between pairs of rows or columns."""
    return sum(weight != 0 for row in matrix for weight in row) / 2


def _pass(matrix: Matrix) -> float:
    """Of applying a matrix to vectors in memory."""
    return max(_operations(matrix), 2 * len(matrix), len(matrix[0])) + 3


def _copy(rows: int, columns: int, width: int, lanes: int) -> float:
    """Of transposing a rectangle of planes that are `width` wide, and of waiting for memory."""
    runs, length = (1, rows * columns) if columns == width else (rows, columns)
    return runs * lanes * ((machine.TRANSPOSE + 2) * ceil_div(length, lanes) + 12)
