"""Matrices side by side, in the order in which the largest one's cells lie."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daphne_kernels.registry import Array, operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import made
from daphne_py.graph.replay.layout import Place, copied
from daphne_py.graph.replay.views import View, common_dims, dense_strides, memory_order


class Transfer(NamedTuple):
    """Where one piece's cells lie, and where they go. Both views have the same sizes."""

    source: View
    target: View


@operation
def assemble(size: int, transfers: Sequence[Transfer], *pieces: Array) -> Array:
    """A row of that size, which the pieces cover."""
    result = np.empty((1, size), pieces[0].dtype)
    for (source, target), piece in zip(transfers, pieces, strict=True):
        target.cells(result)[...] = source.cells(piece.ravel())
    return result


def joined(origin: Node, rows: int, pieces: Sequence[tuple[Place, int]]) -> Place:
    """Each piece has that many rows, and comes with its number of columns."""
    if len(pieces) == 1:
        return pieces[0][0]
    largest = max(pieces, key=lambda each: (not each[0][1].repeats, each[1]))
    if (found := _in_order_of(origin, rows, pieces, largest)) is None:
        plain = [(copied(origin, place), width) for place, width in pieces]
        found = _in_order_of(origin, rows, plain, plain[0])
        assert found is not None
    return found


def _in_order_of(
    origin: Node, rows: int, pieces: Sequence[tuple[Place, int]], model: tuple[Place, int]
) -> Place | None:
    """The pieces are seen as rows x runs x inner cells, and differ only in their runs."""
    (_, view), width = model
    if (halves := view.split((rows, width))) is None:
        return None
    widths = [width for _, width in pieces]
    inner = math.gcd(width // halves[1][0][0] if halves[1] else 1, *widths)
    splits = [place[1].split((rows, width // inner, inner)) for place, width in pieces]
    groups = [each for each in splits if each is not None]
    if len(groups) < len(pieces):
        return None
    before, after = (common_dims(each[side] for each in groups) for side in (0, 2))
    if before is None or after is None:
        return None
    sizes, run = [*before, sum(widths) // inner, *after], len(before)
    own = groups[pieces.index(model)]
    steps = [*_strides(own[0], before), own[1][0][1] if own[1] else 0, *_strides(own[2], after)]
    order = memory_order(steps) if all(steps) else range(len(sizes))
    strides, start, transfers = dense_strides(sizes, order), 0, []
    for ((_, view), width), (outer, runs, rest) in zip(pieces, groups, strict=True):
        lengths = [size for size, _ in runs]
        along = [strides[run] * step for step in dense_strides(lengths, range(len(runs)))]
        dims = *before, *lengths, *after
        source = *_strides(outer, before), *(step for _, step in runs), *_strides(rest, after)
        target = *strides[:run], *along, *strides[run + 1 :]
        transfers.append(
            Transfer(
                View(tuple(zip(dims, source, strict=True)), view.offset),
                View(tuple(zip(dims, target, strict=True)), start * strides[run]),
            )
        )
        start += width // inner
    size = math.prod(sizes)
    operands = size, tuple(transfers), *(base for (base, _), _ in pieces)
    return made(origin, assemble, operands, (1, size)), View.ordered(sizes, order)


def _strides(axes: tuple[tuple[int, int], ...], dims: Sequence[int]) -> list[int]:
    strides = View(axes).strides(dims)
    assert strides is not None
    return strides
