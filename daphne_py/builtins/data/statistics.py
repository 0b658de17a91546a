"""Statistics

`axis`, `over` and `skipNan` are as for the [aggregates](#aggregation). Results with fractions are
f32 for f32, and otherwise f64. [The tutorial](data-tutorial.md) shows these at work.
"""

import math

import numpy as np

from daphne_kernels.reference import aggregate, elementwise, ranks, reorganize
from daphne_py.builtins import indexing
from daphne_py.builtins.aggregation import along, shrinking_axis
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Integers, NumberOrNumbers, Numbers
from daphne_py.builtins.casts import cast
from daphne_py.builtins.data.moments import moments
from daphne_py.builtins.formulas import Formula, as_scalar, filled
from daphne_py.builtins.reorganization import transpose
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import in_shape
from daphne_py.diagnostics import DaphneError
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import ANY_ROWS
from daphne_py.values.taped import bypass, source_of
from daphne_py.values.types import F64, SI64, STR, floating, promote
from daphne_py.values.value import Value


def _quantiles(
    site: Site,
    name: str,
    arg: Matrix,
    shares: tuple[float, ...],
    axis: int | None,
    over: Integers | None,
    skip_nan: bool,
) -> Matrix:
    def reduce(cells: Matrix, shrinks: int) -> Matrix:
        cells = transpose(site, cells) if shrinks else cells
        spec = (len(shares), cells.cols), floating(cells.type)
        found = site.apply(ranks.quantiles, (cells, shares, skip_nan), spec)
        return transpose(site, found) if shrinks else found

    if axis is None and over is None:
        return reduce(in_shape(site, arg, (arg.size, 1)), 0)
    return along(site, name, arg, axis, over, reduce)


@builtin("median", ranks.quantiles)
def median(
    site: Site,
    arg: Numbers,
    axis: int | None = None,
    *,
    over: Integers | None = None,
    skip_nan: bool = False,
) -> Value:
    """The middle value, or the mean of the two in the middle. Of no values it is NaN."""
    found = _quantiles(site, "median", arg, (0.5,), axis, over, skip_nan)
    return as_scalar(site, found) if axis is None and over is None else found


@builtin("quantile", ranks.quantiles)
def quantile(
    site: Site,
    arg: Numbers,
    p: NumberOrNumbers,
    axis: int | None = None,
    *,
    over: Integers | None = None,
    skip_nan: bool = False,
) -> Value:
    """The value at position `p * (n - 1)` of the sorted ones, on the line between its neighbours.

    `p` is from 0 to 1. A matrix of them gives a row of the result for each, or with axis 0 a
    column.
    """
    if source_of(p):
        raise bypass()
    shares = tuple(map(float, p.flat() if isinstance(p, Matrix) else [p]))
    if wrong := [each for each in shares if not 0 <= each <= 1]:
        raise DaphneError("bad-argument", f"`p` of quantile must be from 0 to 1, not {wrong[0]:g}")
    if over is not None and len(shares) != 1:
        raise DaphneError("bad-argument", "with `over`, quantile takes one `p`")
    found = _quantiles(site, "quantile", arg, shares, axis, over, skip_nan)
    is_scalar = axis is None and over is None and not isinstance(p, Matrix)
    return as_scalar(site, found) if is_scalar else found


@builtin("sort", ranks.sort_columns)
def sort(site: Site, arg: Matrix, axis: int = 1, *, descending: bool = False) -> Matrix:
    """Each column sorted on its own, or with axis 0 each row. NaN comes last.

    `order` sorts whole rows.
    """
    by_row = shrinking_axis("sort", axis)
    cells = transpose(site, arg) if by_row else arg
    found = site.apply(ranks.sort_columns, (cells, descending), (cells.shape, cells.type))
    return site.with_dims(transpose(site, found), arg.shape) if by_row else found


def _distinct(site: Site, arg: Matrix) -> tuple[Matrix, Matrix]:
    specs = ((ANY_ROWS, 1), arg.type), ((ANY_ROWS, 1), SI64)
    values, counts = site.apply(ranks.distinct, (arg,), *specs)
    return values, counts


@builtin("unique", ranks.distinct)
def unique(site: Site, arg: Matrix) -> Matrix:
    """The different values, as a sorted column. NaN comes last, and once."""
    return _distinct(site, arg)[0]


