"""ReLU, bias and batch normalization with their gradients, through generated code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.reference.per_channel import batch_norm_scale, moment_results
from daphne_kernels.registry import Answer, Array, Run
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.channels import group_kernel
from daphne_kernels.simd.channels.plan import Arguments, ChannelPlan
from daphne_kernels.simd.operands import TASK_CELLS, by_size, contiguous, once_repaid
from daphne_kernels.simd.runtime import generated
from daphne_kernels.system import buffers, machine

_SMALL_PLANE = 16  # cells: below this, vectors run across channels so that they are full
_FEWEST_CHANNELS = 8  # fewer are too few tasks for the threads
_COLUMN_IMAGES = 32  # a walk down more rows than this would lose their lines from the cache
_REPAYING_CELLS = 1 << 24  # NumPy takes about as long over these as one kernel takes to compile


def _when_large(run: Run) -> Callable[..., Answer]:
    return lambda *operands: by_size(run, operands, operands[0].size)


def _once_repaid(run: Run) -> Callable[..., Answer]:
    return once_repaid(run, _REPAYING_CELLS)


@_once_repaid
def relu(cells: Array) -> Array:
    return _Batch([cells]).apply("relu")


@_once_repaid
def relu_backward(cells: Array, gradient: Array) -> Array:
    return _Batch([gradient, cells]).apply("gate")


@_once_repaid
def bias_add(images: Array, bias: Array) -> Array:
    return _Batch([images], bias.size).apply("bias", bias)


@_when_large
def bias_backward(gradient: Array, channels: int) -> Array:
    return _Batch([gradient], channels).sums("cells", 1)


@_once_repaid
def batch_norm2d(
    images: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    scale = batch_norm_scale.reference(gamma, variance, eps)
    return _Batch([images], gamma.size).apply("norm", mean, scale[:, 0], beta)


@_when_large
def chain(cells: Array, steps: tuple[str, ...], *operands: Array) -> Array:
    vectors = [each.reshape(-1) for each in operands[:3]] if "norm" in steps else []
    batch = _Batch([cells, *operands[len(vectors) :]], vectors[0].size if vectors else None)
    return batch.apply(" ".join(steps), *vectors)


def _moments(images: Array, gamma: Array, beta: Array, *others: Any) -> tuple[Array, ...]:
    batch = _Batch([images], gamma.size)
    if batch.is_by_channel:
        found = group_kernel.channel_moments(batch.images[0], gamma.size)
        mean, variance = found[:, :1].astype(images.dtype), found[:, 1:]
    else:
        count = images.size // gamma.size
        mean = (batch.sums("cells", 1) / count).astype(images.dtype)
        variance = batch.sums("squared_deviation", 1, mean[:, 0]) / count
    scale = batch_norm_scale.reference(gamma, variance[:, 0], others[2])
    return scale, *moment_results(mean, variance, *others)


batch_norm2d_moments = _when_large(_moments)


@_when_large
def batch_norm2d_train(images: Array, gamma: Array, beta: Array, *others: Any) -> tuple[Array, ...]:
    batch = _Batch([images], gamma.size)
    scale, *moments = _moments(batch.images[0], gamma, beta, *others)
    return batch.apply("norm", moments[2][:, 0], scale[:, 0], beta), *moments


@_when_large
def batch_norm2d_backward(
    images: Array,
    gradient: Array,
    mean: Array,
    inverse_deviation: Array,
    gamma: Array,
    gate: Array | None = None,
) -> tuple[Array, Array, Array]:
    batch = _Batch([images, gradient], gamma.size)
    images, gradient = batch.images
    if batch.is_by_channel:
        vectors = (contiguous(e, gamma.shape, images) for e in (gamma, mean, inverse_deviation))
        result, sums = group_kernel.channel_gradients(images, gradient, gate, *vectors)
    else:
        if gate is not None:
            batch.images[1] = _Batch([gradient, gate]).apply("gate")
        sums = batch.sums("norm_gradients", 2, mean, inverse_deviation)
        of_gamma, of_beta = (sums / (images.size // gamma.size)).astype(images.dtype).T
        scale = gamma * inverse_deviation
        result = batch.apply("norm_backward", mean, inverse_deviation, of_beta, of_gamma, scale)
    return result, sums[:, :1].copy(), sums[:, 1:].copy()


class _Batch:
    """Matrices of one shape, an image to a row. Without channels, all their cells are alike."""

    def __init__(self, images: Sequence[Array], channels: int | None = None) -> None:
        first = images[0]
        self.images = [contiguous(each, first.shape, first) for each in images]
        self.channels = 1 if channels is None else channels
        self.count = 1 if channels is None else len(first)
        if channels is not None and (first.ndim != 2 or channels < 1 or first.shape[1] % channels):
            message = f"images of the shape {first.shape} cannot have {channels} channels"
            raise KernelError("shape-mismatch", message)
        self.plane = first.size if channels is None else first.shape[1] // channels
        self.per_column = channels is not None and self.plane < _SMALL_PLANE
        self.unit = units.required()
        # Whether a task can have a whole channel, and pass over it again while it is in cache.
        self.is_by_channel = self.channels >= _FEWEST_CHANNELS and not self.per_column

    def apply(self, formula: str, *vectors: Array) -> Array:
        first = self.images[0]
        result = buffers.empty(first.shape, first.dtype)
        self._run(formula, vectors, result, ceil_div(first.size, TASK_CELLS), 0, TASK_CELLS)
        return result

    def sums(self, formula: str, terms: int, *vectors: Array) -> Array:
        """For each channel a row with each term's sum, in f64. Sizes alone fix the order."""
        if self.per_column:
            lanes = self.unit.vector_bytes // self.images[0].itemsize
            task_images, task_cells = _COLUMN_IMAGES, lanes
            within_image = ceil_div(self.channels * self.plane, lanes), terms, lanes
        else:
            task_images, task_cells = ceil_div(TASK_CELLS, self.plane), TASK_CELLS
            within_image = self.channels, ceil_div(self.plane, TASK_CELLS), terms
        shape = ceil_div(self.count, task_images), *within_image
        parts = buffers.empty(shape, np.dtype(np.float64))
        count = parts.size // terms // (task_cells if self.per_column else 1)
        self._run(formula, vectors, parts, count, task_images, task_cells)
        pieces = _added(parts, 0)
        if self.per_column:
            columns = pieces.swapaxes(1, 2).reshape(-1, terms)[: self.channels * self.plane]
            pieces = columns.reshape(self.channels, self.plane, terms)
        return _added(pieces, 1)

    def _run(
        self, formula: str, vectors: Sequence[Array], result: Array, count: int, *task: int
    ) -> None:
        """Do `count` tasks, each of so many images and cells."""
        first, channels, plane = self.images[0], self.channels, self.plane
        vectors = [contiguous(vector, (channels,), first) for vector in vectors]
        if self.per_column:
            vectors = [vector.repeat(plane) for vector in vectors] if plane != 1 else vectors
            channels, plane = 1, channels * plane
        counts = len(self.images), len(vectors)
        plan = ChannelPlan(formula, *counts, self.per_column, self.unit, first.itemsize)
        fixed: Arguments[Array | int] = Arguments(result, self.count, channels, plane, *task)
        moved = len(self.images) * first.nbytes + result.nbytes
        arguments = [*fixed, *self.images, *vectors]
        generated.for_plan(plan).launch(arguments, count, moved / machine.BYTES_PER_FMA)


def _added(parts: Array, axis: int) -> Array:
    result: Array = parts.squeeze(axis) if parts.shape[axis] == 1 else parts.sum(axis)
    return result
