"""Aggregates with `skipNan` and `ddof`, as formulas. `axis` is NumPy's."""

import math

from daphne_kernels.reference import aggregate, elementwise
from daphne_kernels.registry import Operation
from daphne_py.builtins.formulas import Formula, filled
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F64


def _length(cells: Matrix, axis: int | None) -> float:
    return float(cells.size if axis is None else cells.shape[axis])


def _sum(x: Formula, axis: int | None) -> Formula:
    return x.reduced(aggregate.total, axis, F64)


def _count(gaps: Formula, axis: int | None) -> Formula:
    return _sum(gaps.mapped(elementwise.logical_not), axis)


def _mean(x: Formula, gaps: Formula, count: Formula, axis: int | None) -> Formula:
    """With 0 where nothing is known, since a division by 0 would spoil the gradient."""
    return _sum(gaps.where(0, x), axis) / count.combined("max", 1)


def centre(x: Formula, gaps: Formula, count: Formula, axis: int | None) -> Formula:
    """A mean whose rounding is corrected, so that it is exact for equal values."""
    first = _mean(x, gaps, count, axis)
    return first + _mean(x - first, gaps, count, axis)


def known_sum(site: Site, cells: Matrix, axis: int | None) -> Matrix:
    x = Formula(site, cells)
    return _sum(x.is_nan().where(0, x), axis).matrix


def known_product(site: Site, cells: Matrix, axis: int | None) -> Matrix:
    x = Formula(site, cells)
    return x.is_nan().where(1, x).reduced(aggregate.product, axis, F64).matrix


def known_mean(site: Site, cells: Matrix, axis: int | None) -> Matrix:
    x = Formula(site, cells)
    count = _count(gaps := x.is_nan(), axis)
    return count.where(_mean(x, gaps, count, axis), math.nan).matrix


def strict_extreme(operation: Operation, site: Site, cells: Matrix, axis: int | None) -> Matrix:
    x = Formula(site, cells)
    return _sum(x.is_nan(), axis).where(math.nan, x.reduced(operation, axis, cells.type)).matrix


def spread(
    operation: Operation, skips: bool, ddof: int, site: Site, cells: Matrix, axis: int | None
) -> Matrix:
    """The variance or its root. A gap that is filled with the mean adds nothing to the squares."""
    x, length = Formula(site, cells), _length(cells, axis)
    count = whole = filled(site, length, (1, 1))
    if skips:
        count = _count(gaps := x.is_nan(), axis)
        x = gaps.where(centre(x, gaps, count, axis), x)
    freedom = count - float(ddof)
    scale = whole / freedom.combined("max", 1)
    if operation is aggregate.standard_deviation:
        scale = scale.mapped(elementwise.sqrt)
    found = x.reduced(operation, axis, F64) * scale
    if not skips:
        return (found if length > ddof else found * math.nan).matrix
    return (freedom > 0).where(found, math.nan).matrix
