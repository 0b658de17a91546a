"""The machine as plans see it: the sizes of its caches, and what things cost.

A cost is a multiple of the time that one vector multiply-add takes.
"""

import functools
from pathlib import Path
from typing import NamedTuple

from daphne_kernels.rounding import ceil_div

LINE_BYTES = 64
WAY_BYTES = 64 << 10  # lines a multiple of this apart compete for one set of the L2 cache
L3_SHARE_BYTES = 2 << 20  # what one core can expect of the cache that all of them share

FMA_LATENCY = 8  # also the number of independent sums that keep the vector unit busy
# A line from beyond the L2 cache costs less the further ahead the prefetcher can see it coming.
SCATTERED_MISS = 8  # among lines that lie far apart
RUN_MISS = 4  # in one of many short runs of lines
STREAM_MISS = 1.5  # in a single long run
# The wait at the start of a run; and the same where the code has prefetched the run.
MEMORY_LATENCY, PREFETCHED_LATENCY = 100, 40
TRANSPOSE = 6  # of one vector, with its load and its store
LOOP_START = 30  # of entering and leaving an innermost loop
BYTES_PER_FMA = 4  # what a core moves to or from memory in the time of a multiply-add

_CACHE_FOLDER = Path("/sys/devices/system/cpu/cpu0/cache")


class Caches(NamedTuple):
    """One core's data caches, in bytes. The defaults stand in where the system does not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10

    def l1_miss_rate(self, working_set: float) -> float:
        """For reads all over so many bytes, while other data streams through a part of it."""
        return max(0.0, 1 - 13 / 16 * self.l1 / working_set)

    def l2_miss_rate(self, working_set: float) -> float:
        """The same. Here the data that streams through takes half."""
        return max(0.0, 1 - self.l2 / 2 / working_set)

    def l2_scan_miss_rate(self, working_set: float) -> float:
        """For passes in a fixed order, in which each line evicts one that is needed soon."""
        return min(1.0, max(0.0, working_set / (self.l2 / 2) - 1))


@functools.cache
def caches() -> Caches:
    """Always those of the first core: where cores differ, every run must make the same plans."""
    try:
        texts = [(_CACHE_FOLDER / f"index{number}/size").read_text() for number in (0, 2)]
        sizes = [int(text.rstrip("K\n")) << 10 for text in texts]
    except (OSError, ValueError):
        return Caches()
    return Caches(*sizes) if all(sizes) else Caches()  # a virtual machine may report zeros


def odd_lines(cells: int, itemsize: int) -> int:
    """Cells in an odd number of lines: things so far apart spread over all the sets of a cache."""
    line = LINE_BYTES // itemsize
    return (ceil_div(cells, line) | 1) * line
