"""What threads use to meet in generated code: ordered reads and writes, and spinning."""

from llvmlite import ir

from daphne_kernels.simd.codegen.builder import Code, Int, Pointer
from daphne_kernels.simd.units import VectorUnit

FOREVER = 1 << 62
_SPINS = 2000  # about 50 microseconds, after which a waiting thread lets others have its core
_I64 = ir.IntType(64)


def load(cell: Pointer) -> Int:
    return Int(cell.code, cell.code.emit.load_atomic(cell.ir, "acquire", 8, typ=_I64))


def add(cell: Pointer, amount: Int | int) -> Int:
    """The fences order a kernel's own counter, which has no ordering, with this one."""
    cell.code.emit.fence("seq_cst")
    before = cell.add_atomically(amount)
    cell.code.emit.fence("seq_cst")
    return before


def call(address: Int, *arguments: Int) -> Int:
    """The C calling conventions let the function ignore further arguments."""
    code, signature = address.code, ir.FunctionType(_I64, [_I64] * len(arguments))
    function = code.emit.inttoptr(address.ir, signature.as_pointer())
    return Int(code, code.emit.call(function, [each.ir for each in arguments]))


def pause(code: Code, unit: VectorUnit) -> None:
    if unit.architecture == "x86_64":
        code.call("llvm.x86.sse2.pause", ir.VoidType())
    else:
        code.call("llvm.aarch64.hint", ir.VoidType(), ir.IntType(32)(1))  # `yield`


def until_zero(cell: Pointer, give_way: Int, unit: VectorUnit) -> None:
    code = cell.code
    done = code.emit.append_basic_block()
    for spins in code.range(0, FOREVER):
        with code.when(load(cell) < 1):
            code.emit.branch(done)
        pause(code, unit)
        with code.when((spins > _SPINS) & give_way.differs(0)):
            call(give_way)
    code.emit.branch(done)
    code.emit.position_at_end(done)
