"""Frames as Arrow tables and back, for files, SQL and pandas. Importing this loads pyarrow."""

from typing import Any

import numpy as np
import pyarrow as pa

from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BY_DTYPE, STR

# What DaphneDSL has no type for goes to the next wider one.
_WIDER = {pa.int16(): pa.int32(), pa.uint16(): pa.uint32(), pa.float16(): pa.float32()}


def to_arrow(frame: Frame) -> Any:
    """Contiguous numeric columns are shared, not copied. NaN stays NaN and is no null."""
    arrays = [
        pa.array(column.flat(), pa.large_string() if column.type is STR else None)
        for column in frame.columns
    ]
    return pa.table(arrays, names=list(frame.labels))


def from_arrow(table: Any) -> Frame:
    labels = table.column_names
    return Frame(labels, map(column_from_arrow, table.columns, labels), table.num_rows)


def column_from_arrow(column: Any, label: str) -> Matrix:
    """A null becomes NaN, which makes integers and bools f64, or else the empty string."""
    try:
        column = column.cast(_plain_type(column, label))
    except pa.ArrowInvalid as error:
        raise DaphneError("domain", f"column `{label}` has no exact f64 form: {error}") from None
    if pa.types.is_large_string(column.type):
        column = column.fill_null("")
    cells = np.asarray(column).reshape(-1, 1)
    return Matrix(cells, BY_DTYPE[cells.dtype])


def _plain_type(column: Any, label: str) -> Any:
    kind, types = column.type, pa.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_floating(kind):
        return _WIDER.get(kind, kind)
    if types.is_integer(kind) or types.is_boolean(kind):
        return pa.float64() if column.null_count else _WIDER.get(kind, kind)
    if types.is_decimal(kind) or types.is_null(kind):
        return pa.float64()
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    if is_text or types.is_date(kind) or types.is_time(kind) or types.is_timestamp(kind):
        return pa.large_string()
    raise DaphneError("unsupported-value", f"column `{label}` has the unsupported type {kind}")
