"""What a builtin's parameter accepts, as its Python annotation says."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import (
    cast_scalar,
    to_integer,
    to_number,
    to_scalar,
    to_truth,
    wrong_type,
)
from daphne_py.values.columns import as_column
from daphne_py.values.containers import Dict, List
from daphne_py.values.dims import MOST_DIMS
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import HOLD_CONSTANT, TapedCell, source_of, untaped
from daphne_py.values.types import STR, Scalar, ValueType
from daphne_py.values.value import Value


class Kind(NamedTuple):
    name: str
    # Takes the argument and how to name it in an error; gives what the builtin receives.
    accept: Callable[[Any, str], Any]
    is_scalar: bool = False  # a 1x1 matrix gives its cell, which may flow into the result


def to_matrix(value: Value, what: str) -> Matrix:
    if isinstance(value, Matrix):
        return value
    if not isinstance(column := as_column(value), Matrix):
        raise wrong_type(what, "a matrix", value)
    return column


def to_numeric_matrix(value: Value, what: str) -> Matrix:
    matrix = to_matrix(value, what)
    if matrix.type is STR:
        raise wrong_type(what, "a matrix of numbers", matrix)
    return matrix


def _to_cells(value: Value, what: str) -> Value:
    value = as_column(value)
    return to_numeric_matrix(value, what) if isinstance(value, Matrix) else to_number(value, what)


def to_count(value: Value, what: str) -> int:
    count = to_integer(value, what)
    if count < 0:
        raise DaphneError("bad-argument", f"{what} must not be negative, but is {count}")
    if count >= 2**63:
        raise DaphneError("too-large", f"{what} is {count:g}, which overflows a size")
    return count


def to_integers(value: Value, what: str) -> tuple[int, ...]:
    """Sizes or axes: one, or a column or row of them."""
    if not isinstance(value := as_column(value), Matrix):
        return (to_integer(value, what),)
    if value.size and 1 not in to_numeric_matrix(value, what).shape:
        raise wrong_type(what, "an integer or a column of them", value)
    if value.size > MOST_DIMS:
        message = f"{what} has {value.size} numbers, but a matrix has at most {MOST_DIMS} dims"
        raise DaphneError("too-large", message)
    cells = untaped(value).to_host().flat
    return tuple(to_integer(value.type.scalar(cell), what) for cell in cells)


def to_text(value: Value, what: str) -> str:
    value = as_column(value) if type(value) is Frame else value
    text = to_scalar(value, what) if isinstance(value, Matrix) and value.type is STR else value
    if not isinstance(text, str):
        raise wrong_type(what, "a string", value)
    return text


def _only(wanted: Any, name: str) -> Kind:
    def accept(value: Value, what: str) -> Any:
        if not isinstance(value, wanted):
            raise wrong_type(what, "a " + name.replace(" or ", " or a "), value)
        return value

    return Kind(name, accept)


def to_frame(value: Value, what: str) -> Frame:
    if not isinstance(value, Frame):
        raise wrong_type(what, "a frame", value)
    return value


def to_table(value: Value, what: str) -> Matrix | Frame:
    if isinstance(value, Matrix | Frame):
        return value
    if not isinstance(column := as_column(value), Matrix):
        raise wrong_type(what, "a matrix or a frame", value)
    return column


def _to_setting(value: Value, what: str) -> float:
    """A number that kernels take as it is, where the tape does not see it."""
    if source_of(number := to_number(value, what)):
        raise DaphneError("gradient", f"{what} has no gradient rule", hint=HOLD_CONSTANT)
    return float(number)


def as_cell(value: Scalar, value_type: ValueType, ndmin: int = 0) -> Array:
    """A scalar as kernels take it: an array of the given type, by default without dimensions."""
    cell = np.array(value := cast_scalar(value, value_type), value_type.dtype, ndmin=ndmin)
    if source := source_of(value):
        followed = cell.view(TapedCell)
        followed.source = source
        return followed
    return cell


# No size depends on the values of these, so `daphpy check` need not know them.
NUMBER_OR_MATRIX = Kind("number or matrix", _to_cells)
CELL_NUMBER = Kind("numeric scalar", to_number, True)
# In a list, which is then the call's only hold on it, so that a builtin can overwrite it.
HANDED = Kind("any", lambda value, what: [value])

Handed: TypeAlias = Annotated[list[Any], HANDED]
Numbers: TypeAlias = Annotated[Matrix, Kind("matrix", to_numeric_matrix)]
Number: TypeAlias = Annotated[Scalar, Kind("number", to_number, True)]
Integers: TypeAlias = Annotated[tuple[int, ...], Kind("integers", to_integers)]
NumberOrNumbers: TypeAlias = Annotated[Matrix | Scalar, NUMBER_OR_MATRIX]
CellNumber: TypeAlias = Annotated[Scalar, CELL_NUMBER]
Count: TypeAlias = Annotated[int, Kind("size", to_count)]

FUNCTION = _only(Function, "function")
PLAIN_KINDS: dict[object, Kind] = {
    Value: Kind("any", lambda value, what: value),
    Matrix: Kind("matrix", to_matrix),
    Frame: Kind("frame", to_frame),
    Matrix | Frame: Kind("matrix or frame", to_table),
    List: _only(List, "list"),
    Dict: _only(Dict, "dict"),
    Frame | Dict: _only(Frame | Dict, "frame or dict"),
    List | Dict: _only(List | Dict, "list or dict"),
    Scalar: Kind("scalar", to_scalar, True),
    Function: FUNCTION,
    int: Kind("integer", to_integer),
    float: Kind("number", _to_setting, True),
    bool: Kind("bool", to_truth),
    str: Kind("str", to_text),
}
