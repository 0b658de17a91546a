"""Convolution, one filter tap at a time. Images are the rows of an N x (C*H*W) array."""

from itertools import product

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Array, Operation


def _conv2d(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Array:
    """N x (C*H*W), F x (C/groups*R*S) and F values, all of one float type, give N x (F*P*Q)."""
    height, width, groups = geometry.height, geometry.width, geometry.groups
    channels = geometry.channels // groups
    weights = filters.reshape(groups, -1, channels, height.window, width.window)
    result = np.zeros((len(images), geometry.output_cells), images.dtype)
    for image, row in zip(images, result, strict=True):
        planes = image.reshape(groups, channels, height.size, width.size)
        sums = row.reshape(groups, -1, height.out * width.out)
        for r, s in product(range(height.window), range(width.window)):
            (out_rows, rows), (out_cols, cols) = height.overlap(r), width.overlap(s)
            # The padding is multiplied like any cell: an infinite weight makes it NaN.
            seen = np.zeros((groups, channels, height.out, width.out), images.dtype)
            seen[..., out_rows, out_cols] = planes[..., rows, cols]
            sums += np.ascontiguousarray(weights[..., r, s]) @ seen.reshape(groups, channels, -1)
        if bias is not None:
            sums += bias.reshape(groups, -1, 1)
    return result


conv2d = Operation("conv2d", _conv2d, reference_name="naive")
