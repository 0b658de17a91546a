"""Reads CSV. Arrow splits the file into cells of text, which are then checked and converted."""

import contextlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from daphne_kernels import memory
from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats import csv_blocks, csv_layout, entries, tables
from daphne_py.formats.arrow_pool import arrow_threads
from daphne_py.formats.csv_layout import Layout, Record
from daphne_py.formats.meta import Meta, with_defaults
from daphne_py.formats.options import Options
from daphne_py.formats.problems import Warn, malformed, option, quoted
from daphne_py.values.arrow import from_numpy, to_numpy
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import BOOL, F64, SI64, STR, ValueType

_BLOCK_BYTES = 1 << 24


def read(
    path: Path, usual: str, meta: Meta | None, options: Options, warn: Warn, as_matrix: bool
) -> Matrix | Frame:
    """`usual` is the delimiter that the extension suggests."""
    layout = csv_layout.find(path, usual, meta, options, warn, as_matrix)
    if not layout.width:
        if meta is None:
            raise malformed("it holds no rows")
        if all(meta.shape) and entries.lists_positions((0, 2), meta):
            return entries.ones_at(tables.zeros((0, 2), SI64), meta)
        if all(meta.shape) and meta.shape[1] > 1:
            meta.require_shape((0, 0))
        if not all(meta.shape):
            empty = tables.zeros(meta.shape, meta.types[0] if meta.labels is None else F64)
            if meta.labels is None:
                return empty
            typed = (tables.zeros((0, 1), each) for each in meta.types)
            return Frame(meta.labels, typed, empty.rows)
        layout = layout._replace(width=1, lines_before=0, bytes_before=0)
    if meta and layout.header:
        meta.require_order(layout.header)
    if meta and meta.non_zeros and layout.width == 2 != meta.shape[1]:
        return _read_coordinates(layout, meta, warn)
    return _Reader(layout, meta, options, warn).read(as_matrix)


def _read_coordinates(layout: Layout, meta: Meta, warn: Warn) -> Matrix:
    """DAPHNE's sparse CSV lists the row and column, from 0, of each cell that is 1."""
    options = Options(value_types=(SI64,))
    pairs = tables.as_matrix(_Reader(layout, None, options, warn).read(as_matrix=True))
    if pairs.rows != meta.non_zeros:
        meta.require_shape(pairs.shape)
    return entries.ones_at(pairs, meta)


