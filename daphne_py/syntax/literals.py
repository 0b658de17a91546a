"""The values of number and string tokens."""

import math
import re

from daphne_py.diagnostics import DaphneError, Span
from daphne_py.syntax.nodes import Literal

_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_MOST_DIGITS = len(str(2**64))
_LARGEST_F32 = float(2**128 - 2**103)  # anything from here on rounds to infinity


def integer(span: Span) -> Literal:
    """Whether the value fits is for the check pass: 2^63 does only after a minus sign."""
    text = span.text.replace("_", "").replace("'", "")
    digits = text.rstrip("ulz")
    if len(digits) > _MOST_DIGITS:
        raise DaphneError("literal", "this integer does not fit 64 bits", span)
    unsigned = text.endswith(("u", "ull", "z"))
    return Literal(span, int(digits), "ui64" if unsigned else "si64")


def decimal(span: Span) -> Literal:
    text = span.text.replace("_", "").replace("'", "")
    value_type, limit = ("f32", _LARGEST_F32) if text[-1] == "f" else ("f64", math.inf)
    value = float(text.removesuffix("f"))
    if value >= limit:
        raise DaphneError("literal", f"this number is too large for {value_type}", span)
    return Literal(span, value, value_type)


def string(span: Span) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match[1] not in _ESCAPES:
            start = span.start + 1 + match.start()
            raise DaphneError(
                "syntax",
                f"unknown escape `{match[0]}` in a string",
                Span(span.source, start, start + 2),
                hint="write `\\\\` for a backslash",
            )
        return _ESCAPES[match[1]]

    return re.sub(r"\\(.)", unescape, span.text[1:-1], flags=re.DOTALL)
