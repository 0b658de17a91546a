"""Regions of a matrix or a frame. Every position is checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.geometry import Selection, extent
from daphne_kernels.reference.construct import fill
from daphne_kernels.reference.features.embedding import embedding, from_start
from daphne_kernels.reference.reorganize import assign, extract
from daphne_kernels.registry import Array
from daphne_py.builtins.calling.kinds import as_cell, to_numeric_matrix
from daphne_py.builtins.literals import single_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import to_integer, to_scalar, wrong_type
from daphne_py.values.columns import as_column
from daphne_py.values.compute import SMALL_CELLS
from daphne_py.values.dims import with_rows
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, is_unshared
from daphne_py.values.storage.dense import Dense
from daphne_py.values.taped import source_of, untaped
from daphne_py.values.types import F64, OF_SCALAR, SI64, STR
from daphne_py.values.value import Value, describe, value_type


class Bounds(NamedTuple):
    start: Value | None
    stop: Value | None


class Bits(NamedTuple):
    vector: Value


Subscript: TypeAlias = Value | Bounds | Bits | None


def select(subscript: Subscript, count: int, unit: str) -> Selection:
    """What a subscript picks from `count` rows or columns. `unit` is "row" or "column"."""
    if subscript is None:
        return slice(0, count)
    if isinstance(subscript, Bounds):
        return _range(subscript, count, unit)
    if isinstance(subscript, Bits):
        return _set_bits(subscript.vector, count, unit)
    if isinstance(subscript := as_column(subscript), Matrix) and subscript.shape != (1, 1):
        return _positions(subscript, count, unit)
    position = to_integer(subscript, f"a {unit} position")
    if not -count <= position < count:
        raise _out_of_range(f"{unit} {position}", count, unit)
    return slice(position % count, position % count + 1)


def _out_of_range(what: str, count: int, unit: str) -> DaphneError:
    message = (
        f"{what} is out of range: there {'is' if count == 1 else 'are'} {counted(count, unit)}"
    )
    return DaphneError("index", message, hint=f"{unit}s count from 0")


def _range(bounds: Bounds, count: int, unit: str) -> slice:
    first = 0 if bounds.start is None else to_integer(bounds.start, f"the start of a {unit} range")
    last = count if bounds.stop is None else to_integer(bounds.stop, f"the end of a {unit} range")
    start = first + count if first < 0 else first
    stop = last + count if last < 0 or (last == 0 and first < 0) else last
    if not (0 <= start < max(count, 1) and 0 <= stop <= count):
        raise _out_of_range(f"the {unit} range {first}:{last}", count, unit)
    if stop < start:
        raise DaphneError("index", f"the {unit} range {first}:{last} ends before it starts")
    return slice(start, stop)


def _column(value: Value, what: str) -> Array:
    matrix = to_numeric_matrix(value, what)
    if matrix.cols != 1:
        message = f"{what} must be one column, not {describe(matrix)}"
        raise DaphneError("shape-mismatch", message, hint="t() turns a row into a column")
    vector: Array = untaped(matrix).storage.to_vector()
    return vector


def _positions(matrix: Matrix, count: int, unit: str) -> Array:
    positions = _column(matrix, f"the {unit} positions")
    if positions.size:
        for extreme in (positions.min(), positions.max()):
            select(matrix.type.scalar(extreme.item()), count, unit)
    return positions.astype(np.int64, copy=False)


def _set_bits(vector: Value, count: int, unit: str) -> Array:
    bits = _column(vector, f"the bit vector of {unit}s")
    if len(bits) != count:
        message = f"the bit vector has {counted(len(bits), 'cell')} for {counted(count, unit)}"
        raise DaphneError("shape-mismatch", message)
    return np.flatnonzero(bits)


def _indexable(target: Value) -> Matrix:
    if not isinstance(target, Matrix):
        raise wrong_type("what is indexed", "a matrix or a frame", target)
    return target


def warn_of_comparison(site: Site, target: object, axis: int, cells: object) -> None:
    """For a comparison that stands as positions. `check` gives None for what it does not know."""
    count = target.shape[axis] if isinstance(target, Matrix | Frame) else None
    if isinstance(cells, Matrix):
        # With other than two cells, it cannot be meant as the bits of a table of two entries.
        is_mistake = cells.size > 1 and (count != 2 or cells.size == 2)
    else:
        is_mistake = cells is None and target is None
    if is_mistake:
        unit, fix = ("column", "X[[, condition]]") if axis else ("row", "X[[condition, ]]")
        site.warn(
            "comparison-index",
            f"a comparison in single brackets gives positions, so it picks only {unit}s 0 and 1",
            f"write `{fix}` for the {unit}s where it holds, or as.si64() if positions are meant",
        )


def read(site: Site, target: Value, rows: Subscript, columns: Subscript) -> Value:
    is_dense = type(target) is Matrix and type(target.storage) is Dense
    if is_dense and site.context.computes and (part := _read_small(site, target, rows, columns)):
        return part
    if isinstance(target, Frame):
        return _read_frame(site, target, rows, columns)
    matrix = _indexable(as_column(target))
    height, width = matrix.shape
    is_column = type(rows) is Matrix and rows.cols == 1 and rows.type is not STR
    if is_column and columns is None and site.context.executor.lacks_cells(rows):
        assert type(rows) is Matrix
        is_cell = len(matrix.dims) == 1 == rows.rows
        return gathered(
            site, matrix, rows, (1, 1) if is_cell else with_rows(matrix.shape, rows.rows)
        )
    down, across = select(rows, height, "row"), select(columns, width, "column")
    # One position in a vector is a cell, however it is written.
    is_cell = len(matrix.dims) == 1 == extent(down) and not isinstance(rows, Bounds | Bits)
    if columns is None and not is_cell:
        return whole_rows(site, matrix, down)
    return region(site, matrix, down, across)


def _read_small(site: Site, matrix: Any, rows: Any, columns: Any) -> Matrix | None:
    """A cell, or a short row or column, where nothing needs dims, a backend or a message."""
    (height, width), cells = matrix.shape, matrix.storage.array
    is_row = type(rows) is int and 0 <= rows < height
    is_column = type(columns) is int and 0 <= columns < width
    if is_row and is_column:
        return Matrix(cells[rows : rows + 1, columns : columns + 1].copy(), matrix.type)
    if type(matrix.shape) is not tuple or site.backend or site.context.on_kernel or site.registered:
        return None
    if is_row and columns is None and width < SMALL_CELLS:
        return Matrix(cells[rows : rows + 1].copy(), matrix.type)
    if is_column and rows is None and height < SMALL_CELLS:
        return Matrix(cells[:, columns : columns + 1].copy(), matrix.type)
    return None


def gathered(site: Site, matrix: Matrix, positions: Matrix, shape: Shape) -> Matrix:
    """The rows at a column of positions, which are checked only once their cells are known."""
    checked = site.apply(from_start, (positions, matrix.rows), (positions.shape, SI64))
    return site.apply(embedding, (checked, matrix), (shape, matrix.type))


def whole_rows(site: Site, matrix: Matrix, down: Selection) -> Matrix:
    """They keep their dims."""
    shape = with_rows(matrix.shape, extent(down))
    return site.apply(extract, (matrix, down, slice(0, matrix.cols)), (shape, matrix.type))


def region(site: Site, matrix: Matrix, down: Selection, across: Selection) -> Matrix:
    """For selections that are known to be within bounds."""
    shape = extent(down), extent(across)
    return site.apply(extract, (matrix, down, across), (shape, matrix.type))


def _on_host(rows: Subscript) -> Subscript:
    if isinstance(rows, Bits) and isinstance(rows.vector, Matrix):
        return Bits(rows.vector.on_host())
    return rows.on_host() if isinstance(rows, Matrix) else rows


def _read_frame(site: Site, frame: Frame, rows: Subscript, columns: Subscript) -> Frame:
    site = site.on_host()
    down = select(_on_host(rows), frame.rows, "row")
    positions = _frame_columns(frame, columns)
    picked = [region(site, frame.columns[j], down, slice(0, 1)) for j in positions]
    return Frame([frame.labels[j] for j in positions], picked, extent(down))


def _frame_columns(frame: Frame, subscript: Subscript) -> Sequence[int]:
    if isinstance(subscript, Bits) and value_type(as_column(subscript.vector)) is STR:
        subscript = subscript.vector  # as in `F[[F["age"] < 0, "age"]]`
    if isinstance(subscript := as_column(subscript), Matrix) and subscript.type is STR:
        return [frame.position(label) for label in subscript.to_host().flat]
    if not isinstance(subscript, str):
        across = select(subscript, frame.cols, "column")
        return range(frame.cols)[across] if isinstance(across, slice) else across.tolist()
    if subscript.endswith(".*") and subscript not in frame.labels:
        prefix = subscript.removesuffix(".*")
        return [j for j, label in enumerate(frame.labels) if label.split(".")[0] == prefix]
    return [frame.position(subscript)]


def written_frame(
    site: Site, frame: Frame, rows: Subscript, columns: Subscript, value: Value
) -> Frame:
    """Whole columns are replaced or added, with their type. Some rows go into the old type."""
    site, labels, parts = site.on_host(), list(frame.labels), list(frame.columns)
    if rows is None and columns is None:
        raise DaphneError("type-mismatch", "name the rows or the columns of the frame to assign to")
    if rows is None and isinstance(columns, str) and columns not in labels:
        is_first = frame.shape == (0, 0) and isinstance(first := as_column(value), Matrix)
        height = first.rows if is_first else frame.rows
        (added,) = _columns_of(site, value, (height, 1))
        return Frame([*labels, columns], [*parts, added])
    down, positions = select(_on_host(rows), frame.rows, "row"), _frame_columns(frame, columns)
    given = _columns_of(site, value, (extent(down), len(positions)))
    for at, column in zip(positions, given, strict=True):
        if rows is not None:
            operands = parts[at], down, slice(0, 1), _fitted(site, column, parts[at])
            column = site.apply(assign, operands, (parts[at].shape, parts[at].type))
        parts[at] = column
    return Frame(labels, parts, frame.rows)


def _columns_of(site: Site, value: Value, shape: Shape) -> Sequence[Matrix]:
    """Of what is assigned to a region of a frame."""
    (height, width), value = shape, as_column(value)
    if not isinstance(value, Matrix | Frame) or value.shape == (1, 1):
        cell = to_scalar(value, "what is assigned to a region")
        kind = OF_SCALAR[type(cell)]
        return [site.apply(fill, (as_cell(cell, kind), height, 1), ((height, 1), kind))] * width
    if value.shape != shape:
        message = f"cannot assign {describe(value)} to a {height}x{width} region of a frame"
        raise DaphneError("shape-mismatch", message)
    if isinstance(value, Frame):
        return value.columns
    whole = value.on_host()
    return [region(site, whole, slice(0, height), slice(j, j + 1)) for j in range(width)]


def plan_write(
    site: Site, target: Value, rows: Subscript, columns: Subscript, value: Value
) -> tuple[Selection, Selection, Matrix]:
    """The region, and the value in the target's type: all that can go wrong, before any change."""
    matrix = _indexable(target)
    height, width = matrix.shape
    down, across = select(rows, height, "row"), select(columns, width, "column")
    if not isinstance(value := as_column(value), Matrix):
        value = single_cell(site, to_scalar(value, "what is assigned to a region"))
    if value.shape not in ((extent(down), extent(across)), (1, 1)):
        message = f"cannot assign a {value} matrix to a {extent(down)}x{extent(across)} region"
        raise DaphneError("shape-mismatch", message)
    return down, across, _fitted(site, value, matrix)


