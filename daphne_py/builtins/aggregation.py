"""Aggregation

Without an `axis` the result is one scalar. Axis 0 gives a column with one value for each row,
and axis 1 a row with one value for each column.

`sum`, `cumSum` and `cumProd` of bools and of 8-bit or 32-bit integers are si64. Those of f32 are
computed in f64 and then rounded.

`aggMin`, `aggMax`, `cumMin` and `cumMax` skip NaN unless nothing else is there. Of a matrix without
cells, `aggMin` is the largest value of its type and `aggMax` the smallest.
"""

from collections.abc import Callable

from daphne_kernels.reference import aggregate as kernels
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BOOL, SIZE, ValueType, floating, widened
from daphne_py.values.value import Value

TypeRule = Callable[[ValueType], ValueType]


def _same(value_type: ValueType) -> ValueType:
    return value_type


def _along(site: Site, name: str, arg: Matrix, axis: int, result: ValueType, picks: bool) -> Matrix:
    assert site.operation is not None
    if axis not in (0, 1):
        raise DaphneError(
            "bad-argument",
            f"`axis` of {name} must be 0 (each row) or 1 (each column), not {axis}",
        )
    if picks and not arg.shape[1 - axis]:
        raise DaphneError("shape-mismatch", f"{name} has no cell to pick in a {arg} matrix")
    return site.apply(
        site.operation, (arg, 1 - axis), ((1, arg.cols) if axis else (arg.rows, 1), result)
    )


def _aggregate(name: str, operation: Operation, rule: TypeRule, doc: str) -> None:
    picks = rule is _same

    @builtin(name, operation, doc=doc, aliases={"axisOrGroups": "axis"})
    def aggregate(site: Site, arg: Numbers, axis: int | None = None) -> Value:
        result = rule(arg.type)
        if arg.type is BOOL:
            arg = site.cast(arg, result)
        if axis is not None:
            return _along(site, name, arg, axis, result, picks)
        return site.apply(operation, (arg, None), (None, result))


_aggregate("sum", kernels.total, widened, "The sum.")
_aggregate("aggMin", kernels.smallest, _same, "The smallest value.")
_aggregate("aggMax", kernels.largest, _same, "The largest value.")
_aggregate("mean", kernels.mean, floating, "The arithmetic mean.")
_aggregate("var", kernels.variance, floating, "The variance, dividing by n.")
_aggregate("stddev", kernels.standard_deviation, floating, "The square root of `var`.")


@builtin("idxMin", kernels.position_of_smallest)
def idx_min(site: Site, arg: Numbers, axis: int) -> Matrix:
    """The first position of `aggMin` in each row or column."""
    return _along(site, "idxMin", arg, axis, SIZE, picks=True)


@builtin("idxMax", kernels.position_of_largest)
def idx_max(site: Site, arg: Numbers, axis: int) -> Matrix:
    """The first position of `aggMax` in each row or column."""
    return _along(site, "idxMax", arg, axis, SIZE, picks=True)


def _cumulative(name: str, operation: Operation, rule: TypeRule, what: str) -> None:
    @builtin(name, operation, doc=f"The running {what} down each column.")
    def cumulative(site: Site, arg: Numbers) -> Matrix:
        result = rule(arg.type)
        return site.apply(operation, (site.cast(arg, result),), (arg.shape, result))


_cumulative("cumSum", kernels.running_sum, widened, "sum")
_cumulative("cumProd", kernels.running_product, widened, "product")
_cumulative("cumMin", kernels.running_minimum, _same, "minimum")
_cumulative("cumMax", kernels.running_maximum, _same, "maximum")
