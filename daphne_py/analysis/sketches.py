"""What is known of a value before the script runs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeGuard

from daphne_kernels.reference.construct import literal
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.reorganize import item
from daphne_kernels.registry import Operation
from daphne_py.builtins.site import Context, Executor, Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import ANY_ROWS, Outline, Spec, Undecided
from daphne_py.values.types import OF_SCALAR, ValueType
from daphne_py.values.value import Value


def is_sketch(value: object) -> TypeGuard[Matrix]:
    """Whether it is a matrix of which only the shape and the type are known."""
    return type(value) is Matrix and type(value.storage) is Outline


class SomeScalar:
    """A scalar of known type."""

    def __init__(self, value_type: ValueType) -> None:
        self.type = value_type


# None is a value of which nothing is known.
Known: TypeAlias = Value | SomeScalar | None


def outline(value: Known) -> Spec | None:
    """A matrix's shape and type, or a scalar's type."""
    if isinstance(value, Matrix):
        return value.shape, value.type
    value_type = value.type if isinstance(value, SomeScalar) else OF_SCALAR.get(type(value))
    return (None, value_type) if value_type else None


def blurred(value: Known) -> Known:
    """Only the outline of the value."""
    return _of_outline(known) if (known := outline(value)) else None


def _of_outline(spec: Spec) -> Matrix | SomeScalar:
    shape, value_type = spec
    return Matrix(Outline(shape), value_type) if shape else SomeScalar(value_type)


def either(first: Known, second: Known) -> Known:
    """What holds for both. It is `first` itself whenever that says no more than is true."""
    if first is second:
        return first
    if outline(first) is None or outline(first) != outline(second):
        return None
    if isinstance(first, Matrix) and isinstance(second, Matrix) and first.dims != second.dims:
        return None
    # Printed forms, since 0.0 equals -0.0 and NaN equals nothing.
    same_scalar = type(first) in OF_SCALAR and repr(first) == repr(second)
    return first if same_scalar or is_sketch(first) or type(first) is SomeScalar else blurred(first)


def stand_in(value: Known) -> Known:
    """A harmless value of the same type, for a scalar whose own cannot change an outline."""
    return value.type.scalar(1) if isinstance(value, SomeScalar) else value


class Sketcher(Executor):
    """Gives the outlines of results. It computes only constants: literals, scalars, their casts."""

    computes = False
    is_dry_run = True

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        is_scalar = specs[0][0] is None and not any(type(each) is Matrix for each in operands)
        is_cast = operation is convert and not is_sketch(operands[0])
        if is_scalar or is_cast or operation in (literal, item):
            return super().apply(site, operation, operands, specs)
        if any(shape and shape[0] == ANY_ROWS for shape, _ in specs):
            raise Undecided
        return _of_outline(specs[0]) if len(specs) == 1 else tuple(map(_of_outline, specs))

    def watch_integer_power(self, site: Site, base: Any, exponent: Any) -> None:
        if not is_sketch(exponent):
            super().watch_integer_power(site, base, exponent)


class SketchContext(Context):
    def __init__(self, report: Callable[[DaphneError], None]) -> None:
        super().__init__()
        self.executor, self.computes, self._report = Sketcher(), False, report

    def warn(self, finding: DaphneError) -> None:
        self._report(finding)
