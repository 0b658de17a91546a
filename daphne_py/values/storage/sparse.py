"""Matrices that are held without their zeros. A script cannot tell them from the others."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Selection, extent
from daphne_kernels.reference.reorganize import extract
from daphne_kernels.registry import Array, Cannot, Operation
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.values.storage.base import Caller, Shape, Spec, Storage, require_room
from daphne_py.values.storage.dense import Dense, on_host
from daphne_py.values.storage.sparse_edits import Edits
from daphne_py.values.types import BY_DTYPE, STR, ValueType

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
_SMALL_REGION = MIN_CELLS  # a smaller one is dense whatever it holds
_FEW_VALUES = 1 << 18  # compared in the time that it takes to read some twenty cells


def pays(shape: Shape, entries: int) -> bool:
    """Whether a matrix with that many non-zeros is better held sparse. A row costs an entry too."""
    cells = shape[0] * shape[1]
    ratio = _CELLS_PER_ENTRY if cells <= MODEST_CELLS else _CELLS_PER_ENTRY_IF_HUGE
    return MIN_CELLS <= cells < 2**63 and (entries + shape[0]) * ratio <= cells


class Csr(Storage):
    """An immutable CSR array, and the writes that have not been merged into it yet."""

    __slots__ = ("_dense", "_edits", "_merged", "_seen", "_spent", "for_scipy", "size", "type")

    def __init__(self, sparse: "Sparse", for_scipy: bool = False) -> None:
        self.shape, self.size, self.type = sparse.shape, sparse.size, BY_DTYPE[sparse.dtype]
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

    def merged(self) -> "Sparse":
        if self._edits.count:
            self._merge()
        return self._sparse

    def to_host(self) -> Array:
        """A read-only dense copy, which is refused if it cannot fit."""
        seen = self._sparse.values.tobytes() if self.borrowed else b""
        if self._dense is None or seen != self._seen:
            self._dense, self._seen = None, seen
            self._dense = self.dense_copy()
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

        stop = min(stop, self.shape[0])
        require_room((stop - start, self.shape[1]), self.type)
        return dense_rows(self.merged(), start, stop)

    def _read(self, rows: Selection, cols: Selection) -> Array | None:
        """A region that is dense whatever it holds, or that comes from a dense copy by now."""
        at = _one_cell(rows, cols)
        if self.wears_out(CELL_COST if at else REGION_COST):
            require_room((extent(rows), extent(cols)), self.type)
            cells: Array = extract(self.to_host(), rows, cols)
            return cells
        if at:
            return np.array(self.cell(*at), self.type.dtype, ndmin=2)
        region = self._small_region(rows, cols)
        return self._region(*region) if region else None

    def _small_region(self, rows: Selection, cols: Selection) -> tuple[Selection, Selection] | None:
        """The selections without negative positions, if they are few and one is a slice."""
        if not 0 < extent(rows) * extent(cols) < _SMALL_REGION:
            return None
        if isinstance(rows, slice):
            return rows, cols if isinstance(cols, slice) else cols % self.shape[1]
        return (rows % self.shape[0], cols) if isinstance(cols, slice) else None

    def _region(self, rows: Selection, cols: Selection) -> Array:
        """A dense copy of a small region, for which the edits need not be merged."""
        from daphne_kernels.sparse.reorganize import dense_region

        cells = dense_region(self._sparse, rows, cols)
        if self._edits.count:
            self._edits.apply_to(cells, rows, cols)
        return cells

    def is_writable(self) -> bool:
        return not self.borrowed

    def stays_sparse(self, rows: Selection, cols: Selection, values: Storage) -> bool:
        """Counts the cost of this write. False if a dense copy is to take it."""
        if self.wears_out(CELL_COST if _one_cell(rows, cols) else REGION_COST):
            return False
        if isinstance(values, Csr):
            return pays(self.shape, len(values.merged().values))
        copies = extent(rows) * extent(cols) if values.shape == (1, 1) else 1
        return pays(self.shape, int(np.count_nonzero(values.to_host())) * copies)

    def assign(self, rows: Selection, cols: Selection, values: Storage) -> None:
        if at := _one_cell(rows, cols):
            self._set_cell(*at, values.cell(0, 0))
        elif not self._write_changes(rows, cols, values):
            from daphne_kernels.sparse.assign import with_region

            new = values.merged() if isinstance(values, Csr) else values.to_host()
            self._replace(with_region(self.merged(), rows, cols, new))

    def _write_changes(self, rows: Selection, cols: Selection, values: Storage) -> bool:
        """Writes only the cells that change, if they are few: a loop over rows copies nothing."""
        region = self._small_region(rows, cols)
        if not region or any(_repeats(selection) for selection in region):
            return False
        old = self._region(*region)
        new = np.broadcast_to(values.to_host(), old.shape)
        bits = f"u{old.itemsize}"  # -0 differs from 0, and NaN does not differ from itself
        changed = np.flatnonzero(old.view(bits) != new.view(bits))
        if not self._suits_edits(len(changed)):
            return False
        places = np.divmod(changed, old.shape[1])
        down, across = (
            (each.start + place if isinstance(each, slice) else each[place]).tolist()
            for each, place in zip(region, places, strict=True)
        )
        for row, col, cell in zip(down, across, new[places], strict=True):
            self._set_cell(row, col, cell)
        return True

    def _suits_edits(self, count: int) -> bool:
        """Whether keeping that many cells aside is quicker than copying all entries."""
        return count * _EDIT_COST <= self._copy_cost()

    def _set_cell(self, row: int, col: int, value: Any) -> None:
        self._edits.put(row, col, value)
        self._dense = None
        if self._edits.count > _MANY_EDITS and not self._suits_edits(self._edits.count):
            self._merge()  # an edit takes far more room than an entry

    def _merge(self) -> None:
        from daphne_kernels.sparse.assign import with_cells

        self._replace(with_cells(self._sparse, *self._edits.entries(self.type.dtype)))

    def _replace(self, sparse: "Sparse") -> None:
        self._merged, self._dense, self._edits = sparse, None, Edits()
        self._spent += self._copy_cost()

    def _copy_cost(self) -> int:
        return REGION_COST + ENTRY_COST * (len(self._sparse.values) + min(self.shape))

    def copy(self) -> "Csr":
        # Edits are copied with the matrix, which a loop may do at each step.
        sparse = self.merged() if self._edits.count > _FEW_EDITS else self._sparse
        if sparse.borrowed:
            sparse = sparse.with_values(sparse.values.copy(), sparse.signs)
        other = Csr(sparse, self.for_scipy)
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

    def dense_copy(self) -> Array:
        what = "a dense copy of a sparse {}x{} matrix of {}".format(*self.shape, self.type)
        memory.require(self.size * self.type.dtype.itemsize, what)
        return self.merged().dense()

    @staticmethod
    def compute(operation: Operation, parts: list[Any], spec: Spec, caller: Caller) -> Any:
        """If an operand is sparse or the result has few non-zeros. None leaves it to others."""
        (shape, value_type), backend = spec, caller.backend
        if nonzeros := operation.traits.nonzeros:
            if not shape or (backend and backend.takes_all) or not pays(shape, nonzeros(*parts)):
                return None
            from daphne_kernels.sparse.array import require_entries

            require_entries(shape, nonzeros(*parts))
            parts = on_host(parts, backend)
        elif shape and not all(shape):
            return np.empty(shape, value_type.dtype)
        elif value_type is STR or (shape and shape[0] * shape[1] >= 2**63):
            return None
        elif operation is extract and (region := parts[0]._read(*parts[1:])) is not None:
            return region
        return _by_sparse_kernel(operation, parts, spec, caller)


def _by_sparse_kernel(operation: Operation, parts: list[Any], spec: Spec, caller: Caller) -> Any:
    from daphne_kernels.sparse import array, kernel_for

    shape, value_type = spec
    if vectors := operation.traits.vectors:
        parts = parts.copy()
        parts[vectors] = [e if e is None else e.ravel() for e in on_host(parts[vectors], None)]
    arrays = (each.merged() if type(each) is Csr else each for each in parts)
    result = kernel_for(operation)(*on_host(arrays, caller.backend))
    if type(result) is Cannot:
        try:
            if shape and not caller.backend:  # which may have the room
                require_room(shape, value_type)
        except KernelError as error:
            raise DaphneError(error.code, str(error), hint=result.reason) from None
        return None
    caller.report("sparse")
    if not isinstance(result, array.Sparse):
        return result
    return held(result, value_type, any(type(each) is Csr and each.for_scipy for each in parts))


def _one_cell(rows: Selection, cols: Selection) -> tuple[int, int] | None:
    if isinstance(rows, slice) and isinstance(cols, slice) and extent(rows) == 1 == extent(cols):
        return rows.start, cols.start
    return None


def _repeats(selection: Selection) -> bool:
    return not isinstance(selection, slice) and len(np.unique(selection)) < len(selection)


def compacted(storage: Storage) -> Storage:
    """Dense numbers as sparse ones, if they are many and mostly zeros. Any other as it is."""
    if type(storage) is not Dense or storage.array.dtype.kind == "O":
        return storage
    cells = storage.array
    bits = cells.view(f"u{cells.itemsize}")  # -0 needs an entry too
    if cells.size < MIN_CELLS or not pays(storage.shape, int(np.count_nonzero(bits))):
        return storage
    from daphne_kernels.sparse.array import from_dense

    return Csr(from_dense(cells))


def held(sparse: "Sparse", value_type: ValueType, for_scipy: bool = False) -> Storage:
    """A storage for these cells, which is dense unless they are many and mostly zeros."""
    storage = Csr(sparse.astype(value_type.dtype), for_scipy)
    if storage.borrowed and sparse.lender is None:  # it could not follow the lender's changes
        storage = storage.copy()
    lines = sparse.shape if sparse.by_rows else sparse.shape[::-1]
    return storage if pays(lines, len(sparse.values)) else Dense(storage.dense_copy())
