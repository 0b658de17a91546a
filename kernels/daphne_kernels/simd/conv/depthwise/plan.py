"""How the depthwise kernels cut up one geometry. Vectors run across planes, one to a lane."""

from itertools import groupby
from typing import Generic, Literal, NamedTuple

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.runtime.tasks import Number
from daphne_kernels.simd.units import VectorUnit
from daphne_kernels.system import machine

_ROWS_PER_SHARED_ROW = 8  # two bands both transpose the rows between them

Role = Literal["forward", "data gradient", "filter gradient"]


class Arguments(NamedTuple, Generic[Number]):
    """What a generated function takes after the task control. Steps are in bytes.

    The source is the input and the target the output, except in the data gradient. The filter
    gradient reads both, and writes a copy of the weights for each slice of the batch.
    """

    source: Number
    source_step: Number
    source_cell_step: Number
    target: Number
    target_step: Number
    target_cell_step: Number
    weights: Number
    bias: Number
    images: Number
    slices: Number


class Product(NamedTuple):
    """One product along a row. Cells count from the tile's first, in the source and the target."""

    source: int
    tap: int
    target: int


class Run(NamedTuple):
    """Tiles that follow each other in a row, and have the same length and products."""

    tiles: range
    length: int
    products: tuple[Product, ...]


class DepthwisePlan(NamedTuple):
    """Everything that the generated code depends on."""

    geometry: ConvGeometry
    role: Role
    unit: VectorUnit
    itemsize: int
    contiguous: bool
    band: int  # rows of the target that are transposed together

    @property
    def backward(self) -> bool:
        return self.role == "data gradient"

    @property
    def lanes(self) -> int:
        return self.unit.vector_bytes // self.itemsize

    @property
    def blocks(self) -> int:
        return ceil_div(self.geometry.groups, self.lanes)

    @property
    def taps(self) -> int:
        return self.geometry.filter_cells

    @property
    def source_shape(self) -> tuple[int, int]:
        return self._shape(output=self.backward)

    @property
    def target_shape(self) -> tuple[int, int]:
        return self._shape(output=not self.backward)

    @property
    def bands(self) -> int:
        return ceil_div(self.target_shape[0], self.band)

    @property
    def source_rows(self) -> int:
        """The rows of the source that a band may depend on."""
        height = self.geometry.height
        if self.backward:
            return min(height.out, ceil_div(self.band + height.reach - 1, height.stride))
        return min(height.size, (self.band - 1) * height.stride + height.reach)

    @property
    def source_cells(self) -> int:
        return self.source_rows * self.source_shape[1]

    @property
    def target_cells(self) -> int:
        return self.band * self.target_shape[1]

    @property
    def tile(self) -> int:
        """Cells of the target. In the data gradient, each tile starts on the stride's grid."""
        length = ceil_div(self.target_shape[1], ceil_div(self.target_shape[1], machine.FMA_LATENCY))
        return round_up(length, self.geometry.width.stride) if self.backward else length

    @property
    def tile_step(self) -> int:
        """Cells of the source from one tile to the next."""
        stride = self.geometry.width.stride
        return self.tile // stride if self.backward else self.tile * stride

    def task(self) -> Task:
        """One band of one block."""
        products = self.geometry.height.out * self.geometry.width.out * self.taps / self.bands
        moves = self.source_cells + self.target_cells + self.taps
        # The source, the target, two vectors for each tap, and a square's overrun.
        vectors = self.source_cells + self.target_cells + 2 * self.taps + self.lanes
        work = products + machine.TRANSPOSE * moves
        return Task(self.bands * self.blocks, work, vectors * self.unit.vector_bytes)

    def runs(self) -> list[Run]:
        """A row's tiles. Those at its ends leave out the products with padding."""

        def contents(tile: int) -> tuple[int, tuple[Product, ...]]:
            axis, first = self.geometry.width, tile * self.tile
            length = min(self.tile, self.target_shape[1] - first)
            products = (
                Product(source - tile * self.tile_step, tap, target)
                for target in range(length)
                for tap in range(axis.window)
                if (source := _source(axis, first + target, tap, self.backward)) is not None
            )
            return length, tuple(sorted(products))

        runs = []
        for alike, group in groupby(range(ceil_div(self.target_shape[1], self.tile)), contents):
            tiles = list(group)
            runs.append(Run(range(tiles[0], tiles[-1] + 1), *alike))
        return runs

    def _shape(self, output: bool) -> tuple[int, int]:
        height, width = self.geometry.height, self.geometry.width
        return (height.out, width.out) if output else (height.size, width.size)


def _source(axis: Axis, target: int, tap: int, backward: bool) -> int | None:
    offset = tap * axis.dilation - axis.padding
    if not backward:
        return cell if 0 <= (cell := target * axis.stride + offset) < axis.size else None
    cell, off_grid = divmod(target - offset, axis.stride)
    return cell if 0 <= cell < axis.out and not off_grid else None


def choose(
    geometry: ConvGeometry, role: Role, unit: VectorUnit, itemsize: int, contiguous: bool
) -> DepthwisePlan:
    """Even bands that stay in the first-level cache, unless that would repeat too many rows."""
    plan = DepthwisePlan(geometry, role, unit, itemsize, contiguous, 1)
    height, rows = geometry.height, plan.target_shape[0]
    cells = (geometry.input_cells + geometry.output_cells) // geometry.groups
    row_bytes = cells / rows * unit.vector_bytes
    shared = (height.reach - height.stride) / (1 if plan.backward else height.stride)
    wanted = max(unit.caches.l1 / row_bytes, _ROWS_PER_SHARED_ROW * shared)
    wanted = max(1, min(wanted, 4 * unit.caches.l1 / row_bytes))
    return plan._replace(band=ceil_div(rows, max(1, round(rows / wanted))))
