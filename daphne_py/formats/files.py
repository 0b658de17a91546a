"""Reads and writes a matrix or frame in the format that its file's extension names."""

import functools
import importlib
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from daphne_py.diagnostics import DaphneError, spelling_hint
from daphne_py.formats import atomic, entries, meta, tables
from daphne_py.formats.options import Options, Style, parse, parse_style
from daphne_py.formats.problems import Warn, naming
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.sparse import compacted

T = TypeVar("T")

DELIMITERS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
# Modules with `read` and `write`, imported on first use.
_OTHERS = {
    ".dbdf": "dbdf",
    ".mtx": "matrix_market",
    ".mtx.gz": "matrix_market",
    ".npy": "npy",
    ".parquet": "parquet",
}
_SPARSE = (".dbdf", ".mtx", ".mtx.gz")  # these can leave out zeros


def read_matrix(filename: str, options: Frame | None, warn: Warn) -> Matrix:
    with naming("read", filename):
        read = functools.partial(_read, filename, parse(options), as_matrix=True)
        return tables.as_matrix(*with_meta(filename, warn, read))


def read_frame(filename: str, options: Frame | None, warn: Warn) -> Frame:
    with naming("read", filename):
        read = functools.partial(_read, filename, parse(options), as_matrix=False)
        return tables.as_frame(*with_meta(filename, warn, read))


def with_meta(filename: str, warn: Warn, read: Callable[[meta.Meta | None, Warn], T]) -> T:
    """Call `read` with the .meta file that belongs to the data it will find.

    A call in a script warns only once, so all warnings about the file become one.
    """
    path = Path(filename)
    if not (is_parquet_folder(filename) or stat.S_ISREG(path.stat().st_mode)):
        raise DaphneError("file", "it is not a regular file")
    warnings: dict[str, str] = {}

    def start() -> meta.Meta | None:
        warnings.clear()
        return meta.read(path, warnings.__setitem__)

    try:
        return atomic.read_pair(
            path, start, lambda described: read(described, warnings.__setitem__)
        )
    finally:
        if warnings:
            warn("; ".join(warnings), "; ".join(dict.fromkeys(warnings.values())))


def _read(
    filename: str, options: Options, described: meta.Meta | None, warn: Warn, as_matrix: bool
) -> tuple[Matrix | Frame, meta.Meta | None]:
    """The file's content, and what is still to be applied to it."""
    extension, path = extension_of(filename), Path(filename)
    found, described = described, meta.current(described)
    may_be_sparse = extension in _SPARSE or (described and described.non_zeros is not None)
    if extension in DELIMITERS:
        from daphne_py.formats.csv import reader

        table = reader.read(path, DELIMITERS[extension], found, options, warn, as_matrix)
        described = None
    elif options != Options():
        raise DaphneError("bad-argument", f"options are for CSV files, and {extension} takes none")
    else:
        table = _module(extension).read(path, warn if extension == ".parquet" else described)
        if described:
            if extension == ".parquet" and entries.lists_positions(table.shape, described):
                table = entries.ones_at(table, described)
            described.require_shape(table.shape)
            described.require_labels(table.labels if isinstance(table, Frame) else ())
    if as_matrix and may_be_sparse:
        matrix = tables.as_matrix(table, described)
        return Matrix(compacted(matrix.storage), matrix.type), None
    return table, described


def write(table: Matrix | Frame, filename: str, options: Frame | None = None) -> None:
    with naming("write", filename):
        extension, path = extension_of(filename), Path(filename)
        style = parse_style(options, usual := DELIMITERS.get(extension))
        put = writer(extension, style)
        if extension in DELIMITERS:
            entries.require_disk_for_text(table, path.parent)
        listed = entries.to_list(table) if extension in _SPARSE else None
        non_zeros = len(listed.values) if listed else None
        describe = functools.partial(
            meta.encode, table, non_zeros=non_zeros, style=style, usual=usual
        )
        # DAPHNE needs a .meta file for all that it reads. A .npy file describes itself.
        alone = extension == ".npy" and not (path.exists() and atomic.find_sidecar(path, ".meta"))
        with atomic.replacing(path, None if alone else (meta.SUFFIX, describe)) as file:
            put(table, file)


def writer(extension: str, style: Style) -> Callable[[Matrix | Frame, BinaryIO], None]:
    if extension not in DELIMITERS:
        module = _module(extension)
        put: Callable[[Matrix | Frame, BinaryIO], None] = (
            module.write_compressed if extension.endswith(".gz") else module.write
        )
        return put
    from daphne_py.formats.csv import writer as csv_writer

    return functools.partial(csv_writer.write, style=style, compress=extension.endswith(".gz"))


def _module(extension: str) -> Any:
    return importlib.import_module(f"daphne_py.formats.codecs.{_OTHERS[extension]}")


def is_parquet_folder(filename: str) -> bool:
    return extension_of(filename) == ".parquet" and Path(filename).is_dir()


def extension_of(filename: str) -> str:
    if "\0" in filename:
        raise DaphneError("file", "a file's name cannot hold a zero byte")
    known = [*DELIMITERS, *_OTHERS]
    for extension in known:
        if filename.lower().endswith(extension):
            return extension
    if filename and Path(filename).is_dir():
        return ".parquet"  # the one format that comes as a folder, often without an extension
    suffix = Path(filename).suffix
    problem = f"the file extension `{suffix}` is not supported" if suffix else "it has no extension"
    hint = spelling_hint(suffix, known) or f"the formats are {', '.join(known)}"
    raise DaphneError("file-format", problem, hint=hint)
