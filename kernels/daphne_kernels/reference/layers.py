"""The network layers around a convolution. Per-channel operands are one-dimensional."""

import numpy as np

from daphne_kernels.geometry import Axis
from daphne_kernels.registry import Array, Traits, operation_with


def by_channel(images: Array, channels: int) -> Array:
    return images.reshape(len(images), channels, images.shape[1] // channels)


@operation_with(Traits(rowwise=1, vectors=slice(1, 2)))
def bias_add(images: Array, bias: Array) -> Array:
    result: Array = by_channel(images, bias.size) + bias[:, None]
    return result.reshape(images.shape)


@operation_with(Traits(rowwise=1, vectors=slice(1, 5)))
def batch_norm2d(
    images: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    scale = (gamma / np.sqrt(variance.astype(np.float64) + eps)).astype(images.dtype)
    # Folding the mean into the shift would save a pass and lose the digits of x - mean.
    result: Array = by_channel(images, gamma.size) - mean[:, None]
    result *= scale[:, None]
    result += beta[:, None]
    return result.reshape(images.shape)


@operation_with(Traits(rowwise=1))
def max_pool2d(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    return _pool(images, channels, height, width, np.maximum, -np.inf)


@operation_with(Traits(rowwise=1))
def avg_pool2d(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    sums = _pool(images, channels, height, width, np.add, 0.0)
    sums /= float(height.window * width.window)
    return sums


def _pool(
    images: Array, channels: int, height: Axis, width: Axis, combine: np.ufunc, neutral: float
) -> Array:
    if not len(images):
        return np.empty((0, channels * height.out * width.out), images.dtype)
    planes = images.reshape(len(images) * channels, height.size, width.size)
    # A window is a rectangle, so the two axes pool one after the other. Starting with the one
    # that shrinks most keeps the array in between no larger than the input or the result.
    passes = [(1, height), (2, width)]
    for position, axis in sorted(passes, key=lambda step: step[1].out / step[1].size):
        planes = _pool_along(planes, position, axis, combine, neutral)
    return planes.reshape(len(images), channels * height.out * width.out)


def _pool_along(
    planes: Array, position: int, axis: Axis, combine: np.ufunc, neutral: float
) -> Array:
    shape = list(planes.shape)
    shape[position] = axis.out
    result = np.full(shape, neutral, planes.dtype)
    source, target = planes.swapaxes(0, position), result.swapaxes(0, position)
    if axis.window <= axis.out:
        for tap in range(axis.window):
            outputs, cells = axis.overlap(tap)
            combine(target[outputs], source[cells], out=target[outputs])
    else:
        for output in range(axis.out):
            start = output * axis.stride - axis.padding
            window = source[max(start, 0) : max(start + axis.window, 0)]
            combine.reduce(window, axis=0, initial=neutral, out=target[output])
    return result
