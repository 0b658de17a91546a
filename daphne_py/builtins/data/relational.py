"""Joins, groups and SQL

A join keeps the order of its left rows, and each row's partners keep theirs. A NaN key matches
nothing. Groups and set operations give their rows sorted by key. [SQL](sql.md) has its own page.
"""

from collections.abc import Sequence

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.data import row_keys
from daphne_py.builtins.data.row_keys import MISSING, Matches, rows_of
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import to_integer
from daphne_py.values.containers import Dict
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import SIZE, Scalar


def _joined(lhs: Frame, rhs: Frame, left: Array, right: Array) -> Frame:
    if shared := [label for label in lhs.labels if label in rhs.labels]:
        message = f"both frames have a column `{shared[0]}`"
        raise DaphneError("label", message, hint="tell them apart with setColLabelsPrefix")
    columns = [rows_of(column, left) for column in lhs.columns]
    columns += [rows_of(column, right) for column in rhs.columns]
    return Frame(lhs.labels + rhs.labels, columns, left.size)


def _position(frame: Frame, key: Scalar) -> int:
    if isinstance(key, str):
        return frame.position(key)
    position = to_integer(key, "a key column")
    if not 0 <= position < frame.cols:
        has = counted(frame.cols, "column")
        raise DaphneError("index", f"column {position} is out of range: the frame has {has}")
    return position


def _matches(lhs: Frame, rhs: Frame, keys: Sequence[Scalar]) -> Matches:
    half, odd = divmod(len(keys), 2)
    if odd or not half:
        raise DaphneError(
            "bad-argument",
            f"a join needs as many right key columns as left ones, but got {len(keys)} in all",
            hint="name the left frame's key columns, then the right frame's",
        )
    pairs = zip(keys[:half], keys[half:], strict=True)
    return Matches.of(lhs, rhs, [(_position(lhs, a), _position(rhs, b)) for a, b in pairs])


def _positions(rows: Array) -> Matrix:
    return Matrix(rows.astype(SIZE.dtype).reshape(-1, 1), SIZE)


@builtin("cartesian")
def cartesian(site: Site, lhs: Frame, rhs: Frame) -> Frame:
    """Every row of `lhs` beside every row of `rhs`."""
    rows = lhs.rows * rhs.rows
    row_keys.require_join_room(rows, lhs.cols + rhs.cols)
    return _joined(lhs, rhs, *np.divmod(np.arange(rows), rhs.rows or 1))


@builtin("innerJoin")
def inner_join(
    site: Site, lhs: Frame, rhs: Frame, lhs_on: str, rhs_on: str, num_row_res: int = -1
) -> Frame:
    """The pairs of rows with equal keys. `numRowRes`, an estimate of their number, is ignored."""
    return _joined(lhs, rhs, *_matches(lhs, rhs, (lhs_on, rhs_on)).pairs(lhs.cols + rhs.cols))


@builtin("leftOuterJoin")
def left_outer_join(site: Site, lhs: Frame, rhs: Frame, *keys: Scalar) -> Frame:
    """The inner join, and the left rows without a partner.

    `keys` are the left key columns and then as many right ones, by position or label. A missing
    cell is the empty string or NaN, which makes an integer column f64.
    """
    return _joined(lhs, rhs, *_matches(lhs, rhs, keys).pairs(lhs.cols + rhs.cols, keep_left=True))


@builtin("fullOuterJoin")
def full_outer_join(site: Site, lhs: Frame, rhs: Frame, *keys: Scalar) -> Frame:
    """As `leftOuterJoin`, followed by the right rows without a partner."""
    matches = _matches(lhs, rhs, keys)
    left, right = matches.pairs(lhs.cols + rhs.cols, keep_left=True)
    alone = np.flatnonzero(~np.isin(matches.right, matches.left))
    return _joined(lhs, rhs, np.append(left, np.full(alone.size, MISSING)), np.append(right, alone))


@builtin("antiJoin")
def anti_join(site: Site, lhs: Frame, rhs: Frame, *keys: Scalar) -> Frame:
    """The rows of `lhs` without a partner in `rhs`. `keys` are as for `leftOuterJoin`."""
    rows = np.flatnonzero(_matches(lhs, rhs, keys).partners() == 0)
    return Frame(lhs.labels, (rows_of(column, rows) for column in lhs.columns))


