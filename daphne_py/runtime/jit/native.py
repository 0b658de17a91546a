"""A loop, or a `map`, as a native program, and the exchange of variables with it."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd import units
from daphne_kernels.simd.scalar.program import Program
from daphne_kernels.system import buffers
from daphne_py.runtime.closures import Env, Jump
from daphne_py.runtime.functions import MAX_CALL_DEPTH, ModuleContext, Overloads
from daphne_py.runtime.jit import cells
from daphne_py.runtime.jit.assembler import Assembler, MatrixRef, Number, Unsupported, constant
from daphne_py.runtime.jit.calls import Calls
from daphne_py.runtime.jit.expressions import Expressions, Variables
from daphne_py.runtime.jit.merges import MergePoint
from daphne_py.runtime.jit.statements import Counter, Statements
from daphne_py.syntax import nodes
from daphne_py.values.casts import as_matrix
from daphne_py.values.matrix import Matrix, is_unshared, require_room
from daphne_py.values.storage.dense import Dense
from daphne_py.values.storage.sparse import Csr
from daphne_py.values.types import BY_NAME, OF_SCALAR, SI64, STR, UI64, ValueType

_TYPES = list(BY_NAME.values())
_SCALAR, _CELL, _ROW, _COLUMN, _MATRIX = range(5)
_FORMS = {(True, True): _CELL, (True, False): _ROW, (False, True): _COLUMN, (False, False): _MATRIX}
# What native code needs to know of a variable; None for what it cannot hold.
Kind: TypeAlias = tuple[ValueType, int] | None


def kind_of(value: Any) -> Kind:
    storage = value.storage if type(value) is Matrix else None
    if type(storage) is Csr:
        return (value.type, _MATRIX) if storage.may_go_dense() else None
    if type(storage) is Dense and not storage.twin:  # one that has been to a backend stays there
        return None if value.type is STR else (value.type, _FORMS[value.rows == 1, value.cols == 1])
    value_type = OF_SCALAR.get(type(value))
    return None if value_type in (None, STR) else (value_type, _SCALAR)


class Native:
    """The first words of the state serve calls; the rest are the subclass's."""

    def __init__(self, module: ModuleContext, asm: Assembler) -> None:
        self._warn = module.warn
        self.asm = asm
        self.calls = Calls(self.asm)
        self._stack: Array | None = None

    def _matrix_ref(
        self, value_type: ValueType, form: int, name: str | None
    ) -> tuple[int, MatrixRef]:
        first = self.asm.reserve(cells.MATRIX_WORDS)
        address, rows, cols, row_step, col_step = (
            self.asm.load(self.asm.word(first + i), SI64) for i in range(cells.MATRIX_WORDS)
        )
        rows, cols = constant(1) if form == _ROW else rows, constant(1) if form == _COLUMN else cols
        return first, MatrixRef(address, rows, cols, row_step, col_step, value_type, name)

    def _compile(self) -> None:
        unit = units.host()
        if unit is None:
            raise Unsupported("no code can be generated for this processor")
        self.program = Program(self.asm.instructions, unit)

    def _state(self, depth: int) -> Array:
        state = np.zeros(self.asm.words, np.int64)
        if self.calls.largest_save:
            if self._stack is None:
                self._stack = np.empty((MAX_CALL_DEPTH + 1) * self.calls.largest_save, np.int64)
            state[:2] = depth, self._stack.ctypes.data
        return state

    def _execute(self, state: Array) -> int:
        try:
            return self.program.run(state)
        finally:
            for word, finding in self.asm.warnings.items():
                if state[word]:
                    self._warn(finding)

    def is_current(self) -> bool:
        assumed = self.calls.assumed
        return all(module.functions.get(name) is overloads for module, name, overloads in assumed)


def _describe(state: Array, first: int, array: Array) -> None:
    state[first : first + cells.MATRIX_WORDS] = array.ctypes.data, *array.shape, *array.strides


class _LoopBody(Statements):
    """Every assignment also goes to the state, so the variables are right at any exit."""

    def __init__(self, expressions: Expressions) -> None:
        super().__init__(expressions)
        self.exits: dict[int, nodes.Statement] = {}
        self.broke = self.asm.reserve(1)
        self.outputs: dict[str, int] = {}  # each has a word for its kind, then one for its value

    def begin(self, node: nodes.Statement) -> None:
        self.asm.on_fault(label := self.asm.label())
        self.exits[label] = node

    def leave(self, node: nodes.Return, names: Variables) -> None:
        self.asm.emit("jump", self.asm.fault_label)

    def assign(self, name: str, value: Number, names: Variables) -> None:
        super().assign(name, value, names)
        if name not in self.outputs:
            self.outputs[name] = self.asm.reserve(2)
        tag = 1 + 2 * _TYPES.index(value.type) + value.is_cell
        self.asm.store(self.asm.word(self.outputs[name]), constant(tag))
        self.asm.store(self.asm.word(self.outputs[name] + 1), value)

    def jump_out(self, word: str, names: Variables) -> None:
        if word == "break" and len(self.loops) == 1:
            self.asm.store(self.asm.word(self.broke), constant(1))
        super().jump_out(word, names)

    def load(self, name: str, value: Number, names: Variables) -> None:
        super().assign(name, value, names)


