"""Generates the direct convolution or data gradient for one plan."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, Variable
from daphne_kernels.simd.codegen.prefetch import Prefetcher
from daphne_kernels.simd.conv.direct.packing import pack, patch_cells, unpack
from daphne_kernels.simd.conv.direct.plan import DirectPlan
from daphne_kernels.simd.conv.patches import Patch, PatchGenerator
from daphne_kernels.system.machine import LINE_BYTES

_CHANNELS_AHEAD = 8
_SPARE_REGISTERS = 4  # with fewer, what LLVM keeps for other code may push out a sum


def generate(plan: DirectPlan) -> Code:
    """The IR of a function whose tasks are each one block of filters over one patch."""
    return _Generator(plan).function()


class _Block(NamedTuple):
    """The sums of a block of filters over a patch, for the terms from `start` up to `stop`."""

    inputs: Pointer
    weights: Pointer
    biases: Pointer
    sums: Pointer  # or the results, if the plan writes through
    start: Int
    stop: Int


class _Generator(PatchGenerator[DirectPlan]):
    def __init__(self, plan: DirectPlan) -> None:
        super().__init__(plan)
        self.sums = self.code.scratch()
        self.gathered = self.sums + plan.block_cells
        self.packed = self.gathered + plan.weight_cells

    def function(self) -> Code:
        code, plan, problem = self.code, self.plan, self.plan.problem
        packed_number = Variable(code.integer(-1))
        for task in code.tasks():
            number, block = divmod(task, plan.blocks)
            patch = self.locate(number)
            if plan.in_place:
                inputs = self.input_planes(patch, 0) + patch.left
            else:
                inputs = self.packed
                with code.when(number.differs(packed_number.value)):
                    pack(plan, patch, partial(self.input_planes, patch), inputs, self.sums)
                    packed_number.value = number
            # A last block that is short starts early. The filters it repeats get the same bits.
            own = block * plan.tile.filters
            first = own.at_most(problem.filters - plan.tile.filters)
            ahead = [
                self.fetch_output(patch, first, plan.tile.filters, plan.steps),
                *self.fetch_input(number + 1, block, plan.blocks, plan.steps),
            ]
            operands = inputs, self.weights(patch.group) + first * problem.filter_step
            biases = self.biases(patch.group)
            if plan.writes_through:
                results, terms = self.result_corner(patch, first), self._terms(code.integer(0))
                self._sum_block(patch, _Block(*operands, biases + first, results, *terms), ahead)
                continue
            for down in code.unrolled(0, problem.height.out_stride, most=1):
                for across in code.unrolled(0, problem.width.out_stride, most=1):
                    sums = self.sums + across * (plan.tile.filters * plan.sum_cells)
                    terms = self._terms(down * problem.width.out_stride + across)
                    self._sum_block(patch, _Block(*operands, biases + first, sums, *terms), ahead)
                for f in code.range(own, first + plan.tile.filters):
                    sums = self.sums + (f - first) * plan.sum_cells
                    unpack(plan, patch, down, sums, biases + f, self.result_corner(patch, f))
        return code

    def _terms(self, out_phase: Int) -> tuple[Int, Int]:
        """Where the terms of a stride phase start and stop."""
        if self.plan.problem.out_phases == 1:
            return self.code.integer(0), self.code.integer(self.plan.problem.terms)
        starts = self.code.integers(self.given.table) + out_phase
        return starts.integer(), (starts + 1).integer()

    def _term(self, block: _Block, term: Int) -> tuple[Int, Pointer]:
        """The cell that a term reads for the patch's first output, and its first weight."""
        problem, table = self.plan.problem, self.code.integers(self.given.table)
        if not problem.backward:
            return (table + term).integer(), block.weights + term
        entry = table + (term * 2 + (problem.out_phases + 1))
        return entry.integer(), block.weights + (entry + 1).integer()

    def _sum_block(self, patch: Patch, block: _Block, ahead: Sequence[Prefetcher]) -> None:
        code, plan = self.code, self.plan
        cells = patch_cells(plan, patch)
        # Scratch memory may be used up to the end of a vector, but the caller's may not.
        exact = plan.in_place or plan.writes_through
        whole = (cells if exact else cells + (code.lanes - 1)) // plan.tile_cells * plan.tile_cells
        # A stride phase without terms still has its sums set to zero.
        for chunk in code.range(block.start, block.stop.at_least(block.start + 1), plan.chunk):
            if plan.weight_cells:
                self._gather_weights(block, chunk)
            for cell in code.range(0, whole, plan.tile_cells):
                self._sum_tile(block, chunk, cell, plan.tile.vectors, ahead=ahead)
            for cell in code.range(whole, cells, code.lanes):
                mask = code.lanes_between(0, cells - cell) if exact else None
                self._sum_tile(block, chunk, cell, 1, mask=mask)

    def _gather_weights(self, block: _Block, chunk: Int) -> None:
        """Each channel's lie in a line of their own, and those lines crowd into few cache sets."""
        plan, step = self.plan, self.plan.problem.filter_step
        for term in self.code.range(chunk, (chunk + plan.chunk).at_most(block.stop)):
            source = self._term(block, term)[1]
            target = self.gathered + (term - chunk) * plan.tile.filters
            for f in range(0, plan.tile.filters * step, LINE_BYTES // plan.itemsize):
                (source + (_CHANNELS_AHEAD * plan.problem.channel_step + f)).prefetch()
            together = plan.tile.filters if step == 1 else 1
            for f in range(0, plan.tile.filters, together):
                (target + f).store((source + f * step).load(together))

    def _sum_tile(
        self,
        block: _Block,
        chunk: Int,
        cell: Int,
        vectors: int,
        ahead: Sequence[Prefetcher] = (),
        mask: Flag | None = None,
    ) -> None:
        """One chunk of terms for a block of filters x some vectors of outputs, in registers."""
        code, plan, inputs = self.code, self.plan, block.inputs + cell
        if plan.streamed:
            tile, within = divmod(cell, plan.tile_cells)
            inputs = block.inputs + (tile * plan.tile_pitch + within)
        filters = plan.tile.filters
        if plan.unit.registers - (filters * vectors + vectors + 1) < _SPARE_REGISTERS:
            code.vacate_registers()
        held = code.tile(filters, vectors)
        count = plan.unroll if vectors == plan.tile.vectors else 1
        for first in code.range(chunk, (chunk + plan.chunk).at_most(block.stop), count):
            for later in range(count):
                term, step = first + later, plan.problem.filter_step
                offset, tap_weights = self._term(block, term)
                if plan.weight_cells:
                    tap_weights, step = self.gathered + (term - chunk) * plan.tile.filters, 1
                seen = (inputs + offset).vectors(vectors, mask if plan.in_place else None)
                for prefetcher in ahead if later < plan.fetches else ():
                    prefetcher.advance()
                weights = ((tap_weights + f * step).broadcast() for f in range(filters))
                code.add_outer_product(held, weights, seen)

        sums = block.sums + cell
        if plan.writes_through:
            for f, v in held:
                result = held[f, v].value + (block.biases + f).broadcast()
                (sums + (f * plan.problem.result_plane + v * code.lanes)).store(result, mask)
            return
        totals = {sums + (f * plan.sum_cells + v * code.lanes): held[f, v] for f, v in held}
        code.store_sums(totals, chunk > block.start if plan.chunk < plan.problem.terms else None)
