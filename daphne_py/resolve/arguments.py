"""Literals as values, and the text of a script argument as a literal."""

import re
from typing import NamedTuple

from daphne_py.diagnostics import DaphneError, Source
from daphne_py.syntax import nodes
from daphne_py.syntax.parser import parse_expression
from daphne_py.values.types import BY_NAME, Scalar

_RANGES = {"si64": range(-(2**63), 2**63), "ui64": range(2**64)}
_WORD_OR_PATH = r"""(?x)
      (?: [/~] | \.\.?[/\\] | [A-Za-z]:[/\\] ) .*           # rooted, so nothing but a path
    | (?! -|\.?\d ) [\w./\\:@-]+ (?:\ [\w./\\@][\w./\\@-]*)*  # does not start like a number
    | \d [\w./\\ -]* (?: \.[A-Za-z]{2}\w* | [/\\][A-Za-z_][\w.-]* )  # but ends like a file
"""


class ArgumentText(NamedTuple):
    """An argument as typed on the command line. It is read only if the script names it."""

    text: str


def literal_value(literal: nodes.Literal) -> Scalar:
    if literal.value_type in _RANGES and literal.value not in _RANGES[literal.value_type]:
        hint = "the suffix `u` makes it a ui64" if literal.value in _RANGES["ui64"] else None
        message = f"{literal.value} does not fit {literal.value_type}"
        raise DaphneError("literal", message, hint=hint)
    return BY_NAME[literal.value_type].scalar(literal.value)


def argument_value(name: str, text: str) -> Scalar:
    try:
        expression = parse_expression(Source(text, name))
    except DaphneError:
        expression = None
    is_whole = expression and expression.span.text == text.strip() and text[:2] != "--"
    if is_whole and isinstance(expression, nodes.Literal):
        return literal_value(expression)
    if re.fullmatch(_WORD_OR_PATH, text):
        return text
    raise DaphneError(
        "script-argument",
        f"the argument `{name}={text}` is not a literal, a word or a path",
        hint=f"to pass it as a string, keep the quotes from the shell: '{name}=\"{text}\"'",
    )
