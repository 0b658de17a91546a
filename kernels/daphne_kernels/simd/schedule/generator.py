"""Generates the loop in which each thread goes through a table of launches.

A launch is over when no task is left to draw and no thread is inside its kernel. So a thread never
waits for one that has not started, or that the system has put aside between two launches.
"""

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, Variable
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS, ROW, Column, SequencePlan

_SPINS = 2000  # about 50 microseconds, after which a waiting thread lets others have its core
_FOREVER = 1 << 62
_I64 = ir.IntType(64)


def generate(plan: SequencePlan) -> Code:
    """The function gives 1 if it is to be called again, and 0 when all launches are over."""
    code = Code(plan.unit, 8, 6)
    table, count, resume, shares, scratch, give_way = code.arguments
    position = code.integers(resume)  # no launch before this one has anything left to do
    for number in code.range(_load(position), count):
        row = code.integers(table) + number * ROW
        condition, runs = (row + Column.ONLY_IF).integer(), Variable(code.integer(1))
        with code.when(condition.differs(0)):
            runs.value = code.integers(condition).integer()
        with code.when(runs.value.differs(0)):
            _add(row + Column.WORKING, 1)
            fields = [(row + each).integer() for each in (Column.TASKS, Column.QUOTA, Column.GRAIN)]
            own = [(row + (Column.ARGUMENTS + at)).integer() for at in range(MOST_ARGUMENTS)]
            counter = table + (number * ROW + Column.COUNTER) * 8
            control = counter, fields[0], fields[1], shares, fields[2], scratch
            # The C calling conventions let a function ignore further arguments.
            unfinished = _call((row + Column.FUNCTION).integer(), *control, *own)
            _add(row + Column.WORKING, -1)
            with code.when(unfinished.differs(0)):
                code.finish(1)
            _wait_until_zero(row + Column.WORKING, give_way, plan)
        code.emit.atomic_rmw("max", position.ir, (number + 1).ir, "seq_cst")
        with code.when((row + Column.PAUSES).integer().differs(0)):
            code.finish(1)
    code.finish(0)
    return code


def _load(cell: Pointer) -> Int:
    return Int(cell.code, cell.code.emit.load_atomic(cell.ir, "acquire", 8, typ=_I64))


def _add(cell: Pointer, amount: int) -> None:
    """The fences order the kernel's own counter, which has no ordering, with this one."""
    cell.code.emit.fence("seq_cst")
    cell.add_atomically(amount)
    cell.code.emit.fence("seq_cst")


def _call(address: Int, *arguments: Int) -> Int:
    code, signature = address.code, ir.FunctionType(_I64, [_I64] * len(arguments))
    function = code.emit.inttoptr(address.ir, signature.as_pointer())
    return Int(code, code.emit.call(function, [each.ir for each in arguments]))


def _wait_until_zero(cell: Pointer, give_way: Int, plan: SequencePlan) -> None:
    code = cell.code
    done = code.emit.append_basic_block()
    for spins in code.range(0, _FOREVER):
        with code.when(_load(cell) < 1):
            code.emit.branch(done)
        if plan.unit.architecture == "x86_64":
            code.call("llvm.x86.sse2.pause", ir.VoidType())
        else:
            code.call("llvm.aarch64.hint", ir.VoidType(), ir.IntType(32)(1))  # `yield`
        with code.when((spins > _SPINS) & give_way.differs(0)):
            _call(give_way)
    code.emit.branch(done)
    code.emit.position_at_end(done)
