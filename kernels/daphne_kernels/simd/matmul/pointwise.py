"""Convolutions in the usual layout whose windows do not overlap: 1x1 layers, and patches.

An image's windows form a matrix with a column for each output pixel, and the filters multiply it.
"""

import math

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Cannot
from daphne_kernels.rounding import round_up
from daphne_kernels.simd import units
from daphne_kernels.simd.matmul import blocking
from daphne_kernels.simd.matmul.blocking import Factor, Finish, Shape
from daphne_kernels.simd.matmul.layers import TOO_LONG, product, unfit
from daphne_kernels.simd.matmul.plan import MOST_CHUNKS, tile_vectors
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Scheduled
from daphne_kernels.simd.schedule.places import Buffer

_MOST_WASTE = 1.1  # of lanes; with more, the pixels of all images become rows
_PARTIAL_SUMS_BYTES = 2 << 20
_LEAST_SLICE_TERMS = 1024


@Scheduled
def forward(
    schedule: Schedule, images: Buffer, filters: Buffer, bias: Buffer | None, geometry: ConvGeometry
) -> Buffer | Cannot:
    if refused := unfit(images, filters, bias):
        return refused
    if Shape(1, 1, geometry.filter_cells).chunks > MOST_CHUNKS:
        return TOO_LONG
    result = _mixed(schedule, filters, _windows(schedule.contiguous(images), geometry), bias)
    return schedule.contiguous(result).reshape(images.shape[0], geometry.output_cells)


@Scheduled
def backward_data(
    schedule: Schedule,
    gradient: Buffer,
    filters: Buffer,
    bias: Buffer | None,
    geometry: ConvGeometry,
) -> Buffer | Cannot:
    if refused := unfit(gradient, filters, bias):
        return refused
    if Shape(1, 1, geometry.filters).chunks > MOST_CHUNKS:
        return TOO_LONG
    count, height, width = gradient.shape[0], geometry.height, geometry.width
    planes = schedule.contiguous(gradient).reshape(count, geometry.filters, height.out, width.out)
    if height.is_pointwise and width.is_pointwise:
        found = _mixed(schedule, filters.T, planes, bias)
        return schedule.contiguous(found).reshape(count, geometry.input_cells)
    result = schedule.empty((count, geometry.input_cells), gradient.dtype)
    windows, plane = _windows(result, geometry), height.size * width.size
    if bias is not None:
        bias = schedule.contiguous(bias).reshape(1, geometry.channels, 1)
    if windows.size < result.size:  # some cells are in no window
        blank = bias or schedule.constant(np.zeros((1, 1, plane), result.dtype))
        shape = count, geometry.channels, plane
        schedule.copy(_repeated(blank, shape), result.reshape(*shape))
    if bias is not None:
        by_tap = _repeated(bias, (1, geometry.channels, height.window * width.window))
        bias = schedule.contiguous(by_tap).reshape(geometry.filter_cells)
    found = _mixed(schedule, filters.T, planes, bias)
    step, pixel = found.strides[1:]
    steps = [step * height.window * width.window, step * width.window, step, pixel * width.out]
    strides = found.strides[0], *steps, pixel
    schedule.copy(found._replace(shape=windows.shape, strides=strides), windows)
    return result


@Scheduled
def backward_filter(
    schedule: Schedule, images: Buffer, gradient: Buffer, geometry: ConvGeometry
) -> Buffer | Cannot:
    """Each slice of the batch gives partial sums, so that a small result has tasks enough."""
    if refused := unfit(images, gradient):
        return refused
    count, itemsize = images.shape[0], images.itemsize
    pixels, cells = geometry.height.out * geometry.width.out, geometry.filter_cells
    most = min(
        _PARTIAL_SUMS_BYTES // (geometry.filters * cells * itemsize),
        count * pixels // _LEAST_SLICE_TERMS,
    )
    slices = next((each for each in range(most, 1, -1) if count % each == 0), 1)
    shape = Shape(geometry.filters, cells, pixels, count // slices, batch=slices)
    if shape.chunks > MOST_CHUNKS:
        return TOO_LONG

    def factor(planes: Buffer, layout: str) -> Factor:
        image = planes.size // count * itemsize
        dense = schedule.contiguous(planes)
        return Factor(dense, layout, pixels * itemsize, image * shape.segments, image)

    left = factor(gradient, "segments")
    right = factor(_windows(schedule.contiguous(images), geometry), "columns")
    sums = schedule.empty((slices, geometry.filters * cells), images.dtype)
    blocking.multiply(schedule, left, right, shape, Finish(), sums)
    if slices > 1:
        sums = product(
            schedule, schedule.constant(np.ones((1, slices), sums.dtype)), sums, Finish()
        )
    return sums.reshape(geometry.filters, cells)


def _windows(images: Buffer, geometry: ConvGeometry) -> Buffer:
    """A view by image, channel, the window's row and column, and the output's row and column."""
    height, width = geometry.height, geometry.width
    planes = images.reshape(images.shape[0], geometry.channels, height.size, width.size)
    *outer, row, cell = planes.strides
    shape = *planes.shape[:2], height.window, width.window, height.out, width.out
    steps = row * height.dilation, cell * width.dilation, row * height.stride, cell * width.stride
    return planes._replace(shape=shape, strides=(*outer, *steps))


def _repeated(cells: Buffer, shape: tuple[int, ...]) -> Buffer:
    steps = (step * (size > 1) for size, step in zip(cells.shape, cells.strides, strict=True))
    return cells._replace(shape=shape, strides=tuple(steps))


def _mixed(schedule: Schedule, weights: Buffer, planes: Buffer, bias: Buffer | None) -> Buffer:
    """The weights times each image, whose last two dims are pixels. By image, plane and pixel."""
    (outputs, terms), count, itemsize = weights.shape, planes.shape[0], planes.itemsize
    unit, pixels = units.required(), math.prod(planes.shape[-2:])
    width = tile_vectors(unit, itemsize, pixels) * unit.vector_bytes // itemsize
    if round_up(pixels, width) > _MOST_WASTE * pixels:
        dims = range(len(planes.shape))
        rows = schedule.contiguous(planes.permuted(0, *dims[-2:], *dims[1:-2]))
        found = product(schedule, rows.reshape(count * pixels, terms), weights.T, Finish(bias))
        return found.reshape(count, pixels, outputs).permuted(0, 2, 1)
    left = Factor(schedule.contiguous(weights), "rows", terms * itemsize)
    right = Factor(
        schedule.contiguous(planes), "rows", pixels * itemsize, terms * pixels * itemsize
    )
    result = schedule.empty((count, outputs, pixels), planes.dtype)
    shape, finish = Shape(outputs, pixels, terms, batch=count), Finish(bias, is_bias_by_row=True)
    blocking.multiply(schedule, left, right, shape, finish, result)
    return result
