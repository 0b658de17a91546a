"""Loops for pooling and its gradients. A task is a band of the result's rows in some planes."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from daphne_kernels.geometry import Axis
from daphne_kernels.rounding import ceil_div
from daphne_kernels.simd.codegen import builder, lanewise
from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.transpose import transposed
from daphne_kernels.simd.pooling.plan import Arguments, Extent, PoolingPlan, span


def generate(plan: PoolingPlan) -> Code:
    wide = _WholePlanes if plan.whole_planes else _WideWindows
    kernel = wide(plan) if plan.width is None else _NarrowWindows(plan, plan.width)
    for task in kernel.code.tasks():
        kernel.run(task)
    return kernel.code


class _Row(NamedTuple):
    """One row of windows in one plane."""

    images: Pointer  # the plane's first cell
    top: Int  # the rows that the windows cover, less the padding
    bottom: Int
    pooled: Pointer  # the row of outputs, or of their gradients
    input_gradient: Pointer  # backward: the first cell of the result's plane
    band: tuple[Int, Int]  # backward: the rows of it that this task may write


class _Kernel:
    """The loops down to a row of windows, which a subclass pools or backpropagates."""

    def __init__(self, plan: PoolingPlan) -> None:
        self.plan = plan
        groups = [len(group._fields) for group in (Arguments, Extent, Extent)]
        self.code = code = builder.TaskCode(plan.unit, plan.itemsize, sum(groups))
        arguments = iter(code.arguments)
        given, height, width = ([next(arguments) for _ in range(n)] for n in groups)
        self.given = Arguments(*given)
        self.height, self.width = Extent(*height), Extent(*width)
        self.area = code.floats(self.given.area).broadcast()
        self.neutral = code.constant(-math.inf if plan.of_maximum else 0.0)

    def pool(self, row: _Row) -> None:
        raise NotImplementedError

    def backpropagate(self, row: _Row) -> None:
        raise NotImplementedError

    def run(self, task: Int) -> None:
        code, given, height, width = self.code, self.given, self.height, self.width
        backward = self.plan.backward
        rows = height.size if backward else height.out
        group, band = divmod(task, (rows + given.task_rows - 1) // given.task_rows)
        start = band * given.task_rows
        stop = (start + given.task_rows).at_most(rows)
        first, last = start, stop
        if backward:  # every row of windows that touches the band, so that tasks share no cells
            above = start + height.padding - height.window + height.stride
            first = above.at_least(0) // height.stride
            last = ((stop - 1 + height.padding) // height.stride + 1).at_most(height.out)
        end = ((group + 1) * given.task_planes).at_most(given.planes)
        for plane in code.range(group * given.task_planes, end):
            origin = plane * height.size * width.size
            images = code.floats(given.images) + origin
            input_gradient = code.floats(given.result) + origin
            if backward:
                with code.when(given.clears > 0):
                    for at, mask in lanewise.vectors(code, start * width.size, stop * width.size):
                        (input_gradient + at).store(code.zeros(), mask)
            for output in code.range(first, last):
                top = output * height.stride - height.padding
                bottom = (top + height.window).at_most(height.size)
                pooled = code.floats(given.gradient if backward else given.result)
                pooled += (plane * height.out + output) * width.out
                row = _Row(images, top.at_least(0), bottom, pooled, input_gradient, (start, stop))
                if backward:
                    self.backpropagate(row)
                else:
                    self.pool(row)

    def combine(self, left: Vector, right: Vector) -> Vector:
        return lanewise.maximum(left, right) if self.plan.of_maximum else left + right

    def deposit(self, place: Pointer, shares: Vector, mask: Flag | None) -> None:
        if self.plan.overlapping:
            shares += place.load(mask=mask)
        place.store(shares, mask)

    def own_rows(self, row: _Row) -> Iterator[Int]:
        return self.code.range(row.top.at_least(row.band[0]), row.bottom.at_most(row.band[1]))


class _Columns(NamedTuple):
    """A vector of windows side by side."""

    first: Index
    like: int  # a first window that meets the row's ends just as this one does


class _NarrowWindows(_Kernel):
    """A window to a lane. Rows are read as they lie, and shuffles line up each tap's cells."""

    def __init__(self, plan: PoolingPlan, axis: Axis) -> None:
        super().__init__(plan)
        self.axis = axis
        self.span = span(axis, self.code.lanes)

    def _across(self) -> Iterator[_Columns]:
        """Those at the ends are unrolled, with constant masks; the others loop without any."""
        axis, lanes = self.axis, self.code.lanes
        step = lanes * axis.stride
        count = ceil_div(axis.out, lanes)
        start = min(ceil_div(axis.padding, step), count)
        fitting = (axis.size + axis.padding - self.span * lanes) // step + 1
        stop = max(min(fitting, axis.out // lanes), start)
        for number in range(start):
            yield _Columns(number * lanes, number * lanes)
        for first in self.code.unrolled(start * lanes, stop * lanes, lanes, most=1):
            yield _Columns(first, start * lanes)
        for number in range(stop, count):
            yield _Columns(number * lanes, number * lanes)

    def _under(
        self, plane: Pointer, y: Int, columns: _Columns
    ) -> list[tuple[Pointer, Flag | None]]:
        """The vectors of row `y` under these windows, each with its lanes inside the image."""
        axis, lanes = self.axis, self.code.lanes
        place = plane + (y * axis.size + columns.first * axis.stride - axis.padding)
        left = columns.like * axis.stride - axis.padding
        return [
            (place + at, lanewise.known_mask(self.code, -left - at, axis.size - left - at))
            for at in range(0, self.span * lanes, lanes)
        ]

    def _outputs(self, columns: _Columns) -> Flag | None:
        return lanewise.known_mask(self.code, 0, self.axis.out - columns.like)

    def _tap(self, cells: list[Vector], tap: int) -> Vector:
        last = min(self.code.lanes, self.axis.out) - 1
        picks = [min(lane, last) * self.axis.stride + tap for lane in range(self.code.lanes)]
        return lanewise.gather(cells, picks)

    def _combined(self, row: _Row, columns: _Columns) -> Vector:
        # Down the rows first, which needs no shuffles.
        down = [Variable(self.neutral) for _ in range(self.span)]
        for y in self.code.range(row.top, row.bottom):
            for total, (place, mask) in zip(down, self._under(row.images, y, columns), strict=True):
                total.value = self.combine(total.value, lanewise.load_or(place, mask, self.neutral))
        cells = [total.value for total in down]
        result = self._tap(cells, 0)
        for tap in range(1, self.axis.window):
            result = self.combine(result, self._tap(cells, tap))
        return result

    def pool(self, row: _Row) -> None:
        for columns in self._across():
            result = self._combined(row, columns)
            if not self.plan.of_maximum:
                result = lanewise.divide(result, self.area)
            (row.pooled + columns.first).store(result, self._outputs(columns))

    def backpropagate(self, row: _Row) -> None:
        for columns in self._across():
            gradient = (row.pooled + columns.first).load(mask=self._outputs(columns))
            gradient += self.code.zeros()  # -0 becomes 0, as in any sum that starts from 0
            if self.plan.of_maximum:
                self._route_to_largest(row, columns, gradient)
            else:
                shares = self._in_place([lanewise.divide(gradient, self.area)] * self.axis.window)
                for y in self.own_rows(row):
                    self._write(row, y, columns, shares)

    def _route_to_largest(self, row: _Row, columns: _Columns, gradient: Vector) -> None:
        code, axis = self.code, self.axis
        largest = self._combined(row, columns)
        unclaimed = Variable(gradient)  # a window's turns to zero once a cell has won it
        left = columns.like * axis.stride - axis.padding
        for y in code.range(row.top, row.bottom.at_most(row.band[1])):
            read = [place.load(mask=mask) for place, mask in self._under(row.images, y, columns)]
            shares = []
            for tap in range(axis.window):
                wins = _is_largest(self._tap(read, tap), largest)
                ends = (ceil_div(end - left - tap, axis.stride) for end in (0, axis.size))
                if (inside := lanewise.known_mask(code, *ends)) is not None:
                    wins &= inside
                shares.append(lanewise.where(wins, unclaimed.value, code.zeros()))
                unclaimed.value = lanewise.where(wins, code.zeros(), unclaimed.value)
            with code.when(y > row.band[0] - 1):
                self._write(row, y, columns, self._in_place(shares))

    def _in_place(self, shares: list[Vector]) -> list[Vector]:
        """Each tap's shares moved to the cells that the tap reads, and added up."""
        lanes, stride, window = self.code.lanes, self.axis.stride, self.axis.window

        def source(cell: int, first_tap: int) -> int | None:
            lane, offset = divmod(cell - first_tap, stride)
            tap = first_tap + offset
            return tap * lanes + lane if 0 <= lane < lanes and tap < window else None

        vectors = []
        for at in range(0, self.span * lanes, lanes):
            # Taps less than a stride apart never meet, so one shuffle places them all.
            first, *others = (
                lanewise.gather(shares, [source(cell, tap) for cell in range(at, at + lanes)])
                for tap in range(0, window, stride)
            )
            vectors.append(sum(others, first))
        return vectors

    def _write(self, row: _Row, y: Int, columns: _Columns, shares: list[Vector]) -> None:
        for vector, (place, mask) in zip(
            shares, self._under(row.input_gradient, y, columns), strict=True
        ):
            self.deposit(place, vector, mask)


class _WideWindows(_Kernel):
    """One window at a time, with its rows along the lanes."""

    def _across(self) -> Iterator[tuple[Int, Int, Int]]:
        """Each window's number, and the columns that it covers, less the padding."""
        width = self.width
        for number in self.code.range(0, width.out):
            left = number * width.stride - width.padding
            start = left.at_least(0)
            yield number, start, (left + width.window).at_most(width.size).at_least(start)

    def _cells(
        self, rows: Iterator[Int], left: Int, right: Int
    ) -> Iterator[tuple[Int, Flag | None]]:
        for y in rows:
            origin = y * self.width.size
            yield from lanewise.vectors(self.code, origin + left, origin + right)

    def _combined(self, row: _Row, left: Int, right: Int) -> Vector:
        """The window's largest cell in every lane, or its sum, which is taken in f64."""
        code = self.code
        exact = (lambda cells: cells) if self.plan.of_maximum else lanewise.widened
        total = Variable(exact(self.neutral))
        for at, mask in self._cells(code.range(row.top, row.bottom), left, right):
            cells = lanewise.load_or(row.images + at, mask, self.neutral)
            total.value = self.combine(total.value, exact(cells))
        return total.value.across_lanes(self.combine)

    def pool(self, row: _Row) -> None:
        for number, left, right in self._across():
            result = self._combined(row, left, right)
            if not self.plan.of_maximum:
                result = lanewise.narrowed(lanewise.divide(result, lanewise.widened(self.area)))
            (row.pooled + number).store(result.pick([0]))

    def backpropagate(self, row: _Row) -> None:
        for number, left, right in self._across():
            gradient = (row.pooled + number).broadcast()
            if self.plan.of_maximum:
                winner = self._first_largest(row, left, right)
                start, stop = (y * self.width.size for y in row.band)
                with self.code.when((winner > start - 1) & (winner < stop)):
                    place = row.input_gradient + winner
                    place.store(place.load(1) + gradient.pick([0]))
            else:
                share = lanewise.divide(gradient + self.code.zeros(), self.area)
                for at, mask in self._cells(self.own_rows(row), left, right):
                    self.deposit(row.input_gradient + at, share, mask)

    def _first_largest(self, row: _Row, left: Int, right: Int) -> Int:
        """Its place in the plane, or one beyond the plane for a window of nothing but padding."""
        code = self.code
        largest = self._combined(row, left, right)
        winner = Variable(self.height.size * self.width.size)
        for at, mask in self._cells(code.range(row.top, row.bottom), left, right):
            wins = _is_largest((row.images + at).load(mask=mask), largest)
            lane = lanewise.first_lane(wins if mask is None else wins & mask)
            with code.when(lane < code.lanes):
                winner.value = winner.value.at_most(at + lane)
        return winner.value


class _WholePlanes(_Kernel):
    """As many small planes as there are lanes, so that one transpose combines the lanes of all."""

    def run(self, task: Int) -> None:
        code, given, size, lanes = self.code, self.given, self.width.size, self.code.lanes
        end = ((task + 1) * given.task_planes).at_most(given.planes)
        whole = (size - 1) // lanes * lanes
        is_new = code.lanes_between(whole + lanes - size, lanes)  # in a plane's last vector
        for start in code.range(task * given.task_planes, end, lanes):
            first = start.at_most(given.planes - lanes)
            planes = [code.floats(given.images) + (first + nth) * size for nth in range(lanes)]
            lasts = ((plane + (size - lanes)).load() for plane in planes)
            totals = [Variable(lanewise.where(is_new, each, self.neutral)) for each in lasts]
            for at in code.range(0, whole, lanes):
                for total, plane in zip(totals, planes, strict=True):
                    total.value = self.combine(total.value, (plane + at).load())
            result = reduce(self.combine, transposed(code, [each.value for each in totals]))
            if not self.plan.of_maximum:
                result = lanewise.divide(result, self.area)
            (code.floats(given.result) + first).store(result)


def _is_largest(cells: Vector, largest: Vector) -> Flag:
    return lanewise.either(lanewise.compare(cells, "==", largest), lanewise.is_nan(cells))
