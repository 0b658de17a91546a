"""The direct convolution and data gradient: every product, by code generated for the geometry."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.conv import launch as conv_launch
from daphne_kernels.simd.conv.launch import Prepared, Schedule

if TYPE_CHECKING:
    from daphne_kernels.simd.conv.direct import plan as conv_plan

_SMALL_IMAGE_CELLS = 256
_EXACT_BATCHES = 8
_LARGEST_BATCH = 256
_LARGEST_STRIDE = 64
_LARGEST_GAP = 64
_PIXELS_PER_TRANSPOSE = 1024
_LARGEST_TRANSPOSE = 128 << 10  # in bytes; NumPy transposes on one thread


def forward(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Answer:
    return conv_launch.unsupported(images, geometry) or functools.partial(_run, backward=False)


def backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    for axis in (geometry.height, geometry.width):
        if axis.stride > _LARGEST_STRIDE:
            return Cannot(f"a stride of {axis.stride} is more than {_LARGEST_STRIDE}")
        if axis.dilation % axis.stride and axis.dilation > _LARGEST_GAP:
            return Cannot(f"a dilation of {axis.dilation} is large, and no multiple of the stride")
    return conv_launch.unsupported(gradient, geometry) or _run_backward


def _run_backward(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Array | Cannot:
    if _repays_transposing(gradient, filters, geometry):
        transposed = replace(geometry, channels=geometry.filters, filters=geometry.channels)
        return _run(gradient, filters.T, bias, transposed, backward=False)
    result = _run(gradient, filters, bias, geometry, backward=True)
    # The code multiplies the border as zeros, which a gradient must not do with a weight that is
    # not finite. Such a weight spoils every cell of its stride phase, so the first shows it.
    height, width = geometry.height, geometry.width
    planes = result[:1].reshape(-1, height.size, width.size)
    if np.isfinite(planes[:, : height.stride, : width.stride]).all() or np.isfinite(filters).all():
        return result
    return conv_launch.NOT_FINITE


def _repays_transposing(gradient: Array, filters: Array, geometry: ConvGeometry) -> bool:
    """A 1x1 layer's gradient is a convolution, which reads transposed filters side by side."""
    height, width = geometry.height, geometry.width
    pointwise = height.is_pointwise and width.is_pointwise and geometry.groups == 1
    pixels = len(gradient) * height.size * width.size
    return pointwise and pixels >= _PIXELS_PER_TRANSPOSE and filters.nbytes <= _LARGEST_TRANSPOSE


def planned_batch(geometry: ConvGeometry, images: int) -> int:
    """Only small images share patches, and batches of about one size share a plan."""
    if geometry.height.out * geometry.width.out > _SMALL_IMAGE_CELLS:
        return 1
    return images if images <= _EXACT_BATCHES else min(1 << images.bit_length() - 1, _LARGEST_BATCH)


def _run(
    images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry, backward: bool
) -> Array:
    filters, bias, result = conv_launch.checked(images, filters, bias, geometry, backward)
    if len(images):
        kernel, table = _kernel_for(images, geometry, backward)
        kernel.run(images, filters, bias, table(), result)
    return result


def recompute(
    operands: tuple[Array, Array, Array],
    result: Array,
    geometry: ConvGeometry,
    backward: bool,
    other: Schedule,
    failed: Array,
) -> None:
    """Write again every patch of the result that overlaps a `failed` one of the `other` plan.

    The operands are the images, and what `conv_launch.checked` gave. The weights must be finite.
    """
    from daphne_kernels.simd.conv.problem import Problem

    images, problem = operands[0], Problem.of(geometry, backward)
    kernel, table = _kernel_for(images, geometry, backward)
    sizes = len(images), geometry.groups, problem.height.out, problem.width.out
    theirs, ours = ((each.images_per_patch, 1, *each.patch) for each in (other, kernel.schedule))
    failed = failed.reshape(list(map(ceil_div, sizes, theirs)))
    for axis, (size, given, needed) in enumerate(zip(sizes, theirs, ours, strict=True)):
        by_cell = failed.take(np.arange(size) // given, axis)
        failed = np.logical_or.reduceat(by_cell, np.arange(0, size, needed), axis)
    edges, terms = np.flatnonzero(np.diff(failed.ravel(), prepend=False, append=False)), table()
    for start, stop in edges.reshape(-1, 2).tolist():
        kernel.run(*operands, terms, result, range(start, stop))


def _kernel_for(
    images: Array, geometry: ConvGeometry, backward: bool
) -> tuple[Prepared, Callable[[], Array]]:
    contiguous, batch = images.strides[1] == images.itemsize, planned_batch(geometry, len(images))
    return _load(geometry, backward, units.host(), images.itemsize, contiguous, batch)


@functools.lru_cache(maxsize=conv_launch.LOADED_KERNELS)
def _load(
    geometry: ConvGeometry,
    backward: bool,
    unit: units.VectorUnit,
    itemsize: int,
    contiguous: bool,
    images: int,
) -> tuple[Prepared, Callable[[], Array]]:
    """The code, and a function that gives its table of terms."""

    @functools.cache
    def plan() -> "conv_plan.DirectPlan":
        from daphne_kernels.simd.conv import problem as conv_problem
        from daphne_kernels.simd.conv.direct import plan as conv_plan

        problem = conv_problem.Problem.of(geometry, backward)
        return conv_plan.choose(problem, unit, itemsize, contiguous, images)

    key = f"direct {geometry} {backward} {unit} {itemsize} {contiguous} {images}"
    schedule = conv_launch.remembered(key, plan)
    assert schedule is not None
    kept = np.frombuffer(schedule.table, np.int64)
    return conv_launch.prepare(schedule, plan, unit), lambda: kept if len(kept) else plan().table()
