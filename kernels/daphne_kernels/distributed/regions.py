"""Reading, writing and binding parts of a split matrix. A small part that is read comes home."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from daphne_kernels.distributed.blocks import Blocks, Call, Part, even_cuts, rows_of
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.rowwise import by_rows
from daphne_kernels.distributed.split import Split, flipped, frozen, is_by_rows, on_host
from daphne_kernels.distributed.tasks import Remote
from daphne_kernels.geometry import extent
from daphne_kernels.reference import reorganize
from daphne_kernels.registry import Array

Selection = slice | Array


def _within(rows: Selection, start: int, stop: int) -> tuple[Selection, Selection]:
    """The selected rows that a block has, counted in the block; and their places in the region."""
    if isinstance(rows, slice):
        first = max(rows.start, start)
        end = max(min(rows.stop, stop), first)
        return slice(first - start, end - start), slice(first - rows.start, end - rows.start)
    places = np.flatnonzero((start <= rows) & (rows < stop))
    return rows[places] - start, places


def _picked(cells: Array, rows: Selection, cols: Selection) -> Any:
    """A copy, since a view would pin its block in memory that Dask does not count."""
    return np.require(reorganize.extract(cells, rows, cols), requirements="O")


def extract(engine: Engine, kernel: Remote, cells: Split, rows: Selection, cols: Selection) -> Any:
    if cells.is_transposed:
        return extract(engine, kernel, cells.T, cols, rows).T
    source, shape, cols = cells.blocks, (extent(rows), extent(cols)), frozen(cols)
    if not all(shape):
        return np.empty(shape, cells.dtype)
    order = None
    if not isinstance(rows, slice):
        rows = rows % len(cells)
        if (rows[1:] < rows[:-1]).any():
            # Workers do not shuffle: they pick in order, and the rows are rearranged here.
            engine.require_way_home(shape, shape[0] * shape[1] * cells.dtype.itemsize, copies=2)
            rows, order = np.unique(rows, return_inverse=True)
    local = (_within(rows, *bounds)[0] for bounds in pairwise(source.cuts))
    picks = [(Part(source, number), some) for number, some in enumerate(local) if extent(some)]
    cuts = 0, *accumulate(extent(some) for _, some in picks)
    part = Blocks(
        kernel.name,
        cuts,
        shape[1],
        cells.dtype,
        lambda n: Call(_picked, (*picks[n], cols)),
        [source],
    )
    part.is_excerpt = 2 * len(picks) < len(source)
    if order is not None:
        return engine.gather(part)[order]
    if part.nbytes < engine.threshold and cuts != source.cuts:
        return engine.gather(part)
    return Split(engine, engine.put_off(part))


def _rows_per_cut(cells: Split, shape: tuple[int, int]) -> int:
    """After this many rows, a row of the new shape ends too."""
    return shape[1] // math.gcd(cells.shape[1], shape[1])


def can_reshape(cells: Any, shape: tuple[int, int]) -> bool:
    return is_by_rows(cells) and _rows_per_cut(cells, shape) < max(len(cells), 2)


def reshape(engine: Engine, kernel: Remote, cells: Split, shape: tuple[int, int]) -> Split:
    source, cols, step = cells.blocks, shape[1], _rows_per_cut(cells, shape)
    bounds = list(pairwise(dict.fromkeys(cut // step * step for cut in source.cuts)))
    cuts = 0, *(stop * source.cols // cols for _, stop in bounds)

    def recipe(number: int) -> Call:
        return Call(kernel, (rows_of(source, *bounds[number]), (-1, cols)))

    blocks = Blocks(kernel.name, cuts, cols, cells.dtype, recipe, [source])
    return Split(engine, engine.put_off(blocks))


def _assigned(cells: Array, rows: Selection, cols: Selection, values: Array) -> Array:
    if extent(rows):
        cells = cells.copy()
        reorganize.assign(cells, rows, cols, values)
    return cells


def assign(
    engine: Engine, kernel: Remote, cells: Any, rows: Selection, cols: Selection, values: Any
) -> None:
    """Gives `cells` other blocks. Those it had are unchanged, for whoever else holds them."""
    if not isinstance(cells, Split):
        reorganize.assign(cells, rows, cols, on_host(values))
        return
    if cells.is_transposed:
        rows, cols, values = cols, rows, flipped(values)
    source, cols = cells.blocks, frozen(cols)
    rows = rows if isinstance(rows, slice) else rows % source.cuts[-1]
    is_single = values.size == 1
    stays = is_by_rows(values) and isinstance(rows, slice) and not is_single
    values = values.blocks if stays else frozen(on_host(values))

    def recipe(number: int) -> Call:
        local, places = _within(rows, *source.cuts[number : number + 2])
        if is_single or not extent(local):
            some = values if is_single else None
        elif isinstance(places, slice):
            some = rows_of(values, places.start, places.stop)
        else:
            some = values[places]
        return Call(_assigned, (Part(source, number), local, cols, some))

    blocks = Blocks(kernel.name, source.cuts, source.cols, source.dtype, recipe, [source, values])
    cells.blocks = engine.put_off(blocks)


def bind(engine: Engine, kernel: Remote, first: Any, second: Any) -> Any:
    on_top = kernel.operation is reorganize.bind_rows
    if not (is_by_rows(first) or is_by_rows(second)):
        other = reorganize.bind_columns if on_top else reorganize.bind_rows
        return bind(engine, Remote(other.name), first.T, second.T).T
    if not on_top:
        return by_rows(engine, kernel, [first, second], [0, 1])
    sources = [e.blocks if is_by_rows(e) else frozen(on_host(e)) for e in (first, second)]
    row_bytes = first.nbytes // len(first)
    pieces = [
        (each, *bounds)
        for each in sources
        for bounds in pairwise(
            each.cuts
            if isinstance(each, Blocks)
            else even_cuts(0, len(each), row_bytes, engine.block_bytes)
        )
    ]
    cuts = 0, *accumulate(stop - start for _, start, stop in pieces)
    blocks = Blocks(
        kernel.name,
        cuts,
        first.shape[1],
        first.dtype,
        lambda number: Call(np.asarray, (rows_of(*pieces[number]),)),
        sources,
    )
    return Split(engine, engine.put_off(blocks))
