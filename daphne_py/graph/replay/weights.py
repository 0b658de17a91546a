"""Tells weights from data, by the use that layers make of them."""

from collections.abc import Sequence

from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import Given


def mark_weights(nodes: Sequence[Node]) -> None:
    """Sets `is_kept` on the leaves from which some layer's weights follow without any layer.

    A borrowed array may change at any time, so nothing that depends on one is kept.
    """
    static: set[Node] = set()
    pending: list[Node] = []
    for node in nodes:
        if weights := node.operation.traits.weights:
            pending += [e for e in node.operands[weights] if isinstance(e, Node) and e in static]
        elif not node.is_borrowed if type(node) is Given else static.issuperset(node.inputs):
            static.add(node)
    while pending:
        if (node := pending.pop()) in static:
            static.remove(node)
            node.is_kept = type(node) is Given
            pending += node.inputs
