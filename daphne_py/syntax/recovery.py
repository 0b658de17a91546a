"""Parses on after a syntax error, to report the later ones and to give editors a tree.

The broken statement gives way to a stand-in that sets the same variables to unknown values. A
broken heading of a function, a loop or an `if` keeps its body.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.syntax import nodes
from daphne_py.syntax.builder import Builder
from daphne_py.syntax.chains import ambiguous_chain
from daphne_py.syntax.collector import collector_paused
from daphne_py.syntax.errors import stray_character
from daphne_py.syntax.parser import Stack, accepts, resume, tokens
from daphne_py.syntax.tables import END, tables

MAX_ERRORS = 50
_HEADINGS = ("if", "while", "for", "parfor", "def")
_INDENT = re.compile(r"[ \t]*")


class Parsed(NamedTuple):
    statements: tuple[nodes.Statement, ...]
    errors: list[DaphneError]
    is_faithful: bool  # whether the stand-ins can cause no errors that the script does not have


def parse_past_errors(source: Source) -> Parsed:
    mender, builder, missing = _Mender(source), Builder(), ""
    with collector_paused():
        for _ in range(2 * MAX_ERRORS):
            try:
                statements = resume(source, mender.stack, builder, missing=missing)
                break
            except DaphneError as error:
                missing = mender.mend(error)
                if error.code == "too-deep" or len(mender.errors) >= MAX_ERRORS:
                    return Parsed((), [*mender.errors.values()], False)
        else:
            return Parsed((), [*mender.errors.values()], False)
    errors = [*mender.errors.values()]
    if builder.chained:
        errors.append(ambiguous_chain(builder.chained, tokens(source)))
    return Parsed(statements, errors, mender.is_faithful and not builder.chained)


class _Mender:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.stack = Stack()
        self.errors: dict[int, DaphneError] = {}  # by the start of their line
        self.is_faithful = True

    def mend(self, error: DaphneError) -> str:
        """Makes the stack fit to go on. Gives the kind of a token that is missing, if any."""
        stack, at = self.stack, self.stack.position
        previous, is_at_end = stack.previous, at == len(self.text)
        if previous and previous.end == at and "\n" in previous.text:
            error = stray_character(previous._replace(end=previous.start + 1))  # a lone quote
        assert error.span
        line = self._line_start(min(error.span.start, at))
        is_from_builder = error.span.start < at and not error.message.startswith("expected")
        self.errors.setdefault(line, error)
        if error.span.text.startswith("/*"):
            self.is_faithful = False
            return ""
        if is_at_end and self._is_in_block() and accepts(stack.states, "RBRACE"):
            self.is_faithful = False
            if "`{`" in error.message:
                return "RBRACE"
        is_on_new_line = previous and "\n" in self.text[previous.end : at]
        if not is_from_builder and accepts(stack.states, "SEMICOLON"):
            follows_block = previous and previous.text == "}" and accepts(stack.states, "WHILE")
            if (is_on_new_line or is_at_end or self.text[at] == "}") and not follows_block:
                return "SEMICOLON"
        lacks_while = accepts(stack.states, "WHILE") and not accepts(stack.states, "IF")
        if lacks_while and (is_at_end or not is_from_builder):
            return "WHILE"
        is_between_statements = not is_from_builder and accepts(stack.states, "IF")
        if is_between_statements and self._skip(at, line):  # text that can start none
            self.is_faithful = False
        else:
            self._replace_statement(line)
        return ""

    def _line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _indent(self, offset: int) -> int:
        match: Any = _INDENT.match(self.text, self._line_start(offset))
        return len(match[0])

    def _is_in_block(self) -> bool:
        return any(bracket.text == "{" for bracket in self.stack.opened)

    def _replace_statement(self, error_line: int) -> None:
        stack, actions = self.stack, tables().actions
        depth = max(at for at, state in enumerate(stack.states) if "statement" in actions[state])
        parts = stack.values[depth:]
        is_after_do = (
            len(parts) > 1 and stack.states[depth + 1] == actions[stack.states[depth]]["statement"]
        )
        depth -= is_after_do
        del stack.states[depth + 1 :], stack.values[depth:]
        stack.opened[:] = [each for each in stack.values if type(each) is Span and each.text == "{"]
        if is_after_do:  # the loop's body stays, without its broken or missing `while`
            self._push(("statement", parts[0]))
            self.is_faithful = False
            if parts[1].text or len(parts) > 2:
                self._skip(parts[1].start, error_line)
            return
        start = _start_of(parts[0]) if parts else stack.position
        skipped = self._skip(start, error_line) or [Span(self.source, start, start)]
        first = skipped[0]
        unknown = nodes.Name(first, nodes.UNPARSED)
        has_body = self.text.startswith("{", stack.position)
        is_plain = not has_body and not (
            parts and isinstance(parts[0], Span) and _is_word(parts[0])
        )
        self.is_faithful &= is_plain or (has_body and first.text in ("if", "while"))
        if has_body and first.text in _HEADINGS:
            self._push(*_heading(skipped, unknown))
        elif first.text == "return":
            self._push(("statement", nodes.Return(first, (unknown,))))
        elif targets := _targets(skipped):
            self._push(("statement", nodes.Assignment(first, targets, unknown)))
        else:
            self._push(("statement", nodes.ExpressionStatement(first, unknown)))

    def _push(self, *symbols: tuple[str, object]) -> None:
        for symbol, value in symbols:
            state = tables().actions[self.stack.states[-1]][symbol]
            assert isinstance(state, int)
            self.stack.states.append(state)
            self.stack.values.append(value)

    def _skip(self, start: int, error_line: int) -> list[Span]:
        """Moves on to where the next statement or a body is likely to start."""
        skipped: list[Span] = []
        indent, braces, end = self._indent(start), 0, start
        for token in self._tokens(start):
            text, last = token.text, skipped[-1] if skipped else None
            is_unindented = (
                last is not None
                and token.start >= error_line
                and "\n" in self.text[last.end : token.start]
                and self._indent(token.start) <= indent
            )
            opens_body = text == "{" and last and (last.text == ")" or skipped[0].text in _HEADINGS)
            closes_block = text == "}" and not braces and self._is_in_block()
            is_next = is_unindented and text.isidentifier()
            if opens_body or closes_block or is_next or (last and last.text == ";"):
                end = token.start
                break
            if last and not braces and skipped[0].text == "}":  # one that closes nothing
                end = token.start
                break
            braces = max(0, braces + (text == "{") - (text == "}"))
            skipped.append(token)
            end = token.end
        self.stack.position = end
        self.stack.previous = skipped[-1] if skipped else self.stack.previous
        return skipped

    def _tokens(self, position: int) -> Iterator[Span]:
        """In a broken statement, a string ends with its line."""
        while (match := tables().scanner.match(self.text, position)) and match.lastgroup != END:
            start, position = match.span(match.lastindex or 0)
            if (line_end := self.text.find("\n", start, position)) > start:
                position = line_end
            yield Span(self.source, start, position)


def _is_word(token: Span) -> bool:
    """Whether it is a keyword."""
    return token.text == "parfor" or (token.text.isidentifier() and token.text in tables().fixed)


def _is_name(token: Span) -> bool:
    return token.text.isidentifier() and token.text not in tables().fixed


def _start_of(part: Any) -> int:
    if isinstance(part, Span):
        return part.start
    return min(
        node.span.start for node in nodes.walk(part if isinstance(part, list | tuple) else [part])
    )


def _targets(skipped: list[Span]) -> tuple[nodes.Target, ...]:
    """The variables that a broken statement may be meant to set."""
    found: list[Span] = []
    candidates, depth = [], 0
    for token, following in pairwise(skipped):
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if depth <= 0 and _is_name(token) and (following.text in ("=", ",") or token is skipped[0]):
            candidates.append(token)
        if depth <= 0 and following.text == "=":
            found, candidates = found + candidates, []
    return tuple(nodes.Target(nodes.Name(token, token.text), None) for token in found)


def _heading(skipped: list[Span], unknown: nodes.Name) -> list[tuple[str, object]]:
    """The symbols of a heading with the same names as the broken one."""
    first, names = skipped[0], [token for token in skipped[1:] if _is_name(token)]
    opening, closing = ("LPAR", first), ("RPAR", first)
    if first.text == "def" and names:
        parameters = tuple(
            nodes.Parameter(nodes.Name(token, token.text), None, None)
            for before, token in pairwise(skipped)
            if before.text in ("(", ",") and _is_name(token)
        )
        listed = [("parameters", parameters)] if parameters else []
        return [("DEF", first), ("NAME", names[0]), opening, *listed, closing]
    if first.text in ("for", "parfor") and names:
        over = [("NAME", names[0]), ("IN", first), ("expression", unknown)]
        return [("FOR", first), opening, *over, closing]
    return [
        ("WHILE" if first.text == "while" else "IF", first),
        opening,
        ("expression", unknown),
        closing,
    ]
