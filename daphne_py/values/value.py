"""Any value of a script, and what every kind of value can be asked."""

from typing import TypeAlias

from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, MatrixList
from daphne_py.values.types import OF_SCALAR, STR, Scalar, ValueType

Value: TypeAlias = Scalar | Matrix | MatrixList | Frame


def value_type(value: Scalar | Matrix | MatrixList) -> ValueType:
    return value.type if isinstance(value, Matrix | MatrixList) else OF_SCALAR[type(value)]


def data_type(value: Value) -> str:
    if isinstance(value, Matrix):
        return "matrix"
    if isinstance(value, Frame):
        return "frame"
    return "list" if isinstance(value, MatrixList) else "scalar"


def describe(value: Value) -> str:
    """The value as an error message names it, such as "a 2x3 matrix of f64"."""
    if isinstance(value, Matrix):
        return f"a {value} matrix of {value.type}"
    if isinstance(value, MatrixList):
        return f"a list of {value.type} matrices"
    if isinstance(value, Frame):
        return f"a {value} frame"
    return "a string" if value_type(value) is STR else f"a scalar of {value_type(value)}"
