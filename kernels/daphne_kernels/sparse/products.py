"""Matrix products. SciPy skips the zeros, though each makes a NaN of an infinite factor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daphne_kernels.reference import linear_algebra
from daphne_kernels.reference.features import linear as layers
from daphne_kernels.registry import Array, Cannot, Operation
from daphne_kernels.sparse.array import Sparse, require_entries
from daphne_kernels.system import memory
from daphne_kernels.system.interruptible import LONG_STEPS, interruptible

_STEPS_PER_TERM = 100  # of BLAS's multiply-adds, in the time of one of SciPy's


def matmul(left: Any, right: Any) -> Sparse | Array | Cannot:
    if left.dtype == np.float32:
        # SciPy adds first to last, and so long a sum would drift in f32.
        left, right = left.astype(np.dtype(np.float64)), right.astype(np.dtype(np.float64))
    if not isinstance(right, Sparse):
        return _by_dense(left, right)
    if not isinstance(left, Sparse):
        return _by_dense(right.T, left.T).T
    if not (np.isfinite(left.values).all() and np.isfinite(right.values).all()):
        return Cannot("a sparse product fills up if a factor holds nan or inf")
    first, second = left.csr, right.csr
    shape = left.shape[0], right.shape[1]
    terms = int(np.diff(second.indptr)[first.indices].sum())
    cells = shape[0] * shape[1]
    is_dense_quicker = _STEPS_PER_TERM * terms > max(cells * left.shape[1], LONG_STEPS)
    if is_dense_quicker and cells >= max(left.size, right.size):
        # Dense operands then take no more room than the result does.
        return Cannot("a sparse product fills up if its factors have too few zeros")
    require_entries(shape, min(terms, cells))
    # SciPy keeps a running sum for every column.
    memory.require(16 * shape[1], f"a sparse product of {shape[1]} columns")
    return _by_sparse(first, second, terms)


@interruptible(lambda first, second, terms: _STEPS_PER_TERM * terms)
def _by_sparse(first: Any, second: Any, terms: int) -> Sparse:
    product = first @ second
    product.sort_indices()
    return Sparse(product)


@interruptible(lambda left, right: _STEPS_PER_TERM * len(left.values) * right.shape[1])
def _by_dense(left: Sparse, right: Array) -> Array:
    rows, cols = left.shape[0], right.shape[1]
    what = f"a product of {rows * cols} cells"
    memory.require((rows * cols + right.size * (not right.flags.c_contiguous)) * 8, what)
    result: Array = left.stored @ right
    if right.dtype.kind == "f" and not np.isfinite(right).all():
        memory.require((rows * cols + right.size) * 9, what)
        special = ~np.isfinite(right)
        met = left.with_values(np.ones(len(left.values))).stored @ special.astype(np.float64)
        result[met < special.sum(0)] = np.nan
    return result


def affine(inputs: Any, weights: Any, bias: Array | None) -> Array | Cannot:
    product = matmul(inputs, weights)
    if isinstance(product, Cannot):
        return product
    if isinstance(product, Sparse):
        memory.require(product.size * 8, f"a product of {product.size} cells")
        product = product.dense()
    if bias is not None:
        product += bias
    return product


def linear(inputs: Any, weights: Any, bias: Array | None, tokens: int) -> Array | Cannot:
    if tokens != 1:
        return Cannot("a sparse product takes one token to a row")
    return affine(inputs, weights.T, bias)


def is_symmetric(cells: Sparse) -> bool:
    rows, cols = (cells.csr != cells.T.csr).nonzero()
    return bool((rows == cols).all())  # the diagonal may hold NaN


RUNS: dict[Operation, Callable[..., Any]] = {
    linear_algebra.matmul: matmul,
    layers.affine: affine,
    layers.linear: linear,
    linear_algebra.is_symmetric: is_symmetric,
}
