"""Finds how a CSV file is laid out, from its first lines as Python's `csv` module splits them.

DuckDB's and Python's sniffers are not used: they cut `1,5;2,5` at its commas, and DuckDB drops a
short first row as a title.
"""

import csv
import functools
import gzip
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO, cast

from daphne_py.formats import csv_header
from daphne_py.formats.csv_notation import Notation, is_numeric, notation_of
from daphne_py.formats.meta import Meta
from daphne_py.formats.options import Options
from daphne_py.formats.problems import Warn, malformed, option
from daphne_py.values.types import STR

_SAMPLE_CHARACTERS = 1 << 16
_FEWEST_LINES, _MOST_LINES = 4, 500
_CELLS_SCORED = 64

# The module's own limit is 128 KiB a cell. It belongs to the process, so it is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class Record(NamedTuple):
    start: int  # lines before it
    end: int
    cells: list[str]


class Layout(NamedTuple):
    path: Path
    delimiter: str
    notation: Notation
    width: int
    header: list[str] | None
    lines_before: int  # the data's first row
    bytes_before: int
    longest_line: int  # of the sample
    is_small: bool  # whether the sample was the whole file

    def data_records(self, keep_blank: bool = False) -> Iterator[Record]:
        """Slow, and strict about quotes. It serves to find the line that an error is on."""
        with open_text(self.path) as file:
            lines = itertools.islice(file, self.lines_before, None)
            for record in records_of(lines, self.delimiter, self.lines_before, strict=True):
                if keep_blank or not is_blank(record):
                    yield record


