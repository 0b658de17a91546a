"""What the rules share."""

import math
from typing import Any

import numpy as np

from daphne_py.onnx.graph.tensor import Tensor


def is_call(x: Any, *ops: str) -> bool:
    return isinstance(x, Tensor) and x.op in ops


def either_way(x: Any, op: str) -> list[tuple[Any, ...]]:
    """The operands of a commutative operator in both orders. Nothing if it is another."""
    return [x.args, x.args[::-1]] if is_call(x, op) else []


def is_literal(x: Any, value: float | None = None) -> bool:
    return isinstance(x, np.generic) and (value is None or bool(x == value))


def is_close(value: float, exact: float, x: Tensor) -> bool:
    """Within the rounding of a few constants of that tensor's type."""
    return math.isclose(value, exact, rel_tol=4 * float(np.finfo(x.dtype).eps))
