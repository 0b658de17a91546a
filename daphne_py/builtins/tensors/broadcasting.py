"""NumPy's broadcasting, brought down to the rows and columns that cell-wise kernels repeat."""

import math
from collections.abc import Sequence
from typing import Any

from daphne_kernels.registry import Operation
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.layout import expanded, folded, in_shape, reshaped
from daphne_py.diagnostics import DaphneError
from daphne_py.values.dims import Dims, Shaped, checked_shape, dims_text
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import ValueType


def broadcast_dims(what: str, *all_dims: Dims) -> Dims:
    """As in NumPy, so missing dims are leading ones of size 1. `what` begins the complaint."""
    count, found = max(map(len, all_dims)), []
    for axis, sizes in enumerate(
        zip(*((1,) * (count - len(d)) + d for d in all_dims), strict=True)
    ):
        first, *others = dict.fromkeys(size for size in sizes if size != 1) or [1]
        if others:
            listed = " with ".join(map(dims_text, all_dims))
            message = f"{what} {listed}: axis {axis} has {first} against {others[0]}"
            raise DaphneError("shape-mismatch", message)
        found.append(first)
    return tuple(found)


def tensor_shape(name: str, operands: Sequence[Any]) -> Shape | None:
    """The result's shape if NumPy's rule holds: the matrices have equally many dims, above two."""
    all_dims = [each.dims for each in operands if type(each) is Matrix]
    if len(all_dims[0]) < 3 or any(len(dims) != len(all_dims[0]) for dims in all_dims):
        return None
    return checked_shape(broadcast_dims(f"`{name}` cannot combine dims", *all_dims))


def with_most_dims(shape: Shape, operands: Sequence[Any]) -> Shape:
    """Under DAPHNE's rule, the result has the dims of an operand that is not repeated."""
    shapes = (each.shape for each in operands if type(each) is Matrix)
    known = [each for each in shapes if type(each) is Shaped and each == shape]
    return max(known, key=lambda each: len(each.dims), default=shape)


def apply_broadcast(
    site: Site, operation: Operation, operands: list[Any], shape: Shape, value_type: ValueType
) -> Matrix:
    """A cell-wise operation, whose result has the shape that `tensor_shape` gave."""
    assert type(shape) is Shaped
    dims = shape.dims
    own = {at: operands[at].dims for at in range(len(operands)) if type(operands[at]) is Matrix}
    if all(each == dims for each in own.values()):
        return site.apply(operation, operands, (shape, value_type))

    def needed(mine: Dims, axis: int) -> Dims:
        """With the dims folded at that axis, kernels repeat a side only if all of it has size 1."""
        rows, cols = (mine[s] if set(mine[s]) == {1} else dims[s] for s in _sides(axis))
        return rows + cols

    def copied_cells(axis: int) -> int:
        return sum(math.prod(n) for mine in own.values() if (n := needed(mine, axis)) != mine)

    axis = min(range(1, len(dims)), key=copied_cells)
    for at, mine in own.items():
        operands[at] = expanded(site, operands[at], wanted := needed(mine, axis))
        operands[at] = in_shape(site, operands[at], folded(wanted, axis))
    if folded(dims, axis) == shape:
        return site.apply(operation, operands, (shape, value_type))
    return reshaped(site, site.apply(operation, operands, (folded(dims, axis), value_type)), dims)


def _sides(axis: int) -> tuple[slice, slice]:
    return slice(axis), slice(axis, None)
