"""The cell-wise operations, spelled in the few primitives that every target has.

Compiled loops and fused expressions share this one definition, which follows
`reference/elementwise.py` and `reference/convert.py` bit for bit. The library's functions have the
reference's bits for a single cell.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

BOOL, INT8, FLOAT64 = np.dtype(np.bool_), np.dtype(np.int8), np.dtype(np.float64)


class Term(NamedTuple):
    """A value in the code being generated: one cell, or a vector of them."""

    handle: Any
    dtype: np.dtype[Any]


class Target(Protocol):
    def constant(self, value: float, dtype: np.dtype[Any]) -> Term: ...

    def apply(self, symbol: str, left: Term, right: Term) -> Term:
        """C's `+ - * / %` on numbers, wrapping, and `& |` on bits. No divisor is 0 or -1."""

    def compare(self, relation: str, left: Term, right: Term) -> Term: ...

    def select(self, condition: Term, then: Term, otherwise: Term) -> Term: ...

    def cast(self, value: Term, dtype: np.dtype[Any]) -> Term:
        """C's cast, never to bool. A float that an integer cannot hold gives any value."""

    def function(self, name: str, *arguments: Term) -> Term:
        """A function of C's math library."""

    def fault(self, condition: Term) -> None:
        """Where this holds, the reference raises an error."""


_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_RELATIONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_DOMAINS = {"sqrt": (0, math.inf), "ln": (0, math.inf), "asin": (-1, 1), "acos": (-1, 1)}
_FUNCTIONS = ("exp", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "erf", "erfc", *_DOMAINS)


def lower(target: Target, name: str, operands: list[Term], result: np.dtype[Any]) -> Term:
    """The operands have one type, except for the condition of "select"."""
    lowering = _Lowering(target)
    if name == "select":
        condition, then, otherwise = operands
        return target.select(lowering.truth(condition), then, otherwise)
    if name not in ("convert", "identity"):
        numbers = [target.cast(each, INT8) if each.dtype == BOOL else each for each in operands]
        operands = [(lowering.unary if len(numbers) == 1 else lowering.binary)(name, *numbers)]
    return lowering.convert(operands[0], result)


def neutral(target: Target, aggregate: str | None, dtype: np.dtype[Any]) -> Term:
    """What an aggregate starts from. The extremes skip NaN, so it is theirs."""
    if aggregate in ("total", "mean"):
        return target.constant(0, dtype)
    if dtype.kind == "f":
        return target.constant(math.nan, dtype)
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return target.constant(high if aggregate == "smallest" else low, dtype)


def combine(target: Target, aggregate: str | None, total: Term, value: Term) -> Term:
    if aggregate in ("total", "mean"):
        return target.apply("+", total, value)
    relation = "<" if aggregate == "smallest" else ">"
    wins = target.compare(relation, value, total)
    if value.dtype.kind == "f":  # -0 is below 0
        sign = target.function("copysign", target.constant(1, value.dtype), value)
        leans = target.compare(relation, sign, target.constant(0, value.dtype))
        wins = target.apply("|", wins, target.apply("&", leans, target.compare("==", value, total)))
    return target.select(target.apply("|", wins, target.compare("!=", total, total)), value, total)


