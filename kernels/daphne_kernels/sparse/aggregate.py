"""Aggregations, in which the cells that are not stored count as the zeros they are."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daphne_kernels import memory
from daphne_kernels.reference import aggregate, linear_algebra
from daphne_kernels.registry import Array, Operation
from daphne_kernels.sparse.array import Sparse, rows_of
from daphne_kernels.sparse.signs import PLUS

_BYTES_PER_LINE = 32  # a result and its temporaries


def _along(of_rows: Callable[[Sparse], Array], cells: Sparse, axis: int) -> Array:
    lines = cells.shape[1 - axis]
    memory.require(lines * _BYTES_PER_LINE, f"an aggregate of {lines} values")
    return of_rows(cells)[:, None] if axis else of_rows(cells.T)[None, :]


def _owners(cells: Sparse) -> Array:
    """The row of each of `values`."""
    owners: Array = rows_of(cells.csr) if cells.by_rows else cells.stored.indices
    return owners


def _counts(cells: Sparse) -> Array:
    if cells.by_rows:
        counts: Array = np.diff(cells.csr.indptr)
        return counts.astype(np.int64)
    return np.bincount(_owners(cells), minlength=cells.shape[0])


def _row_sums(cells: Sparse) -> Array:
    """First to last, as the reference adds."""
    if cells.shape[1] <= len(cells.values):
        sums: Array = cells.stored @ np.ones(cells.shape[1], cells.dtype)
        return sums
    sums = np.zeros(cells.shape[0], cells.dtype)
    np.add.at(sums, _owners(cells), cells.values)
    return sums


def _sum(cells: Sparse, axis: int | None, dtype: DTypeLike) -> Any:
    if axis is None:
        return cells.values.sum(dtype=dtype)
    return _along(_row_sums, cells.astype(np.dtype(dtype)), axis)


def total(cells: Sparse, axis: int | None) -> Any:
    return _sum(cells, axis, np.float64 if cells.dtype == np.float32 else cells.dtype)


def mean(cells: Sparse, axis: int | None) -> Any:
    return _sum(cells, axis, np.float64) / (cells.size if axis is None else cells.shape[axis])


def _row_variances(cells: Sparse) -> Array:
    means, left_out = mean(cells, 1)[:, 0], cells.shape[1] - _counts(cells)
    squares = _row_sums(cells.with_values(np.square(cells.values - means[_owners(cells)])))
    variances: Array = (squares + np.where(left_out, left_out * means**2, 0)) / cells.shape[1]
    return variances


def variance(cells: Sparse, axis: int | None) -> Any:
    if axis is not None:
        return _along(_row_variances, cells, axis)
    centre, left_out = mean(cells, None), cells.size - len(cells.values)
    squares = np.square(cells.values - centre).sum()
    return (squares + (left_out and left_out * centre**2)) / cells.size


def _first_gaps(cells: Sparse) -> Array:
    """Each row's first column without an entry, or the number of columns."""
    csr = cells.csr
    rows = rows_of(csr)
    is_before_gap = csr.indices == np.arange(csr.nnz) - csr.indptr[rows]
    return np.bincount(rows[is_before_gap], minlength=cells.shape[0])


def _row_extremes(pick: np.ufunc, cells: Sparse) -> Array:
    (rows, cols), counts = cells.shape, _counts(cells)
    zeros = np.zeros(1, cells.dtype)
    if cells.signs is not PLUS:
        zeros = cells.signs.zeros(slice(None), _first_gaps(cells) % cols, cells.dtype)
    best = np.broadcast_to(zeros, rows).copy()
    if cells.by_rows:
        filled = np.flatnonzero(counts)
        best[filled] = pick.reduceat(cells.values, cells.csr.indptr[filled])
    else:
        best[_owners(cells)] = cells.values
        pick.at(best, _owners(cells), cells.values)
    return np.where(counts < cols, pick(best, zeros), best)


def _extreme(pick: np.ufunc, cells: Sparse, axis: int | None) -> Any:
    if axis is None:
        return pick.reduce(_row_extremes(pick, cells if cells.by_rows else cells.T))
    return _along(functools.partial(_row_extremes, pick), cells, axis)


def _row_positions(pick: np.ufunc, cells: Sparse) -> Array:
    best, width = _row_extremes(pick, cells), cells.shape[1]
    rows, cols, values = cells.entries()
    found = np.where(best == 0, _first_gaps(cells), width)
    hits = values == best[rows]
    np.minimum.at(found, rows[hits], cols[hits].astype(found.dtype))
    return found % width  # a row of NaN has no hit, and gives 0


def _position(pick: np.ufunc, cells: Sparse, axis: int) -> Array:
    return _along(functools.partial(_row_positions, pick), cells, axis)


RUNS: dict[Operation, Callable[..., Any]] = {
    aggregate.total: total,
    aggregate.mean: mean,
    aggregate.variance: variance,
    aggregate.standard_deviation: lambda cells, axis: np.sqrt(variance(cells, axis)),
    aggregate.smallest: functools.partial(_extreme, np.fmin),
    aggregate.largest: functools.partial(_extreme, np.fmax),
    aggregate.position_of_smallest: functools.partial(_position, np.fmin),
    aggregate.position_of_largest: functools.partial(_position, np.fmax),
    aggregate.share_non_zero: lambda cells: int(np.count_nonzero(cells.values)) / cells.size,
    linear_algebra.norm: lambda cells: linear_algebra.norm(cells.values),
}
