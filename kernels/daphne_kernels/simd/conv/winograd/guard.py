"""Generates the checks that tell whether Winograd's results for a patch are accurate enough.

A tile's rounding errors are in proportion to its transformed sums, whichever result they land in.
That is harmless unless a result's own window, or its own weights, are far smaller than the tile's.
The checks compare energies, which are sums of squares. A NaN fails each of them.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import compare, minimum, where
from daphne_kernels.simd.conv.winograd.accuracy import LEAST_ENERGY
from daphne_kernels.simd.conv.winograd.plan import ScratchLayout, WinogradPlan


def energy(vectors: Iterable[Vector]) -> Vector:
    first, *rest = vectors
    return functools.reduce(lambda total, each: total.plus_product(each, each), rest, first * first)


def finite(energies: Vector) -> Vector:
    """The same, with NaN for infinity, so that an overflow fails every comparison."""
    return energies + (energies - energies)


def added(vectors: Iterable[Vector]) -> Vector:
    return functools.reduce(Vector.__add__, vectors)


class Guard:
    """Gathers energies while the transforms have the cells at hand, and compares them."""

    def __init__(self, code: Code, plan: WinogradPlan, regions: ScratchLayout[Pointer]) -> None:
        self.code, self.plan, self.regions = code, plan, regions
        self.failed = Variable(code.integer(0))  # 1 once a check has failed
        self._least = code.constant(LEAST_ENERGY[plan.itemsize])

    def add_pixels(
        self, source: Pointer, offsets: Sequence[Index], length: int, pixel: Int, channel: Int
    ) -> None:
        """Add a run of cells, in each of a vector of channels, to the energies of their pixels."""
        code, channels = self.code, self.plan.problem.channels
        width = code.lanes if self.plan.contiguous else 1
        last_lanes = channels % code.lanes or code.lanes  # that hold a channel in the last vector

        def add(at: Index, mask: Flag | None = None) -> None:
            start, target = (source + at).pinned(), self.regions.pixel_energy + (pixel + at)
            cells = ((start + offset).load(width, mask) for offset in offsets[:last_lanes])
            total = Variable(target.load(width) + energy(cells))
            if last_lanes < code.lanes < channels:
                with code.when(channel < channels - last_lanes):
                    cells = ((start + offset).load(width, mask) for offset in offsets[last_lanes:])
                    total.value += energy(cells)
            target.store(total.value)

        whole = length // width * width
        for at in code.unrolled(0, whole, width, most=1):
            add(at)
        if whole < length:
            add(whole, code.lanes_between(0, length - whole))

    def add_up_column(self, x: Int, pixels: Sequence[Pointer] | None) -> None:
        """For each result row of a tile, in a lane, the energy of its window's part of a column.

        `pixels` has the energy of each row under the tile, or is None in the padding.
        """
        code, windows = self.code, self.plan.windows[0]
        for nth, first in enumerate(range(0, len(windows), code.lanes)):
            total = code.zeros()
            for row, pixel in enumerate(pixels or ()):
                reads = [float(row in window) for window in windows[first : first + code.lanes]]
                if any(reads):
                    total = total.plus_product(pixel.broadcast(), code.constants(reads))
            self._column(x, nth).store(total)

    def check_windows(self, tile: Int, x: Int, rows: Int, columns: Int, padded: Flag) -> None:
        """Keep the energy of the weakest window of the tile whose input starts at column `x`.

        Only `rows` rows of its results, and `columns` columns, lie inside the image. It is
        `padded` if it reaches into the padding.
        """
        code, plan, (down, across) = self.code, self.plan, self.plan.windows
        dilation, infinity = plan.problem.width.dilation, code.constant(math.inf)
        total, weakest = code.zeros(), infinity
        for nth, first in enumerate(range(0, len(down), code.lanes)):
            start, by_row = self._column(x, nth).pinned(), infinity
            for column, window in enumerate(across):
                if window:
                    cells = (
                        start + at * dilation * plan.column_vectors * code.lanes for at in window
                    )
                    held = added(cell.load() for cell in cells)
                    total += held
                    by_row = where(columns > column, minimum(by_row, held), by_row)
            # A result that no tap feeds, in the gap of a stride, is exact.
            unfed = [0 if window else math.inf for window in down[first : first + code.lanes]]
            by_row += code.constants(unfed)
            weakest = where(code.lanes_between(0, rows - first), minimum(weakest, by_row), weakest)
        weakest = weakest.across_lanes(minimum)
        kept = weakest.pick([0, code.lanes], where(padded, code.constant(1), code.zeros()))
        (self.regions.weakest_window + tile * 2).store(kept)
        with code.either(self._least.first_exceeds(weakest)) as (blank, filled):
            with blank:
                self._require_zeros(self._transformed_inputs(tile))
            with filled:
                allowed = weakest * code.constant(plan.accuracy.most_window_energy)
                self._fail_if(finite(total.total()).first_exceeds(allowed))

    def add_taps(self, taps: Pointer, lane: Int) -> None:
        """Add one channel's weights, for a vector of filters, to the energies of their taps."""
        code, count = self.code, self.plan.problem.taps
        source, target = taps.pinned(), (self.regions.tap_energy + lane * count).pinned()
        for tap in code.unrolled(0, count * code.lanes, code.lanes, most=9):
            weights = (source + tap).load()
            (target + tap).store((target + tap).load().plus_product(weights, weights))

    def keep_weakest_weights(self, target: Pointer) -> None:
        """For each filter of the block, the least energy of the taps that feed any one result."""
        code, problem = self.code, self.plan.problem
        pitch = problem.width.axis.window
        for lane in code.range(0, self.plan.block, code.lanes):
            taps = (self.regions.tap_energy + lane * problem.taps).pinned()
            for padded in (False, True):
                down, across = problem.height.fewest_taps(padded), problem.width.fewest_taps(padded)
                weakest = code.constant(math.inf if down and across else 0)
                for rows, columns in product(down, across):
                    places = (row * pitch + column for row, column in product(rows, columns))
                    held = added((taps + at * code.lanes).load() for at in places)
                    weakest = minimum(weakest, held)
                (target + (lane * 2 + padded * code.lanes)).store(weakest)

    def check_tiles(self, first: Int, tiles: Int, weakest_weights: Pointer) -> Vector:
        """Check each cell of a row of tiles, for a vector of filters. Gives their sums' energy."""
        code, most = self.code, self.code.constant(self.plan.accuracy.most_tile_energy)
        inside, at_border = (finite((weakest_weights + at).load() * most) for at in (0, code.lanes))
        total, failures = Variable(code.zeros()), Variable(code.zeros())
        for tile in code.range(0, tiles):
            held = (self.regions.tile_energy + tile * code.lanes).load()
            kept = self.regions.weakest_window + (first + tile) * 2
            window, padded = kept.broadcast(), compare((kept + 1).broadcast(), ">", code.zeros())
            passes = compare(held, "<=", window * where(padded, at_border, inside))
            failures.value = where(passes, failures.value, code.constant(1))
            total.value += held
        self._fail_if(failures.value.total().first_exceeds(code.zeros()))
        return total.value

    def check_norm(self, of_sums: Vector, of_results: Vector, tiles: Int) -> None:
        """Check a task's results as a whole, which may have cancelled to far below its sums."""
        code, plan, of_sums = self.code, self.plan, of_sums.total()
        with code.either(self._least.first_exceeds(of_sums)) as (tiny, ordinary):
            with tiny:
                self._require_zeros(
                    self.regions.sums + (nth * plan.pitches[2] + cell)
                    for nth in code.range(0, plan.products)
                    for cell in code.range(0, tiles * plan.block, code.lanes)
                )
            with ordinary:
                allowed = of_results.total() * code.constant(plan.accuracy.most_energy)
                self._fail_if(finite(of_sums).first_exceeds(allowed))

    def _column(self, x: Int, nth: int) -> Pointer:
        return self.regions.column_energy + (x * self.plan.column_vectors + nth) * self.code.lanes

    def _transformed_inputs(self, tile: Int) -> Iterator[Pointer]:
        code, plan, pitch = self.code, self.plan, self.plan.pitches[0]
        for channel in code.range(0, plan.problem.channels, code.lanes):
            chunk, lane = divmod(channel, plan.chunk)
            start = self.regions.inputs + (
                chunk * (plan.products * pitch) + tile * plan.chunk + lane
            )
            for nth in code.range(0, plan.products):
                yield start + nth * pitch

    def _require_zeros(self, places: Iterable[Pointer]) -> None:
        """Where squares may have underflowed, only zeros are known to give exact results."""
        code, failures = self.code, Variable(self.code.zeros())
        for place in places:
            is_zero = compare(place.load(), "==", code.zeros())
            failures.value = where(is_zero, failures.value, code.constant(1))
        self._fail_if(failures.value.total().first_exceeds(code.zeros()))

    def _fail_if(self, condition: Flag) -> None:
        self.failed.value = condition.select(1, self.failed.value)
