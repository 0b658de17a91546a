"""Emits layer, RMS and group normalization, for one line.

The options say whether the mean is taken out, and whether gamma and beta have a value for each
plane of the line and not for each cell.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import divide
from daphne_kernels.simd.lines.line import (
    F64,
    Line,
    Piece,
    as_f64,
    in_f64,
    in_own_type,
    like,
    pieces,
    sums,
)

_VECTORS = 2  # in a round of a sum. In f64 they may take twice as many registers.


class _Arguments(NamedTuple):
    result: Int
    gradient: Int
    gamma: Int
    beta: Int
    eps: Int  # its bits in f64
    features: Int  # how many values gamma has
    plane: Int
    tokens: Int  # lines in a row, for the gradient of gamma


class _Moments(NamedTuple):
    mean: tuple[Vector, ...]  # as terms of the cells' type, since one rounds a large mean too much
    factor: Vector

    def normalized(self, piece: Piece, cells: Pointer) -> Vector:
        found = piece.of(cells)
        for term in self.mean:
            found -= piece.each(term)
        return found * piece.each(self.factor)


def _moments(line: Line, is_centered: bool) -> _Moments:
    """Sums in f64, of the distances from a first guess at the mean."""
    code, count = line.code, as_f64(line.length)
    guess = in_f64(line.cells.load(1))  # near enough, given the digits that f64 has over f32
    if is_centered and code.itemsize == 8:
        guess = divide(sums(code, line.length, 1, lambda p: [line.read(p)], _VECTORS)[0], count)

    def terms(piece: Piece) -> list[Vector]:
        cells = in_f64(line.read(piece))
        if is_centered:
            cells -= piece.each(guess)
        return [cells * cells, cells][: 1 + is_centered]

    totals = sums(code, line.length, 1 + is_centered, terms, _VECTORS)
    variance, mean = divide(totals[0], count), tuple[Vector, ...]()
    if is_centered:
        error = divide(totals[1], count)
        variance -= error * error
        rounded = in_own_type(guess + error)
        mean = rounded, in_own_type(guess - in_f64(rounded) + error)
    kind = ir.VectorType(F64, 1)
    variance += Vector(code, code.emit.bitcast(_Arguments(*line.own).eps.ir, kind))
    deviation = Vector(code, code.call("llvm.sqrt.v1f64", kind, variance.ir))
    return _Moments(mean, in_own_type(divide(like(deviation, 1), deviation)))


class _Run(NamedTuple):
    """A plane of a line, or all of it."""

    start: Int
    length: Int
    parameter: Callable[[Int, Piece], Vector]  # reads gamma or beta, given its address


def _runs(line: Line, by_plane: bool) -> Iterator[_Run]:
    code, given = line.code, _Arguments(*line.own)
    count = line.length // given.plane if by_plane else line.length
    first = divmod(line.number * count, given.features)[1]
    if not by_plane:
        yield _Run(code.integer(0), count, lambda at, piece: piece.of(code.floats(at) + first))
        return
    for nth in code.range(0, count):

        def parameter(address: Int, piece: Piece, channel: Int = first + nth) -> Vector:
            return piece.each((code.floats(address) + channel).load(1))

        yield _Run(nth * given.plane, given.plane, parameter)


def forward(line: Line, is_centered: bool, by_plane: bool, has_gamma: bool, has_beta: bool) -> None:
    given, moments = _Arguments(*line.own), _moments(line, is_centered)
    for run in _runs(line, by_plane):
        cells, result = line.cells + run.start, line.within(given.result) + run.start
        for piece in pieces(line.code, run.length, _VECTORS):
            found = moments.normalized(piece, cells)
            if has_gamma:
                found *= run.parameter(given.gamma, piece)
            if has_beta:
                found += run.parameter(given.beta, piece)
            piece.store(result, found)


def backward(line: Line, is_centered: bool, by_plane: bool, has_gamma: bool) -> None:
    code, given, moments = line.code, _Arguments(*line.own), _moments(line, is_centered)
    gradient, count = line.within(given.gradient), as_f64(line.length)

    def incoming(run: _Run, piece: Piece) -> Vector:
        found = piece.of(gradient + run.start)
        return found * run.parameter(given.gamma, piece) if has_gamma else found

    totals = [Variable(like(count, 0)) for _ in range(2)]
    for run in _runs(line, by_plane):

        def terms(piece: Piece, run: _Run = run) -> list[Vector]:
            found = incoming(run, piece)
            return [found * moments.normalized(piece, line.cells + run.start), found]

        for total, part in zip(totals, sums(code, run.length, 2, terms, _VECTORS), strict=True):
            total.value += part
    slope, mean = (in_own_type(divide(total.value, count)) for total in totals)
    for run in _runs(line, by_plane):
        cells, result = line.cells + run.start, line.within(given.result) + run.start
        for piece in pieces(code, run.length, 1):
            found = incoming(run, piece) - moments.normalized(piece, cells) * piece.each(slope)
            if is_centered:
                found -= piece.each(mean)
            piece.store(result, found * piece.each(moments.factor))


def backward_gamma(line: Line, is_centered: bool, by_plane: bool) -> None:
    """The lines of one row that share a gamma must be in one task, which adds them up in f64."""
    code, given, moments = line.code, _Arguments(*line.own), _moments(line, is_centered)
    gradient = line.within(given.gradient)
    if by_plane:
        for run in _runs(line, by_plane):

            def terms(piece: Piece, start: Int = run.start) -> list[Vector]:
                return [piece.of(gradient + start) * moments.normalized(piece, line.cells + start)]

            (total,) = sums(code, run.length, 1, terms, _VECTORS)
            channel = (line.number * line.length + run.start) // given.plane
            (code.floats(given.result) + channel).store(in_own_type(total))
        return
    row, token = divmod(line.number, given.tokens)
    totals, result = code.scratch(8), code.floats(given.result) + row * line.length
    kind = ir.VectorType(F64, code.lanes)
    with code.when(token < 1):
        for at in code.range(0, line.length, code.lanes):
            (totals + at).store(in_f64(code.zeros()))
    for piece in pieces(code, line.length, 1):
        term = piece.of(gradient) * moments.normalized(piece, line.cells)
        total = (totals + piece.at).load(kind=kind) + in_f64(term)
        with code.either(token + 1 < given.tokens) as (earlier, last):
            with earlier:
                (totals + piece.at).store(total)
            with last:
                piece.store(result, in_own_type(total))
