"""The CUDA convolutions are right cell by cell, exact on whole numbers, and keep signs."""

import numpy as np
import pytest

from conv_cases import each_type, shape
from cuda.kernel_cases import needs_kernels, on_device, reference
from cuda.test_conv_kernels import DEPTHWISE, GROUPED, each_kernel, each_operation, operands
from daphne_kernels.cuda import tiling
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_data

pytestmark = [needs_kernels, each_operation, each_kernel]
CELL_TOLERANCE = {"float32": 5e-5, "float64": 1e-11}
each_geometry = pytest.mark.parametrize("geometry", [GROUPED, DEPTHWISE], ids=["tiled", "thin"])


def checked_by_cell(operation, kernel, first, second, *rest):
    """Each cell's error against the norm of its weights times that of the inputs that it reads."""
    (result,) = on_device(operation, first, second, *rest, hint=kernel)
    (expected,) = reference(operation, first, second, *rest)
    (inputs,), (weights,) = (
        reference(operation, *pair, *rest, change=np.square)
        for pair in ((first, np.ones_like(second)), (np.ones_like(first), second))
    )
    bound = CELL_TOLERANCE[result.dtype.name] * np.sqrt(inputs * weights)
    assert (np.abs(result - expected) <= bound).all()
    return result


@each_type
@each_geometry
def test_blank_regions_outliers_ramps_and_masks(operation, kernel, geometry, dtype):
    first, second, *rest = operands(operation, geometry, dtype, biased=False)
    ramp = np.linspace(0, 1e4, first.size, dtype=dtype).reshape(first.shape)
    blank, hot = np.abs(first), np.abs(first)
    blank[:, : first.shape[1] * 2 // 3] = 0
    hot.flat[::97] = 1e12
    for inputs in (ramp, blank, hot):
        checked_by_cell(operation, kernel, inputs, second, *rest)
        assert checked_by_cell(operation, kernel, inputs, np.maximum(second, 0), *rest).min() >= 0


@each_geometry
def test_zeros_give_exactly_the_bias(operation, kernel, geometry):
    first, *rest = operands(operation, geometry)
    arguments = operation, np.zeros_like(first), *rest
    np.testing.assert_array_equal(on_device(*arguments, hint=kernel), reference(*arguments))


@each_type
@each_geometry
def test_whole_numbers_are_exact(operation, kernel, geometry, dtype):
    *arrays, _ = operands(operation, geometry, dtype)
    limit = 2.0 ** (np.finfo(dtype).nmant + 1)
    (sizes,) = reference(operation, *arrays, geometry, change=np.abs)
    scale = float(np.sqrt(0.9 * limit / sizes.max()))
    arguments = operation, *(np.trunc(each * scale) for each in arrays), geometry
    assert limit / 2 < reference(*arguments, change=np.abs)[0].max() < limit
    np.testing.assert_array_equal(on_device(*arguments, hint=kernel), reference(*arguments))


@pytest.mark.parametrize("planes", [1, 5], ids=["thin", "tiled"])
@pytest.mark.parametrize("value", [1 + 2**-14, 1 + 2**-15, 1 + 2**-16])
def test_long_sums_of_equal_terms(operation, kernel, planes, value, monkeypatch):
    """Their roundings all go one way, where those of random terms cancel."""
    monkeypatch.setattr(tiling, "PROCESSORS", 1)  # so that no sum is split just to fill the GPU
    terms = 6000
    if operation is conv2d:
        geometry = shape(1, planes, (1, 1), (terms, terms))
    elif operation is conv2d_backward_data:
        geometry = shape(planes, terms, (1, 1), (1, 1))
    else:
        geometry = shape(1, planes, (1, 1), (terms, 1))
    first, second, *rest = operands(operation, geometry, images=1, biased=False)
    arguments = np.full_like(first, value), np.ones_like(second), *rest
    (result,) = on_device(operation, *arguments, hint=kernel)
    np.testing.assert_allclose(result, terms * float(np.float32(value)), 1e-5)
