"""Scaled dot-product attention. A row holds one sample's tokens, each with its heads in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import Composed, Term, apply
from daphne_kernels.reference.features.lines import Lines, peaks, sums
from daphne_kernels.reference.features.probabilities import softmax_backward
from daphne_kernels.reference.linear_algebra import Factor, batched_matmul
from daphne_kernels.reference.tensors import expand, permute
from daphne_kernels.registry import Array, Traits, operation_with
from daphne_kernels.system import memory

_SWAP = 1, 0, 2  # the order that puts heads before tokens, and back


@dataclass(frozen=True, slots=True)
class Heads:
    count: int
    queries: int  # tokens
    keys: int
    features: int  # of one head's queries and keys
    outputs: int  # of one head's values
    scale: float
    is_causal: bool
    mask_dims: tuple[int, ...]  # of a row of the mask, which broadcast to `score_dims`

    @property
    def score_dims(self) -> tuple[int, int, int]:
        return self.count, self.queries, self.keys

    @property
    def first_sees(self) -> int:
        """How many keys the first query sees. Each later one sees another, if there is one."""
        return self.keys - self.queries + 1 if self.is_causal else self.keys

    @property
    def lines(self) -> Lines:
        return Lines(self.count * self.queries, self.keys)

    @property
    def factors(self) -> tuple[Factor, Factor, Factor, Factor]:
        """One head's queries, keys, weights and values."""
        return (
            Factor(self.queries, self.features),
            Factor(self.keys, self.features, is_transposed=True),
            Factor(self.queries, self.keys),
            Factor(self.keys, self.outputs),
        )


@operation_with(Traits(rowwise=1, has_domain=True))
def additive_mask(mask: Array) -> Array:
    """The mask itself, unless a sample's looks like the result of a comparison."""
    ones, zeros = mask == 1, mask == 0
    if ((ones | zeros).all(1) & ones.any(1) & zeros.any(1)).any():
        raise KernelError(
            "domain",
            "`mask` holds floats, which are added to the scores, but they are all 0 or 1; "
            "to keep only the keys where it is 1, give as.si64(mask)",
        )
    return mask


def _weigh(scores: Array, heads: Heads, xp: Any) -> Array:
    """Overwrites the scores with their softmax. A query that sees no key gets zeros."""
    number, view = scores.dtype.type, heads.lines.view(scores)
    if heads.is_causal and heads.queries > 1:
        last_seen = xp.arange(heads.keys - heads.queries, heads.keys)[:, None]
        by_head = view.reshape(-1, heads.queries, heads.keys)
        by_head += np.where(xp.arange(heads.keys) <= last_seen, number(0), number(-np.inf))
    largest = peaks(view)
    view -= np.where(largest == -np.inf, number(0), largest)
    np.exp(view, out=view)
    view /= np.maximum(sums(view), 1).astype(scores.dtype)  # the largest key alone adds 1
    return view.reshape(scores.shape)


@operation_with(Traits(rowwise=1))
def attention_weights(scores: Array, heads: Heads, xp: Any = np) -> Array:
    return _weigh(scores.copy(), heads, xp) if scores.size else scores


@operation_with(Traits(rowwise=3))
def attention(
    queries: Array,
    keys: Array,
    values: Array,
    mask: Array | None,
    heads: Heads,
    xp: Any = np,
    product: Callable[..., Array] = batched_matmul,
) -> Array:
    """The mask is additive, and has one row or a row for each sample."""
    batch, count = len(queries), heads.count
    shape = batch, heads.queries * count * heads.outputs
    if not (batch and shape[1] and heads.keys):
        empty: Array = xp.zeros(shape, dtype=queries.dtype)
        return empty
    if xp is np:
        size = batch * count * heads.queries * heads.keys * queries.itemsize
        memory.require(size, f"attention from {heads.queries} to {heads.keys} tokens")

    def by_head(cells: Array, factor: Factor) -> Array:
        split = permute.reference(cells, (factor.rows, count, factor.cols), _SWAP)
        result: Array = split.reshape(batch * count, factor.rows * factor.cols)
        return result

    q, k, w, v = heads.factors
    scaled = queries * queries.dtype.type(heads.scale)
    scores = product(by_head(scaled, q), by_head(keys, k), q, k).reshape(batch, *heads.score_dims)
    if mask is not None:
        scores += mask.reshape(len(mask), *heads.mask_dims)
    weights = _weigh(scores.reshape(batch, -1), heads, xp).reshape(batch * count, -1)
    mixed = product(weights, by_head(values, v), w, v).reshape(shape)
    result: Array = permute.reference(mixed, (count, heads.queries, heads.outputs), _SWAP)
    return result


def _in_operations(
    queries: Term, keys: Term, values: Term, mask: Term | None, heads: Heads
) -> Term:
    """The tape keeps the weights, which the kernel would have to compute again."""
    batch, count = queries.shape[0], heads.count

    def by_head(cells: Term, factor: Factor) -> Term:
        split = apply(permute, cells, (factor.rows, count, factor.cols), _SWAP)
        return split.reshaped((batch * count, factor.rows * factor.cols))

    def product(left: Term, right: Term, first: Factor, second: Factor, cols: int) -> Term:
        shape = batch * count, heads.queries * cols
        found = apply(batched_matmul, left, right, first, second, shape=shape)
        return found.reshaped((batch, count * shape[1]))

    q, k, w, v = heads.factors
    scores = product(by_head(queries * heads.scale, q), by_head(keys, k), q, k, heads.keys)
    if mask is not None:
        shape = mask.shape[0], scores.shape[1]
        scores += apply(expand, mask, heads.mask_dims, heads.score_dims, shape=shape)
    weights = apply(attention_weights, scores, heads).reshaped((batch * count, w.rows * w.cols))
    mixed = product(weights, by_head(values, v), w, v, heads.outputs)
    return apply(permute, mixed, (count, heads.queries, heads.outputs), _SWAP)


attention.gradient = Composed(_in_operations)
attention_weights.gradient = lambda y, x, heads: (
    lambda d: apply(softmax_backward, y, d, heads.lines)
)
