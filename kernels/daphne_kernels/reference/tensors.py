"""Operations that see each row as a tensor. `dims` are those of one row."""

import math
from collections.abc import Sequence

import numpy as np

from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.registry import Array, Traits, operation_with


@operation_with(Traits(rowwise=1))
def permute(cells: Array, dims: Sequence[int], order: Sequence[int]) -> Array:
    tensors = cells.reshape((len(cells), *dims))
    return tensors.transpose((0, *(axis + 1 for axis in order))).reshape(cells.shape)


@operation_with(Traits(rowwise=1))
def expand(cells: Array, dims: Sequence[int], wanted: Sequence[int]) -> Array:
    """Repeats the cells along each dim of size 1, up to its wanted size."""
    repeated = np.broadcast_to(cells.reshape((len(cells), *dims)), (len(cells), *wanted))
    return repeated.copy().reshape((len(cells), math.prod(wanted)))


@operation_with(Traits(rowwise=1))
def pick(cells: Array, size: int, positions: tuple[int, ...], inner: int) -> Array:
    """Each row is `size` x `inner` cells. Replay records this, since it can see the positions."""
    return cells.reshape(len(cells), size, inner).take(positions, 1).reshape(len(cells), -1)


@rule_of(permute)
def _(result: Term, cells: Term, dims: Sequence[int], order: Sequence[int]) -> Pullbacks:
    back = tuple(order.index(axis) for axis in range(len(order)))
    return lambda d: apply(permute, d, tuple(dims[axis] for axis in order), back)


@rule_of(expand)
def _(result: Term, cells: Term, dims: Sequence[int], wanted: Sequence[int]) -> Pullbacks:
    shape = cells.shape
    repeats = math.prod(size for size, own in zip(wanted, dims, strict=True) if size != own)
    repeated_last = tuple(sorted(range(len(dims)), key=lambda axis: dims[axis] != wanted[axis]))

    def pullback(d: Term) -> Term:
        if repeated_last != tuple(range(len(dims))):
            d = apply(permute, d, wanted, repeated_last)
        return d.reshaped((shape[0] * shape[1], repeats)).sum(1).reshaped(shape)

    return pullback
