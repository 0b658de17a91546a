"""Encoding with given levels

The levels are a column of different values, usually `unique` of the training data. The same levels
give test data the same codes and columns. NaN and the empty string are levels like any other, if
they are listed. With `strict`, a value that is not listed is an error.
"""

import numpy as np

from daphne_kernels.reference.encode import contingency_table
from daphne_kernels.registry import Array
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.data import row_keys
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import F64, SI64, STR

UNSEEN = -1


def _require_columns(name: str, arg: Matrix, levels: Matrix) -> None:
    if arg.cols != 1 or levels.cols != 1:
        message = f"{name} takes two columns, not a {arg} and a {levels} matrix"
        raise DaphneError("shape-mismatch", message)
    if (arg.type is STR) != (levels.type is STR):
        message = f"{name} cannot look for {arg.type} values among {levels.type} levels"
        raise DaphneError("type-mismatch", message)


def _shown(column: Matrix, row: int) -> str:
    return f"`{str(column.flat()[row])[:60]}`"


def _codes(arg: Matrix, levels: Matrix, strict: bool) -> Array:
    both = row_keys.stacked(Frame(["levels"], [levels]), Frame(["arg"], [arg]), [(0, 0)])
    numbers = row_keys.key_numbers(both)
    first = row_keys.first_rows(numbers)[numbers]
    if (repeats := first[: levels.rows] != np.arange(levels.rows)).any():
        message = f"the level {_shown(levels, int(repeats.argmax()))} is listed twice"
        raise DaphneError("bad-argument", message, hint="unique() gives each once")
    codes = first[levels.rows :]
    if (unseen := codes >= levels.rows).any() and strict:
        row = int(unseen.argmax())
        raise DaphneError("domain", f"row {row} has {_shown(arg, row)}, which is not a level")
    return np.where(unseen, UNSEEN, codes)


@builtin("encode")
def encode(site: Site, arg: Matrix, levels: Matrix, *, strict: bool = False) -> Matrix:
    """The position of each value among the levels, or -1 for a value that is not there."""
    _require_columns("encode", arg, levels)
    if site.context.executor.is_dry_run:
        return Matrix(Outline((arg.rows, 1)), SI64)
    return Matrix(_codes(arg, levels, strict).reshape(-1, 1), SI64)


@builtin("encodeOneHot", contingency_table)
def encode_one_hot(site: Site, arg: Matrix, levels: Matrix, *, strict: bool = False) -> Matrix:
    """An f64 column for each level, with 1 in its rows. A value that is no level has only zeros."""
    _require_columns("encodeOneHot", arg, levels)
    shape = arg.rows, levels.rows
    if site.context.executor.is_dry_run:
        return Matrix(Outline(shape), F64)
    codes = _codes(arg, levels, strict)
    rows = np.flatnonzero(codes != UNSEEN)
    return site.apply(
        contingency_table, (rows, codes[rows], as_cell(1.0, F64), *shape), (shape, F64)
    )
