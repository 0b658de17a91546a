"""Matrices side by side, in the order in which the largest one's cells lie."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daphne_kernels.registry import Array, operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import is_all_of, made, ordered, readers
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


def merge_joins(roots: Sequence[Node]) -> None:
    """The pass that lets the pieces of a piece go straight to the result, in one copy."""
    nodes = ordered(roots)
    joins = [node for node in nodes if node.operation is assemble]
    read_by = readers(nodes, roots) if joins else {}
    for node in joins:
        size, transfers, *pieces = node.operands
        pairs: list[tuple[Transfer, Node]] = []
        for transfer, piece in zip(transfers, pieces, strict=True):
            is_inner = piece.operation is assemble and read_by[piece] == [node]
            pairs += (is_inner and _forwarded(piece, transfer)) or [(transfer, piece)]
        transfers, sources = zip(*pairs, strict=True)
        node.become(made(node, assemble, (size, transfers, *sources), node.shape))


def _forwarded(inner: Node, outer: Transfer) -> list[tuple[Transfer, Node]] | None:
    """The transfers of a join, with the places to which `outer` would take their cells on."""
    # A cell's offset in the inner result is a number with these digits, lowest first.
    pairs = zip(outer.source.axes, outer.target.axes, strict=True)
    digits = sorted((unit, size, step) for (size, unit), (_, step) in pairs if size > 1)
    if not is_all_of(inner, View.of((size, unit) for unit, size, _ in reversed(digits))):
        return None
    found = []
    for (source, target), piece in zip(inner.operands[1], inner.operands[2:], strict=True):
        highest = [target.offset // unit % size for unit, size, _ in digits]
        offset = outer.target.offset + sum(
            n * each[2] for n, each in zip(highest, digits, strict=True)
        )
        reads, writes = [], []
        for (count, read), (_, write) in zip(source.axes, target.axes, strict=True):
            while count > 1:
                at = max(at for at, (unit, _, _) in enumerate(digits) if unit <= write)
                unit, size, step = digits[at]
                part = min(count, unit * size // write)
                highest[at] += (part - 1) * write // unit
                if write % unit or part < 2 or count % part or highest[at] >= size:
                    return None
                reads.append((part, read))
                writes.append((part, write // unit * step))
                count, read, write = count // part, read * part, write * part
        moved = Transfer(View(tuple(reads), source.offset), View(tuple(writes), offset))
        found.append((moved, piece))
    return found
