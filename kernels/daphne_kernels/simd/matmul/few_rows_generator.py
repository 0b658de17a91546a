"""Generates the product of a few rows and a matrix. Memory sets its pace, so it prefetches."""

from collections.abc import Iterator

from daphne_kernels.simd.codegen.builder import Code, Flag, Int, Pointer, TaskCode, Vector
from daphne_kernels.simd.codegen.epilogue import EpilogueCode
from daphne_kernels.simd.matmul.few_rows_plan import (
    BLOCK_COLUMNS,
    STREAMS,
    FewRowsArguments,
    FewRowsPlan,
)

_AHEAD_BYTES = 512


def generate(plan: FewRowsPlan) -> Code:
    count = len(FewRowsArguments._fields)
    code = TaskCode(plan.unit, plan.itemsize, count + len(plan.accesses))
    given = FewRowsArguments(*code.arguments[:count])
    epilogue = EpilogueCode(code, plan.epilogue, plan.accesses, code.arguments[count:])
    sums, multiply = code.scratch(), _add_rows if plan.layout == "rows" else _dot_columns
    for task in code.tasks():
        first = task * given.block
        columns = (given.columns - first).at_most(given.block)
        multiply(code, given, first, columns, sums)
        for row in code.range(0, given.rows):
            for at, mask in _vectors(code.integer(0), columns):
                column, cell = first + at, row * given.columns + first + at
                total = (sums + (row * BLOCK_COLUMNS + at)).load()
                with_bias = total + (code.floats(given.bias) + column).load(mask=mask)
                finished = epilogue(with_bias, column, cell, mask)
                (code.floats(given.result) + cell).store(finished, mask)
    return code


def _vectors(start: Int, stop: Int) -> Iterator[tuple[Int, Flag]]:
    code = start.code
    for at in code.range(start, stop, code.lanes):
        yield at, code.lanes_between(0, stop - at)


def _dot_columns(
    code: Code, given: FewRowsArguments[Int], first: Int, columns: Int, sums: Pointer
) -> None:
    streams, lanes = STREAMS["columns"], code.lanes
    whole, ahead = given.terms // (2 * lanes) * (2 * lanes), given.step * streams
    for column in code.range(0, columns, streams):
        starts = [
            given.right + (first + (column + nth).at_most(columns - 1)) * given.step
            for nth in range(streams)
        ]
        for row in code.range(0, given.rows):
            left, tile = code.floats(given.left) + row * given.terms, code.tile(streams, 2)
            for term in code.range(0, whole, 2 * lanes):
                factors = (left + term).vectors(2)
                for nth, start in enumerate(starts):
                    (code.floats(start + ahead) + term).prefetch()
                    for half, cells in enumerate((code.floats(start) + term).vectors(2)):
                        tile[nth, half].add_product(cells, factors[half])
            for term, mask in _vectors(whole, given.terms):
                factor = (left + term).load(mask=mask)
                for nth, start in enumerate(starts):
                    tile[nth, 0].add_product((code.floats(start) + term).load(mask=mask), factor)
            for nth in range(streams):
                total = (tile[nth, 0].value + tile[nth, 1].value).total()
                (sums + (row * BLOCK_COLUMNS + column + nth)).store(total.pick([0]))


def _add_rows(
    code: Code, given: FewRowsArguments[Int], first: Int, columns: Int, sums: Pointer
) -> None:
    streams, lanes = STREAMS["rows"], code.lanes
    for row in code.range(0, given.rows):
        (sums + row * BLOCK_COLUMNS).clear(columns)
    whole_terms, whole = given.terms // streams * streams, columns // (2 * lanes) * (2 * lanes)
    next_rows = given.step * (streams // code.itemsize) - columns
    for start, stop, count in ((0, whole_terms, streams), (whole_terms, given.terms, 1)):
        for term in code.range(start, stop, count):
            origin = given.right + term * given.step + first * code.itemsize
            for row in code.range(0, given.rows):
                left = code.floats(given.left) + (row * given.terms + term)
                factors = [(left + nth).broadcast() for nth in range(count)]

                sources = [code.floats(origin + given.step * nth) for nth in range(count)]
                held, pairs = sums + row * BLOCK_COLUMNS, list(zip(sources, factors, strict=True))
                for at in code.range(0, whole, 2 * lanes):
                    later = at + _AHEAD_BYTES // code.itemsize
                    later = (later < columns).select(later, later + next_rows)
                    for source in sources:
                        (source + later).prefetch()
                    _add_products(held, pairs, at)
                    _add_products(held, pairs, at + lanes)
                for at, mask in _vectors(whole, columns):
                    _add_products(held, pairs, at, mask)


def _add_products(
    sums: Pointer, pairs: list[tuple[Pointer, Vector]], at: Int, mask: Flag | None = None
) -> None:
    total = sums.code.zeros()
    for source, factor in pairs:
        total = total.plus_product((source + at).load(mask=mask), factor)
    (sums + at).store((sums + at).load() + total)
