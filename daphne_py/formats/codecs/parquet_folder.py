"""The files of a Parquet table that Spark, Dask or pandas wrote as a folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from daphne_py.formats.problems import malformed, quoted
from daphne_py.values.arrow import from_numpy, text_scalar

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Beside one of these, the files of a folder are not the rows of its table.
_NOT_PLAIN = {
    "_delta_log": "it is a Delta Lake table, which keeps the files of deleted rows",
    ".hoodie": "it is a Hudi table, which keeps the files of deleted rows",
    "_temporary": "it has a folder `_temporary`, so writing it has not finished",
}


def list_files(folder: Path) -> list[Path]:
    """By name, with `part.2` before `part.10`."""
    for name, problem in _NOT_PLAIN.items():
        if (folder / name).exists():
            raise malformed(problem)
    if files := list(_files(folder)):
        return files
    raise malformed("it is a folder without Parquet files")


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue  # _SUCCESS, _metadata and checksums
        if path.is_dir():
            yield from _files(path)
        elif path.is_file():
            yield path
        else:
            raise malformed(f"{quoted(path.name)} in it is not a regular file")


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split("([0-9]+)", path.name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path.name


def partition_values(folder: Path, files: list[Path]) -> list[dict[str, Any]]:
    """For each file, the Arrow scalars that folders such as `year=2024` give to all its rows."""
    texts = [_partition_texts(file.parent.relative_to(folder)) for file in files]
    values: list[dict[str, Any]] = [{} for _ in files]
    for key in dict.fromkeys(key for each in texts for key in each):
        scalars = _typed({each[key] for each in texts if key in each})
        for given, typed in zip(texts, values, strict=True):
            if key in given:
                typed[key] = scalars[given[key]]
    return values


def _partition_texts(folders: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folders.parts if "=" in name)
    return {unquote(key): unquote(text) for key, text in pairs}


def _typed(texts: set[str]) -> dict[str, Any]:
    """Numbers only if that loses nothing, so `007` stays text."""
    known = sorted(texts - {_NULL})
    scalars: Any
    if all(
        re.fullmatch("0|-?[1-9][0-9]{0,18}", text) and int(text).bit_length() < 64 for text in known
    ):
        scalars = from_numpy(np.array([int(text) for text in known], np.int64))
    elif all(map(_is_float, known)):
        scalars = from_numpy(np.array([float(text) for text in known]))
    elif {text.lower() for text in known} <= {"true", "false"}:
        scalars = from_numpy(np.array([text.lower() == "true" for text in known]))
    else:
        scalars = map(text_scalar, known)
    return dict(zip(known, scalars, strict=True)) | {_NULL: pa.nulls(1)[0]}


def _is_float(text: str) -> bool:
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?", text)
    return bool(is_number) and repr(float(text)) in (text, f"{text}.0")
