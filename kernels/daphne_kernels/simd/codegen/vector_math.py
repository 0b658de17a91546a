"""Functions on vectors of f32 or f64, in lanes of that type and with no call to a library.

exp, log and tanh are within 3 ulp. erfc(z) is within a few times 1 + z^2 ulp, which is how much
rounding z itself changes it.
"""

import math
from typing import Any

import numpy as np

from daphne_kernels.fusion import Step
from daphne_kernels.registry import OPERATIONS
from daphne_kernels.simd.codegen.approximations import FORMATS, GELU_LIMIT, normal_tail, scaled_erfc
from daphne_kernels.simd.codegen.builder import Vector
from daphne_kernels.simd.codegen.llvm_target import LlvmTarget
from daphne_kernels.simd.codegen.lowering import Term, lower
from daphne_kernels.simd.codegen.operations import lower_operation
from daphne_kernels.tracing import traced

SIDE_BY_SIDE = 4  # so many vectors at once keep the processor busy through a long function
_FUNCTIONS = ("exp", "log", "tanh", "erf", "erfc")


class VectorMath:
    def __init__(self, target: LlvmTarget, dtype: np.dtype[Any]) -> None:
        self.to, self.dtype = target, dtype
        self.integers, self.format = np.dtype(f"i{dtype.itemsize}"), FORMATS[dtype.itemsize]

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
        for nth, coefficient in enumerate(reversed(coefficients[:-1])):
            result = self._plus_product(coefficient, result, x)
            if nth % 2 == 0:
                result = Term(self.to.code.in_step(result.handle), self.dtype)
        return result

    def _same_bits(self, value: Term, dtype: np.dtype[np.generic]) -> Term:
        return Term(self.to.emit.bitcast(value.handle, self.to.type_of(dtype)), dtype)

    def _shifted(self, value: Term, bits: int) -> Term:
        shift = self.to.emit.shl if bits > 0 else self.to.emit.ashr
        return Term(shift(value.handle, self._term(abs(bits), value).handle), self.integers)

    def _power_of_two(self, biased: Term) -> Term:
        """From the low bits of an integer, which hold the exponent plus the format's bias."""
        return self._same_bits(self._shifted(biased, self.format.mantissa_bits), self.dtype)

    def _rounder(self, offset: int) -> float:
        """Adding it to a number leaves the nearest integer, plus `offset`, in the low bits."""
        return 1.5 * 2.0**self.format.mantissa_bits + offset

    def _reduced(self, x: Term, offset: int) -> tuple[Term, Term]:
        """With exp(x) = 2^k exp(r), an integer whose low bits are k + offset, and r."""
        rounder = self._rounder(offset)
        rounded = self._plus_product(rounder, x, 1 / math.log(2))
        whole = self._do(rounded, "-", rounder)
        for part in self.format.ln2:
            x = self._plus_product(x, whole, -part)
        return self._same_bits(rounded, self.integers), x

    def _exp_near_zero(self, r: Term) -> Term:
        return self._polynomial(r, [1, 1, *self.format.exp_series])

    def exp(self, x: Term) -> Term:
        low, high = self.format.exp_range
        x = self._where(x, "<", low, low, x)
        k, r = self._reduced(self._where(x, ">", high, high, x), 2 * self.format.bias)
        # In two factors, since 2^k itself may be beyond the floats when the result is not.
        half = self._shifted(k, -1)
        scaled = self._do(self._exp_near_zero(r), "*", self._power_of_two(half))
        return self._do(scaled, "*", self._power_of_two(self._do(k, "-", half)))

    def decay(self, x: Term) -> Term:
        """A shorter exp for x <= 0, which may give 0 in place of a subnormal number."""
        low = -self.format.bias * math.log(2)
        k, r = self._reduced(self._where(x, "<", low, low, x), self.format.bias)
        return self._do(self._exp_near_zero(r), "*", self._power_of_two(k))

    def tanh(self, x: Term) -> Term:
        size = self.to.function("fabs", x)
        k, r = self._reduced(
            self._do(self._where(size, ">", 20, 20, size), "*", 2), self.format.bias
        )
        p = self._plus_product(r, self._do(r, "*", r), self._polynomial(r, self.format.exp_series))
        scale = self._power_of_two(k)
        growth = self._plus_product(self._do(scale, "-", 1), scale, p)  # exp(2|x|) - 1
        return self.to.function("copysign", self._do(growth, "/", self._do(growth, "+", 2)), x)

    def _erfc_of_size(self, x: Term) -> Term:
        limit, pivot = self.format.erfc_limit, self.format.erfc_pivot
        size = self.to.function("fabs", x)
        z = self._where(size, ">", limit, limit, size)
        inverse = self._do(self._term(1, z), "/", self._do(z, "+", pivot))
        # A power of two moves from one factor to the other, so that neither is ever subnormal.
        shift, series = self.format.bias // 2, scaled_erfc(pivot, limit, self.format.erfc_degree)
        mapped = self._do(self._do(z, "-", pivot), "*", inverse)
        scaled = self._polynomial(mapped, [each / 2**shift for each in series])
        k, r = self._reduced(self._do(self._do(z, "*", -1), "*", z), self.format.bias + shift)
        decay = self._do(self._exp_near_zero(r), "*", self._do(self._power_of_two(k), "*", inverse))
        return self._do(scaled, "*", decay)

    def erfc(self, x: Term) -> Term:
        tail = self._erfc_of_size(x)
        return self._where(x, "<", 0, self._do(self._term(2, x), "-", tail), tail)

    def erf(self, x: Term) -> Term:
        """Near zero by its series, since 1 - erfc loses the digits there."""
        terms = range(self.format.erf_terms)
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

    def gelu(self, x: Term) -> Term:
        """For f32, in two thirds of the instructions that erfc takes. It is 0 below -13."""
        tail_series, power_series = normal_tail()
        below = self.to.function("copysign", x, self._term(-1, x))
        below = self._where(below, "<", -GELU_LIMIT, -GELU_LIMIT, below)
        exponent = self._polynomial(below, tail_series)
        rounder = self._rounder(self.format.bias)
        rounded = self._do(exponent, "+", rounder)
        rest = self._do(exponent, "-", self._do(rounded, "-", rounder))
        scale = self._power_of_two(self._same_bits(rounded, self.integers))
        tail = self._do(self._polynomial(rest, power_series), "*", scale)
        # Minus infinity gives NaN, as in the reference.
        factor = self.to.select(self.to.compare("<", x, below), x, below)
        return self._plus_product(self._where(x, "<", -0.0, -0.0, x), factor, tail)

    def log(self, x: Term) -> Term:
        """x = 2^k (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(f / (2 + f))."""
        tiny, width = float(np.finfo(self.dtype).smallest_normal), self.format.mantissa_bits
        normal = self._where(x, "<", tiny, self._do(x, "*", 2.0**width), x)
        bits = self._same_bits(normal, self.integers)
        lowest = int(self.dtype.type(math.sqrt(0.5)).view(self.integers))
        k = self._shifted(self._do(bits, "-", lowest), -width)
        near_one = self._same_bits(self._do(bits, "-", self._shifted(k, width)), self.dtype)
        exponent = self.to.cast(self.to.cast(k, np.dtype(np.int32)), self.dtype)
        exponent = self._where(x, "<", tiny, self._do(exponent, "-", width), exponent)
        f = self._do(near_one, "-", 1)
        s = self._do(f, "/", self._do(f, "+", 2))
        square = self._do(s, "*", s)
        series = [2 / (2 * n + 3) for n in range(self.format.log_terms)]
        tail, (high, low) = self._do(square, "*", self._polynomial(square, series)), self.format.ln2
        # 2s = f - s f, which keeps the rounding of s out of the leading term.
        small = self._plus_product(self._do(exponent, "*", low), s, self._do(tail, "-", f))
        result = self._plus_product(self._do(f, "+", small), exponent, high)
        special = self._where(x, "==", 0, -math.inf, self._where(x, "<", 0, math.nan, x))
        return self._where(x, ">", 0, self._where(x, "<", math.inf, result, x), special)


