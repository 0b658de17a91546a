"""Tells titles and a header from data, by the first rows of a CSV file."""

import re
from collections import Counter
from enum import Enum
from itertools import islice

from daphne_py.formats.csv.notation import Kind, Notation, Rows, is_numeric
from daphne_py.formats.problems import Warn, malformed, option

_VALUES = {Kind.NUMBER, Kind.OTHER_VALUE}
_ROWS_COMPARED = 30


class FirstRow(Enum):
    HEADER = "header"
    DATA = "data"
    # These say why it is not clear.
    MIXED = "row 1 has both words and numbers above numbers"
    NUMERIC = "row 1 looks like years, dates or column numbers"
    TEXT = "every column is text"


def usual_width(rows: Rows) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def first_row(rows: Rows, notation: Notation) -> FirstRow:
    """A header is words above values."""
    first, width = rows[0], usual_width(rows)
    below = [row for row in rows[1 : 1 + _ROWS_COMPARED] if len(row) == width]
    if len(first) == width - 1 and any(row[-1].strip() for row in below):
        below = [row[1:] for row in below]  # R has no label above its row names
    if all(map(is_numeric, first)) and any(re.search("[-.,]", cell) for cell in first):
        return FirstRow.DATA  # spares a wide matrix the rest
    columns = [[cell.strip() for cell in cells] for cells in zip(first, *below, strict=False)]
    kinds = [[notation.kind(cell) for cell in column] for column in columns]
    # The kind of each column's first cell, and that of most others.
    pairs = [
        (own, max(Kind, key=lambda k: rest.count(k) * (k is not Kind.MARKER)))
        for own, *rest in kinds
    ]
    above_values = {own for own, usual in pairs if usual in _VALUES}
    if Kind.WORD in above_values:
        return FirstRow.MIXED if above_values & _VALUES else FirstRow.HEADER
    if not above_values:
        own, usual = map(set, zip(*pairs, strict=True))
        return FirstRow.DATA if own & _VALUES and Kind.WORD not in usual else FirstRow.TEXT
    numbers = [each for each, pair in zip(columns, pairs, strict=True) if {*pair} == {Kind.NUMBER}]
    # An empty corner, above the names of rows or before pandas' column numbers.
    has_corner = not first[0] and (pairs[0][1] is Kind.WORD or first[1:2] == ["0"])
    if (Kind.OTHER_VALUE, Kind.NUMBER) in pairs or (width > 1 and _labelled(numbers, has_corner)):
        return FirstRow.NUMERIC
    return FirstRow.DATA


def _labelled(columns: Rows, has_corner: bool) -> bool:
    """Whether the columns start with different integers that are unlike the cells below them."""

    def share(pattern: str, cells: list[str]) -> float:
        return sum(re.fullmatch(pattern, cell) is not None for cell in cells) / len(cells)

    labels, year = [column[0] for column in columns], r"(19|20)\d\d"
    if not labels or len({*labels}) < len(labels) or share(r"\d+", labels) < 1:
        return False
    if share(year, labels) == 1:
        return any(share(year, column[1:]) < 0.5 for column in columns)
    fractions = all(share(r".*\d[.,]\d.*", column[1:]) >= 0.5 for column in columns)
    return len(labels) > 1 and (
        has_corner or (fractions and (len(columns[0]) > 2 or "0" in labels))
    )


def has_header(rows: Rows, notation: Notation, warn: Warn, as_matrix: bool) -> bool:
    first, found = rows[0], first_row(rows, notation)
    is_ragged = found is not FirstRow.TEXT and len(first) != usual_width(rows)
    if found in (FirstRow.HEADER, FirstRow.DATA) or is_ragged:
        return found is FirstRow.HEADER  # of two faults, the ragged row is the one to report
    first = [column[0] for column in zip(*rows, strict=False) if any(column)]
    hint = f"pass {option('hasHeader', 'true')} or {option('hasHeader', 'false')}"
    words = {cell for cell in first if notation.kind(cell) is Kind.WORD}
    recurs = any(a == b for row in rows[1:] for a, b in zip(first, row, strict=False))
    is_likely = len(rows) > 1 if as_matrix else len(words) == len(first) and not recurs
    if found is not FirstRow.TEXT or not is_likely:
        raise malformed(f"{found.value}, so it is not clear whether row 1 is a header", hint)
    warn(f"{found.value}, and row 1 is taken as {'data' if as_matrix else 'a header'}", hint)
    return not as_matrix


def count_titles(rows: Rows, notation: Notation, delimiter: str) -> int:
    """How many rows stand above the table. One that may be data is left, to be read or refused."""
    width = usual_width([row for row in rows if len(row) > 1])

    def may_be_title(row: list[str]) -> bool:
        kinds = [notation.kind(cell) for cell in islice(filter(str.strip, row), 2)]
        return kinds in ([], [Kind.WORD]) or (len(row) != width and row[0].startswith("#"))

    count = next((at for at, row in enumerate(rows) if not may_be_title(row)), 0)
    if not (width and count):
        return 0
    last, table = "".join(rows[count - 1]), [row for row in rows[count:] if row]
    found = first_row(table, notation)
    if found in (FirstRow.HEADER, FirstRow.NUMERIC) or (found is FirstRow.TEXT and not last):
        return count
    above_values = notation.kind(table[0][0]) in _VALUES and not _cut_numbers(table, delimiter)
    is_apart = above_values or last[:1] in ("", "#")
    return count if is_apart and all(len(row) != width for row in rows[:count]) else 0


def labels(rows: Rows, delimiter: str, is_sure: bool, warn: Warn) -> list[str]:
    """One for each cell of the rows below, unless those are ragged."""
    own, below = [cell.strip() for cell in rows[0]], [row for row in rows[1:] if any(row)]
    width = usual_width([own, *below])
    if not any("".join(row[min(width, len(own)) :]).strip() for row in [own, *below]):
        return (own + [""] * width)[:width]  # delimiters end the header, or the other rows
    names = {row[0] for row in below if len(row) == len(own) + 1 and row[-1].strip()}
    if len(names) == len(below) and (
        is_sure or (len(own) > 1 and not _cut_numbers(below, delimiter))
    ):
        hint = "if it is another column that lacks a label, add that to the header"
        warn("the header has one cell less than the rows, so column 1 is taken as row names", hint)
        return ["", *own]
    return own


def _cut_numbers(rows: Rows, delimiter: str) -> bool:
    """Whether every row may have a decimal comma that was taken for a delimiter."""
    return (
        all(re.search(r"(^|,)-?\d+,\d+(,|$)", delimiter.join(row)) for row in rows)
        and delimiter == ","
    )
