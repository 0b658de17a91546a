"""Checks expressions: every name is known, and every call fits what it calls."""

from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from daphne_kernels.errors import KernelError
from daphne_kernels.reference.linear_algebra import matmul
from daphne_kernels.registry import Operation
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.calling.kinds import FUNCTION
from daphne_py.builtins.operators import BINARY
from daphne_py.diagnostics import DaphneError, spelling_hint
from daphne_py.resolve.arguments import ArgumentText, argument_value, literal_value
from daphne_py.resolve.habits import CONSTANTS, habit_hint
from daphne_py.resolve.holders import may_hold_function
from daphne_py.resolve.imports import Buffers, ImportPaths
from daphne_py.resolve.lints import is_comparison, signed_power
from daphne_py.resolve.overloads import fitting_overloads, require_results
from daphne_py.resolve.program import Bindings
from daphne_py.resolve.scope import Scope
from daphne_py.syntax import nodes
from daphne_py.values.types import Scalar

MAX_NESTING = 50_000
MAX_ERRORS = 100
# Those that are still to be checked, each with whether it must be something other than a function.
Operands = list[tuple[nodes.Expression, bool]]


class Externals(NamedTuple):
    """What a script is given from outside."""

    builtins: Mapping[str, Builtin]
    arguments: Mapping[str, Scalar | ArgumentText]
    import_paths: ImportPaths
    operations: Mapping[Operation, Operation]  # those that have been given more kernels
    may_lack_arguments: bool = False  # when it is only checked, and not run
    buffers: Buffers = MappingProxyType({})


class AbortCheck(Exception):
    """Checking further would be of no use."""


def kernel_hint(hint: nodes.Name | None) -> str | None:
    """The kernel that a hint forces. DAPHNE's own kernel names start with `_` and are ignored."""
    return None if hint is None or hint.name.startswith("_") else hint.name


def binary_operation(symbol: str) -> Operation:
    return matmul if symbol == "@" else BINARY[symbol].operation


