"""Loops that apply a formula to each cell of a batch, or sum its terms over each channel."""

from collections.abc import Callable, Sequence

from daphne_kernels.simd.channels.plan import Arguments, ChannelPlan
from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, Flag, Int, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import widened

# Each formula rounds where its reference does. A fused multiply-add would change the bits.


def _relu(cells: Vector) -> Vector:
    zeros = cells.code.zeros()
    return lanewise.where(lanewise.holds_or_nan(cells, ">", zeros), cells, zeros)


def _norm_backward(cells: Vector, gradient: Vector, *of_channel: Vector) -> Vector:
    mean, inverse_deviation, of_beta, of_gamma, scale = of_channel
    return (gradient - of_beta - (cells - mean) * inverse_deviation * of_gamma) * scale


def _squared_deviation(cells: Vector, mean: Vector) -> list[Vector]:
    deviation = widened(cells - mean)
    return [deviation * deviation]


def _norm_gradients(
    cells: Vector, gradient: Vector, mean: Vector, inverse_deviation: Vector
) -> list[Vector]:
    return [widened(gradient * ((cells - mean) * inverse_deviation)), widened(gradient)]


FORMULAS: dict[str, Callable[..., Vector]] = {
    "relu": _relu,
    "add": Vector.__add__,
    "gate": lanewise.gated,
    "bias": lambda cells, bias: cells + bias,
    "norm": lambda cells, mean, scale, beta: (cells - mean) * scale + beta,
    "norm_backward": _norm_backward,
}
_TAKE_IMAGES = ("add", "gate", "norm_backward")  # one each, after the cells
_TAKE_VECTORS = ("bias", "norm", "norm_backward")  # all of them
TERMS: dict[str, Callable[..., list[Vector]]] = {
    "cells": lambda cells: [widened(cells)],
    "squared_deviation": _squared_deviation,
    "norm_gradients": _norm_gradients,
}


def generate(plan: ChannelPlan) -> Code:
    kernel = _Kernel(plan)
    for task in kernel.code.tasks():
        if plan.formula in TERMS:
            kernel.add_up(task)
        else:
            kernel.apply(task)
    return kernel.code


class _Kernel:
    def __init__(self, plan: ChannelPlan) -> None:
        self.plan = plan
        fixed = len(Arguments._fields)
        self.code = code = TaskCode(plan.unit, plan.itemsize, fixed + plan.images + plan.vectors)
        self.given = Arguments(*code.arguments[:fixed])
        operands = [code.floats(address) for address in code.arguments[fixed:]]
        self.images, self.vectors = operands[: plan.images], operands[plan.images :]

    def _of_channel(self, channel: Int) -> list[Vector]:
        return [(vector + channel).broadcast() for vector in self.vectors]

    def _of_columns(self, column: Int, mask: Flag | None) -> list[Vector]:
        return [(vector + column).load(mask=mask) for vector in self.vectors]

    def _cells(self, at: Int, mask: Flag | None) -> list[Vector]:
        return [(images + at).load(mask=mask) for images in self.images]

    def apply(self, task: Int) -> None:
        """A task is a run of cells, which may begin and end in the middle of a plane."""
        code, given = self.code, self.given
        start = task * given.task_cells
        stop = (start + given.task_cells).at_most(given.image_count * given.channels * given.plane)
        first_plane = start // given.plane
        channel = Variable(divmod(first_plane, given.channels)[1])
        for origin in code.range(first_plane * given.plane, stop, given.plane):
            values = [] if self.plan.per_column else self._of_channel(channel.value)
            end = (origin + given.plane).at_most(stop)
            for at, mask in lanewise.vectors(code, origin.at_least(start), end):
                if self.plan.per_column:
                    values = self._of_columns(at - origin, mask)
                cells, *others = self._cells(at, mask)
                for step in self.plan.formula.split():
                    taken = [others.pop(0)] if step in _TAKE_IMAGES else []
                    cells = FORMULAS[step](cells, *taken, *values * (step in _TAKE_VECTORS))
                (code.floats(given.result) + at).store(cells, mask)
            channel.value += 1
            with code.when(channel.value > given.channels - 1):
                channel.value = code.integer(0)

    def add_up(self, task: Int) -> None:
        """A task is a piece of one plane in several images. It writes each term's sum in f64.

        That is one number, or one for each lane where a piece is a single vector of columns.
        """
        code, given = self.code, self.given
        pieces = (given.plane + given.task_cells - 1) // given.task_cells
        block, piece = divmod(task, pieces * given.channels)
        channel, piece = divmod(piece, pieces)
        start = piece * given.task_cells
        stop = (start + given.task_cells).at_most(given.plane)
        if self.plan.per_column:
            values = self._of_columns(start, code.lanes_between(0, stop - start))
        else:
            values = self._of_channel(channel)
        terms = TERMS[self.plan.formula]
        zeros = widened(code.zeros())
        sums = [Variable(zeros) for _ in terms(*[code.zeros()] * len(self.images), *values)]
        first = block * given.task_images
        for image in code.range(first, (first + given.task_images).at_most(given.image_count)):
            origin = (image * given.channels + channel) * given.plane
            for at, mask in lanewise.vectors(code, start, stop):
                found = terms(*self._cells(origin + at, mask), *values)
                for total, term in zip(sums, found, strict=True):
                    total.value += lanewise.where(mask, term, zeros)
        self._write(task, [total.value for total in sums])

    def _write(self, task: Int, sums: Sequence[Vector]) -> None:
        width = self.code.lanes if self.plan.per_column else 1
        results = self.code.floats(self.given.result, step=8 * width) + task * len(sums)
        for number, total in enumerate(sums):
            (results + number).store(total if self.plan.per_column else total.total().pick([0]))
