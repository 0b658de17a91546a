"""What serves as a matrix of one column: a frame of one column, and a list of scalars."""

from typing import Any

import numpy as np

from daphne_py.diagnostics import DaphneError
from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.taped import TapedF32, TapedF64
from daphne_py.values.types import F64, OF_SCALAR, STR, promote

_OTHERS = Matrix, Frame, List, Dict, Function


def as_column(value: Any) -> Any:
    """The matrix that the value stands for. Any other value comes back as it is."""
    if type(value) is Frame:
        return value.columns[0] if value.cols == 1 else value
    if type(value) is not List or value.type:
        return value
    kinds = set(map(type, elements := value.elements))
    if not kinds <= OF_SCALAR.keys():
        if all(type(each) in OF_SCALAR or isinstance(each, _OTHERS) for each in elements):
            return value
        raise Undecided  # `check` knows some member only in part
    if kinds & {TapedF32, TapedF64}:
        message = "a list of values that `grad` follows cannot serve as a matrix"
        raise DaphneError("gradient", message, hint="write the matrix as `[a, b]`, or use rbind")
    types = {OF_SCALAR[each] for each in kinds} or {F64}
    if STR in types and len(types) > 1:
        return value
    common = promote(*types)
    if common.is_integer and len(types) > 1:
        limits = np.iinfo(common.dtype)
        elements = [int(each) for each in elements]
        if not limits.min <= min(elements) <= max(elements) <= limits.max:
            common = F64
    return Matrix(np.array(elements, common.dtype).reshape(-1, 1), common)
