"""Generates the Winograd filter gradient."""

import math
from collections.abc import Callable, Iterator, Sequence

from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Variable, Vector
from daphne_kernels.simd.conv.filter_gradient.generator import Block, Generator, Patch
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT
from daphne_kernels.simd.conv.filter_gradient.winograd_guard import core_span, has_border
from daphne_kernels.simd.conv.filter_gradient.winograd_plan import WinogradFilterPlan
from daphne_kernels.simd.conv.packing import pack_across
from daphne_kernels.simd.conv.winograd.combining import combine
from daphne_kernels.simd.conv.winograd.guard import energy, finite
from daphne_kernels.simd.conv.winograd.matrices import Matrix

# How much larger than on random data the sums may be beside the results, both squared.
_MOST_CANCELLATION = 25


def generate(plan: WinogradFilterPlan) -> Code:
    return _WinogradGenerator(plan).function()


class _WinogradGenerator(Generator[WinogradFilterPlan]):
    def add(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        plan, (inputs, gradient, _, *energies) = self.plan, self.regions
        with self.code.when(~begun):
            for start, cells in zip(energies, plan.regions[-2:], strict=True):
                start.clear(cells)
        panels = (block.filters.number + (plan.panel - 1)) // plan.panel
        for image in self.loop(patch.images):
            for c in self.loop(block.channels.number, self.code.lanes):
                self._stage(INPUT, block, patch, image, c)
                self._transform(INPUT, patch, image, inputs + c, plan.input_pitch)
            for f in self.loop(panels * plan.panel, self.code.lanes):
                panel, lane = divmod(f, plan.panel)
                target = gradient + (panel * (plan.steps * plan.panel) + lane)
                self._stage(GRADIENT, block, patch, image, f)
                self._transform(GRADIENT, patch, image, target, plan.panel)
        self._multiply_points(block, patch, following, begun)

    def write(self, block: Block) -> None:
        """Rounding errors grow with the sums, so results that are far smaller are not used."""
        code, tilings = self.code, self.plan.tilings
        of_sums, of_results = Variable(code.zeros()), Variable(code.zeros())
        for f in self.loop(block.filters.number, code.lanes):
            for part in self.loop(self.plan.parts):
                for c in self.loop(block.channels.number):
                    self._transform_back(f, part, c, of_sums, of_results)
            self.write_vector(block, f, self.regions[2], code.lanes)
        most = code.constant(_MOST_CANCELLATION * math.prod(f.matrices.energy for f in tilings))
        self.fail_if(finite(of_sums.value.total()).first_exceeds(of_results.value.total() * most))
        for operand in (INPUT, GRADIENT):
            for _ in self._if_measured(operand, block):
                self._write_energies(operand, block)

    def _if_measured(self, operand: int, block: Block) -> Iterator[None]:
        """The first block that has a plane measures it, if some tap leaves a part of it out."""
        problem = self.problem
        if has_border(problem.geometry, operand):
            others = (problem.filters, problem.channels)[operand]
            first_other = (block.filters, block.channels)[operand].first
            with self.code.when(divmod(first_other, others)[1] < 1):
                yield

    def _measure(self, operand: int, patch: Patch, first: Int) -> None:
        """Add the staged planes to the energies of their cores and of their borders."""
        code, views = self.code, self.plan.views[operand]
        bounds = []
        for axis, view, at in zip(self.problem.axes, views, (patch.top, patch.left), strict=True):
            origin = at * view.stride - view.padding
            start, stop = ((end - origin).at_least(0) for end in core_span(axis, operand))
            bounds.append((start.at_most(view.cells), stop.at_most(view.cells)))
        (top, bottom), (left, right) = bounds
        # Patches overlap, and no cell of the core may count twice.
        own_rows, own_columns = (
            steps * view.stride for steps, view in zip(self.plan.patch[1:], views, strict=True)
        )
        places = [self.regions[3 + operand] + (first * 2 + nth * code.lanes) for nth in (0, 1)]
        core, border = (Variable(place.load()) for place in places)

        def add(total: Variable[Vector], y: Int, start: Index, stop: Index) -> None:
            row = Variable(code.zeros())
            for x in code.range(start, stop):
                cells = (self.regions[2] + (y * views[1].cells + x) * code.lanes).load()
                row.add_product(cells, cells)
            total.value += row.value

        for y in code.range(0, views[0].cells):
            inside = (y > top - 1) & (y < bottom)
            add(border, y, 0, inside.select(left, views[1].cells))
            add(border, y, inside.select(right, views[1].cells), views[1].cells)
            add(core, y, left, (inside & (y < own_rows)).select(right.at_most(own_columns), 0))
        for place, total in zip(places, (core, border), strict=True):
            place.store(total.value)

    def _write_energies(self, operand: int, block: Block) -> None:
        code, geometry = self.code, self.problem.geometry
        share = (block.channels, block.filters)[operand]
        first = block.slice_number * (geometry.channels + geometry.filters) + share.first
        target = code.floats(self.given.energies) + (first + operand * geometry.channels) * 2
        for plane in code.range(0, share.number):
            vector, lane = divmod(plane, code.lanes)
            energies = self.regions[3 + operand] + (vector * (2 * code.lanes) + lane)
            core, border = energies.broadcast(), (energies + code.lanes).broadcast()
            (target + plane * 2).store(core.pick([0, code.lanes], border))

    def _stage(self, operand: int, block: Block, patch: Patch, image: Int, first: Int) -> None:
        """Transpose a vector of an operand's planes."""
        planes = self.planes(block, patch.image + image)[operand].vector(first)
        for cell, vector in pack_across(planes, self.plan.views[operand], patch.top, patch.left):
            (self.regions[2] + cell * self.code.lanes).store(vector)
        for _ in self._if_measured(operand, block):
            self._measure(operand, patch, first)

    def _transform(
        self, operand: int, patch: Patch, image: Int, target: Pointer, pitch: int
    ) -> None:
        """Transform the staged tiles, which go `pitch` cells apart."""
        plan, lanes, (rows, columns) = self.plan, self.code.lanes, self.plan.views[operand]
        matrices = [
            f.matrices.inputs if operand == INPUT else f.matrices.filters for f in plan.tilings
        ]
        for row in self.loop(patch.rows + (rows.steps - plan.patch.rows)):
            for column in self.loop(patch.columns + (columns.steps - plan.patch.columns)):
                cell = row * (rows.step * columns.cells) + column * columns.step
                tile = target + ((image * rows.steps + row) * columns.steps + column) * pitch
                cells = _loader(self.regions[2] + cell * lanes, columns.cells * lanes, lanes)
                for y, x, vector in self._both_ways(matrices, cells):
                    point = y * plan.tilings[1].points + x
                    (tile + point * plan.point_pitches[1 + operand]).store(vector)

    def _transform_back(
        self, f: Int, part: Int, c: Int, of_sums: Variable[Vector], of_results: Variable[Vector]
    ) -> None:
        """Stage a part of a channel's taps for a vector of filters, and add up the squares."""
        code, tilings, (height, width) = self.code, self.plan.tilings, self.problem.axes
        down, along = divmod(part, tilings[1].parts)
        top, left = down * tilings[0].outputs, along * tilings[1].outputs
        target = self.regions[2] + ((c * height.window + top) * width.window + left) * code.lanes
        pitch = self.plan.point_pitches[0]
        load = _loader(self.sums + self._place(f, part, c), tilings[1].points * pitch, pitch)

        def column(x: int, length: int) -> list[Vector]:
            sums = load(x, length)
            of_sums.value += energy(sums)
            return sums

        for y, x, vector in self._both_ways([each.matrices.outputs for each in tilings], column):
            with code.when((top + y < height.window) & (left + x < width.window)):
                (target + (y * width.window + x) * code.lanes).store(vector)
                of_results.add_product(vector, vector)

    def _both_ways(
        self, matrices: Sequence[Matrix], column: Callable[[int, int], list[Vector]]
    ) -> Iterator[tuple[int, int, Vector]]:
        """Apply one matrix down a tile and one along it. Gives each row, column and result."""
        down, along = matrices
        columns = [combine(self.code, down, column(x, len(down[0]))) for x in range(len(along[0]))]
        for y, row in enumerate(zip(*columns, strict=True)):
            for x, vector in enumerate(combine(self.code, along, row)):
                yield y, x, vector

    def _multiply_points(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        code, plan, tile = self.code, self.plan, self.plan.tile
        pixels = code.integers(self.given.pixels)
        panels = plan.points * plan.parts * plan.filters // plan.panel
        steps = self.stepper(block, following, panels * plan.sum_channels // tile.rows)
        starts = list(zip((self.sums, *self.regions[:2]), plan.point_pitches, strict=True))
        for point in self.loop(plan.points):
            sums, inputs, gradient = (start + point * pitch for start, pitch in starts)
            for f in self.loop(block.filters.number, plan.panel):
                panel = gradient + f * plan.steps
                for part in self.loop(plan.parts):
                    down, along = divmod(part, plan.tilings[1].parts)
                    shifted = inputs + (down * plan.views[0][1].steps + along) * plan.input_pitch
                    for c in self.loop(block.channels.number, tile.rows):
                        held, totals = code.tile(*tile), sums + self._place(f, part, c)
                        for step in steps(patch.steps):
                            cells = shifted + c + (pixels + step).integer()
                            terms = ((cells + nth).broadcast() for nth in range(tile.rows))
                            vectors = (panel + step * plan.panel).vectors(tile.vectors)
                            code.add_outer_product(held, terms, vectors)
                        self.keep(held, totals, begun)

    def _place(self, f: Int, part: Int, c: Int) -> Int:
        """Where a filter's sum lies, among those of one point."""
        plan = self.plan
        panel, lane = divmod(f, plan.panel)
        return ((panel * plan.parts + part) * plan.sum_channels + c) * plan.panel + lane


def _loader(corner: Pointer, row_pitch: int, pitch: int) -> Callable[[int, int], list[Vector]]:
    """Loads a tile's column, given its number and length."""
    return lambda x, length: [(corner + (y * row_pitch + x * pitch)).load() for y in range(length)]
