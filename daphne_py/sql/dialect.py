"""The text of a query as a syntax tree, once it is known to be one read-only query."""

import contextlib
import functools
import itertools
import logging
from typing import ClassVar

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.dialect import NormalizationStrategy
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser

from daphne_py.diagnostics import DaphneError

QUOTES_HINT = "double quotes make a string; a name goes in backticks"

_DEEPEST = 100  # parentheses; the parser's time grows fast with their depth
_OPENERS = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
_ENGINE_STATE = ("current_setting", "getvariable", "getenv", "nextval", "setseed", "write_log")
# These would give columns or rows that the labels and the row order know nothing of.
_UNSUPPORTED: dict[type, str] = {
    exp.Pivot: "PIVOT",
    exp.Columns: "COLUMNS",
    exp.TableSample: "sampling",
    exp.Explode: "UNNEST",
    exp.Unnest: "UNNEST",
    exp.Placeholder: "a parameter",
    exp.Parameter: "a parameter",
    exp.PositionalColumn: "`#`",
}

# Without a handler, sqlglot's warnings would go to the script's stderr.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class DaphneSql(DuckDB):
    """DuckDB's syntax with DAPHNE's strings, and names that are case-sensitive like labels."""

    NORMALIZATION_STRATEGY = NormalizationStrategy.CASE_SENSITIVE
    TABLES_REFERENCEABLE_AS_COLUMNS = False
    UNESCAPED_SEQUENCES = {"\\a": "\\a", "\\v": "\\v", "\\'": "'", '\\"': '"'}  # noqa: RUF012

    class Tokenizer(DuckDB.Tokenizer):
        QUOTES: ClassVar = ["'", '"']
        IDENTIFIERS: ClassVar = ["`"]
        STRING_ESCAPES: ClassVar = ["\\", "'", '"']
        # Other escapes, such as a pattern's `\d` and `\1`, stay as they are.
        DROP_UNKNOWN_ESCAPES = False
        NUMERIC_ESCAPES: ClassVar = {}

    class Parser(DuckDBParser):
        """Labels each column as written. Only sqlglot's private hooks show where one ends."""

        def _parse_projections(self) -> tuple[list[exp.Expr], list[exp.Expr] | None]:
            return self._parse_csv(self._parse_labelled), None

        def _parse_labelled(self) -> exp.Expr | None:
            first = self._index
            if projection := self._parse_expression():
                projection.meta["label"] = _label(self._tokens[first : self._index], self.sql)
            return projection


def _label(tokens: list[Token], text: str) -> str:
    """As written, less backticks and all spaces but those that keep two words apart."""
    label = ""
    for token in tokens:
        is_quoted = token.token_type is TokenType.IDENTIFIER
        word = token.text if is_quoted else text[token.start : token.end + 1]
        touching = (label[-1:] + word[:1]).replace("_", "a")
        label += " " * (bool(label) and touching.isalnum()) + word
    return label


@functools.cache
def _require_hooks() -> None:
    """Were one renamed, labels would change silently, or every query would seem invalid."""
    with contextlib.suppress(AttributeError, TypeError, ValueError, KeyError):
        [probe] = DaphneSql().parse("SELECT 1 + 1")
        if probe and probe.expressions[0].meta["label"] == "1+1":
            return
    message = "the installed version of sqlglot does not work with daphpy"
    raise DaphneError("sql", message, hint="`pip check` names the version that does")


def parse(text: str) -> exp.Query:
    _require_hooks()
    dialect = DaphneSql()
    try:
        tokens = dialect.tokenize(text)
        _check_tokens(tokens)
        statements = [each for each in dialect.parser().parse(tokens, text) if each]
    except TokenError:
        raise DaphneError("sql", "the query has an unclosed quote or comment") from None
    except ParseError as error:
        where = error.errors[0] if error.errors else {}
        near = f"{(where.get('start_context') or '')[-30:]}{where.get('highlight') or ''}"
        raise DaphneError(
            "sql",
            f"the query has a syntax error at the end of `{' '.join(near.split())}`",
            hint="a name with spaces, or one that is a keyword, goes in backticks",
        ) from None
    query, *others = [each for each in statements if not isinstance(each, exp.Semicolon)]
    if others:
        raise DaphneError("sql", f"sql takes one query, but got {len(others) + 1} statements")
    if not isinstance(query, exp.Query) or query.find(exp.DML, exp.DDL, exp.Into, exp.Command):
        raise _not_a_query()
    for node in query.walk():
        _check_node(node)
    return query


def _not_a_query() -> DaphneError:
    return DaphneError("sql", "sql takes a SELECT query, which only reads")


def _check_tokens(tokens: list[Token]) -> None:
    kinds = [token.token_type for token in tokens]
    if not kinds or kinds[0] not in _OPENERS:
        raise _not_a_query()
    steps = ((kind is TokenType.L_PAREN) - (kind is TokenType.R_PAREN) for kind in kinds)
    if max(itertools.accumulate(steps)) > _DEEPEST:
        raise DaphneError("sql", f"the query nests more than {_DEEPEST} parentheses")


def _is_key(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Group | exp.Ordered) or node.arg_key == "partition_by"


def _check_node(node: exp.Expr) -> None:
    if isinstance(node, exp.Table) and (node.db or not isinstance(node.this, exp.Identifier)):
        name = ".".join(part.sql("duckdb") for part in node.parts) or node.sql("duckdb")
        raise DaphneError("sql", f"a query reads registered views only, and not `{name}`")
    if isinstance(node, exp.Anonymous) and node.name.lower() in _ENGINE_STATE:
        raise DaphneError("sql", f"a query reads registered views only, and not `{node.name}`")
    if isinstance(node, exp.Select) and not node.expressions:
        raise DaphneError("sql", "the query selects no columns")
    if isinstance(node, exp.Literal) and node.is_string and _is_key(node):
        message = f"the query groups or sorts by the string `{node.name}`"
        raise DaphneError("sql", message, hint=QUOTES_HINT)
    if feature := "BY NAME" if node.args.get("by_name") else _UNSUPPORTED.get(type(node)):
        raise DaphneError("sql", f"{feature} is not supported in a query")
