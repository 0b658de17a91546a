"""Sparse matrices from dense operands, and from SciPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from daphne_kernels.errors import KernelError
from daphne_kernels.reference import encode, random, reorganize
from daphne_kernels.registry import Array, Operation
from daphne_kernels.sparse.array import Sparse, from_places, from_sorted, require_entries


def uniform(rows: int, cols: int, low: Array, high: Array, sparsity: float, seed: int) -> Sparse:
    parts = [(np.empty(0, np.int64), np.empty(0, low.dtype))]
    parts += random.scattered(rows, cols, low, high, sparsity, seed)
    places, values = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    return from_places((rows, cols), places, values)


def contingency_table(
    at_rows: Array, at_cols: Array, weight: Array, rows: int, cols: int
) -> Sparse:
    return from_places((rows, cols), *encode.counted_pairs(at_rows, at_cols, weight, rows, cols))


def diagonal_matrix(column: Array) -> Sparse:
    positions = np.arange(len(column))
    return from_sorted((len(column), len(column)), positions, positions, column.flatten())


def one_hot(cells: Array, widths: list[int]) -> Sparse:
    count, each = len(cells), np.count_nonzero(widths)
    cols = np.empty((count, each), np.int64)
    values = np.empty((count, each), np.int64 if cells.dtype.kind == "O" else cells.dtype)
    for at, entries in enumerate(encode.hot_entries(cells, widths)):
        cols[:, at], values[:, at] = entries
    rows = np.repeat(np.arange(count), each)
    return from_sorted((count, sum(map(abs, widths))), rows, cols.ravel(), values.ravel())


def borrow(matrix: Any) -> Sparse:
    """A SciPy array of any format. Raises ValueError if it is damaged.

    The values of CSR or CSC in order are shared. Positions never are: compiled code trusts them.
    """
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.format == "csc":
        return borrow(matrix.T).T
    require_entries(matrix.shape, matrix.nnz)
    if matrix.format == "coo":  # whose constructor checks the positions
        matrix = scipy.sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
    given = matrix.tocsr()
    csr = scipy.sparse.csr_array(
        (given.data, given.indices.copy(), given.indptr.copy()), given.shape
    )
    csr.check_format()
    is_shared = False
    if not csr.has_canonical_format:
        csr.data = csr.data.copy()
        csr.sum_duplicates()
    elif np.may_share_memory(csr.data, given.data) and matrix.format == "csr":
        csr.data = csr.data.view()
        csr.data.flags.writeable = False
        is_shared = True
    else:
        csr.data = csr.data.copy()
    cells = Sparse(csr)
    cells.lender = given if is_shared else None
    return cells


def borrow_again(cells: Sparse) -> Sparse:
    """After the lender has gained or lost entries: `eliminate_zeros` moves the shared values."""
    try:
        again = borrow(cells.lender)
    except ValueError as error:
        raise KernelError("bad-argument", f"a SciPy argument has been damaged: {error}") from None
    again = again if cells.by_rows else again.T
    if (again.shape, again.dtype) != (cells.shape, cells.dtype):
        raise KernelError("bad-argument", "a SciPy argument has changed its shape or type")
    return again


RUNS: dict[Operation, Callable[..., Any]] = {
    random.uniform: uniform,
    encode.contingency_table: contingency_table,
    encode.one_hot: one_hot,
    reorganize.diagonal_matrix: diagonal_matrix,
}
