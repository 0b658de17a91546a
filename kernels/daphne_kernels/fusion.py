"""A tree of cell-wise operations, and perhaps an aggregate of it, as one operation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import power
from daphne_kernels.reference.features.activations import relu
from daphne_kernels.reference.summation import accumulator
from daphne_kernels.registry import Array, Operation

# On this many cells, `vector_math` is our code even alone, so fusing changes none of its bits.
VECTOR_FUNCTION_CELLS = 1 << 17


class Step(NamedTuple):
    """An operation of `lowering` on the results of earlier steps, or "operand" and its position."""

    name: str
    dtype: np.dtype[Any]
    inputs: tuple[int, ...]


class Formula(NamedTuple):
    steps: tuple[Step, ...]
    shape: tuple[int, int]  # that every operand broadcasts to
    aggregate: str | None = None  # of the last step's cells
    axis: int | None = None  # NumPy's

    @property
    def accumulator(self) -> np.dtype[Any]:
        """The type that the aggregate is computed in, as in the reference."""
        dtype = self.steps[-1].dtype
        if self.aggregate == "mean":
            return np.dtype(np.float64)
        return accumulator(dtype) if self.aggregate == "total" else dtype

    def finished(self, result: Array) -> Array:
        """A loop leaves the sums of a mean. The reference knows what to do if they overflowed."""
        if self.aggregate == "mean":
            if self.steps[-1].dtype == np.float64 and not np.isfinite(result).all():
                raise Fault
            result /= np.float64(self.shape[0] * self.shape[1] // result.size)
        return result


class Fault(Exception):
    """One of the operations, done on its own, would raise an error or take more care."""


def as_step(
    operation: Operation, operands: Sequence[Any], dtype: np.dtype[Any]
) -> tuple[str, Sequence[Any]] | None:
    """The name and the inputs of the step that gives the operation's very bits, if there is one."""
    if operation is power and operands[1].shape == () and operands[1] == 2:
        return "square", operands[:1]
    if operation is relu:
        return "maximum", (dtype.type(0), *operands)
    if not (operation.traits.cellwise and operation.traits.fusable):
        return None
    return operation.name, operands[:1] if operation is convert else operands


def _unfused(formula: Formula, *operands: Array) -> Array:
    """Without generated code, the caller does the operations one by one."""
    raise Fault


fuse = Operation("fuse", _unfused)
