"""Reads CSV: splits the rows into cells of text, leaves out what is no data, converts the rest."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats import entries, tables
from daphne_py.formats.arrow_pool import arrow_threads
from daphne_py.formats.csv import blocks
from daphne_py.formats.csv import layout as csv_layout
from daphne_py.formats.csv import text as csv_text
from daphne_py.formats.csv.layout import Layout
from daphne_py.formats.csv.text import Dialect, Record
from daphne_py.formats.meta import Meta, current, with_defaults
from daphne_py.formats.options import Options
from daphne_py.formats.problems import Warn, malformed, option, quoted
from daphne_py.values.arrow import from_numpy, to_numpy
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import F64, SI64, ValueType

_BLOCK_BYTES = 1 << 24


def read(
    path: Path, usual: str, meta: Meta | None, options: Options, warn: Warn, as_matrix: bool
) -> Matrix | Frame:
    """`usual` is the delimiter that the extension suggests."""
    layout = csv_layout.find(path, usual, meta, options, warn, as_matrix)
    meta = current(meta)
    if not layout.width:
        if meta is None:
            raise malformed("it holds no rows")
        if not all(meta.shape):
            return tables.empty(meta)
        if entries.lists_positions((0, 2), meta):
            return entries.ones_at(tables.zeros((0, 2), SI64), meta)
        meta.require_shape((0, 0))
    if meta and layout.header:
        meta.require_labels(layout.header)
    if meta and meta.non_zeros and layout.width == 2 != meta.shape[1]:
        # DAPHNE's sparse CSV lists the row and column, from 0, of each cell that is 1.
        pairs = _read(layout._replace(types=(SI64,)), None, Options(), warn, as_matrix=True)
        if pairs.rows != meta.non_zeros:
            meta.require_shape(pairs.shape)
        return entries.ones_at(pairs, meta)
    return _read(layout, meta, options, warn, as_matrix)


def _read(
    layout: Layout, meta: Meta | None, options: Options, warn: Warn, as_matrix: bool
) -> Matrix | Frame:
    types = layout.types
    uniform = as_matrix and len(set(types)) == 1
    matrix = blocks.read(layout) if uniform and not layout.is_small else None
    if matrix and (
        matrix.shape == meta.shape if meta else not np.isnan(matrix.to_host()[:, -1]).all()
    ):
        return matrix
    memory.require(2 * layout.path.stat().st_size, "its text")
    with csv_text.open_utf8(layout.path, layout.dialect) as file:
        file.seek(layout.bytes_before)
        table = Table(layout, file.read(), warn)
    if not meta and options.quote is None:
        table.require_clear_quotes()
    if not meta or table.texts.shape != meta.shape or options.keep_empty_rows is False:
        table.drop_empty_columns(meta)
        table.drop_empty_rows(meta, options)
    rows, cols = table.texts.shape
    if meta:
        setting = ("hasHeader", "false" if layout.header else "true")
        setting = ("decimal", ",") if cols == 2 * meta.shape[1] else setting
        meta.require_shape((rows, cols), f"try {option(*setting)}")
    if len(types) not in (1, cols):
        listed, has = counted(len(types), "type"), counted(cols, "column")
        raise DaphneError("bad-argument", f"`valueType` lists {listed}, but the file has {has}")
    require_room((rows, cols), types[0] or F64)
    if uniform:
        cells = table.values(range(cols), types[0], in_frame=False)
        return tables.of_cells(np.ascontiguousarray(cells.reshape(cols, rows).T))
    columns = (
        table.values(range(at, at + 1), types[at % len(types)], not as_matrix)[:, None]
        for at in range(cols)
    )
    own = [""] * cols if as_matrix or not layout.header else layout.header[:cols]
    labels = (meta and meta.labels) or tables.distinct(with_defaults(own), warn)
    return Frame(labels, map(tables.of_cells, columns))


class Table:
    """Rows of a file as text. `data` starts at the layout's `lines_before`."""

    def __init__(self, layout: Layout, data: bytes, warn: Warn, rows_before: int = 0) -> None:
        self.layout, self.data, self.warn, self.rows_before = layout, data, warn, rows_before
        self.kept: Array | None = None  # which records are data, unless all are
        self.texts: Any = self._split_plain()
        if self.texts is None:
            self.texts = self._split_slowly()

    def _split_plain(self) -> Any:
        layout, size = self.layout, max(_BLOCK_BYTES, 8 * self.layout.longest_line)
        with arrow_threads() as parallel:
            arguments = layout.dialect, layout.width, pa.large_string(), size * parallel
            texts = csv_text.arrow_table(self.data, *arguments)
        # Arrow drops the line feed if a block ends inside a quoted CR LF.
        chunks = (chunk for column in texts.columns for chunk in column.chunks) if texts else ()
        if texts is None or any(b"\r" in chunk.buffers()[2].to_pybytes() for chunk in chunks):
            return None
        if not layout.dialect.is_padded:
            return texts
        import pyarrow.compute as pc

        return pa.table([pc.utf8_ltrim(each, " ") for each in texts.columns], texts.column_names)

    def _split_slowly(self) -> Any:
        """Finds the faults. Without any, the rows are written out in a form that Arrow takes."""
        text, width = io.StringIO(newline=""), self.layout.width
        rows = itertools.starmap(self._even, enumerate(self._records()))
        # An extra first row, since Arrow refuses data that has none.
        csv.writer(text).writerows(itertools.chain([[0] * width], rows))
        texts = csv_text.arrow_table(text.getvalue().encode(), Dialect(), width, pa.large_string())
        if texts is None:
            raise malformed("a row is too long")
        return texts.slice(1)

    def _records(self) -> Iterator[Record]:
        """In a single column, blank lines are among them."""
        layout = self.layout
        for record in csv_text.records(self.data, layout.dialect, layout.lines_before):
            if layout.width == 1 or len(record.cells) > 1 or "".join(record.cells).strip():
                yield record

    def _even(self, row: int, record: Record) -> list[str]:
        layout, cells = self.layout, record.cells
        if len(cells) == layout.width:
            return cells
        if not "".join(cells).strip():
            return [""] * layout.width
        hint = "a cell that holds the delimiter needs quotes"
        if self.rows_before + row < 10:
            hint += f"; {option('skipRows', '1')} skips a line above the table"
            hint += f", and {option('hasHeader', 'true')} allows row names without a label"
        if layout.width == 1:
            hint += f"; {option('decimal', ',')} allows decimal commas"
        first, has = "the header" if layout.header else "row 1", counted(len(cells), "cell")
        problem = f"{self._place(row, record)} has {has}, but {first} has {layout.width}"
        raise malformed(problem, hint)

    def require_clear_quotes(self) -> None:
        """Two lone quotes make one cell of all the lines between them."""
        mark, width = self.layout.dialect.delimiter.encode(), self.layout.width
        if b'"' not in self.data or self.data.count(mark) == (width - 1) * len(self.texts) > 0:
            return
        lines = (line[0] for line in re.finditer(rb"[^\r\n]+", self.data))
        if all(line.count(mark) == width - 1 for line in lines if line.strip()):
            settings = option("quote", ""), option("quote", '\\"')
            for start, end, _ in self._records():
                if end > start + 1:
                    problem = f"quotes join lines {start + 1} to {end}, but each is a whole row"
                    raise malformed(problem, "pass {} if they are text, or {}".format(*settings))

    def drop_empty_columns(self, meta: Meta | None) -> None:
        """Those that come from delimiters at the end of every row."""
        header, types, cols = self.layout.header, self.layout.types, self.layout.width
        if not (meta or header or len(self.texts) > 1):
            return
        fewest = meta.shape[1] if meta else len(types)
        while cols > max(fewest, 1) and not (header and header[cols - 1]):
            if not _is_empty(self.texts.column(cols - 1)).all():
                break
            cols -= 1
        if cols < self.layout.width and not (meta or header):
            hint = "a header or a .meta file says how many columns there are"
            self.warn("every row ends in a delimiter, and the empty last column is left out", hint)
        self.texts = self.texts.select(range(cols))

    def drop_empty_rows(self, meta: Meta | None, options: Options) -> None:
        """Also a header that only the row count of a .meta file reveals."""
        empty = self._empty_rows()
        if options.keep_empty_rows is None and empty.any():
            empty = self._rows_to_skip(empty, meta)
        kept = np.flatnonzero(~empty | bool(options.keep_empty_rows))
        may_hide_header = not self.layout.header and options.has_header is None
        if meta and may_hide_header and len(kept) == meta.shape[0] + 1:
            first = tuple(column[int(kept[0])].as_py().strip() for column in self.texts.columns)
            kept = kept[int(first == meta.labels) :]
        if len(kept) < len(self.texts):
            self.kept, self.texts = kept, self.texts.take(from_numpy(kept))

    def is_filled(self) -> bool:
        """Whether no row is empty, nor the last column."""
        return not (self._empty_rows().any() or _is_empty(self.texts.columns[-1]).all())

    def _empty_rows(self) -> Array:
        empty = np.ones(len(self.texts), bool)
        for column in self.texts.columns:
            if not (empty := empty & _is_empty(column)).any():
                break
        return empty

    def _rows_to_skip(self, empty: Array, meta: Meta | None) -> Array:
        if self.layout.width == 1:  # `""` is how pandas and others write a lone empty cell
            empty = empty & [record.cells != [""] for record in self._records()]
        if meta:
            if np.count_nonzero(~empty) < meta.shape[0]:
                empty[: meta.shape[0]] = False
            return empty
        unclear = empty.copy()
        if self.layout.width == 1 and (filled := np.flatnonzero(~empty)).size:
            unclear[filled[-1] :] = False  # blank lines around the column
            unclear[: 0 if self.layout.header else filled[0]] = False
        if unclear.any():
            problem = f"{self._place(int(unclear.argmax()))} has only empty cells"
            hint = f"pass {option('keepEmptyRows', 'true')} for missing values, or "
            hint += f"{option('keepEmptyRows', 'false')} to skip such rows"
            if not self.layout.header or self.layout.width == 1:
                raise malformed(problem, hint)
            self.warn(f"{problem}; skipped {counted(int(empty.sum()), 'such row')}", hint)
        return empty

    def values(self, columns: range, value_type: ValueType | None, in_frame: bool) -> Array:
        """The cells of some columns, one column after the other."""
        from daphne_py.formats.csv.cells import BadCell, Cells

        def located(cell: BadCell) -> tuple[str, str]:
            offset, row = divmod(cell.index, len(self.texts))
            at, header, hint = columns[offset], self.layout.header, cell.hint
            if hint and not (row or self.rows_before):
                setting = ("skipRows", "1") if header else ("hasHeader", "true")
                hint += f"; if this row is the header, pass {option(*setting)}"
            label = f" ({quoted(header[at])})" if header else ""
            return f"{self._place(row)}, column {at + 1}{label}: {cell.problem}", hint or ""

        cells = Cells([self.texts.column(at) for at in columns], self.layout)
        try:
            values = cells.values(value_type, in_frame)
        except BadCell as error:
            raise malformed(*located(error)) from None
        if cells.prose:
            self.warn(*located(cells.prose))
        return values

    def _place(self, row: int, record: Record | None = None) -> str:
        index = row if self.kept is None else int(self.kept[row])
        record = record or next(itertools.islice(self._records(), index, None), None)
        row += self.rows_before
        line = f" (line {record.start + 1})" if record and record.start != row else ""
        return f"row {row + 1}{line}"


def _is_empty(texts: Any) -> Array:
    import pyarrow.compute as pc

    return ~to_numpy(pc.binary_length(pc.utf8_trim_whitespace(texts))).astype(bool)
