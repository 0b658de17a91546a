"""The convolution and data gradient that skip the zeros in their input, such as ReLU leaves."""

from daphne_kernels.registry import Array, Cannot
from daphne_kernels.simd import samples
from daphne_kernels.simd.conv.calls import LEAST_GAIN, NOT_FINITE, Convolution
from daphne_kernels.simd.conv.launch import convolve, kernel_for
from daphne_kernels.simd.conv.skip_zeros.plan import SkipZerosPlan, choose
from daphne_kernels.simd.conv.winograd.kernel import Winograd

_FEWEST_PLANES = 32  # of a group, in and out: fewer make short lists or few vectors
_DENSEST_SKIPPED = 0.4  # with fewer zeros, listing the other cells never pays


class SkipZeros(Convolution):
    fewest_products = 1 << 26  # with fewer, sampling and repacking the filters would not pay

    def slower(self) -> str | None:
        geometry = self.geometry
        if min(geometry.channels, geometry.filters) // geometry.groups < _FEWEST_PLANES:
            return "there are too few channels or filters"
        density = samples.density(self.images)
        kernel = kernel_for(choose, self) if density <= _DENSEST_SKIPPED else None
        return None if kernel and self._wins(kernel.plan, density) else "there are too few zeros"

    def _wins(self, plan: SkipZerosPlan, density: float) -> bool:
        """Over `direct`, whose time is close to that of its products and traffic, and Winograd."""
        geometry, images = self.geometry, len(self.images)
        cost = plan.cost(images, density) * LEAST_GAIN
        products = geometry.output_cells * geometry.filter_cells
        moved = geometry.input_cells + geometry.output_cells
        if cost > images * (1.1 * products + 4 * moved) / plan.lanes:
            return False
        return plan.problem.taps == 1 or cost < self.by(Winograd).cost()

    def run(self) -> Array | Cannot:
        if (kernel := kernel_for(choose, self)) is None:
            return Cannot("the channels, or the cells under one window, are too many for its lists")
        result = self.prepare()
        if not samples.all_finite(self.filters):  # in the input they are listed like any other cell
            return NOT_FINITE
        if len(result):
            weights, biases = kernel.plan.packed(self.filters, self.bias)
            convolve(kernel, self.images, weights, biases, kernel.task.tables[0], result)
        return result
