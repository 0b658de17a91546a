"""Translates expressions on scalars and small matrices into instructions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from daphne_kernels.reference.reorganize import transpose
from daphne_kernels.registry import Operation
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.literals import literal_shape
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.expressions import kernel_hint
from daphne_py.resolve.operators import operator_of
from daphne_py.runtime.functions import ModuleContext
from daphne_py.runtime.jit import aggregates, cells
from daphne_py.runtime.jit.assembler import Assembler, Retry
from daphne_py.runtime.jit.tracer import Tracer, spread, traced
from daphne_py.runtime.jit.values import (
    Held,
    NativeValue,
    Number,
    Unsupported,
    constant,
    is_scalar,
    matrix_of,
)
from daphne_py.syntax import nodes
from daphne_py.values.types import BY_NAME, OF_SCALAR, SI64, SIZE, STR, promote

# None marks a variable that has no one type here, or one that native code cannot hold.
Variables: TypeAlias = dict[str, NativeValue | None]
Apply: TypeAlias = Callable[[Site, list[Any]], Any]
_OF_ONE_MATRIX = {transpose, *aggregates.OF_LINE}


def unsupported(node: nodes.Expression | nodes.Statement, what: str) -> Unsupported:
    return Unsupported(f"{what} on line {node.span.line}")


class Expressions:
    def __init__(
        self,
        asm: Assembler,
        module: ModuleContext,
        call_user: Callable[[nodes.Call, ModuleContext, list[NativeValue]], list[Held]],
    ) -> None:
        self.asm = asm
        self.module = module
        self.call_user = call_user

    def held(self, node: nodes.Expression, names: Variables) -> Held:
        return cells.held(self.asm, self.value(node, names))

    def number(self, node: nodes.Expression, names: Variables) -> Number:
        if not isinstance(value := self.value(node, names), Number):
            raise unsupported(node, "a matrix stands for a number")
        return value

    def _fixed(self, node: nodes.Expression, names: Variables) -> int:
        if (number := self.number(node, names)).is_cell or not number.type.is_integer:
            raise unsupported(node, "a size or an axis is no integer")
        return self.asm.sizes.fixed(number, "a size or an axis")

    def results(self, node: nodes.Expression, names: Variables) -> list[Held]:
        if isinstance(node, nodes.Call) and node not in self.module.bindings.builtins:
            self._require_named_call(node, names)
            arguments = [self.value(argument, names) for argument in node.arguments]
            return self.call_user(node, self.module, arguments)
        return [self.held(node, names)]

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
                return self._applied(node, names, *operator_of(node))
            case nodes.Cast() if node.target.data_type in (None, "scalar", "matrix"):
                return self.cast(self.held(node.operand, names), node.target)
            case nodes.MatrixLiteral(elements=[_, *_]):
                return self._literal(node, names)
            case nodes.Index():
                matrix = self.value(node.target, names)
                return cells.read(self.asm, matrix, *self.subscripts(node, matrix, names))
            case nodes.Call():
                if builtin := self.module.bindings.builtins.get(node):
                    self._require_named_call(node, names)
                    return self._builtin(node, builtin, names)
                if len(results := self.results(node, names)) == 1:
                    return results[0]
        raise unsupported(node, f"`{node.span.text[:20]}` is not arithmetic")

    def subscripts(
        self, node: nodes.Index | nodes.Filter, matrix: NativeValue, names: Variables
    ) -> tuple[cells.Subscript, cells.Subscript]:
        def subscript(written: nodes.Subscript) -> cells.Subscript:
            if isinstance(written, nodes.Range):
                ends = written.start, written.stop
                return cells.Bounds(
                    *(None if end is None else self.number(end, names) for end in ends)
                )
            return None if written is None else self.number(written, names)

        if isinstance(node, nodes.Filter):
            raise unsupported(node, "a bit vector is an index")
        if is_scalar(matrix):
            raise unsupported(node, "a scalar is indexed")
        return subscript(node.rows), subscript(node.columns)

    def _literal(self, node: nodes.MatrixLiteral, names: Variables) -> Held:
        numbers = [self.number(element, names) for element in node.elements]
        sizes = (
            None if size is None else self._fixed(size, names) for size in (node.rows, node.columns)
        )
        try:
            dims = literal_shape(len(numbers), *sizes)
        except DaphneError as error:
            raise unsupported(node, error.message) from None
        common = promote(*(number.type for number in numbers))
        return matrix_of([self.asm.convert(each, common) for each in numbers], dims)

    def _variable(self, node: nodes.Name, names: Variables) -> NativeValue:
        if (held := names.get(node.name)) is not None:
            return held
        reason = unsupported(node, f"`{node.name}` is not a number or a dense matrix of numbers")
        if node.name in self.asm.feedback.polymorphic:
            raise reason
        self.asm.feedback.polymorphic.add(node.name)
        raise Retry(str(reason))

    def cast(self, value: Held, target: nodes.TypeSpec) -> Held:
        value_type = BY_NAME.get(target.value_type or "", value.type)
        if value_type is STR:
            raise Unsupported("it makes a string")
        numbers = [self.asm.convert(cell, value_type) for cell in value.cells]
        if target.data_type == "matrix" or not (target.data_type or is_scalar(value)):
            return matrix_of(numbers, value.dims)
        if len(numbers) > 1:
            raise Unsupported("a matrix of several cells is cast to a scalar")
        return numbers[0]._replace(is_cell=False)

    def _applied(
        self, node: nodes.Expression, names: Variables, operation: Operation, apply: Apply
    ) -> Held:
        """A scalar goes in as a matrix, since the operators would compute with a real one."""
        values = [self.held(operand, names) for operand in nodes.operands(node)]
        dims = [value.dims for value in values if not is_scalar(value)]
        if len(dims) < len(values) and not operation.traits.cellwise:
            raise unsupported(node, "a scalar stands for a matrix")
        chooses_whole = isinstance(node, nodes.Conditional) and is_scalar(values[0])
        if chooses_whole and dims and dims != [dims[0]] * 2:
            raise unsupported(node, "`?:` chooses between different shapes")
        operands = [
            traced(spread(each.cells[0], dims[0]) if dims and is_scalar(each) else each)
            for each in values
        ]
        result = self._traced(node, operation, apply, operands)
        return result if dims else result.cells[0]._replace(is_cell=False)

    def _traced(
        self, node: nodes.Expression, operation: Operation, apply: Apply, operands: list[Any]
    ) -> Held:
        if operation in self.module.replaced:
            raise unsupported(node, "a registered kernel is used")
        try:
            site = Site(Context(), node.span, operation)
            result = site.context.run_with(Tracer(self.asm), apply, site, operands)
        except DaphneError as error:
            raise unsupported(node, error.message) from None
        value: Held = result if isinstance(result, Number) else result.storage.value
        return value

    def _builtin(self, node: nodes.Call, builtin: Builtin, names: Variables) -> Held:
        operation, keywords = builtin.operation, [keyword.name for keyword in node.keywords]

        def call(site: Site, operands: list[Any]) -> Any:
            return builtin.caller(site, len(operands), keywords)(operands)

        takes_scalars = all(each.kind.name == "any" for each in builtin.parameters)
        if operation and operation.traits.cellwise and takes_scalars:
            return self._applied(node, names, operation, call)
        match builtin.name if builtin is BUILTINS.get(builtin.name) else None, node.arguments:
            case "nrow" | "ncol" | "ncell", [argument]:
                if not is_scalar(matrix := self.value(argument, names)):
                    rows, cols = cells.sizes_of(matrix)
                    size = cols if builtin.name == "ncol" else rows
                    if builtin.name == "ncell":
                        size = self.asm.compute("multiply", SI64, rows, cols)
                    return self.asm.convert(size, SIZE)
            case "fill", [value, height, width] if not keywords:
                number = self.number(value, names)
                return spread(number, (self._fixed(height, names), self._fixed(width, names)))
            case str(), [argument, *axis] if operation in _OF_ONE_MATRIX and operation:
                if not is_scalar(small := self.held(argument, names)):
                    operands = [traced(small), *(self._fixed(each, names) for each in axis)]
                    return self._traced(node, operation, call, operands)
        raise unsupported(node, f"`{builtin.name}` is called")