@builtin("valueCounts", ranks.distinct)
def value_counts(site: Site, arg: Matrix) -> Frame:
    """A frame of each different `value` and its `count`, the most frequent first.

    Ties are sorted by value, and NaN is counted too.
    """
    columns = _distinct(site.on_host(), arg)
    rows = np.argsort(-columns[1].flat(), kind="stable")
    return Frame(["value", "count"], (Matrix(e.to_host()[rows], e.type) for e in columns))


def _between_columns(
    site: Site, name: str, arg: Matrix, other: Matrix | None, skip_nan: bool, ddof: int | None
) -> Matrix:
    """Covariances, or without `ddof` correlations."""
    result = floating(promote(arg.type, (other or arg).type))
    cells, cols = _plain_f64(site, arg), arg.cols
    if other is not None:
        if other.rows != arg.rows:
            message = f"{name} needs equal numbers of rows, but has a {arg} and a {other} matrix"
            raise DaphneError("shape-mismatch", message)
        spec = (arg.rows, cols + other.cols), F64
        cells = site.apply(reorganize.bind_columns, (cells, _plain_f64(site, other)), spec)
    count, products, squares = moments(Formula(site, cells), skip_nan)
    if ddof is not None:
        freedom = count - float(ddof)
        found = (freedom > 0).where(products / freedom.combined("max", 1), math.nan)
    else:
        varies = (squares > 0) * (squares.T > 0)
        lengths = varies.where(squares, 1).mapped(elementwise.sqrt)
        found = (products / (lengths * lengths.T)).combined("min", 1).combined("max", -1)
        ones = filled(site, 1.0, (cells.cols, 1)).matrix
        eye = site.apply(reorganize.diagonal_matrix, (ones,), (found.matrix.shape, F64))
        found = varies.where(Formula(site, eye).where(1, found), math.nan)
    matrix = site.cast(found.matrix, result)
    if other is None:
        return matrix
    return indexing.region(site, matrix, slice(0, cols), slice(cols, matrix.cols))


def _plain_f64(site: Site, matrix: Matrix) -> Matrix:
    return site.with_dims(site.cast(matrix, F64), (matrix.rows, matrix.cols))


@builtin("cov")
def cov(
    site: Site,
    arg: Numbers,
    other: Numbers | None = None,
    *,
    skip_nan: bool = False,
    ddof: Count = 1,
) -> Matrix:
    """The covariance of each column with each column, or with each of `other`, over n - `ddof`.

    With `skipNan`, a pair of columns uses the rows in which both are known.
    """
    return _between_columns(site, "cov", arg, other, skip_nan, ddof)


@builtin("cor")
def cor(
    site: Site, arg: Numbers, other: Numbers | None = None, *, skip_nan: bool = False
) -> Matrix:
    """Pearson's correlations, for the same pairs as `cov`. Those of a constant column are NaN."""
    return _between_columns(site, "cor", arg, other, skip_nan, None)


_COUNTS = ("count", "missing", "distinct")
_MEASURES = ("mean", "std", "min", "q25", "median", "q75", "max")


@builtin("describe")
def describe(site: Site, arg: Matrix | Frame) -> Frame:
    """A frame with a row for each `column`: `count`, `missing`, `distinct`, `mean`, `std`, `min`,
    `q25`, `median`, `q75` and `max`.

    NaN and the empty string are missing, and are left out of the rest. `std` divides by n - 1. A
    column of strings has only the counts.
    """
    site = site.on_host()
    frame = arg if isinstance(arg, Frame) else cast(site, arg, TypeSpec("frame", None))
    assert isinstance(frame, Frame)
    counts = np.zeros((len(_COUNTS), frame.cols, 1), np.int64)
    measures = np.full((len(_MEASURES), frame.cols, 1), np.nan)
    for at, column in enumerate(frame.columns):
        cells = column.flat()
        known = cells[cells != "" if column.type is STR else cells == cells].reshape(-1, 1)
        counts[:, at, 0] = len(known), frame.rows - len(known), len(ranks.distinct(known)[0])
        if column.type is not STR and len(known):
            floats = known.astype(np.float64)
            scale = math.sqrt(len(known) / (len(known) - 1)) if len(known) > 1 else math.nan
            measures[0, at] = aggregate.mean(floats, 0)[0]
            measures[1, at] = aggregate.standard_deviation(floats, 0)[0] * scale
            measures[2:, at] = ranks.quantiles(floats, (0, 0.25, 0.5, 0.75, 1), False)
    labels = Matrix(np.array(frame.labels, object).reshape(-1, 1), STR)
    columns = [*(Matrix(each, SI64) for each in counts), *(Matrix(each, F64) for each in measures)]
    return Frame(["column", *_COUNTS, *_MEASURES], [labels, *columns])
