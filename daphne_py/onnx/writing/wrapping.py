"""Breaks long statements, between the outermost arguments or terms where it can."""

import re
from collections.abc import Iterator
from typing import NamedTuple

WIDTH = 100
_INDENT = 4
_SHORTEST_REST = 12  # so that no line is a lone `+ x;`
# A string is matched whole, so that nothing within it counts.
_MARKS = re.compile(r'"(?:\\.|[^"\\])*"|[(\[\])]|(?<=,) | (?=[-+*/%^<>!&|]\S? |== )')


class _Gap(NamedTuple):
    """A space after a comma or before an operator, and where the brackets around it open."""

    at: int
    brackets: tuple[int, ...]
    is_product: bool


def _gaps(line: str) -> Iterator[_Gap]:
    brackets: list[int] = []
    for mark in _MARKS.finditer(line):
        if mark[0] in "([":
            brackets.append(mark.start())
        elif mark[0] in ")]":
            brackets.pop()
        elif mark[0] == " ":
            yield _Gap(mark.start(), tuple(brackets), line[mark.end()] in "*/%^")


def wrapped(line: str) -> Iterator[str]:
    """Further lines start after their bracket, unless that is far to the right."""
    gaps = list(_gaps(line)) if len(line) > WIDTH else []
    margin = len(line) - len(line.lstrip())
    columns = list(range(len(line)))  # where each character lands
    start, indent = margin, margin
    while gaps and columns[-1] >= WIDTH:
        fitting = [gap for gap in gaps if columns[gap.at] <= WIDTH] or gaps[:1]
        late = [gap for gap in fitting if columns[gap.at] >= WIDTH // 4] or fitting
        late = [gap for gap in late if len(line) - gap.at > _SHORTEST_REST] or late
        gap = min(late, key=lambda each: (len(each.brackets), each.is_product, -each.at))
        yield " " * indent + line[start : gap.at]
        start, gaps = gap.at + 1, [each for each in gaps if each.at > gap.at]
        indent = columns[gap.brackets[-1]] + 1 if gap.brackets else margin + _INDENT
        unbroken = (gaps[0].at if gaps else len(line)) - start
        if indent > WIDTH // 2 or indent + unbroken > WIDTH:
            indent = margin + 2 * _INDENT
        columns[start:] = range(indent, indent + len(line) - start)
    yield " " * indent + line[start:]
