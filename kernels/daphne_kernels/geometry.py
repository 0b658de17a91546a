"""The sizes of regions, convolutions and poolings, validated once so that kernels trust them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array

Selection: TypeAlias = slice | Array  # of rows or of columns


def extent(selection: Selection) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else len(selection)


@dataclass(frozen=True)
class Axis:
    """How a window slides along the height or the width of an image."""

    name: str
    size: int
    window: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    # These follow from the others. Every kernel reads them, so they are computed once.
    padded: int = field(init=False, repr=False, compare=False)
    reach: int = field(init=False, repr=False, compare=False)  # from end to end of the window
    out: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for what, value, least in (
            ("image", self.size, 1),
            ("window", self.window, 1),
            ("stride", self.stride, 1),
            ("padding", self.padding, 0),
            ("dilation", self.dilation, 1),
        ):
            if value < least:
                raise KernelError(
                    "bad-argument", f"the {what} {self.name} must be at least {least}, not {value}"
                )
        padded, reach = self.size + 2 * self.padding, (self.window - 1) * self.dilation + 1
        object.__setattr__(self, "padded", padded)
        object.__setattr__(self, "reach", reach)
        object.__setattr__(self, "out", (padded - reach) // self.stride + 1)
        if self.padded >= 2**63:
            raise KernelError("too-large", f"the padded {self.name} {self.padded} overflows")
        if self.reach > self.padded:
            raise KernelError(
                "shape-mismatch",
                f"a window of {self.name} {self.reach} does not fit a padded image of {self.name} "
                f"{self.padded} ({self.size} + 2*{self.padding})",
            )

    @classmethod
    def giving(
        cls, name: str, out: int, window: int, stride: int, padding: int, dilation: int
    ) -> "Axis":
        """The shortest axis that has `out` outputs: that of a deconvolution's result."""
        unpadded = (out - 1) * stride + (window - 1) * dilation + 1
        if min(out, window, stride, dilation) < 1:
            return cls(name, out, window, stride, padding, dilation)  # which names the culprit
        if unpadded <= 2 * padding:
            message = f"a padding of {padding} leaves nothing of a result of {name} {unpadded}"
            raise KernelError("shape-mismatch", message)
        return cls(name, unpadded - 2 * padding, window, stride, padding, dilation)

    @property
    def is_pointwise(self) -> bool:
        return (self.window, self.stride, self.padding) == (1, 1, 0)

    @property
    def is_global(self) -> bool:
        """Whether there is one window, with every cell and no padding."""
        return self.window == self.size == self.padded

    def overlap(self, tap: int) -> tuple[slice, slice]:
        """The outputs for which this tap of the window is off the padding, and the cells read."""
        offset = tap * self.dilation - self.padding
        first = max(0, -(offset // self.stride))
        count = min(self.out, (self.size - 1 - offset) // self.stride + 1) - first
        if count <= 0:
            return slice(0, 0), slice(0, 0)
        start = first * self.stride + offset
        stop = start + (count - 1) * self.stride + 1
        return slice(first, first + count), slice(start, stop, self.stride)

    def overlaps(self) -> list[tuple[slice, slice]]:
        """The `overlap` of each tap that meets the image, in order, however large the window."""
        taps: Iterable[int] = range(self.window)
        if self.window > self.size * self.out:
            firsts = (self.padding - output * self.stride for output in range(self.out))
            offsets = {first + cell for first in firsts for cell in range(self.size)}
            taps = sorted({at // self.dilation for at in offsets if 0 <= at < self.reach})
        return [pair for pair in map(self.overlap, taps) if pair[0].stop]


@dataclass(frozen=True)
class ConvGeometry:
    """One image's convolution. The batch size is the operands' own business."""

    channels: int
    filters: int
    height: Axis
    width: Axis
    groups: int = 1
    # Of one image, one filter and one image's result. They too are computed once.
    input_cells: int = field(init=False, repr=False, compare=False)
    filter_cells: int = field(init=False, repr=False, compare=False)
    output_cells: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.groups < 1:
            raise KernelError("bad-argument", f"groups must be at least 1, not {self.groups}")
        for what, count in (("channel", self.channels), ("filter", self.filters)):
            if count < 1:
                raise KernelError("bad-argument", f"a convolution needs at least one {what}")
            if count % self.groups:
                raise KernelError(
                    "shape-mismatch", f"{count} {what}s do not divide into {self.groups} groups"
                )
        height, width, per_group = self.height, self.width, self.channels // self.groups
        object.__setattr__(self, "input_cells", self.channels * height.size * width.size)
        object.__setattr__(self, "filter_cells", per_group * height.window * width.window)
        object.__setattr__(self, "output_cells", self.filters * height.out * width.out)

    def __hash__(self) -> int:
        """Every call looks its kernel up by this, and these three tell most layers apart."""
        return hash((self.input_cells, self.filter_cells, self.output_cells))
