"""Lays a tensor out for the kernels that work along one of its dims."""

import math

from daphne_kernels.reference import reorganize
from daphne_kernels.reference.features.lines import Lines
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix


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
