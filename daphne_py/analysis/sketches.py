"""What is known of a value before the script runs."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from daphne_kernels.registry import Array, Operation
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import DaphneError, Span, warning
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import OF_SCALAR, Scalar, ValueType
from daphne_py.values.value import Value


class Undecided(Exception):
    """The answer depends on something that only a run can tell."""


class _NoCells:
    def __getattr__(self, name: str) -> NoReturn:
        raise Undecided


class Sketch(Matrix):
    """A matrix of known shape and type."""

    def __init__(self, shape: Shape, value_type: ValueType) -> None:
        self.shape = shape
        self.type = value_type

    def __getattr__(self, name: str) -> NoReturn:
        """Reached for `cells`, the one attribute that is not set."""
        raise Undecided

    def astype(self, value_type: ValueType) -> "Sketch":
        return Sketch(self.shape, value_type)

    def transposed(self) -> "Sketch":
        return Sketch((self.cols, self.rows), self.type)

    def flat(self) -> Any:
        return _NoCells()


class SomeScalar:
    """A scalar of known type."""

    def __init__(self, value_type: ValueType) -> None:
        self.type = value_type


# None is a value of which nothing is known.
Known: TypeAlias = Value | SomeScalar | None


def outline(value: Known) -> tuple[Shape | None, ValueType] | None:
    """A matrix's shape and type, or a scalar's type."""
    if isinstance(value, Matrix):
        return value.shape, value.type
    value_type = value.type if isinstance(value, SomeScalar) else OF_SCALAR.get(type(value))
    return (None, value_type) if value_type else None


def blurred(value: Known) -> Known:
    """Only the outline of the value."""
    if (known := outline(value)) is None:
        return None
    shape, value_type = known
    return Sketch(shape, value_type) if shape else SomeScalar(value_type)


def either(first: Known, second: Known) -> Known:
    """What holds for both. It is `first` itself whenever that says no more than is true."""
    if first is second:
        return first
    if outline(first) is None or outline(first) != outline(second):
        return None
    # Printed forms, since 0.0 equals -0.0 and NaN equals nothing.
    same_scalar = type(first) in OF_SCALAR and repr(first) == repr(second)
    return first if same_scalar or isinstance(first, Sketch | SomeScalar) else blurred(first)


def stand_in(value: Known) -> Known:
    """A harmless value of the same type, for a scalar whose own cannot change an outline."""
    return value.type.scalar(1) if isinstance(value, SomeScalar) else value


class SketchSite(Site):
    """Gives the outline of a result in place of running its kernel, except on plain scalars."""

    computes = False

    def __init__(
        self, span: Span, operation: Operation | None, report: Callable[[DaphneError], None]
    ) -> None:
        super().__init__(Context(), span, operation)
        self.report = report

    def run(self, *operands: object, spare: Array | None = None) -> NoReturn:
        raise Undecided

    def matrix(
        self, shape: Shape, value_type: ValueType, *operands: object, spare: Array | None = None
    ) -> Matrix:
        return Sketch(shape, value_type)

    view = matrix

    def matrices(
        self, shapes: tuple[Shape, ...], value_type: ValueType, *operands: object
    ) -> tuple[Matrix, ...]:
        return tuple(Sketch(shape, value_type) for shape in shapes)

    def scalar(self, value_type: ValueType, *operands: object) -> Any:
        if any(isinstance(operand, Matrix) for operand in operands):
            return SomeScalar(value_type)
        result: Scalar = Site(self.context, self.span, self.operation).scalar(value_type, *operands)
        return result

    def warn(self, code: str, message: str, hint: str | None = None) -> None:
        self.report(warning(code, message, self.span, hint))

    def watch_integer_power(self, base: Any, exponent: Any) -> None:
        if not isinstance(exponent, Sketch):
            super().watch_integer_power(base, exponent)
