"""Single operations that run as a formula of one step."""

from collections.abc import Callable
from typing import Any

from daphne_kernels import fusion
from daphne_kernels.fusion import Fault, Formula, Step, fuse
from daphne_kernels.registry import Answer, Array, Cannot
from daphne_kernels.simd import units


def _vector_function(name: str) -> Callable[[Array], Answer]:
    def answer(cells: Array) -> Answer:
        if cells.size < fusion.VECTOR_FUNCTION_CELLS or cells.ndim != 2:
            return Cannot(f"it takes a matrix of at least {fusion.VECTOR_FUNCTION_CELLS} cells")
        return run if units.host() else Cannot("no code is generated for this processor")

    def run(cells: Array) -> Any:
        steps = Step("operand", cells.dtype, (0,)), Step(name, cells.dtype, (0,))
        try:
            return fuse(Formula(steps, cells.shape), cells)
        except Fault:
            return Cannot("a cell is an error, which the reference names", hard_data=True)

    return answer


exp, ln, tanh = map(_vector_function, ("exp", "ln", "tanh"))
