"""Gives every column of a Parquet file a form that a frame can hold, without losing a value."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daphne_py.diagnostics import DaphneError
from daphne_py.formats import tables
from daphne_py.formats.problems import Warn, quoted
from daphne_py.values.arrow import column_of, from_numpy, text_scalar
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import STR

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def require_sound(column: Any) -> None:
    """Text that is not UTF-8 passes, since it is no reason to refuse the other columns."""
    (column.cast(pa.large_binary()) if column.type in _STRINGS else column).validate(full=True)


def as_frame(table: Any, warn: Warn) -> Frame:
    columns, as_text = [], []
    for label, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(column_of(_plain(column), label))
        except (DaphneError, pa.ArrowInvalid):
            columns.append(_texts(column))
            as_text.append(f"{quoted(label)} ({column.type})")
    if as_text:
        shown = ", ".join(as_text[:5]) + ", ..." * (len(as_text) > 5)
        message = f"these columns are read as text, since no value type holds them: {shown}"
        warn(message, "lists and records are JSON, and bytes are hexadecimal")
    return Frame(tables.distinct(table.column_names, warn), columns, table.num_rows)


def int96_texts(micros: Any, nanos: Any) -> Any:
    """INT96 times have a range that only microseconds hold, and digits that only nanoseconds do.

    Arrow lets the nanoseconds wrap around, which leaves the difference of the two right.
    """
    thousand = from_numpy(np.array([1000]))[0]
    rest = pc.subtract(nanos.cast(pa.int64()), pc.multiply(micros.cast(pa.int64()), thousand))
    digits = pc.utf8_lpad(rest.cast(pa.large_string()), 3, "0")
    return pc.binary_join_element_wise(micros.cast(pa.large_string()), digits, text_scalar(""))


def _plain(column: Any) -> Any:
    kind = column.type
    if kind in _STRINGS:
        column.validate(full=True)
    if isinstance(kind, pa.UuidType):
        return pa.chunked_array([from_numpy(_texts(column).to_host())])
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa.chunked_array([each.storage for each in column.chunks], kind.storage_type))
    if kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.large_string())  # Impala and old Hive do not mark text as such
    return column


def _texts(column: Any) -> Matrix:
    cells = np.empty((len(column), 1), object)
    if column.type in _STRINGS:
        encoded = column.cast(pa.large_binary()).to_pylist()
        values = [each and each.decode(errors="backslashreplace") for each in encoded]
    else:
        # Python has no form for some times, such as the year 10000, and a zone may be unknown.
        in_utc = column.cast(_with_times(column.type, _without_zone))
        values = in_utc.cast(_with_times(column.type, lambda _: pa.large_string())).to_pylist()
    cells[:, 0] = [*map(_text, values)]
    return Matrix(cells, STR)


def _with_times(kind: Any, changed: Callable[[Any], Any]) -> Any:
    """`kind` with another type for each date, time and duration in it."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_times(field.type, changed)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times(kind.key_type, changed), _with_times(kind.item_type, changed))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_with_times(kind.value_type, changed))
    return changed(kind) if pa.types.is_temporal(kind) else kind


def _without_zone(kind: Any) -> Any:
    return pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_text)
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)
