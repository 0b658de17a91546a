"""What the plans of all generated filter gradients share: blocks, patches, slices and their cost.

The result is cut into blocks of channels x filters, and the sum over the batch into slices. A task
adds up one block over one slice, a patch at a time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv import blocking
from daphne_kernels.simd.conv.blocking import LONGEST_SUM, Extent, RegisterTile
from daphne_kernels.simd.conv.views import Views
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.runtime.tasks import WORK_PER_CALL, Number
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import machine
from daphne_kernels.system.machine import LINE_BYTES

INPUT, GRADIENT = 0, 1  # the operands, wherever they come in pairs
NO_TABLE = np.zeros(0, np.int64)
_PARTIAL_BYTES = 8 << 20  # for the sums of the slices that run together
_MOST_SLICES_AT_ONCE = 64
_ADDED_LINE, _ADDING = 14, 20_000  # adding up those sums
# Plans suit all of these numbers of threads, since the bits must not depend on the real one.
_TEAMS = (2, 4, 16)


class Arguments(NamedTuple, Generic[Number]):
    """What a generated function takes after the task control. Steps are in bytes."""

    images: Number
    image_step: Number
    image_cell_step: Number
    gradient: Number
    gradient_step: Number
    gradient_cell_step: Number
    image_count: Number
    first_slice: Number
    slices: Number  # in the whole batch
    terms: Number  # the plan's tables
    pixels: Number
    failures: Number  # one count, of failed checks
    energies: Number  # for Winograd's guard: all slices x (channels, then filters) x (core, border)
    result: Number  # one for each slice from the first on


class FilterProblem(NamedTuple):
    geometry: ConvGeometry
    unit: VectorUnit
    itemsize: int
    contiguous: bool  # whether the cells of an image lie side by side, in both operands

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    @property
    def channels(self) -> int:
        """In one group, as are the `filters`."""
        return self.geometry.channels // self.geometry.groups

    @property
    def filters(self) -> int:
        return self.geometry.filters // self.geometry.groups

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.geometry.height, self.geometry.width

    @property
    def taps(self) -> int:
        return self.geometry.height.window * self.geometry.width.window


class Slicing(NamedTuple):
    """How a plan divides the sum over one batch. The cheapest sorts first."""

    cost: float
    slices: int
    task_work: float


@dataclass(frozen=True)
class FilterPlan(ABC):
    """Everything that the generated code depends on."""

    problem: FilterProblem
    tile: RegisterTile
    patch: Extent
    channels: int  # in a block, as are the `filters`
    filters: int

    @property
    def domain(self) -> tuple[int, int]:
        """The rows and columns of steps in an image, which the patches share out."""
        return self.problem.geometry.height.out, self.problem.geometry.width.out

    @property
    @abstractmethod
    def views(self) -> tuple[Views, Views]:
        """What a patch needs of an image, and of its gradient."""

    @property
    @abstractmethod
    def regions(self) -> tuple[int, ...]:
        """The cells in each part of a thread's scratch memory, the block's sums first."""

    @abstractmethod
    def patch_cost(self) -> float:
        """Of adding a patch to a block, once its operands are in the cache."""

    def tables(self) -> tuple[Array, Array]:
        """The `terms` and `pixels` of `Arguments`."""
        return NO_TABLE, NO_TABLE

    def task(self) -> Task:
        return Task(scratch_bytes=self.scratch_bytes, tables=self.tables())

    @property
    def unit(self) -> VectorUnit:
        return self.problem.unit

    def writing_cost(self) -> float:
        return 2 * machine.TRANSPOSE * self.regions[0] / self.problem.lanes

    @property
    def steps(self) -> int:
        return math.prod(self.patch)

    @property
    def panel(self) -> int:
        """The cells in a tile's vectors."""
        return self.tile.vectors * self.problem.lanes

    @property
    def bands(self) -> int:
        return ceil_div(self.domain[0], self.patch.rows)

    @property
    def strips(self) -> int:
        return ceil_div(self.domain[1], self.patch.columns)

    @property
    def channel_blocks(self) -> int:
        return ceil_div(self.problem.channels, self.channels)

    @property
    def filter_blocks(self) -> int:
        return ceil_div(self.problem.filters, self.filters)

    @cached_property
    def blocks(self) -> int:
        return self.problem.geometry.groups * self.channel_blocks * self.filter_blocks

    @cached_property
    def starts(self) -> list[int]:
        return blocking.region_starts(self.regions, self.problem.itemsize)

    @property
    def scratch_bytes(self) -> int:
        return self.starts[-1] * self.problem.itemsize

    @cached_property
    def slices_at_once(self) -> int:
        geometry = self.problem.geometry
        size = geometry.filters * geometry.filter_cells * self.problem.itemsize
        return max(1, min(_MOST_SLICES_AT_ONCE, _PARTIAL_BYTES // size))

    def lines(self, cells: float) -> float:
        return cells * self.problem.itemsize / LINE_BYTES

    def far_cost(self, cells: float, among: float) -> float:
        """Of a pass over `cells`, if `among` cells are touched from one pass to the next."""
        missed = self.problem.unit.caches.l2_scan_miss_rate(among * self.problem.itemsize)
        return machine.RUN_MISS * self.lines(cells) * missed

    def reading_cost(self) -> float:
        """Of bringing a patch's operands into the cache."""
        cost = 0.0
        for planes, (rows, columns) in zip((self.channels, self.filters), self.views, strict=True):
            cells = min(rows.cells, rows.size) * min(columns.reach, 16 * columns.cells)
            cost += planes * (machine.PREFETCHED_LATENCY + machine.RUN_MISS * self.lines(cells))
        return self.patch.images * cost

    def slicing(self, images: int) -> Slicing:
        """The best number of slices for a batch."""
        geometry = self.problem.geometry
        patches = ceil_div(images, self.patch.images) * self.bands * self.strips
        each, writing = self.patch_cost() + self.reading_cost(), self.writing_cost()
        fewest = ceil_div(patches, max(1, min(LONGEST_SUM, int(WORK_PER_CALL / each))))
        adding = _ADDED_LINE * self.lines(geometry.filters * geometry.filter_cells)

        def sliced(slices: int) -> Slicing:
            task = ceil_div(patches, slices) * each + writing
            together = min(slices, self.slices_at_once)
            tasks = together * self.blocks
            rounds = sum(ceil_div(tasks, team) for team in _TEAMS) * slices / together
            alone = len(_TEAMS) * (slices * adding + _ADDING) if slices > 1 else 0
            return Slicing(rounds * task + alone, slices, task)

        counts = {max(fewest, min(patches, ceil_div(team, self.blocks))) for team in (1, *_TEAMS)}
        return min(map(sliced, counts))


def cheapest(plans: Iterable[FilterPlan], images: int) -> FilterPlan:
    def rank(plan: FilterPlan) -> tuple[int, float]:
        return max(plan.scratch_bytes, blocking.MAX_SCRATCH_BYTES), plan.slicing(images).cost

    return min(plans, key=rank)


def grid(counts: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """The offset of each point of a grid, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for count, step in zip(counts, steps, strict=True):
        # A step along an axis of length one is never taken, and may be too large to state.
        offsets = np.add.outer(offsets, np.arange(count) * (step if count > 1 else 0)).ravel()
    return offsets
