"""Assignments, each of which gives a new array."""

import numpy as np
import scipy.sparse

from daphne_kernels.geometry import extent
from daphne_kernels.registry import Array
from daphne_kernels.sparse.array import (
    Shape,
    Sparse,
    as_sparse,
    from_dense,
    from_places,
    places_of,
    pruned,
    require_entries,
)
from daphne_kernels.sparse.reorganize import Selection, extract_by_rows
from daphne_kernels.sparse.signs import Signs, overlaid, require_kinds


def with_cells(cells: Sparse, rows: Array, cols: Array, values: Array) -> Sparse:
    """A copy with these values at these positions."""
    return _merged(cells, cells.entries(), (rows, cols, values))


def _merged(like: Sparse, *parts: tuple[Array, ...]) -> Sparse:
    rows, cols, values = map(np.concatenate, zip(*parts, strict=True))
    require_entries(like.shape, len(values))
    return pruned(from_places(like.shape, places_of(like.shape, rows, cols), values, like.signs))


def with_region(cells: Sparse, rows: Selection, cols: Selection, values: Sparse | Array) -> Sparse:
    """A copy after `assign`. `values` has the region's shape, or one cell."""
    shape = extent(rows), extent(cols)
    if not all(shape):
        return cells
    down, down_sources = _targets(rows, cells.shape[0])
    across, across_sources = _targets(cols, cells.shape[1])
    new = _region(values, shape)
    if not (isinstance(rows, slice) and isinstance(cols, slice)):
        new = extract_by_rows(new, down_sources, across_sources)
    signs = _signs_after(cells, new, down, across)
    if signs is None:
        new, signs = _in_full(new), cells.signs
    at_rows, at_cols, written = new.entries()
    old_rows, old_cols, old_values = cells.entries()
    kept = ~(_among(old_rows, down) & _among(old_cols, across))
    return _merged(
        Sparse(cells.csr, signs),
        (old_rows[kept], old_cols[kept], old_values[kept]),
        (_at(down, at_rows), _at(across, at_cols), written),
    )


def _among(positions: Array, selection: Selection) -> Array:
    if isinstance(selection, slice):
        inside: Array = (positions >= selection.start) & (positions < selection.stop)
        return inside
    return np.isin(positions, selection)


def _at(selection: Selection, places: Array) -> Array:
    if isinstance(selection, slice):
        return places.astype(np.int64) + np.int64(selection.start)
    positions: Array = selection[places]
    return positions


def _signs_after(cells: Sparse, new: Sparse, down: Selection, across: Selection) -> Signs | None:
    """None if the region's zeros are to be stored as entries."""
    if new.signs is cells.signs.within(down, across) and new.signs.is_uniform:
        return cells.signs
    if 4 * new.size <= sum(cells.shape):  # too small to be worth more kinds
        return None
    require_kinds(sum(cells.shape))
    signs = overlaid(cells.signs, new.signs, cells.shape, down, across)
    return signs if signs.is_simple else None


def _targets(selection: Selection, count: int) -> tuple[Selection, Selection]:
    """The distinct positions, and the last place in the selection that names each."""
    if isinstance(selection, slice):
        return selection, slice(0, extent(selection))
    positions, from_end = np.unique(selection[::-1] % count, return_index=True)
    return positions, len(selection) - 1 - from_end


def _region(values: Sparse | Array, shape: Shape) -> Sparse:
    if values.shape == shape:
        return as_sparse(values)
    cell = values.dense() if isinstance(values, Sparse) else values
    if cell.item() == 0:
        return Sparse(scipy.sparse.csr_array(shape, dtype=cell.dtype), Signs.usual_in(cell))
    require_entries(shape, shape[0] * shape[1])
    return from_dense(np.broadcast_to(cell, shape))


def _in_full(cells: Sparse) -> Sparse:
    require_entries(cells.shape, cells.size)
    return from_places(cells.shape, np.arange(cells.size), cells.dense().flatten())
