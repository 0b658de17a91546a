"""Finds and corrects the cells of a Winograd filter gradient that may be too inaccurate.

A cell's rounding error is in proportion to the norms of its whole channel and its whole gradient
plane. Its tap leaves out a border of both, so it is accurate enough unless that border holds most
of a plane's energy, which is its sum of squares. The generated code measures both parts.
"""

import functools
from collections.abc import Callable
from itertools import product

import numpy as np

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.registry import Array
from daphne_kernels.simd.conv.filter_gradient.plan import GRADIENT, INPUT
from daphne_kernels.simd.conv.winograd.accuracy import LEAST_ENERGY
from daphne_kernels.simd.runtime.generated import LOADED_KERNELS
from daphne_kernels.system import buffers

_LEAST_SHARE = 1 / 8  # of a plane's energy, that a tap must read
_MOST_CORRECTED = 0.2  # a larger share of the result is sooner computed as a whole
_CELLS_AT_ONCE = 1 << 18
_TAPS_AT_ONCE = (4, 16)  # each number is compiled once

Exact = Callable[[Array, Array, ConvGeometry], Array]


@functools.lru_cache(maxsize=LOADED_KERNELS)
def spans(axis: Axis, operand: int) -> tuple[slice, ...]:
    """For each tap, the cells of the operand that it multiplies."""
    return tuple(axis.overlap(tap)[operand == INPUT] for tap in range(axis.window))


def core_span(axis: Axis, operand: int) -> tuple[int, int]:
    """The start and the end of the cells that every tap multiplies."""
    read = spans(axis, operand)
    start = max(span.start for span in read)
    return start, max(start, min(span.stop for span in read))


def has_border(geometry: ConvGeometry, operand: int) -> bool:
    """Whether some tap leaves out a part of the operand's planes."""
    return any(
        core_span(axis, operand) != (0, axis.size if operand == INPUT else axis.out)
        for axis in (geometry.height, geometry.width)
    )


def correct(
    operands: tuple[Array, Array],
    geometry: ConvGeometry,
    result: Array,
    energies: Array,
    exact: Exact,
) -> int | None:
    """Correct the cells of the result that the `energies` put in doubt, with the kernel `exact`.

    Gives the number of taps that it computed, or None if there would be too many.
    """
    with np.errstate(all="ignore"):
        core, border = energies.sum(axis=0, dtype=np.float64).T
        is_safe = _is_enough(core, core + border, result.itemsize)
    if is_safe.all() or not len(operands[0]):
        return 0
    height, width, groups = geometry.height, geometry.width, geometry.groups
    cells = result.reshape(groups, geometry.filters // groups, -1, height.window, width.window)
    # For each operand: group x its own plane x tap row x tap column x the other operand's plane.
    by_operand = cells.transpose(0, 2, 3, 4, 1), cells.transpose(0, 1, 3, 4, 2)
    found, weak_cells = [], 0
    for operand, safe in enumerate((is_safe[: geometry.channels], is_safe[geometry.channels :])):
        if not safe.all() and has_border(geometry, operand):
            planes = _as_planes(operands[operand], geometry, operand)
            blank, weak = _blank_and_weak_taps(planes, np.flatnonzero(~safe), geometry, operand)
            weak_cells += len(weak) * by_operand[operand].shape[-1]
            if weak_cells > _MOST_CORRECTED * result.size:
                return None
            found.append((operand, planes, blank, weak))
    for operand, planes, blank, weak in found:
        view = by_operand[operand]
        view[*divmod(blank[:, 0], view.shape[1]), blank[:, 1], blank[:, 2]] = 0
        others = _as_planes(operands[1 - operand], geometry, 1 - operand)
        group_of, plane_of = divmod(weak[:, 0], view.shape[1])
        for group in sorted(set(group_of.tolist())):
            partners = others[:, group * view.shape[-1] :][:, : view.shape[-1]]
            due = np.flatnonzero(group_of == group)
            for start in range(0, len(due), _TAPS_AT_ONCE[-1]):
                some = due[start : start + _TAPS_AT_ONCE[-1]]
                sums = _tap_sums(planes, weak[some], partners, geometry, operand, exact)
                view[group, plane_of[some], weak[some, 1], weak[some, 2]] = sums
    return sum(len(weak) for *_, weak in found)


def _is_enough(read: Array, whole: Array, itemsize: int) -> Array:
    """Whether a tap reads enough of its plane's energy. False if that has overflowed."""
    enough: Array = read - _LEAST_SHARE * whole > LEAST_ENERGY[itemsize]
    return enough


def _as_planes(cells: Array, geometry: ConvGeometry, operand: int) -> Array:
    height, width = geometry.height, geometry.width
    shape = (height.out, width.out) if operand == GRADIENT else (height.size, width.size)
    return cells.reshape(len(cells), -1, *shape)


def _blank_and_weak_taps(
    planes: Array, suspects: Array, geometry: ConvGeometry, operand: int
) -> tuple[Array, Array]:
    """The taps that read only zeros, and those that read too small a share of their plane.

    Each is a row of three numbers: the plane, and the tap's row and column.
    """
    energy, filled = pixels = np.zeros((2, len(suspects), *planes.shape[2:]))
    step = max(1, _CELLS_AT_ONCE // energy.size)
    with np.errstate(all="ignore"):
        for start in range(0, len(planes), step):
            some = planes[start : start + step, suspects]
            energy += np.einsum("nphw,nphw->phw", some, some)
            filled += (some != 0).any(axis=0)  # as a square may underflow
        rows = np.stack([pixels[:, :, each].sum(2) for each in spans(geometry.height, operand)], 2)
        read, any_read = np.stack(
            [rows[..., at].sum(3) for at in spans(geometry.width, operand)], 3
        )
        enough = _is_enough(read, energy.sum(axis=(1, 2), keepdims=True), planes.itemsize)
    blank, weak = np.argwhere(any_read == 0), np.argwhere((any_read > 0) & ~enough)
    for taps in (blank, weak):
        taps[:, 0] = suspects[taps[:, 0]]
    return blank, weak


def _tap_sums(
    planes: Array, taps: Array, partners: Array, geometry: ConvGeometry, operand: int, exact: Exact
) -> Array:
    """Taps x partners. Once its plane is shifted under them, a tap is a 1x1 layer's gradient."""
    count = min(size for size in _TAPS_AT_ONCE if size >= len(taps))
    shifted = buffers.empty((len(planes), count, *partners.shape[2:]), planes.dtype)
    shifted.fill(0)
    axes = geometry.height, geometry.width
    own, theirs = (
        list(product(spans(geometry.height, each), spans(geometry.width, each)))
        for each in (operand, 1 - operand)
    )
    for nth, (plane, row, column) in enumerate(taps.tolist()):
        tap = row * geometry.width.window + column
        shifted[:, nth][..., *theirs[tap]] = planes[:, plane][..., *own[tap]]
    height, width = (
        Axis(axis.name, size, 1) for axis, size in zip(axes, shifted.shape[2:], strict=True)
    )
    pointwise = ConvGeometry(partners.shape[1], count, height, width)
    inputs, outputs = (each.reshape(len(planes), -1) for each in (partners, shifted))
    return exact(inputs, outputs, pointwise)[: len(taps)]