def is_long(step: Step) -> bool:
    """Whether it is a long chain of instructions, each of which waits for the one before."""
    steps, operation = [step], OPERATIONS.get(step.name)
    if operation and operation.traits.traceable:
        steps += traced(operation.reference, step.dtype, len(step.inputs)).steps
    return any(each.name in ("ln", *_FUNCTIONS) for each in steps)


class VectorTarget(LlvmTarget):
    """For code on vectors, which calls no library."""

    def fault(self, condition: Term) -> None:
        raise AssertionError("only a subclass takes operations that can fail")

    def function(self, name: str, *arguments: Term) -> Term:
        if name == "fmod":
            return self.apply("%", *arguments)
        if name in _FUNCTIONS:
            (value,) = arguments
            result: Term = getattr(VectorMath(self, value.dtype), name)(value)
            return result
        return super().function(name, *arguments)

    def _step(self, name: str, operands: list[Term], dtype: np.dtype[Any]) -> Term:
        is_float = dtype.kind == "f" and all(each.dtype == dtype for each in operands)
        if not (is_float and name in ("minimum", "maximum")):
            return lower(self, name, operands, dtype)
        # NaN if either is, yet just two instructions where the right one is a fixed bound.
        left, right = operands
        wins = self.compare("<" if name == "minimum" else ">", right, left)
        found = self.select(wins, right, left)
        zero = self.constant(0, right.dtype)
        return self.apply("-", found, self.select(self.compare("!=", right, right), right, zero))

    def operation(self, name: str, operands: list[Term], dtype: np.dtype[Any]) -> Term:
        """A step of `lowering`, or ReLU, or a `traceable` operation."""
        if name == "gelu" and dtype == np.float32:
            return VectorMath(self, dtype).gelu(*operands)
        return lower_operation(self, name, operands, dtype, self._step)


def function_of(name: str, cells: Vector) -> Vector:
    """A method of `VectorMath`, on a vector of any length."""
    kind = cells.ir.type
    dtype = np.dtype(np.float32 if kind.element.intrinsic_name == "f32" else np.float64)
    method = getattr(VectorMath(LlvmTarget(cells.code, kind.count), dtype), name)
    return Vector(cells.code, method(Term(cells.ir, dtype)).handle)
