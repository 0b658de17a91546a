"""A loop, or a `map`, as a native program, and the exchange of variables with it."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd import units
from daphne_kernels.simd.scalar.program import Program
from daphne_kernels.system import buffers
from daphne_py.runtime.closures import Env, Jump
from daphne_py.runtime.functions import MAX_CALL_DEPTH, ModuleContext, Overloads
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.assembler import WORD_BYTES, Assembler
from daphne_py.runtime.jit.calls import Calls
from daphne_py.runtime.jit.expressions import Expressions, Variables
from daphne_py.runtime.jit.merges import MergePoint
from daphne_py.runtime.jit.statements import Counter, Statements
from daphne_py.runtime.jit.values import (
    Held,
    Layout,
    MatrixRef,
    Number,
    Species,
    Unsupported,
    constant,
    layout_of,
)
from daphne_py.syntax import nodes
from daphne_py.values.dims import Dims, shape_of
from daphne_py.values.matrix import Matrix, require_room
from daphne_py.values.types import SI64, UI64, ValueType

# Whether a matrix has one row, whether it has one column, and its species.
Form: TypeAlias = tuple[bool, bool, Species]
_CELL: Form = True, True, "plain"
_MATRIX: Form = False, False, "plain"
# What native code needs to know of a variable; None for what it cannot hold. A scalar has no form.
Kind: TypeAlias = tuple[ValueType, Form | None] | None


class Native:
    """The state starts with the count of work and the words for calls. Then come the inputs."""

    def __init__(self, module: ModuleContext, asm: Assembler) -> None:
        self._warn = module.warn
        self.asm = asm
        self.calls = Calls(self.asm)
        self._layout = "q" * asm.words  # as `struct` spells it, up to the last input

    def _input(self, value_type: ValueType, is_cell: bool = False) -> Number:
        self._layout += value_type.dtype.char + "0q"  # each has a whole word
        return self.asm.load(self.asm.word(self.asm.reserve(1)), value_type, is_cell)

    def _matrix_ref(self, value_type: ValueType, form: Form, name: str | None) -> MatrixRef:
        address, rows, cols, row_step, col_step = (self._input(SI64) for _ in range(5))
        rows, cols = constant(1) if form[0] else rows, constant(1) if form[1] else cols
        return MatrixRef(address, rows, cols, row_step, col_step, value_type, name, form[2])

    def link(self, before_compiling: Callable[[], None]) -> None:
        unit = units.host()
        if unit is None:
            raise Unsupported("no code can be generated for this processor")
        self.program = Program(self.asm.instructions, unit, before_compiling)
        self._stack = np.empty((MAX_CALL_DEPTH + 1) * self.calls.largest_save, np.int64)
        self._stack_address = self._stack.ctypes.data
        self._new_state = ctypes.c_uint64 * self.asm.words

    def _execute(self, state: Any, depth: int, inputs: list[Any]) -> int:
        struct.pack_into(self._layout, state, 0, 0, depth, self._stack_address, *inputs)
        try:
            return self.program.run(ctypes.addressof(state))
        finally:
            for word, finding in self.asm.warnings.items():
                if state[word]:
                    self._warn(finding)

    def is_current(self) -> bool:
        assumed = self.calls.assumed
        return not assumed or all(module.functions.get(n) is known for module, n, known in assumed)


def _described(array: Array) -> tuple[int, ...]:
    return array.ctypes.data, *array.shape, *array.strides


class _LoopBody(Statements):
    """Every assignment also goes to the state, so the variables are right at any exit."""

    def __init__(self, expressions: Expressions) -> None:
        super().__init__(expressions)
        self.exits: dict[int, nodes.Statement] = {}
        self.broke = self.asm.reserve(1)
        # A variable's word holds 0, or the word where its value starts, which tells the layout.
        self.outputs: dict[str, int] = {}
        self.layouts: dict[int, Layout] = {}
        self._starts: dict[tuple[str, Layout], int] = {}

    def begin(self, node: nodes.Statement) -> None:
        self.asm.on_fault(label := self.asm.label())
        self.exits[label] = node

    def leave(self, node: nodes.Return, names: Variables) -> None:
        self.asm.emit("jump", self.asm.fault_label)

    def assign(self, name: str, value: Held, names: Variables) -> None:
        super().assign(name, value, names)
        asm, key, stored = self.asm, (name, layout_of(value)), names[name]
        assert isinstance(stored, Held)
        if name not in self.outputs:
            self.outputs[name] = asm.reserve(1)
        if key not in self._starts:
            self._starts[key] = asm.reserve(len(stored.cells))
        self.layouts[first := self._starts[key]] = key[1]
        asm.store(asm.word(self.outputs[name]), constant(first))
        for at, cell in enumerate(stored.cells):
            asm.store(asm.word(first + at), cell)

    def jump_out(self, word: str, names: Variables) -> None:
        if word == "break" and len(self.loops) == 1:
            self.asm.store(self.asm.word(self.broke), constant(1))
        super().jump_out(word, names)


class NativeLoop(Native):
    """The rest of a loop, from the start of a pass, for variables of given kinds."""

    def __init__(
        self,
        node: nodes.For | nodes.While,
        module: ModuleContext,
        slots: Mapping[str, int],
        kinds: Mapping[str, Kind],
        assume: Callable[[str, int | None], int],
        asm: Assembler,
    ) -> None:
        """`assume` gives a matrix's size along an axis, or an integer, for the code to rely on."""
        super().__init__(module, asm)
        self.slots = slots
        self.inputs = [(slots[name], kind[1]) for name, kind in kinds.items() if kind]
        names: Variables = {
            name: kind and self._variable(name, *kind) for name, kind in kinds.items()
        }
        counter = [self._input(each) for each in (SI64, SI64, UI64) if type(node) is nodes.For]
        self.body = body = _LoopBody(Expressions(asm, module, self.calls.call))
        assigned, replaced = nodes.assigned([node]), set(_replaced(node))
        for name, value in names.items():
            if isinstance(value, MatrixRef):
                for axis, size in enumerate((value.rows, value.cols)):
                    asm.sizes.invariants[size.operand] = partial(assume, name, axis)
            held = cells.held_if_small(asm, value) if value and name in replaced else value
            if isinstance(held, Held):
                Statements.assign(body, name, held, names)  # it is no output yet
        for name, value in names.items():
            is_fixed = name not in assigned
            if (
                is_fixed
                and isinstance(value, Number)
                and value.type.is_integer
                and not value.is_cell
            ):
                asm.sizes.invariants[value.operand] = partial(assume, name, None)
        after = MergePoint(asm, visible={})
        if isinstance(node, nodes.For):
            body.counted_loop(node, Counter(*counter), names, after)
        else:
            body.while_loop(node, names, after, tests_first=False)
        for _ in after:
            asm.store(asm.word(0), asm.work)
            asm.emit("exit", 0)
        for label, statement in body.exits.items():
            asm.emit("label", label)
            if isinstance(statement, nodes.Return):
                asm.store(asm.word(0), asm.work)
            asm.emit("exit", label)
        self.written = [slots[name] for name in body.written]

    def _variable(self, name: str, value_type: ValueType, form: Form | None) -> Number | MatrixRef:
        if form is None or form == _CELL:
            return self._input(value_type, is_cell=form is not None)
        return self._matrix_ref(value_type, form, name)

    def run(self, env: Env, depth: int, counts: range | None) -> tuple[nodes.Statement | Jump, int]:
        """How the loop ended, or the statement that the code stopped short of; and its work."""
        inputs, state, body = [], self._new_state(), self.body
        held = []  # an array that is made for the occasion must outlive the run
        for slot, form in self.inputs:
            if form is None:
                inputs.append(env[slot])
            elif form == _CELL:
                inputs.append(env[slot].to_host().item())
            else:
                held.append(array := env[slot].to_host())
                inputs += _described(array)
        if counts:
            inputs += counts.start, counts.step, (counts[-1] - counts.start) // counts.step
        try:
            ending = body.exits.get(self._execute(state, depth, inputs))
            return ending or (Jump.BREAK if state[body.broke] else Jump.CONTINUE), state[0]
        finally:
            for name, word in body.outputs.items():
                if first := state[word]:
                    env[self.slots[name]] = _output(state, first * WORD_BYTES, *body.layouts[first])


