"""Generates the storing of a tile.

Its sums are added to the bias or to those of earlier chunks. The last chunk applies the epilogue.
"""

from collections.abc import Sequence
from typing import NamedTuple

from daphne_kernels.simd.codegen.builder import (
    Code,
    Flag,
    Index,
    Int,
    Pointer,
    Tile,
    Variable,
    Vector,
)
from daphne_kernels.simd.codegen.epilogue import EpilogueCode
from daphne_kernels.simd.matmul.plan import ProductPlan, Sizes
from daphne_kernels.system.machine import LINE_BYTES

_SHORT_EPILOGUE = 14  # instructions for a vector; a longer one is not repeated for a whole tile


class Place(NamedTuple):
    """A tile's part of the result."""

    row: Int
    rows: Int
    column: Int
    columns: Int  # from there to the end of its group
    cell: Int


class _Addends(NamedTuple):
    start: Pointer
    pitch: Int


class Results:
    def __init__(
        self,
        plan: ProductPlan,
        sizes: Sizes[Int],
        result: Int,
        bias: Int,
        zeros: Int,
        operands: Sequence[Int],
        scratch: Int,
    ) -> None:
        self.code, self.plan, self.sizes = result.code, plan, sizes
        self.result, self.bias, self.zeros, self.scratch = result, bias, zeros, scratch
        self.epilogue = EpilogueCode(self.code, plan.epilogue, plan.accesses, operands)

    def prefetch_below(self, place: Place) -> None:
        """The processor does not foresee so many short runs."""
        plan, pitch = self.plan, self.sizes.columns * self.plan.itemsize
        wholes = [address for access, address in self.epilogue.operands if access == "whole"]
        below = place.cell * plan.itemsize + pitch * plan.rows
        for start in (self.result, *wholes):
            for row in range(plan.rows):
                for offset in range(0, plan.width * plan.itemsize, LINE_BYTES):
                    self.code.floats(start + below + pitch * row + offset).prefetch()

    def store(self, sums: Tile, place: Place, chunk: Int) -> None:
        code, plan, sizes = self.code, self.plan, self.sizes
        is_first, is_last, pitch = chunk < 1, chunk + 2 > sizes.chunks, sizes.columns
        bias = self.zeros if plan.has_row_bias else self.bias + place.column * sizes.bias_step
        start = code.floats(bias).where(is_first, code.floats(self.result) + place.cell)
        addends = _Addends(start, is_first.select(0, pitch))
        is_short = _instructions(plan) <= _SHORT_EPILOGUE
        is_whole = (place.columns > plan.width - 1) & (place.rows > plan.rows - 2)
        with code.either(is_whole if is_short else is_whole & ~is_last) as (whole, otherwise):
            with whole:
                if is_short and (plan.epilogue or plan.has_row_bias):
                    with code.either(is_last) as (last, earlier):
                        with last:
                            self._from_registers(sums, place, addends, pitch, finishes=True)
                        with earlier:
                            self._from_registers(sums, place, addends, pitch, finishes=False)
                else:
                    self._from_registers(sums, place, addends, pitch, finishes=False)
            with otherwise:
                self._through_memory(sums, place, addends, pitch, is_last)

    def _finished(
        self, total: Vector, place: Place, row: Index, at: Index, cell: Int, mask: Flag | None
    ) -> Vector:
        if self.plan.has_row_bias:
            total += (self.code.floats(self.bias) + (place.row + row)).broadcast()
        return self.epilogue(total, place.column + at, cell, mask)

    def _from_registers(
        self, sums: Tile, place: Place, addends: _Addends, pitch: Int, finishes: bool
    ) -> None:
        code, plan = self.code, self.plan

        def store(row: int) -> None:
            for nth in range(plan.vectors):
                at = nth * code.lanes
                cell = place.cell + pitch * row + at
                total = sums[row, nth].value + (addends.start + addends.pitch * row + at).load()
                if finishes:
                    total = self._finished(total, place, row, at, cell, None)
                (code.floats(self.result) + cell).store(total)

        for row in range(plan.rows - 1):
            store(row)
        with code.when(place.rows > plan.rows - 1):
            store(plan.rows - 1)

    def _through_memory(
        self, sums: Tile, place: Place, addends: _Addends, pitch: Int, is_last: Flag
    ) -> None:
        """In loops, which keeps the code small."""
        code, width, held = self.code, self.plan.width, self.code.floats(self.scratch)
        for (row, nth), total in sums.items():
            (held + (row * width + nth * code.lanes)).store(total.value)

        def store(at: Int, mask: Flag | None) -> None:
            for row in code.range(0, place.rows):
                cell = place.cell + row * pitch + at
                addend = (addends.start + (row * addends.pitch + at)).load(mask=mask)
                total = Variable((held + (row * width + at)).load() + addend)
                with code.when(is_last):
                    total.value = self._finished(total.value, place, row, at, cell, mask)
                (code.floats(self.result) + cell).store(total.value, mask)

        columns = place.columns.at_most(width)
        whole = columns // code.lanes * code.lanes
        for at in code.range(0, whole, code.lanes):
            store(at, None)
        with code.when(whole < columns):
            store(whole, code.lanes_between(0, columns - whole))


def _instructions(plan: ProductPlan) -> int:
    """That the epilogue computes with, for one vector."""
    code = Code(plan.unit, plan.itemsize, len(plan.accesses))
    EpilogueCode(code, plan.epilogue, plan.accesses, code.arguments)(code.zeros(), 0, 0)
    moves = ("inttoptr", "getelementptr", "load", "insertelement", "shufflevector")
    return sum(each.opname not in moves for each in code.emit.block.instructions)
