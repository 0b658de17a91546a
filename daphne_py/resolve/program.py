"""What the check pass hands to the evaluator."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.calling.signature import Signature
from daphne_py.diagnostics import DaphneError
from daphne_py.syntax import nodes
from daphne_py.values.types import Scalar


class UserFunction:
    def __init__(self, node: nodes.Function, result_count: int) -> None:
        self.node = node
        self.result_count = result_count
        names = tuple(parameter.variable.name for parameter in node.parameters)
        required = frozenset(p.variable.name for p in node.parameters if p.default is None)
        self.signature = Signature(node.name, _heading(node), names, required, len(names))
        # Where each variable lives during a call; the parameters come first.
        self.slots = {name: slot for slot, name in enumerate(names)}

    def overlaps(self, other: "UserFunction") -> bool:
        """Whether some call would match both functions exactly."""
        fewest = max(len(self.signature.required), len(other.signature.required))
        pairs = list(zip(self.node.parameters, other.node.parameters, strict=False))
        return fewest <= len(pairs) and all(_may_meet(a.type, b.type) for a, b in pairs[:fewest])


def _heading(node: nodes.Function) -> str:
    def written(parameter: nodes.Parameter) -> str:
        text = parameter.variable.name + (f": {parameter.type}" if parameter.type else "")
        if isinstance(parameter.default, nodes.Literal):
            return f"{text} = {parameter.default.span.text}"
        return f"{text} = ..." if parameter.default else text

    results = f" -> {', '.join(map(str, node.result_types))}" if node.result_types else ""
    return f"{node.name}({', '.join(map(written, node.parameters))}){results}"


def _may_meet(first: nodes.TypeSpec | None, second: nodes.TypeSpec | None) -> bool:
    if first is None or second is None:
        return True
    value_types = {first.value_type, second.value_type} - {None}
    return (first.data_type or "scalar") == (second.data_type or "scalar") and len(value_types) < 2


Functions = dict[str, tuple[UserFunction, ...]]


class Definition(NamedTuple):
    function: UserFunction
    overloads: tuple[UserFunction, ...]  # all that have its name once it is defined


class Bindings:
    """What the nodes of a script, and of all that it imports, turned out to mean."""

    def __init__(self) -> None:
        self.constants: dict[nodes.Literal | nodes.ScriptArgument, Scalar] = {}
        self.builtins: dict[nodes.Call, Builtin] = {}
        # The names that stand for a function: a builtin, or None for a user function.
        self.function_names: dict[nodes.Name, Builtin | None] = {}
        # The variable that a call goes through. If a function has its name too, that is the one
        # called unless the variable holds a function; `overridable` has such calls and names.
        self.callees: dict[nodes.Call, nodes.Name] = {}
        self.overridable: set[nodes.Call | nodes.Name] = set()
        self.jumps: dict[nodes.ExpressionStatement, Literal["break", "continue"]] = {}
        self.definitions: dict[nodes.Function, Definition] = {}
        self.imports: dict[nodes.Import, list[tuple[str, Module]]] = {}  # each with its prefix
        self.comparisons: set[nodes.Expression] = set()  # those that stand as positions
        self.warnings: list[DaphneError] = []
        # Each `parfor`, with the variables that it assigns and that are visible after it.
        self.outliving: dict[nodes.For | nodes.ForEach, frozenset[str]] = {}

    def about(self, some: Collection[object]) -> "Bindings":
        """What a worker needs for these nodes. It runs a `parfor` among them as `for`."""
        part = Bindings()
        for name, table in vars(self).items():
            if isinstance(table, set):
                setattr(part, name, table.intersection(some))
            elif isinstance(table, dict) and table is not self.outliving:
                setattr(part, name, {node: table[node] for node in some if node in table})
        return part


class Module(NamedTuple):
    """A checked script, with the variables and functions that it has when it ends."""

    statements: tuple[nodes.Statement, ...]
    slots: dict[str, int]
    variables: frozenset[str]
    functions: Functions
    comparisons: frozenset[str]  # the variables that then hold one
