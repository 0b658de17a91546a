"""Generates the product. A task is a block of tiles of rows, times a block of panels of columns."""

from itertools import accumulate
from typing import Any, NamedTuple

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, TaskCode, Tile, Variable, Vector
from daphne_kernels.simd.codegen.epilogue import EpilogueCode
from daphne_kernels.simd.matmul import packing_generator
from daphne_kernels.simd.matmul.left import Chunk, LeftFactor, Table
from daphne_kernels.simd.matmul.plan import UNROLL, ProductPlan, Sizes
from daphne_kernels.system.machine import LINE_BYTES

_SHORT_EPILOGUE = 14  # instructions for a vector; a longer one is not repeated for a whole tile


def generate(plan: ProductPlan) -> Code:
    return _Product(plan).code


class _Block(NamedTuple):
    batch: Int
    tiles: tuple[Int, Int]
    panels: tuple[Int, Int]


class _Place(NamedTuple):
    """A tile's part of the result."""

    row: Int
    rows: Int
    column: Int
    columns: Int
    cell: Int


class _Product:
    def __init__(self, plan: ProductPlan) -> None:
        self.plan = plan
        self.code = code = TaskCode(plan.unit, plan.itemsize, 6 + len(plan.accesses))
        table, left, self.right, self.bias, self.zeros, self.result, *others = code.arguments
        sizes: Any = Table(code.integers(table), Sizes._fields)
        self.sizes: Sizes[Int] = sizes
        scratch = Int(code, code.emit.ptrtoint(code.scratch().ir, table.ir.type))
        self.sums, addresses, copies, self.panels = (
            scratch + at for at in accumulate(plan.scratch_parts[:-1], initial=0)
        )
        self.left = LeftFactor(code, plan, sizes, self.zeros, addresses, copies)
        self.epilogue = EpilogueCode(code, plan.epilogue, plan.accesses, others)
        self.packed = Variable(code.integer(-1))  # the source of the panels in scratch memory
        for task in code.tasks():
            block = self._block(task)
            start = left + block.batch * sizes.left_batch_step
            for number in code.range(0, sizes.chunks):
                chunk = self._chunk(number)
                panels = self._panels(block, number, chunk)
                self._aim_prefetch(task, block, number)
                for tile in code.range(*block.tiles):
                    self.left.locate(start, chunk, block.tiles, tile)
                    self._row_of_tiles(block, number, chunk, tile, panels)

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
        key = block.panels[0] + sizes.right_batch_step.at_most(1).at_least(-1) * (
            block.batch * sizes.panels
        )
        with code.when((sizes.chunks + key.differs(self.packed.value).select(1, 0)) > 1):
            self.packed.value = key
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

    def _prefetch_results(self, place: _Place) -> None:
        """Those of the tile below. The processor does not foresee so many short runs."""
        plan, pitch = self.plan, self.sizes.columns * self.plan.itemsize
        wholes = [address for access, address in self.epilogue.operands if access == "whole"]
        below = place.cell * plan.itemsize + pitch * plan.rows
        for start in (self.result, *wholes):
            for row in range(plan.rows):
                for offset in range(0, plan.width * plan.itemsize, LINE_BYTES):
                    self.code.floats(start + below + pitch * row + offset).prefetch()

    def _prefetch_rows(self, fetched: Variable[Int], share: Int) -> None:
        """So many more bytes of each row of the tile below, in the chunk's first segment."""
        code, rows, step = self.code, self.plan.rows, self.sizes.left_step
        below = self.left.table.integer() + step * rows
        start = (fetched.value + (LINE_BYTES - 1)) // LINE_BYTES * LINE_BYTES
        fetched.value += share
        for at in code.range(start, fetched.value, LINE_BYTES):
            for row in range(rows):
                code.floats(below + at + step * row).prefetch()

    def _row_of_tiles(
        self, block: _Block, number: Int, chunk: Chunk, tile: Int, panels: Int
    ) -> None:
        code, plan, sizes = self.code, self.plan, self.sizes
        row = self.left.first_row(tile)
        rows = self.left.first_row(tile + 1) - row
        row_cell, panel_bytes = (
            (block.batch * sizes.rows + row) * sizes.columns,
            self._panel_bytes(),
        )
        has_groups = plan.left == "windows"
        first = block.panels[0]
        group, nth = map(
            Variable, divmod(first, sizes.group_panels) if has_groups else (code.integer(0), first)
        )
        fetched = Variable(code.integer(0))
        share = (chunk.terms * plan.itemsize - 1) // (block.panels[1] - first) + 1
        for panel in code.range(0, block.panels[1] - first):
            column, skipped = nth.value * plan.width, code.integer(0)
            columns = sizes.group_columns - column
            if has_groups:
                column += group.value * sizes.group_columns
                skipped = group.value * sizes.run
            place = _Place(row, rows, column, columns, row_cell + column)
            sums = code.tile(plan.rows, plan.vectors)
            weights = panels + panel * panel_bytes
            self._prefetch_results(place)
            if plan.left != "columns":
                self._prefetch_rows(fetched, share)
            code.vacate_registers()
            with code.either(rows < plan.rows) as (short, tall):
                with short:
                    self._multiply(sums, plan.rows - 1, chunk, skipped, weights)
                with tall:
                    self._multiply(sums, plan.rows, chunk, skipped, weights)
            self._store(sums, place, number)
            nth.value += 1
            if has_groups:
                goes_on = nth.value < sizes.group_panels
                group.value += goes_on.select(0, 1)
                nth.value = goes_on.select(nth.value, 0)

    def _multiply(self, sums: Tile, rows: int, chunk: Chunk, skipped: Int, weights: Int) -> None:
        code, plan, step = self.code, self.plan, self.left.step
        position, whole = Variable(weights), chunk.terms // UNROLL * UNROLL
        for segment in code.range(0, chunk.segments):
            entries = self.left.table + segment * plan.rows
            starts = [code.floats((entries + row).integer()) for row in range(rows)]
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

    def _store(self, sums: Tile, place: _Place, number: Int) -> None:
        """Add the bias or the earlier chunks' sums. After the last chunk, apply the epilogue."""
        code, plan, sizes, lanes = self.code, self.plan, self.sizes, self.code.lanes
        pitch, is_first, is_last = sizes.columns, number < 1, number + 2 > sizes.chunks
        target = code.floats(self.result) + place.cell
        bias = self.zeros if plan.has_row_bias else self.bias + place.column * sizes.bias_step
        earlier = code.floats(bias).where(is_first, target)
        earlier_pitch = is_first.select(0, pitch)

        def finished(total: Vector, row: Int, at: Int, mask: Flag | None) -> Vector:
            if plan.has_row_bias:
                total += (code.floats(self.bias) + (place.row + row)).broadcast()
            return self.epilogue(total, place.column + at, place.cell + row * pitch + at, mask)

        def store(total: Vector, row: Int, at: Int, mask: Flag | None = None) -> None:
            held = Variable(total + (earlier + (row * earlier_pitch + at)).load(mask=mask))
            with code.when(is_last):
                held.value = finished(held.value, row, at, mask)
            (target + (row * pitch + at)).store(held.value, mask)

        def from_registers() -> None:
            def each_row(finishes: bool) -> None:
                for row in range(plan.rows):
                    if row == plan.rows - 1:
                        with code.when(place.rows > row):
                            one_row(row, finishes)
                    else:
                        one_row(row, finishes)

            def one_row(row: int, finishes: bool) -> None:
                before, after = earlier + earlier_pitch * row, target + pitch * row
                for nth in range(plan.vectors):
                    total = sums[row, nth].value + (before + nth * lanes).load()
                    if finishes:
                        total = finished(total, code.integer(row), code.integer(nth * lanes), None)
                    (after + nth * lanes).store(total)

            if is_short and (plan.epilogue or plan.has_row_bias):
                with code.either(is_last) as (last, other):
                    with last:
                        each_row(True)
                    with other:
                        each_row(False)
            else:
                each_row(False)

        def through_memory() -> None:
            held = code.floats(self.sums)
            for (nth_row, nth), total in sums.items():
                (held + (nth_row * plan.width + nth * lanes)).store(total.value)
            columns = place.columns.at_most(plan.width)
            whole = columns // lanes * lanes
            for at in code.range(0, whole, lanes):
                for row in code.range(0, place.rows):
                    store((held + (row * plan.width + at)).load(), row, at)
            with code.when(whole < columns):
                mask = code.lanes_between(0, columns - whole)
                for row in code.range(0, place.rows):
                    store((held + (row * plan.width + whole)).load(), row, whole, mask)

        is_short = _instructions(plan) <= _SHORT_EPILOGUE
        is_whole = (place.columns > plan.width - 1) & (place.rows > plan.rows - 2)
        with code.either(is_whole if is_short else is_whole & ~is_last) as (whole, otherwise):
            with whole:
                from_registers()
            with otherwise:
                through_memory()


def _instructions(plan: ProductPlan) -> int:
    """That the epilogue computes with, for one vector."""
    code = Code(plan.unit, plan.itemsize, len(plan.accesses))
    EpilogueCode(code, plan.epilogue, plan.accesses, code.arguments)(code.zeros(), 0, 0)
    moves = ("inttoptr", "getelementptr", "load", "insertelement", "shufflevector")
    return sum(each.opname not in moves for each in code.emit.block.instructions)
