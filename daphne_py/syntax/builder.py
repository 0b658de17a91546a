"""Turns each grammar rule into its node while the parser runs. A token arrives as its span."""

from typing import Any

from daphne_py.diagnostics import DaphneError, Span, counted
from daphne_py.syntax import literals, nodes
from daphne_py.syntax.nodes import Expression, Statement


def _through(first: Span, last: Span) -> Span:
    return Span(first.source, first.start, last.end)


def _target(expression: Expression) -> nodes.Target:
    if isinstance(expression, nodes.Name):
        return nodes.Target(expression, None)
    if isinstance(expression, nodes.Index | nodes.Filter | nodes.Member):
        variable = expression.target
        while isinstance(variable, nodes.Member):
            variable = variable.target
        if isinstance(variable, nodes.Name):
            return nodes.Target(variable, expression)
    raise DaphneError(
        "syntax",
        "only a variable, or a part such as `X[i, j]` or `P[key]`, can be assigned to",
        expression.span,
    )


def _needs_two_subscripts(target: Expression, span: Span) -> DaphneError:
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


class Builder:
    def __init__(self) -> None:
        self._parenthesized: set[Expression] = set()
        # Each `?:` whose condition is another without parentheses.
        self.chained: list[nodes.Conditional] = []

    # Lists. A `part*` that occurs arrives as one list, and one that does not is left out.

    def repeats(self, *items: object) -> list[object]:
        return list(items)

    def more_repeats(self, items: list[object], *more: object) -> list[object]:
        items += more
        return items

    expressions, more_expressions = repeats, more_repeats

    def _listed(self, *parts: object) -> tuple[Any, ...]:
        return tuple(item for part in parts for item in (part if type(part) is list else [part]))

    script = parameters = result_types = arguments = dimensions = labelled_columns = _listed
    keyword_argument = _listed

    # Statements

    def block(self, brace: Span, inside: list[Statement] | Span, *rest: Span) -> nodes.Block:
        if isinstance(inside, list):
            return nodes.Block(brace, tuple(inside), rest[0])
        return nodes.Block(brace, (), inside)

    def expression_statement(self, value: Expression) -> nodes.ExpressionStatement:
        return nodes.ExpressionStatement(value.span, value)

    def assignment(self, written: list[Expression], value: Expression) -> nodes.Assignment:
        targets = tuple(map(_target, written))
        return nodes.Assignment(targets[0].variable.span, targets, value)

    if_statement = nodes.If

    def while_loop(self, keyword: Span, condition: Expression, body: Statement) -> nodes.While:
        return nodes.While(keyword, condition, body, body_first=False)

    def do_loop(self, keyword: Span, body: Statement, condition: Expression) -> nodes.While:
        return nodes.While(keyword, condition, body, body_first=True)

    def for_loop(self, keyword: Span, variable: Span, *bounds_and_body: Any) -> Statement:
        start, stop, *_, body = bounds_and_body
        if stop is None:
            return nodes.ForEach(keyword, self.name(variable), start, body)
        return nodes.For(keyword, self.name(variable), *bounds_and_body)

    def return_statement(self, keyword: Span, values: list[Expression] | None) -> nodes.Return:
        return nodes.Return(keyword, tuple(values or ()))

    def import_statement(self, path: Span, alias: Span | None) -> nodes.Import:
        return nodes.Import(path, literals.string(path), literals.string(alias) if alias else None)

    def function(self, name: Span, parameters: Any, types: Any, body: Any) -> nodes.Function:
        return nodes.Function(name, name.text, parameters or (), types, body)

    def parameter(self, name: Span, *type_and_default: Any) -> nodes.Parameter:
        return nodes.Parameter(self.name(name), *type_and_default)

    # Types

    def type(self, data_type: Span, value_type: Span | None) -> nodes.TypeSpec:
        # `list`, `dict` and `function` are no reserved words, so the grammar lets any name through.
        if data_type.text not in ("matrix", "frame", "scalar", "list", "dict", "function"):
            raise DaphneError(
                "syntax",
                f"unknown type `{data_type.text}`",
                data_type,
                hint="types are matrix, frame, scalar, list, dict and function, "
                "and the value types f64, f32, si64, si32, si8, ui64, ui32, ui8, bool and str",
            )
        if value_type and data_type.text in ("dict", "function"):
            raise DaphneError("syntax", f"a {data_type.text} has no value type", value_type)
        return nodes.TypeSpec(data_type.text, value_type.text if value_type else None)

    def bare_value_type(self, value_type: Span) -> nodes.TypeSpec:
        return nodes.TypeSpec(None, value_type.text)

    def data_type(self, word: Span) -> Span:
        return word

    value_type = data_type

    # Expressions

    def atom(self, inner: Expression) -> Expression:
        """Only one in parentheses gets here."""
        self._parenthesized.add(inner)
        return inner

    def conditional(
        self, condition: Expression, mark: Span, then: Expression, _: Span, otherwise: Expression
    ) -> nodes.Conditional:
        node = nodes.Conditional(mark, condition, then, otherwise)
        if isinstance(condition, nodes.Conditional) and condition not in self._parenthesized:
            self.chained.append(node)
        return node

    def binary(self, left: Expression, mark: Span, right: Expression) -> nodes.Binary:
        has_bare_minus = mark.text == "^" and self._starts_with_bare_minus(left)
        return nodes.Binary(mark, mark.text, left, right, None, has_bare_minus)

    def _starts_with_bare_minus(self, base: Expression) -> bool:
        while base not in self._parenthesized:
            if not (isinstance(base, nodes.Binary) and base.operator == "@"):
                return isinstance(base, nodes.Unary | nodes.Literal) and base.span.text[0] == "-"
            base = base.left
        return False

    def hinted_binary(
        self, left: Expression, mark: Span, hint: nodes.Name | None, right: Expression
    ) -> nodes.Binary:
        return nodes.Binary(mark, mark.text, left, right, hint)

    def unary(self, sign: Span, operand: Any) -> Expression:
        is_signed = type(operand) is nodes.Literal and operand.value_type in ("si64", "f64", "f32")
        if is_signed and sign.text == "-":
            return nodes.Literal(_through(sign, operand.span), -operand.value, operand.value_type)
        return nodes.Unary(sign, sign.text, operand)

    integer = staticmethod(literals.integer)
    decimal = staticmethod(literals.decimal)

    def non_finite(self, word: Span) -> nodes.Literal:
        # `nanf` and `inff` are f64 in DAPHNE too.
        return nodes.Literal(word, float(word.text[:3]), "f64")

    def boolean(self, word: Span) -> nodes.Literal:
        return nodes.Literal(word, word.text == "true", "bool")

    def string(self, token: Span) -> nodes.Literal:
        return nodes.Literal(token, literals.string(token), "str")

    def script_argument(self, dollar: Span, name: Span) -> nodes.ScriptArgument:
        return nodes.ScriptArgument(_through(dollar, name), name.text)

    def name(self, first: Span, rest: list[Span] | None = None) -> nodes.Name:
        if rest is None:
            return nodes.Name(first, first.text)
        return nodes.Name(_through(first, rest[-1]), ".".join(part.text for part in (first, *rest)))

    hint = name

    def call(self, function: nodes.Name, hint: nodes.Name | None, written: Any) -> nodes.Call:
        return nodes.Call(function.span, function.name, hint, *self._arguments(written))

    def member_call(self, member: nodes.Member, written: Any) -> nodes.Call:
        start = member.target if isinstance(member.target, nodes.Name) else member
        span = _through(start.span, member.span)
        return nodes.Call(span, span.text, None, *self._arguments(written), member)

    def _arguments(self, written: Any) -> tuple[tuple[Expression, ...], tuple[nodes.Name, ...]]:
        arguments, keywords = [], []
        for argument in written or ():
            if isinstance(argument, tuple):
                keywords.append(self.name(argument[0]))
                arguments.append(argument[1])
            elif keywords:
                message = "an argument without a name cannot follow a keyword argument"
                raise DaphneError("syntax", message, argument.span)
            else:
                arguments.append(argument)
        return tuple(arguments), tuple(keywords)

    cast = nodes.Cast

    def matrix_literal(self, bracket: Span, elements: Any, _: Span, dimensions: Any) -> Expression:
        rows, columns = dimensions or (None, None)
        return nodes.MatrixLiteral(bracket, tuple(elements or ()), rows, columns)

    def frame_by_columns(self, brace: Span, pairs: Any, _: Span) -> nodes.FrameLiteral:
        pairs = pairs or ()
        return nodes.FrameLiteral(brace, pairs[::2], pairs[1::2])

    def frame_by_rows(self, brace: Span, rows: list[Any], _: Span) -> nodes.FrameLiteral:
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
        return nodes.FrameLiteral(brace, rows[0].elements, columns)

    def index(self, target: Expression, opening: Span, *rest: Any) -> nodes.Index:
        rows, _, columns, closing = rest
        return nodes.Index(_through(opening, closing), target, rows, columns)

    range = nodes.Range

    def filter_rows(self, target: Expression, opening: Span, *rest: Any) -> nodes.Filter:
        _, vectors, *comma, _, closing = rest
        span = _through(opening, closing)
        if len(vectors) + len(comma) != 2:
            raise _needs_two_subscripts(target, span)
        return nodes.Filter(span, target, vectors[0], None if comma else vectors[1])

    def filter_columns(self, target: Expression, opening: Span, *rest: Any) -> nodes.Filter:
        _, _, columns, _, closing = rest
        return nodes.Filter(_through(opening, closing), target, None, columns)

    def member(
        self, target: Expression, opening: Span, key: nodes.Subscript, closing: Span
    ) -> nodes.Member:
        if key is None:
            raise _needs_two_subscripts(target, _through(opening, closing))
        return nodes.Member(_through(opening, closing), target, key)
