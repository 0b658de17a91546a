"""Joining and cutting along an axis

Axes count over the [dims](dims.md), and negative ones from the end.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daphne_kernels.reference import construct, elementwise, reorganize, tensors
from daphne_kernels.registry import Array
from daphne_py.builtins import generation, indexing
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Integers, as_cell, to_matrix, to_numeric_matrix
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import (
    axes_of,
    axis_of,
    folded,
    in_shape,
    permuted,
    reshaped,
    with_size,
)
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import to_integer
from daphne_py.values.containers import List
from daphne_py.values.dims import as_vector, checked_shape, dims_text, with_rows
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.storage.base import Outline
from daphne_py.values.taped import untaped
from daphne_py.values.types import SI64, STR, Scalar, promote
from daphne_py.values.value import Value

_LONG_RUN = 16  # from this many neighbouring cells on, copying rows beats picking columns
_FEW_POSITIONS = 1 << 16  # a dry run works out no more
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda at, size: at.clip(0, size - 1),
    "reflect": lambda at, size: size - 1 - abs(at % max(2 * size - 2, 1) - (size - 1)),
    "wrap": lambda at, size: at % size,
}


@builtin("cat")
def cat(site: Site, axis: int, *parts: Value) -> Matrix:
    """Matrices, or one list of them, joined along an axis. Their other dims must be equal."""
    given = parts[0].elements if len(parts) == 1 and type(parts[0]) is List else parts
    if not (matrices := [to_matrix(each, "a part of cat") for each in given]):
        raise DaphneError("arguments", "cat needs at least one matrix")
    if any(len(each.dims) == 1 for each in matrices):
        matrices = [reshaped(site, each, as_vector(each.dims)) for each in matrices]
    axis = axis_of(axis, dims := matrices[0].dims)
    for each in matrices:
        if len(each.dims) != len(dims) or with_size(each.dims, axis, dims[axis]) != dims:
            both = f"{dims_text(dims)} and {dims_text(each.dims)}"
            message = f"cat along axis {axis} needs the other dims equal, but has {both}"
            raise DaphneError("shape-mismatch", message)
    common = promote(*(each.type for each in matrices))
    return _joined(site, [site.cast(each, common) for each in matrices], axis)


def _joined(site: Site, matrices: Sequence[Matrix], axis: int) -> Matrix:
    dims = with_size(matrices[0].dims, axis, sum(each.dims[axis] for each in matrices))
    checked_shape(dims)
    flat = [in_shape(site, each, folded(each.dims, max(axis, 1))) for each in matrices]

    def bound(pieces: list[Matrix]) -> Matrix:
        """By halves, so that many pieces are copied few times."""
        if len(pieces) == 1:
            return pieces[0]
        one, other = bound(pieces[: len(pieces) // 2]), bound(pieces[len(pieces) // 2 :])
        shape = (one.rows, one.cols + other.cols) if axis else (one.rows + other.rows, one.cols)
        operation = reorganize.bind_columns if axis else reorganize.bind_rows
        return site.apply(operation, (one, other), (shape, one.type))

    return reshaped(site, bound(flat), dims)


@builtin("slice")
def slice_along(
    site: Site, arg: Matrix, axis: int, start: int, stop: int | None = None, step: int = 1
) -> Matrix:
    """Python's `start:stop:step` along an axis.

    Negative bounds count from the end, and bounds beyond an end stop there.
    """
    axis = axis_of(axis, arg.dims)
    if not step:
        raise DaphneError("bad-argument", "`step` of slice must not be 0")
    kept = range(arg.dims[axis])[start:stop:step]
    if step == 1 or len(kept) < 2:
        return _range(site, arg, axis, kept[0] if kept else 0, len(kept))
    return _picked(site, arg, axis, len(kept), lambda: np.arange(kept.start, kept.stop, kept.step))


def _range(site: Site, matrix: Matrix, axis: int, start: int, count: int) -> Matrix:
    dims = matrix.dims
    if count == dims[axis]:
        return matrix
    if not axis:
        return indexing.whole_rows(site, matrix, slice(start, start + count))
    flat, run = in_shape(site, matrix, folded(dims, axis)), math.prod(dims[axis + 1 :])
    across = slice(start * run, (start + count) * run)
    part = indexing.region(site, flat, slice(0, flat.rows), across)
    return reshaped(site, part, with_size(dims, axis, count))


def _picked(
    site: Site, matrix: Matrix, axis: int, count: int, positions: Callable[[], Array]
) -> Matrix:
    """The `count` positions are asked for only once it is known that there is room for them."""
    dims = with_size(matrix.dims, axis, count)
    shape, size = checked_shape(dims), matrix.dims[axis]
    if not math.prod(dims):
        return reshaped(site, indexing.whole_rows(site, matrix, slice(0, 0)), dims)
    if site.context.executor.is_dry_run and math.prod(dims) > _FEW_POSITIONS:
        return Matrix(Outline(shape), matrix.type)
    require_room((count, 1), SI64)
    at, outer, run = positions(), math.prod(dims[:axis]), math.prod(dims[axis + 1 :])
    if site.context.executor.lacks_cells(matrix) and count <= _FEW_POSITIONS:
        operands = in_shape(site, matrix, (outer, size * run)), size, tuple(at.tolist()), run
        spec = (outer, count * run), matrix.type
        return reshaped(site, site.apply(tensors.pick, operands, spec), dims)
    if not axis:
        return indexing.whole_rows(site, matrix, at)
    # Dask's workers pick rows only in their order.
    if run >= _LONG_RUN and (at[1:] >= at[:-1]).all():
        require_room((outer, count), SI64)
        flat = in_shape(site, matrix, (outer * size, run))
        part = indexing.whole_rows(site, flat, (np.arange(outer)[:, None] * size + at).ravel())
    else:
        require_room((count, run), SI64)
        flat = in_shape(site, matrix, (outer, size * run))
        across = (at[:, None] * run + np.arange(run)).ravel()
        part = indexing.region(site, flat, slice(0, outer), across)
    return reshaped(site, part, dims)


@builtin("take")
def take(site: Site, arg: Matrix, axis: int, positions: Value) -> Matrix:
    """What stands at these positions along an axis. Negative ones count from the end.

    The dims of `positions` take the place of that axis. A column counts as one dim, and a scalar
    as none.
    """
    axis, what = axis_of(axis, arg.dims), "`positions` of take"
    size = arg.dims[axis]

    def checked(position: Any) -> int:
        if not -size <= (at := to_integer(position, what)) < size:
            message = f"position {at} is out of range: axis {axis} has size {size}"
            raise DaphneError("index", message)
        return at % size

    if not isinstance(positions, Matrix):
        part = _range(site, arg, axis, checked(positions), 1)
        return reshaped(site, part, (*arg.dims[:axis], *arg.dims[axis + 1 :]))
    given = untaped(to_numeric_matrix(positions, what))
    dims = *arg.dims[:axis], *as_vector(given.dims), *arg.dims[axis + 1 :]
    if type(given.storage) is Outline:
        return Matrix(Outline(checked_shape(dims)), arg.type)
    if site.context.executor.lacks_cells(given):
        outer, count = math.prod(arg.dims[:axis]), given.size
        lines = permuted(
            site, reshaped(site, arg, (outer, size, folded(arg.dims, axis + 1)[1])), (1, 0, 2)
        )
        rows = indexing.gathered(
            site, lines, in_shape(site, given, (count, 1)), with_rows(lines.shape, count)
        )
        return reshaped(site, permuted(site, rows, (1, 0, 2)), dims)
    cells = given.to_host().reshape(-1)
    for extreme in (cells.min(), cells.max()) if cells.size else ():
        checked(given.type.scalar(extreme))
    part = _picked(site, arg, axis, cells.size, lambda: cells.astype(np.int64) % size)
    return reshaped(site, part, dims)


@builtin("pad")
def pad(
    site: Site,
    arg: Matrix,
    axes: Integers,
    before: Integers,
    after: Integers,
    mode: str = "constant",
    value: Scalar | None = None,
) -> Matrix:
    """More cells at both ends of these axes: one width for all, or one for each. Below 0, fewer.

    "constant" adds `value`, by default 0. "edge" repeats the end, "reflect" mirrors the cells
    around it, and "wrap" goes on from the other end.
    """
    if mode != "constant" and mode not in _SOURCES:
        message = f'`mode` of pad must be "constant", "edge", "reflect" or "wrap", not "{mode}"'
        raise DaphneError("bad-argument", message)
    if value is not None:
        if mode != "constant":
            raise DaphneError("arguments", f'pad takes no `value` with the mode "{mode}"')
        indexing.plan_write(site, arg, None, None, value)  # the type must hold it
    widths = [each * len(axes) if len(each) == 1 else each for each in (before, after)]
    if any(len(each) != len(axes) for each in widths):
        counts = f"{len(before)} before and {len(after)} after"
        message = f"pad needs one width, or {len(axes)} for these axes, but has {counts}"
        raise DaphneError("shape-mismatch", message)
    for axis, first, last in zip(axes_of(axes, arg.dims), *widths, strict=True):
        arg = _padded(site, arg, axis, first, last, mode, _zero(arg) if value is None else value)
    return arg


def _zero(matrix: Matrix) -> Scalar:
    return "" if matrix.type is STR else 0


def _padded(
    site: Site, matrix: Matrix, axis: int, before: int, after: int, mode: str, value: Scalar
) -> Matrix:
    size, cut = matrix.dims[axis], max(-before, 0) + max(-after, 0)
    if cut > size:
        message = f"pad cannot cut {cut} from axis {axis}, which has size {size}"
        raise DaphneError("shape-mismatch", message)
    checked_shape(with_size(matrix.dims, axis, before + size + after))

    def border(start: int, width: int) -> list[Matrix]:
        if width <= 0:
            return []
        if mode == "constant":
            shape = checked_shape(with_size(matrix.dims, axis, width))
            cell = as_cell(value, matrix.type)
            return [site.apply(construct.fill, (cell, *shape), (shape, matrix.type))]
        if not size:
            raise DaphneError("shape-mismatch", f"pad has no cell to repeat along axis {axis}")
        source = _SOURCES[mode]
        return [_picked(site, matrix, axis, width, lambda: source(start + np.arange(width), size))]

    middle = _range(site, matrix, axis, max(-before, 0), size - cut)
    return _joined(site, [*border(-before, before), middle, *border(size, after)], axis)


@builtin("tril")
def tril(site: Site, arg: Matrix, diagonal: int = 0) -> Matrix:
    """Zeros above a diagonal of the last two dims. 0 is the main one, and 1 the one above it."""
    return _triangle(site, arg, diagonal, upper=False)


@builtin("triu")
def triu(site: Site, arg: Matrix, diagonal: int = 0) -> Matrix:
    """As `tril`, with the zeros below the diagonal."""
    return _triangle(site, arg, diagonal, upper=True)


def _triangle(site: Site, matrix: Matrix, diagonal: int, upper: bool) -> Matrix:
    dims, value_type = matrix.dims, matrix.type
    if len(dims) < 2:
        message = (
            f"a triangle needs at least 2 dims, but this matrix has {counted(len(dims), 'dim')}"
        )
        raise DaphneError("shape-mismatch", message)
    if not matrix.size:
        return matrix
    rows, cols = dims[-2:]
    if matrix.is_sparse and dims == (rows, rows) and diagonal in (0, 1 if upper else -1):
        operands = matrix, upper, not diagonal, True
        return site.apply(reorganize.triangle, operands, (matrix.shape, value_type))
    diagonal = min(max(diagonal, -rows), cols)
    limits = generation.seq(site, diagonal, diagonal + rows - 1, 1)
    columns = in_shape(site, generation.seq(site, 0, cols - 1, 1), (1, cols))
    test = elementwise.greater_equal if upper else elementwise.less_equal
    kept = site.apply(test, (columns, limits), ((rows, cols), SI64))
    if len(dims) > 2:
        kept = in_shape(site, kept, (1, rows * cols))
        matrix = in_shape(site, matrix, folded(dims, len(dims) - 2))
    zero = as_cell(_zero(matrix), value_type)
    cells = site.apply(elementwise.select, (kept, matrix, zero), (matrix.shape, value_type))
    return reshaped(site, cells, dims)
