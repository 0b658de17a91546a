"""What the generated layer kernels share: checking operands, loading code and running it."""

from collections.abc import Callable, Sequence

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import FLOATS, Array
from daphne_kernels.simd import units
from daphne_kernels.simd.runtime import jit, tasks

TASK_CELLS = 1 << 13  # few enough to stay in a core's cache, and to share out evenly
_BYTES_PER_WORK = 4  # a core moves about this many in the time of a vector multiply-add


def unit() -> units.VectorUnit:
    found = units.host()
    if found is None:
        raise KernelError("kernel-hint", "there is no code generator for this processor")
    return found


def checked(operand: Array, shape: tuple[int, ...], like: Array) -> Array:
    """The operand as generated code takes it for granted: this shape, one type, no gaps."""
    if operand.shape != shape:
        raise KernelError(
            "shape-mismatch", f"an operand has the shape {operand.shape}, not {shape}"
        )
    if operand.dtype != like.dtype or like.dtype not in FLOATS:
        message = f"operands must all be f32 or all f64, not {like.dtype} and {operand.dtype}"
        raise KernelError("bad-argument", message)
    return np.ascontiguousarray(operand)


def load(
    plan: object, generate: Callable[[], str], arguments: int, unit: units.VectorUnit
) -> jit.Compiled:
    return jit.load(f"layer {plan}", generate, len(tasks.Control._fields) + arguments, unit)


def run(function: jit.Compiled, arguments: Sequence[Array | int], count: int, moved: int) -> None:
    """Do `count` tasks, which together read and write `moved` bytes."""
    if count:
        work = max(moved / _BYTES_PER_WORK, 1)
        tasks.run(function, arguments, tasks=count, work=work, scratch_bytes=0)
