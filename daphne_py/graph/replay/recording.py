"""The executor that turns a call into a graph. It computes only constants, and has no effect."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.reference.elementwise import identity, multiply, power
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array, Operation
from daphne_py.builtins.site import Executor, Site
from daphne_py.diagnostics import Span
from daphne_py.graph.record import Node, node_of
from daphne_py.graph.replay.graph import MOVES, Given, contents, option_key
from daphne_py.values.compute import compute
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import ANY_ROWS, Spec, Undecided, require_room
from daphne_py.values.types import BY_DTYPE, STR

MOST_STEPS = 30_000  # operations and passes of loops
_LARGEST_CONSTANT = 1 << 16  # in cells; a larger one is computed in every run
_MOST_CONSTANT_CELLS = 1 << 22


class CalledSite(Site):
    """For a profile: a site, with the statements that led to it, innermost first."""

    __slots__ = ("callers",)

    def __init__(self, site: Site, statements: Sequence[Span]) -> None:
        super().__init__(site.context, site.span, site.operation, site.hint)
        self.callers = tuple(statements[-2::-1])


class Recording(Executor):
    """It raises `Undecided` where the call cannot be recorded. What occurs twice gets one node."""

    computes = False

    def __init__(self, arguments: Sequence[Given], is_on_host: bool = True) -> None:
        self.givens = list(arguments)
        self.constant_cells = 0
        self.warnings: list[tuple[Site, tuple[Any, ...]]] = []
        # Each node's place in the order of recording.
        self.numbers: dict[Node, int] = {each: at for at, each in enumerate(arguments)}
        self.nodes: dict[Hashable, Node] = {}  # by operation and operands, in that order too
        self._constants: dict[Hashable, Given] = {}
        self._steps = 0
        self._is_on_host = is_on_host
        self.statements: Sequence[Span] | None = None  # under way, if there is a profile

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        self.before_loop(1)
        shape, value_type = specs[0]
        is_small = not shape or 0 <= shape[0] * shape[1] <= _LARGEST_CONSTANT
        if is_small and not any(map(node_of, operands)):
            return compute(site, operation, operands, specs)
        if len(specs) > 1 or not shape or shape[0] == ANY_ROWS or value_type is STR:
            raise Undecided
        # The evaluator would give a sparse matrix, or write the argument without copying it.
        if operation.traits.nonzeros or (operation is assign and _is_argument(operands[0])):
            raise Undecided
        if self._is_on_host and not operation.traits.view:
            require_room(shape, value_type)
        given = [self._operand(each) for each in operands]
        if operation is identity:
            node = given[0]
        elif operation is power and (exponent := _small_exponent(site, operands)):
            node = self._node(site, multiply, [given[0], given[0]], specs[0])
            if exponent == 3:
                node = self._node(site, multiply, [node, given[0]], specs[0])
        else:
            node = self._node(site, operation, given, specs[0])
        return Matrix(node, value_type, shape)

    def allows_shortcut(self) -> bool:
        self.before_loop(1)
        return True

    def lacks_cells(self, value: object) -> bool:
        return self._is_on_host and node_of(value) is not None

    def before_effect(self) -> None:
        raise Undecided

    def before_loop(self, passes: int) -> None:
        self._steps += passes
        if self._steps > MOST_STEPS:
            raise Undecided

    def warn(self, site: Site, *warning: Any) -> None:
        """It is given once the replay has succeeded. Nothing can have been printed in between."""
        self.warnings.append((site, warning))

    def watch_integer_power(self, site: Site, base: Any, exponent: Any) -> None:
        if node_of(exponent):
            raise Undecided
        super().watch_integer_power(site, base, exponent)

    def roots(self, results: Sequence[Node]) -> list[Node]:
        """The results, and then the unused nodes at which the evaluator might raise an error."""
        used = {*results, *(each for node in self.nodes.values() for each in node.inputs)}
        if all(node in used for node in self.nodes.values()):
            return list(results)
        needed, further = set(results), []
        for node in reversed(self.nodes.values()):
            if node not in needed and _may_fail(node):
                further.append(node)
                needed.add(node)
            if node in needed:
                needed.update(node.inputs)
        return [*results, *further]

    def _node(self, site: Site, operation: Operation, operands: list[Any], spec: Spec) -> Node:
        numbers = self.numbers
        parts = [numbers[e] if isinstance(e, Node) else option_key(e) for e in operands]
        key = operation, site.hint, spec, *parts
        if (node := self.nodes.get(key)) is None:
            if self.statements is not None:
                site = CalledSite(site, self.statements)
            node = self.nodes[key] = Node(site, operation, operands, spec)
            numbers[node] = len(numbers)
        return node

    def _operand(self, value: Any) -> Any:
        if node := node_of(value):
            return node
        if type(value) is Matrix:
            if value.is_sparse or value.type is STR:
                raise Undecided
            return self._constant(value.to_host())
        return self._constant(value) if isinstance(value, np.ndarray | np.generic) else value

    def _constant(self, given: Array | np.generic) -> Given:
        array = np.asarray(given, order="C")
        if array.dtype.hasobject:
            raise Undecided
        if (leaf := self._constants.get(key := contents(array))) is None:
            self.constant_cells += array.size
            if self.constant_cells > _MOST_CONSTANT_CELLS:
                raise Undecided
            leaf = Given(len(self.givens), array.shape, BY_DTYPE[array.dtype])
            leaf.constant, self._constants[key] = array, leaf
            self.givens.append(leaf)
            self.numbers[leaf] = len(self.numbers)
        return leaf


def _is_argument(value: Any) -> bool:
    return type(leaf := node_of(value)) is Given and leaf.constant is None


def _small_exponent(site: Site, operands: Sequence[Any]) -> int | None:
    """2 or 3, which become products, since no later pass may look at a constant's value."""
    exponent = operands[1]
    if site.hint or node_of(exponent) or exponent.size != 1 or not operands[0].type.is_float:
        return None
    value = (exponent.to_host() if type(exponent) is Matrix else exponent).item()
    return int(value) if value in (2, 3) else None


def _may_fail(node: Node) -> bool:
    traits = node.operation.traits
    on_floats = node.type.is_float and (traits.cellwise or traits.weights)
    return bool(node.site.hint or traits.has_domain or not (on_floats or node.operation in MOVES))
