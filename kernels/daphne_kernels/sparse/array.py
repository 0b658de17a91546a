"""The sparse array: CSR, and the sign of each zero that it leaves out."""

import copy
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array
from daphne_kernels.sparse.signs import PLUS, Signs
from daphne_kernels.system import memory

Shape = tuple[int, int]
# With the positions and the temporaries that it takes to put an entry in its place.
_BYTES_PER_ENTRY, _BYTES_PER_ROW = 40, 16


class Sparse:
    """Immutable. Each row's entries are sorted and distinct, and may be zeros themselves."""

    __slots__ = ("_flipped", "_forms", "_numbered", "dtype", "lender", "shape", "signs")

    def __init__(self, csr: Any, signs: Signs = PLUS) -> None:
        # CSR of this matrix and, once it is needed, of its transpose. `T` shares them.
        self._forms = {False: csr}
        self._numbered: list[Sparse] = []  # at most one, which `T` shares too
        self._flipped = False
        self.shape: Shape = int(csr.shape[0]), int(csr.shape[1])
        self.dtype: np.dtype[Any] = csr.dtype
        self.signs = signs
        self.lender: Any = None  # the caller's CSR array, if `values` are its own

    @property
    def T(self) -> "Sparse":
        other = copy.copy(self)
        other._flipped = not self._flipped
        other.shape, other.signs = self.shape[::-1], self.signs.T
        return other

    @property
    def by_rows(self) -> bool:
        """Whether `values` goes row by row. If not, that of `T` does."""
        return not self._flipped

    @property
    def values(self) -> Array:
        values: Array = self._forms[False].data
        return values

    @property
    def stored(self) -> Any:
        """SciPy's CSR or CSC array of `values`."""
        return self._forms[False] if self.by_rows else self._forms[False].T

    @property
    def borrowed(self) -> bool:
        """Whether its owner may write `values`, so that no copy of them stays true."""
        return not self.values.flags.writeable

    @property
    def csr(self) -> Any:
        csr = self._forms.get(self._flipped)
        if csr is None:
            require_entries(self.shape, len(self.values))
            csr = self.stored.tocsr()
            if not self.borrowed:
                self._forms[self._flipped] = csr
        return csr

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def numbered(self) -> "Sparse":
        """With each entry's position in `values` for its value. This stays true if they change."""
        if not self.by_rows:
            return self.T.numbered().T
        if not self._numbered:
            self._numbered.append(self.with_values(np.arange(len(self.values)), self.signs))
        return self._numbered[0]

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, column and value of each entry, row by row."""
        csr = self.csr
        return rows_of(csr), csr.indices, csr.data

    def with_values(self, values: Array, signs: Signs = PLUS) -> "Sparse":
        if not self.by_rows:
            return self.T.with_values(values, signs.T).T
        return Sparse(csr_array((values, self.csr.indices, self.csr.indptr), self.shape), signs)

    def astype(self, dtype: np.dtype[Any]) -> "Sparse":
        if dtype == self.dtype:
            return self
        memory.require(len(self.values) * dtype.itemsize, _described(self.shape, len(self.values)))
        signs = self.signs if dtype.kind == "f" else PLUS
        return self.with_values(convert(self.values, dtype), signs)

    def cell(self, row: int, col: int) -> Any:
        csr = self._forms[False]
        line, place = (col, row) if self._flipped else (row, col)
        start, stop = csr.indptr[line], csr.indptr[line + 1]
        at = start + csr.indices[start:stop].searchsorted(csr.indices.dtype.type(place))
        if at < stop and csr.indices[at] == place:
            return csr.data[at]
        if self.signs is PLUS:
            return self.dtype.type(0)
        return self.signs.zeros(row, col, self.dtype).flat[0]

    def dense(self) -> Array:
        if not self.by_rows:
            return self.T.dense().T
        # Not SciPy's `toarray`, which adds to zeros and so turns -0 into 0.
        cells = np.zeros(self.shape, self.dtype)
        if self.signs is not PLUS:
            np.negative(cells, out=cells, where=self.signs.mask())
        rows, cols, values = self.entries()
        cells[rows, cols] = values
        return cells


def rows_of(csr: Any) -> Array:
    return np.repeat(np.arange(csr.shape[0], dtype=csr.indptr.dtype), np.diff(csr.indptr))


def differs(values: Array, zeros: Array) -> Array:
    """Which values need an entry, where these zeros would stand without one."""
    needed: Array = values != 0
    if values.dtype.kind == "f":
        needed |= np.signbit(values) != np.signbit(zeros)
    return needed


def _described(shape: Shape, count: int) -> str:
    return f"a sparse {shape[0]}x{shape[1]} matrix of up to {count} non-zeros"


def require_entries(shape: Shape, count: int) -> None:
    memory.require(count * _BYTES_PER_ENTRY + shape[0] * _BYTES_PER_ROW, _described(shape, count))


def _index_type(shape: Shape, count: int) -> type[np.integer[Any]]:
    return np.int32 if max(*shape, count) < 2**31 else np.int64


def from_sorted(
    shape: Shape, rows: Array, cols: Array, values: Array, signs: Signs = PLUS
) -> Sparse:
    """From distinct entries, row by row."""
    memory.require(shape[0] * _BYTES_PER_ROW, _described(shape, len(values)))
    index = _index_type(shape, len(values))
    if len(values) < shape[0]:  # one pass over the rows, most of which are empty
        gaps: Array = np.diff(rows.astype(np.int64), prepend=-1, append=shape[0])
        starts = np.repeat(np.arange(len(gaps), dtype=index), gaps)
    else:
        starts = np.zeros(shape[0] + 1, index)
        np.cumsum(np.bincount(rows, minlength=shape[0]), out=starts[1:])
    return Sparse(csr_array((values, cols.astype(index, copy=False), starts), shape), signs)


def places_of(shape: Shape, rows: Array, cols: Array) -> Array:
    """Positions as one number each, counting cells row by row."""
    places: Array = rows.astype(np.int64) * shape[1] + cols.astype(np.int64, copy=False)
    return places


def from_places(shape: Shape, places: Array, values: Array, signs: Signs = PLUS) -> Sparse:
    """From entries in any order. Of a repeated place, the last value stays."""
    if (places[1:] <= places[:-1]).any():
        order = np.argsort(places, kind="stable")
        places = places[order]
        last = np.append(places[1:] != places[:-1], True)
        places, values = places[last], values[order[last]]
    return from_sorted(shape, *np.divmod(places, shape[1]), values, signs)


def from_entries(shape: Shape, rows: Array, cols: Array, values: Array) -> Sparse:
    """As `from_places`, from rows and columns that lie inside the shape."""
    index = _index_type(shape, len(values))
    # SciPy's counting sort is the quicker one, but it adds the values of a repeated place.
    csr = coo_array((values, (rows.astype(index), cols.astype(index))), shape).tocsr()
    if csr.nnz == len(values):
        return Sparse(csr)
    return from_places(shape, places_of(shape, rows, cols), values)


def from_dense(cells: Array, signs: Signs = PLUS) -> Sparse:
    zeros = np.where(signs.mask(), -0.0, 0.0)
    needed = differs(cells, zeros)
    require_entries(cells.shape, int(np.count_nonzero(needed)))
    rows, cols = np.nonzero(needed)
    return from_sorted(cells.shape, rows, cols, cells[rows, cols], signs)


def as_sparse(cells: Sparse | Array) -> Sparse:
    return cells if isinstance(cells, Sparse) else from_dense(cells, Signs.usual_in(cells))


def pruned(cells: Sparse) -> Sparse:
    """Without the entries that say no more than their absence would."""
    if cells.values.all():
        return cells
    rows, cols, values = cells.entries()
    kept = differs(values, cells.signs.zeros(rows, cols, cells.dtype))
    return from_sorted(cells.shape, rows[kept], cols[kept], values[kept], cells.signs)
