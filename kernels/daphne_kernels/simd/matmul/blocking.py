"""Cuts a product into chunks and tasks, and lists its launches.

The chunks depend on the length of the sums alone, and nothing else here affects a result's bits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.rounding import ceil_div, round_up
from daphne_kernels.simd import operands, units
from daphne_kernels.simd.matmul.few_rows_plan import BLOCK_COLUMNS, FewRowsArguments, FewRowsPlan
from daphne_kernels.simd.matmul.packing_plan import PackingArguments, PackingPlan
from daphne_kernels.simd.matmul.plan import MOST_TERMS, UNROLL, ProductPlan, Sizes, tile_vectors
from daphne_kernels.simd.runtime.generated import for_plan
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.places import Buffer
from daphne_kernels.system import machine, threads

_TASKS_PER_THREAD = 8
_LEAST_TASK_WORK = 20_000
_MOST_TASK_WORK = 50_000_000  # so that Ctrl-C is noticed
_MOST_TASK_ROWS = 512
_SHORT_ROW_BYTES = 256  # the processor prefetches such rows by itself, as one stream
_READING = {"panels": 1, "rows": 2, "segments": 2, "windows": 2, "columns": 4}  # relative costs


class Factor(NamedTuple):
    """Where a factor's cells lie. The steps are in bytes."""

    cells: Buffer
    layout: Any  # as in `ProductPlan`
    step: int = 0
    batch_step: int = 0
    segment_step: int = 0
    windows: tuple[int, ...] = ()