class _Reader:
    def __init__(self, layout: Layout, meta: Meta | None, options: Options, warn: Warn) -> None:
        self.layout, self.meta, self.options, self.warn = layout, meta, options, warn
        self.types = options.value_types or (meta.types if meta else (None,))
        self.header = layout.header
        self.kept: Array | None = None  # which of Arrow's rows are data, unless all are

    def read(self, as_matrix: bool) -> Matrix | Frame:
        uniform = as_matrix and len(set(self.types)) == 1
        if uniform and not self.layout.is_small and self.types[0] not in (STR, BOOL):
            matrix = csv_blocks.read(self.layout, self.types[0])
            if matrix and self._needs_no_tidying(matrix):
                return matrix
        table = self._tidied(self._split())
        if len(self.types) not in (1, table.num_columns):
            listed, has = counted(len(self.types), "type"), counted(table.num_columns, "column")
            raise DaphneError("bad-argument", f"`valueType` lists {listed}, but the file has {has}")
        require_room(table.shape, self.types[0] or F64)
        if uniform:
            cells = self._values(table, range(table.num_columns), self.types[0], in_frame=False)
            return tables.of_cells(np.ascontiguousarray(cells.reshape(table.shape[::-1]).T))
        types = self.types * table.num_columns if len(self.types) == 1 else self.types
        values = (
            self._values(table, range(at, at + 1), each, in_frame=not as_matrix)[:, None]
            for at, each in enumerate(types)
        )
        labels = default_labels(len(types)) if as_matrix else self._labels(len(types))
        return Frame(labels, map(tables.of_cells, values))

    def _needs_no_tidying(self, matrix: Matrix) -> bool:
        if self.meta:
            return matrix.shape == self.meta.shape
        return not np.isnan(matrix.cells[:, -1]).all()

    def _labels(self, count: int) -> list[str]:
        if self.meta and self.meta.labels:
            return list(self.meta.labels)
        header = self.header or [""] * count
        return with_defaults(header[:count])

    def _split(self) -> Any:
        """Every cell as text."""
        layout = self.layout
        memory.require(layout.path.stat().st_size, "its text")
        if layout.is_small and not self._require_even_rows():
            nothing = from_numpy(np.empty(0, object))
            return pa.Table.from_arrays([nothing] * layout.width, default_labels(layout.width))
        with contextlib.suppress(pa.ArrowInvalid), arrow_threads() as parallel:
            table = _parse(layout, parallel, max(_BLOCK_BYTES, 8 * layout.longest_line))
            # Arrow lets a stray quote swallow the rows that follow it.
            if layout.is_small or not any(map(_spans_lines, table.columns)):
                if not (layout.is_small or csv_blocks.is_plainly_quoted(layout)):
                    self._require_even_rows()
                return table
        self._require_even_rows()
        # What is left are lines of spaces, and cells that the end of a block could damage.
        with csv_layout.open_bytes(layout.path) as file:
            size = file.seek(0, os.SEEK_END)
        try:
            return _parse(
                layout, False, size + 1, lambda row: "error" if row.text.strip() else "skip"
            )
        except pa.ArrowInvalid as error:
            raise malformed(str(error)) from None

    def _require_even_rows(self) -> int:
        """The number of rows. Also checks the quotes and the encoding."""
        row, width = 0, self.layout.width
        for row, record in enumerate(self.layout.data_records(keep_blank=width == 1), 1):
            _require_width(self.layout, row, record)
        return row

    def _tidied(self, table: Any) -> Any:
        """Without what is no data: empty rows, a last empty column, a header that .meta reveals."""
        meta = self.meta
        # With a .meta file, only a padded number shows that the spaces are no part of the strings.
        if not meta or any(each is not STR for each in meta.types[1:]):
            table = _without_padding(table)
        if meta and table.shape == meta.shape and self.options.keep_empty_rows is not False:
            return table
        if table.num_columns > 1 and self._ends_in_delimiters(table):
            table = table.remove_column(table.num_columns - 1)
        kept = self._rows_to_keep(table)
        if meta and meta.labels and not self.header and kept.sum() == meta.shape[0] + 1:
            first = int(kept.argmax())
            labels = tuple(column[first].as_py().strip() for column in table.columns)
            kept[first] = labels != meta.labels or self.options.has_header is False
        if not kept.all():
            self.kept, table = np.flatnonzero(kept), table.filter(from_numpy(kept))
        if meta:
            meta.require_shape(table.shape, self._shape_hint(table.shape[0], meta))
        return table

    def _shape_hint(self, rows: int, meta: Meta) -> str | None:
        if self.header and rows == meta.shape[0] - 1:
            word = quoted(self.layout.delimiter.join(self.header))
            return f"pass {option('hasHeader', 'false')} if row 1, {word}, is no header"
        if not self.header and rows == meta.shape[0] + 1:
            return f"pass {option('hasHeader', 'true')} if row 1 is a header"
        if self.layout.width == 2 * meta.shape[1] and self.layout.delimiter == ",":
            return f"pass {option('decimal', ',')} for decimal commas"
        return None

    def _ends_in_delimiters(self, table: Any) -> bool:
        if self.meta and table.num_columns != self.meta.shape[1] + 1:
            return False
        if (self.header and self.header[-1]) or not _is_empty(table.columns[-1]).all():
            return False
        if self.meta or self.header:
            return True
        if table.num_rows < 2 or len(self.types) == table.num_columns:
            return False
        hint = "a header or a .meta file says how many columns there are"
        self.warn("every row ends in a delimiter, and the empty last column is left out", hint)
        return True

    def _rows_to_keep(self, table: Any) -> Array:
        empty = np.ones(table.num_rows, bool)
        for column in table.columns:
            empty &= _is_empty(column)
            if not empty.any():
                return ~empty
        if self.options.keep_empty_rows is not None:
            return np.ones_like(empty) if self.options.keep_empty_rows else ~empty
        if self.layout.width == 1:  # a quoted empty cell is no blank line
            records = self.layout.data_records(keep_blank=True)
            empty[[at for at, record in enumerate(records) if record.cells == [""]]] = False
        if self.meta:
            rows = self.meta.shape[0]
            if np.count_nonzero(~empty) >= rows:
                return ~empty
            empty[:rows] = False
            return ~empty
        doubtful = empty.copy()
        if self.layout.width == 1 and (filled := np.flatnonzero(~empty)).size:
            doubtful[filled[-1] :] = False  # blank lines around the column
            if not self.header:
                doubtful[: filled[0]] = False
        if doubtful.any():
            hint = (
                f"pass {option('keepEmptyRows', 'true')} for missing values, "
                f"or {option('keepEmptyRows', 'false')} to skip it"
            )
            raise malformed(f"{self._place(int(doubtful.argmax()))} has only empty cells", hint)
        return ~empty

    def _values(self, table: Any, at: range, value_type: ValueType | None, in_frame: bool) -> Array:
        """The cells of some columns, one column after the other."""
        from daphne_py.formats.csv_cells import BadCell, Cells

        try:
            return Cells(_texts(table, at), self.layout.notation).values(value_type, in_frame)
        except BadCell as error:
            offset, row = divmod(error.index, table.num_rows)
            place = f"{self._place(row)}, {_column(self.header, at[offset])}"
            raise malformed(f"{place}: {error.problem}", error.hint) from None

    def _place(self, row: int) -> str:
        records = self.layout.data_records(keep_blank=self.layout.width == 1)
        index = row if self.kept is None else int(self.kept[row])
        record = next(itertools.islice(records, index, None), None)
        return _place(row + 1, record.start if record else row)


