"""Cuts lines of input into entries: the statements or the command to run in one go.

The parser decides whether text is unfinished. A scan of the tokens spares it the lines where
the answer is plain, so that a long statement is not parsed again after each of its lines.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from daphne_py.diagnostics import DaphneError, Source
from daphne_py.syntax import nodes
from daphne_py.syntax.errors import Unfinished
from daphne_py.syntax.parser import parse

COMMAND = re.compile(r"\s*:(\w*)")
_FREE_TEXT = re.compile(r"\s*:(?:help|load)\s")  # in which `"` and `/*` open nothing
_TOKEN = re.compile(
    r"""(?:\#|//)[^\n]*|/\*.*?\*/
    |(?P<unclosed>/\*.*|"(?:[^"\\]|\\.)*+\\?\Z)
    |(?P<token>"(?:[^"\\]|\\.)*+"|\w+(?:\.\w+)*|!=|::|\S)""",
    re.DOTALL | re.VERBOSE,
)
_JOINING_WORDS = ("else", "in", "as")
# These could go on with the statement above, or start a new one.
_EITHER_WAY = ("+", "-", "(", "[")


class Entry(NamedTuple):
    line: int  # of the whole input
    text: str


def scan(text: str) -> tuple[list[str], str]:
    """The tokens, roughly, and the opener of a string or comment that is left open."""
    matches = list(_TOKEN.finditer(text))
    rest = (matches and matches[-1]["unclosed"]) or ""
    opener = "/*" if rest.startswith("/*") else rest[:1]
    return [match["token"] for match in matches if match["token"]], opener


def statements_in(text: str) -> str | None:
    """The text with any `:time` blanked out, which keeps its columns. None for other commands."""
    command = COMMAND.match(text)
    if command is None:
        return text
    return re.sub(r"\S", " ", command[0]) + text[command.end() :] if command[1] == "time" else None


def is_unfinished(text: str) -> bool:
    return isinstance(_parsed(text), Unfinished)


def may_take_else(text: str) -> bool:
    return not isinstance(_parsed(text), DaphneError) and is_unfinished(text + "\nelse")


def _parsed(text: str, final_semicolon: bool = False) -> tuple[nodes.Statement, ...] | DaphneError:
    try:
        return parse(Source(statements_in(text) or "", "<input>"), final_semicolon)
    except DaphneError as error:
        return error


def _is_operand(token: str) -> bool:
    return token not in _JOINING_WORDS and (token[-1].isalnum() or token[-1] in '_"')


def _may_start_entry(token: str) -> bool:
    return _is_operand(token) or token in (*_EITHER_WAY, "{", "!", "$", ":")


class _Line(NamedTuple):
    """A line of input, or several if a string or a comment spans them."""

    number: int
    text: str
    tokens: list[str]


class _Pending:
    """The lines of the entry being read."""

    def __init__(self, comments: Iterable[_Line] = ()) -> None:
        self.lines = list(comments)
        self.opened: list[str] = []  # brackets; the one around the condition of an `if` is "if"
        self.last = ""
        self.wants_more = False
        self.outlasts_semicolon = False  # `else` or `while` may follow one
        self.in_doubt = False  # a line was taken that could have started a statement

    @property
    def text(self) -> str:
        return "".join(line.text for line in self.lines)

    @property
    def is_over(self) -> bool:
        return self.last == ";" and not (self.opened or self.outlasts_semicolon)

    def add(self, line: _Line) -> None:
        self.lines.append(line)
        for token in line.tokens:
            self.wants_more = not (_is_operand(token) or token in (")", "]", "}", ";"))
            if token in ("(", "[", "{"):
                self.opened.append("if" if (self.last, token) == ("if", "(") else token)
            elif token in (")", "]") and self.opened and self.opened[-1] != "{":
                self.wants_more = self.opened.pop() == "if"
            elif token in (";", "}"):
                # Only a mistake leaves other brackets open here. It ends with its statement.
                while self.opened and self.opened[-1] != "{":
                    self.opened.pop()
                if token == "}" and self.opened:
                    self.opened.pop()
            elif token in ("if", "do") and not self.opened:
                self.outlasts_semicolon = True
            self.last = token

    def ends_before(self, token: str, join_in_doubt: bool) -> bool:
        """Whether a line that starts with `token` belongs to the next entry."""
        if self.wants_more or "{" in self.opened:
            return False
        if self.opened:
            return _is_operand(token) and not is_unfinished(self.text + token)
        if token == "else" or (self.last != ";" and not _may_start_entry(token)):
            return False
        if self.last != ";" and token in _EITHER_WAY and join_in_doubt:
            self.in_doubt = True
            return False
        return not is_unfinished(self.text)

    def pop_comments(self) -> Iterable[_Line]:
        """The last lines, if they have no tokens: they describe what comes next."""
        comments = []
        while not self.lines[-1].tokens:
            comments.append(self.lines.pop())
        return reversed(comments)

    def finished(self) -> Iterator[Entry]:
        # Lines in doubt are one statement only if a script would have them so, up to its `;`.
        if self.in_doubt and isinstance(_parsed(self.text, final_semicolon=True), DaphneError):
            yield from _entries(self.lines, join_in_doubt=False)
        elif self.lines:
            yield Entry(self.lines[0].number, self.text)


def entries(lines: Iterable[str]) -> Iterator[Entry]:
    """Takes lines with their ends, and reads ahead only where an entry could go on."""
    return _entries(_whole_lines(lines), join_in_doubt=True)


def _whole_lines(lines: Iterable[str]) -> Iterator[_Line]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        parts, opener = [line], "" if _FREE_TEXT.match(line) else scan(line)[1]
        while opener and (following := next(numbered, None)):
            parts.append(following[1])
            opener = scan(opener + following[1])[1]
        text = "".join(parts)
        yield _Line(number, text, scan(text)[0])


def _entries(lines: Iterable[_Line], join_in_doubt: bool) -> Iterator[Entry]:
    pending = _Pending()
    for line in lines:
        if pending.last and line.tokens and pending.ends_before(line.tokens[0], join_in_doubt):
            comments = pending.pop_comments()
            yield from pending.finished()
            pending = _Pending(comments)
        if not pending.last and COMMAND.match(line.text):
            pending = _Pending()
            if statements_in(line.text) is None:
                yield Entry(line.number, line.text)
                continue
        pending.add(line)
        if pending.is_over:
            yield from pending.finished()
            pending = _Pending()
    yield from pending.finished()
