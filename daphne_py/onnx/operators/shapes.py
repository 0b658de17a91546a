"""Operators that make tensors, or give their cells other dims."""

import math
from typing import Any

import numpy as np

from daphne_py.onnx.graph import layout, sizes
from daphne_py.onnx.graph.cellwise import cast
from daphne_py.onnx.graph.sizes import Dim, product
from daphne_py.onnx.graph.tensor import (
    FLOAT32,
    INT64,
    Tensor,
    Unsupported,
    are_fixed,
    call,
    constant,
    folded,
    integers,
    number,
)
from daphne_py.onnx.operators.registry import operator

operator("Identity", "nothing")(lambda x: x)
operator("Size", "`dim`")(lambda x: constant(np.array(product(x.dims), object)))
operator("Expand", "`expand`")(lambda x, shape: layout.expand(x, integers(shape)))
operator("Concat", "`cat`")(lambda *parts, axis: layout.cat(axis, parts))


@operator("Constant", "a literal or a member of `P`", "strings, `sparse_value`")
def literal(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    floats, whole = (value_float, value_floats), (value_int, value_ints)
    given = [(value, None), *((each, FLOAT32) for each in floats), *((e, INT64) for e in whole)]
    if len(given := [pair for pair in given if pair[0] is not None]) != 1:
        raise ValueError("it must have one value")
    return constant(*given[0])


@operator("ConstantOfShape", "`fill`")
def constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    return layout.fill(np.float32(0) if value is None else value.ravel()[0], integers(shape))


@operator("Range", "`onnx.range`")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    bounds, dtype = (start, limit, delta), start.dtype
    count: Dim | None = None
    if all(each.op == "constant" for each in bounds):
        first, last, step = (each.value.item() for each in bounds)
        count = steps = max(math.ceil((last - first) / step), 0)
        if known := folded(lambda: first + np.arange(steps) * step, [], [count], dtype):
            return known
    if dtype != INT64:
        return call("onnx.range", dtype, [count], *map(number, bounds))
    (first,), (last,), (step,) = map(integers, bounds)
    if step == 1 and sizes.never_negative(last - first):
        count = last - first
    return call("onnx.range", dtype, [count], first, last, step)


@operator("Shape", "`dim`")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(np.array(x.dims[start:end], object))


@operator("Reshape", "`reshape`")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    dims = integers(shape)
    for axis, size in enumerate(dims[: 0 if allowzero else x.rank]):
        if size == 0:
            dims[axis] = x.dims[axis]
        elif not (isinstance(size, int) or sizes.never_negative(size)):
            is_zero = 1 - sizes.smaller(sizes.larger(size, -size), 1)
            dims[axis] = size + is_zero * x.dims[axis]
    return layout.reshape(x, dims)


@operator("Flatten", "`flatten`")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return layout.reshape(x, [product(x.dims[:axis]), product(x.dims[axis:])])


@operator("Squeeze", "`squeeze`", "no axes, where a size is free")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is not None and (given := integers(axes)):
        return layout.squeeze(x, given)
    if any(sizes.are_equal(size, 1) is None for size in x.dims):
        raise Unsupported("no axes, where a size is free")
    return layout.reshape(x, [size for size in x.dims if size != 1])


@operator("Unsqueeze", "`unsqueeze`")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    given: list[Any] = integers(axes)
    rank, own = x.rank + len(given), iter(x.dims)
    if not are_fixed(given):
        return call("unsqueeze", x.dtype, [None] * rank, x, given)
    if len(new := {range(rank)[axis] for axis in given}) < len(given):
        raise ValueError("an axis is given twice")
    return layout.reshape(x, [1 if axis in new else next(own) for axis in range(rank)])


@operator("Transpose", "`permute`")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return layout.permute(x, perm or range(x.rank)[::-1])


@operator("Tile", "`tile`")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts: list[Any] = integers(repeats)
    if all(count == 1 for count in counts):
        return x
    dims = [size * count for size, count in zip(x.dims, counts, strict=True)]
    known = folded(lambda cells: np.tile(cells, counts), [x], dims, x.dtype)
    return known or call("tile", x.dtype, dims, x, *counts)


@operator("DepthToSpace", "`reshape`, `permute`")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (count, channels, height, width), side = x.dims, blocksize
    depth = sizes.quotient(channels, side * side)
    split, order = {
        "DCR": ((side, side, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, side, side), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = layout.permute(layout.reshape(x, (count, *split, height, width)), order)
    return layout.reshape(blocks, (count, depth, height * side, width * side))


@operator("SpaceToDepth", "`reshape`, `permute`")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (count, channels, *plane), side = x.dims, blocksize
    height, width = (sizes.quotient(size, side) for size in plane)
    blocks = layout.reshape(x, (count, channels, height, side, width, side))
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return layout.reshape(layout.permute(blocks, order), (count, channels * side**2, height, width))


@operator("Dropout", "nothing", "`training_mode`, since its random draws cannot be repeated")
def dropout(
    x: Tensor, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0, opset: int
) -> list[Tensor]:
    if number(training_mode) and number(ratio) != 0:
        raise Unsupported("`training_mode`")
    mask = layout.fill(np.True_, x.dims)
    return [x, mask if opset >= 10 else cast(mask, x.dtype)]
