"""Translates statements into instructions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from daphne_py.builtins import BUILTINS
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.expressions import Expressions, Variables, unsupported
from daphne_py.runtime.jit.merges import LoopHead, MergePoint
from daphne_py.runtime.jit.values import (
    Held,
    Layout,
    MatrixRef,
    Number,
    constant,
    layout_of,
)
from daphne_py.runtime.work import LEAST_COUNTED, Regions, work_of
from daphne_py.syntax import nodes
from daphne_py.values.types import BOOL, SI64, UI64


class Counter(NamedTuple):
    """The state of a `for` loop that has at least one pass to make."""

    value: Number
    step: Number
    passes_after: Number  # unsigned, since a loop over every si64 has 2^64 passes


class Statements(ABC):
    """Each method takes the variables before a statement, and the merge point that follows it."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.asm = expressions.asm
        self.bindings = expressions.module.bindings
        self.regions = Regions(self.bindings)
        self.written: set[str] = set()  # the matrices that have a cell assigned
        self.loops: list[tuple[MergePoint, MergePoint]] = []  # where `break` and `continue` go
        self._registers: dict[tuple[str, Layout], Held] = {}

    @abstractmethod
    def begin(self, node: nodes.Statement) -> None:
        """Called before code that has no effect until nothing in it can fail any more."""

    @abstractmethod
    def leave(self, node: nodes.Return, names: Variables) -> None:
        """Emits a `return`."""

    def assign(self, name: str, value: Held, names: Variables) -> None:
        key = name, layout_of(value)
        if key not in self._registers:
            self._registers[key] = self.asm.holder(key[1])
        self.asm.move(self._registers[key], value)
        names[name] = self._registers[key]

    def jump_out(self, word: str, names: Variables) -> None:
        self.loops[-1][word == "continue"].jump(names)

    def statement(self, node: nodes.Statement, names: Variables, successor: MergePoint) -> None:
        match node:
            case nodes.Block():
                self._block(node, names, successor)
            case nodes.Assignment():
                self._assignment(node, names)
                successor.jump(names)
            case nodes.ExpressionStatement():
                self._expression_statement(node, names, successor)
            case nodes.Return():
                self.begin(node)
                self.leave(node, names)
            case nodes.If():
                self._if(node, names, successor)
            case nodes.While():
                self.while_loop(node, names, successor, tests_first=not node.body_first)
            case nodes.For():
                self._for(node, names, successor)
            case nodes.ForEach():
                raise unsupported(node, "a loop goes over a list or a dict")
            case _:
                raise unsupported(node, "something is defined")

    def _block(self, node: nodes.Block, names: Variables, successor: MergePoint) -> None:
        before: MergePoint | list[Variables] = [names]
        for statement in node.statements:
            after = MergePoint(self.asm)
            for version in before:
                self.statement(statement, version, after)
            before = after
        for version in before:
            successor.jump(version)

    def _unless(self, condition: nodes.Expression, names: Variables, otherwise: MergePoint) -> None:
        self.begin(nodes.ExpressionStatement(condition.span, condition))
        self.asm.branch(self.expressions.number(condition, names), otherwise.label_for(names))

    def _assignment(self, node: nodes.Assignment, names: Variables) -> None:
        self.begin(node)
        results = self.expressions.results(node.value, names)
        if len(results) != len(node.targets):
            raise unsupported(node, "the number of results is wrong")
        for (variable, region), value in zip(node.targets, results, strict=True):
            if region is None:
                self.assign(variable.name, value, names)
                continue
            if isinstance(region, nodes.Member) or region.target is not variable:
                raise unsupported(node, "a member of a list or a dict is assigned")
            if len(results) > 1:
                raise unsupported(node, "one of several results goes into a cell")
            matrix = self.expressions.value(variable, names)
            place = self.expressions.subscripts(region, matrix, names)
            if isinstance(matrix, MatrixRef) and matrix.name:
                self.written.add(matrix.name)
                cells.write(self.asm, matrix, *place, value)
            else:  # a function changes its own copy, which must be small
                copy = cells.changed(self.asm, cells.held(self.asm, matrix), *place, value)
                self.assign(variable.name, copy, names)

    def _expression_statement(
        self, node: nodes.ExpressionStatement, names: Variables, successor: MergePoint
    ) -> None:
        if word := self.bindings.jumps.get(node):
            self.jump_out(word, names)
            return
        self.begin(node)
        called = isinstance(node.value, nodes.Call) and self.bindings.builtins.get(node.value)
        if called is BUILTINS["stop"] and node.value not in self.bindings.callees:
            self.asm.emit("jump", self.asm.fault_label)
        else:
            self.expressions.results(node.value, names)
            successor.jump(names)

    def _if(self, node: nodes.If, names: Variables, successor: MergePoint) -> None:
        otherwise = MergePoint(self.asm) if node.otherwise else successor
        self._unless(node.condition, names, otherwise)
        self._branch(node.then, names, successor)
        if node.otherwise:
            for version in otherwise:
                self._branch(node.otherwise, version, successor)

    def _branch(self, body: nodes.Statement, names: Variables, successor: MergePoint) -> None:
        if (work := work_of(self.regions.split(body)[0])) >= LEAST_COUNTED:
            self.asm.count(work)
        self.statement(body, names, successor)

    def while_loop(
        self, node: nodes.While, names: Variables, successor: MergePoint, tests_first: bool
    ) -> None:
        def test(current: Variables) -> None:
            self._unless(node.condition, current, successor)

        self._loop(node, names, successor, *((test, None) if tests_first else (None, test)))

    def _for(self, node: nodes.For, names: Variables, successor: MergePoint) -> None:
        asm = self.asm
        self.begin(node)
        bounds = [
            self.expressions.number(n, names) for n in (node.start, node.stop, node.step) if n
        ]
        start, stop, *given = (asm.convert(bound, SI64) for bound in bounds)
        if given:
            step = asm.copy(given[0])
            asm.require("not_equal", step, 0)
            ascends = asm.compute("greater", BOOL, step, 0)
        else:
            ascends = asm.compute("less_equal", BOOL, start, stop)
            step = asm.compute("select", SI64, ascends, constant(1), constant(-1))
        low = asm.compute("select", SI64, ascends, start, stop)
        high = asm.compute("select", SI64, ascends, stop, start)
        passes = asm.convert(asm.compute("subtract", SI64, high, low), UI64)
        if given:
            asm.branch(asm.compute("less_equal", BOOL, low, high), successor.label_for(names))
            stride = asm.convert(asm.compute("abs", SI64, step), UI64)
            passes = asm.compute("divide", UI64, passes, stride)
        self.counted_loop(node, Counter(asm.copy(start), step, asm.copy(passes)), names, successor)

    def counted_loop(
        self, node: nodes.For, counter: Counter, names: Variables, successor: MergePoint
    ) -> None:
        asm = self.asm

        def set_variable(current: Variables) -> None:
            self.assign(node.variable.name, counter.value._replace(is_cell=False), current)

        def advance(current: Variables) -> None:
            asm.branch(counter.passes_after, successor.label_for(current))
            asm.move(counter.passes_after, asm.compute("subtract", UI64, counter.passes_after, 1))
            asm.move(counter.value, asm.compute("add", SI64, counter.value, counter.step))

        self._loop(node, names, successor, set_variable, advance)

    def _loop(
        self,
        node: nodes.For | nodes.While,
        names: Variables,
        successor: MergePoint,
        before_pass: Callable[[Variables], None] | None,
        after_pass: Callable[[Variables], None] | None,
    ) -> None:
        head = LoopHead(self.asm, visible=names)
        head.jump(names)
        for start in head:
            self.asm.loops += 1
            ends = MergePoint(self.asm)
            self.loops.append((successor, ends))
            if before_pass:
                before_pass(start)
            self.asm.count(self.regions.pass_work(node))
            self.statement(node.body, start, ends)
            self.loops.pop()
            for end in ends:
                if after_pass:
                    after_pass(end)
                self.asm.emit("poll")
                head.jump(end)
