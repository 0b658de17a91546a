"""Fetches the memory that comes next while a loop of multiply-adds is running."""

from collections.abc import Sequence

from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.codegen.builder import Pointer, Variable
from daphne_kernels.system.machine import LINE_BYTES

_WHOLE = 1 << 24  # progress is a fixed-point count of runs
_MOST_STEPS_PER_LINE = 32
_MOST_LINES_AT_ONCE = 4  # of one run


class Prefetcher:
    """Prefetches `runs` runs of `length` cells that start `distance` cells apart.

    They are spread evenly over `steps` executions of `advance`, because a burst of prefetches
    stalls a core just as the loads would have.
    """

    def __init__(self, start: Pointer, runs: int, length: int, distance: int, steps: int) -> None:
        self._start, self._length, self._distance = start, length, distance
        self._single = runs == 1
        self._rate = runs * _WHOLE // steps
        self._progress = Variable(start.code.integer(0))
        # A few lines are not worth instructions in the loop, and too many cannot be covered.
        lines = runs * length * start.code.itemsize / LINE_BYTES
        self._worthwhile = steps / _MOST_STEPS_PER_LINE < lines < 2 * steps

    def advance(self) -> None:
        if not self._worthwhile:
            return
        progress = self._progress.value
        if self._single:
            cell = progress * self._length // _WHOLE
        else:
            run, fraction = divmod(progress, _WHOLE)
            cell = run * self._distance + fraction * self._length // _WHOLE
        (self._start + cell).prefetch()
        self._progress.value = progress + self._rate


class InterleavedPrefetcher:
    """Like `Prefetcher`, but a step fetches a little of every run, with less arithmetic."""

    def __init__(self, start: Pointer, offsets: Sequence[int], length: int, steps: int) -> None:
        line = LINE_BYTES // start.code.itemsize
        lines = range(0, min(ceil_div(length, steps), _MOST_LINES_AT_ONCE * line), line)
        self._start, self._offsets = start, sorted({at + nth for at in offsets for nth in lines})
        self._rate = length * _WHOLE // steps
        self._progress = Variable(start.code.integer(0))

    def advance(self) -> None:
        reached = (self._start + self._progress.value // _WHOLE).pinned()
        for offset in self._offsets:
            (reached + offset).prefetch()
        self._progress.value += self._rate
