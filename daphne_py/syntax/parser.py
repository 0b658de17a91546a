"""Parses script text with the LALR tables of the grammar.

Lark's own loop over the same tables takes several times as long, most of it to pass each operand
up through the levels of precedence.
"""

import functools
from typing import Any

from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.syntax import errors, nodes
from daphne_py.syntax.builder import Builder
from daphne_py.syntax.chains import ambiguous_chain
from daphne_py.syntax.collector import collector_paused
from daphne_py.syntax.tables import END, IGNORED, STRAY, Rule, tables

MAX_BRACKET_DEPTH = 1000
_new = tuple.__new__  # makes a span in half the time of `Span(...)`


class Stack:
    """Where the parser stands. After an error, it can be mended and the parser started again."""

    def __init__(self) -> None:
        self.states = [tables().start]
        self.values: list[Any] = []  # the token or the node that led to each later state
        self.opened: list[Span] = []
        self.position = 0  # from which to read; after an error, that of the token at hand
        self.previous: Span | None = None


def parse(source: Source, final_semicolon: bool = True) -> tuple[nodes.Statement, ...]:
    """The statements of a script. Without `final_semicolon`, the last `;` may be left out."""
    builder = Builder()
    with collector_paused():
        statements = resume(source, Stack(), builder, final_semicolon)
    if builder.chained:
        raise ambiguous_chain(builder.chained, tokens(source))
    return statements


def parse_expression(source: Source) -> nodes.Expression:
    statements = parse(source, final_semicolon=False)
    match statements:
        case [nodes.ExpressionStatement(value=value)]:
            return value
    span = statements[-1].span if statements else Span(source, 0, 0)
    raise DaphneError("syntax", "expected one expression", span)


@functools.lru_cache(maxsize=1024)
def is_name(text: str) -> bool:
    """Whether a script could use the text as a name: it is well formed and not reserved."""
    try:
        expression = parse_expression(Source(text, "<name>"))
    except DaphneError:
        return False
    return isinstance(expression, nodes.Name) and expression.name == text


def tokens(source: Source) -> list[Span]:
    found = [each for each in tables().scanner.finditer(source.text) if each.lastgroup != END]
    return [Span(source, *each.span(each.lastindex or 0)) for each in found]


def resume(
    source: Source, stack: Stack, builder: Builder, final_semicolon: bool = True, missing: str = ""
) -> tuple[nodes.Statement, ...]:
    """Parses to the end of the text. `missing` is a kind of token to take as read first."""
    scanner, _, fixed, actions, _, accept = tables()
    states, values, opened, previous = stack.states, stack.values, stack.opened, stack.previous
    text, position = source.text, stack.position
    while True:
        match: Any = scanner.match(text, position)
        group = match.lastgroup
        first, position = match.span(group)
        kind, token = fixed.get(match[group], group), _new(Span, (source, first, position))
        stack.position, stack.previous = first, previous
        if missing:
            kind, token, position, missing = missing, token._replace(end=first), first, ""
        elif kind == END:
            errors.require_closed_comment(Span(source, *match.span(IGNORED)))
            if previous and not final_semicolon and accepts(states, "SEMICOLON"):
                kind, token = "SEMICOLON", previous
        while type(action := actions[states[-1]].get(kind)) is Rule:
            symbol, length, method, arguments = action
            if length == 1 and arguments is None:  # the commonest case of what follows
                values[-1] = getattr(builder, method)(values[-1]) if method else values[-1]
                states[-1] = _goto(states[-2], symbol, kind)
                continue
            first = len(values) - length
            parts: Any = values[first:]
            if arguments is not None:
                parts.append(None)
                parts = map(parts.__getitem__, arguments)
            values[first:] = (getattr(builder, method)(*parts),)
            states[first + 1 :] = (_goto(states[first], symbol, kind),)
        if type(action) is not int:
            break
        states.append(action)
        values.append(previous := token)
        if kind in ("RPAR", "RSQB", "RBRACE"):
            opened.pop()
        elif kind in ("LPAR", "LSQB", "LBRACE"):
            opened.append(token)
            if len(opened) > MAX_BRACKET_DEPTH:
                message = f"brackets are nested more than {MAX_BRACKET_DEPTH} deep"
                raise DaphneError("too-deep", message, token)
        elif kind == "COMMA" and actions[states[-3]].get("expressions") == states[-2]:
            position = _read_numbers(source, position, values[-2], builder)
            previous = Span(source, position - 1, position)
    if states[-1] == accept:
        return tuple(values[0])
    if kind == STRAY:
        raise errors.stray_character(token)
    accepted = {each for each in actions[states[-1]] if each.isupper() and accepts(states, each)}
    found = None if kind == END else token
    raise errors.unexpected(found, previous, opened[-1] if opened else None, accepted)


def _read_numbers(source: Source, position: int, elements: list[Any], builder: Builder) -> int:
    """A shortcut for long literals: a number and its comma would lead back to the same state."""
    scan = tables().number_and_comma.match
    while match := scan(source.text, position):
        token = _new(Span, (source, *match.span(match.lastindex or 0)))
        number: nodes.Expression
        number = builder.decimal(token) if match.lastgroup == "FLOAT" else builder.integer(token)
        if match["minus"]:
            number = builder.unary(_new(Span, (source, *match.span("minus"))), number)
        elements.append(number)
        position = match.end()
    return position


@functools.cache
def _goto(state: int, symbol: str, lookahead: str) -> int:
    """The state after a reduction, and after all that follow and only pass its value on."""
    actions = tables().actions
    target = actions[state][symbol]
    assert isinstance(target, int)
    rule = actions[target].get(lookahead)
    if isinstance(rule, Rule) and not rule.method:
        return _goto(state, rule.symbol, lookahead)
    return target


def accepts(states: list[int], kind: str) -> bool:
    """Whether such a token could come next. An LALR parser may reduce before it finds out."""
    states = list(states)
    while isinstance(action := tables().actions[states[-1]].get(kind), Rule):
        del states[len(states) - action.length :]
        states.append(_goto(states[-1], action.symbol, kind))
    return action is not None
