"""Dims

These see a matrix as a tensor: see [Dims](dims.md). Axes count from 0, and negative ones from the
end. Where several integers are asked for, a column of them serves too.
"""

import itertools
import math

from daphne_kernels.reference import reorganize, tensors
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Integers
from daphne_py.builtins.literals import matrix_of
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import axes_of, axis_of, expanded, permuted, reshaped
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, checked_shape, dims_text
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import SI64


def joined(parts: tuple[Integers | None, ...]) -> Dims:
    return tuple(itertools.chain.from_iterable(part or () for part in parts))


@builtin("dims")
def all_dims(site: Site, arg: Matrix) -> Matrix:
    """All sizes, as a column."""
    return matrix_of(site, [int(size) for size in arg.dims], (len(arg.dims), 1), SI64)


@builtin("dim")
def dim(site: Site, arg: Matrix, axis: int) -> int:
    """The size along one axis."""
    return int(arg.dims[axis_of(axis, arg.dims)])


@builtin("reshape", reorganize.reshape)
def reshape(
    site: Site, arg: Matrix, num_rows: Integers, num_cols: Integers | None = None, *more: Integers
) -> Matrix:
    """The same cells, row by row, with other dims. One size may be -1, for what is left."""
    dims = joined((num_rows, num_cols, *more))
    if min(dims, default=0) < -1 or dims.count(-1) > 1:
        message = f"a size must not be negative, except for one -1, but these are {dims_text(dims)}"
        raise DaphneError("bad-argument", message)
    cells = math.prod(size for size in dims if size != -1)
    if -1 in dims and cells and not arg.size % cells:
        dims = tuple(arg.size // cells if size == -1 else size for size in dims)
    elif -1 in dims or cells != arg.size:
        wanted = f"{'a multiple of ' if -1 in dims else ''}{counted(cells, 'cell')}"
        raise DaphneError(
            "shape-mismatch",
            f"cannot reshape a {arg} matrix ({counted(arg.size, 'cell')}) "
            f"to {dims_text(dims)} ({wanted})",
        )
    return reshaped(site, arg, dims)


@builtin("permute", tensors.permute)
def permute(site: Site, arg: Matrix, *axes: Integers) -> Matrix:
    """The axes in another order: axis i of the result is the i-th one given."""
    if len(order := joined(axes)) != len(arg.dims):
        message = f"permute needs all {len(arg.dims)} axes of a {arg} matrix, not {len(order)}"
        raise DaphneError("shape-mismatch", message)
    return permuted(site, arg, axes_of(order, arg.dims))


@builtin("expand", tensors.expand)
def expand(site: Site, arg: Matrix, *sizes: Integers) -> Matrix:
    """Each dim of size 1 repeated to the given size. -1 keeps a size, and new dims come first."""
    wanted = joined(sizes)
    new = len(wanted) - len(arg.dims)
    pairs = list(zip((1,) * new + arg.dims, wanted, strict=False))
    dims = tuple(own if size == -1 and at >= new else size for at, (own, size) in enumerate(pairs))
    fits = all(size >= 0 and own in (1, size) for (own, _), size in zip(pairs, dims, strict=True))
    if new < 0 or not fits:
        message = f"cannot expand a {arg} matrix to {dims_text(wanted)}"
        raise DaphneError("shape-mismatch", message, hint="only a dim of size 1 can grow")
    return expanded(site, arg, dims)


@builtin("tile", tensors.expand)
def tile(site: Site, arg: Matrix, *repeats: Integers) -> Matrix:
    """The whole of `arg`, repeated that often along each of the last axes."""
    counts = joined(repeats)
    if min(counts, default=0) < 0:
        raise DaphneError("bad-argument", f"tile cannot repeat {min(counts)} times")
    rank = max(len(counts), len(arg.dims))
    counts, dims = ((1,) * (rank - len(each)) + each for each in (counts, arg.dims))
    checked_shape(wanted := tuple(count * size for count, size in zip(counts, dims, strict=True)))
    for axis, count in enumerate(counts):
        if count != 1:
            rows = wanted[0] if axis else 1
            before, after = math.prod(wanted[1:axis]), math.prod(dims[axis:])
            arg = reshaped(site, arg, (rows, before, 1, after))
            arg = expanded(site, arg, (rows, before, count, after))
    return reshaped(site, arg, wanted)


@builtin("squeeze")
def squeeze(site: Site, arg: Matrix, axes: Integers | None = None) -> Matrix:
    """Without these dims, which have size 1. By default, without every dim of size 1."""
    dims = arg.dims
    gone = (
        [at for at, size in enumerate(dims) if size == 1] if axes is None else axes_of(axes, dims)
    )
    for axis in gone:
        if dims[axis] != 1:
            message = f"cannot squeeze axis {axis} of a {arg} matrix: it has size {dims[axis]}"
            raise DaphneError("shape-mismatch", message)
    return reshaped(site, arg, [size for at, size in enumerate(dims) if at not in gone])


@builtin("unsqueeze")
def unsqueeze(site: Site, arg: Matrix, axes: Integers) -> Matrix:
    """With new dims of size 1, at these axes of the result."""
    rank, sizes = len(arg.dims) + len(axes), iter(arg.dims)
    for axis in axes:
        if not -rank <= axis < rank:
            message = f"axis {axis} is out of range: the result has {counted(rank, 'dim')}"
            raise DaphneError("index", message)
    new = axes_of(axes, (1,) * rank)
    return reshaped(site, arg, [1 if at in new else next(sizes) for at in range(rank)])


@builtin("flatten")
def flatten(site: Site, arg: Matrix, start: int = 0, end: int = -1) -> Matrix:
    """The dims from `start` to `end`, both included, as one. `flatten(X, 1)` is a plain matrix."""
    dims = arg.dims or (1,)
    first, last = axis_of(start, dims), axis_of(end, dims)
    if last < first:
        raise DaphneError("index", f"flatten cannot end at axis {last}, before axis {first}")
    return reshaped(
        site, arg, (*dims[:first], math.prod(dims[first : last + 1]), *dims[last + 1 :])
    )
