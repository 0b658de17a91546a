"""Winograd's convolution and data gradient: fewer products, by transforming tiles and filters."""

import math

import numpy as np

from daphne_kernels.registry import Array, Assisted, Cannot
from daphne_kernels.simd import samples
from daphne_kernels.simd.conv import calls
from daphne_kernels.simd.conv.direct.kernel import Direct, planned_batch
from daphne_kernels.simd.conv.launch import convolve, kernel_for, task_count
from daphne_kernels.simd.conv.winograd import search
from daphne_kernels.simd.conv.winograd.plan import Report, WinogradPlan
from daphne_kernels.simd.runtime.generated import GeneratedKernel

_LARGEST_WINDOW = 16
_LARGEST_STRIDE = 4
_LARGEST_DILATION = 32


class Winograd(calls.Convolution):
    fewest_products = calls.FEWEST_PRODUCTS
    chosen: GeneratedKernel[WinogradPlan] | None = None  # by `slower`, if it was asked

    def refusal(self) -> Cannot | None:
        for axis in (self.geometry.height, self.geometry.width):
            if axis.dilation > (_LARGEST_DILATION if axis.stride == 1 else 1):
                limit = f"dilations up to {_LARGEST_DILATION}, and none along with a stride"
                return Cannot(f"it takes {limit}")
            if axis.window > _LARGEST_WINDOW or axis.stride > _LARGEST_STRIDE:
                limit = f"windows up to {_LARGEST_WINDOW} and strides up to {_LARGEST_STRIDE}"
                return Cannot(f"it takes {limit}")
        return super().refusal()

    def slower(self) -> str | None:
        if self.geometry.height.window == self.geometry.width.window == 1:
            return "a 1x1 filter has no products to save"
        batch = calls.usual_batch(len(self.images))
        self.chosen = kernel_for(
            search.beat_direct, self, batch, planned_batch(self.geometry, batch)
        )
        return None if self.chosen else "`direct` is faster"

    def cost(self) -> float:
        """Of the batch, in vector multiply-adds; infinite if the kernel cannot take it."""
        kernel = None if self.refusal() else self._kernel()
        return math.inf if kernel is None else kernel.plan.cost(len(self.images))

    def run(self) -> Array | Assisted | Cannot:
        """Whatever the transforms would round too much goes to `direct`."""
        if (kernel := self._kernel()) is None:
            return Cannot(
                "there are too many channels, for this dilation, to fit its working space"
            )
        result = self.prepare()
        images, weights, bias = self.images, self.filters, self.bias
        if not len(images):
            return result
        if samples.may_be_whole(weights, images):
            return calls.WHOLE_NUMBERS
        patches = task_count(kernel, len(images)) // kernel.task.grain
        report = np.zeros(Report.FAILED_PATCHES + patches, np.int64)
        report[Report.WATCHES_SIGN] = samples.may_be_non_negative(weights, images)
        convolve(kernel, images, weights, bias, report, result)
        failed = report[Report.FAILED_PATCHES :]
        if failed.all():
            return calls.TOO_INACCURATE
        if is_assisted := failed.any():
            if self.backward and not samples.all_finite(weights):
                return calls.NOT_FINITE
            self.by(Direct).recompute(result, kernel.plan, failed > 0)
        if report[Report.NEGATIVE_RESULTS] and samples.are_non_negative(weights, images):
            # The true sums are not negative, so this only takes away from their errors.
            planes = result.reshape(len(images), bias.size, -1)
            np.maximum(planes, bias.reshape(-1, 1), out=planes)
        return Assisted(result, "direct") if is_assisted else result

    def _kernel(self) -> GeneratedKernel[WinogradPlan] | None:
        return self.chosen or kernel_for(search.choose, self, calls.usual_batch(len(self.images)))
