"""Convolution and its gradients as cuBLAS products, a bounded run of output pixels at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.cuda import launch
from daphne_kernels.cuda.launch import DeviceArray, Launcher, Struct
from daphne_kernels.cuda.naive import Naive
from daphne_kernels.rounding import ceil_div


class _Run(NamedTuple):
    """Some of the batch's output pixels. Every kernel in im2col.cu ends with these arguments."""

    first: int
    pixels: int
    convolution: Struct


class Im2col(Naive):
    def forward(self, images: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        gpu, geometry = self.gpu, self.geometry
        weights = filters.reshape(geometry.groups, -1, geometry.filter_cells)
        result = gpu.cupy.empty((len(images), geometry.output_cells), images.dtype)
        for run in self._runs(images):
            rows = _product(gpu, weights, self._unrolled(images, run))
            gpu.threads("rows_to_outputs", rows.dtype, rows.size, result, rows, bias, *run)
            del rows  # so that the next run can have its memory
        return result

    def backward_data(self, gradient: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        gpu, geometry = self.gpu, self.geometry
        by_group = filters.reshape(geometry.groups, -1, geometry.filter_cells)
        weights = gpu.cupy.ascontiguousarray(by_group.swapaxes(1, 2))
        result = gpu.cupy.empty((len(gradient), geometry.input_cells), gradient.dtype)
        area = geometry.height.out * geometry.width.out
        for run in self._runs(gradient):
            columns = _product(gpu, weights, self._rows(gradient, run))
            images = ceil_div(run.first + run.pixels, area) - run.first // area
            cells = images * geometry.input_cells
            gpu.threads("fold", result.dtype, cells, result, columns, bias, *run)
            del columns
        return result

    def backward_filter(self, images: DeviceArray, gradient: DeviceArray) -> DeviceArray:
        shape = self.geometry.filters, self.geometry.filter_cells
        result = self.gpu.cupy.zeros(shape, images.dtype)
        for run in self._runs(images):
            columns = self._unrolled(images, run).swapaxes(1, 2)
            result += _product(self.gpu, self._rows(gradient, run), columns).reshape(shape)
            del columns
        return result

    def _runs(self, batch: DeviceArray) -> Iterator[_Run]:
        geometry = self.geometry
        pixels = len(batch) * geometry.height.out * geometry.width.out
        # Twice each matrix, because CuPy's matmul copies an operand that is sliced or transposed.
        cells = 2 * (geometry.groups * geometry.filter_cells + geometry.filters)
        most = max(1, launch.WORKSPACE_BYTES // (cells * batch.dtype.itemsize))
        return (_Run(at, min(most, pixels - at), self.sizes) for at in range(0, pixels, most))

    def _unrolled(self, images: DeviceArray, run: _Run) -> DeviceArray:
        gpu, geometry = self.gpu, self.geometry
        columns = gpu.cupy.empty((geometry.groups, geometry.filter_cells, run.pixels), images.dtype)
        gpu.threads("unroll", images.dtype, geometry.channels * run.pixels, columns, images, *run)
        return columns

    def _rows(self, outputs: DeviceArray, run: _Run) -> DeviceArray:
        shape = self.geometry.groups, self.geometry.filters // self.geometry.groups, run.pixels
        return self.gpu.filled("outputs_to_rows", outputs.dtype, shape, outputs, *run)


def _product(gpu: Launcher, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """A product for each group."""
    most = launch.LONGEST_SUM
    sums = gpu.cupy.matmul(left[:, :, :most], right[:, :most])
    if right.shape[1] > 32 * most:  # the pieces are a long sum themselves
        sums = sums.astype(np.float64)
    for first in range(most, right.shape[1], most):
        sums += gpu.cupy.matmul(left[:, :, first : first + most], right[:, first : first + most])
    return gpu.cupy.ascontiguousarray(sums.astype(left.dtype, copy=False))
