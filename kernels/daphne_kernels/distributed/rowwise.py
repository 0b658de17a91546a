"""Operations in which a row of the result needs only the same row of each large operand."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from daphne_kernels.distributed.blocks import Blocks, Call, Cuts, finer_cuts, rows_of
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.graph import shared
from daphne_kernels.distributed.split import Split, flipped, frozen, is_by_rows, on_host
from daphne_kernels.distributed.tasks import Remote


def blockwise(
    engine: Engine,
    function: Callable[..., Any],
    operands: Sequence[Any],
    by_row: Collection[int],
    cols: int = 0,
    dtype: np.dtype[Any] | None = None,
) -> Blocks:
    """`function` of each block of the operands at the positions `by_row`, and all of the others.

    `cols` and `dtype` describe its results, unless they are only to be reduced.
    """
    dtype = dtype or np.dtype(np.uint8)
    sources = [
        _by_row(each) if position in by_row else shared(frozen(on_host(each)))
        for position, each in enumerate(operands)
    ]
    cuts = _common_cuts(engine, sources, cols * dtype.itemsize)
    bounds = list(pairwise(cuts))

    def recipe(number: int) -> Call:
        arguments = (
            rows_of(each, *bounds[number]) if position in by_row else each
            for position, each in enumerate(sources)
        )
        return Call(function, tuple(arguments))

    name = function.name if isinstance(function, Remote) else function.__name__.strip("_")
    return Blocks(name, cuts, cols, dtype, recipe, sources)


def _by_row(operand: Any) -> Any:
    return operand.blocks if is_by_rows(operand) else frozen(on_host(operand))


def _common_cuts(engine: Engine, sources: list[Any], row_bytes: int) -> Cuts:
    split = [each for each in sources if isinstance(each, Blocks)]
    widest = max([row_bytes, *(each.cols * each.dtype.itemsize for each in split)])
    cuts = finer_cuts(max(split, key=len).cuts, widest, engine.block_bytes)
    # A block that many tasks take a piece of would be computed by each of them.
    engine.store(each for each in split if each.inputs and 2 * len(each) <= len(cuts) - 1)
    return cuts


def by_rows(
    engine: Engine, kernel: Remote, operands: Sequence[Any], by_row: Collection[int]
) -> Any:
    operands = [each if at in by_row else on_host(each) for at, each in enumerate(operands)]
    # The reference kernel tells the width and type of its result when it is given no rows.
    without_rows = [
        np.empty((0, each.shape[1]), each.dtype) if at in by_row else each
        for at, each in enumerate(operands)
    ]
    sample = kernel.operation.reference(*without_rows)
    blocks = blockwise(engine, kernel, operands, by_row, sample.shape[1], sample.dtype)
    if _may_fail(kernel, operands):
        engine.store([blocks])  # so that the error comes at its place, before any later output
    return Split(engine, engine.put_off(blocks))


def _may_fail(kernel: Remote, operands: Sequence[Any]) -> bool:
    traits = kernel.operation.traits
    if traits.has_domain or kernel.hint is not None:  # a hinted kernel may decline
        return True
    if traits.divides and operands[0].dtype.kind != "f":
        return isinstance(operands[1], Split) or not operands[1].all()
    return False


def leader(operands: Sequence[Any]) -> Split | None:
    """The largest operand whose blocks are not merely broadcast."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    leaders = (
        each
        for each in operands
        if isinstance(each, Split) and each.blocks.cuts[-1] == shape[each.is_transposed]
    )
    return max(leaders, key=lambda each: each.size, default=None)


def cellwise(engine: Engine, kernel: Remote, *operands: Any) -> Any:
    first = leader(operands)
    assert first is not None
    if first.is_transposed:
        return cellwise(engine, kernel, *map(flipped, operands)).T
    by_row = [at for at, each in enumerate(operands) if each.shape[:1] == first.shape[:1]]
    return by_rows(engine, kernel, operands, by_row)
