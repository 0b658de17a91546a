"""Maximum and average pooling with their gradients, through generated code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis
from daphne_kernels.registry import Answer, Array, Cannot, Run, Slower
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import layers, units
from daphne_kernels.simd.layers import TASK_CELLS, checked
from daphne_kernels.simd.pooling.plan import Extent, PoolingPlan, choose
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import buffers, machine

_TINY_PLANE = 4  # cells
_LARGEST_SIZE = 1 << 48  # far enough from 2**63 that no index overflows
_MOST_WINDOWS_PER_CELL = 64


def _pooling(run: Run) -> Callable[..., Answer]:
    def answer(*operands: Any) -> Answer:
        channels, height, width = operands[-3:]
        if max(height.padded, height.stride, width.padded, width.stride) > _LARGEST_SIZE:
            return Cannot("the padding or the stride is too large")
        cells = len(operands[0]) * channels * height.size * width.size
        found = layers.answer(run, operands, cells)
        down, across = (min(axis.window // axis.stride, axis.out) or 1 for axis in (height, width))
        if found is run and down * across > _MOST_WINDOWS_PER_CELL:
            return Slower("windows overlap so much that pooling one axis at a time is quicker", run)
        return found

    return answer


@_pooling
def max_pool2d(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    return _run(True, images, None, channels, height, width)


@_pooling
def avg_pool2d(images: Array, channels: int, height: Axis, width: Axis) -> Array:
    return _run(False, images, None, channels, height, width)


@_pooling
def max_pool2d_backward(
    images: Array, gradient: Array, channels: int, height: Axis, width: Axis
) -> Array:
    return _run(True, images, gradient, channels, height, width)


@_pooling
def avg_pool2d_backward(gradient: Array, channels: int, height: Axis, width: Axis) -> Array:
    return _run(False, None, gradient, channels, height, width)


class _Prepared(NamedTuple):
    kernel: GeneratedKernel[PoolingPlan]
    area: Array
    planes: int  # of one image
    bands: int  # of one plane
    cells_read: int  # in one plane, counting a cell again for each window that reads it anew
    settings: tuple[int, ...]  # the arguments from `task_planes` on


def _run(
    of_maximum: bool,
    images: Array | None,
    gradient: Array | None,
    channels: int,
    height: Axis,
    width: Axis,
) -> Array:
    like = gradient if images is None else images
    assert like is not None
    whole = len(like), channels * height.size * width.size
    pooled = len(like), channels * height.out * width.out
    images = None if images is None else checked(images, whole)
    gradient = None if gradient is None else checked(gradient, pooled)
    backward = gradient is not None
    result = buffers.empty(whole if backward else pooled, like.dtype)
    unit = units.required()
    layer = _prepare(of_maximum, backward, channels, height, width, unit, like.dtype)
    planes = len(like) * layer.planes
    operands = (0 if operand is None else operand for operand in (images, gradient))
    moved = planes * layer.cells_read * like.itemsize * (2 + backward) + result.nbytes
    layer.kernel.launch(
        [*operands, result, layer.area, planes, *layer.settings],
        count=ceil_div(planes, layer.settings[0]) * layer.bands,
        work=moved / machine.BYTES_PER_FMA,
    )
    return result


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _prepare(
    of_maximum: bool,
    backward: bool,
    channels: int,
    height: Axis,
    width: Axis,
    unit: VectorUnit,
    dtype: np.dtype[np.floating],
) -> _Prepared:
    for axis in (height, width):
        if axis.dilation != 1 or channels < 1:
            raise KernelError("bad-argument", f"{channels} channels cannot be pooled along {axis}")
    area = np.array([float(height.window * width.window)], dtype)
    channels, height, width = _simplest(channels, height, width)
    plan = choose(of_maximum, backward, height, width, unit, dtype.itemsize)
    reads = height.out * min(height.window, height.size)
    reads *= width.size if plan.width else width.out * min(width.window, width.size)
    reads = max(reads, height.out * width.out, height.size * width.size * backward)
    rows = height.size if backward else height.out
    # A band of the gradient reads every window that touches it, so a thin one would repeat work.
    least = min(8 * height.window, rows) if backward else 1
    task_rows = ceil_div(rows, min(ceil_div(reads, TASK_CELLS), rows // least))
    clears = plan.overlapping or not (_tiles(height) and _tiles(width))
    clears |= of_maximum and plan.width is None
    settings = [ceil_div(TASK_CELLS, reads), task_rows, int(clears)]
    for axis in (height, width):
        settings += Extent(axis.size, axis.window, axis.stride, axis.padding, axis.out)
    return _Prepared(
        generated.for_plan(plan), area, channels, ceil_div(rows, task_rows), reads, tuple(settings)
    )


def _simplest(channels: int, height: Axis, width: Axis) -> tuple[int, Axis, Axis]:
    """Global pooling takes a plane as one row, and tiny planes as neighbours in one row."""
    if any(axis.padding or axis.window != axis.size for axis in (height, width)):
        return channels, height, width
    cells = height.size * width.size
    planes_per_row = channels if cells <= _TINY_PLANE else 1
    return (
        channels // planes_per_row,
        Axis("height", 1, 1),
        Axis("width", planes_per_row * cells, cells, cells),
    )


def _tiles(axis: Axis) -> bool:
    """Whether windows lie side by side and cover every cell."""
    return axis.window == axis.stride and axis.out * axis.stride >= axis.size + axis.padding
