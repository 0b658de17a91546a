"""Finds how a CSV file is laid out, from its first lines as Python's `csv` module splits them.

DuckDB's and Python's sniffers are not used: they cut `1,5;2,5` at its commas, and DuckDB drops a
short first row as a title.
"""

import re
from itertools import compress, cycle
from pathlib import Path
from typing import NamedTuple

from daphne_py.formats.csv import header as csv_header
from daphne_py.formats.csv import text as csv_text
from daphne_py.formats.csv.header import FirstRow, first_row, usual_width
from daphne_py.formats.csv.notation import Kind, Notation, Rows, is_numeric, notation_of
from daphne_py.formats.csv.text import Dialect, Record, Sample
from daphne_py.formats.meta import STALE_HINT, Meta, current
from daphne_py.formats.options import Options
from daphne_py.formats.problems import ENCODING_HINT, Warn, malformed
from daphne_py.values.frame import default_labels
from daphne_py.values.types import STR, ValueType

_CELLS_SCORED = 64  # of each row


class Layout(NamedTuple):
    path: Path
    dialect: Dialect
    notation: Notation
    types: tuple[ValueType | None, ...]  # one for all columns, or one each; None is to be found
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
    if style := meta and not meta.is_stale and meta.style:
        options = options._replace(
            decimal=options.decimal or style.decimal,
            missing=style.missing if options.missing is None else options.missing,
            has_header=style.has_header if options.has_header is None else options.has_header,
            delimiter=options.delimiter or style.delimiter,
        )
    dialect = Dialect(usual, '"' if options.quote is None else options.quote, options.encoding)
    sample = Sample(path, dialect, options.skip_rows or 0)
    former, meta = meta, current(meta)
    types = options.value_types or (meta and meta.types) or (None,)
    numeric = [each is not STR for each in types]
    rows, before, header = sample.rows(dialect) or [[""]], sample.top, None
    top_row = rows[0]
    if meta and _is_as_written(meta, options):
        dialect = dialect._replace(delimiter=options.delimiter or usual)
        notation = notation_of([], dialect.delimiter, options, numeric)
        records = sample.records(dialect)
        rows = [[""] * meta.shape[1]] if records else []
        if options.has_header and records:
            header, before = list(meta.labels or default_labels(meta.shape[1])), records[0].end
    elif meta and not (options.delimiter or options.has_header) and _is_described(top_row, meta):
        notation = notation_of(rows, usual, options, numeric)
    else:
        dialect = _dialect(sample, dialect, options)
        notation = notation_of(sample.rows(dialect), dialect.delimiter, options, numeric)
        records = _without_titles(sample, dialect, notation, options)
        rows, has_header = [record.cells for record in records], options.has_header
        if has_header is None and rows and meta:  # its row count will check this
            has_room = not sample.is_whole or len(rows) != meta.shape[0]
            kinds = map(notation.kind, compress(rows[0], cycle(numeric)))
            has_header = has_room and Kind.WORD in kinds
        elif has_header is None and rows:
            has_header = csv_header.has_header(rows, notation, warn, as_matrix)
        before = records[0].start if records else len(sample.lines)
        if has_header and rows:
            is_sure = bool(options.has_header) or sample.lines[before].startswith('"')  # as R does
            header = csv_header.labels(rows, dialect.delimiter, is_sure, warn)
            before = records[0].end
        elif rows and len(rows[0]) == 1:
            before = sample.top  # in one column, blank lines may be rows
        had_header = former and former.style and former.style.has_header
        if (
            former
            and not (meta or had_header)
            and before
            and options.has_header is options.skip_rows is None
        ):
            _require_new_top(top_row, header, former, warn)
    may_round = bool(options.value_types or (meta and meta.checksum))
    cells = notation, types, may_round, bool(meta and meta.escapes_formulas)
    width, longest = len(header or rows[0]) if rows else 0, max(map(len, ["", *sample.lines]))
    extent = before, sample.bytes_before(before), longest, sample.is_whole
    return Layout(path, dialect, *cells, width, header, *extent)


def _is_as_written(meta: Meta, options: Options) -> bool:
    """Whether `write` has noted the layout, and no option says otherwise."""
    given = options.delimiter, options.has_header
    return bool(meta.style and meta.checksum and not options.skip_rows and given == meta.style[:2])


