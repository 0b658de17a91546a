"""Regions of a matrix or a frame. Every position is checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array
from daphne_py.builtins import sparse_indexing
from daphne_py.builtins.calling.kinds import to_numeric_matrix
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.backup import note_write
from daphne_py.values.casts import as_matrix, to_integer, to_scalar, wrong_type
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.placement import PlacedMatrix, operands_in, operands_on_host, placed
from daphne_py.values.sparse import SparseMatrix
from daphne_py.values.types import F64, STR
from daphne_py.values.value import Value, describe


class Bounds(NamedTuple):
    start: Value | None
    stop: Value | None


class Bits(NamedTuple):
    vector: Value


Subscript: TypeAlias = Value | Bounds | Bits | None
Selection: TypeAlias = slice | Array


def select(subscript: Subscript, count: int, unit: str) -> Selection:
    """What a subscript picks from `count` rows or columns. `unit` is "row" or "column"."""
    if subscript is None:
        return slice(0, count)
    if isinstance(subscript, Bounds):
        return _range(subscript, count, unit)
    if isinstance(subscript, Bits):
        return _set_bits(subscript.vector, count, unit)
    if isinstance(subscript, Matrix) and subscript.shape != (1, 1):
        return _positions(subscript, count, unit)
    position = to_integer(subscript, f"a {unit} position")
    if not -count <= position < count:
        raise _out_of_range(f"{unit} {position}", count, unit)
    return slice(position % count, position % count + 1)


def extent(selection: Selection) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else len(selection)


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
    return matrix.array[:, 0]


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
    if isinstance(target, Frame):
        hint = "build a new frame with cbind or createFrame"
        raise DaphneError("type-mismatch", "a frame's cells cannot be assigned to", hint=hint)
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
    if isinstance(target, Frame):
        return _read_frame(site, target, rows, columns)
    matrix = _indexable(target)
    if type(rows) is int and type(columns) is int and type(matrix) is Matrix:
        height, width = matrix.shape
        if 0 <= rows < height and 0 <= columns < width:
            return Matrix(matrix.cells[rows : rows + 1, columns : columns + 1].copy(), matrix.type)
    down, across = select(rows, matrix.rows, "row"), select(columns, matrix.cols, "column")
    if type(matrix) is SparseMatrix:
        matrix = sparse_indexing.source(matrix, down, across)
        if part := sparse_indexing.read_directly(matrix, down, across):
            return part
    return site.matrix((extent(down), extent(across)), matrix.type, matrix, down, across)


def _read_frame(site: Site, frame: Frame, rows: Subscript, columns: Subscript) -> Frame:
    if isinstance(rows, Bits) and isinstance(rows.vector, Matrix):
        rows = Bits(rows.vector.on_host())
    site = site.on_host()
    down = select(rows.on_host() if isinstance(rows, Matrix) else rows, frame.rows, "row")
    positions = _frame_columns(frame, columns)
    picked = [
        site.matrix((extent(down), 1), frame.columns[j].type, frame.columns[j], down, slice(0, 1))
        for j in positions
    ]
    return Frame([frame.labels[j] for j in positions], picked, extent(down))


def _frame_columns(frame: Frame, subscript: Subscript) -> Sequence[int]:
    if isinstance(subscript, Matrix) and subscript.type is STR:
        return [frame.position(label) for label in subscript.flat()]
    if not isinstance(subscript, str):
        across = select(subscript, frame.cols, "column")
        return range(frame.cols)[across] if isinstance(across, slice) else across.tolist()
    if subscript.endswith(".*") and subscript not in frame.labels:
        prefix = subscript.removesuffix(".*")
        return [j for j, label in enumerate(frame.labels) if label.split(".")[0] == prefix]
    return [frame.position(subscript)]


def plan_write(
    target: Value, rows: Subscript, columns: Subscript, value: Value
) -> tuple[Selection, Selection, Matrix]:
    """The region, and the value in the target's type: all that can go wrong, before any change."""
    matrix = _indexable(target)
    down, across = select(rows, matrix.rows, "row"), select(columns, matrix.cols, "column")
    if not isinstance(value, Matrix):
        value = as_matrix(to_scalar(value, "what is assigned to a region"))
    if value.shape not in ((extent(down), extent(across)), (1, 1)):
        message = f"cannot assign a {value} matrix to a {extent(down)}x{extent(across)} region"
        raise DaphneError("shape-mismatch", message)
    return down, across, _fitted(value, matrix)


