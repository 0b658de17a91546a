"""Single operations that run as a formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, fuse
from daphne_kernels.reference.features import activations
from daphne_kernels.registry import Answer, Array, Cannot, Operation, Run, Slower
from daphne_kernels.simd.operands import once_repaid, refusal
from daphne_kernels.tracing import formula_of

_REPAYING_CELLS = 1 << 26  # NumPy adds about this many in the time of one compilation
_FEWEST_FOR_ERF = 1 << 13  # SciPy's is so slow that generated code pays early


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


def _function(run: Run, cells: Array, fewest_cells: int | None = None) -> Answer:
    if cells.ndim != 2:
        return Cannot("it takes a matrix")
    is_large = cells.size >= (fewest_cells or fusion.VECTOR_FUNCTION_CELLS)
    return refusal(cells) or (run if is_large else Slower("there are too few cells", run))


def _traced(operation: Operation, fewest_cells: int) -> Callable[..., Answer]:
    def run(*operands: Array) -> Any:
        if not operands[0].size:
            return Cannot("there are no cells", hard_data=True)
        formula, arrays = formula_of(operation.reference, operands)
        return fuse(formula, *arrays)

    return lambda cells, *scalars: _function(run, cells, fewest_cells)


sigmoid, silu, silu_slope, gelu_tanh, gelu_tanh_slope, hardsigmoid, hardswish, leaky_relu, clip = (
    _traced(each, fusion.VECTOR_FUNCTION_CELLS)
    for each in (
        *(activations.sigmoid, activations.silu, activations.silu_slope),
        *(activations.gelu_tanh, activations.gelu_tanh_slope),
        *(activations.hardsigmoid, activations.hardswish, activations.leaky_relu, activations.clip),
    )
)
erf, gelu, gelu_slope = (
    _traced(each, _FEWEST_FOR_ERF)
    for each in (activations.erf, activations.gelu, activations.gelu_slope)
)
exp, ln, tanh = (partial(_function, partial(_run, name)) for name in ("exp", "ln", "tanh"))
total, mean = (
    once_repaid(partial(_run, name), _REPAYING_CELLS, by_column_too=True)
    for name in ("total", "mean")
)