class ExpressionChecker:
    def __init__(self, externals: Externals) -> None:
        self.externals = externals
        self.bindings = Bindings()
        self.errors: list[DaphneError] = []
        self.depth = 0
        self.is_muted = False  # once further errors would only repeat a cause

    def report(self, error: DaphneError) -> None:
        if self.is_muted:
            return
        self.errors.append(error)
        if len(self.errors) >= MAX_ERRORS:
            raise AbortCheck

    def descend(self, node: nodes.Expression | nodes.Statement) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            message = f"more than {MAX_NESTING} operations or statements are nested in one another"
            self.report(DaphneError("too-deep", message, node.span))
            raise AbortCheck

    def check(
        self, node: nodes.Expression, scope: Scope, wanted: int | None = 1, is_data: bool = False
    ) -> None:
        """`wanted` is how many results the context takes, or None if it ignores them.

        Where no function could serve, `is_data` keeps an unset variable from naming one.
        """
        self.descend(node)
        try:
            operands = self._check_node(node, scope, wanted, is_data)
        except DaphneError as error:
            self.report(error.at(node.span))
            operands = [(operand, False) for operand in nodes.operands(node)]
        for operand, must_be_data in operands:
            self.check(operand, scope, 1, must_be_data)
        self._lint(node, scope)
        self.depth -= 1

    def _lint(self, node: nodes.Expression, scope: Scope) -> None:
        bindings = self.bindings
        if isinstance(node, nodes.Binary) and (found := signed_power(node)):
            bindings.warnings.append(found)
        elif isinstance(node, nodes.Index):
            for subscript in nodes.positions(node):
                if subscript and is_comparison(subscript, scope.comparisons, bindings):
                    bindings.comparisons.add(subscript)

    def _check_node(
        self, node: nodes.Expression, scope: Scope, wanted: int | None, is_data: bool
    ) -> Operands:
        if isinstance(node, nodes.Call):
            return self._check_call(node, scope, wanted)
        if type(node) is nodes.Name and node.name == nodes.UNPARSED:
            return []
        if wanted not in (1, None):
            raise DaphneError("results", f"this is one value, but {wanted} variables are assigned")
        match node:
            case nodes.Name():
                if node.name not in scope.visible:
                    # `sum` after the block that set it is a mistake, and not the builtin.
                    has_ended = node.name in scope.ended and node.name not in scope.functions
                    if is_data or has_ended or not self._bind_function(node, scope):
                        raise self.unknown_variable(node, scope)
            case nodes.Conditional():
                return [(node.condition, True), (node.then, False), (node.otherwise, False)]
            case nodes.Literal():
                self.bindings.constants[node] = literal_value(node)
            case nodes.ScriptArgument():
                if node.name in self.externals.arguments or not self.externals.may_lack_arguments:
                    self.bindings.constants[node] = self._argument(node.name)
            case nodes.MatrixLiteral():  # it may have very many elements
                constants = self.bindings.constants
                with suppress(DaphneError):  # which the check of that element then reports
                    for element in node.elements:
                        if type(element) is nodes.Literal:
                            constants[element] = literal_value(element)
                return [(each, True) for each in nodes.operands(node) if each not in constants]
            case nodes.Binary(hint=nodes.Name() as hint):
                self._check_hint(hint, node.operator, binary_operation(node.operator))
        return [(each, True) for each in nodes.operands(node)]

    def _bind_function(self, node: nodes.Name, scope: Scope) -> bool:
        """Whether a function has that name, which the node then stands for."""
        if node.name in scope.functions:
            self.bindings.function_names[node] = None
        elif node.name in self.externals.builtins:
            self.bindings.function_names[node] = self.externals.builtins[node.name]
        return node in self.bindings.function_names

    def unknown_variable(self, node: nodes.Name, scope: Scope) -> DaphneError:
        name = node.name
        if self.is_muted:
            hint = ""
        elif name in scope.ended:
            hint = "it ended with the block or loop that first set it; set it before that"
        elif name in scope.functions:
            hint = f"`{name}` is a function; call it as `{name}(...)`"
        else:
            hint = spelling_hint(name, [*scope.visible, "true", "false", "nan", "inf"]) or ""
            # `size` or `range` is more likely a variable that was never set.
            if not hint and ("." in name or name in CONSTANTS):
                hint = habit_hint(name) or ""
            if not hint and scope.function:
                hint = "a function sees only its parameters and its own variables"
        return DaphneError("unknown-name", f"unknown variable `{name}`", node.span, hint or None)

    def _argument(self, name: str) -> Scalar:
        given = self.externals.arguments
        if name not in given:
            hint = spelling_hint(name, given) or f"give it as `{name}=VALUE`"
            raise DaphneError("script-argument", f"the argument `${name}` is not given", hint=hint)
        value = given[name]
        return argument_value(name, value.text) if isinstance(value, ArgumentText) else value

    def _check_call(self, node: nodes.Call, scope: Scope, wanted: int | None) -> Operands:
        bindings = self.bindings
        if node.member:
            return [(each, False) for each in nodes.operands(node)]
        if node.hint or not may_hold_function(node.name, scope, self.externals.builtins):
            return self._check_named_call(node, scope, wanted)
        bindings.callees[node] = nodes.Name(node.span, node.name)
        try:
            self._check_named_call(node, scope, wanted)
            bindings.overridable.add(node)
        except DaphneError:  # so only what the variable holds can be meant
            bindings.builtins.pop(node, None)
        return [(each, False) for each in node.arguments if each not in bindings.function_names]

    def _check_named_call(self, node: nodes.Call, scope: Scope, wanted: int | None) -> Operands:
        keywords = [keyword.name for keyword in node.keywords]
        if node.name in scope.functions:
            if node.hint:
                message = f"`{node.name}` is a user function, which has no kernels to hint at"
                raise DaphneError("kernel-hint", message, node.hint.span)
            fitting = fitting_overloads(scope.functions[node.name], len(node.arguments), keywords)
            if all(function.result_count != wanted for function in fitting):
                require_results(node.name, fitting[0].result_count, wanted)
            return [(argument, False) for argument in node.arguments]
        builtin = self.externals.builtins.get(node.name)
        if builtin is None:
            raise self._unknown_function(node, scope)
        try:
            builtin = builtin.form(len(node.arguments), keywords)
            bound = builtin.bound(len(node.arguments), keywords)
        except DaphneError as error:
            if len(node.arguments) == 1 and builtin is BUILTINS.get(node.name):  # as in `max(X)`
                error.hint = habit_hint(node.name) or error.hint
            raise
        self.bindings.builtins[node] = builtin
        operands = dict.fromkeys(node.arguments, False)
        for parameter, position in bound:
            if position is None:
                continue
            argument = node.arguments[position]
            if parameter.kind is not FUNCTION:
                operands[argument] = parameter.kind.name != "any" or bool(builtin.operation)
            elif isinstance(argument, nodes.Name):
                del operands[argument]
                try:
                    self._check_passed_function(argument, builtin, scope)
                except DaphneError as error:
                    self.report(error.at(node.span))
        if builtin.result_count is not None:
            require_results(node.name, builtin.result_count, wanted)
        if node.hint:
            self._check_hint(node.hint, node.name, builtin.operation)
        return list(operands.items())

    def _unknown_function(self, node: nodes.Call, scope: Scope) -> DaphneError:
        name, hint = node.name, habit_hint(node.name)
        prefix, _, last = name.rpartition(".")
        if self.is_muted:
            return DaphneError("unknown-name", f"unknown function `{name}`")
        if f"def {name}(" in node.span.source.text[node.span.end :]:
            hint = "a function must be defined above its first use"
        elif name in scope.visible:
            hint = f"`{name}` is a variable; index it with brackets, as in `{name}[i, j]`"
        elif prefix and any(each.startswith(f"{prefix}.") for each in scope.functions):
            hint = spelling_hint(name, scope.functions)
        elif prefix and last in self.externals.builtins and not hint:
            hint = f"`{last}` is a builtin; call it as `{last}(...)`"
        hint = hint or spelling_hint(name, [*scope.functions, *self.externals.builtins])
        return DaphneError("unknown-name", f"unknown function `{name}`", hint=hint)

    def _check_passed_function(self, node: nodes.Name, builtin: Builtin, scope: Scope) -> None:
        is_function = self._bind_function(node, scope)
        if may_hold_function(node.name, scope, self.externals.builtins):
            if is_function:
                self.bindings.overridable.add(node)
        elif not is_function:
            hint = spelling_hint(node.name, [*scope.functions, *self.externals.builtins])
            raise DaphneError("unknown-name", f"`{node.name}` is not a function", node.span, hint)
        elif builtin is BUILTINS["map"] and node.name in scope.functions:
            fitting = fitting_overloads(scope.functions[node.name], 1, [])
            if all(function.result_count != 1 for function in fitting):
                raise DaphneError("results", f"`{node.name}` must return one value here", node.span)

    def _check_hint(self, hint: nodes.Name, name: str, operation: Operation | None) -> None:
        if kernel := kernel_hint(hint):
            if operation is None:
                raise DaphneError("kernel-hint", f"`{name}` has no kernels to hint at", hint.span)
            try:
                self.externals.operations.get(operation, operation).named(kernel)
            except KernelError as error:
                message = str(error).replace(operation.name, f"`{name}`", 1)
                raise DaphneError(error.code, message, hint.span) from None
