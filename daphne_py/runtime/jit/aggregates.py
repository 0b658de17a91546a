"""Aggregates of a line of numbers, in the order and the types of the reference kernels."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

from daphne_kernels.reference import aggregate as kernels
from daphne_kernels.reference.summation import accumulator, short_sum
from daphne_kernels.registry import Operation
from daphne_py.runtime.jit.assembler import Assembler
from daphne_py.runtime.jit.values import Number, constant
from daphne_py.values.types import BOOL, BY_DTYPE, F64, SI64


def _sum(asm: Assembler, terms: list[Number], axis: int | None) -> Number:
    """Along an axis, the terms are added first to last."""
    add, zero = partial(asm.compute, "add", terms[0].type), constant(0, terms[0].type)
    return add(zero, short_sum(terms, add) if axis is None else reduce(add, terms))


def dot(asm: Assembler, row: Iterable[Number], column: Iterable[Number]) -> Number:
    pairs = zip(row, column, strict=True)
    return _sum(asm, [asm.compute("multiply", a.type, a, b) for a, b in pairs], axis=0)


def _total(asm: Assembler, line: list[Number], axis: int | None) -> Number:
    wide = BY_DTYPE[accumulator(line[0].type.dtype)]
    return _sum(asm, [asm.convert(each, wide) for each in line], axis)


def _mean(asm: Assembler, line: list[Number], axis: int | None) -> Number:
    terms, done = [asm.convert(each, F64) for each in line], asm.label()
    mean = asm.copy(asm.compute("divide", F64, _sum(asm, terms, axis), len(line)))
    asm.branch(asm.compute("is_nan", BOOL, asm.compute("subtract", F64, mean, mean)), done)
    scale = constant(kernels.SHRINKING, F64)  # the sum may have overflowed
    scaled = _sum(asm, [asm.compute("multiply", F64, each, scale) for each in terms], axis)
    asm.move(mean, asm.compute("divide", F64, asm.compute("divide", F64, scaled, len(line)), scale))
    asm.place(done)
    return mean


def _extreme(name: str, asm: Assembler, line: list[Number], axis: int | None) -> Number:
    numbers = [asm.convert(each, SI64) if each.type is BOOL else each for each in line]
    return reduce(partial(asm.compute, name, numbers[0].type), numbers)


def _first_position(name: str, asm: Assembler, line: list[Number], axis: int | None) -> Number:
    extreme, position = asm.convert(_extreme(name, asm, line, axis), line[0].type), constant(0)
    for at, cell in reversed(list(enumerate(line))):
        is_here = asm.compute("equal", BOOL, cell, extreme)
        position = asm.compute("select", SI64, is_here, constant(at), position)
    return position


OF_LINE: dict[Operation, Callable[[Assembler, list[Number], int | None], Number]] = {
    kernels.total: _total,
    kernels.mean: _mean,
    kernels.smallest: partial(_extreme, "smallest"),
    kernels.largest: partial(_extreme, "largest"),
    kernels.position_of_smallest: partial(_first_position, "smallest"),
    kernels.position_of_largest: partial(_first_position, "largest"),
}
