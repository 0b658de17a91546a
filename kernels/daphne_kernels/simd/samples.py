"""Quick facts about an operand's values, most of them from a fixed sample of its cells."""

import functools
import math

import numpy as np

from daphne_kernels.registry import Array

_SAMPLES = 512
_DENSITY_STEPS = 64
_FIRST_LOOK = 8  # cells, among which most operands show a fraction and a negative value


def density(cells: Array) -> float:
    """About what share of a matrix's cells are not zero."""
    found = int(np.count_nonzero(_sample(cells)))
    return math.ceil(found * _DENSITY_STEPS / _SAMPLES) / _DENSITY_STEPS


def may_be_whole(*operands: Array) -> bool:
    """False only if a cell of one of them is known to have a fraction."""
    if any(value % 1 > 0 for value in _first_cells(operands[0])):
        return False
    return not any((abs(np.modf(_sample(cells))[0]) > 0).any() for cells in operands)


def may_be_non_negative(*operands: Array) -> bool:
    """False only if a cell of one of them is known to be negative."""
    if any(value < 0 for value in _first_cells(operands[0])):
        return False
    return not any((_sample(cells) < 0).any() for cells in operands)


def are_non_negative(*operands: Array) -> bool:
    """It reads every cell, and passes over NaN."""
    return not any(np.fmin.reduce(cells, axis=None, initial=0) < 0 for cells in operands)


def all_finite(cells: Array) -> bool:
    """It reads every cell, but takes no memory, as `np.isfinite(cells)` would."""
    with np.errstate(invalid="ignore"):
        return math.isfinite(cells.min(initial=0)) and math.isfinite(cells.max(initial=0))


def _first_cells(cells: Array) -> list[float]:
    values: list[float] = cells[0, :_FIRST_LOOK].tolist()
    return values


def _sample(cells: Array) -> Array:
    return cells[_sample_places(*cells.shape)]


@functools.lru_cache(maxsize=128)
def _sample_places(rows: int, columns: int) -> tuple[Array, Array]:
    """Even steps through the rows. The golden ratio keeps the columns out of any pattern."""
    numbers = np.arange(_SAMPLES)
    fractions = numbers * (5**0.5 - 1) / 2 % 1
    return numbers * rows // _SAMPLES, (fractions * columns).astype(np.intp)
