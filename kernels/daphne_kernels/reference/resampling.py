"""Resampling along one axis: each new cell is a weighted sum of a few old ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.geometry import Selection, extent
from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.registry import Array, Traits, operation_with

_CELLS_AT_A_TIME = 1 << 16  # so that the products stay in the cache until they are added


class Tap(NamedTuple):
    """One term of the sum at each of some targets. Without weights, each is 1."""

    targets: Selection
    sources: Selection
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """Takes an axis from `size` cells to `out`. A target that no tap names is zero."""

    size: int
    out: int
    taps: tuple[Tap, ...]

    @classmethod
    def of(cls, size: int, out: int, targets: Array, sources: Array, weights: Array) -> "Table":
        """From a target, a source and a weight for each term."""
        by_target = np.argsort(targets, kind="stable")
        ordered = targets[by_target]
        ranks = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
        by_rank = by_target[np.argsort(ranks, kind="stable")]
        taps = (
            Tap(
                _as_selection(targets[terms]),
                _as_selection(sources[terms]),
                None if (weights[terms] == 1).all() else weights[terms],
            )
            for terms in np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])
        )
        return cls(size, out, tuple(taps))

    @classmethod
    def shifting(cls, size: int, out: int, offset: int) -> "Table":
        """Target i is source i + offset, or zero where there is none: it crops and it pads."""
        first, end = max(0, -offset), min(out, size - offset)
        tap = Tap(slice(first, end), slice(first + offset, end + offset))
        return cls(size, out, (tap,) if first < end else ())

    @cached_property
    def transposed(self) -> "Table":
        if all(isinstance(tap.sources, slice) for tap in self.taps):
            taps = (Tap(tap.sources, tap.targets, tap.weights) for tap in self.taps)
            return Table(self.out, self.size, tuple(taps))
        targets, sources, weights = self._terms()
        return Table.of(self.out, self.size, sources, targets, weights)

    @cached_property
    def by_target(self) -> tuple[Array, Array, Array, Array]:
        """Where each target's terms start, their sources and weights, and the zero they add to.

        That is -0 where the first tap has a term, so that the sum keeps the term's sign.
        """
        targets, sources, weights = self._terms()
        order, zeros = np.argsort(targets, kind="stable"), np.zeros(self.out)
        zeros[self.taps[0].targets] = -0.0
        starts = np.searchsorted(targets[order], np.arange(self.out + 1))
        return starts.astype(np.int64), sources[order].astype(np.int64), weights[order], zeros

    def _terms(self) -> tuple[Array, ...]:
        terms = [
            (_positions(targets), _positions(sources), np.ones(extent(targets)) if w is None else w)
            for targets, sources, w in self.taps
        ]
        return tuple(map(np.concatenate, zip(*terms, strict=True)))


def _as_selection(positions: Array) -> Selection:
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def _positions(selection: Selection) -> Array:
    return np.arange(selection.start, selection.stop) if isinstance(selection, slice) else selection


@operation_with(Traits(rowwise=1))
def resample(
    images: Array, table: Table, inner: int, moved: Callable[[Array], Array] | None = None
) -> Array:
    """Each row is lines of `table.size` x `inner` cells. `moved` takes an array to their device."""
    shape = len(images), images.shape[1] // table.size * table.out
    if not images.size:
        return np.zeros_like(images, shape=shape)
    lines = images.reshape((-1, table.size, inner))
    is_covered = bool(table.taps) and extent(table.taps[0].targets) == table.out
    allocate = np.empty_like if is_covered else np.zeros_like
    result = allocate(lines.reshape(-1)[:1], shape=(len(lines), table.out, inner))
    taps: list[tuple[Any, ...]] = [
        (targets, sources, weights if weights is None else weights.astype(images.dtype)[:, None])
        for targets, sources, weights in table.taps
    ]
    # With many taps each is short, so more lines go at once.
    step = max(1, _CELLS_AT_A_TIME * max(1, len(taps) // 8) // (table.out * inner))
    if moved:
        taps = [tuple(moved(e) if type(e) is np.ndarray else e for e in tap) for tap in taps]
        step = len(lines)
    for start in range(0, len(lines), step):
        cells, sums = lines[start : start + step], result[start : start + step]
        for number, (targets, sources, weights) in enumerate(taps):
            terms = cells[:, sources] if isinstance(sources, slice) else cells.take(sources, 1)
            terms = terms if weights is None else terms * weights
            if number:
                sums[:, targets] += terms
            else:
                sums[:, targets] = terms
    return result.reshape(shape)


@rule_of(resample)
def _(result: Term, images: Term, table: Table, inner: int) -> Pullbacks:
    shape = images.shape
    return lambda d: apply(resample, d, table.transposed, inner, shape=shape)
