"""Convolution and its gradients, one filter tap at a time.

Images are the rows of an N x (C*H*W) array, filters of an F x (C/groups*R*S) array, and outputs and
their gradients of an N x (F*P*Q) array. All operands have one float type.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.per_channel import summed_by_channel
from daphne_kernels.registry import Array, Operation, Traits


def _taps(image: Array, geometry: ConvGeometry) -> Iterator[Array]:
    """For each tap, the cell under it at each output: groups x C/groups x (P*Q).

    The padding is there as zeros, and is multiplied like any cell: infinity times it is NaN.
    """
    height, width, groups = geometry.height, geometry.width, geometry.groups
    planes = image.reshape(groups, -1, height.size, width.size)
    for r, s in product(range(height.window), range(width.window)):
        (out_rows, rows), (out_cols, cols) = height.overlap(r), width.overlap(s)
        seen = np.zeros((*planes.shape[:2], height.out, width.out), image.dtype)
        seen[..., out_rows, out_cols] = planes[..., rows, cols]
        yield seen.reshape(*planes.shape[:2], -1)


def _by_tap(filters: Array, geometry: ConvGeometry) -> Array:
    """(R*S) x groups x F/groups x C/groups."""
    groups = geometry.groups
    weights = filters.reshape(groups, geometry.filters // groups, geometry.channels // groups, -1)
    return np.ascontiguousarray(weights.transpose(3, 0, 1, 2))


def _conv2d(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Array:
    """`bias` has a value for each filter."""
    weights, groups = _by_tap(filters, geometry), geometry.groups
    result = np.zeros((len(images), geometry.output_cells), images.dtype)
    for image, row in zip(images, result, strict=True):
        sums = row.reshape(groups, geometry.filters // groups, -1)
        for tap, seen in zip(weights, _taps(image, geometry), strict=True):
            sums += tap @ seen
        if bias is not None:
            sums += bias.reshape(groups, -1, 1)
    return result


def _backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array:
    """The gradient of the images. With a `bias` for each channel, it is also the deconvolution.

    Only products that land on a cell count: a stride's gaps and the border are not zeros here.
    """
    height, width, groups = geometry.height, geometry.width, geometry.groups
    weights = _by_tap(filters, geometry).swapaxes(2, 3)
    result = np.zeros((len(gradient), geometry.input_cells), gradient.dtype)
    for incoming, row in zip(gradient, result, strict=True):
        planes = row.reshape(geometry.channels, height.size, width.size)
        outputs = incoming.reshape(groups, geometry.filters // groups, -1)
        taps = product(range(height.window), range(width.window))
        for tap, (r, s) in zip(weights, taps, strict=True):
            (out_rows, rows), (out_cols, cols) = height.overlap(r), width.overlap(s)
            by_channel = (tap @ outputs).reshape(geometry.channels, height.out, width.out)
            planes[:, rows, cols] += by_channel[:, out_rows, out_cols]
        if bias is not None:
            planes += bias[:, None, None]
    return result


def _backward_filter(images: Array, gradient: Array, geometry: ConvGeometry) -> Array:
    """The gradient of the filters, summed over the images."""
    groups, taps = geometry.groups, geometry.height.window * geometry.width.window
    sums = np.zeros((taps, groups, geometry.filters // groups, geometry.channels // groups))
    for image, incoming in zip(images, gradient, strict=True):
        outputs = incoming.reshape(groups, geometry.filters // groups, -1)
        for total, seen in zip(sums, _taps(image, geometry), strict=True):
            total += outputs @ seen.swapaxes(1, 2)
    return sums.transpose(1, 2, 3, 0).reshape(geometry.filters, -1).astype(images.dtype)


_BY_IMAGE = Traits(rowwise=1, vectors=slice(2, 3), weights=slice(1, 3))
conv2d = Operation("conv2d", _conv2d, _BY_IMAGE, "naive")
conv2d_backward_data = Operation("conv2d_backward_data", _backward_data, _BY_IMAGE, "naive")
conv2d_backward_filter = Operation(
    "conv2d_backward_filter", _backward_filter, reference_name="naive"
)


# Gradient rules. Each of the three is linear in both operands, and has the others for gradients.
def _outputs(images: Term, filters: Term, geometry: ConvGeometry) -> Term:
    shape = images.shape[0], geometry.output_cells
    return apply(conv2d, images, filters, None, geometry, shape=shape)


def _images(outputs: Term, filters: Term, geometry: ConvGeometry) -> Term:
    shape = outputs.shape[0], geometry.input_cells
    return apply(conv2d_backward_data, outputs, filters, None, geometry, shape=shape)


def _filters(images: Term, outputs: Term, geometry: ConvGeometry) -> Term:
    shape = geometry.filters, geometry.filter_cells
    return apply(conv2d_backward_filter, images, outputs, geometry, shape=shape)


@rule_of(conv2d)
def _(y: Term, images: Term, filters: Term, bias: Term | None, geometry: ConvGeometry) -> Pullbacks:
    return (
        lambda d: _images(d, filters, geometry),
        lambda d: _filters(images, d, geometry),
        summed_by_channel(bias.shape) if bias else None,
    )


@rule_of(conv2d_backward_data)
def _(
    y: Term, outputs: Term, filters: Term, bias: Term | None, geometry: ConvGeometry
) -> Pullbacks:
    return (
        lambda d: _outputs(d, filters, geometry),
        lambda d: _filters(d, outputs, geometry),
        summed_by_channel(bias.shape) if bias else None,
    )


@rule_of(conv2d_backward_filter)
def _(y: Term, images: Term, outputs: Term, geometry: ConvGeometry) -> Pullbacks:
    return lambda d: _images(outputs, d, geometry), lambda d: _outputs(images, d, geometry)
