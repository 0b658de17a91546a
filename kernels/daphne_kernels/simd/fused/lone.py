"""Single operations that run as a formula of one step."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, fuse
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.simd import layers

_REPAYING_CELLS = 1 << 26  # NumPy adds about this many in the time of one compilation


def _run(name: str, cells: Array, *axis: int | None) -> Any:
    """A function of each cell or, with an axis, an aggregate."""
    if not cells.size:
        return Cannot("there are no cells", hard_data=True)
    operand = Step("operand", cells.dtype, (0,))
    steps = (operand,) if axis else (operand, Step(name, cells.dtype, (0,)))
    try:
        return fuse(Formula(steps, cells.shape, name if axis else None, *axis), cells)
    except Fault:
        return Cannot("a value is out of range", hard_data=True)


def _function(name: str) -> Callable[[Array], Answer]:
    run = partial(_run, name)

    def answer(cells: Array) -> Answer:
        if cells.ndim != 2:
            return Cannot("it takes a matrix")
        if isinstance(found := layers.answer(run, [cells], cells.size), Cannot):
            return found
        return run if cells.size >= fusion.VECTOR_FUNCTION_CELLS else Slower("too few cells", run)

    return answer


def _sum(name: str) -> Callable[[Array, int | None], Answer]:
    run = partial(_run, name)

    def answer(cells: Array, axis: int | None) -> Answer:
        if (found := layers.answer(run, [cells], cells.size)) is not run:
            return found
        if not cells.flags.forc:
            return Slower("the cells have gaps", run)
        return Slower("it has to be compiled", run, repays=cells.size / _REPAYING_CELLS)

    return answer


exp, ln, tanh = map(_function, ("exp", "ln", "tanh"))
total, mean = map(_sum, ("total", "mean"))