def _fitted(site: Site, value: Matrix, matrix: Matrix) -> Matrix:
    """Floats may round, but a matrix of integers takes only values that it can hold."""
    if value.type is matrix.type:
        return value
    if STR in (value.type, matrix.type):
        message = f"cannot assign {value.type} values to {describe(matrix)}"
        raise DaphneError("type-mismatch", message, hint=f"cast them with as.{matrix.type}()")
    if source_of(value) and not matrix.type.is_float:
        # Whole values would fit, and weights that start at 0 would then never move.
        raise DaphneError(
            "gradient",
            f"{describe(matrix)} cannot hold a value that `grad` follows",
            hint=f"make the matrix {value.type} with as.{value.type}(), or cast the value",
        )
    converted = (site.on_host() if type(value.storage) is Dense else site).cast(value, matrix.type)
    if matrix.type.is_float:
        return converted
    if sparse := value.csr():  # a zero fits every type
        _fitted(site, Matrix(sparse.csr.data[None], value.type), matrix)
    elif (converted.storage.to_vector() != value.storage.to_vector()).any():
        changed = converted.to_host() != value.to_host()
        raise DaphneError(
            "type-mismatch",
            f"{describe(matrix)} cannot hold the value {value.to_host()[changed][0]}",
            hint=f"cast the value, or make the matrix {value.type} with as.{value.type}()",
        )
    return converted


