"""Turns each grammar rule into its node while the parser runs, so no Lark tree is ever built."""

from contextvars import ContextVar
from typing import Any

from lark import Token, Transformer

from daphne_py.diagnostics import DaphneError, Source, Span, counted
from daphne_py.syntax import literals, nodes
from daphne_py.syntax.grouping import Grouping

# The parser is shared between threads, so the text being parsed cannot be an attribute of it.
current_source: ContextVar[Source] = ContextVar("current_source")
current_grouping: ContextVar[Grouping] = ContextVar("current_grouping")

Children = list[Any]


def span_of(first: Any, last: Any = None) -> Span:
    return Span(current_source.get(), first.start_pos, (last or first).end_pos)


def _name(token: Token) -> nodes.Name:
    return nodes.Name(span_of(token), str(token))


def _target(expression: nodes.Expression) -> nodes.Target:
    match expression:
        case nodes.Name():
            return nodes.Target(expression, None)
        case (
            nodes.Index(target=nodes.Name() as variable)
            | nodes.Filter(target=nodes.Name() as variable)
        ):
            return nodes.Target(variable, expression)
    raise DaphneError(
        "syntax",
        "only a variable or a region such as `X[i, j]` can be assigned to",
        expression.span,
    )


def _needs_two_subscripts(target: nodes.Expression, opening: Token, closing: Token) -> DaphneError:
    span = span_of(opening, closing)
    name = target.name if isinstance(target, nodes.Name) else "X"
    inside = span.text[1:-1].strip()
    if not inside or len(inside) > 30 or "\n" in inside:
        inside = "i"
    return DaphneError(
        "syntax",
        "indexing needs rows and columns, separated by a comma",
        span,
        hint=f"write `{name}[{inside}, ]` for rows or `{name}[, {inside}]` for columns",
    )


def _starts_with_bare_minus(base: nodes.Expression, power: Span) -> bool:
    while isinstance(base, nodes.Binary) and base.operator == "@":
        base = base.left
    is_negated = isinstance(base, nodes.Unary | nodes.Literal) and base.span.text.startswith("-")
    return is_negated and current_grouping.get().is_bare(base, power)


