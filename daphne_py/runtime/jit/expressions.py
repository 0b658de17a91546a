"""Translates scalar expressions into instructions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from daphne_kernels.registry import Operation
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.expressions import kernel_hint
from daphne_py.resolve.operators import operator_of
from daphne_py.runtime.functions import ModuleContext
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.assembler import (
    Assembler,
    MatrixRef,
    Number,
    Retry,
    Traced,
    Tracer,
    Unsupported,
    constant,
)
from daphne_py.syntax import nodes
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BY_NAME, OF_SCALAR, SI64, SIZE, STR

NativeValue: TypeAlias = Number | MatrixRef
# None marks a variable that has no one type here, or one that native code cannot hold.
Variables: TypeAlias = dict[str, NativeValue | None]


def unsupported(node: nodes.Expression | nodes.Statement, what: str) -> Unsupported:
    return Unsupported(f"{what} on line {node.span.line}")


class Expressions:
    def __init__(
        self,
        asm: Assembler,
        module: ModuleContext,
        call_user: Callable[[nodes.Call, ModuleContext, list[NativeValue]], list[Number]],
    ) -> None:
        self.asm = asm
        self.module = module
        self.call_user = call_user

    def number(self, node: nodes.Expression, names: Variables) -> Number:
        value = self.value(node, names)
        if isinstance(value, MatrixRef):
            raise unsupported(node, "a whole matrix is used")
        return value

    def results(self, node: nodes.Expression, names: Variables) -> list[Number]:
        if isinstance(node, nodes.Call) and node not in self.module.bindings.builtins:
            self._require_named_call(node, names)
            arguments = [self.value(argument, names) for argument in node.arguments]
            return self.call_user(node, self.module, arguments)
        return [self.number(node, names)]

    def _require_named_call(self, node: nodes.Call, names: Variables) -> None:
        """A variable of the function's name must be known to hold no function."""
        if node.member:
            raise unsupported(node, "a member of a list or a dict is called")
        if callee := self.module.bindings.callees.get(node):
            if node not in self.module.bindings.overridable:
                raise unsupported(node, f"the variable `{node.name}` is called")
            self._variable(callee, names)

    def value(self, node: nodes.Expression, names: Variables) -> NativeValue:
        if isinstance(node, nodes.Binary | nodes.Call) and kernel_hint(node.hint):
            raise unsupported(node, "a kernel is hinted at")
        match node:
            case nodes.Name() if node not in self.module.bindings.function_names:
                return self._variable(node, names)
            case nodes.Literal() | nodes.ScriptArgument():
                value = self.module.bindings.constants[node]
                if not isinstance(value, str):
                    return constant(value, OF_SCALAR[type(value)])
            case nodes.Binary() | nodes.Unary() | nodes.Conditional():
                operation, apply = operator_of(node)
                if operation.traits.cellwise:
                    return self._traced(node, names, operation, apply)
            case nodes.Cast() if node.target.data_type in (None, "scalar", "matrix"):
                return self.cast(self.number(node.operand, names), node.target)
            case nodes.MatrixLiteral(
                elements=[element],
                rows=None | nodes.Literal(value=1),
                columns=None | nodes.Literal(value=1),
            ):
                return self.number(element, names)._replace(is_cell=True)
            case nodes.Index():
                matrix = self.value(node.target, names)
                return cells.read(self.asm, matrix, *self.subscripts(node, matrix, names))
            case nodes.Call():
                if builtin := self.module.bindings.builtins.get(node):
                    self._require_named_call(node, names)
                    return self._builtin(node, builtin, names)
                if len(results := self.results(node, names)) == 1:
                    return results[0]
        raise unsupported(node, f"`{node.span.text[:20]}` is not scalar arithmetic")

    def subscripts(
        self, node: nodes.Index | nodes.Filter, matrix: NativeValue, names: Variables
    ) -> tuple[Number, Number]:
        def position(written: nodes.Subscript, count: Number) -> Number:
            if written is None and count == constant(1) and (node.rows or node.columns):
                return constant(0)
            if (
                written is None
                or isinstance(written, nodes.Range)
                or isinstance(node, nodes.Filter)
            ):
                raise unsupported(node, "a range, a bit vector or a whole row or column is indexed")
            return self.number(written, names)

        if isinstance(matrix, MatrixRef):
            return position(node.rows, matrix.rows), position(node.columns, matrix.cols)
        if not matrix.is_cell:
            raise unsupported(node, "a scalar is indexed")
        return position(node.rows, constant(1)), position(node.columns, constant(1))

    def _variable(self, node: nodes.Name, names: Variables) -> NativeValue:
        if (held := names.get(node.name)) is not None:
            return held
        reason = unsupported(node, f"`{node.name}` is not a number or a dense matrix of numbers")
        if node.name in self.asm.feedback.polymorphic:
            raise reason
        self.asm.feedback.polymorphic.add(node.name)
        raise Retry(str(reason))

    def cast(self, value: Number, target: nodes.TypeSpec) -> Number:
        value_type = BY_NAME.get(target.value_type or "", value.type)
        if value_type is STR:
            raise Unsupported("it makes a string")
        is_cell = target.data_type == "matrix" if target.data_type else value.is_cell
        return self.asm.convert(value, value_type)._replace(is_cell=is_cell)

    def _traced(
        self,
        node: nodes.Expression,
        names: Variables,
        operation: Operation,
        apply: Callable[[Site, list[Any]], Any],
    ) -> Number:
        if operation in self.module.replaced:
            raise unsupported(node, "a registered kernel is used")
        numbers = [self.number(operand, names) for operand in nodes.operands(node)]
        kinds = [number.is_cell for number in numbers]
        if isinstance(node, nodes.Conditional) and not kinds[0] and kinds[1] != kinds[2]:
            raise unsupported(node, "`?:` chooses between a scalar and a matrix")
        try:
            site = Site(Context(), node.span, operation)
            operands = [Matrix(Traced(number), number.type) for number in numbers]
            traced = site.context.run_with(Tracer(self.asm), apply, site, operands)
            result: Number = traced.storage.number
        except DaphneError as error:
            raise unsupported(node, error.message) from None
        return result._replace(is_cell=any(kinds))

    def _builtin(self, node: nodes.Call, builtin: Builtin, names: Variables) -> Number:
        operation, count = builtin.operation, len(node.arguments)
        keywords = [keyword.name for keyword in node.keywords]
        takes_scalars = all(each.kind.name == "any" for each in builtin.parameters)
        if operation and operation.traits.cellwise and takes_scalars:
            return self._traced(
                node, names, operation, lambda site, v: builtin.caller(site, count, keywords)(v)
            )
        match builtin.name if builtin is BUILTINS.get(builtin.name) else None, node.arguments:
            case "nrow" | "ncol" | "ncell", [argument]:
                if isinstance(held := self.value(argument, names), MatrixRef):
                    size = held.cols if builtin.name == "ncol" else held.rows
                    if builtin.name == "ncell":
                        size = self.asm.compute("multiply", SI64, held.rows, held.cols)
                    return self.asm.convert(size, SIZE)
                if held.is_cell:
                    return self.asm.convert(constant(1), SIZE)
            case "fill", [value, nodes.Literal(value=1), nodes.Literal(value=1)] if not keywords:
                return self.number(value, names)._replace(is_cell=True)
        raise unsupported(node, f"`{builtin.name}` is called")
