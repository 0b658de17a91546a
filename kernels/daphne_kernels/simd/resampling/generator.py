"""The loops of resampling. Terms are rounded and added as in the reference."""

from daphne_kernels.simd.codegen import lanewise, transpose
from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, TaskCode, Variable
from daphne_kernels.simd.resampling.plan import Arguments, ResamplingPlan

_VECTORS = 4  # that share each term's source and weight


def generate(plan: ResamplingPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(Arguments._fields))
    given = Arguments(*code.arguments)
    images, result = code.floats(given.images), code.floats(given.result)
    for task in code.tasks():
        if plan.is_last_axis:
            _across_lines(code, given, task * code.lanes)
            continue
        source = images + task * given.size * given.inner
        target = result + task * given.out * given.inner
        run = _VECTORS * code.lanes
        rest = given.inner // run * run
        for at in code.range(0, rest, run):
            _sums(code, given, source + at, target + at, given.inner, _VECTORS)
        for at, mask in lanewise.vectors(code, rest, given.inner):
            _sums(code, given, source + at, target + at, given.inner, 1, mask)
    return code


def _sums(
    code: Code,
    given: Arguments[Int],
    source: Pointer,
    target: Pointer,
    pitch: Index,
    vectors: int,
    mask: Flag | None = None,
) -> None:
    starts = code.integers(given.starts)
    for cell in code.range(0, given.out):
        zero = (code.floats(given.zeros) + cell).broadcast()
        sums = [Variable(zero) for _ in range(vectors)]
        for term in code.range((starts + cell).integer(), (starts + (cell + 1)).integer()):
            weight = (code.floats(given.weights) + term).broadcast()
            place = source + (code.integers(given.sources) + term).integer() * pitch
            for total, cells in zip(sums, place.vectors(vectors, mask), strict=True):
                total.value += cells * weight
        for nth, total in enumerate(sums):
            (target + (cell * pitch + nth * code.lanes)).store(total.value, mask)


def _across_lines(code: TaskCode, given: Arguments[Int], first: Int) -> None:
    """Where the lines run out, the last one repeats."""
    lanes, before = code.lanes, code.scratch()
    after = before + (given.size + lanes) * lanes
    lines = [(first + lane).at_most(given.lines - 1) for lane in range(lanes)]
    for at, mask in lanewise.vectors(code, 0, given.size):
        rows = [code.floats(given.images) + (line * given.size + at) for line in lines]
        for nth, column in enumerate(transpose.columns(code, rows, mask)):
            (before + (at + nth) * lanes).store(column)
    _sums(code, given, before, after, lanes, 1)
    for at, mask in lanewise.vectors(code, 0, given.out):
        square = transpose.columns(code, [after + (at + nth) * lanes for nth in range(lanes)])
        for line, cells in zip(lines, square, strict=True):
            (code.floats(given.result) + (line * given.out + at)).store(cells, mask)
