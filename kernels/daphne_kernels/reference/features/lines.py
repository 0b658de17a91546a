"""The lines of a tensor along one of its dims, as they lie in the rows of its matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daphne_kernels.gradient import Term, apply
from daphne_kernels.reference.aggregate import largest, total
from daphne_kernels.registry import Array, Traits, operation_with


@dataclass(frozen=True, slots=True)
class Lines:
    """A row is `outer` x `length` x `inner` cells, and the lines run along the middle axis."""

    outer: int
    length: int
    inner: int = 1

    def view(self, cells: Array) -> Array:
        return cells.reshape(len(cells) * self.outer, self.length, self.inner)


def _suits_aggregates(view: Array) -> bool:
    """The host's aggregates are faster than NumPy's along short rows."""
    return isinstance(view, np.ndarray) and view.shape[2] == 1 and view.size > 0


def peaks(view: Array) -> Any:
    """The largest cell of each line. NaN may be skipped."""
    if _suits_aggregates(view):
        return largest(view[:, :, 0], 1)[:, :, None]
    return view.max(1, keepdims=True)


def sums(view: Array) -> Any:
    """The sum of each line, in f64."""
    if _suits_aggregates(view):
        return total(view[:, :, 0], 1)[:, :, None]
    return view.sum(1, np.float64, keepdims=True)


@operation_with(Traits(rowwise=1))
def line_sums(cells: Array, lines: Lines) -> Array:
    """Each cell replaced by the sum of its line."""
    view = lines.view(cells)
    result = np.empty_like(view)
    result[...] = sums(view).astype(cells.dtype)
    return result.reshape(cells.shape)


def summed_along(cells: Term, lines: Lines) -> Term:
    """`line_sums`, or a column that broadcasts to the same."""
    return cells.sum(1) if lines.outer == lines.inner == 1 else apply(line_sums, cells, lines)


def summed_across(cells: Term, lines: Lines) -> Term:
    """The sum of all the lines, as a row or a column."""
    cells = cells.sum(0)
    if lines.outer != 1:
        cells = cells.reshaped((lines.outer, lines.length * lines.inner)).sum(0)
    return cells if lines.inner == 1 else cells.reshaped((lines.length, lines.inner)).sum(1)


def repeated_across(vector: Term, lines: Lines) -> Term:
    """A row in which every line is that vector."""
    line = vector.reshaped((lines.length, 1)) * vector.filled(1, (1, lines.inner))
    width = lines.length * lines.inner
    repeated = vector.filled(1, (lines.outer, 1)) * line.reshaped((1, width))
    return repeated.reshaped((1, lines.outer * width))


line_sums.gradient = lambda y, x, lines: lambda d: summed_along(d, lines)
