"""Translates statements into instructions. A variable must have one type wherever it is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from daphne_py.builtins import BUILTINS
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.assembler import Grid, Number, constant
from daphne_py.runtime.jit.expressions import Expressions, Names, unsupported
from daphne_py.syntax import nodes
from daphne_py.values.types import BOOL, SI64, UI64, ValueType


class Counter(NamedTuple):
    """The state of a `for` loop that has at least one pass to make."""

    value: Number
    step: Number
    passes_after: Number  # unsigned, since a loop over every si64 has 2^64 passes


class _Way(NamedTuple):
    """A place that jumps lead to, and the variables at each of them."""

    label: int
    arrivals: list[Names]


def merged(ways: list[Names]) -> Names | None:
    if not ways:
        return None
    return {
        name: held if all(way[name] == held for way in ways) else None
        for name, held in ways[0].items()
        if all(name in way for way in ways)
    }


class Statements(ABC):
    """Each method takes the variables before a statement, and gives those after it or None."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.asm = expressions.asm
        self.bindings = expressions.home.bindings
        self.written: set[str] = set()  # the matrices that have a cell assigned
        self._registers: dict[tuple[str, ValueType, bool], Number] = {}
        self.loops: list[tuple[_Way, _Way]] = []  # where `break` and `continue` go

    @abstractmethod
    def begin(self, node: nodes.Statement) -> None:
        """Called before code that has no effect until nothing in it can fail any more."""

    @abstractmethod
    def leave(self, node: nodes.Return, names: Names) -> None:
        """Emits a `return`."""

    def assign(self, name: str, value: Number, names: Names) -> None:
        key = name, value.type, value.is_cell
        if key not in self._registers:
            self._registers[key] = self.asm.variable(*key[1:])
        self.asm.move(self._registers[key], value)
        names[name] = self._registers[key]

    def jump_out(self, word: str, names: Names) -> None:
        self._jump(self.loops[-1][word == "continue"], names)

    def statement(self, node: nodes.Statement, names: Names) -> Names | None:
        match node:
            case nodes.Block():
                current: Names | None = names
                for statement in node.statements:
                    current = None if current is None else self.statement(statement, current)
                return current
            case nodes.Assignment():
                self._assignment(node, names)
                return names
            case nodes.ExpressionStatement():
                return self._expression_statement(node, names)
            case nodes.Return():
                self.begin(node)
                self.leave(node, names)
                return None
            case nodes.If():
                return self._if(node, names)
            case nodes.While():
                return self.while_loop(node, names, tests_first=not node.body_first)
            case nodes.For():
                return self._for(node, names)
        raise unsupported(node, "something is defined")

    def _jump(self, way: _Way, names: Names | None) -> None:
        if names is not None:
            way.arrivals.append(dict(names))
            self.asm.emit("jump", way.label)

    def _arrive(self, way: _Way) -> Names | None:
        if way.arrivals:
            self.asm.emit("label", way.label)
        return merged(way.arrivals)

    def _way(self) -> _Way:
        return _Way(self.asm.label(), [])

    def _unless(self, condition: nodes.Expression, names: Names, way: _Way) -> None:
        self.begin(nodes.ExpressionStatement(condition.span, condition))
        self.asm.branch(self.expressions.number(condition, names), way.label)
        way.arrivals.append(dict(names))

    def _assignment(self, node: nodes.Assignment, names: Names) -> None:
        self.begin(node)
        results = self.expressions.results(node.value, names)
        if len(results) != len(node.targets):
            raise unsupported(node, "the number of results is wrong")
        for (variable, region), value in zip(node.targets, results, strict=True):
            if region is None:
                self.assign(variable.name, value, names)
                continue
            grid = self.expressions.value(variable, names)
            if not (isinstance(grid, Grid) and grid.name and len(results) == 1):
                raise unsupported(node, f"`{variable.name}` would be copied or written in steps")
            self.written.add(grid.name)
            cells.write(self.asm, grid, *self.expressions.subscripts(region, names), value)

    def _expression_statement(self, node: nodes.ExpressionStatement, names: Names) -> Names | None:
        if word := self.bindings.jumps.get(node):
            self.jump_out(word, names)
            return None
        self.begin(node)
        if (
            isinstance(node.value, nodes.Call)
            and self.bindings.builtins.get(node.value) is BUILTINS["stop"]
        ):
            self.asm.emit("jump", self.asm.fault_label)
            return None
        self.expressions.results(node.value, names)
        return names

    def _if(self, node: nodes.If, names: Names) -> Names | None:
        otherwise, after = self._way(), self._way()
        self._unless(node.condition, names, otherwise)
        self._jump(after, self.statement(node.then, dict(names)))
        self._arrive(otherwise)
        self._jump(after, self.statement(node.otherwise, names) if node.otherwise else names)
        return self._arrive(after)

    def while_loop(self, node: nodes.While, names: Names, tests_first: bool) -> Names | None:
        def test(current: Names, after: _Way) -> None:
            self._unless(node.condition, current, after)

        def nothing(current: Names, after: _Way) -> None:
            pass

        steps = (test, nothing) if tests_first else (nothing, test)
        return self._loop(node.body, names, self._way(), *steps)

    def _for(self, node: nodes.For, names: Names) -> Names | None:
        asm, after = self.asm, self._way()
        self.begin(node)
        bounds = [
            self.expressions.number(n, names) for n in (node.start, node.stop, node.step) if n
        ]
        start, stop, *given = (asm.convert(bound, SI64) for bound in bounds)
        ascends = asm.compute("less_equal", BOOL, start, stop)
        if given:
            step = asm.copy(given[0])
            asm.require("not_equal", step, 0)
            ascends = asm.compute("greater", BOOL, step, 0)
        else:
            step = asm.compute("select", SI64, ascends, constant(1), constant(-1))
        low, high = (
            asm.compute("select", SI64, ascends, *ends) for ends in ((start, stop), (stop, start))
        )
        asm.branch(asm.compute("less_equal", BOOL, low, high), after.label)
        after.arrivals.append(dict(names))
        passes = asm.convert(asm.compute("subtract", SI64, high, low), UI64)
        if given:
            passes = asm.compute(
                "divide", UI64, passes, asm.convert(asm.compute("abs", SI64, step), UI64)
            )
        return self.counted_loop(
            node, Counter(asm.copy(start), step, asm.copy(passes)), names, after
        )

    def counted_loop(
        self, node: nodes.For, counter: Counter, names: Names, after: _Way | None = None
    ) -> Names | None:
        asm = self.asm

        def set_variable(current: Names, after: _Way) -> None:
            self.assign(node.variable.name, counter.value._replace(is_cell=False), current)

        def advance(current: Names, after: _Way) -> None:
            asm.branch(counter.passes_after, after.label)
            after.arrivals.append(dict(current))
            asm.move(counter.passes_after, asm.compute("subtract", UI64, counter.passes_after, 1))
            asm.move(counter.value, asm.compute("add", SI64, counter.value, counter.step))

        return self._loop(node.body, names, after or self._way(), set_variable, advance)

    def _loop(
        self,
        body: nodes.Statement,
        head: Names,
        after: _Way,
        before_pass: Callable[[Names, _Way], None],
        after_pass: Callable[[Names, _Way], None],
    ) -> Names | None:
        """A pass that changes a variable's type is translated again without that variable."""
        asm, top = self.asm, self.asm.label()
        marks = len(asm.instructions), len(after.arrivals)
        while True:
            onward, names = self._way(), dict(head)
            self.loops.append((after, onward))
            asm.emit("label", top)
            before_pass(names, after)
            self._jump(onward, self.statement(body, names))
            self.loops.pop()
            if (end := self._arrive(onward)) is not None:
                after_pass(end, after)
                asm.emit("poll")
                asm.emit("jump", top)
            stable = head if end is None else merged([head, end])
            if stable is None or stable == head:
                return self._arrive(after)
            head = stable
            del asm.instructions[marks[0] :], after.arrivals[marks[1] :]
