"""What the layout pass makes of each operation that moves cells, and of each layer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from daphne_kernels import epilogues
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference import (
    aggregate,
    construct,
    convolution,
    elementwise,
    linear_algebra,
    per_channel,
    pooling,
    reorganize,
    tensors,
)
from daphne_kernels.reference.features import linear
from daphne_kernels.reference.resampling import resample
from daphne_kernels.registry import Operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay import axes
from daphne_py.graph.replay.graph import made, viewed
from daphne_py.graph.replay.layout import Place, Rule, as_row, cellwise, moved, permuted, whole
from daphne_py.graph.replay.views import View

_CHANNELS_LAST = 0, 2, 1  # of images, channels and pixels
_FEWEST_OUTPUTS = 4  # a narrower product is left to the kernels of `matmul`


def _permute(node: Node, place: Place, dims: Sequence[int], order: Sequence[int]) -> Place:
    return permuted(node, place, (node.shape[0], *dims), (0, *(axis + 1 for axis in order)))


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
    place = permuted(node, place, (count, channels, pixels), _CHANNELS_LAST)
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


def _deconvolution(
    node: Node, images: Place, filters: Place, bias: Place | None, geometry: ConvGeometry
) -> Place | None:
    """Where the windows tile the result, each is the product of one pixel and the filters."""
    height, width, count = geometry.height, geometry.width, node.shape[0]
    if geometry.groups > 1 or any(
        (each.stride, each.padding, each.dilation, each.size)
        != (each.window, 0, 1, each.out * each.window)
        for each in (height, width)
    ):
        return None
    inputs, outputs, taps = geometry.filters, geometry.channels, height.window * width.window
    pixels = height.out * width.out
    weights = permuted(node, filters, (inputs, outputs, taps), (2, 1, 0))
    if bias:
        bias = moved(node, bias, lambda view: view.expanded((1, outputs), (taps, outputs)))
    left = _images(node, images, inputs, pixels, count * pixels)
    result = _product(node, left, viewed(node, *weights, (taps * outputs, inputs)), bias)
    sizes = count, outputs, height.out, height.window, width.out, width.window
    return result, View.ordered(sizes, (0, 2, 4, 3, 5, 1))


def _linear(node: Node, inputs: Place, weights: Place, bias: Place | None, tokens: int) -> Place:
    outputs, features = node.operands[1].shape
    left = viewed(node, *inputs, (node.shape[0] * tokens, features))
    return whole(_product(node, left, viewed(node, *weights, (outputs, features)), bias))


def _affine(node: Node, inputs: Place, weights: Place, bias: Place | None = None) -> Place | None:
    shape = node.operands[1].shape
    # `t(X) @ X` is exactly symmetric only in its own kernel.
    if not node.type.is_float or shape[1] < _FEWEST_OUTPUTS or inputs[0] is weights[0]:
        return None
    right = viewed(node, *permuted(node, weights, shape, (1, 0)), (shape[1], shape[0]))
    return whole(_product(node, viewed(node, *inputs, node.operands[0].shape), right, bias))


def _pool(
    operation: Operation, node: Node, images: Place, channels: int, height: Axis, width: Axis
) -> Place:
    inputs = _images(node, images, channels, height.size * width.size, node.shape[0])
    result = made(node, operation, (inputs, channels, height, width), node.shape)
    return _of_images(node, result, channels)


def _per_channel(node: Node, vector: Place, channels: int) -> Place:
    wanted = node.shape[0], channels, node.shape[1] // channels
    return moved(node, vector, lambda view: view.expanded((1, channels, 1), wanted))


def _bias_add(node: Node, images: Place, bias: Place) -> Place:
    row = _per_channel(node, bias, node.operands[1].size)
    return cellwise(node, elementwise.add, images, row)


def _batch_norm(
    node: Node, place: Place, gamma: Place, beta: Place, mean: Place, variance: Place, eps: float
) -> Place:
    channels = node.operands[1].size
    operands = as_row(node, gamma), as_row(node, variance), eps
    scale = whole(made(node, per_channel.batch_norm_scale, operands, (channels, 1)))
    steps = (elementwise.subtract, mean), (elementwise.multiply, scale), (elementwise.add, beta)
    for operation, vector in steps:
        place = cellwise(node, operation, place, _per_channel(node, vector, channels))
    return place


RULES: dict[Operation, Rule] = {
    reorganize.reshape: lambda node, place, shape: place,
    reorganize.transpose: lambda node, place: permuted(node, place, node.shape[::-1], (1, 0)),
    reorganize.extract: _extract,
    reorganize.bind_columns: axes.bound,
    reorganize.bind_rows: axes.bound,
    construct.fill: lambda node, cell, rows, cols: (cell, View.of([(rows * cols, 0)])),
    tensors.permute: _permute,
    tensors.expand: _expand,
    tensors.pick: axes.pick,
    resample: axes.resampled,
    aggregate.mean: axes.mean,
    convolution.conv2d: _conv2d,
    convolution.conv2d_backward_data: _deconvolution,
    linear.linear: _linear,
    linear.affine: _affine,
    linear_algebra.matmul: _affine,
    pooling.max_pool2d: partial(_pool, epilogues.max_pool2d_channels_last),
    pooling.avg_pool2d: partial(_pool, epilogues.avg_pool2d_channels_last),
    per_channel.bias_add: _bias_add,
    per_channel.batch_norm2d: _batch_norm,
}
