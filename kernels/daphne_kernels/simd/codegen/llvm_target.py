"""The primitives of `lowering` as LLVM instructions, on one cell or on a vector of cells.

No instruction has a fast-math flag, so LLVM neither contracts nor reorders float arithmetic.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code
from daphne_kernels.simd.codegen.lowering import BOOL, Term

# For floats, signed integers, and unsigned integers and bools.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and_", "and_"),
    "|": ("", "or_", "or_"),
}
INTRINSICS = ("sqrt", "fabs", "floor", "ceil", "trunc", "copysign")


class LlvmTarget:
    """A subclass adds `fault`, and the functions that are no instructions."""

    def __init__(self, code: Code, lanes: int | None) -> None:
        self.code = code
        self.emit = code.emit
        self.lanes = lanes

    def cell_type(self, dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "f":
            return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
        return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)

    def type_of(self, dtype: np.dtype[Any]) -> Any:
        cell = self.cell_type(dtype)
        return ir.VectorType(cell, self.lanes) if self.lanes else cell

    def mangled(self, dtype: np.dtype[Any]) -> str:
        """The type as the names of intrinsics have it."""
        return (f"v{self.lanes}" if self.lanes else "") + str(self.cell_type(dtype).intrinsic_name)

    def constant(self, value: float, dtype: np.dtype[Any]) -> Term:
        cell = self.cell_type(dtype)(float(value) if dtype.kind == "f" else int(value))
        return Term(self.type_of(dtype)([cell] * self.lanes) if self.lanes else cell, dtype)

    def apply(self, symbol: str, left: Term, right: Term) -> Term:
        name = _INSTRUCTIONS[symbol][{"f": 0, "i": 1}.get(left.dtype.kind, 2)]
        return Term(getattr(self.emit, name)(left.handle, right.handle), left.dtype)

    def compare(self, relation: str, left: Term, right: Term) -> Term:
        if left.dtype.kind == "f":
            compare = self.emit.fcmp_unordered if relation == "!=" else self.emit.fcmp_ordered
        else:
            compare = self.emit.icmp_signed if left.dtype.kind == "i" else self.emit.icmp_unsigned
        return Term(compare(relation, left.handle, right.handle), BOOL)

    def select(self, condition: Term, then: Term, otherwise: Term) -> Term:
        return Term(self.emit.select(condition.handle, then.handle, otherwise.handle), then.dtype)

    def cast(self, value: Term, dtype: np.dtype[Any]) -> Term:
        source, wanted = value.dtype, self.type_of(dtype)
        if value.handle.type == wanted:
            return Term(value.handle, dtype)
        grows = source == BOOL or dtype.itemsize > source.itemsize
        if source.kind == "f" and dtype.kind == "f":
            name = "fpext" if grows else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = "trunc" if not grows else "sext" if source.kind == "i" else "zext"
        return Term(getattr(self.emit, name)(value.handle, wanted), dtype)

    def function(self, name: str, *arguments: Term) -> Term:
        dtype = arguments[0].dtype
        handles = [argument.handle for argument in arguments]
        intrinsic = f"llvm.{name}.{self.mangled(dtype)}"
        return Term(self.code.call(intrinsic, self.type_of(dtype), *handles), dtype)

    def stored(self, value: Term) -> Term:
        """The value as memory holds it: a bool takes a byte."""
        return self.cast(value, stored_type(value.dtype))

    def loaded(self, handle: Any, dtype: np.dtype[Any]) -> Term:
        value = Term(handle, stored_type(dtype))
        return self.compare("!=", value, self.constant(0, value.dtype)) if dtype == BOOL else value


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint8) if dtype == BOOL else dtype
