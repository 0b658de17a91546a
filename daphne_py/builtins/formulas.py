"""Arithmetic on matrices, for builtins that are composed of other operations.

Every step goes through `apply`, so such a builtin has gradients and runs on every storage.
"""

from typing import Any, TypeAlias

from daphne_kernels.reference import aggregate, construct, elementwise, linear_algebra, reorganize
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.operators import BINARY, choose_cells
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import F64, Scalar, ValueType

Operand: TypeAlias = "Formula | float"


def reduced_shape(cells: Matrix, axis: int | None) -> Shape:
    """`axis` is NumPy's: the one that shrinks, or None for both."""
    return cells.rows if axis == 1 else 1, cells.cols if axis == 0 else 1


def as_scalar(site: Site, cell: Matrix) -> Scalar:
    """An aggregate, unlike the read of a cell, has a result under every executor."""
    return site.apply(aggregate.largest, (cell, None), (None, cell.type))


def _value(operand: Operand) -> Any:
    return operand.matrix if isinstance(operand, Formula) else operand


class Formula:
    """A matrix with the script's operators, and their rules for types and shapes."""

    def __init__(self, site: Site, matrix: Matrix) -> None:
        self.site: Site = site
        self.matrix: Matrix = matrix

    def _of(self, matrix: Any) -> "Formula":
        return Formula(self.site, matrix)

    def combined(self, symbol: str, other: Operand, outer: bool = False) -> "Formula":
        return self._of(BINARY[symbol].apply(self.site, [self.matrix, _value(other)], outer))

    def __add__(self, other: Operand) -> "Formula":
        return self.combined("+", other)

    def __sub__(self, other: Operand) -> "Formula":
        return self.combined("-", other)

    def __mul__(self, other: Operand) -> "Formula":
        return self.combined("*", other)

    def __truediv__(self, other: Operand) -> "Formula":
        return self.combined("/", other)

    def __lt__(self, other: Operand) -> "Formula":
        return self.combined("<", other)

    def __gt__(self, other: Operand) -> "Formula":
        return self.combined(">", other)

    def __matmul__(self, other: "Formula") -> "Formula":
        """Of two matrices of one float type."""
        left, right = self.matrix, other.matrix
        spec = (left.rows, right.cols), left.type
        return self._of(self.site.apply(linear_algebra.matmul, (left, right), spec))

    @property
    def T(self) -> "Formula":
        spec = (self.matrix.cols, self.matrix.rows), self.matrix.type
        return self._of(self.site.apply(reorganize.transpose, (self.matrix,), spec))

    def mapped(self, operation: Operation) -> "Formula":
        """By a cell-wise operation that keeps the type."""
        spec = self.matrix.shape, self.matrix.type
        return self._of(self.site.apply(operation, (self.matrix,), spec))

    def is_nan(self) -> "Formula":
        return self.mapped(elementwise.is_nan)

    def where(self, then: Operand, otherwise: Operand) -> "Formula":
        """With this as the condition, which has the result's shape."""
        shape, branches = self.matrix.shape, map(_value, (then, otherwise))
        return self._of(choose_cells(self.site, "?:", lambda *_: shape, self.matrix, *branches))

    def reduced(self, operation: Operation, axis: int | None, result: ValueType) -> "Formula":
        spec = reduced_shape(self.matrix, axis), result
        return self._of(self.site.apply(operation, (self.matrix, axis), spec))


def filled(site: Site, value: float, shape: Shape) -> Formula:
    return Formula(site, site.apply(construct.fill, (as_cell(value, F64), *shape), (shape, F64)))