def _fitted(value: Matrix, matrix: Matrix) -> Matrix:
    """Floats may round, but a matrix of integers takes only values that it can hold."""
    if value.type is matrix.type:
        return value
    if STR in (value.type, matrix.type):
        message = f"cannot assign {value.type} values to {describe(matrix)}"
        raise DaphneError("type-mismatch", message, hint=f"cast them with as.{matrix.type}()")
    converted = value.astype(matrix.type)
    if matrix.type.is_float:
        return converted
    if isinstance(value, SparseMatrix):
        value = Matrix(value.sparse.csr.data[None], value.type)  # a zero fits every type
        _fitted(value, matrix)
    elif (converted.array != value.array).any():
        changed = converted.cells != value.cells
        raise DaphneError(
            "type-mismatch",
            f"{describe(matrix)} cannot hold the value {value.cells[changed][0]}",
            hint=f"cast the value, or make the matrix {value.type} with as.{value.type}()",
        )
    return converted


def write(
    variables: list[Any], slot: int, rows: Subscript, columns: Subscript, value: Value
) -> None:
    """Assign to a region of the matrix in `variables[slot]`, copying it first if it is shared."""
    if (
        type(rows) is int
        and type(columns) is int
        and _write_cell(variables, slot, rows, columns, value)
    ):
        return
    if rows is None and columns is None and isinstance(value, Matrix):
        # As in DAPHNE, `X[, ] = Y` is `X = Y`.
        _indexable(variables[slot])
        variables[slot] = value
        return
    down, across, fitted = plan_write(variables[slot], rows, columns, value)
    if type(variables[slot]) is SparseMatrix and sparse_indexing.write(
        variables, slot, down, across, fitted, extent(down) * extent(across)
    ):
        return
    backend = _backend_of(variables[slot], rows, columns, fitted)
    if backend:
        variables[slot] = placed(variables[slot], backend)
    cells = extent(down) * extent(across)
    if not (is_unshared(variables, slot) or note_write(variables, slot, down, across, cells)):
        variables[slot] = variables[slot].copy()
    if backend and variables[slot].type is not STR:
        single = type(fitted) is Matrix and fitted.size == 1
        region = operands_in(backend, [down, across, fitted.cells[0, 0] if single else fitted])
        backend.run(backend.operations[assign], variables[slot].array, *region)
    else:
        assign(variables[slot].cells, *operands_on_host(backend, [down, across, fitted]))


def _backend_of(*parts: Subscript) -> Backend | None:
    """The backend that any part of an assignment has been to."""
    for part in parts:
        matrix = part.vector if isinstance(part, Bits) else part
        if isinstance(matrix, PlacedMatrix):
            return matrix.backend
        if isinstance(matrix, Matrix) and matrix.twin:
            return matrix.twin.backend
    return None


def _write_cell(variables: list[Any], slot: int, row: int, column: int, value: Any) -> bool:
    """The usual step of a loop over cells, where nothing needs a copy, a cast or a message."""
    if type(variables[slot]) is not Matrix or not is_unshared(variables, slot):
        return False
    matrix = variables[slot]
    height, width = matrix.shape
    if type(value) is Matrix and value.shape == (1, 1) and value.type is matrix.type:
        value = value.cells[0, 0]
    elif type(value) is not matrix.type.scalar and not (type(value) is int and matrix.type is F64):
        return False
    if not (0 <= row < height and 0 <= column < width):
        return False
    matrix.cells[row, column] = value
    return True
