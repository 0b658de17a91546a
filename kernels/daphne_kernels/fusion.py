"""A tree of cell-wise operations, and perhaps an aggregate of it, as one operation."""

from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.reference.summation import accumulator
from daphne_kernels.registry import Array, Operation
from daphne_kernels.simd.codegen.lowering import LIBRARY_OPERATIONS, OPERATIONS

# On this many cells, these run as our vector code even alone, so fusing changes none of their bits.
VECTOR_FUNCTIONS, VECTOR_FUNCTION_CELLS = frozenset(("exp", "ln", "tanh")), 1 << 17
# The last bits of NumPy's other functions depend on its version, so only NumPy can give them.
FUSABLE = (OPERATIONS - LIBRARY_OPERATIONS) | VECTOR_FUNCTIONS
AGGREGATES = ("total", "mean", "smallest", "largest")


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


def _generated(formula: Formula, *operands: Array) -> Array:
    from daphne_kernels.simd.fused import kernel as fused

    return fused.run(formula, operands)


fuse = Operation("fuse", _generated, reference_name="fused")
