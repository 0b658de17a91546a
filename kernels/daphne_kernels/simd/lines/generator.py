"""Generates the loop over lines. A formula emits the work on one of them."""

from collections.abc import Callable

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, TaskCode, Vector
from daphne_kernels.simd.codegen.lanewise import compare, either, where
from daphne_kernels.simd.lines import norms, probabilities
from daphne_kernels.simd.lines.line import Line, Piece, like, sums
from daphne_kernels.simd.lines.plan import FIXED_ARGUMENTS, OWN_ARGUMENTS, LinePlan


def generate(plan: LinePlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, FIXED_ARGUMENTS + OWN_ARGUMENTS)
    source, lines, length, pitch, task_lines, *own = code.arguments
    for task in code.tasks():
        first = task * task_lines
        for number in code.range(first, (first + task_lines).at_most(lines)):
            line = Line(code, number, code.floats(source) + number * pitch, length, own)
            _FORMULAS[plan.formula](line, *plan.options)
    return code


def _counts(line: Line, count: int, tests: Callable[[Vector], list[Flag]]) -> list[Vector]:
    def terms(piece: Piece) -> list[Vector]:
        cells = piece.of(line.cells)
        return [where(each, like(cells, 1), like(cells, 0)) for each in tests(cells)]

    return sums(line.code, line.length, count, terms, 1)


def _flag_if(flag: Int, count: Vector) -> None:
    with flag.code.when(count.first_exceeds(like(count, 0))):
        flag.code.integers(flag).add_atomically(1)


def _additive_mask(line: Line) -> None:
    """Sets a flag if the line has both 0 and 1, and nothing else."""

    def tests(cells: Vector) -> list[Flag]:
        one, zero = (compare(cells, "==", like(cells, value)) for value in (1, 0))
        return [one, zero, ~either(one, zero)]

    ones, zeros, others = _counts(line, 3, tests)
    _flag_if(line.own[0], where(compare(others, ">", like(others, 0)), like(ones, 0), ones * zeros))


def _outliers(line: Line) -> None:
    """Sets a flag if a cell is NaN, or lies outside two bounds."""
    code, (flag, bounds, *_) = line.code, line.own
    low, high = ((code.floats(bounds) + at).broadcast() for at in (0, 1))
    (count,) = _counts(line, 1, lambda x: [~(compare(x, ">=", low) & compare(x, "<=", high))])
    _flag_if(flag, count)


_FORMULAS: dict[str, Callable[..., None]] = {
    "additive_mask": _additive_mask,
    "outliers": _outliers,
    "normalize": norms.forward,
    "normalize_backward": norms.backward,
    "normalize_backward_gamma": norms.backward_gamma,
    "softmax": probabilities.softmax,
    "softmax_backward": probabilities.softmax_backward,
    "log_softmax": probabilities.log_softmax,
    "log_softmax_backward": probabilities.log_softmax_backward,
    "attention_weights": probabilities.attention_weights,
    "cross_entropy": probabilities.cross_entropy,
    "cross_entropy_backward": probabilities.cross_entropy_backward,
    "mean": probabilities.mean,
}
