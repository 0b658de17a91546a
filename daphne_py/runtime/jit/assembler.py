"""Collects the instructions of a scalar program."""

from typing import TypeVar, cast

from daphne_kernels.simd.scalar.plan import STATE, Constant, Instruction, Register
from daphne_py.diagnostics import DaphneError
from daphne_py.runtime.jit.sizes import Sizes
from daphne_py.runtime.jit.values import (
    Held,
    Layout,
    Number,
    Small,
    Unsupported,
    constant,
    layout_of,
    matrix_of,
)
from daphne_py.values.dims import shape_of
from daphne_py.values.types import BOOL, SI64, ValueType

Copied = TypeVar("Copied", bound=Held)

MAX_INSTRUCTIONS = 20_000
WORD_BYTES = 8
# In the units of `work.py`: what an instruction takes to translate, and what LLVM takes for each.
_TRANSLATION_WORK = 300
_MODULE_WORK, _INSTRUCTION_WORK, _PHI_WORK, _LOOP_WORK, _POWER_WORK = 100_000, 700, 350, 80, 130_000


class Retry(Unsupported):
    """The translation has found something that a new one must know from its start."""


class OverBudget(Exception):
    """Compiling would take more work than the code has earned so far."""


class TypeFeedback:
    """What earlier translations of the same code found out."""

    def __init__(self) -> None:
        self.polymorphic: set[str] = set()  # the variables that are read with more than one type
        self.results: dict[object, list[Layout]] = {}  # of each recursive function


class Assembler:
    def __init__(self, feedback: TypeFeedback, budget: int) -> None:
        self.feedback = feedback
        self.budget = budget  # for translating
        self.sizes = Sizes()
        self.loops = 0
        self.integer_powers = 0
        self.phi_operands = 0  # one for each variable on each edge into a merge of many paths
        self.instructions: list[Instruction] = []
        self.registers: list[Register] = []
        self.labels = 0  # also numbers the registers
        self.words = 1  # of the state that the program shares with Python; the first is for `work`
        self.fault_label = 0
        self.warnings: dict[int, DaphneError] = {}  # by the word of the state that calls for each
        self.work = self.copy(constant(0))  # what the evaluator would have had to do so far

    def emit(self, *instruction: object) -> None:
        self.instructions.append(instruction)
        if len(self.instructions) > MAX_INSTRUCTIONS:
            raise Unsupported("it is too long")
        if self.translation_work > self.budget:
            raise OverBudget

    @property
    def translation_work(self) -> int:
        return len(self.instructions) * _TRANSLATION_WORK

    @property
    def compile_work(self) -> int:
        """An estimate. LLVM's time is cubic in the number of loops."""
        size = len(self.instructions)
        plain = _MODULE_WORK + size * _INSTRUCTION_WORK * (1 + size / MAX_INSTRUCTIONS)
        special = self.loops**3 * _LOOP_WORK + self.integer_powers * _POWER_WORK
        return int(plain) + self.phi_operands * _PHI_WORK + special

    def count(self, work: int) -> None:
        self.emit("compute", self.work.operand, "add", self.work.operand, constant(work).operand)

    def label(self) -> int:
        self.labels += 1
        return self.labels

    def place(self, label: int) -> None:
        if self.instructions[-1:] == [("jump", label)]:
            self.instructions.pop()
        self.emit("label", label)

    def on_fault(self, label: int) -> None:
        self.fault_label = label
        self.emit("on_fault", label)

    def variable(self, value_type: ValueType, is_cell: bool = False) -> Number:
        self.registers.append(Register(self.label(), value_type.dtype))
        return Number(self.registers[-1], value_type, is_cell)

    def holder(self, layout: Layout) -> Held:
        """New registers for a value."""
        value_type, form = layout
        if isinstance(form, bool):
            return self.variable(value_type, form)
        rows, cols = shape_of(form)
        return matrix_of([self.variable(value_type) for _ in range(rows * cols)], form)

    def compute(self, name: str, result: ValueType, *operands: Number | int) -> Number:
        """A plain integer takes the type of the first operand."""
        first = operands[0]
        assert isinstance(first, Number)
        numbers = [n if isinstance(n, Number) else constant(n, first.type) for n in operands]
        if (
            name == "power"
            and isinstance(exponent := numbers[1].operand, Constant)
            and exponent.value == 2
        ):
            name, numbers = "square", numbers[:1]
        self.integer_powers += name == "power" and not result.is_float
        value = self.variable(result)
        self.emit("compute", value.operand, name, *(number.operand for number in numbers))
        self.sizes.note(value, name, numbers)
        return value

    def move(self, target: Held, value: Held) -> None:
        if isinstance(target, Small) and set(target.cells) & set(value.cells):
            value = self.copy(value)  # as in `A = t(A)`
        for register, cell in zip(target.cells, value.cells, strict=True):
            self.emit("compute", register.operand, "convert", cell.operand)

    def copy(self, value: Copied) -> Copied:
        self.move(copied := self.holder(layout_of(value)), value)
        return cast(Copied, copied)

    def convert(self, value: Number, value_type: ValueType) -> Number:
        if value.type.dtype == value_type.dtype:
            return value._replace(type=value_type)
        if (
            isinstance(value.operand, Constant)
            and value.operand.value == 2
            and value_type is not BOOL
        ):
            # So that `x ^ 2` is seen to be a square.
            return constant(value.operand.value, value_type)._replace(is_cell=value.is_cell)
        return self.compute("convert", value_type, value)._replace(is_cell=value.is_cell)

    def branch(self, condition: Number, otherwise: int) -> None:
        """Goes on if the condition is true."""
        then = self.label()
        self.emit("branch", self.convert(condition, BOOL).operand, then, otherwise)
        self.emit("label", then)

    def require(self, name: str, left: Number, right: Number | int) -> None:
        self.branch(self.compute(name, BOOL, left, right), self.fault_label)

    def load(self, address: Number, value_type: ValueType, is_cell: bool = False) -> Number:
        value = self.variable(value_type, is_cell)
        self.emit("load", value.operand, address.operand)
        return value

    def store(self, address: Number, value: Number) -> None:
        self.emit("store", address.operand, value.operand)

    def reserve(self, count: int) -> int:
        """The first of `count` new words of the state."""
        self.words += count
        return self.words - count

    def word(self, position: int, base: Number | None = None) -> Number:
        """The address of a word of the state, or of one counted from `base`."""
        return self.compute("add", SI64, base or Number(STATE, SI64), position * WORD_BYTES)
