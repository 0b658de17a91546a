"""Emits attention with a query in each lane, so that the softmax never combines lanes.

Scratch memory has a chunk's scores and values, a panel's results, and then for each panel its
peaks, totals, queries and sums. A row of a panel is one feature, or one key, of all its queries.
"""

import math
from collections.abc import Callable, Iterator

from daphne_kernels.simd.attention.head import Block, normalizer, shift_for
from daphne_kernels.simd.attention.plan import (
    CHUNK,
    PADDING,
    PANEL_VECTORS,
    AttentionPlan,
    Sizes,
)
from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Int, Pointer, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import where
from daphne_kernels.simd.codegen.vector_math import function_of
from daphne_kernels.simd.lines.line import folded, larger, like, pieces

_SHORT_TILE = 4  # rows
_KEYS_AT_ONCE = 2  # in the softmax


class Panels:
    def __init__(self, code: TaskCode, plan: AttentionPlan, sizes: Sizes[Int], block: Block):
        self.code, self.plan, self.sizes, self.block = code, plan, sizes, block
        self.width = width = PANEL_VECTORS * code.lanes
        self.scores = code.scratch()
        self.values = self.scores + (CHUNK + max(PADDING, code.lanes)) * width
        self.results = self.values + sizes.output_room * CHUNK
        self.states = self.results + sizes.output_room * width

    def run(self) -> None:
        code, sizes, block, width = self.code, self.sizes, self.block, self.width
        for first, count, state in self._panels():
            state.store(like(code.zeros(width), -math.inf))
            (state + width).store(code.zeros(width))
            self._sums(state).clear(sizes.output_room * width)
            queries = block.queries + first * sizes.query_step
            for place, column in self._columns(queries, sizes.query_step, count, sizes.features):
                (state + 2 * width + place).store(column * block.scale)
        all_keys = block.keys_for(block.count)
        for key in code.range(0, all_keys, CHUNK):
            values = block.values + key * sizes.value_step
            rows = (all_keys - key).at_most(CHUNK)
            for row in code.range(0, rows):
                copy = self.values + row * sizes.output_room
                self._copy(values + row * sizes.value_step, copy)
                # A tile may read on, and stale cells could be subnormal, which is slow.
                (copy + sizes.outputs).store(code.zeros(_SHORT_TILE))
            for first, count, state in self._panels():
                keys = (block.keys_for(first + count) - key).at_most(CHUNK)
                with code.when(keys > 0):
                    self._score(state, key, keys)
                    self._mask(first, count, key, keys)
                    self._mix(state, keys, self._weigh(state, keys))
        for first, count, state in self._panels():
            self._finish(state, block.result + first * block.result_step, count)

    def _panels(self) -> Iterator[tuple[Int, Int, Pointer]]:
        """The first query of each, their number, and the panel's memory."""
        rows = self.sizes.feature_room + self.sizes.output_room + 2
        for first in self.code.range(0, self.block.count, self.width):
            yield first, (self.block.count - first).at_most(self.width), self.states + first * rows

    def _sums(self, state: Pointer) -> Pointer:
        return state + (self.sizes.feature_room + 2) * self.width

    def _columns(
        self, source: Pointer, step: Int, queries: Int, length: Int
    ) -> Iterator[tuple[Int, Vector]]:
        """Transposes a row for each query. Gives each vector with its place in a panel."""
        code, lanes = self.code, self.code.lanes
        for first in code.range(0, self.width, lanes):
            rows = [source + (first + lane).at_most(queries - 1) * step for lane in range(lanes)]
            for at in code.range(0, length, lanes):
                mask, place = code.lanes_between(0, length - at), at * self.width + first
                square = transpose.columns(code, [row + at for row in rows], mask)
                for nth, column in enumerate(square):
                    yield place + nth * self.width, column

    def _copy(self, source: Pointer, target: Pointer) -> None:
        for piece in pieces(self.code, self.sizes.outputs, 1):
            piece.store(target, piece.of(source))

    def _product(
        self,
        rows: Int,
        row_at: Callable[[Int], Pointer],
        step: Int | int,
        panel: Pointer,
        terms: Int,
    ) -> Iterator[tuple[Int, Vector]]:
        """Rows, whose cells lie `step` apart, times a panel. Gives vectors with their places.

        The last tiles are short where that wastes fewer rows.
        """
        code, width = self.code, self.width
        tall = 6 if self.plan.unit.registers < 32 else PADDING
        whole, left = divmod(rows, tall)
        if tall % _SHORT_TILE:
            whole = ((left > 0) & (left < 3) & (whole > 0)).select(whole - 1, whole)
        middle = (left > _SHORT_TILE).select(whole + 1, whole) * tall
        for start, stop, height in ((0, middle, tall), (middle, rows, _SHORT_TILE)):
            for first in code.range(start, stop, height):
                sources = [row_at(first + nth) for nth in range(height)]
                code.vacate_registers()
                tile = code.tile(height, PANEL_VECTORS)
                for term in code.range(0, terms):
                    at, vectors = term * step, (panel + term * width).vectors(PANEL_VECTORS)
                    code.add_outer_product(tile, ((e + at).broadcast() for e in sources), vectors)
                for row in range(height):
                    left_half, right_half = (tile[row, nth].value for nth in range(PANEL_VECTORS))
                    yield (first + row) * width, left_half.pick(range(width), right_half)

    def _score(self, state: Pointer, key: Int, keys: Int) -> None:
        sizes, queries = self.sizes, state + 2 * self.width

        def row_at(row: Int) -> Pointer:
            return self.block.keys + (key + row.at_most(keys - 1)) * sizes.key_step

        for place, scores in self._product(keys, row_at, 1, queries, sizes.features):
            (self.scores + place).store(scores)

    def _mask(self, first: Int, queries: Int, key: Int, keys: Int) -> None:
        """Minus infinity is added and not stored, so that a NaN stays, as in the reference."""
        code, width, step = self.code, self.width, self.sizes.mask_query_step
        mask, lowest = self.block.mask + key, like(code.zeros(width), -math.inf)

        def add(place: Int, cells: Vector) -> None:
            scores = self.scores + place
            scores.store(scores.load(cells.ir.type.count) + cells)

        if self.plan.mask == "keys":
            for row in code.range(0, keys):
                add(row * width, (mask + row).load(1).pick([0] * width))
        elif self.plan.mask:
            for place, column in self._columns(mask + first * step, step, queries, keys):
                add(place, column)
        seen = self.block.first_sees + first - key
        for row in code.range(seen.at_least(0), keys):
            is_hidden = code.lanes_between(0, row - seen + 1, width)
            add(row * width, where(is_hidden, lowest, code.zeros(width)))
        (self.scores + keys * width).store(lowest)  # to fill the last round of the softmax

    def _weigh(self, state: Pointer, keys: Int) -> Pointer:
        """Turns scores into weights. Gives the place of the factors for the earlier sums."""
        code, width, lanes = self.code, self.width, _KEYS_AT_ONCE * self.width
        repeated, earlier = [*range(width)] * _KEYS_AT_ONCE, state.load(width)
        peaks = Variable(earlier.pick(repeated))
        for at in code.range(0, keys * width, lanes):
            peaks.value = larger((self.scores + at).load(lanes), peaks.value)
        state.store(peak := folded(peaks.value, width, larger))
        shift, totals = shift_for(peak), Variable(code.zeros(lanes))
        self.results.store(function_of("decay", earlier - shift))
        for at in code.range(0, keys * width, lanes):
            weights = function_of("decay", (self.scores + at).load(lanes) - shift.pick(repeated))
            (self.scores + at).store(weights)
            totals.value += weights
        total = folded(totals.value, width, Vector.__add__)
        (state + width).store(
            total.plus_product((state + width).load(width), self.results.load(width))
        )
        return self.results

    def _mix(self, state: Pointer, keys: Int, factors: Pointer) -> None:
        sizes, sums, width = self.sizes, self._sums(state), self.width
        for place, mixed in self._product(
            sizes.outputs,
            lambda row: self.values + row,
            sizes.output_room,
            self.scores,
            keys,
        ):
            (sums + place).store(
                mixed.plus_product((sums + place).load(width), factors.load(width))
            )

    def _finish(self, state: Pointer, result: Pointer, queries: Int) -> None:
        code, sizes, lanes, width = self.code, self.sizes, self.code.lanes, self.width
        for first in code.range(0, queries, lanes):
            factors = normalizer((state + width + first).load())
            for at in code.range(0, sizes.outputs, lanes):
                sums = self._sums(state) + (at * width + first)
                square = [(sums + nth * width).load() * factors for nth in range(lanes)]
                for nth, cells in enumerate(transpose.transposed(code, square)):
                    (self.results + ((first + nth) * sizes.output_room + at)).store(cells)
        for row in code.range(0, queries):
            self._copy(
                self.results + row * sizes.output_room, result + row * self.block.result_step
            )
