"""Generates the loop in which each thread goes through a table of launches.

A launch is over when no task is left to draw and no thread is inside its kernel. So a thread never
waits for one that has not started, or that the system has put aside between two launches.
"""

from daphne_kernels.simd.codegen import waiting
from daphne_kernels.simd.codegen.builder import Code, Variable
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS, ROW, Column, SequencePlan


def generate(plan: SequencePlan) -> Code:
    """The function gives 1 if it is to be called again, and 0 when all launches are over."""
    code = Code(plan.unit, 8, 6)
    table, count, resume, shares, give_way, scratch = code.arguments
    position = code.integers(resume)  # no launch before this one has anything left to do
    for number in code.range(waiting.load(position), count):
        row = code.integers(table) + number * ROW
        condition, runs = (row + Column.ONLY_IF).integer(), Variable(code.integer(1))
        with code.when(condition.differs(0)):
            runs.value = code.integers(condition).integer()
        with code.when(runs.value.differs(0)):
            waiting.add(row + Column.WORKING, 1)
            fields = [(row + each).integer() for each in (Column.TASKS, Column.QUOTA, Column.GRAIN)]
            own = [(row + (Column.ARGUMENTS + at)).integer() for at in range(MOST_ARGUMENTS)]
            counter = table + (number * ROW + Column.COUNTER) * 8
            control = counter, fields[0], fields[1], shares, fields[2], scratch
            unfinished = waiting.call((row + Column.FUNCTION).integer(), *control, *own)
            waiting.add(row + Column.WORKING, -1)
            with code.when(unfinished.differs(0)):
                code.finish(1)
            waiting.until_zero(row + Column.WORKING, give_way, plan.unit)
        code.emit.atomic_rmw("max", position.ir, (number + 1).ir, "seq_cst")
        with code.when((row + Column.PAUSES).integer().differs(0)):
            code.finish(1)
    code.finish(0)
    return code
