"""Finds the formula of a `traceable` operation, by running its reference on stand-ins."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from daphne_kernels.fusion import Formula, Step
from daphne_kernels.registry import Array, Run


class _Trace:
    def __init__(self, dtype: np.dtype[Any], operands: int) -> None:
        self.dtype, self.operands = dtype, operands
        self.steps: dict[Step, int] = {}
        self.constants: list[Any] = []  # the formula's further operands

    def added(self, name: str, *inputs: int) -> "_Traced":
        step = Step(name, self.dtype, inputs)
        return _Traced(self, self.steps.setdefault(step, len(self.steps)))

    def position(self, value: Any) -> int:
        if not isinstance(value, _Traced):
            self.constants.append(self.dtype.type(value))
            value = self.added("operand", self.operands + len(self.constants) - 1)
        position: int = value.position
        return position


class _Traced(NDArrayOperatorsMixin):
    """The result of a step. A ufunc of NumPy's adds the step of its name."""

    def __init__(self, trace: _Trace, position: int) -> None:
        self.trace, self.position = trace, position

    def step(self, name: str, *inputs: Any) -> "_Traced":
        """On the inputs, or else on this value alone."""
        return self.trace.added(name, *map(self.trace.position, inputs or [self]))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.step(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return self.step("select", *inputs) if function is np.where else NotImplemented


@functools.cache
def traced(reference: Run, dtype: np.dtype[Any], count: int) -> _Trace:
    trace = _Trace(dtype, count)
    reference(*(trace.added("operand", at) for at in range(count)))
    return trace


def formula_of(reference: Run, operands: Sequence[Array]) -> tuple[Formula, tuple[Any, ...]]:
    """With its own operands. Those given have one type, and at least one is a matrix."""
    trace = traced(reference, operands[0].dtype, len(operands))
    rows, cols = np.broadcast_shapes(*(each.shape for each in operands))
    return Formula(tuple(trace.steps), (rows, cols)), (*operands, *trace.constants)
