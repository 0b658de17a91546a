"""Translates calls to user functions in line. Recursion keeps its own stack in the state."""

from typing import Any

from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.overloads import choose_overload
from daphne_py.runtime.functions import MAX_CALL_DEPTH, ModuleContext, Overloads, Routine
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.assembler import WORD_BYTES, Assembler, Retry
from daphne_py.runtime.jit.expressions import Expressions, Variables, unsupported
from daphne_py.runtime.jit.merges import MergePoint
from daphne_py.runtime.jit.statements import Statements
from daphne_py.runtime.jit.tracer import traced
from daphne_py.runtime.jit.values import (
    Held,
    Layout,
    MatrixRef,
    NativeValue,
    Number,
    Unsupported,
    constant,
    is_scalar,
    layout_of,
)
from daphne_py.syntax import nodes
from daphne_py.values.conformance import conversion_cost
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Outline
from daphne_py.values.types import BOOL, SI64

STACK_WORDS = 2  # of the state: the depth of calls at the start, and the stack's address


class _Body(Statements):
    """One function, translated for one call site."""

    def __init__(self, expressions: Expressions, routine: Routine) -> None:
        super().__init__(expressions)
        self.routine = routine
        self.entry, self.done = self.asm.label(), self.asm.label()
        self.parameters: Variables = {}
        self.results: list[Held] = []
        self.is_guessed = False  # whether a recursive call needed the results before any `return`
        self.returns = False
        self.first_register = 0  # from here on, a recursive call must save them
        self.return_labels: list[int] = []  # the label after each recursive call

    def begin(self, node: nodes.Statement) -> None:
        """A function changes nothing outside it, so a fault is that of the statement calling it."""

    def leave(self, node: nodes.Return, names: Variables) -> None:
        values = [self.expressions.held(value, names) for value in node.values]
        specs = self.routine.function.node.result_types or [None] * len(values)
        numbers: list[Any] = [self.conformed(*pair) for pair in zip(values, specs, strict=True)]
        kinds = [layout_of(number) for number in numbers]
        self.results = self.results or [self.asm.holder(kind) for kind in kinds]
        if kinds != [layout_of(result) for result in self.results]:
            reason = unsupported(node, "a function's result changes type or shape")
            if not self.is_guessed:
                raise reason
            self.asm.feedback.results[self.routine.function] = kinds
            raise Retry(str(reason))
        for result, number in zip(self.results, numbers, strict=True):
            self.asm.move(result, number)
        self.returns = True
        self.asm.emit("jump", self.done)

    def conformed(self, value: NativeValue, spec: nodes.TypeSpec | None) -> NativeValue:
        cost = conversion_cost(_example(value), spec)
        if spec is None or cost == 0:
            return value
        if cost is None:
            raise unsupported(self.routine.function.node, f"a wrong type is cast to {spec}")
        value = cells.held(self.asm, value)
        return self.expressions.cast(value, spec._replace(data_type=spec.data_type or "scalar"))


def _example(value: NativeValue) -> Any:
    """Something of the same type, for the rules that choose overloads and casts."""
    if isinstance(value, MatrixRef):
        return Matrix(Outline((2, 2)), value.type)
    return value.type.scalar(1) if is_scalar(value) else traced(value)


