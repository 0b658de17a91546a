"""Dims: the sizes of a tensor that a matrix holds, the first as rows and the rest as columns."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from daphne_py.values.storage.base import Shape

Dims: TypeAlias = tuple[int, ...]


class Shaped(tuple[int, int]):
    """A shape that also knows other than two dims. It equals the plain shape.

    So whatever promises a result of its operand's shape passes the dims on.
    """

    dims: Dims


def shape_of(dims: Sequence[int]) -> Shape:
    """A vector is a column, and a tensor without dims is 1x1."""
    if len(dims) == 2:
        return dims[0], dims[1]
    shape = Shaped((dims[0] if dims else 1, math.prod(dims[1:])))
    shape.dims = tuple(dims)
    return shape


def dims_of(shape: Shape) -> Dims:
    return shape.dims if type(shape) is Shaped else shape
