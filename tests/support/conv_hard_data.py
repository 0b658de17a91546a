"""Data that is hard for fast convolutions, and the check of the cell-wise and sign rules."""

import numpy as np

from conv_cases import Case
from conv_filter_cases import plain_loops
from daphne_kernels.reference.convolution import conv2d_backward_filter

CELL_TOLERANCE = {np.float32: 5e-5, np.float64: 1e-11}

# Each of these spoils planes and weights, which have four axes. In a filter gradient, the
# gradient's planes are the weights.


def blank_region(planes, weights, random):
    planes[..., planes.shape[3] // 2 :] = 0


def one_blank_window(planes, weights, random):
    planes[-1, :, 2:9, 2:9] = 0


def only_a_corner(planes, weights, random):
    planes[:, 1, 1:] = planes[:, 1, :, 1:] = 0


def hot_pixel(planes, weights, random):
    planes[-1, 0, planes.shape[2] // 2, planes.shape[3] // 3] = 1e12


def hot_border(planes, weights, random):
    planes[0, -1, 0, 0] = weights[-1, 0, -1, -1] = 1e9


def warm_pixels(planes, weights, random):
    """Too mild to stand out in a norm."""
    planes *= 10 ** np.where(random.random(planes[:, :1].shape) < 0.01, random.uniform(1, 4), 0)


def one_loud_channel(planes, weights, random):
    warm_pixels(planes, weights, random)
    planes[:, 1:] *= 1e-4
    weights[:, 1:] *= 1e-4


def channels_that_cancel(planes, weights, random):
    warm_pixels(planes, weights, random)
    planes[...] = planes[:, :1]
    weights -= weights.mean(axis=1, keepdims=True)


def gentle_ramp(planes, weights, random):
    planes *= 1.6 ** np.arange(planes.shape[3])


def steep_ramp(planes, weights, random):
    planes *= 3.5 ** -np.arange(planes.shape[2])[:, None]


def linear_ramp(planes, weights, random):
    planes[...] = 0.37 * (np.arange(planes.shape[3]) - planes.shape[3] // 2)


def constant(planes, weights, random):
    planes[...], weights[...] = 0.1, 0.7


def checkerboard(planes, weights, random):
    for array in (planes, weights):
        array[...] = 0.3 * (-1.0) ** np.indices(array.shape[2:]).sum(axis=0)


def causal_mask(planes, weights, random):
    weights[:, :, weights.shape[2] // 2 :] = 0


def mask_over_stripes(planes, weights, random):
    """No window is blank, but many results are zero."""
    planes[..., ::2] = weights[..., 1::2] = 0


def one_tiny_image(planes, weights, random):
    blank_region(planes[:1], weights, random)
    planes[0] *= np.finfo(planes.dtype).tiny ** 0.6


HARD = [
    blank_region,
    one_blank_window,
    only_a_corner,
    hot_pixel,
    hot_border,
    warm_pixels,
    one_loud_channel,
    channels_that_cancel,
    gentle_ramp,
    steep_ramp,
    linear_ramp,
    constant,
    checkerboard,
    causal_mask,
    mask_over_stripes,
    one_tiny_image,
]


class Trial:
    """One of the three operations, on planes and weights that can be spoilt in place."""

    def __init__(self, operation, geometry, dtype, seed=0):
        self.operation, self.geometry, self.random = (
            operation,
            geometry,
            np.random.default_rng(seed),
        )
        height, width = geometry.height, geometry.width
        inputs = 3, geometry.channels, height.size, width.size
        outputs = 3, geometry.filters, height.out, width.out
        filters = (
            geometry.filters,
            geometry.channels // geometry.groups,
            height.window,
            width.window,
        )
        self.planes = self.random.standard_normal(outputs if operation == "data" else inputs, dtype)
        self.weights = self.random.standard_normal(
            outputs if operation == "filter" else filters, dtype
        )

    def compute(self, planes, weights, kernel="oracle"):
        planes, weights = (array.reshape(len(array), -1) for array in (planes, weights))
        if self.operation == "filter":
            if kernel == "oracle":
                return plain_loops(planes, weights, self.geometry)
            return conv2d_backward_filter(planes, weights, self.geometry, hint=kernel)
        case = Case(planes, weights, None, self.geometry, self.operation == "data")
        return case.plain_loops() if kernel == "oracle" else case.run(kernel)

    def norms(self, planes, weights):
        """For each cell, the norm of the planes' cells that it multiplies, and of the weights."""
        # Each image has a scale of its own, or the squares of a tiny one would underflow.
        axes = (1, 2, 3) if self.operation != "filter" else None
        scale = abs(planes).max(axis=axes, keepdims=True).astype(np.float64) + 1e-300
        read = np.sqrt(self.compute(np.square(planes / scale), np.ones(weights.shape)))
        own = np.sqrt(self.compute(np.ones(planes.shape), np.square(weights, dtype=np.float64)))
        return read * scale.reshape(-1, 1) * own

    def check(self, kernel, spoil):
        spoil(self.planes, self.weights, self.random)
        operands = self.planes, self.weights
        allowed = CELL_TOLERANCE[self.planes.dtype.type] * self.norms(*operands)
        assert (abs(self.compute(*operands, kernel) - self.compute(*operands)) <= allowed).all()
        assert self.compute(abs(self.planes), abs(self.weights), kernel).min() >= 0
