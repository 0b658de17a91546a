"""The pass that hands cell-wise work to the convolution or product that feeds it."""

import functools
from collections.abc import Sequence

from daphne_kernels.epilogues import fused_conv2d, fused_linear, suits_epilogue
from daphne_kernels.fusion import Step
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import (
    is_matrix,
    made,
    ordered,
    readers,
    replace,
    seen,
    viewed,
)
from daphne_py.graph.replay.layout import Cellwise
from daphne_py.graph.replay.views import View

_MOST_STEPS = 16
_MOST_OPERANDS = 8


def fuse_epilogues(roots: Sequence[Node]) -> None:
    nodes = ordered(roots)
    read_by, positions = readers(nodes, roots), {node: at for at, node in enumerate(nodes)}
    taken: set[Node] = set()
    for layer in nodes:
        is_layer = layer.operation is fused_linear or layer.operation is fused_conv2d
        if is_layer and (chain := _followers(layer, read_by, positions, taken)):
            taken.update(chain)
            replace(chain[-1], _with_epilogue(layer, chain))


def _channels(layer: Node) -> int:
    return layer.operands[1].shape[0]  # type: ignore[no-any-return]


def _followers(
    layer: Node,
    read_by: dict[Node, list[Node | None]],
    positions: dict[Node, int],
    taken: set[Node],
) -> list[Node]:
    """The longest run of cell-wise nodes after the layer, of which only the last is read later."""
    members: list[Node] = [layer]
    waiting, best = set(read_by[layer]), 1
    others: set[Node] = set()
    while waiting and None not in waiting and len(members) <= _MOST_STEPS:
        node = min(filter(None, waiting), key=positions.__getitem__)
        if type(node) is not Cellwise or node in taken or not suits_epilogue(node.operation):
            break
        further = [each for each in node.inputs if seen(each)[0] not in members]
        others.update(further)
        if (
            node.shape[1] != layer.size
            or len(node.inputs) < len(node.operands)
            or any(each.type is not layer.type for each in (node, *node.inputs))
            or any(_access(each, layer) is None for each in further)
            or len(others) > _MOST_OPERANDS
        ):
            break
        members.append(node)
        waiting.remove(node)
        if not waiting:
            best = len(members)
        waiting.update(read_by[node])
    return members[1:best]


def _access(operand: Node, layer: Node) -> tuple[View, tuple[int, int]] | None:
    """The operand as a number, a row, or a matrix like the layer's result."""
    return _view_access(seen(operand)[1], layer.size, _channels(layer))


@functools.lru_cache(maxsize=512)
def _view_access(view: View, size: int, channels: int) -> tuple[View, tuple[int, int]] | None:
    shape = size // channels, channels
    if not any(stride for _, stride in view.axes):
        return View((), view.offset), (1, 1)
    if (groups := view.split(shape)) and not any(stride for _, stride in groups[0]):
        return View(groups[1], view.offset), (1, channels)
    return None if view.repeats else (view, shape)


def _with_epilogue(layer: Node, chain: Sequence[Node]) -> Node:
    dtype = layer.type.dtype
    operands: list[Node] = []
    steps, results = [Step("operand", dtype, (0,))], {layer: 0}

    def position(operand: Node) -> int:
        base = seen(operand)[0]
        if base in inside:
            return results[base]
        if operand not in results:
            access = _access(operand, layer)
            assert access is not None
            operands.append(viewed(layer, base, *access) if is_matrix(operand) else operand)
            results[operand] = len(steps)
            steps.append(Step("operand", dtype, (len(operands),)))
        return results[operand]

    inside = {layer, *chain}
    for node in chain:
        inputs = tuple(map(position, node.inputs))
        results[node] = len(steps)
        steps.append(Step(node.operation.name, dtype, inputs))
    return made(
        layer, layer.operation, (*layer.operands[:-1], tuple(steps), *operands), layer.shape
    )
