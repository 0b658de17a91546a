"""Expressions as closures. Each gives the errors of its own operation its own position."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from daphne_kernels.reference import reorganize
from daphne_kernels.registry import Operation
from daphne_py.builtins import BUILTINS, indexing, members
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.casts import cast
from daphne_py.builtins.data.frames import labelled_frame
from daphne_py.builtins.literals import matrix_literal, single_cell
from daphne_py.builtins.operators import BINARY
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.resolve.expressions import kernel_hint
from daphne_py.resolve.last_uses import LastUses
from daphne_py.resolve.operators import operator_of
from daphne_py.resolve.overloads import not_callable, require_results
from daphne_py.resolve.program import Bindings
from daphne_py.runtime import moves
from daphne_py.runtime.closures import Env, Evaluate
from daphne_py.runtime.function_values import BuiltinValue, UserFunctionValue
from daphne_py.runtime.functions import ModuleContext, Overloads
from daphne_py.runtime.jit.hot import hot_map
from daphne_py.runtime.jit.trees import Apply, Trees
from daphne_py.runtime.machine import Machine
from daphne_py.syntax import nodes
from daphne_py.values.casts import to_scalar
from daphne_py.values.function import Function
from daphne_py.values.types import OF_SCALAR
from daphne_py.values.value import Value


class Expressions:
    """Builds the closures for the expressions of one script or function."""

    def __init__(
        self,
        machine: Machine,
        bindings: Bindings,
        slots: dict[str, int],
        functions: dict[str, Overloads],
        last_uses: LastUses,
    ) -> None:
        self.machine = machine
        self.bindings = bindings
        self.slots = slots
        self.functions = functions
        self.last_uses = last_uses
        self.module = ModuleContext(
            bindings, functions, machine.context.operations, machine.context.warn
        )
        self.trees = Trees(bindings, machine.deferred) if machine.jit else None

    def build(self, node: nodes.Expression, wanted: int | None = 1) -> Evaluate:
        """Where other than one result is `wanted`, a call may give None or a sequence of them."""
        match node:
            case nodes.Name() if node in self.bindings.function_names:
                return self._function(node)
            case nodes.Name():
                read = moves.move if node in self.last_uses.moved else itemgetter
                return read(self.slots[node.name])
            case nodes.Literal() | nodes.ScriptArgument():
                return _constant(self.bindings.constants[node])
            case nodes.Binary() if node.operator in BINARY:
                return self._binary(node)
            case nodes.Call(member=nodes.Member() as member):
                return self._member_call(node, member, wanted)
            case nodes.Call() if node in self.bindings.callees:
                return self._variable_call(node, wanted)
            case nodes.Call():
                if builtin := self.bindings.builtins.get(node):
                    return self._builtin_call(node, builtin, wanted)
                return self._user_call(node, wanted)
            case nodes.Binary() | nodes.Unary() | nodes.Conditional():
                operation, apply = operator_of(node)
                site = self.site(node.span, operation)
                return self._applied(node, site, partial(apply, site))
            case nodes.Cast():
                site = self.site(node.span, None)
                return self._applied(node, site, lambda values: cast(site, values[0], node.target))
            case nodes.Index() | nodes.Filter():
                return self._index(node)
            case nodes.Member():
                parts = [self.build(node.target), self.key(node)]
                return _of_many(node.span, lambda values: members.read(*values), parts)
            case nodes.MatrixLiteral():
                return self._matrix_literal(node)
            case nodes.FrameLiteral():
                count, parts = len(node.labels), [self.build(n) for n in nodes.operands(node)]
                return _of_many(node.span, lambda v: labelled_frame(v[:count], v[count:]), parts)

    def site(self, span: Span, operation: Operation | None, hint: nodes.Name | None = None) -> Site:
        return Site(self.machine.context, span, operation, kernel_hint(hint))

    def _step(self, node: nodes.Expression, site: Site, plain: Apply) -> Apply:
        """What computes the node from its operands' values. It must be made before they are."""
        return self.trees.step(node, site, plain) if self.trees else plain

    def _applied(self, node: nodes.Expression, site: Site, plain: Apply) -> Evaluate:
        apply = self._step(node, site, plain)
        return _of_many(node.span, apply, [self.build(each) for each in nodes.operands(node)])

    def _optional(self, node: nodes.Expression | None) -> Evaluate:
        return _constant(None) if node is None else self.build(node)

    def _operand(self, node: nodes.Expression) -> Evaluate:
        """An operator leaves scalars and small matrices in their variables, which is quicker."""
        return itemgetter(self.slots[node.name]) if type(node) is nodes.Name else self.build(node)

    def _argument(self, node: nodes.Expression) -> Evaluate:
        is_variable = node not in self.bindings.function_names
        if isinstance(node, nodes.Name) and is_variable and node in self.last_uses.backed_up:
            return moves.move_with_backup(self.slots[node.name])
        return self.build(node)

    def _binary(self, node: nodes.Binary) -> Evaluate:
        span, operator = node.span, BINARY[node.operator]
        site = self.site(span, operator.operation, node.hint)
        apply = self._step(node, site, partial(operator.apply, site))
        left, right = self._operand(node.left), self._operand(node.right)
        moved, sides = self.last_uses.moved, (node.left, node.right)
        spent = [self.slots[n.name] for n in sides if type(n) is nodes.Name and n in moved]
        shortcuts = {} if site.hint else operator.shortcuts
        context = self.machine.context
        is_watched = site.hint or context.backend or context.on_kernel
        # Scalar loops spend their time here. So a variable on the left and a constant on the right
        # take no call, and the shortcut for the last pair of types is kept at hand.
        slot = self.slots[node.left.name] if isinstance(node.left, nodes.Name) else None
        constant = right([]) if isinstance(node.right, nodes.Literal) else None
        type_a: type | None = None
        type_b: type | None = None
        shortcut: Any = None
        rest = is_watched, operator, spent, apply  # as one, since a call copies each outer name

        def binary(env: Env) -> Any:
            nonlocal type_a, type_b, shortcut
            a = left(env) if slot is None else env[slot]
            b = right(env) if constant is None else constant
            if type(a) is not type_a or type(b) is not type_b:
                type_a, type_b, shortcut = type(a), type(b), shortcuts.get((type(a), type(b)))
            try:
                if shortcut is not None and context.computes:
                    try:
                        return shortcut(a, b)
                    except (ValueError, OverflowError):
                        pass
                is_watched, operator, spent, apply = rest
                is_plain = context.computes and not (is_watched or context.operations)
                if is_plain and (result := operator.on_small(a, b)):
                    return result
                pair = [a, b]
                del a, b
                for each in spent:
                    env[each] = None
                return apply(pair)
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
                wrap = partial(single_cell, self.site(node.span, None))
            case nodes.Cast(target=("matrix", None), operand=inner):
                wrap = partial(cast, self.site(node.span, None), target=node.target)
            case nodes.Call(
                arguments=[inner, nodes.Literal(value=1), nodes.Literal(value=1)],
                keywords=[],
                hint=None,
            ) if (
                self.bindings.builtins.get(node) is BUILTINS["fill"]
                and node not in self.bindings.callees
            ):
                wrap = partial(_filling, self.site(node.span, None))
            case _:
                return self.build(node)
        value = self.build(inner)

        def cell(env: Env) -> Any:
            try:
                return result if type(result := value(env)) in OF_SCALAR else wrap(result)
            except FAILURES as failure:
                raise located(failure, node.span) from failure.__cause__

        return cell

    def subscripts(self, node: nodes.Index | nodes.Filter) -> tuple[Evaluate, Evaluate]:
        is_filter = isinstance(node, nodes.Filter)
        return self._subscript(node.rows, is_filter), self._subscript(node.columns, is_filter)

    def key(self, node: nodes.Member) -> Evaluate:
        return self._subscript(node.key, is_filter=False)

    def _subscript(self, subscript: nodes.Subscript, is_filter: bool) -> Evaluate:
        if isinstance(subscript, nodes.Range):
            start, stop = self._optional(subscript.start), self._optional(subscript.stop)
            return lambda env: indexing.Bounds(start(env), stop(env))
        value = self._optional(subscript)
        return (lambda env: indexing.Bits(value(env))) if is_filter and subscript else value

    def comparison_watch(self, node: nodes.Index | nodes.Filter) -> Callable[..., None] | None:
        """What takes the target and the subscripts, if one of them is a comparison."""
        compared = self.bindings.comparisons
        axes = [axis for axis, each in enumerate(nodes.positions(node)) if each in compared]
        if not axes:
            return None
        site = self.site(node.span, None)

        def watch(target: Value, *subscripts: indexing.Subscript) -> None:
            for axis in axes:
                indexing.warn_of_comparison(site, target, axis, subscripts[axis])

        return watch

    def _index(self, node: nodes.Index | nodes.Filter) -> Evaluate:
        target, (rows, columns) = self.build(node.target), self.subscripts(node)
        site = self.site(node.span, reorganize.extract)
        read: Callable[[Site, Any, Any, Any], Value] = indexing.read
        if watch := self.comparison_watch(node):

            def read(site: Site, target: Any, rows: Any, columns: Any) -> Value:
                watch(target, rows, columns)
                return indexing.read(site, target, rows, columns)

        def index(env: Env) -> Value:
            try:
                return read(site, target(env), rows(env), columns(env))
            except FAILURES as failure:
                raise located(failure, site.span) from failure.__cause__

        return index

    def _matrix_literal(self, node: nodes.MatrixLiteral) -> Evaluate:
        elements = [self.build(element) for element in node.elements]
        site = self.site(node.span, None)
        if len(elements) == 1 and not (node.rows or node.columns):
            return _of_many(node.span, lambda values: single_cell(site, values[0]), elements)
        operands = [*elements, self._optional(node.rows), self._optional(node.columns)]
        return _of_many(
            node.span, lambda values: matrix_literal(site, values[:-2], *values[-2:]), operands
        )

    def _builtin_call(self, node: nodes.Call, builtin: Builtin, wanted: int | None) -> Evaluate:
        call = self._builtin_step(node, builtin, wanted)
        return _of_many(node.span, call, [self.build(argument) for argument in node.arguments])

    def _builtin_step(self, node: nodes.Call, builtin: Builtin, wanted: int | None) -> Apply:
        count, keywords = len(node.arguments), [keyword.name for keyword in node.keywords]
        site = self.site(node.span, builtin.operation, node.hint)
        call = self._step(node, site, builtin.caller(site, count, keywords))
        if builtin is BUILTINS["map"] and self.machine.jit:
            call = hot_map(self.machine, call, builtin.bound(count, keywords)[0][1] or 0)
        if builtin.result_count is not None:
            return call

        def counting(values: list[Any]) -> Any:
            results = call(values)
            require_results(node.name, len(results), wanted)
            return results[0] if wanted == 1 else results

        return counting

    def _overloads(self, name: str, span: Span) -> Overloads:
        # Looked up on each call, so that a function sees the latest definition of another.
        if name not in self.functions:
            raise DaphneError("unknown-name", f"`{name}` is no longer defined", span)
        return self.functions[name]

    def _function(self, node: nodes.Name) -> Evaluate:
        builtin, name, span = self.bindings.function_names[node], node.name, node.span
        fixed = builtin and BuiltinValue(builtin, self.machine.context, span)
        slot = self.slots[name] if node in self.bindings.overridable else None

        def function(env: Env) -> Any:
            if slot is not None and isinstance(env[slot], Function):
                return env[slot]
            return fixed or UserFunctionValue(name, self._overloads(name, span), self.machine, span)

        return function

    def _variable_call(self, node: nodes.Call, wanted: int | None) -> Evaluate:
        slot, name, span = self.slots[node.name], node.name, node.span
        keywords = tuple(keyword.name for keyword in node.keywords)
        builtin = self.bindings.builtins.get(node)
        call_builtin = builtin and self._builtin_step(node, builtin, wanted)
        arguments = [self.build(argument) for argument in node.arguments]
        has_namesake, call = node in self.bindings.overridable, self.machine.stack.call

        def variable_call(env: Env) -> Any:
            callee = env[slot] if isinstance(env[slot], Function) else None
            if not (callee or has_namesake):
                raise not_callable(name, env[slot]).at(span)
            values = [argument(env) for argument in arguments]
            if callee:
                results = callee.call_at(span, values, keywords, wanted)
            elif call_builtin:
                try:
                    return call_builtin(values)
                except FAILURES as failure:
                    raise located(failure, span) from failure.__cause__
            else:
                results = call(self._overloads(name, span), values, keywords, wanted, span)
            return results[0] if wanted == 1 else results

        return variable_call

    def _member_call(self, node: nodes.Call, member: nodes.Member, wanted: int | None) -> Evaluate:
        read, keywords = self.build(member), tuple(keyword.name for keyword in node.keywords)
        arguments = [self.build(argument) for argument in node.arguments]

        def member_call(env: Env) -> Any:
            if not isinstance(callee := read(env), Function):
                raise not_callable(node.name, callee).at(node.span)
            results = callee.call_at(node.span, [each(env) for each in arguments], keywords, wanted)
            return results[0] if wanted == 1 else results

        return member_call

    def _user_call(self, node: nodes.Call, wanted: int | None) -> Evaluate:
        arguments = [self._argument(argument) for argument in node.arguments]
        keywords = tuple(keyword.name for keyword in node.keywords)
        call, find, name, span = self.machine.stack.call, self._overloads, node.name, node.span

        def user_call(env: Env) -> Any:
            values = [argument(env) for argument in arguments]
            results = call(find(name, span), values, keywords, wanted, span)
            return results[0] if wanted == 1 else results

        return user_call


def _constant(value: Value | None) -> Evaluate:
    return lambda env: value


def _filling(site: Site, value: Value) -> Value:
    return to_scalar(site.item(value), "`value` of fill")


def _of_many(span: Span, operation: Apply, operands: list[Evaluate]) -> Evaluate:
    only = operands[0] if len(operands) == 1 else None

    def evaluate(env: Env) -> Any:
        values = [operand(env) for operand in operands] if only is None else [only(env)]
        try:
            return operation(values)
        except FAILURES as failure:
            raise located(failure, span) from failure.__cause__

    return evaluate
