"""Reads a large CSV or Parquet file of numbers on Dask's workers, each of which takes some rows.

They use the host's readers. If those refuse a part, the host looks for the fault in it, and reads
the whole file only if it finds none.
"""

import functools
from collections.abc import Callable
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.distributed.backend import DaskBackend
from daphne_kernels.distributed.blocks import Blocks, Call, Part, even_cuts
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.split import Split
from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.formats import atomic, files, tables
from daphne_py.formats.codecs import parquet
from daphne_py.formats.csv import blocks as csv_blocks
from daphne_py.formats.csv import layout as csv_layout
from daphne_py.formats.csv.layout import Layout
from daphne_py.formats.meta import Meta, current
from daphne_py.formats.options import Options, parse
from daphne_py.formats.problems import Warn, naming, on_worker
from daphne_py.formats.workers import split_text
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.placed import Placed
from daphne_py.values.storage.sparse import pays
from daphne_py.values.types import BY_DTYPE, F64, STR


class _Declined(Exception):
    """Its message says why the host has to read the file."""


def read_matrix(
    backend: Backend, filename: str, options: Frame | None, warn: Warn
) -> Matrix | None:
    """None leaves the file to the host."""
    assert isinstance(backend, DaskBackend)
    with naming("read", filename):
        if not (files.is_parquet_folder(filename) or Path(filename).is_file()):
            return None
        read = functools.partial(_read, backend.engine, filename, parse(options))
        warnings: list[tuple[str, str]] = []  # the host repeats them if it reads the file
        try:
            split = files.with_meta(filename, lambda *warning: warnings.append(warning), read)
        except _Declined as reason:
            declined = f"it is read on this machine, because {reason}"
        else:
            for warning in warnings if split is not None else ():
                warn(*warning)
            return None if split is None else _as_matrix(split, backend)
    try:
        matrix = files.read_matrix(filename, options, warn)
    except DaphneError as error:
        if error.code == "too-large":
            raise DaphneError(error.code, error.message, hint=declined) from None
        raise
    # Last, since a call warns only once, and a doubt about the data matters more.
    warn(declined, "Dask's workers read .csv, .tsv and .parquet files of plain numbers")
    return matrix


def _read(
    engine: Engine, filename: str, options: Options, described: Meta | None, warn: Warn
) -> Split | None:
    extension, path = files.extension_of(filename), Path(filename).absolute()
    found, described = described, current(described)
    if described and _may_be_sparse(described):
        return None
    if extension == ".parquet" and options == Options():
        return _read_parquet(engine, path, described)
    if max(path.stat().st_size, _size(described)) < engine.threshold:
        return None
    if extension not in (".csv", ".tsv"):
        raise _Declined(f"a {extension} file is not read in parts")
    if options.encoding:
        raise _Declined("it is not UTF-8 text")
    layout = csv_layout.find(path, files.DELIMITERS[extension], found, options, warn, True)
    return _read_text(engine, layout, described)


def _as_matrix(split: Any, backend: DaskBackend) -> Matrix:
    return Matrix(Placed(split, backend), BY_DTYPE[split.dtype])


def _may_be_sparse(described: Meta) -> bool:
    return described.non_zeros is not None and pays(described.shape, described.non_zeros)


def _size(described: Meta | None) -> int:
    if not (described and described.types):
        return 0
    return described.shape[0] * described.shape[1] * described.types[0].dtype.itemsize


def _read_text(engine: Engine, layout: Layout, described: Meta | None) -> Split:
    if not layout.width:
        raise _Declined("it starts with no row")
    if not csv_blocks.suits(layout):
        raise _Declined("its cells are not plain numbers of one type")
    with layout.path.open("rb") as file:
        file.seek(layout.bytes_before)
        # UTF-8 takes up to four bytes for a character.
        if b"\n" not in file.read(4 * layout.longest_line):
            raise _Declined("its lines do not end in a line feed")
    if described and layout.header:
        described.require_labels(layout.header)
    # About as much text as makes one block of cells.
    step = engine.block_bytes * min(layout.longest_line / (8 * layout.width), 3)
    starts = range(layout.bytes_before, layout.path.stat().st_size, max(int(step), 1))
    for attempt in csv_blocks.attempts(layout):
        jobs = [(layout, attempt, at, at + starts.step) for at in starts]
        split, summaries = _read_parts(engine, layout.path, split_text.rows, jobs)
        if split is not None:
            if described and split.shape != described.shape:
                raise _Declined("its shape is not that of its .meta file")
            if not described and all(each and each.ends_in_nan for each in summaries):
                raise _Declined("its last column is empty")
            return split
    if None in summaries and (not described or described.shape[1] == layout.width):
        failed = summaries.index(None)
        rows_before = sum(each.rows for each in summaries[:failed] if each)
        part = starts[failed], starts[failed] + starts.step
        split_text.require_sound(layout, *part, rows_before)
    raise _not_plain(summaries)


