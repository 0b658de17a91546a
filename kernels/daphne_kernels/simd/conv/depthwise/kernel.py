"""The convolution and both gradients where each plane has one filter of its own."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot, Run, Slower
from daphne_kernels.simd import units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.runtime import jit, tasks
from daphne_kernels.system import buffers

if TYPE_CHECKING:
    from daphne_kernels.simd.conv.depthwise.plan import Role

# These bound the size of the code, and the scratch memory.
_LARGEST_REACH, _LARGEST_STRIDE, _WIDEST = 32, 4, 512
_LEAST_FILLED = 0.8  # of the lanes
_TAPS_PER_REPEAT = 32  # that make up for transposing the input once more
_FILTER_TASKS = 64
_LONGEST_TASK = tasks.WORK_PER_CALL  # since Ctrl-C waits for it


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
    return conv_launch.unsupported(cells, geometry)


def _depthwise(run: Run) -> Callable[..., Answer]:
    """For all three operations, whose last operand is the geometry."""

    def answer(cells: Array, *others: Any) -> Answer:
        if refusal := _unsupported(cells, others[-1]):
            return refusal
        reason = _slower(others[-1], units.host(), cells.itemsize)
        return Slower(reason, run) if reason else run

    return answer


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _slower(geometry: ConvGeometry, unit: units.VectorUnit, itemsize: int) -> str | None:
    """Why `direct` would be faster, or None."""
    from daphne_kernels.simd.conv.depthwise import plan as depthwise_plan

    plan = depthwise_plan.choose(geometry, "forward", unit, itemsize, contiguous=True)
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
        return conv_launch.NOT_FINITE
    return _slide(images, filters, bias, geometry, "forward")


@_depthwise
def backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array:
    return _slide(gradient, filters, bias, geometry, "data gradient")


@_depthwise
def backward_filter(images: Array, gradient: Array, geometry: ConvGeometry) -> Array | Cannot:
    conv_launch.check_pair(images, gradient, geometry)
    contiguous = images.strides[1] == gradient.strides[1] == images.itemsize
    kernel = _load(geometry, "filter gradient", units.host(), images.itemsize, contiguous)
    count = max(_FILTER_TASKS, len(images) * kernel.work // _LONGEST_TASK)
    slices = max(1, min(len(images) * kernel.bands, count // kernel.blocks))
    sums = buffers.empty((slices, geometry.filters, geometry.filter_cells), images.dtype)
    kernel.run(images, gradient, sums, 0, slices)
    with np.errstate(all="ignore"):
        result: Array = np.add.reduce(sums)
    # Its products with the padding were left out.
    return result if np.isfinite(result).all() else conv_launch.NOT_FINITE


def _slide(
    cells: Array, filters: Array, bias: Array | None, geometry: ConvGeometry, role: "Role"
) -> Array:
    filters, bias, result = conv_launch.checked(cells, filters, bias, geometry, role != "forward")
    if len(cells):
        contiguous = cells.strides[1] == cells.itemsize
        kernel = _load(geometry, role, units.host(), cells.itemsize, contiguous)
        kernel.run(cells, result, filters, bias, slices=len(cells) * kernel.bands)
    return result


class _Kernel:
    """Loaded code, and the few figures of its plan that each call needs."""

    def __init__(
        self,
        geometry: ConvGeometry,
        role: "Role",
        unit: units.VectorUnit,
        itemsize: int,
        contiguous: bool,
    ) -> None:
        from daphne_kernels.simd.conv.depthwise import plan as depthwise_plan

        plan = depthwise_plan.choose(geometry, role, unit, itemsize, contiguous)
        arity = len(tasks.Control._fields) + len(depthwise_plan.Arguments._fields)
        self._function = jit.load(f"depthwise {plan}", plan.source, arity, unit)
        self.work, self._scratch_bytes = plan.work, plan.scratch_bytes
        self.blocks, self.bands = plan.blocks, plan.bands

    def run(
        self, source: Array, target: Array, weights: Array, bias: Array | int, slices: int
    ) -> None:
        images = len(source)
        tasks.run(
            self._function,
            (source, *source.strides, target, *target.strides, weights, bias, images, slices),
            tasks=slices * self.blocks,
            work=max(1, images * self.work),
            scratch_bytes=self._scratch_bytes,
        )


_load = functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)(_Kernel)
