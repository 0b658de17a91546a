"""The direct convolution and data gradient: every product, by code generated for the geometry."""

from dataclasses import replace
from typing import Any

import numpy as np

from daphne_kernels.geometry import ConvGeometry
from daphne_kernels.registry import Array, Cannot
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.conv.blocking import PatchPlan
from daphne_kernels.simd.conv.calls import NOT_FINITE, Convolution
from daphne_kernels.simd.conv.direct.plan import choose
from daphne_kernels.simd.conv.launch import convolve, kernel_for
from daphne_kernels.system import threads

_SMALL_IMAGE_CELLS = 256
_EXACT_BATCHES = 8
_LARGEST_BATCH = 256
_LARGEST_STRIDE = 64
_LARGEST_GAP = 64
_PIXELS_PER_TRANSPOSE = 1024
_LARGEST_TRANSPOSE = 128 << 10  # in bytes; NumPy transposes on one thread


class Direct(Convolution):
    def refusal(self) -> Cannot | None:
        for axis in (self.geometry.height, self.geometry.width) if self.backward else ():
            if axis.stride > _LARGEST_STRIDE:
                return Cannot(f"a stride of {axis.stride} is more than {_LARGEST_STRIDE}")
            if (gap := axis.dilation) % axis.stride and gap > _LARGEST_GAP:
                return Cannot(f"a dilation of {gap} is large, and no multiple of the stride")
        return super().refusal()

    def run(self) -> Array | Cannot:
        geometry, height, width = self.geometry, self.geometry.height, self.geometry.width
        if self.backward and self._repays_transposing():
            transposed = replace(geometry, channels=geometry.filters, filters=geometry.channels)
            return Direct(False, self.images, self.filters.T, self.bias, transposed).run()
        result = self.prepare()
        if len(result):
            self._convolve(self._kernel(), result)
        if not self.backward:
            return result
        # The code multiplies the border as zeros, which a gradient must not do with a weight that
        # is not finite. Such a weight spoils every cell of its stride phase, so the first shows it.
        firsts = result[:1].reshape(-1, height.size, width.size)[:, : height.stride, : width.stride]
        is_right = np.isfinite(firsts).all() or np.isfinite(self.filters).all()
        return result if is_right else NOT_FINITE

    def recompute(self, result: Array, other: PatchPlan, failed: Array) -> None:
        """Write again every patch of the result that overlaps a `failed` one of the `other` plan.

        The operands must be prepared, and the weights finite.
        """
        problem = other.problem
        kernel = kernel_for(choose, self, other.images_per_patch, other.rows.outputs)
        sizes = len(result), problem.groups, problem.height.out, problem.width.out
        theirs, ours = (
            (plan.images_per_patch, 1, plan.rows.outputs, plan.columns.outputs)
            for plan in (other, kernel.plan)
        )
        failed = failed.reshape(list(map(ceil_div, sizes, theirs)))
        for axis, (size, given, needed) in enumerate(zip(sizes, theirs, ours, strict=True)):
            by_cell = failed.take(np.arange(size) // given, axis)
            failed = np.logical_or.reduceat(by_cell, np.arange(0, size, needed), axis)
        edges = np.flatnonzero(np.diff(failed.ravel(), prepend=False, append=False))
        runs = [range(*run) for run in edges.reshape(-1, 2).tolist()]
        kernel.function()  # compiled once, here
        # A short run has too few tasks for the threads, so they share out the runs.
        threads.for_each(lambda run: self._convolve(kernel, result, run), runs, len(runs))

    def _repays_transposing(self) -> bool:
        """A 1x1 layer's gradient is a convolution, which reads transposed filters side by side."""
        height, width = self.geometry.height, self.geometry.width
        pointwise = height.is_pointwise and width.is_pointwise and self.geometry.groups == 1
        many_pixels = len(self.images) * height.size * width.size >= _PIXELS_PER_TRANSPOSE
        return pointwise and many_pixels and self.filters.nbytes <= _LARGEST_TRANSPOSE

    def _kernel(self) -> Any:
        return kernel_for(choose, self, planned_batch(self.geometry, len(self.images)))

    def _convolve(self, kernel: Any, result: Array, patches: range | None = None) -> None:
        (table,) = kernel.task.tables or [kernel.plan.table()]
        convolve(kernel, self.images, self.filters, self.bias, table, result, patches)


def planned_batch(geometry: ConvGeometry, images: int) -> int:
    """Only small images share patches, and batches of about one size share a plan."""
    if geometry.height.out * geometry.width.out > _SMALL_IMAGE_CELLS:
        return 1
    return images if images <= _EXACT_BATCHES else min(1 << images.bit_length() - 1, _LARGEST_BATCH)
