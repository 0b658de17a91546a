"""Reorganizing"""

from collections.abc import Callable, Sequence

from daphne_kernels.reference import reorganize as kernels
from daphne_py.builtins import indexing
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.casts import to_integer, to_truth
from daphne_py.values.columns import as_column
from daphne_py.values.dims import Shaped, with_rows
from daphne_py.values.exactness import exact_type, exactly_as
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.storage.placed import Placed
from daphne_py.values.types import SI64, SIZE, Scalar, promote
from daphne_py.values.value import data_type

Table = Matrix | Frame


def require_square(function: str, matrix: Matrix) -> None:
    if matrix.rows != matrix.cols:
        raise DaphneError("shape-mismatch", f"{function} takes a square matrix, not a {matrix} one")


@builtin("t", kernels.transpose)
@builtin("transpose", kernels.transpose)
def transpose(site: Site, arg: Matrix) -> Matrix:
    """Rows as columns. No cell is copied."""
    return site.apply(kernels.transpose, (arg,), ((arg.cols, arg.rows), arg.type))


@builtin("cbind", kernels.bind_columns)
def cbind(site: Site, lhs: Table, rhs: Table | None = None, *more: Table) -> Table:
    """Any number of matrices, or of frames, side by side."""
    return lhs if rhs is None else _bind_all(site, _beside, (lhs, rhs, *more))


@builtin("rbind", kernels.bind_rows)
def rbind(site: Site, lhs: Table, rhs: Table | None = None, *more: Table) -> Table:
    """Any number of matrices, or of frames with the same labels, from top to bottom.

    A frame's columns of two types get one that changes no value.
    """
    return lhs if rhs is None else _bind_all(site, _on_top, (lhs, rhs, *more))


