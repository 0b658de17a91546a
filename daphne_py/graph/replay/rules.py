"""What the layout pass makes of each operation that moves cells, and of each layer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import (
    aggregate,
    construct,
    convolution,
    elementwise,
    epilogues,
    linear_algebra,
    per_channel,
    pooling,
    reorganize,
    tensors,
)
from daphne_kernels.reference.features import linear
from daphne_kernels.reference.resampling import Table, resample
from daphne_kernels.registry import Operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import made, size_of, viewed
from daphne_py.graph.replay.joins import joined
from daphne_py.graph.replay.layout import Place, Rule, as_row, cellwise, moved, whole
from daphne_py.graph.replay.views import View, memory_order

_CHANNELS_LAST = 0, 2, 1  # of images, channels and pixels
_FEWEST_OUTPUTS = 4  # a narrower product is left to the kernels of `matmul`


def _permuted(node: Node, place: Place, dims: Sequence[int], order: Sequence[int]) -> Place:
    return moved(node, place, lambda view: view.permuted(dims, order))


def _permute(node: Node, place: Place, dims: Sequence[int], order: Sequence[int]) -> Place:
    return _permuted(node, place, (node.shape[0], *dims), (0, *(axis + 1 for axis in order)))


def _expand(node: Node, place: Place, dims: Sequence[int], wanted: Sequence[int]) -> Place:
    rows = node.shape[0]
    return moved(node, place, lambda view: view.expanded((rows, *dims), (rows, *wanted)))


def _extract(node: Node, place: Place, rows: Any, cols: Any) -> Place | None:
    if type(rows) is not slice or type(cols) is not slice:
        return None
    return moved(node, place, lambda view: view.sliced(node.operands[0].shape, (rows, cols)))


def _images(node: Node, place: Place, channels: int, pixels: int, rows: int) -> Node:
    """The node's images with their channels last, in so many rows."""
    count = node.shape[0]
    place = _permuted(node, place, (count, channels, pixels), _CHANNELS_LAST)
    return viewed(node, *place, (rows, count * channels * pixels // rows))


def _of_images(node: Node, result: Node, channels: int) -> Place:
    """For a result that has its channels last."""
    count, cells = node.shape
    return result, View.ordered((count, channels, cells // channels), _CHANNELS_LAST)


def _product(node: Node, inputs: Node, weights: Node, bias: Place | None) -> Node:
    operands = inputs, weights, as_row(node, bias), ()
    return made(node, epilogues.fused_linear, operands, (inputs.shape[0], weights.shape[0]))


def _conv2d(
    node: Node, images: Place, filters: Place, bias: Place | None, geometry: ConvGeometry
) -> Place:
    height, width, count = geometry.height, geometry.width, node.shape[0]
    pixels, weights = height.size * width.size, viewed(node, *filters, node.operands[1].shape)
    if height.is_pointwise and width.is_pointwise and geometry.groups == 1:
        inputs = _images(node, images, geometry.channels, pixels, count * pixels)
        return _of_images(node, _product(node, inputs, weights, bias), geometry.filters)
    inputs = _images(node, images, geometry.channels, pixels, count)
    operands = inputs, weights, as_row(node, bias), geometry, ()
    result = made(node, epilogues.fused_conv2d, operands, node.shape)
    return _of_images(node, result, geometry.filters)


def _linear(node: Node, inputs: Place, weights: Place, bias: Place | None, tokens: int) -> Place:
    outputs, features = node.operands[1].shape
    left = viewed(node, *inputs, (node.shape[0] * tokens, features))
    return whole(_product(node, left, viewed(node, *weights, (outputs, features)), bias))


def _affine(node: Node, inputs: Place, weights: Place, bias: Place | None = None) -> Place | None:
    shape = node.operands[1].shape
    # `t(X) @ X` is exactly symmetric only in its own kernel.
    if not node.type.is_float or shape[1] < _FEWEST_OUTPUTS or inputs[0] is weights[0]:
        return None
    right = viewed(node, *_permuted(node, weights, shape, (1, 0)), (shape[1], shape[0]))
    return whole(_product(node, viewed(node, *inputs, node.operands[0].shape), right, bias))


def _pool(
    operation: Operation, node: Node, images: Place, channels: int, height: Axis, width: Axis
) -> Place | None:
    if images[1].is_plain and channels > 1:
        return None
    inputs = _images(node, images, channels, height.size * width.size, node.shape[0])
    result = made(node, operation, (inputs, channels, height, width), node.shape)
    return _of_images(node, result, channels)


def _per_channel(node: Node, vector: Place, channels: int) -> Place:
    wanted = node.shape[0], channels, node.shape[1] // channels
    return moved(node, vector, lambda view: view.expanded((1, channels, 1), wanted))


def _bias_add(node: Node, images: Place, bias: Place) -> Place:
    row = _per_channel(node, bias, size_of(node.operands[1]))
    return cellwise(node, elementwise.add, images, row)


def _batch_norm(
    node: Node, place: Place, gamma: Place, beta: Place, mean: Place, variance: Place, eps: float
) -> Place:
    channels = size_of(node.operands[1])
    operands = as_row(node, gamma), as_row(node, variance), eps
    scale = whole(made(node, per_channel.batch_norm_scale, operands, (channels, 1)))
    steps = (elementwise.subtract, mean), (elementwise.multiply, scale), (elementwise.add, beta)
    for operation, vector in steps:
        place = cellwise(node, operation, place, _per_channel(node, vector, channels))
    return place


def _along(place: Place, dims: tuple[int, int, int]) -> tuple[list[int], int, list[int]] | None:
    """The axes of a tensor, which of them is its middle dim, and their order in memory."""
    groups = place[1].split(dims)
    if groups is None or len(groups[1]) != 1 or place[1].repeats:
        return None
    axes = [axis for group in groups for axis in group]
    return [size for size, _ in axes], len(groups[0]), memory_order([step for _, step in axes])


def _in_memory_order(
    node: Node, place: Place, sizes: list[int], axis: int, order: list[int]
) -> tuple[Node, int]:
    """The cells as they lie, with a row for each run along the axis, and the stride of that."""
    inner = math.prod(sizes[each] for each in order[order.index(axis) + 1 :])
    shape = math.prod(sizes) // (sizes[axis] * inner), sizes[axis] * inner
    return viewed(node, *_permuted(node, place, sizes, order), shape), inner


def _mean(node: Node, place: Place, axis: int | None) -> Place | None:
    """A mean across channels that lie last is a pooling with one window."""
    rows, cols = node.operands[0].shape
    found = _along(place, (rows, cols, 1) if axis else (1, rows, cols))
    if not found or place[1].is_plain or node.operands[0].type is not node.type:
        return None
    (sizes, at, order), (cells, inner) = found, _in_memory_order(node, place, *found)
    if inner == 1:
        result = made(node, node.operation, (cells, 1), (cells.shape[0], 1))
    else:
        operands = cells, inner, Axis("height", 1, 1), Axis("width", sizes[at], sizes[at])
        result = made(node, epilogues.avg_pool2d_channels_last, operands, (cells.shape[0], inner))
    sizes[at] = 1
    return result, View.ordered(sizes, order)


def _resample(node: Node, place: Place, table: Table, inner: int) -> Place | None:
    outer = size_of(node) // (table.out * inner)
    dims, times = (outer, table.size, inner), table.out // table.size
    if len(table.taps) == 1 and table.taps[0].weights is None:
        targets, sources, _ = table.taps[0]
        if type(targets) is slice and type(sources) is slice:
            return _shifted(node, place, dims, table.out, targets, sources)
        if type(targets) is slice and np.array_equal(sources, np.arange(table.size).repeat(times)):
            lines = outer * table.size
            if table.out == table.size * times:
                return _expand_between(node, place, lines, times, inner)
    if not (found := _along(place, dims)):
        return None
    (sizes, at, order), (cells, inner) = found, _in_memory_order(node, place, *found)
    result = made(node, resample, (cells, table, inner), (cells.shape[0], table.out * inner))
    sizes[at] = table.out
    return result, View.ordered(sizes, order)


def _expand_between(node: Node, place: Place, outer: int, times: int, inner: int) -> Place:
    return moved(node, place, lambda view: view.expanded((outer, 1, inner), (outer, times, inner)))


def _shifted(
    node: Node, place: Place, dims: tuple[int, int, int], out: int, targets: slice, sources: slice
) -> Place:
    """A crop, between zeros."""
    outer, _, inner = dims
    ranges = slice(0, outer), sources, slice(0, inner)
    middle = moved(node, place, lambda view: view.sliced(dims, ranges))
    zero = made(node, construct.literal, ((1, 1), node.type.dtype, 0), (1, 1))
    widths = targets.start, targets.stop - targets.start, out - targets.stop
    pieces = [
        (middle if at == 1 else (zero, View.of([(outer * width * inner, 0)])), width * inner)
        for at, width in enumerate(widths)
        if width
    ]
    return joined(node, outer, pieces)


def _bind(node: Node, first: Place, second: Place) -> Place:
    rows = node.shape[0] if node.operation is reorganize.bind_columns else 1
    widths = (size_of(each) // rows for each in node.operands)
    return joined(node, rows, list(zip((first, second), widths, strict=True)))


RULES: dict[Operation, Rule] = {
    reorganize.reshape: lambda node, place, shape: place,
    reorganize.transpose: lambda node, place: _permuted(node, place, node.shape[::-1], (1, 0)),
    reorganize.extract: _extract,
    reorganize.bind_columns: _bind,
    reorganize.bind_rows: _bind,
    construct.fill: lambda node, cell, rows, cols: (cell, View.of([(rows * cols, 0)])),
    tensors.permute: _permute,
    tensors.expand: _expand,
    resample: _resample,
    aggregate.mean: _mean,
    convolution.conv2d: _conv2d,
    linear.linear: _linear,
    linear.affine: _affine,
    linear_algebra.matmul: _affine,
    pooling.max_pool2d: partial(_pool, epilogues.max_pool2d_channels_last),
    pooling.avg_pool2d: partial(_pool, epilogues.avg_pool2d_channels_last),
    per_channel.bias_add: _bias_add,
    per_channel.batch_norm2d: _batch_norm,
}
