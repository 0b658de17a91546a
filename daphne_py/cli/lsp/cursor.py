"""What a script can name at the cursor, for the completion and help that the REPL has too."""

from collections.abc import Iterator, Mapping, Sequence

from daphne_py.analysis.observations import Observations
from daphne_py.analysis.sketches import Known
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.cli.lsp.index import Index
from daphne_py.resolve.checker import exported
from daphne_py.resolve.program import Functions
from daphne_py.syntax import nodes
from daphne_py.syntax.tables import END, tables


class Cursor:
    def __init__(self, index: Index, observations: Observations, text: str, offset: int) -> None:
        self._index, self._observations, self._offset = index, observations, offset
        self._variables: dict[str, nodes.Name | None] = {}  # each with where it was last set
        start, statements = 0, index.statements
        while begun := [each for each in statements if each.span.start < offset]:
            *earlier, last = begun
            for statement in earlier:
                self._pass(statement)
            if offset >= end_of(last):
                self._pass(last)
                start = end_of(last)
                break
            start, statements = self._enter(last), _inside(last)
            if isinstance(last, nodes.If):  # one branch does not see the other's variables
                statements = [each for each in statements if each.span.start < offset][-1:]
        self.typed = text[start:offset]  # from the start of the statement at least

    def _enter(self, node: nodes.Statement) -> int:
        """Gives the start of its text."""
        if isinstance(node, nodes.Function):
            self._variables = {each.variable.name: each.variable for each in node.parameters}
        elif isinstance(node, nodes.For | nodes.ForEach):
            self._variables[node.variable.name] = node.variable
        if isinstance(node, nodes.Import):
            return max(0, node.span.source.text.rfind("import", 0, node.span.start))
        if isinstance(node, nodes.ExpressionStatement):
            return min(each.span.start for each in nodes.walk([node]))
        return node.span.start

    def _pass(self, node: nodes.Statement) -> None:
        variables = self._variables
        if isinstance(node, nodes.Assignment):
            variables.update({each.variable.name: each.variable for each in node.targets})
        elif isinstance(node, nodes.Import):
            for prefix, module in self._index.bindings.imports.get(node, ()):
                variables |= {f"{prefix}.{name}": None for name in exported(module.variables)}
        elif inside := nodes.substatements(node):
            changed = nodes.assigned(inside) & variables.keys()
            if isinstance(node, nodes.If) and node.otherwise:
                changed |= nodes.assigned([node.then]) & nodes.assigned([node.otherwise])
            variables |= dict.fromkeys(changed)

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def peek(self, name: str) -> Known:
        node = self._variables[name]
        return self._observations.value(node) if node else None

    def user_functions(self) -> Functions:
        return self._index.functions

    def builtins(self) -> Mapping[str, Builtin]:
        return BUILTINS


def _inside(node: nodes.Statement) -> Sequence[nodes.Statement]:
    return [node.body] if isinstance(node, nodes.Function) else nodes.substatements(node)


def end_of(node: nodes.Statement) -> int:
    """The offset just past a statement, or past the text if nothing ends the statement."""
    while not isinstance(node, nodes.Block) and (inside := _inside(node)):
        node = inside[-1]
    text = node.span.source.text
    if isinstance(node, nodes.Block):
        return node.closing.end if node.closing and node.closing.text else len(text) + 1
    position = max(each.span.end for each in nodes.walk([node]))
    while (match := tables().scanner.match(text, position)) and match.lastgroup != END:
        position = match.end()
        if match[match.lastindex or 0] == ";":
            return position
    return len(text) + 1
