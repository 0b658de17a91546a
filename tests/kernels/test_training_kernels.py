"""The generated passes of a training step against formulas in f64, between guard pages."""

import numpy as np
import pytest

from conv_cases import TOLERANCE, each_type, each_unit, guarded, guarded_buffers, needs_guards
from daphne_kernels.reference.chains import batch_norm2d_moments, chain
from daphne_kernels.reference.features.lines import Lines
from daphne_kernels.reference.features.normalization import Norm, group_norm_backward
from daphne_kernels.reference.per_channel import batch_norm2d_backward, bias_backward
from daphne_kernels.reference.resampling import Table, resample
from daphne_kernels.simd import units
from daphne_kernels.simd.channels.group_plan import GroupPlan
from daphne_kernels.simd.optimizers.plan import OptimizerPlan
from daphne_kernels.simd.resampling.plan import ResamplingPlan
from daphne_kernels.simd.runtime import compiler
from daphne_kernels.simd.runtime.generated import GeneratedKernel

pytestmark = needs_guards


def drawn(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [guarded(rng.standard_normal(each).astype(dtype), True) for each in shapes]


def assert_close(found, expected, dtype):
    for ours, exact in zip(found, expected, strict=True):
        error = np.linalg.norm(ours.ravel() - exact.ravel())
        assert error <= TOLERANCE[dtype] * np.linalg.norm(np.maximum(abs(exact), 1))


def by_jacobian(x, d, gamma, groups):
    """Each is images x channels x cells. `groups` labels the cells that share their moments."""
    result, normalized = np.empty(x.shape), np.empty(x.shape)
    for label in np.unique(groups):
        cells = x[own := np.broadcast_to(groups, x.shape) == label].astype(float)
        deviation = np.sqrt(cells.var() + 0.01)
        normalized[own] = z = (cells - cells.mean()) / deviation
        jacobian = (np.eye(len(z)) - (1 + np.outer(z, z)) / len(z)) / deviation
        result[own] = jacobian @ (d * gamma[:, None].astype(float))[own]
    return result, (d * normalized).sum((0, 2)), d.sum((0, 2), float)


@each_unit
@each_type
@pytest.mark.parametrize(("channels", "plane"), [(8, 37), (10, 16), (2, 21)])
def test_norms_with_the_gradient_of_a_relu(channels, plane, dtype, unit):
    shape = 3, channels * plane
    x, d, gate, gamma = drawn(dtype, shape, shape, shape, channels)
    planes, passed = (each.reshape(3, channels, -1) for each in (x, d * (gate > 0)))
    with guarded_buffers(unit, True):
        others = gamma, gamma, gamma, gamma, 0.01, 0.1
        _, _, _, mean, inverse = batch_norm2d_moments(x, *others, hint="generated")
        vectors = mean[:, 0], inverse[:, 0].astype(dtype), gamma
        found = batch_norm2d_backward(x, d, *vectors, gate, hint="generated")
        assert_close(found, by_jacobian(planes, passed, gamma, np.c_[:channels]), dtype)

        x += 1000 * (dtype is np.float32)  # a mean whose rounding would show
        norm = Norm(Lines(2, shape[1] // 2), Lines(1, channels, plane), 0.01)
        groups = np.arange(3 * channels).reshape(3, -1, 1) // (channels // 2)
        found = group_norm_backward(x, d, gamma, norm, gate, hint="generated")
        assert_close(found, by_jacobian(planes, passed, gamma, groups), dtype)


@each_unit
@each_type
@pytest.mark.parametrize(("images", "channels", "plane"), [(3, 2, 9001), (70, 5, 3), (1, 1, 17)])
def test_the_gradient_of_a_bias(images, channels, plane, dtype, unit):
    (d,) = drawn(dtype, (images, channels * plane))
    exact = d.reshape(images, channels, plane).sum((0, 2), float)
    with guarded_buffers(unit, True):
        found = [bias_backward(each, channels, hint="generated") for each in (d, d[::-1])]
    assert_close([*found, bias_backward.reference(d, channels)], [exact] * 3, dtype)


@each_unit
@each_type
def test_chains(dtype, unit):
    x, other, gate, *vectors = drawn(dtype, *[(2, 57)] * 3, 3, 3, 3)
    x[0, :3] = np.nan, np.inf, -np.inf
    mean, scale, shift = (each.repeat(19) for each in vectors)
    with guarded_buffers(unit, True):
        found = chain(x, ("norm", "add", "relu"), *vectors, other, hint="generated")
        np.testing.assert_array_equal(found, np.maximum((x - mean) * scale + shift + other, 0))
        found = chain(x, ("add", "gate"), other, gate, hint="generated")
        np.testing.assert_array_equal(found, np.where(gate > 0, x + other, 0))


@each_unit
@each_type
@pytest.mark.parametrize(("size", "out", "inner"), [(5, 19, 1), (16, 3, 1), (7, 9, 3), (4, 6, 77)])
def test_resampling(size, out, inner, dtype, unit):
    rng = np.random.default_rng(1)
    matrix = rng.standard_normal((out, size)) * (rng.random((out, size)) < 0.4)
    table = Table.of(size, out, *matrix.nonzero(), matrix[matrix != 0])
    (x,) = drawn(dtype, (3, 7 * size * inner))
    with guarded_buffers(unit, True):
        found = resample(x, table, inner, hint="generated")
        assert_close([found], [matrix @ x.reshape(-1, size, inner)], dtype)
        x[0, :4] = np.nan, -0.0, np.inf, -0.0
        with np.errstate(all="ignore"):
            found, expected = resample(x, table, inner, hint="generated"), resample(x, table, inner)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("unit", [units.AVX512, units.NEON], ids=lambda unit: unit.name)
def test_they_compile_for_other_processors(unit):
    for plan in (
        GroupPlan("gradients", True, True, unit, 4),
        OptimizerPlan("adam", 3, 8, unit, 4),
        ResamplingPlan(True, unit, 8),
    ):
        assert compiler.object_code(GeneratedKernel(plan).source(), unit)
