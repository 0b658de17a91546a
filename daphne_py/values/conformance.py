"""How well a value fits the type that a parameter or a result declares."""

from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.containers import List
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BY_NAME, F64, OF_SCALAR, STR, ValueType
from daphne_py.values.value import Value, data_type, value_type

_TO_SCALAR_COST = 8
_TO_MATRIX_COST = 256  # so that any overload which takes a frame or a list as it is comes first


def type_key(value: Value) -> object:
    """All that `conversion_cost` looks at."""
    if isinstance(value, Matrix):
        return value.type, value.shape == (1, 1)
    if isinstance(value, Frame):
        return frozenset(column.type for column in value.columns), value.cols == 1
    if isinstance(value, List):
        return List, value.type, not value.length, _column_type(value)
    return type(value)


def _column_type(value: Frame | List) -> ValueType | None:
    """Of what may serve as a column. A list is judged by its first element, which is quick."""
    if isinstance(value, Frame):
        return value.columns[0].type if value.cols == 1 else None
    return OF_SCALAR.get(type(value.member(0))) if value.length else value.type or F64


def conversion_cost(value: Value, spec: TypeSpec | None) -> int | None:
    """0 for an exact match, more for a cast that changes more, and None if no cast will do."""
    if spec is None:
        return 0
    wanted, cost = spec.data_type or "scalar", 0
    if wanted == "scalar" and isinstance(value, Matrix) and value.shape == (1, 1):
        cost = _TO_SCALAR_COST
    elif wanted == "matrix" and isinstance(value, Frame | List):
        own, target = _column_type(value), BY_NAME.get(spec.value_type or "")
        if own is None or (target and (own is STR) != (target is STR)):
            return None
        return _TO_MATRIX_COST + (_cast_cost(own, target) if target and target is not own else 0)
    elif wanted != data_type(value):
        return None
    if spec.value_type is None:
        return cost
    target = BY_NAME[spec.value_type]
    if isinstance(value, Frame):
        return 0 if all(column.type is target for column in value.columns) else None
    source = value_type(value)
    if target is source or (isinstance(value, List) and not (source or value.length)):
        return cost
    if source is None or STR in (target, source) or wanted not in ("scalar", "matrix"):
        return None
    return cost + _cast_cost(source, target)


def _cast_cost(source: ValueType, target: ValueType) -> int:
    return 1 + (source.is_float != target.is_float) + 2 * (target.rank < source.rank)
