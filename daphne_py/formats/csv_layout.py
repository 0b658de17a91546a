"""Finds how a CSV file is laid out, from its first lines as Python's `csv` module splits them.

DuckDB's and Python's sniffers are not used: they cut `1,5;2,5` at its commas, and DuckDB drops a
short first row as a title.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

from daphne_py.formats import csv_header, csv_text
from daphne_py.formats.csv_header import FirstRow, Rows, Types, usual_width
from daphne_py.formats.csv_notation import (
    Kind,
    Notation,
    is_number_or_marker,
    is_numeric,
    notation_of,
)
from daphne_py.formats.csv_text import Dialect, Record
from daphne_py.formats.meta import Meta
from daphne_py.formats.options import Options
from daphne_py.formats.problems import ENCODING_HINT, Warn, malformed, option
from daphne_py.values.types import STR

HEADER_HINT = f"pass {option('hasHeader', 'true')} or {option('hasHeader', 'false')}"
_CELLS_SCORED = 64  # of each row


class Layout(NamedTuple):
    path: Path
    dialect: Dialect
    notation: Notation
    types: Types  # one for all columns, or one each; None is found from the cells
    may_round: bool  # whether a whole number may be rounded to its float type
    escapes_formulas: bool
    width: int
    header: list[str] | None
    lines_before: int  # the data's first row
    bytes_before: int  # in UTF-8
    longest_line: int  # of the sample
    is_small: bool  # whether the sample was the whole file


def find(
    path: Path, usual: str, meta: Meta | None, options: Options, warn: Warn, as_matrix: bool
) -> Layout:
    """`usual` is the delimiter that the extension suggests."""
    start = options.skip_rows or 0
    dialect = Dialect(usual, '"' if options.quote is None else options.quote, options.encoding)
    lines, is_small, bom = csv_text.sample(path, dialect, start)
    if not meta and "\0" in "".join(lines[:2]):
        raise malformed(f"it is not {options.encoding or 'UTF-8'} text", ENCODING_HINT)
    declared = (options.value_types or meta.types) if meta else ()
    types = options.value_types or declared or (None,)
    # Any line may be data in a column of strings.
    verbatim = meta is not None and meta.shape[1] == 1 and meta.types == (STR,)
    delimiter = options.delimiter or (usual if verbatim else None)
    if not verbatim and lines and (named := re.fullmatch(r"sep=([,;|\t])\s*", lines[0])):
        delimiter, start = delimiter or named[1], max(start, 1)  # Excel's convention
    top = start
    if options.skip_rows is None and STR not in declared:
        while top < len(lines) - 1 and re.match(r"#\s", lines[top]):
            top += 1

    text = "".join(lines[top:])

    def split(dialect: Dialect) -> list[Record]:
        records = list(csv_text.records(text.encode(), dialect, top, strict=False))
        return records if is_small else records[:-1] or records  # the last may be cut short

    if delimiter is None:
        taken = () if '"' in text else (options.decimal, options.thousands)
        usual = ";" if usual in taken else usual
        marks = [
            usual,
            *(mark for mark in ",;\t| " if mark in text and mark not in (*taken, usual)),
        ]
        splits = {mark: _rows(split(dialect._replace(delimiter=mark))) for mark in marks}
        delimiter = max(marks, key=lambda mark: _fit(splits[mark], mark, usual, meta))
    dialect = dialect._replace(delimiter=delimiter)
    records = split(dialect)
    # With a .meta file, only a padded number shows that the spaces are no part of the strings.
    if not meta or any(each is not STR for each in meta.types[1:] or meta.types[: not meta.labels]):
        later = [cell for row in _rows(records) for cell in row[1:_CELLS_SCORED]]
        if later and all(cell.startswith(" ") for cell in later):
            records = split(dialect := dialect._replace(is_padded=True))
    notation = notation_of(_rows(records), delimiter, options, [each is not STR for each in types])
    if options.skip_rows is None and not verbatim:
        every = [record.cells for record in records]
        records = records[csv_header.count_titles(every, notation, declared, delimiter) :]
    records = [record for record in records if record.cells or verbatim]
    rows = [record.cells or [""] for record in records]
    if delimiter == " " and 2 * sum("" in row[:-1] for row in rows) > len(rows):
        hint = "separate them by commas, tabs or single spaces"
        raise malformed("its numbers are aligned with runs of spaces", hint)
    has_header = options.has_header
    if top > start and rows and has_header is not False:  # NumPy writes its header as a comment
        cells = next(
            csv_text.records(lines[top - 1][2:].encode() or b"\n", dialect, 0, strict=False)
        ).cells
        if csv_header.is_header_of(cells, rows, notation, declared):
            records, rows = [Record(top - 1, top, cells), *records], [cells, *rows]
    if has_header is None and rows and not (meta and is_small and len(rows) == meta.shape[0]):
        has_header = _has_header(rows, notation, declared, warn, as_matrix)
    header, before = None, records[0].start if records else len(lines)
    if has_header and rows:
        is_sure = bool(options.has_header) or lines[records[0].start].startswith('"')
        header, before = _labels(rows, delimiter, is_sure, warn), records[0].end
    elif rows and len(rows[0]) == 1 and not "".join(lines[top:before]).strip():
        before = top  # in one column, blank lines may be rows
    width = len(header or rows[0]) if rows else 0
    may_round = bool(options.value_types or (meta and meta.checksum))
    size = len("".join([bom, *lines[:before]]).encode())
    extent = before, size, max(map(len, lines), default=0), is_small
    escaped = meta is not None and meta.escapes_formulas
    return Layout(path, dialect, notation, types, may_round, escaped, width, header, *extent)


def _rows(records: list[Record]) -> Rows:
    return [record.cells for record in records if record.cells]


def _fit(rows: Rows, delimiter: str, usual: str, meta: Meta | None) -> tuple[float, ...]:
    """The best delimiter splits the most rows, then the most evenly, then into the most numbers."""
    split = [row for row in rows if len(row) > 1]
    width = usual_width(split)
    if delimiter == " ":  # text has spaces too, and so has `1 234`
        split = [row for row in split if all(map(is_number_or_marker, row[:_CELLS_SCORED]))]
        split *= bool(meta) or not all(is_numeric(" ".join(row)) for row in split)
    even = sum(len(row) == width for row in split)
    if meta and even and width == meta.shape[1]:
        return math.inf, even, delimiter == usual
    if delimiter != usual and 2 * len(split) < len(rows) + (delimiter != " "):
        return (-1,)
    cells = [cell for row in rows for cell in row[:_CELLS_SCORED]]
    return len(split), even, sum(map(is_numeric, cells)) / (len(cells) or 1)


def _has_header(
    rows: Rows, notation: Notation, declared: Types, warn: Warn, as_matrix: bool
) -> bool:
    first, found = rows[0], csv_header.first_row(rows, notation, declared)
    if found in (FirstRow.HEADER, FirstRow.DATA) or len(first) != usual_width(rows):
        return found is not FirstRow.DATA  # of two faults, the ragged row is the one to report
    if found is FirstRow.TEXT:
        recurs = any(a == b for row in rows[1:] for a, b in zip(first, row, strict=False))
        are_words = all(notation.kind(cell) is Kind.WORD for cell in first)
        if len(rows) > 1 if as_matrix else are_words and len({*first}) == len(first) and not recurs:
            taken = "data" if as_matrix else "a header"
            warn(f"{found.value}, and row 1 is taken as {taken}", HEADER_HINT)
            return not as_matrix
    raise malformed(f"{found.value}, so it is not clear whether row 1 is a header", HEADER_HINT)


def _labels(rows: Rows, delimiter: str, is_sure: bool, warn: Warn) -> list[str]:
    """One for each cell of the rows below, unless those are ragged."""
    rows = [rows[0], *(row for row in rows[1:] if "".join(row).strip())]
    labels, width = [cell.strip() for cell in rows[0]], usual_width(rows)
    if not any("".join(row[min(width, len(labels)) :]).strip() for row in rows):
        return (labels + [""] * width)[:width]  # delimiters end the header, or the other rows
    is_likely = len(labels) > 1 and not csv_header.splits_numbers(rows[1:], delimiter)
    if csv_header.has_row_names(rows) and (is_sure or is_likely):
        hint = "if it is another column that lacks a label, add that to the header"
        warn("the header has one cell less than the rows, so column 1 is taken as row names", hint)
        return ["", *labels]
    return labels
