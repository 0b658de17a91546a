"""Tells titles and a header from data. A header is words above numbers, dates or truth values."""

import re
from collections import Counter
from typing import TypeAlias

from daphne_py.diagnostics import DaphneError
from daphne_py.formats.csv_notation import INTEGER, TRUTH, Notation, is_numeric
from daphne_py.formats.problems import Warn, malformed, option, quoted
from daphne_py.values.types import STR, ValueType

Types: TypeAlias = tuple[ValueType | None, ...]

HINT = f"pass {option('hasHeader', 'true')} or {option('hasHeader', 'false')}"

# Also amounts, dates and times, which have digits and hardly a letter.
_VALUE = re.compile(rf"{TRUTH}|\W*\d[\d\WTZ]*")
_ROWS_COMPARED = 30
_YEARS = range(1900, 2101)


def _is_value(cell: str) -> bool:
    return is_numeric(cell) or _VALUE.fullmatch(cell.strip()) is not None


def _is_word(cell: str, notation: Notation) -> bool:
    return not (notation.is_missing(cell) or _is_value(cell))


def _value_columns(rows: list[list[str]], notation: Notation) -> list[int]:
    """The columns in which at least half of the filled cells below the first row are values."""
    below = [row for row in rows[1 : 1 + _ROWS_COMPARED] if len(row) >= len(rows[0])]
    found = []
    for at in range(len(rows[0])):
        filled = [row[at] for row in below if not notation.is_missing(row[at])]
        if filled and 2 * sum(map(_is_value, filled)) >= len(filled):
            found.append(at)
    return found


def count_titles(rows: list[list[str]], notation: Notation, declared: Types | None) -> int:
    """How many rows stand above the table. In doubt none, and they are reported as ragged."""
    if not rows:
        return 0
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]

    def may_be_title(row: list[str]) -> bool:
        if not "".join(row).strip():
            return True
        is_short = len(row) != width or (width > 1 and not "".join(row[1:]).strip())
        return (is_short or row[0].startswith("#")) and _is_word(row[0], notation)

    count = next((at for at, row in enumerate(rows) if not may_be_title(row)), 0)
    if not count:
        return 0
    table = rows[count:]
    valued = set(_value_columns(table, notation))
    found = tuple(None if at in valued else STR for at in range(len(table[0])))
    if has_word_for_number(table[0], notation, declared or found):
        return count
    if 0 in valued and count > 1 and rows[0][0].strip() and not "".join(rows[count - 1]).strip():
        return count  # as a spreadsheet pads it: a word above numbers, then an empty row
    if len(rows[count - 1]) == width:  # a header such as `# x,y`, or data with empty cells
        count -= 1
    titles = rows[:count]
    # With no header to end them, only a .meta file's row count or a comment mark vouches for them.
    vouched = declared is not None or all(row[0].startswith("#") for row in titles)
    return count if vouched and all(len(row) != width for row in titles) else 0


def has_word_for_number(row: list[str], notation: Notation, declared: Types) -> bool:
    types = declared * len(row) if len(declared) == 1 else declared
    pairs = zip(row, types, strict=False)
    return any(each is not STR and _is_word(cell, notation) for cell, each in pairs)


def has_header(rows: list[list[str]], notation: Notation, warn: Warn, as_matrix: bool) -> bool:
    """For a file without a .meta file."""
    first, typed = rows[0], _value_columns(rows, notation)
    words = [at for at in typed if _is_word(first[at], notation)]
    values = [at for at in typed if _is_value(first[at])]
    if words and values:
        word = quoted(first[words[0]])
        raise _doubt(f"row 1, column {words[0] + 1} has the word {word} among numbers")
    if values and _counts_columns(rows, values):
        raise _doubt("row 1 looks like column numbers or years")
    if typed or any(map(_is_value, first)):
        return bool(words)
    return _has_header_of_text(rows, warn, as_matrix)


def _counts_columns(rows: list[list[str]], values: list[int]) -> bool:
    """Whether the first row is 0, 1, 2, ... as pandas writes it, or years, unlike those below."""
    first = [rows[0][at].strip() for at in values]
    if len(first) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in first):
        return False
    numbers = list(map(int, first))
    below = [[row[at].strip() for row in rows[1:] if at < len(row)] for at in values]
    if numbers == list(range(len(numbers))):
        fractions = (any(not re.fullmatch(INTEGER, cell) for cell in each) for each in below)
        return not rows[0][0] or all(fractions)
    if numbers != sorted(set(numbers)) or not all(number in _YEARS for number in numbers):
        return False
    return not any(re.fullmatch(r"(19|20)\d\d", cell) for each in below for cell in each)


def _has_header_of_text(rows: list[list[str]], warn: Warn, as_matrix: bool) -> bool:
    first = rows[0]
    recurs = any(mine == cell for row in rows[1:] for mine, cell in zip(first, row, strict=False))
    if any(len(row) != len(first) for row in rows):
        return False  # the ragged row is the thing to report
    odd_labels = recurs or not all(first) or len(set(first)) < len(first)
    if len(rows) == 1 if as_matrix else odd_labels:
        raise _doubt("every column is text")
    warn(f"every column is text, and row 1 is taken as {'data' if as_matrix else 'a header'}", HINT)
    return not as_matrix


def _doubt(cause: str) -> DaphneError:
    return malformed(f"{cause}, so it is not clear whether row 1 is a header", HINT)
