"""How the direct convolution lays out and blocks one geometry, chosen by a cost model.

The output is cut into patches. The input under a patch is packed, with its padding, so that any
one tap reads consecutive cells for consecutive outputs, even from one row to the next.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.blocking import PatchAxis, PatchPlan, even_pieces, evenly
from daphne_kernels.simd.conv.problem import Problem, SlidingAxis
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.runtime.tasks import WORK_PER_CALL
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import machine
from daphne_kernels.system.machine import LINE_BYTES, odd_lines

MAX_PACKED_BYTES = 8 << 20  # exceeded only if the input under a single output cell is larger
_MAX_PATCH_VECTORS = 256
_MAX_TILE_SIDE = 8
_PANEL_TERMS = 64  # enough to hide the writing of a line
_CHUNK_TERMS = 384
_STREAM_COPY = 10  # of copying a line into a tile's stream
_TILES_PER_GATHER = 6
# What a term of a data gradient costs more when its weights come from beyond the core's cache.
_FAR_GATHER, _FAR_WEIGHT = 24, 4
_KEPT_TERMS = 1 << 15  # a longer table is made anew for each call
_IMAGES_PER_PATCH = (2, 3, 4, 8, 16, 48)  # numbers of small images to try in one patch


class Tile(NamedTuple):
    """The sums that are held in registers."""

    filters: int
    vectors: int

    @property
    def cost(self) -> float:
        """Of one term: the multiply-adds, their latency or the loads, whichever takes longest."""
        loads = 2 * self.vectors + self.filters  # an unaligned vector lies in two cache lines
        return max(self.filters * self.vectors, machine.FMA_LATENCY, loads) + loads / 16


@dataclass(frozen=True)
class DirectPlan(PatchPlan):
    """The rows of the images that share a patch are laid end to end."""

    tile: Tile
    in_place: bool = False  # the input needs no packing, and is read where it lies
    # Each tile's input lies together, term after term. This needs a phase for each tap.
    streamed: bool = False

    @property
    def block(self) -> int:
        return self.tile.filters

    @property
    def pitch(self) -> int:
        """Cells from one row of a patch to the next, both in the packed input and in the sums."""
        return self.images_per_patch * self.columns.pitch

    @property
    def width(self) -> int:
        """Cells from the first output in a row of a patch to the last."""
        return self.pitch - self.columns.pitch + self.columns.outputs

    @property
    def is_panel(self) -> bool:
        """Whether a patch is one tile and one cache line wide, and has a single tap.

        Its packed input is then one short stream, and prefetching hides every wait for memory.
        """
        one_line = self.width == self.tile_cells == LINE_BYTES // self.itemsize
        packed_once = not (self.in_place or self.streamed)
        return one_line and self.problem.pointwise and self.contiguous and packed_once

    @property
    def chunk(self) -> int:
        """Terms summed on their own before they join the total, which bounds rounding errors."""
        terms = self.problem.terms
        return evenly(terms, max(_CHUNK_TERMS, math.isqrt(terms)))

    @property
    def writes_through(self) -> bool:
        """Whether a tile's sums are complete, and lie as in the result, so go straight there."""
        problem, columns = self.problem, self.columns
        gapless = self.rows.outputs == 1 or self.pitch == columns.outputs == columns.axis.out
        is_complete = problem.out_phases == 1 and self.chunk == problem.terms
        return is_complete and gapless and self.images_per_patch == 1

    @property
    def planes(self) -> int:
        """That are packed. A channel has one for each pair of phases."""
        return self.problem.channels * self.rows.phases * self.columns.phases

    @property
    def tile_cells(self) -> int:
        return self.tile.vectors * self.lanes

    @property
    def tile_pitch(self) -> int:
        """From one tile's stream to the next, if `streamed`."""
        return odd_lines(self.planes * self.tile_cells, self.itemsize)

    @property
    def plane_cells(self) -> int:
        """From one packed plane to the next."""
        if self.in_place:
            return self.problem.input_plane
        if self.streamed:
            return self.tile_cells
        cells = (self.rows.outputs + self.rows.halo - 1) * self.pitch
        cells += self.width + self.columns.halo
        return cells if cells * self.itemsize < LINE_BYTES else odd_lines(cells, self.itemsize)

    @property
    def packed_cells(self) -> int:
        if self.in_place:
            return 0
        if self.streamed:
            return ceil_div(self.vectors(self.rows.outputs), self.tile.vectors) * self.tile_pitch
        return self.planes * self.plane_cells

    @property
    def sum_cells(self) -> int:
        """Room for one filter's sums over a patch, and for a vector that reads past them."""
        return (self.vectors(self.rows.outputs) + 1) * self.lanes

    @property
    def block_cells(self) -> int:
        """Room for the sums of a block of filters, in each stride phase along a row."""
        return self.columns.axis.out_stride * self.tile.filters * self.sum_cells

    @property
    def weight_cells(self) -> int:
        """Room to gather a chunk of a data gradient's weights, if enough tiles then share them."""
        shared = self.vectors(self.rows.outputs) >= _TILES_PER_GATHER * self.tile.vectors
        if not (self.problem.backward and self.problem.channels > 1 and shared):
            return 0
        return odd_lines(self.chunk * self.tile.filters, self.itemsize)

    @property
    def unroll(self) -> int:
        """The terms in a round of the innermost loop. They divide a short sum evenly."""
        terms = self.problem.terms
        if self.problem.backward or self.problem.pointwise or self.chunk < terms:
            return 1
        return next(each for each in (3, 4, 5, 7, 2, 1) if terms % each == 0)

    @property
    def fetches(self) -> int:
        """How often such a round prefetches: enough for the tile's own results."""
        lines = self.tile.filters * self.tile_cells * self.itemsize / LINE_BYTES
        return min(self.unroll, math.ceil(lines * self.unroll / self.problem.terms))

    @property
    def steps(self) -> int:
        """How often one task prefetches in the innermost loop of a whole tile."""
        tiles = max(1, self.vectors(self.rows.outputs) // self.tile.vectors)
        return tiles * self.problem.terms // self.unroll * self.fetches

    def vectors(self, rows: int) -> int:
        return ceil_div((rows - 1) * self.pitch + self.width, self.lanes)

    def table(self) -> Array:
        """For each term, the packed cell that a patch's first output reads.

        A data gradient's table starts with each stride phase's first term, and the number of terms.
        Then each term has two entries: that cell, and the place of its weight.
        """
        problem, rows, columns, plane = self.problem, self.rows, self.columns, self.plane_cells
        row_taps, row_out_phases = rows.axis.taps()
        column_taps, column_out_phases = columns.axis.taps()
        down, row_phase = np.divmod(row_taps, rows.phases)
        across, column_phase = np.divmod(column_taps, columns.phases)
        channels = np.arange(problem.channels, dtype=np.int64)[:, None]
        by_row = row_phase * (columns.phases * plane) + down * (rows.shift * self.pitch)
        by_tap = np.ravel(by_row[:, None] + column_phase * plane + across * columns.shift)
        cells = np.ravel(channels * (rows.phases * columns.phases * plane) + by_tap)
        if not problem.backward:
            return cells
        weights = np.ravel(channels * problem.channel_step + np.arange(problem.taps))
        out_phases = np.ravel(row_out_phases[:, None] * columns.axis.out_stride + column_out_phases)
        out_phases = np.tile(out_phases, problem.channels)
        order = np.argsort(out_phases, kind="stable")
        starts = np.searchsorted(out_phases[order], np.arange(problem.out_phases + 1))
        return np.concatenate([starts, np.stack([cells, weights], axis=1)[order].ravel()])

    def task(self) -> Task:
        tables = [self.table()] if self.problem.terms <= _KEPT_TERMS else []
        # The sums, the weights, the packed input, and a vector's overrun.
        cells = self.block_cells + self.weight_cells + self.packed_cells + self.lanes
        return self._task(self.problem.groups * self.cost(), cells, *tables)

    def cost(self) -> float:
        """Of one group, for the images that share a patch."""
        bands, rest = divmod(self.rows.axis.out, self.rows.outputs)
        strip = bands * self._patch_cost(self.rows.outputs) + (rest and self._patch_cost(rest))
        return strip * self.columns.pieces

    def _patch_cost(self, rows: int) -> float:
        terms = self.problem.terms
        tiles, singles = divmod(self.vectors(rows), self.tile.vectors)
        multiply = terms * (tiles * self.tile.cost + singles * Tile(self.tile.filters, 1).cost)
        filter_bytes = self.problem.filters * terms * self.itemsize
        far = self.unit.caches.l2_miss_rate(filter_bytes)
        if self.weight_cells:
            moves = 1 if self.problem.taps == 1 else self.tile.filters
            multiply += terms * (4 * moves + far * _FAR_GATHER)
        elif self.problem.backward and self.problem.channels > 1:
            multiply += terms * (tiles + singles) * (3 + far * _FAR_WEIGHT)
        # Every block reads the patch's input again: from the core's cache, as far as that holds it.
        input_cells = self.packed_cells or self.problem.channels * self.columns.outputs
        input_bytes = input_cells * self.itemsize
        missed = self.unit.caches.l2_miss_rate(input_bytes)
        if self.streamed or self.is_panel:
            per_line, per_filter_line = missed * machine.STREAM_MISS, (1 + far) / 2
        else:
            per_line = (1.0 if self.in_place else 0.5) + missed * machine.SCATTERED_MISS
            per_filter_line = machine.SCATTERED_MISS
        reread = input_bytes / LINE_BYTES * per_line
        fetch_filters = filter_bytes / LINE_BYTES * per_filter_line
        # Only the first image of a patch is fetched ahead.
        waits = (self.images_per_patch - 1) * 3 * machine.MEMORY_LATENCY
        copies = self.images_per_patch * self._copy_cost(rows) + waits
        if self.streamed:
            lines = self.planes * self.vectors(rows) * self.unit.vector_bytes / LINE_BYTES
            copies += lines * _STREAM_COPY
        return self.blocks * (multiply + reread) + fetch_filters + copies

    def _copy_cost(self, rows: int) -> float:
        """Of packing and unpacking one image's part of a patch."""
        columns = self.columns
        wait = 0 if self.is_panel else machine.MEMORY_LATENCY * (1 if columns.pieces == 1 else rows)
        packed_rows = self.rows.phases * columns.phases * (rows + self.rows.halo)
        packed_row = 4 * ceil_div(columns.outputs + columns.halo, self.lanes) + 4
        pack = 0 if self.in_place else packed_rows * packed_row
        unpack = self.problem.out_phases * rows * (2 * ceil_div(columns.outputs, self.lanes) + 4)
        unpack = 0 if self.writes_through else unpack
        return self.problem.channels * (pack + wait) + self.problem.filters * (unpack + wait)


def choose(
    problem: Problem,
    unit: VectorUnit,
    itemsize: int,
    contiguous: bool,
    images: int = 1,
    rows: int = 0,
) -> DirectPlan:
    """The cheapest plan for a batch, or of those with at most `rows` rows in a patch.

    All plans add up an output's terms in the same order.
    """
    height, width = problem.height, problem.width
    single_cell = PatchAxis(height, 1, height.window), PatchAxis(width, 1, width.window)
    tile = _tile(problem.filters, unit)
    smallest = DirectPlan(problem, unit, itemsize, contiguous, *single_cell, tile)
    plans = [smallest, *_candidates(smallest, images)]
    if _suits_panels(problem, itemsize):
        plans += _panels(smallest)
    if _can_stream(problem):
        plans += _candidates(replace(smallest, tile=_line_tile(smallest), streamed=True), images)
    plans += [replace(plan, in_place=True) for plan in plans if can_skip_packing(plan)]
    if rows:
        plans = [plan for plan in plans if plan.rows.outputs <= rows]
    return min(plans, key=lambda plan: ceil_div(images, plan.images_per_patch) * plan.cost())


def _suits_panels(problem: Problem, itemsize: int) -> bool:
    """A panel touches one line of every plane, which only long sums can hide."""
    crowded = problem.input_plane * itemsize % machine.WAY_BYTES == 0
    return problem.channels >= min(problem.filters, _PANEL_TERMS) and not crowded


def _can_stream(problem: Problem) -> bool:
    """A data gradient meets the cells of a window last to first, so it has no use for a stream."""
    return not problem.backward or problem.height.window == problem.width.window == 1


def can_skip_packing(plan: DirectPlan) -> bool:
    plane_bytes = plan.columns.axis.size * plan.itemsize
    # Planes a multiple of a large power of two apart would fight over the same cache sets.
    conflict_free = plane_bytes % (16 * LINE_BYTES) != 0
    as_it_lies = plan.images_per_patch == 1 and not plan.streamed
    return plan.problem.pointwise and plan.contiguous and as_it_lies and conflict_free


def _tile(filters: int, unit: VectorUnit) -> Tile:
    # Besides the sums, registers hold one vector of input for each column and one weight.
    tiles = [
        Tile(side, min((unit.registers - 1) // (side + 1), _MAX_TILE_SIDE))
        for side in range(1, min(filters, _MAX_TILE_SIDE) + 1)
    ]
    return min(tiles, key=lambda tile: ceil_div(filters, tile.filters) * tile.cost / tile.vectors)


def _candidates(base: DirectPlan, images: int) -> Iterator[DirectPlan]:
    height, width = base.problem.height, base.problem.width
    # One block of filters over one patch cannot be interrupted, so long sums get small patches.
    affordable = WORK_PER_CALL // (4 * base.problem.terms * base.tile.filters)
    most_cells = max(1, min(_MAX_PATCH_VECTORS // width.out_stride, affordable)) * base.lanes
    most_bytes = machine.L3_SHARE_BYTES if base.streamed else MAX_PACKED_BYTES
    strips = {width.out, base.lanes, *(base.tile_cells << doubling for doubling in range(7))}
    shapes = [(strip, 1) for strip in sorted(strips) if strip <= width.out]
    shapes += [(width.out, count) for count in _IMAGES_PER_PATCH if count <= images]
    downs, acrosses = ([axis.window] if base.streamed else phases(axis) for axis in (height, width))
    for (strip, count), down, across in product(shapes, downs, acrosses):
        row = replace(base, columns=PatchAxis(width, strip, across), images_per_patch=count)
        for band in even_pieces(height.out, 1 + (most_cells - row.width) // row.pitch):
            plan = replace(row, rows=PatchAxis(height, band, down))
            if plan.packed_cells * plan.itemsize <= most_bytes:
                yield plan


def _line_tile(base: DirectPlan) -> Tile:
    """One cache line wide, to read the least input; but one vector would need too many loads."""
    filters, vectors = base.problem.filters, LINE_BYTES // base.unit.vector_bytes
    most = min((base.unit.registers - 1) // vectors - 1, _MAX_TILE_SIDE, filters)
    return Tile(evenly(filters, most), vectors) if vectors > 1 else base.tile


def _panels(base: DirectPlan) -> Iterator[DirectPlan]:
    problem, plan = base.problem, replace(base, tile=_line_tile(base))
    plan = replace(plan, columns=PatchAxis(problem.width, plan.tile_cells, 1))
    fits_cache = plan.packed_cells * plan.itemsize <= 2 * plan.unit.caches.l1
    if plan.tile.vectors > 1 and plan.width <= problem.width.out and fits_cache and plan.is_panel:
        yield plan


def phases(axis: SlidingAxis) -> list[int]:
    """As few copies as the stride allows; or one for each tap, which needs no halo."""
    fewest = axis.stride // math.gcd(axis.stride, axis.dilation)
    return [fewest, axis.window] if fewest < axis.window else [axis.window]
