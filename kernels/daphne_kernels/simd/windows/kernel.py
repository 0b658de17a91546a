"""Schedulers of depthwise layers and pooling, with channels last."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array, Cannot
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.operands import TASK_CELLS, accesses, refusal
from daphne_kernels.simd.runtime import generated
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS
from daphne_kernels.simd.windows import axis_plan
from daphne_kernels.simd.windows.plan import (
    LONGEST_SIDE,
    Arguments,
    Combination,
    Sizes,
    WindowPlan,
)
from daphne_kernels.system import machine

_FEWEST_CHUNK_VECTORS = 8  # that make up for listing a tile's pixels
_UNROLLED_TAPS = 9
_LONGEST_POOLED_SIDE = 4  # longer windows are pooled one axis at a time
_SMALL_PLANE = 256  # pixels, which global pooling takes as one axis


def _unfit(
    images: Buffer, channels: int, axes: tuple[Axis, Axis], *others: Buffer | None
) -> Cannot | None:
    if any(each is not None and each.dtype != images.dtype for each in others):
        return Cannot("its operands must all be f32 or all f64")
    if not images.size or images.shape[1:] != (channels * axes[0].size * axes[1].size,):
        return Cannot("the images are empty, or not of that size")
    return refusal(np.empty(0, images.dtype), *axes)


def depthwise(
    schedule: Schedule,
    images: Buffer,
    filters: Buffer,
    bias: Buffer | None,
    geometry: ConvGeometry,
    epilogue: Epilogue,
    *operands: Buffer,
) -> Buffer | Cannot:
    channels, axes = geometry.channels, (geometry.height, geometry.width)
    if not channels == geometry.filters == geometry.groups:
        return Cannot("it takes one channel and one filter in each group")
    if max(axis.window for axis in axes) > LONGEST_SIDE:
        return Cannot(f"it takes windows up to {LONGEST_SIDE}")
    if len(Arguments._fields) + len(operands) > MOST_ARGUMENTS:
        return Cannot("its epilogue has too many operands")
    if filters.shape != (channels, geometry.filter_cells) or (bias and bias.size != channels):
        return Cannot("the filters or the bias are not of that size")
    if refused := _unfit(images, channels, axes, filters, bias, *operands):
        return refused
    lanes = schedule.unit.vector_bytes // images.itemsize
    weights = schedule.derived(("depthwise", lanes), [filters], partial(_packed, lanes))
    bias = bias and schedule.contiguous(bias)
    return _slide(schedule, "products", images, channels, axes, weights, bias, epilogue, operands)


def _packed(lanes: int, schedule: Schedule, filters: Buffer) -> Buffer:
    """By vector, tap and lane. The last vector ends with the last channel."""
    (channels, taps), (step, tap_step) = filters.shape, filters.strides
    packed = schedule.empty((ceil_div(channels, lanes), taps, lanes), filters.dtype)
    whole, filled = channels // lanes, min(lanes, channels)
    for first, start, stop in ((0, 0, whole), (channels - filled, whole, packed.shape[0])):
        if start < stop:
            source = filters.part(0, first, channels)._replace(
                shape=(stop - start, taps, filled), strides=(lanes * step, tap_step, step)
            )
            schedule.copy(source, packed.part(0, start, stop).part(2, 0, filled))
    return packed


def _slide(
    schedule: Schedule,
    combination: Combination,
    images: Buffer,
    channels: int,
    axes: tuple[Axis, Axis],
    weights: Buffer | Array,
    bias: Buffer | None = None,
    epilogue: Epilogue = (),
    operands: Sequence[Buffer] = (),
) -> Buffer:
    unit, dtype, (height, width) = schedule.unit, images.dtype, axes
    if images.strides[1] != dtype.itemsize:
        images = schedule.contiguous(images)
    lanes, common = unit.vector_bytes // dtype.itemsize, math.gcd(width.stride, width.dilation)
    step, spacing = width.stride // common, width.dilation // common
    if step >= width.window:
        step, spacing = width.window, 1
    rows, taps = images.shape[0] * height.out, height.window * width.window
    kinds = accesses(operands, rows * width.out)
    plan = WindowPlan(
        unit, dtype.itemsize, combination, width.window, step, channels < lanes, epilogue, kinds
    )
    if taps <= _UNROLLED_TAPS and height.window == width.window:
        plan = plan._replace(height=height.window)
    # A task's weights stay in the first-level cache.
    most = lanes * max(_FEWEST_CHUNK_VECTORS, unit.caches.l1 // 3 // taps // unit.vector_bytes)
    chunk = round_up(ceil_div(channels, ceil_div(channels, most)), lanes)
    sizes = Sizes(
        *(images.strides[0], channels, chunk),
        *(height.size, height.out, height.window, height.stride, height.padding, height.dilation),
        *(width.size, width.out, width.stride, width.padding, width.dilation, spacing),
    )
    padding = schedule.constant(
        np.full(channels, -np.inf if combination == "maximum" else 0, dtype)
    )
    result = schedule.empty((images.shape[0], height.out * width.out * channels), dtype)
    given = images, weights, bias or padding, padding, result, np.array(sizes, np.int64)
    moved = (images.size + result.size) * dtype.itemsize
    schedule.launch(
        generated.for_plan(plan),
        [*given, *map(schedule.contiguous, operands)],
        rows * ceil_div(channels, chunk),
        max(rows * width.out * ceil_div(channels, lanes) * taps, moved / machine.BYTES_PER_FMA),
    )
    return result


def _pool(
    of_maximum: bool, schedule: Schedule, images: Buffer, channels: int, height: Axis, width: Axis
) -> Buffer | Cannot:
    if refused := _unfit(images, channels, (height, width)):
        return refused
    area, count = np.array([float(height.window * width.window)], images.dtype), images.shape[0]
    is_global = height.is_global and width.is_global
    if not is_global and max(height.window, width.window) <= _LONGEST_POOLED_SIDE:
        combination: Combination = "maximum" if of_maximum else "mean"
        return _slide(schedule, combination, images, channels, (height, width), area)
    if is_global and (pixels := height.size * width.size) <= _SMALL_PLANE:
        passes = [(2, Axis("width", pixels, pixels))]
        cells = schedule.contiguous(images).reshape(count, 1, pixels, channels)
    else:
        # Starting with the axis that shrinks most keeps the array in between small.
        passes = sorted([(2, width), (1, height)], key=lambda each: each[1].out / each[1].size)
        cells = schedule.contiguous(images).reshape(count, height.size, width.size, channels)
    for step in passes:
        divisor = area if step is passes[-1] else np.ones_like(area)
        cells = _pool_along(schedule, of_maximum, cells, *step, divisor)
    return cells.reshape(count, cells.size // count)


def _pool_along(
    schedule: Schedule, of_maximum: bool, cells: Buffer, position: int, axis: Axis, divisor: Array
) -> Buffer:
    unit, before, after = schedule.unit, cells.shape[:position], cells.shape[position + 1 :]
    lanes, inner = unit.vector_bytes // cells.itemsize, math.prod(after)
    result = schedule.empty((*before, axis.out, *after), cells.dtype)
    taps = min(axis.window, axis.size)
    chunk = round_up(ceil_div(TASK_CELLS, taps), axis_plan.VECTORS * lanes)
    sizes = axis.size, axis.window, axis.stride, axis.padding, axis.dilation, axis.out
    schedule.launch(
        generated.for_plan(axis_plan.AxisPlan(unit, cells.itemsize, of_maximum, inner < lanes)),
        [cells, result, divisor, inner, chunk, *sizes],
        result.size // inner * ceil_div(inner, chunk),
        result.size * taps * cells.itemsize / machine.BYTES_PER_FMA,
    )
    return result


fused_conv2d = Scheduled(depthwise)
max_pool2d, avg_pool2d = (Scheduled(partial(_pool, of_maximum)) for of_maximum in (True, False))
