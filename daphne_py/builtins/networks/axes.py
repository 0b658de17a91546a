"""Lays a tensor out for the kernels that work along one of its dims."""

import math

from daphne_kernels.reference import reorganize
from daphne_kernels.reference.features.lines import Lines
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import Dims, shape_of
from daphne_py.values.matrix import Matrix


def shown(dims: Dims) -> str:
    return f"({', '.join(map(str, dims))})"


def axis_of(name: str, tensor: Matrix, over: int) -> int:
    """A negative axis counts from the end. A tensor without dims has one, of size 1."""
    count = len(tensor.dims) or 1
    if not -count <= over < count:
        message = (
            f"`over` of {name} is {over}, but {shown(tensor.dims)} has {counted(count, 'dim')}"
        )
        raise DaphneError("bad-argument", message)
    return over % count


def reshaped(site: Site, tensor: Matrix, dims: Dims) -> Matrix:
    shape = shape_of(dims)
    if shape == tensor.shape:
        return site.with_dims(tensor, shape)
    return site.apply(reorganize.reshape, (tensor, tuple(shape)), (shape, tensor.type))


def in_rows(site: Site, tensor: Matrix, axis: int) -> tuple[Matrix, Lines]:
    """The cells, transposed if need be, so that every line along that axis lies within a row."""
    if axis == 0:
        flipped = (tensor.cols, tensor.rows), tensor.type
        return site.apply(reorganize.transpose, (tensor,), flipped), Lines(1, tensor.rows)
    dims = tensor.dims
    return tensor, Lines(math.prod(dims[1:axis]), dims[axis], math.prod(dims[axis + 1 :]))


def as_it_was(site: Site, result: Matrix, tensor: Matrix, axis: int) -> Matrix:
    """Undoes `in_rows` for a result of the same size."""
    if axis == 0:
        return site.apply(reorganize.transpose, (result,), (tensor.shape, result.type))
    return result
