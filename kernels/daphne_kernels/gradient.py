"""What gradient rules are written with. Each rule stands beside its operation, as its `gradient`.

A rule is called before the operation runs, with its result and then its operands, each matrix as
a `Term`. It gives pullbacks: functions from the result's gradient to an operand's. Only what the
wanted pullbacks close over is kept, so a rule takes a shape out of a term beforehand.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.geometry import Selection, extent
from daphne_kernels.registry import OPERATIONS, Array, Operation

Shape: TypeAlias = tuple[int, int]


def _operator(name: str, reflected: bool = False) -> Callable[["Term", Any], "Term"]:
    """By name, since the modules that declare the operations import this one."""

    def method(term: "Term", other: Any) -> "Term":
        return apply(OPERATIONS[name], *((other, term) if reflected else (term, other)))

    return method


class Term(ABC):
    """A matrix, wherever it is held. Operations on it can be differentiated in turn."""

    __slots__ = ()
    shape: Shape
    dtype: np.dtype[Any]
    is_wanted: bool  # whether a gradient for this operand may be asked for

    @abstractmethod
    def run(self, operation: Operation, operands: Sequence[Any], shapes: Sequence[Shape]) -> Any:
        """A term for each shape. Floats of two types, and numbers, are cast to the wider one."""

    @abstractmethod
    def assigned(self, rows: Selection, cols: Selection, values: "Term") -> "Term":
        """With a region written, in place if it can be. So this term must not be used again."""

    @abstractmethod
    def on_host(self, positions: Array) -> Array:
        """Positions as a NumPy array, if a device holds them."""

    @property
    @abstractmethod
    def constant(self) -> float | None:
        """The value of a scalar operand that no gradient is asked for."""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__ = _operator("power")
    __lt__, __gt__ = _operator("less"), _operator("greater")

    def __neg__(self) -> "Term":
        return apply(OPERATIONS["negative"], self)

    def __matmul__(self, other: "Term") -> "Term":
        return apply(OPERATIONS["matmul"], self, other, shape=(self.shape[0], other.shape[1]))

    @property
    def T(self) -> "Term":
        return apply(OPERATIONS["transpose"], self, shape=(self.shape[1], self.shape[0]))

    def reshaped(self, shape: Shape) -> "Term":
        if shape == self.shape:
            return self
        return apply(OPERATIONS["reshape"], self, shape, shape=shape)

    def sum(self, axis: int | None = None) -> "Term":
        """`axis` is NumPy's, and stays with size 1."""
        rows, cols = self.shape
        shape = rows if axis == 1 else 1, cols if axis == 0 else 1
        return apply(OPERATIONS["total"], self, axis, shape=shape)

    def region(self, rows: Selection | None, cols: Selection | None = None) -> "Term":
        """None selects all."""
        down = slice(0, self.shape[0]) if rows is None else rows
        across = slice(0, self.shape[1]) if cols is None else cols
        return apply(
            OPERATIONS["extract"], self, down, across, shape=(extent(down), extent(across))
        )

    def filled(self, value: float, shape: Shape) -> "Term":
        """A constant of this term's type."""
        result: Term = self.run(OPERATIONS["fill"], (np.array(value, self.dtype), *shape), [shape])
        return result


def apply(operation: Operation, *operands: Any, shape: Shape | None = None) -> Term:
    """Without `shape`, the result has that of the terms broadcast together."""
    terms = [each for each in operands if isinstance(each, Term)]
    if shape is None:
        shape = terms[0].shape
        for other in terms[1:]:
            if other.shape != shape:
                rows, cols = np.broadcast_shapes(shape, other.shape)
                shape = rows, cols
    result: Term = terms[0].run(operation, operands, [shape])
    return result


class Region(NamedTuple):
    """A gradient that is zero elsewhere. It is added in place, so no position may repeat."""

    rows: Selection
    cols: Selection
    values: Term


@dataclass(frozen=True, slots=True)
class Jointly:
    """One pullback that gives a tuple, with the gradient of each operand or None."""

    pullback: Callable[[Any], Sequence[Term | Region | None]]


class Composed(NamedTuple):
    """In place of a rule: a formula in other operations, which `grad` runs instead of the kernel.

    It suits the kernels of backward passes, which only second derivatives go through.
    """

    formula: Callable[..., Any]


# Takes a term, or for several results a tuple with None for each that has no gradient. What it
# gives is summed or repeated along axes of size 1, and cast, to fit its operand.
Pullback: TypeAlias = Callable[[Any], Term | Region]
# One is for the first operand. In a tuple, None marks an operand that changes nothing smoothly.
Pullbacks: TypeAlias = Pullback | tuple[Pullback | None, ...] | Jointly


def piecewise_constant(result: Term, *operands: Any) -> Pullbacks:
    """The rule of an operation whose derivative is zero wherever it has one."""
    return (None,) * len(operands)


def unchanged(gradient: Term) -> Term:
    return gradient


def rule_of(operation: Operation) -> Callable[[Callable[..., Pullbacks]], None]:
    def declare(rule: Callable[..., Pullbacks]) -> None:
        operation.gradient = rule

    return declare
