"""Values as the REPL shows them: aligned, and cut down to a screenful before any cell is read."""

import json
import unicodedata
from collections.abc import Sequence
from itertools import chain

from daphne_py.values.containers import Dict, List
from daphne_py.values.dims import dims_text
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.printing import scalar_text, type_text
from daphne_py.values.storage.placed import Placed
from daphne_py.values.types import Scalar
from daphne_py.values.value import Value, data_type, value_type

DEFAULT_WIDTH = 100
_GAP = "..."
_MOST_ROWS, _MOST_ELEMENTS = 20, 6
_MOST_LEVELS = 3
_MOST_CHARACTERS, _MOST_CELL_CHARACTERS = 2000, 30


def echo(value: Value, width: int = DEFAULT_WIDTH, level: int = 0) -> str:
    if isinstance(value, Matrix):
        shown = value
        if type(value.storage) is Placed:
            shown = Matrix(value.storage.corners(_MOST_ROWS, width), value.type)
        return "\n".join([_heading(value), *_rows(shown, width)])
    if isinstance(value, Frame):
        return "\n".join([f"Frame({value})", *_rows(value, width)])
    if isinstance(value, List) and value.type:
        elements = [
            _GAP if at is None else f"[{at}] {echo(value.member(at), width)}"
            for at in _shown(value.length, _MOST_ELEMENTS)
        ]
        return "\n".join([type_text(value), *elements])
    if isinstance(value, List | Dict):
        return "\n".join([type_text(value), *_members(value, width - 2, level + 1)])
    if isinstance(value, Function):
        return type_text(value)
    return _quoted(value, _MOST_CHARACTERS) if isinstance(value, str) else scalar_text(value)


def _heading(value: Value) -> str:
    if isinstance(value, Matrix) and len(value.dims) != 2:
        return f"{type_text(value)} with dims {dims_text(value.dims)}"
    return type_text(value)


def _members(container: List | Dict, width: int, level: int) -> list[str]:
    """A line for each, since a model's dict is too large to show with its cells."""
    if level > _MOST_LEVELS:
        return []
    keys = list(container.entries) if isinstance(container, Dict) else None
    lines = []
    for at in _shown(container.length, _MOST_ROWS):
        if at is None:
            lines.append(_GAP)
            continue
        member = container.member(keys[at] if keys else at)  # type: ignore[arg-type]
        is_large = isinstance(member, Matrix | Frame) or (type(member) is List and member.type)
        shown = _heading(member) if is_large else echo(member, width, level)
        lines += f"[{_cell(keys[at]) if keys else at}] {shown}".split("\n")
    return [f"  {line}" for line in lines]


def summary(value: Value) -> tuple[str, str]:
    """The type as a script writes it, and the size or a scalar's value."""
    if isinstance(value, Matrix):
        return f"matrix<{value.type}>", dims_text(value.dims)
    if isinstance(value, Frame):
        return "frame", str(value)
    if isinstance(value, List | Dict):
        cells = value_type(value)
        return data_type(value) + (f"<{cells}>" if cells else ""), f"length {value.length}"
    if isinstance(value, Function):
        return "function", value.name
    return str(value_type(value)), _cell(value)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns of names and descriptions, aligned to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shown(count: int, most: int) -> list[int | None]:
    """All positions if there are few, or else those at both ends with None between."""
    edge = max(1, most // 4)
    return [*range(count)] if count <= most else [*range(edge), None, *range(count - edge, count)]


def _rows(value: Matrix | Frame, width: int) -> list[str]:
    if isinstance(value, Matrix) and not value.size:
        return []
    left: list[list[str]] = []
    right: list[list[str]] = []
    room = width + 2
    # Columns are taken from the two ends in turn, for as long as they fit.
    for taken in range(value.cols):
        side, at = (right, -1 - len(right)) if taken % 2 else (left, len(left))
        column = _aligned(_column(value, at))
        room -= _width(column[0]) + 2
        if taken >= 2 and room < (0 if taken == value.cols - 1 else len(_GAP) + 2):
            left.append([_GAP] * len(column))
            break
        side.append(column)
    return ["  ".join(cells) for cells in zip(*chain(left, reversed(right)), strict=True)]


def _column(value: Matrix | Frame, at: int) -> list[str]:
    if isinstance(value, Frame):
        column, label = value.columns[at], _label(value.labels[at])
        return [label, str(column.type), *_column(column, 0)]
    return [
        _GAP if row is None else _cell(value.type.scalar(value.storage.cell(row, at % value.cols)))
        for row in _shown(value.rows, _MOST_ROWS)
    ]


def _label(label: str) -> str:
    """As it is, except that a character such as a line break is escaped."""
    kept = label[:_MOST_CELL_CHARACTERS]
    shown = "".join(json.dumps(char)[1:-1] if char < " " else char for char in kept)
    return shown + (_GAP if kept != label else "")


def _cell(cell: Scalar) -> str:
    return _quoted(cell, _MOST_CELL_CHARACTERS) if isinstance(cell, str) else scalar_text(cell)


def _aligned(cells: list[str]) -> list[str]:
    widest = max(map(_width, cells))
    return [" " * (widest - _width(cell)) + cell for cell in cells]


def _width(text: str) -> int:
    """In cells of a terminal."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def _quoted(text: str, most: int) -> str:
    return json.dumps(text[:most], ensure_ascii=False) + (_GAP if len(text) > most else "")