class Calls:
    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        first = asm.reserve(STACK_WORDS)
        self.depth, self.top = (asm.load(asm.word(first + i), SI64) for i in range(STACK_WORDS))
        self.largest_save = 0  # in words
        # The code is right only while each of these names still means the same functions.
        self.assumed: list[tuple[ModuleContext, str, Overloads]] = []
        self._active: list[_Body] = []

    def call(
        self, node: nodes.Call, module: ModuleContext, arguments: list[NativeValue]
    ) -> list[Held]:
        if node.name not in module.functions:
            raise unsupported(node, f"`{node.name}` is not defined")
        self.assumed.append((module, node.name, module.functions[node.name]))
        keywords = [keyword.name for keyword in node.keywords]
        return self.call_overloads(module.functions[node.name], arguments, keywords)

    def call_overloads(
        self, overloads: Overloads, arguments: list[NativeValue], keywords: list[str]
    ) -> list[Held]:
        routines = {routine.function: routine for routine in overloads.routines}
        try:
            examples = [_example(argument) for argument in arguments]
            function, steps = choose_overload(list(routines), examples, keywords)
        except DaphneError as error:
            raise Unsupported(error.message) from None
        routine = routines[function]
        self.asm.count(overloads.least_work)
        body = _Body(Expressions(self.asm, routine.module, self.call), routine)
        given: Variables = {}
        for (variable, spec, default), (at, _) in zip(function.node.parameters, steps, strict=True):
            value = (
                arguments[at]
                if at is not None
                else body.expressions.value(default or variable, given)
            )
            value = body.conformed(value, spec)
            if variable.name in nodes.assigned([function.node.body]):
                value = cells.held_if_small(self.asm, value)
            given[variable.name] = (
                value._replace(name=None) if isinstance(value, MatrixRef) else self.asm.copy(value)
            )
        running = next((each for each in self._active if each.routine is routine), None)
        return self._recur(running, given) if running else self._inline(body, given)

    def _inline(self, body: _Body, given: Variables) -> list[Held]:
        asm, node = self.asm, body.routine.function.node
        bottom = asm.copy(self.top)
        body.first_register = len(asm.registers)
        for name, value in given.items():
            body.parameters[name] = value
            if isinstance(value, Held):
                body.assign(name, value, body.parameters)
        asm.emit("label", body.entry)
        self._active.append(body)
        body.statement(node.body, dict(body.parameters), end := MergePoint(asm))
        for names in end:
            if body.routine.function.result_count:
                asm.emit("jump", asm.fault_label)
            else:
                body.leave(nodes.Return(node.span, ()), names)
        self._active.pop()
        if not body.returns:
            raise unsupported(node, f"`{node.name}` never returns")
        asm.place(body.done)
        if body.return_labels:
            self._dispatch(body, bottom)
        return [asm.copy(result) for result in body.results]

    def _dispatch(self, body: _Body, bottom: Number) -> None:
        """Goes back to the recursive call that the stack names, if there is one."""
        asm, out = self.asm, self.asm.label()
        asm.branch(asm.compute("not_equal", BOOL, self.top, bottom), out)
        label = asm.load(asm.word(-1, self.top), SI64)
        *others, last = body.return_labels
        for other in others:
            asm.branch(asm.compute("not_equal", BOOL, label, other), other)
        asm.emit("jump", last)
        asm.emit("label", out)

    def _recur(self, body: _Body, given: Variables) -> list[Held]:
        asm, node = self.asm, body.routine.function.node
        pairs = [(body.parameters[name], value) for name, value in given.items()]
        if any(a != b if isinstance(a, MatrixRef) else a[1:] != b[1:] for a, b in pairs if a and b):
            raise unsupported(node, f"`{node.name}` calls itself with other types or matrices")
        if not body.results:
            guess: list[Layout] = [(SI64, False)] * body.routine.function.result_count
            kinds = asm.feedback.results.get(body.routine.function, guess)
            body.results, body.is_guessed = [asm.holder(kind) for kind in kinds], True
        results = {cell.operand for result in body.results for cell in result.cells}
        saved = [each for each in asm.registers[body.first_register :] if each not in results]
        size = len(saved) + 1
        self.largest_save = max(self.largest_save, size)
        asm.require("less_equal", self.depth, MAX_CALL_DEPTH - len(self._active))
        body.return_labels.append(return_label := asm.label())
        scratch = len(asm.registers)
        for position, register in enumerate([*saved, constant(return_label).operand]):
            asm.emit("store", asm.word(position, self.top).operand, register)
        self._shift(1, size)
        for parameter, value in pairs:
            if isinstance(parameter, Held) and isinstance(value, Held):
                asm.move(parameter, value)
        asm.emit("poll")
        asm.emit("jump", body.entry)
        asm.emit("label", return_label)
        self._shift(-1, size)
        for position, register in enumerate(saved):
            asm.emit("load", register, asm.word(position, self.top).operand)
        # The addresses above are dead, and no later call need save them.
        del asm.registers[scratch:]
        return [asm.copy(result) for result in body.results]

    def _shift(self, calls: int, size: int) -> None:
        asm = self.asm
        asm.move(self.depth, asm.compute("add", SI64, self.depth, calls))
        asm.move(self.top, asm.compute("add", SI64, self.top, calls * size * WORD_BYTES))
