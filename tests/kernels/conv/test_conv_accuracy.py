"""The cell-wise, whole-number and sign rules, on data that is hard for fast convolutions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import Case, dtypes, geometries, shape
from conv_filter_cases import suited
from conv_hard_data import (
    CELL_TOLERANCE,
    HARD,
    Trial,
    blank_region,
    causal_mask,
    constant,
    hot_pixel,
    warm_pixels,
)
from daphne_kernels.reference.convolution import (
    conv2d,
    conv2d_backward_data,
)
from effort import examples
from kernel_choice import what_ran

LAYERS = {
    "3x3": shape(24, 20, (22, 3, 1, 1), (25, 3, 1, 1)),
    "5x5 unpadded": shape(3, 18, (27, 5), (24, 5)),
    "strided groups": shape(20, 36, (25, 3, 2, 1), (30, 7, 2, 3), groups=2),
    "dilated": shape(9, 9, (20, 3, 1, 2, 2), (23, 3, 1, 3, 3)),
}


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
@examples(3)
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
