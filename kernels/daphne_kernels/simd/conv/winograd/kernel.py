"""Winograd's convolution and data gradient: fewer products, by transforming tiles and filters."""

import functools
import math

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Array, Assisted, Cannot, Slower
from daphne_kernels.simd import samples
from daphne_kernels.simd.conv import operands
from daphne_kernels.simd.conv.direct.kernel import planned_batch, recompute
from daphne_kernels.simd.conv.launch import convolve, kernel_for, task_count
from daphne_kernels.simd.conv.winograd.plan import (
    FAILED_PATCHES,
    NEGATIVE_RESULTS,
    WATCHES_SIGN,
    WinogradPlan,
)
from daphne_kernels.simd.conv.winograd.search import choose, choose_if_faster
from daphne_kernels.simd.runtime.generated import GeneratedKernel

_LARGEST_WINDOW = 16
_LARGEST_STRIDE = 4
_LARGEST_DILATION = 32


def _kernel(
    images: Array, geometry: ConvGeometry, backward: bool
) -> GeneratedKernel[WinogradPlan] | None:
    return kernel_for(choose, images, geometry, backward, operands.usual_batch(len(images)))


def _unsupported(images: Array, geometry: ConvGeometry) -> Cannot | None:
    for axis in (geometry.height, geometry.width):
        if axis.dilation > (_LARGEST_DILATION if axis.stride == 1 else 1):
            return Cannot(
                f"it takes dilations up to {_LARGEST_DILATION}, and none along with a stride"
            )
        if axis.window > _LARGEST_WINDOW or axis.stride > _LARGEST_STRIDE:
            return Cannot(
                f"it takes windows up to {_LARGEST_WINDOW} and strides up to {_LARGEST_STRIDE}"
            )
    return operands.unsupported(images, geometry)


def winograd_cost(images: Array, geometry: ConvGeometry, backward: bool) -> float:
    """Of the batch, in vector multiply-adds; infinite if the kernel would decline it."""
    kernel = None if _unsupported(images, geometry) else _kernel(images, geometry, backward)
    return math.inf if kernel is None else kernel.plan.cost(len(images))


def _answer(
    backward: bool, images: Array, filters: Array, bias: Array | None, geometry: ConvGeometry
) -> Answer:
    if refusal := _unsupported(images, geometry):
        return refusal
    run = functools.partial(_run, backward, None)
    is_pointwise = geometry.height.window == geometry.width.window == 1
    if is_pointwise or operands.products(images, geometry) < operands.FEWEST_PRODUCTS:
        return Slower("there are too few products to save", run)
    batch = operands.usual_batch(len(images))
    batches = batch, planned_batch(geometry, batch)
    if kernel := kernel_for(choose_if_faster, images, geometry, backward, *batches):
        return functools.partial(_run, backward, kernel)
    return Slower("`direct` is faster", run)


forward, backward_data = functools.partial(_answer, False), functools.partial(_answer, True)


def _run(
    backward: bool,
    kernel: GeneratedKernel[WinogradPlan] | None,
    images: Array,
    filters: Array,
    bias: Array | None,
    geometry: ConvGeometry,
) -> Array | Assisted | Cannot:
    """Whatever the transforms would round too much goes to `direct`, which takes every product."""
    if (kernel := kernel or _kernel(images, geometry, backward)) is None:
        return Cannot("there are too many channels, for this dilation, to fit its working space")
    weights, offsets, result = operands.checked(images, filters, bias, geometry, backward)
    if not len(images):
        return result
    if samples.may_be_whole(weights, images):
        return operands.WHOLE_NUMBERS
    patches = task_count(kernel, len(images)) // kernel.task.grain
    report = np.zeros(FAILED_PATCHES + patches, np.int64)
    report[WATCHES_SIGN] = samples.may_be_non_negative(weights, images)
    convolve(kernel, images, weights, offsets, report, result)
    failed = report[FAILED_PATCHES:]
    if failed.all():
        return operands.TOO_INACCURATE
    if is_assisted := failed.any():
        if backward and not samples.all_finite(weights):
            return operands.NOT_FINITE
        recompute((images, weights, offsets), result, geometry, backward, kernel.plan, failed > 0)
    if report[NEGATIVE_RESULTS] and samples.are_non_negative(weights, images):
        # The true sums are not negative, so this only takes away from their errors.
        planes = result.reshape(len(images), offsets.size, -1)
        np.maximum(planes, offsets.reshape(-1, 1), out=planes)
    return Assisted(result, "direct") if is_assisted else result
