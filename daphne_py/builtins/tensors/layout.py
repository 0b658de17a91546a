"""Axes, and the three steps that the rest is composed of: reshaping, permuting and expanding."""

import itertools
import math
from collections.abc import Sequence

from daphne_kernels.reference import reorganize, tensors
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, checked_shape, dims_text
from daphne_py.values.matrix import Matrix, Shape, require_room


def axis_of(axis: int, dims: Dims) -> int:
    """A negative one counts from the end."""
    if not -len(dims) <= axis < len(dims):
        message = f"axis {axis} is out of range: {dims_text(dims)} has {counted(len(dims), 'dim')}"
        raise DaphneError("index", message, hint="axes count from 0, and from -1 backwards")
    return axis % len(dims)


def axes_of(axes: Sequence[int], dims: Dims) -> list[int]:
    found = [axis_of(axis, dims) for axis in axes]
    if repeated := [axis for axis in found if found.count(axis) > 1]:
        raise DaphneError("bad-argument", f"axis {repeated[0]} is given twice")
    return found


def with_size(dims: Dims, axis: int, size: int) -> Dims:
    return *dims[:axis], size, *dims[axis + 1 :]


def folded(dims: Dims, axis: int) -> tuple[int, int]:
    """The matrix whose rows are the dims before the axis, and whose columns are the rest."""
    return math.prod(dims[:axis]), math.prod(dims[axis:])


def reshaped(site: Site, matrix: Matrix, dims: Sequence[int]) -> Matrix:
    """For dims with as many cells."""
    if (shape := checked_shape(dims)) == matrix.shape:
        return site.with_dims(matrix, shape)
    if not matrix.size:
        require_room(shape, matrix.type)
    return site.apply(reorganize.reshape, (matrix, (shape[0], shape[1])), (shape, matrix.type))


def in_shape(site: Site, matrix: Matrix, shape: Shape) -> Matrix:
    """For a kernel, to which dims mean nothing."""
    return matrix if matrix.shape == shape else reshaped(site, matrix, shape)


def permuted(site: Site, matrix: Matrix, order: Sequence[int]) -> Matrix:
    """`order` has each axis once."""
    dims = matrix.dims
    wanted = [dims[axis] for axis in order]
    moved = [axis for axis in order if dims[axis] != 1]
    if moved == sorted(moved) or not matrix.size:
        return reshaped(site, matrix, wanted)
    if list(order) == [*range(1, len(dims)), 0]:
        matrix = site.apply(reorganize.transpose, (matrix,), (matrix.shape[::-1], matrix.type))
        return reshaped(site, matrix, wanted)
    if moved[0] == 0:
        del moved[0]
    else:
        matrix = in_shape(site, matrix, (1, matrix.size))
    axes = sorted(moved)
    layout = tuple(dims[axis] for axis in axes), tuple(map(axes.index, moved))
    matrix = site.apply(tensors.permute, (matrix, *layout), (matrix.shape, matrix.type))
    return reshaped(site, matrix, wanted)


def expanded(site: Site, matrix: Matrix, wanted: Dims) -> Matrix:
    """For dims that the matrix's own broadcast to, as in NumPy."""
    shape = checked_shape(wanted)
    dims = (1,) * (len(wanted) - len(matrix.dims)) + matrix.dims
    if dims == wanted or not matrix.size:
        return reshaped(site, matrix, wanted)
    pairs = list(zip(dims, wanted, strict=True))
    if dims[0] == wanted[0]:
        matrix, pairs = in_shape(site, matrix, folded(dims, 1)), pairs[1:]
    else:
        matrix = in_shape(site, matrix, (1, matrix.size))
        shape = 1, math.prod(wanted)
    # Neighbours that both stay, or both grow, act as one dim.
    runs = [list(run) for _, run in itertools.groupby(pairs, lambda pair: pair[0] == pair[1])]
    layout = [tuple(math.prod(pair[side] for pair in run) for run in runs) for side in (0, 1)]
    matrix = site.apply(tensors.expand, (matrix, *layout), (shape, matrix.type))
    return reshaped(site, matrix, wanted)


def grouped(site: Site, matrix: Matrix, axes: Sequence[int]) -> tuple[Matrix, int]:
    """A matrix in which each row or column has the cells along those axes, and NumPy's axis for it.

    The first dim stays first, so that rows stay on their workers.
    """
    dims, along = matrix.dims, sorted(axes)
    others = [axis for axis in range(len(dims)) if axis not in along]
    count, groups = (math.prod(dims[axis] for axis in each) for each in (along, others))
    first = next((axis for axis, size in enumerate(dims) if size != 1), None)
    order, shape, shrinks = others + along, (groups, count), 1
    if first in along:
        order, shape, shrinks = along + others, (count, groups), 0
    if order != sorted(order):
        matrix = permuted(site, matrix, order)
    return in_shape(site, matrix, shape), shrinks
