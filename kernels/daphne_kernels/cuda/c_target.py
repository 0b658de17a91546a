"""The primitives of `lowering` as CUDA C, one statement for each."""

import math
from typing import Any

import numpy as np

from daphne_kernels.simd.codegen.lowering import BOOL, Term

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def type_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"
    return "bool" if dtype == BOOL else "float" if dtype.itemsize == 4 else "double"


class CTarget:
    """The body of one function. Its faults set `*fault`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self.may_fault = False

    def returning(self, value: Term) -> str:
        return "\n    ".join(["{", *self._lines, f"return {value.handle};"]) + "\n}"

    def named(self, expression: str, dtype: np.dtype[Any]) -> Term:
        name, kind = f"v{len(self._lines)}", type_name(dtype)
        self._lines.append(f"{kind} {name} = ({kind})({expression});")
        return Term(name, dtype)

    def constant(self, value: float, dtype: np.dtype[Any]) -> Term:
        if dtype.kind != "f":
            return self.named(f"{int(value) % 2**64}ull", dtype)
        if math.isfinite(value):
            return self.named(float(value).hex(), dtype)
        return self.named(f"__longlong_as_double({np.float64(value).view(np.int64)}ll)", dtype)

    def apply(self, symbol: str, left: Term, right: Term) -> Term:
        # Only unsigned integers may wrap, and C would widen a narrower one to a signed int.
        wraps = symbol in "+-*" and left.dtype.kind != "f"
        wide = f"(unsigned {_INTEGERS[max(4, left.dtype.itemsize)]})" if wraps else ""
        return self.named(f"{wide}{left.handle} {symbol} {wide}{right.handle}", left.dtype)

    def compare(self, relation: str, left: Term, right: Term) -> Term:
        return self.named(f"{left.handle} {relation} {right.handle}", BOOL)

    def select(self, condition: Term, then: Term, otherwise: Term) -> Term:
        return self.named(f"{condition.handle} ? {then.handle} : {otherwise.handle}", then.dtype)

    def cast(self, value: Term, dtype: np.dtype[Any]) -> Term:
        if value.dtype.kind == "f" and dtype.kind != "f":
            # C leaves the cast of a float that does not fit undefined.
            limits = np.iinfo(dtype)
            low, high = (self.constant(each, value.dtype) for each in (limits.min, limits.max + 1))
            fits = self.apply("&", self.compare(">=", value, low), self.compare("<", value, high))
            value = self.select(fits, value, self.constant(0, value.dtype))
        return self.named(value.handle, dtype)

    def function(self, name: str, *arguments: Term) -> Term:
        listed = ", ".join(each.handle for each in arguments)
        return self.named(f"{name}({listed})", arguments[0].dtype)

    def fault(self, condition: Term) -> None:
        self.may_fault = True
        self._lines.append(f"if ({condition.handle}) *fault = 1;")