def _bind_all(
    site: Site, bind: Callable[[Site, Table, Table], Table], parts: Sequence[Table]
) -> Table:
    if len(parts) == 2 and type(parts[0]) is type(parts[1]):
        return bind(site, *parts)
    if any(type(each) is Matrix for each in parts):
        if bind is _beside:  # as in DAPHNE, rbind refuses a frame with a matrix
            parts = [as_column(each) for each in parts]
        common = promote(*(each.type for each in parts if type(each) is Matrix))
        parts = [site.cast(each, common) if type(each) is Matrix else each for each in parts]
    name, what, axis = ("cbind", "rows", 0) if bind is _beside else ("rbind", "columns", 1)
    for each in parts:
        if each.shape[axis] != parts[0].shape[axis]:
            raise _unequal(name, what, parts[0], each)
    while len(parts) > 1:  # in pairs, so that no cell is copied more than log2(n) times
        pairs = [parts[at : at + 2] for at in range(0, len(parts), 2)]
        parts = [bind(site, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return parts[0]


def _beside(site: Site, lhs: Table, rhs: Table) -> Table:
    if lhs.rows != rhs.rows:
        raise _unequal("cbind", "rows", lhs, rhs)
    if isinstance(lhs, Frame) and isinstance(rhs, Frame):
        return Frame(lhs.labels + rhs.labels, lhs.columns + rhs.columns, lhs.rows)
    return _bound(site, (lhs.rows, lhs.cols + rhs.cols), lhs, rhs)


def _on_top(site: Site, lhs: Table, rhs: Table) -> Table:
    if lhs.cols != rhs.cols:
        raise _unequal("rbind", "columns", lhs, rhs)
    rows = lhs.rows + rhs.rows
    if not (isinstance(lhs, Frame) and isinstance(rhs, Frame)):
        return _bound(site, _stacked(lhs.shape, rhs.shape), lhs, rhs)
    for upper, lower in zip(lhs.labels, rhs.labels, strict=True):
        if upper != lower:
            raise DaphneError("label", f"rbind cannot put column `{upper}` on top of `{lower}`")
    columns = []
    for label, top, bottom in zip(lhs.labels, lhs.columns, rhs.columns, strict=True):
        if (common := exact_type([top, bottom])) is None:
            message = f"no type holds both the {top.type} and the {bottom.type} column `{label}`"
            raise DaphneError("domain", message, hint="cast one of them")
        parts = exactly_as(top, common), exactly_as(bottom, common)
        columns.append(_bound(site.on_host(), (rows, 1), *parts))
    return Frame(lhs.labels, columns, rows)


def _stacked(top: Shape, bottom: Shape) -> Shape:
    """It has the dims that either knows, unless they disagree."""
    rows = top[0] + bottom[0]
    known = [shape for each in (top, bottom) if type(shape := with_rows(each, rows)) is Shaped]
    return known[0] if known and known[0].dims == known[-1].dims else (rows, top[1])


def _unequal(function: str, what: str, lhs: Matrix | Frame, rhs: Matrix | Frame) -> DaphneError:
    both = f"a {lhs} and a {rhs} {data_type(rhs)}"
    return DaphneError(
        "shape-mismatch", f"{function} needs equal numbers of {what}, but has {both}"
    )


def _bound(site: Site, shape: Shape, lhs: Matrix | Frame, rhs: Matrix | Frame) -> Matrix:
    if isinstance(lhs, Frame) or isinstance(rhs, Frame):
        hint = "as.frame() and as.matrix() convert"
        raise DaphneError("type-mismatch", "cannot bind a frame and a matrix", hint=hint)
    assert site.operation is not None
    common = promote(lhs.type, rhs.type)
    return site.apply(
        site.operation, (site.cast(lhs, common), site.cast(rhs, common)), (shape, common)
    )


@builtin("reverse", kernels.reverse)
def reverse(site: Site, arg: Matrix) -> Matrix:
    """The rows, last first."""
    return site.apply(kernels.reverse, (arg,), (arg.shape, arg.type))


@builtin("order", kernels.sort_order)
def order(site: Site, arg: Matrix | Frame, *keys: Scalar) -> Matrix | Frame:
    """Sorts rows: `order(X, column..., ascending..., returnIndexes)`, one direction to a column.

    With `returnIndexes` true, the result is the rows' positions instead of the rows. The sort is
    stable, and NaN comes last. A frame's columns may be given by label, and labels alone sort
    ascending: `order(F, "city", "age")`.
    """
    if keys and all(isinstance(key, str) for key in keys):
        keys = *keys, *[True] * len(keys), False
    count = len(keys) // 2
    if not count or len(keys) % 2 == 0:
        raise DaphneError(
            "arguments",
            f"`order` takes an even number of arguments, at least 4, not {len(keys) + 1}",
            hint="order(X, 0, true, false) sorts by column 0, ascending, and returns the rows",
        )
    columns = [
        arg.position(key)
        if isinstance(key, str) and isinstance(arg, Frame)
        else to_integer(key, "a column of order")
        for key in keys[:count]
    ]
    for column in columns:
        if not 0 <= column < arg.cols:
            message = f"cannot order by column {column}: there are {counted(arg.cols, 'column')}"
            raise DaphneError("index", message)
    shape = arg.shape
    *ascending, gives_positions = (to_truth(key, "a flag of order") for key in keys[count:])
    if isinstance(arg, Frame):
        site, sort_keys = site.on_host(), [arg.columns[j] for j in columns]
    else:
        if type(arg.storage) is Placed and not arg.storage.backend.takes_all:
            arg = arg.on_host()  # workers neither sort nor shuffle
        sort_keys = [
            indexing.region(site, arg, slice(0, arg.rows), slice(j, j + 1)) for j in columns
        ]
    positions = site.apply(kernels.sort_order, (ascending, *sort_keys), ((arg.rows, 1), SI64))
    if gives_positions:
        return site.cast(positions, SIZE)
    rows = positions.storage.to_vector()
    if isinstance(arg, Frame):
        return Frame(arg.labels, [indexing.region(site, e, rows, slice(0, 1)) for e in arg.columns])
    return site.with_dims(indexing.region(site, arg, rows, slice(0, arg.cols)), shape)


@builtin("diagVector", kernels.diagonal)
def diag_vector(site: Site, arg: Matrix) -> Matrix:
    """The diagonal of a square matrix, as a column."""
    require_square("diagVector", arg)
    return site.apply(kernels.diagonal, (arg,), ((arg.rows, 1), arg.type))


@builtin("lowerTri", kernels.triangle)
def lower_tri(site: Site, arg: Numbers, diag: bool, values: bool) -> Matrix:
    """A square matrix with zeros above its diagonal, and on it unless `diag` is true.

    Unless `values` is true, the remaining non-zero cells become 1.
    """
    require_square("lowerTri", arg)
    return site.apply(kernels.triangle, (arg, False, diag, values), (arg.shape, arg.type))


@builtin("upperTri", kernels.triangle)
def upper_tri(site: Site, arg: Numbers, diag: bool, values: bool) -> Matrix:
    """As `lowerTri`, with the zeros below the diagonal."""
    require_square("upperTri", arg)
    return site.apply(kernels.triangle, (arg, True, diag, values), (arg.shape, arg.type))
