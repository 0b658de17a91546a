"""Single operations that run as a formula."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, fuse
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.simd.fused.kernel import scheduler
from daphne_kernels.simd.operands import once_repaid, refusal
from daphne_kernels.simd.schedule.kernel import Direct
from daphne_kernels.simd.schedule.places import Buffer

if TYPE_CHECKING:
    from daphne_kernels.simd.schedule.builder import Schedule

_REPAYING_CELLS = 1 << 26  # NumPy adds about this many in the time of one compilation
_ONLY_BETWEEN_LAUNCHES = Cannot("it runs only between the launches of a replayed function")
_FEWEST_FOR_ERF = 1 << 13  # SciPy's is so slow that generated code pays early


def _formula(name: str, *operands: Any) -> Formula:
    steps = [Step("operand", each.dtype, (at,)) for at, each in enumerate(operands)]
    rows, cols = np.broadcast_shapes(*(each.shape for each in operands))
    return Formula((*steps, Step(name, steps[0].dtype, tuple(range(len(steps))))), (rows, cols))


def _run(formula: Formula, *operands: Array) -> Any:
    if 0 in formula.shape:
        return Cannot("there are no cells", hard_data=True)
    try:
        return fuse(formula, *operands)
    except Fault:
        return Cannot("a value is out of range", hard_data=True)


def _aggregate(name: str, cells: Array, axis: int | None) -> Any:
    return _run(Formula((Step("operand", cells.dtype, (0,)),), cells.shape, name, axis), cells)


def _function(name: str, fewest_cells: int | None = None) -> Direct:
    def run(*operands: Array) -> Any:
        return _run(_formula(name, *operands), *operands)

    def answer(cells: Any, *scalars: Any) -> Answer:
        if len(cells.shape) != 2:
            return Cannot("it takes a matrix")
        is_large = cells.size >= (fewest_cells or fusion.VECTOR_FUNCTION_CELLS)
        return refusal(cells) or (run if is_large else Slower("there are too few cells", run))

    def scheduled(schedule: "Schedule", *operands: Any) -> Any:
        found = answer(*operands)
        if type(found) is Cannot or (type(found) is Slower and not schedule.is_forced):
            return found
        return scheduler(schedule, _formula(name, *operands), *operands)

    return Direct(scheduled, answer)


def _whole_numbers(schedule: "Schedule", cells: Buffer, count: int, what: str) -> Any:
    """A wrong number becomes NaN, whose cast is a fault. The launches after it then read 0."""
    if not (schedule.takes_small_work and count and cells.dtype.kind in "biuf"):
        return _ONLY_BETWEEN_LAUNCHES
    f64, int64 = np.dtype(np.float64), np.dtype(np.int64)
    operands: list[Any] = [cells, *np.array([count - 1, 0, np.nan]), np.int64(0)]
    steps = [Step("operand", each.dtype, (at,)) for at, each in enumerate(operands)]
    given, last, zero, nan, first = range(len(operands))

    def step(name: str, dtype: np.dtype[Any], *inputs: int) -> int:
        steps.append(Step(name, dtype, inputs))
        return len(steps) - 1

    number = step("convert", f64, given)
    nearest = step("clip", f64, step("floor", f64, number), zero, last)
    checked = step("select", f64, step("equal", f64, number, nearest), number, nan)
    step("maximum", int64, step("convert", int64, checked), first)
    return scheduler(schedule, Formula(tuple(steps), (cells.shape[0], cells.shape[1])), *operands)


whole_numbers = Direct(_whole_numbers, lambda *_: _ONLY_BETWEEN_LAUNCHES)
exp, ln, tanh, sigmoid, silu, silu_slope = map(
    _function, ("exp", "ln", "tanh", "sigmoid", "silu", "silu_slope")
)
gelu_tanh, gelu_tanh_slope, hardsigmoid, hardswish, leaky_relu, clip = map(
    _function, ("gelu_tanh", "gelu_tanh_slope", "hardsigmoid", "hardswish", "leaky_relu", "clip")
)
erf, gelu, gelu_slope = (_function(name, _FEWEST_FOR_ERF) for name in ("erf", "gelu", "gelu_slope"))
total, mean = (
    once_repaid(partial(_aggregate, name), _REPAYING_CELLS, by_column_too=True)
    for name in ("total", "mean")
)
