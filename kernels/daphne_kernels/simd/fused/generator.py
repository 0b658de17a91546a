"""Emits the loop of a fused formula: one tile to a task, a vector of cells at a time."""

from typing import Any

import numpy as np
from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, TaskCode, Vector
from daphne_kernels.simd.codegen.lanewise import vectors
from daphne_kernels.simd.codegen.llvm_target import stored_type
from daphne_kernels.simd.codegen.lowering import BOOL, FLOAT64, Term, combine, neutral
from daphne_kernels.simd.codegen.vector_math import SIDE_BY_SIDE, VectorTarget, is_long
from daphne_kernels.simd.fused.plan import SUMS, FusedPlan, Sizes

_ROWS_IN_REGISTERS = 8  # that are added up before a column's sum goes back to memory
_I32, _INT64 = ir.IntType(32), np.dtype(np.int64)
Span = tuple[Int, Int]  # from a first row or column up to a stop
Mask = Flag | None  # the lanes that lie inside the matrix; None for all


def generate(plan: FusedPlan) -> Code:
    itemsize = max(4, plan.accumulator.itemsize, *(step.dtype.itemsize for step in plan.steps))
    unit = plan.unit
    if not plan.aggregate and itemsize == 4 and any(map(is_long, plan.steps)):
        # The same instructions on longer vectors, which LLVM splits.
        unit = unit._replace(vector_bytes=SIDE_BY_SIDE * unit.vector_bytes)
    generator = _Generator(TaskCode(unit, itemsize, 3 + len(plan.accesses)), plan)
    generator.tiles()
    return generator.code


