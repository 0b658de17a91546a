"""Cells that a backend holds: on a GPU, or split among Dask's workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Selection
from daphne_kernels.reference.reorganize import assign, extract
from daphne_kernels.registry import Array, Cannot, Operation
from daphne_py.diagnostics import DaphneError
from daphne_py.values.storage.base import (
    Caller,
    Shape,
    Spec,
    Storage,
    as_promised,
    require_room,
)
from daphne_py.values.storage.dense import ArrayStorage, Dense, Twin, on_host
from daphne_py.values.types import STR, ValueType


class Placed(ArrayStorage):
    __slots__ = ("backend", "borrowed")
    borrowed: bool

    def __init__(self, array: Array, backend: Backend, borrowed: bool = False) -> None:
        super().__init__(array)
        self.backend = backend
        self.borrowed = borrowed

    def to_host(self) -> Array:
        if (cells := self.current_twin()) is None:
            cells = self.backend.to_host(self.array)
            cells.flags.writeable = False
            self.twin = Twin(cells, self.backend, self.backend.epoch)
        return cells

    def to_vector(self) -> Array:
        if not self.backend.takes_all:
            return super().to_vector()
        vector: Array = self.backend.run(self.array.reshape, self.array.size)
        return vector

    def corners(self, rows: int, cols: int) -> Array:
        """On the host, up to that many rows and columns from each end. The whole may not fit."""
        ends = (
            np.r_[: min(most, count), max(count - most, most) : count]
            for most, count in zip((rows, cols), self.shape, strict=True)
        )
        try:
            if self.backend.takes_all or not self.array.size:
                return self.to_host()
            part: Array = self.backend.run(self.backend.operations[extract], self.array, *ends)
            return self.backend.to_host(part) if self.backend.holds(part) else part
        except KernelError as error:
            raise DaphneError(error.code, str(error)) from None

    def copy(self) -> "Placed":
        return Placed(self.backend.run(self.array.copy), self.backend)

    def assign(self, rows: Selection, cols: Selection, values: Storage) -> None:
        is_number = type(values) is Dense and values.shape == (1, 1)
        region = rows, cols, values.cell(0, 0) if is_number else values
        arrays = [_moved(each, self.backend) for each in region]
        self.backend.run(self.backend.operations[assign], self.array, *arrays)

    @staticmethod
    def compute(
        operation: Operation, parts: list[Any], specs: Sequence[Spec], caller: Caller, spare: Any
    ) -> Any:
        """With the caller's backend. None leaves it to the host, as for strings and scalars."""
        backend = caller.backend
        assert backend is not None
        arrays = [each.array if isinstance(each, ArrayStorage) else each for each in parts]
        has_matrix = specs[0][0] or any(isinstance(each, Storage) for each in parts)
        if not has_matrix or specs[0][1] is STR or any(map(_is_text, arrays)):
            return None
        if type(there := backend.answer(operation, arrays, caller.hint)) is Cannot:
            return None
        for shape, value_type in specs:
            if shape:
                require_room_in(backend, shape, value_type)
        arrays = [_moved(each, backend) for each in parts]
        if (vectors := operation.traits.vectors) and not backend.takes_all:
            arrays[vectors] = on_host(parts[vectors], backend)  # each task needs them whole
        out = spare.array if type(spare) is Placed else None
        found = backend.run(caller.launch, there, arrays, out)
        lenders = [_owner(each.array) for each in parts if type(each) is Placed and each.borrowed]

        def held(result: Any, spec: Spec) -> Any:
            array = backend.run(as_promised, result, spec)
            if not backend.holds(array):
                return array
            return Placed(array, backend, any(_owner(array) is each for each in lenders))

        return held(found, specs[0]) if len(specs) == 1 else tuple(map(held, found, specs))


def _owner(array: Array) -> object:
    return array if array.base is None else array.base


def _is_text(operand: object) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype.kind == "O"


def placed(storage: Storage, backend: Backend) -> Storage:
    """Numbers on the host, as a backend that takes all matrices holds them. Any other as it is."""
    if type(storage) is not Dense or _is_text(storage.array) or not backend.takes_all:
        return storage
    if (array := storage.current_twin()) is None:
        array = backend.from_host(storage.array)
        storage.twin = Twin(array, backend, backend.epoch)
    return Placed(array, backend)


def _moved(part: Any, backend: Backend) -> Any:
    """An operand as the backend's kernels take it. A single number needs no transfer."""
    if isinstance(part, Storage):
        part = placed(part, backend)
        return part.array if type(part) is Placed else part.to_host()
    if backend.takes_all and isinstance(part, np.ndarray):
        return backend.from_host(part) if part.ndim else part[()]
    return part


def require_room_in(backend: Backend, shape: Shape, value_type: ValueType) -> None:
    rows, cols = shape
    size = rows * cols * value_type.dtype.itemsize
    if not 0 < size < 2**63:
        require_room(shape, value_type)  # refuses a size that overflows, wherever it is for
    backend.require_room(rows * cols, size, f"a {rows}x{cols} matrix of {value_type}")
