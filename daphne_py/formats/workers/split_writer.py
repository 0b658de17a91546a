"""Writes a matrix from Dask's workers: each block to a part, which one worker then joins."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from dask.task_spec import Task

from daphne_kernels.distributed.blocks import Blocks, Call, Part
from daphne_kernels.distributed.cluster import new_name
from daphne_kernels.distributed.split import Split
from daphne_kernels.registry import Array
from daphne_py.formats import atomic, files, meta, tables
from daphne_py.formats.codecs import parquet
from daphne_py.formats.options import Style, parse_style
from daphne_py.formats.problems import naming, on_worker
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.placed import Placed


def write(matrix: Matrix, filename: str, options: Frame | None) -> bool:
    """False leaves the matrix to the host, which gathers it."""
    split: object = matrix.storage.array if type(matrix.storage) is Placed else None
    if not isinstance(split, Split) or split.is_transposed or split.nbytes < split.engine.threshold:
        return False
    with naming("write", filename):
        extension = files.extension_of(filename)
        style = parse_style(options, usual := files.DELIMITERS.get(extension))
        if extension not in (*files.DELIMITERS, ".parquet"):
            return False
        sidecar = meta.SUFFIX, functools.partial(meta.encode, matrix, style=style, usual=usual)
        with atomic.replacing(Path(filename), sidecar) as file:
            draft = Path(file.name)
            with _folder_for_parts(draft.parent) as folder:
                _write_through(split, folder, draft, extension, style)
    return True


@contextlib.contextmanager
def _folder_for_parts(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=".daphpy-", dir=parent))
    try:
        yield folder
    finally:
        # After an error or Ctrl-C, a task that still runs must not add a part while they go.
        with contextlib.suppress(OSError):
            folder = folder.rename(folder.with_suffix(".old"))
        shutil.rmtree(folder, ignore_errors=True)


def _write_through(split: Split, folder: Path, draft: Path, extension: str, style: Style) -> None:
    source, cluster = split.blocks, split.engine.cluster
    parts = [folder / str(number) for number in range(len(source))]

    def recipe(number: int) -> Call:
        own = style._replace(has_header=False, bom=False) if number else style
        return Call(_write_part, (Part(source, number), parts[number], extension, own))

    split.engine.store([Blocks("write", source.cuts, 0, source.dtype, recipe, [source])])
    key = new_name("join")
    cluster.computed({key: Task(key, _join, parts, draft, extension)}, [key])


def _write_part(cells: Array, path: Path, extension: str, style: Style) -> None:
    with on_worker(path.parent.parent), path.open("wb") as file:
        if extension == ".parquet":
            np.save(file, cells)
        else:
            files.writer(extension, style)(tables.of_cells(cells), file)


def _join(parts: list[Path], draft: Path, extension: str) -> None:
    """It starts from nothing, since it runs again if its worker dies."""
    with on_worker(draft.parent), draft.open("r+b") as file:
        file.truncate()
        if extension == ".parquet":
            parquet.write_parts((tables.of_cells(np.load(part)) for part in parts), file)
        else:
            for part in parts:  # gzip streams may follow one another too
                with part.open("rb") as source:
                    shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())
