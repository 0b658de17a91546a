"""Convolution and its gradients as implicit matrix products, which unroll nothing into memory."""

from collections.abc import Callable
from typing import Any

from daphne_kernels.cuda import direct_plan, launch
from daphne_kernels.cuda.direct_plan import ProductPlan
from daphne_kernels.cuda.launch import DeviceArray
from daphne_kernels.cuda.naive import Naive


class Direct(Naive):
    """For a batch that is not empty."""

    def forward(self, images: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        return self._run(self._plan(direct_plan.forward, images), images, filters, bias)

    def backward_data(self, gradient: DeviceArray, filters: DeviceArray, bias: Any) -> DeviceArray:
        gpu, dtype, plan = self.gpu, gradient.dtype, self._plan(direct_plan.backward_data, gradient)
        shape = self.geometry.channels, plan.order.size
        arguments = filters, plan.order, plan.order.size, self.sizes
        weights = gpu.filled("reorder_weights", dtype, shape, *arguments)
        result = self._run(plan, gradient, weights, bias)
        # An infinite weight times a zero beyond the border is no NaN, so NaNs are computed anew.
        mending = result, gradient, filters, bias, self.sizes, 1
        gpu.threads("naive_backward_data", dtype, result.size, *mending)
        return result

    def backward_filter(self, images: DeviceArray, gradient: DeviceArray) -> DeviceArray:
        return self._run(self._plan(direct_plan.backward_filter, images), images, gradient)

    def _plan(self, make: Callable[..., ProductPlan], batch: DeviceArray) -> ProductPlan:
        return self.gpu.planned(make, self.geometry, len(batch), batch.dtype.itemsize)

    def _run(self, plan: ProductPlan, *operands: DeviceArray) -> DeviceArray:
        gpu, dtype = self.gpu, operands[0].dtype
        options: Any = {"threads": plan.tile.threads, "sizes": plan.tile} if plan.tile else {}

        def compute(target: DeviceArray, first_split: int, splits: int) -> None:
            for blocks, gather in plan.launches:
                arguments = target, first_split, gather, plan.table, *operands
                gpu.blocks(plan.kernel, dtype, blocks * splits, *arguments, **options)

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
