"""Tells whether a cast between numeric types has changed a value."""

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.values.types import ValueType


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
