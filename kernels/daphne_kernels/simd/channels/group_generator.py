"""Normalization with one task for each group of planes, whose later passes find it in cache."""

from collections.abc import Iterator

from daphne_kernels.simd.channels.group_plan import Arguments, GroupPlan
from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, Flag, Int, TaskCode, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import narrowed, widened


def generate(plan: GroupPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
    for task in code.tasks():
        group = _Group(plan, code, task)
        if plan.work == "moments":
            group.write(task, *group.moments())
        else:
            group.gradients()
    return code


class _Group:
    def __init__(self, plan: GroupPlan, code: TaskCode, number: Int) -> None:
        self.plan, self.code, self.number = plan, code, number
        self.given = given = Arguments(*code.arguments)
        self.images, self.zeros = code.floats(given.images), widened(code.zeros())
        self.count = lanewise.as_f64(given.planes * given.plane)

    def planes(self) -> Iterator[Int]:
        """The number of each among all planes of the batch."""
        given = self.given
        for nth in self.code.range(0, given.planes):
            if self.plan.is_within_image:
                yield self.number * given.planes + nth
            else:
                yield nth * given.channels + self.number

    def vectors(self, plane: Int, *streams: Int) -> Iterator[tuple[Int, Flag | None]]:
        """Meanwhile it fetches the next plane of `streams`, where hardware would not look."""
        code, given = self.code, self.given
        start, ahead = plane * given.plane, given.channels * given.plane
        for at, mask in lanewise.vectors(code, start, start + given.plane):
            for each in () if self.plan.is_within_image else streams:
                (code.floats(each) + (at + ahead)).prefetch()
            yield at, mask

    def add(self, total: Variable[Vector], term: Vector, mask: Flag | None) -> None:
        total.value += lanewise.where(mask, term, self.zeros)

    def write(self, row: Int, *sums: Vector) -> None:
        for nth, each in enumerate(sums):
            (self.code.floats(self.given.sums, step=8) + (row * 2 + nth)).store(each.pick([0]))

    def moments(self) -> tuple[Vector, Vector]:
        """In f64. Batch normalization subtracts the rounded mean, so its variance is about that."""
        total, squares = Variable(self.zeros), Variable(self.zeros)
        for plane in self.planes():
            for at, mask in self.vectors(plane, self.given.images):
                total.value += widened((self.images + at).load(mask=mask))
        exact = total.value.total() / self.count
        mean = exact if self.plan.is_within_image else widened(narrowed(exact))
        for plane in self.planes():
            for at, mask in self.vectors(plane):
                deviation = widened((self.images + at).load(mask=mask)) - mean
                self.add(squares, deviation * deviation, mask)
        return exact, squares.value.total() / self.count

    def _of_channel(self, vector: Int, plane: Int) -> Vector:
        channel = divmod(plane, self.given.channels)[1]
        return (self.code.floats(vector) + channel).broadcast()

    def _standardizing(self) -> tuple[list[Vector], Vector]:
        """The parts of the mean, and the inverse deviation."""
        code, given = self.code, self.given
        if not self.plan.is_within_image:
            mean = self._of_channel(given.mean, self.number)
            return [mean], self._of_channel(given.inverse_deviation, self.number)
        mean, variance = self.moments()
        eps = code.floats(given.mean).load(kind=self.zeros.pick([0]).ir.type).pick([0] * code.lanes)
        inverse = narrowed(widened(code.constant(1)) / (variance + eps).sqrt())
        # What rounding takes from the mean counts where that is large.
        return [narrowed(mean), narrowed(mean - widened(narrowed(mean)))], inverse

    def gradients(self) -> None:
        code, given, plan = self.code, self.given, self.plan
        result, gradient = code.floats(given.result), code.floats(given.gradient)
        means, inverse = self._standardizing()

        def normalized(at: Int, mask: Flag | None) -> Vector:
            cells = (self.images + at).load(mask=mask)
            for part in means:
                cells -= part
            return cells * inverse

        of_channel, of_group = ([Variable(self.zeros) for _ in range(2)] for _ in range(2))

        def end_channel(row: Int, weight: Vector) -> None:
            sums = [each.value.total() for each in of_channel]
            self.write(row, *sums)
            for own, total, found in zip(of_channel, of_group, sums, strict=True):
                own.value, total.value = self.zeros, total.value + found * widened(weight)

        streams = given.images, given.gradient, *(given.gate, given.result) * plan.is_gated
        for plane in self.planes():
            for at, mask in self.vectors(plane, *streams):
                incoming = (gradient + at).load(mask=mask)
                if plan.is_gated:
                    incoming = lanewise.gated(
                        incoming, (code.floats(given.gate) + at).load(mask=mask)
                    )
                    (result + at).store(incoming, mask)
                self.add(of_channel[0], widened(incoming * normalized(at, mask)), mask)
                of_channel[1].value += widened(incoming)
            if plan.is_within_image:
                end_channel(plane, self._of_channel(given.gamma, plane))
        scale = inverse
        if not plan.is_within_image:  # where gamma is one number, it comes last
            end_channel(self.number, code.constant(1))
            scale = self._of_channel(given.gamma, self.number) * inverse
        slope, shift = (narrowed(each.value / self.count) for each in of_group)
        for plane in self.planes():
            weight = self._of_channel(given.gamma, plane) if plan.is_within_image else None
            for at, mask in self.vectors(plane, given.images, given.result):
                incoming = ((result if plan.is_gated else gradient) + at).load(mask=mask)
                incoming = incoming if weight is None else incoming * weight
                (result + at).store((incoming - shift - normalized(at, mask) * slope) * scale, mask)
