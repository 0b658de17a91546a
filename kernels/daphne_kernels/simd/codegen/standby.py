"""Generates the function in which a caller hands a job to threads that are standing by."""

from daphne_kernels.simd.codegen import waiting
from daphne_kernels.simd.codegen.builder import Code, Int, Pointer, Variable
from daphne_kernels.simd.runtime.standby import MOST_ARGUMENTS, SCRATCH_ARGUMENT, Board
from daphne_kernels.simd.units import VectorUnit

_IDLE_SPINS = 1 << 15  # about a millisecond, after which a helper goes back to sleep
_SPINS_PER_YIELD = 64


def generate(unit: VectorUnit) -> Code:
    """The caller gives the job's number. A helper gives 0, and what dismisses it by changing."""
    code = Code(unit, 8, 6)
    address, number, scratch, give_way, requests, known_requests = code.arguments
    board = code.integers(address)
    with code.when(number.differs(0)):
        waiting.add(board + Board.OPEN, number)
        _work(board, scratch)
        waiting.add(board + Board.OPEN, 0 - number)
        waiting.until_zero(board + Board.WORKING, give_way, unit)
        code.finish(0)
    seen, idle = Variable(code.integer(0)), Variable(code.integer(0))
    for _ in code.range(0, waiting.FOREVER):
        is_wanted = ~waiting.load(code.integers(requests)).differs(known_requests)
        with code.when(~(is_wanted & (idle.value < _IDLE_SPINS))):
            waiting.add(board + Board.DEPARTURES, 1)
            code.finish(0)
        with code.when(waiting.load(board + Board.OPEN) > seen.value):
            # Counted before it looks again, a helper is either waited for or finds the job closed.
            waiting.add(board + Board.WORKING, 1)
            with code.when((job := waiting.load(board + Board.OPEN)) > seen.value):
                seen.value = job
                with code.when(waiting.add(board + Board.SEATS, -1) > 0):
                    _work(board, scratch)
                    idle.value = code.integer(0)
            waiting.add(board + Board.WORKING, -1)
        idle.value += 1
        waiting.pause(code, unit)
        with code.when((divmod(idle.value, _SPINS_PER_YIELD)[1] < 1) & give_way.differs(0)):
            waiting.call(give_way)
    code.finish(0)
    return code


def _work(board: Pointer, scratch: Int) -> None:
    code = board.code
    done = code.emit.append_basic_block()
    for _ in code.range(0, waiting.FOREVER):
        arguments = [(board + (Board.ARGUMENTS + at)).integer() for at in range(MOST_ARGUMENTS)]
        arguments[SCRATCH_ARGUMENT] = scratch
        unfinished = waiting.call((board + Board.FUNCTION).integer(), *arguments)
        with code.when(unfinished < 1):
            code.emit.branch(done)
    code.emit.branch(done)
    code.emit.position_at_end(done)
