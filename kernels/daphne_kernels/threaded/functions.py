"""NumPy's costly functions on the thread pool. They are not fused, so that their bits stay."""

from typing import Literal

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.reference import elementwise
from daphne_kernels.registry import Array, Operation
from daphne_kernels.system import buffers, threads

_PIECE = 1 << 15  # cells; a thread wakes in a fraction of their time
_FEWEST_CELLS = 4 * _PIECE


def _declines(cells: Array) -> str | None:
    if cells.size < _FEWEST_CELLS or type(cells) is not np.ndarray or not cells.flags.forc:
        return f"it takes at least {_FEWEST_CELLS} cells without gaps"
    return "there is only one thread" if threads.count() == 1 else None


def _register(operation: Operation) -> None:
    function = operation.kernels[-1].run

    @operation.kernel("threads", _declines)
    def run(cells: Array) -> Array:
        order: Literal["C", "F"] = "C" if cells.flags.c_contiguous else "F"
        flat, result = cells.ravel(order), buffers.empty((cells.size,), cells.dtype)
        count = cells.size // _PIECE

        def compute(number: int) -> None:
            piece = slice(number * _PIECE, None if number == count - 1 else (number + 1) * _PIECE)
            result[piece] = function(flat[piece])

        try:
            threads.for_each(compute, range(count), count // 2)
        except KernelError:
            function(cells)  # so that the message names the first bad value
            raise
        return result.reshape(cells.shape, order=order)


for _each in (elementwise.exp, elementwise.ln, elementwise.tanh):
    _register(_each)
