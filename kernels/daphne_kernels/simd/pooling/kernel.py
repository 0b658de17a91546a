"""Maximum and average pooling with their gradients, through generated code."""

import functools
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd import units
from daphne_kernels.simd.operands import TASK_CELLS, by_size, checked
from daphne_kernels.simd.pooling.plan import Extent, PoolingPlan, choose
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import buffers, machine

_TINY_PLANE = 4  # cells
_MOST_WINDOWS_PER_CELL = 64


def _answer(of_maximum: bool, backward: bool, *operands: Any) -> Answer:
    channels, height, width = operands[-3:]
    if height.dilation != 1 or width.dilation != 1:
        return Cannot("it takes no dilation")
    cells = len(operands[0]) * channels * height.size * width.size
    run = functools.partial(_run, of_maximum, backward)
    found = by_size(run, operands, cells, height, width)
    down, across = (min(axis.window // axis.stride, axis.out) or 1 for axis in (height, width))
    if callable(found) and down * across > _MOST_WINDOWS_PER_CELL:
        return Slower("windows overlap so much that pooling one axis at a time is quicker", run)
    return found


max_pool2d = functools.partial(_answer, True, False)
avg_pool2d = functools.partial(_answer, False, False)
max_pool2d_backward = functools.partial(_answer, True, True)
avg_pool2d_backward = functools.partial(_answer, False, True)


class _Prepared(NamedTuple):
    kernel: GeneratedKernel[PoolingPlan]
    area: Array
    planes: int  # of one image
    bands: int  # of one plane
    cells_read: int  # in one plane, counting a cell again for each window that reads it anew
    settings: tuple[int, ...]  # the arguments from `task_planes` on


def _run(of_maximum: bool, backward: bool, *operands: Any) -> Array:
    """The operands are the images, the gradient or both, then the channels and the two axes."""
    like, (channels, height, width) = operands[0], operands[-3:]
    whole = len(like), channels * height.size * width.size
    pooled = len(like), channels * height.out * width.out
    images: Array | int = 0
    gradient: Array | int = 0
    if of_maximum or not backward:
        images = np.ascontiguousarray(checked("input", like, whole, like))
    if backward:
        gradient = np.ascontiguousarray(checked("gradient", operands[-4], pooled, like))
    result = buffers.empty(whole if backward else pooled, like.dtype)
    layer = _prepare(of_maximum, backward, units.required(), like.itemsize, channels, height, width)
    planes = len(like) * layer.planes
    moved = planes * layer.cells_read * like.itemsize * (2 + backward) + result.nbytes
    layer.kernel.launch(
        [images, gradient, result, layer.area, planes, *layer.settings],
        count=ceil_div(planes, layer.settings[0]) * layer.bands,
        work=moved / machine.BYTES_PER_FMA,
    )
    return result


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _prepare(
    of_maximum: bool, backward: bool, unit: VectorUnit, itemsize: int, channels: int, *axes: Axis
) -> _Prepared:
    height, width = axes
    if channels < 1:
        raise KernelError("bad-argument", f"{channels} channels cannot be pooled")
    area = np.array([float(height.window * width.window)], f"f{itemsize}")
    channels, height, width = _simplest(channels, height, width)
    plan = choose(of_maximum, backward, channels, height, width, unit, itemsize)
    reads = height.out * min(height.window, height.size)
    reads *= width.size if plan.width else width.out * min(width.window, width.size)
    reads = max(reads, height.out * width.out, height.size * width.size * backward)
    rows = height.size if backward else height.out
    # A band of the gradient reads every window that touches it, so a thin one would repeat work.
    least = min(8 * height.window, rows) if backward else 1
    task_rows = ceil_div(rows, min(ceil_div(reads, TASK_CELLS), rows // least))
    clears = plan.overlapping or not (_tiles(height) and _tiles(width))
    clears |= of_maximum and plan.width is None
    together = unit.vector_bytes // itemsize if plan.whole_planes else 1
    settings = [round_up(ceil_div(TASK_CELLS, reads), together), task_rows, int(clears)]
    for axis in (height, width):
        settings += Extent(axis.size, axis.window, axis.stride, axis.padding, axis.out)
    return _Prepared(
        generated.for_plan(plan), area, channels, ceil_div(rows, task_rows), reads, tuple(settings)
    )


def _simplest(channels: int, height: Axis, width: Axis) -> tuple[int, Axis, Axis]:
    """Global pooling takes a plane as one row, and tiny planes as neighbours in one row."""
    if not (height.is_global and width.is_global):
        return channels, height, width
    cells = height.size * width.size
    planes_per_row = channels if cells <= _TINY_PLANE else 1
    row = Axis("width", planes_per_row * cells, cells, cells)
    return channels // planes_per_row, Axis("height", 1, 1), row


def _tiles(axis: Axis) -> bool:
    """Whether windows lie side by side and cover every cell."""
    return axis.window == axis.stride and axis.out * axis.stride >= axis.size + axis.padding
