"""Expressions as closures. Each gives the errors of its own operation its own position."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from daphne_kernels.reference import elementwise, reorganize
from daphne_kernels.registry import Operation
from daphne_py.builtins import BUILTINS, indexing
from daphne_py.builtins.declaration import Builtin
from daphne_py.builtins.frames import labelled_frame
from daphne_py.builtins.kinds import FUNCTION, ScriptFunction
from daphne_py.builtins.linear_algebra import multiply
from daphne_py.builtins.literals import matrix_literal
from daphne_py.builtins.operators import BINARY, UNARY, choose
from daphne_py.builtins.site import Context, Site
from daphne_py.check.expressions import binary_operation, kernel_hint
from daphne_py.check.overloads import require_results
from daphne_py.check.program import Bindings
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.runtime.closures import Env, Evaluate
from daphne_py.runtime.functions import CallStack, Overloads
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import Progress
from daphne_py.syntax import nodes
from daphne_py.values.casts import as_matrix, cast, to_scalar
from daphne_py.values.types import BY_NAME, OF_SCALAR
from daphne_py.values.value import Value

# A call from a builtin back into the script passes through C, whose stack is small.
_CALLBACK_WEIGHT = 50


class Machine(NamedTuple):
    """What all the code of one interpreter runs on."""

    context: Context
    stack: CallStack
    profiler: Profiler | None
    progress: Progress | None
    jit: bool  # whether to fuse expressions and compile loops


class Expressions:
    """Builds the closures for the expressions of one script or function."""

    def __init__(
        self,
        machine: Machine,
        bindings: Bindings,
        slots: dict[str, int],
        functions: dict[str, Overloads],
    ) -> None:
        self.machine = machine
        self.bindings = bindings
        self.slots = slots
        self.functions = functions

    def build(self, node: nodes.Expression, wanted: int | None = 1) -> Evaluate:
        """Where other than one result is `wanted`, a call may give None or a sequence of them."""
        match node:
            case nodes.Name():
                return itemgetter(self.slots[node.name])
            case nodes.Literal() | nodes.ScriptArgument():
                return _constant(self.bindings.constants[node])
            case nodes.Binary():
                return self._binary(node)
            case nodes.Call():
                if builtin := self.bindings.builtins.get(node):
                    return self._builtin_call(node, builtin, wanted)
                return self._user_call(node, wanted)
            case nodes.Unary():
                operator = UNARY[node.operator]
                site = self._site(node.span, operator.operation)
                return _of_one(
                    node.span, lambda x: operator.apply(site, x), self.build(node.operand)
                )
            case nodes.Cast():
                target = node.target
                return _of_one(node.span, lambda x: cast(x, target), self.build(node.operand))
            case nodes.Conditional():
                site = self._site(node.span, elementwise.select)
                operands = [self.build(operand) for operand in nodes.operands(node)]
                return _of_many(node.span, lambda values: choose(site, *values), operands)
            case nodes.Index() | nodes.Filter():
                return self._index(node)
            case nodes.MatrixLiteral():
                return self._matrix_literal(node)
            case nodes.FrameLiteral():
                count, parts = len(node.labels), [self.build(n) for n in nodes.operands(node)]
                return _of_many(node.span, lambda v: labelled_frame(v[:count], v[count:]), parts)

    def _site(
        self, span: Span, operation: Operation | None, hint: nodes.Name | None = None
    ) -> Site:
        return Site(self.machine.context, span, operation, kernel_hint(hint))

    def _optional(self, node: nodes.Expression | None) -> Evaluate:
        return _constant(None) if node is None else self.build(node)

    def _binary(self, node: nodes.Binary) -> Evaluate:
        left, right, span = self.build(node.left), self.build(node.right), node.span
        site = self._site(span, binary_operation(node.operator), node.hint)
        if node.operator == "@":
            return _of_many(span, lambda pair: multiply(site, *pair), [left, right])
        operator = BINARY[node.operator]
        shortcuts = {} if site.hint else operator.shortcuts
        # Scalar loops spend their time here. So a variable on the left and a constant on the right
        # take no call, and the shortcut for the last pair of types is kept at hand.
        slot = self.slots[node.left.name] if isinstance(node.left, nodes.Name) else None
        constant = right([]) if isinstance(node.right, nodes.Literal) else None
        last: tuple[type | None, type | None, Any] = None, None, None

        def binary(env: Env) -> Any:
            nonlocal last
            a = left(env) if slot is None else env[slot]
            b = right(env) if constant is None else constant
            type_a, type_b, shortcut = last
            if type(a) is not type_a or type(b) is not type_b:
                shortcut = shortcuts.get((type(a), type(b)))
                last = type(a), type(b), shortcut
            try:
                if shortcut is not None:
                    try:
                        return shortcut(a, b)
                    except (ValueError, OverflowError):
                        pass
                pair = [a, b]
                del a, b
                return operator.apply(site, pair)
            except FAILURES as failure:
                raise located(failure, span) from None

        return binary

    def cell_value(self, node: nodes.Expression) -> Evaluate:
        """As `build`, where a scalar serves as well as a 1x1 matrix of it.

        DAPHNE assigns only matrices to cells, so its scripts wrap each value in one of three ways.
        """
        wrap: Callable[[Any], Any]
        match node:
            case nodes.MatrixLiteral(elements=[inner], rows=None, columns=None):
                wrap = _single_cell
            case nodes.Cast(target=("matrix", None), operand=inner):
                wrap = partial(cast, target=node.target)
            case nodes.Call(
                arguments=[inner, nodes.Literal(value=1), nodes.Literal(value=1)],
                keywords=[],
                hint=None,
            ) if self.bindings.builtins.get(node) is BUILTINS["fill"]:
                wrap = partial(to_scalar, what="`value` of fill")
            case _:
                return self.build(node)
        return _of_one(
            node.span, lambda x: x if type(x) in OF_SCALAR else wrap(x), self.build(inner)
        )

    def subscripts(self, node: nodes.Index | nodes.Filter) -> tuple[Evaluate, Evaluate]:
        is_filter = isinstance(node, nodes.Filter)
        return self._subscript(node.rows, is_filter), self._subscript(node.columns, is_filter)

    def _subscript(self, subscript: nodes.Subscript, is_filter: bool) -> Evaluate:
        if isinstance(subscript, nodes.Range):
            start, stop = self._optional(subscript.start), self._optional(subscript.stop)
            return lambda env: indexing.Bounds(start(env), stop(env))
        value = self._optional(subscript)
        return (lambda env: indexing.Bits(value(env))) if is_filter and subscript else value

    def _index(self, node: nodes.Index | nodes.Filter) -> Evaluate:
        target, (rows, columns) = self.build(node.target), self.subscripts(node)
        site, read = self._site(node.span, reorganize.extract), indexing.read

        def index(env: Env) -> Value:
            try:
                return read(site, target(env), rows(env), columns(env))
            except FAILURES as failure:
                raise located(failure, site.span) from failure.__cause__

        return index

    def _matrix_literal(self, node: nodes.MatrixLiteral) -> Evaluate:
        elements = [self.build(element) for element in node.elements]
        if len(elements) == 1 and not (node.rows or node.columns):
            return _of_one(node.span, _single_cell, elements[0])
        operands = [*elements, self._optional(node.rows), self._optional(node.columns)]
        return _of_many(
            node.span, lambda values: matrix_literal(values[:-2], *values[-2:]), operands
        )

    def _builtin_call(self, node: nodes.Call, builtin: Builtin, wanted: int | None) -> Evaluate:
        count, keywords = len(node.arguments), [keyword.name for keyword in node.keywords]
        passed = {at for each, at in builtin.bound(count, keywords) if each.kind is FUNCTION}
        arguments = [
            self._passed_function(argument) if at in passed else self.build(argument)
            for at, argument in enumerate(node.arguments)
        ]
        call = builtin.caller(self._site(node.span, builtin.operation, node.hint), count, keywords)
        if builtin.result_count is not None:
            return _of_many(node.span, call, arguments)

        def counting(values: list[Any]) -> Any:
            results = call(values)
            require_results(node.name, len(results), wanted)
            return results[0] if wanted == 1 else results

        return _of_many(node.span, counting, arguments)

    def _overloads(self, name: str, span: Span) -> Overloads:
        # Looked up on each call, so that a function sees the latest definition of another.
        if name not in self.functions:
            raise DaphneError("unknown-name", f"`{name}` is no longer defined", span)
        return self.functions[name]

    def _passed_function(self, node: nodes.Expression) -> Evaluate:
        assert isinstance(node, nodes.Name)
        call, span = self.machine.stack.call, node.span

        def passed(env: Env) -> ScriptFunction:
            overloads = self._overloads(node.name, span)
            declared = overloads.routines[0].function.node.result_types
            return ScriptFunction(
                lambda cell: call(overloads, [cell], (), 1, span, _CALLBACK_WEIGHT)[0],
                BY_NAME.get(declared[0].value_type or "") if declared else None,
            )

        return passed

    def _user_call(self, node: nodes.Call, wanted: int | None) -> Evaluate:
        arguments = [self.build(argument) for argument in node.arguments]
        keywords = tuple(keyword.name for keyword in node.keywords)
        call, find, name, span = self.machine.stack.call, self._overloads, node.name, node.span

        def user_call(env: Env) -> Any:
            values = [argument(env) for argument in arguments]
            results = call(find(name, span), values, keywords, wanted, span)
            return results[0] if wanted == 1 else results

        return user_call


def _constant(value: Value | None) -> Evaluate:
    return lambda env: value


def _single_cell(value: Any) -> Value:
    return as_matrix(value) if type(value) in OF_SCALAR else matrix_literal([value], None, None)


def _of_one(span: Span, operation: Callable[[Any], Any], operand: Evaluate) -> Evaluate:
    def evaluate(env: Env) -> Any:
        try:
            return operation(operand(env))
        except FAILURES as failure:
            raise located(failure, span) from failure.__cause__

    return evaluate


def _of_many(
    span: Span, operation: Callable[[list[Any]], Any], operands: list[Evaluate]
) -> Evaluate:
    def evaluate(env: Env) -> Any:
        values = [operand(env) for operand in operands]
        try:
            return operation(values)
        except FAILURES as failure:
            raise located(failure, span) from failure.__cause__

    return evaluate
