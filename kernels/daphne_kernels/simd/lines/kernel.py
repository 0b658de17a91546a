"""The schedulers of norms, of softmax and its relatives, and of the checks on their operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daphne_kernels.catalog import FEWEST_IN_LINES
from daphne_kernels.reference.features.attention import Heads
from daphne_kernels.reference.features.lines import Lines
from daphne_kernels.reference.features.normalization import Norm
from daphne_kernels.registry import Cannot, Slower
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd import units
from daphne_kernels.simd.lines.plan import OWN_ARGUMENTS, LinePlan
from daphne_kernels.simd.operands import TASK_CELLS, refusal
from daphne_kernels.simd.runtime.generated import Task, for_plan
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Direct, Scheduled
from daphne_kernels.simd.schedule.places import Buffer

_SHORTEST = 8  # NumPy takes shorter lines, or planes, side by side
_WORK_PER_VECTOR, _WORK_PER_LINE = 30, 200
_NO_RUN: Any = None


def launch(
    schedule: Schedule,
    formula: str,
    lines: Buffer,
    own: Sequence[Any],
    options: tuple[bool, ...] = (),
    together: int = 1,
    scratch_bytes: int = 0,
) -> None:
    """On the rows of `lines`, whose cells are adjacent. Each `together` rows are in one task."""
    (count, length), unit = lines.shape, units.required()
    task_lines = ceil_div(TASK_CELLS, length * together) * together
    work = count * (length * lines.itemsize / unit.vector_bytes * _WORK_PER_VECTOR + _WORK_PER_LINE)
    sizes = count, length, lines.strides[0] // lines.itemsize, task_lines
    schedule.launch(
        for_plan(LinePlan(formula, options, unit, lines.itemsize)),
        (lines, *sizes, *own, *[0] * (OWN_ARGUMENTS - len(own))),
        ceil_div(count, task_lines),
        work,
        task=Task(scratch_bytes=scratch_bytes),
    )


def _declined(schedule: Schedule, lines: Lines, cells: Any, *others: Buffer | None) -> Any:
    if found := refusal(cells):
        return found
    if any(each and each.dtype != cells.dtype for each in others):
        return Cannot("its operands must all be f32 or all f64")
    if not cells.size:
        return Cannot("there are no cells", hard_data=True)
    if lines.inner != 1:
        return Cannot("the cells of a line are not adjacent")
    if not schedule.is_forced and lines.length < _SHORTEST and cells.size >= TASK_CELLS:
        return Slower("the lines are too short", _NO_RUN)
    if cells.size < FEWEST_IN_LINES and not schedule.takes_small_work:
        return Slower("there are too few cells", _NO_RUN)
    return None


def _in_lines(schedule: Schedule, cells: Buffer, length: int) -> Buffer:
    if cells.shape[1] == length and cells.strides[1] == cells.itemsize:
        return cells
    return schedule.contiguous(cells).reshape(cells.size // length, length)


def _cell_for_cell(formula: str) -> Scheduled:
    """For an operation that takes matrices of one shape, and then its `Lines`."""

    def scheduler(schedule: Schedule, cells: Buffer, *rest: Any) -> Any:
        others = [each for each in rest if type(each) is Buffer]
        lines = next((each for each in rest if type(each) is Lines), Lines(1, cells.shape[1]))
        if declined := _declined(schedule, lines, cells, *others):
            return declined
        result = schedule.empty(cells.shape, cells.dtype)
        own = result, *map(schedule.contiguous, others)
        launch(schedule, formula, _in_lines(schedule, cells, lines.length), own)
        return result

    return Scheduled(scheduler)


softmax, softmax_backward, log_softmax, log_softmax_backward = map(
    _cell_for_cell, ("softmax", "softmax_backward", "log_softmax", "log_softmax_backward")
)


@Scheduled
def attention_weights(schedule: Schedule, scores: Buffer, heads: Heads) -> Any:
    if declined := _declined(schedule, heads.lines, scores):
        return declined
    result = schedule.empty(scores.shape, scores.dtype)
    own = result, heads.queries, heads.first_sees
    launch(schedule, "attention_weights", _in_lines(schedule, scores, heads.keys), own)
    return result


@Scheduled
def cross_entropy(schedule: Schedule, scores: Buffer, labels: Buffer, lines: Lines) -> Any:
    if declined := _declined(schedule, lines, scores):
        return declined
    losses = schedule.empty(labels.shape, scores.dtype)
    own = losses, schedule.contiguous(labels)
    launch(schedule, "cross_entropy", _in_lines(schedule, scores, lines.length), own)
    if lines.outer == 1:
        return losses
    result = schedule.empty((scores.shape[0], 1), scores.dtype)
    launch(schedule, "mean", losses, [result])
    return result


@Scheduled
def cross_entropy_backward(
    schedule: Schedule, scores: Buffer, labels: Buffer, gradient: Buffer, lines: Lines
) -> Any:
    if declined := _declined(schedule, lines, scores, gradient):
        return declined
    result = schedule.empty(scores.shape, scores.dtype)
    own = result, schedule.contiguous(labels), schedule.contiguous(gradient), lines.outer
    launch(schedule, "cross_entropy_backward", _in_lines(schedule, scores, lines.length), own)
    return result


def _norm(
    schedule: Schedule, formula: str, norm: Norm, cells: Buffer, gradient: Any, *vectors: Any
) -> Any:
    """`vectors` are gamma and beta, as far as the formula takes them."""
    if declined := _declined(schedule, norm.groups, cells, gradient, *vectors):
        return declined
    features, is_for_gamma = norm.features, formula == "normalize_backward_gamma"
    by_plane = features.inner > 1
    if by_plane and features.inner < _SHORTEST and not schedule.is_forced:
        return Slower("the planes are too small", _NO_RUN)
    shape = (cells.shape[0], features.length) if is_for_gamma else cells.shape
    result = schedule.empty(shape, cells.dtype)
    given = (gradient, *vectors, None, None)[:3]
    own = (
        result,
        *(schedule.contiguous(each) if each else 0 for each in given),
        int(np.float64(norm.eps).view(np.int64)),
        *(features.length, features.inner, features.outer),
    )
    options = norm.is_centered, by_plane, *(each is not None for each in vectors)
    lines = _in_lines(schedule, cells, norm.groups.length)
    if is_for_gamma and not by_plane:
        totals = 8 * (norm.groups.length + units.required().vector_bytes)
        launch(schedule, formula, lines, own, options, features.outer, totals)
    else:
        launch(schedule, formula, lines, own, options)
    return result


@Scheduled
def normalize(schedule: Schedule, cells: Buffer, gamma: Any, beta: Any, norm: Norm) -> Any:
    return _norm(schedule, "normalize", norm, cells, None, gamma, beta)


@Scheduled
def normalize_backward(
    schedule: Schedule, cells: Buffer, gradient: Buffer, gamma: Any, norm: Norm
) -> Any:
    return _norm(schedule, "normalize_backward", norm, cells, gradient, gamma)


@Scheduled
def normalize_backward_gamma(
    schedule: Schedule, cells: Buffer, gradient: Buffer, norm: Norm
) -> Any:
    return _norm(schedule, "normalize_backward_gamma", norm, cells, gradient)


def _additive_mask(schedule: Schedule, mask: Buffer) -> Any:
    if declined := _declined(schedule, Lines(1, mask.shape[1]), mask):
        return declined
    launch(schedule, "additive_mask", _in_lines(schedule, mask, mask.shape[1]), [schedule.fault])
    return mask


additive_mask = Direct(_additive_mask, lambda *_: Cannot("it runs only in a replayed function"))
