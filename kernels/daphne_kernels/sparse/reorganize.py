"""Operations that move entries without changing them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from daphne_kernels.geometry import extent
from daphne_kernels.reference import reorganize, tensors
from daphne_kernels.registry import Array, Cannot, Operation
from daphne_kernels.sparse.array import (
    Shape,
    Sparse,
    as_sparse,
    from_places,
    from_sorted,
    places_of,
    require_entries,
)
from daphne_kernels.sparse.signs import PLUS, require_kinds, stacked
from daphne_kernels.system import memory

Selection = slice | Array
_TRANSPOSABLE_LINES = 1 << 26  # the other form has an offset for each line, however empty
_MIXED_ZEROS = Cannot("0 and -0 are mixed; `X + 0` turns -0 into 0")


def extract(cells: Sparse, rows: Selection, cols: Selection) -> Sparse:
    (height, width), shape = cells.shape, (extent(rows), extent(cols))
    # A few lines come quickly from the form that runs along them, which is kept for the next few.
    few_rows, few_cols = 64 * shape[0] <= height, 64 * shape[1] <= width
    may_transpose = few_rows != few_cols and max(cells.shape) < _TRANSPOSABLE_LINES
    if may_transpose and cells.borrowed and few_rows != cells.by_rows:
        # A transposed copy of the values would not stay true, but one of their positions does.
        found = extract(cells.numbered(), rows, cols)
        return found.with_values(cells.values[found.values], found.signs)
    if few_cols if may_transpose else not cells.by_rows:
        return extract_by_rows(cells.T, cols, rows).T
    return extract_by_rows(cells, rows, cols)


def extract_by_rows(cells: Sparse, rows: Selection, cols: Selection) -> Sparse:
    part, shape = cells.csr, (extent(rows), extent(cols))
    if not isinstance(rows, slice):
        rows = rows % cells.shape[0]
        require_entries(shape, int((part.indptr[rows + 1] - part.indptr[rows]).sum()))
    part = part[rows]
    if not isinstance(cols, slice):
        cols = cols % cells.shape[1]
        part = _picked_columns(part, cols)
    elif shape[1] < cells.shape[1]:
        part = part[:, cols]
    return Sparse(part, cells.signs.within(rows, cols))


def _picked_columns(csr: Any, cols: Array) -> Any:
    if csr.shape[1] > 16 * (csr.nnz + len(cols)):
        # SciPy keeps a count for every column, so those that are not picked go first.
        distinct, cols = np.unique(cols, return_inverse=True)
        at_rows, at_cols, values = Sparse(csr).entries()
        numbers = distinct.searchsorted(at_cols) % len(distinct)
        kept = distinct[numbers] == at_cols
        shape = csr.shape[0], len(distinct)
        csr = from_sorted(shape, at_rows[kept], numbers[kept], values[kept]).csr
    memory.require(16 * csr.shape[1], f"a choice among {csr.shape[1]} columns")
    picks = np.bincount(cols, minlength=csr.shape[1])
    require_entries((csr.shape[0], len(cols)), int(picks[csr.indices].sum()))
    part = csr[:, cols]
    part.sort_indices()
    return part


def dense_rows(cells: Sparse, start: int, stop: int) -> Array:
    return extract_by_rows(cells, slice(start, stop), slice(0, cells.shape[1])).dense()


def dense_region(cells: Sparse, rows: Selection, cols: Selection) -> Array:
    """As `extract`. One line is read without SciPy, whose checks would take most of the time."""
    if (
        isinstance(rows, slice)
        and isinstance(cols, slice)
        and max(cells.shape) < _TRANSPOSABLE_LINES
    ):
        if extent(rows) == 1:
            return _dense_row(cells, rows.start, cols)
        if extent(cols) == 1:
            return _dense_row(cells.T, cols.start, rows).T
    return extract(cells, rows, cols).dense()


def _dense_row(cells: Sparse, row: int, cols: slice) -> Array:
    is_numbered = cells.borrowed and not cells.by_rows
    csr = (cells.numbered() if is_numbered else cells).csr
    start, stop = csr.indptr[row : row + 2]
    first, last = start + csr.indices[start:stop].searchsorted([cols.start, cols.stop])
    line = np.zeros(extent(cols), cells.dtype)
    if cells.signs is not PLUS:
        line[:] = cells.signs.zeros(row, cols, cells.dtype)
    found = csr.data[first:last]
    line[csr.indices[first:last] - cols.start] = cells.values[found] if is_numbered else found
    return line[None]


def _bind(axis: int, *parts: Any) -> Sparse | Cannot:
    dense_cells = sum(each.size for each in parts if not isinstance(each, Sparse))
    if 4 * dense_cells > sum(each.size for each in parts):
        return Cannot("too many cells are not zero")
    parts = tuple(as_sparse(each) for each in parts if each.size)
    lines = [each.T if axis else each for each in parts]  # one on top of the other
    heights, signs = [each.shape[0] for each in lines], lines[0].signs
    if not all(each.signs is signs and signs.is_uniform for each in lines):
        require_kinds(sum(heights))
        signs = stacked([each.signs for each in lines], heights)
        if not signs.is_simple:
            return _MIXED_ZEROS
    forms = [each.csr for each in parts]
    shape = sum(heights), lines[0].shape[1]
    require_entries(shape[::-1] if axis else shape, sum(form.nnz for form in forms))
    stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
    return Sparse(stack(forms, format="csr"), signs.T if axis else signs)


def triangle(cells: Sparse, upper: bool, with_diagonal: bool, keep_values: bool) -> Sparse:
    rows, cols, values = cells.entries()
    kept = ((cols - rows if upper else rows - cols) >= (not with_diagonal)) & (values != 0)
    values = values[kept] if keep_values else np.ones(np.count_nonzero(kept), cells.dtype)
    return from_sorted(cells.shape, rows[kept], cols[kept], values)


def diagonal(cells: Sparse) -> Array:
    rows, cols, values = (cells if cells.by_rows else cells.T).entries()
    zeros = cells.signs.zeros(slice(None), slice(None), cells.dtype)
    result = np.broadcast_to(zeros, cells.shape[0]).copy()
    result[rows[rows == cols]] = values[rows == cols]
    return result[:, None]


def reshape(cells: Sparse, shape: Shape) -> Sparse | Cannot:
    if not cells.signs.is_uniform:
        return _MIXED_ZEROS
    rows, cols, values = cells.entries()
    return from_places(shape, places_of(cells.shape, rows, cols), values, cells.signs)


def permute(cells: Sparse, dims: tuple[int, ...], order: tuple[int, ...]) -> Sparse | Cannot:
    if not cells.signs.is_uniform:
        return _MIXED_ZEROS
    rows, cols, values = cells.entries()
    at = np.unravel_index(cols, dims)
    moved = np.ravel_multi_index([at[axis] for axis in order], [dims[axis] for axis in order])
    return from_places(cells.shape, places_of(cells.shape, rows, moved), values, cells.signs)


def reverse(cells: Sparse) -> Sparse:
    return extract_by_rows(cells, np.arange(cells.shape[0])[::-1], slice(0, cells.shape[1]))


RUNS: dict[Operation, Callable[..., Any]] = {
    reorganize.transpose: lambda cells: cells.T,
    reorganize.extract: extract,
    reorganize.bind_rows: functools.partial(_bind, 0),
    reorganize.bind_columns: functools.partial(_bind, 1),
    reorganize.triangle: triangle,
    reorganize.diagonal: diagonal,
    reorganize.reshape: reshape,
    tensors.permute: permute,
    reorganize.reverse: reverse,
}
