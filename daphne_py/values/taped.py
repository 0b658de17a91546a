"""Values that `grad` follows. Each knows its source: the entry of the tape that gave it."""

from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from daphne_kernels.errors import Refusal
from daphne_kernels.registry import Array
from daphne_py.values.containers import leaves, with_leaves
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Storage
from daphne_py.values.types import F32, F64, OF_SCALAR

Source: TypeAlias = tuple[Any, int]  # an entry, and the position among its results
Held = TypeVar("Held")
HOLD_CONSTANT = "stopGrad() holds a value constant"


def bypass() -> Refusal:
    message = "has no gradient rule, but is given a value that `grad` follows"
    return Refusal("gradient", f"{message}; {HOLD_CONSTANT}")


class Postponed(Storage):
    """Cells that are computed on demand. Only the tape and `Taped` hold such a matrix."""

    def result(self) -> Matrix:
        raise NotImplementedError

    def forget(self) -> None:
        """The script is done with the result, so it may go if it is cheap to compute again."""


class Taped(Storage):
    """Its cells can be read only through an operation, so that nothing bypasses the tape."""

    __slots__ = ("matrix", "source")

    def __init__(self, matrix: Matrix, source: Source) -> None:
        self.matrix, self.source, self.shape = matrix, source, matrix.shape

    def to_host(self) -> Array:
        raise bypass()

    def __del__(self, postponed: type[Postponed] = Postponed) -> None:  # a name may go at exit
        if isinstance(self.matrix.storage, postponed):
            self.matrix.storage.forget()


class TapedF64(float):
    """To the script, a scalar like any other."""

    source: Source


class TapedF32(np.float32):
    source: Source


class TapedCell(np.ndarray[Any, Any]):
    """A taped scalar as an operand. The tape hands kernels a plain array instead."""

    source: Source


OF_SCALAR[TapedF64], OF_SCALAR[TapedF32] = F64, F32


def taped(value: Held, source: Source) -> Held:
    """For a matrix or a scalar of floats."""
    held: Any = value
    if type(held) is Matrix:
        held = Matrix(Taped(held, source), held.type)
    else:
        held = TapedF32(held) if isinstance(held, np.float32) else TapedF64(held)
        held.source = source
    return cast(Held, held)


def source_of(value: Any) -> Source | None:
    if (kind := type(value)) is Matrix:
        return value.storage.source if type(value.storage) is Taped else None
    return value.source if kind is TapedF64 or kind is TapedF32 or kind is TapedCell else None


def is_postponed(value: Any) -> bool:
    return type(value) is Matrix and isinstance(value.storage, Postponed)


def settled(value: Any) -> Any:
    if type(value) is Matrix and isinstance(storage := value.storage, Postponed):
        return storage.result()
    return value


def untaped(value: Any) -> Any:
    """The same value as a constant."""
    return settled(unwrapped(value))


def unwrapped(value: Any) -> Any:
    """`untaped` for the tape itself, which leaves a postponed matrix as it is."""
    if (kind := type(value)) is Matrix:
        return value.storage.matrix if type(value.storage) is Taped else value
    if kind is TapedCell:
        return value.view(np.ndarray)
    return OF_SCALAR[kind].scalar(float(value)) if kind is TapedF64 or kind is TapedF32 else value


def as_constant(value: Any) -> Any:
    """`untaped`, also for the members of lists and dicts."""
    members = leaves(value)
    return with_leaves(value, map(untaped, members)) if any(map(source_of, members)) else value
