"""Which single calls the generated product takes.

Small calls are frequent, so they are turned away before anything else is imported.
"""

import importlib
from collections.abc import Callable
from typing import Any

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot, Slower

_FEWEST_PRODUCTS = 1 << 23  # with fewer there is little to save
FEWEST_LAYER_PRODUCTS = 1 << 25  # BLAS does fewer in under a millisecond
_ROWS_FOR_READING = 16  # reading the weights takes as long as multiplying them by so many
_FEWEST_CELLS_FOR_VECTOR, _SHORTEST_SIDE = 1 << 19, 256  # of the matrix; below, BLAS is as quick
_FEWEST_PLANES = 16
_FEWEST_FILTERS_TO_GATHER = 128  # for a stride, which takes a copy of the windows
_OVERLAPPING = Cannot("it takes one group, no padding, and windows that do not overlap")


def on_demand(module: str, name: str, reason: str) -> tuple[Callable[..., Answer], Slower]:
    """A scheduler's answer, and the answer for a call that is too small for it."""

    def answer(*operands: Any) -> Answer:
        found: Answer = getattr(importlib.import_module(f"{__package__}.{module}"), name)(*operands)
        return found

    def hinted(*operands: Any) -> Any:
        found = answer(*operands)
        found = found.run if isinstance(found, Slower) else found
        return found(*operands) if callable(found) else found

    return answer, Slower(reason, hinted)


def _is_disjoint(axis: Axis) -> bool:
    return not axis.padding and axis.reach <= axis.stride


def _convolution(name: str) -> Callable[..., Answer]:
    scheduled, too_small = on_demand("pointwise", name, "there are too few products or planes")

    def answer(*operands: Any) -> Answer:
        geometry: ConvGeometry = operands[-1]
        if geometry.groups > 1 or not (
            _is_disjoint(geometry.height) and _is_disjoint(geometry.width)
        ):
            return _OVERLAPPING
        products = len(operands[0]) * geometry.output_cells * geometry.filter_cells
        is_strided = max(geometry.height.stride, geometry.width.stride) > 1
        has_enough = geometry.filter_cells >= _FEWEST_PLANES and geometry.filters >= (
            _FEWEST_FILTERS_TO_GATHER if is_strided else _FEWEST_PLANES
        )
        if products < _FEWEST_PRODUCTS or not has_enough:
            return too_small
        return scheduled(*operands)

    return answer


forward, backward_data, backward_filter = map(
    _convolution, ("forward", "backward_data", "backward_filter")
)

_linear, _SMALL_LINEAR = on_demand("layers", "linear", "compiling would take far longer")


def linear(inputs: Array, weights: Array, bias: Array | None, tokens: int) -> Answer:
    if max(len(inputs) * tokens, _ROWS_FOR_READING) * weights.size < FEWEST_LAYER_PRODUCTS:
        return _SMALL_LINEAR
    return _linear(inputs, weights, bias, tokens)


_with_vector, _SMALL_MATRIX = on_demand("layers", "with_vector", "the matrix is small or narrow")
_NO_VECTOR = Cannot("it takes one row on the left, or one column on the right")


def matmul(left: Array, right: Array) -> Answer:
    if len(left) != 1 and right.shape[1] != 1:
        return _NO_VECTOR
    matrix = right if len(left) == 1 else left
    if matrix.size < _FEWEST_CELLS_FOR_VECTOR or min(matrix.shape) < _SHORTEST_SIDE:
        return _SMALL_MATRIX
    return _with_vector(left, right)
