"""Says why a script does not parse, in the script's terms and not the grammar's."""

import re
import unicodedata
from collections.abc import Set

from daphne_py.diagnostics import DaphneError, Span

_CLOSERS = {"(": ("RPAR", ")"), "[": ("RSQB", "]"), "{": ("RBRACE", "}")}
# What to ask for, by a terminal that the parser would have accepted; the first that fits wins.
_WANTED = (
    ("WHILE", "a statement"),
    ("INTEGER", "an expression"),
    ("F64", "a type"),
    ("NAME", "a name"),
    ("STRING", "a string"),
    ("SEMICOLON", "`;`"),
    ("IN", "`in`"),
    ("COLON", "`:`"),
    ("COMMA", "`,`"),
    ("LBRACE", "`{`"),
    ("LPAR", "`(`"),
    ("DOT", "`.`"),
    ("MORETHAN", "`>`"),
)
_CHARACTER_HINTS = {
    "&": "logical and is `&&`",
    "|": "logical or is `||`",
    **dict.fromkeys("'`\u2018\u2019\u201c\u201d", 'strings take straight double quotes: "text"'),
}


class Unfinished(DaphneError):
    """The text ends too early: more of it could still make a script."""

    def __init__(self, message: str, span: Span | None) -> None:
        super().__init__("syntax", message, span)


def require_closed_comment(last: Span) -> None:
    """`last` is the space or the comment that ends the text."""
    if last.text.startswith("/*") and not last.text[2:].endswith("*/"):
        raise Unfinished("this comment is never closed with `*/`", last)


def stray_character(span: Span) -> DaphneError:
    character = span.text
    if character == '"':
        return Unfinished("this string is never closed", span)
    shown = f"`{character}`"
    if not (character.isascii() and character.isprintable()):
        shown = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return DaphneError(
        "syntax", f"unexpected character {shown}", span, _CHARACTER_HINTS.get(character)
    )


def unexpected(
    found: Span | None, previous: Span | None, opened: Span | None, accepted: Set[str]
) -> DaphneError:
    """`found` is None at the end of the text; `opened` is the innermost open bracket."""
    wanted = _wanted(accepted, opened)
    end = previous and Span(previous.source, previous.end, previous.end + 1)
    if found is None:
        if opened and wanted != "`;`":
            return Unfinished(f"this `{opened.text}` is never closed", opened)
        return Unfinished(f"expected {wanted} before the end of the script", end)
    if wanted == "`;`" and end and end.line < found.line:
        return DaphneError("syntax", "expected `;` at the end of the statement", end)
    shown = found.text if len(found.text) <= 30 else found.text[:27] + "..."
    message = f"expected {wanted}, found `{shown}`"
    return DaphneError("syntax", message, found, previous and _hint(previous, found, accepted))


def _wanted(accepted: Set[str], opened: Span | None) -> str:
    if accepted == {"WHILE"} or accepted == {"WHILE", "ELSE"}:
        return "`while`"
    if opened and accepted.isdisjoint({"INTEGER", "NAME", "SEMICOLON"}):
        terminal, closer = _CLOSERS[opened.text]
        if terminal in accepted:
            return f"`,` or `{closer}`" if "COMMA" in accepted else f"`{closer}`"
    return next((words for terminal, words in _WANTED if terminal in accepted), "something else")


def _hint(previous: Span, found: Span, accepted: Set[str]) -> str | None:
    touching = previous.end == found.start
    joined = previous.text + found.text
    if (
        touching
        and (previous.text[:1].isdigit() or found.text == ".")
        and re.match(r"[\w.]", found.text)
    ):
        return "numbers are written like 7, 7u, 0.5, 1.0, 1e-3 or 0.5f"
    if touching and joined == "**":
        return "the power operator is `^`"
    if touching and joined in ("+=", "-=", "*=", "/="):
        return f"write `x = x {previous.text} ...`"
    if found.text == "=" and not previous.text.isidentifier() and "NAME" not in accepted:
        return "`==` compares"
    for word in (found.text, previous.text):
        if word in ("matrix", "frame", "scalar", "str", "bool", "in", "as", "do", "def", "import"):
            return f"`{word}` is a reserved word and cannot be a name"
    return None
