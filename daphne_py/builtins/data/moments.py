"""The sums behind `cov` and `cor`, for each pair of columns."""

import numpy as np

from daphne_kernels.reference import aggregate, elementwise, reorganize
from daphne_kernels.registry import Array
from daphne_py.builtins import indexing, missing
from daphne_py.builtins.formulas import Formula, filled
from daphne_py.builtins.tensors.layout import in_shape
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import untaped
from daphne_py.values.types import F64

# A sum of squared deviations below this share of the squares themselves is only rounding.
_NOISE = 1e-14
_DOUBTFUL = 1e-4  # and below this share, it has lost digits
_BLOCK_CELLS = 1 << 20


def _centred_sums(x: Formula) -> tuple[Formula, Formula]:
    """The sums of the deviations from each column's mean, and of their products.

    In main memory it goes by blocks of rows, whose deviations stay in the cache.
    """
    site, cols, centre = x.site, x.matrix.cols, x.reduced(aggregate.mean, 0, F64)
    most_rows = max(_BLOCK_CELLS // (cols or 1), 16 * cols)
    splits = cols and not (site.backend or site.context.executor.is_dry_run)

    def sums(block: Matrix) -> tuple[Formula, Formula]:
        if block.rows <= most_rows or not splits:
            deviations = Formula(site, block) - centre
            return deviations.reduced(aggregate.total, 0, F64), deviations.T @ deviations
        # By halves, since a half is a view, and a small slice would be a copy.
        halves = slice(0, block.rows // 2), slice(block.rows // 2, block.rows)
        top, bottom = (sums(indexing.whole_rows(site, block, each)) for each in halves)
        return top[0] + bottom[0], top[1] + bottom[1]

    return sums(x.matrix)


def moments(x: Formula, skips: bool) -> tuple[Formula, Formula, Formula]:
    """For each pair of columns, over the rows that count: their number, the sum of the products of
    their deviations, and the sum of the squared deviations of the first.

    The mean's own rounding is taken off afterwards, so a constant column has squares of exactly 0.
    """
    site, (rows, cols) = x.site, x.matrix.shape
    if skips:
        known = (gaps := x.is_nan()).mapped(elementwise.logical_not)
        d = _deviations(x, gaps)
        count, sums, squares, products = known.T @ known, d.T @ known, (d * d).T @ known, d.T @ d
    else:
        totals, products = _centred_sums(x)
        ones = filled(site, 1.0, (cols, cols))
        count, sums = ones * float(rows), ones * totals.T
        diagonal = site.apply(reorganize.diagonal, (products.matrix,), ((cols, 1), F64))
        squares = ones * Formula(site, diagonal)
    divisor = count.combined("max", 1)
    own, products = squares - sums * sums / divisor, products - sums * sums.T / divisor
    varies = own > squares * _NOISE
    if skips and not site.context.executor.is_dry_run:
        # A column's other rows may pull its mean far from that of a pair's rows, or be infinite.
        doubts = (count > 1) * ((own < squares * _DOUBTFUL) + own.is_nan())
        if (is_doubtful := untaped((doubts + doubts.T).matrix).to_host() != 0).any():
            return count, *_redone(x, is_doubtful, products, varies.where(own, 0))
    return count, products, varies.where(own, 0)


def _deviations(x: Formula, gaps: Formula) -> Formula:
    count = _column_sums(gaps.mapped(elementwise.logical_not))
    return gaps.where(0, x - missing.centre(x, gaps, count, 0))


def _column_sums(x: Formula) -> Formula:
    return x.reduced(aggregate.total, 0, F64)


def _columns(x: Formula, positions: Array) -> Formula:
    return Formula(x.site, indexing.region(x.site, x.matrix, slice(0, x.matrix.rows), positions))


def _redone(
    x: Formula, is_doubtful: Array, products: Formula, squares: Formula
) -> tuple[Formula, Formula]:
    """With the doubtful pairs centred on their own rows, some pairs at a time."""
    rows, cols = x.matrix.shape
    first, second = np.nonzero(np.triu(is_doubtful))
    step = max(cols, 4 * _BLOCK_CELLS // rows)
    for at in range(0, len(first), step):
        i, j = first[at : at + step], second[at : at + step]
        left, right = _columns(x, i), _columns(x, j)
        gaps = left.is_nan() + right.is_nan()
        a, b = _deviations(left, gaps), _deviations(right, gaps)
        both = _column_sums(a * b)
        products = _with_cells(_with_cells(products, i, j, both), j, i, both)
        squares = _with_cells(squares, i, j, _column_sums(a * a))
        squares = _with_cells(squares, j, i, _column_sums(b * b))
    return products, squares


def _with_cells(x: Formula, rows: Array, cols: Array, values: Formula) -> Formula:
    """With a value from a row of them at each pair of positions."""
    site, size, count = x.site, x.matrix.size, len(rows)
    parts = in_shape(site, x.matrix, (1, size)), values.matrix
    joined = Formula(site, site.apply(reorganize.bind_columns, parts, ((1, size + count), F64)))
    sources = np.arange(size)
    sources[rows * x.matrix.cols + cols] = size + np.arange(count)
    return Formula(site, in_shape(site, _columns(joined, sources).matrix, x.matrix.shape))