def require_sound(
    layout: Layout, records: list[Record], rows_before: int, value_type: ValueType | None
) -> None:
    """Raise the error of some rows of a matrix, if it is one whatever the rest of the file has."""
    from daphne_py.formats.csv_cells import BadCell, Cells

    records = [each for each in records if layout.width == 1 or not csv_layout.is_blank(each)]
    for row, record in enumerate(records, rows_before + 1):
        _require_width(layout, row, record)
    # Whether empty rows and an empty last column count depends on the whole file.
    rows = list(itertools.takewhile(lambda row: "".join(row).strip(), (r.cells for r in records)))
    if not any(row[-1].strip() for row in rows):
        return
    columns = [from_numpy(np.array(column, object)) for column in zip(*rows, strict=True)]
    table = _without_padding(pa.Table.from_arrays(columns, default_labels(layout.width)))
    cells = Cells(_texts(table, range(layout.width)), layout.notation)
    try:
        cells.values(value_type, in_frame=False)
    except BadCell as error:
        if value_type or cells.words[error.index]:  # other rows may call for a type that holds it
            column, at = divmod(error.index, len(rows))
            row_place = _place(rows_before + at + 1, records[at].start)
            problem = f"{row_place}, {_column(layout.header, column)}: {error.problem}"
            raise malformed(problem, error.hint) from None


def _require_width(layout: Layout, row: int, record: Record) -> None:
    if (len(record.cells) or 1) != layout.width:
        first = "the header" if layout.header else "row 1"
        cells = counted(len(record.cells), "cell")
        problem = f"{_place(row, record.start)} has {cells}, but {first} has {layout.width}"
        raise malformed(problem, csv_layout.ragged_hint(layout, row))


def _texts(table: Any, columns: range) -> Any:
    chunks = [chunk for position in columns for chunk in table.column(position).chunks]
    return pa.chunked_array(chunks, pa.large_string())


def _column(header: list[str] | None, position: int) -> str:
    return f"column {position + 1}" + (f" ({quoted(header[position])})" if header else "")


def _parse(
    layout: Layout, parallel: bool, block_size: int, on_ragged: Callable[[Any], str] | None = None
) -> Any:
    names = default_labels(layout.width)
    compression = "gzip" if csv_layout.is_compressed(layout.path) else None
    block_size = min(block_size, 2**31 - 2)
    with pa.input_stream(pa.OSFile(os.fsencode(layout.path)), compression) as stream:
        stream.read(layout.bytes_before)
        return csv.read_csv(
            stream,
            csv.ReadOptions(use_threads=parallel, block_size=block_size, column_names=names),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=layout.width > 1,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )


def _place(row: int, lines_before: int) -> str:
    return f"row {row}" if row == lines_before + 1 else f"row {row} (line {lines_before + 1})"


def _without_padding(table: Any) -> Any:
    """A space that follows every delimiter, as in `Ada, London`, is part of the delimiter."""
    import pyarrow.compute as pc

    first, *others = table.columns
    if not others or not all(pc.all(pc.starts_with(each, " ")).as_py() for each in others):
        return table
    trimmed = (pc.utf8_slice_codeunits(each, 1) for each in others)
    # Arrow knows a quote only at the very start of a cell.
    unquoted = (pc.replace_substring_regex(each, '^"([^"]*)"$', r"\1") for each in trimmed)
    return pa.Table.from_arrays([first, *unquoted], table.column_names)


def _is_empty(texts: Any) -> Array:
    import pyarrow.compute as pc

    return ~to_numpy(pc.binary_length(pc.utf8_trim_whitespace(texts))).astype(bool)


def _spans_lines(texts: Any) -> bool:
    characters = (chunk.buffers()[2].to_pybytes() for chunk in texts.chunks if len(chunk))
    return any(b"\n" in each or b"\r" in each for each in characters)