@builtin("semiJoin")
def semi_join(
    site: Site, lhs: Frame, rhs: Frame, lhs_on: str, rhs_on: str, num_row_res: int = -1
) -> tuple[Frame, Matrix]:
    """The keys of the left rows that have a partner, and those rows' positions."""
    rows = np.flatnonzero(_matches(lhs, rhs, (lhs_on, rhs_on)).partners())
    return Frame([lhs_on], [rows_of(lhs.column(lhs_on), rows)]), _positions(rows)


@builtin("groupJoin")
def group_join(
    site: Site, lhs: Frame, rhs: Frame, lhs_on: str, rhs_on: str, rhs_agg: str
) -> tuple[Frame, Matrix]:
    """Each left key that has partners, with their sum of `rhsAgg`; and the key's first left row."""
    matches = _matches(lhs, rhs, (lhs_on, rhs_on))
    first = row_keys.first_rows(matches.left)[matches.left] == np.arange(lhs.rows)
    rows = np.flatnonzero(first & (matches.partners() > 0))
    totals = row_keys.sums(rhs, rhs_agg, matches.right, matches.right_counts.size)
    columns = rows_of(lhs.column(lhs_on), rows), rows_of(totals, matches.left[rows])
    return Frame([lhs_on, f"SUM({rhs_agg})"], columns), _positions(rows)


@builtin("groupSum")
def group_sum(site: Site, arg: Frame, key: str, label: str, *more: str) -> Frame:
    """Groups by all the named columns but the last, `c`, and adds that up as `SUM(c)`."""
    labels = [key, label, *more]
    summed = labels.pop()
    keys = [arg.column(each) for each in labels]
    numbers = row_keys.key_numbers(keys)
    rows = row_keys.first_rows(numbers)
    totals = row_keys.sums(arg, summed, numbers, rows.size)
    return Frame([*labels, f"SUM({summed})"], [*(rows_of(each, rows) for each in keys), totals])


def _set_operation(lhs: Frame, rhs: Frame, keep: np.ufunc) -> Frame:
    """`keep` says from whether a row is in `lhs` and whether in `rhs` if the result has it."""
    if lhs.cols != rhs.cols:
        message = f"a set operation needs frames of equal width, not {lhs} and {rhs}"
        raise DaphneError("shape-mismatch", message)
    if not lhs.cols:
        return Frame((), (), int(keep(lhs.rows > 0, rhs.rows > 0)))
    columns = row_keys.stacked(lhs, rhs, [(at, at) for at in range(lhs.cols)])
    numbers = row_keys.key_numbers(columns)
    first = row_keys.first_rows(numbers)
    in_right = np.bincount(numbers[lhs.rows :], minlength=first.size) > 0
    rows = first[keep(first < lhs.rows, in_right)]
    return Frame(lhs.labels, (rows_of(column, rows) for column in columns))


@builtin("intersect")
def intersect(site: Site, lhs: Frame, rhs: Frame) -> Frame:
    """The distinct rows that are in both. Columns pair by position and take the left labels."""
    return _set_operation(lhs, rhs, np.logical_and)


@builtin("merge")
def merge(site: Site, lhs: Frame | Dict, rhs: Frame | Dict) -> Frame | Dict:
    """The distinct rows that are in either frame.

    Of two dicts, the entries of both. Where both have a key, `rhs` gives its value.
    """
    if isinstance(lhs, Dict) and isinstance(rhs, Dict):
        return Dict({**lhs.entries, **rhs.entries})
    if isinstance(lhs, Dict) or isinstance(rhs, Dict):
        raise DaphneError("type-mismatch", "merge takes two frames or two dicts, not one of each")
    return _set_operation(lhs, rhs, np.logical_or)


@builtin("except")
def except_(site: Site, lhs: Frame, rhs: Frame) -> Frame:
    """The distinct rows of `lhs` that are not in `rhs`."""
    return _set_operation(lhs, rhs, np.greater)


@builtin("registerView", pure=False, aliases={"arg": "view"})
def register_view(site: Site, view_name: str, view: Frame) -> None:
    """Lets queries read the frame under this name, in place of any earlier view of that name."""
    site.context.views[view_name] = view


@builtin("sql", pure=False)
def sql(site: Site, query: str) -> Frame:
    """The result of one SELECT query over the registered views."""
    from daphne_py.sql.query import run_query

    return run_query(query, site.context.views)
