"""Operators that pick cells, or add some around them."""

import itertools
from typing import Any

import numpy as np

from daphne_py.onnx.graph import layout, sizes
from daphne_py.onnx.graph.cellwise import cast
from daphne_py.onnx.graph.sizes import Dim
from daphne_py.onnx.graph.tensor import (
    INT64,
    Tensor,
    Unsupported,
    are_fixed,
    call,
    folded,
    integers,
    number,
    unless,
)
from daphne_py.onnx.operators.registry import operator


@operator("Slice", "`slice`")
def cut(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = integers(starts), integers(ends)
    axes = range(len(starts)) if axes is None else integers(axes)
    steps = [1] * len(starts) if steps is None else integers(steps)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not (sizes.never_negative(step) or sizes.never_negative(start) or start == -1):
            # Going backwards from before the first cell, ONNX keeps that cell and Python none.
            size = x.dims[axis] if isinstance(axis, int) else sizes.unknown("dim", x, axis)
            start = sizes.larger(start, -size)
        x = layout.cut(x, axis, start, end, step)
    return x


@operator("Split", "`slice`")
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    size = x.dims[axis := x.axis(axis)]
    if split is None:
        part = sizes.exact_quotient(size, outputs) or sizes.quotient(size + outputs - 1, outputs)
        ends: list[Dim] = [*(part * at for at in range(1, outputs)), size]
    else:
        ends = list(itertools.accumulate(integers(split)))
        if sizes.are_equal(ends[-1], size) is False:
            raise ValueError("its parts do not add up to the whole")
    return [layout.cut(x, axis, start, end) for start, end in itertools.pairwise([0, *ends])]


@operator("Gather", "`take` or `onnx.embed`")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if x.op == "weight" and x.rank == 2 and x.axis(axis) == 0 and indices.rank == 2:
        return call("onnx.embed", x.dtype, (*indices.dims, x.dims[1]), indices, x)
    return layout.take(x, axis, indices)


@operator("GatherElements", "`onnx.gatherElements`")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return call("onnx.gatherElements", x.dtype, indices.dims, x, cast(indices, INT64), x.axis(axis))


@operator("GatherND", "`onnx.gatherND`", "`batch_dims`")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims or not isinstance(depth := indices.dims[-1], int):
        raise Unsupported("`batch_dims`" if batch_dims else "indices of a free length")
    rows = sizes.product(indices.dims[:-1]), sizes.product(x.dims[depth:])
    picked = call("onnx.gatherND", x.dtype, rows, x, indices)
    return layout.reshape(picked, (*indices.dims[:-1], *x.dims[depth:]))


@operator("ScatterND", "`onnx.scatterND`", "`reduction`")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if reduction != "none":
        raise Unsupported("`reduction`")

    def scattered(cells: Any, places: Any, new: Any) -> Any:
        cells = cells.copy()
        cells[tuple(np.moveaxis(places.astype(INT64), -1, 0))] = new
        return cells

    if indices.op == "constant" and (
        known := folded(scattered, [x, indices, updates], x.dims, x.dtype)
    ):
        return known
    return x.like("onnx.scatterND", indices, updates)


@operator("Pad", "`pad`")
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"the mode {mode!r}")
    widths, axes = integers(pads), range(x.rank) if axes is None else integers(axes)
    sides = zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True)
    if not (padded := [each for each in sides if each[1:] != (0, 0)]):
        return x
    dims: list[Any] = list(x.dims) if are_fixed(axes) else [None] * x.rank
    for axis, before, after in padded if are_fixed(axes) else ():
        dims[axis] = dims[axis] + before + after if are_fixed([before, after]) else None
    axes, firsts, lasts = map(list, zip(*padded, strict=True))
    filler = unless(number(value), 0) if mode == "constant" else None
    if isinstance(filler, Tensor):
        filler = call("as.scalar", x.dtype, (), filler)
    op = "pad" if all(map(sizes.never_negative, widths)) else "onnx.padOrCrop"
    return call(op, x.dtype, dims, x, axes, firsts, lasts, unless(mode, "constant"), value=filler)


@operator("Trilu", "`triu` or `tril`")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    (diagonal,) = [0] if k is None else integers(k)
    if isinstance(diagonal, int):
        function = np.triu if upper else np.tril
        if known := folded(lambda cells: function(cells, diagonal), [x], x.dims, x.dtype):
            return known
    return x.like("triu" if upper else "tril", unless(diagonal, 0))
