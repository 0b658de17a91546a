"""Generates the table of addresses from which a tile reads the left factor.

It has an entry for each segment of a chunk and each row of the tile.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, Variable
from daphne_kernels.simd.matmul.plan import MOST_ROWS, PACKED_TILES, ProductPlan, Sizes, Windows


class Table:
    """Integers in memory, named as the fields of a tuple. Loading each late spares registers."""

    def __init__(self, start: Pointer, fields: tuple[str, ...]) -> None:
        self._start, self._fields = start, fields
        self.end = start + len(fields)

    def __getattr__(self, name: str) -> Int:
        return (self._start + self._fields.index(name)).integer()


class Chunk(NamedTuple):
    first_segment: Int
    segments: Int
    first_term: Int  # of each run
    terms: Int


class LeftFactor:
    def __init__(
        self, code: Code, plan: ProductPlan, sizes: Any, zeros: Int, table: Int, copies: Int
    ) -> None:
        self.code, self.plan, self.zeros, self.copies = code, plan, zeros, copies
        self.sizes: Sizes[Int] = sizes
        self.windows: Any = Table(sizes.end, Windows._fields)
        self.table = code.integers(table)
        # From one term to the next, in cells.
        self.step = MOST_ROWS if plan.left == "columns" else 1

    def first_row(self, tile: Int) -> Int:
        sizes = self.sizes
        return (tile * self.plan.rows - (tile - sizes.tall_tiles).at_least(0)).at_most(sizes.rows)

    def locate(
        self, start: Int, chunk: Chunk, tiles: tuple[Int, Int], tile: Int, first: Int, rows: Int
    ) -> None:
        """Fill the table for one of a task's tiles. Rows beyond its last get any valid address."""
        if self.plan.left == "windows":
            self._windows(start, chunk, first)
        elif self.plan.left == "columns":
            self._columns(start, chunk, tiles, tile)
        else:
            self._rows(start, chunk, first, rows)

    def segments(self, chunk: Chunk) -> Iterator[Int]:
        has_several = self.plan.left in ("segments", "windows")
        return self.code.range(0, chunk.segments) if has_several else iter([self.code.integer(0)])

    def _rows(self, start: Int, chunk: Chunk, first: Int, rows: Int) -> None:
        sizes, step = self.sizes, self.sizes.left_step
        for segment in self.segments(chunk):
            address = start + chunk.first_term * self.plan.itemsize + first * step
            if self.plan.left == "segments":
                address += (chunk.first_segment + segment) * sizes.left_segment_step
            for row in range(self.plan.rows):
                self._enter(segment, row, address)
                address = (rows > row + 1).select(address + step, address)

    def _columns(self, start: Int, chunk: Chunk, tiles: tuple[Int, Int], tile: Int) -> None:
        """In place, each term would be in a line of its own. The sum must be a single run."""
        code, sizes, itemsize = self.code, self.sizes, self.plan.itemsize
        nth, tile_bytes = (
            divmod(tile - tiles[0], PACKED_TILES)[1],
            chunk.terms * MOST_ROWS * itemsize,
        )
        with code.when(nth < 1):
            step, count = sizes.left_step, (tiles[1] - tile).at_most(PACKED_TILES)
            for some in code.range(0, chunk.terms, MOST_ROWS):
                for later in code.range(0, count):
                    first = self.first_row(tile + later)
                    source = start + chunk.first_term * step + first * itemsize
                    target = code.floats(self.copies + later * tile_bytes)
                    inside = code.lanes_between(0, sizes.rows - first, MOST_ROWS)
                    for term in code.range(some, (some + MOST_ROWS).at_most(chunk.terms)):
                        cells = code.floats(source + term * step).load(MOST_ROWS, inside)
                        (target + term * MOST_ROWS).store(cells)
                        (
                            code.floats(source + term * step) + PACKED_TILES * self.plan.rows
                        ).prefetch()
        for row in range(self.plan.rows):
            self._enter(code.integer(0), row, self.copies + nth * tile_bytes + row * itemsize)

    def _windows(self, start: Int, chunk: Chunk, first: Int) -> None:
        code, windows, rows = self.code, self.windows, self.plan.rows
        line, first_x = divmod(first, windows.out_width)
        image, out_y, out_x = map(Variable, (*divmod(line, windows.out_height), first_x))
        start += chunk.first_term * code.itemsize

        def corner(pixels: int) -> tuple[Int, Int, Int, Flag]:
            """A window's address, y and x, and whether any of so many in a row meets the edge."""
            y = out_y.value * windows.stride_y - windows.padding_y
            x = out_x.value * windows.stride_x - windows.padding_x
            origin = start + image.value * windows.image_step
            origin += (y * windows.width + x) * windows.pixel_cells * code.itemsize
            below = windows.height - windows.reach_y - y
            beside = windows.width - windows.reach_x - x - windows.stride_x * (pixels - 1)
            return origin, y, x, y.at_most(x).at_most(below.at_most(beside)) < 0

        origin, _, _, meets_edge = corner(rows)
        with code.either(meets_edge) as (one_by_one, all_at_once):
            with all_at_once:
                step = self.sizes.left_step
                for segment, (offset, _, _) in self._taps(chunk):
                    for nth in range(rows):
                        self._enter(segment, nth, origin + offset + step * nth)
            with one_by_one:
                for row in code.range(0, rows):
                    self._window(chunk, row, *corner(1))
                    with code.when(first + row + 1 < self.sizes.rows):
                        out_x.value += 1
                        with code.when(~(out_x.value < windows.out_width)):
                            goes_on = out_y.value + 1 < windows.out_height
                            out_x.value = code.integer(0)
                            out_y.value = goes_on.select(out_y.value + 1, 0)
                            image.value += goes_on.select(0, 1)

    def _taps(self, chunk: Chunk) -> Iterator[tuple[Int, list[Int]]]:
        for segment in self.code.range(0, chunk.segments):
            entry = self.windows.end + (chunk.first_segment + segment) * 3
            yield segment, [(entry + nth).integer() for nth in range(3)]

    def _window(self, chunk: Chunk, row: Int, origin: Int, y: Int, x: Int, is_cut: Flag) -> None:
        with self.code.either(is_cut) as (cut, whole):
            with cut:
                for segment, (offset, dy, dx) in self._taps(chunk):
                    self._at_edge(segment, row, origin + offset, y + dy, x + dx)
            with whole:
                for segment, (offset, _, _) in self._taps(chunk):
                    self._enter(segment, row, origin + offset)

    def _at_edge(self, segment: Int, row: Int, address: Int, y: Int, x: Int) -> None:
        """Padding is read from zeros. A segment that is padding in part is copied."""
        code, windows = self.code, self.windows
        first, stop = (0 - x).at_least(0), (windows.width - x).at_most(windows.span)
        is_read = (y > -1) & (y < windows.height) & (first < stop)
        self._enter(segment, row, is_read.select(address, self.zeros))
        with code.when(is_read & (stop - first < windows.span)):
            run, cells = self.sizes.run, windows.pixel_cells
            # Rows are copied in order, so a store that overruns harms nothing.
            copy = self.copies + (row * self.sizes.chunk_segments + segment) * run * code.itemsize
            for at in code.range(0, run, code.lanes):
                inside = code.lanes_between(first * cells - at, stop * cells - at)
                (code.floats(copy) + at).store((code.floats(address) + at).load(mask=inside))
            self._enter(segment, row, copy)

    def _enter(self, segment: Int, row: Int | int, address: Int) -> None:
        entry = self.table + (segment * self.plan.rows + row)
        self.code.emit.store(address.ir, entry.ir, align=8)
