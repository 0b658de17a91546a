"""Pooling, batch normalization and softmax, with their gradients. Operands are contiguous."""

import math
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.cuda.launch import BLOCK, DeviceArray, Launcher, axis_fields, struct
from daphne_kernels.geometry import Axis
from daphne_kernels.reference.features.lines import Lines
from daphne_kernels.rounding import ceil_div

# Enough blocks to fill a large GPU, and few enough shares of a sum for one thread to add.
_SUMMING_BLOCKS, _MOST_PARTS = 2048, 256


def _axes(height: Axis, width: Axis) -> list[object]:
    return [struct(*axis_fields(axis)) for axis in (height, width)]


def pool(
    kernel: str, gpu: Launcher, images: DeviceArray, channels: int, height: Axis, width: Axis
) -> DeviceArray:
    shape = images.shape[0], channels * height.out * width.out
    return gpu.filled(kernel, images.dtype, shape, images, *_axes(height, width))


def max_pool2d_backward(
    gpu: Launcher, images: DeviceArray, gradient: DeviceArray, channels: int, *axes: Axis
) -> DeviceArray:
    winners, sizes = gpu.cupy.empty(gradient.shape, np.int64), _axes(*axes)
    gpu.threads("max_pool_winners", images.dtype, winners.size, winners, images, *sizes)
    return gpu.filled("max_pool_backward", images.dtype, images.shape, gradient, winners, *sizes)


def max_pool2d_select(
    gpu: Launcher, images: DeviceArray, values: DeviceArray, channels: int, *axes: Axis
) -> DeviceArray:
    shape = images.shape[0], channels * axes[0].out * axes[1].out
    return gpu.filled("max_pool_select", images.dtype, shape, images, values, *_axes(*axes))


def avg_pool2d_backward(
    gpu: Launcher, gradient: DeviceArray, channels: int, height: Axis, width: Axis
) -> DeviceArray:
    shape = gradient.shape[0], channels * height.size * width.size
    return gpu.filled("avg_pool_backward", gradient.dtype, shape, gradient, *_axes(height, width))


class _Batch(NamedTuple):
    images: int
    channels: int
    area: int
    parts: int

    @classmethod
    def of(cls, images: DeviceArray, channels: int) -> "_Batch":
        count, area = images.shape[0], images.shape[1] // channels
        useful = ceil_div(count * area, 4 * BLOCK)
        parts = min(useful, ceil_div(_SUMMING_BLOCKS, channels), _MOST_PARTS)
        return cls(count, channels, area, max(1, parts))

    def shares(self, gpu: Launcher) -> DeviceArray:
        return gpu.cupy.empty(self.channels * self.parts, np.float64)


def batch_norm_scale(
    gpu: Launcher, gamma: DeviceArray, variance: DeviceArray, eps: float
) -> DeviceArray:
    return gpu.filled("running_scale", gamma.dtype, (gamma.size, 1), gamma, variance, float(eps))


def batch_norm2d(gpu: Launcher, images: DeviceArray, *others: Any) -> DeviceArray:
    gamma, beta, mean, variance, eps = others
    scale = batch_norm_scale(gpu, gamma, variance, eps)
    batch = struct(*_Batch.of(images, gamma.size))
    return gpu.filled("normalize", images.dtype, images.shape, images, mean, scale, beta, batch)


def batch_norm2d_train(gpu: Launcher, images: DeviceArray, *others: Any) -> tuple[DeviceArray, ...]:
    gamma, beta, old_mean, old_variance, eps, momentum, *correction = others
    dtype, column, sizes = images.dtype, (gamma.size, 1), _Batch.of(images, gamma.size)
    batch, shares, eps, momentum = struct(*sizes), sizes.shares(gpu), float(eps), float(momentum)
    new_mean, new_variance, inverse_deviation = (gpu.cupy.empty(column, dtype) for _ in range(3))

    gpu.blocks("moment_shares", dtype, shares.size, shares, images, None, batch)
    mean = gpu.filled("batch_mean", dtype, column, new_mean, old_mean, shares, momentum, batch)
    gpu.blocks("moment_shares", dtype, shares.size, shares, images, mean, batch)
    weights = momentum, math.prod(correction, start=momentum)
    arguments = inverse_deviation, new_variance, old_variance, gamma, shares, eps, *weights, batch
    scale = gpu.filled("batch_variance", dtype, column, *arguments)
    output = gpu.filled("normalize", dtype, images.shape, images, mean, scale, beta, batch)
    return output, new_mean, new_variance, mean, inverse_deviation


def batch_norm2d_backward(gpu: Launcher, *given: DeviceArray) -> tuple[DeviceArray, ...]:
    """Given the images, their gradient, the mean, the inverse deviation and gamma."""
    images, operands, gamma = given[0], given[:-1], given[-1]
    dtype, column, sizes = images.dtype, (gamma.size, 1), _Batch.of(images, gamma.size)
    batch, shares = struct(*sizes), [sizes.shares(gpu), sizes.shares(gpu)]
    gpu.blocks("gradient_shares", dtype, shares[0].size, *shares, *operands, batch)
    averages = [gpu.cupy.empty(column, dtype) for _ in shares]
    of_gamma, of_beta = (
        gpu.filled("channel_totals", dtype, column, *pair, batch)
        for pair in zip(averages, shares, strict=True)
    )
    arguments = *operands, gamma, *averages, batch
    return gpu.filled("normalize_backward", dtype, images.shape, *arguments), of_gamma, of_beta


def softmax(gpu: Launcher, scores: DeviceArray, lines: Lines | None = None) -> DeviceArray:
    if not scores.size:
        return scores
    if lines:
        by_line = gpu.cupy.ascontiguousarray(lines.view(scores).swapaxes(1, 2))
        found = softmax(gpu, by_line.reshape(-1, lines.length))
        return found.reshape(by_line.shape).swapaxes(1, 2).reshape(scores.shape)
    rows, columns = scores.shape
    lanes = min(BLOCK, 1 << (columns // 8).bit_length())  # four to eight cells for each thread
    result = gpu.cupy.empty(scores.shape, scores.dtype)
    gpu.threads("softmax", scores.dtype, rows * lanes, result, scores, columns, lanes)
    return result
