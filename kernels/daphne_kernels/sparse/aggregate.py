"""Aggregations, in which the cells that are not stored count as the zeros they are."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daphne_kernels.reference import aggregate, linear_algebra
from daphne_kernels.reference.spread import Spread, exponent_of, pooled_spread, spread
from daphne_kernels.reference.summation import accumulator
from daphne_kernels.registry import Array, Operation
from daphne_kernels.sparse.array import Sparse, rows_of
from daphne_kernels.sparse.signs import PLUS
from daphne_kernels.system import memory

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
    return _sum(cells, axis, accumulator(cells.dtype))


def mean(cells: Sparse, axis: int | None) -> Any:
    def sums(scale: float) -> Any:
        scaled = cells if scale == 1 else cells.with_values(cells.values * np.float64(scale))
        return _sum(scaled, axis, np.float64)

    return aggregate.quotient_of_sums(sums, cells.size if axis is None else cells.shape[axis])


def _row_spreads(cells: Sparse) -> Spread:
    """As in the reference, the cells are scaled, and measured from one of them."""
    cells, owners, width = cells.astype(np.dtype(np.float64)), _owners(cells), cells.shape[1]
    left_out = width - _counts(cells)
    exponent = exponent_of(_row_extremes(np.fmax, cells.with_values(np.abs(cells.values))))
    values = np.ldexp(cells.values, -exponent[owners])
    origin = np.zeros(cells.shape[0])
    origin[owners] = values
    origin[left_out > 0] = 0
    values -= origin[owners]
    means = _row_sums(cells.with_values(values)) / width
    squares = _row_sums(cells.with_values(np.square(values - means[owners])))
    variances = (squares + np.where(left_out, left_out * means**2, 0)) / width
    return Spread(origin + means, variances, exponent)


def _spread(measure: Callable[[Spread], Array], cells: Sparse, axis: int | None) -> Any:
    if axis is not None:
        return _along(lambda rows: measure(_row_spreads(rows)), cells, axis)
    values, zero = cells.values, np.zeros(1, cells.dtype)
    groups = [(len(values), values), (cells.size - len(values), zero)]
    groups = [(count, each) for count, each in groups if count]
    parts = [spread(each[None], None, aggregate.mean) for _, each in groups]
    return measure(pooled_spread([count for count, _ in groups], parts))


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
    aggregate.variance: functools.partial(_spread, lambda found: found.variance),
    aggregate.standard_deviation: functools.partial(_spread, lambda found: found.deviation),
    aggregate.smallest: functools.partial(_extreme, np.fmin),
    aggregate.largest: functools.partial(_extreme, np.fmax),
    aggregate.position_of_smallest: functools.partial(_position, np.fmin),
    aggregate.position_of_largest: functools.partial(_position, np.fmax),
    aggregate.share_non_zero: lambda cells: int(np.count_nonzero(cells.values)) / cells.size,
    linear_algebra.norm: lambda cells: linear_algebra.norm(cells.values),
}
