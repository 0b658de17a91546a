"""Calls that move cells. Those that undo each other cancel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_py.onnx.graph import sizes
from daphne_py.onnx.graph.sizes import Dim, never_negative, product
from daphne_py.onnx.graph.tensor import Tensor, are_fixed, call, folded, unless

_BEYOND_ANY_END = 2**31 - 1  # exporters write the largest integer of either width


def replaced(dims: Sequence[Dim], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*dims[:axis], *new, *dims[axis + 1 :])


def reshape(x: Tensor, dims: Sequence[Any]) -> Tensor:
    """One size may be -1."""
    dims = list(dims)
    if dims.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in dims):
        raise ValueError("it has negative sizes")
    if -1 in dims:
        rest = sizes.exact_quotient(product(x.dims), -product(dims))
        dims[dims.index(-1)] = -1 if rest is None else rest
    if are_fixed([*dims, *x.dims]) and (-1 in dims or product(dims) != product(x.dims)):
        raise ValueError(f"the dims {list(x.dims)} cannot become {dims}")
    if tuple(dims) == x.dims:
        return x
    if x.op == "reshape":
        return reshape(x.args[0], dims)
    result = [size if never_negative(size) else None for size in dims]
    known = folded(lambda cells: cells.reshape(dims), [x], dims, x.dtype)
    return known or call("reshape", x.dtype, result, x, *dims)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """With leading dims of size 1."""
    return reshape(x, (1,) * (rank - x.rank) + x.dims)


def squeeze(x: Tensor, axes: Sequence[Any]) -> Tensor:
    if not are_fixed(axes):
        return call("squeeze", x.dtype, [None] * (x.rank - len(axes)), x, list(axes))
    gone = {x.axis(axis) for axis in axes}
    return reshape(x, [size for axis, size in enumerate(x.dims) if axis not in gone])


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    if list(order) == sorted(order):
        return x
    if x.op == "permute":
        return permute(x.args[0], [x.args[1 + axis] for axis in order])
    dims = [x.dims[axis] for axis in order]
    known = folded(lambda cells: cells.transpose(order), [x], dims, x.dtype)
    return known or call("permute", x.dtype, dims, x, *order)


def transposed(x: Tensor) -> Tensor:
    """With the last two dims swapped."""
    return permute(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def fill(value: Any, dims: Sequence[Dim]) -> Tensor:
    known = folded(lambda: np.broadcast_to(value, dims), [], dims, value.dtype)  # type: ignore[arg-type]
    result = [size if never_negative(size) else None for size in dims]
    return known or call("fill", value.dtype, result, value, *dims)


def repeated_cell(x: Tensor) -> Any:
    """The value that every cell is known to have, or None."""
    if x.op == "constant" and x.value.size and (x.value == x.value.flat[0]).all():
        return x.value.flat[0]
    return x.args[0] if x.op == "fill" else None


def expand(x: Tensor, wanted: Sequence[Dim]) -> Tensor:
    """Both sides broadcast."""
    x = with_rank(x, max(x.rank, len(wanted)))
    pairs = list(zip(x.dims, [1] * (x.rank - len(wanted)) + list(wanted), strict=True))
    dims: list[Any] = []
    for own, size in pairs:
        found = sizes.broadcast(own, size)
        # Of two sizes that broadcast, the larger counts, unless one is 0.
        either = sizes.larger(own, size) * sizes.smaller(own * size, 1)
        dims.append(either if found is None else found)
    if tuple(dims) == x.dims:
        return x
    if (cell := repeated_cell(x)) is not None:
        return fill(cell, dims)
    known = folded(lambda cells: np.broadcast_to(cells, dims), [x], dims, x.dtype)
    return known or call("expand", x.dtype, dims, x, *dims)


def cat(axis: int, parts: Sequence[Tensor]) -> Tensor:
    axis = parts[0].axis(axis)
    first, *others = parts = [each for each in parts if each.dims[axis] != 0] or parts[:1]
    if not others:
        return first
    dims = [
        sum(each) if at == axis else next((size for size in each if type(size) is int), each[0])
        for at, each in enumerate(zip(*(part.dims for part in parts), strict=True))
    ]
    known = folded(lambda *cells: np.concatenate(cells, axis), parts, dims, first.dtype)
    return known or call("cat", first.dtype, dims, axis, *parts)


def cut(x: Tensor, axis: Dim, start: Dim, stop: Dim | None, step: Dim = 1) -> Tensor:
    """Python's `start:stop:step` along an axis."""
    if (
        isinstance(stop, int)
        and isinstance(step, int)
        and stop * step / abs(step) >= _BEYOND_ANY_END
    ):
        stop = None
    dims: Sequence[Any] = [None] * x.rank
    if isinstance(axis, int):
        size = x.dims[axis := x.axis(axis)]
        dims = replaced(x.dims, axis, _kept(size, start, stop, step))
        if step == 1 and dims[axis] == size:
            return x
        where = (*[slice(None)] * axis, slice(start, stop, step))
        is_fixed = are_fixed([start, stop or 0, step])
        if is_fixed and (known := folded(lambda cells: cells[where], [x], dims, x.dtype)):
            return known
    return call("slice", x.dtype, dims, x, axis, start, stop, step=unless(step, 1))


def _kept(size: Dim, start: Any, stop: Any, step: Any) -> Dim | None:
    if isinstance(size, int) and are_fixed([start, stop or 0, step]):
        return len(range(size)[slice(start, stop, step)])
    if step != 1:
        return None
    stop = size if stop is None else stop
    if all(map(never_negative, (start, stop - start, size - stop))):
        return stop - start  # type: ignore[no-any-return]
    return sizes.smaller(stop, size) if start == 0 and never_negative(stop) else None


def take(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    dims = replaced(x.dims, axis := x.axis(axis), *positions.dims)
    if positions.op == "constant":
        if known := folded(lambda cells: cells.take(positions.value, axis), [x], dims, x.dtype):
            return known
        if not positions.rank:
            return call("take", x.dtype, dims, x, axis, int(positions.value))
    if not positions.rank or (
        positions.rank == 2 and sizes.are_equal(positions.dims[1], 1) is not False
    ):
        # `take` would count a column as one dim.
        return reshape(take(x, axis, reshape(positions, [product(positions.dims)])), dims)
    return call("take", x.dtype, dims, x, axis, positions)
