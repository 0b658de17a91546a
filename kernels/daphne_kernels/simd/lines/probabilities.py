"""Emits softmax and its relatives, for one line."""

import math
from collections.abc import Callable

from daphne_kernels.simd.codegen.builder import Int, Pointer, Vector
from daphne_kernels.simd.codegen.lanewise import compare, divide, where
from daphne_kernels.simd.codegen.vector_math import SIDE_BY_SIDE, function_of
from daphne_kernels.simd.lines.line import (
    Line,
    Piece,
    as_f64,
    in_f64,
    in_own_type,
    larger,
    like,
    peak,
    pieces,
    sums,
)


def _exponentials(
    line: Line, scores: Callable[[Piece], Vector], shift: Vector, target: Pointer | None
) -> Vector:
    """The sum of exp(score - shift). Its terms go to the target, if there is one."""

    def terms(piece: Piece) -> list[Vector]:
        shifted = scores(piece) - piece.each(shift)
        # A sum of at least 1 does not notice subnormal terms.
        found = function_of("decay" if target is None else "exp", shifted)
        if target is not None:
            piece.store(target, found)
        return [found]

    return sums(line.code, line.length, 1, terms, SIDE_BY_SIDE)[0]


def _divide(line: Line, cells: Pointer, total: Vector) -> None:
    """A true division, so that n equal scores give exactly 1 / n, and a sure class exactly 1."""
    divisor = in_own_type(total)
    for piece in pieces(line.code, line.length, 1):
        piece.store(cells, divide(piece.of(cells), piece.each(divisor)))


def _peak_and_sum(line: Line, target: Pointer | None = None) -> tuple[Vector, Vector]:
    largest = peak(line.code, line.length, line.read)
    return largest, _exponentials(line, line.read, largest, target)


def softmax(line: Line) -> None:
    result = line.within(line.own[0])
    _divide(line, result, _peak_and_sum(line, result)[1])


def log_softmax(line: Line) -> None:
    result, (largest, total) = line.within(line.own[0]), _peak_and_sum(line)
    logarithm = in_own_type(function_of("log", total))
    for piece in pieces(line.code, line.length, 1):
        piece.store(result, line.read(piece) - piece.each(largest) - piece.each(logarithm))


def attention_weights(line: Line) -> None:
    """The first query sees `seen` keys, and each later one another."""
    code, (address, queries, seen, *_) = line.code, line.own
    result, stop = line.within(address), divmod(line.number, queries)[1] + seen

    def masked(piece: Piece) -> Vector:
        cells, is_seen = line.read(piece), code.lanes_between(0, stop - piece.at, piece.lanes)
        return cells + where(is_seen, like(cells, 0), like(cells, -math.inf))

    largest = peak(code, line.length, masked)
    shift = where(compare(largest, ">", like(largest, -math.inf)), largest, like(largest, 0))
    total = _exponentials(line, masked, shift, result)
    _divide(line, result, larger(like(total, 1), total))


def softmax_backward(line: Line) -> None:
    result, gradient = map(line.within, line.own[:2])
    (total,) = sums(
        line.code, line.length, 1, lambda p: [line.read(p) * p.of(gradient)], SIDE_BY_SIDE
    )
    total = in_own_type(total)
    for piece in pieces(line.code, line.length, 1):
        piece.store(result, line.read(piece) * (piece.of(gradient) - piece.each(total)))


def log_softmax_backward(line: Line) -> None:
    result, gradient = map(line.within, line.own[:2])
    (total,) = sums(line.code, line.length, 1, lambda p: [p.of(gradient)], SIDE_BY_SIDE)
    total = in_own_type(total)
    for piece in pieces(line.code, line.length):
        share = function_of("exp", line.read(piece)) * piece.each(total)
        piece.store(result, piece.of(gradient) - share)


def _label(line: Line, labels: Int) -> Int:
    """It has been checked, but no wrong one may ever lead outside the line."""
    label = (line.code.integers(labels) + line.number).integer()
    return label.at_least(0).at_most(line.length - 1)


def cross_entropy(line: Line) -> None:
    (result, labels, *_), (largest, total) = line.own, _peak_and_sum(line)
    labelled = (line.cells + _label(line, labels)).load(1)
    loss = function_of("log", total) - (in_f64(labelled) - in_f64(largest))
    (line.code.floats(result) + line.number).store(in_own_type(loss))


def cross_entropy_backward(line: Line) -> None:
    code, (address, labels, gradient, sample_lines, *_) = line.code, line.own
    result, label = line.within(address), _label(line, labels)
    total = in_own_type(_peak_and_sum(line, result)[1])
    of_sample = (code.floats(gradient) + line.number // sample_lines).load(1)
    factor = divide(of_sample, in_own_type(as_f64(sample_lines)))
    labelled = divide((result + label).load(1), total) - like(total, 1)
    for piece in pieces(code, line.length, 1):
        piece.store(result, divide(piece.of(result), piece.each(total)) * piece.each(factor))
    (result + label).store(labelled * factor)


def mean(line: Line) -> None:
    (total,) = sums(line.code, line.length, 1, lambda piece: [in_f64(line.read(piece))], 1)
    result = line.code.floats(line.own[0]) + line.number
    result.store(in_own_type(divide(total, as_f64(line.length))))
