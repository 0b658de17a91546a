"""Moments and gradients of groups of planes, for batch and group normalization."""

from typing import Any

import numpy as np

from daphne_kernels.reference.features.normalization import Norm
from daphne_kernels.registry import Answer, Array, Cannot
from daphne_kernels.simd import units
from daphne_kernels.simd.channels.group_plan import Arguments, GroupPlan
from daphne_kernels.simd.operands import by_size, contiguous
from daphne_kernels.simd.runtime import generated
from daphne_kernels.system import buffers, machine


def channel_moments(images: Array, channels: int) -> Array:
    """For each channel, a row with its mean and variance, in f64."""
    sums, plane = np.empty((channels, 2)), images.shape[1] // channels
    arguments: Arguments[Any] = Arguments(
        len(images), plane, channels, images, sums, 0, 0, 0, 0, 0, 0
    )
    _launch("moments", False, False, arguments, channels)
    return sums


def channel_gradients(
    images: Array, gradient: Array, gate: Array | None, gamma: Array, *moments: Array
) -> tuple[Array, Array]:
    """For the images, and for each channel a row with those of gamma and beta."""
    return _gradients(images, gradient, gate, gamma, 0, *moments)


def _group_norm_backward(
    cells: Array, gradient: Array, gamma: Array | None, norm: Norm, gate: Array | None = None
) -> tuple[Array, Array, Array]:
    channels, eps = norm.features.length, np.array([norm.eps], np.float64)
    gamma = np.ones(channels, cells.dtype) if gamma is None else gamma
    gamma = contiguous(gamma, (channels,), cells)
    result, sums = _gradients(cells, gradient, gate, gamma, norm.groups.outer, eps, eps)
    sums = sums.reshape(-1, channels, 2).sum(0)
    return result, sums[:, :1].copy(), sums[:, 1:].copy()


def group_norm_backward(cells: Array, *others: Any) -> Answer:
    features, groups = others[2].features, others[2].groups
    if not cells.size or cells.shape[1] != features.length * features.inner:
        return Cannot("it takes images with cells")
    if features.length % groups.outer:
        return Cannot("it takes groups of whole channels")
    return by_size(_group_norm_backward, (cells, *others), cells.size)


def _gradients(
    images: Array, gradient: Array, gate: Array | None, gamma: Array, groups: int, *moments: Array
) -> tuple[Array, Array]:
    """With so many groups in each image, or with 0 for groups across the images."""
    (count, cols), channels = images.shape, gamma.size
    images, gradient = (contiguous(each, images.shape, images) for each in (images, gradient))
    gates = 0 if gate is None else contiguous(gate, images.shape, images)
    result = buffers.empty(images.shape, images.dtype)
    sums = np.empty((count * channels if groups else channels, 2))
    sizes = channels // groups if groups else count, cols // channels, channels
    arguments: Arguments[Any] = Arguments(
        *sizes, images, sums, result, gradient, gates, gamma, *moments
    )
    _launch("gradients", bool(groups), gate is not None, arguments, count * groups or channels)
    return result, sums


def _launch(
    work: str, is_within_image: bool, is_gated: bool, arguments: Arguments[Any], groups: int
) -> None:
    images = arguments.images
    plan = GroupPlan(work, is_within_image, is_gated, units.required(), images.itemsize)
    generated.for_plan(plan).launch(arguments, groups, 3 * images.nbytes / machine.BYTES_PER_FMA)
