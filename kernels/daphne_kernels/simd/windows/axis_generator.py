"""Generates pooling along one axis. A task is one window, over a chunk of the inner cells."""

from daphne_kernels.simd.codegen import lanewise
from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, TaskCode, Variable, Vector
from daphne_kernels.simd.windows.axis_plan import VECTORS, Arguments, AxisPlan
from daphne_kernels.simd.windows.generator import larger

_RUN = 32  # cells that are added in their own type, before their sum joins a total in f64


def generate(plan: AxisPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
    given, lanes = Arguments(*code.arguments), code.lanes
    inner, dilation = given.inner, given.dilation
    mask = code.lanes_between(0, inner) if plan.is_masked else None
    for task in code.tasks():
        output, chunk = divmod(task, (inner + given.chunk - 1) // given.chunk)
        outer, nth = divmod(output, given.out)
        start = nth * given.stride - given.padding
        skipped = ((0 - start).at_least(0) + dilation - 1) // dilation
        reached = ((given.size - start).at_least(0) + dilation - 1) // dilation
        taps = skipped, reached.at_most(given.window)
        cells = code.floats(given.cells) + (outer * given.size + start) * inner
        first = chunk * given.chunk
        for at in code.range(first, (first + given.chunk).at_most(inner), VECTORS * lanes):
            # Vectors past the end overlap those before them.
            places = [
                (at + each * lanes).at_most(inner - lanes).at_least(0)
                for each in range(1 if plan.is_masked else VECTORS)
            ]
            window = [cells + place for place in places], taps, dilation * inner, mask
            if plan.of_maximum:
                found = _largest(code, *window)
            else:
                divisor = lanewise.widened(code.floats(given.divisor).broadcast())
                found = [
                    lanewise.narrowed(lanewise.divide(each, divisor))
                    for each in _sums(code, *window)
                ]
            for place, vector in zip(places, found, strict=True):
                (code.floats(given.result) + (output * inner + place)).store(vector, mask)
    return code


def _largest(
    code: Code, places: list[Pointer], taps: tuple[Int, Int], step: Int, mask: Flag | None
) -> list[Vector]:
    totals = [Variable(code.constant(float("-inf"))) for _ in places]
    for tap in code.range(*taps):
        for total, place in zip(totals, places, strict=True):
            total.value = larger(total.value, (place + tap * step).load(mask=mask))
    return [each.value for each in totals]


def _sums(
    code: Code, places: list[Pointer], taps: tuple[Int, Int], step: Int, mask: Flag | None
) -> list[Vector]:
    totals = [Variable(lanewise.widened(code.zeros())) for _ in places]
    for first in code.range(*taps, _RUN):
        parts = [Variable(code.zeros()) for _ in places]
        for tap in code.range(first, (first + _RUN).at_most(taps[1])):
            for part, place in zip(parts, places, strict=True):
                part.value += (place + tap * step).load(mask=mask)
        for total, part in zip(totals, parts, strict=True):
            total.value += lanewise.widened(part.value)
    return [each.value for each in totals]
