"""A Pygments lexer for DaphneDSL."""

from collections.abc import Iterator
from typing import Any

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

KEYWORDS = (
    *("if", "else", "while", "do", "for", "parfor", "in", "break", "continue"),
    *("def", "return", "import", "as"),
)
CONSTANTS = ("true", "false", "nan", "nanf", "inf", "inff")
TYPES = (
    *("matrix", "frame", "scalar", "list", "dict", "function"),
    *("f64", "f32", "si64", "si32", "si8", "ui64", "ui32", "ui8", "bool", "str"),
)
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DIGITS = r"[0-9](?:[_']?[0-9])*"
_EXPONENT = r"[eE][-+]?[0-9]+"
FLOAT = rf"{_DIGITS}(?:\.{_DIGITS}(?:{_EXPONENT})?|{_EXPONENT})f?"
INTEGER = rf"{_DIGITS}(?:ull|[luz])?"
OPERATOR = r"->|&&|\|\||[=!<>]=?|[-+*/%^@?]"


def _called(lexer: RegexLexer, match: Any) -> Iterator[tuple[int, Any, str]]:
    # Pygments loads every plugin to guess a file's language, and the builtins bring NumPy.
    from daphne_py.builtins import BUILTINS

    yield match.start(), Name.Builtin if match[0] in BUILTINS else Name, match[0]


class DaphneLexer(RegexLexer):
    name = "DaphneDSL"
    aliases = ["daphne", "daphnedsl", "daph"]  # noqa: RUF012
    filenames = ["*.daph", "*.daphne"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Whitespace),
            (r"(?:#|//).*", Comment.Single),
            (r"/\*[\s\S]*?(?:\*/|\Z)", Comment.Multiline),
            (r'"', String, "string"),
            (FLOAT, Number.Float),
            (INTEGER, Number.Integer),
            (rf"(?<=\bdef ){NAME}", Name.Function),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            (words(CONSTANTS, suffix=r"\b"), Keyword.Constant),
            (words(TYPES, suffix=r"\b"), Keyword.Type),
            (rf"\$(?:{NAME})?", Name.Variable),
            (rf"(?<=::){NAME}", Name.Attribute),
            (rf"{NAME}(?=\s*(?:\(|::))", _called),
            (rf"{NAME}(?:\.{NAME})*", Name),
            (OPERATOR, Operator),
            (r"[()\[\]{},;:.]", Punctuation),
        ],
        "string": [
            (r"\\[\s\S]?", String.Escape),
            (r'[^"\\]+', String),
            (r'"', String, "#pop"),
        ],
    }