class Shape(NamedTuple):
    rows: int
    columns: int
    run: int
    segments: int = 1
    groups: int = 1
    batch: int = 1
    # Groups of so many channels and filters share a vector. They then count as one group.
    group_lanes: int = 0

    def vectors(self, unit: units.VectorUnit, itemsize: int) -> int:
        """Across a tile."""
        columns = self.columns // self.groups
        return 1 if self.group_lanes else tile_vectors(unit, itemsize, columns)

    @property
    def chunk(self) -> tuple[int, int]:
        """Its segments, and the terms that it has of each."""
        if self.run > MOST_TERMS:
            even = ceil_div(self.run, ceil_div(self.run, MOST_TERMS))
            return 1, ceil_div(even, 4 * UNROLL) * 4 * UNROLL
        return ceil_div(self.segments, ceil_div(self.segments, MOST_TERMS // self.run)), self.run

    @property
    def chunks(self) -> int:
        segments, run = self.chunk
        return ceil_div(self.segments, segments) * ceil_div(self.run, run)


class Finish(NamedTuple):
    """What is done to the sums before they are stored."""

    bias: Buffer | None = None
    epilogue: Epilogue = ()
    operands: Sequence[Buffer] = ()
    is_bias_by_row: bool = False

    def prepared(
        self, schedule: Schedule, rows: int, columns: int
    ) -> tuple[list[Buffer], tuple[str, ...]]:
        """The epilogue's operands, and how it reads them."""
        others = [schedule.contiguous(each) for each in self.operands]
        others = [e if e.size == 1 else e.reshape(e.size // columns, columns) for e in others]
        return others, operands.accesses(others, rows)


def factor(schedule: Schedule, matrix: Buffer) -> Factor:
    """A matrix as it lies, or a copy if neither its rows nor its columns have adjacent cells."""
    if matrix.strides[1] == matrix.itemsize:
        return Factor(matrix, "rows", matrix.strides[0])
    if matrix.strides[0] == matrix.itemsize:
        return Factor(matrix, "columns", matrix.strides[1])
    return Factor(schedule.contiguous(matrix), "rows", matrix.shape[1] * matrix.itemsize)


def packed(
    schedule: Schedule, right: Factor, shape: Shape, taps: int = 1, only_if: Buffer | None = None
) -> Factor:
    """In panels, by chunk. With several `taps`, a filter's channels become its inner axis."""
    unit, dtype, terms = schedule.unit, right.cells.dtype, shape.segments * shape.run
    group_columns, layout = shape.columns // shape.groups, right.layout
    vectors = shape.vectors(unit, dtype.itemsize)
    width = vectors * unit.vector_bytes // dtype.itemsize
    group_panels, (chunk_segments, chunk_run) = ceil_div(group_columns, width), shape.chunk
    panels, depth = shape.groups * group_panels, chunk_segments * chunk_run

    def build(inner: Schedule, source: Buffer) -> Buffer:
        segment, term = np.divmod(np.arange(terms).reshape(taps, -1).T.ravel(), shape.run)
        chunk = segment // chunk_segments * ceil_div(shape.run, chunk_run) + term // chunk_run
        places = chunk * panels * depth + segment % chunk_segments * chunk_run + term % chunk_run
        target = inner.empty((shape.chunks * panels * depth, width), dtype)
        arguments: PackingArguments[Any] = PackingArguments(
            source, target, places, terms, right.step, depth, group_columns, group_panels
        )
        kernel = for_plan(PackingPlan(unit, dtype.itemsize, vectors, layout))
        inner.launch(
            kernel, arguments, panels, panels * terms * vectors * machine.TRANSPOSE, only_if
        )
        return target

    if only_if:  # seldom needed, so it is not worth keeping
        return Factor(build(schedule, right.cells), "panels")
    key = "panels", width, shape.run, shape.groups, taps
    return Factor(schedule.derived(key, [right.cells], build), "panels")


def multiply(
    schedule: Schedule,
    left: Factor,
    right: Factor,
    shape: Shape,
    finish: Finish,
    result: Buffer,
    only_if: Buffer | None = None,
) -> None:
    """The result is contiguous, and no size is 0. Only windows and panels can have groups."""
    unit, itemsize, group_columns = schedule.unit, result.itemsize, shape.columns // shape.groups
    others, accesses = finish.prepared(schedule, shape.batch * shape.rows, shape.columns)
    vectors = shape.vectors(unit, itemsize)
    by_row = finish.is_bias_by_row and finish.bias is not None
    plan = ProductPlan(
        *(unit, itemsize, vectors, left.layout, right.layout),
        *(finish.epilogue, accesses, by_row, shape.group_lanes),
    )
    tiles, group_panels = ceil_div(shape.rows, plan.rows), ceil_div(group_columns, plan.width)
    panels = shape.groups * group_panels
    work = tiles * plan.rows * panels * vectors * (shape.segments * shape.run + machine.FMA_LATENCY)
    row_blocks, column_blocks = _blocks(plan, shape, tiles, panels, work)
    chunk_segments, chunk_run = shape.chunk
    fetched = chunk_run * itemsize if left.step > _SHORT_ROW_BYTES else 0
    run_chunks = ceil_div(shape.run, chunk_run)
    per_panel = round_up(ceil_div(fetched, panels // column_blocks), machine.LINE_BYTES)
    sizes = Sizes(
        *(shape.rows, shape.columns, group_columns, group_panels, panels),
        *(tiles, max(0, shape.rows - tiles * (plan.rows - 1)), row_blocks, column_blocks),
        *(shape.segments, shape.run, chunk_segments, chunk_run, run_chunks),
        *(
            ceil_div(shape.segments, chunk_segments) * run_chunks,
            fetched,
            per_panel,
            0 if finish.bias is None else itemsize,
        ),
        *(left.batch_step, left.segment_step, left.step),
        *(right.batch_step, right.segment_step, right.step),
    )
    channels = shape.columns if shape.group_lanes else shape.groups * shape.run
    padding = channels if left.windows else 0
    zeros = schedule.constant(np.zeros(max(plan.width, padding), result.dtype))
    bias = zeros if finish.bias is None else schedule.contiguous(finish.bias)
    table = np.array([*sizes, *left.windows], np.int64)
    arguments: list[Any] = [table, left.cells, right.cells, bias, zeros, result, *others]
    count = shape.batch * row_blocks * column_blocks
    schedule.launch(for_plan(plan), arguments, count, shape.batch * work, only_if)


def multiply_few_rows(
    schedule: Schedule, left: Buffer, right: Factor, shape: Shape, finish: Finish, result: Buffer
) -> None:
    unit, itemsize, team = schedule.unit, result.itemsize, threads.count()
    others, accesses = finish.prepared(schedule, shape.rows, shape.columns)
    # A narrow block of a matrix that lies by rows would be read in short pieces.
    blocks = team * (1 if right.layout == "rows" else _TASKS_PER_THREAD)
    blocks *= ceil_div(shape.columns, blocks * BLOCK_COLUMNS)
    line = machine.LINE_BYTES // itemsize
    block = ceil_div(shape.columns, blocks * line) * line
    bias = finish.bias or schedule.constant(np.zeros(shape.columns, result.dtype))
    arguments: FewRowsArguments[Any] = FewRowsArguments(
        *(schedule.contiguous(left), right.cells, schedule.contiguous(bias), result),
        *(shape.rows, shape.columns, shape.run, right.step, block),
    )
    kernel = for_plan(FewRowsPlan(unit, itemsize, right.layout, finish.epilogue, accesses))
    work = shape.columns * shape.run * itemsize / machine.BYTES_PER_FMA
    schedule.launch(kernel, (*arguments, *others), ceil_div(shape.columns, block), work)


def _blocks(plan: ProductPlan, shape: Shape, tiles: int, panels: int, work: int) -> tuple[int, int]:
    """Into how many blocks the tiles and the panels are cut."""
    team, (chunk_segments, chunk_run) = threads.count(), shape.chunk
    most_panels = plan.block_bytes // (chunk_segments * chunk_run * plan.width * plan.itemsize)
    rows, columns = ceil_div(shape.rows, _MOST_TASK_ROWS), ceil_div(panels, most_panels)
    wanted = ceil_div(_TASKS_PER_THREAD * team, shape.batch) if team > 1 else 1
    wanted = max(min(wanted, work // _LEAST_TASK_WORK), work // _MOST_TASK_WORK)
    # Each cut of one factor means reading or packing the other once more.
    row_cost = shape.columns * _READING[plan.right] * (1 if shape.chunks * columns > 1 else 0.25)
    column_cost = shape.rows * _READING[plan.left] / shape.groups
    while rows * columns < tiles * panels and (
        rows * columns < wanted
        or (rows * columns < 2 * wanted and shape.batch * rows * columns % team and wanted >= team)
    ):
        if columns == panels or (rows < tiles and rows * row_cost <= columns * column_cost):
            rows += 1
        else:
            columns += 1
    return rows, columns
