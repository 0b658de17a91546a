"""Where the cells of a matrix, taken row by row, lie among those of another.

A view knows no dims, so a reshape leaves it as it is. Where a function here gives None, no view
can describe the result, and the cells must be copied first.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from numpy.lib.stride_tricks import as_strided

from daphne_kernels.registry import Array, Traits, operation_with

Axes: TypeAlias = tuple[tuple[int, int], ...]  # sizes and strides in cells, outermost first

# A network's layers repeat a few sizes, and those of its weights stay from one plan to the next.
_remembered = functools.lru_cache(maxsize=512)


class View(NamedTuple):
    """It has no axis of size 1, and no two neighbours that could be one axis."""

    axes: Axes
    offset: int = 0

    @classmethod
    def of(cls, axes: Iterable[tuple[int, int]], offset: int = 0) -> "View":
        merged: list[tuple[int, int]] = []
        for size, stride in axes:
            if merged and merged[-1][1] == size * stride:
                merged[-1] = merged[-1][0] * size, stride
            elif size != 1:
                merged.append((size, stride))
        return cls(tuple(merged), offset)

    @classmethod
    @_remembered
    def plain(cls, size: int) -> "View":
        return cls(((size, 1),) if size != 1 else ())

    @classmethod
    def ordered(cls, sizes: Sequence[int], order: Sequence[int]) -> "View":
        """Of a tensor whose cells lie without gaps, with its axes in that order in memory."""
        return _ordered(tuple(sizes), tuple(order))

    @property
    def is_plain(self) -> bool:
        """Whether the cells follow one another."""
        return not self.axes or (len(self.axes) == 1 and self.axes[0][1] == 1)

    @property
    def repeats(self) -> bool:
        return any(not stride for _, stride in self.axes)

    @property
    def is_forward(self) -> bool:
        return all(stride > 0 for _, stride in self.axes)

    def split(self, dims: Iterable[int]) -> list[Axes] | None:
        """The axes that make up each of these dims."""
        left, groups = list(self.axes[::-1]), []
        for dim in dims:
            group = []
            while dim > 1:
                size, stride = left.pop()
                if size % dim == 0 and size > dim:
                    left.append((size // dim, stride))
                    size, stride = dim, stride * (size // dim)
                elif dim % size:
                    return None
                group.append((size, stride))
                dim //= size
            groups.append(tuple(group))
        return groups

    def strides(self, dims: Iterable[int]) -> list[int] | None:
        """One for each dim. That of a dim of size 1 is 0."""
        groups = self.split(dims)
        if groups is None or any(len(group) > 1 for group in groups):
            return None
        return [group[0][1] if group else 0 for group in groups]

    def permuted(self, dims: Sequence[int], order: Sequence[int]) -> "View | None":
        return _permuted(self, tuple(dims), tuple(order))

    def expanded(self, dims: Sequence[int], wanted: Sequence[int]) -> "View | None":
        if (groups := self.split(dims)) is None:
            return None
        grown = (group or ((size, 0),) for group, size in zip(groups, wanted, strict=True))
        return View.of((axis for group in grown for axis in group), self.offset)

    def sliced(self, dims: Sequence[int], ranges: Sequence[slice]) -> "View | None":
        if (groups := self.split(dims)) is None:
            return None
        axes: list[tuple[int, int]] = []
        offset = self.offset
        for group, part in zip(groups, ranges, strict=True):
            start, count = part.start, part.stop - part.start
            for at, (_, stride) in enumerate(group):
                inner = math.prod(size for size, _ in group[at + 1 :])
                first, start = divmod(start, inner)
                offset += first * stride
                if not (start or count % inner):
                    axes += (count // inner, stride), *group[at + 1 :]
                    break
                if start + count > inner:
                    return None
        return View.of(axes, offset)

    def stepped(self, dims: tuple[int, int, int], positions: range) -> "View | None":
        """These positions along the middle dim."""
        if positions.step == 1 or len(positions) == 1:
            middle = slice(positions.start, positions.start + len(positions))
            return self.sliced(dims, (slice(0, dims[0]), middle, slice(0, dims[2])))
        if (groups := self.split(dims)) is None or len(groups[1]) > 1:
            return None
        stride = groups[1][0][1]
        axes = *groups[0], (len(positions), stride * positions.step), *groups[2]
        return View.of(axes, self.offset + stride * positions.start)

    def cells(self, memory: Array) -> Array:
        """With a dimension for each axis. `memory` is contiguous."""
        sizes = [size for size, _ in self.axes]
        strides = [stride * memory.itemsize for _, stride in self.axes]
        return as_strided(memory.reshape(-1)[self.offset :], sizes, strides)


@_remembered
def _ordered(sizes: tuple[int, ...], order: tuple[int, ...]) -> View:
    return View.of(zip(sizes, dense_strides(sizes, order), strict=True))


@_remembered
def _permuted(view: View, dims: tuple[int, ...], order: tuple[int, ...]) -> View | None:
    if (groups := view.split(dims)) is None:
        return None
    return View.of((axis for at in order for axis in groups[at]), view.offset)


def dense_strides(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * sizes[axis]
    return strides


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def common_dims(all_axes: Iterable[Axes]) -> list[int] | None:
    """The fewest dims along each of which every one of these has a single stride."""
    ends = {1}
    for axes in all_axes:
        cells = 1
        for size, _ in axes:
            ends.add(cells := cells * size)
    steps = sorted(ends)
    dims = [divmod(outer, inner) for inner, outer in pairwise(steps)]
    return None if any(rest for _, rest in dims) else [size for size, _ in dims]


@operation_with(Traits(view=True))
def strided(cells: Array, view: View, shape: tuple[int, int]) -> Array:
    return view.cells(cells.ravel()).reshape(shape)
