"""What the plans of the kernels that skip zeros share: the size and cost of their lists."""

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.units import AVX512, VectorUnit

OFFSET_BYTES = 4
# Plans are made for this density alone, so that nothing is compiled as it drifts in training.
PLANNED_DENSITY = 0.15


def list_regions(lists: int, longest: int, unit: VectorUnit, itemsize: int) -> tuple[int, int, int]:
    """The cells of scratch memory for the lists' values, their offsets and their ends."""
    entries = lists * longest + unit.vector_bytes // itemsize
    return entries, ceil_div(entries * OFFSET_BYTES, itemsize), (lists + 1) * 8 // itemsize


def listing_cost(unit: VectorUnit, itemsize: int) -> int:
    """Of one vector of cells, in multiply-adds. Only AVX-512 can compress a vector."""
    return 9 if unit.name == AVX512.name else 6 * unit.vector_bytes // itemsize
