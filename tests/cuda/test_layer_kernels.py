"""The CUDA kernels of pooling, batch normalization and softmax against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conv_cases import dtypes, each_type
from cuda.kernel_cases import check, each_layout, needs_kernels, poison
from daphne_kernels.cuda import launch
from daphne_kernels.geometry import Axis
from daphne_kernels.reference import per_channel, pooling
from daphne_kernels.reference.features.probabilities import softmax
from effort import examples

pytestmark = needs_kernels
sizes = st.integers(1, 4)
generators = st.integers(0, 999).map(np.random.default_rng)


@st.composite
def axes(draw):
    size, padding = draw(st.integers(1, 12)), draw(st.integers(0, 3))
    dilation = draw(st.sampled_from([1, 1, 2, 3]))
    window = draw(st.integers(1, (size + 2 * padding - 1) // dilation + 1))
    return Axis("axis", size, window, draw(sizes), padding, dilation)


def check_pooling(images, rng, channels, height, width, **options):
    gradient = rng.standard_normal((len(images), channels * height.out * width.out), images.dtype)
    windows = channels, height, width
    check(pooling.max_pool2d, images, *windows, **options)
    check(pooling.avg_pool2d, images, *windows, linear=True, **options)
    check(pooling.max_pool2d_backward, images, gradient, *windows, **options)
    values = rng.standard_normal(images.shape, images.dtype)
    check(pooling.max_pool2d_select, images, values, *windows, **options)
    check(pooling.avg_pool2d_backward, gradient, *windows, linear=True, **options)


def check_batch_norm(images, rng, channels, **options):
    gamma, beta, mean = rng.standard_normal((3, channels), images.dtype)
    spread = rng.random(channels, images.dtype) + 0.5
    gradient = rng.standard_normal(images.shape, images.dtype) + 1
    check(per_channel.batch_norm2d, images, gamma, beta, mean, spread, 1e-5, **options)
    check(per_channel.batch_norm2d_train, images, gamma, beta, mean, spread, 1e-5, 0.1, **options)
    check(per_channel.batch_norm2d_backward, images, gradient, mean, spread, gamma, **options)


@given(generators, dtypes, st.integers(0, 3), sizes, axes(), axes(), st.booleans())
def test_pooling(rng, dtype, count, channels, height, width, poisoned):
    # Few distinct values, so that windows have ties.
    images = rng.integers(-4, 2, (count, channels * height.size * width.size)).astype(dtype)
    if poisoned and count:
        poison(images, rng)
    check_pooling(images, rng, channels, height, width)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_window_of_equal_cells_sends_its_gradient_to_the_first(value):
    axis = Axis("axis", 4, 3, 1, 1)
    check_pooling(np.full((1, 16), value), np.random.default_rng(0), 1, axis, axis)


def test_pooling_with_huge_windows():
    height, width = Axis("height", 3, 2**41, 2**62, 2**40), Axis("width", 4, 2, 10**12, 10**12)
    rng = np.random.default_rng(0)
    check_pooling(rng.standard_normal((2, 12)), rng, 1, height, width)


@examples(10)
@given(generators, dtypes, sizes, sizes, st.integers(3, 900), st.booleans())
def test_batch_norm(rng, dtype, count, channels, area, poisoned):
    images = rng.standard_normal((count, channels * area), dtype) + 3
    if poisoned:
        poison(images[:, :area], rng)
    check_batch_norm(images, rng, channels)


def test_batch_norm_keeps_the_variance_of_cells_far_from_zero():
    images = np.tile(np.float32([9999, 10001]), (3, 700))
    ones = np.ones(2, np.float32)
    check(per_channel.batch_norm2d_train, images, ones, ones, ones, ones, 1e-5, 0.5)


@pytest.mark.parametrize("shape", [(0, 6), (2, 0)])
def test_empty_matrices(shape):
    check(per_channel.batch_norm2d, np.ones(shape), *np.ones((4, 3)), 1e-5)
    check(softmax, np.ones(shape))


@each_type
@pytest.mark.parametrize("shape", [(1, 1), (300, 3), (131, 10), (9, 100), (7, 1000), (6, 5000)])
def test_softmax(dtype, shape):
    scores = 4 * np.random.default_rng(0).standard_normal(shape, dtype)
    for shift in (0, 5000, -5000):
        check(softmax, scores + shift)
    if len(scores) > 1:
        scores[0, 0], scores[1, -1], scores[2, 1], scores[3, 0] = np.nan, np.nan, np.inf, -np.inf
        scores[4] = -np.inf
        check(softmax, scores)


@each_layout
def test_any_layout_and_more_blocks_than_a_grid_holds(layout, monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 2)
    rng, axis = np.random.default_rng(0), Axis("axis", 20, 3, 2, 1)
    images = rng.standard_normal((3, 3 * 400), np.float32) + 3
    check_pooling(images, rng, 3, axis, axis, layout=layout)
    check_batch_norm(images, rng, 3, layout=layout)
    check(softmax, images, layout=layout)
