"""Linear systems, refused if they are singular up to rounding in whatever units."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array

_PROBES = 16
_BALANCING_PASSES = 16
_DOUBTFUL = 1e10  # from this condition number on, another scaling may save digits
_CLEAR_GAIN = 1e3
# The rounding that a computed matrix carries, in units of its type's epsilon.
_ROUNDING = {np.dtype(np.float32): 4, np.dtype(np.float64): 8}


def solution(system: Array, right_side: Array, library: Any = np) -> Array:
    """In f64. `library` is the operands' own, NumPy or CuPy.

    A system that is well conditioned under any one scaling of its rows and columns is regular.
    """
    if not system.size:
        return right_side
    # The second is the rounding of the elimination itself.
    tolerance = max(
        _ROUNDING[system.dtype] * float(np.finfo(system.dtype).eps),
        2 * math.sqrt(len(system)) * float(np.finfo(np.float64).eps),
    )
    system, right_side = (each.astype(np.float64, copy=False) for each in (system, right_side))
    probes = _probes(len(system), library)
    best, least = _solved(system, right_side, probes)
    if best is not None and least < min(_DOUBTFUL, 1 / tolerance):
        return best
    if not np.isfinite(system).all():  # it has no condition, and LAPACK may take NaN for 0
        return right_side * math.nan if best is None else best
    if not least * tolerance < 1:
        best, least = None, math.inf
    for rows, cols in _equilibrations(system):
        scaled = np.ldexp(system, -(rows + cols))
        found, condition = _solved(scaled, np.ldexp(right_side, -rows), probes)
        if found is not None and condition * tolerance < 1 and condition * _CLEAR_GAIN < least:
            best, least = np.ldexp(found, -cols.T), condition
            if least < _DOUBTFUL:
                break
    if best is not None:
        return best
    raise KernelError(
        "domain", "the matrix is singular: up to rounding, a column is a combination of the others"
    )


def _probes(size: int, library: Any) -> Any:
    """Right sides whose solutions have about the Frobenius norm of the inverse."""
    if size <= _PROBES:
        return library.eye(size)
    # As good as random here, and the same on every run.
    noise = np.sin(np.square(library.arange(size * _PROBES, dtype=np.float64)))
    return noise.reshape(size, _PROBES) * math.sqrt(2 / _PROBES)


def _solved(system: Array, right_side: Array, probes: Array) -> tuple[Array | None, float]:
    """The solution and an estimate of the condition number, from one factorization."""
    try:
        both = np.linalg.solve(system, np.concatenate((right_side, probes), 1))
    except np.linalg.LinAlgError:
        return None, math.inf
    width = right_side.shape[1]
    norms = float(np.linalg.norm(system)) * float(np.linalg.norm(both[:, width:]))
    return both[:, :width].copy(), norms / math.sqrt(len(system))


def _equilibrations(system: Array) -> Iterator[tuple[Array, Array]]:
    """Powers of two to divide the rows and the columns by, so that each one's peak is near 1."""
    sizes = np.abs(system)

    def peaks(others: Array | int, axis: int) -> Array:
        exponents: Array = np.frexp(np.ldexp(sizes, -others).max(axis, keepdims=True))[1]
        return exponents

    cols = peaks(0, 0)  # for columns in different units
    yield peaks(cols, 1), cols
    rows = peaks(0, 1)  # for rows in different units
    yield rows, peaks(rows, 0)
    # For both at once: the geometric mean of each line's non-zeros is brought to 1.
    present, logarithms = sizes != 0, np.frexp(sizes)[1]

    def means(others: Array, axis: int) -> Array:
        sums = ((logarithms - others) * present).sum(axis, keepdims=True)
        result: Array = sums / np.maximum(present.sum(axis, keepdims=True), 1)
        return result

    for _ in range(_BALANCING_PASSES):
        cols = means(means(cols, 1), 0)
    rows = peaks(cols.astype(np.int32), 1)
    yield rows, peaks(rows, 0)
