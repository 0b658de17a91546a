"""Generates a copy between two layouts. A task is one block of rows and columns."""

from collections.abc import Iterator

from llvmlite import ir

from daphne_kernels.simd.codegen import lanewise, transpose
from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, TaskCode, Variable
from daphne_kernels.simd.schedule.copy_plan import Arguments, CopyPlan, Dim


def generate(plan: CopyPlan) -> Code:
    split = len(Arguments._fields)
    code = TaskCode(plan.unit, max(plan.itemsize, 4), split + 6)
    given = Arguments(*code.arguments[:split])
    rows, columns = Dim(*code.arguments[split : split + 3]), Dim(*code.arguments[split + 3 :])
    for task in code.tasks():
        spans = []
        for dim, block in ((columns, given.block_columns), (rows, given.block_rows)):
            task, nth = divmod(task, (dim.size + block - 1) // block)
            spans.append((nth * block, (nth * block + block).at_most(dim.size)))
        rest, source, target = Variable(task), Variable(given.source), Variable(given.target)
        for at in code.range(0, given.outer_count):
            dim = Dim(*((code.integers(given.outer) + (at * 3 + n)).integer() for n in range(3)))
            rest.value, nth = divmod(rest.value, dim.size)
            source.value += nth * dim.source_step
            target.value += nth * dim.target_step
        own = _Block(code, plan, source.value, target.value, rows, columns, spans[1], spans[0])
        if plan.method in ("runs", "gather"):
            own.runs(code.integers(given.positions) if plan.method == "gather" else None)
        else:
            getattr(own, plan.method)()
    return code


class _Block:
    def __init__(
        self,
        code: Code,
        plan: CopyPlan,
        source: Int,
        target: Int,
        rows: Dim[Int],
        columns: Dim[Int],
        row_span: tuple[Int, Int],
        column_span: tuple[Int, Int],
    ) -> None:
        self.code, self.plan, self.rows, self.columns = code, plan, rows, columns
        self.row_span, self.column_span = row_span, column_span
        self._source, self._target = source, target

    def source(self, row: Int, column: Int) -> Pointer:
        offset = row * self.rows.source_step + column * self.columns.source_step
        return self.code.floats(self._source + offset).pinned()

    def target(self, row: Int, column: Int) -> Pointer:
        offset = row * self.rows.target_step + column * self.columns.target_step
        return self.code.floats(self._target + offset).pinned()

    def vectors(self, span: tuple[Int, Int], lanes: int) -> Iterator[Int]:
        """The last one overlaps what came before it, rather than overruns."""
        for at in self.code.range(*span, lanes):
            yield at.at_most(span[1] - lanes)

    def runs(self, positions: Pointer | None) -> None:
        code, width = self.code, self.plan.unit.vector_bytes
        for row in code.range(*self.row_span):
            source_row = row if positions is None else (positions + row).integer()
            source = _spaced(self.source(source_row, code.integer(0)), 1)
            target = _spaced(self.target(row, code.integer(0)), 1)
            last = self.column_span[1] - width
            for at in code.range(self.column_span[0], last, width):
                (target + at).store((source + at).load())
            (target + last).store((source + last).load())

    def cells(self) -> None:
        code, kind = self.code, ir.VectorType(ir.IntType(8 * self.plan.itemsize), 1)
        for row in code.range(*self.row_span):
            source = _spaced(self.source(row, code.integer(0)), self.columns.source_step)
            target = _spaced(self.target(row, code.integer(0)), self.columns.target_step)
            for column in code.range(*self.column_span):
                (target + column).store((source + column).load(kind=kind))

    def squares(self) -> None:
        lanes = self.code.lanes
        for row in self.vectors(self.row_span, lanes):
            for column in self.vectors(self.column_span, lanes):
                sources = _apart(self.source(row, column), self.columns.source_step, lanes)
                square = transpose.columns(self.code, sources)
                targets = _apart(self.target(row, column), self.rows.target_step, lanes)
                for target, vector in zip(targets, square, strict=True):
                    target.store(vector)

    def interleave(self) -> None:
        lanes, few, first = self.code.lanes, self.plan.few, self.code.integer(0)
        for row in self.vectors(self.row_span, lanes):
            sources = _apart(self.source(row, first), self.columns.source_step, few)
            planes, target = [each.load() for each in sources], self.target(row, first)
            for start in range(0, few * lanes, lanes):
                picks = [at % few * lanes + at // few for at in range(start, start + lanes)]
                (target + start).store(lanewise.gather(planes, picks))

    def separate(self) -> None:
        lanes, few, first = self.code.lanes, self.plan.few, self.code.integer(0)
        for column in self.vectors(self.column_span, lanes):
            pixels = self.source(first, column).vectors(few)
            targets = _apart(self.target(first, column), self.rows.target_step, few)
            for nth, target in enumerate(targets):
                target.store(lanewise.gather(pixels, range(nth, few * lanes, few)))


def _spaced(place: Pointer, step: Int | int) -> Pointer:
    return Pointer(place.code, place.ir, step)


def _apart(first: Pointer, step: Int, count: int) -> list[Pointer]:
    """So many places, `step` bytes apart. Each follows from the last, which spares registers."""
    places = [first]
    while len(places) < count:
        places.append(_spaced((_spaced(places[-1], step) + 1).pinned(), first.step))
    return places
