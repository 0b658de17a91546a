"""Variances that are exactly 0 for equal values, and whose squares neither overflow nor vanish."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.registry import Array

_SAFE = 1e280  # a variance between this and its inverse has lost nothing at the ends of f64
_LEAST_RELATIVE = 1e-14  # below this times the squared mean, the mean's own rounding may show
_SMALLEST = float(np.finfo(np.float64).smallest_subnormal)

Mean = Callable[[Array, int | None], Array]


class Spread(NamedTuple):
    """The mean and the variance of some cells, once those are divided by 2^exponent."""

    centre: Any
    scaled_variance: Any
    exponent: Any

    @property
    def variance(self) -> Any:
        return np.ldexp(self.scaled_variance, 2 * self.exponent)

    @property
    def deviation(self) -> Any:
        return np.ldexp(np.sqrt(self.scaled_variance), self.exponent)


def exponent_of(peaks: Any) -> Any:
    """Dividing by 2 to this power is exact, and brings a peak below 1. That of 0 is the lowest."""
    return np.frexp(np.maximum(peaks, np.float64(_SMALLEST)))[1]


def spread(cells: Array, axis: int | None, mean: Mean) -> Spread:
    centre, variance = _two_passes(cells, axis, mean)
    exponent = np.zeros_like(variance, np.int32)
    floor = _LEAST_RELATIVE * np.square(centre) + 1 / _SAFE
    is_safe = (variance > floor) & (variance < _SAFE)
    if not cells.size or is_safe.all():
        return Spread(centre, variance, exponent)
    if axis is None:
        return _rescaled(cells, axis, mean)
    lines = np.flatnonzero(~is_safe)
    found = _rescaled(cells.take(lines, 1 - axis), axis, mean)
    for whole, part in zip((centre, variance, exponent), found, strict=True):
        whole[(lines, slice(None)) if axis else (slice(None), lines)] = part
    return Spread(centre, variance, exponent)


def _two_passes(cells: Array, axis: int | None, mean: Mean) -> tuple[Array, Array]:
    centre = mean(cells, axis)
    deviations = cells - centre
    return centre, mean(np.square(deviations, out=deviations), axis)


def _rescaled(cells: Array, axis: int | None, mean: Mean) -> Spread:
    """Measured from the first cell, equal values are all exactly 0."""
    floats = cells.astype(np.float64, copy=False)
    exponent = exponent_of(np.abs(floats).max(axis, keepdims=True))
    scaled = np.ldexp(floats, -exponent)
    first = scaled[: None if axis == 1 else 1, : None if axis == 0 else 1].copy()
    centre, variance = _two_passes(np.subtract(scaled, first, out=scaled), axis, mean)
    return Spread(first + centre, variance, exponent)


def pooled_spread(counts: list[int], parts: list[Spread]) -> Spread:
    """That of all the cells, from those of parts with these numbers of cells."""
    centres, variances, exponents = map(np.array, zip(*parts, strict=True))
    exponent = exponents.max(0)
    centres = np.ldexp(centres, exponents - exponent)
    variances = np.ldexp(variances, 2 * (exponents - exponent))
    offsets = centres - centres[0]
    shift = np.average(offsets, 0, counts)
    variance = np.average(variances + np.square(offsets - shift), 0, counts)
    return Spread(centres[0] + shift, variance, exponent)
