"""Branches and loops. Each callback is called once, and what it builds becomes a block."""

from collections.abc import Callable, Iterable
from typing import Any

from daphne_py.daphnelib.lazy import Scalar, Shared, Value, kind_of, operand
from daphne_py.daphnelib.nodes import Node, Part, Variable, new_block
from daphne_py.diagnostics import counted

Callback = Callable[..., Any]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def lifted(shared: Shared, value: Any) -> Value:
    """A new lazy value, so that writing to it changes no other."""
    return kind_of(value)(shared, Node(operand(value)))


class Carried:
    """The variables that go through a branch or a loop."""

    def __init__(self, shared: Shared, input_nodes: Iterable[Any]) -> None:
        if isinstance(input_nodes, Value):
            raise TypeError("`input_nodes` must be a list, as in [X]")
        inputs = list(input_nodes)
        self._shared = shared
        self._variables = [Variable() for _ in inputs]
        self._kinds = self._result_kinds = [kind_of(value) for value in inputs]
        self._start = self._assignments(map(operand, inputs))

    def body(self, callback: Callback, *counters: Variable) -> list[Part]:
        """The statements that give the variables what the callback returns."""
        with new_block() as block:
            more = [Scalar(self._shared, Node(counter)) for counter in counters]
            returned = callback(*self._values(self._kinds), *more)
            results = () if returned is None else as_tuple(returned)
            if len(results) != len(self._variables):
                raise ValueError(
                    f"the callback returns {counted(len(results), 'value')}, "
                    f"but `input_nodes` has {len(self._variables)}"
                )
            # All are computed within the block, before any variable changes.
            nodes = [Node(operand(value)) for value in results]
        self._result_kinds = [kind_of(value) for value in results]
        return [block, *self._assignments(nodes)]

    def exit_unless(self, condition: Callback) -> list[Part]:
        with new_block() as block:
            goes_on = Node(operand(condition(*self._values(self._kinds))))
        return [block, "if (", goes_on, ") {} else break;\n"]

    def results(self, *statement: Part) -> tuple[Value, ...]:
        """The variables after the statement."""
        return self._values(self._result_kinds, Node(*self._start, *statement, is_statement=True))

    def _values(self, kinds: list[type[Value]], after: Node | None = None) -> tuple[Value, ...]:
        pairs = zip(kinds, self._variables, strict=True)
        return tuple(kind(self._shared, Node(variable, after=after)) for kind, variable in pairs)

    def _assignments(self, values: Iterable[Part]) -> list[Part]:
        parts: list[Part] = []
        for variable, value in zip(self._variables, values, strict=True):
            parts += [variable, " = ", value, ";\n"]
        return parts
