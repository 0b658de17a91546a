"""Value types, and the Python objects that stand for scalars of each."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

# si64, f64, bool and str are Python's own types. The rest are NumPy scalars, and `Size`.
Scalar: TypeAlias = int | float | str | np.number[Any]


class Size(int):
    """DAPHNE's hidden type of counts and positions: unsigned, yet below si64 in promotion."""

    __slots__ = ()


class ValueType:
    """The type of one cell. There is one object for each, so they compare by identity."""

    __slots__ = ("dtype", "is_float", "is_integer", "name", "printed", "rank", "scalar")

    def __init__(
        self, rank: int, name: str, printed: str, dtype: DTypeLike, scalar: Callable[[Any], Scalar]
    ) -> None:
        self.rank = rank  # a mixed operation takes the type of higher rank
        self.name = name
        self.printed = printed
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.scalar = scalar  # makes a cell of a NumPy array a scalar of the language
        self.is_float = self.dtype.kind == "f"
        self.is_integer = self.dtype.kind in "iu"

    def __repr__(self) -> str:
        return self.name


BOOL = ValueType(0, "bool", "bool", np.bool_, bool)
SI8 = ValueType(1, "si8", "int8_t", np.int8, np.int8)
UI8 = ValueType(2, "ui8", "uint8_t", np.uint8, np.uint8)
SI32 = ValueType(3, "si32", "int32_t", np.int32, np.int32)
UI32 = ValueType(4, "ui32", "uint32_t", np.uint32, np.uint32)
SIZE = ValueType(5, "size", "uint64_t", np.uint64, Size)
SI64 = ValueType(6, "si64", "int64_t", np.int64, int)
UI64 = ValueType(7, "ui64", "uint64_t", np.uint64, np.uint64)
F32 = ValueType(8, "f32", "float", np.float32, np.float32)
F64 = ValueType(9, "f64", "double", np.float64, float)
STR = ValueType(10, "str", "std::string", object, str)

_ALL = (BOOL, SI8, UI8, SI32, UI32, SIZE, SI64, UI64, F32, F64, STR)
BY_NAME = {value_type.name: value_type for value_type in _ALL}
BY_DTYPE = {value_type.dtype: value_type for value_type in _ALL if value_type is not SIZE}
OF_SCALAR: dict[object, ValueType] = {value_type.scalar: value_type for value_type in _ALL}


def promote(first: ValueType, *others: ValueType) -> ValueType:
    for other in others:
        if other.rank > first.rank:
            first = other
    return first


def widened(value_type: ValueType) -> ValueType:
    """The type of a sum: bools and integers of 8 or 32 bits become si64, signed or not."""
    return SI64 if value_type.rank < SIZE.rank else value_type


def floating(value_type: ValueType) -> ValueType:
    """The type of a result that has fractions: f32 stays, and any other number becomes f64."""
    return F32 if value_type is F32 else F64
