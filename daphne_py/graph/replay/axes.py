"""The layout pass's rules for operations along one axis, which keep the order of the others."""

import math
from collections.abc import Callable, Sequence

from daphne_kernels import epilogues
from daphne_kernels.geometry import Axis
from daphne_kernels.reference import construct, reorganize, tensors
from daphne_kernels.reference.resampling import Table, resample
from daphne_kernels.registry import Array, Operation, operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import Given, made, viewed
from daphne_py.graph.replay.joins import joined
from daphne_py.graph.replay.layout import Place, moved, permuted, whole
from daphne_py.graph.replay.views import View, memory_order

Dims = tuple[int, int, int]  # the cells before the axis, along it and after it

_MOST_RUNS = 4  # of positions, each of which takes a launch
_LONG_HISTORY = 1 << 16  # cells, from which on a copy takes longer than a return to Python


def _in_memory_order(
    node: Node, place: Place, dims: Dims, out: int, make: Callable[[Node, int], Node]
) -> Place | None:
    """`make` gets the cells as they lie, with a row for each run along the axis, and its stride."""
    groups = place[1].split(dims)
    if groups is None or len(groups[1]) != 1 or not place[1].is_forward:
        return None
    sizes = [size for group in groups for size, _ in group]
    order, axis = memory_order([step for group in groups for _, step in group]), len(groups[0])
    inner = math.prod(sizes[each] for each in order[order.index(axis) + 1 :])
    shape = math.prod(dims) // (dims[1] * inner), dims[1] * inner
    result = make(viewed(node, *permuted(node, place, sizes, order), shape), inner)
    sizes[axis] = out
    return result, View.ordered(sizes, order)


def mean(node: Node, place: Place, axis: int | None) -> Place | None:
    """One that leaves the last cells apart, as channels that lie last, is a pooling."""
    rows, cols = node.operands[0].shape
    dims = (rows, cols, 1) if axis else (1, rows, cols)

    def make(cells: Node, inner: int) -> Node:
        if inner == 1:
            return made(node, node.operation, (cells, 1), (cells.shape[0], 1))
        operands = cells, inner, Axis("height", 1, 1), Axis("width", dims[1], dims[1])
        return made(node, epilogues.avg_pool2d_channels_last, operands, (cells.shape[0], inner))

    if place[1].is_plain or node.operands[0].type is not node.type:
        return None
    return _in_memory_order(node, place, dims, 1, make)


def pick(node: Node, place: Place, size: int, positions: Sequence[int], inner: int) -> Place | None:
    """Repeated cells and even steps are views. A few such runs, as in padding, are joined."""
    count = len(positions)
    outer, times = node.size // (count * inner), count // size
    if times and list(positions) == [at for at in range(size) for _ in range(times)]:
        once, often = (outer * size, 1, inner), (outer * size, times, inner)
        return moved(node, place, lambda view: view.expanded(once, often))
    if len(runs := _runs(positions)) <= _MOST_RUNS:
        pieces = [
            (_stepped(node, place, (outer, size, inner), run), len(run) * inner) for run in runs
        ]
        return joined(node, outer, pieces)

    def make(cells: Node, inner: int) -> Node:
        operands = cells, size, tuple(positions), inner
        return made(node, tensors.pick, operands, (cells.shape[0], count * inner))

    return _in_memory_order(node, place, (outer, size, inner), count, make)


def _runs(positions: Sequence[int]) -> list[range]:
    runs: list[range] = []
    for at in positions:
        last = runs[-1] if runs else range(0)
        step = at - last[-1] if last else 0
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, at + step, step)
        else:
            runs.append(range(at, at + 1))
    return runs


def _stepped(node: Node, place: Place, dims: Dims, positions: range) -> Place:
    return moved(node, place, lambda view: view.stepped(dims, positions))


def resampled(node: Node, place: Place, table: Table, inner: int) -> Place | None:
    dims = node.size // (table.out * inner), table.size, inner
    if len(table.taps) == 1 and table.taps[0].weights is None:
        targets, sources, _ = table.taps[0]
        if type(targets) is slice and isinstance(sources, slice):
            return _shifted(node, place, dims, table.out, targets, sources)
        if not isinstance(sources, slice) and type(targets) is slice and len(sources) == table.out:
            return pick(node, place, table.size, sources.tolist(), inner)

    def make(cells: Node, inner: int) -> Node:
        return made(node, resample, (cells, table, inner), (cells.shape[0], table.out * inner))

    return _in_memory_order(node, place, dims, table.out, make)


def _shifted(
    node: Node, place: Place, dims: Dims, out: int, targets: slice, sources: slice
) -> Place:
    """A crop, between zeros."""
    outer, _, inner = dims
    middle = _stepped(node, place, dims, range(sources.start, sources.stop))
    zero = made(node, construct.literal, ((1, 1), node.type.dtype, 0), (1, 1))
    widths = targets.start, targets.stop - targets.start, out - targets.stop
    pieces = [
        (middle if at == 1 else (zero, View.of([(outer * width * inner, 0)])), width * inner)
        for at, width in enumerate(widths)
        if width
    ]
    return joined(node, outer, pieces)


@operation
def append(history: Array, more: Array, bind: Operation) -> Array:
    """Through the kernel that leaves room for more, which has no scheduler."""
    result: Array = bind(history, more)
    return result


def bound(node: Node, first: Place, second: Place) -> Place:
    rows = node.shape[0] if node.operation is reorganize.bind_columns else 1
    history, more = node.operands
    is_growing = type(history) is Given and history.size >= max(_LONG_HISTORY, 8 * more.size)
    if is_growing and rows == 1 and first[0] is history:
        operands = history, viewed(node, *second, more.shape), node.operation
        return whole(made(node, append, operands, node.shape))
    return joined(node, rows, [(first, history.size // rows), (second, more.size // rows)])
