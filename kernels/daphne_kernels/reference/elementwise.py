"""Cell-wise operations. Operands have one type, and shapes that NumPy broadcasts.

`out`, where a kernel takes it, is an array that the caller has no more use for. It may be an
operand, and the kernel is free to ignore it.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import Pullbacks, Term, apply, piecewise_constant, rule_of, unchanged
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.summation import lies_by_column
from daphne_kernels.registry import Array, Operation, Traits, operation_with

_EXACT = Traits(cellwise=True, fusable=True)
_EXACT_BINARY = _EXACT._replace(takes_out=True)
_VECTOR = _EXACT._replace(vector_math=True)
# Generated code has no strings, and NumPy's last bits of a library function are its own.
_UNFUSED = Traits(cellwise=True)
_UNFUSED_BINARY = _UNFUSED._replace(takes_out=True)

identity = Operation("identity", lambda cells: cells, _EXACT)
add = Operation("add", np.add, _EXACT_BINARY)
multiply = Operation("multiply", np.multiply, _EXACT_BINARY)


@operation_with(_EXACT_BINARY)
def minimum(left: Array, right: Array, out: Array | None = None) -> Any:
    """Of 0 and -0, DAPHNE keeps the left operand, and NumPy on x86 the right."""
    return np.minimum(right, left, out=out)


@operation_with(_EXACT_BINARY)
def maximum(left: Array, right: Array, out: Array | None = None) -> Any:
    return np.maximum(right, left, out=out)


def refuse_zero(divisor: Array) -> None:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise KernelError("domain", "integer division by zero")


@operation_with(_EXACT_BINARY)
def subtract(left: Array, right: Array, out: Array | None = None) -> Array:
    combine = np.logical_xor if left.dtype.kind == "b" else np.subtract
    result: Array = combine(left, right, out=out)
    return result


@operation_with(_EXACT_BINARY._replace(divides=True))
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


@operation_with(_EXACT_BINARY._replace(divides=True))
def modulo(left: Array, right: Array, out: Array | None = None) -> Array:
    refuse_zero(right)
    result: Array = np.fmod(left, right)
    return result.astype(left.dtype, copy=False)


def _of_library(name: str, function: np.ufunc) -> Callable[..., Array]:
    """NumPy's function, but for a single cell the C library's in f64, as in a compiled loop.

    NumPy has vector code of its own, whose last bit may differ.
    """
    on_floats = getattr(math, name)

    def run(*operands: Array, out: Array | None = None) -> Array:
        result: Array = function(*operands, out=out)
        if result.size == 1 and isinstance(result, np.ndarray | np.generic):
            # Where Python raises, the result is infinite or NaN in any library.
            with contextlib.suppress(ValueError, OverflowError):
                value = on_floats(*(each.item() for each in operands))
                result = np.array(value, result.dtype, ndmin=result.ndim)
                return result if result.ndim else result[()]
        return result

    return run


_pow, _log = _of_library("pow", np.power), _of_library("log", np.log)


@operation_with(_UNFUSED_BINARY)
def power(left: Array, right: Array, out: Array | None = None) -> Array:
    result: Array
    exponent = right.item() if right.size == 1 and right.ndim <= left.ndim else None
    if left.dtype.kind != "f":
        result = _integer_power(left, right, exponent)
    elif exponent == 2:
        result = np.square(left, out=out)
    elif left.size == right.size == 1 and right.item() == 2:
        result = np.square(left).reshape(right.shape)
    elif exponent == 0.5 and left.size != 1:
        # NumPy takes a square root here, which differs from pow at -0 and -inf.
        result = np.where(np.isneginf(left), np.inf, np.sqrt(left) + 0)
    else:
        result = _pow(left, right, out=out)
    return result


def _integer_power(left: Array, right: Array, exponent: int | None) -> Array:
    """Exact where it fits, and saturated elsewhere. A fraction is cut to 0."""
    result: Array
    if left.dtype.kind == "b":
        result = np.logical_or(left, np.logical_not(right))
        return result
    if exponent is not None and 0 <= exponent < 64 and left.size:
        peak = max(-int(left.min()), int(left.max()))
        if peak**exponent <= np.iinfo(left.dtype).max:
            result = np.power(left, right)
            return result
    # Beyond these bounds only an exponent's parity counts, which a float would lose.
    number, parity = right.dtype.type, right & right.dtype.type(1)
    right = np.where(right > 64, number(64) + parity, right)[()]
    if right.dtype.kind == "i":
        right = np.where(right < 0, parity - number(2), right)[()]
    estimate = np.power(left.astype(np.float64), right.astype(np.float64))
    wrapped = np.power(left, np.maximum(right, number(0)))
    # A power that has wrapped is off by at least half of its size.
    fits = np.abs(estimate - wrapped) < 0.25 * np.abs(estimate)
    power: Array = np.where(fits, wrapped, convert(1.5 * estimate, left.dtype))
    return power


@operation_with(_UNFUSED_BINARY)
def logarithm(left: Array, base: Array, out: Array | None = None) -> Array:
    """In f64, so that a logarithm in f32 that should be whole is."""
    top, bottom = (_log(each.astype(np.float64, copy=False)) for each in (left, base))
    result: Array = np.divide(top, bottom, out=out).astype(left.dtype, copy=False)
    return result


def _predicate(test: np.ufunc) -> Operation:
    """A test that gives 0 or 1 in its operands' type, or in int64 for strings."""

    def run(left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            dtype = np.int64 if left.dtype.kind == "O" else left.dtype
            shape = left.shape
            if right.ndim and right.shape != shape:
                shape = np.broadcast_shapes(shape, right.shape)
            # By column only if every whole operand is, as in NumPy's arithmetic.
            whole = [each for each in (left, right) if each.shape == shape] or [left]
            model = whole[-1] if len(shape) == 2 and lies_by_column(whole[0]) else whole[0]
            out = np.empty_like(model, dtype, shape=shape)
        test(left, right, out=out)
        return out

    return Operation(test.__name__, run, _EXACT_BINARY)


equal, not_equal = _predicate(np.equal), _predicate(np.not_equal)
less, less_equal = _predicate(np.less), _predicate(np.less_equal)
greater, greater_equal = _predicate(np.greater), _predicate(np.greater_equal)
logical_and, logical_or = _predicate(np.logical_and), _predicate(np.logical_or)
logical_xor = _predicate(np.logical_xor)


@operation_with(_EXACT)
def select(condition: Array, then: Array, otherwise: Array) -> Array:
    return np.where(condition, then, otherwise)


@operation_with(_UNFUSED)
def replace(cells: Array, pattern: Array, replacement: Array) -> Array:
    matches = np.isnan(cells) if pattern != pattern else cells == pattern
    return np.where(matches, replacement, cells)


@operation_with(_EXACT)
def negative(cells: Array) -> Array:
    return cells if cells.dtype.kind == "b" else -cells


@operation_with(_EXACT)
def logical_not(cells: Array) -> Array:
    result: Array = np.logical_not(cells)
    return result.astype(cells.dtype)


@operation_with(_EXACT)
def sign(cells: Array) -> Array:
    return cells if cells.dtype.kind == "b" else np.sign(cells)


@operation_with(_EXACT)
def is_nan(cells: Array) -> Array:
    result: Array = np.isnan(cells)
    return result.astype(cells.dtype)


def _round_half_away(cells: Array) -> Array:
    # Adding 0.5 itself would round up the float just below a half.
    result: Array = np.trunc(np.copysign(np.nextafter(cells.dtype.type(0.5), 0), cells) + cells)
    return result


def _rounding(name: str, function: Callable[[Array], Array]) -> Operation:
    return Operation(
        name, lambda cells: function(cells) if cells.dtype.kind == "f" else cells, _EXACT
    )


round_half_away = _rounding("round", _round_half_away)
floor, ceil = _rounding("floor", np.floor), _rounding("ceil", np.ceil)


def _partial(
    name: str, function: Callable[[Array], Array], traits: Traits, low: float, high: float = np.inf
) -> Operation:
    """A function that is an error outside [low, high]. NaN passes."""

    def run(cells: Array) -> Array:
        outside = cells < low if high == np.inf else (cells < low) | (cells > high)
        if outside.any():
            domain = f"at least {low}" if high == np.inf else f"from {low} to {high}"
            message = f"{name} needs values {domain}, not {cells[outside][0]:g}"
            raise KernelError("domain", message)
        result: Array = function(cells)
        return result

    return Operation(name, run, traits._replace(has_domain=True))


def _function(name: str, function: np.ufunc, traits: Traits = _UNFUSED) -> Operation:
    return Operation(name, _of_library(name, function), traits)


sqrt, ln = _partial("sqrt", np.sqrt, _EXACT, 0), _partial("ln", _log, _VECTOR, 0)
asin = _partial("asin", _of_library("asin", np.arcsin), _UNFUSED, -1, 1)
acos = _partial("acos", _of_library("acos", np.arccos), _UNFUSED, -1, 1)
absolute, exp = Operation("abs", np.abs, _EXACT), _function("exp", np.exp, _VECTOR)
sin, cos, tan = _function("sin", np.sin), _function("cos", np.cos), _function("tan", np.tan)
sinh, cosh = _function("sinh", np.sinh), _function("cosh", np.cosh)
tanh, atan = _function("tanh", np.tanh, _VECTOR), _function("atan", np.arctan)
lower = Operation("lower", np.frompyfunc(str.lower, 1, 1), _UNFUSED)
upper = Operation("upper", np.frompyfunc(str.upper, 1, 1), _UNFUSED)

# Gradient rules. `y` is the result, and `d` its gradient.
identity.gradient = lambda y, x: unchanged
negative.gradient = lambda y, x: lambda d: -d
add.gradient = lambda y, a, b: (unchanged, unchanged)
subtract.gradient = lambda y, a, b: (unchanged, lambda d: -d)
multiply.gradient = lambda y, a, b: (lambda d: d * b, lambda d: d * a)
divide.gradient = lambda y, a, b: (lambda d: d / b, lambda d: -d * y / b)
modulo.gradient = lambda y, a, b: (unchanged, lambda d: d * apply(round_half_away, (y - a) / b))
logarithm.gradient = lambda y, a, b: (
    lambda d: d / (a * apply(logarithm, b, math.e)),
    lambda d: -d * y / (b * apply(logarithm, b, math.e)),
)
select.gradient = lambda y, condition, a, b: (
    None,
    lambda d: apply(select, condition, d, 0),
    lambda d: apply(select, condition, 0, d),
)
absolute.gradient = lambda y, x: lambda d: d * apply(sign, x)
sqrt.gradient = lambda y, x: lambda d: d / y * 0.5
exp.gradient = lambda y, x: lambda d: d * y
ln.gradient = lambda y, x: lambda d: d / x
sin.gradient = lambda y, x: lambda d: d * apply(cos, x)
cos.gradient = lambda y, x: lambda d: -d * apply(sin, x)
tan.gradient = lambda y, x: lambda d: d * (1 + y * y)
asin.gradient = lambda y, x: lambda d: d / apply(sqrt, (1 - x) * (1 + x))
acos.gradient = lambda y, x: lambda d: -d / apply(sqrt, (1 - x) * (1 + x))
atan.gradient = lambda y, x: lambda d: d / (1 + x * x)
sinh.gradient = lambda y, x: lambda d: d * apply(cosh, x)
cosh.gradient = lambda y, x: lambda d: d * apply(sinh, x)
tanh.gradient = lambda y, x: lambda d: d * (1 - y * y)
for _each in (
    *(equal, not_equal, less, less_equal, greater, greater_equal),
    *(logical_not, sign, is_nan, round_half_away, floor, ceil),
):
    _each.gradient = piecewise_constant


def _share(d: Term, winner: Term, loser: Term) -> Term:
    """Of a maximum's gradient: all, none, or half on a tie. NaN gets all."""
    return apply(select, winner < loser, 0, d * (1 - apply(equal, winner, loser) * 0.5))


maximum.gradient = lambda y, a, b: (lambda d: _share(d, a, b), lambda d: _share(d, b, a))
minimum.gradient = lambda y, a, b: (lambda d: _share(d, b, a), lambda d: _share(d, a, b))


@rule_of(power)
def _(result: Term, base: Term, exponent: Term) -> Pullbacks:
    def of_base(d: Term) -> Term:
        if exponent.constant == 2:
            return d * 2 * base
        # x^0 is constant, also at x = 0, where x^-1 is infinite.
        return d * exponent * base ** (exponent - apply(not_equal, exponent, 0))

    def of_exponent(d: Term) -> Term:
        """0^x is constant too, although the logarithm of 0 is infinite."""
        return d * result * apply(logarithm, base + apply(equal, base, 0), math.e)

    return of_base, of_exponent


@rule_of(replace)
def _(result: Term, cells: Term, pattern: Term, replacement: Term) -> Pullbacks:
    def matches() -> Term:
        return apply(equal, cells, pattern) + apply(is_nan, cells) * apply(is_nan, pattern)

    return lambda d: apply(select, matches(), 0, d), None, lambda d: apply(select, matches(), d, 0)
