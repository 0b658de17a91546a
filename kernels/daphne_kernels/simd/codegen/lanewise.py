"""Comparisons, selections and shuffles of vectors, for the generators of the network layers."""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Vector

_BIT, _I64, _F64 = ir.IntType(1), ir.IntType(64), ir.DoubleType()


def compare(left: Vector, relation: str, right: Vector) -> Flag:
    """False wherever either side is NaN."""
    return Flag(left.code, left.code.emit.fcmp_ordered(relation, left.ir, right.ir))


def holds_or_nan(left: Vector, relation: str, right: Vector) -> Flag:
    return Flag(left.code, left.code.emit.fcmp_unordered(relation, left.ir, right.ir))


def is_nan(cells: Vector) -> Flag:
    return holds_or_nan(cells, "!=", cells)


def either(first: Flag, second: Flag) -> Flag:
    return Flag(first.code, first.code.emit.or_(first.ir, second.ir))


def where(condition: Flag | None, then: Vector, otherwise: Vector) -> Vector:
    """A condition of None holds in every lane."""
    if condition is None:
        return then
    return Vector(then.code, then.code.emit.select(condition.ir, then.ir, otherwise.ir))


def maximum(left: Vector, right: Vector) -> Vector:
    """The larger in each lane, or NaN if either is."""
    return where(is_nan(left), left, where(compare(left, ">", right), left, right))


def minimum(left: Vector, right: Vector) -> Vector:
    """The smaller in each lane, in one instruction: `right` if either is NaN."""
    return where(compare(left, "<", right), left, right)


def divide(left: Vector, right: Vector) -> Vector:
    return Vector(left.code, left.code.emit.fdiv(left.ir, right.ir))


def widened(cells: Vector) -> Vector:
    """The same lanes in f64."""
    code = cells.code
    return Vector(code, code.emit.fpext(cells.ir, ir.VectorType(_F64, code.lanes)))


def narrowed(cells: Vector) -> Vector:
    """Lanes of f64 in the code's own type."""
    code = cells.code
    return Vector(code, code.emit.fptrunc(cells.ir, code.zeros().ir.type))


def as_f64(number: Int) -> Vector:
    """In every lane."""
    code = number.code
    return Vector(code, code.repeat(code.emit.sitofp(number.ir, _F64), code.lanes))


def gated(gradient: Vector, gate: Vector) -> Vector:
    """Zero unless the gate is above zero, as in a ReLU's gradient."""
    zeros = gate.code.zeros()
    return where(compare(gate, ">", zeros), gradient, zeros)


def gather(sources: Sequence[Vector], picks: Sequence[int | None]) -> Vector:
    """For each lane, that cell of the sources laid end to end, or zero for None."""
    code = sources[0].code
    lanes = code.lanes
    homes = [None if pick is None else pick // lanes for pick in picks]
    used = sorted({home for home in homes if home is not None})
    cells = [(pick or 0) % lanes for pick in picks]
    result = code.zeros() if None in homes else sources[used.pop(0)].pick(cells)
    for source in used:
        taken = [lanes + cells[lane] if homes[lane] == source else lane for lane in range(lanes)]
        result = result.pick(taken, sources[source])
    return result


def first_lane(flags: Flag) -> Int:
    """The number of the first lane that is true, or the number of lanes if none is."""
    code = flags.code
    bits = code.emit.zext(code.emit.bitcast(flags.ir, ir.IntType(code.lanes)), _I64)
    stopped = code.emit.or_(bits, _I64(1 << code.lanes))
    return Int(code, code.call("llvm.cttz.i64", _I64, stopped, _BIT(1)))


def known_mask(code: Code, start: int, stop: int) -> Flag | None:
    """As `lanes_between` for constants, but None if every lane is in."""
    flags: list[Any] = [_BIT(int(start <= lane < stop)) for lane in range(code.lanes)]
    if start <= 0 and stop >= code.lanes:
        return None
    return Flag(code, ir.Constant(ir.VectorType(_BIT, code.lanes), flags))


def load_or(place: Pointer, mask: Flag | None, elsewhere: Vector) -> Vector:
    return where(mask, place.load(mask=mask), elsewhere)


def vectors(code: Code, start: Index, stop: Int) -> Iterator[tuple[Int, Flag | None]]:
    """Emit the body twice: in a loop over whole vectors, and with a mask for the cells left."""
    rest = stop - divmod(stop - start, code.lanes)[1]
    for at in code.range(start, rest, code.lanes):
        yield at, None
    with code.when(rest < stop):
        yield rest, code.lanes_between(0, stop - rest)
