"""Casts that keep every value, and the test of whether one has."""

from collections.abc import Sequence

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F64, SI64, STR, UI64, ValueType, promote


def exact_type(columns: Sequence[Matrix]) -> ValueType | None:
    """The columns' promoted type, or a wider one if that would round or wrap a cell."""
    promoted = promote(*(column.type for column in columns))
    if promoted is STR:
        return STR  # for `exactly_as`
    for common in (promoted, F64, SI64, UI64) if promoted.is_float else (promoted, SI64, F64):
        others = (column for column in columns if column.type is not common)
        if not any(cast_with_changes(column.to_host(), common)[1].any() for column in others):
            return common
    return None


def exactly_as(column: Matrix, common: ValueType) -> Matrix:
    """In its `exact_type`. As a string, a float has the digits that it takes to read it back."""
    result = column.on_host(common)
    if common is STR and column.type.is_float:
        rounded = result.to_host().astype(column.type.dtype) != column.to_host()
        result.to_host()[rounded] = [str(cell) for cell in column.to_host()[rounded]]
    return result


def cast_with_changes(old: Array, value_type: ValueType) -> tuple[Array, Array]:
    """The cells in another type, and which of them were rounded, wrapped or cut."""
    with np.errstate(all="ignore"):
        new = old.astype(value_type.dtype)
        changed = (new.astype(old.dtype) != old) | ((new < 0) != (old < 0))
        floats, whole = (new, old) if value_type.is_float else (old, new)
        if whole.dtype.kind == "f":
            changed &= ~np.isnan(old)
        elif floats.dtype.kind == "f" and whole.dtype.kind in "iu":
            # A cast that saturates takes the largest integer to the next power of two and back.
            changed |= floats >= float(np.iinfo(whole.dtype).max + 1)
    return new, changed
