"""Generates the tasks, and in them the products."""

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, Tile, Variable
from daphne_kernels.simd.conv.winograd.channels_last.edges import TileOrder
from daphne_kernels.simd.conv.winograd.channels_last.filters import FilterTransform
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame
from daphne_kernels.simd.conv.winograd.channels_last.guard import Guard
from daphne_kernels.simd.conv.winograd.channels_last.inputs import InputTransform
from daphne_kernels.simd.conv.winograd.channels_last.outputs import OutputTransform
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import VECTORS, Fact
from daphne_kernels.simd.conv.winograd.channels_last.plan import ChannelsLastPlan
from daphne_kernels.system.machine import LINE_BYTES


def generate(plan: ChannelsLastPlan) -> Code:
    frame = Frame(plan)
    code, sizes, guard = frame.code, frame.sizes, Guard(frame)
    order, transformed_patch = TileOrder(frame), Variable(code.integer(-1))
    for task in code.tasks():
        patch, block = divmod(task, (sizes.filters + (plan.block - 1)) // plan.block)
        first = patch * sizes.tiles_per_patch
        tiles = (sizes.tiles - first).at_most(sizes.tiles_per_patch)
        with code.when(patch.differs(transformed_patch.value)):
            order.arrange(first, tiles)
            InputTransform(frame, guard).patch(tiles)
            transformed_patch.value = patch
        # Whole numbers must give exact results.
        has_sums = ~guard.lacks(Fact.HAS_FRACTION, block)
        with code.when(has_sums):
            _Products(frame, order, block, tiles).compute()
        OutputTransform(frame, guard).task(tiles, block, has_sums)
    return code


class _Products:
    """For each of a tile's products, a matrix product: tiles x channels x a block of filters."""

    def __init__(self, frame: Frame, order: TileOrder, block: Int, tiles: Int) -> None:
        self.frame, self.code, self.plan = frame, frame.code, frame.plan
        self.order, self.block, self.tiles = order, block, tiles
        self.filters, tall = FilterTransform(frame), frame.plan.register_rows[0]
        # The next chunk's weights are fetched evenly, while this one's are multiplied.
        rounds = (tiles + (tall - 1)) // tall * frame.plan.products
        each = frame.plan.unrolled * frame.plan.taps * frame.plan.block * frame.plan.itemsize
        self.pace = ((rounds + (each - 1)) // rounds).at_most(LINE_BYTES)
        self.fetched = Variable(frame.code.integer(0))  # an address

    def compute(self) -> None:
        frame, code, plan, sizes = self.frame, self.code, self.plan, self.frame.sizes
        across, channel_cells = plan.across.matrices.products, plan.taps * plan.block
        for first in code.range(0, frame.depth, plan.chunk):
            channels = (frame.depth - first).at_most(plan.chunk)
            weights = frame.weights(self.block) + first * channel_cells
            following = weights + channels * channel_cells
            self.fetched.value = Int(code, code.emit.ptrtoint(following.ir, first.ir.type))
            for row in code.range(0, plan.down.matrices.products):
                self.filters.row(row, weights, channels)
                for column in code.range(0, across):
                    nth = row * across + column
                    at = (first // plan.chunk * plan.products + nth) * sizes.input_pitch
                    filters = frame.regions.filters + column * plan.filter_pitch
                    start, stop = self.order.needing(row, column, self.tiles)
                    with code.when(start < stop):
                        groups = self._groups(start, stop)
                        self._product(nth, groups, frame.inputs + at, filters, first, channels)

    def _groups(self, start: Int, stop: Int) -> list[tuple[Int, Int, int]]:
        """The ranges of tiles that go through the registers in tall groups, and in short ones."""
        (tall, short), count = self.plan.register_rows, self.frame.filled(stop - start)
        start = start.at_most(self.frame.filled(self.tiles) - count)
        groups, rest = divmod(count, tall)
        split = start + (groups - divmod(rest, short)[1].at_most(1)) * tall
        return [(start, split, tall), (split, start + count, short)]

    def _product(
        self,
        nth: Int,
        groups: list[tuple[Int, Int, int]],
        inputs: Pointer,
        filters: Pointer,
        first: Int,
        channels: Int,
    ) -> None:
        frame, code, plan = self.frame, self.code, self.plan
        fetches, ahead = self._results_to_fetch(nth)
        for start, stop, count in groups:
            for tile in code.range(start, stop, count):
                with code.when(fetches & (first + channels > frame.depth - 1)):
                    corners = (frame.places + tile).pinned()  # the first field
                    for each in range(count):
                        self._fetch_block(ahead + (corners + each).integer())
                sums = (frame.regions.sums + (tile * plan.sum_pitch + nth * plan.block)).pinned()
                for each in range(count):
                    self._fetch_block(sums + each * plan.sum_pitch)
                held = self._multiply(count, inputs + tile * plan.chunk, filters, channels)
                totals = {sums + (t * plan.sum_pitch + v * code.lanes): held[t, v] for t, v in held}
                code.store_sums(totals, first > 0 if plan.phases == 1 else None)

    def _fetch_block(self, start: Pointer) -> None:
        for at in range(0, self.plan.block, LINE_BYTES // self.plan.itemsize):
            (start + at).prefetch()

    def _results_to_fetch(self, nth: Int) -> tuple[Flag, Pointer]:
        """A product fetches one pixel of each tile: of the result, then of a residual operand."""
        frame, plan, sizes = self.frame, self.plan, self.frame.sizes
        columns = plan.across.matrices.results
        number, pixel = divmod(nth, plan.down.matrices.results * columns)
        row, column = divmod(pixel, columns)
        pairs = zip(frame.operands, plan.accesses, strict=True)
        residuals = [address for address, access in pairs if access == "whole"][:1]
        address = frame.given.result
        for residual in residuals:
            address = (number < 1).select(address, residual)
        pixels = row * plan.down.dilation * sizes.result_width + column * plan.across.dilation
        cell = pixels * sizes.filters + self.block * plan.block
        return number < 1 + len(residuals), self.code.floats(address) + cell

    def _multiply(self, tiles: int, inputs: Pointer, filters: Pointer, channels: Int) -> Tile:
        code, plan = self.code, self.plan
        code.vacate_registers()
        held = code.tile(tiles, VECTORS)
        for channel in code.range(0, channels, plan.unrolled):
            cells, row = (inputs + channel).pinned(), (filters + channel * plan.block).pinned()
            if plan.phases == 1:
                code.floats(self.fetched.value).prefetch()
                self.fetched.value += self.pace
                # The next tiles' inputs follow these, in an order that no prefetcher sees.
                following = (inputs + (channel + plan.chunk) * tiles).pinned()
                for nth in range(0, plan.unrolled * tiles, LINE_BYTES // plan.itemsize):
                    (following + nth).prefetch()
            for nth in range(plan.unrolled):
                weights = (row + nth * plan.block).vectors(VECTORS)
                factors = ((cells + (t * plan.chunk + nth)).broadcast() for t in range(tiles))
                code.add_outer_product(held, factors, weights)
        return held
