"""Generates the filter gradient that skips zeros."""

from itertools import product

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, Variable, Vector
from daphne_kernels.simd.conv.filter_gradient.generator import Block, Generator, Patch
from daphne_kernels.simd.conv.filter_gradient.plan import INPUT
from daphne_kernels.simd.conv.filter_gradient.sparse_plan import SparseFilterPlan
from daphne_kernels.simd.conv.packing import pack_across, runs
from daphne_kernels.simd.conv.skip_zeros.lists import Lists


def generate(plan: SparseFilterPlan) -> Code:
    return _SparseGenerator(plan).function()


class _SparseGenerator(Generator[SparseFilterPlan]):
    def __init__(self, plan: SparseFilterPlan) -> None:
        super().__init__(plan)
        self.panel, *lists = self.regions
        self.lists = Lists(self.problem.unit, *lists)
        self.own_views, self.other_views = plan.views[plan.listed], plan.views[1 - plan.listed]

    def add(self, block: Block, patch: Patch, following: Patch, begun: Flag) -> None:
        code, plan, taps = self.code, self.plan, self.problem.taps
        own, other = block[:2][plan.listed], block[:2][1 - plan.listed]
        nan_probe = Variable(code.zeros())  # every cell times zero: NaN unless all are finite
        self._list(block, patch, nan_probe)
        rounds = plan.counts[0] * plan.counts[1] // plan.panel
        prefetch = self.prefetcher(block, following, rounds)
        for first in self.loop(other.number, plan.panel):
            self._transpose(block, patch, first, nan_probe)
            for plane in self.loop(own.number):
                sums = self.sums + (first * (plan.counts[0] * taps) + plane * (taps * plan.panel))
                prefetch()
                self._add_plane(plane, sums, begun)
        self.fail_if(nan_probe.value.total().first_exceeds(code.zeros()))

    def write(self, block: Block) -> None:
        plan, taps = self.plan, self.problem.taps
        if plan.listed == INPUT:
            self.write_panels(block, plan.channels * taps)
            return
        for f in self.loop(block.filters.number):
            for c in self.loop(block.channels.number):
                panel, lane = divmod(c, plan.panel)
                sums = self.sums + ((panel * plan.filters + f) * (taps * plan.panel) + lane)
                result = block.result + (f * self.problem.geometry.filter_cells + c * taps)
                for tap in self.code.unrolled(0, taps, most=9):
                    (result + tap).store((sums + tap * plan.panel).load(1))

    def _add_plane(self, plane: Int, sums: Pointer, begun: Flag) -> None:
        """Run through a plane's lists, once for each set of taps that a tile holds."""
        code, plan, (height, width) = self.code, self.plan, self.problem.axes
        (own_rows, own_columns), (rows, columns) = self.own_views, self.other_views
        held_rows, held_columns = height.window ** plan.holds[0], width.window ** plan.holds[1]
        held_taps = list(product(range(held_rows), range(held_columns)))

        def seen(r: Int, s: Int) -> Int:
            """How far from a listed cell's offset a tap's vectors lie."""
            r, s = (r, s) if plan.listed != INPUT else (rows.window - 1 - r, columns.window - 1 - s)
            down, along = (view.tap if view.window > 1 else 0 for view in (rows, columns))
            return (r * (down * columns.cells) + s * along) * plan.panel

        for r in self.loop(height.window, held_rows):
            for s in self.loop(width.window, held_columns):
                number = plane * own_rows.runs + r * int(own_rows.apart)
                number = number * own_columns.runs + s * int(own_columns.apart)
                held, zero = code.tile(*plan.tile), code.integer(0)
                corner = self.panel + (seen(r, s) - seen(zero, zero))
                for value, offset in self.lists.entries(*self.lists.bounds(number)):
                    cell = corner + offset
                    for term, (down, along) in enumerate(held_taps):
                        under = cell + seen(zero + down, zero + along)
                        for v, vector in enumerate(under.vectors(plan.tile.vectors)):
                            held[term, v].add_product(vector, value)
                places = [down * width.window + along for down, along in held_taps]
                self.keep(held, sums + (r * width.window + s) * plan.panel, begun, places)

    def _transpose(
        self, block: Block, patch: Patch, first: Int, nan_probe: Variable[Vector]
    ) -> None:
        code, plan, (rows, columns) = self.code, self.plan, self.other_views
        for image in self.loop(patch.images):
            for lane in self.loop(plan.panel, code.lanes):
                planes = self.planes(block, patch.image + image)[1 - plan.listed]
                target = self.panel + (image * (rows.cells * columns.cells * plan.panel) + lane)
                vector = planes.vector(first + lane)
                for cell, values in pack_across(vector, self.other_views, patch.top, patch.left):
                    (target + cell * plan.panel).store(values)
                    nan_probe.add_product(values, code.zeros())

    def _list(self, block: Block, patch: Patch, nan_probe: Variable[Vector]) -> None:
        """List the cells that are not zero, each with the offset in the panel that it meets."""
        code, plan = self.code, self.plan
        (rows, columns), (other_rows, other_columns) = self.own_views, self.other_views
        self.lists.clear()
        step = other_columns.step * plan.panel
        for plane in self.loop(block[:2][plan.listed].number):
            for _, down in runs(code, rows, patch.top):
                for _, along in runs(code, columns, patch.left):
                    for image in self.loop(patch.images):
                        planes = self.planes(block, patch.image + image)[plan.listed]
                        for row in self.loop(patch.rows):
                            y = down.origin + row * rows.source_step
                            source = planes.start + (plane * planes.cells + y * columns.size)
                            met = image * other_rows.cells + row * other_rows.step
                            with code.when(y.within(rows.size)):
                                for x in code.unrolled(0, columns.length, code.lanes, most=2):
                                    cells = along.reader(x)(source)
                                    cell = met * other_columns.cells + x * other_columns.step
                                    self.lists.append(cells, cell * plan.panel, step)
                                    nan_probe.add_product(cells, code.zeros())
                    self.lists.end_list()