class _Lowering:
    def __init__(self, target: Target) -> None:
        self.to = target

    def like(self, value: float, model: Term) -> Term:
        return self.to.constant(value, model.dtype)

    def test(self, value: Term, relation: str, bound: float) -> Term:
        return self.to.compare(relation, value, self.like(bound, value))

    def truth(self, value: Term) -> Term:
        return value if value.dtype == BOOL else self.test(value, "!=", 0)

    def is_nan(self, value: Term) -> Term:
        return self.to.compare("!=", value, value)

    def convert(self, value: Term, dtype: np.dtype[Any]) -> Term:
        to = self.to
        if dtype in (value.dtype, BOOL):
            return value if dtype == value.dtype else self.truth(value)
        result = to.cast(value, dtype)
        if value.dtype.kind == "f" and dtype.kind != "f":
            to.fault(self.is_nan(value))
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            result = to.select(self.test(value, ">", low), result, to.constant(low, dtype))
            result = to.select(self.test(value, ">=", high + 1), to.constant(high, dtype), result)
        return result

    def binary(self, name: str, left: Term, right: Term) -> Term:
        to = self.to
        if name in _ARITHMETIC:
            return to.apply(_ARITHMETIC[name], left, right)
        if name in _RELATIONS:
            return to.compare(_RELATIONS[name], left, right)
        match name:
            case "divide" | "modulo" if left.dtype.kind != "f":
                return self.divide_integers(left, right, want_remainder=name == "modulo")
            case "divide":
                return to.apply("/", left, right)
            case "modulo":
                return to.function("fmod", left, right)
            case "power" if left.dtype.kind != "f":
                return self.raise_integer(left, right)
            case "power":
                square = to.apply("*", left, left)
                return to.select(self.test(right, "==", 2), square, to.function("pow", left, right))
            case "logarithm":
                top, bottom = (to.function("log", to.cast(each, FLOAT64)) for each in (left, right))
                return to.apply("/", top, bottom)
            case "minimum" | "maximum":
                wins = to.compare("<=" if name == "minimum" else ">=", left, right)
                return to.select(to.apply("|", wins, self.is_nan(left)), left, right)
            case "logical_and" | "logical_or":
                symbol = "&" if name == "logical_and" else "|"
                return to.apply(symbol, self.truth(left), self.truth(right))
            case "logical_xor":
                return to.compare("!=", self.truth(left), self.truth(right))
        raise ValueError(name)

    def raise_integer(self, base: Term, exponent: Term) -> Term:
        """As the reference: the wrapped power, unless an estimate in floats shows it wrapped."""
        to, one = self.to, self.like(1, base)
        parity = to.apply("&", exponent, one)
        for relation, bound, even in ((">", 64, 64), ("<", 0, -2))[: 1 + (base.dtype.kind == "i")]:
            near = to.apply("+", self.like(even, base), parity)
            exponent = to.select(self.test(exponent, relation, bound), near, exponent)
        wrapped, factor = one, base
        for bit in range(6):
            is_set = self.truth(to.apply("&", exponent, self.like(1 << bit, base)))
            wrapped = to.apply("*", wrapped, to.select(is_set, factor, one))
            factor = to.apply("*", factor, factor)
        estimate = to.function("pow", to.cast(base, FLOAT64), to.cast(exponent, FLOAT64))
        error = to.function("fabs", to.apply("-", estimate, to.cast(wrapped, FLOAT64)))
        margin = to.apply("*", to.function("fabs", estimate), self.like(0.25, estimate))
        beyond = self.convert(to.apply("*", estimate, self.like(1.5, estimate)), base.dtype)
        return to.select(to.compare("<", error, margin), wrapped, beyond)

    def square_integer(self, value: Term) -> Term:
        to, most = self.to, int(np.iinfo(value.dtype).max)
        overflows = self.test(value, ">", math.isqrt(most))
        if value.dtype.kind == "i":
            overflows = to.apply("|", overflows, self.test(value, "<", -math.isqrt(most)))
        return to.select(overflows, self.like(most, value), to.apply("*", value, value))

    def divide_integers(self, left: Term, right: Term, want_remainder: bool) -> Term:
        """The processor traps on a zero divisor, and on the lowest integer over -1."""
        to = self.to
        to.fault(awkward := self.test(right, "==", 0))
        if left.dtype.kind == "i":
            awkward = to.apply("|", awkward, self.test(right, "==", -1))
            if not want_remainder:
                left = to.select(awkward, self.unary("negative", left), left)
        divisor = to.select(awkward, self.like(1, right), right)
        return to.apply("%" if want_remainder else "/", left, divisor)

    def unary(self, name: str, value: Term) -> Term:
        to, is_float = self.to, value.dtype.kind == "f"
        if name in _DOMAINS:
            low, high = _DOMAINS[name]
            to.fault(to.apply("|", self.test(value, "<", low), self.test(value, ">", high)))
        if name in _FUNCTIONS:
            return to.function("log" if name == "ln" else name, value)
        match name:
            case "square":
                return to.apply("*", value, value) if is_float else self.square_integer(value)
            case "negative":
                # -0.0 - x is -x for every float, zeros too.
                return to.apply("-", self.like(-0.0 if is_float else 0, value), value)
            case "logical_not":
                return self.test(value, "==", 0)
            case "is_nan":
                return self.is_nan(value)
            case "abs" if is_float:
                return to.function("fabs", value)
            case "abs":
                return to.select(self.test(value, "<", 0), self.unary("negative", value), value)
            case "sign":
                above, below = (to.cast(self.test(value, side, 0), value.dtype) for side in "><")
                return to.select(self.is_nan(value), value, to.apply("-", above, below))
            case "round" | "floor" | "ceil" if not is_float:
                return value
            case "round":
                almost_half = float(np.nextafter(value.dtype.type(0.5), value.dtype.type(0)))
                nudge = to.function("copysign", self.like(almost_half, value), value)
                return to.function("trunc", to.apply("+", value, nudge))
            case "floor" | "ceil":
                return to.function(name, value)
        raise ValueError(name)
