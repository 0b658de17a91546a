"""Gradients of the network layers, and batch normalization in training.

`gradient` is that of the layer's output, with one image to a row.
"""

from itertools import product

import numpy as np

from daphne_kernels.geometry import Axis
from daphne_kernels.reference.layers import batch_norm2d, by_channel, max_pool2d
from daphne_kernels.registry import Array, Traits, operation_with


@operation_with(Traits(rowwise=2))
def max_pool2d_backward(
    images: Array, gradient: Array, channels: int, height: Axis, width: Axis
) -> Array:
    """Each window's gradient goes to its first largest cell, or to its first NaN."""
    if not len(images):
        return images
    planes = images.reshape(-1, height.size, width.size)
    pooled = max_pool2d.reference(images, channels, height, width)
    largest = pooled.reshape(-1, height.out, width.out)
    incoming = gradient.reshape(largest.shape)
    unclaimed = np.ones(largest.shape, bool)
    result = np.zeros(planes.shape, images.dtype)
    for (out_rows, rows), (out_cols, cols) in product(height.overlaps(), width.overlaps()):
        cells, windows = planes[:, rows, cols], np.s_[:, out_rows, out_cols]
        wins = unclaimed[windows] & ((cells == largest[windows]) | np.isnan(cells))
        result[:, rows, cols] += np.where(wins, incoming[windows], 0)
        unclaimed[windows] &= ~wins
    return result.reshape(images.shape)


@operation_with(Traits(rowwise=1))
def avg_pool2d_backward(gradient: Array, channels: int, height: Axis, width: Axis) -> Array:
    shape = len(gradient), channels * height.size * width.size
    if not len(gradient):
        return np.empty(shape, gradient.dtype)
    shares = gradient.reshape(-1, height.out, width.out) / float(height.window * width.window)
    by_row = np.zeros((len(shares), height.size, width.out), gradient.dtype)
    for outputs, rows in height.overlaps():
        by_row[:, rows] += shares[:, outputs]
    result = np.zeros((len(shares), height.size, width.size), gradient.dtype)
    for outputs, cols in width.overlaps():
        result[..., cols] += by_row[..., outputs]
    return result.reshape(shape)


def _channel_sums(planes: Array) -> Array:
    """One f64 for each channel, as a column."""
    result: Array = planes.sum(axis=(0, 2), dtype=np.float64)[:, None]
    return result


@operation_with(Traits(vectors=slice(1, 5)))
def batch_norm2d_train(
    images: Array,
    gamma: Array,
    beta: Array,
    running_mean: Array,
    running_variance: Array,
    eps: float,
    momentum: float,
) -> tuple[Array, Array, Array, Array, Array]:
    """The output; then as columns the new running moments, the mean and 1/sqrt(variance + eps)."""
    planes = by_channel(images, gamma.size)
    count = images.size // gamma.size
    mean = (_channel_sums(planes) / count).astype(images.dtype)
    variance = _channel_sums(np.square(planes - mean, dtype=np.float64)) / count
    return (
        batch_norm2d.reference(images, gamma, beta, mean[:, 0], variance[:, 0], eps),
        (1 - momentum) * running_mean[:, None] + momentum * mean,
        (1 - momentum) * running_variance[:, None] + momentum * variance,
        mean,
        1 / np.sqrt(variance + eps),
    )


@operation_with(Traits(vectors=slice(2, 5)))
def batch_norm2d_backward(
    images: Array, gradient: Array, mean: Array, inverse_deviation: Array, gamma: Array
) -> tuple[Array, Array, Array]:
    """For the input, and as columns for gamma and beta. The moments are the batch's own."""
    dtype, count = images.dtype, images.size // gamma.size
    incoming = by_channel(gradient, gamma.size)
    normalized = (by_channel(images, gamma.size) - mean[:, None]) * inverse_deviation[:, None]
    of_gamma, of_beta = _channel_sums(incoming * normalized), _channel_sums(incoming)
    result = incoming - (of_beta / count).astype(dtype)
    result -= normalized * (of_gamma / count).astype(dtype)
    result *= (gamma * inverse_deviation)[:, None]
    return result.reshape(images.shape), of_gamma, of_beta