def _output(state: Any, offset: int, value_type: ValueType, form: bool | Dims) -> Any:
    if form is False:
        return value_type.scalar(struct.unpack_from(value_type.dtype.char, state, offset)[0])
    shape = (1, 1) if form is True else shape_of(form)
    steps = shape[1] * WORD_BYTES, WORD_BYTES
    return Matrix(
        np.ndarray(shape, value_type.dtype, state, offset, steps).copy(), value_type, shape
    )


def _replaced(node: nodes.Statement) -> Iterator[str]:
    """The variables that are assigned as a whole."""
    if isinstance(node, nodes.Assignment):
        yield from (variable.name for variable, region in node.targets if region is None)
    for part in nodes.substatements(node):
        yield from _replaced(part)


class NativeMap(Native):
    """`map` with one function, over matrices of one value type."""

    def __init__(self, overloads: Overloads, value_type: ValueType, asm: Assembler) -> None:
        super().__init__(overloads.routines[0].module, asm)
        source, target = self._matrix_ref(value_type, _MATRIX, None), self._input(SI64)
        row, column = asm.copy(constant(0)), asm.copy(constant(0))
        top, failed, done = asm.label(), asm.label(), asm.label()
        asm.on_fault(failed)
        asm.emit("label", top)
        cell = cells.read(asm, source, row, column).cells[0]._replace(is_cell=False)
        results = self.calls.call_overloads(overloads, [cell], [])
        if len(results) != 1 or not isinstance(results[0], Number):
            raise Unsupported("the function does not give one value")
        self.result_type = results[0].type
        asm.store(target, results[0])
        asm.move(target, asm.compute("add", SI64, target, self.result_type.dtype.itemsize))
        asm.emit("poll")
        for position, count in ((column, source.cols), (row, source.rows)):
            asm.move(position, asm.compute("add", SI64, position, 1))
            asm.branch(asm.compute("equal", SI64, position, count), top)
            asm.move(position, constant(0))
        for label, code in ((done, 0), (failed, 1)):
            asm.emit("label", label)
            asm.emit("exit", code)

    def run(self, matrix: Matrix, depth: int) -> Matrix | None:
        """None if the function fails for some cell."""
        source = matrix.to_host()  # first, since a backend says best why they cannot come here
        require_room(matrix.shape, self.result_type)
        result = buffers.empty(matrix.shape, self.result_type.dtype)
        failed = self._execute(self._new_state(), depth, [*_described(source), result.ctypes.data])
        return None if failed else Matrix(result, self.result_type, matrix.shape)
