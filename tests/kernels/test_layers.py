"""The network layers against plain loops in float64."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daphne_py as dp

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])
sizes = st.integers(1, 4)
generators = st.integers(0, 999).map(np.random.default_rng)


def assert_close(found, expected, dtype):
    expected = np.array(expected).reshape(len(expected), -1)
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    tolerance = 1e-5 if dtype is np.float32 else 1e-12
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def normal(rng, dtype, *shape):
    return rng.standard_normal(shape).astype(dtype)


def vector(rng, values):
    return values.reshape((1, -1) if rng.random() < 0.5 else (-1, 1))


@st.composite
def axes(draw):
    size, padding = draw(st.integers(1, 9)), draw(st.integers(0, 3))
    return size, draw(st.integers(1, size + 2 * padding)), draw(sizes), padding


def windows(size, window, stride, padding):
    starts = range(-padding, size + padding - window + 1, stride)
    return [[i for i in range(start, start + window) if 0 <= i < size] for start in starts]


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@given(generators, sizes, sizes, axes(), axes(), st.sampled_from([-9.0, math.nan, -math.inf]))
def test_pooling(name, dtype, rng, count, channels, height, width, odd_cell):
    images = normal(rng, dtype, count, channels, height[0], width[0]) - 1
    images.flat[rng.integers(images.size)] = odd_cell

    def pooled(cells):
        if name == "avg_pool2d":
            return sum(cells) / (height[1] * width[1])
        return math.nan if any(map(math.isnan, cells)) else max(cells, default=-math.inf)

    expected = [
        [
            pooled([plane[y][x] for y in ys for x in xs])
            for plane, ys, xs in itertools.product(image, windows(*height), windows(*width))
        ]
        for image in images.tolist()
    ]
    geometry = ", ".join(f"{h}, {w}" for h, w in zip(height, width, strict=True))
    out = dp.run(f"Y, p, q = {name}(X, {count}, {channels}, {geometry});", {"X": images})
    assert_close(out["Y"], expected, dtype)
    assert (out["p"], out["q"]) == (len(windows(*height)), len(windows(*width)))


@given(generators, sizes, sizes, st.integers(1, 7))
def test_batch_norm_and_bias(dtype, rng, count, channels, cells):
    images = normal(rng, dtype, count, channels * cells)
    parameters = normal(rng, dtype, 4, channels)
    parameters[3] = abs(parameters[3])
    inputs = {name: vector(rng, row) for name, row in zip("gbmv", parameters, strict=True)}
    out = dp.run(
        "Y = batch_norm2d(X, g, b, m, v, 0.25); Z = biasAdd(X, b);", inputs | {"X": images}
    )
    per_cell = [channel for channel in parameters.T.tolist() for _ in range(cells)]
    rows = [list(zip(image, per_cell, strict=True)) for image in images.tolist()]
    normed = [[g * (x - m) / math.sqrt(v + 0.25) + b for x, (g, b, m, v) in row] for row in rows]
    assert_close(out["Y"], normed, dtype)
    assert_close(out["Z"], [[x + b for x, (_, b, _, _) in row] for row in rows], dtype)


@given(generators, sizes, sizes, sizes)
def test_affine(dtype, rng, count, inner, outputs):
    x, w = normal(rng, dtype, count, inner), normal(rng, dtype, inner, outputs)
    b = normal(rng, dtype, outputs)
    expected = [
        [sum(row[k] * w.item(k, j) for k in range(inner)) + b.item(j) for j in range(outputs)]
        for row in x.tolist()
    ]
    found = dp.run("Y = affine(X, W, b);", {"X": x, "W": w, "b": vector(rng, b)})["Y"]
    assert_close(found, expected, dtype)


@given(generators, sizes, st.integers(1, 9), st.sampled_from([0, 5000, -5000]))
def test_softmax_and_relu(dtype, rng, count, classes, shift):
    scores = 4 * normal(rng, dtype, count, classes) + shift
    out = dp.run("Y = softmax(X); Z = relu(X);", {"X": scores})
    rows = scores.tolist()
    shares = [[1 / sum(math.exp(other - x) for other in row) for x in row] for row in rows]
    assert_close(out["Y"], shares, dtype)
    assert_close(out["Z"], [[max(x, 0) for x in row] for row in rows], dtype)
