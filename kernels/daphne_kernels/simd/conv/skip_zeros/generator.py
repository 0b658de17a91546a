"""Generates the convolution and data gradient that skip zeros."""

from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, Variable
from daphne_kernels.simd.conv.blocking import LONGEST_SUM
from daphne_kernels.simd.conv.packing import Planes, pack_across, write_across
from daphne_kernels.simd.conv.patches import Patch, PatchGenerator
from daphne_kernels.simd.conv.skip_zeros.lists import Lists
from daphne_kernels.simd.conv.skip_zeros.plan import SkipZerosPlan
from daphne_kernels.simd.conv.views import View


def generate(plan: SkipZerosPlan) -> Code:
    return _Generator(plan).function()


class _Generator(PatchGenerator[SkipZerosPlan]):
    def __init__(self, plan: SkipZerosPlan) -> None:
        super().__init__(plan)
        scratch = self.code.scratch()
        self.sums, self.staged, *lists = (scratch + start for start in plan.starts[:-1])
        self.lists = Lists(plan.unit, *lists)

    def function(self) -> Code:
        code, plan = self.code, self.plan
        listed = Variable(code.integer(-1))
        for task in code.tasks():
            number, block = divmod(task, plan.blocks)
            patch = self.locate(number)
            with code.when(number.differs(listed.value)):
                self._list(patch)
                listed.value = number
            self._sum(patch, patch.group * plan.blocks + block)
            self._write(patch, block * plan.block)
        return code

    def _list(self, patch: Patch) -> None:
        """For each pixel under the patch, its channels that are not zero. Padding has none."""
        code, plan, problem = self.code, self.plan, self.plan.problem
        height, width = problem.height, problem.width
        views = View(height.size, 1), View(width.size, plan.columns.reach)
        planes = Planes(self.input_planes(patch, 0), problem.input_plane, problem.channels)
        top, left = patch.origin(problem)
        self.lists.clear()
        for y in code.range(top, top + plan.rows.reach):
            for c in code.range(0, problem.channels, code.lanes):
                for x, vector in pack_across(planes.vector(c), views, y, left):
                    (self.staged + (x * plan.staged_pitch + c)).store(vector)
            for x in code.range(0, plan.columns.reach):
                for c in code.range(0, problem.channels, code.lanes):
                    short = problem.channels % code.lanes
                    mask = code.lanes_between(0, problem.channels - c) if short else None
                    cells = (self.staged + (x * plan.staged_pitch + c)).load(mask=mask)
                    self.lists.append(cells, c * plan.block, plan.block)
                self.lists.end_list()

    def _sum(self, patch: Patch, block: Int) -> None:
        """A tap at a time, so that its weights stay in the cache for all the pixels."""
        code, plan, problem = self.code, self.plan, self.plan.problem
        height, width, (rows, columns) = problem.height, problem.width, plan.results
        biases = [cell.load() for cell in self._vectors(code.floats(self.given.bias), block)]
        for pixel in code.range(0, rows * columns):
            for total, bias in zip(self._vectors(self.sums, pixel), biases, strict=True):
                total.store(bias)
        for tap in code.range(0, problem.taps):
            read, fed = (
                (code.integers(self.given.table) + (tap * 2 + n)).integer() for n in (0, 1)
            )
            first = (block * problem.taps + tap) * (problem.channels * plan.block)
            weights = code.floats(self.given.filters) + first
            for row in code.range(0, patch.rows):
                for column in code.range(0, patch.columns):
                    source = row * (height.stride * plan.columns.reach) + column * width.stride
                    target = row * (height.out_stride * columns) + column * width.out_stride
                    self._add_list(read + source, weights, fed + target)

    def _add_list(self, source: Int, weights: Pointer, target: Int) -> None:
        first, last = self.lists.bounds(source)
        if self.plan.problem.channels <= LONGEST_SUM:
            self._add_entries(first, last, weights, target)
            return
        for start in self.code.range(first, last, LONGEST_SUM):
            self._add_entries(start, (start + LONGEST_SUM).at_most(last), weights, target)

    def _add_entries(self, first: Int, last: Int, weights: Pointer, target: Int) -> None:
        code = self.code
        held = [Variable(code.zeros()) for _ in range(self.plan.vectors)]
        for value, offset in self.lists.entries(first, last):
            for v, total in enumerate(held):
                weight = (weights + offset + v * code.lanes).load()
                total.add_product(weight, value)
        for place, total in zip(self._vectors(self.sums, target), held, strict=True):
            place.store(place.load() + total.value)

    def _write(self, patch: Patch, first: Int) -> None:
        code, plan, problem = self.code, self.plan, self.plan.problem
        height, width, (most_rows, pitch) = problem.height, problem.width, plan.results
        rows = (height.results - patch.top * height.out_stride).at_most(most_rows)
        length = (width.results - patch.left * width.out_stride).at_most(pitch)
        if pitch == width.results:  # the rows adjoin
            rows, length = code.integer(1), rows * length
        for f in code.range(first, (first + plan.block).at_most(problem.filters), code.lanes):
            for row in code.range(0, rows):
                sums = self.sums + (row * (pitch * plan.block) + f - first)
                result = self.result_corner(patch, f) + row * width.results
                filters = problem.filters - f
                write_across(sums, plan.block, length, result, problem.result_plane, filters)

    def _vectors(self, blocks: Pointer, nth: Int) -> list[Pointer]:
        start = blocks + nth * self.plan.block
        return [start + v * self.code.lanes for v in range(self.plan.vectors)]
