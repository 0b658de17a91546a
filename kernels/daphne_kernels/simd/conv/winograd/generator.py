"""Generates Winograd's convolution or data gradient for one plan."""

import math
from functools import partial

from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, Variable
from daphne_kernels.simd.codegen.prefetch import Prefetcher
from daphne_kernels.simd.conv.patches import Patch, PatchGenerator
from daphne_kernels.simd.conv.winograd.plan import Report, WinogradPlan
from daphne_kernels.simd.conv.winograd.transforms import Transforms
from daphne_kernels.system.machine import LINE_BYTES

_LONG_LOOP = 20  # multiply-adds, beside which the loop's own instructions do not count


def generate(plan: WinogradPlan) -> Code:
    """The IR of a function whose tasks are each one block of filters over one patch."""
    return _Generator(plan).function()


class _Generator(PatchGenerator[WinogradPlan]):
    def __init__(self, plan: WinogradPlan) -> None:
        super().__init__(plan)
        self.transforms = Transforms(self.code, plan, self.code.scratch())

    def function(self) -> Code:
        code, plan, transforms = self.code, self.plan, self.transforms
        table, failed = code.integers(self.given.table), transforms.guard.failed
        transformed_number = Variable(code.integer(-1))
        for task in code.tasks():
            if plan.keeps_filters:
                with code.when(transformed_number.value < 0):
                    self._transform_all_filters()
            number, block = divmod(task, plan.blocks)
            patch = self.locate(number)
            with code.when(number.differs(transformed_number.value)):
                failed.value = code.integer(0)
                transforms.transform_inputs(patch, partial(self.input_planes, patch))
                transformed_number.value = number
            with code.when(failed.value < 1):
                self._sum_block(patch, block)
                corner, biases = self.result_corner(patch, 0), self.biases(patch.group)
                watches_sign = (table + Report.WATCHES_SIGN).integer() > 0
                negative = transforms.transform_outputs(patch, block, corner, biases, watches_sign)
                with code.when(negative):
                    (table + Report.NEGATIVE_RESULTS).add_atomically(1)
            with code.when(failed.value > 0):
                (table + Report.FAILED_PATCHES + number).add_atomically(1)
        return code

    def _transform_all_filters(self) -> None:
        for block in self.code.range(0, self.plan.blocks):
            for chunk in self.code.range(0, self.plan.chunks):
                target = self._transformed_filters(block, chunk)
                self.transforms.transform_filters(self.weights(0), block, chunk, target)

    def _transformed_filters(self, block: Int, chunk: Int) -> Pointer:
        plan, start = self.plan, self.transforms.regions.filters
        if not plan.keeps_filters:
            return start
        return start + (block * plan.chunks + chunk) * (plan.products * plan.pitches[1])

    def _sum_block(self, patch: Patch, block: Int) -> None:
        """For each of a tile's products, a matrix product: tiles x channels x filters."""
        code, plan, transforms = self.code, self.plan, self.transforms
        input_pitch, filter_pitch, sum_pitch = plan.pitches
        down, across = transforms.tile_counts(patch)
        for chunk in code.range(0, plan.chunks):
            filters = self._transformed_filters(block, chunk)
            ahead = None
            if not plan.keeps_filters:
                transforms.transform_filters(self.weights(patch.group), block, chunk, filters)
                ahead = self._fetch_filters(patch, block, chunk)
            for nth in code.range(0, plan.products):
                inputs = transforms.regions.inputs + (chunk * plan.products + nth) * input_pitch
                for tile in code.range(0, patch.images * down * across, plan.tile.rows):
                    sums = transforms.regions.sums + (nth * sum_pitch + tile * plan.block)
                    operands = inputs + tile * plan.chunk, filters + nth * filter_pitch
                    self._sum_tile(*operands, sums, chunk, ahead)

    @property
    def _unrolled(self) -> int:
        """Channels in one round of the innermost loop."""
        plan = self.plan
        lean = plan.keeps_filters and math.prod(plan.tile) >= _LONG_LOOP
        # With one vector, LLVM would move the first channel's sums through the stack.
        return 1 if lean or plan.tile.vectors == 1 or plan.problem.channels % 2 else 2

    def _sum_tile(
        self, inputs: Pointer, filters: Pointer, sums: Pointer, chunk: Int, ahead: Prefetcher | None
    ) -> None:
        """One chunk of channels for some tiles x a block of filters, in registers."""
        code, plan, lanes = self.code, self.plan, self.code.lanes
        code.vacate_registers()
        held = code.tile(*plan.tile)
        channels = (plan.problem.channels - chunk * plan.chunk).at_most(plan.chunk)
        for channel in code.range(0, channels, self._unrolled):
            cells, row = (inputs + channel).pinned(), (filters + channel * plan.block).pinned()
            if ahead:
                ahead.advance()
            # The next tiles' inputs follow these, but are read in an order that no prefetcher sees.
            following = inputs + (channel + plan.chunk) * plan.tile.rows
            for nth in range(0, self._unrolled * plan.tile.rows, LINE_BYTES // plan.itemsize):
                (following + nth).prefetch()
            for nth in range(self._unrolled):
                weights = (row + nth * plan.block).vectors(plan.tile.vectors)
                for t in range(plan.tile.rows):
                    cell = (cells + (t * plan.chunk + nth)).broadcast()
                    for v, weight in enumerate(weights):
                        held[t, v].add_product(cell, weight)
        sums = sums.pinned()
        totals = {sums + (t * plan.block + v * lanes): held[t, v] for t, v in held}
        code.store_sums(totals, chunk > 0 if plan.chunks > 1 else None)

    def _fetch_filters(self, patch: Patch, block: Int, chunk: Int) -> Prefetcher:
        """The weights that are transformed next."""
        plan, problem = self.plan, self.plan.problem
        steps = plan.products * plan.tiles // plan.tile.rows * plan.chunk // self._unrolled
        block, chunk = divmod(block * plan.chunks + chunk + 1, plan.chunks)
        start = self.weights(patch.group) + block * (plan.block * problem.filter_step)
        start += chunk * (plan.chunk * problem.channel_step)
        runs, each = (plan.chunk, plan.block) if problem.backward else (plan.block, plan.chunk)
        distance = problem.channel_step if problem.backward else problem.filter_step
        return Prefetcher(start, runs, each * problem.taps, distance, steps)
