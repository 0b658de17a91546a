"""Generates lists of the cells that are not zero, and the loop that multiplies them."""

from collections.abc import Iterator

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Index, Int, Pointer, Variable, Vector
from daphne_kernels.simd.conv.skip_zeros.plan import OFFSET_BYTES
from daphne_kernels.simd.units import AVX512, VectorUnit

_OFFSET, _I64 = ir.IntType(8 * OFFSET_BYTES), ir.IntType(64)


class Lists:
    """Numbered lists, end to end, of values that each have an offset. See `plan.list_regions`."""

    def __init__(self, unit: VectorUnit, values: Pointer, offsets: Pointer, ends: Pointer) -> None:
        self._code = code = values.code
        self._unit, self._values = unit, values
        self._offsets = Pointer(code, offsets.ir, OFFSET_BYTES)
        self._ends = Pointer(code, ends.ir, 8)
        self._entries, self._lists = Variable(code.integer(0)), Variable(code.integer(0))

    def clear(self) -> None:
        self._entries.value = self._lists.value = self._code.integer(0)
        self._code.emit.store(self._entries.value.ir, self._ends.ir)

    def append(self, cells: Vector, first_offset: Int, step: int) -> None:
        """Add the lanes that are not zero, without a branch. NaN is not zero."""
        code, emit, lanes, count = self._code, self._code.emit, self._code.lanes, self._entries
        steps = ir.Constant(ir.VectorType(_OFFSET, lanes), [lane * step for lane in range(lanes)])
        offsets = emit.add(code.repeat(emit.trunc(first_offset.ir, _OFFSET), lanes), steps)
        kept = emit.fcmp_unordered("!=", cells.ir, code.zeros().ir)
        columns = (self._values, cells.ir), (self._offsets, offsets)
        if self._unit.name == AVX512.name:
            for target, items in columns:
                name = f"llvm.x86.avx512.mask.compress.v{lanes}{items.type.element.intrinsic_name}"
                packed = code.call(name, items.type, items, items, kept)
                emit.store(packed, (target + count.value).ir, align=1)
            bits = emit.zext(emit.bitcast(kept, ir.IntType(lanes)), _I64)
            count.value += Int(code, emit.ctpop(bits))
            return
        for lane in map(_I64, range(lanes)):
            for target, items in columns:
                emit.store(emit.extract_element(items, lane), (target + count.value).ir, align=1)
            count.value += Int(code, emit.zext(emit.extract_element(kept, lane), _I64))

    def end_list(self) -> None:
        self._lists.value += 1
        self._code.emit.store(self._entries.value.ir, (self._ends + self._lists.value).ir)

    def bounds(self, number: Index) -> tuple[Int, Int]:
        ends = self._ends + number
        return ends.integer(), (ends + 1).integer()

    def entries(self, first: Int, last: Int) -> Iterator[tuple[Vector, Int]]:
        """Loop over a part of a list, giving each value in every lane, and its offset."""
        code = self._code
        for entry in code.range(first, last):
            offset = code.emit.load((self._offsets + entry).ir, typ=_OFFSET)
            yield (self._values + entry).broadcast(), Int(code, code.emit.zext(offset, _I64))
