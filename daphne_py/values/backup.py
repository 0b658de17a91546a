"""Lets a function write the matrix of a top-level variable, which keeps its old value meanwhile.

In `x = f(x)`, Python must still find the old `x` if `f` fails. So `x` holds a backup: the matrix,
and the cells that `f` has overwritten. Once noting those has cost as much as a copy, `f` copies.
"""

from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from daphne_kernels.geometry import extent
from daphne_kernels.reference.reorganize import assign, extract
from daphne_kernels.registry import Array
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.storage.dense import Dense

STEP_CELLS = 1 << 13  # copying this many takes about as long as one noted write

_by_matrix: WeakValueDictionary[int, "Backup"] = WeakValueDictionary()


class Backup:
    """Stands in a variable from its last use to its next assignment."""

    def __init__(self, matrix: Matrix) -> None:
        self.holder: list[Any] = [matrix]
        self.overwritten: list[tuple[Any, Any, Array]] = []
        self.budget = matrix.size
        _by_matrix[id(matrix)] = self

    def restored(self) -> Matrix:
        """It may be called again if it was interrupted, or found no room for a copy."""
        if self.overwritten and not is_unshared(self.holder, 0):
            self.holder[0] = self.holder[0].copy()
        matrix: Matrix = self.holder[0]
        for rows, columns, cells in reversed(self.overwritten):
            assign(matrix.to_host(), rows, columns, cells)
        return matrix


def backed_up(value: Any) -> Any:
    """What a variable holds while a function has its value."""
    is_dense = type(value) is Matrix and type(value.storage) is Dense
    pays = is_dense and value.size > STEP_CELLS and not value.storage.borrowed
    return Backup(value) if pays else value


def spares_copy(variables: list[Any], slot: int, cells: int = 0) -> Backup | None:
    """The backup that alone shares the matrix, if it can pay for one more step on these cells."""
    backup = _by_matrix.get(id(variables[slot])) if _by_matrix else None
    if backup is None or backup.holder[0] is not variables[slot]:
        return None
    backup.budget -= STEP_CELLS + cells
    try:
        backup.holder[0] = None
        return backup if backup.budget > 0 and is_unshared(variables, slot) else None
    finally:
        backup.holder[0] = variables[slot]


def note_write(variables: list[Any], slot: int, rows: Any, columns: Any) -> bool:
    """Whether a region may be written in place, now that a backup has its old cells."""
    if backup := spares_copy(variables, slot, extent(rows) * extent(columns)):
        old = extract(variables[slot].to_host(), rows, columns).copy()
        backup.overwritten.append((copy(rows), copy(columns), old))  # positions may be borrowed
    return backup is not None
