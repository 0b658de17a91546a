"""What the kernels that skip zeros share: measuring the share of zeros, and planning for lists."""

import functools
import math

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd.rounding import ceil_div
from daphne_kernels.simd.units import AVX512, VectorUnit

OFFSET_BYTES = 4
# Plans are made for this density alone, so that nothing is compiled as it drifts in training.
PLANNED_DENSITY = 0.15
_SAMPLES = 512
_DENSITY_STEPS = 64


def density(cells: Array) -> float:
    """About what share of a matrix's cells are not zero, from a fixed sample of them."""
    found = int(np.count_nonzero(cells[_sample_places(*cells.shape)]))
    return math.ceil(found * _DENSITY_STEPS / _SAMPLES) / _DENSITY_STEPS


@functools.lru_cache(maxsize=128)
def _sample_places(rows: int, columns: int) -> tuple[Array, Array]:
    """Even steps through the rows. The golden ratio keeps the columns out of any pattern."""
    numbers = np.arange(_SAMPLES)
    fractions = numbers * (5**0.5 - 1) / 2 % 1
    return numbers * rows // _SAMPLES, (fractions * columns).astype(np.intp)


def all_finite(cells: Array) -> bool:
    """It takes no memory, as `np.isfinite(cells)` would."""
    with np.errstate(invalid="ignore"):
        return math.isfinite(cells.min(initial=0)) and math.isfinite(cells.max(initial=0))


def list_regions(lists: int, longest: int, unit: VectorUnit, itemsize: int) -> tuple[int, int, int]:
    """The cells of scratch memory for the lists' values, their offsets and their ends."""
    entries = lists * longest + unit.vector_bytes // itemsize
    return entries, ceil_div(entries * OFFSET_BYTES, itemsize), (lists + 1) * 8 // itemsize


def listing_cost(unit: VectorUnit, itemsize: int) -> int:
    """Of one vector of cells, in multiply-adds. Only AVX-512 can compress a vector."""
    return 9 if unit == AVX512 else 6 * unit.vector_bytes // itemsize
