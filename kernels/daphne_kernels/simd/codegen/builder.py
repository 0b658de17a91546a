"""A small layer over llvmlite's IR builder, so that a generator reads like the loops it emits.

`for i in code.range(n)` and `with code.when(c)` emit a loop and a branch; plain `for` and `if`
run while generating, and so unroll and specialize. Integers have 64 bits. Nothing checks bounds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Generic, TypeAlias, TypeVar

from llvmlite import ir

from daphne_kernels.simd.runtime.tasks import ENTRY, Control
from daphne_kernels.simd.units import VectorUnit

_BYTE, _I32, _I64, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
_FLOATS = {4: ir.FloatType(), 8: ir.DoubleType()}

Index: TypeAlias = "Int | int"


class Value:
    """Something that the generated code computes."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code = code
        self.ir = value

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: branch on it with `code.when`")


class Flag(Value):
    def __and__(self, other: Flag) -> Flag:
        return Flag(self.code, self.code.emit.and_(self.ir, other.ir))

    def __invert__(self) -> Flag:
        return Flag(self.code, self.code.emit.not_(self.ir))

    def select(self, if_set: Index, otherwise: Index) -> Int:
        return Int(self.code, self.code.emit.select(self.ir, _integer(if_set), _integer(otherwise)))


class Int(Value):
    """A signed integer. Division is for operands that are not negative."""

    def _apply(self, instruction: str, other: Index) -> Int:
        return Int(self.code, getattr(self.code.emit, instruction)(self.ir, _integer(other)))

    def _compare(self, relation: str, other: Index) -> Flag:
        return Flag(self.code, self.code.emit.icmp_signed(relation, self.ir, _integer(other)))

    def __add__(self, other: Index) -> Int:
        return self._apply("add", other)

    def __sub__(self, other: Index) -> Int:
        return self._apply("sub", other)

    def __rsub__(self, other: int) -> Int:
        return self.code.integer(other) - self

    def __mul__(self, other: Index) -> Int:
        return self._apply("mul", other)

    def __floordiv__(self, other: Index) -> Int:
        return self._apply("udiv", other)

    def __divmod__(self, other: Index) -> tuple[Int, Int]:
        return self // other, self._apply("urem", other)

    def __lt__(self, other: Index) -> Flag:
        return self._compare("<", other)

    def __gt__(self, other: Index) -> Flag:
        return self._compare(">", other)

    def differs(self, other: Index) -> Flag:
        return self._compare("!=", other)

    def within(self, stop: int) -> Flag:
        """Whether 0 <= self < stop."""
        return Flag(self.code, self.code.emit.icmp_unsigned("<", self.ir, _integer(max(stop, 0))))

    def at_most(self, other: Index) -> Int:
        return (self < other).select(self, other)

    def at_least(self, other: Index) -> Int:
        return (self > other).select(self, other)


