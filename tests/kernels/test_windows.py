"""Depthwise layers and pooling with channels last, against NumPy's sliding windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from conv_cases import needs_guards
from daphne_kernels.fusion import Step
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.simd import units
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.windows import kernel
from daphne_kernels.simd.windows.axis_plan import AxisPlan
from daphne_kernels.simd.windows.plan import WindowPlan
from effort import examples
from schedules import run_scheduler

pytestmark = needs_guards
each_unit = pytest.mark.parametrize("unit", units.runnable(), ids=lambda unit: unit.name)
few_examples = examples(12)


def windows(images, height, width, padding):
    """By image, row, column, channel and the two taps."""
    planes = np.float64(images).reshape(len(images), height.size, width.size, -1)
    margins = 0, height.padding, width.padding, 0
    padded = np.pad(planes, [(each, each) for each in margins], constant_values=padding)
    every = sliding_window_view(padded, (height.reach, width.reach), (1, 2))
    return every[:, :: height.stride, :: width.stride, :, :: height.dilation, :: width.dilation]


def axis(draw, window, stride, dilation):
    padding = draw(st.integers(0, window * dilation))
    size = max(1, (window - 1) * dilation + 1 - 2 * padding) + draw(st.integers(0, 30))
    return Axis("side", size, window, stride, padding, dilation)


def whole_numbers(shape, dtype, special=()):
    random = np.random.default_rng(shape)
    cells = random.integers(-9, 9, shape).astype(dtype)
    cells.flat[random.integers(0, cells.size, len(special))] = special
    return cells


@each_unit
@pytest.mark.parametrize(
    ("across", "dtype", "counts"),
    [
        ((3, 1, 1), "f4", [16, 19, 530]),
        ((3, 1, 3), "f4", [17]),
        ((5, 4, 2), "f8", [8, 11]),
        ((9, 1, 1), "f4", [3]),
        ((2, 5, 2), "f8", [9]),
    ],
)
@few_examples
@given(data=st.data())
def test_depthwise_with_an_epilogue(unit, across, dtype, counts, data):
    down = [data.draw(st.integers(1, 3)) for _ in range(3)]
    height, width = axis(data.draw, *down), axis(data.draw, *across)
    channels = data.draw(st.sampled_from(counts))
    geometry = ConvGeometry(channels, channels, height, width, channels)
    images = whole_numbers((2, geometry.input_cells), dtype, [np.nan, np.inf])
    filters = whole_numbers((channels, geometry.filter_cells), dtype, [np.inf])
    bias = whole_numbers((channels,), dtype) if data.draw(st.booleans()) else None
    other = whole_numbers((2 * height.out * width.out, channels), dtype)
    steps = [("operand", (0,)), ("operand", (1,)), ("add", (0, 1))]
    epilogue = tuple(Step(name, np.dtype(dtype), inputs) for name, inputs in steps)
    with np.errstate(invalid="ignore"):
        weights = filters.reshape(channels, height.window, width.window)
        sums = (windows(images, height, width, 0) * weights).sum((4, 5))
    expected = sums.reshape(other.shape) + other + (0 if bias is None else bias)
    operands = images, filters, bias, geometry, epilogue, other
    found = run_scheduler(kernel.fused_conv2d, unit, *operands)
    np.testing.assert_array_equal(found, expected.reshape(2, -1))


@each_unit
@pytest.mark.parametrize(
    ("sliding", "dtype", "counts"),
    [((3, 2, 1), "f4", [16, 37]), ((6, 2, 2), "f4", [1, 37]), ((5, 1, 1), "f8", [9])],
)
@few_examples
@given(data=st.data())
def test_pooling(unit, sliding, dtype, counts, data):
    axes, channels = [axis(data.draw, *sliding) for _ in "hw"], data.draw(st.sampled_from(counts))
    images = whole_numbers((2, channels * axes[0].size * axes[1].size), dtype, [np.nan, np.inf])
    found = run_scheduler(kernel.max_pool2d, unit, images, channels, *axes)
    expected = windows(images, *axes, -np.inf).max((4, 5))
    np.testing.assert_array_equal(found, expected.reshape(2, -1))
    found = run_scheduler(kernel.avg_pool2d, unit, images, channels, *axes)
    np.testing.assert_allclose(found, windows(images, *axes, 0).mean((4, 5)).reshape(2, -1), 2e-7)


@pytest.mark.parametrize("shape", [(7, 7, 1283), (120, 90, 20), (1, 300_000, 2)])
def test_a_global_mean_is_accurate(shape):
    images = np.random.default_rng(0).uniform(100, 101, (2, *shape)).astype("f4")
    axes = [Axis("side", size, size) for size in shape[:2]]
    found = run_scheduler(kernel.avg_pool2d, units.host(), images.reshape(2, -1), shape[2], *axes)
    np.testing.assert_allclose(found, images.mean((1, 2), np.float64), 5e-7)


@pytest.mark.parametrize("unit", [units.AVX512, units.NEON], ids=lambda unit: unit.name)
def test_other_units_compile(unit):
    for plan in WindowPlan(unit, 4, "products", 3, 2, True), AxisPlan(unit, 4, False, False):
        assert compiler.object_code(GeneratedKernel(plan).source(), unit)
