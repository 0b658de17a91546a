"""NumPy's costly functions on the thread pool. They are not fused, so that their bits stay."""

from collections.abc import Callable
from typing import Literal

from daphne_kernels.errors import KernelError
from daphne_kernels.reference import elementwise
from daphne_kernels.registry import Answer, Array, Operation, Slower
from daphne_kernels.system import buffers, threads

_PIECE = 1 << 15  # cells; a thread wakes in a fraction of their time
_FEWEST_CELLS = 4 * _PIECE


def _in_pieces(operation: Operation) -> Callable[[Array], Answer]:
    function = operation.reference

    def answer(cells: Array) -> Answer:
        if cells.size < _FEWEST_CELLS or not cells.flags.forc or threads.count() == 1:
            return Slower("few cells, cells with gaps or a single thread gain nothing", run)
        return run

    def run(cells: Array) -> Array:
        order: Literal["C", "F"] = "C" if cells.flags.c_contiguous else "F"
        flat, result = cells.ravel(order), buffers.empty((cells.size,), cells.dtype)
        count = max(1, cells.size // _PIECE)

        def compute(number: int) -> None:
            piece = slice(number * _PIECE, None if number == count - 1 else (number + 1) * _PIECE)
            result[piece] = function(flat[piece])

        try:
            threads.for_each(compute, range(count), count // 2)
        except KernelError:
            function(cells)  # so that the message names the first bad value
            raise
        return result.reshape(cells.shape, order=order)

    return answer


exp, ln, tanh = map(_in_pieces, (elementwise.exp, elementwise.ln, elementwise.tanh))
