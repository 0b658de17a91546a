"""Places temporaries in one block of memory, where those that never live at once may overlap."""

from collections.abc import Mapping

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.schedule.places import Home
from daphne_kernels.system.machine import LINE_BYTES


def offsets(lifetimes: Mapping[Home, tuple[int, int]]) -> tuple[dict[Home, int], int]:
    """Each one's offset, and the size of the block. A lifetime is a first and a last step.

    Each takes the lowest gap that it fits, which tends to be memory that is still in the cache.
    """
    found: dict[Home, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end and last step, by start
    total = 0
    for home, (first, last) in sorted(lifetimes.items(), key=lambda each: each[1]):
        alive = [each for each in alive if each[2] >= first]
        # An odd number of lines keeps a kernel's input and result out of the same cache sets.
        size, start = (ceil_div(home.size, LINE_BYTES) | 1) * LINE_BYTES, 0
        for taken, end, _ in alive:
            if start + size <= taken:
                break
            start = end
        found[home], total = start, max(total, start + size)
        alive = sorted([*alive, (start, start + size, last)])
    return found, total
