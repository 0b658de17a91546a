"""Operators that aggregate along axes."""

from collections.abc import Callable
from typing import Any

from daphne_py.onnx.graph import layout
from daphne_py.onnx.graph.cellwise import cast, cellwise, converted, root
from daphne_py.onnx.graph.sizes import Dim, product
from daphne_py.onnx.graph.tensor import FLOAT64, INT64, Tensor, are_fixed, call, folded, integers
from daphne_py.onnx.operators.arithmetic import in_own_type
from daphne_py.onnx.operators.registry import operator


def aggregate(op: str, x: Tensor, axes: list[Dim]) -> Tensor:
    """The dims stay, with size 1."""
    if not axes:
        return x
    dims: list[Any] = [None] * x.rank
    if are_fixed(axes):
        axes = list(along := sorted({x.axis(axis) for axis in axes}))
        dims = [1 if axis in axes else size for axis, size in enumerate(x.dims)]
        if op == "prod" and (
            known := folded(lambda v: v.prod(tuple(along), keepdims=True), [x], dims, x.dtype)
        ):
            return known
    if op == "mean" and x.is_float and x.rank == 4 and axes == [2, 3]:
        return call("adaptive_avg_pool2d", x.dtype, dims, x, 1)
    if op in ("aggMax", "aggMin"):  # they skip NaN, and ONNX does not
        op = f"onnx.{op}OrNan"
    result = call(op, x.dtype, dims, x, over=axes)
    return result if x.dtype == INT64 and op != "mean" else in_own_type(result)


def _reduction(name: str, becomes: str, reduce: Callable[[Tensor, list[Dim]], Tensor]) -> None:
    @operator(name, becomes)
    def translate(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = [] if axes is None else integers(axes)
        axes = axes or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = reduce(x, axes)
        return result if keepdims else layout.squeeze(result, axes)


def _squares(x: Tensor, axes: list[Dim]) -> Tensor:
    return aggregate("sum", cellwise("*", x, x), axes)


def _length(x: Tensor, axes: list[Dim]) -> Tensor:
    return cast(root(_squares(x if x.is_float else cast(x, FLOAT64), axes)), x.dtype)


def _extreme(op: str, x: Tensor, axes: list[Dim]) -> Tensor:
    return aggregate(op, converted(x, x.dtype) if x.dtype.kind == "b" else x, axes)


_reduction("ReduceSum", "`sum`", lambda x, axes: aggregate("sum", x, axes))
_reduction("ReduceProd", "`prod`", lambda x, axes: aggregate("prod", x, axes))
_reduction("ReduceMean", "`mean`", lambda x, axes: aggregate("mean", x, axes))
_reduction("ReduceMax", "`onnx.aggMaxOrNan`", lambda x, axes: _extreme("aggMax", x, axes))
_reduction("ReduceMin", "`onnx.aggMinOrNan`", lambda x, axes: _extreme("aggMin", x, axes))
_reduction("ReduceL1", "`sum`", lambda x, axes: aggregate("sum", cellwise("abs", x), axes))
_reduction("ReduceL2", "`sum`, `sqrt`", _length)
_reduction("ReduceSumSquare", "`sum`", _squares)


def _position(name: str, op: str) -> None:
    @operator(name, f"`{op}`")
    def translate(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        dims = layout.replaced(x.dims, axis := x.axis(axis), 1)
        cells = _reversed(x, axis) if select_last_index else x
        found = call(op, INT64, dims, cells, axis)
        if select_last_index:
            found = call("-", INT64, dims, x.dims[axis] - 1, found)
        return found if keepdims else layout.squeeze(found, [axis])


_position("ArgMax", "onnx.argMax")
_position("ArgMin", "onnx.argMin")


def _reversed(x: Tensor, axis: Dim) -> Tensor:
    return x.like("slice", axis, -1, step=-1)


@operator("CumSum", "`cumSum`")
def running_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (along,) = integers(axis)
    x = _reversed(x, along) if reverse else x
    if exclusive:
        longer = call("pad", x.dtype, [None] * x.rank, x, along, 1, 0)
        x = call("slice", x.dtype, x.dims, longer, along, 0, -1)
    x = in_own_type(x.like("cumSum", over=along))
    return _reversed(x, along) if reverse else x


@operator("GlobalAveragePool", "`adaptive_avg_pool2d`")
def global_mean(x: Tensor) -> Tensor:
    return aggregate("mean", x, list(range(2, x.rank)))


@operator("GlobalMaxPool", "`adaptive_max_pool2d`")
def global_maximum(x: Tensor) -> Tensor:
    planes = x if x.rank == 4 else layout.reshape(x, (*x.dims[:2], 1, product(x.dims[2:])))
    pooled = call("adaptive_max_pool2d", x.dtype, (*x.dims[:2], 1, 1), planes, 1)
    return layout.reshape(pooled, (*x.dims[:2], *[1] * (x.rank - 2)))
