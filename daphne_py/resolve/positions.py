"""Positions that are linear in a loop's variable, as `i`, `2 * i + 1` or `i * b:(i + 1) * b`."""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import Size

# A number, a variable's name, or a tuple of an operator or a size's name and its operands.
Term = Any
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_SIZES = ("nrow", "ncol", "ncell", "length")
_MOST_NODES = 100
_EXACT = 2**53  # below this, si64 and f64 agree with Python's integers


class _NotLinear(Exception):
    pass


def is_size(node: object, bindings: Bindings) -> TypeGuard[nodes.Call]:
    """Whether it asks for a variable's size, which no write to a part of a matrix changes."""
    return (
        type(node) is nodes.Call
        and node.name in _SIZES
        and node in bindings.builtins
        and node not in bindings.callees
        and [type(each) for each in node.arguments] == [nodes.Name]
    )


class OwnPosition(NamedTuple):
    """The ranges on one axis that a pass keeps to. Whether those of two passes meet is open."""

    counter: str
    ranges: frozenset[tuple[Term, Term, Term]]  # each a start, a stop and a limit on the stop

    def keeps_apart(self, counts: range, value_of: Callable[[str], Any]) -> bool:
        """Whether no two of these passes share a position. A negative one counts from the end."""
        terms, ends = [term for each in self.ranges for term in each], (counts[0], counts[-1])
        try:
            lowest = min(min(self._values(terms, count, value_of)) for count in ends)
            return lowest >= 0 and self.is_narrow(counts[0], counts.step, value_of)
        except _NotLinear:
            return False

    def is_narrow(self, count: int, step: int, value_of: Callable[[str], Any]) -> bool:
        """Whether all its ranges move on together, and by no less than they span."""
        bounds = [bound for each in self.ranges for bound in each[:2]]
        first, second = (self._values(bounds, at, value_of) for at in (count, count + step))
        strides = set(map(operator.sub, second, first))
        return len(strides) == 1 and bool(max(first) - min(first) <= abs(strides.pop()))

    def _values(self, terms: list[Term], count: int, value_of: Callable[[str], Any]) -> list[int]:
        def variable(name: str) -> Any:
            return count if name == self.counter else value_of(name)

        return [_value(term, variable) for term in terms]


def _value(term: Term, value_of: Callable[[str], Any]) -> int:
    match term:
        case str():
            found = value_of(term)
        case (symbol, left, right):
            found = _ARITHMETIC[symbol](_value(left, value_of), _value(right, value_of))
        case (size, name) if type(held := value_of(name)) is Matrix:
            found = {"nrow": held.rows, "ncol": held.cols, "ncell": held.size}.get(size)
        case _:
            found = term
    if type(found) is Matrix and found.size == 1:
        found = found.type.scalar(found.storage.cell(0, 0))
    if type(found) not in (int, Size, float) or not abs(found) < _EXACT or found % 1:
        raise _NotLinear
    return int(found)


class Positions:
    """Reads the subscripts in one loop."""

    def __init__(
        self,
        loop: nodes.For,
        bindings: Bindings,
        assigned: Container[str],
        written: Container[str],
        settings: Mapping[str, int],
    ) -> None:
        """`settings` counts the places that set each variable whole."""
        self.counter, self.bindings = loop.variable.name, bindings
        self.assigned, self.written = assigned, written
        self.definitions = {
            node.targets[0].variable.name: node.value
            for node in nodes.walk([loop.body])
            if isinstance(node, nodes.Assignment) and len(node.targets) == 1
            if settings[node.targets[0].variable.name] == 1
        }
        for node in nodes.walk([loop.body]):
            for variable, region in node.targets if isinstance(node, nodes.Assignment) else ():
                if region:
                    self.definitions.pop(variable.name, None)
        self._nodes_left = 0
        step = bindings.constants.get(loop.step) if type(loop.step) is nodes.Literal else "step"
        self.step: Term = step if loop.step else 1

    def shared_by(self, parts: Sequence[nodes.Expression | None]) -> OwnPosition | None:
        """For all the uses of a variable. None stands for a use of the whole."""
        for axis in (0, 1):
            with suppress(_NotLinear):
                ranges = frozenset(self._range(_subscript(part, axis)) for part in parts)
                own = OwnPosition(self.counter, ranges)
                # With a known step and no other variables, the text alone tells whether they meet.
                terms = [self.step, *(bound for each in ranges for bound in each[:2])]
                is_open = any(_has_others(term, self.counter) for term in terms)
                if is_open or own.is_narrow(0, _value(self.step, str), str):
                    return own
        return None

    def _range(self, subscript: nodes.Subscript) -> tuple[Term, Term, Term]:
        self._nodes_left = _MOST_NODES
        if not isinstance(subscript, nodes.Range):
            start = self._of_degree(1, subscript)
            return start, ("+", start, 1), 0
        start, stop = self._of_degree(1, subscript.start), self._defined(subscript.stop)
        if type(stop) is nodes.Call and stop.name == "min" and len(stop.arguments) == 2:
            if stop not in self.bindings.builtins or stop in self.bindings.callees:
                raise _NotLinear
            (limit, low), (end, high) = sorted(map(self._term, stop.arguments), key=lambda t: t[1])
            if (low, high) == (0, 1):  # a last block that is cut short
                return start, end, limit
        return start, self._of_degree(1, stop), 0

    def _defined(self, node: nodes.Expression | None) -> nodes.Expression | None:
        """What a variable of the pass stands for, if only one statement sets it."""
        while (left := self._nodes_left) and type(node) is nodes.Name:
            if node.name not in self.definitions:
                break
            node, self._nodes_left = self.definitions[node.name], left - 1
        return node

    def _of_degree(self, wanted: int, node: nodes.Expression | None) -> Term:
        term, degree = self._term(node)
        if degree != wanted:
            raise _NotLinear
        return term

    def _term(self, node: nodes.Expression | None) -> tuple[Term, int]:
        """With its degree in the loop's variable."""
        if not self._nodes_left:
            raise _NotLinear
        self._nodes_left -= 1
        match node := self._defined(node):
            case nodes.Literal() | nodes.ScriptArgument():
                # `check` may lack the arguments.
                if type(value := self.bindings.constants.get(node)) is not str:
                    return f"${node.span.text}" if value is None else value, 0
            case nodes.Name() if node.name not in self.assigned:
                return node.name, int(node.name == self.counter)
            case nodes.Binary() if node.operator in _ARITHMETIC:
                (left, first), (right, second) = self._term(node.left), self._term(node.right)
                degree = first + second if node.operator == "*" else max(first, second)
                return (node.operator, left, right), degree
            case nodes.Call(arguments=[nodes.Name(name=name)]) if is_size(node, self.bindings):
                if name in self.written or name not in self.assigned:
                    return (node.name, name), 0
        raise _NotLinear


def _subscript(part: nodes.Expression | None, axis: int) -> nodes.Subscript:
    if isinstance(part, nodes.Index):
        return part.columns if axis else part.rows
    return part.key if isinstance(part, nodes.Member) else None


def _has_others(term: Term, counter: str) -> bool:
    if isinstance(term, tuple):
        return any(_has_others(each, counter) for each in term[1:])
    return isinstance(term, str) and term != counter
