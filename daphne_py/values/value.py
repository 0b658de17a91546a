"""Any value of a script, and what every kind of value can be asked."""

from typing import TypeAlias

from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import OF_SCALAR, STR, Scalar, ValueType

Value: TypeAlias = Scalar | Matrix | Frame | List | Dict | Function
_DATA_TYPES: dict[type, str] = {Matrix: "matrix", Frame: "frame", List: "list", Dict: "dict"}


def value_type(value: Value) -> ValueType | None:
    """A list has one if it holds only matrices of that type."""
    return value.type if isinstance(value, Matrix | List) else OF_SCALAR.get(type(value))


def data_type(value: Value) -> str:
    return "function" if isinstance(value, Function) else _DATA_TYPES.get(type(value), "scalar")


def describe(value: Value) -> str:
    """The value as an error message names it, such as "a 2x3 matrix of f64"."""
    if isinstance(value, Matrix):
        return f"a {value} matrix of {value.type}"
    if isinstance(value, List):
        return f"a list of {value.type} matrices" if value.type else "a list"
    if isinstance(value, Dict):
        return "a dict"
    if isinstance(value, Function):
        return f"the function `{value.name}`"
    if isinstance(value, Frame):
        return f"a {value} frame"
    return "a string" if value_type(value) is STR else f"a scalar of {value_type(value)}"
