"""Which of the zeros that a sparse array leaves out are -0, which prints as such."""

from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.system import memory

MOST_KINDS = 64  # of rows, and of columns
_BYTES_PER_LINE = 32  # its kind, and the temporaries that it takes to find that


class Signs(NamedTuple):
    """Rows come in a few kinds, as do columns, and `minus` has the sign for each pair of kinds.

    So the zero at [i, j] is -0 if `minus[rows[i], cols[j]]`. A single kind stands for all lines.
    """

    rows: Array
    cols: Array
    minus: Array

    @staticmethod
    def of(rows: Array, cols: Array, minus: Array) -> "Signs":
        """With as few kinds as say the same."""
        rows, minus = _fewest_kinds(rows, minus)
        cols, transposed = _fewest_kinds(cols, minus.T)
        rows, minus = _fewest_kinds(rows, transposed.T)  # some differed only in unused columns
        if minus.size == 1:
            return MINUS if minus.item() else PLUS
        return Signs(rows, cols, minus)

    @staticmethod
    def of_rows(rows: Array, minus: Array) -> "Signs":
        """From a table that has every column."""
        if len(minus) == 1:
            return Signs.of(PLUS.rows, minus[0].view(np.uint8), np.array([[False, True]]))
        return Signs.of(rows, np.arange(minus.shape[1]), minus)

    @staticmethod
    def usual_in(cells: Array) -> "Signs":
        """The sign that most zeros of a dense array have."""
        if cells.dtype.kind != "f":
            return PLUS
        zeros = cells == 0
        is_minus = 2 * np.count_nonzero(zeros & np.signbit(cells)) > np.count_nonzero(zeros)
        return MINUS if is_minus else PLUS

    @property
    def is_uniform(self) -> bool:
        return self.minus.size == 1

    @property
    def is_simple(self) -> bool:
        """Whether the kinds are few enough to work with."""
        return bool(max(self.minus.shape) <= MOST_KINDS)

    @property
    def T(self) -> "Signs":
        return self if self.is_uniform else Signs(self.cols, self.rows, self.minus.T)

    def _kinds(self, rows: Any, cols: Any) -> tuple[Array, Array]:
        return (
            self.rows[rows] if len(self.rows) > 1 else self.rows,
            self.cols[cols] if len(self.cols) > 1 else self.cols,
        )

    def within(self, rows: slice | Array, cols: slice | Array) -> "Signs":
        return self if self.is_uniform else Signs.of(*self._kinds(rows, cols), self.minus)

    def at(self, rows: Any, cols: Any) -> Array:
        """The signs at positions that broadcast, in a shape that broadcasts to theirs."""
        found: Array = self.minus[self._kinds(rows, cols)]
        return found

    def zeros(self, rows: Any, cols: Any, dtype: np.dtype[Any]) -> Array:
        """As `at`, but the zeros themselves."""
        return np.where(self.at(rows, cols), -0.0, 0.0).astype(dtype, copy=False)

    def mask(self) -> Array:
        """The sign of every cell, in a shape that broadcasts to the array's."""
        signs: Array = self.minus[:, self.cols][self.rows]
        return signs


PLUS = Signs(np.zeros(1, np.uint8), np.zeros(1, np.uint8), np.array([[False]]))
MINUS = PLUS._replace(minus=np.array([[True]]))


def require_kinds(lines: int) -> None:
    memory.require(lines * _BYTES_PER_LINE, "keeping the signs of a sparse matrix's zeros")


def _fewest_kinds(kinds: Array, table: Array) -> tuple[Array, Array]:
    """Keeps the rows of the table that are in use and differ, and numbers the kinds anew."""
    used = np.flatnonzero(np.bincount(kinds))
    bits = np.ascontiguousarray(np.packbits(table[used], axis=1))
    keys = bits if bits.shape[1] == 1 else bits.view(f"V{bits.shape[1]}")
    _, examples, merged = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    numbers = np.zeros(len(table), np.min_scalar_type(len(examples)))
    numbers[used] = merged
    return numbers[kinds] if len(examples) > 1 else PLUS.rows, table[used[examples]]


def joint_kinds(*kinds: Array) -> tuple[Array, Array]:
    """One line for each combination of kinds that occurs, and which of those each line is like."""
    codes = np.zeros(1, np.int64)
    for each in kinds:
        codes = codes * (int(each.max()) + 1) + each
    codes = codes.astype(np.min_scalar_type(codes.max()))  # NumPy sorts narrow integers fastest
    _, examples, joint = np.unique(codes, return_index=True, return_inverse=True)
    return examples, joint


def stacked(parts: list[Signs], heights: list[int]) -> Signs:
    """The signs of arrays that are put on top of each other."""
    examples, cols = joint_kinds(*(each.cols for each in parts))
    rows: list[Array] = []
    tables: list[Array] = []
    for each, height in zip(parts, heights, strict=True):
        rows.append(np.broadcast_to(each.rows.astype(np.int16) + sum(map(len, tables)), height))
        tables.append(each.minus[:, np.broadcast_to(each.cols, len(cols))[examples]])
    return Signs.of(np.concatenate(rows), cols, np.concatenate(tables))


def overlaid(
    old: Signs, new: Signs, shape: tuple[int, int], down: slice | Array, across: slice | Array
) -> Signs:
    """The signs after those of the region at these rows and columns are replaced by `new`."""
    # Each line's kind within the region, counted from 1. The lines outside it have 0.
    inner_rows, inner_cols = np.zeros(shape[0], np.uint8), np.zeros(shape[1], np.uint8)
    inner_rows[down], inner_cols[across] = new.rows + 1, new.cols + 1
    some_rows, rows = joint_kinds(old.rows, inner_rows)
    some_cols, cols = joint_kinds(old.cols, inner_cols)
    inner = inner_rows[some_rows, None], inner_cols[some_cols]
    minus = np.where(
        np.logical_and(*inner),
        np.pad(new.minus, (1, 0))[inner],
        old.at((some_rows, None), some_cols),
    )
    return Signs.of(rows, cols, minus)