class Vector(Value):
    """Floats, side by side."""

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.code, self.code.emit.fadd(self.ir, other.ir))

    def __sub__(self, other: Vector) -> Vector:
        return Vector(self.code, self.code.emit.fsub(self.ir, other.ir))

    def __mul__(self, other: Vector) -> Vector:
        return Vector(self.code, self.code.emit.fmul(self.ir, other.ir))

    def __truediv__(self, other: Vector) -> Vector:
        return Vector(self.code, self.code.emit.fdiv(self.ir, other.ir))

    def sqrt(self) -> Vector:
        name = f"llvm.sqrt.{_suffix(self.ir.type)}"
        return Vector(self.code, self.code.call(name, self.ir.type, self.ir))

    def plus_product(self, left: Vector, right: Vector) -> Vector:
        """self + left * right, in one instruction where the unit has it."""
        name = f"llvm.fmuladd.{_suffix(self.ir.type)}"
        return Vector(self.code, self.code.call(name, self.ir.type, left.ir, right.ir, self.ir))

    def pick(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """These lanes. Those of `other`, which is as long, are numbered after this vector's."""
        second = self if other is None else other
        return Vector(self.code, self.code.emit.shuffle_vector(self.ir, second.ir, _lanes(lanes)))

    def across_lanes(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined, in each of them. Their number must be a power of two."""
        lanes, result = self.ir.type.count, self
        for bit in range(lanes.bit_length() - 1):
            result = combine(result, result.pick([lane ^ 1 << bit for lane in range(lanes)]))
        return result

    def total(self) -> Vector:
        return self.across_lanes(Vector.__add__)

    def first_exceeds(self, other: Vector) -> Flag:
        """Whether the first lane is greater than that of `other`, or either is NaN."""
        firsts = (self.code.emit.extract_element(vector.ir, _I32(0)) for vector in (self, other))
        return Flag(self.code, self.code.emit.fcmp_unordered(">", *firsts))


Held = TypeVar("Held", Int, Vector)


class Variable(Generic[Held]):
    """A value that loops and branches can change. It ends up in a register."""

    def __init__(self, initial: Held) -> None:
        self._initial: Held = initial
        self._slot = initial.code.reserve(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Held:
        code = self._initial.code
        return type(self._initial)(code, code.emit.load(self._slot))

    @value.setter
    def value(self, value: Held) -> None:
        value.code.emit.store(value.ir, self._slot)

    def add_product(self: Variable[Vector], left: Vector, right: Vector) -> None:
        self.value = self.value.plus_product(left, right)


Tile: TypeAlias = dict[tuple[int, int], Variable[Vector]]  # sums in registers, by row and vector


class _Freeze(ir.Instruction):  # type: ignore[misc]
    """LLVM's `freeze` of a pointer, for which llvmlite's builder has no method."""

    def descr(self, text: list[str]) -> None:
        text.append(f"freeze ptr {self.operands[0].get_reference()}")


class Pointer(Value):
    """The address, aligned or not, of cells that lie `step` bytes apart.

    Several lanes can be loaded or stored at once only where the cells are adjacent.
    """

    def __init__(self, code: Code, value: Any, step: Index) -> None:
        super().__init__(code, value)
        self.step = step

    def __add__(self, cells: Index) -> Pointer:
        if isinstance(cells, int) and not cells:
            return self
        offset = self.step * cells if isinstance(cells, int) else cells * self.step
        address = self.code.emit.gep(self.ir, [_integer(offset)], source_etype=_BYTE)
        return Pointer(self.code, address, self.step)

    def pinned(self) -> Pointer:
        """The same address, as a base for fixed offsets that LLVM's loop analysis leaves alone.

        That analysis is slow on loops with many addresses.
        """
        block = self.code.emit.block
        frozen = _Freeze(block, _POINTER, "freeze", [self.ir])
        block.instructions.append(frozen)
        self.code.emit.position_at_end(block)
        return Pointer(self.code, frozen, self.step)

    def where(self, condition: Flag, otherwise: Pointer) -> Pointer:
        address = self.code.emit.select(condition.ir, self.ir, otherwise.ir)
        return Pointer(self.code, address, self.step)

    def integer(self) -> Int:
        return Int(self.code, self.code.emit.load(self.ir, typ=_I64, align=8))

    def add_atomically(self, amount: Index) -> Int:
        """Add to the integer here, and give what it was."""
        before = self.code.emit.atomic_rmw("add", self.ir, _integer(amount), "monotonic")
        return Int(self.code, before)

    def load(self, lanes: int | None = None, mask: Flag | None = None, kind: Any = None) -> Vector:
        """A vector of floats, or of this `kind`. Lanes outside the mask are zero, and not read."""
        code = self.code
        zeros = code.zeros(lanes).ir if kind is None else ir.Constant(kind, None)
        if mask is None:
            return Vector(code, code.emit.load(self.ir, typ=zeros.type, align=1))
        name = f"llvm.masked.load.{_suffix(zeros.type)}.p0"
        return Vector(code, code.call(name, zeros.type, self.ir, _I32(1), mask.ir, zeros))

    def vectors(self, count: int, mask: Flag | None = None) -> list[Vector]:
        """So many, which lie end to end."""
        return [(self + nth * self.code.lanes).load(mask=mask) for nth in range(count)]

    def broadcast(self) -> Vector:
        """The float here, in every lane."""
        cell = self.code.emit.load(self.ir, typ=self.code.float_type, align=1)
        return Vector(self.code, self.code.repeat(cell, self.code.lanes))

    def store(self, vector: Vector, mask: Flag | None = None) -> None:
        if mask is None:
            self.code.emit.store(vector.ir, self.ir, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(vector.ir.type)}.p0"
            self.code.call(name, ir.VoidType(), vector.ir, self.ir, _I32(1), mask.ir)

    def clear(self, cells: Index) -> None:
        """Write whole vectors of zeros over this many cells."""
        for cell in self.code.range(0, cells, self.code.lanes):
            (self + cell).store(self.code.zeros())

    def prefetch(self) -> None:
        """Start fetching this line into the cache. Any address will do."""
        read, every_level, data = _I32(0), _I32(3), _I32(1)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.ir, read, every_level, data)


class Code:
    """One function under construction. It takes integers and addresses, and gives an integer."""

    def __init__(self, unit: VectorUnit, itemsize: int, arity: int) -> None:
        self._unit, self.arity = unit, arity
        self.itemsize = itemsize
        self.lanes = unit.vector_bytes // itemsize
        self.float_type = _FLOATS[itemsize]
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(_I64, [_I64] * arity), ENTRY)
        function.attributes.add("nounwind")
        self.arguments = [Int(self, argument) for argument in function.args]
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.emit = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.emit.block))

    def __str__(self) -> str:
        return str(self.module)

    def integer(self, value: Index) -> Int:
        return Int(self, _integer(value))

    def zeros(self, lanes: int | None = None) -> Vector:
        return Vector(self, ir.Constant(ir.VectorType(self.float_type, lanes or self.lanes), None))

    def constant(self, value: float) -> Vector:
        return self.constants([value] * self.lanes)

    def constants(self, values: Sequence[float]) -> Vector:
        """These values in the first lanes, and zeros in the rest."""
        lanes = (*map(float, values), *[0.0] * (self.lanes - len(values)))
        return Vector(self, _vector_constant(self.float_type, lanes))

    def floats(self, address: Int, step: Index | None = None) -> Pointer:
        pointer = self.emit.inttoptr(address.ir, _POINTER)
        return Pointer(self, pointer, self.itemsize if step is None else step)

    def integers(self, address: Int) -> Pointer:
        return self.floats(address, step=8)

    def lanes_between(self, start: Index, stop: Index, lanes: int | None = None) -> Flag:
        """A mask of the lanes from `start` up to `stop`. Either may lie outside the vector."""
        lanes = lanes or self.lanes
        numbers = _lanes(range(lanes))

        def compare(relation: str, bound: Index) -> Flag:
            near = self.integer(bound).at_least(0).at_most(lanes)
            bounds = self.repeat(self.emit.trunc(near.ir, _I32), lanes)
            return Flag(self, self.emit.icmp_signed(relation, numbers, bounds))

        return compare(">=", start) & compare("<", stop)

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Int]:
        """Emit a loop, whose body is that of the `for` statement over this."""
        index = Variable(self.integer(start))
        test, body, after = (self.emit.append_basic_block() for _ in range(3))
        self.emit.branch(test)
        self.emit.position_at_end(test)
        current = index.value
        self.emit.cbranch((current < stop).ir, body, after)
        self.emit.position_at_end(body)
        yield current
        index.value = current + step
        self.emit.branch(test)
        self.emit.position_at_end(after)

    def unrolled(self, start: int, stop: int, step: int = 1, *, most: int) -> Iterator[Int]:
        """Like `range`, but a loop of up to `most` rounds has its body repeated instead."""
        rounds = range(start, stop, step)
        return map(self.integer, rounds) if len(rounds) <= most else self.range(start, stop, step)

    def when(self, condition: Flag) -> Any:
        return self.emit.if_then(condition.ir)

    def either(self, condition: Flag) -> Any:
        """Use as `with code.either(c) as (then, otherwise)`, then `with then` and so on."""
        return self.emit.if_else(condition.ir)

    def tile(self, rows: int, vectors: int) -> Tile:
        return {place: Variable(self.zeros()) for place in product(range(rows), range(vectors))}

    def add_outer_product(self, tile: Tile, rows: Iterable[Vector], vectors: list[Vector]) -> None:
        for row, factor in enumerate(rows):
            for nth, vector in enumerate(vectors):
                tile[row, nth].add_product(vector, factor)

    def store_sums(self, sums: Mapping[Pointer, Variable[Vector]], adds: Flag | None) -> None:
        """Store a register tile. If it `adds`, what is there already is added first."""
        if adds is not None:
            with self.when(adds):
                for place, held in sums.items():
                    held.value += place.load()
        for place, held in sums.items():
            place.store(held.value)

    def vacate_registers(self) -> None:
        """Keep no vector in a register past this point. It emits no instruction of its own.

        For a loop that needs most registers: LLVM may otherwise spill one of the loop's own sums,
        to hold on to a mask that only other code uses, which halves the speed.
        """
        prefix = "xmm" if self._unit.architecture == "x86_64" else "v"
        clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(self._unit.registers))
        self.emit.asm(ir.FunctionType(ir.VoidType(), []), "", clobbers, [], side_effect=True)

    def in_step(self, vector: Any) -> Any:
        """The same floats, with all the registers that hold them computed before the next such.

        LLVM would finish a chain of instructions on one register before it starts on the next,
        which leaves the processor waiting. This emits no instruction of its own.
        """
        features, kind = self._unit.llvm_features, vector.type
        width = 64 if "avx512" in features else 32 if "avx" in features else 16
        lanes = width // (4 if kind.element == _FLOATS[4] else 8)
        if kind.count <= lanes:
            return vector
        register = "=v,0" if self._unit.architecture == "x86_64" else "=w,0"
        parts = []
        for first in range(0, kind.count, lanes):
            part = Vector(self, vector).pick(range(first, first + lanes)).ir
            signature = ir.FunctionType(part.type, [part.type])
            parts.append(Vector(self, self.emit.asm(signature, "", register, [part], True)))
        return joined(parts).ir

    def finish(self, result: Index) -> None:
        self.emit.ret(_integer(result))

    def reserve(self, kind: Any) -> Any:
        # LLVM turns a stack slot into a register only if the function's first block makes it.
        return self._entry.alloca(kind)

    def repeat(self, scalar: Any, lanes: int) -> Any:
        blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
        first = self.emit.insert_element(blank, scalar, _I32(0))
        return self.emit.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_I32, lanes), None))

    def call(self, intrinsic: str, result: Any, *arguments: Any) -> Any:
        if intrinsic not in self.module.globals:
            signature = ir.FunctionType(result, [argument.type for argument in arguments])
            ir.Function(self.module, signature, intrinsic)
        return self.emit.call(self.module.globals[intrinsic], arguments)


class TaskCode(Code):
    """A function for `tasks.run`. Its `arguments` are the `arity` that follow the task control."""

    def __init__(self, unit: VectorUnit, itemsize: int, arity: int) -> None:
        split = len(Control._fields)
        super().__init__(unit, itemsize, split + arity)
        self._control, self.arguments = Control(*self.arguments[:split]), self.arguments[split:]

    def scratch(self, step: int | None = None) -> Pointer:
        return self.floats(self._control.scratch, step)

    def tasks(self) -> Iterator[Int]:
        """Emit the loop over this thread's tasks, as `tasks.run` expects. It ends the function."""
        control = self._control
        counter, done = self.integers(control.counter), Variable(self.integer(0))
        for _ in self.range(0, control.quota):
            # Long runs keep a thread in its own memory; short ones at the end even out the load.
            left = (control.tasks - counter.add_atomically(0)).at_least(0)
            # A grain stays whole as long as there is one for every thread.
            is_plenty = left * 2 > control.grain * control.shares - 1
            share = (left // control.shares).at_least(is_plenty.select(control.grain, 1))
            size = share.at_most(control.quota)
            size = (size // control.grain * control.grain).at_least(size.at_most(control.grain))
            first = counter.add_atomically(size)
            with self.when(first > control.tasks - 1):
                self.finish(0)
            yield from self.range(first, (first + size).at_most(control.tasks))
            done.value += size
            with self.when(done.value > control.quota // 2):
                self.finish(1)
        self.finish(1)


def joined(parts: Sequence[Vector]) -> Vector:
    """End to end. Their number must be a power of two."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].ir.type.count)
        parts = [a.pick(lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _integer(value: Index) -> Any:
    return value.ir if isinstance(value, Int) else _integer_constant(value)


_integer_constant = functools.lru_cache(maxsize=1024)(_I64)


def _lanes(numbers: Sequence[int]) -> Any:
    return _vector_constant(_I32, tuple(numbers))


@functools.lru_cache(maxsize=1024)  # llvmlite is slow to build and print one
def _vector_constant(element: Any, lanes: tuple[float, ...]) -> Any:
    return ir.Constant(ir.VectorType(element, len(lanes)), lanes)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"
