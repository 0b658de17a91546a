"""The syntax tree. A node's span is the token to point at: its operator, name or keyword."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar, dataclass_transform

from daphne_py.diagnostics import Span

_Node = TypeVar("_Node")
UNPARSED = ""  # the `Name` that stands for text with a syntax error


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[_Node]) -> type[_Node]:
    """Nodes compare by identity, so that later passes can keep tables about them.

    Only the type checker holds them frozen: doing so at run time triples the cost of making one.
    """
    return dataclass(eq=False, repr=False)(cls)


class TypeSpec(NamedTuple):
    """A written type, such as `matrix<f64>`. Either half may be left open."""

    data_type: str | None
    value_type: str | None

    def __str__(self) -> str:
        if self.data_type and self.value_type:
            return f"{self.data_type}<{self.value_type}>"
        return self.data_type or self.value_type or ""


@node
class Literal:
    span: Span
    value: int | float | bool | str
    value_type: str


@node
class ScriptArgument:
    span: Span
    name: str


@node
class Name:
    span: Span
    name: str  # with its import prefixes, as in `utils.x`


@node
class Unary:
    span: Span
    operator: str
    operand: Expression


@node
class Binary:
    span: Span
    operator: str
    left: Expression
    right: Expression
    hint: Name | None
    has_bare_minus: bool = False  # as in `-X ^ 2`, and not in `(-X) ^ 2`


@node
class Conditional:
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


@node
class Call:
    span: Span
    name: str
    hint: Name | None
    arguments: tuple[Expression, ...]
    keywords: tuple[Name, ...]  # the names of the last len(keywords) arguments
    member: Member | None = None  # what is called in `layers[i](X)`, whose `name` is its text


@node
class Cast:
    span: Span
    target: TypeSpec
    operand: Expression


@node
class MatrixLiteral:
    span: Span
    elements: tuple[Expression, ...]
    rows: Expression | None
    columns: Expression | None


@node
class FrameLiteral:
    span: Span
    labels: tuple[Expression, ...]
    columns: tuple[Expression, ...]


class Range(NamedTuple):
    start: Expression | None
    stop: Expression | None


@node
class Index:
    span: Span
    target: Expression
    rows: Subscript
    columns: Subscript


@node
class Filter:
    """Indexing by bit vectors, `X[[rows, columns]]`."""

    span: Span
    target: Expression
    rows: Expression | None
    columns: Expression | None


@node
class Member:
    """Indexing a list or a dict, `P[key]`."""

    span: Span
    target: Expression
    key: Expression | Range


Expression: TypeAlias = (
    Literal
    | ScriptArgument
    | Name
    | Unary
    | Binary
    | Conditional
    | Call
    | Cast
    | MatrixLiteral
    | FrameLiteral
    | Index
    | Filter
    | Member
)
Subscript: TypeAlias = Expression | Range | None


@node
class Block:
    span: Span
    statements: tuple[Statement, ...]
    closing: Span | None = None  # its `}`, which is empty if the text lacks it


@node
class ExpressionStatement:
    span: Span
    value: Expression


class Target(NamedTuple):
    variable: Name
    region: Index | Filter | Member | None  # whose target is the variable, or a member of it


@node
class Assignment:
    span: Span
    targets: tuple[Target, ...]
    value: Expression


@node
class If:
    span: Span
    condition: Expression
    then: Statement
    otherwise: Statement | None


@node
class While:
    span: Span
    condition: Expression
    body: Statement
    body_first: bool  # do ... while


@node
class For:
    span: Span
    variable: Name
    start: Expression
    stop: Expression
    step: Expression | None
    body: Statement


@node
class ForEach:
    span: Span
    variable: Name
    container: Expression
    body: Statement


class Parameter(NamedTuple):
    variable: Name
    type: TypeSpec | None
    default: Expression | None


@node
class Function:
    span: Span
    name: str
    parameters: tuple[Parameter, ...]
    result_types: tuple[TypeSpec, ...] | None
    body: Block


@node
class Return:
    span: Span
    values: tuple[Expression, ...]


@node
class Import:
    span: Span
    path: str
    alias: str | None


Statement: TypeAlias = (
    Block
    | ExpressionStatement
    | Assignment
    | If
    | While
    | For
    | ForEach
    | Function
    | Return
    | Import
)


def operands(expression: Expression) -> list[Expression]:
    """The expressions directly inside one, in the order in which they are evaluated."""
    match expression:
        case Literal() | ScriptArgument() | Name():
            return []
        case Binary():
            return [expression.left, expression.right]
        case Unary() | Cast():
            return [expression.operand]
        case Call():
            return [*filter(None, [expression.member]), *expression.arguments]
        case Conditional():
            return [expression.condition, expression.then, expression.otherwise]
        case MatrixLiteral():
            return [*expression.elements, *filter(None, (expression.rows, expression.columns))]
        case FrameLiteral():
            return [*expression.labels, *expression.columns]
        case Member():
            parts: Sequence[Subscript] = expression.target, expression.key
        case _:
            parts = expression.target, expression.rows, expression.columns
    flat = (bound for part in parts for bound in (part if isinstance(part, Range) else [part]))
    return [part for part in flat if part is not None]


def positions(node: Index | Filter) -> list[Expression | None]:
    """The subscripts of rows and of columns, with None for a range."""
    return [None if isinstance(each, Range) else each for each in (node.rows, node.columns)]


def heading(loop: For | ForEach) -> list[Expression]:
    """What a loop evaluates before its first pass."""
    if isinstance(loop, ForEach):
        return [loop.container]
    return [*filter(None, (loop.start, loop.stop, loop.step))]


def substatements(statement: Statement) -> list[Statement]:
    """The statements directly inside one that run as part of it."""
    match statement:
        case Block():
            return list(statement.statements)
        case If():
            return [statement.then, *filter(None, [statement.otherwise])]
        case While() | For() | ForEach():
            return [statement.body]
    return []


def children(node: Statement | Expression) -> list[Statement | Expression]:
    """The statements and expressions directly inside any node but a definition."""
    parts: Sequence[Expression | None]
    match node:
        case Binary():  # first only because it is the commonest
            return [node.left, node.right]
        case ExpressionStatement():
            parts = [node.value]
        case Assignment():
            parts = [node.value, *(target.region or target.variable for target in node.targets)]
        case If() | While():
            parts = [node.condition]
        case For() | ForEach():
            parts = [node.variable, *heading(node)]
        case Return():
            parts = node.values
        case Block() | Function() | Import():
            parts = []
        case _:
            return [*operands(node)]
    return [*filter(None, parts), *substatements(node)]


def walk(roots: Iterable[Statement | Expression]) -> Iterator[Statement | Expression]:
    """The roots and all their `children`, in no set order. It takes no stack, however deep."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if type(node) is not Literal and type(node) is not Name:  # most are, and have none
            pending += children(node)


def assigned(statements: Iterable[Statement]) -> frozenset[str]:
    """The variables that the statements set, whole or in part."""
    names: set[str] = set()
    pending = list(statements)
    while pending:
        pending += substatements(node := pending.pop())
        if isinstance(node, Assignment):
            names.update(target.variable.name for target in node.targets)
        elif isinstance(node, For | ForEach):
            names.add(node.variable.name)
    return frozenset(names)
