"""Matrix products on our own threads, each of which gives a block to single-threaded BLAS.

OpenBLAS's threads spin for about 0.1 s after a product, on the cores that our next kernel needs.
"""

from itertools import pairwise, product

import numpy as np

from daphne_kernels.reference import linear_algebra
from daphne_kernels.reference.linear_algebra import Factor, _are_transposes, would_drift
from daphne_kernels.registry import FLOATS, Answer, Array, Cannot, Run, Slower
from daphne_kernels.system import blas, buffers, memory, threads

# Work is counted in multiply-adds of f32, of which a core does about 50,000 per microsecond.
_WORK_PER_THREAD = 4 << 20  # less than this is done sooner than a thread wakes
_LONG_WORK = 1 << 34  # for each thread: after this, the spinning is short in comparison
_WORK_PER_CELL = 12  # reading an operand or writing the result
_INNER_CUT_COST = 4  # each further part of a sum is written, read again and added
_BLOCK_MULTIPLE = 16
_HOLDS_THE_GIL = 500  # NumPy's `matmul` does, up to a result of this many cells
_FEWEST_PRODUCTS = 1 << 16  # BLAS's threads sleep through a smaller matrix product


def matmul(left: Array, right: Array) -> Answer:
    return _answer(_product, left, right)


def affine(inputs: Array, weights: Array, bias: Array) -> Answer:
    return _answer(_product_plus_bias, inputs, weights)


def batched_matmul(left: Array, right: Array, first: Factor, second: Factor) -> Answer:
    if left.dtype not in FLOATS or right.dtype != left.dtype:
        return Cannot("it takes two f32 or two f64 matrices")
    if left.size * max(second.rows, second.cols) < _FEWEST_PRODUCTS:
        return Slower("there are too few multiplications", _products)
    if not blas.has_own_pool():
        return Slower("this BLAS has no threads of its own to rest", _products)
    return _products


def _products(left: Array, right: Array, first: Factor, second: Factor) -> Array:
    lefts, rights = first.stack(left), second.stack(right)
    shape = len(left), lefts.shape[1] * rights.shape[2]
    result = buffers.empty(shape, left.dtype)
    if not result.size:
        return result
    results = result.reshape(len(left), lefts.shape[1], rights.shape[2])
    work = _work(lefts[0], rights[0])
    team = max(_team(work * len(left)), 1)
    if would_drift(lefts[0], rights[0]) or (len(left) < 4 * team and _team(work) == team > 1):
        for at in range(len(left)):  # too few to share out, and each keeps the threads busy
            results[at] = _product(lefts[at], rights[at])
        return result
    blocks = _blocks(len(left), team)
    blas.limits.add(1)
    try:
        threads.for_each(
            lambda some: np.matmul(lefts[some], rights[some], out=results[some]),
            blocks,
            len(blocks),
        )
    finally:
        blas.limits.remove(1)
    return result


def _answer(run: Run, left: Array, right: Array) -> Answer:
    if left.dtype not in FLOATS or right.dtype != left.dtype:
        return Cannot("it takes two f32 or two f64 matrices")
    if left.size * right.shape[1] < _FEWEST_PRODUCTS:
        return Slower("there are too few multiplications", run)
    if not blas.has_own_pool():
        return Slower("this BLAS has no threads of its own to rest", run)
    work = _work(left, right)
    if work < 2 * _WORK_PER_THREAD:
        return run
    if work > _LONG_WORK * threads.count():
        return Slower("BLAS's own threads are better for so long a product", run)
    if (_team(work) - 1) * len(left) > 2 * len(right) and _are_transposes(left, right):
        return Slower("a symmetric product is cut only along its sums, and these are short", run)
    return run


def _product(left: Array, right: Array) -> Array:
    work = _work(left, right)
    blas.limits.add(1)
    try:
        if work >= 2 * _WORK_PER_THREAD and left.size and right.size:
            return _in_blocks(left, right, _team(work))
        is_plain = right.flags.forc and not would_drift(left, right)
        result: Array = left @ right if is_plain else linear_algebra.matmul.reference(left, right)
        return result
    finally:
        blas.limits.remove(1)


def _product_plus_bias(inputs: Array, weights: Array, bias: Array) -> Array:
    result = _product(inputs, weights)
    result += bias
    return result


def _in_blocks(left: Array, right: Array, team: int) -> Array:
    if _are_transposes(left, right):
        # Each part is then exactly symmetric, being BLAS's syrk of a matrix without gaps.
        right = right if right.flags.forc else right.copy()
        left, cuts = right.T, [1, 1, team]
    else:
        cuts = _cuts([len(left), right.shape[1], len(right) / _INNER_CUT_COST], team)
    shape = len(left), right.shape[1]
    row_blocks, column_blocks, inner_blocks = map(_blocks, (*shape, len(right)), cuts)
    parts = [buffers.empty(shape, left.dtype)]
    memory.require((len(inner_blocks) - 1) * parts[0].nbytes, "a product's partial sums")
    parts += [buffers.empty(shape, left.dtype) for _ in inner_blocks[1:]]
    blocks = [
        (left[rows, inner], right[inner, columns], part[rows, columns])
        for rows, columns in product(row_blocks, column_blocks)
        for inner, part in zip(inner_blocks, parts, strict=True)
    ]
    threads.for_each(lambda block: _multiply(*block), blocks, len(blocks))
    result = parts[0]
    for part in parts[1:]:
        result += part
    return result


def _multiply(left: Array, right: Array, result: Array) -> None:
    if would_drift(left, right):
        result[...] = linear_algebra.in_short_sums(left, right)
    # `dot` always lets other threads run, but it copies an operand with gaps.
    elif result.size <= _HOLDS_THE_GIL and left.flags.forc and right.flags.forc:
        result[...] = np.dot(left, right)
    else:
        np.matmul(left, right, out=result)


def _work(left: Array, right: Array) -> int:
    cells = left.size + right.size + len(left) * right.shape[1]
    return int((left.size * right.shape[1] + _WORK_PER_CELL * cells) * left.itemsize // 4)


def _team(work: int) -> int:
    return min(threads.count(), work // _WORK_PER_THREAD)


def _cuts(lengths: list[float], team: int) -> list[int]:
    """Into how many blocks to cut each dimension. Cutting the longest repeats the least reading."""
    cuts, factor = [1] * len(lengths), 2
    while team > 1:
        if team % factor:
            factor += 1
        else:
            cuts[max(range(len(cuts)), key=lambda axis: lengths[axis] / cuts[axis])] *= factor
            team //= factor
    return cuts


def _blocks(length: int, count: int) -> list[slice]:
    multiple = _BLOCK_MULTIPLE if length >= 8 * _BLOCK_MULTIPLE * count else 1
    starts = {length * number // count // multiple * multiple for number in range(count)}
    return [slice(start, stop) for start, stop in pairwise([*sorted(starts), length])]
