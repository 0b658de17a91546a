"""Dask arrays into scripts and back. Their blocks stay on the workers."""

import math
from itertools import accumulate, pairwise
from typing import Any

import dask.array
import numpy as np

from daphne_kernels.distributed.blocks import Blocks, finer_cuts
from daphne_kernels.distributed.cluster import new_name
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.split import Split

_da: Any = dask.array  # mostly without annotations


def borrowed(engine: Engine, array: Any) -> Any:
    """A `Split` if the array is large and could be a matrix of numbers; else NumPy's."""
    if not isinstance(array, _da.Array):
        raise BufferError("of Dask's collections, only arrays are matrices; try to_dask_array()")
    if any(map(math.isnan, array.shape)):
        raise BufferError("its size is unknown; call its compute_chunk_sizes()")
    if type(_da.utils.meta_from_array(array)) is not np.ndarray:
        raise BufferError("its blocks are not NumPy arrays")
    cluster = engine.cluster
    if array.nbytes < engine.threshold or not array.ndim:
        with cluster.reachable():
            whole = cluster.client.compute(array)
        return np.asarray(cluster.gather([whole])[0])
    if array.dtype.kind not in "biuf":
        raise BufferError("a large one must hold numbers")
    array = array.astype(array.dtype.newbyteorder("="))
    cols = math.prod(array.shape[1:])
    cuts = tuple(dict.fromkeys([0, *accumulate(array.chunks[0])]))
    cuts = finer_cuts(cuts, cols * array.itemsize, engine.block_bytes)
    heights = _heights(cuts)
    rows = array.rechunk((heights, *array.shape[1:])).reshape(len(array), cols)
    with cluster.reachable():
        rows = cluster.client.persist(rows.rechunk((heights, cols)))
        by_key = {future.key: future for future in cluster.client.futures_of(rows)}
    futures = [by_key[key] for (key,) in rows.__dask_keys__()]
    cluster.wait(futures)
    blocks = Blocks("array", cuts, cols, array.dtype, None)
    blocks.is_foreign = True
    # Its past is the caller's, who may well have built it from an earlier result of ours.
    blocks.hold(futures, [object()])
    return Split(engine, blocks)


def exported(split: Split) -> Any:
    blocks, name = split.blocks, new_name("result")
    split.engine.store([blocks])
    graph = {(name, number, 0): future for number, future in enumerate(blocks.futures)}
    array = _da.Array(graph, name, (_heights(blocks.cuts), (blocks.cols,)), dtype=blocks.dtype)
    return array.T if split.is_transposed else array


def _heights(cuts: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(cuts))
