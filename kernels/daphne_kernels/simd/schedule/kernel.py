"""A scheduler as a kernel of the catalog."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from daphne_kernels.registry import Answer, Cannot, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.operands import NO_GENERATOR
from daphne_kernels.simd.runtime.generated import LOADED_KERNELS
from daphne_kernels.simd.schedule.places import Buffer, Home

_ANYWHERE = Home("given")
_UNALIGNED = Cannot("an operand's cells are not aligned")


class Scheduled:
    """Decorates a scheduler. Replay calls `scheduler` itself; a single call runs a small program.

    A scheduler's `Slower` needs no `run`. Operands other than arrays must be hashable.
    """

    def __init__(self, scheduler: Callable[..., Any]) -> None:
        self.scheduler = scheduler

    def __call__(self, *operands: Any) -> Answer:
        if (unit := units.host()) is None:
            return NO_GENERATOR
        layouts = []
        for each in operands:
            if isinstance(each, np.ndarray):
                if not each.flags.aligned:
                    return _UNALIGNED
                each = Buffer(_ANYWHERE, each.shape, each.dtype, each.strides)
            layouts.append(each)
        answer: Answer = _answer(self.scheduler, unit, False, *layouts)
        return answer


class Direct(Scheduled):
    """A scheduler for replay, whose single calls are answered in another way."""

    def __init__(self, scheduler: Callable[..., Any], answer: Callable[..., Answer]) -> None:
        super().__init__(scheduler)
        self._answer = answer

    def __call__(self, *operands: Any) -> Answer:
        return self._answer(*operands)


@functools.lru_cache(maxsize=4 * LOADED_KERNELS, typed=True)
def _answer(scheduler: Any, unit: units.VectorUnit, is_forced: bool, *layouts: Hashable) -> Any:
    # Not at the top, since small calls that `Direct` answers should load little.
    from daphne_kernels.simd.schedule.builder import Schedule

    schedule = Schedule(is_forced)
    found = scheduler(schedule, *(schedule.given(e) if type(e) is Buffer else e for e in layouts))
    if type(found) is Cannot:
        return found
    if type(found) is Slower:
        return found._replace(run=lambda *given: _answer(scheduler, unit, True, *layouts)(*given))
    is_single = type(found) is Buffer
    positions = [at for at, each in enumerate(layouts) if type(each) is Buffer]
    # Answering changes nothing, so the code is compiled only when it is run.
    program = functools.cache(lambda: schedule.program(*([found] if is_single else found)))

    def run(*operands: Any) -> Any:
        results = program().run([operands[at] for at in positions])
        return results[0] if is_single else tuple(results)

    return run
