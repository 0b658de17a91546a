"""The convolution and both gradients where each plane has one filter of its own."""

import functools
from typing import Any

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Array, Cannot
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.calls import NOT_FINITE, Call, Convolution, FilterGradient
from daphne_kernels.simd.conv.depthwise.plan import Arguments, Role, choose
from daphne_kernels.simd.runtime import generated, tasks
from daphne_kernels.system import buffers

# These bound the size of the code, and the scratch memory.
_LARGEST_REACH, _LARGEST_STRIDE, _WIDEST = 32, 4, 512
_LEAST_FILLED = 0.8  # of the lanes
_TAPS_PER_REPEAT = 32  # that make up for transposing the input once more
_FILTER_TASKS = 64
_NOT_DEPTHWISE = Cannot("it takes one channel and one filter in each group")


class _Depthwise(Call):
    def refusal(self) -> Cannot | None:
        geometry = self.geometry
        if not geometry.channels == geometry.filters == geometry.groups:
            return _NOT_DEPTHWISE
        for axis in (geometry.height, geometry.width):
            if axis.reach > _LARGEST_REACH or axis.stride > _LARGEST_STRIDE:
                limit = f"windows up to {_LARGEST_REACH} and strides up to {_LARGEST_STRIDE}"
                return Cannot(f"it takes {limit}")
            # So every window meets the image, and an infinite gradient cannot go unnoticed.
            if axis.padding >= axis.reach or (axis.padding and axis.dilation > axis.size):
                return Cannot("a window may lie wholly in the padding")
        if geometry.width.size > _WIDEST:
            return Cannot(f"it takes images up to {_WIDEST} cells wide")
        return super().refusal()

    def slower(self) -> str | None:
        return _slower(self.geometry, units.host(), self.images.itemsize)

    def kernel(self, role: Role, contiguous: bool) -> Any:
        itemsize = self.images.itemsize
        return generated.planned(choose, self.geometry, role, units.host(), itemsize, contiguous)

    def arguments(self, target: Array, weights: Array, bias: Array | int, slices: int = 0) -> Any:
        arrays = self.images, *self.images.strides, target, *target.strides
        return Arguments._make((*arrays, weights, bias, len(target), slices))


@functools.lru_cache(maxsize=generated.LOADED_KERNELS)
def _slower(geometry: ConvGeometry, unit: units.VectorUnit, itemsize: int) -> str | None:
    """Why `direct` would be faster, or None."""
    plan = choose(geometry, "forward", unit, itemsize, contiguous=True)
    if geometry.groups < _LEAST_FILLED * plan.blocks * plan.lanes:
        return "there are too few planes to fill its vectors"
    if plan.bands * plan.source_rows / geometry.height.size > 2 + plan.taps / _TAPS_PER_REPEAT:
        return "a tall window on a wide image would have each row transposed often"
    return None


class Depthwise(_Depthwise, Convolution):
    def run(self) -> Array | Cannot:
        result, contiguous = self.prepare(), self.images.strides[1] == self.images.itemsize
        # The code leaves out the padding, whose product with such a weight is NaN.
        if not (self.backward or np.isfinite(self.filters).all()):
            return NOT_FINITE
        kernel = self.kernel("data gradient" if self.backward else "forward", contiguous)
        count = len(result) * kernel.task.per_image
        kernel.launch(self.arguments(result, self.filters, self.bias), count)
        return result


class DepthwiseFilter(_Depthwise, FilterGradient):
    def run(self) -> Array | Cannot:
        kernel = self.kernel("filter gradient", contiguous=self.prepare())
        bands, blocks = len(self.images) * kernel.plan.bands, kernel.plan.blocks
        work = bands * blocks * kernel.task.work
        count = max(_FILTER_TASKS, int(work / tasks.WORK_PER_CALL))  # Ctrl-C waits for a task
        slices = max(1, min(bands, count // blocks))
        sums = buffers.empty((slices, self.geometry.filters, kernel.plan.taps), self.images.dtype)
        kernel.launch(self.arguments(self.gradient, sums, 0, slices), slices * blocks, work)
        with np.errstate(all="ignore"):
            result: Array = np.add.reduce(sums)
        # Its products with the padding were left out.
        return result if np.isfinite(result).all() else NOT_FINITE
