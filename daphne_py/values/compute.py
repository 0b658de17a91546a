"""Computes one operation now, with the kernels of the storage that its operands call for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.reference.summation import lies_by_column
from daphne_kernels.registry import Operation
from daphne_py.values.backup import note_write
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.storage.base import ANY_ROWS, Caller, Spec, Storage, as_promised
from daphne_py.values.storage.dense import Dense, on_host
from daphne_py.values.storage.placed import Placed, placed
from daphne_py.values.storage.sparse import Csr

# Below this, looking for a temporary to overwrite costs more than a new array.
SMALL_CELLS = 1 << 14


def compute(
    caller: Caller, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
) -> Any:
    """The result, or a tuple of them. An unshared matrix in a list of operands may be reused."""
    if operation is assign:
        operands = operands if type(operands) is list else list(operands)
        return _assigned(operands, caller.backend)
    traits, backend = operation.traits, caller.backend
    spare = _spare(operands, *specs[0]) if traits.takes_out and type(operands) is list else None
    parts, is_plain = [], not (backend or traits.nonzeros)
    for part in operands:
        if type(part) is Matrix:
            part = part.storage
            if type(part) is Dense and not backend:
                part = part.array
            else:
                is_plain = False
        parts.append(part)
    found = None
    # Kernels that are registered from Python take NumPy's arrays, and so does a hinted one.
    if not is_plain and operation not in caller.registered:
        if (traits.nonzeros or Csr in map(type, parts)) and not caller.hint and len(specs) == 1:
            found = Csr.compute(operation, parts, specs[0], caller)
        if found is None and backend:
            found = Placed.compute(operation, parts, specs, caller, spare)
    if found is None:
        arrays = parts if is_plain else on_host(parts, backend)
        found = Dense.compute(operation, arrays, specs, caller, spare)
    if len(specs) > 1:
        return tuple(_value(found[at], spec) for at, spec in enumerate(specs))
    shape, value_type = specs[0]
    if type(found) is np.ndarray and found.shape == shape and found.dtype is value_type.dtype:
        return Matrix(found, value_type, shape)
    return _value(found, specs[0])


def _value(result: Any, spec: Spec) -> Any:
    if not isinstance(result, Storage):
        result = as_promised(result, spec)
    shape, value_type = spec
    return Matrix(result, value_type, None if shape[0] == ANY_ROWS else shape) if shape else result


def _spare(pair: list[Any], shape: tuple[int, int] | None, value_type: object) -> Storage | None:
    """The storage of an operand that nothing else can see, and that is laid out as the result."""
    if not shape or shape[0] * shape[1] < SMALL_CELLS:
        return None
    for side in (0, 1):
        if pair[side].shape == shape and pair[side].type is value_type and is_unshared(pair, side):
            mine: Storage = pair[side].storage
            other = pair[1 - side].storage if pair[1 - side].shape == shape else None
            # A result lies by column only if all its whole operands do, whether it is fused or not.
            # The order of a later sum, and so its last bits, follow from that.
            if type(mine) is Dense and type(other) is Dense and lies_by_column(mine.array):
                return mine if lies_by_column(other.array) else None
            return mine
    return None


def _assigned(operands: list[Any], backend: Backend | None) -> Matrix:
    """The target, with the region written: in place, unless something else can see it."""
    rows, cols, values = operands[1], operands[2], operands[3].storage
    if operands[0].is_sparse and not operands[0].storage.stays_sparse(rows, cols, values):
        operands[0] = operands[0].densified()
    # Once any part has been to the backend, the target goes there too.
    if backend and any(_has_crossed(each, backend) for each in operands):
        operands[0] = moved_to(backend, operands[0])
    if type(operands[0].storage) is not Placed:
        rows, cols = on_host((rows, cols), backend)
    if not (is_unshared(operands, 0) or note_write(operands, 0, rows, cols)):
        operands[0] = operands[0].copy()
    target: Matrix = operands[0]
    target.storage.assign(rows, cols, values)
    return target


def _has_crossed(operand: Any, backend: Backend) -> bool:
    if type(operand) is not Matrix:
        return backend.holds(operand)
    storage = operand.storage
    return type(storage) is Placed or (type(storage) is Dense and storage.twin is not None)


def moved_to(backend: Backend, value: Any) -> Any:
    """A matrix of numbers as a backend that takes all of them holds it. Anything else as it is."""
    if type(value) is not Matrix or (storage := placed(value.storage, backend)) is value.storage:
        return value
    return Matrix(storage, value.type, value.shape)
