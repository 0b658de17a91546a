"""Cell-wise operations. Operands have one type, and shapes that NumPy broadcasts.

`out`, where a kernel takes it, is an array that the caller has no more use for. It may be an
operand, and the kernel is free to ignore it.
"""

from collections.abc import Callable

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array, Operation, operation

identity = Operation("identity", lambda cells: cells)
add = Operation("add", np.add)
multiply = Operation("multiply", np.multiply)
# Of 0 and -0, DAPHNE keeps the left operand, and NumPy on x86 the right.
minimum = Operation("minimum", lambda left, right, out=None: np.minimum(right, left, out=out))
maximum = Operation("maximum", lambda left, right, out=None: np.maximum(right, left, out=out))


def refuse_zero(divisor: Array) -> None:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise KernelError("domain", "integer division by zero")


@operation
def subtract(left: Array, right: Array, out: Array | None = None) -> Array:
    combine = np.logical_xor if left.dtype.kind == "b" else np.subtract
    result: Array = combine(left, right, out=out)
    return result


@operation
def divide(left: Array, right: Array, out: Array | None = None) -> Array:
    result: Array
    if left.dtype.kind == "f":
        result = np.divide(left, right, out=out)
    elif left.dtype.kind == "i":
        # Taking the remainder off first makes NumPy's floor division truncate toward zero.
        result = (left - modulo(left, right)) // right
    else:
        refuse_zero(right)
        result = (left // right).astype(left.dtype, copy=False)
    return result


@operation
def modulo(left: Array, right: Array, out: Array | None = None) -> Array:
    refuse_zero(right)
    result: Array = np.fmod(left, right)
    return result.astype(left.dtype, copy=False)


@operation
def power(left: Array, right: Array, out: Array | None = None) -> Array:
    result: Array
    exponent = right.item() if right.size == 1 and right.ndim <= left.ndim else None
    if left.dtype.kind != "f":
        # The C library's pow, as in DAPHNE; `np.power` may differ from it in the last bit.
        result = convert(np.float_power(left, right), left.dtype)
    elif exponent == 2:
        result = np.square(left, out=out)
    elif exponent == 0.5:
        # NumPy takes a square root here, which differs from pow at -0 and -inf.
        result = np.where(np.isneginf(left), np.inf, np.sqrt(left) + 0)
    else:
        result = np.power(left, right, out=out)
    return result


@operation
def logarithm(left: Array, base: Array, out: Array | None = None) -> Array:
    result: Array = np.divide(np.log(left), np.log(base), out=out)
    return result


def _predicate(test: np.ufunc) -> Operation:
    """A test that gives 0 or 1 in its operands' type, or in int64 for strings."""

    def run(left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            dtype = np.int64 if left.dtype.kind == "O" else left.dtype
            shape = left.shape
            if right.ndim and right.shape != shape:
                shape = np.broadcast_shapes(shape, right.shape)
            out = np.empty_like(left if left.ndim else right, dtype, shape=shape)
        test(left, right, out=out)
        return out

    return Operation(test.__name__, run)


equal, not_equal = _predicate(np.equal), _predicate(np.not_equal)
less, less_equal = _predicate(np.less), _predicate(np.less_equal)
greater, greater_equal = _predicate(np.greater), _predicate(np.greater_equal)
logical_and, logical_or = _predicate(np.logical_and), _predicate(np.logical_or)
logical_xor = _predicate(np.logical_xor)


@operation
def select(condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)


@operation
def replace(cells: Array, pattern: Array, replacement: Array) -> Array:
    matches = np.isnan(cells) if pattern != pattern else cells == pattern
    return np.where(matches, replacement, cells)


@operation
def negative(cells: Array) -> Array:
    return cells if cells.dtype.kind == "b" else -cells


@operation
def logical_not(cells: Array) -> Array:
    result: Array = np.logical_not(cells)
    return result.astype(cells.dtype)


@operation
def sign(cells: Array) -> Array:
    return cells if cells.dtype.kind == "b" else np.sign(cells)


@operation
def is_nan(cells: Array) -> Array:
    result: Array = np.isnan(cells)
    return result.astype(cells.dtype)


def _round_half_away(cells: Array) -> Array:
    # Adding 0.5 itself would round up the float just below a half.
    result: Array = np.trunc(np.copysign(np.nextafter(cells.dtype.type(0.5), 0), cells) + cells)
    return result


def _rounding(name: str, function: Callable[[Array], Array]) -> Operation:
    return Operation(name, lambda cells: function(cells) if cells.dtype.kind == "f" else cells)


round_half_away = _rounding("round", _round_half_away)
floor, ceil = _rounding("floor", np.floor), _rounding("ceil", np.ceil)


def _partial(name: str, function: np.ufunc, low: float, high: float = np.inf) -> Operation:
    """A function that is an error outside [low, high]. NaN passes."""

    def run(cells: Array) -> Array:
        outside = cells < low if high == np.inf else (cells < low) | (cells > high)
        if outside.any():
            domain = f"at least {low}" if high == np.inf else f"from {low} to {high}"
            message = f"{name} needs values {domain}, not {cells[outside][0]:g}"
            raise KernelError("domain", message)
        result: Array = function(cells)
        return result

    return Operation(name, run)


sqrt, ln = _partial("sqrt", np.sqrt, 0), _partial("ln", np.log, 0)
asin, acos = _partial("asin", np.arcsin, -1, 1), _partial("acos", np.arccos, -1, 1)
absolute, exp = Operation("abs", np.abs), Operation("exp", np.exp)
sin, cos, tan = Operation("sin", np.sin), Operation("cos", np.cos), Operation("tan", np.tan)
sinh, cosh = Operation("sinh", np.sinh), Operation("cosh", np.cosh)
tanh, atan = Operation("tanh", np.tanh), Operation("atan", np.arctan)
lower = Operation("lower", np.frompyfunc(str.lower, 1, 1))
upper = Operation("upper", np.frompyfunc(str.upper, 1, 1))
