"""Which operations run on the workers, and for which operands. The rest gather theirs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from daphne_kernels.distributed import generation, networks, reductions, regions, rowwise
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.split import Split, is_by_rows
from daphne_kernels.distributed.tasks import Remote
from daphne_kernels.reference import (
    aggregate,
    construct,
    convolution,
    linear_algebra,
    per_channel,
    random,
    reorganize,
)
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.features import attention, embedding, normalization
from daphne_kernels.registry import OPERATIONS, Array, Kernel, Operation, Slower, Traits

# Once computed, a matrix this many times below the threshold is not worth a round trip.
_TINY = 16


class Strategy(NamedTuple):
    run: Callable[..., Any]  # takes the engine, the `Remote` operation and the operands
    suits: Callable[..., bool]  # takes the engine and the operands


def _has_split(engine: Engine, *operands: Any) -> bool:
    if any(getattr(each, "ndim", 0) == 2 and not all(each.shape) for each in operands):
        return False
    return any(
        not each.blocks.futures or _TINY * each.nbytes > engine.threshold
        for each in operands
        if isinstance(each, Split)
    )


def _has_leader(engine: Engine, *operands: Any) -> bool:
    return _has_split(engine, *operands) and rowwise.leader(operands) is not None


def _on_batches(count: int, run: Callable[..., Any] | None = None) -> Strategy:
    """For an operation whose first `count` operands have one image to a row."""

    def suits(engine: Engine, *operands: Any) -> bool:
        return _has_split(engine, *operands) and any(map(is_by_rows, operands[:count]))

    def by_image(engine: Engine, kernel: Remote, *operands: Any) -> Any:
        return rowwise.by_rows(engine, kernel, operands, range(count))

    return Strategy(run or by_image, suits)


def _is_large(engine: Engine, rows: int, cols: int, cell: Array, *others: object) -> bool:
    return rows * cols * cell.itemsize >= engine.threshold


def _is_large_stream(engine: Engine, *operands: Any) -> bool:
    rows, cols, _, _, sparsity, _ = operands
    return _is_large(engine, *operands) and not random.has_own_stream(rows * cols, sparsity)


def _strategy_from(traits: Traits) -> Strategy | None:
    if traits.cellwise:
        return Strategy(rowwise.cellwise, _has_leader)
    if traits.reduction:
        return Strategy(reductions.aggregated, _has_split)
    return _on_batches(traits.rowwise) if traits.rowwise else None


STRATEGIES: dict[Operation, Strategy] = {
    **{each: strategy for each in OPERATIONS.values() if (strategy := _strategy_from(each.traits))},
    per_channel.bias_backward: _on_batches(1, networks.bias_gradient),
    per_channel.batch_norm2d_train: _on_batches(1, networks.batch_norm_train),
    per_channel.batch_norm2d_backward: _on_batches(2, networks.batch_norm_backward),
    normalization.group_norm_backward: _on_batches(2, networks.group_norm_backward),
    convolution.conv2d_backward_filter: _on_batches(2, networks.filter_gradient),
    attention.attention: _on_batches(3, networks.attention),
    embedding.embedding_backward: _on_batches(2, networks.filter_gradient),
    aggregate.share_non_zero: Strategy(reductions.share_non_zero, _has_split),
    linear_algebra.norm: Strategy(reductions.norm, _has_split),
    linear_algebra.matmul: Strategy(reductions.product, _has_split),
    convert: Strategy(lambda engine, kernel, cells, dtype: cells.astype(dtype), _has_split),
    reorganize.transpose: Strategy(lambda engine, kernel, cells: cells.T, _has_split),
    reorganize.reshape: Strategy(
        regions.reshape,
        lambda engine, cells, shape: (
            _has_split(engine, cells) and regions.can_reshape(cells, shape)
        ),
    ),
    **dict.fromkeys(
        (
            aggregate.running_sum,
            aggregate.running_product,
            aggregate.running_minimum,
            aggregate.running_maximum,
        ),
        Strategy(
            reductions.running,
            lambda engine, cells: _has_split(engine, cells) and cells.is_transposed,
        ),
    ),
    reorganize.extract: Strategy(regions.extract, _has_split),
    reorganize.assign: Strategy(regions.assign, _has_split),
    reorganize.bind_rows: Strategy(regions.bind, _has_split),
    reorganize.bind_columns: Strategy(regions.bind, _has_split),
    construct.fill: Strategy(
        generation.fill, lambda engine, value, rows, cols: _is_large(engine, rows, cols, value)
    ),
    random.uniform: Strategy(generation.uniform, _is_large_stream),
    random.normal: Strategy(generation.normal, _is_large),
}


def operations(engine: Engine) -> dict[Operation, Operation]:
    """Each has the kernel "dask", and the host's kernels for hints that workers then obey."""

    def run(shared: Operation, hint: str | None, *operands: Any, out: object = None) -> Any:
        return STRATEGIES[shared].run(engine, Remote(shared.name, hint), *operands)

    def hinted(shared: Operation, name: str) -> Kernel:
        answer = Slower("each worker chooses for itself", functools.partial(run, shared, name))
        return Kernel(name, lambda *operands: answer)

    return {
        shared: shared.elsewhere(
            functools.partial(run, shared, None),
            "dask",
            *(hinted(shared, kernel.name) for kernel in shared.kernels),
        )
        for shared in STRATEGIES
    }
