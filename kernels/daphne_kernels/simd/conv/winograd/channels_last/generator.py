"""Generates the tasks, and in them the transform of the filters and the products."""

import math

from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, Tile, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import where
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame
from daphne_kernels.simd.conv.winograd.channels_last.guard import Guard
from daphne_kernels.simd.conv.winograd.channels_last.inputs import InputTransform
from daphne_kernels.simd.conv.winograd.channels_last.outputs import OutputTransform
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import VECTORS, Fact
from daphne_kernels.simd.conv.winograd.channels_last.plan import ChannelsLastPlan
from daphne_kernels.simd.conv.winograd.combining import combine, store_spaced
from daphne_kernels.system.machine import LINE_BYTES


def generate(plan: ChannelsLastPlan) -> Code:
    frame = Frame(plan)
    code, sizes, guard = frame.code, frame.sizes, Guard(frame)
    tall, short = plan.register_rows
    step = math.gcd(tall, short)
    transformed_patch = Variable(code.integer(-1))
    for task in code.tasks():
        patch, block = divmod(task, (sizes.filters + (plan.block - 1)) // plan.block)
        first = patch * sizes.tiles_per_patch
        tiles = (sizes.tiles - first).at_most(sizes.tiles_per_patch)
        filled = ((tiles + (step - 1)) // step * step).at_least(short)
        with code.when(patch.differs(transformed_patch.value)):
            InputTransform(frame, guard).patch(first, tiles, filled)
            transformed_patch.value = patch
        # Whole numbers must give exact results.
        has_sums = ~guard.lacks(Fact.HAS_FRACTION, block)
        with code.when(has_sums):
            _Products(frame, block, filled).compute()
        OutputTransform(frame, guard).task(first, tiles, block, has_sums)
    return code


class _Products:
    """For each of a tile's products, a matrix product: tiles x channels x a block of filters."""

    def __init__(self, frame: Frame, block: Int, tiles: Int) -> None:
        self.frame, self.code, self.plan = frame, frame.code, frame.plan
        self.weights, self.tiles = frame.weights(block), tiles
        self.fetched = Variable(frame.code.integer(0))  # bytes, of the next chunk's weights

    def compute(self) -> None:
        frame, code, plan, tiles = self.frame, self.code, self.plan, self.tiles
        (tall, short), across = plan.register_rows, plan.across.matrices.products
        groups, rest = divmod(tiles, tall)
        split = (groups - divmod(rest, short)[1].at_most(1)) * tall
        # The next chunk's weights are fetched evenly, while this one's are multiplied.
        rounds = (split // tall + (tiles - split) // short) * plan.products
        pace = code.integer(plan.unrolled * plan.taps * plan.block * plan.itemsize) + rounds - 1
        pace = (pace // rounds).at_most(LINE_BYTES)
        for first in code.range(0, frame.depth, plan.chunk):
            channels = (frame.depth - first).at_most(plan.chunk)
            weights = self.weights + first * (plan.taps * plan.block)
            following = weights + channels * (plan.taps * plan.block)
            self.fetched.value = code.integer(0)
            for row in code.range(0, plan.down.matrices.products):
                for known in range(plan.down.matrices.products):
                    with code.when(~row.differs(known)):
                        self._transform_filters(known, weights, channels)
                for column in code.range(0, across):
                    nth = row * across + column
                    at = (first // plan.chunk * plan.products + nth) * frame.sizes.input_pitch
                    filters = frame.regions.filters + column * plan.filter_pitch
                    for start, stop, count in ((0, split, tall), (split, tiles, short)):
                        for tile in code.range(start, stop, count):
                            inputs = frame.inputs + (at + tile * plan.chunk)
                            held = self._multiply(count, inputs, filters, channels, following, pace)
                            sums = frame.regions.sums + (tile * plan.sum_pitch + nth * plan.block)
                            sums = sums.pinned()
                            totals = {
                                sums + (t * plan.sum_pitch + v * code.lanes): held[t, v]
                                for t, v in held
                            }
                            code.store_sums(totals, first > 0 if plan.phases == 1 else None)

    def _multiply(
        self,
        tiles: int,
        inputs: Pointer,
        filters: Pointer,
        channels: Int,
        ahead: Pointer,
        pace: Int,
    ) -> Tile:
        code, plan = self.code, self.plan
        code.vacate_registers()
        held = code.tile(tiles, VECTORS)
        for channel in code.range(0, channels, plan.unrolled):
            cells, row = (inputs + channel).pinned(), (filters + channel * plan.block).pinned()
            (Pointer(code, ahead.ir, 1) + self.fetched.value).prefetch()
            self.fetched.value += pace
            # The next tiles' inputs follow these, but are read in an order that no prefetcher sees.
            following = (inputs + (channel + plan.chunk) * tiles).pinned()
            for nth in range(0, plan.unrolled * tiles, LINE_BYTES // plan.itemsize):
                (following + nth).prefetch()
            for nth in range(plan.unrolled):
                weights = (row + nth * plan.block).vectors(VECTORS)
                factors = ((cells + (t * plan.chunk + nth)).broadcast() for t in range(tiles))
                code.add_outer_product(held, factors, weights)
        return held

    def _transform_filters(self, row: int, weights: Pointer, channels: Int) -> None:
        """One row of the products, for a chunk. That stays in the L1 cache until it is used."""
        frame, code, plan = self.frame, self.code, self.plan
        down, across = plan.down, plan.across
        used = {tap: weight for tap, weight in enumerate(down.matrices.filters[row]) if weight}
        count = channels if plan.phases == 1 else frame.sizes.channels
        for phase in code.unrolled(0, plan.phases, most=1):
            y, x = divmod(phase, across.fold)
            for step in code.range(0, count * VECTORS):
                channel, vector = divmod(step, VECTORS)
                term = channel * plan.taps + y * across.window + x
                source = (weights + (term * plan.block + vector * code.lanes)).pinned()
                columns = [
                    combine(
                        code,
                        (tuple(used.values()),),
                        [self._tap(source, (y, x), (tap, column)) for tap in used],
                    )[0]
                    for column in range(across.taps)
                ]
                target = frame.regions.filters + (phase * count * plan.block + step * code.lanes)
                products = combine(code, across.matrices.filters, columns)
                store_spaced(target, plan.filter_pitch, products)

    def _tap(self, source: Pointer, phase: tuple[Int, Int], place: tuple[int, int]) -> Vector:
        """A folded window may reach beyond the filter, where its weights are zeros."""
        plan, axes = self.plan, (self.plan.down, self.plan.across)
        row, column = (at * axis.fold for at, axis in zip(place, axes, strict=True))
        weights = (source + (row * plan.across.window + column) * plan.block).load()
        for offset, at, axis in zip(phase, (row, column), axes, strict=True):
            if at + axis.fold > axis.window:
                weights = where(offset < axis.window - at, weights, self.code.zeros())
        return weights
