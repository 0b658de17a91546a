"""DAPHNE's `.meta` files: a table's shape, value types and labels, as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats import atomic
from daphne_py.formats.problems import malformed, quoted
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import BOOL, BY_DTYPE, UI8, ValueType

SUFFIX = ".meta"
TYPES = {value_type.name: value_type for value_type in BY_DTYPE.values()}


class Meta(NamedTuple):
    shape: Shape
    types: tuple[ValueType, ...]  # one for all columns if there are no labels
    labels: tuple[str, ...] | None = None
    non_zeros: int | None = None

    def type_of(self, column: int) -> ValueType:
        return self.types[0 if self.labels is None else column]

    def require_shape(self, shape: Shape, hint: str | None = None) -> None:
        if shape != self.shape:
            said = f"{counted(self.shape[0], 'row')} and {counted(self.shape[1], 'column')}"
            raise disagreement(said, f"is {shape[0]}x{shape[1]}", hint)

    def require_order(self, labels: Sequence[str]) -> None:
        """The .meta file may rename the data's own labels, but not move one to another column."""
        places = {label: at for at, label in enumerate(self.labels or ())}
        for at, (own, mine) in enumerate(zip(labels, self.labels or (), strict=False)):
            if own and own != mine and own in places:
                said = f"{quoted(own)} is column {places[own] + 1}"
                raise disagreement(said, f"has it as column {at + 1}")


def disagreement(said: str, found: str, hint: str | None = None) -> DaphneError:
    hint = "correct or delete the .meta file" + (f", or {hint}" if hint else "")
    return malformed(f"its .meta file says {said}, but the data {found}", hint)


def read(path: Path) -> Meta | None:
    """What describes the data in `path`, if anything does."""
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
    shape = _count(fields, "numRows"), _count(fields, "numCols")
    non_zeros = None if fields.get("numNonZeros", -1) == -1 else _count(fields, "numNonZeros")
    if "schema" not in fields:
        return Meta(shape, (_value_type(fields),), None, non_zeros)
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
    return Meta(shape, types, tuple(labels), non_zeros)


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


def encode(table: Matrix | Frame, non_zeros: int | None = None) -> bytes:
    """Compact and with sorted keys, byte for byte as DAPHNE writes it."""
    fields: dict[str, Any] = {"numRows": table.rows, "numCols": table.cols}
    if non_zeros is not None:
        fields["numNonZeros"] = non_zeros
    if isinstance(table, Matrix):
        fields |= _type_fields(table.type)
    else:
        fields["schema"] = [
            {"label": label, **_type_fields(column.type)}
            for label, column in zip(table.labels, table.columns, strict=True)
        ]
    return json.dumps(fields, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode()


def _type_fields(value_type: ValueType) -> dict[str, Any]:
    # DAPHNE stores no bools. It reads these as ui8, and ignores the key it does not know.
    if value_type is BOOL:
        return {"valueType": UI8.name, "isBool": True}
    return {"valueType": BY_DTYPE[value_type.dtype].name}
