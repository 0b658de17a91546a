"""Patches, register tiles and blocks, and the sizes of them that are worth trying in a plan."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.conv.problem import Problem, SlidingAxis
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import machine

# No accumulator takes more terms than this, at any level, which keeps rounding errors small.
LONGEST_SUM = 512
MAX_SCRATCH_BYTES = 6 << 20  # exceeded only by a filter too large for even the smallest plan
_MOST_ROWS = 10  # each may need an address register


class PatchAxis(NamedTuple):
    """One axis of a patch, `outputs` long, and of the input packed for it.

    The input is split into `phases` copies. Copy p holds the cells under tap p, a stride apart,
    and serves tap p + phases as well, `shift` cells further on.
    """

    axis: SlidingAxis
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


@dataclass(frozen=True)
class PatchPlan(ABC):
    """A plan whose tasks are each one block of filters over one patch."""

    problem: Problem
    unit: VectorUnit
    itemsize: int
    contiguous: bool  # whether an image's cells lie side by side
    rows: PatchAxis
    columns: PatchAxis
    images_per_patch: int = field(default=1, kw_only=True)

    @property
    @abstractmethod
    def block(self) -> int:
        """The filters of one task."""

    @property
    def blocks(self) -> int:
        """In one group."""
        return ceil_div(self.problem.filters, self.block)

    @property
    def patches(self) -> int:
        """In one image, over all groups."""
        return self.problem.groups * self.rows.pieces * self.columns.pieces

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    def _task(self, work: float, scratch_cells: int, *tables: Array) -> Task:
        """Given the work of all patches."""
        count = self.patches * self.blocks
        return Task(count, work / count, scratch_cells * self.itemsize, self.blocks, tables)


class Extent(NamedTuple):
    """Of a patch. It has several images only if they are whole, and several rows likewise."""

    images: int
    rows: int
    columns: int


class RegisterTile(NamedTuple):
    """The sums that are held in registers. Each row multiplies the vectors by a broadcast cell."""

    rows: int
    vectors: int

    @property
    def cost(self) -> float:
        """Of one step: the multiply-adds, their latency or the loads, whichever takes longest."""
        loads = self.rows + self.vectors
        return max(self.rows * self.vectors, machine.FMA_LATENCY, loads) + loads / 8


def evenly(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of about `most` at most, rounded up to a multiple."""
    return round_up(ceil_div(total, ceil_div(total, max(most, multiple))), multiple)


def even_pieces(size: int, most: int) -> Iterator[int]:
    """Falling lengths, from `most` at most, that cut `size` into nearly equal pieces."""
    while most >= 1:
        length = evenly(size, most)
        yield length
        most = length * 3 // 4


def block_sizes(total: int, limits: Iterable[int], multiple: int = 1) -> list[int]:
    return sorted({evenly(total, most, multiple) for most in limits})


def extents(domain: tuple[int, int], images: int, limits: Iterable[int]) -> list[Extent]:
    """For each limit, the largest patch with no more steps than that."""
    rows, columns = domain

    def largest(most: int) -> Extent:
        if most < columns:
            return Extent(1, 1, evenly(columns, most))
        if most < rows * columns:
            return Extent(1, evenly(rows, most // columns), columns)
        return Extent(evenly(images, most // (rows * columns)), rows, columns)

    return sorted(set(map(largest, limits)))


def region_starts(regions: Iterable[int], itemsize: int) -> list[int]:
    """Where regions of so many cells start, each on a cache line, and where the last one ends."""
    line = machine.LINE_BYTES // itemsize
    return list(accumulate((round_up(cells, line) for cells in regions), initial=0))


def panel_widths(count: int, lanes: int, most: int) -> list[int]:
    """The numbers of vectors in a tile that cover `count` lanes with the least waste."""
    vectors = ceil_div(count, lanes)
    widths = range(min(most, vectors), min(1, vectors - 1), -1)
    return sorted(widths, key=lambda width: round_up(vectors, width))[:2]


def outer_tile(unit: VectorUnit, vectors: int, rows: int) -> RegisterTile:
    """The largest tile that leaves registers for its operands, and that divides `rows` well."""
    most = min((unit.registers - vectors - 1) // vectors, _MOST_ROWS)
    sizes = range(min(most, rows), 0, -1)
    return min(
        (RegisterTile(n, vectors) for n in sizes), key=lambda t: ceil_div(rows, t.rows) * t.cost
    )


def widest_tile(unit: VectorUnit) -> int:
    """In vectors. A wider one would have few rows, and so many loads for each multiply-add."""
    return 4 if unit.registers > 16 else 3
