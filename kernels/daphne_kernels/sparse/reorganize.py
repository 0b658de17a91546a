"""Operations that move entries without changing them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from daphne_kernels.reference import reorganize
from daphne_kernels.registry import Array, Operation
from daphne_kernels.sparse.array import (
    PLUS,
    Shape,
    Signs,
    Sparse,
    differs,
    from_dense,
    from_places,
    from_sorted,
    places_of,
    pruned,
    require_entries,
)

Selection = slice | Array


def _extent(selection: Selection) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else len(selection)


def extract(cells: Sparse, rows: Selection, cols: Selection) -> Sparse | Array:
    (height, width), shape = cells.shape, (_extent(rows), _extent(cols))
    if not all(shape):
        return np.empty(shape, cells.dtype)
    # A few lines come quickly from the form that runs along them, which is kept for the next few.
    few_rows, few_cols = 64 * shape[0] <= height, 64 * shape[1] <= width
    may_turn = few_rows != few_cols and not cells.borrowed and max(cells.shape) < 2**26
    if few_cols if may_turn else not cells.by_rows:
        return _extract(cells.T, cols, rows).T
    return _extract(cells, rows, cols)


def _extract(cells: Sparse, rows: Selection, cols: Selection) -> Sparse:
    part, shape = cells.csr, (_extent(rows), _extent(cols))
    if not isinstance(rows, slice):
        rows = rows % cells.shape[0]
        require_entries(shape, int((part.indptr[rows + 1] - part.indptr[rows]).sum()))
    part = part[rows]
    if not isinstance(cols, slice):
        cols = cols % cells.shape[1]
        # SciPy counts the picks of every column.
        require_entries(shape, cells.shape[1] // 4)
        require_entries(shape, int(np.bincount(cols, minlength=cells.shape[1])[part.indices].sum()))
        part = part[:, cols]
        part.sort_indices()
    elif shape[1] < cells.shape[1]:
        part = part[:, cols]
    return Sparse(part, Signs.of(*cells.signs.at(rows, cols)))


def dense_rows(cells: Sparse, start: int, stop: int) -> Array:
    return _extract(cells, slice(start, stop), slice(0, cells.shape[1])).dense()


def with_cells(cells: Sparse, rows: Array, cols: Array, values: Array) -> Sparse:
    """A copy with these values at these positions."""
    return _merged(cells, cells.entries(), (rows, cols, values))


def _merged(like: Sparse, *parts: tuple[Array, ...]) -> Sparse:
    rows, cols, values = map(np.concatenate, zip(*parts, strict=True))
    require_entries(like.shape, len(values))
    return pruned(from_places(like.shape, places_of(like.shape, rows, cols), values, like.signs))


def with_region(cells: Sparse, rows: Selection, cols: Selection, values: Sparse | Array) -> Sparse:
    """A copy after `assign`. `values` has the region's shape, or one cell."""
    shape = _extent(rows), _extent(cols)
    if not all(shape):
        return cells
    down, down_sources = _targets(rows, cells.shape[0])
    across, across_sources = _targets(cols, cells.shape[1])
    signs = _plus_in(cells, down, across)
    new = _region(values, shape, signs is not None)
    if not (isinstance(rows, slice) and isinstance(cols, slice)):
        new = _extract(new, down_sources, across_sources)
    at_rows, at_cols, written = new.entries()
    old = cells.entries()
    kept = ~(np.isin(old[0], down) & np.isin(old[1], across))
    remaining = tuple(each[kept] for each in old)
    like = Sparse(cells.csr, signs or cells.signs)
    return _merged(like, remaining, (down[at_rows], across[at_cols], written))


def _plus_in(cells: Sparse, down: Array, across: Array) -> Signs | None:
    """Signs that are plus in a region and unchanged outside it, if flags can say that."""
    signs = cells.signs
    if signs is PLUS:
        return PLUS
    if len(across) == cells.shape[1] and len(signs.cols) == 1:
        flags = np.broadcast_to(signs.rows, cells.shape[0]).copy()
        flags[down] = signs.cols
        return Signs.of(flags, signs.cols)
    if len(down) == cells.shape[0] and len(signs.rows) == 1:
        turned = _plus_in(cells.T, across, down)
        return turned and turned.T
    return None


def _targets(selection: Selection, count: int) -> tuple[Array, Selection]:
    """The distinct positions, and the last place in the selection that names each."""
    extent = _extent(selection)
    if isinstance(selection, slice):
        require_entries((extent, 1), 0)
        return np.arange(selection.start, selection.stop), slice(0, extent)
    positions, from_end = np.unique(selection[::-1] % count, return_index=True)
    return positions, extent - 1 - from_end


def _region(values: Sparse | Array, shape: Shape, may_omit_zeros: bool) -> Sparse:
    if may_omit_zeros:
        if isinstance(values, Sparse):
            if values.signs is PLUS and values.shape == shape:
                return values
        elif values.shape == shape:
            return from_dense(values)
        elif not differs(values, np.zeros(1)).any():
            return Sparse(scipy.sparse.csr_array(shape, dtype=values.dtype))
    require_entries(shape, shape[0] * shape[1])
    every = np.broadcast_to(values.dense() if isinstance(values, Sparse) else values, shape)
    return from_places(shape, np.arange(every.size), every.flatten())


def _bind(axis: int, *parts: Any) -> Sparse | None:
    lines = [part.T if axis else part for part in parts]  # one on top of the other
    shared = next(each.signs.cols for each in lines if isinstance(each, Sparse))
    if 4 * sum(each.size for each in parts if not isinstance(each, Sparse)) > sum(
        each.size for each in parts
    ):
        return None
    flags = []
    for at, each in enumerate(lines):
        if not isinstance(each, Sparse):
            lines[at] = each = from_dense(each, Signs.of(PLUS.rows, shared))
        flipped = each.signs.cols != shared
        if flipped.any() and not flipped.all():
            return None
        flags.append(np.broadcast_to(each.signs.rows ^ flipped[0], each.shape[0]))
    is_plain = all(each.signs is PLUS for each in lines)
    signs = PLUS if is_plain else Signs.of(np.concatenate(flags), shared)
    forms = [(each.T if axis else each).csr for each in lines]
    shape = sum(each.shape[0] for each in lines), lines[0].shape[1]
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


def reshape(cells: Sparse, shape: Shape) -> Sparse | None:
    if len(cells.signs.rows) > 1 or len(cells.signs.cols) > 1:
        return None
    rows, cols, values = cells.entries()
    return from_places(shape, places_of(cells.shape, rows, cols), values, cells.signs)


def reverse(cells: Sparse) -> Sparse:
    return _extract(cells, np.arange(cells.shape[0])[::-1], slice(0, cells.shape[1]))


RUNS: dict[Operation, Callable[..., Any]] = {
    reorganize.transpose: lambda cells: cells.T,
    reorganize.extract: extract,
    reorganize.bind_rows: functools.partial(_bind, 0),
    reorganize.bind_columns: functools.partial(_bind, 1),
    reorganize.triangle: triangle,
    reorganize.diagonal: diagonal,
    reorganize.reshape: reshape,
    reorganize.reverse: reverse,
}
