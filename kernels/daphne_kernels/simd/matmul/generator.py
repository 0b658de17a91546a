"""Generates the product. A task is a block of tiles of rows, times a block of panels of columns."""

from itertools import accumulate
from typing import Any, NamedTuple

from daphne_kernels.simd.codegen.builder import (
    Code,
    Int,
    Pointer,
    TaskCode,
    Tile,
    Variable,
)
from daphne_kernels.simd.matmul import packing_generator
from daphne_kernels.simd.matmul.left import Chunk, LeftFactor, Table
from daphne_kernels.simd.matmul.plan import UNROLL, ProductPlan, Sizes
from daphne_kernels.simd.matmul.results import Place, Results
from daphne_kernels.system.machine import LINE_BYTES


def generate(plan: ProductPlan) -> Code:
    return _Product(plan).code


class _Block(NamedTuple):
    batch: Int
    tiles: tuple[Int, Int]
    panels: tuple[Int, Int]


class _Product:
    def __init__(self, plan: ProductPlan) -> None:
        self.plan = plan
        self.code = code = TaskCode(plan.unit, plan.itemsize, 6 + len(plan.accesses))
        table, left, self.right, bias, zeros, result, *others = code.arguments
        sizes: Any = Table(code.integers(table), Sizes._fields)
        self.sizes: Sizes[Int] = sizes
        scratch = Int(code, code.emit.ptrtoint(code.scratch().ir, table.ir.type))
        sums, addresses, copies, self.panels = (
            scratch + at for at in accumulate(plan.scratch_parts[:-1], initial=0)
        )
        self.left = LeftFactor(code, plan, sizes, zeros, addresses, copies)
        self.results = Results(plan, sizes, result, bias, zeros, others, sums)
        # What scratch memory holds: the source of its panels, and the number of the first.
        self.packed = Variable(code.integer(0)), Variable(code.integer(0))
        for task in code.tasks():
            block = self._block(task)
            start = left + block.batch * sizes.left_batch_step
            for number in code.range(0, sizes.chunks):
                chunk = self._chunk(number)
                panels = self._panels(block, number, chunk)
                self._aim_prefetch(task, block, number)
                row = Variable(self.left.first_row(block.tiles[0]))
                for tile in code.range(*block.tiles):
                    height = (tile < sizes.tall_tiles).select(plan.rows, plan.rows - 1)
                    rows = height.at_most(sizes.rows - row.value)
                    self.left.locate(start, chunk, block.tiles, tile, row.value, rows)
                    self._row_of_tiles(block, number, chunk, row.value, rows, panels)
                    row.value += rows

    def _block(self, task: Int) -> _Block:
        sizes = self.sizes
        rest, column = divmod(task, sizes.column_blocks)
        batch, row = divmod(rest, sizes.row_blocks)

        def share(nth: Int, count: Int, blocks: Int) -> tuple[Int, Int]:
            return nth * count // blocks, (nth + 1) * count // blocks

        tiles = share(row, sizes.tiles, sizes.row_blocks)
        return _Block(batch, tiles, share(column, sizes.panels, sizes.column_blocks))

    def _chunk(self, number: Int) -> Chunk:
        sizes = self.sizes
        nth, part = divmod(number, sizes.parts)
        segment, term = nth * sizes.chunk_segments, part * sizes.chunk_run
        segments = (sizes.segments - segment).at_most(sizes.chunk_segments)
        return Chunk(segment, segments, term, (sizes.run - term).at_most(sizes.chunk_run))

    def _panel_bytes(self) -> Int:
        plan = self.plan
        return self.sizes.chunk_segments * self.sizes.chunk_run * (plan.width * plan.itemsize)

    def _source(self, block: _Block, number: Int, chunk: Chunk) -> Int:
        """Where the right factor's part for a block and a chunk starts."""
        plan, sizes = self.plan, self.sizes
        if plan.right == "panels":
            return self.right + (number * sizes.panels + block.panels[0]) * self._panel_bytes()
        start = self.right + block.batch * sizes.right_batch_step
        start += chunk.first_segment * sizes.right_segment_step
        outer, inner = chunk.first_term, block.panels[0] * plan.width
        if plan.right == "columns":
            outer, inner = inner, outer
        return start + outer * sizes.right_step + inner * plan.itemsize

    def _columns(self, block: _Block) -> Int:
        first, stop = (each * self.plan.width for each in block.panels)
        return stop.at_most(self.sizes.columns) - first

    def _panels(self, block: _Block, number: Int, chunk: Chunk) -> Int:
        """Pack them, unless they are packed already. Gives their address."""
        code, plan, sizes = self.code, self.plan, self.sizes
        source = self._source(block, number, chunk)
        if plan.right == "panels":
            return source
        pack = getattr(packing_generator, f"from_{plan.right}")
        # Where the sum is a single chunk, the previous task may have had the same panels.
        held, first = self.packed
        is_held = ~source.differs(held.value) & ~block.panels[0].differs(first.value)
        with code.when(~(is_held & (sizes.chunks < 2))):
            held.value, first.value = source, block.panels[0]
            for segment in code.range(0, chunk.segments):
                target = code.floats(self.panels) + segment * chunk.terms * plan.width
                pack(
                    source + segment * sizes.right_segment_step,
                    sizes.right_step,
                    chunk.terms,
                    self._columns(block),
                    plan.vectors,
                    lambda term, target=target: target + term * plan.width,
                    self._panel_bytes() // plan.itemsize,
                )
        return self.panels

    def _aim_prefetch(self, task: Int, block: _Block, number: Int) -> None:
        """At the next chunk, or the next task's first. All the tiles share the work evenly."""
        plan, sizes = self.plan, self.sizes
        goes_on = number + 1 < sizes.chunks
        later, number = self._block(goes_on.select(task, task + 1)), goes_on.select(number + 1, 0)
        chunk = self._chunk(number)
        self.ahead = Variable(self._source(later, number, chunk))
        tiles, round_bytes = block.tiles[1] - block.tiles[0], UNROLL * plan.width * plan.itemsize
        self.pace = ((tiles + (round_bytes - 1)) // tiles).at_most(LINE_BYTES)
        if plan.right != "panels":
            cells = chunk.terms if plan.right == "columns" else self._columns(later)
            self.run_bytes, self.pitch = cells * plan.itemsize, sizes.right_step
            self.run_end = Variable(self.ahead.value + self.run_bytes)

    def _prefetch(self) -> None:
        self.code.floats(self.ahead.value).prefetch()
        self.ahead.value += self.pace
        if self.plan.right != "panels":
            jumps = self.ahead.value > self.run_end.value
            self.run_end.value = jumps.select(self.run_end.value + self.pitch, self.run_end.value)
            self.ahead.value = jumps.select(self.run_end.value - self.run_bytes, self.ahead.value)

    def _prefetch_rows(self, panel: Int) -> None:
        """This panel's share of the next tile's rows, in the chunk's first segment."""
        code, sizes, rows = self.code, self.sizes, self.plan.rows
        start = panel * sizes.fetched_per_panel
        with code.when(start < sizes.fetched_bytes):
            step = sizes.left_step
            below = self.left.table.integer() + step * rows
            for at in code.range(start, start + sizes.fetched_per_panel, LINE_BYTES):
                for row in range(rows):
                    code.floats(below + at + step * row).prefetch()

    def _row_of_tiles(
        self, block: _Block, number: Int, chunk: Chunk, row: Int, rows: Int, panels: Int
    ) -> None:
        code, plan, sizes = self.code, self.plan, self.sizes
        row_cell, first = (block.batch * sizes.rows + row) * sizes.columns, block.panels[0]
        has_groups, weights = plan.left == "windows", Variable(panels)
        group, nth = map(
            Variable, divmod(first, sizes.group_panels) if has_groups else (code.integer(0), first)
        )
        for panel in code.range(0, block.panels[1] - first):
            if plan.left != "columns":
                self._prefetch_rows(panel)
            column, skipped = nth.value * plan.width, code.integer(0)
            if has_groups:
                skipped = column if plan.group_lanes else group.value * sizes.run
            sums = code.tile(plan.rows, plan.vectors)
            code.vacate_registers()
            with code.either(rows < plan.rows) as (short, tall):
                with short:
                    self._multiply(sums, plan.rows - 1, chunk, skipped, weights.value)
                with tall:
                    self._multiply(sums, plan.rows, chunk, skipped, weights.value)
            columns = sizes.group_columns - column
            if has_groups:
                column += group.value * sizes.group_columns
            place = Place(row, rows, column, columns, row_cell + column)
            self.results.store(sums, place, number < 1, number + 2 > sizes.chunks)
            weights.value += self._panel_bytes()
            nth.value += 1
            if has_groups:
                goes_on = nth.value < sizes.group_panels
                group.value += goes_on.select(0, 1)
                nth.value = goes_on.select(nth.value, 0)

    def _multiply(self, sums: Tile, rows: int, chunk: Chunk, skipped: Int, weights: Int) -> None:
        code, plan, step = self.code, self.plan, self.left.step
        position, whole = Variable(weights), chunk.terms // UNROLL * UNROLL
        for segment in self.left.segments(chunk):
            entries = self.left.table + segment * plan.rows
            starts = [code.floats((entries + row).integer()) for row in range(rows)]
            if plan.group_lanes:
                self._multiply_groups(sums, [start + skipped for start in starts], position)
                continue
            for first, stop, count in ((0, whole, UNROLL), (whole, chunk.terms, 1)):
                for term in code.range(skipped + first, skipped + stop, count):
                    panel = code.floats(position.value).pinned()
                    cells = [start + term * step for start in starts]
                    for later in range(count):
                        vectors = (panel + later * plan.width).vectors(plan.vectors)
                        factors = ((each + later * step).broadcast() for each in cells)
                        code.add_outer_product(sums, factors, vectors)
                    position.value += count * plan.width * plan.itemsize
                    if count > 1:
                        self._prefetch()

    def _multiply_groups(self, sums: Tile, starts: list[Pointer], position: Variable[Int]) -> None:
        """For one tap. In place of a broadcast, each group repeats a channel of its own."""
        code, size = self.code, self.plan.group_lanes
        weights = code.floats(position.value).pinned().vectors(size)
        for row, start in enumerate(starts):
            cells = start.load()
            for channel, vector in enumerate(weights):
                repeated = cells.pick([lane // size * size + channel for lane in range(code.lanes)])
                sums[row, 0].add_product(repeated, vector)
        position.value += size * code.lanes * code.itemsize
