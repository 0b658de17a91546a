"""Looks rows of a table up by int64 positions, which are all within it."""

from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import Pullbacks, Term, apply, rule_of
from daphne_kernels.registry import Array, Traits, operation, operation_with


@operation_with(Traits(rowwise=1, has_domain=True))
def from_start(positions: Array, count: int) -> Array:
    """As int64, where a negative one has counted from the end."""
    if positions.size and not -count <= positions.min().item() <= positions.max().item() < count:
        raise KernelError("index", "a position is out of range")
    whole: Array = positions.astype(np.int64)
    if positions.dtype.kind == "f" and (whole != positions).any():
        raise KernelError("index", "a position is not a whole number")
    return whole % max(count, 1)


@operation_with(Traits(rowwise=1, weights=slice(1, 2)))
def embedding(positions: Array, table: Array) -> Array:
    found = table[positions.reshape(positions.size)]
    return found.reshape(len(positions), positions.shape[1] * table.shape[1])


@operation
def embedding_backward(positions: Array, gradient: Array, rows: int, xp: Any = np) -> Array:
    """Sums each row's gradients in pairs, in an order that is the same on every run."""
    features = gradient.shape[1] // positions.shape[1]
    order = np.argsort(positions.reshape(positions.size), kind="stable")
    keys = positions.reshape(positions.size)[order]
    parts = gradient.reshape(positions.size, features)[order]
    while len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
        # Pairs that start at places of one parity do not overlap.
        evens = repeats[repeats % 2 == 0]
        left = evens if 2 * len(evens) >= len(repeats) else repeats[repeats % 2 == 1]
        parts[left] += parts[left + 1]
        keys[left + 1] = -1
        kept = np.flatnonzero(keys >= 0)
        keys, parts = keys[kept], parts[kept]
    result: Array = xp.zeros((rows, features), dtype=gradient.dtype)
    result[keys] = parts
    return result


@rule_of(embedding)
def _(result: Term, positions: Term, table: Term) -> Pullbacks:
    shape = table.shape
    if 0 in result.shape:
        return None, None
    return None, lambda d: apply(embedding_backward, positions, d, shape[0], shape=shape)


@rule_of(embedding_backward)
def _(result: Term, positions: Term, gradient: Term, rows: int) -> Pullbacks:
    shape = gradient.shape
    return None, lambda d: apply(embedding, positions, d, shape=shape)
