"""si64 and f64 arithmetic on Python's own numbers, with the results that the kernels give."""

import math

from daphne_py.diagnostics import DaphneError

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


def _wrap(value: int) -> int:
    return (value - _LOWEST) % 2**64 + _LOWEST


def add_integers(left: int, right: int) -> int:
    result = left + right
    return result if _LOWEST <= result <= _HIGHEST else _wrap(result)


def subtract_integers(left: int, right: int) -> int:
    result = left - right
    return result if _LOWEST <= result <= _HIGHEST else _wrap(result)


def multiply_integers(left: int, right: int) -> int:
    result = left * right
    return result if _LOWEST <= result <= _HIGHEST else _wrap(result)


def modulo_integers(left: int, right: int) -> int:
    if not right:
        raise DaphneError("domain", "integer division by zero")
    return left % abs(right) if left >= 0 else -(-left % abs(right))


def divide_integers(left: int, right: int) -> int:
    result = (left - modulo_integers(left, right)) // right
    return result if result <= _HIGHEST else _wrap(result)


def raise_integer(base: int, exponent: int) -> int:
    if 0 <= exponent < 64 and _LOWEST <= (result := int(base**exponent)) <= _HIGHEST:
        return result
    raise OverflowError  # the kernel saturates, and cuts fractions


def raise_float(base: float, exponent: float) -> float:
    """The C library's `pow` may miss the last bit of a square."""
    return base * base if exponent == 2 else math.pow(base, exponent)


def divide_floats(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def smaller_float(left: float, right: float) -> float:
    return left if left <= right or left != left else right


def larger_float(left: float, right: float) -> float:
    return left if left >= right or left != left else right
