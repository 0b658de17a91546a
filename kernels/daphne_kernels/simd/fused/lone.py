"""Single operations that run as a formula of one step."""

from functools import partial
from typing import Any

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, fuse
from daphne_kernels.registry import Answer, Array, Cannot, Run, Slower
from daphne_kernels.simd.operands import once_repaid, refusal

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


def _function(run: Run, cells: Array) -> Answer:
    if cells.ndim != 2:
        return Cannot("it takes a matrix")
    is_large = cells.size >= fusion.VECTOR_FUNCTION_CELLS
    return refusal(cells) or (run if is_large else Slower("there are too few cells", run))


exp, ln, tanh = (partial(_function, partial(_run, name)) for name in ("exp", "ln", "tanh"))
total, mean = (
    once_repaid(partial(_run, name), _REPAYING_CELLS, by_column_too=True)
    for name in ("total", "mean")
)
