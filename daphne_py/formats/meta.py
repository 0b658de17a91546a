"""DAPHNE's `.meta` files: a table's shape, value types and labels, as JSON."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats import atomic
from daphne_py.formats.options import TYPES, Style, style_fields, style_of
from daphne_py.formats.problems import Warn, malformed, quoted
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import BOOL, BY_DTYPE, STR, UI8, ValueType

SUFFIX = ".meta"
STALE_HINT = 'delete the .meta file; if it is still right, delete only its "checksum"'
# From this size on, a file that still has its time of writing is spared the checksum's pass.
_LARGE_BYTES = 1 << 24


class Meta(NamedTuple):
    shape: Shape
    types: tuple[ValueType, ...]  # one for all columns if there are no labels
    labels: tuple[str, ...] | None = None
    non_zeros: int | None = None
    checksum: str | None = None  # of the data that it was written with
    escapes_formulas: bool = False
    is_stale: bool = False  # whether the data has changed since
    style: Style | None = None  # of a CSV file that is not written as DAPHNE writes it

    def type_of(self, column: int) -> ValueType:
        return self.types[0 if self.labels is None else column]

    def require_shape(self, shape: Shape, hint: str | None = None) -> None:
        if shape != self.shape:
            said = f"{counted(self.shape[0], 'row')} and {counted(self.shape[1], 'column')}"
            raise disagreement(said, f"is {shape[0]}x{shape[1]}", hint)

    def require_labels(self, labels: Sequence[str]) -> None:
        """It may label a column that has no label of its own, but renames none."""
        named = zip(labels, default_labels(len(labels)), self.labels or (), strict=False)
        for at, (own, default, mine) in enumerate(named):
            if own not in ("", default, mine, mine.strip()):
                raise disagreement(f"column {at + 1} is {quoted(mine)}", f"has {quoted(own)}")


def disagreement(said: str, found: str, hint: str | None = None) -> DaphneError:
    hint = "correct or delete the .meta file" + (f", or {hint}" if hint else "")
    return malformed(f"its .meta file says {said}, but the data {found}", hint)


def read(path: Path, warn: Warn) -> Meta | None:
    """What describes the data in `path`, or did before the data changed."""
    place = atomic.find_sidecar(path, SUFFIX)
    if place is None:
        return None
    if not place.is_file():
        raise malformed("its .meta file is not a regular file")
    try:
        fields = json.loads(place.read_text("utf-8-sig"))
    except OSError as error:
        raise DaphneError("file", f"its .meta file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DaphneError("encoding", "its .meta file is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise malformed(f"its .meta file is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise malformed("its .meta file must hold a JSON object")
    checksum = fields.get("checksum")
    if is_stale := checksum is not None and not _is_unchanged(path, fields):
        warn("it has changed since its .meta file was written, so that is ignored", STALE_HINT)
    origin = checksum, fields.get("escapeFormulas") is True, is_stale, _style(fields)
    shape = _count(fields, "numRows"), _count(fields, "numCols")
    non_zeros = None if fields.get("numNonZeros", -1) == -1 else _count(fields, "numNonZeros")
    if "schema" not in fields:
        return Meta(shape, (_value_type(fields),), None, non_zeros, *origin)
    schema = fields["schema"]
    if not isinstance(schema, list) or not all(isinstance(each, dict) for each in schema):
        raise malformed("`schema` in its .meta file must be a list of objects")
    if len(schema) != shape[1]:
        listed = counted(len(schema), "column")
        raise malformed(f"its .meta file has `numCols` {shape[1]}, but a `schema` of {listed}")
    types = tuple(_value_type(each if each.get("valueType") else fields) for each in schema)
    labels = [each.get("label", "") for each in schema]
    if not all(isinstance(label, str) for label in labels):
        raise malformed("each `label` in its .meta file must be a string")
    if labels.count("") > 1:
        labels = with_defaults(labels)
    return Meta(shape, types, tuple(labels), non_zeros, *origin)


def _style(fields: dict[str, Any]) -> Style | None:
    if (given := fields.get("csv")) is None:
        return None
    try:
        return style_of(given)
    except (AttributeError, DaphneError):
        raise malformed("`csv` in its .meta file must hold valid options of `write`") from None


def current(meta: Meta | None) -> Meta | None:
    return None if meta and meta.is_stale else meta


def _is_unchanged(path: Path, fields: dict[str, Any]) -> bool:
    if not path.is_file():
        return False
    return fields.get("written") == _size_and_time(path) or fields["checksum"] == _checksum(path)


def _size_and_time(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _checksum(path: Path) -> str:
    """Of text without its carriage returns, which Git and editors add on Windows."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block if b"\0" in block else block.replace(b"\r", b""), crc)
    return f"{crc:08x}"


def with_defaults(labels: list[str]) -> list[str]:
    return [own or other for own, other in zip(labels, default_labels(len(labels)), strict=True)]


def _count(fields: dict[str, Any], key: str) -> int:
    count = fields.get(key)
    if type(count) is not int or not 0 <= count < 2**63:
        raise malformed(f"its .meta file needs `{key}`, as a whole number that is not negative")
    return count


def _value_type(fields: dict[str, Any]) -> ValueType:
    name = fields.get("valueType")
    if not isinstance(name, str) or name not in TYPES:
        problem = f"has the unknown `valueType` {json.dumps(name)}" if name else "lacks `valueType`"
        raise malformed(f"its .meta file {problem}", f"the types are {', '.join(TYPES)}")
    return BOOL if TYPES[name] is UI8 and fields.get("isBool") is True else TYPES[name]


def encode(
    table: Matrix | Frame,
    data: Path,
    non_zeros: int | None = None,
    style: Style | None = None,
    usual: str | None = None,
) -> bytes:
    """For the file `data`, which holds the table. DAPHNE ignores the keys it does not know.

    A CSV file has a `style`, and the `usual` delimiter of its extension.
    """
    fields: dict[str, Any] = {"numRows": table.rows, "numCols": table.cols}
    fields["checksum"] = _checksum(data)
    if data.stat().st_size >= _LARGE_BYTES:
        fields["written"] = _size_and_time(data)
    parts = table.columns if isinstance(table, Frame) else (table,)
    if style and usual and style._replace(bom=False, escapes_formulas=True) != Style(usual):
        fields["csv"] = style_fields(style)
    if style and style.escapes_formulas and any(part.type is STR for part in parts):
        fields["escapeFormulas"] = True
    if non_zeros is not None:
        fields["numNonZeros"] = non_zeros
    if isinstance(table, Matrix):
        fields |= _type_fields(table.type)
    else:
        fields["schema"] = [
            {"label": label, **_type_fields(column.type)}
            for label, column in zip(table.labels, table.columns, strict=True)
        ]
    # Compact and with sorted keys, as DAPHNE writes it.
    return json.dumps(fields, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode()


def _type_fields(value_type: ValueType) -> dict[str, Any]:
    # DAPHNE stores no bools. It reads these as ui8.
    if value_type is BOOL:
        return {"valueType": UI8.name, "isBool": True}
    return {"valueType": BY_DTYPE[value_type.dtype].name}
