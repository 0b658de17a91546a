"""Generates the checks that `winograd/guard.py` explains, for one tile at a time."""

import math
from collections.abc import Sequence

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import compare, minimum, where
from daphne_kernels.simd.conv.winograd.accuracy import LEAST_ENERGY
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame, within
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import VECTORS, Fact
from daphne_kernels.simd.conv.winograd.channels_last.plan import TilePlace
from daphne_kernels.simd.conv.winograd.guard import added, finite

_FRACTION_BITS = {4: 23, 8: 52}


class Facts:
    """Whether any of the cells shown to it is negative, or has a fraction."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._found = [Variable(code.zeros()) for _ in Fact]

    def forget(self) -> None:
        for each in self._found:
            each.value = self.code.zeros()

    def add(self, cells: Vector) -> None:
        code = self.code
        is_negative = compare(cells, "<", code.zeros())
        size = where(is_negative, code.zeros() - cells, cells)
        large = code.constant(2.0 ** _FRACTION_BITS[code.itemsize])
        has_fraction = compare(size + large - large, "!=", size) & compare(size, "<", large)
        for each, holds in zip(self._found, (is_negative, has_fraction), strict=True):
            each.value = where(holds, code.constant(1), each.value)

    def found(self, fact: Fact) -> Vector:
        return self._found[fact].value.total()


class Guard:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.plan = frame, frame.code, frame.plan
        self.inputs = Facts(frame.code)  # from a sample of the patch
        self._least = frame.code.constant(LEAST_ENERGY[frame.plan.itemsize])

    def lacks(self, fact: Fact, block: Int) -> Flag:
        """Whether it is known neither of the block's weights nor of the patch's input."""
        at = self.plan.taps * self.plan.block + fact * self.code.lanes
        found = (self.frame.tap_energies(block) + at).load() + self.inputs.found(fact)
        return ~found.first_exceeds(self.code.zeros())

    def start_tile(self, place: TilePlace[Int]) -> None:
        frame, code, sizes = self.frame, self.code, self.frame.sizes
        frame.regions.column_energy.clear(self.plan.regions.column_energy)
        y = place.top.at_least(0).at_most(sizes.height - 1)
        x = place.left.at_least(0).at_most(sizes.width - 1)
        inside = code.lanes_between(0, sizes.channels)
        self.inputs.add(frame.pixel(place.image, y, x).load(mask=inside))

    def add_column(self, column: Int, energies: Sequence[Vector]) -> None:
        """Given those of some channels, for each row of the tile's input."""
        start = self._column(column).pinned()
        for row, window in enumerate(self.plan.down.windows(is_inner=True)):
            held = start + row * self.code.lanes
            held.store(held.load() + added(energies[at] for at in window))

    def check_windows(self, tile: Int, place: TilePlace[Int], all_cells: Vector) -> None:
        """Keep the energy of the tile's weakest window, or NaN if the tile fails already."""
        frame, code, down, across = self.frame, self.code, self.plan.down, self.plan.across
        rows, window = down.matrices.results, across.windows(is_inner=True)[0]
        weakest, total = Variable(code.constant(math.inf)), Variable(code.zeros())
        for column in code.range(0, across.matrices.results):
            first = self._column(column * (across.stride // across.fold))
            for row in code.range(0, rows):
                start = (first + row * code.lanes).pinned()
                held = added((start + at * rows * code.lanes).load() for at in window)
                total.value += held
                is_inside = (row < place.rows) & (column < place.columns)
                lower = minimum(weakest.value, held.total())
                weakest.value = where(is_inside, lower, weakest.value)
        if self.plan.phases > 1:
            # The inner windows miss the tile's last cells. Few of those lie in more windows.
            total.value += all_cells * code.constant(max(down.taps, across.taps))
        with code.either(self._least.first_exceeds(weakest.value)) as (blank, filled):
            with blank:
                weakest.value = self._nan_unless_zeros(tile)
            with filled:
                allowed = weakest.value * frame.limits.most_window_energy.broadcast()
                fails = finite(total.value.total()).first_exceeds(allowed)
                weakest.value = where(fails, code.constant(math.nan), weakest.value)
        unpadded = [
            within(first, size - ((axis.matrices.cells - 1) * axis.dilation + 1) * axis.fold + 1)
            for first, size, axis in (
                (place.top, frame.sizes.height, down),
                (place.left, frame.sizes.width, across),
            )
        ]
        is_padded = where(unpadded[0] & unpadded[1], code.zeros(), code.constant(1))
        kept = weakest.value.pick([0, code.lanes], is_padded)
        (frame.regions.weakest_window + tile * 2).store(kept)

    def _column(self, column: Int) -> Pointer:
        pitch = self.plan.down.matrices.results * self.code.lanes
        return self.frame.regions.column_energy + column * pitch

    def _nan_unless_zeros(self, tile: Int) -> Vector:
        """Where squares may have underflowed, only zeros are known to give exact results."""
        frame, code, plan = self.frame, self.code, self.plan
        found = Variable(code.zeros())
        for channel in code.range(0, frame.depth, code.lanes):
            chunk, lane = divmod(channel, plan.chunk)
            for nth in code.range(chunk * plan.products, (chunk + 1) * plan.products):
                at = nth * frame.sizes.input_pitch + tile * plan.chunk + lane
                cells = (frame.inputs + at).load(mask=code.lanes_between(0, frame.depth - channel))
                is_zero = compare(cells, "==", code.zeros())
                found.value = where(is_zero, found.value, code.constant(math.nan))
        return found.value.total()

    def allowances(self, block: Int) -> list[tuple[Vector, Vector]]:
        """For each vector of filters, inside and at the border: the most energy of a tile's sums.

        It is a multiple of the energy of the tile's weakest window.
        """
        frame, code, plan = self.frame, self.code, self.plan
        inside = [Variable(code.zeros()) for _ in range(VECTORS)]
        at_border = [Variable(code.constant(math.inf)) for _ in range(VECTORS)]
        for number in code.range(0, frame.sizes.tap_sets):
            held = [Variable(code.zeros()) for _ in range(VECTORS)]
            for tap in code.range(0, plan.taps):
                is_in_set = (frame.tap_sets + (number * plan.taps + tap)).broadcast()
                energies = (frame.tap_energies(block) + tap * plan.block).vectors(VECTORS)
                for total, energy in zip(held, energies, strict=True):
                    total.add_product(is_in_set, energy)
            for total, every, weakest in zip(held, inside, at_border, strict=True):
                every.value = where(number < 1, total.value, every.value)
                weakest.value = minimum(weakest.value, total.value)
        most = frame.limits.most_tile_energy.broadcast()
        pairs = zip(inside, at_border, strict=True)
        return [(finite(every.value * most), finite(least.value * most)) for every, least in pairs]

    def tile_fails(
        self, tile: Int, energies: Sequence[Vector], allowances: Sequence[tuple[Vector, Vector]]
    ) -> Flag:
        """Given the energy of its sums, for each vector of filters."""
        code, kept = self.code, self.frame.regions.weakest_window + tile * 2
        window, is_padded = kept.broadcast(), compare((kept + 1).broadcast(), ">", code.zeros())
        failures = code.zeros()
        for held, (inside, at_border) in zip(energies, allowances, strict=True):
            passes = compare(finite(held), "<=", window * where(is_padded, at_border, inside))
            failures = where(passes, failures, code.constant(1))
        return failures.total().first_exceeds(code.zeros())

    def counted_energy(self, tile: Int, energies: Sequence[Vector]) -> Vector:
        """Of a tile that has passed. Unless it is blank, squares that underflow count as well."""
        window = (self.frame.regions.weakest_window + tile * 2).broadcast()
        return added(energies) + minimum(window, self._least)

    def task_fails(self, of_sums: Vector, of_results: Vector) -> Flag:
        """Whether the results have cancelled to far below the sums."""
        allowed = of_results.total() * self.frame.limits.most_energy.broadcast()
        return finite(of_sums.total()).first_exceeds(allowed)
