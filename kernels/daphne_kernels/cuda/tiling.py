"""Chooses a product's tile, and into how many splits its sums are cut, by a rule."""

from typing import NamedTuple

from daphne_kernels.cuda import launch
from daphne_kernels.rounding import ceil_div

DEPTH = 8  # as in tile.cu
# An H100's. Asking the device would make the bits of a result depend on it.
PROCESSORS = 132
# Estimates, in clock cycles, of what a second kernel that adds the splits costs.
_LAUNCH_CYCLES, _BYTES_PER_CYCLE = 10_000, 1500
# A block's set-up and its stores take about as long as this many terms.
_FIXED_TERMS = 32


class Tile(NamedTuple):
    """A block's part of the result. Each of its threads has `side` x `side` cells."""

    rows: int
    columns: int
    side: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // self.side**2

    def cycles(self, itemsize: int) -> float:
        """What one term costs a processor, which issues for 128 threads in a cycle."""
        arithmetic_and_shared_reads = (self.side**2 + 2 * self.side) * itemsize / 4
        return (arithmetic_and_shared_reads * self.threads + 4 * self.rows + 8 * self.columns) / 128


TILES = (Tile(128, 128, 8), Tile(64, 128, 8), Tile(32, 256, 8), Tile(32, 64, 4), Tile(16, 128, 4))


class Product(NamedTuple):
    """For each group, rows x columns sums of `terms` terms."""

    groups: int
    rows: int
    columns: int
    terms: int

    def blocks(self, rows: int, columns: int) -> int:
        return self.groups * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)

    def span(self, splits: int) -> int:
        """How many terms each split takes."""
        return ceil_div(self.terms, splits * DEPTH) * DEPTH

    def splits(self, blocks: int, shortest: int, waves: int, sharers: int = 1) -> int:
        """As many as give each processor `waves` blocks, within the bounds on a split's length.

        The terms of a split are dealt to `sharers` threads.
        """
        filling = min(waves * PROCESSORS // blocks, self.terms // shortest)
        return max(1, filling, ceil_div(self.terms, sharers * launch.LONGEST_SUM))


def choose(product: Product, itemsize: int) -> tuple[Tile, int]:
    """The tile and the number of splits with which the busiest processor should finish first."""
    result_bytes = product.groups * product.rows * product.columns * itemsize

    def cycles(choice: tuple[Tile, int]) -> float:
        tile, splits = choice
        waves = ceil_div(product.blocks(tile.rows, tile.columns) * splits, PROCESSORS)
        stalls = 1 + 64 / min(waves * tile.threads, 512)  # few threads cannot hide latency
        work = waves * (product.span(splits) + _FIXED_TERMS) * tile.cycles(itemsize) * stalls
        adding = _LAUNCH_CYCLES + 2 * splits * result_bytes / _BYTES_PER_CYCLE
        return work + (adding if splits > 1 else 0)

    choices = (
        (tile, product.splits(product.blocks(tile.rows, tile.columns), _FIXED_TERMS, waves))
        for tile in TILES
        for waves in range(13)
    )
    return min(choices, key=cycles)
