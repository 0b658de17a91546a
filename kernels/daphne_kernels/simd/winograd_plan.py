"""How Winograd's convolution tiles and blocks one geometry, chosen by a cost model.

Vectors run across channels and filters, so that a small image fills them as well as a large one.
Costs are in the units of `conv_plan`, whose cheapest plan is the one to beat.
"""

import functools
import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from daphne_kernels.simd.conv_launch import Schedule
from daphne_kernels.simd.conv_plan import Cut, ceil_div, even_pieces
from daphne_kernels.simd.conv_problem import Problem, Sweep
from daphne_kernels.simd.tasks import LINE_BYTES
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.simd.winograd_matrices import MOST_POINTS, Matrices, Matrix, Method, derive

MAX_SCRATCH_BYTES = 8 << 20
_TOLERANCE = {4: 1e-5, 8: 1e-12}
_ROUNDING = {4: 2.0**-24, 8: 2.0**-53}
_PLANNED_ERROR = 0.5  # of the tolerance, on random data
_ACCEPTED_ERROR = 0.9  # and as estimated from the data at hand
_MOST_PRODUCTS = 20  # along an axis, unless the window has more taps; this bounds the code
_MOST_TILES = 200
_CHUNK_BYTES = 256
_TEAM = 3  # threads that a plan allows for. Their real number must not change the result.
_METHODS_TRIED = 4


class Tile(NamedTuple):
    """The sums that are held in registers."""

    tiles: int
    vectors: int  # of filters

    @property
    def cost(self) -> float:
        """Of one channel: the multiply-adds, their latency or the loads, whichever is longest."""
        loads = self.tiles + self.vectors
        return max(self.tiles * self.vectors, 8, loads) + loads / 8


