"""The place in the user's Python program that asked for an operation."""

import inspect
import itertools
import linecache
from types import CodeType
from typing import NamedTuple

from daphne_py.diagnostics import Source, Span


class Origin(NamedTuple):
    code: CodeType
    instruction: int  # an offset in bytes, of which an instruction has two

    def span(self) -> Span:
        """The expression, or the first line of it."""
        positions = itertools.islice(self.code.co_positions(), self.instruction // 2, None)
        line, last_line, start, end = next(positions)
        name, line = self.code.co_filename, line or self.code.co_firstlineno
        text = linecache.getline(name, line).rstrip()
        encoded = text.encode()  # columns count bytes
        start, end = (
            len(encoded[:column].decode(errors="ignore"))
            for column in (start or 0, end if last_line == line else None)
        )
        return Span(Source(text, name, first_line=line), start, end)


def caller() -> Origin:
    """The innermost call that is not in this package."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return Origin(frame.f_code, frame.f_lasti)
