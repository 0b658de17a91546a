"""The graph of recorded operations, and the executor that builds it."""

from collections.abc import Iterable, Sequence
from typing import Any

from daphne_kernels.registry import Array, Operation
from daphne_py.builtins.site import Executor, Site
from daphne_py.diagnostics import FAILURES, DaphneError, located
from daphne_py.values.compute import compute
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec, Storage


class Node(Storage):
    """A recorded operation, as the storage of its result. Nodes among its operands are edges."""

    is_kept = False  # replay's: it depends on weights alone, so it stays from one call to the next

    def __init__(
        self, site: Site, operation: Operation, operands: Sequence[Any], spec: Spec
    ) -> None:
        assert spec[0] is not None
        self.site = site
        self.operation = operation
        self.shape, self.type = spec[0], spec[1]
        self.size = spec[0][0] * spec[0][1]
        self.count = 1  # how many operations wait here, this one included
        self.inputs: list[Node] = []
        given = []
        for each in operands:
            if type(each) is Matrix and isinstance(each.storage, Node):
                each = each.storage
            if isinstance(each, Node):
                self.inputs.append(each)
                self.count += each.count
            given.append(each)
        self.operands = tuple(given)

    def become(self, other: "Node") -> None:
        """For a pass: whatever reads this node now gets the result of the other."""
        self.__class__, self.__dict__ = other.__class__, other.__dict__

    def evaluate(self) -> Matrix:
        """The result, computed one operation at a time. An error has its operation's position."""
        operands = [node.evaluate() if (node := node_of(each)) else each for each in self.operands]
        try:
            result: Matrix = compute(self.site, self.operation, operands, [(self.shape, self.type)])
        except FAILURES as failure:
            raise located(failure, self.site.span) from None
        return result

    def to_host(self) -> Array:
        return self.evaluate().to_host()


def node_of(value: object) -> Node | None:
    storage = value.storage if type(value) is Matrix else value
    return storage if isinstance(storage, Node) else None


def nodes_of(values: Iterable[object]) -> list[Node]:
    return [node for each in values if (node := node_of(each))]


class Recorder(Executor):
    """Puts off each operation that gives one matrix, until its cells are needed."""

    computes = False

    def __init__(self, pending: dict[Node, None]) -> None:
        self.pending = pending  # the nodes that nothing has used yet, oldest first

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        if len(specs) > 1 or not specs[0][0]:
            return compute(site, operation, self.force(operands), specs)
        node = Node(site, operation, operands, specs[0])
        self.release(operands)
        self.pending[node] = None
        return Matrix(node, node.type)

    def has_work(self, values: Iterable[object]) -> bool:
        return any(map(node_of, values))

    def release(self, values: Iterable[object]) -> None:
        for node in nodes_of(values):
            self.pending.pop(node, None)

    def force(self, values: Sequence[Any]) -> list[Any]:
        """The values, computed. A list changes in place, so that temporaries stay unshared."""
        values = values if type(values) is list else list(values)
        values[:] = map(self.computed, values)
        return values

    def computed(self, value: Any) -> Any:
        if (node := node_of(value)) is None:
            return value
        result = self.evaluate(node)
        self.pending.pop(node, None)
        return result

    def evaluate(self, node: Node) -> Matrix:
        return node.evaluate()


def first_error(pending: Iterable[Node], raised: DaphneError) -> DaphneError:
    """An operation that was put off comes before the one that raised, and may fail too."""
    for node in pending:
        try:
            node.evaluate()
        except DaphneError as earlier:
            earlier.calls = raised.calls
            return earlier
    return raised
