"""Collects the instructions of a scalar program, and the typed values that they make."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Operation
from daphne_kernels.simd.scalar.plan import STATE, Constant, Instruction, Operand, Register
from daphne_py.builtins.site import INTEGER_POWER, Executor, Site
from daphne_py.diagnostics import DaphneError, warning
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Spec, Storage
from daphne_py.values.types import BOOL, SI64, STR, ValueType

MAX_INSTRUCTIONS = 20_000
WORD_BYTES = 8
# In the units of `work.py`: what an instruction takes to translate, and what LLVM takes for each.
_TRANSLATION_WORK = 300
_MODULE_WORK, _INSTRUCTION_WORK, _PHI_WORK, _LOOP_WORK, _POWER_WORK = 100_000, 700, 350, 80, 130_000


class Unsupported(Exception):
    """The code stays with the evaluator, for the reason given."""


class Retry(Unsupported):
    """The translation has found something that a new one must know from its start."""


class OverBudget(Exception):
    """Compiling would take more work than the code has earned so far."""


class TypeFeedback:
    """What earlier translations of the same code found out."""

    def __init__(self) -> None:
        self.polymorphic: set[str] = set()  # the variables that are read with more than one type
        # The type of each result of a recursive function, and whether it is a 1x1 matrix.
        self.results: dict[object, list[tuple[ValueType, bool]]] = {}


class Number(NamedTuple):
    """A scalar, or a 1x1 matrix if `is_cell`."""

    operand: Operand
    type: ValueType
    is_cell: bool = False


class MatrixRef(NamedTuple):
    """A matrix in memory. Only that of a loop's own variable has a name, and can be written."""

    address: Number
    rows: Number
    cols: Number
    row_step: Number
    col_step: Number
    type: ValueType
    name: str | None


def constant(value: Any, value_type: ValueType = SI64) -> Number:
    plain = float(value) if value_type.is_float else int(value)
    return Number(Constant(plain, value_type.dtype), value_type)


class Assembler:
    def __init__(self, feedback: TypeFeedback, budget: int) -> None:
        self.feedback = feedback
        self.budget = budget  # for translating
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
        return value

    def move(self, target: Number, value: Number) -> None:
        self.emit("compute", target.operand, "convert", value.operand)

    def copy(self, value: Number) -> Number:
        copied = self.variable(value.type, value.is_cell)
        self.move(copied, value)
        return copied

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


class Traced(Storage):
    """A number as the cell of a 1x1 matrix, so that the real operators work out its casts."""

    def __init__(self, number: Number) -> None:
        self.number = number
        self.shape = 1, 1


class Tracer(Executor):
    """Emits each operation in place of running it."""

    computes = False

    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Matrix:
        numbers = [each.storage.number for each in operands if type(each) is Matrix]  # type: ignore[attr-defined]
        if (value_type := specs[0][1]) is STR:
            raise Unsupported("it makes a string")
        if operation is convert:
            return Matrix(Traced(self.assembler.convert(numbers[0], value_type)), value_type)
        return Matrix(
            Traced(self.assembler.compute(operation.name, value_type, *numbers)), value_type
        )

    def watch_integer_power(self, site: Site, base: Any, exponent: Any) -> None:
        base, exponent = base.storage, exponent.storage
        asm, given = self.assembler, exponent.number.operand
        if isinstance(given, Constant) and given.value >= 0:
            return
        word, harmless = asm.reserve(1), asm.label()
        asm.branch(asm.compute("less", BOOL, exponent.number, 0), harmless)
        asm.branch(asm.compute("not_equal", BOOL, asm.convert(base.number, SI64), -1), harmless)
        asm.store(asm.word(word), constant(1))
        asm.place(harmless)
        code, message, hint = INTEGER_POWER
        asm.warnings[word] = warning(code, message, site.span, hint)
