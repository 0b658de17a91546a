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
from daphne_kernels.simd.codegen.vector_math import SIDE_BY_SIDE, is_long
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

    def store(self, sums: Tile, place: Place, is_first: Flag, is_last: Flag) -> None:
        """The flags tell which chunk this is."""
        code, plan = self.code, self.plan
        is_short = _instructions(plan) <= _SHORT_EPILOGUE
        is_whole = (place.columns > plan.width - 1) & (place.rows > plan.rows - 2)
        with code.either(is_whole if is_short else is_whole & ~is_last) as (whole, otherwise):
            with whole:
                self._from_registers(sums, place, is_first, is_last if is_short else None)
            with otherwise:
                self._through_memory(sums, place, is_first, is_last)

    def _bias(self, place: Place) -> Pointer:
        by_column = self.bias + place.column * self.sizes.bias_step
        return self.code.floats(self.zeros if self.plan.has_row_bias else by_column)

    def _finished(
        self, total: Vector, place: Place, row: Index, at: Index, cell: Int, mask: Flag | None
    ) -> Vector:
        if self.plan.has_row_bias:
            total += (self.code.floats(self.bias) + (place.row + row)).broadcast()
        return self.epilogue(total, place.column + at, cell, mask)

    def _from_registers(
        self, sums: Tile, place: Place, is_first: Flag, is_last: Flag | None
    ) -> None:
        """A tile that is a row short stores its last row first, where the one above replaces it."""
        code, plan, pitch = self.code, self.plan, self.sizes.columns
        rows: list[Index] = [*range(plan.rows - 1), place.rows - 1]
        cells = [place.cell]
        while len(cells) < plan.rows - 1:
            cells.append(cells[-1] + pitch)
        cells.append((place.rows < plan.rows).select(cells[-1], cells[-1] + pitch))
        result = code.floats(self.result)
        with code.either(is_first) as (first, later):
            with first:
                biases = self._bias(place).vectors(plan.vectors)
                for (_, nth), total in sums.items():
                    total.value += biases[nth]
            with later:
                for (row, nth), total in sums.items():
                    total.value += (result + cells[row] + nth * code.lanes).load()
        if is_last is not None and (plan.epilogue or plan.has_row_bias):
            with code.when(is_last):
                for (row, nth), total in sums.items():
                    at = nth * code.lanes
                    total.value = self._finished(
                        total.value, place, rows[row], at, cells[row] + at, None
                    )
        for (row, nth), total in reversed(sums.items()):
            (result + cells[row] + nth * code.lanes).store(total.value)
        self._prefetch_below(cells, pitch)

    def _prefetch_below(self, cells: list[Int], pitch: Int) -> None:
        """The next tile's cells. The processor does not foresee so many short runs."""
        plan = self.plan
        wholes = [address for access, address in self.epilogue.operands if access == "whole"]
        for start in (self.result, *wholes):
            below = (self.code.floats(start) + pitch * plan.rows).pinned()
            for cell in cells:
                for at in range(0, plan.width, LINE_BYTES // plan.itemsize):
                    (below + cell + at).prefetch()

    def _through_memory(self, sums: Tile, place: Place, is_first: Flag, is_last: Flag) -> None:
        """In loops, which keeps the code small."""
        code, width, held = self.code, self.plan.width, self.code.floats(self.scratch)
        for (row, nth), total in sums.items():
            (held + (row * width + nth * code.lanes)).store(total.value)
        result, pitch, bias = code.floats(self.result), self.sizes.columns, self._bias(place)

        def store(at: Int, mask: Flag | None) -> None:
            for row in code.range(0, place.rows):
                cell = place.cell + row * pitch + at
                addend = (bias + at).where(is_first, result + cell).load(mask=mask)
                total = Variable((held + (row * width + at)).load() + addend)
                with code.when(is_last):
                    total.value = self._finished(total.value, place, row, at, cell, mask)
                (result + cell).store(total.value, mask)
                (result + (cell + pitch * self.plan.rows)).prefetch()

        def finish_several(first: Int) -> None:
            """The last row may come twice."""
            spots, totals = [], []
            for nth in range(SIDE_BY_SIDE):
                row = (first + nth // self.plan.vectors).at_most(place.rows - 1)
                at = nth % self.plan.vectors * code.lanes
                spots.append((place.column + at, cell := place.cell + row * pitch + at))
                addend = (bias + at).where(is_first, result + cell).load()
                totals.append((held + (row * width + at)).load() + addend)
            totals = self.epilogue.together(totals, spots, None)
            for (_, cell), total in zip(spots, totals, strict=True):
                (result + cell).store(total)
                (result + (cell + pitch * self.plan.rows)).prefetch()

        columns = place.columns.at_most(width)
        goes_together = any(map(is_long, self.plan.epilogue)) and not self.plan.has_row_bias
        if goes_together and SIDE_BY_SIDE % self.plan.vectors == 0:
            is_full = is_last & (columns > width - 1)
            for first in code.range(
                0, is_full.select(place.rows, 0), SIDE_BY_SIDE // self.plan.vectors
            ):
                finish_several(first)
            columns = is_full.select(0, columns)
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
