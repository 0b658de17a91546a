"""What a product's code depends on. Its sizes are arguments, so few plans serve every layer."""

import functools
from typing import Generic, Literal, NamedTuple, TypeVar

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.units import VectorUnit

MOST_TERMS = 256  # of a chunk, which is summed on its own
MOST_CHUNKS = 2048  # in one sum, so that it drifts by less than 1e-5
UNROLL = 4  # terms in a round of the innermost loop
MOST_ROWS = 8  # of a tile
PACKED_TILES = 8  # so many tiles of a transposed left factor are packed at a time

Number = TypeVar("Number")


class Sizes(NamedTuple, Generic[Number]):
    """The code reads these from a table. Steps are in bytes.

    A sum has `segments` runs of `run` terms. A chunk is several whole runs, or a part of one.
    """

    rows: Number
    columns: Number
    group_columns: Number
    group_panels: Number
    panels: Number
    tiles: Number
    tall_tiles: Number  # the tiles after these have one row less
    row_blocks: Number
    column_blocks: Number
    segments: Number
    run: Number
    chunk_segments: Number
    chunk_run: Number
    parts: Number  # of a run
    chunks: Number
    fetched_bytes: Number  # of each row of the next tile, which are prefetched
    fetched_per_panel: Number
    bias_step: Number  # 0 if there is no bias
    left_batch_step: Number
    left_segment_step: Number
    left_step: Number  # along the axis whose cells are not adjacent
    right_batch_step: Number
    right_segment_step: Number
    right_step: Number


class Windows(NamedTuple, Generic[Number]):
    """They follow the sizes. Then each segment has its offset, and its y and x in the window."""

    height: Number
    width: Number
    out_height: Number
    out_width: Number
    stride_y: Number
    stride_x: Number
    padding_y: Number
    padding_x: Number
    reach_y: Number
    reach_x: Number
    span: Number  # the pixels of a segment
    pixel_cells: Number
    image_step: Number


class ProductPlan(NamedTuple):
    """A factor lies by "rows" or by "columns", whichever have adjacent cells."""

    unit: VectorUnit
    itemsize: int
    vectors: int  # across a tile
    left: Literal["rows", "columns", "segments", "windows"]  # "segments" are rows in pieces
    right: Literal["rows", "columns", "panels"]
    epilogue: Epilogue = ()
    accesses: tuple[str, ...] = ()
    has_row_bias: bool = False
    group_lanes: int = 0  # as in `Shape`

    @property
    def rows(self) -> int:
        return tile_rows(self.unit, self.vectors)

    @property
    def width(self) -> int:
        """Of a tile and of a panel."""
        return self.vectors * self.unit.vector_bytes // self.itemsize

    @property
    def block_bytes(self) -> int:
        """Of the panels that a task keeps in the L2 cache, beside those that it prefetches."""
        return max(self.unit.caches.l2 // 4, MOST_TERMS * self.width * self.itemsize)

    @property
    def scratch_parts(self) -> tuple[int, int, int, int]:
        """The bytes for a tile's sums, its rows' addresses, copies of those rows, and panels."""
        tile_cells = MOST_TERMS * MOST_ROWS
        copies = {"columns": PACKED_TILES, "windows": 2}.get(self.left, 0)
        return (
            MOST_ROWS * self.width * self.itemsize,
            8 * tile_cells,
            copies * tile_cells * self.itemsize,
            0 if self.right == "panels" else self.block_bytes,
        )

    def task(self) -> Task:
        return Task(scratch_bytes=sum(self.scratch_parts))


def tile_rows(unit: VectorUnit, vectors: int) -> int:
    """Each row also takes an integer register, for its address."""
    return min(MOST_ROWS, (unit.registers - 1 - vectors) // vectors)


@functools.lru_cache(maxsize=256)
def tile_vectors(unit: VectorUnit, itemsize: int, columns: int) -> int:
    """The usual tile, unless another wastes clearly fewer lanes."""
    needed, usual = ceil_div(columns * itemsize, unit.vector_bytes), unit.registers // 8

    def cost(vectors: int) -> float:
        loads = 1.4 if vectors == 1 else 1 if vectors == usual else 1.06
        return ceil_div(needed, vectors) * vectors * loads

    return min(range(1, max(usual, 3) + 1), key=cost)
