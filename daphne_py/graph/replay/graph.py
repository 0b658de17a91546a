"""The leaves of a recorded call's graph, and what all passes ask of its nodes."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from daphne_kernels.reference import construct, reorganize, tensors
from daphne_kernels.reference.elementwise import identity
from daphne_kernels.registry import Array, Operation
from daphne_py.graph.record import Node
from daphne_py.graph.replay.views import View, strided
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Shape, Undecided
from daphne_py.values.types import ValueType

_FEW_CELLS = 1 << 14
_GIVEN = Operation("given", identity.reference)
# They only say which cells to take.
MOVES = frozenset(
    (
        *(reorganize.reshape, reorganize.transpose, reorganize.extract, construct.fill),
        *(tensors.permute, tensors.expand, tensors.pick, strided),
    )
)


class Given(Node):
    """An argument's matrix, or a constant. A constant may have fewer than two dimensions."""

    def __init__(self, number: int, shape: Any, value_type: ValueType) -> None:
        self.operation, self.operands, self.inputs, self.count = _GIVEN, (), [], 0
        self.number = number  # among the matrices of the arguments, and then the constants
        self.shape, self.type, self.size = shape, value_type, math.prod(shape)
        self.strides: tuple[int, ...] = ()  # in bytes, of an argument on the host
        self.is_borrowed = False
        self.constant: Array | None = None

    @property
    def is_transposed(self) -> bool:
        """Whether it is contiguous column by column, but not row by row."""
        cell = self.type.dtype.itemsize
        return (
            bool(self.strides)
            and min(self.shape) > 1
            and self.strides == (cell, cell * self.shape[0])
        )

    def evaluate(self) -> Any:
        if self.constant is None:
            raise Undecided
        return Matrix(self.constant, self.type) if is_matrix(self) else self.constant


class Label:
    """What a profile says of the steps of one node."""

    __slots__ = ("kernel", "name", "shapes", "site")

    def __init__(self, node: Node) -> None:
        self.site = node.site
        self.name = "copy" if node.operation is strided else node.operation.name
        self.shapes = [each.shape for each in (*node.inputs[:2], node) if is_matrix(each)]
        self.kernel = "generated"

    def note(self, kernel: str) -> None:
        self.kernel = f"{kernel} (host call)"


def ordered(roots: Iterable[Node]) -> list[Node]:
    """All that the roots need, each after its inputs. This is what leaves dead code out."""
    found: dict[Node, None] = {}
    _visit(roots, found)
    return list(found)


def _visit(nodes: Iterable[Node], found: dict[Node, None]) -> None:
    """The evaluator's recursion limit is far above the depth of any recording."""
    for node in nodes:
        if node not in found:
            if node.inputs:
                _visit(node.inputs, found)
            found[node] = None


def hint_of(node: Node) -> str | None:
    """A view that was made for a hinted operation has its site, but not its hint."""
    return None if node.operation is strided else node.site.hint


def is_matrix(operand: object) -> bool:
    """Unlike a scalar, positions or an option."""
    return isinstance(operand, Node) and len(operand.shape) == 2


def made(
    origin: Node, operation: Operation, operands: Sequence[Any], shape: Shape, kind: type = Node
) -> Node:
    """A node with the place in the script and the type of `origin`."""
    node: Node = kind(origin.site, operation, operands, (shape, origin.type))
    for each in node.inputs:
        if not each.is_kept:
            return node
    node.is_kept = not operation.traits.weights
    return node


def viewed(origin: Node, base: Node, view: View, shape: Shape) -> Node:
    """A matrix of these cells of `base`."""
    if shape == base.shape and view.is_plain:
        return base
    node = made(origin, strided, (base, view, shape), shape)
    node.type = base.type
    return node


def replace(node: Node, other: Node) -> None:
    """Whatever reads the node gets the cells of the other, which may have another shape."""
    node.become(made(node, strided, (other, View.plain(node.size), node.shape), node.shape))


def seen(node: Node) -> tuple[Node, View]:
    """The reverse of `viewed`."""
    return node.operands[:2] if node.operation is strided else (node, View.plain(node.size))


def is_all_of(base: Node, view: View) -> bool:
    """Whether the view has all the cells, in their own order."""
    return view.is_plain and (view.axes[0][0] if view.axes else 1) == base.size


def readers(nodes: Sequence[Node], roots: Iterable[Node]) -> dict[Node, list[Node | None]]:
    """Who reads each node. None stands for the caller, and for any view that moves its cells."""
    found: dict[Node, list[Node | None]] = {node: [] for node in nodes}
    for node in nodes:
        if node.operation is not strided:
            for each in node.inputs:
                found[each].append(node)
    for root in roots:
        found[root].append(None)
    for node in reversed(nodes):
        if node.operation is strided:
            base, view = seen(node)
            found[base] += found[node] if is_all_of(base, view) else [None]
    return found


def option_key(option: Any) -> Hashable:
    """Equal only for options that mean the same, unlike 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(option, float):
        return option.hex()
    if type(option) is slice:
        return slice, option.start, option.stop
    return tuple(option) if type(option) is list else (type(option), option)


def contents(array: Array) -> Hashable:
    return array.shape, array.dtype, array.tobytes()


def preliminaries(nodes: Sequence[Node]) -> set[Node]:
    """Small work that needs no layer, as on masks. Python does it before the first launch."""
    found: set[Node] = set()
    for node in nodes:
        is_free = type(node) is Given or node.operation is strided
        is_small = node.size <= _FEW_CELLS and not node.operation.traits.weights
        if (is_free or is_small or node.is_kept) and found.issuperset(node.inputs):
            found.add(node)
    return found
