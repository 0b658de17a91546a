"""Generates the transform of the filters, so little at a time that it stays in the L1 cache."""

from collections import defaultdict

from daphne_kernels.simd.codegen.builder import Int, Pointer, Vector
from daphne_kernels.simd.codegen.lanewise import where
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame
from daphne_kernels.simd.conv.winograd.combining import combine, store_spaced


class FilterTransform:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.plan = frame, frame.code, frame.plan

    def row(self, row: Int, weights: Pointer, channels: Int) -> None:
        """One row of a tile's products. Rows that combine the same taps share their code."""
        code, matrix = self.code, self.plan.down.matrices.filters
        alike = defaultdict(list)
        for number, by_tap in enumerate(matrix):
            alike[tuple(tap for tap, factor in enumerate(by_tap) if factor)].append(number)
        for taps, numbers in alike.items():
            is_other, factors = row > -1, dict.fromkeys(taps[1:], code.zeros())
            for number in numbers:
                is_other &= (differs := row.differs(number))
                for tap, factor in factors.items():
                    factors[tap] = where(differs, factor, code.constant(matrix[number][tap]))
            with code.when(~is_other):
                self._transform(weights, channels, taps[0], factors)

    def _transform(
        self, weights: Pointer, channels: Int, first_tap: int, factors: dict[int, Vector]
    ) -> None:
        """The factor of the first tap is 1."""
        frame, code, plan, across = self.frame, self.code, self.plan, self.plan.across
        count = channels if plan.phases == 1 else frame.sizes.channels
        for phase in code.unrolled(0, plan.phases, most=1):
            y, x = divmod(phase, across.fold)
            for channel in code.range(0, count):
                source = weights + (channel * plan.taps + y * across.window + x) * plan.block
                target = frame.regions.filters + (phase * count + channel) * plan.block
                source, target = source.pinned(), target.pinned()
                for lane in code.unrolled(0, plan.block, code.lanes, most=2 * (plan.phases == 1)):
                    columns = []
                    for column in range(across.taps):
                        total = self._tap(source + lane, (y, x), (first_tap, column))
                        for tap, factor in factors.items():
                            cells = self._tap(source + lane, (y, x), (tap, column))
                            total = total.plus_product(cells, factor)
                        columns.append(total)
                    products = combine(code, across.matrices.filters, columns)
                    store_spaced(target + lane, plan.filter_pitch, products)

    def _tap(self, source: Pointer, phase: tuple[Int, Int], place: tuple[int, int]) -> Vector:
        """A folded window may reach beyond the filter, where its weights are zeros."""
        plan, axes = self.plan, (self.plan.down, self.plan.across)
        row, column = (at * axis.fold for at, axis in zip(place, axes, strict=True))
        weights = (source + (row * plan.across.window + column) * plan.block).load()
        for offset, at, axis in zip(phase, (row, column), axes, strict=True):
            if at + axis.fold > axis.window:
                weights = where(offset < axis.window - at, weights, self.code.zeros())
        return weights
