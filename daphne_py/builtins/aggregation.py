"""Aggregation

Without an `axis` the result is one scalar. Axis 0 gives a column with one value for each row,
and axis 1 a row with one value for each column. With `over`, one axis of the [dims](dims.md) or a
column of them, those dims shrink to size 1.

`sum`, `prod`, `cumSum` and `cumProd` of bools and of 8-bit or 32-bit integers are si64. Those of
f32 are computed in f64 and then rounded.

With `skipNan`, an aggregate leaves out NaN, and without it a NaN makes the result NaN. `cumMin` and
`cumMax` always skip it. If nothing else is there, `sum` is 0, `prod` is 1 and the others are NaN.
Of a matrix without cells, `aggMin` is the largest value of its type and `aggMax` the smallest.
"""

from collections.abc import Callable
from functools import partial

from daphne_kernels.reference import aggregate as kernels
from daphne_kernels.reference.reorganize import transpose
from daphne_kernels.registry import Operation
from daphne_py.builtins import missing
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Integers, Numbers
from daphne_py.builtins.formulas import as_scalar, reduced_shape
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import axes_of, folded, grouped, in_shape, permuted, reshaped
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BOOL, SIZE, ValueType, floating, widened
from daphne_py.values.value import Value

TypeRule = Callable[[ValueType], ValueType]
Reduce = Callable[[Matrix, int], Matrix]  # takes the cells and NumPy's axis


def _same(value_type: ValueType) -> ValueType:
    return value_type


def _by_operation(site: Site, result: ValueType) -> Reduce:
    def reduce(cells: Matrix, axis: int | None) -> Matrix:
        assert site.operation is not None
        return site.apply(site.operation, (cells, axis), (reduced_shape(cells, axis), result))

    return reduce


def along(
    site: Site,
    name: str,
    arg: Matrix,
    axis: int | None,
    over: Integers | None,
    reduce: Reduce,
    picks: bool = False,
) -> Matrix:
    """`picks` says that the result is one of the cells, so that there must be some."""
    if (axis is None) == (over is None):
        raise DaphneError("arguments", f"`{name}` takes either `axis` or `over`")
    if over is None:
        shrinks = shrinking_axis(name, axis)
        is_empty = not arg.shape[shrinks]
    else:
        axes = axes_of(over, arg.dims)
        is_empty = not all(arg.dims[each] for each in axes)
    if picks and is_empty:
        raise DaphneError("shape-mismatch", f"{name} has no cell to pick in a {arg} matrix")
    if over is None:
        return reduce(arg, shrinks)
    found = reduce(*grouped(site, arg, axes))
    return reshaped(site, found, [1 if at in axes else size for at, size in enumerate(arg.dims)])


def shrinking_axis(name: str, axis: int | None) -> int:
    """NumPy's number for a script's `axis`."""
    if axis not in (0, 1):
        raise DaphneError(
            "bad-argument",
            f"`axis` of {name} must be 0 (each row) or 1 (each column), not {axis}",
        )
    return 1 - axis


def _aggregated(
    site: Site,
    name: str,
    arg: Matrix,
    axis: int | None,
    over: Integers | None,
    rule: TypeRule,
    formula: Callable[[Site, Matrix, int | None], Matrix] | None,
) -> Value:
    """With the site's operation, unless an option calls for a formula."""
    assert site.operation is not None
    result, is_whole = rule(arg.type), axis is None and over is None
    if arg.type is BOOL:
        arg = site.cast(arg, result)
    if not formula and is_whole:
        return site.apply(site.operation, (arg, None), (None, result))
    if not formula:
        return along(site, name, arg, axis, over, _by_operation(site, result), rule is _same)

    def reduce(cells: Matrix, shrinks: int | None) -> Matrix:
        return site.cast(formula(site, cells, shrinks), result)

    if is_whole:
        return as_scalar(site, reduce(arg, None))
    return along(site, name, arg, axis, over, reduce, rule is _same)


def _aggregate(
    name: str,
    operation: Operation,
    rule: TypeRule,
    formula: Callable[[Site, Matrix, int | None], Matrix],
    doc: str,
) -> None:
    """`formula` is for the other treatment of NaN than the operation's own."""
    skips = rule is _same

    @builtin(name, operation, doc=doc, aliases={"axisOrGroups": "axis"})
    def aggregate(
        site: Site,
        arg: Numbers,
        axis: int | None = None,
        *,
        over: Integers | None = None,
        skip_nan: bool = skips,
    ) -> Value:
        differs = skip_nan != skips and arg.type.is_float
        return _aggregated(site, name, arg, axis, over, rule, formula if differs else None)


def _spread(name: str, operation: Operation, doc: str) -> None:
    @builtin(name, operation, doc=doc, aliases={"axisOrGroups": "axis"})
    def spread(
        site: Site,
        arg: Numbers,
        axis: int | None = None,
        *,
        over: Integers | None = None,
        skip_nan: bool = False,
        ddof: Count = 0,
    ) -> Value:
        skips = skip_nan and arg.type.is_float
        formula = partial(missing.spread, operation, skips, ddof) if skips or ddof else None
        return _aggregated(site, name, arg, axis, over, floating, formula)


_aggregate("sum", kernels.total, widened, missing.known_sum, "The sum.")
_aggregate("prod", kernels.product, widened, missing.known_product, "The product.")
for _name, _operation, _doc in (
    ("aggMin", kernels.smallest, "The smallest value."),
    ("aggMax", kernels.largest, "The largest value."),
):
    _aggregate(_name, _operation, _same, partial(missing.strict_extreme, _operation), _doc)
_aggregate("mean", kernels.mean, floating, missing.known_mean, "The arithmetic mean.")
_spread("var", kernels.variance, "The variance, dividing by n - `ddof`; NaN if that is below 1.")
_spread("stddev", kernels.standard_deviation, "The square root of `var`.")


@builtin("idxMin", kernels.position_of_smallest)
def idx_min(
    site: Site, arg: Numbers, axis: int | None = None, *, over: Integers | None = None
) -> Matrix:
    """The first position of `aggMin` in each row or column, or among the cells `over` dims."""
    return along(site, "idxMin", arg, axis, over, _by_operation(site, SIZE), picks=True)


@builtin("idxMax", kernels.position_of_largest)
def idx_max(
    site: Site, arg: Numbers, axis: int | None = None, *, over: Integers | None = None
) -> Matrix:
    """The first position of `aggMax` in each row or column, or among the cells `over` dims."""
    return along(site, "idxMax", arg, axis, over, _by_operation(site, SIZE), picks=True)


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
