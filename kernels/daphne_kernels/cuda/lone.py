"""Single operations that run as a formula of one step, where CuPy's kernel would do worse.

CuPy flushes f32 subnormals, so a statement would change its result once it is fused. And it gives
the column aggregates of a tall matrix to only a block or two.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.cuda import fused
from daphne_kernels.cuda.launch import DeviceArray, Launcher
from daphne_kernels.fusion import AGGREGATES, FUSABLE, VECTOR_FUNCTIONS, Fault, Formula, Step
from daphne_kernels.registry import Answer, Cannot, Kernel, Operation

# An operation and its operands, as a formula and the formula's. None leaves it to CuPy.
_Translation = tuple[Formula, tuple[DeviceArray, ...]] | None


def with_own_kernel(gpu: Launcher, operation: Operation) -> Operation:
    """With our kernel ahead of CuPy's, if the operation is one that formulas have."""
    name = operation.name
    translate: Callable[..., _Translation]
    if name in AGGREGATES:
        translate = partial(_aggregate, name)
    elif name in FUSABLE - {"identity"}:
        translate = partial(_cellwise, name)
    elif name in _OTHERS:
        translate = _OTHERS[name]
    else:
        return operation

    def answer(*operands: Any) -> Answer:
        if (translation := translate(*operands)) is None:
            return Cannot("CuPy's kernel serves these operands")
        return lambda *_: _run(gpu, *translation)

    return operation.with_kernel(Kernel("cuda", answer))


def _run(gpu: Launcher, formula: Formula, arrays: tuple[DeviceArray, ...]) -> DeviceArray:
    try:
        return fused.run(gpu, formula, *arrays)
    except Fault:
        return Cannot("a cell is an error, which CuPy's kernel names", hard_data=True)


def _aggregate(name: str, cells: DeviceArray, axis: int | None) -> _Translation:
    rounds = cells.dtype.kind == "f" or name == "mean"  # so the order must be a fused one's
    if not cells.size or not (axis == 0 or rounds):
        return None
    return Formula((Step("operand", cells.dtype, (0,)),), cells.shape, name, axis), (cells,)


def _cellwise(
    name: str, *operands: DeviceArray, result: np.dtype[Any] | None = None
) -> _Translation:
    result = operands[-1].dtype if result is None else result
    if np.float32 not in (result, operands[0].dtype) and name not in VECTOR_FUNCTIONS:
        return None
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    if len(shape) != 2 or 0 in shape:
        return None
    steps = [Step("operand", each.dtype, (at,)) for at, each in enumerate(operands)]
    steps.append(Step(name, result, tuple(range(len(operands)))))
    return Formula(tuple(steps), (shape[0], shape[1])), operands


def _convert(cells: DeviceArray, dtype: np.dtype[Any]) -> _Translation:
    return None if dtype == cells.dtype else _cellwise("convert", cells, result=dtype)


def _power(base: DeviceArray, exponent: DeviceArray) -> _Translation:
    return _cellwise("square", base) if not exponent.ndim and exponent == 2 else None


_OTHERS: dict[str, Callable[..., _Translation]] = {
    "convert": _convert,
    "power": _power,
    "relu": lambda cells: _cellwise("maximum", cells.dtype.type(0), cells),
}
