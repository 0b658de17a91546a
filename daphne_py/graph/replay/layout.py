"""The pass that lays cells out: moves become views, and images get their channels last.

Each recorded node becomes a *place*: a view of a node of the new graph. A layer asks for the order
that it needs, and a cell-wise operation follows the order of its operands. So cells are copied only
where those differ.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from daphne_kernels.registry import Operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import Given, is_matrix, made, viewed
from daphne_py.graph.replay.views import View, common_dims, memory_order
from daphne_py.values.storage.base import Shape

Place: TypeAlias = tuple[Node, View]
# It takes a recorded node and its operands, with a place for each matrix, and may decline.
Rule: TypeAlias = Callable[..., Place | None]


class Cellwise(Node):
    """A cell-wise operation that sees its operands as rows, until a pass fuses or folds it."""


def laid_out(
    nodes: Sequence[Node], roots: Sequence[Node], rules: dict[Operation, Rule]
) -> list[Node]:
    """The roots of the new graph."""
    places: dict[Node, Place] = {}
    for node in nodes:
        if type(node) is Given:
            places[node] = _of_leaf(node)
            continue
        operands = [places[each] if is_matrix(each) else each for each in node.operands]
        place = None
        if not node.site.hint and node.size and all(each.size for each in node.inputs):
            if rule := rules.get(node.operation):
                place = rule(node, *operands)
            elif node.operation.traits.cellwise:
                place = _broadcast(node, operands)
        places[node] = place or _as_recorded(node, operands)
    return [viewed(root, *places[root], root.shape) for root in roots]


def whole(node: Node) -> Place:
    return node, View.plain(node.size)


def _of_leaf(leaf: Given) -> Place:
    """One that lies column by column is scheduled as its transpose, whose rows are contiguous."""
    if not leaf.is_transposed:
        return whole(leaf)
    rows, cols = leaf.shape
    own = Given(leaf.number, (cols, rows), leaf.type)
    own.strides, own.is_kept = leaf.strides[::-1], leaf.is_kept
    return own, View.ordered(leaf.shape, (1, 0))


def _as_recorded(node: Node, operands: Sequence[Any]) -> Place:
    given = [
        viewed(node, place[0], place[1], old.shape) if is_matrix(old) else place
        for old, place in zip(node.operands, operands, strict=True)
    ]
    return whole(made(node, node.operation, given, node.shape))


def copied(origin: Node, place: Place) -> Place:
    """The same cells in a row, of which any view can be taken."""
    shape = 1, math.prod(size for size, _ in place[1].axes)
    return whole(viewed(origin, *place, shape))


def moved(origin: Node, place: Place, move: Callable[[View], View | None]) -> Place:
    if (view := move(place[1])) is None:
        place = copied(origin, place)
        view = move(place[1])
        assert view is not None
    return place[0], view


def permuted(origin: Node, place: Place, dims: Sequence[int], order: Sequence[int]) -> Place:
    return moved(origin, place, lambda view: view.permuted(dims, order))


def _broadcast(node: Node, operands: Sequence[Any]) -> Place:
    def stretched(place: Place, shape: Shape) -> Place:
        if shape == node.shape:
            return place
        return moved(node, place, lambda view: view.expanded(shape, node.shape))

    pairs = zip(node.operands, operands, strict=True)
    given = [stretched(each, old.shape) if is_matrix(old) else each for old, each in pairs]
    return cellwise(node, node.operation, *given)


def cellwise(origin: Node, operation: Operation, *given: Any) -> Place:
    """On places with as many cells as `origin`, in the order of the one that was computed last."""
    operands = list(given)
    positions = [at for at, each in enumerate(given) if type(each) is tuple]
    first_view = given[positions[0]][1]
    is_alike = all(
        given[at][1] == first_view and given[at][0].size == origin.size for at in positions
    )
    if is_alike and first_view.is_forward:  # as after most layers
        for at in positions:
            operands[at] = given[at][0]
        return made(origin, operation, operands, (1, origin.size), Cellwise), first_view
    positions.sort(key=lambda at: (given[at][1].repeats, -given[at][0].count))
    dims: list[int] = []
    for count, at in enumerate(positions, 1):
        if (found := common_dims(operands[each][1].axes for each in positions[:count])) is None:
            operands[at] = copied(origin, operands[at])
        else:
            dims = found
    strides = {at: operands[at][1].strides(dims) for at in positions}
    first = strides[positions[0]]
    order = memory_order(first) if all(first) else range(len(dims))
    # Along an axis that every operand repeats, the result is only repeated too.
    order = [axis for axis in order if any(each[axis] for each in strides.values())]
    shape = 1, math.prod(dims[axis] for axis in order)
    for at, own in strides.items():
        base, view = operands[at]
        view = View.of(((dims[axis], own[axis]) for axis in order), view.offset)
        operands[at] = viewed(origin, base, view, shape)
    return made(origin, operation, operands, shape, Cellwise), View.ordered(dims, order)


def as_row(origin: Node, place: Place | None) -> Node | None:
    """For a vector. It stays a column if it is one, which saves a view."""
    if place is None or (place == whole(place[0]) and 1 in place[0].shape):
        return place and place[0]
    return viewed(origin, *place, (1, math.prod(size for size, _ in place[1].axes)))
