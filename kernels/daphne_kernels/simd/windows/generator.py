"""Generates small windows, with vectors across channels. A task is a chunk of one output row.

A tile of outputs first lists the addresses of the pixels under it, and then goes through the
channels. So one loop serves any size, padding and dilation, at the edges too.
"""

from llvmlite import ir

from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.epilogue import EpilogueCode
from daphne_kernels.simd.windows.plan import TILE, Arguments, Sizes, WindowPlan

_I64 = ir.IntType(64)


def generate(plan: WindowPlan) -> Code:
    split = len(Arguments._fields)
    code = TaskCode(plan.unit, plan.itemsize, split + len(plan.accesses))
    given = Arguments(*code.arguments[:split])
    table = code.integers(given.sizes)
    sizes = Sizes(*((table + at).integer() for at in range(len(Sizes._fields))))
    if plan.height:
        sizes = sizes._replace(window_height=code.integer(plan.height))
    epilogue = EpilogueCode(code, plan.epilogue, plan.accesses, code.arguments[split:])
    chunks = (sizes.channels + sizes.chunk - 1) // sizes.chunk
    whole, single = (_Tile(code, plan, given, sizes, epilogue, count) for count in (TILE, 1))
    spacing, last = sizes.spacing, sizes.spacing * (TILE - 1)
    for task in code.tasks():
        row, chunk = divmod(task, chunks)
        for phase in code.range(0, spacing.at_most(sizes.out_width)):
            end = phase + (sizes.out_width - 1 - phase) // spacing * spacing
            done = Variable(phase)
            # A last tile overlaps the one before, if at least half of it is new.
            stop = (end - last < phase).select(0, end - spacing * (TILE // 2) + 1)
            for first in code.range(phase, stop, spacing * TILE):
                whole.compute(row, first.at_most(end - last), chunk * sizes.chunk)
                done.value = first + spacing * TILE
            for column in code.range(done.value, sizes.out_width, spacing):
                single.compute(row, column, chunk * sizes.chunk)
    return code


class _Tile:
    def __init__(
        self,
        code: TaskCode,
        plan: WindowPlan,
        given: Arguments[Int],
        sizes: Sizes[Int],
        epilogue: EpilogueCode,
        outputs: int,
    ) -> None:
        self.code, self.plan, self.given, self.sizes = code, plan, given, sizes
        self.epilogue, self.outputs, self.entries = epilogue, outputs, plan.table_row(outputs)
        self.mask = code.lanes_between(0, sizes.channels) if plan.is_masked else None
        self.pixel_bytes = sizes.channels * code.itemsize
        # For each entry of a row of the table, how far it lies past the first: in pixels and bytes.
        self.per_vector, emit = plan.unit.vector_bytes // 8, code.emit
        kind, self.distances = ir.VectorType(_I64, self.per_vector), []
        for first in range(0, self.entries, self.per_vector):
            places = [divmod(at, plan.step) for at in range(first, first + self.per_vector)]
            outputs_before, taps_before = (kind(list(each)) for each in zip(*places, strict=True))
            pixels = emit.add(
                emit.mul(outputs_before, self._repeated(sizes.spacing * sizes.stride_across)),
                emit.mul(taps_before, self._repeated(sizes.dilation_across)),
            )
            self.distances.append((pixels, emit.mul(pixels, self._repeated(self.pixel_bytes))))

    def compute(self, row: Int, column: Int, first_channel: Int) -> None:
        """`row` counts through all images."""
        code, sizes = self.code, self.sizes
        self._list_pixels(row, column)
        pixel = row * sizes.out_width + column
        stop = (first_channel + sizes.chunk).at_most(sizes.channels)
        last = (sizes.channels - code.lanes).at_least(0)
        for start in code.range(first_channel, stop, code.lanes):
            channel = start.at_most(last)  # the last vector overlaps the one before
            weights = code.floats(self.given.weights)
            if self.plan.combination == "products":
                weights += start * (sizes.window_height * self.plan.taps)
            cells = [pixel * sizes.channels + channel]
            while len(cells) < self.outputs:
                cells.append(cells[-1] + sizes.spacing * sizes.channels)
            # With no store among them, the epilogues share the operands that they load.
            finished = [
                self.epilogue(total, channel, cell, self.mask)
                for total, cell in zip(self._totals(channel, weights), cells, strict=True)
            ]
            for vector, cell in zip(finished, cells, strict=True):
                (code.floats(self.given.result) + cell).store(vector, self.mask)

    def _repeated(self, number: Int) -> ir.Value:
        return self.code.repeat(number.ir, self.per_vector)

    def _list_pixels(self, row: Int, column: Int) -> None:
        code, sizes, emit = self.code, self.sizes, self.code.emit
        image, out_row = divmod(row, sizes.out_height)
        left = column * sizes.stride_across - sizes.padding_left
        start = self.given.images + image * sizes.image_step + left * self.pixel_bytes
        columns = [emit.add(pixels, self._repeated(left)) for pixels, _ in self.distances]
        padding = self._repeated(self.given.padding)
        for tap in code.range(0, sizes.window_height):
            y = out_row * sizes.stride_down - sizes.padding_above + tap * sizes.dilation_down
            width = self._repeated(((y > -1) & (y < sizes.height)).select(sizes.width, 0))
            first = self._repeated(start + y * (sizes.width * self.pixel_bytes))
            for nth, (_, offsets) in enumerate(self.distances):
                inside = emit.icmp_unsigned("<", columns[nth], width)
                addresses = Vector(code, emit.select(inside, emit.add(first, offsets), padding))
                (code.scratch(8) + (tap * self.entries + nth * self.per_vector)).store(addresses)

    def _totals(self, channel: Int, weights: Pointer) -> list[Vector]:
        code, plan = self.code, self.plan
        neutral = code.constant(float("-inf")) if plan.combination == "maximum" else code.zeros()
        totals = [Variable(neutral) for _ in range(self.outputs)]
        unrolled = map(code.integer, range(plan.height))
        for row in unrolled if plan.height else code.range(0, self.sizes.window_height):
            table = (code.scratch(8) + row * self.entries).pinned()
            own = (weights + row * (plan.taps * code.lanes)).pinned()
            for first in range(0, plan.taps, TILE):
                self._add_taps(
                    totals, range(first, min(first + TILE, plan.taps)), table, channel, own
                )
        if plan.combination == "products":
            bias = (code.floats(self.given.bias) + channel).load(mask=self.mask)
            return [each.value + bias for each in totals]
        if plan.combination == "mean":
            return [lanewise.divide(each.value, weights.broadcast()) for each in totals]
        return [each.value for each in totals]

    def _add_taps(
        self,
        totals: list[Variable[Vector]],
        taps: range,
        table: Pointer,
        channel: Int,
        weights: Pointer,
    ) -> None:
        code, plan = self.code, self.plan
        if plan.combination == "products":
            factors = {tap: (weights + tap * code.lanes).load(mask=self.mask) for tap in taps}
        for column in range(taps.start, taps.stop + (len(totals) - 1) * plan.step):
            uses = [(total, column - nth * plan.step) for nth, total in enumerate(totals)]
            if not (uses := [(total, tap) for total, tap in uses if tap in taps]):
                continue
            cells = (code.floats((table + column).integer()) + channel).load(mask=self.mask)
            for total, tap in uses:
                if plan.combination == "products":
                    total.add_product(cells, factors[tap])
                elif plan.combination == "mean":
                    total.value += cells
                else:
                    total.value = larger(total.value, cells)


def larger(total: Vector, cells: Vector) -> Vector:
    """NaN if either is. It needs no blend, and windows that share the cells share half the work."""
    largest = lanewise.where(lanewise.compare(cells, ">", total), cells, total)
    return largest - lanewise.where(lanewise.is_nan(cells), cells, cells.code.zeros())
