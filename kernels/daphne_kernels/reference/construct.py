"""Matrices made from a few numbers."""

import numpy as np

from daphne_kernels.registry import Array, operation

_OVERSHOOT = 1e-13


@operation
def fill(value: Array, rows: int, cols: int) -> Array:
    return np.full((rows, cols), value, value.dtype)


@operation
def sequence(start: Array, stop: Array, step: Array, count: int) -> Array:
    """`count` values by repeated addition, less the last if it is a float that passed `stop`."""
    values = np.full(count, step, step.dtype)
    values[:1] = start
    if values.dtype == np.float32 and step == np.trunc(step):
        # In f32, repeated addition would stall at 2^24.
        values = np.cumsum(values, dtype=np.float64).astype(np.float32)
    else:
        np.cumsum(values, dtype=values.dtype, out=values)
    if count and values.dtype.kind == "f" and (values[-1] - stop) * np.sign(step) > _OVERSHOOT:
        values = values[:-1]
    return values.reshape(-1, 1)
