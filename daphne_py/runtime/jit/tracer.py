"""Runs the real operators and builtins on registers, so that they work out shapes and types."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import power
from daphne_kernels.reference.linear_algebra import SHORT_PRODUCT, matmul
from daphne_kernels.reference.reorganize import transpose
from daphne_kernels.registry import Array, Operation
from daphne_kernels.simd.scalar.plan import Constant
from daphne_py.builtins.site import INTEGER_POWER, Executor, Site
from daphne_py.diagnostics import warning
from daphne_py.runtime.jit import aggregates
from daphne_py.runtime.jit.assembler import Assembler
from daphne_py.runtime.jit.values import Held, Number, Unsupported, constant, matrix_of
from daphne_py.values.dims import Dims, dims_of, shape_of
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec, Storage
from daphne_py.values.types import BOOL, SI64, STR, ValueType


class Traced(Storage):
    """Cells in registers."""

    def __init__(self, value: Held) -> None:
        self.value = value
        self.shape = shape_of(value.dims)


def traced(value: Held) -> Matrix:
    return Matrix(Traced(value), value.type)


def spread(value: Number, dims: Dims) -> Held:
    rows, cols = shape_of(dims)
    return matrix_of([value], dims, repeat=rows * cols)


def _grid(matrix: Any) -> Array:
    """The numbers in an array of objects, so that NumPy broadcasts and transposes them."""
    return np.fromiter(matrix.storage.value.cells, object).reshape(matrix.shape)


class Tracer(Executor):
    """Emits each operation in place of running it, with instructions of its own for each cell."""

    computes = False

    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Matrix | Number:
        asm, (shape, value_type) = self.assembler, specs[0]
        if value_type is STR:
            raise Unsupported("it makes a string")
        grids = [_grid(each) for each in operands if type(each) is Matrix]
        if operation in aggregates.OF_LINE:
            (grid,), axis = grids, operands[1]
            lines = grid.reshape(1, -1) if axis is None else grid if axis else grid.T
            aggregate = aggregates.OF_LINE[operation]
            cells = [asm.convert(aggregate(asm, list(line), axis), value_type) for line in lines]
        elif operation is matmul and grids[0].size * grids[1].shape[1] <= SHORT_PRODUCT:
            cells = [aggregates.dot(asm, row, column) for row in grids[0] for column in grids[1].T]
        elif operation is transpose:
            cells = list(grids[0].T.flat)
        elif shape and (operation is convert or operation.traits.cellwise):
            of_cell = self._cellwise(operation, grids, value_type)
            cells = list(map(of_cell, *(np.broadcast_to(grid, shape).flat for grid in grids)))
        else:
            raise Unsupported(f"`{site.span.text[:20]}` is too large or not of a compiled kind")
        if shape is None:
            return cells[0]._replace(is_cell=False)
        return traced(matrix_of(cells, dims_of(shape)))

    def _cellwise(
        self, operation: Operation, grids: list[Array], result: ValueType
    ) -> Callable[..., Number]:
        asm, traits = self.assembler, operation.traits
        if operation is convert:
            if len({id(each.operand) for each in grids[0].flat}) > 1:
                return lambda number: asm.convert(number, result)
            once = asm.convert(grids[0][0, 0], result)  # a scalar that has been spread
            return lambda number: once
        is_exact = traits.fusable and not traits.vector_math
        if operation is power:
            exponents = {each.operand for each in grids[1].flat}
            is_exact = not result.is_float or exponents == {constant(2, result).operand}
        if not is_exact and any(grid.size > 1 for grid in grids):
            raise Unsupported(f"only NumPy gives the last bits of `{operation.name}` of a matrix")
        return lambda *numbers: asm.compute(operation.name, result, *numbers)

    def watch_integer_power(self, site: Site, base: Any, exponent: Any) -> None:
        asm, bases = self.assembler, base.storage.value.cells
        doubtful = [
            each
            for each in dict.fromkeys(exponent.storage.value.cells)
            if not (isinstance(each.operand, Constant) and each.operand.value >= 0)
        ]
        if not doubtful:
            return
        if len(bases) > 1 or exponent.size > 1:
            raise Unsupported("a matrix of integers is raised to a power that may be negative")
        word, harmless = asm.reserve(1), asm.label()
        asm.branch(asm.compute("less", BOOL, doubtful[0], 0), harmless)
        asm.branch(asm.compute("not_equal", BOOL, asm.convert(bases[0], SI64), -1), harmless)
        asm.store(asm.word(word), constant(1))
        asm.place(harmless)
        code, message, hint = INTEGER_POWER
        asm.warnings[word] = warning(code, message, site.span, hint)
