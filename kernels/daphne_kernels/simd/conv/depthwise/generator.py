"""Generates the depthwise convolution, or one of its gradients, for one plan."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.prefetch import InterleavedPrefetcher
from daphne_kernels.simd.conv.blocking import LONGEST_SUM
from daphne_kernels.simd.conv.depthwise.plan import Arguments, DepthwisePlan, Product, Run
from daphne_kernels.system import machine


def generate(plan: DepthwisePlan) -> Code:
    generator = _FilterGradient(plan) if plan.role == "filter gradient" else _Convolution(plan)
    return generator.function()


class _Band(NamedTuple):
    """Some rows of a block of planes. A last band or block that is short starts early."""

    plane: Int
    top: Int
    repeated: Int  # rows that the band before has too
    source_top: Int
    source: Pointer
    target: Pointer


class _Generator:
    def __init__(self, plan: DepthwisePlan) -> None:
        self.plan, self.runs = plan, plan.runs()
        self.code = code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
        self.given = Arguments(*code.arguments)
        # Scratch memory holds whole vectors, so these pointers step by one.
        self.source = code.scratch(plan.unit.vector_bytes)
        self.target = self.source + plan.source_cells
        self.weights = self.target + plan.target_cells
        self.source_lanes = self.apart(math.prod(plan.source_shape))
        self.target_lanes = self.apart(math.prod(plan.target_shape))

    def apart(self, cells: int) -> list[int]:
        """The offset of each lane's plane. If planes are fewer than lanes, the last repeats."""
        return [min(lane, self.plan.geometry.groups - 1) * cells for lane in range(self.code.lanes)]

    def first_plane(self, block: Int) -> Int:
        lanes = self.code.lanes
        return (block * lanes).at_most(max(self.plan.geometry.groups - lanes, 0))

    def locate(self, image: Int, block: Int, band: Int) -> _Band:
        plan, given, height = self.plan, self.given, self.plan.geometry.height
        plane = self.first_plane(block)

        def corner(address: Int, cell_step: Int, shape: tuple[int, int], row: Int) -> Pointer:
            cells = self.code.floats(address, None if plan.contiguous else cell_step)
            return cells + (plane * shape[0] + row) * shape[1]

        top = (band * plan.band).at_most(plan.target_shape[0] - plan.band)
        if plan.backward:
            row = (top + (height.padding - height.reach + height.stride)).at_least(0)
            row //= height.stride
        else:
            row = (top * height.stride - height.padding).at_least(0)
        row = row.at_most(plan.source_shape[0] - plan.source_rows)
        source = given.source + image * given.source_step
        target = given.target + image * given.target_step
        repeated = band * plan.band - top
        sources = corner(source, given.source_cell_step, plan.source_shape, row)
        targets = corner(target, given.target_cell_step, plan.target_shape, top)
        return _Band(plane, top, repeated, row, sources, targets)

    def gather(self, cells: Pointer, lanes: Sequence[int], length: int, vectors: Pointer) -> None:
        transpose.gather(self.code, cells, lanes, length, self.as_cells(vectors))

    def as_cells(self, vectors: Pointer) -> Pointer:
        return Pointer(self.code, vectors.ir, self.plan.itemsize)

    def fetch(self, source: Pointer, target: Pointer, passes: int) -> list[InterleavedPrefetcher]:
        """Spreads the prefetching of two bands over some passes through every tile."""
        plan = self.plan
        if not plan.contiguous:
            return []
        steps = passes * plan.band * self.runs[-1].tiles.stop
        return [
            InterleavedPrefetcher(source, self.source_lanes, plan.source_cells, steps),
            InterleavedPrefetcher(target, self.target_lanes, plan.target_cells, steps),
        ]

    def tiles(self, ahead: Sequence[InterleavedPrefetcher]) -> Iterator[tuple[Run, Int]]:
        for run in self.runs:
            for tile in self.code.unrolled(run.tiles.start, run.tiles.stop, most=1):
                for fetching in ahead:
                    fetching.advance()
                yield run, tile

    @contextmanager
    def source_row(self, band: _Band, y: Int, tap_row: Int) -> Iterator[Pointer]:
        """The row that `tap_row` joins to the band's row `y`. If none, the block is skipped."""
        plan, height = self.plan, self.plan.geometry.height
        offset = tap_row * height.dilation - height.padding
        if plan.backward:
            row, off_grid = divmod(band.top + y - offset, height.stride)
            exists = (band.top + y - offset).within(height.out * height.stride) & (off_grid < 1)
        else:
            row = (band.top + y) * height.stride + offset
            exists = row.within(height.size)
        with self.code.when(exists):
            yield self.source + (row - band.source_top) * plan.source_shape[1]


class _Loads(dict[int, Vector]):
    """The vectors from some place on, each loaded when it is first needed."""

    def __init__(self, start: Pointer) -> None:
        self._start = start.pinned()

    def __missing__(self, nth: int) -> Vector:
        return self.setdefault(nth, (self._start + nth).load())


