"""Emits passes over one line of cells, which stays in the cache from one pass to the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.vector_math import SIDE_BY_SIDE

F64 = ir.DoubleType()


class Piece(NamedTuple):
    """The cells of a line that one round of a pass takes: one vector or several."""

    at: Int
    lanes: int
    mask: Flag | None

    def of(self, line: Pointer) -> Vector:
        return (line + self.at).load(self.lanes, self.mask)

    def store(self, line: Pointer, cells: Vector) -> None:
        (line + self.at).store(cells, self.mask)

    def each(self, value: Vector) -> Vector:
        """The first lane of `value`, for every cell."""
        return value.pick([0] * self.lanes)


class Line(NamedTuple):
    code: TaskCode
    number: Int
    cells: Pointer
    length: Int
    own: Sequence[Int]  # the formula's arguments

    def read(self, piece: Piece) -> Vector:
        return piece.of(self.cells)

    def within(self, address: Int) -> Pointer:
        """The same line of another matrix, which has no gaps."""
        return self.code.floats(address) + self.number * self.length


def pieces(code: Code, length: Int, vectors: int = SIDE_BY_SIDE) -> Iterator[Piece]:
    """Emit the body for several vectors at once, for a single one, and for the cells left."""
    lanes = vectors * code.lanes
    rest = length // lanes * lanes if vectors > 1 else code.integer(0)
    if vectors > 1:
        for at in code.range(0, rest, lanes):
            yield Piece(at, lanes, None)
    for at, mask in lanewise.vectors(code, rest, length):
        yield Piece(at, code.lanes, mask)


def in_f64(cells: Vector) -> Vector:
    return _converted(cells, F64, "fpext")


def in_own_type(cells: Vector) -> Vector:
    return _converted(cells, cells.code.float_type, "fptrunc")


def _converted(cells: Vector, cell: ir.Type, instruction: str) -> Vector:
    code, kind = cells.code, ir.VectorType(cell, cells.ir.type.count)
    if kind == cells.ir.type:
        return cells
    return Vector(code, getattr(code.emit, instruction)(cells.ir, kind))


def like(model: Vector, value: float) -> Vector:
    return Vector(model.code, model.ir.type([value] * model.ir.type.count))


def as_f64(number: Int) -> Vector:
    code = number.code
    return Vector(code, code.repeat(code.emit.sitofp(number.ir, F64), 1))


def larger(cells: Vector, so_far: Vector) -> Vector:
    """In one instruction, which skips a NaN among the cells."""
    return lanewise.where(lanewise.compare(cells, ">", so_far), cells, so_far)


def folded(cells: Vector, lanes: int, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Its halves combined, until so many lanes are left."""
    while (count := cells.ir.type.count) > lanes:
        cells = combine(cells.pick(range(count // 2)), cells.pick(range(count // 2, count)))
    return cells


def sums(
    code: Code, length: Int, count: int, terms: Callable[[Piece], Sequence[Vector]], vectors: int
) -> list[Vector]:
    """For each of `count` terms, its sum over the line, as one lane of f64."""
    totals = [Variable(in_f64(code.zeros())) for _ in range(count)]
    for piece in pieces(code, length, vectors):
        for total, term in zip(totals, terms(piece), strict=True):
            inside = lanewise.where(piece.mask, term, like(term, 0))
            total.value += in_f64(folded(inside, code.lanes, Vector.__add__))
    return [folded(total.value, 1, Vector.__add__) for total in totals]


def peak(code: Code, length: Int, cells: Callable[[Piece], Vector]) -> Vector:
    """The largest cell that is a number, or minus infinity, as one lane."""
    lowest = code.constant(-math.inf)
    found = Variable(lowest)
    for piece in pieces(code, length):
        # A NaN may hide another cell here, but it spoils the whole line anyway.
        inside = lanewise.where(piece.mask, cells(piece), lowest)
        found.value = larger(folded(inside, code.lanes, larger), found.value)
    return folded(found.value, 1, larger)
