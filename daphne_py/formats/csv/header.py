"""Tells titles and a header from data, by the first rows of a CSV file."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import islice, pairwise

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
    NAMED = "the numbers beside the name in row 1 may be labels"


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
    if (Kind.OTHER_VALUE, Kind.NUMBER) in pairs:
        return FirstRow.NUMERIC
    if width == 1 or not 0 < len({column[0] for column in numbers}) == len(numbers):
        return FirstRow.DATA
    has_names = pairs[0][1] is Kind.WORD
    # An empty corner, above the names of rows or before pandas' column numbers.
    has_corner = not first[0] and (has_names or first[1:2] == ["0"])
    if _labelled(numbers, has_corner, has_names):
        return FirstRow.NUMERIC
    return FirstRow.NAMED if has_names and len(numbers) == width - 1 > 1 else FirstRow.DATA


def _labelled(columns: Rows, has_corner: bool, has_names: bool) -> bool:
    """Whether the columns start with integers that are unlike the cells below them."""

    def share(pattern: str, cells: list[str]) -> float:
        return sum(re.fullmatch(pattern, cell) is not None for cell in cells) / len(cells)

    labels, year = [column[0] for column in columns], r"(1[89]|20)\d\d"
    if share(r"\d+", labels) < 1:
        return False
    if share(year, labels) == 1:
        return any(share(year, column[1:]) < 0.5 for column in columns)
    own, *others = map(_has_equal_steps, zip(*columns, strict=True))
    if has_names and own and 2 * sum(others) <= len(others):
        return True
    fractions = all(share(r".*\d[.,]\d.*", column[1:]) >= 0.5 for column in columns)
    return len(labels) > 1 and (
        has_corner or (fractions and (len(columns[0]) > 2 or "0" in labels))
    )


def _has_equal_steps(row: Sequence[str]) -> bool:
    """In any order, as sizes, hours and column numbers have them."""
    whole = sorted(int(cell) for cell in row if re.fullmatch("[0-9]{1,18}", cell))
    return len(whole) == len(row) > 2 and len({b - a for a, b in pairwise(whole)}) == 1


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
    if found is not FirstRow.NAMED and not (found is FirstRow.TEXT and is_likely):
        raise malformed(f"{found.value}, so it is not clear whether row 1 is a header", hint)
    is_header = found is FirstRow.TEXT and not as_matrix
    warn(f"{found.value}, and row 1 is taken as {'a header' if is_header else 'data'}", hint)
    return is_header


def count_titles(rows: Rows, notation: Notation, delimiter: str, has_header: bool | None) -> int:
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
    is_header = found in (FirstRow.HEADER, FirstRow.NUMERIC) or (
        found is FirstRow.TEXT and not last
    )
    if is_header and has_header is not False:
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
