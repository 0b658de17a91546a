"""What the pooling kernels and their generator agree on."""

from typing import Generic, NamedTuple

from daphne_kernels.geometry import Axis
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit

_LONGEST_SPAN = 5  # vectors; each tap is shuffled together from all of them
_MOST_TAPS = 9
_MOST_ROWS = 64  # keeps a sum in f32 accurate


class PoolingPlan(NamedTuple):
    """All that a kernel's code depends on."""

    of_maximum: bool
    backward: bool
    # With a width, each lane has a window of its own. Without, a window fills the lanes, and the
    # code serves any geometry.
    width: Axis | None
    overlapping: bool  # backward only: whether a cell can lie in several windows
    unit: VectorUnit
    itemsize: int
    whole_planes: bool = False  # global pooling, with a result in each lane


class Arguments(NamedTuple, Generic[Number]):
    images: Number  # not read for the gradient of an average
    gradient: Number  # read only backward
    result: Number
    area: Number  # the address of a window's number of cells, as a float
    planes: Number
    task_planes: Number
    task_rows: Number  # of the result
    clears: Number  # backward only: whether some cells of the result would be left unwritten
    # An `Extent` for the height follows, and one for the width.


class Extent(NamedTuple, Generic[Number]):
    size: Number
    window: Number
    stride: Number
    padding: Number
    out: Number


def choose(
    of_maximum: bool,
    backward: bool,
    channels: int,
    height: Axis,
    width: Axis,
    unit: VectorUnit,
    itemsize: int,
) -> PoolingPlan:
    lanes = unit.vector_bytes // itemsize
    is_small_plane = width.is_global and height.padded == 1 and width.size <= lanes * _MOST_ROWS
    if is_small_plane and not backward and min(channels, width.size) >= lanes:
        return PoolingPlan(of_maximum, False, None, False, unit, itemsize, whole_planes=True)
    narrow = (
        span(width, lanes) <= _LONGEST_SPAN
        and width.padding < width.window <= _MOST_TAPS
        and min(height.window, height.size) <= _MOST_ROWS
    )
    overlapping = backward and (windows_per_cell(height) > 1 or windows_per_cell(width) > 1)
    return PoolingPlan(of_maximum, backward, width if narrow else None, overlapping, unit, itemsize)


def span(width: Axis, lanes: int) -> int:
    """The vectors of a row under one vector of outputs."""
    return ceil_div((min(lanes, width.out) - 1) * width.stride + width.window, lanes)


def windows_per_cell(axis: Axis) -> int:
    return min(ceil_div(axis.window, axis.stride), axis.out)
