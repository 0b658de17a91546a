"""Functions on vectors of f64, with no call to a library.

exp, log and tanh are within about 2 ulp. erf and erfc have only the digits that are wanted.
"""

import math
from typing import Any

import numpy as np

from daphne_kernels.registry import OPERATIONS
from daphne_kernels.simd.codegen.llvm_target import LlvmTarget
from daphne_kernels.simd.codegen.lowering import FLOAT64, Term, lower
from daphne_kernels.tracing import traced

_INT64 = np.dtype(np.int64)
_MANTISSA_BITS, _BIAS = 52, 1023
# ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves a rounded integer in the low bits
_PIVOT = 4  # (z - 4) / (z + 4) maps the z from 0 up to the range from -1 to 1


def _scaled_erfc(degree: int) -> list[float]:
    """The coefficients of (z + 4) exp(z^2) erfc(z), which is smooth in that mapped variable."""
    from numpy.polynomial import chebyshev
    from scipy.special import erfcx

    def scaled(mapped: Any) -> Any:
        z = _PIVOT * (1 + mapped) / (1 - mapped)
        return (z + _PIVOT) * erfcx(z)

    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, degree))))


class VectorMath:
    def __init__(self, target: LlvmTarget, wanted: np.dtype[Any] = FLOAT64) -> None:
        self.to = target
        self.is_double = wanted == FLOAT64

    def _term(self, value: Term | float, like: Term) -> Term:
        return value if isinstance(value, Term) else self.to.constant(value, like.dtype)

    def _do(self, left: Term, symbol: str, right: Term | float) -> Term:
        return self.to.apply(symbol, left, self._term(right, left))

    def _where(
        self, x: Term, relation: str, bound: float, then: Term | float, otherwise: Term
    ) -> Term:
        holds = self.to.compare(relation, x, self._term(bound, x))
        return self.to.select(holds, self._term(then, otherwise), otherwise)

    def _plus_product(self, addend: Term | float, left: Term, right: Term | float) -> Term:
        return self.to.function("fmuladd", left, self._term(right, left), self._term(addend, left))

    def _polynomial(self, x: Term, coefficients: list[float]) -> Term:
        result = self._term(coefficients[-1], x)
        for coefficient in reversed(coefficients[:-1]):
            result = self._plus_product(coefficient, result, x)
        return result

    def _same_bits(self, value: Term, dtype: np.dtype[np.generic]) -> Term:
        return Term(self.to.emit.bitcast(value.handle, self.to.type_of(dtype)), dtype)

    def _shifted(self, value: Term, bits: int) -> Term:
        shift = self.to.emit.shl if bits > 0 else self.to.emit.ashr
        return Term(shift(value.handle, self._term(abs(bits), value).handle), _INT64)

    def _power_of_two(self, exponent: Term) -> Term:
        return self._same_bits(
            self._shifted(self._do(exponent, "+", _BIAS), _MANTISSA_BITS), FLOAT64
        )

    def _reduced(self, x: Term) -> tuple[Term, Term]:
        """The integer k and p with exp(x) = 2^k (1 + p)."""
        rounded = self._plus_product(_ROUNDER, x, 1 / math.log(2))
        whole = self._do(rounded, "-", _ROUNDER)
        rest = self._plus_product(self._plus_product(x, whole, -_LN2_HIGH), whole, -_LN2_LOW)
        series = self._polynomial(rest, [1 / math.factorial(n) for n in range(2, 14)])
        k = self._do(
            self._same_bits(rounded, _INT64), "-", int(np.float64(_ROUNDER).view(np.int64))
        )
        return k, self._plus_product(rest, self._do(rest, "*", rest), series)

    def exp(self, x: Term) -> Term:
        k, p = self._reduced(self._where(x, "<", -746, -746, self._where(x, ">", 710, 710, x)))
        # In two factors, since 2^k itself may be beyond the floats when the result is not.
        half = self._shifted(k, -1)
        scaled = self._do(self._do(p, "+", 1), "*", self._power_of_two(half))
        return self._do(scaled, "*", self._power_of_two(self._do(k, "-", half)))

    def tanh(self, x: Term) -> Term:
        size = self.to.function("fabs", x)
        k, p = self._reduced(self._do(self._where(size, ">", 20, 20, size), "*", 2))
        scale = self._power_of_two(k)
        growth = self._plus_product(self._do(scale, "-", 1), scale, p)  # exp(2|x|) - 1
        return self.to.function("copysign", self._do(growth, "/", self._do(growth, "+", 2)), x)

    def _erfc_of_size(self, x: Term) -> Term:
        size = self.to.function("fabs", x)
        z = self._where(size, ">", 28, 28, size)  # where the result is 0 already
        inverse = self._do(self._term(1, z), "/", self._do(z, "+", _PIVOT))
        mapped = self._do(self._do(z, "-", _PIVOT), "*", inverse)
        scaled = self._polynomial(mapped, _scaled_erfc(22 if self.is_double else 11))
        decay = self.exp(self._do(self._do(z, "*", -1), "*", z))
        return self._do(self._do(scaled, "*", inverse), "*", decay)

    def erfc(self, x: Term) -> Term:
        tail = self._erfc_of_size(x)
        return self._where(x, "<", 0, self._do(self._term(2, x), "-", tail), tail)

    def erf(self, x: Term) -> Term:
        """Near zero by its series, since 1 - erfc loses the digits there."""
        terms = range(12 if self.is_double else 7)
        series = [
            2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in terms
        ]
        square = self._do(x, "*", x)
        far = self.to.function(
            "copysign", self._do(self._term(1, x), "-", self._erfc_of_size(x)), x
        )
        return self._where(
            square, "<", 0.25, self._do(x, "*", self._polynomial(square, series)), far
        )

    def log(self, x: Term) -> Term:
        """x = 2^k (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(f / (2 + f))."""
        tiny = float(np.finfo(np.float64).smallest_normal)
        bits = self._same_bits(self._where(x, "<", tiny, self._do(x, "*", 2.0**54), x), _INT64)
        k = self._shifted(self._do(bits, "-", int(np.sqrt(0.5).view(np.int64))), -_MANTISSA_BITS)
        near_one = self._same_bits(self._do(bits, "-", self._shifted(k, _MANTISSA_BITS)), FLOAT64)
        exponent = self.to.cast(self.to.cast(k, np.dtype(np.int32)), FLOAT64)
        exponent = self._where(x, "<", tiny, self._do(exponent, "-", 54), exponent)
        f = self._do(near_one, "-", 1)
        s = self._do(f, "/", self._do(f, "+", 2))
        square = self._do(s, "*", s)
        tail = self._do(square, "*", self._polynomial(square, [2 / n for n in range(3, 23, 2)]))
        # 2s = f - s f, which keeps the rounding of s out of the leading term.
        small = self._plus_product(self._do(exponent, "*", _LN2_LOW), s, self._do(tail, "-", f))
        result = self._plus_product(self._do(f, "+", small), exponent, _LN2_HIGH)
        special = self._where(x, "==", 0, -math.inf, self._where(x, "<", 0, math.nan, x))
        return self._where(x, ">", 0, self._where(x, "<", math.inf, result, x), special)


class VectorTarget(LlvmTarget):
    """For code on vectors, which calls no library."""

    def function(self, name: str, *arguments: Term) -> Term:
        if name == "fmod":
            return self.apply("%", *arguments)
        if name in ("exp", "log", "tanh", "erf", "erfc"):
            (value,) = arguments
            wide = getattr(VectorMath(self, value.dtype), name)(self.cast(value, FLOAT64))
            return self.cast(wide, value.dtype)
        return super().function(name, *arguments)

    def operation(self, name: str, operands: list[Term], dtype: np.dtype[Any]) -> Term:
        """A step of `lowering`, or ReLU, or a `traceable` operation."""
        if name == "relu":
            return lower(self, "maximum", [self.constant(0, dtype), *operands], dtype)
        if name not in OPERATIONS or not OPERATIONS[name].traits.traceable:
            return lower(self, name, operands, dtype)
        trace = traced(OPERATIONS[name].reference, dtype, len(operands))
        given = [*operands, *(self.constant(each, dtype) for each in trace.constants)]
        terms: list[Term] = []
        for step, _, inputs in trace.steps:
            if step == "operand":
                terms.append(given[inputs[0]])
            else:
                terms.append(lower(self, step, [terms[at] for at in inputs], dtype))
        return terms[-1]
