"""What the code depends on, and what it takes as arguments instead. Sizes are in cells."""

import math
from typing import Generic, NamedTuple, TypeVar

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.rounding import round_up
from daphne_kernels.simd.conv.winograd.channels_last.packing_plan import VECTORS
from daphne_kernels.simd.conv.winograd.matrices import Matrices
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system.machine import odd_lines

MOST_TILES = 96  # in a patch

Given = TypeVar("Given")


class Arguments(NamedTuple, Generic[Given]):
    """The epilogue's operands follow."""

    images: Given
    packed: Given
    bias: Given
    result: Given
    sizes: Given
    limits: Given
    redone: Given  # an integer that counts tiles computed directly, once for each block


class Sizes(NamedTuple, Generic[Given]):
    """The table of integers."""

    channels: Given
    filters: Given
    height: Given
    width: Given
    padding_top: Given
    padding_left: Given
    result_height: Given
    result_width: Given
    tiles_down: Given
    tiles_across: Given
    tiles: Given  # in the whole batch
    tiles_per_patch: Given
    input_pitch: Given  # from one product to the next, in the transformed input
    tap_sets: Given


class Limits(NamedTuple, Generic[Given]):
    """The table of floats: see `Accuracy`. The sets of taps follow, as ones and zeros.

    The first set is all taps. Each result at the image's border is fed by one of the others.
    """

    most_energy: Given
    most_tile_energy: Given
    most_window_energy: Given


class TilePlace(NamedTuple, Generic[Given]):
    corner: Given  # the number of its first cell in the result
    image: Given
    rows: Given  # of its results that lie inside the image
    columns: Given
    top: Given  # of its first input cell, which may lie in the padding
    left: Given


class TiledAxis(NamedTuple):
    matrices: Matrices
    window: int
    stride: int
    dilation: int
    # So many neighbouring pixels count as one, with all their channels. It is 1 or the stride.
    fold: int

    @property
    def taps(self) -> int:
        """After folding."""
        return len(self.matrices.filters[0])

    def windows(self, is_inner: bool) -> list[range]:
        """The cells that each result reads: all of them, or those that it reads whole."""
        length = self.window // self.fold if is_inner else self.taps
        starts = (nth * self.stride // self.fold for nth in range(self.matrices.results))
        return [range(start, start + length) for start in starts]


class ScratchLayout(NamedTuple, Generic[Given]):
    """The parts of a thread's scratch memory, in order. The transformed input follows them."""

    zeros: Given  # a pixel of padding
    halfway: Given  # a tile, transformed along one axis
    results: Given  # row x column x filter, of one tile
    filters: Given  # product of one row x channel of one chunk x filter
    column_energy: Given  # column x result row x lane, of one tile
    weakest_window: Given  # tile x (the energy, 1 if the tile reaches into the padding)
    places: Given  # field of `TilePlace` x tile, as integers
    sums: Given  # tile x product x filter


class ChannelsLastPlan(NamedTuple):
    """A task is one block of filters over one patch, which is a run of the batch's tiles."""

    unit: VectorUnit
    itemsize: int
    down: TiledAxis
    across: TiledAxis
    chunk: int  # channels, after folding, that are summed on their own
    unrolled: int  # channels in one round of the innermost loop
    masks_channels: bool  # whether the last vector of them may be partial
    masks_filters: bool
    epilogue: Epilogue
    accesses: tuple[str, ...]

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    @property
    def block(self) -> int:
        return VECTORS * self.lanes

    @property
    def phases(self) -> int:
        return self.down.fold * self.across.fold

    @property
    def taps(self) -> int:
        return self.down.window * self.across.window

    @property
    def products(self) -> int:
        return self.down.matrices.products * self.across.matrices.products

    @property
    def register_rows(self) -> tuple[int, int]:
        """The two numbers of tiles whose sums are held in registers at once."""
        return (12 if self.unit.registers > 16 else 6), 4

    def filled(self, tiles: int) -> int:
        """With those that fill the last registers."""
        return max(round_up(tiles, math.gcd(*self.register_rows)), min(self.register_rows))

    @property
    def filter_pitch(self) -> int:
        return odd_lines(self.chunk * self.block, self.itemsize)

    @property
    def sum_pitch(self) -> int:
        return odd_lines(self.products * self.block, self.itemsize)

    @property
    def regions(self) -> ScratchLayout[int]:
        down, across = self.down.matrices, self.across.matrices
        return ScratchLayout(
            zeros=self.chunk,
            halfway=down.products * across.cells * max(self.chunk, self.block),
            results=down.results * across.results * self.block,
            filters=across.products * self.filter_pitch,
            column_energy=round_up(across.cells * down.results * self.lanes, self.block),
            weakest_window=2 * MOST_TILES,
            places=len(TilePlace._fields) * MOST_TILES * 8 // self.itemsize,
            sums=MOST_TILES * self.sum_pitch,
        )
