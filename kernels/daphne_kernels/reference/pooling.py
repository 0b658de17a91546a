"""Maximum and average pooling, and their gradients. Images are rows."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from daphne_kernels.geometry import Axis
from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.registry import Array, Traits, operation_with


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
    if height.is_global and width.is_global:
        pooled: Array = combine.reduce(planes.reshape(len(planes), -1), axis=1, initial=neutral)
        return pooled.reshape(len(images), channels)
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
            first = start if start >= 0 else start % axis.dilation
            window = source[first : max(start + axis.reach, 0) : axis.dilation]
            combine.reduce(window, axis=0, initial=neutral, out=target[output])
    return result


def _winners(images: Array, channels: int, height: Axis, width: Axis) -> Iterator[Any]:
    """For each tap: where its windows and its cells are in the planes, and which of them win.

    A window's winner is its first largest cell, or its first NaN.
    """
    planes = images.reshape(-1, height.size, width.size)
    pooled = max_pool2d.reference(images, channels, height, width)
    largest = pooled.reshape(-1, height.out, width.out)
    unclaimed = np.ones(largest.shape, bool)
    for (out_rows, rows), (out_cols, cols) in product(height.overlaps(), width.overlaps()):
        cells, windows = np.s_[:, rows, cols], np.s_[:, out_rows, out_cols]
        wins = unclaimed[windows] & ((planes[cells] == largest[windows]) | np.isnan(planes[cells]))
        yield windows, cells, wins
        unclaimed[windows] &= ~wins


@operation_with(Traits(rowwise=2))
def max_pool2d_backward(
    images: Array, gradient: Array, channels: int, height: Axis, width: Axis
) -> Array:
    """Each window's gradient goes to its winner."""
    if not len(images):
        return images
    incoming = gradient.reshape(-1, height.out, width.out)
    result = np.zeros((len(incoming), height.size, width.size), images.dtype)
    for windows, cells, wins in _winners(images, channels, height, width):
        result[cells] += np.where(wins, incoming[windows], 0)
    return result.reshape(images.shape)


@operation_with(Traits(rowwise=2))
def max_pool2d_select(
    images: Array, values: Array, channels: int, height: Axis, width: Axis
) -> Array:
    """For each window, the cell of `values` at the place of its winner in `images`."""
    shape = len(images), channels * height.out * width.out
    if not len(images):
        return np.empty(shape, images.dtype)
    planes = values.reshape(-1, height.size, width.size)
    result = np.zeros((len(planes), height.out, width.out), images.dtype)
    for windows, cells, wins in _winners(images, channels, height, width):
        np.copyto(result[windows], planes[cells], where=wins)
    return result.reshape(shape)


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


# Gradient rules. `y` is the result, and `d` its gradient.
@rule_of(max_pool2d)
def _(y: Term, images: Term, *windows: Any) -> Pullbacks:
    return lambda d: apply(max_pool2d_backward, images, d, *windows, shape=images.shape)


@rule_of(max_pool2d_backward)
def _(y: Term, images: Term, gradient: Term, *windows: Any) -> Pullbacks:
    shape = gradient.shape
    return None, lambda d: apply(max_pool2d_select, images, d, *windows, shape=shape)


@rule_of(max_pool2d_select)
def _(y: Term, images: Term, values: Term, *windows: Any) -> Pullbacks:
    return None, lambda d: apply(max_pool2d_backward, images, d, *windows, shape=images.shape)


@rule_of(avg_pool2d)
def _(y: Term, images: Term, *windows: Any) -> Pullbacks:
    shape = images.shape
    return lambda d: apply(avg_pool2d_backward, d, *windows, shape=shape)


@rule_of(avg_pool2d_backward)
def _(y: Term, gradient: Term, *windows: Any) -> Pullbacks:
    shape = gradient.shape
    return lambda d: apply(avg_pool2d, d, *windows, shape=shape)
