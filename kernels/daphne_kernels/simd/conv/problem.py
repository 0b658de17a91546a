"""A convolution and its data gradient as one kind of problem: windows that slide over an input."""

import functools
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div


@functools.lru_cache(maxsize=512)
def flattened(geometry: ConvGeometry) -> ConvGeometry:
    """To a pointwise layer, an image is one long row."""
    height, width = geometry.height, geometry.width
    if not (height.is_pointwise and width.is_pointwise):
        return geometry
    row = Axis("width", height.size * width.size, 1)
    return replace(geometry, height=Axis("height", 1, 1), width=row)


class SlidingAxis(NamedTuple):
    """How a window slides along one axis. Each of its `out` positions gives `out_stride` results.

    That is one result, except in the data gradient of a strided layer. There each tap feeds only
    the results of one stride phase, so that no product is spent on the gaps.
    """

    size: int
    out: int
    window: int
    stride: int
    padding: int  # before the first cell; may be negative
    dilation: int
    axis: Axis
    backward: bool

    @classmethod
    def along(cls, axis: Axis, backward: bool) -> "SlidingAxis":
        stride = axis.stride
        if not backward:
            slide = axis.window, stride, axis.padding, axis.dilation
            return cls(axis.size, axis.out, *slide, axis, backward)
        padding = (axis.reach - 1 - axis.padding) // stride
        dilation = 1 if axis.dilation % stride else axis.dilation // stride
        window = (padding - -axis.padding // stride) // dilation + 1
        return cls(
            axis.out, ceil_div(axis.size, stride), window, 1, padding, dilation, axis, backward
        )

    @property
    def out_stride(self) -> int:
        return self.axis.stride if self.backward else 1

    @property
    def results(self) -> int:
        return self.axis.size if self.backward else self.out

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def taps(self) -> tuple[Array, Array]:
        """For each tap of the filter: its place in the window, and the stride phase it feeds."""
        taps = np.arange(self.axis.window, dtype=np.int64)
        if not self.backward:
            return taps, np.zeros_like(taps)
        behind, phase = np.divmod(taps * self.axis.dilation - self.axis.padding, self.out_stride)
        return (self.padding - behind) // self.dilation, phase

    def windows(self, positions: int) -> list[list[int]]:
        """For each result of so many positions, the cells that it reads, a dilation apart."""
        places, phases = self.taps()
        return [
            (position * self.stride + places[phases == phase]).tolist()
            for position in range(positions)
            for phase in range(self.out_stride)
        ]

    def fewest_taps(self, padded: bool) -> list[list[int]]:
        """Sets of taps, such that every result that reads the image does so with all of one set.

        Unless `padded`, results whose windows reach into the padding are left out.
        """
        if not padded:
            phases = self.taps()[1]
            return [
                np.flatnonzero(phases == phase).tolist() for phase in sorted(set(phases.tolist()))
            ]
        found = self._taps_on_image() - {frozenset()}
        return sorted(sorted(taps) for taps in found if not any(other < taps for other in found))

    @property
    def has_blank_windows(self) -> bool:
        """Whether the window of some result lies wholly in the padding."""
        return frozenset() in self._taps_on_image()

    def _taps_on_image(self) -> set[frozenset[int]]:
        """For every result that has taps, those that are off the padding."""
        places, phases = self.taps()
        offsets = places * self.dilation - self.padding
        # They change only where a tap enters or leaves the image.
        edges = {-((at - end) // self.stride) for at in offsets.tolist() for end in (0, self.size)}
        found = set()
        for position, phase in product({0, *edges}, set(phases.tolist())):
            if 0 <= position * self.out_stride + phase < self.results:
                cells = position * self.stride + offsets
                taps = np.flatnonzero((phases == phase) & (cells >= 0) & (cells < self.size))
                found.add(frozenset(taps.tolist()))
        return found


class Problem(NamedTuple):
    """In each group, `channels` planes go in and `filters` planes come out."""

    groups: int
    channels: int
    filters: int
    height: SlidingAxis
    width: SlidingAxis

    @staticmethod
    def of(geometry: ConvGeometry, backward: bool) -> "Problem":
        geometry = flattened(geometry)
        height, width, groups = geometry.height, geometry.width, geometry.groups
        channels, filters = geometry.channels // groups, geometry.filters // groups
        if backward:
            channels, filters = filters, channels
        axes = SlidingAxis.along(height, backward), SlidingAxis.along(width, backward)
        return Problem(groups, channels, filters, *axes)

    @property
    def backward(self) -> bool:
        return self.height.backward

    @property
    def pointwise(self) -> bool:
        return self.height.axis.is_pointwise and self.width.axis.is_pointwise

    @property
    def taps(self) -> int:
        return self.height.axis.window * self.width.axis.window

    @property
    def terms(self) -> int:
        """Products for one filter at one position of the window."""
        return self.channels * self.taps

    @property
    def out_phases(self) -> int:
        return self.height.out_stride * self.width.out_stride

    @property
    def filter_step(self) -> int:
        """Cells between the weights of two neighbouring filters."""
        return self.taps if self.backward else self.terms

    @property
    def channel_step(self) -> int:
        return self.filters * self.taps if self.backward else self.taps

    @property
    def input_plane(self) -> int:
        return self.height.size * self.width.size

    @property
    def result_plane(self) -> int:
        return self.height.results * self.width.results

    @property
    def result_cells(self) -> int:
        return self.groups * self.filters * self.result_plane
