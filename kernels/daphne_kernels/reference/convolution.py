"""Convolution and its gradients, one filter tap at a time.

Images are the rows of an N x (C*H*W) array, filters of an F x (C/groups*R*S) array, and outputs and
their gradients of an N x (F*P*Q) array. All operands have one float type.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from daphne_kernels.geometry import ConvGeometry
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


_BY_IMAGE = Traits(rowwise=1, vectors=slice(2, 3))
conv2d = Operation("conv2d", _conv2d, _BY_IMAGE, "naive")
conv2d_backward_data = Operation("conv2d_backward_data", _backward_data, _BY_IMAGE, "naive")
conv2d_backward_filter = Operation(
    "conv2d_backward_filter", _backward_filter, reference_name="naive"
)
