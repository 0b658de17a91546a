"""A CSV file's bytes, lines and records, and the two parsers that split it."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daphne_py.formats.problems import malformed, option

_SAMPLE_CHARACTERS = 1 << 16
_FEWEST_LINES, _MOST_LINES = 4, 500

# The module's own limit is 128 KiB a cell. It belongs to the process, so it is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class Dialect(NamedTuple):
    delimiter: str = ","
    quote: str = '"'  # empty for none
    encoding: str | None = None  # None for UTF-8
    is_padded: bool = False  # whether spaces follow each delimiter


class Record(NamedTuple):
    start: int  # lines before it
    end: int
    cells: list[str]  # none for a blank line


def _stored(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.name.lower().endswith(".gz") else path.open("rb")


def open_utf8(path: Path, dialect: Dialect) -> BinaryIO:
    if dialect.encoding is None:
        return _stored(path)
    with _stored(path) as file:
        return io.BytesIO(file.read().decode(dialect.encoding).encode())


class Sample:
    """The first lines of a file. The table is looked for from the line `top` on."""

    def __init__(self, path: Path, dialect: Dialect, top: int) -> None:
        with io.TextIOWrapper(_stored(path), dialect.encoding or "utf-8", newline="") as file:
            lines, size, filled, in_quotes = list(itertools.islice(file, top)), 0, 0, False
            while filled < (_FEWEST_LINES if size > _SAMPLE_CHARACTERS else _MOST_LINES):
                if not (line := file.readline()):
                    break
                lines.append(line)
                # The first row must be whole, however many lines its cells have.
                in_quotes ^= (
                    bool(dialect.quote) and not filled and line.count(dialect.quote) % 2 == 1
                )
                size, filled = size + len(line), filled + (not in_quotes and not line.isspace())
            self.lines, self.top, self.is_whole = lines, top, not file.read(1)
        self.bom = "\ufeff" * self.line(0).startswith("\ufeff")
        lines[:1] = [line.removeprefix(self.bom) for line in lines[:1]]

    def line(self, at: int) -> str:
        return "".join(self.lines[at : at + 1])

    def bytes_before(self, at: int) -> int:
        return len("".join([self.bom, *self.lines[:at]]).encode())

    def records(self, dialect: Dialect) -> list[Record]:
        found = list(records("".join(self.lines[self.top :]).encode(), dialect, self.top, False))
        return found if self.is_whole else found[:-1] or found  # the last may be cut short

    def rows(self, dialect: Dialect) -> list[list[str]]:
        return [record.cells for record in self.records(dialect) if record.cells]


def records(data: bytes, dialect: Dialect, skipped: int, strict: bool = True) -> Iterator[Record]:
    """Slow, but it knows on which line each row is. `skipped` lines came before the data."""
    reader = csv.reader(
        io.TextIOWrapper(io.BytesIO(_with_standard_quotes(data, dialect)), "utf-8", newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.is_padded,
        strict=strict,
    )
    start = skipped
    try:
        for cells in reader:
            is_blank = not strict and len(cells) == 1 and cells[0].isspace()
            yield Record(start, skipped + reader.line_num, [] if is_blank else cells)
            start = skipped + reader.line_num
    except csv.Error:
        problem = f"line {start + 1}: a quote is not closed, or text follows the closing one"
        hint = f"inside quotes, write a quote twice; {option('quote', '')} makes quotes plain text"
        raise malformed(problem, hint) from None


def _with_standard_quotes(data: bytes, dialect: Dialect) -> bytes:
    """DAPHNE keeps a backslash and a quote in a quoted cell as they are.

    By the standard, a cell may well end in a backslash, so that reading comes first.
    """
    if dialect.quote != '"' or b'\\"' not in data:
        return data
    other = rf"[^{re.escape(dialect.delimiter)}\r\n]"
    cells = re.finditer(rf'(?<!{other})"(?:""|[^"])*+("(?!{other}))?'.encode(), data)
    if all(cell[1] for cell in cells):
        return data
    cell = rf'(?<!{other})"(?:""|\\"|[^"])*+"'.encode()
    return re.sub(cell, lambda found: found[0].replace(b'\\"', b'\\""'), data)


def arrow_table(
    data: bytes, dialect: Dialect, width: int, cell_type: Any, block: int = 0, **conversion: Any
) -> Any:
    """Much faster than `records`, but None for a fault, and for what Arrow would misread.

    With a `block` size, it uses Arrow's threads.
    """
    if data.startswith("\ufeff".encode()) or not has_plain_quotes(data, dialect):
        return None
    names, size = list(map(str, range(width))), min(block or len(data) + 1, 2**31 - 2)
    spans_lines = bool(dialect.quote) and dialect.quote.encode() in data
    try:
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=bool(block), block_size=size, column_names=names),
            pa.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=spans_lines,
                ignore_empty_lines=width > 1,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, cell_type), **conversion),
        )
    except pa.ArrowInvalid:
        return None


def has_plain_quotes(data: bytes, dialect: Dialect) -> bool:
    """Whether each quote opens a cell, closes it or is doubled. Arrow takes others in silence."""
    if not dialect.quote or dialect.quote.encode() not in data:
        return True
    text = np.frombuffer(b"\n".join([b"", data, b""]), np.uint8)
    quotes = np.flatnonzero(text == ord(dialect.quote))
    outside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    may_adjoin = list(f"{dialect.delimiter}{dialect.quote}\r\n".encode())
    return len(quotes) % 2 == 0 and bool(np.isin(outside, may_adjoin).all())