class Builder(Transformer[Token, Any]):
    def _listed(self, children: Children) -> tuple[Any, ...]:
        return tuple(children)

    script = parameters = result_types = arguments = dimensions = labelled_columns = _listed
    keyword_argument = _listed

    # Statements

    def block(self, children: Children) -> nodes.Block:
        statements = tuple(child for child in children if not isinstance(child, Token))
        return nodes.Block(span_of(children[0]), statements)

    def expression_statement(self, children: Children) -> nodes.ExpressionStatement:
        return nodes.ExpressionStatement(children[0].span, children[0])

    def assignment(self, children: Children) -> nodes.Assignment:
        targets = tuple(map(_target, children[0]))
        return nodes.Assignment(targets[0].variable.span, targets, children[1])

    def if_statement(self, children: Children) -> nodes.If:
        return nodes.If(span_of(children[0]), *children[1:])

    def while_loop(self, children: Children) -> nodes.While:
        keyword, condition, body = children
        return nodes.While(span_of(keyword), condition, body, body_first=False)

    def do_loop(self, children: Children) -> nodes.While:
        keyword, body, condition = children
        return nodes.While(span_of(keyword), condition, body, body_first=True)

    def for_loop(self, children: Children) -> nodes.For:
        return nodes.For(span_of(children[0]), _name(children[1]), *children[2:])

    def return_statement(self, children: Children) -> nodes.Return:
        return nodes.Return(span_of(children[0]), tuple(children[1] or ()))

    def import_statement(self, children: Children) -> nodes.Import:
        path, alias = children
        alias_text = alias and literals.string(span_of(alias))
        return nodes.Import(span_of(path), literals.string(span_of(path)), alias_text)

    def function(self, children: Children) -> nodes.Function:
        name, parameters, result_types, body = children
        return nodes.Function(span_of(name), str(name), parameters or (), result_types, body)

    def parameter(self, children: Children) -> nodes.Parameter:
        return nodes.Parameter(_name(children[0]), *children[1:])

    # Types

    def type(self, children: Children) -> nodes.TypeSpec:
        data_type, value_type = children
        # `list` is no reserved word, so it arrives as a name.
        if data_type.type == "NAME" and data_type != "list":
            raise DaphneError(
                "syntax",
                f"unknown type `{data_type}`",
                span_of(data_type),
                hint="types are matrix, frame, scalar and list, and the value types "
                "f64, f32, si64, si32, si8, ui64, ui32, ui8, bool and str",
            )
        return nodes.TypeSpec(str(data_type), value_type and str(value_type))

    def bare_value_type(self, children: Children) -> nodes.TypeSpec:
        return nodes.TypeSpec(None, str(children[0]))

    def data_type(self, children: Children) -> Any:
        return children[0]

    value_type = data_type

    # Expressions

    def expressions(self, children: Children) -> Children:
        return [children[0]]

    def more_expressions(self, children: Children) -> Any:
        children[0].append(children[1])
        return children[0]

    def conditional(self, children: Children) -> nodes.Conditional:
        condition, mark, then, _, otherwise = children
        node = nodes.Conditional(span_of(mark), condition, then, otherwise)
        grouping = current_grouping.get()
        if isinstance(condition, nodes.Conditional) and grouping.is_bare(condition, node.span):
            grouping.chained.append(node)
        return node

    def binary(self, children: Children) -> nodes.Binary:
        left, operator, right = children
        span = span_of(operator)
        has_bare_minus = operator == "^" and _starts_with_bare_minus(left, span)
        return nodes.Binary(span, str(operator), left, right, None, has_bare_minus)

    def hinted_binary(self, children: Children) -> nodes.Binary:
        left, operator, hint, right = children
        return nodes.Binary(span_of(operator), str(operator), left, right, hint)

    def unary(self, children: Children) -> nodes.Expression:
        sign, operand = children
        match str(sign), operand:
            case "-", nodes.Literal(
                value=int() | float() as value, value_type="si64" | "f64" | "f32"
            ):
                span = Span(operand.span.source, sign.start_pos, operand.span.end)
                return nodes.Literal(span, -value, operand.value_type)
        return nodes.Unary(span_of(sign), str(sign), operand)

    def integer(self, children: Children) -> nodes.Literal:
        return literals.integer(span_of(children[0]))

    def decimal(self, children: Children) -> nodes.Literal:
        return literals.decimal(span_of(children[0]))

    def non_finite(self, children: Children) -> nodes.Literal:
        # `nanf` and `inff` are f64 in DAPHNE too.
        return nodes.Literal(span_of(children[0]), float(children[0][:3]), "f64")

    def boolean(self, children: Children) -> nodes.Literal:
        return nodes.Literal(span_of(children[0]), children[0] == "true", "bool")

    def string(self, children: Children) -> nodes.Literal:
        span = span_of(children[0])
        return nodes.Literal(span, literals.string(span), "str")

    def script_argument(self, children: Children) -> nodes.ScriptArgument:
        return nodes.ScriptArgument(span_of(*children), str(children[1]))

    def name(self, children: Children) -> nodes.Name:
        return nodes.Name(span_of(children[0], children[-1]), ".".join(map(str, children)))

    hint = name

    def call(self, children: Children) -> nodes.Call:
        function, hint, written = children
        arguments, keywords = [], []
        for argument in written or ():
            if isinstance(argument, tuple):
                keywords.append(_name(argument[0]))
                arguments.append(argument[1])
            elif keywords:
                message = "an argument without a name cannot follow a keyword argument"
                raise DaphneError("syntax", message, argument.span)
            else:
                arguments.append(argument)
        return nodes.Call(function.span, function.name, hint, tuple(arguments), tuple(keywords))

    def cast(self, children: Children) -> nodes.Cast:
        return nodes.Cast(span_of(children[0]), *children[1:])

    def matrix_literal(self, children: Children) -> nodes.MatrixLiteral:
        bracket, elements, _, dimensions = children
        rows, columns = dimensions or (None, None)
        return nodes.MatrixLiteral(span_of(bracket), tuple(elements or ()), rows, columns)

    def frame_by_columns(self, children: Children) -> nodes.FrameLiteral:
        pairs = children[1] or ()
        return nodes.FrameLiteral(span_of(children[0]), pairs[::2], pairs[1::2])

    def frame_by_rows(self, children: Children) -> nodes.FrameLiteral:
        span, rows = span_of(children[0]), children[1]
        for row in rows:
            if not isinstance(row, nodes.MatrixLiteral) or row.rows or row.columns:
                message = "a row of a frame literal must be written out as `[a, b, ...]`"
                raise DaphneError("syntax", message, row.span)
            if len(row.elements) != len(rows[0].elements):
                cells, labels = len(row.elements), len(rows[0].elements)
                message = f"this row has {counted(cells, 'cell')} for {counted(labels, 'label')}"
                raise DaphneError("shape-mismatch", message, row.span)
        columns = tuple(
            nodes.MatrixLiteral(label.span, tuple(cells), None, None)
            for label, *cells in zip(*(row.elements for row in rows), strict=True)
        )
        return nodes.FrameLiteral(span, rows[0].elements, columns)

    def index(self, children: Children) -> nodes.Index:
        target, opening, rows, _, columns, closing = children
        return nodes.Index(span_of(opening, closing), target, rows, columns)

    def range(self, children: Children) -> nodes.Range:
        return nodes.Range(*children)

    def filter_rows(self, children: Children) -> nodes.Filter:
        target, opening, _, vectors, *rest = children
        commas = len(vectors) - 1 + rest.count(",")
        if commas != 1:
            raise _needs_two_subscripts(target, opening, rest[-1])
        columns = vectors[1] if len(vectors) == 2 else None
        return nodes.Filter(span_of(opening, rest[-1]), target, vectors[0], columns)

    def filter_columns(self, children: Children) -> nodes.Filter:
        target, opening, _, _, columns, _, closing = children
        return nodes.Filter(span_of(opening, closing), target, None, columns)

    def single_subscript(self, children: Children) -> None:
        raise _needs_two_subscripts(children[0], children[1], children[-1])
