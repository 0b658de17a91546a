"""Parses script text with the LALR tables of the grammar."""

import functools
import pickle
import sys
from collections.abc import Iterator
from importlib.resources import files
from io import BytesIO
from typing import Any

import lark
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from daphne_kernels.system.cache import cached
from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.syntax import mistakes, nodes
from daphne_py.syntax.builder import Builder, current_grouping, current_source, span_of
from daphne_py.syntax.grouping import Grouping

MAX_BRACKET_DEPTH = 1000


@functools.cache
def _lark() -> lark.Lark:
    text = (files("daphne_py.grammar") / "daphne.lark").read_text(encoding="utf-8")

    def build_tables() -> bytes:
        tables = BytesIO()
        lark.Lark(text, parser="lalr", lexer="basic", start="script").save(tables)
        return tables.getvalue()

    tables = cached(f"parser {lark.__version__} {sys.version} {text}", build_tables)
    # Lark.load() cannot attach a transformer; Lark's stand-alone parsers call this instead.
    load: Any = lark.Lark._load_from_dict
    parser: lark.Lark = load(
        **pickle.loads(tables), transformer=Builder(), lexer_callbacks={"COMMENT": _closed_comment}
    )
    return parser


def _closed_comment(token: lark.Token) -> lark.Token:
    if token.startswith("/*") and not token[2:].endswith("*/"):
        raise mistakes.Unfinished("this comment is never closed with `*/`", span_of(token))
    return token


def parse(source: Source, final_semicolon: bool = True) -> tuple[nodes.Statement, ...]:
    """The statements of a script. Without `final_semicolon`, the last `;` may be left out."""
    grouping = Grouping()
    outer_source, outer_grouping = current_source.set(source), current_grouping.set(grouping)
    try:
        statements = _parse(source, final_semicolon, grouping)
    finally:
        current_source.reset(outer_source)
        current_grouping.reset(outer_grouping)
    grouping.refuse_chains()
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


def _parse(
    source: Source, final_semicolon: bool, grouping: Grouping
) -> tuple[nodes.Statement, ...]:
    parser: Any = _lark().parse_interactive(source.text)
    opened: list[lark.Token] = []
    last: lark.Token | None = None
    try:
        tokens: Iterator[lark.Token] = parser.lexer_thread.lex(parser.parser_state)
        for token in tokens:
            opens = token.type in ("LPAR", "LSQB", "LBRACE")
            grouping.add(token, len(opened) + opens)
            parser.feed_token(token)
            last = token
            if token.type in ("RPAR", "RSQB", "RBRACE"):
                opened.pop()
            elif opens:
                opened.append(token)
                if len(opened) > MAX_BRACKET_DEPTH:
                    message = f"brackets are nested more than {MAX_BRACKET_DEPTH} deep"
                    raise DaphneError("too-deep", message, span_of(token))
        # Asking the parser what it accepts takes longer than parsing a line.
        is_open = not final_semicolon and last is not None and last.type != "SEMICOLON"
        if is_open and "SEMICOLON" in parser.accepts():
            parser.feed_token(lark.Token("SEMICOLON", ";"))
        statements: tuple[nodes.Statement, ...] = parser.feed_eof(last)
    except UnexpectedCharacters as error:
        mistake = mistakes.stray_character(source, error.pos_in_stream or 0)
    except UnexpectedToken as error:
        mistake = mistakes.unexpected(
            None if error.token.type == "$END" else span_of(error.token),
            previous=span_of(last) if last else None,
            opened=span_of(opened[-1]) if opened else None,
            accepted=parser.accepts(),
        )
    else:
        return statements
    # Raised here it has no context, which Dask would try to pickle with the whole parser.
    raise mistake
