"""Plans for the Winograd filter gradient, in which a tile of the gradient acts as the filter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from daphne_kernels.geometry import Axis
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.conv import blocking
from daphne_kernels.simd.conv.filter_gradient.plan import NO_TABLE, FilterPlan, FilterProblem, grid
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.views import View, Views
from daphne_kernels.simd.conv.winograd.matrices import Matrices, derive
from daphne_kernels.system import machine
from daphne_kernels.system.machine import odd_lines

WIDEST_WINDOW = 16
# By the size of a cell. Rounding errors grow quickly with the points, and with the sums' length.
_POINT_COUNTS = {4: (4, 6), 8: (4, 6, 8)}
_PATCH_TILES = (16, 32, 64, 128)


class AxisTiling(NamedTuple):
    """Along one axis, a tile of `outputs` gradient cells gives `taps` taps.

    A wider window is done in `parts`. Each starts one tile further on, so they share transforms.
    """

    outputs: int
    taps: int
    parts: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def matrices(self) -> Matrices:
        """Those of a convolution whose filter is the tile, and whose results are the taps."""
        sliding = SlidingAxis.along(Axis("tile", self.points, self.outputs), backward=False)
        return derive(sliding, self.taps, self.outputs)

    @property
    def products(self) -> float:
        """For each cell of the gradient."""
        return self.parts * self.points / self.outputs


@dataclass(frozen=True)
class WinogradFilterPlan(FilterPlan):
    """A step is a tile. Each point has a matrix product of its own, summed over the tiles."""

    tilings: tuple[AxisTiling, AxisTiling]

    @cached_property
    def domain(self) -> tuple[int, int]:
        return _domain(self.problem, self.tilings)

    @cached_property
    def views(self) -> tuple[Views, Views]:
        def along(axis: Axis, tiling: AxisTiling, steps: int) -> Views:
            tiles, outputs = steps + tiling.parts - 1, tiling.outputs
            inputs = View(axis.size, tiles, tiling.points, outputs, axis.padding)
            return inputs, View(axis.out, steps, outputs, outputs)

        rows, columns = map(along, self.problem.axes, self.tilings, self.patch[1:])
        return (rows[0], columns[0]), (rows[1], columns[1])

    @property
    def points(self) -> int:
        return self.tilings[0].points * self.tilings[1].points

    @property
    def parts(self) -> int:
        return self.tilings[0].parts * self.tilings[1].parts

    @property
    def sum_channels(self) -> int:
        return round_up(self.channels, self.tile.rows)

    @property
    def input_tiles(self) -> int:
        rows, columns = self.views[0]
        return self.patch.images * rows.steps * columns.steps

    @cached_property
    def input_pitch(self) -> int:
        """Cells from one transformed tile of the input to the next."""
        return self._spread(round_up(self.sum_channels, self.problem.lanes))

    @cached_property
    def point_pitches(self) -> tuple[int, int, int]:
        """Cells from one point to the next: in the sums, the input and the gradient."""
        return (
            self._spread(self.parts * self.sum_channels * self.filters),
            self._spread(self.input_tiles * self.input_pitch),
            self._spread(self.steps * self.filters),
        )

    @cached_property
    def regions(self) -> tuple[int, ...]:
        (rows, columns), lanes = self.views[0], self.problem.lanes
        staged = max(rows.cells * columns.cells, self.channels * self.problem.taps + lanes)
        transformed = (self.points * pitch for pitch in self.point_pitches)
        energies = (2 * round_up(planes, lanes) for planes in (self.channels, self.filters))
        return *transformed, staged * lanes, *energies

    def tables(self) -> tuple[Array, Array]:
        (rows, columns), pitch = self.views[0], self.input_pitch
        row = columns.steps * pitch
        return NO_TABLE, grid(self.patch, (rows.steps * row, row, pitch))

    def patch_cost(self) -> float:
        tile, lanes, (sums, inputs, gradient, *_) = self.tile, self.problem.lanes, self.regions
        held = tile.rows * tile.vectors
        cost = sums / lanes / held * (self.steps * tile.cost + 2 * held + machine.LOOP_START)
        for count, (rows, columns) in zip((self.channels, self.filters), self.views, strict=True):
            staging = machine.TRANSPOSE * rows.cells * round_up(columns.cells, lanes)
            transform = rows.steps * columns.steps * self.points * (2 + rows.window)
            cost += self.patch.images * ceil_div(count, lanes) * (staging + transform)
        operands = inputs + gradient
        return cost + self.far_cost(sums, sums + operands) + 2 * self.far_cost(operands, operands)

    def writing_cost(self) -> float:
        written = self.channels * self.problem.taps * self.filters
        vectors = (4 * self.regions[0] + 2 * machine.TRANSPOSE * written) / self.problem.lanes
        return vectors + machine.RUN_MISS * self.far_cost(self.regions[0], self.starts[-1]) / 2

    def _spread(self, cells: int) -> int:
        return odd_lines(cells, self.problem.itemsize)


def candidates(problem: FilterProblem, images: int) -> Iterator[FilterPlan]:
    lanes, (height, width) = problem.lanes, problem.axes
    rounded = blocking.block_sizes(problem.channels, (32, 64, 128), lanes)
    channel_counts = sorted({min(count, problem.channels) for count in rounded})
    vectors = blocking.panel_widths(problem.filters, lanes, blocking.widest_tile(problem.unit))[0]
    filter_counts = blocking.block_sizes(problem.filters, (1, 64, 128), vectors * lanes)
    for down, across in product(*(_tilings(axis, problem.itemsize) for axis in problem.axes)):
        if height.window == width.window and down != across:
            continue
        patches = blocking.extents(_domain(problem, (down, across)), images, _PATCH_TILES)
        for channels, patch, filters in product(channel_counts, patches, filter_counts):
            tile = blocking.outer_tile(problem.unit, vectors, channels)
            yield WinogradFilterPlan(problem, tile, patch, channels, filters, (down, across))


def _tilings(axis: Axis, itemsize: int) -> list[AxisTiling]:
    """The two ways to cover a window that take the fewest products."""
    window, tilings = axis.window, [AxisTiling(1, 1, axis.window)]
    for points in _POINT_COUNTS[itemsize]:
        for taps in range(2, min(window, points - 1) + 1):
            outputs = points - taps + 1
            if taps == window or taps >= outputs:  # or the parts would leave gaps
                tilings.append(AxisTiling(outputs, taps, 1 + math.ceil((window - taps) / outputs)))
    return sorted(tilings, key=lambda tiling: (tiling.products, tiling.points))[:2]


def _domain(problem: FilterProblem, tilings: tuple[AxisTiling, AxisTiling]) -> tuple[int, int]:
    height, width = problem.axes
    return ceil_div(height.out, tilings[0].outputs), ceil_div(width.out, tilings[1].outputs)
