"""Convolution and its gradients as implicit matrix products, which unroll nothing into memory."""

from typing import Any

import numpy as np

from daphne_kernels.cuda import direct_plan, launch
from daphne_kernels.cuda.launch import DeviceArray, Launcher
from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Answer, Cannot, Run


def answer(run: Run, backward_data: bool, *operands: Any) -> Answer:
    reason = direct_plan.obstacle(operands[-1], backward_data)
    return Cannot(reason) if reason else run


def forward(
    gpu: Launcher,
    images: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    count, dtype = images.shape[0], images.dtype
    if not count:
        return gpu.cupy.empty((0, geometry.output_cells), dtype)
    plan = gpu.planned(direct_plan.forward, geometry, count, dtype.itemsize)
    return _run(gpu, plan, dtype, *gpu.dense(images, filters, bias))


def backward_data(
    gpu: Launcher,
    gradient: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    geometry: ConvGeometry,
) -> DeviceArray:
    count, dtype = gradient.shape[0], gradient.dtype
    if not count:
        return gpu.cupy.empty((0, geometry.input_cells), dtype)
    gradient, filters, bias = gpu.dense(gradient, filters, bias)
    plan = gpu.planned(direct_plan.backward_data, geometry, count, dtype.itemsize)
    taps = plan.order.size
    arguments = filters, plan.order, taps, plan.convolution
    weights = gpu.filled("reorder_weights", dtype, (geometry.channels, taps), *arguments)
    result = _run(gpu, plan, dtype, gradient, weights, bias)
    # An infinite weight times a zero beyond the border is no NaN here, so NaNs are computed anew.
    mending = result, gradient, filters, bias, plan.convolution, 1
    gpu.threads("naive_backward_data", dtype, result.size, *mending)
    return result


def backward_filter(
    gpu: Launcher, images: DeviceArray, gradient: DeviceArray, geometry: ConvGeometry
) -> DeviceArray:
    count, dtype = images.shape[0], images.dtype
    if not count:
        return gpu.cupy.zeros((geometry.filters, geometry.filter_cells), dtype)
    plan = gpu.planned(direct_plan.backward_filter, geometry, count, dtype.itemsize)
    return _run(gpu, plan, dtype, *gpu.dense(images, gradient))


def _run(
    gpu: Launcher, plan: direct_plan.ProductPlan, dtype: np.dtype[Any], *operands: DeviceArray
) -> DeviceArray:
    threads, sizes = (plan.tile.threads, plan.tile) if plan.tile else (launch.BLOCK, ())

    def compute(target: DeviceArray, first_split: int, splits: int) -> None:
        for blocks, gather in plan.launches:
            arguments = target, first_split, gather, plan.table, *operands
            gpu.blocks(
                plan.kernel, dtype, blocks * splits, *arguments, threads=threads, sizes=sizes
            )

    result = gpu.cupy.empty(plan.shape, dtype)
    if plan.splits == 1:
        compute(result, 0, 1)
        return result
    # Each split has its own copy of the result, so no atomics decide the order of a sum.
    at_once = max(1, min(plan.splits, launch.WORKSPACE_BYTES // result.nbytes))
    partial = gpu.cupy.empty((at_once, result.size), dtype)
    for first in range(0, plan.splits, at_once):
        splits = min(at_once, plan.splits - first)
        compute(partial, first, splits)
        gpu.threads("add_splits", dtype, result.size, result, partial, splits, first)
    return result
