"""The pass that makes one formula of each remaining chain of cell-wise operations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.fusion import Formula, Step, as_step, fuse
from daphne_kernels.reference.elementwise import power
from daphne_py.graph.record import Node
from daphne_py.graph.replay.graph import (
    is_all_of,
    is_matrix,
    made,
    ordered,
    preliminaries,
    readers,
    replace,
    seen,
    viewed,
)
from daphne_py.graph.replay.layout import Cellwise
from daphne_py.graph.replay.views import View

_MOST_OPERATIONS = 24


def fuse_formulas(roots: Sequence[Node], is_for_host: bool = True) -> None:
    """No `Cellwise` node is left afterwards. Only the host does small work without compiling."""
    nodes = ordered(roots)
    if Cellwise not in map(type, nodes):
        return
    read_by, unfused = readers(nodes, roots), preliminaries(nodes) if is_for_host else ()
    groups: dict[Node | None, list[Node]] = {}  # by member, with the last operation first
    lasts = []
    for node in reversed(nodes):
        if type(node) is not Cellwise:
            continue
        if node.is_kept or node in unfused or not _is_step(node):
            lasts.append(node)
            continue
        group = groups.get(read_by[node][0])
        if (
            group is None
            or len(group) >= _MOST_OPERATIONS
            or any(groups.get(each) is not group for each in read_by[node])
        ):
            group = []
            lasts.append(node)
        group.append(node)
        groups[node] = group
    # Later ones come first, so each still sees the nodes of its own group.
    for last in lasts:
        replace(last, _formula(groups[last][::-1]) if last in groups else _alone(last))


def _is_step(node: Node) -> bool:
    operation = node.operation
    if operation.traits.traceable:
        return node.type.is_float
    return operation is not power and as_step(operation, node.operands, node.type.dtype) is not None


def _alone(node: Node) -> Node:
    shape, operands = _folded(node, node.operands)
    return made(node, node.operation, operands, shape)


def _formula(group: Sequence[Node]) -> Node:
    steps: dict[Step, int] = {}
    results: dict[Node, int] = {}
    operands: dict[Any, tuple[int, Any]] = {}

    def added(name: str, dtype: np.dtype[Any], *inputs: int) -> int:
        return steps.setdefault(Step(name, dtype, inputs), len(steps))

    def position(operand: Any) -> int:
        if isinstance(operand, Node):
            key: Any = seen(operand)
            if key[0] in results and is_all_of(*key):
                return results[key[0]]
            dtype = operand.type.dtype
        else:
            operand = np.asarray(operand)
            dtype, key = operand.dtype, (operand.dtype, operand.tobytes())
        return added("operand", dtype, operands.setdefault(key, (len(operands), operand))[0])

    for node in group:
        dtype = node.type.dtype
        step = as_step(node.operation, node.operands, dtype)
        name, inputs = step or (node.operation.name, node.operands)
        results[node] = added(name, dtype, *map(position, inputs))
    shape, folded = _folded(group[-1], [operand for _, operand in operands.values()])
    return made(group[-1], fuse, (Formula(tuple(steps), shape), *folded), shape)


def _folded(node: Node, operands: Sequence[Any]) -> tuple[tuple[int, int], list[Any]]:
    """A shape, and the operands as matrices that broadcast to it, with the fewest cells copied."""
    size, views = node.shape[1], [seen(each)[1] for each in operands if is_matrix(each)]
    heights = {1}
    for view in views:
        sizes = [size for size, _ in view.axes]
        heights.update(math.prod(sizes[:end]) for end in range(1, len(sizes)))

    def copied_cells(rows: int) -> tuple[int, int]:
        narrowed = (_narrowed(view, (rows, size // rows)) for view in views)
        return sum(math.prod(own) for view, own in narrowed if view.strides(own) is None), rows

    rows = min(heights, key=copied_cells) if len(heights) > 1 else 1
    shape, folded = (rows, size // rows), list(operands)
    positions = [at for at, each in enumerate(operands) if is_matrix(each)]
    parts = [_narrowed(view, shape) for view in views]
    # If all of them repeat the rows or the columns, one has to give the result its shape.
    if tuple(max(own[side] for _, own in parts) for side in (0, 1)) != shape:
        parts[0] = views[0], shape
    for at, part in zip(positions, parts, strict=True):
        folded[at] = viewed(node, seen(operands[at])[0], *part)
    return shape, folded


def _narrowed(view: View, shape: tuple[int, int]) -> tuple[View, tuple[int, int]]:
    """Without the rows or the columns that only repeat."""
    if (groups := view.split(shape)) is None:
        return view, shape
    down, across = (group if any(stride for _, stride in group) else () for group in groups)
    return View.of(down + across, view.offset), (shape[0] if down else 1, shape[1] if across else 1)
