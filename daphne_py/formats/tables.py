"""What a file held, as the matrix or frame that was asked for. No value changes unnoticed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError
from daphne_py.formats.meta import Meta, disagreement
from daphne_py.formats.problems import Warn, malformed, quoted, unfit
from daphne_py.values.exactness import cast_with_changes
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.storage.sparse import Csr
from daphne_py.values.types import BY_DTYPE, F32, F64, SI64, STR, UI64, ValueType, promote

# Each column is an object, so a few bytes of a file could otherwise ask for billions.
MOST_COLUMNS = 2**20


def require_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise DaphneError("too-large", f"{count} columns are more than a frame's {MOST_COLUMNS}")


def distinct(labels: Sequence[str], warn: Warn) -> list[str]:
    """A label that an earlier column has gets a number, as in `price_2`."""
    taken, uses, result = set(labels), Counter[str](), []
    for label in labels:
        new = label
        uses[label] += 1
        if uses[label] > 1:
            while (new := f"{label}_{uses[label]}") in taken:
                uses[label] += 1
            taken.add(new)
        result.append(new)
    for old, new in zip(labels, result, strict=True):
        if old != new:
            problem = f"labels repeat, so the second {quoted(old)} is {quoted(new)}"
            warn(problem, "setColLabels gives the columns other labels")
            break
    return result


def zeros(shape: Shape, value_type: ValueType) -> Matrix:
    require_room(shape, value_type)
    return Matrix(np.zeros(shape, value_type.dtype), value_type)


def empty(meta: Meta) -> Matrix | Frame:
    """What a .meta file of no rows or no columns describes."""
    if meta.labels is None:
        return zeros(meta.shape, meta.types[0])
    return Frame(meta.labels, (zeros((0, 1), each) for each in meta.types), meta.shape[0])


def as_frame(table: Matrix | Frame, meta: Meta | None = None) -> Frame:
    require_columns(table.cols)
    if isinstance(table, Matrix):
        by_column = np.asfortranarray(table.to_host())
        columns = (Matrix(by_column[:, at : at + 1], table.type) for at in range(table.cols))
        table = Frame(default_labels(table.cols), columns, table.rows)
    if meta is None:
        return table
    typed = (converted(each, meta.type_of(at), at) for at, each in enumerate(table.columns))
    return Frame(meta.labels or table.labels, typed, table.rows)


def as_matrix(table: Matrix | Frame, meta: Meta | None = None) -> Matrix:
    if isinstance(table, Matrix) and not (meta and meta.labels):
        return converted(table, meta.types[0]) if meta and meta.types else table
    frame = as_frame(table, meta)
    if not frame.cols:
        return zeros(frame.shape, meta.types[0] if meta and meta.types else F64)
    matrix = zeros(frame.shape, _common_type(frame))
    for at, column in enumerate(frame.columns):
        matrix.to_host()[:, at : at + 1] = converted(column, matrix.type, at).to_host()
    return matrix


def _common_type(frame: Frame) -> ValueType:
    types = [column.type for column in frame.columns]
    if len(set(types)) == 1:
        return types[0]
    if STR in types:
        at = types.index(STR)
        problem = f"column {at + 1} ({quoted(frame.labels[at])}) holds strings and others numbers"
        raise malformed(problem, "use readFrame")
    highest = promote(*types)
    return F64 if highest is F32 else highest if highest in (F64, UI64) else SI64


def converted(
    matrix: Matrix, value_type: ValueType, first_column: int = 0, rounds_fractions: bool = False
) -> Matrix:
    """In another type, with the same values."""
    if matrix.type is value_type:
        return matrix
    if STR in (matrix.type, value_type):
        raise disagreement(value_type.name, f"in column {first_column + 1} is {matrix.type}")
    sparse = matrix.csr()
    csr = sparse.csr if sparse else None
    old = matrix.to_host() if csr is None else csr.data[None]
    require_room(old.shape, value_type)
    new, changed = cast_with_changes(old, value_type)
    if rounds_fractions and value_type.is_float and matrix.type.is_float and changed.any():
        changed &= np.isinf(new) | loses_whole_numbers(old, new)
    if changed.any():
        row, column = np.argwhere(changed)[0]
        value = old[row, column]
        if csr is not None:
            row, column = csr.indptr.searchsorted(column, "right") - 1, csr.indices[column]
        place = f"row {row + 1}, column {first_column + int(column) + 1}"
        raise malformed(f"{place}: {value_type} cannot hold {value} exactly")
    return Matrix(Csr(sparse.astype(value_type.dtype)) if sparse else new, value_type)


def loses_whole_numbers(wide: Array, narrow: Array) -> Array:
    """Where f32 has changed a whole number, such as 16777217."""
    with np.errstate(invalid="ignore"):
        lost: Array = (wide != narrow) & (wide == np.trunc(wide)) & (np.abs(wide) < 2**53)
    # Text has the fewest digits that tell an f32 from others: 123456790 stands for 123456792.
    lost[lost] = narrow[lost].astype(str).astype(wide.dtype) != wide[lost]
    return lost


def of_cells(cells: Array) -> Matrix:
    return Matrix(cells, BY_DTYPE[cells.dtype])


def require_matrix(table: Matrix | Frame, extension: str) -> Matrix:
    if isinstance(table, Frame):
        hint = "write it as .parquet or .csv, or cast it with as.matrix"
        raise unfit(f"a {extension} file cannot hold a frame's labels and types", hint)
    return table


def require_numbers(matrix: Matrix, extension: str) -> None:
    if matrix.type is STR:
        raise unfit(f"a {extension} file cannot hold strings", "write them as .parquet or .csv")
