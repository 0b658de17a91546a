"""Which calls are computed region by region."""

import numpy as np

from daphne_kernels.registry import Array, Cannot
from daphne_kernels.simd import samples
from daphne_kernels.simd.conv.calls import NOT_FINITE, Convolution
from daphne_kernels.simd.conv.regions.spans import spans

_LARGEST_WINDOW, _LARGEST_SIDE = 5, 1024  # which bound the regions, and the time to find them
_MOST_CHANNELS = 1 << 12
_FEWEST_PLANES = 32
_PIXELS_PER_PACKING = 24  # a tap's weights are laid out in the time of so many outputs
_MOST_PRODUCTS = 0.5  # of all; with more, Winograd's method saves as much


class Regions(Convolution):
    fewest_products = 1 << 26  # with fewer, the launches and copies would not pay

    def refusal(self) -> Cannot | None:
        geometry = self.geometry
        if geometry.groups > 1 or geometry.channels > _MOST_CHANNELS:
            return Cannot(f"it takes one group of up to {_MOST_CHANNELS} channels")
        for axis in (geometry.height, geometry.width):
            if axis.window > _LARGEST_WINDOW or axis.out > _LARGEST_SIDE:
                limit = f"windows up to {_LARGEST_WINDOW} and results up to {_LARGEST_SIDE}"
                return Cannot(f"it takes {limit}")
            if not all(span.taps for span in spans(axis)):
                return Cannot("a window lies wholly in the padding")
        return super().refusal()

    def slower(self) -> str | None:
        geometry, images = self.geometry, len(self.images)
        if min(geometry.channels, geometry.filters) < _FEWEST_PLANES:
            return "there are too few channels or filters"
        inside, packed, every = images, _PIXELS_PER_PACKING, images
        for axis in (geometry.height, geometry.width):
            inside *= sum(len(span.outputs) * len(span.taps) for span in spans(axis))
            packed *= sum(len(span.taps) for span in spans(axis))
            every *= axis.out * axis.window
        return None if inside + packed < _MOST_PRODUCTS * every else "too few taps are padding"

    def run(self) -> Array | Cannot:
        from daphne_kernels.simd.conv.regions.scheduler import convolve  # few layers need it

        result = self.prepare()
        if not len(result):
            return result
        if not samples.all_finite(self.filters):  # its product with the padding is NaN
            return NOT_FINITE
        del result  # the schedule takes that memory
        arrays = self.images, self.filters, self.bias
        operands = *(np.require(each, requirements="A") for each in arrays), self.geometry
        answer = convolve(*operands)
        found: Array | Cannot = answer(*operands) if callable(answer) else Cannot(answer.reason)
        return found