class _Convolution(_Generator):
    """A task is one band of one block, forward or in the data gradient."""

    def function(self) -> Code:
        code, plan, given = self.code, self.plan, self.given
        bias = self.weights + plan.taps
        for task in code.tasks():
            band = self._band(task)
            weights = code.floats(given.weights) + band.plane * plan.taps
            self.gather(weights, self.apart(plan.taps), plan.taps, self.weights)
            if plan.geometry.groups < code.lanes:
                self.gather(code.floats(given.bias), self.apart(1), 1, bias)
            else:
                bias.store((code.floats(given.bias) + band.plane).load())
            self.gather(band.source, self.source_lanes, plan.source_cells, self.source)
            ahead = self.fetch(self._band(task + 1).source, band.target, passes=1)
            for y in code.range(0, plan.band):
                for run, tile in self.tiles(ahead):
                    self._sum_tile(band, y, run, tile, bias)
            cells, results = plan.target_cells, self.as_cells(band.target)
            transpose.scatter(
                code, self.as_cells(self.target), cells, cells, results, self.target_lanes
            )
        return code

    def _band(self, task: Int) -> _Band:
        rest, band = divmod(task, self.plan.bands)
        return self.locate(*divmod(rest, self.plan.blocks), band)

    def _sum_tile(self, band: _Band, y: Int, run: Run, tile: Int, bias: Pointer) -> None:
        code, plan, geometry = self.code, self.plan, self.plan.geometry
        sums = [Variable(code.zeros()) for _ in range(run.length)]
        for tap_row in code.range(0, geometry.height.window):
            with self.source_row(band, y, tap_row) as row:
                cells = _Loads(row + tile * plan.tile_step)
                taps = _Loads(self.weights + tap_row * geometry.width.window)
                for product in run.products:
                    sums[product.target].add_product(cells[product.source], taps[product.tap])
        results, added = self.target + (y * plan.target_shape[1] + tile * plan.tile), bias.load()
        results = results.pinned()
        for nth, held in enumerate(sums):
            (results + nth).store(held.value + added)


class _FilterGradient(_Generator):
    """A task is one block over one slice, which is a run of bands."""

    def function(self) -> Code:
        code, plan, given = self.code, self.plan, self.given
        bands = given.images * plan.bands
        for task in code.tasks():
            part, block = divmod(task, plan.blocks)
            for nth in code.range(0, 2 * plan.taps):
                (self.weights + nth).store(code.zeros())
            start, stop = bands * part // given.slices, bands * (part + 1) // given.slices
            for number in code.range(start, stop):
                goes_on = number + 1 < stop  # or else the next task is fetched ahead
                following = goes_on.select(number + 1, start)
                next_block = goes_on.select(block, block + 1)
                self._add_band(self._band(number, block), self._band(following, next_block))
            plane = part * plan.geometry.groups + self.first_plane(block)
            results, lanes = code.floats(given.weights) + plane * plan.taps, self.apart(plan.taps)
            totals = self.as_cells(self.weights)
            transpose.scatter(code, totals, plan.taps, plan.taps, results, lanes)
        return code

    def _band(self, number: Int, block: Int) -> _Band:
        image, band = divmod(number, self.plan.bands)
        return self.locate(image, block, band)

    def _add_band(self, band: _Band, following: _Band) -> None:
        code, plan, geometry = self.code, self.plan, self.plan.geometry
        window, width = geometry.width.window, plan.target_shape[1]
        self.gather(band.source, self.source_lanes, plan.source_cells, self.source)
        self.gather(band.target, self.target_lanes, plan.target_cells, self.target)
        ahead = self.fetch(following.source, following.target, passes=geometry.height.window)
        rows, copies = max(1, LONGEST_SUM // width), ceil_div(machine.FMA_LATENCY - 1, window)
        for start in code.range(band.repeated, plan.band, rows):
            for tap_row in code.range(0, geometry.height.window):
                sums = [[Variable(code.zeros()) for _ in range(copies)] for _ in range(window)]
                for y in code.range(start, (start + rows).at_most(plan.band)):
                    with self.source_row(band, y, tap_row) as row:
                        for run, tile in self.tiles(ahead):
                            cells = _Loads(row + tile * plan.tile_step)
                            gradient = _Loads(self.target + (y * width + tile * plan.tile))
                            _multiply(run.products, cells, gradient, sums)
                for tap, (first, *others) in enumerate(sums):
                    total = sum((other.value for other in others), first.value)
                    self._add_to_total(tap_row * window + tap, total)

    def _add_to_total(self, tap: Int, term: Vector) -> None:
        """Kahan's summation, since a slice may have any number of bands."""
        total, excess = self.weights + tap, self.weights + (tap + self.plan.taps)
        before, due = total.load(), term - excess.load()
        after = before + due
        total.store(after)
        excess.store(after - before - due)


def _multiply(
    products: Sequence[Product], cells: _Loads, gradient: _Loads, sums: list[list[Variable[Vector]]]
) -> None:
    for product in products:
        held = sums[product.tap][product.target % len(sums[product.tap])]
        held.add_product(cells[product.source], gradient[product.target])
