"""The convolution and both gradients where each plane has one filter of its own."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot, Run, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.conv import operands
from daphne_kernels.simd.conv.depthwise.plan import Arguments, DepthwisePlan, Role, choose
from daphne_kernels.simd.runtime import generated, tasks
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers

# These bound the size of the code, and the scratch memory.
_LARGEST_REACH, _LARGEST_STRIDE, _WIDEST = 32, 4, 512
_LEAST_FILLED = 0.8  # of the lanes
_TAPS_PER_REPEAT = 32  # that make up for transposing the input once more
_FILTER_TASKS = 64


def _unsupported(cells: Array, geometry: ConvGeometry) -> Cannot | None:
    if not geometry.channels == geometry.filters == geometry.groups:
        return Cannot("it takes one channel and one filter in each group")
    for axis in (geometry.height, geometry.width):
        if axis.reach > _LARGEST_REACH or axis.stride > _LARGEST_STRIDE:
            return Cannot(
                f"it takes windows up to {_LARGEST_REACH} and strides up to {_LARGEST_STRIDE}"
            )
        # So every window meets the image, and an infinite gradient cannot go unnoticed.
        if axis.padding >= axis.reach or (axis.padding and axis.dilation > axis.size):
            return Cannot("a window may lie wholly in the padding")
    if geometry.width.size > _WIDEST:
        return Cannot(f"it takes images up to {_WIDEST} cells wide")
    return operands.unsupported(cells, geometry)


def _depthwise(run: Run) -> Callable[..., Answer]:
    """For all three operations, whose last operand is the geometry."""

    def answer(cells: Array, *others: Any) -> Answer:
        if refusal := _unsupported(cells, others[-1]):
            return refusal
        reason = _slower(others[-1], units.host(), cells.itemsize)
        return Slower(reason, run) if reason else run

    return answer


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _slower(geometry: ConvGeometry, unit: units.VectorUnit, itemsize: int) -> str | None:
    """Why `direct` would be faster, or None."""
    plan = choose(geometry, "forward", unit, itemsize, contiguous=True)
    if geometry.groups < _LEAST_FILLED * plan.blocks * plan.lanes:
        return "there are too few planes to fill its vectors"
    if plan.bands * plan.source_rows / geometry.height.size > 2 + plan.taps / _TAPS_PER_REPEAT:
        return "a tall window on a wide image would have each row transposed often"
    return None


@_depthwise
def forward(
    images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array | Cannot:
    # The code leaves out the padding, whose product with such a weight is NaN.
    if not np.isfinite(filters).all():
        return operands.NOT_FINITE
    return _slide(images, filters, bias, geometry, "forward")


@_depthwise
def backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array:
    return _slide(gradient, filters, bias, geometry, "data gradient")


@_depthwise
def backward_filter(images: Array, gradient: Array, geometry: ConvGeometry) -> Array | Cannot:
    operands.check_pair(images, gradient, geometry)
    kernel = _kernel(geometry, "filter gradient", images, gradient)
    bands, blocks = len(images) * kernel.plan.bands, kernel.plan.blocks
    work = bands * blocks * kernel.task.work
    count = max(_FILTER_TASKS, int(work / tasks.WORK_PER_CALL))  # Ctrl-C waits for a task
    slices = max(1, min(bands, count // blocks))
    sums = buffers.empty((slices, geometry.filters, geometry.filter_cells), images.dtype)
    kernel.launch(_arguments(images, gradient, sums, 0, slices), slices * blocks, work)
    with np.errstate(all="ignore"):
        result: Array = np.add.reduce(sums)
    # Its products with the padding were left out.
    return result if np.isfinite(result).all() else operands.NOT_FINITE


def _slide(
    cells: Array, filters: Array, bias: Array | None, geometry: ConvGeometry, role: Role
) -> Array:
    filters, bias, result = operands.checked(cells, filters, bias, geometry, role != "forward")
    kernel = _kernel(geometry, role, cells, cells)
    kernel.launch(_arguments(cells, result, filters, bias), len(cells) * kernel.task.per_image)
    return result


def _kernel(
    geometry: ConvGeometry, role: Role, first: Array, second: Array
) -> GeneratedKernel[DepthwisePlan]:
    contiguous = first.strides[1] == second.strides[1] == first.itemsize
    kernel = generated.planned(choose, geometry, role, units.host(), first.itemsize, contiguous)
    assert kernel is not None
    return kernel


def _arguments(
    source: Array, target: Array, weights: Array, bias: Array | int, slices: int = 0
) -> Arguments[Array | int]:
    arrays = source, *source.strides, target, *target.strides
    return Arguments._make((*arrays, weights, bias, len(source), slices))
