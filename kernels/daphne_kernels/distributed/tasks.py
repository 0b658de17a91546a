"""What runs on a worker: all the steps for one block, through the host's own kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.reference import (  # noqa: F401 (a worker finds their operations by name)
    aggregate,
    convert,
    convolution,
    elementwise,
    linear_algebra,
    per_channel,
    pooling,
    reorganize,
    resampling,
    tensors,
)
from daphne_kernels.reference.features import (  # noqa: F401
    activations,
    attention,
    embedding,
    linear,
    normalization,
    probabilities,
)
from daphne_kernels.registry import OPERATIONS, Array, Operation
from daphne_kernels.system import buffers, threads


@dataclass(frozen=True)
class Remote:
    """An operation that travels by name, so that each worker chooses a kernel for its processor."""

    name: str
    hint: str | None = None

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.name]

    def __call__(self, *operands: object) -> Any:
        return self.operation(*operands, hint=self.hint)


class Slot(NamedTuple):
    """An input of the task if negative, counted from -1 down; else the result of that step."""

    number: int


Step = tuple[Callable[..., Any], list[Any]]


def run_steps(steps: Sequence[Step], *inputs: Any) -> Any:
    """The last step's result. Each other one is freed after its last use."""
    values = {Slot(-1 - number): _aligned(each) for number, each in enumerate(inputs)}
    last_use = {
        each: number
        for number, (_, arguments) in enumerate(steps)
        for each in arguments
        if isinstance(each, Slot)
    }
    outer_limit = threads.limit.set(1)  # Dask runs a task on each of its threads
    try:
        with np.errstate(all="ignore"):
            for number, (function, arguments) in enumerate(steps):
                values[Slot(number)] = function(
                    *(values[each] if isinstance(each, Slot) else each for each in arguments)
                )
                for slot in [each for each in values if last_use.get(each) == number]:
                    del values[slot]
        return values[Slot(len(steps) - 1)]
    finally:
        threads.limit.reset(outer_limit)
        buffers.release()  # Dask can neither count nor spill what the pool keeps


def _aligned(value: Any) -> Any:
    """An array from the network or the disk starts wherever its message had room."""
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.aligned else value


def as_claimed(block: Any, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    """A block may differ from what its Dask array claims, and generated code checks nothing."""
    cells = np.asarray(block, dtype)
    if cells.shape != shape:
        message = f"a block of a Dask array has the shape {cells.shape}, but its chunks say {shape}"
        raise KernelError("shape-mismatch", message)
    return cells


def joined(skipped: int, count: int, *blocks: Array) -> Array:
    """`count` rows of some adjacent blocks. They are a copy, which pins no block in memory."""
    pieces = []
    for block in blocks:
        pieces.append(block[skipped : skipped + count])
        skipped, count = 0, count - len(pieces[-1])
    return np.concatenate(pieces)
