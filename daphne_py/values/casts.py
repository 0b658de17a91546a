"""Casts of scalars, and those that let a value serve as a number, a size or a truth."""

import math

import numpy as np

from daphne_kernels.reference.convert import convert
from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import Taped, source_of, taped, untaped
from daphne_py.values.types import F32, F64, OF_SCALAR, SI64, STR, Scalar, ValueType
from daphne_py.values.value import Value, describe


def wrong_type(what: str, wanted: str, value: Value, hint: str | None = None) -> DaphneError:
    if not hint and type(value) is Frame and value.cols > 1 and wanted.endswith("a matrix"):
        hint = 'pick one column, as in `F["age"]`, or take all with as.matrix(F)'
    return DaphneError(
        "type-mismatch", f"{what} must be {wanted}, not {describe(value)}", hint=hint
    )


def cast_scalar(value: Scalar, target: ValueType) -> Scalar:
    source = OF_SCALAR[type(value)]
    if source is target:
        return value
    if target.is_float and (origin := source_of(value)):
        return taped(cast_scalar(untaped(value), target), origin)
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
            if type(value.storage) is Taped:
                return taped(to_scalar(value.storage.matrix, what), value.storage.source)
            return value.type.scalar(value.storage.to_host()[0, 0])
    elif type(value) in OF_SCALAR:
        return value  # type: ignore[return-value]
    elif type(value) is Frame and value.shape == (1, 1):
        return to_scalar(value.columns[0], what)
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
    start, stop, *given = [
        b if type(b) is int else int(cast_scalar(to_number(b, "a loop bound"), SI64))
        for b in bounds
    ]
    step = given[0] if given else 1 if stop >= start else -1
    if not step:
        raise DaphneError("bad-argument", "the step of a for loop is 0, once cut to an integer")
    return range(start, stop + (1 if step > 0 else -1), step)