def write(
    site: Site, variables: list[Any], slot: int, rows: Subscript, columns: Subscript, value: Value
) -> None:
    """Assign to a region of the matrix in `variables[slot]`, copying it first if it is shared."""
    if (
        type(rows) is int
        and type(columns) is int
        and site.context.computes
        and _write_cell(variables, slot, rows, columns, value)
    ):
        return
    if type(variables[slot]) is Frame:
        variables[slot] = written_frame(site, variables[slot], rows, columns, value)
        return
    if rows is None and columns is None and isinstance(value, Matrix):
        # As in DAPHNE, `X[, ] = Y` is `X = Y`.
        _indexable(variables[slot])
        variables[slot] = value
        return
    operands: list[Any] = [
        variables[slot],
        *plan_write(site, variables[slot], rows, columns, value),
    ]
    try:
        variables[slot] = None  # the target is handed over, so that it can be written in place
        operands[0] = site.apply(assign, operands, (operands[0].shape, operands[0].type))
    finally:
        variables[slot] = operands[0]


def _write_cell(variables: list[Any], slot: int, row: int, column: int, value: Any) -> bool:
    """The usual step of a loop over cells, where nothing needs a copy, a cast or a message."""
    if type(variables[slot]) is not Matrix or not is_unshared(variables, slot):
        return False
    matrix = variables[slot]
    (height, width), storage = matrix.shape, matrix.storage
    if type(value) is Matrix and value.shape == (1, 1) and value.type is matrix.type:
        if type(value.storage) is not Dense:
            return False
        value = value.storage.array[0, 0]
    elif type(value) is not matrix.type.scalar and not (type(value) is int and matrix.type is F64):
        return False
    if type(storage) is not Dense or not (0 <= row < height and 0 <= column < width):
        return False
    storage.array[row, column] = value
    return True
