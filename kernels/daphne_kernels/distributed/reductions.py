"""Aggregations and products. What crosses the blocks is combined on the workers and comes home."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.rowwise import blockwise, by_rows
from daphne_kernels.distributed.split import Split, flipped, is_by_rows
from daphne_kernels.distributed.tasks import Remote
from daphne_kernels.reference import aggregate, linear_algebra
from daphne_kernels.reference.spread import Spread, pooled_spread, spread
from daphne_kernels.registry import Array


def added(*parts: Array) -> Array:
    return functools.reduce(np.add, parts)


def _spread(cells: Array, axis: int | None) -> tuple[int, Spread]:
    return cells.size if axis is None else len(cells), spread(cells, axis, aggregate.mean)


def _spread_of(*parts: tuple[int, Spread]) -> tuple[int, Spread]:
    counts = [count for count, _ in parts]
    return sum(counts), pooled_spread(counts, [each for _, each in parts])


def _again(kernel: Remote, *parts: Array) -> Any:
    return kernel.operation(np.concatenate(parts), 0)


class _Best(NamedTuple):
    rows: int
    values: Array
    positions: Array


def _best(kernel: Remote, cells: Array) -> _Best:
    positions = kernel(cells, 0)
    return _Best(len(cells), np.take_along_axis(cells, positions, 0), positions)


def _best_of(kernel: Remote, *parts: _Best) -> _Best:
    starts = np.cumsum([0, *(part.rows for part in parts)])
    positions = np.concatenate([part.positions for part in parts]) + starts[:-1, None]
    _, values, winners = _best(kernel, np.concatenate([part.values for part in parts]))
    return _Best(int(starts[-1]), values, np.take_along_axis(positions, winners, 0))


def _reduced(cells: Split, of_block: Callable[..., Any], combine: Any, *others: Any) -> Any:
    return cells.engine.reduce(blockwise(cells.engine, of_block, [cells, *others], [0]), combine)


def aggregated(engine: Engine, kernel: Remote, cells: Split, axis: int | None) -> Any:
    if cells.is_transposed:
        return flipped(aggregated(engine, kernel, cells.T, None if axis is None else 1 - axis))
    if axis == 1:
        return by_rows(engine, kernel, [cells, axis], [0])
    operation, count = kernel.operation, cells.size if axis is None else len(cells)
    if operation is aggregate.mean:
        sums = functools.partial(_reduced, cells, aggregate.scaled_sums, added, axis)
        return aggregate.quotient_of_sums(sums, count)
    if operation in (aggregate.variance, aggregate.standard_deviation):
        _, found = _reduced(cells, _spread, _spread_of, axis)
        return found.variance if operation is aggregate.variance else found.deviation
    if operation in (aggregate.position_of_smallest, aggregate.position_of_largest):
        partials = blockwise(engine, _best, [kernel, cells], [1])
        return engine.reduce(partials, functools.partial(_best_of, kernel)).positions
    return _reduced(cells, kernel, functools.partial(_again, kernel), axis)


def _norm_of(*norms: float) -> Any:
    return linear_algebra.norm(np.array(norms))


def norm(engine: Engine, kernel: Remote, cells: Split) -> Any:
    return _reduced(Split(engine, cells.blocks), kernel, _norm_of)


def share_non_zero(engine: Engine, kernel: Remote, cells: Split) -> float:
    return int(_reduced(Split(engine, cells.blocks), np.count_nonzero, added)) / cells.size


def _inner_product(kernel: Remote, left: Array, right: Array) -> Any:
    return kernel(left.T, right)


def product(engine: Engine, kernel: Remote, left: Any, right: Any) -> Any:
    if is_by_rows(left):
        return by_rows(engine, kernel, [left, right], [0])
    if is_by_rows(right.T):
        return product(engine, kernel, right.T, left.T).T
    # The blocks cut the inner dimension, so each gives a term of the sum.
    rows, cols = len(left), right.shape[1]
    engine.require_way_home((rows, cols), rows * cols * left.dtype.itemsize)
    return engine.reduce(blockwise(engine, _inner_product, [kernel, left.T, right], [1, 2]), added)


def _along_rows(kernel: Remote, cells: Array) -> Any:
    return kernel(cells.T).T.astype(cells.dtype, copy=False)


def running(engine: Engine, kernel: Remote, cells: Split) -> Split:
    """For a transpose, each of whose columns is in one block."""
    blocks = blockwise(engine, _along_rows, [kernel, cells.T], [1], len(cells), cells.dtype)
    return Split(engine, engine.put_off(blocks)).T
