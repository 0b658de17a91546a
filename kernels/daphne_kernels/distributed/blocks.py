"""A matrix as blocks of rows, each of which is on a worker or has a recipe."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from distributed import Future

from daphne_kernels.distributed.tasks import joined
from daphne_kernels.registry import Array
from daphne_kernels.rounding import ceil_div

Cuts: TypeAlias = tuple[int, ...]  # the first row of each block, and the number of rows


class Part(NamedTuple):
    """As an argument of a `Call`, one block."""

    blocks: "Blocks"
    number: int


class Call(NamedTuple):
    """Work for a worker, which must be able to import the function. Calls may nest."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


Recipe: TypeAlias = Callable[[int], Call]


class Blocks:
    """Its values never change. Once stored, it forgets its recipe and lets its inputs go."""

    def __init__(
        self,
        name: str,
        cuts: Cuts,
        cols: int,
        dtype: np.dtype[Any],
        recipe: Recipe | None,
        inputs: Iterable[object] = (),
    ) -> None:
        self.name = name
        self.cuts = cuts
        self.cols = cols
        self.dtype = dtype
        self.recipe = recipe
        self.inputs = tuple(each for each in inputs if isinstance(each, Blocks))
        self.futures: list[Future[Any]] = []
        self.was_computed = False
        self.is_excerpt = False  # it needs only a few blocks of its input
        self.is_foreign = False  # made by tasks that are not ours, so not to be trusted
        # One item for each generation of tasks that Dask remembers in order to remake the blocks.
        self.history: frozenset[object] = frozenset()

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def shape_of(self, number: int) -> tuple[int, int]:
        return self.cuts[number + 1] - self.cuts[number], self.cols

    @property
    def nbytes(self) -> int:
        return self.cuts[-1] * self.cols * self.dtype.itemsize

    def hold(self, futures: list[Future[Any]], history: Iterable[object]) -> None:
        self.futures, self.history = futures, frozenset(history)
        self.recipe, self.inputs = None, ()


def upstream(roots: Iterable[Blocks], past_excerpts: bool = True) -> list[Blocks]:
    """The roots and all that their recipes need, inputs first."""
    found: dict[Blocks, None] = {}

    def visit(blocks: Blocks) -> None:
        if blocks not in found:
            for each in blocks.inputs if past_excerpts or not blocks.is_excerpt else ():
                visit(each)
            found[blocks] = None

    for root in roots:
        visit(root)
    order = list(found)
    found.clear()  # `visit` is a reference cycle, which must not keep blocks on the workers
    return order


def even_cuts(start: int, stop: int, row_bytes: int, block_bytes: int) -> Cuts:
    rows = stop - start
    count = ceil_div(rows, max(block_bytes // max(row_bytes, 1), 1))
    return tuple(start + rows * number // count for number in range(count + 1))


def finer_cuts(cuts: Cuts, row_bytes: int, block_bytes: int) -> Cuts:
    """With further cuts through any block that is far too large for rows of this size."""
    finer = [0]
    for start, stop in pairwise(cuts):
        is_too_large = (stop - start) * row_bytes > 2 * block_bytes
        finer += even_cuts(start, stop, row_bytes, block_bytes)[1:] if is_too_large else [stop]
    return tuple(finer)


def rows_of(source: Blocks | Array, start: int, stop: int) -> Part | Call | Array:
    """Some rows, as an argument of a `Call`."""
    if not isinstance(source, Blocks):
        return source[start:stop]
    cuts = source.cuts
    first, end = bisect_right(cuts, start) - 1, bisect_left(cuts, stop)
    if (start, stop) == cuts[first : first + 2]:
        return Part(source, first)
    parts = (Part(source, number) for number in range(first, end))
    return Call(joined, (start - cuts[first], stop - start, *parts))