def is_compressed(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def open_bytes(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if is_compressed(path) else path.open("rb")


def open_text(path: Path) -> TextIO:
    opener = gzip.open if is_compressed(path) else open
    return cast(TextIO, opener(path, "rt", encoding="utf-8-sig", newline=""))


def records_of(
    lines: Iterable[str], delimiter: str, start: int, strict: bool = False
) -> Iterator[Record]:
    reader, skipped = csv.reader(lines, delimiter=delimiter, strict=strict), start
    try:
        for cells in reader:
            yield Record(start, skipped + reader.line_num, cells)
            start = skipped + reader.line_num
    except csv.Error:
        problem = f"line {start + 1}: a quote is not closed, or text follows the closing one"
        raise malformed(problem, 'inside quotes, a quote is written twice: ""') from None


def is_blank(record: Record) -> bool:
    """A line of `""` is not: that is how pandas and others write a lone empty cell."""
    return not record.cells or (len(record.cells) == 1 and record.cells[0].isspace())


def find(
    path: Path, usual: str, meta: Meta | None, options: Options, warn: Warn, as_matrix: bool
) -> Layout:
    """`usual` is the delimiter that the extension suggests."""
    skipped = options.skip_rows or 0
    lines, is_small = _sample(path, skipped)
    declared = options.value_types or (meta.types if meta else ())
    # Any line may be data in a column of strings.
    verbatim = meta is not None and meta.shape[1] == 1 and declared == (STR,)
    if not meta and "\0" in "".join(lines[:2]):
        raise malformed("it is not UTF-8 text", "save it as CSV with the UTF-8 encoding")
    delimiter = options.delimiter or (usual if verbatim else None)
    if not verbatim and lines and (named := re.fullmatch(r"sep=([,;|\t])\s*", lines[0])):
        delimiter, skipped = delimiter or named[1], max(skipped, 1)  # Excel's convention

    @functools.cache
    def split(mark: str) -> list[Record]:
        records = list(records_of(lines[skipped:], mark, skipped))
        # The sample may end inside a quoted cell.
        whole = records if is_small else records[:-1] or records
        return [record for record in whole if verbatim or not is_blank(record)]

    if delimiter is None:
        marks = [mark for mark in ",;\t| " if any(mark in line for line in lines)]
        if not any('"' in line for line in lines):  # without quotes, a mark has one meaning
            taken = options.decimal, options.thousands
            usual, marks = ";" if usual in taken else usual, [m for m in marks if m not in taken]
        delimiter = usual
        if rivals := [mark for mark in marks if mark != usual]:
            delimiter = max(usual, *rivals, key=lambda mark: _fit(split(mark), mark, usual, meta))
    records = split(delimiter)
    numeric = [each is not STR for each in declared]
    notation = notation_of((record.cells for record in records), delimiter, options, numeric)
    if options.skip_rows is None and not verbatim:
        rows = [record.cells for record in records]
        records = records[csv_header.count_titles(rows, notation, declared if meta else None) :]
    rows = [record.cells or [""] for record in records]
    if rows and len(rows[-1]) == 1 and not declared and _is_aligned(rows[-1][0]):
        hint = "separate them by commas, tabs or single spaces"
        raise malformed("its numbers are aligned with runs of spaces", hint)
    has_header = options.has_header
    if has_header is None and rows and meta:
        # The row count checks this, and later finds a header that looks like data.
        has_room = not is_small or len(rows) != meta.shape[0]
        has_header = has_room and csv_header.has_word_for_number(rows[0], notation, declared)
    elif has_header is None and rows:
        has_header = csv_header.has_header(rows, notation, warn, as_matrix)
    header = list(map(_label, rows[0])) if has_header and rows else None
    before = len(lines) if not records else records[0].end if header else records[0].start
    if records and not header and len(rows[0]) == 1 and not "".join(lines[skipped:before]).strip():
        before = skipped  # in one column, blank lines may be rows
    with open_bytes(path) as file:
        size = 3 * (file.read(3) == "\ufeff".encode()) + len("".join(lines[:before]).encode())
    width = len(rows[0]) if rows else 0
    longest = max(map(len, lines), default=0)
    return Layout(path, delimiter, notation, width, header, before, size, longest, is_small)


def _label(cell: str) -> str:
    """Quotes that follow a space are still there."""
    return re.sub('^ +"([^"]*)"$', r"\1", cell).strip()


def _is_aligned(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and cell != " ".join(parts) and all(map(is_numeric, parts))


def _sample(path: Path, skipped: int) -> tuple[list[str], bool]:
    """The first lines, and whether they are all."""
    with open_text(path) as file:
        lines, size, filled = list(itertools.islice(file, skipped)), 0, 0
        in_quotes, whole = False, 0
        for line in file:
            enough = filled >= _MOST_LINES or (
                size > _SAMPLE_CHARACTERS and filled >= _FEWEST_LINES
            )
            # The first row must be whole, however many lines its cells have.
            if enough and not (in_quotes and whole == 0):
                return lines, False
            lines.append(line)
            in_quotes ^= line.count('"') % 2 == 1
            whole += not in_quotes
            size, filled = size + len(line), filled + (not line.isspace())
    return lines, True


def _fit(records: list[Record], delimiter: str, usual: str, meta: Meta | None) -> float:
    """A delimiter is good if it makes rows of one width, and cells that are numbers."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    if not widths:
        return 0.0 if delimiter == usual else -1.0
    width, count = widths.most_common(1)[0]
    cells = [cell for record in records for cell in record.cells[:_CELLS_SCORED]]
    even, numeric = count / len(records), sum(map(is_numeric, cells)) / len(cells)
    if delimiter != usual:
        # One column of text may well hold any of these characters.
        last = records[-1].cells
        if delimiter == " " and not (len(last) > 1 and all(map(is_numeric, last))):
            return -1.0
        if even <= 0.5 and not numeric:
            return -1.0
    if meta and width == meta.shape[1]:
        return even + numeric + (4 if delimiter == usual and even == 1 else 2)
    if delimiter == " " and all(re.fullmatch(r"\d{3}([.,]\d+)?", each) for each in last[1:]):
        return -1.0  # more likely `1 234`
    return even + numeric


def ragged_hint(layout: Layout, row: int) -> str:
    if layout.delimiter == "," and layout.width <= 2:
        return (
            f"for decimal commas pass {option('decimal', ',')}, "
            f"and for lines above the table {option('skipRows', '1')}"
        )
    if row <= 2:
        return f"if the table starts further down, pass {option('skipRows', '1')} or more"
    return f"a cell that holds the delimiter needs quotes; {option('delimiter', ';')} sets another"