def _read_parquet(engine: Engine, path: Path, described: Meta | None) -> Split | None:
    table = parquet.outline(path)
    shape, labels = table.shape, table.schema.names
    row_bytes = shape[1] * F64.dtype.itemsize
    if shape[0] * row_bytes < engine.threshold:
        return None
    if described:
        described.require_shape(shape)
        described.require_labels(labels)
    cuts = even_cuts(0, shape[0], row_bytes, engine.block_bytes)
    # A null makes integers f64, in every part if in one.
    for widened in (False, True):
        jobs = [(table.rows(*block), described, widened) for block in pairwise(cuts)]
        split, summaries = _read_parts(engine, path, _parquet_rows, jobs)
        if split is not None:
            return split
        if None in summaries:
            break
    raise _not_plain(summaries)


class _Summary(NamedTuple):
    rows: int
    cols: int
    dtype: np.dtype[Any]
    ends_in_nan: bool


def _not_plain(summaries: list[_Summary | None]) -> _Declined:
    """Says roughly where, since a file may be too large for the host to find the very place."""
    rows = sum(each.rows for each in takewhile(bool, summaries) if each)
    where = f" after row {rows}" if rows else ""
    return _Declined(f"it holds more than plain numbers{where}")


def _read_parts(
    engine: Engine, path: Path, read: Callable[..., Array | None], jobs: list[tuple[Any, ...]]
) -> tuple[Split | None, list[_Summary | None]]:
    """No matrix if a part was declined, or the parts differ in type."""

    def for_each_job(name: str, call: Callable[[int], Call], *inputs: Blocks) -> Blocks:
        # How many rows a part has is known only afterwards.
        return Blocks(name, tuple(range(len(jobs) + 1)), 0, F64.dtype, call, inputs)

    if not jobs:
        return None, [None]
    version = atomic.version(path)
    parts = for_each_job("read", lambda at: Call(_unchanged, (path, version, read, *jobs[at])))
    engine.store([parts])
    summary = for_each_job("summary", lambda at: Call(_summary, (Part(parts, at),)), parts)
    summaries = engine.reduce(summary, _chained)
    if None in summaries or len({(each.cols, each.dtype) for each in summaries}) > 1:
        return None, summaries
    filled = [pair for pair in zip(summaries, parts.futures, strict=True) if pair[0].rows]
    if not filled:
        return None, [None]
    cuts = tuple(np.cumsum([0, *(each.rows for each, _ in filled)]).tolist())
    blocks = Blocks("read", cuts, summaries[0].cols, summaries[0].dtype, None)
    blocks.hold([future for _, future in filled], parts.history)
    return Split(engine, blocks), summaries


def _summary(cells: Array | None) -> list[_Summary | None]:
    if cells is None:
        return [None]
    return [_Summary(len(cells), cells.shape[1], cells.dtype, np.isnan(cells[:, -1]).all().item())]


def _chained(*lists: list[Any]) -> list[Any]:
    return [item for each in lists for item in each]


def _unchanged(path: Path, version: str, read: Callable[..., Array | None], *job: Any) -> Any:
    """A part is read again if its worker dies, by when the script may have replaced the file."""
    with on_worker(path):
        rows = read(*job) if atomic.version(path) == version else None
        if atomic.version(path) != version:
            raise OSError("it has changed, or is another file than on the script's machine")
    return rows


def _parquet_rows(block: parquet.Outline, described: Meta | None, widened: bool) -> Array | None:
    try:
        rows = parquet.read_numbers(block)
        matrix = tables.as_matrix(rows, described)
        if matrix.type is STR:
            return None
        return (tables.converted(matrix, F64) if widened else matrix).to_host()
    except DaphneError:
        return None
