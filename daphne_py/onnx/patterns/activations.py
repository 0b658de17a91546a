"""GELU, SiLU and hardswish, however their products and sums are grouped."""

import math
from collections import defaultdict
from typing import Any, TypeAlias

from daphne_py.onnx.graph.tensor import Tensor
from daphne_py.onnx.patterns.matching import is_call, is_close, is_literal

# The coefficient for each pair of exponents: that of an input x, and that of a gate g.
Polynomial: TypeAlias = dict[tuple[int, int], float]

_X: Polynomial = {(1, 0): 1}
_GATED: Polynomial = {(1, 1): 1}
_HALF_GATED: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_CUBIC: Polynomial = {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)}
# For each gate: its further arguments, its first one, the whole, and the builtin with its options.
_FORMS: dict[str, tuple[tuple[int, ...], Polynomial, Polynomial, str, dict[str, str]]] = {
    "erf": ((), {(1, 0): math.sqrt(0.5)}, _HALF_GATED, "gelu", {}),
    "tanh": ((), _CUBIC, _HALF_GATED, "gelu", {"approximate": "tanh"}),
    "sigmoid": ((), _X, _GATED, "silu", {}),
    "hardsigmoid": ((), _X, _GATED, "hardswish", {}),
    "clip": ((0, 6), {(1, 0): 1, (0, 0): 3}, {(1, 1): 1 / 6}, "hardswish", {}),
}
_ARITHMETIC = "+", "*", "/", "^"


def gated(result: Tensor) -> Tensor | None:
    near = _operands(result, 3) if result.op in ("*", "/") else []
    for gate in near:
        if gate.op in _FORMS and not gate.options:
            bounds, inner, whole, op, options = _FORMS[gate.op]
            for x in near if gate.args[1:] == bounds else ():
                if _equals(result, whole, x, gate) and _equals(gate.args[0], inner, x, gate):
                    return x.like(op, **options)
    return None


def _operands(x: Tensor, depth: int) -> list[Tensor]:
    if not depth or x.op not in _ARITHMETIC:
        return []
    own = [each for each in x.args if isinstance(each, Tensor)]
    return own + [deeper for each in own for deeper in _operands(each, depth - 1)]


def _equals(value: Tensor, wanted: Polynomial, x: Tensor, gate: Tensor) -> bool:
    found = _polynomial(value, x, gate, 6)
    return found.keys() == wanted.keys() and all(is_close(found[k], wanted[k], x) for k in found)


def _polynomial(value: Any, x: Tensor, gate: Tensor, depth: int) -> Polynomial:
    """Empty if it is none."""
    if value is x or value is gate:
        return {(int(value is x), int(value is gate)): 1}
    if is_literal(value):
        return {(0, 0): float(value)}
    if not (depth and is_call(value, *_ARITHMETIC)):
        return {}
    left, right = (_polynomial(each, x, gate, depth - 1) for each in value.args)
    if not (left and right):
        return {}
    if value.op == "+":
        return {key: left.get(key, 0) + right.get(key, 0) for key in left | right}
    if value.op == "*":
        terms: Polynomial = defaultdict(float)
        for (a, b), one in left.items():
            for (c, d), other in right.items():
                terms[a + c, b + d] += one * other
        return terms
    if not (is_literal(by := value.args[1]) and by):
        return {}
    if value.op == "/":
        return {key: each / float(by) for key, each in left.items()}
    return {(int(by), 0): 1} if left == _X and by in (2, 3) else {}
