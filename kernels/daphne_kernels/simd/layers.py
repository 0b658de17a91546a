"""What the generated layer kernels share: which operands they take, and the size of a task."""

from collections.abc import Sequence

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import FLOATS, Answer, Array, Cannot, Run, Slower
from daphne_kernels.simd import units

TASK_CELLS = 1 << 13  # few enough to stay in a core's cache, and to share out evenly
_FEWEST_CELLS = 1 << 16  # NumPy is done with fewer before generated code has started


def answer(run: Run, operands: Sequence[object], cells: int) -> Answer:
    """For a layer that reads so many cells."""
    first, *others = (each for each in operands if isinstance(each, np.ndarray))
    if first.dtype not in FLOATS or any(each.dtype != first.dtype for each in others):
        return Cannot("its operands must all be f32 or all f64")
    if not units.runnable():
        return Cannot("there is no code generator for this processor")
    return Slower("there are too few cells", run) if cells < _FEWEST_CELLS else run


def checked(operand: Array, shape: tuple[int, ...]) -> Array:
    """The operand as generated code takes it for granted: this shape, and no gaps."""
    if operand.shape != shape:
        raise KernelError(
            "shape-mismatch", f"an operand has the shape {operand.shape}, not {shape}"
        )
    return np.ascontiguousarray(operand)
