"""The direct convolution and data gradient: every product, by code generated for the geometry."""

import functools
from dataclasses import replace

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Cannot
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv import operands
from daphne_kernels.simd.conv.blocking import PatchPlan
from daphne_kernels.simd.conv.direct.plan import DirectPlan, choose
from daphne_kernels.simd.conv.launch import convolve, kernel_for
from daphne_kernels.simd.runtime.generated import GeneratedKernel

_SMALL_IMAGE_CELLS = 256
_EXACT_BATCHES = 8
_LARGEST_BATCH = 256
_LARGEST_STRIDE = 64
_LARGEST_GAP = 64
_PIXELS_PER_TRANSPOSE = 1024
_LARGEST_TRANSPOSE = 128 << 10  # in bytes; NumPy transposes on one thread


def forward(images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry) -> Answer:
    return operands.unsupported(images, geometry) or functools.partial(_run, backward=False)


def backward_data(
    gradient: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    for axis in (geometry.height, geometry.width):
        if axis.stride > _LARGEST_STRIDE:
            return Cannot(f"a stride of {axis.stride} is more than {_LARGEST_STRIDE}")
        if axis.dilation % axis.stride and axis.dilation > _LARGEST_GAP:
            return Cannot(f"a dilation of {axis.dilation} is large, and no multiple of the stride")
    return operands.unsupported(gradient, geometry) or _run_backward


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
    return operands.NOT_FINITE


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
    filters, bias, result = operands.checked(images, filters, bias, geometry, backward)
    if len(images):
        kernel, table = _kernel_and_table(images, geometry, backward)
        convolve(kernel, images, filters, bias, table, result)
    return result


def recompute(
    arrays: tuple[Array, Array, Array],
    result: Array,
    geometry: ConvGeometry,
    backward: bool,
    other: PatchPlan,
    failed: Array,
) -> None:
    """Write again every patch of the result that overlaps a `failed` one of the `other` plan.

    The arrays are the images, and what `operands.checked` gave. The weights must be finite.
    """
    images, problem = arrays[0], other.problem
    kernel, table = _kernel_and_table(images, geometry, backward)
    sizes = len(images), geometry.groups, problem.height.out, problem.width.out
    theirs, ours = (
        (plan.images_per_patch, 1, plan.rows.outputs, plan.columns.outputs)
        for plan in (other, kernel.plan)
    )
    failed = failed.reshape(list(map(ceil_div, sizes, theirs)))
    for axis, (size, given, needed) in enumerate(zip(sizes, theirs, ours, strict=True)):
        by_cell = failed.take(np.arange(size) // given, axis)
        failed = np.logical_or.reduceat(by_cell, np.arange(0, size, needed), axis)
    edges = np.flatnonzero(np.diff(failed.ravel(), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        convolve(kernel, *arrays, table, result, range(start, stop))


def _kernel_and_table(
    images: Array, geometry: ConvGeometry, backward: bool
) -> tuple[GeneratedKernel[DirectPlan], Array]:
    kernel = kernel_for(choose, images, geometry, backward, planned_batch(geometry, len(images)))
    assert kernel is not None
    (table,) = kernel.task.tables or [kernel.plan.table()]
    return kernel, table