class _Generator(VectorTarget):
    code: TaskCode

    def __init__(self, code: TaskCode, plan: FusedPlan) -> None:
        super().__init__(code, code.lanes)
        self.plan = plan
        table, self.result, self.fault_flag, *addresses = code.arguments
        count = len(Sizes._fields)
        words = [
            (code.integers(table) + i).integer() for i in range(count + 2 * len(plan.accesses))
        ]
        self.sizes = Sizes(*words[:count])
        self.places = list(zip(addresses, words[count::2], words[count + 1 :: 2], strict=True))
        self.cells = {
            step.inputs[0]: self.repeated(self.places[step.inputs[0]][0], step.dtype)
            for step in plan.steps
            if step.name == "operand" and plan.accesses[step.inputs[0]] == "cell"
        }
        self.faults: list[Term] = []
        self.failed = code.reserve(self.type_of(BOOL))
        self.total = code.reserve(self.type_of(plan.accumulator))

    def fault(self, condition: Term) -> None:
        self.faults.append(condition)

    # Memory

    def repeated(self, address: Int, dtype: np.dtype[Any]) -> Term:
        cell = self.code.floats(address).load(kind=self.cell_type(stored_type(dtype)))
        return self.loaded(self.code.repeat(cell.ir, self.code.lanes), dtype)

    def load(self, address: Int, dtype: np.dtype[Any], mask: Mask) -> Term:
        cells = self.code.floats(address).load(mask=mask, kind=self.type_of(stored_type(dtype)))
        return self.loaded(cells.ir, dtype)

    def gather(self, address: Int, dtype: np.dtype[Any], mask: Mask, step: Int) -> Term:
        """Cells that lie `step` bytes apart."""
        code, zeros = self.code, self.constant(0, stored_type(dtype))
        numbers = ir.Constant(self.type_of(_INT64), list(range(code.lanes)))
        offsets = self.emit.mul(code.repeat(step.ir, code.lanes), numbers)
        addresses = self.emit.add(code.repeat(address.ir, code.lanes), offsets)
        pointers = self.emit.inttoptr(addresses, ir.VectorType(ir.PointerType(), code.lanes))
        name = f"llvm.masked.gather.{self.mangled(zeros.dtype)}.v{code.lanes}p0"
        arguments = pointers, _I32(1), self.inside(mask).handle, zeros.handle
        return self.loaded(code.call(name, zeros.handle.type, *arguments), dtype)

    def store(self, address: Int, value: Term, mask: Mask) -> None:
        self.code.floats(address).store(Vector(self.code, self.stored(value).handle), mask)

    def inside(self, mask: Mask) -> Term:
        return self.constant(1, BOOL) if mask is None else Term(mask.ir, BOOL)

    def result_at(self, row: Int, width: Int, column: Int) -> Int:
        address: Int = self.result + (row * width + column) * self.plan.accumulator.itemsize
        return address

    # One vector of cells

    def operand(
        self, position: int, dtype: np.dtype[Any], row: Int, column: Int, mask: Mask
    ) -> Term:
        access, (address, row_step, col_step) = self.plan.accesses[position], self.places[position]
        if access == "cell":
            return self.cells[position]
        address += row * row_step
        if access == "column":
            return self.repeated(address, dtype)
        if access == "dense":
            return self.load(address + column * dtype.itemsize, dtype, mask)
        return self.gather(address + column * col_step, dtype, mask, col_step)

    def formula(self, row: Int, column: Int, mask: Mask) -> Term:
        terms: list[Term] = []
        for name, dtype, inputs in self.plan.steps:
            if name == "operand":
                terms.append(self.operand(inputs[0], dtype, row, column, mask))
            else:
                terms.append(self.operation(name, [terms[i] for i in inputs], dtype))
        while self.faults:
            fault = self.apply("&", self.faults.pop(), self.inside(mask))
            self.emit.store(self.emit.or_(self.emit.load(self.failed), fault.handle), self.failed)
        return terms[-1]

    # Aggregates

    def neutral(self) -> Term:
        return neutral(self, self.plan.aggregate, self.plan.accumulator)

    def combined(self, total: Term, value: Term) -> Term:
        return combine(self, self.plan.aggregate, total, value)

    def current(self) -> Term:
        return Term(self.emit.load(self.total), self.plan.accumulator)

    def terms(self, row: Int, column: Int, mask: Mask) -> Term:
        value = self.cast(self.formula(row, column, mask), self.plan.accumulator)
        return value if mask is None else self.select(self.inside(mask), value, self.neutral())

    def accumulate(self, row: Int, column: Int, mask: Mask) -> None:
        total = self.combined(self.current(), self.terms(row, column, mask))
        self.emit.store(total.handle, self.total)

    def finish_sum(self, address: Int) -> None:
        """Combines the lanes, halving their number each time."""
        total, lanes = self.current(), self.code.lanes
        for distance in (lanes >> level for level in range(1, lanes.bit_length())):
            others = Vector(self.code, total.handle).pick([i ^ distance for i in range(lanes)])
            total = self.combined(total, Term(others.ir, total.dtype))
        cell = self.emit.extract_element(self.stored(total).handle, _I32(0))
        self.code.floats(address).store(Vector(self.code, cell))

    # Loops

    def tiles(self) -> None:
        code, sizes = self.code, self.sizes
        for task in code.tasks():
            down, across = divmod(task, sizes.tiles_across)
            top, left = down * sizes.tile_rows, across * sizes.tile_cols
            rows = top, (top + sizes.tile_rows).at_most(sizes.rows)
            cols = left, (left + sizes.tile_cols).at_most(sizes.cols)
            self.emit.store(self.constant(0, BOOL).handle, self.failed)
            if self.plan.aggregate is None:
                self.cell_wise(rows, cols)
            elif self.plan.axis == 0:
                self.down_columns(rows, cols, down)
            elif self.plan.is_interleaved:
                self.rows_interleaved(rows, cols, across)
            else:
                in_order = self.plan.aggregate in SUMS and self.plan.accumulator == FLOAT64
                (self.rows_in_order if in_order else self.along_rows)(rows, cols, down, across)
            lanes = self.emit.bitcast(self.emit.load(self.failed), ir.IntType(code.lanes))
            with self.emit.if_then(self.emit.icmp_unsigned("!=", lanes, lanes.type(0))):
                code.integers(self.fault_flag).add_atomically(1)

    def cell_wise(self, rows: Span, cols: Span) -> None:
        for row in self.code.range(*rows):
            for column, mask in vectors(self.code, *cols):
                value = self.formula(row, column, mask)
                self.store(self.result_at(row, self.sizes.cols, column), value, mask)

    def along_rows(self, rows: Span, cols: Span, down: Int, across: Int) -> None:
        self.emit.store(self.neutral().handle, self.total)
        for row in self.code.range(*rows):
            for column, mask in vectors(self.code, *cols):
                self.accumulate(row, column, mask)
            if self.plan.axis == 1:
                self.finish_sum(self.result_at(row, self.sizes.tiles_across, across))
                self.emit.store(self.neutral().handle, self.total)
        if self.plan.axis is None:
            self.finish_sum(self.result_at(down, self.sizes.tiles_across, across))

    def rows_in_order(self, rows: Span, cols: Span, down: Int, across: Int) -> None:
        cell, name = ir.DoubleType(), f"llvm.vector.reduce.fadd.{self.mangled(FLOAT64)}"
        total = self.code.reserve(cell)
        for row in self.code.range(*rows):
            self.emit.store(cell(0), total)
            for column, mask in vectors(self.code, *cols):
                terms = self.terms(row, column, mask).handle
                self.emit.store(self.code.call(name, cell, self.emit.load(total), terms), total)
            address = self.result_at(row, self.sizes.tiles_across, across)
            self.code.floats(address).store(Vector(self.code, self.emit.load(total)))

    def rows_interleaved(self, rows: Span, cols: Span, across: Int) -> None:
        code, ways = self.code, self.sizes.ways
        for row in code.range(*rows):
            parts = self.result_at(row, self.sizes.tiles_across * ways, across * ways)
            for way, mask in vectors(self.code, code.integer(0), ways):
                self.store(parts + way * FLOAT64.itemsize, self.neutral(), mask)
            for first in code.range(*cols, ways):
                for column, mask in vectors(self.code, first, (first + ways).at_most(cols[1])):
                    address = parts + (column - first) * FLOAT64.itemsize
                    total = self.load(address, FLOAT64, mask)
                    self.store(address, self.combined(total, self.terms(row, column, mask)), mask)

    def down_columns(self, rows: Span, cols: Span, down: Int) -> None:
        code, ways, width = self.code, self.sizes.ways, self.sizes.cols
        for way in code.range(0, ways):
            for column, mask in vectors(self.code, *cols):
                self.store(self.result_at(down * ways + way, width, column), self.neutral(), mask)
        for first in code.range(*rows, ways * _ROWS_IN_REGISTERS):
            last = (first + ways * _ROWS_IN_REGISTERS).at_most(rows[1])
            for way in code.range(0, ways):
                for column, mask in vectors(self.code, *cols):
                    address = self.result_at(down * ways + way, width, column)
                    total = self.load(address, self.plan.accumulator, mask)
                    self.emit.store(total.handle, self.total)
                    for row in code.range(first + way, last, ways):
                        self.accumulate(row, column, mask)
                    self.store(address, self.current(), mask)
