"""Generates a task's results from its sums, or directly where the guard does not trust those."""

from daphne_kernels.simd.codegen.builder import Flag, Int, Variable, Vector
from daphne_kernels.simd.codegen.epilogue import EpilogueCode
from daphne_kernels.simd.codegen.lanewise import minimum
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame, within
from daphne_kernels.simd.conv.winograd.channels_last.guard import Guard
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import VECTORS, Fact
from daphne_kernels.simd.conv.winograd.channels_last.plan import TilePlace
from daphne_kernels.simd.conv.winograd.combining import combine, load_spaced, store_spaced
from daphne_kernels.simd.conv.winograd.guard import energy


class OutputTransform:
    def __init__(self, frame: Frame, guard: Guard) -> None:
        self.frame, self.guard, self.code, self.plan = frame, guard, frame.code, frame.plan
        self._row_pitch = frame.plan.across.matrices.results * frame.plan.block

    def task(self, tiles: Int, block: Int, has_sums: Flag) -> None:
        """If its results fail as a whole, a second attempt computes them all directly."""
        frame, code, guard = self.frame, self.code, self.guard
        allowances, watches_sign = guard.allowances(block), guard.lacks(Fact.HAS_NEGATIVE, block)
        attempts, redone = Variable(has_sums.select(1, 2)), Variable(code.integer(0))
        for attempt in code.range(has_sums.select(0, 1), 2):
            with code.when(attempt < attempts.value):
                of_sums, of_results = Variable(code.zeros()), Variable(code.zeros())
                for tile in code.range(0, tiles):
                    place, fails = frame.place(tile), Variable(attempt)
                    with code.when(attempt < 1):
                        energies = self._transform(tile, place)
                        fails.value = guard.tile_fails(tile, energies, allowances).select(1, 0)
                        with code.when(watches_sign):
                            fails.value += self._has_negative(place).select(1, 0)
                        with code.when(fails.value < 1):
                            of_sums.value += guard.counted_energy(tile, energies)
                    with code.when(fails.value > 0):
                        self._compute_directly(place, block)
                        redone.value += 1
                    of_results.value += self._write(place, block)
                attempts.value = guard.task_fails(of_sums.value, of_results.value).select(2, 1)
        with code.when(redone.value > 0):
            code.integers(frame.given.redone).add_atomically(redone.value)

    def _transform(self, tile: Int, place: TilePlace[Int]) -> list[Vector]:
        """Gives the energy of the sums, for each vector of filters."""
        regions, code, plan = self.frame.regions, self.code, self.plan
        down, across = plan.down.matrices, plan.across.matrices
        energies = [Variable(code.zeros()) for _ in range(VECTORS)]
        for nth in code.range(0, down.products):
            source = regions.sums + (tile * plan.sum_pitch + nth * (across.products * plan.block))
            target = regions.halfway + nth * self._row_pitch
            for vector, held in enumerate(energies):
                sums = load_spaced(source + vector * code.lanes, across.products, plan.block)
                held.value += energy(sums)
                row = combine(code, across.outputs, sums)
                store_spaced(target + vector * code.lanes, plan.block, row)
        for at in code.range(0, place.columns * plan.block, code.lanes):
            column = load_spaced(regions.halfway + at, down.products, self._row_pitch)
            store_spaced(regions.results + at, self._row_pitch, combine(code, down.outputs, column))
        return [held.value for held in energies]

    def _has_negative(self, place: TilePlace[Int]) -> Flag:
        code, lowest = self.code, Variable(self.code.zeros())
        for row in code.range(0, place.rows):
            for at in code.range(0, place.columns * self.plan.block, code.lanes):
                results = self.frame.regions.results + (row * self._row_pitch + at)
                lowest.value = minimum(lowest.value, results.load())
        return code.zeros().first_exceeds(lowest.value.total())

    def _compute_directly(self, place: TilePlace[Int], block: Int) -> None:
        """Padding is multiplied like any cell, so NaN and infinity spread as in the reference."""
        frame, code, plan, sizes = self.frame, self.code, self.plan, self.frame.sizes
        down, across, columns = plan.down, plan.across, plan.across.matrices.results
        frame.regions.results.clear(plan.regions.results)
        for first in code.range(0, sizes.channels, plan.chunk):
            channels = (sizes.channels - first).at_most(plan.chunk)
            for step in code.range(0, place.rows * down.window):
                row, tap_row = divmod(step, down.window)
                y = place.top + (row * down.stride + tap_row) * down.dilation
                width = within(y, sizes.height).select(sizes.width, 0)
                held = code.tile(columns, VECTORS)
                for tap in code.range(0, across.window):
                    xs = (
                        place.left + (tap + nth * across.stride) * across.dilation
                        for nth in range(columns)
                    )
                    pixels = [
                        (frame.pixel(place.image, y, x) + first)
                        .where(within(x, width), frame.regions.zeros)
                        .pinned()
                        for x in xs
                    ]
                    term = first * plan.taps + tap_row * across.window + tap
                    start = (frame.weights(block) + term * plan.block).pinned()
                    for channel in code.range(0, channels):
                        weights = (start + channel * (plan.taps * plan.block)).vectors(VECTORS)
                        cells = ((pixel + channel).broadcast() for pixel in pixels)
                        code.add_outer_product(held, cells, weights)
                results = (frame.regions.results + row * self._row_pitch).pinned()
                for (column, vector), sums in held.items():
                    total = results + (column * plan.block + vector * code.lanes)
                    total.store(total.load() + sums.value)

    def _write(self, place: TilePlace[Int], block: Int) -> Vector:
        """Gives the energy of the results before their bias."""
        frame, code, plan, sizes = self.frame, self.code, self.plan, self.frame.sizes
        finish = EpilogueCode(code, plan.epilogue, plan.accesses, frame.operands)
        energies = Variable(code.zeros())
        for row in code.range(0, place.rows):
            start = place.corner + row * plan.down.dilation * sizes.result_width * sizes.filters
            for column in code.range(0, place.columns):
                staged = frame.regions.results + (row * self._row_pitch + column * plan.block)
                results = staged.vectors(VECTORS)
                energies.value += energy(results)
                for vector, sums in enumerate(results):
                    f = block * plan.block + vector * code.lanes
                    cell = start + column * plan.across.dilation * sizes.filters + f
                    mask = code.lanes_between(0, sizes.filters - f) if plan.masks_filters else None
                    biased = sums + (code.floats(frame.given.bias) + f).load(mask=mask)
                    target = code.floats(frame.given.result) + cell
                    target.store(finish(biased, f, cell, mask), mask)
        return energies.value
