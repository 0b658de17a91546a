"""Large matrices that the workers make themselves."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from daphne_kernels.distributed.blocks import Blocks, Call, even_cuts
from daphne_kernels.distributed.cluster import new_name
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.split import Split
from daphne_kernels.distributed.tasks import Slot, run_steps
from daphne_kernels.reference.random import NormalCells, UniformCells
from daphne_kernels.registry import Array

Source = UniformCells | NormalCells


def fill(engine: Engine, kernel: object, value: Array, rows: int, cols: int) -> Split:
    cuts = even_cuts(0, rows, cols * value.itemsize, engine.block_bytes)

    def recipe(number: int) -> Call:
        return Call(np.full, ((cuts[number + 1] - cuts[number], cols), value, value.dtype))

    return Split(engine, Blocks("fill", cuts, cols, value.dtype, recipe))


def uniform(engine: Engine, kernel: object, rows: int, cols: int, low: Array, *rest: Any) -> Split:
    return _drawn(engine, UniformCells(rows, cols, low, *rest), rows, cols, low.dtype)


def normal(engine: Engine, kernel: object, rows: int, cols: int, mean: Array, *rest: Any) -> Split:
    return _drawn(engine, NormalCells(mean, *rest), rows, cols, mean.dtype)


def _drawn(engine: Engine, source: Source, rows: int, cols: int, dtype: np.dtype[Any]) -> Split:
    """The host's very values. Rejected draws make it impossible to jump ahead in the stream, so
    one pass through it records where each block starts. Any worker can then make any block."""
    cuts = even_cuts(0, rows, cols * dtype.itemsize, engine.block_bytes)
    heights = [stop - start for start, stop in pairwise(cuts)]
    name, tasks = new_name("skip"), {}
    for number, height in enumerate(heights[:-1]):
        steps = [(_after, [Slot(-1), height * cols])]
        before = TaskRef((name, number - 1)) if number else source
        tasks[name, number] = Task((name, number), run_steps, steps, before)
    starts = [source]
    if tasks:
        starts += engine.cluster.gather(engine.cluster.computed(tasks, list(tasks)))
    blocks = Blocks(
        "rand", cuts, cols, dtype, lambda n: Call(_block, (starts[n], heights[n], cols))
    )
    engine.store([blocks])
    return Split(engine, blocks)


def _after(source: Source, count: int) -> Source:
    source = copy.deepcopy(source)
    source.take(count)
    return source


def _block(source: Source, rows: int, cols: int) -> Array:
    return copy.deepcopy(source).take(rows * cols).reshape(rows, cols)
