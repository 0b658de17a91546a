"""Generates the code that moves views of operands into scratch memory, and results back."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Index, Int, Pointer, Vector
from daphne_kernels.simd.codegen.transpose import transposed
from daphne_kernels.simd.conv.views import View, Views

WIDEST_SHUFFLED_STRIDE = 4
UNROLLED_ROW_VECTORS = 4


class Planes(NamedTuple):
    """Some channels of one image of an operand."""

    start: Pointer
    cells: int  # in each
    number: Index

    def vector(self, first: Int) -> list[Pointer]:
        """A vector's worth of planes. Earlier ones stand in for any beyond the last."""
        code = self.start.code
        if isinstance(self.number, int) and self.number % code.lanes == 0:
            start = self.start + first.at_most(self.number - code.lanes) * self.cells
            return [start + lane * self.cells for lane in range(code.lanes)]
        numbers = [(first + lane).at_most(self.number - 1) for lane in range(code.lanes)]
        return [self.start + number * self.cells for number in numbers]


class Run(NamedTuple):
    """A run of a view: where it starts in the operand, which may be in the padding."""

    view: View
    origin: Int

    def reader(self, at: Int) -> Callable[[Pointer], Vector]:
        """Reads a vector of the run from a row of the operand, with zeros for the padding."""
        step = self.view.source_step
        x = self.origin + at * step
        stop = (self.view.size - x).at_most((self.view.length - at) * step)
        read = reader(x.code, 0 - x, stop, step)
        return lambda row: read(row + x)


def runs(code: Code, view: View, first_step: Int) -> Iterator[tuple[Int, Run]]:
    """Loop over the runs of a view, giving where each is packed too."""
    for tap in code.unrolled(0, view.runs, most=1):
        origin = first_step * view.stride + tap * view.dilation - view.padding
        yield tap * view.length, Run(view, origin)


def rows_of(code: Code, view: View, first_step: Int) -> Iterator[tuple[Int, Int]]:
    """Loop over the rows of a view, giving the number of each once packed and in the operand."""
    for packed, run in runs(code, view, first_step):
        for row in code.range(0, view.length):
            yield packed + row, run.origin + row * view.source_step


def reader(code: Code, start: Index, stop: Index, step: int = 1) -> Callable[[Pointer], Vector]:
    """Reads cells `step` apart. Those not from `start` up to `stop` are zeros, and not touched."""
    span = code.lanes * step
    shuffled = step <= WIDEST_SHUFFLED_STRIDE
    mask = code.lanes_between(start, stop, span) if shuffled else None

    def read(cells: Pointer) -> Vector:
        if shuffled and isinstance(cells.step, int):
            loaded = cells.load(span, mask)
            return loaded if step == 1 else loaded.pick(range(0, span, step))
        slot = code.reserve(code.zeros().ir.type)
        gathered = code.floats(Int(code, code.emit.ptrtoint(slot, ir.IntType(64))))
        gathered.store(code.zeros())
        first, last = (
            (code.integer(end).at_least(0) + (step - 1)) // step for end in (start, stop)
        )
        for lane in code.range(first, last.at_most(code.lanes)):
            (gathered + lane).store((cells + lane * step).load(1))
        return gathered.load()

    return read


def pack_plane(plane: Pointer, views: Views, top: Int, left: Int, target: Pointer) -> None:
    """Copy what the views see of a plane. The last vector overruns the copy."""
    code, (rows, columns), length = plane.code, views, views[1].length
    for packed, y in rows_of(code, rows, top):
        row, source = target + packed * columns.cells, plane + y * columns.size
        with code.either(y.within(rows.size)) as (in_image, in_padding):
            with in_image:
                for start, run in runs(code, columns, left):
                    for x in code.unrolled(0, length, code.lanes, most=UNROLLED_ROW_VECTORS):
                        (row + (start + x)).store(run.reader(x)(source))
            with in_padding:
                row.clear(columns.cells)


def pack_across(
    planes: Sequence[Pointer], views: Views, top: Int, left: Int
) -> Iterator[tuple[Int, Vector]]:
    """Loop over the cells that the views see, giving each one's number and its planes' values."""
    code, (rows, columns) = top.code, views
    whole, rest = divmod(columns.length, code.lanes)

    def square(run: Run, row: Int, x: Int, first: Int, count: int) -> Iterator[tuple[Int, Vector]]:
        read = run.reader(x)
        cells = transposed(code, [read(plane + row) for plane in planes])
        return ((first + x + nth, cell) for nth, cell in enumerate(cells[:count]))

    for packed, y in rows_of(code, rows, top):
        first = packed * columns.cells
        with code.either(y.within(rows.size)) as (in_image, in_padding):
            with in_image:
                for start, run in runs(code, columns, left):
                    for x in code.unrolled(0, whole * code.lanes, code.lanes, most=1):
                        yield from square(run, y * columns.size, x, first + start, code.lanes)
                    if rest:
                        last = code.integer(whole * code.lanes)
                        yield from square(run, y * columns.size, last, first + start, rest)
            with in_padding:
                for cell in code.range(first, first + columns.cells):
                    yield cell, code.zeros()


def write_across(
    sums: Pointer, pitch: int, terms: Index, result: Pointer, row_cells: int, rows: Int
) -> None:
    """Write vectors that lie `pitch` apart as the columns of up to a vector's worth of rows."""
    code = sums.code
    for term in code.range(0, terms, code.lanes):
        inside = code.lanes_between(0, code.integer(terms) - term)
        first = sums + term * pitch
        vectors = transposed(code, [(first + nth * pitch).load() for nth in range(code.lanes)])
        for row, vector in enumerate(vectors):
            with code.when(rows > row):
                (result + term + row * row_cells).store(vector, inside)
