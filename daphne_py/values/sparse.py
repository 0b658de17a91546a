"""Matrices that are held without their zeros. A script cannot tell them from the others."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.sparse_edits import Edits
from daphne_py.values.types import STR, ValueType

if TYPE_CHECKING:
    from daphne_kernels.sparse.array import Sparse

MIN_CELLS = 1 << 22  # a smaller matrix is quicker to compute with than SciPy is to import
# Up to this many cells, a dense copy is a fair price for speed.
MODEST_CELLS = 1 << 28
_CELLS_PER_ENTRY, _CELLS_PER_ENTRY_IF_HUGE = 32, 4
# What indexing costs, counted in the cells of a dense copy that could be made in that time.
CELL_COST, REGION_COST, ENTRY_COST = 2_000, 100_000, 50
_EDIT_COST = 1_000  # of keeping one cell's new value aside
_FEW_EDITS, _MANY_EDITS = 1 << 9, 1 << 17
_FEW_VALUES = 1 << 18  # compared in the time that it takes to read some twenty cells


def pays(shape: Shape, entries: int) -> bool:
    """Whether a matrix with that many non-zeros is better held sparse. A row costs an entry too."""
    cells = shape[0] * shape[1]
    ratio = _CELLS_PER_ENTRY if cells <= MODEST_CELLS else _CELLS_PER_ENTRY_IF_HUGE
    return MIN_CELLS <= cells < 2**63 and (entries + shape[0]) * ratio <= cells


class SparseMatrix(Matrix):
    """`cells` is a read-only dense copy, made when it is read, or refused if it cannot fit."""

    __slots__ = ("_dense", "_edits", "_merged", "_seen", "_spent", "for_scipy")
    is_sparse = True

    def __init__(self, sparse: "Sparse", value_type: ValueType, for_scipy: bool = False) -> None:
        self.type = value_type
        self.shape = sparse.shape
        self.twin = None
        self.for_scipy = for_scipy  # it stems from a SciPy argument, and goes back as one
        self._merged = sparse
        self._dense: Array | None = None
        self._seen = b""  # the borrowed values that `_dense` was made from
        self._edits = Edits()
        self._spent = 0

    @property
    def _sparse(self) -> "Sparse":
        """The cells without the edits."""
        merged = self._merged
        if merged.lender is not None and merged.lender.indptr[-1] != len(merged.values):
            from daphne_kernels.sparse.construct import borrow_again

            self._merged, self._dense = borrow_again(merged), None
        return self._merged

    @property
    def sparse(self) -> "Sparse":
        if self._edits.count:
            self._merge()
        return self._sparse

    @property
    def cells(self) -> Array:  # type: ignore[override]
        seen = self._sparse.values.tobytes() if self.borrowed else b""
        if self._dense is None or seen != self._seen:
            self._dense, self._seen = None, seen
            self._dense = self.copy().cells
            self._dense.flags.writeable = False
        return self._dense

    @property
    def borrowed(self) -> bool:
        return self._sparse.borrowed

    def cell(self, row: int, col: int) -> Any:
        edited = self._edits.get(row, col)
        return self._sparse.cell(row, col) if edited is None else edited

    def row_cells(self, start: int, stop: int) -> Array:
        from daphne_kernels.sparse.reorganize import dense_rows

        stop = min(stop, self.rows)
        require_room((stop - start, self.cols), self.type)
        return dense_rows(self.sparse, start, stop)

    def region(self, rows: slice | Array, cols: slice | Array) -> Array:
        """A dense copy of a small region, for which the edits need not be merged.

        At least one selection is a slice, and no position is negative.
        """
        from daphne_kernels.sparse.reorganize import dense_region

        cells = dense_region(self._sparse, rows, cols)
        if self._edits.count:
            self._edits.apply_to(cells, rows, cols)
        return cells

    def column(self, col: int) -> Array:
        require_room((self.rows, 1), self.type)
        return self.region(slice(0, self.rows), slice(col, col + 1))[:, 0]

    def rows_at(self, positions: Array) -> Matrix:
        from daphne_kernels.sparse.reorganize import extract_by_rows

        rows = extract_by_rows(self.sparse, positions, slice(0, self.cols))
        return held(rows, self.type, self.for_scipy)

    def suits_edits(self, count: int) -> bool:
        """Whether keeping that many cells aside is quicker than copying all entries."""
        return count * _EDIT_COST <= self._copy_cost()

    def set_cell(self, row: int, col: int, value: Any) -> None:
        """Only for a matrix that nothing else can see, as is `replace`."""
        self._edits.put(row, col, value)
        self._dense = None
        if self._edits.count > _MANY_EDITS and not self.suits_edits(self._edits.count):
            self._merge()  # an edit takes far more room than an entry

    def _merge(self) -> None:
        from daphne_kernels.sparse.assign import with_cells

        self.replace(with_cells(self._sparse, *self._edits.entries(self.type.dtype)))

    def replace(self, sparse: "Sparse") -> None:
        self._merged, self._dense, self._edits = sparse, None, Edits()
        self._spent += self._copy_cost()

    def _copy_cost(self) -> int:
        return REGION_COST + ENTRY_COST * (len(self._sparse.values) + min(self.shape))

    def detached(self) -> "SparseMatrix":
        """An equal matrix that may be written."""
        # Edits are copied with the matrix, which a loop may do at each step.
        sparse = self.sparse if self._edits.count > _FEW_EDITS else self._sparse
        if sparse.borrowed:
            sparse = sparse.with_values(sparse.values.copy(), sparse.signs)
        other = SparseMatrix(sparse, self.type, self.for_scipy)
        other._edits, other._spent = self._edits.copy(), self._spent
        return other

    def may_go_dense(self) -> bool:
        """Whether a dense copy is modest, and quickly shown to be still true."""
        if self.size > MODEST_CELLS or (self.borrowed and len(self._sparse.values) > _FEW_VALUES):
            return False
        size = self.size * self.type.dtype.itemsize
        is_small = self._dense is not None or size <= memory.UNCHECKED_BYTES
        return is_small or 2 * size <= memory.available_bytes()

    def wears_out(self, cost: int) -> bool:
        """Counts the cost of indexing. True once a dense copy would have been cheaper."""
        self._spent += cost
        if self._spent < self.size:
            return False
        if not self.borrowed and self.may_go_dense():
            return True
        self._spent = 0
        return False

    def astype(self, value_type: ValueType) -> Matrix:
        if value_type is self.type or value_type is STR:
            return super().astype(value_type)
        return SparseMatrix(self.sparse.astype(value_type.dtype), value_type, self.for_scipy)

    def on_host(self) -> Matrix:
        return Matrix(self.cells, self.type)

    def copy(self) -> Matrix:
        """A dense one."""
        what = f"a dense copy of a sparse {self} matrix of {self.type}"
        memory.require(self.size * self.type.dtype.itemsize, what)
        return Matrix(self.sparse.dense(), self.type)

    def transposed(self) -> Matrix:
        return SparseMatrix(self.sparse.T, self.type, self.for_scipy)


def compacted(matrix: Matrix) -> Matrix:
    """A dense matrix as a sparse one, if it is large and mostly zeros."""
    if matrix.is_sparse or matrix.type is STR or matrix.size < MIN_CELLS:
        return matrix
    bits = matrix.cells.view(f"u{matrix.type.dtype.itemsize}")  # -0 needs an entry too
    if not pays(matrix.shape, int(np.count_nonzero(bits))):
        return matrix
    from daphne_kernels.sparse.array import from_dense

    return SparseMatrix(from_dense(matrix.cells), matrix.type)


def held(sparse: "Sparse", value_type: ValueType, for_scipy: bool = False) -> Matrix:
    """As a matrix, which is dense unless it is large and mostly zeros."""
    matrix = SparseMatrix(sparse.astype(value_type.dtype), value_type, for_scipy)
    if matrix.borrowed and sparse.lender is None:  # it could not follow the lender's changes
        matrix = matrix.detached()
    lines = sparse.shape if sparse.by_rows else sparse.shape[::-1]
    return matrix if pays(lines, len(sparse.values)) else matrix.copy()