class NativeLoop(Native):
    """The rest of a loop, from the start of a pass, for variables of given kinds."""

    def __init__(
        self,
        node: nodes.For | nodes.While,
        module: ModuleContext,
        kinds: Mapping[str, Kind],
        asm: Assembler,
    ) -> None:
        super().__init__(module, asm)
        self.body = body = _LoopBody(Expressions(asm, module, self.calls.call))
        self.inputs: dict[str, tuple[int, ValueType, int]] = {}
        names: Variables = dict.fromkeys(kinds)
        for name, kind in kinds.items():
            if kind and kind[1] > _CELL:
                first, names[name] = self._matrix_ref(*kind, name)
            elif kind:
                first = asm.reserve(1)
                body.load(name, asm.load(asm.word(first), kind[0], kind[1] == _CELL), names)
            if kind:
                self.inputs[name] = first, *kind
        self.counter, after = asm.reserve(3), MergePoint(asm, visible={})
        if isinstance(node, nodes.For):
            words = zip(range(3), (SI64, SI64, UI64), strict=True)
            counter = Counter(*(asm.load(asm.word(self.counter + i), t) for i, t in words))
            body.counted_loop(node, counter, names, after)
        else:
            body.while_loop(node, names, after, tests_first=False)
        for _ in after:
            asm.emit("exit", 0)
        for label in body.exits:
            asm.emit("label", label)
            asm.emit("exit", label)
        self._compile()

    def run(
        self, env: Env, slots: dict[str, int], depth: int, counts: range | None
    ) -> nodes.Statement | Jump:
        """How the loop ended, or the statement that the code stopped short of."""
        for name in self.body.written:
            env[slots[name]] = env[slots[name]].densified()
            if not is_unshared(env, slots[name]):
                env[slots[name]] = env[slots[name]].copy()
        state = self._state(depth)
        for name, (first, value_type, form) in self.inputs.items():
            value = env[slots[name]]
            if form > _CELL:
                _describe(state, first, value.to_host())
            else:
                _word(state, first, value_type)[0] = (
                    value.to_host()[0, 0] if form == _CELL else value
                )
        if counts:
            state[self.counter : self.counter + 2] = counts.start, counts.step
            _word(state, self.counter + 2, UI64)[0] = (counts[-1] - counts.start) // counts.step
        try:
            code, body = self._execute(state), self.body
            return self.body.exits.get(code) or (Jump.BREAK if state[body.broke] else Jump.CONTINUE)
        finally:
            for name, first in self.body.outputs.items():
                if tag := int(state[first]):
                    position, is_cell = divmod(tag - 1, 2)
                    value = _TYPES[position].scalar(_word(state, first + 1, _TYPES[position])[0])
                    env[slots[name]] = as_matrix(value) if is_cell else value


def _word(state: Array, position: int, value_type: ValueType) -> Array:
    return state[position : position + 1].view(value_type.dtype)


class NativeMap(Native):
    """`map` with one function, over matrices of one value type."""

    def __init__(self, overloads: Overloads, value_type: ValueType, asm: Assembler) -> None:
        super().__init__(overloads.routines[0].module, asm)
        self.source, source = self._matrix_ref(value_type, _MATRIX, None)
        self.target = asm.reserve(1)
        target = asm.load(asm.word(self.target), SI64)
        row, column = asm.copy(constant(0)), asm.copy(constant(0))
        top, failed, done = asm.label(), asm.label(), asm.label()
        asm.on_fault(failed)
        asm.emit("label", top)
        cell = cells.read(asm, source, row, column)._replace(is_cell=False)
        results = self.calls.call_overloads(overloads, [cell], [])
        if len(results) != 1:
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
        self._compile()

    def run(self, matrix: Matrix, depth: int) -> Matrix | None:
        """None if the function fails for some cell."""
        source = matrix.to_host()  # first, since a backend says best why they cannot come here
        require_room(matrix.shape, self.result_type)
        result = buffers.empty(matrix.shape, self.result_type.dtype)
        state = self._state(depth)
        _describe(state, self.source, source)
        state[self.target] = result.ctypes.data
        return None if self._execute(state) else Matrix(result, self.result_type)
