"""Convolution and its gradients as cuBLAS products, a bounded run of output pixels at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daphne_kernels.cuda import launch
from daphne_kernels.cuda.launch import DeviceArray, Launcher, Struct
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.rounding import ceil_div


class _Run(NamedTuple):
    """Some of the batch's output pixels. Every kernel in im2col.cu ends with these arguments."""

    first: int
    pixels: int
    convolution: Struct


def forward(
    gpu: Launcher,
    images: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    images, filters, bias = gpu.dense(images, filters, bias)
    weights = filters.reshape(geometry.groups, -1, geometry.filter_cells)
    result = gpu.cupy.empty((images.shape[0], geometry.output_cells), images.dtype)
    for run in _runs(images, geometry):
        rows = _product(gpu, weights, _unrolled(gpu, images, geometry, run))
        gpu.threads("rows_to_outputs", rows.dtype, rows.size, result, rows, bias, *run)
        del rows  # so that the next run can have its memory
    return result


def backward_data(
    gpu: Launcher,
    gradient: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    gradient, filters, bias = gpu.dense(gradient, filters, bias)
    (weights,) = gpu.dense(
        filters.reshape(geometry.groups, -1, geometry.filter_cells).swapaxes(1, 2)
    )
    result = gpu.cupy.empty((gradient.shape[0], geometry.input_cells), gradient.dtype)
    area = geometry.height.out * geometry.width.out
    for run in _runs(gradient, geometry):
        columns = _product(gpu, weights, _rows(gpu, gradient, geometry, run))
        images = ceil_div(run.first + run.pixels, area) - run.first // area
        gpu.threads(
            "fold", result.dtype, images * geometry.input_cells, result, columns, bias, *run
        )
        del columns
    return result


def backward_filter(
    gpu: Launcher, images: DeviceArray, gradient: DeviceArray, geometry: ConvGeometry
) -> DeviceArray:
    images, gradient = gpu.dense(images, gradient)
    result = gpu.cupy.zeros((geometry.filters, geometry.filter_cells), images.dtype)
    for run in _runs(images, geometry):
        columns = _unrolled(gpu, images, geometry, run).swapaxes(1, 2)
        result += _product(gpu, _rows(gpu, gradient, geometry, run), columns).reshape(result.shape)
        del columns
    return result


def _runs(batch: DeviceArray, geometry: ConvGeometry) -> Iterator[_Run]:
    pixels = batch.shape[0] * geometry.height.out * geometry.width.out
    # Twice each matrix, because CuPy's matmul copies an operand that is sliced or transposed.
    cells = 2 * (geometry.groups * geometry.filter_cells + geometry.filters)
    most = max(1, launch.WORKSPACE_BYTES // (cells * batch.dtype.itemsize))
    convolution = launch.convolution_struct(geometry)
    return (_Run(first, min(most, pixels - first), convolution) for first in range(0, pixels, most))


def _unrolled(gpu: Launcher, images: DeviceArray, geometry: ConvGeometry, run: _Run) -> DeviceArray:
    columns = gpu.cupy.empty((geometry.groups, geometry.filter_cells, run.pixels), images.dtype)
    gpu.threads("unroll", images.dtype, geometry.channels * run.pixels, columns, images, *run)
    return columns


def _rows(gpu: Launcher, outputs: DeviceArray, geometry: ConvGeometry, run: _Run) -> DeviceArray:
    shape = geometry.groups, geometry.filters // geometry.groups, run.pixels
    return gpu.filled("outputs_to_rows", outputs.dtype, shape, outputs, *run)


def _product(gpu: Launcher, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """A product for each group."""
    most = launch.LONGEST_SUM
    sums = gpu.cupy.matmul(left[:, :, :most], right[:, :most])
    if right.shape[1] > 32 * most:  # the pieces are a long sum themselves
        sums = sums.astype(np.float64)
    for first in range(most, right.shape[1], most):
        sums += gpu.cupy.matmul(left[:, :, first : first + most], right[:, first : first + most])
    return gpu.cupy.ascontiguousarray(sums.astype(left.dtype, copy=False))
