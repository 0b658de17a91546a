"""Tells titles and a header from data, by the first rows of a CSV file."""

import re
from collections import Counter
from enum import Enum
from typing import TypeAlias

from daphne_py.formats.csv_notation import Kind, Notation
from daphne_py.values.types import STR, ValueType

Rows: TypeAlias = list[list[str]]
Types: TypeAlias = tuple[ValueType | None, ...]

_VALUES = {Kind.NUMBER, Kind.OTHER_VALUE}
_ROWS_COMPARED = 30


class FirstRow(Enum):
    """The values of the last three say why it is not clear."""

    HEADER = "header"
    DATA = "data"
    MIXED = "row 1 has both words and numbers above numbers"
    NUMERIC = "row 1 looks like years, dates or column numbers"
    TEXT = "every column is text"


def usual_width(rows: Rows) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def first_row(rows: Rows, notation: Notation, declared: Types) -> FirstRow:
    """A header is words above values. `declared` are the types in a .meta file, if any."""
    first, width = rows[0], usual_width(rows)
    if declared:
        pairs = zip(first, declared * len(first), strict=False)
        has_word = any(each is not STR and notation.kind(cell) is Kind.WORD for cell, each in pairs)
        return FirstRow.HEADER if has_word else FirstRow.DATA
    below = [row for row in rows[1 : 1 + _ROWS_COMPARED] if len(row) == width]
    if len(first) == width - 1 and any(row[-1].strip() for row in below):
        below = [row[1:] for row in below]  # R has no label above its row names
    columns = [[cell.strip() for cell in column] for column in zip(*below, strict=True)]
    kinds = [notation.kind(cell) for cell in first]
    usual = [_usual_kind(column, notation) for column in columns[: len(first)]]
    typed = [at for at, kind in enumerate(usual) if kind in _VALUES]
    values = [at for at in typed if kinds[at] in _VALUES]
    if any(kinds[at] is Kind.WORD for at in typed):
        return FirstRow.MIXED if values else FirstRow.HEADER
    if not typed:
        return FirstRow.DATA if _VALUES & {*kinds} and Kind.WORD not in usual else FirstRow.TEXT
    numbers = [at for at in values if usual[at] is Kind.NUMBER]
    if any(kinds[at] is not Kind.NUMBER for at in numbers):
        return FirstRow.NUMERIC
    return FirstRow.NUMERIC if _are_labels(first, columns, numbers) else FirstRow.DATA


def is_header_of(comment: list[str], rows: Rows, notation: Notation, declared: Types) -> bool:
    if len(comment) != len(rows[0]) or first_row(rows, notation, declared) is FirstRow.HEADER:
        return False
    found = first_row([comment, *rows], notation, declared)
    return found is FirstRow.HEADER or (found is FirstRow.TEXT and len(comment) > 1)


def _usual_kind(column: list[str], notation: Notation) -> Kind:
    counts = Counter(kind for kind in map(notation.kind, column) if kind is not Kind.MARKER)
    return max(Kind, key=counts.__getitem__) if counts else Kind.MARKER


def _are_labels(first: list[str], columns: Rows, numbers: list[int]) -> bool:
    """Whether row 1 has different whole numbers that are unlike the cells below them."""
    labels = [first[at].strip() for at in numbers]
    if not labels or len(set(labels)) < len(labels) or _share("[0-9]+", labels) < 1:
        return False
    below, year = [columns[at] for at in numbers], r"(19|20)\d\d"
    if len(first) > 1 and _share(year, labels) == 1:
        return any(_share(year, column) < 0.5 for column in below)
    if len(labels) < 2:
        return False
    if not first[0].strip() and all(columns[0]):  # the corner above row labels
        return True
    fractions = all(_share(r".*\d[.,]\d.*", column) >= 0.5 for column in below)
    return fractions and (len(columns[0]) > 1 or "0" in labels)


def _share(pattern: str, cells: list[str]) -> float:
    return sum(re.fullmatch(pattern, cell) is not None for cell in cells) / len(cells)


def count_titles(rows: Rows, notation: Notation, declared: Types, delimiter: str) -> int:
    """How many rows stand above the table. One that may be data is left, to be read or refused."""
    width = usual_width([row for row in rows if len(row) > 1])

    def is_comment(row: list[str]) -> bool:
        return len(row) != width and "".join(row).startswith("#")

    def may_be_title(row: list[str]) -> bool:
        filled = [cell for cell in row if cell.strip()]
        kinds = [notation.kind(cell) for cell in filled[:2]]
        return not filled or kinds == [Kind.WORD] or is_comment(row)

    count = next((at for at, row in enumerate(rows) if not may_be_title(row)), 0)
    if not (width and count):
        return 0
    titles, table = rows[:count], [row for row in rows[count:] if row]
    found = first_row(table, notation, declared)
    if found in (FirstRow.HEADER, FirstRow.NUMERIC):
        return count
    if any(len(row) == width for row in titles):  # it may be a row with empty cells
        return 0
    above_values = notation.kind(table[0][0]) in _VALUES and not splits_numbers(table, delimiter)
    return count if declared or above_values or not titles[-1] or is_comment(titles[-1]) else 0


def splits_numbers(rows: Rows, delimiter: str) -> bool:
    """Whether the delimiter may be a decimal comma in every row."""
    return delimiter == "," and all(re.search(r"(^|,)-?\d+,\d+(,|$)", ",".join(r)) for r in rows)


def has_row_names(rows: Rows) -> bool:
    """Whether the rows below a header are as R writes them: each with a name of its own first."""
    names = {row[0] for row in rows[1:] if len(row) == len(rows[0]) + 1 and row[-1].strip()}
    return len(names) == len(rows) - 1 > 0
