"""Writes to a sparse matrix that wait until there are enough of them to repay a new CSR array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.registry import Array

_Lines = dict[int, dict[int, Any]]


class Edits:
    """Cells by row and again by column, so that reading one line need not look at the others."""

    __slots__ = ("_by_col", "_by_row", "count")

    def __init__(self) -> None:
        self._by_row: _Lines = {}
        self._by_col: _Lines = {}
        self.count = 0

    def get(self, row: int, col: int) -> Any:
        """None for a cell that was not written."""
        line = self._by_row.get(row)
        return line.get(col) if line else None

    def put(self, row: int, col: int, value: Any) -> None:
        line = self._by_row.setdefault(row, {})
        self.count += col not in line
        line[col] = self._by_col.setdefault(col, {})[row] = value

    def copy(self) -> "Edits":
        other = Edits()
        other._by_row = {row: line.copy() for row, line in self._by_row.items()}
        other._by_col = {col: line.copy() for col, line in self._by_col.items()}
        other.count = self.count
        return other

    def entries(self, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
        """Rows, columns and values, in no order."""
        lines = self._by_row.values()
        return (
            np.repeat(list(self._by_row), [len(line) for line in lines]),
            np.array([col for line in lines for col in line]),
            np.array([value for line in lines for value in line.values()], dtype),
        )

    def apply_to(self, cells: Array, rows: slice | Array, cols: slice | Array) -> None:
        """Brings a dense copy of a region up to date. At least one selection is a slice."""
        if isinstance(cols, slice) and (len(cells) <= cells.shape[1] or type(rows) is not slice):
            _apply(self._by_row, cells, rows, cols)
        else:
            assert isinstance(rows, slice)
            _apply(self._by_col, cells.T, cols, rows)


def _apply(edits: _Lines, cells: Array, lines: slice | Array, span: slice) -> None:
    numbers: Sequence[int]
    numbers = range(lines.start, lines.stop) if isinstance(lines, slice) else lines.tolist()
    for at, number in enumerate(numbers):
        for place, value in edits.get(number, {}).items():
            if span.start <= place < span.stop:
                cells[at, place - span.start] = value
