"""How the window of a short form slides. Kernels take two axes, each padded alike at both ends."""

from collections.abc import Sequence
from typing import NamedTuple

from daphne_kernels.geometry import Axis
from daphne_py.builtins.calling.kinds import Integers
from daphne_py.builtins.networks.images import axis_names, per_axis
from daphne_py.diagnostics import DaphneError

_SINGLE_ROW = Axis("height", 1, 1)


class Window(NamedTuple):
    """Along one axis."""

    name: str
    size: int
    taps: int
    stride: int
    before: int
    after: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, ceil_mode: bool = False) -> int:
        """With `ceil_mode`, the last window may overhang, unless it starts after the image."""
        padded = self.before + self.size + self.after
        out = (padded - self.reach + ceil_mode * (self.stride - 1)) // self.stride + 1
        if ceil_mode and (out - 1) * self.stride >= self.before + self.size:
            out -= 1
        if out < 1:
            raise DaphneError(
                "shape-mismatch",
                f"a window of {self.name} {self.reach} does not fit a padded image of {self.name} "
                f"{padded} ({self.before} + {self.size} + {self.after})",
            )
        return out

    def padding_read(self, out: int) -> int:
        """How far the last of so many windows reaches past the image."""
        return (out - 1) * self.stride + self.reach - self.before - self.size

    def axis(self, size: int, padding: int) -> Axis:
        return Axis(self.name, size, self.taps, self.stride, padding, self.dilation)


def windows_of(
    sizes: Sequence[int], taps: Sequence[int], stride: Integers, pad: Integers, dilation: Integers
) -> list[Window]:
    axes = len(sizes)
    if len(pad) not in (1, axes, 2 * axes):
        sides = ", `[height, width]` or `[top, left, bottom, right]`" if axes == 2 else " or two"
        message = f"`pad` must be one number{sides}, not {len(pad)} numbers"
        raise DaphneError("bad-argument", message)
    ends = (pad[:axes], pad[axes:]) if len(pad) == 2 * axes else (pad, pad)
    before, after = (per_axis("pad", each, axes, least=0) for each in ends)
    strides, dilations = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    return list(map(Window, axis_names(axes), sizes, taps, strides, before, after, dilations))


def in_two(axes: Sequence[Axis]) -> tuple[Axis, Axis]:
    """A sequence is an image of one row."""
    return (axes[0], axes[1]) if len(axes) == 2 else (_SINGLE_ROW, axes[0])