class Plan(NamedTuple):
    """Everything that the generated code depends on. Sizes are in cells."""

    problem: Problem
    unit: VectorUnit
    itemsize: int
    adjacent: bool
    methods: tuple[Method, Method]
    chunk: int  # channels that are summed on their own; a multiple of the lanes
    tile: Tile
    rows: Cut  # a patch has a whole number of tiles
    columns: Cut
    abreast: int
    keeps_filters: bool  # whether a thread transforms all filters once, or a chunk when it is due

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    @property
    def down(self) -> Matrices:
        return derive(self.problem.height, self.methods[0])

    @property
    def across(self) -> Matrices:
        return derive(self.problem.width, self.methods[1])

    @property
    def products(self) -> int:
        return self.down.products * self.across.products

    @property
    def block(self) -> int:
        """The filters of one task."""
        return self.tile.vectors * self.lanes

    @property
    def blocks(self) -> int:
        return ceil_div(self.problem.filters, self.block)

    @property
    def chunks(self) -> int:
        return ceil_div(self.problem.channels, self.chunk)

    @property
    def tiles(self) -> int:
        """In a whole patch, with those that fill the last registers."""
        stops = self.methods[0].stops * self.methods[1].stops
        tiles = self.abreast * self.rows.outputs * self.columns.outputs // stops
        return ceil_div(tiles, self.tile.tiles) * self.tile.tiles

    @property
    def under(self) -> tuple[int, int]:
        """The rows and columns of the input that are read for a patch."""
        rows, columns = self.rows, self.columns
        whole = columns.pieces == 1 and columns.reach + self.lanes > columns.axis.size
        width = columns.axis.size if whole else min(columns.reach, columns.axis.size)
        return min(rows.reach, rows.axis.size), width

    @property
    def pitches(self) -> tuple[int, int, int]:
        """From one product to the next, in the transformed input, filters and sums."""
        line = LINE_BYTES // self.itemsize
        # An odd number of lines spreads the products over all the sets of a cache.
        inputs, filters, sums = (
            (ceil_div(cells, line) | 1) * line
            for cells in (
                self.tiles * self.chunk,
                min(self.chunk, self.problem.channels) * self.block,
                self.tiles * self.block,
            )
        )
        return inputs, filters, sums

    @property
    def spaces(self) -> "Spaces":
        problem, lanes, products = self.problem, self.lanes, self.products
        (rows, columns), (inputs, filters, sums) = self.under, self.pitches
        results = self.columns.outputs * problem.width.spread
        staged = max(rows * columns, lanes * problem.taps, self.down.results * results + lanes)
        return Spaces(
            zeros=columns * lanes,
            staged=staged * lanes,
            halfway=self.down.products
            * (max(self.columns.reach, results, problem.width.axis.window) | 1)
            * lanes,
            inputs=self.chunks * products * inputs,
            filters=(self.blocks * self.chunks if self.keeps_filters else 1) * products * filters,
            sums=products * sums,
        )

    @property
    def error(self) -> float:
        """What to expect on random data, as a share of the tolerance."""
        roundings = 4 + (min(self.chunk, self.problem.channels) + self.chunks) / 11
        relative = math.sqrt(self.down.noise * self.across.noise * roundings)
        return relative * _ROUNDING[self.itemsize] / _TOLERANCE[self.itemsize]

    @property
    def most_energy(self) -> float:
        """The squares of the summed products may add up to this many times those of the results."""
        return self.down.energy * self.across.energy * (_ACCEPTED_ERROR / self.error) ** 2

    def schedule(self) -> Schedule:
        groups, patches = self.problem.groups, self.rows.pieces * self.columns.pieces
        return Schedule(
            plan=f"winograd {self}",
            abreast=self.abreast,
            tasks=groups * patches * self.blocks,
            work=self.cost(self.abreast),
            grain=self.blocks,
            scratch_bytes=sum(self.spaces) * self.itemsize,
            table=b"",
        )

    def source(self) -> str:
        from daphne_kernels.simd import winograd_generator

        return winograd_generator.generate(self)

    def cost(self, images: int) -> float:
        problem, (high, wide), spaces = self.problem, self.methods, self.spaces
        down, across, products = self.down, self.across, self.products
        per_line = LINE_BYTES // self.itemsize
        input_vectors = ceil_div(problem.channels, self.lanes)
        output_vectors = ceil_div(problem.filters, self.lanes)
        reach, filter_vectors = (
            self.columns.reach,
            problem.channels * self.blocks * self.tile.vectors,
        )

        # What is read again comes from the core's cache, as far as that holds it.
        working = (spaces.inputs + spaces.filters + spaces.sums) * self.itemsize
        reused = (spaces.sums + (0 if self.keeps_filters else spaces.filters)) * self.itemsize
        far, near = (
            2 * max(0.0, 1 - self.unit.cache_bytes / size) for size in (working, 1.5 * reused)
        )
        far_line, near_line = ((0.5 + spill) * self.lanes / per_line for spill in (far, near))

        taps = problem.taps if not problem.backward else max(problem.taps, self.lanes * 0.8)
        one_filter = 7 * taps + problem.width.axis.window * _operations(down.filters)
        one_filter += down.products * _pass(across.filters) + products * near_line
        transform_filters = filter_vectors * one_filter
        read_filters = filter_vectors * products * (far_line if self.keeps_filters else near_line)
        per_patch = read_filters + (0 if self.keeps_filters else transform_filters)

        tiles_across = self.columns.outputs // wide.stops
        per_tile_row = input_vectors * (
            reach * _pass(down.inputs) + tiles_across * down.products * _pass(across.inputs)
        )
        per_band = input_vectors * _copy(*self.under, problem.width.size, self.lanes)
        transform_inputs = self.abreast * (per_band + per_tile_row * self.rows.outputs / high.stops)
        results = min(tiles_across * across.results, problem.width.results)
        per_tile_row += output_vectors * (
            results * _pass(down.outputs)
            + tiles_across * down.products * (_pass(across.outputs) + across.products / 2)
            + _copy(down.results, results, problem.width.results, self.lanes)
        )
        multiply = problem.channels * self.tile.cost / self.tile.tiles
        multiply += self.chunks * (self.tile.vectors * (0.5 + 2 * near_line) + 10 / self.tile.tiles)
        per_tile = products * (
            self.blocks * multiply + (self.blocks + 1) * input_vectors * far_line
        )

        total, patches = 0.0, 0
        for (count, times), (rows, bands) in product(
            _shares(images, self.abreast),
            _shares(ceil_div(problem.height.out, high.stops), self.rows.outputs // high.stops),
        ):
            tiles = ceil_div(count * rows * tiles_across, self.tile.tiles) * self.tile.tiles
            patch = per_patch + count * (per_band + rows * per_tile_row) + tiles * per_tile
            repeats = times * bands * self.columns.pieces * problem.groups
            total, patches = total + repeats * patch, patches + repeats
        # Threads repeat some work, and wait for the last task.
        repeated = transform_inputs + total / patches / self.blocks
        if self.keeps_filters:
            total += transform_filters * problem.groups
            repeated += 2 * transform_filters * problem.groups
        return total + (_TEAM - 1) / 2 * repeated


class Spaces(NamedTuple):
    """The parts of a thread's scratch memory, in order."""

    zeros: int  # a row of padding
    staged: int  # cells on their way to or from an operand, with a lane for each plane
    halfway: int  # a row of tiles, transformed along one axis
    inputs: int  # chunk x product x tile x channel
    filters: int  # [block x chunk x] product x channel x filter
    sums: int  # product x tile x filter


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
    return runs * lanes * (8 * ceil_div(length, lanes) + 12)


def choose(
    problem: Problem, unit: VectorUnit, itemsize: int, adjacent: bool, images: int
) -> Plan | None:
    """The cheapest plan that is accurate enough, or None if none fits in its scratch memory."""
    lanes = unit.vector_bytes // itemsize
    chunks = ceil_div(problem.channels * itemsize, _CHUNK_BYTES)
    chunk = ceil_div(problem.channels, chunks * lanes) * lanes
    firsts = []
    for high, wide in product(methods(problem.height), methods(problem.width)):
        cuts = Cut(problem.height, high.stops, 1), Cut(problem.width, wide.stops, 1)
        plan = Plan(
            problem, unit, itemsize, adjacent, (high, wide), chunk, Tile(1, 1), *cuts, 1, False
        )
        if plan.error <= _PLANNED_ERROR:
            firsts.append(plan)
    firsts.sort(key=lambda plan: _rough_cost(plan, images))
    for start in range(0, len(firsts), _METHODS_TRIED):
        plans = [
            plan
            for first in firsts[start : start + _METHODS_TRIED]
            for plan in _blockings(first, images)
        ]
        if plans:
            return min(plans, key=lambda plan: plan.cost(images))
    return None


def methods(sweep: Sweep) -> Iterator[Method]:
    longest = ceil_div(sweep.axis.window, sweep.axis.stride)
    yield Method(1, longest)
    for piece in {longest, ceil_div(longest, 2) if longest > 4 else longest} - {1}:
        for stops in range(2, min(sweep.out, MOST_POINTS + 1 - piece) + 1):
            # Of the tiles that cover the axis in as many steps, the smallest is best.
            tight = ceil_div(sweep.out, ceil_div(sweep.out, stops)) == stops
            if tight and derive(sweep, Method(stops, piece)).products <= _MOST_PRODUCTS:
                yield Method(stops, piece)


def _rough_cost(plan: Plan, images: int) -> float:
    """Enough to rank the methods: products, each with a share in the transforms."""
    problem, lanes = plan.problem, plan.lanes
    tiles = images * plan.rows.pieces * plan.columns.pieces
    inputs, outputs = ceil_div(problem.channels, lanes), ceil_div(problem.filters, lanes)
    each = 3 + (plan.down.products + plan.across.products) / 4
    per_tile = problem.channels * outputs + each * (inputs + outputs)
    filters = 5 * problem.channels * outputs * ceil_div(tiles, _MOST_TILES // 2)
    return plan.products * (tiles * per_tile + filters)


def _blockings(first: Plan, images: int) -> Iterator[Plan]:
    """Variants of a plan whose patch is a single tile."""
    problem, (high, wide) = first.problem, first.methods
    vectors = ceil_div(problem.filters, first.lanes)
    for abreast, rows, columns in _patches(images, first.rows.pieces, first.columns.pieces):
        patch = first._replace(
            abreast=abreast,
            rows=Cut(problem.height, rows * high.stops, 1),
            columns=Cut(problem.width, columns * wide.stops, 1),
        )
        for tile in _tiles(abreast * rows * columns, vectors, first.unit):
            # Kept filters would serve one group only.
            for keeps_filters in (False, True)[: 1 + (problem.groups == 1)]:
                plan = patch._replace(tile=tile, keeps_filters=keeps_filters)
                if sum(plan.spaces) * plan.itemsize <= MAX_SCRATCH_BYTES:
                    yield plan


def _patches(images: int, rows: int, columns: int) -> Iterator[tuple[int, int, int]]:
    """Images, rows and columns of tiles, in falling numbers down to a few tiles."""
    for count in even_pieces(images, _MOST_TILES // (rows * columns)):
        yield count, rows, columns
    for band in even_pieces(rows, min(rows - 1, _MOST_TILES // columns)):
        yield 1, band, columns
    for strip in even_pieces(columns, min(columns - 1, _MOST_TILES // 4)):
        if strip >= 8 or columns <= 8:
            yield 1, 1, strip


def _tiles(tiles: int, vectors: int, unit: VectorUnit) -> Iterator[Tile]:
    """Besides the sums, registers hold the weights of one channel and one input."""
    for width in (1, 2, 3, 4):
        if width == vectors or (1 < width < vectors and (vectors % width == 0 or width == 2)):
            most = min((unit.registers - 1) // width - 1, 16)
            yield Tile(ceil_div(tiles, ceil_div(tiles, most)), width)
