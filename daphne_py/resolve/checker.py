"""Checks statements, function definitions and imports, and collects all the errors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from daphne_py.diagnostics import DaphneError, Source, counted
from daphne_py.resolve.expressions import AbortCheck, ExpressionChecker, Externals
from daphne_py.resolve.imports import imported_files
from daphne_py.resolve.lints import is_comparison
from daphne_py.resolve.program import Bindings, Definition, Module, UserFunction
from daphne_py.resolve.scope import Scope
from daphne_py.syntax import nodes
from daphne_py.syntax.recovery import parse_past_errors

MAX_IMPORT_DEPTH = 100


class Examined(NamedTuple):
    module: Module | None  # None if the check could not reach the end
    bindings: Bindings
    errors: list[DaphneError]
    lacks_names: bool  # whether an import failed, after which no errors were collected


def check(
    statements: tuple[nodes.Statement, ...], scope: Scope, externals: Externals
) -> tuple[Module, Bindings]:
    """Raises the first error found, with the rest as its `others`."""
    module, bindings, errors, _ = examine(statements, scope, externals)
    if errors or module is None:
        errors[0].others = errors[1:]
        raise errors[0]
    return module, bindings


def examine(
    statements: tuple[nodes.Statement, ...], scope: Scope, externals: Externals
) -> Examined:
    """Goes on past errors where it can."""
    checker = _Checker(externals)
    try:
        module = checker.module(statements, scope)
    except AbortCheck:
        module = None
    expressions = checker.expressions
    return Examined(module, checker.bindings, expressions.errors, expressions.is_muted)


class _Checker:
    def __init__(self, externals: Externals) -> None:
        self.externals = externals
        self.expressions = ExpressionChecker(externals)
        self.bindings = self.expressions.bindings
        self.report = self.expressions.report
        self.modules: dict[Path, Module] = {}
        self.importing: list[Path] = []
        self.imported: dict[Path, str] = {}  # by the script being checked, with their prefixes

    def module(self, statements: tuple[nodes.Statement, ...], scope: Scope) -> Module:
        scope.statements = statements
        self.sequence(statements, scope)
        variables, comparisons = frozenset(scope.visible), frozenset(scope.comparisons)
        return Module(statements, scope.slots, variables, scope.functions, comparisons)

    def sequence(self, statements: Sequence[nodes.Statement], scope: Scope) -> bool:
        """Whether the statements always leave by a jump, a `return` or `stop`."""
        leaves = False
        for statement in statements:
            self.expressions.descend(statement)
            try:
                leaves |= self.statement(statement, scope)
            except DaphneError as error:
                self.report(error.at(statement.span))
            self.expressions.depth -= 1
        return leaves

    def body(self, node: nodes.Statement, scope: Scope) -> set[str] | None:
        """Checks a branch or a loop body. Gives its new variables, or None if it always leaves."""
        with scope.block() as introduced:
            statements = node.statements if isinstance(node, nodes.Block) else [node]
            return None if self.sequence(statements, scope) else introduced

    def statement(self, node: nodes.Statement, scope: Scope) -> bool:
        match node:
            case nodes.Assignment():
                self.assignment(node, scope)
            case nodes.ExpressionStatement():
                return self.expression_statement(node, scope)
            case nodes.Block():
                return self.body(node, scope) is None
            case nodes.If():
                return self.branches(node, scope)
            case nodes.While():
                self.while_loop(node, scope)
            case nodes.For() | nodes.ForEach():
                self.for_loop(node, scope)
            case nodes.Return():
                self.return_statement(node, scope)
                return True
            case nodes.Function():
                self.function(node, scope)
            case nodes.Import():
                self.import_statement(node, scope)
        return False

    def expression_statement(self, node: nodes.ExpressionStatement, scope: Scope) -> bool:
        match node.value:
            case nodes.Name(name="break" | "continue" as word) if word not in scope.visible:
                if not scope.loops:
                    raise DaphneError("misplaced", f"`{word}` is not inside a loop")
                self.bindings.jumps[node] = "break" if word == "break" else "continue"
                return True
        self.expressions.check(node.value, scope, wanted=None)
        called = isinstance(node.value, nodes.Call) and self.bindings.builtins.get(node.value)
        return bool(called and called.name == "stop" and node.value not in self.bindings.callees)

    def assignment(self, node: nodes.Assignment, scope: Scope) -> None:
        self.expressions.check(node.value, scope, wanted=len(node.targets))
        compares = is_comparison(node.value, scope.comparisons, self.bindings)
        for variable, region in node.targets:
            if variable.name in scope.read_only:
                message = f"`{variable.name}` is a loop variable, which cannot be assigned"
                self.report(DaphneError("read-only", message, variable.span))
            if region:
                self.expressions.check(region, scope)
            if compares and not region:
                scope.comparisons.add(variable.name)
            else:
                scope.comparisons.discard(variable.name)
            scope.define(variable.name)

    def branches(self, node: nodes.If, scope: Scope) -> bool:
        self.expressions.check(node.condition, scope, is_data=True)
        then = self.body(node.then, scope)
        otherwise = self.body(node.otherwise, scope) if node.otherwise else set()
        reaching = [introduced for introduced in (then, otherwise) if introduced is not None]
        for name in set.intersection(*reaching) if reaching else ():
            scope.define(name)
        return not reaching

    def loop_body(self, body: nodes.Statement, scope: Scope) -> None:
        scope.loops += 1
        self.body(body, scope)
        scope.loops -= 1

    def while_loop(self, node: nodes.While, scope: Scope) -> None:
        if node.body_first:
            self.loop_body(node.body, scope)
        self.expressions.check(node.condition, scope, is_data=True)
        if not node.body_first:
            self.loop_body(node.body, scope)

    def for_loop(self, node: nodes.For | nodes.ForEach, scope: Scope) -> None:
        for part in nodes.heading(node):
            self.expressions.check(part, scope, is_data=True)
        if node.span.text == "parfor":
            self.bindings.outliving[node] = nodes.assigned([node]) & scope.visible
        with scope.block():
            scope.define(node.variable.name)
            scope.comparisons.discard(node.variable.name)
            scope.read_only.append(node.variable.name)
            self.loop_body(node.body, scope)
            scope.read_only.pop()

    def return_statement(self, node: nodes.Return, scope: Scope) -> None:
        if scope.function is None:
            raise DaphneError("misplaced", "`return` is not inside a function")
        for value in node.values:
            self.expressions.check(value, scope)
        if len(node.values) != scope.function.result_count:
            name, count = scope.function.node.name, scope.function.result_count
            message = f"`{name}` returns {counted(count, 'value')}, but here {len(node.values)}"
            raise DaphneError("results", message)

    def function(self, node: nodes.Function, scope: Scope) -> None:
        first_return = next(_returns(node.body), None)
        returned = len(first_return.values) if first_return else 0
        function = UserFunction(node, len(node.result_types or ()) or returned)
        # Overloads within a script stay; one from an earlier run gives way to its redefinition.
        overloads = [
            earlier
            for earlier in scope.functions.get(node.name, ())
            if self._is_from_this_check(earlier) or not earlier.overlaps(function)
        ]
        scope.functions[node.name] = (*overloads, function)
        self.bindings.definitions[node] = Definition(function, scope.functions[node.name])
        if not scope.is_top_level:
            raise DaphneError("misplaced", "a function can be defined only at the top level")
        inner = Scope(function.slots, (), scope.functions, function)
        for variable, _, default in node.parameters:
            if variable.name in inner.visible:
                message = f"the parameter `{variable.name}` is named twice"
                self.report(DaphneError("arguments", message, variable.span))
            if default:
                self.expressions.check(default, inner)
            inner.define(variable.name)
        if (
            not self.sequence(node.body.statements, inner)
            and node.result_types
            and not first_return
        ):
            raise DaphneError("results", f"`{node.name}` declares results but has no `return`")

    def _is_from_this_check(self, function: UserFunction) -> bool:
        definition = self.bindings.definitions.get(function.node)
        return definition is not None and definition.function is function

    def import_statement(self, node: nodes.Import, scope: Scope) -> None:
        if not scope.is_top_level:
            raise DaphneError("misplaced", "an import is allowed only at the top level")
        self.bindings.imports[node] = []
        try:
            paths, buffers = self.externals.import_paths, self.externals.buffers
            files = imported_files(node, paths, self.imported.values(), buffers)
            for prefix, file in files:
                module = self.load(node, file, prefix)
                self.bindings.imports[node].append((prefix, module))
                _adopt(module, prefix, scope)
        except DaphneError as error:
            # Every use of the missing names would be one more error with the same cause.
            self.report(error.at(node.span))
            self.expressions.is_muted = True

    def load(self, node: nodes.Import, file: Path, prefix: str) -> Module:
        identity = file.resolve()
        importer = node.span.source.path
        chain = [*self.importing, *([importer.resolve()] if importer else [])]
        if identity in chain:
            cycle = " -> ".join(path.name for path in [*chain[chain.index(identity) :], identity])
            raise DaphneError("import", f"the imports form a cycle: {cycle}")
        if len(chain) > MAX_IMPORT_DEPTH:
            raise DaphneError("too-deep", f"imports are nested more than {MAX_IMPORT_DEPTH} deep")
        if identity in self.imported:
            raise DaphneError(
                "import", f"{file} is already imported as `{self.imported[identity]}`"
            )
        self.imported[identity] = prefix
        if identity not in self.modules:
            outer, errors = (self.importing, self.imported), self.expressions.errors
            self.importing, self.imported, known = chain, {}, len(errors)
            try:
                self.modules[identity] = self.imported_module(node, file)
            finally:
                self.importing, self.imported = outer
                for error_inside in errors[known:]:
                    error_inside.calls.append(("imported", node.span))
        return self.modules[identity]

    def imported_module(self, node: nodes.Import, file: Path) -> Module:
        try:
            source = self.externals.buffers.get(file.resolve()) or Source.read(file)
            statements, errors, is_faithful = parse_past_errors(source)
        except DaphneError as unreadable:
            statements, errors, is_faithful = (), [unreadable], False
        for error in errors:
            self.report(error.at(node.span))
        self.expressions.is_muted |= not is_faithful
        return self.module(statements, Scope({}, (), {}))


def under_prefix(name: str, prefix: str) -> bool:
    return name.rpartition(".")[0] == prefix


def exported(names: frozenset[str] | Sequence[str]) -> list[str]:
    """A script's own names: what it imported itself is not passed on."""
    return sorted(name for name in names if "." not in name)


def _adopt(module: Module, prefix: str, scope: Scope) -> None:
    """Make a module's names visible, in place of any that an earlier run imported."""
    scope.visible -= {name for name in scope.visible if under_prefix(name, prefix)}
    for name in [name for name in scope.functions if under_prefix(name, prefix)]:
        del scope.functions[name]
    for name in exported(module.variables):
        scope.define(f"{prefix}.{name}")
    for name in exported(list(module.functions)):
        scope.functions[f"{prefix}.{name}"] = module.functions[name]


def _returns(body: nodes.Statement) -> Iterator[nodes.Return]:
    pending = [body]
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.Return):
            yield node
        pending += reversed(nodes.substatements(node))
