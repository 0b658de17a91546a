"""Rows compared by key: what joins, groups and set operations have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daphne_kernels.reference.summation import accumulator
from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError
from daphne_py.values.exactness import cast_with_changes, exact_type
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F64, STR, widened

MISSING = -1  # the position of an outer join's absent partner


def _ranks(cells: Array) -> Array:
    if cells.dtype == object:  # hashing strings is much faster than sorting them all
        texts = cells.tolist()
        rank = {text: place for place, text in enumerate(sorted(set(texts)))}
        return np.fromiter(map(rank.__getitem__, texts), np.int64, len(texts))
    if cells.dtype.kind in "iu" and cells.dtype.itemsize >= 4 and cells.size:
        lowest = cells.min()
        if int(cells.max()) - int(lowest) < min(cells.size, 2**31):  # dense keys need no sort
            offsets = (cells - lowest).astype(np.int64, copy=False)
            dense: Array = (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
            return dense
    return np.unique(cells, return_inverse=True)[1]


def key_numbers(columns: Sequence[Matrix]) -> Array:
    """For each row, the place of its key among the distinct keys, ascending with NaN last."""
    numbers = _ranks(columns[0].flat())
    for column in columns[1:]:
        ranks = _ranks(column.flat())
        numbers = _ranks(numbers * (ranks.max(initial=0) + 1) + ranks)
    return numbers


def first_rows(numbers: Array) -> Array:
    """Where each key number first occurs."""
    first = np.full(numbers.max(initial=-1) + 1, numbers.size)
    np.minimum.at(first, numbers, np.arange(numbers.size))
    return first


def stacked(lhs: Frame, rhs: Frame, positions: Sequence[tuple[int, int]]) -> list[Matrix]:
    """For each pair of positions, the left column above the right one, in their common type."""
    columns = []
    for left_at, right_at in positions:
        left, right = lhs.columns[left_at], rhs.columns[right_at]
        if (left.type is STR) != (right.type is STR):
            raise DaphneError(
                "type-mismatch",
                f"cannot compare the {left.type} column `{lhs.labels[left_at]}` "
                f"with the {right.type} column `{rhs.labels[right_at]}`",
            )
        columns.append(_stacked(left, right, lhs.labels[left_at]))
    return columns


def _stacked(left: Matrix, right: Matrix, label: str) -> Matrix:
    """Promotion may round or wrap, which would make different keys equal."""
    if (common := exact_type([left, right])) is None:
        both = f"the {left.type} column `{label}` and its {right.type} partner"
        raise DaphneError("domain", f"no type holds both {both}", hint="cast one of them")
    return Matrix(
        np.concatenate([left.on_host(common).to_host(), right.on_host(common).to_host()]), common
    )


class Matches(NamedTuple):
    """The key numbers of two frames' rows, and how many right rows have each number."""

    left: Array
    right: Array
    right_counts: Array

    @classmethod
    def of(cls, lhs: Frame, rhs: Frame, positions: Sequence[tuple[int, int]]) -> "Matches":
        keys = stacked(lhs, rhs, positions)
        numbers = key_numbers(keys)
        left, right = numbers[: lhs.rows], numbers[lhs.rows :]
        unmatched = numbers.max(initial=-1) + 1
        for key in keys:
            if key.type.is_float:  # NaN equals nothing
                left[np.isnan(key.flat()[: lhs.rows])] = unmatched
        return cls(left, right, np.bincount(right, minlength=unmatched + 1))

    def partners(self) -> Array:
        """How many partners each left row has."""
        counts: Array = self.right_counts[self.left]
        return counts

    def pairs(self, cols: int, *, keep_left: bool = False) -> tuple[Array, Array]:
        """The positions of matching rows, by left row and then by right row."""
        partners = self.partners()
        repeats = np.maximum(partners, 1) if keep_left else partners
        require_join_room(int(repeats.sum()), cols)
        left = np.repeat(np.arange(self.left.size), repeats)
        by_key = np.append(np.argsort(self.right, kind="stable"), MISSING)
        starts = (np.cumsum(self.right_counts) - self.right_counts)[self.left]
        starts[partners == 0] = self.right.size
        return left, by_key[(starts - (np.cumsum(repeats) - repeats))[left] + np.arange(left.size)]


def require_join_room(rows: int, cols: int) -> None:
    # Besides the result, there are up to four arrays of positions.
    memory.require(rows * (cols + 4) * 8, f"a join of {rows} rows")


def rows_of(column: Matrix, positions: Array) -> Matrix:
    """A `MISSING` position gives the empty string or NaN, which makes integers f64."""
    present = positions != MISSING
    if present.all():
        return Matrix(column.flat()[positions].reshape(-1, 1), column.type)
    result_type = column.type if column.type is STR or column.type.is_float else F64
    cells = np.full(positions.size, "" if result_type is STR else np.nan, result_type.dtype)
    found = column.flat()[positions[present]]
    if result_type is not column.type and (changed := cast_with_changes(found, F64)[1]).any():
        message = f"a missing partner makes a column f64, which would round {found[changed][0]}"
        raise DaphneError("domain", message, hint="cast the column to str or f64 first")
    cells[present] = found
    return Matrix(cells.reshape(-1, 1), result_type)


def sums(frame: Frame, label: str, numbers: Array, count: int) -> Matrix:
    """The sum of a column for each of `count` key numbers, added in row order."""
    column = frame.column(label)
    if column.type is STR:
        raise DaphneError("type-mismatch", f"cannot add up the strings in column `{label}`")
    result, cells = widened(column.type), column.flat().astype(accumulator(column.type.dtype))
    totals = np.zeros(count, cells.dtype)
    np.add.at(totals, numbers, cells)
    return Matrix(totals.astype(result.dtype, copy=False).reshape(-1, 1), result)
