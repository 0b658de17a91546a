"""Aggregation

Without an `axis` the result is one scalar. Axis 0 gives a column with one value for each row,
and axis 1 a row with one value for each column. With `over`, one axis of the [dims](dims.md) or a
column of them, those dims shrink to size 1.

`sum`, `prod`, `cumSum` and `cumProd` of bools and of 8-bit or 32-bit integers are si64. Those of
f32 are computed in f64 and then rounded.

`aggMin`, `aggMax`, `cumMin` and `cumMax` skip NaN unless nothing else is there. Of a matrix without
cells, `aggMin` is the largest value of its type and `aggMax` the smallest.
"""

from collections.abc import Callable

from daphne_kernels.reference import aggregate as kernels
from daphne_kernels.reference.reorganize import transpose
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Integers, Numbers
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import axes_of, folded, grouped, in_shape, permuted, reshaped
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BOOL, SIZE, ValueType, floating, widened
from daphne_py.values.value import Value

TypeRule = Callable[[ValueType], ValueType]


def _same(value_type: ValueType) -> ValueType:
    return value_type


def _over(
    site: Site, name: str, arg: Matrix, over: Integers, result: ValueType, picks: bool
) -> Matrix:
    assert site.operation is not None
    axes = axes_of(over, arg.dims)
    if picks and not all(arg.dims[axis] for axis in axes):
        raise DaphneError("shape-mismatch", f"{name} has no cell to pick in a {arg} matrix")
    cells, shrinks = grouped(site, arg, axes)
    shape = (cells.rows, 1) if shrinks else (1, cells.cols)
    found = site.apply(site.operation, (cells, shrinks), (shape, result))
    return reshaped(site, found, [1 if at in axes else size for at, size in enumerate(arg.dims)])


def _along(
    site: Site,
    name: str,
    arg: Matrix,
    axis: int | None,
    over: Integers | None,
    result: ValueType,
    picks: bool,
) -> Matrix:
    assert site.operation is not None
    if (axis is None) == (over is None):
        raise DaphneError("arguments", f"`{name}` takes either `axis` or `over`")
    if over is not None:
        return _over(site, name, arg, over, result, picks)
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
    def aggregate(
        site: Site, arg: Numbers, axis: int | None = None, *, over: Integers | None = None
    ) -> Value:
        result = rule(arg.type)
        if arg.type is BOOL:
            arg = site.cast(arg, result)
        if axis is not None or over is not None:
            return _along(site, name, arg, axis, over, result, picks)
        return site.apply(operation, (arg, None), (None, result))


_aggregate("sum", kernels.total, widened, "The sum.")
_aggregate("prod", kernels.product, widened, "The product.")
_aggregate("aggMin", kernels.smallest, _same, "The smallest value.")
_aggregate("aggMax", kernels.largest, _same, "The largest value.")
_aggregate("mean", kernels.mean, floating, "The arithmetic mean.")
_aggregate("var", kernels.variance, floating, "The variance, dividing by n.")
_aggregate("stddev", kernels.standard_deviation, floating, "The square root of `var`.")


@builtin("idxMin", kernels.position_of_smallest)
def idx_min(
    site: Site, arg: Numbers, axis: int | None = None, *, over: Integers | None = None
) -> Matrix:
    """The first position of `aggMin` in each row or column, or among the cells `over` dims."""
    return _along(site, "idxMin", arg, axis, over, SIZE, picks=True)


@builtin("idxMax", kernels.position_of_largest)
def idx_max(
    site: Site, arg: Numbers, axis: int | None = None, *, over: Integers | None = None
) -> Matrix:
    """The first position of `aggMax` in each row or column, or among the cells `over` dims."""
    return _along(site, "idxMax", arg, axis, over, SIZE, picks=True)


def _running(site: Site, operation: Operation, arg: Matrix, axis: int) -> Matrix:
    if not axis:
        return site.apply(operation, (arg,), (arg.shape, arg.type))
    last = len(arg.dims) - 1
    swap = [{axis: last, last: axis}.get(each, each) for each in range(last + 1)]
    dims = (arg := permuted(site, arg, swap)).dims
    rows, cols = folded(dims, last)
    arg = site.apply(transpose, (in_shape(site, arg, (rows, cols)),), ((cols, rows), arg.type))
    arg = site.apply(operation, (arg,), (arg.shape, arg.type))
    arg = site.apply(transpose, (arg,), ((rows, cols), arg.type))
    return permuted(site, reshaped(site, arg, dims), swap)


def _cumulative(name: str, operation: Operation, rule: TypeRule, what: str) -> None:
    doc = f"The running {what} down each column, or along each axis of `over` in turn."

    @builtin(name, operation, doc=doc)
    def cumulative(site: Site, arg: Numbers, *, over: Integers | None = None) -> Matrix:
        arg = site.cast(arg, rule(arg.type))
        for axis in [0] if over is None else axes_of(over, arg.dims):
            arg = _running(site, operation, arg, axis)
        return arg


_cumulative("cumSum", kernels.running_sum, widened, "sum")
_cumulative("cumProd", kernels.running_product, widened, "product")
_cumulative("cumMin", kernels.running_minimum, _same, "minimum")
_cumulative("cumMax", kernels.running_maximum, _same, "maximum")
