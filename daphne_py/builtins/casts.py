"""The casts that a script asks for: with `as.`, or by declaring a type."""

import numpy as np

from daphne_kernels.reference.convert import convert
from daphne_kernels.system import memory
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.literals import single_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.casts import cast_scalar, to_scalar, wrong_type
from daphne_py.values.columns import as_column
from daphne_py.values.conformance import conversion_cost
from daphne_py.values.containers import Dict, List
from daphne_py.values.exactness import exact_type, exactly_as
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import BY_NAME, F64, OF_SCALAR, STR, Scalar, ValueType
from daphne_py.values.value import Value, describe

_BYTES_PER_COLUMN = 500  # of the Python objects that a frame has for it
_ANY_MATRIX, _ANY_SCALAR = TypeSpec("matrix", None), TypeSpec("scalar", None)


def in_type(site: Site, value: Scalar | Matrix, value_type: ValueType) -> Scalar | Matrix:
    if isinstance(value, Matrix):
        return site.cast(value, value_type)
    if site.context.computes or (own := OF_SCALAR[type(value)]) is value_type:
        return cast_scalar(value, value_type)
    operands = as_cell(value, own, 1), value_type.dtype
    return site.apply(convert, operands, (None, value_type))


def cast(site: Site, value: Value, target: TypeSpec) -> Value:
    """`as.matrix<f64>(value)` and its shorter forms."""
    if target == _ANY_SCALAR and type(value) is Matrix and site.context.computes:
        return to_scalar(value, "what is cast to a scalar")
    if type(value) is List and target.data_type in (None, "matrix", "frame"):
        value = as_column(value)
    if isinstance(value, List | Dict | Function) or target.data_type in (
        "list",
        "dict",
        "function",
    ):
        raise DaphneError("type-mismatch", f"cannot cast {describe(value)} to {target}")
    value_type = BY_NAME.get(target.value_type or "")
    if isinstance(value, Frame):
        if target.data_type in (None, "frame"):
            columns = [site.cast(each, value_type or each.type) for each in value.columns]
            return Frame(value.labels, columns, value.rows)
        value = _frame_as_matrix(site, value, value_type)
    if target.data_type == "scalar":
        value = to_scalar(site.item(value), "what is cast to a scalar")
    elif target.data_type and not isinstance(value, Matrix):
        value = single_cell(site, value)
    if value_type:
        value = in_type(site, value, value_type)
    if target.data_type == "frame" and isinstance(value, Matrix):
        return _matrix_as_frame(value)
    return value


def conform(site: Site, value: Value, spec: TypeSpec, what: str) -> Value:
    """Fits a value to the type that a parameter or a result declares."""
    if type(value) is Matrix and spec == _ANY_MATRIX:
        return value
    scalar_type, target = OF_SCALAR.get(type(value)), BY_NAME.get(spec.value_type or "")
    if scalar_type and target and not spec.data_type and (scalar_type is STR) == (target is STR):
        return value if scalar_type is target else in_type(site, value, target)  # type: ignore[arg-type]
    cost = conversion_cost(value, spec)
    if cost is None:
        raise wrong_type(what, str(spec), value)
    return cast(site, value, spec._replace(data_type=spec.data_type or "scalar")) if cost else value


def _frame_as_matrix(site: Site, frame: Frame, value_type: ValueType | None) -> Matrix:
    """A type that is not given is one that changes no value."""
    converted = site.cast if value_type else exactly_as
    value_type = value_type or (exact_type(frame.columns) if frame.columns else F64)
    if value_type is None:
        message = "no one type holds the values of all the frame's columns exactly"
        raise DaphneError("domain", message, hint="as.matrix<f64>() rounds the large integers")
    if frame.cols == 1:
        return site.cast(frame.columns[0], value_type)
    require_room(frame.shape, value_type)
    cells = np.empty(frame.shape, value_type.dtype, order="F")
    for position, column in enumerate(frame.columns):
        cells[:, position : position + 1] = converted(column, value_type).to_host()
    return Matrix(cells, value_type)


def _matrix_as_frame(matrix: Matrix) -> Frame:
    memory.require(matrix.cols * _BYTES_PER_COLUMN, f"a frame of {matrix.cols} columns")
    cells = matrix.to_host()
    columns = (Matrix(cells[:, j : j + 1], matrix.type) for j in range(matrix.cols))
    return Frame(default_labels(matrix.cols), columns, matrix.rows)
