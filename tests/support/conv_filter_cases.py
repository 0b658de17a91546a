"""Operands and the oracle for the tests of the filter gradient."""

import numpy as np
import pytest

from conv_cases import (
    TOLERANCE,
    on_one_thread,
    shape,
    taps,
)
from daphne_kernels.reference.convolution import conv2d_backward_filter

GENERATED = ["direct", "winograd", "sparse"]
each_kernel = pytest.mark.parametrize("kernel", ["naive", "im2col", *GENERATED])
SMALL = shape(4, 6, (7, 3, 1, 1), (19, 3, 1, 1), groups=2)
LAYER = shape(64, 64, (12, 3, 1, 1), (12, 3, 1, 1))  # large enough for any method to pay


def operands(geometry, dtype=np.float32, images=2, zeros=(0.3, 0.3)):
    random = np.random.default_rng(0)
    arrays = [
        random.standard_normal((images, cells), dtype)
        for cells in (geometry.input_cells, geometry.output_cells)
    ]
    for array, share in zip(arrays, zeros, strict=True):
        array[random.random(array.shape) < share] = 0
    return arrays


@on_one_thread
def plain_loops(images, gradient, geometry):
    """The definition: the sum of each output's gradient times its window, zeros included."""
    h, w, groups = geometry.height, geometry.width, geometry.groups
    x = images.astype(np.float64).reshape(len(images), groups, -1, h.size, w.size)
    x = np.pad(x, [(0, 0)] * 3 + [(0, 1), (0, 1)])  # index -1 is now the padding
    y = gradient.astype(np.float64).reshape(len(images), groups, -1, h.out * w.out)
    total = np.zeros((groups, y.shape[2], x.shape[2], h.window, w.window))
    with np.errstate(all="ignore"):
        for r, s, read in taps(geometry):
            total[..., r, s] = (y @ x[read].reshape(*x.shape[:3], -1).mT).sum(axis=0)
    return total.reshape(geometry.filters, -1)


def assert_close(result, expected):
    assert result.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    error = np.linalg.norm(result[finite] - expected[finite])
    assert error <= TOLERANCE[result.dtype.type] * np.linalg.norm(expected[finite])


def check(kernel, images, gradient, geometry):
    with np.errstate(invalid="ignore"):
        result = conv2d_backward_filter(images, gradient, geometry, hint=kernel)
    assert result.dtype == images.dtype
    assert_close(result, plain_loops(images, gradient, geometry))


def suited(geometry, method):
    """The nearest geometry that a kernel or a method takes."""
    if method == "winograd":
        h, w = geometry.height, geometry.width
        axes = (
            (h.size + 1, h.window + h.dilation, 1, h.padding + 2),
            (w.size, w.window, 1, w.padding),
        )
        return shape(geometry.channels, geometry.filters, *axes, geometry.groups)
    return geometry
