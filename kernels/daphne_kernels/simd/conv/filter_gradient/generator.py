"""The loop nest that all generated filter gradients share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, TaskCode, Tile
from daphne_kernels.simd.codegen.prefetch import Prefetcher
from daphne_kernels.simd.conv.filter_gradient.plan import Arguments, FilterPlan
from daphne_kernels.simd.conv.packing import Planes, write_across

_STEPS_PER_PREFETCH = 16
_MOST_PREFETCHES = 16  # at once, for each operand

Planned = TypeVar("Planned", bound=FilterPlan)


class PlaneRange(NamedTuple):
    """A block's channels, or its filters."""

    first: Int  # among those of all groups
    number: Index


class Block(NamedTuple):
    channels: PlaneRange
    filters: PlaneRange
    result: Pointer  # its first cell
    slice_number: Int  # in the whole batch


class Patch(NamedTuple):
    image: Int
    top: Int
    left: Int
    images: Index
    rows: Index
    columns: Index

    @property
    def steps(self) -> Int:
        return self.image.code.integer(self.images) * self.rows * self.columns


class Generator(ABC, Generic[Planned]):
    """Emits a function whose tasks each add up one block of the result over one slice."""

    def __init__(self, plan: Planned) -> None:
        self.plan, self.problem = plan, plan.problem
        self.code = TaskCode(plan.unit, plan.problem.itemsize, len(Arguments._fields))
        self.given = Arguments(*self.code.arguments)
        scratch = self.code.scratch()
        self.sums, *self.regions = (scratch + start for start in plan.starts[:-1])

    @abstractmethod
    def add(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        """Add a patch to the sums, which hold nothing yet unless `begun`."""

    @abstractmethod
    def write(self, block: Block) -> None:
        """Turn the sums into the block's part of the result."""

    def function(self) -> Code:
        code, plan, given = self.code, self.plan, self.given
        stacks = (given.image_count + (plan.patch.images - 1)) // plan.patch.images
        patches = stacks * (plan.bands * plan.strips)
        for task in code.tasks():
            nth, number = divmod(task, plan.blocks)
            block = self._block(nth, number)
            first, stop = ((given.first_slice + nth + n) * patches // given.slices for n in (0, 1))
            for at in code.range(first, stop):
                following = self._patch((at + 1).at_most(stop - 1))
                self.add(block, self._patch(at), following, at > first)
            self.write(block)
        return code

    def fail_if(self, condition: Flag) -> None:
        with self.code.when(condition):
            self.code.integers(self.given.failures).add_atomically(1)

    def planes(self, block: Block, image: Int) -> tuple[Planes, Planes]:
        """The block's planes in an image, and in its gradient."""
        given, (height, width) = self.given, self.problem.axes

        def of(address: Int, step: Int, share: PlaneRange, cells: int) -> Planes:
            start = self.code.floats(address, None if self.problem.contiguous else step)
            return Planes(start + share.first * cells, cells, share.number)

        inputs = given.images + image * given.image_step
        outputs = given.gradient + image * given.gradient_step
        return (
            of(inputs, given.image_cell_step, block.channels, height.size * width.size),
            of(outputs, given.gradient_cell_step, block.filters, height.out * width.out),
        )

    def loop(self, stop: Index, step: int = 1) -> Iterator[Int]:
        if isinstance(stop, int):
            return self.code.unrolled(0, stop, step, most=1)
        return self.code.range(0, stop, step)

    def prefetcher(self, block: Block, patch: Patch, rounds: int) -> Callable[[], None]:
        """Prefetches the operands under a patch's first image, if run `rounds` times."""
        prefetchers, counts = [], (self.plan.channels, self.plan.filters)
        for planes, count, (rows, columns) in zip(
            self.planes(block, patch.image), counts, self.plan.views, strict=True
        ):
            top = (patch.top * rows.stride - rows.padding).at_least(0)
            left = (patch.left * columns.stride - columns.padding).at_least(0)
            length = (min(rows.reach, rows.size) - 1) * columns.size
            length += min(columns.reach, columns.size)
            each = math.ceil(count * (self.plan.lines(length) + 1) / rounds)
            if self.problem.contiguous and each <= _MOST_PREFETCHES:
                start = planes.start + (top * columns.size + left)
                prefetcher = Prefetcher(start, count, length, planes.cells, each * rounds)
                prefetchers += [prefetcher] * each

        def prefetch() -> None:
            for prefetcher in prefetchers:
                prefetcher.advance()

        return prefetch

    def stepper(self, block: Block, following: Patch, tiles: int) -> Callable[[Int], Iterator[Int]]:
        """Loops over steps, for each of `tiles` tiles, while the following patch is prefetched.

        A prefetch in the innermost loop would make LLVM spill the tile's registers.
        """
        rounds = ceil_div(self.plan.steps, _STEPS_PER_PREFETCH)
        prefetch = self.prefetcher(block, following, tiles * rounds)
        stride = ceil_div(self.plan.steps, rounds)

        def steps(count: Int) -> Iterator[Int]:
            for first in self.code.range(0, count, stride):
                prefetch()
                yield from self.code.range(first, (first + stride).at_most(count))

        return steps

    def keep(
        self, held: Tile, sums: Pointer, begun: Flag, places: Sequence[int] = range(64)
    ) -> None:
        """Add a tile to the sums, where its nth term lies `places[n]` panels on."""
        panel, lanes = self.plan.panel, self.code.lanes
        totals = {sums + (places[term] * panel + v * lanes): held[term, v] for term, v in held}
        self.code.store_sums(totals, begun)

    def write_panels(self, block: Block, sum_terms: int) -> None:
        """Write sums that lie as panels of filters x `sum_terms` x the filters in a panel."""
        panel = self.plan.panel
        for f in self.loop(block.filters.number, self.code.lanes):
            number, lane = divmod(f, panel)
            self.write_vector(block, f, self.sums + (number * (sum_terms * panel) + lane), panel)

    def write_vector(self, block: Block, f: Int, sums: Pointer, pitch: int) -> None:
        """Write the vector of filters from `f` on, whose terms lie `pitch` cells apart."""
        terms, cells = block.channels.number * self.problem.taps, self.problem.geometry.filter_cells
        filters = self.code.integer(block.filters.number) - f
        write_across(sums, pitch, terms, block.result + f * cells, cells, filters)

    def _block(self, nth_slice: Int, number: Int) -> Block:
        plan, problem, geometry = self.plan, self.problem, self.problem.geometry
        rest, filter_block = divmod(number, plan.filter_blocks)
        group, channel_block = divmod(rest, plan.channel_blocks)
        c, f = channel_block * plan.channels, filter_block * plan.filters
        channels = PlaneRange(
            group * problem.channels + c, _part(problem.channels, c, plan.channels)
        )
        filters = PlaneRange(group * problem.filters + f, _part(problem.filters, f, plan.filters))
        row = nth_slice * geometry.filters + filters.first
        corner = row * geometry.filter_cells + c * problem.taps
        result = self.code.floats(self.given.result) + corner
        return Block(channels, filters, result, self.given.first_slice + nth_slice)

    def _patch(self, number: Int) -> Patch:
        plan, (images, rows, columns) = self.plan, self.plan.patch
        rest, strip = (
            divmod(number, plan.strips) if plan.strips > 1 else (number, self.code.integer(0))
        )
        stack, band = divmod(rest, plan.bands)
        image, top, left = stack * images, band * rows, strip * columns
        count = (self.given.image_count - image).at_most(images) if images > 1 else 1
        sizes = map(_part, plan.domain, (top, left), (rows, columns))
        return Patch(image, top, left, count, *sizes)


def _part(total: int, first: Int, most: int) -> Index:
    """The size of the part of `total` from `first` on: a constant if all parts are alike."""
    return min(total, most) if total <= most or total % most == 0 else (total - first).at_most(most)
