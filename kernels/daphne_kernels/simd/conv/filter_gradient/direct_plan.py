"""Plans for the direct filter gradient, whose vectors run across filters or along rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.conv import blocking
from daphne_kernels.simd.conv.blocking import LONGEST_SUM, RegisterTile, block_sizes, extents
from daphne_kernels.simd.conv.filter_gradient.plan import NO_TABLE, FilterPlan, FilterProblem, grid
from daphne_kernels.simd.conv.views import View, Views
from daphne_kernels.system import machine


@dataclass(frozen=True)
class DirectFilterPlan(FilterPlan):
    """A term is a channel and a tap. It finds its cells in the input through a table."""

    @property
    def closes_gaps(self) -> bool:
        """Whether packing must take out the gaps that a stride leaves along a row."""
        return False

    @cached_property
    def in_place(self) -> bool:
        """Whether the input needs no packing, and is read where it lies."""
        changed = self.closes_gaps or any(axis.padding for axis in self.problem.axes)
        return self.problem.contiguous and self.patch.images == 1 and not changed

    @cached_property
    def views(self) -> tuple[Views, Views]:
        (height, width), patch = self.problem.axes, self.patch
        rows, columns = View.of(height, patch.rows), View.of(width, patch.columns, self.closes_gaps)
        if self.in_place:
            rows, columns = rows._replace(apart=False), columns._replace(apart=False)
        return (rows, columns), (View(height.out, patch.rows), View(width.out, patch.columns))

    @property
    def terms(self) -> int:
        return self.channels * self.problem.taps

    @property
    def sum_terms(self) -> int:
        return round_up(self.terms, self.tile.rows)

    @cached_property
    def pitches(self) -> tuple[int, int, int]:
        """Cells of the input from one channel, image and row to the next."""
        rows, columns = self.views[0]
        if self.in_place:
            return rows.size * columns.size, 0, columns.size
        image = rows.cells * columns.cells
        return self.patch.images * image, image, columns.cells

    @property
    def packed_cells(self) -> int:
        return 0 if self.in_place else self.channels * self.pitches[0] + self.problem.lanes

    def packing_cost(self) -> float:
        rows, columns = self.views[0]
        vectors = ceil_div(columns.length, self.problem.lanes)
        run = 6 + 3 * vectors * min(columns.source_step, self.problem.lanes)
        runs = self.channels * self.patch.images * rows.cells * columns.runs
        return 0 if self.in_place else runs * run

    def term_table(self) -> Array:
        (rows, columns), (channel, _, row) = self.views[0], self.pitches
        counts = self.channels, rows.window, columns.window
        return grid(counts, (channel, rows.tap * row, columns.tap))


@dataclass(frozen=True)
class AcrossFilters(DirectFilterPlan):
    """Each input cell is broadcast, and multiplies vectors of the transposed gradient."""

    @cached_property
    def regions(self) -> tuple[int, ...]:
        lanes = self.problem.lanes
        sums = self.filters * self.sum_terms + lanes * self.panel
        return sums, self.packed_cells, (self.steps + lanes) * self.panel

    def tables(self) -> tuple[Array, Array]:
        (rows, columns), (_, image, row) = self.views[0], self.pitches
        return self.term_table(), grid(self.patch, (image, rows.step * row, columns.step))

    def patch_cost(self) -> float:
        tile, lanes = self.tile, self.problem.lanes
        tiles = self.filters // self.panel * self.sum_terms // tile.rows
        pixels = self.patch.images * round_up(self.patch.rows * self.patch.columns, lanes)
        inputs = self.channels * self.steps if self.in_place else self.packed_cells
        among = self.starts[-1] + inputs + self.steps * self.filters
        return (
            tiles * (self.steps * tile.cost + 3 * tile.rows * tile.vectors + machine.LOOP_START)
            + self.packing_cost()
            + machine.TRANSPOSE * pixels * self.filters / lanes
            + self.far_cost(self.regions[0] + inputs * self.filters / self.panel, among)
        )


@dataclass(frozen=True)
class AlongRows(DirectFilterPlan):
    """Dot products of rows, for groups with too few filters to fill a vector.

    A tile has a vector of the gradient for each of its filters.
    """

    @property
    def closes_gaps(self) -> bool:
        return self.problem.geometry.width.stride > 1

    @cached_property
    def regions(self) -> tuple[int, ...]:
        return self.filters * self.sum_terms * self.problem.lanes, self.packed_cells

    def tables(self) -> tuple[Array, Array]:
        return self.term_table(), NO_TABLE

    def patch_cost(self) -> float:
        (terms, filters), (images, rows, columns) = self.tile, self.patch
        tiles = self.filters // filters * self.sum_terms // terms
        loads = 2 * (terms + filters)  # an unaligned vector lies in two cache lines
        row = 4 + ceil_div(columns, self.problem.lanes) * (max(self.tile.cost, loads) + 2)
        inputs = (self.channels + self.filters) * self.steps
        return (
            tiles * (images * rows * row + 3 * terms * filters + machine.LOOP_START)
            + self.packing_cost()
            + self.far_cost(self.regions[0] + tiles * filters * self.steps, self.starts[1] + inputs)
        )


def candidates(problem: FilterProblem, images: int) -> Iterator[FilterPlan]:
    yield from across_filters(problem, images)
    if problem.filters < 2 * problem.lanes:
        yield from along_rows(problem, images)


def across_filters(problem: FilterProblem, images: int) -> Iterator[FilterPlan]:
    lanes, (height, width) = problem.lanes, problem.axes
    patches = extents((height.out, width.out), images, (16, 128, 256, LONGEST_SUM))
    for channels, tile in _tiles(problem, (64, 300, 600, 1200), lanes):
        filter_counts = block_sizes(problem.filters, (1, 128, 256), tile.vectors * lanes)
        for patch, filters in product(patches, filter_counts):
            yield AcrossFilters(problem, tile, patch, channels, filters)


def along_rows(problem: FilterProblem, images: int) -> Iterator[FilterPlan]:
    height, width = problem.axes
    # A lane takes one term from each vector of a row, however short the row is.
    longest = LONGEST_SUM * min(problem.lanes, width.out) // 2
    patches = extents((height.out, width.out), images, (16, longest // 4, longest))
    for (channels, tile), patch in product(_tiles(problem, (64, 300), 1), patches):
        yield AlongRows(problem, tile, patch, channels, round_up(problem.filters, tile.vectors))


def _tiles(
    problem: FilterProblem, terms: tuple[int, ...], per_vector: int
) -> Iterator[tuple[int, RegisterTile]]:
    """Blocks of channels with about so many terms, and tiles with `per_vector` filters a vector."""
    widths = blocking.panel_widths(problem.filters, per_vector, blocking.widest_tile(problem.unit))
    for channels in block_sizes(problem.channels, (most // problem.taps for most in terms)):
        for vectors in widths:
            yield channels, blocking.outer_tile(problem.unit, vectors, channels * problem.taps)
