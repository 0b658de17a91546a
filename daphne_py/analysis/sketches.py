"""What is known of a value before the script runs."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeGuard

from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.diagnostics import Span
from daphne_py.resolve.program import UserFunction
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.dims import Dims, shape_of
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Outline, Undecided
from daphne_py.values.types import OF_SCALAR, STR, ValueType
from daphne_py.values.value import Value

MOST_CELLS = 64  # of a matrix whose cells are worked out


def is_sketch(value: object) -> TypeGuard[Matrix]:
    """Whether it is a matrix of which only the dims and the type are known."""
    return type(value) is Matrix and type(value.storage) is Outline


class SomeScalar:
    """A scalar, whose type may be known."""

    def __init__(self, value_type: ValueType | None = None) -> None:
        self.type = value_type


class Sizes(NamedTuple):
    """A matrix's first dim and all its other dims, each None if it is unknown."""

    rows: int | None = None
    rest: Dims | None = None


class SomeMatrix:
    """A matrix of which some size or the type is unknown."""

    def __init__(self, sizes: Sizes | None = None, value_type: ValueType | None = None) -> None:
        self.sizes = sizes or Sizes()
        self.type = value_type


class NamedFunction(Function):
    """A function as a value. Only the analysis itself can call it."""

    def __init__(self, name: str, target: Builtin | tuple[UserFunction, ...]) -> None:
        self.name = name
        self.target = target

    def call(self, arguments: list[Any], wanted: int | None) -> NoReturn:
        raise Undecided

    def call_at(
        self, span: Span | None, arguments: list[Any], keywords: tuple[str, ...], wanted: int | None
    ) -> NoReturn:
        raise Undecided

    def for_python(self) -> Callable[..., Any]:
        raise Undecided


# None is a value of which nothing is known. The members of a list or a dict are `Known` too.
Known: TypeAlias = Value | SomeScalar | SomeMatrix | None


def sizes_of(value: Known) -> Sizes:
    if isinstance(value, Matrix):
        return Sizes(value.rows, value.dims[1:] if value.dims else None)
    return value.sizes if isinstance(value, SomeMatrix) else Sizes()


def type_of(value: Known) -> ValueType | None:
    is_typed = isinstance(value, Matrix | SomeMatrix | SomeScalar)
    return value.type if is_typed else OF_SCALAR.get(type(value))  # type: ignore[union-attr]


def some_matrix(sizes: Sizes, value_type: ValueType | None) -> Matrix | SomeMatrix:
    if sizes.rows is None or sizes.rest is None or value_type is None:
        return SomeMatrix(sizes, value_type)
    shape = shape_of((sizes.rows, *sizes.rest))
    return Matrix(Outline(shape), value_type)


def is_scalar(value: Known) -> bool:
    return type(value) is SomeScalar or type(value) in OF_SCALAR


def is_partial(value: Known) -> bool:
    """Whether a builtin could not take it as it is."""
    return value is None or isinstance(value, SomeScalar | SomeMatrix)


def is_constant(value: Known) -> bool:
    return type(value) in OF_SCALAR or (type(value) is Matrix and not is_sketch(value))


def blurred(value: Any) -> Any:
    """Only the outline of a value, or of each of several results."""
    if type(value) is tuple:
        return tuple(map(blurred, value))
    if isinstance(value, List | Dict):
        return with_leaves(value, map(blurred, leaves(value)))
    if isinstance(value, Matrix):
        return value if is_sketch(value) else Matrix(Outline(value.shape), value.type)
    if type(value) in OF_SCALAR:
        return SomeScalar(OF_SCALAR[type(value)])
    return value if isinstance(value, SomeScalar | SomeMatrix | Function) else None


def fingerprint(value: Known) -> object:
    """Equal for two values only if the same is known of both."""
    if isinstance(value, Matrix):
        if is_sketch(value):
            return value.dims, value.type
        if value.size <= MOST_CELLS and value.type is not STR:
            return value.dims, value.type, value.to_host().tobytes()
    elif type(value) in OF_SCALAR:
        return type(value), repr(value)  # since 0.0 equals -0.0 and NaN equals nothing
    elif isinstance(value, SomeScalar | SomeMatrix):
        return type(value), sizes_of(value), value.type
    elif isinstance(value, List | Dict):
        label = tuple(value.entries) if isinstance(value, Dict) else value.type
        return type(value), label, *map(fingerprint, value.elements)
    elif isinstance(value, NamedFunction):
        return value.target
    return value


def either(first: Any, second: Any) -> Any:
    """What holds for both. It is `first` itself whenever that says no more than is true."""
    if first is second or first is None:
        return first
    if type(first) is type(second) and isinstance(first, tuple | List | Dict):
        return _either_members(first, second)
    if (own := fingerprint(first)) == fingerprint(second):
        return first
    value_type = type_of(first) if type_of(first) is type_of(second) else None
    merged: Known = None
    if is_scalar(first) and is_scalar(second):
        merged = SomeScalar(value_type)
    elif isinstance(first, Matrix | SomeMatrix) and isinstance(second, Matrix | SomeMatrix):
        (rows, rest), other = sizes_of(first), sizes_of(second)
        sizes = Sizes(rows if rows == other.rows else None, rest if rest == other.rest else None)
        merged = some_matrix(sizes, value_type)
    return first if fingerprint(merged) == own else merged


def _either_members(first: Any, second: Any) -> Any:
    own, others = (each if type(each) is tuple else each.elements for each in (first, second))
    is_dict = isinstance(first, Dict)
    if len(own) != len(others) or (is_dict and list(first.entries) != list(second.entries)):
        return None
    merged = [either(*pair) for pair in zip(own, others, strict=True)]
    if all(a is b for a, b in zip(merged, own, strict=True)):
        return first
    return Dict(zip(first.entries, merged, strict=True)) if is_dict else type(first)(merged)
