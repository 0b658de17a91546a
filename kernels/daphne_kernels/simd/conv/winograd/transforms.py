"""Generates Winograd's three transforms, between the operands and a thread's scratch memory."""

from itertools import accumulate

from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import minimum
from daphne_kernels.simd.conv.patches import ImagePlanes, Patch, each_image
from daphne_kernels.simd.conv.problem import SlidingAxis
from daphne_kernels.simd.conv.winograd.combining import (
    combine,
    load_spaced,
    store_spaced,
    tile_start,
)
from daphne_kernels.simd.conv.winograd.guard import Guard, energy
from daphne_kernels.simd.conv.winograd.plan import ScratchLayout, WinogradPlan


def _tiles_over(outputs: Int, positions: int, dilation: int) -> Int:
    spans, rest = divmod(outputs, positions * dilation)
    return spans * dilation + rest.at_most(dilation)


def _unpadded(sliding: SlidingAxis, cells: int, start: Int) -> Flag:
    """Whether the `cells` of a tile that begins at `start` all lie in the image."""
    return start.within(sliding.size - (cells - 1) * sliding.dilation)


def _results_inside(sliding: SlidingAxis, results: int, first_position: Int, tile: Int) -> Int:
    """How many of the `results` of a patch's tile, along one axis, lie inside the result."""
    start = first_position * sliding.out_stride + tile_start(tile, results, sliding.dilation)
    return ((sliding.results + sliding.dilation - 1 - start) // sliding.dilation).at_most(results)


class Transforms:
    def __init__(self, code: Code, plan: WinogradPlan, scratch: Pointer) -> None:
        self.code, self.plan = code, plan
        starts = accumulate(plan.regions[:-1], initial=0)
        self.regions = regions = ScratchLayout(*(scratch + start for start in starts))
        self._staged, self._halfway = regions.staged, regions.halfway
        self._halfway_pitch = plan.regions.halfway // plan.down.products
        self.guard = Guard(code, plan, regions)
        regions.zeros.clear(plan.regions.zeros)

    def tile_counts(self, patch: Patch) -> tuple[Int, Int]:
        """Down and across, in one image."""
        plan, problem = self.plan, self.plan.problem
        return (
            _tiles_over(patch.rows, plan.down.positions, problem.height.dilation),
            _tiles_over(patch.columns, plan.across.positions, problem.width.dilation),
        )

    def transform_inputs(self, patch: Patch, planes: ImagePlanes) -> None:
        code, plan, lanes = self.code, self.plan, self.code.lanes
        problem, (rows, columns), (pitch, _, _) = plan.problem, plan.input_extent, plan.pitches
        height, width = problem.height, problem.width
        top, left = patch.origin(problem)
        first_row = top.at_most(height.size - rows).at_least(0)
        first_column = left.at_most(width.size - columns).at_least(0)
        runs, length = (1, rows * columns) if columns == width.size else (rows, columns)
        down, across = self.tile_counts(patch)
        self.regions.pixel_energy.clear(plan.regions.pixel_energy)
        for channel in code.range(0, problem.channels, lanes):
            chunk, lane = divmod(channel, plan.chunk)
            target = self.regions.inputs + (chunk * (plan.products * pitch) + lane)
            numbers = transpose.planes(code, channel, problem.channels)
            offsets = [n * problem.input_plane for n in numbers]
            for image in each_image(code, plan, patch):
                for run in code.unrolled(0, runs, most=1):
                    corner = planes(image) + ((first_row + run) * width.size + first_column)
                    corner += channel * problem.input_plane
                    transpose.gather(
                        code, corner, offsets, length, self._staged + run * (length * lanes)
                    )
                    pixel = image * (rows * columns) + run * length
                    self.guard.add_pixels(corner, offsets, length, pixel, channel)
                for row in code.range(0, down):
                    y = top + tile_start(row, plan.down.positions * height.stride, height.dilation)
                    self._inputs_down(y, left, first_row, first_column)
                    self._inputs_across(across, target + (image * down + row) * across * plan.chunk)
            # Tiles that only fill the last registers must not hold leftovers, which may be slow.
            tiles, filled = patch.images * down * across, plan.tile.rows
            for tile in code.range(tiles, (tiles + (filled - 1)) // filled * filled):
                for nth in code.range(0, plan.products):
                    (target + (nth * pitch + tile * plan.chunk)).store(code.zeros())

        for image in each_image(code, plan, patch):
            pixels = self.regions.pixel_energy + (image * (rows * columns) + left - first_column)
            for row in code.range(0, down):
                y = top + tile_start(row, plan.down.positions * height.stride, height.dilation)
                self._add_up_columns(pixels, y, left, first_row)
                for tile in code.range(0, across):
                    x = tile_start(tile, plan.across.positions * width.stride, width.dilation)
                    unpadded = _unpadded(height, plan.down.cells, y)
                    unpadded &= _unpadded(width, plan.across.cells, left + x)
                    self.guard.check_windows(
                        (image * down + row) * across + tile,
                        x,
                        _results_inside(height, plan.down.results, patch.top, row),
                        _results_inside(width, plan.across.results, patch.left, tile),
                        padded=~unpadded,
                    )

    def _add_up_columns(self, pixels: Pointer, top: Int, left: Int, first_row: Int) -> None:
        code, plan, height = self.code, self.plan, self.plan.problem.height
        start, stop = self._columns_inside(left)
        rows = [
            (pixels + (top + nth - first_row) * plan.input_extent[1] + start).where(
                (top + nth).within(height.size), self.regions.zeros
            )
            for nth in range(0, plan.down.cells * height.dilation, height.dilation)
        ]
        for x in code.range(start, stop):
            self.guard.add_up_column(x, [row + (x - start) for row in rows])
        for padding in ((0, start), (stop, plan.columns.reach)):
            for x in code.range(*padding):
                self.guard.add_up_column(x, None)

    def _columns_inside(self, left: Int) -> tuple[Int, Int]:
        """Which of the columns under a patch are not padding."""
        reach = self.plan.columns.reach
        start = (0 - left).at_least(0).at_most(reach)
        return start, (self.plan.problem.width.size - left).at_least(start).at_most(reach)

    def _inputs_down(self, top: Int, left: Int, first_row: Int, first_column: Int) -> None:
        code, plan, lanes = self.code, self.plan, self.code.lanes
        height, reach, pitch = plan.problem.height, plan.columns.reach, self._halfway_pitch
        row_cells, zeros = plan.input_extent[1] * lanes, -plan.regions.zeros
        rows = [
            (top + nth).within(height.size).select((top + nth - first_row) * row_cells, zeros)
            for nth in range(0, plan.down.cells * height.dilation, height.dilation)
        ]
        start, stop = self._columns_inside(left)
        for x in code.range(start, stop):
            column = (self._staged + (x + left - first_column) * lanes).pinned()
            cells = [(column + row).load() for row in rows]
            store_spaced(self._halfway + x * lanes, pitch, combine(code, plan.down.inputs, cells))
        for padding in ((0, start), (stop, reach)):
            for x in code.range(*padding):
                store_spaced(self._halfway + x * lanes, pitch, [code.zeros()] * plan.down.products)

    def _inputs_across(self, tiles: Int, target: Pointer) -> None:
        code, plan, lanes, (pitch, _, _) = self.code, self.plan, self.code.lanes, self.plan.pitches
        width = plan.problem.width
        for nth in code.range(0, plan.down.products):
            for tile in code.range(0, tiles):
                x = tile_start(tile, plan.across.positions * width.stride, width.dilation)
                source = self._halfway + (nth * self._halfway_pitch + x * lanes)
                cells = load_spaced(source, plan.across.cells, width.dilation * lanes)
                products = combine(code, plan.across.inputs, cells)
                first = nth * (plan.across.products * pitch) + tile * plan.chunk
                store_spaced(target + first, pitch, products)

    def transform_filters(self, weights: Pointer, block: Int, chunk: Int, target: Pointer) -> None:
        """A block of the group's filters, for a chunk of its channels."""
        code, plan, problem, lanes = self.code, self.plan, self.plan.problem, self.code.lanes
        start = chunk * plan.chunk
        stop = (start + plan.chunk).at_most(problem.channels)
        with code.when(chunk < 1):
            self.regions.tap_energy.clear(plan.regions.tap_energy)
        # The guard needs only a lower bound of the weights' energy, which two chunks give.
        is_measured = divmod(chunk, (plan.chunks + 1) // 2)[1] < 1
        # A convolution's weights for neighbouring channels adjoin, and are transposed together.
        together = 1 if problem.backward else min(lanes, problem.channels)
        for first in code.range(start, stop, together):
            staged_from = first.at_most(problem.channels - together)
            for lane in code.range(0, plan.block, lanes):
                f = (block * plan.block + lane).at_most((problem.filters - 1) // lanes * lanes)
                numbers = transpose.planes(code, f, problem.filters)
                offsets = [n * problem.filter_step for n in numbers]
                corner = weights + (staged_from * problem.channel_step + f * problem.filter_step)
                transpose.gather(code, corner, offsets, together * problem.taps, self._staged)
                for channel in code.range(first, (first + together).at_most(stop)):
                    taps = self._staged + (channel - staged_from) * (problem.taps * lanes)
                    self._transform_filter(taps, target + ((channel - start) * plan.block + lane))
                    with code.when(is_measured):
                        self.guard.add_taps(taps, lane)
        with code.when(chunk > plan.chunks - 2):
            self.guard.keep_weakest_weights(self._weakest_weights(block))

    def _weakest_weights(self, block: Int) -> Pointer:
        start = self.regions.weakest_weights
        return start + block * (2 * self.plan.block) if self.plan.keeps_filters else start

    def _transform_filter(self, taps: Pointer, target: Pointer) -> None:
        code, plan, lanes, (_, pitch, _) = self.code, self.plan, self.code.lanes, self.plan.pitches
        rows, columns = plan.problem.height.axis.window, plan.problem.width.axis.window
        row_pitch = plan.across.products * pitch

        def down(column: Index) -> list[Vector]:
            return combine(
                code, plan.down.filters, load_spaced(taps + column * lanes, rows, columns * lanes)
            )

        if not plan.keeps_filters and plan.down.products * columns <= plan.unit.registers:
            for nth, row in enumerate(zip(*map(down, range(columns)), strict=True)):
                store_spaced(
                    target + nth * row_pitch, pitch, combine(code, plan.across.filters, row)
                )
            return
        for column in code.range(0, columns):
            store_spaced(self._halfway + column * lanes, self._halfway_pitch, down(column))
        for index in code.range(0, plan.down.products):
            halfway = load_spaced(self._halfway + index * self._halfway_pitch, columns, lanes)
            store_spaced(
                target + index * row_pitch, pitch, combine(code, plan.across.filters, halfway)
            )

    def transform_outputs(
        self, patch: Patch, block: Int, corner: Pointer, biases: Pointer, watches_sign: Flag
    ) -> Flag:
        """Write a block's results, given the patch's corner for the group's first filter.

        If it `watches_sign`, the flag says whether one of them was negative before its bias.
        """
        code, plan, problem, lanes = self.code, self.plan, self.plan.problem, self.code.lanes
        height, width = problem.height, problem.width
        of_sums, of_results, lowest = (Variable(code.zeros()) for _ in range(3))
        down, across = self.tile_counts(patch)
        left, strip = patch.left * width.out_stride, plan.columns.outputs * width.out_stride
        columns = (width.results - left).at_most(strip)
        first = block * plan.block
        for f in code.range(first, (first + plan.block).at_most(problem.filters), lanes):
            numbers = transpose.planes(code, f, problem.filters)
            weakest_weights = self._weakest_weights(block) + (f - first) * 2
            for image in each_image(code, plan, patch):
                for row in code.range(0, down):
                    tile = (image * down + row) * across
                    y = tile_start(row, plan.down.results, height.dilation)
                    rows = _results_inside(height, plan.down.results, patch.top, row)
                    self._outputs_across(
                        self.regions.sums + (tile * plan.block + f - first), across
                    )
                    of_sums.value += self.guard.check_tiles(tile, across, weakest_weights)
                    self._outputs_down(rows, columns, of_results)
                    with code.when(watches_sign):
                        self._find_lowest(rows, columns, lowest)
                    start = corner + (image * problem.result_cells + y * width.results)
                    self._write(
                        start + f * problem.result_plane, rows, columns, numbers, biases + f
                    )
        self.guard.check_norm(of_sums.value, of_results.value, patch.images * down * across)
        return code.zeros().first_exceeds(lowest.value.total())

    def _find_lowest(self, rows: Int, columns: Int, lowest: Variable[Vector]) -> None:
        for row in self.code.range(0, rows):
            for x in self.code.range(0, columns):
                results = self._staged + (row * self._strip + x) * self.code.lanes
                lowest.value = minimum(lowest.value, results.load())

    def _outputs_across(self, sums: Pointer, tiles: Int) -> None:
        code, plan, lanes, (_, _, pitch) = self.code, self.plan, self.code.lanes, self.plan.pitches
        self.regions.tile_energy.clear(tiles * lanes)
        for nth in code.range(0, plan.down.products):
            for tile in code.range(0, tiles):
                source = sums + (nth * (plan.across.products * pitch) + tile * plan.block)
                products = load_spaced(source, plan.across.products, pitch)
                held = self.regions.tile_energy + tile * lanes
                held.store(held.load() + energy(products))
                x = tile_start(tile, plan.across.results, dilation := plan.problem.width.dilation)
                target = self._halfway + (nth * self._halfway_pitch + x * lanes)
                store_spaced(target, dilation * lanes, combine(code, plan.across.outputs, products))

    def _outputs_down(self, rows: Int, columns: Int, of_results: Variable[Vector]) -> None:
        code, plan, lanes = self.code, self.plan, self.code.lanes
        by_row = [Variable(code.zeros()) for _ in range(plan.down.results)]
        for x in code.range(0, columns):
            products = load_spaced(
                self._halfway + x * lanes, plan.down.products, self._halfway_pitch
            )
            results = combine(code, plan.down.outputs, products)
            store_spaced(self._staged + x * lanes, self._strip * lanes, results)
            for squares, result in zip(by_row, results, strict=True):
                squares.add_product(result, result)
        for nth, squares in enumerate(by_row):
            with code.when(rows > nth):
                of_results.value += squares.value

    @property
    def _strip(self) -> int:
        """The results in a row of a whole patch."""
        width = self.plan.problem.width
        return min(self.plan.columns.outputs * width.out_stride, width.results)

    def _write(
        self, corner: Pointer, rows: Int, columns: Int, numbers: list[Index], biases: Pointer
    ) -> None:
        code, plan, problem, strip = self.code, self.plan, self.plan.problem, self._strip
        if plan.columns.pieces == problem.height.dilation == 1:  # the rows adjoin
            runs, length = code.integer(1), rows * strip
            shortest = ((problem.height.results - 1) % plan.down.results + 1) * strip
        else:
            runs, length, shortest = rows, columns, (problem.width.results - 1) % strip + 1
        offsets = [n * problem.result_plane for n in numbers]
        by_lane = [biases + n for n in numbers]
        for run in code.range(0, runs):
            source = self._staged + run * (strip * code.lanes)
            target = corner + run * (problem.height.dilation * problem.width.results)
            transpose.scatter(code, source, length, shortest, target, offsets, by_lane)
