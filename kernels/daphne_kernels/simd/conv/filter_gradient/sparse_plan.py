"""Plans for the filter gradient that skips zeros.

The cells of one operand that are not zero are listed. Each then multiplies vectors that run across
the planes of the other operand, for several taps at once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from daphne_kernels.geometry import Axis
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv import blocking
from daphne_kernels.simd.conv.blocking import RegisterTile, block_sizes, extents, panel_widths
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT, FilterPlan, FilterProblem
from daphne_kernels.simd.conv.skip_zeros.plan import PLANNED_DENSITY, list_regions, listing_cost
from daphne_kernels.simd.conv.views import View, Views
from daphne_kernels.system import machine

_WIDEST_HELD_REACH = 32
_PATCH_STEPS = (16, 64, 96, 128, 192, 256, blocking.LONGEST_SUM)


@dataclass(frozen=True)
class SparseFilterPlan(FilterPlan):
    """A step is a cell of the listed operand. A tile's terms are the taps that it `holds`."""

    listed: int  # which operand
    holds: tuple[bool, bool]  # for each axis, all its taps rather than one
    # The share of cells that are not zero. It changes the cost, but not the code.
    density: float = field(default=PLANNED_DENSITY, repr=False, compare=False)

    @cached_property
    def domain(self) -> tuple[int, int]:
        return _domain(self.problem, self.listed, self.holds)

    @cached_property
    def views(self) -> tuple[Views, Views]:
        def along(axis: Axis, steps: int, held: bool) -> Views:
            if self.listed == GRADIENT:
                return View.of(axis, steps), View(axis.out, steps)
            if not held:
                return View.of(axis, steps, apart=True), View(axis.out, steps)
            padding = axis.reach - 1 - axis.padding  # an input cell sees the taps in reverse
            seen = View(axis.out, steps, axis.window, 1, padding, axis.dilation)
            return View(axis.size, steps), seen

        rows, columns = map(along, self.problem.axes, self.patch[1:], self.holds)
        return (rows[0], columns[0]), (rows[1], columns[1])

    @property
    def counts(self) -> tuple[int, int]:
        """The planes in a block that are listed, and those that vectors run across."""
        counts = self.channels, self.filters
        return counts[self.listed], counts[1 - self.listed]

    @property
    def lists(self) -> int:
        """In a block: one for each plane, or for each of its taps that sees other cells."""
        rows, columns = self.views[self.listed]
        return self.counts[0] * rows.runs * columns.runs

    @cached_property
    def regions(self) -> tuple[int, ...]:
        """The sums, one transposed panel, the lists' values and offsets, and their ends."""
        problem, (listed, across) = self.problem, self.counts
        rows, columns = self.views[1 - self.listed]
        return (
            listed * problem.taps * across + problem.lanes * self.panel,
            self.patch.images * rows.cells * columns.cells * self.panel,
            *list_regions(self.lists, self.steps, problem.unit, problem.itemsize),
        )

    def patch_cost(self) -> float:
        problem, (images, rows, columns) = self.problem, self.patch
        lanes, held = problem.lanes, self.tile.rows * self.tile.vectors
        panels = self.counts[1] // self.panel
        passes = panels * self.counts[0] * problem.taps // self.tile.rows
        missed = problem.unit.caches.l1_miss_rate(self.regions[1] * problem.itemsize)
        entry = max(held, machine.FMA_LATENCY) * (1.1 + 1.3 * math.sqrt(missed)) + 2
        vector = listing_cost(problem.unit, problem.itemsize)
        stride = min(self.views[self.listed][1].source_step, lanes)
        return (
            passes * (self.density * self.steps * entry + 3 * held + machine.LOOP_START)
            + self.lists * images * rows * (4 + ceil_div(columns, lanes) * (vector + 2 * stride))
            + (machine.TRANSPOSE + 2) * panels * self.regions[1] / lanes
            + self.far_cost(self.regions[0], self.regions[0] + self.regions[1])
        )

    def writing_cost(self) -> float:
        return super().writing_cost() if self.listed == INPUT else 3 * self.regions[0]


def candidates(problem: FilterProblem, images: int, listed: int) -> Iterator[FilterPlan]:
    lanes, registers = problem.lanes, problem.unit.registers - 2
    totals = problem.channels, problem.filters
    choices = ({False, _can_hold(axis, listed)} for axis in problem.axes)
    for rows_held, columns_held in product(*map(sorted, choices)):
        holds, (height, width) = (rows_held, columns_held), problem.axes
        terms = height.window**rows_held * width.window**columns_held
        if terms > registers:
            continue
        patches = extents(_domain(problem, listed, holds), images, _PATCH_STEPS)
        owns = block_sizes(totals[listed], (32, 128, 256))
        for vectors in panel_widths(totals[1 - listed], lanes, min(8, registers // terms)):
            tile = RegisterTile(terms, vectors)
            acrosses = block_sizes(totals[1 - listed], (64, 128, 256), vectors * lanes)
            for patch, own, across in product(patches, owns, acrosses):
                channels, filters = (own, across) if listed == INPUT else (across, own)
                yield SparseFilterPlan(problem, tile, patch, channels, filters, listed, holds)


def _can_hold(axis: Axis, listed: int) -> bool:
    if axis.window == 1 or axis.reach > _WIDEST_HELD_REACH:
        return False
    # With wider padding, some cells of the gradient would never be read and so never be checked.
    return listed == GRADIENT or (axis.stride == 1 and axis.padding < axis.reach)


def _domain(problem: FilterProblem, listed: int, holds: tuple[bool, bool]) -> tuple[int, int]:
    rows, columns = (
        axis.size if held and listed == INPUT else axis.out
        for axis, held in zip(problem.axes, holds, strict=True)
    )
    return rows, columns
