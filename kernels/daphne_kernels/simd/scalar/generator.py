"""Emits the IR of a scalar program."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Variable
from daphne_kernels.simd.codegen.llvm_target import INTRINSICS, LlvmTarget, stored_type
from daphne_kernels.simd.codegen.lowering import FLOAT64, Term, combine, lower
from daphne_kernels.simd.scalar import plan
from daphne_kernels.simd.scalar.plan import Constant, Instruction, Operand, Register, ScalarPlan

_ROUNDS_BETWEEN_POLLS = 1 << 20
_JUMPS = ("jump", "branch", "on_fault")


def generate(program: ScalarPlan) -> Code:
    generator = _Generator(Code(program.unit, FLOAT64.itemsize, 3), program.instructions)
    for instruction in _joined(program.instructions):
        generator.instruction(instruction)
    return generator.code


def _varying(instructions: list[Instruction]) -> dict[Register, None]:
    """The registers that need a slot. Any other is set once, above its uses, and is its value."""
    seen: set[Register] = {plan.STATE}
    varying: dict[Register, None] = {}
    for kind, *parts in instructions:
        target = parts.pop(0) if kind in ("compute", "load") else None
        varying |= {part: None for part in parts if isinstance(part, Register) and part not in seen}
        if target in seen:
            varying[target] = None
        elif target:
            seen.add(target)
    return varying


def _joined(instructions: list[Instruction]) -> list[Instruction]:
    """Without the labels that nothing jumps to, each of which would cost a block."""
    jumps = (
        each[2:] if each[0] == "branch" else each[1:] for each in instructions if each[0] in _JUMPS
    )
    targets = {label for labels in jumps for label in labels}
    return [
        each
        for before, each in pairwise([("start",), *instructions])
        if each[0] != "label" or each[1] in targets or before[0] in ("jump", "branch", "exit")
    ]


class _Generator(LlvmTarget):
    def __init__(self, code: Code, instructions: list[Instruction]) -> None:
        super().__init__(code, lanes=None)
        state, self.poll_address, self.library = code.arguments
        self.slots = {r: code.reserve(self.type_of(r.dtype)) for r in _varying(instructions)}
        self.values: dict[Register, Any] = {plan.STATE: state.ir}
        self.blocks: dict[int, Any] = defaultdict(self.emit.append_basic_block)
        self.fault_label = 0
        self.rounds = Variable(code.integer(_ROUNDS_BETWEEN_POLLS))

    def read(self, operand: Operand) -> Term:
        if isinstance(operand, Constant):
            return self.constant(*operand)
        slot = self.slots.get(operand)
        return Term(self.values[operand] if slot is None else self.emit.load(slot), operand.dtype)

    def write(self, register: Register, value: Term) -> None:
        if register in self.slots:
            self.emit.store(value.handle, self.slots[register])
        else:
            self.values[register] = value.handle

    def pointer(self, address: Operand) -> Any:
        return self.emit.inttoptr(self.read(address).handle, ir.PointerType())

    def instruction(self, instruction: Instruction) -> None:
        emit = self.emit
        match instruction:
            case "compute", register, "smallest" | "largest" as name, total, value:
                self.write(register, combine(self, name, self.read(total), self.read(value)))
            case "compute", register, name, *operands:
                terms = [self.read(operand) for operand in operands]
                self.write(register, lower(self, name, terms, register.dtype))
            case "load", register, address:
                kind = self.type_of(stored_type(register.dtype))
                cell = emit.load(self.pointer(address), typ=kind, align=1)
                self.write(register, self.loaded(cell, register.dtype))
            case "store", address, operand:
                emit.store(self.stored(self.read(operand)).handle, self.pointer(address), align=1)
            case "label", label:
                if not emit.block.is_terminated:
                    emit.branch(self.blocks[label])
                emit.position_at_end(self.blocks[label])
            case "jump", label:
                emit.branch(self.blocks[label])
            case "branch", condition, then, otherwise:
                emit.cbranch(self.read(condition).handle, self.blocks[then], self.blocks[otherwise])
            case "on_fault", label:
                self.fault_label = label
            case ("poll",):
                self.poll()
            case "exit", code:
                self.code.finish(code)

    def poll(self) -> None:
        self.rounds.value -= 1
        with self.emit.if_then((self.rounds.value < 1).ir, likely=False):
            self.rounds.value = self.code.integer(_ROUNDS_BETWEEN_POLLS)
            answer = self.call(self.poll_address.ir, ir.IntType(64))
            with self.emit.if_then(self.emit.icmp_signed("!=", answer, answer.type(0))):
                self.code.finish(plan.INTERRUPTED)

    def call(self, address: Any, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.emit.call(self.emit.inttoptr(address, signature.as_pointer()), arguments)

    def fault(self, condition: Term) -> None:
        onward = self.emit.append_basic_block()
        branch = self.emit.cbranch(condition.handle, self.blocks[self.fault_label], onward)
        branch.set_weights([1, 2000])
        self.emit.position_at_end(onward)

    def function(self, name: str, *arguments: Term) -> Term:
        if name in INTRINSICS:
            return super().function(name, *arguments)
        address = (self.code.integers(self.library) + plan.LIBRARY.index(name)).integer()
        doubles = [self.cast(argument, FLOAT64).handle for argument in arguments]
        result = self.call(address.ir, ir.DoubleType(), *doubles)
        return self.cast(Term(result, FLOAT64), arguments[0].dtype)
