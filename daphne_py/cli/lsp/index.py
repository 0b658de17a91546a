"""Where a script mentions each variable and function, and which one it means there."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from daphne_py.analysis.findings import Resolved
from daphne_py.diagnostics import Source, Span
from daphne_py.resolve.program import Functions, Module
from daphne_py.syntax import nodes


class Symbol(NamedTuple):
    """The same in the index of every script. A function's overloads are one symbol."""

    kind: Literal["variable", "function", "builtin", "import"]
    name: str  # without an import's prefix
    file: str = ""
    owner: int | None = None  # where its function or loop starts; None at the top level


class Mention(NamedTuple):
    span: Span
    symbol: Symbol
    node: nodes.Name | nodes.Call | nodes.Function | nodes.Import
    defines: bool = False


def file_of(source: Source) -> str:
    return str(source.path.resolve()) if source.path else source.name


class Index:
    def __init__(
        self, script: Resolved, statements: Sequence[nodes.Statement] | None = None
    ) -> None:
        """`statements` are those of a file that the script imports, in place of its own."""
        self._script, self.bindings = script, script.examined.bindings
        self.statements = script.parsed.statements if statements is None else statements
        self.file = file_of(self.statements[0].span.source) if self.statements else ""
        self.imports: dict[str, Module] = {}
        self.functions: Functions = {}
        for node in self.statements:
            if isinstance(node, nodes.Import):
                self.imports.update(self.bindings.imports.get(node, ()))
        for node, definition in self.bindings.definitions.items():
            if self.statements and node.span.source is self.statements[0].span.source:
                self.functions[node.name] = definition.overloads
        self._files: dict[str, str] = {}
        for prefix, module in self.imports.items():
            own = {name: each for name, each in module.functions.items() if "." not in name}
            self.functions |= {f"{prefix}.{name}": each for name, each in own.items()}
            if module.statements:
                self._files[prefix] = file_of(module.statements[0].span.source)

    def imported(self) -> Iterator["Index"]:
        """Of each file that the script imports, directly or not."""
        modules = {id(m): m for found in self.bindings.imports.values() for _, m in found}
        return (Index(self._script, module.statements) for module in modules.values())

    @cached_property
    def mentions(self) -> list[Mention]:
        return self._mentions(self.statements)

    def at(self, offset: int) -> Mention | None:
        """The one under the cursor, or else the one that ends there."""
        # A statement's span may be in its middle, so the next statement is searched too.
        after = bisect_right(self.statements, offset, key=lambda node: node.span.start)
        near = self._mentions(self.statements[max(0, after - 2) : after + 1])
        touched = [each for each in near if each.span.start <= offset <= each.span.end]
        return touched[-1] if touched else None

    def _mentions(self, statements: Sequence[nodes.Statement]) -> list[Mention]:
        found: list[Mention] = []
        pending: list[tuple[nodes.Statement, int | None, dict[str, int]]]
        pending = [(node, None, {}) for node in statements]
        while pending:
            node, owner, loops = pending.pop()
            inside, used = nodes.substatements(node), []
            defined: list[nodes.Name] = []
            match node:
                case nodes.Function():
                    symbol = Symbol("function", node.name, self.file)
                    found.append(Mention(node.span, symbol, node, True))
                    inside, owner, loops = [node.body], node.span.start, {}
                    defined = [each.variable for each in node.parameters]
                    used = [each.default for each in node.parameters if each.default]
                case nodes.Import():
                    found.append(Mention(node.span, Symbol("import", node.path), node))
                case nodes.For() | nodes.ForEach():
                    found += self._uses(nodes.heading(node), owner, loops)
                    loops, defined = loops | {node.variable.name: node.span.start}, [node.variable]
                case nodes.Assignment():
                    defined = [each.variable for each in node.targets if not each.region]
                    used = [node.value, *(each.region for each in node.targets if each.region)]
                case nodes.If() | nodes.While():
                    used = [node.condition]
                case nodes.Return():
                    used = [*node.values]
                case nodes.ExpressionStatement() if node not in self.bindings.jumps:
                    used = [node.value]
            for name in defined:
                symbol = self._symbol("variable", name.name, loops.get(name.name, owner))
                found.append(Mention(name.span, symbol, name, True))
            found += self._uses(used, owner, loops)
            pending += [(each, owner, loops) for each in inside]
        return sorted(found, key=lambda mention: mention.span.start)

    def _uses(
        self, roots: Sequence[nodes.Expression], owner: int | None, loops: dict[str, int]
    ) -> Iterator[Mention]:
        bindings = self.bindings
        for node in nodes.walk(roots):
            if type(node) is nodes.Name and node.name != nodes.UNPARSED:
                is_function = node in bindings.function_names
                is_builtin = is_function and bindings.function_names[node] is not None
            elif type(node) is nodes.Call and not node.member:
                is_function = node not in bindings.callees or node in bindings.overridable
                is_builtin = node in bindings.builtins or node.name not in self.functions
            else:
                continue
            if not is_function:
                symbol = self._symbol("variable", node.name, loops.get(node.name, owner))
            elif is_builtin:
                symbol = Symbol("builtin", node.name)
            else:
                symbol = self._symbol("function", node.name, None)
            yield Mention(node.span, symbol, node)

    def _symbol(
        self, kind: Literal["variable", "function"], name: str, owner: int | None
    ) -> Symbol:
        prefix, _, last = name.rpartition(".")
        if prefix in self._files and owner is None:
            return Symbol(kind, last, self._files[prefix])
        return Symbol(kind, name, self.file, owner)
