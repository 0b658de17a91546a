"""Explicit casts, and the implicit ones that let a value serve as a number, a size or a truth."""

import math

import numpy as np

from daphne_kernels.reference.convert import convert
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.exactness import exact_type, exactly_as
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix, MatrixList, require_room
from daphne_py.values.types import BY_NAME, F32, F64, OF_SCALAR, SI64, STR, Scalar, ValueType
from daphne_py.values.value import Value, describe

_BYTES_PER_COLUMN = 500  # of the Python objects that a frame has for it


def wrong_type(what: str, wanted: str, value: Value, hint: str | None = None) -> DaphneError:
    return DaphneError(
        "type-mismatch", f"{what} must be {wanted}, not {describe(value)}", hint=hint
    )


def cast_scalar(value: Scalar, target: ValueType) -> Scalar:
    source = OF_SCALAR[type(value)]
    if source is target:
        return value
    if target is F64 and source is not STR:
        return float(value)
    if target is SI64 and source is not STR and -(2**63) <= float(value) < 2**63:
        return int(value)
    if target is F32 and source is not STR and abs(float(value)) < 2**53:  # it is rounded only once
        return np.float32(float(value))
    return target.scalar(convert(np.array([value], source.dtype), target.dtype)[0])


def as_matrix(value: Scalar) -> Matrix:
    value_type = OF_SCALAR[type(value)]
    return Matrix(np.array(value, value_type.dtype, ndmin=2), value_type)


def to_scalar(value: Value, what: str) -> Scalar:
    """A scalar, or the one cell of a 1x1 matrix. `what` names the value in the error."""
    if isinstance(value, Matrix):
        if value.shape == (1, 1):
            return value.type.scalar(value.cells[0, 0])
    elif not isinstance(value, (MatrixList, Frame)):
        return value
    raise wrong_type(what, "a scalar or a 1x1 matrix", value)


def to_number(value: Value, what: str) -> Scalar:
    scalar = to_scalar(value, what)
    if isinstance(scalar, str):
        raise wrong_type(what, "a number", value)
    return scalar


def to_integer(value: Value, what: str) -> int:
    """The number truncated toward zero, exactly: it neither wraps nor saturates."""
    if type(value) is int:
        return value
    number = to_number(value, what)
    if not math.isfinite(float(number)):
        raise DaphneError("bad-argument", f"{what} must be a finite number, not {number}")
    return int(number)


def to_truth(value: Value, what: str) -> bool:
    return bool(to_number(value, what))


def loop_range(bounds: list[Value]) -> range:
    """The values of `for (i in start:stop[:step])`. The end is included."""
    start, stop, *given = (int(cast_scalar(to_number(b, "a loop bound"), SI64)) for b in bounds)
    step = given[0] if given else 1 if stop >= start else -1
    if not step:
        raise DaphneError("bad-argument", "the step of a for loop is 0, once cut to an integer")
    return range(start, stop + (1 if step > 0 else -1), step)


def cast(value: Value, target: TypeSpec) -> Value:
    """`as.matrix<f64>(value)` and its shorter forms."""
    if isinstance(value, MatrixList) or target.data_type == "list":
        raise DaphneError("type-mismatch", f"cannot cast {describe(value)} to {target}")
    value_type = BY_NAME.get(target.value_type or "")
    if isinstance(value, Frame):
        if target.data_type in (None, "frame"):
            columns = [column.astype(value_type or column.type) for column in value.columns]
            return Frame(value.labels, columns, value.rows)
        value = _frame_as_matrix(value, value_type)
    if target.data_type == "scalar":
        value = to_scalar(value, "what is cast to a scalar")
    elif target.data_type and not isinstance(value, Matrix):
        value = as_matrix(value)
    if not isinstance(value, Matrix):
        return cast_scalar(value, value_type) if value_type else value
    value = value.astype(value_type or value.type)
    return _matrix_as_frame(value) if target.data_type == "frame" else value


def _frame_as_matrix(frame: Frame, value_type: ValueType | None) -> Matrix:
    """A type that is not given is one that changes no value."""
    converted = (lambda column, to: column.astype(to)) if value_type else exactly_as
    value_type = value_type or (exact_type(frame.columns) if frame.columns else F64)
    if value_type is None:
        message = "no one type holds the values of all the frame's columns exactly"
        raise DaphneError("domain", message, hint="as.matrix<f64>() rounds the large integers")
    if frame.cols == 1:
        return frame.columns[0].astype(value_type)
    require_room(frame.shape, value_type)
    cells = np.empty(frame.shape, value_type.dtype, order="F")
    for position, column in enumerate(frame.columns):
        cells[:, position : position + 1] = converted(column, value_type).cells
    return Matrix(cells, value_type)


def _matrix_as_frame(matrix: Matrix) -> Frame:
    memory.require(matrix.cols * _BYTES_PER_COLUMN, f"a frame of {matrix.cols} columns")
    cells = matrix.cells
    columns = (Matrix(cells[:, j : j + 1], matrix.type) for j in range(matrix.cols))
    return Frame(default_labels(matrix.cols), columns, matrix.rows)
