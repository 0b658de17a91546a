"""The table from which native code runs a sequence of launches."""

from enum import IntEnum
from typing import NamedTuple

from daphne_kernels.simd.units import VectorUnit

MOST_ARGUMENTS = 24  # of one kernel, after its task control


class Column(IntEnum):
    """Of a launch's row. All threads write the first two, so those have a line of their own."""

    COUNTER = 0
    WORKING = 1  # how many threads are inside the kernel
    FUNCTION = 8
    TASKS = 9
    QUOTA = 10
    GRAIN = 11
    ONLY_IF = 12  # the address of an integer that must not be zero, or 0
    PAUSES = 13  # whether threads return to Python after it, so that Ctrl-C is noticed
    ARGUMENTS = 16


ROW = Column.ARGUMENTS + MOST_ARGUMENTS


class SequencePlan(NamedTuple):
    unit: VectorUnit
