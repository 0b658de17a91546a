"""Dims: the sizes of a tensor that a matrix holds, the first as rows and the rest as columns."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from daphne_py.diagnostics import DaphneError
from daphne_py.values.storage.base import Shape

Dims: TypeAlias = tuple[int, ...]
MOST_DIMS = 32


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


def checked_shape(dims: Sequence[int]) -> Shape:
    """`shape_of`, for dims that a script, a file or Python asks for."""
    if len(dims) > MOST_DIMS:
        message = f"a matrix can have at most {MOST_DIMS} dims, not {len(dims)}"
        raise DaphneError("too-large", message)
    # Even without cells, every product of sizes must be addressable.
    if math.prod(size or 1 for size in dims) >= 2**63:
        raise DaphneError("too-large", f"the size of a {dims_text(dims)} matrix overflows 64 bits")
    return shape_of(dims)


def with_rows(shape: Shape, rows: int) -> Shape:
    """For another number of the same rows."""
    if type(shape) is Shaped and shape.dims:
        return shape_of((rows, *shape.dims[1:]))
    return rows, shape[1]


def as_vector(dims: Dims) -> Dims:
    """A column counts as one dim, since a literal such as `[0, 2]` is one."""
    return dims[:1] if dims[1:] == (1,) else dims


def dims_text(dims: Sequence[int | str]) -> str:
    """As messages give them: 2x3x4, but (5) for a vector and () without dims."""
    text = "x".join(map(str, dims))
    return text if len(dims) > 1 else f"({text})"