def _is_described(row: list[str], meta: Meta) -> bool:
    """Whether the file starts as DAPHNE and `write` make it, so that nothing is left to find."""
    numbers = compress(row, cycle(each is not STR for each in meta.types))
    return len(row) == meta.shape[1] and all(is_numeric(c) and c[0] != " " for c in numbers)


def _require_new_top(row: list[str], header: list[str] | None, former: Meta, warn: Warn) -> None:
    """`write` puts nothing above the data, so row 1 of a file that was only edited is data."""
    if _is_described(row, former) and tuple(row) != former.labels:
        problem = "it has changed since it was written without a header, and row 1 may be data"
        raise malformed(problem, STALE_HINT)
    if header:
        warn("row 1 is taken as a header", STALE_HINT)


def _dialect(sample: Sample, usual: Dialect, options: Options) -> Dialect:
    """Also moves the sample's top past Excel's `sep=` line and past comments."""
    if "\0" in "".join(sample.lines[:2]):
        raise malformed(f"it is not {options.encoding or 'UTF-8'} text", ENCODING_HINT)
    named = re.fullmatch(r"sep=([,;|\t])\s*", sample.line(0))
    sample.top = max(sample.top, bool(named))
    while options.skip_rows is None and re.match(r"#\s", sample.line(sample.top)):
        sample.top += 1
    text = "".join(sample.lines)
    taken = () if '"' in text else (options.decimal, options.thousands)
    # R puts spaces between quoted labels.
    marks = " " if re.match('"[^"]*" "', sample.line(sample.top)) else usual.delimiter + ";,\t| "
    marks = options.delimiter or (named[1] if named else marks)
    first, *others = [mark for mark in dict.fromkeys(marks) if mark not in taken] or [*marks]
    tried = [usual._replace(delimiter=mark) for mark in (first, *filter(text.count, others))]
    dialect = max(tried, key=lambda each: _fit(sample.rows(each), each.delimiter, first))
    rows = sample.rows(dialect)
    if dialect.delimiter == " " and 2 * sum("" in row[:-1] for row in rows) > len(rows):
        hint = "separate them by commas, tabs or single spaces"
        raise malformed("its numbers are aligned with runs of spaces", hint)
    starts = {cell[:1] for row in rows for cell in row[1:_CELLS_SCORED]}
    return dialect._replace(is_padded=starts == {" "})


def _fit(rows: Rows, delimiter: str, usual: str) -> tuple[float, ...]:
    """The best delimiter splits the most rows, then the most evenly, then into the most numbers."""
    split = [row for row in rows if len(row) > 1]
    if delimiter == " ":  # text has spaces too, and so has `1 234`
        plain = {Kind.NUMBER, Kind.MARKER}
        split = [row for row in split if {*map(Notation().kind, row[:_CELLS_SCORED])} <= plain]
        split *= not all(is_numeric(" ".join(row)) for row in split)
    if delimiter != usual and 2 * len(split) < len(rows) + (delimiter != " "):
        return (-1,)
    even = list(map(len, split)).count(usual_width(split))
    cells = [cell for row in rows for cell in row[:_CELLS_SCORED]]
    return len(split), even, sum(map(is_numeric, cells)) / (len(cells) or 1)


def _without_titles(
    sample: Sample, dialect: Dialect, notation: Notation, options: Options
) -> list[Record]:
    records, top = sample.records(dialect), sample.top
    if options.skip_rows is None:
        rows = [record.cells for record in records]
        titles = csv_header.count_titles(rows, notation, dialect.delimiter, options.has_header)
        records = records[titles:]
    records = [record for record in records if record.cells]
    rows, comment = [record.cells for record in records], sample.line(top - 1)
    if (
        rows
        and comment.startswith("# ")
        and not options.skip_rows
        and options.has_header is not False
    ):
        # NumPy writes its header as a comment.
        cells = next(csv_text.records(comment[2:].encode(), dialect, 0, strict=False)).cells
        if len(cells) == len(rows[0]) and first_row(rows, notation) is not FirstRow.HEADER:
            found = first_row([cells, *rows], notation)
            if found is FirstRow.HEADER or (found is FirstRow.TEXT and len(cells) > 1):
                return [Record(top - 1, top, cells), *records]
    return records
