"""Generates the direct filter gradient."""

from typing import TypeVar

from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Vector
from daphne_kernels.simd.codegen.transpose import transposed
from daphne_kernels.simd.conv.filter_gradient import direct_plan
from daphne_kernels.simd.conv.filter_gradient.direct_plan import AcrossFilters, AlongRows
from daphne_kernels.simd.conv.filter_gradient.generator import Block, Generator, Patch
from daphne_kernels.simd.conv.packing import pack_plane, reader

Planned = TypeVar("Planned", bound=direct_plan.DirectFilterPlan)


def generate(plan: AcrossFilters | AlongRows) -> Code:
    if isinstance(plan, AlongRows):
        return _AlongRowsGenerator(plan).function()
    return _AcrossFiltersGenerator(plan).function()


class _DirectGenerator(Generator[Planned]):
    def inputs(self, block: Block, patch: Patch) -> Pointer:
        """The input under a patch, packed if need be."""
        plan, (channel_pitch, image_pitch, row_pitch) = self.plan, self.plan.pitches
        if plan.in_place:
            height, width = self.problem.axes
            corner = patch.top * height.stride * row_pitch + patch.left * width.stride
            return self.planes(block, patch.image)[0].start + corner
        packed = self.regions[0]
        for channel in self.loop(block.channels.number):
            for image in self.loop(patch.images):
                planes = self.planes(block, patch.image + image)[0]
                target = packed + (channel * channel_pitch + image * image_pitch)
                plane = planes.start + channel * planes.cells
                pack_plane(plane, plan.views[0], patch.top, patch.left, target)
        return packed

    def under_terms(self, block: Block, inputs: Pointer, first: Int) -> list[Pointer]:
        """Where a tile's terms start. The block's last term stands in for any beyond it."""
        table = self.code.integers(self.given.terms)
        last = block.channels.number * self.problem.taps - 1
        numbers = ((first + nth).at_most(last) for nth in range(self.plan.tile.rows))
        return [inputs + (table + number).integer() for number in numbers]

    def gradient_corner(self, patch: Patch) -> Int:
        return patch.top * self.problem.geometry.width.out + patch.left


class _AcrossFiltersGenerator(_DirectGenerator[AcrossFilters]):
    def add(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        code, plan, tile = self.code, self.plan, self.plan.tile
        inputs, panel = self.inputs(block, patch), self.regions[1]
        pixels = code.integers(self.given.pixels)
        tiles = plan.filters // plan.panel * plan.sum_terms // tile.rows
        steps = self.stepper(block, following, tiles)
        for f in self.loop(block.filters.number, plan.panel):
            self._transpose_gradient(block, patch, f)
            for term in self.loop(block.channels.number * self.problem.taps, tile.rows):
                under, held = self.under_terms(block, inputs, term), code.tile(*tile)
                for step in steps(patch.steps):
                    pixel = (pixels + step).integer()
                    gradient = (panel + step * plan.panel).vectors(tile.vectors)
                    cells = ((cell + pixel).broadcast() for cell in under)
                    code.add_outer_product(held, cells, gradient)
                self.keep(held, self.sums + (f * plan.sum_terms + term * plan.panel), begun)

    def write(self, block: Block) -> None:
        self.write_panels(block, self.plan.sum_terms)

    def _transpose_gradient(self, block: Block, patch: Patch, first: Int) -> None:
        """One panel of filters, as pixels x filters. An image's pixels in a patch are one run."""
        code, pitch = self.code, self.plan.panel
        length, corner = code.integer(patch.rows) * patch.columns, self.gradient_corner(patch)
        for image in self.loop(patch.images):
            for lane in self.loop(pitch, code.lanes):
                planes = self.planes(block, patch.image + image)[1].vector(first + lane)
                for x in code.range(0, length, code.lanes):
                    read = reader(code, 0, length - x)
                    target = self.regions[1] + ((image * length + x) * pitch + lane)
                    cells = transposed(code, [read(plane + (corner + x)) for plane in planes])
                    for nth, cell in enumerate(cells):
                        (target + nth * pitch).store(cell)


class _AlongRowsGenerator(_DirectGenerator[AlongRows]):
    def add(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        code, plan, tile, lanes = self.code, self.plan, self.plan.tile, self.code.lanes
        inputs, (_, image_pitch, row_pitch) = self.inputs(block, patch), plan.pitches
        tiles = plan.filters // tile.vectors * plan.sum_terms // tile.rows
        prefetch = self.prefetcher(block, following, tiles * plan.patch.images * plan.patch.rows)
        columns = code.integer(patch.columns)
        whole = columns // lanes * lanes
        # Lanes past the end of a row are zero on both sides, or an infinity there would spread.
        read_rest = reader(code, 0, columns - whole)

        def read_whole(cells: Pointer) -> Vector:
            return cells.load() if isinstance(cells.step, int) else reader(code, 0, lanes)(cells)

        parts = (code.integer(0), whole, read_whole), (whole, columns, read_rest)
        for f in self.loop(block.filters.number, tile.vectors):
            for term in self.loop(block.channels.number * self.problem.taps, tile.rows):
                under, held = self.under_terms(block, inputs, term), code.tile(*tile)
                for image in self.loop(patch.images):
                    planes = self._gradient_planes(block, patch, image, f)
                    for row in code.range(0, patch.rows):
                        prefetch()
                        seen = image * image_pitch + row * plan.views[0][0].step * row_pitch
                        own = row * self.problem.geometry.width.out
                        for start, stop, read in parts:
                            for x in code.range(start, stop, lanes):
                                gradient = [read(plane + (own + x)) for plane in planes]
                                cells = (read(cell + (seen + x)) for cell in under)
                                code.add_outer_product(held, cells, gradient)
                self.keep(held, self.sums + self._place(f, term), begun)

    def write(self, block: Block) -> None:
        row_cells = self.problem.geometry.filter_cells
        for f in self.loop(block.filters.number):
            for term in self.loop(block.channels.number * self.problem.taps):
                total = (self.sums + self._place(f, term)).load().total().pick([0])
                (block.result + (f * row_cells + term)).store(total)

    def _place(self, f: Int, term: Index) -> Int:
        plan = self.plan
        panel, vector = divmod(f, plan.tile.vectors)
        return (panel * plan.sum_terms + term) * plan.panel + vector * self.code.lanes

    def _gradient_planes(self, block: Block, patch: Patch, image: Int, f: Int) -> list[Pointer]:
        planes = self.planes(block, patch.image + image)[1]
        numbers = ((f + nth).at_most(planes.number - 1) for nth in range(self.plan.tile.vectors))
        return [planes.start + (n * planes.cells + self.gradient_corner(patch)) for n in numbers]
