"""The cell-wise, whole-number and sign rules, on data that is hard for fast convolutions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_cases import Case, dtypes, geometries, shape
from conv_filter_cases import plain_loops, suited
from daphne_kernels.reference.convolution import (
    conv2d,
    conv2d_backward_data,
    conv2d_backward_filter,
)
from kernel_choice import what_ran

CELL_TOLERANCE = {np.float32: 5e-5, np.float64: 1e-11}
LAYERS = {
    "3x3": shape(24, 20, (22, 3, 1, 1), (25, 3, 1, 1)),
    "5x5 unpadded": shape(3, 18, (27, 5), (24, 5)),
    "strided groups": shape(20, 36, (25, 3, 2, 1), (30, 7, 2, 3), groups=2),
    "dilated": shape(9, 9, (20, 3, 1, 2, 2), (23, 3, 1, 3, 3)),
}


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


def trial(operation, geometry, dtype, seed=0):
    tiled = all(axis.stride == axis.dilation == 1 for axis in (geometry.height, geometry.width))
    untiled = operation == "filter" and not tiled
    return Trial(operation, suited(geometry, "winograd") if untiled else geometry, dtype, seed)


each_operation = pytest.mark.parametrize("operation", ["forward", "data", "filter"])


@each_operation
@pytest.mark.parametrize(
    ("layer", "dtype"), [*((layer, np.float32) for layer in LAYERS), ("3x3", np.float64)]
)
def test_winograd_keeps_each_cell_accurate_and_none_negative(operation, layer, dtype):
    for spoil in HARD:
        trial(operation, LAYERS[layer], dtype).check("winograd", spoil)


@each_operation
@settings(max_examples=5)
@given(geometries(dilations=[1]), dtypes, st.integers(0, 99))
def test_on_random_geometries(operation, geometry, dtype, seed):
    if max(geometry.height.stride, geometry.width.stride) <= 4:
        geometry = suited(geometry, "winograd") if operation == "filter" else geometry
        for spoil in (blank_region, hot_pixel, warm_pixels, causal_mask):
            Trial(operation, geometry, dtype, seed).check("winograd", spoil)


@each_operation
@pytest.mark.parametrize("kernel", ["direct", "sparse", "im2col"])
def test_the_other_kernels_keep_the_rules_on_long_sums(operation, kernel):
    geometry = shape(*((2, 2040) if operation == "data" else (2040, 2)), (5, 3), (6, 3, 1, 1))
    for spoil in (constant, blank_region, hot_pixel):
        Trial(operation, geometry, np.float32).check(kernel, spoil)


@each_operation
@pytest.mark.parametrize("dtype", list(CELL_TOLERANCE))
@pytest.mark.parametrize("kernel", [None, "winograd"])
def test_whole_numbers_give_exact_results(operation, dtype, kernel):
    case = Trial(operation, shape(48, 48, (20, 3, 1, 1), (20, 3, 1, 1)), dtype)
    operands = np.round(40 * case.planes), np.round(3 * case.weights)
    np.testing.assert_array_equal(case.compute(*operands, kernel), case.compute(*operands))


@pytest.mark.parametrize("backward", [False, True], ids=["convolution", "deconvolution"])
def test_a_blank_window_gives_exactly_the_bias(backward):
    case = Case.random(LAYERS["strided groups"], backward)
    width = case.geometry.width.out if backward else case.geometry.width.size
    case.images.reshape(-1, width)[:, 5:] = 0
    blank = case._replace(bias=None).plain_loops() == 0
    assert blank.any()
    np.testing.assert_array_equal(case.run("winograd")[blank], case.plain_loops()[blank])


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_only_the_patches_that_fail_are_computed_again(backward):
    case = Case.random(shape(16, 16, (120, 3, 1, 1), (120, 3, 1, 1)), backward, images=3)
    before = case.run("winograd")
    case.images[1, 60 * 120 + 60] = 1e9
    after, exact = case.run("winograd"), case.run("direct")
    assert ((after == before) | (after == exact)).all()
    assert 0 < (after != before).mean() < 0.2


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("operation", ["forward", "data"])
def test_ordinary_data_needs_no_second_try(layer, operation):
    case = Trial(operation, LAYERS[layer], np.float32)
    for planes, weights in [
        (case.planes, case.weights),
        (np.maximum(case.planes, 0), case.weights),
        (abs(case.planes), abs(case.weights)),
    ]:
        flat = (array.reshape(len(array), -1) for array in (planes, weights))
        computed = conv2d_backward_data if operation == "data" else conv2d
        assert what_ran(computed, *flat, None, case.geometry, hint="winograd") == "winograd"
