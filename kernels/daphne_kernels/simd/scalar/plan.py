"""Programs of scalar instructions and jumps, compiled to native code. Hot loops become these.

A program's only contact with the outside is the memory whose address it finds in `STATE`.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.simd.units import VectorUnit

# The C library's functions. Their addresses are passed in, so the code needs no linker.
LIBRARY = (
    "exp",
    "log",
    "pow",
    "fmod",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
)
INTERRUPTED = -1


class Register(NamedTuple):
    number: int
    dtype: np.dtype[Any]
    is_register: bool = True  # or it would equal the constant of its number

    def __repr__(self) -> str:
        return f"r{self.number}{self.dtype.str}"  # for the cache key; a dtype's own is slow


class Constant(NamedTuple):
    value: float
    dtype: np.dtype[Any]


Operand: TypeAlias = Register | Constant
STATE = Register(0, np.dtype(np.int64))

# ("compute", register, name, *operands)   an operation of `lowering`, or a step of an extreme
# ("load", register, address), ("store", address, operand)
# ("label", label), ("jump", label), ("branch", condition, then, otherwise)
# ("on_fault", label)   where the operations after it jump in place of raising an error
# ("poll",)             now and then lets Python handle signals; every cycle must have one
# ("exit", code)
Instruction: TypeAlias = tuple[Any, ...]


class ScalarPlan(NamedTuple):
    instructions: list[Instruction]
    unit: VectorUnit
