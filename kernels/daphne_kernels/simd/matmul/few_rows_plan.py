"""The product of a few rows and a matrix, which is read once and in place.

A task is a block of the result's columns.
"""

from typing import Generic, Literal, NamedTuple

from daphne_kernels.epilogues import Epilogue
from daphne_kernels.simd.matmul.plan import Number
from daphne_kernels.simd.runtime.generated import Task
from daphne_kernels.simd.units import VectorUnit

FEW_ROWS = 4  # with more, packing repays itself
BLOCK_COLUMNS = 2048  # at most
STREAMS = {"rows": 8, "columns": 4}  # so many rows or columns of the matrix are read side by side
_MOST_ADDITIONS = 2048  # in one running sum, so that it drifts by less than 1e-5


class FewRowsArguments(NamedTuple, Generic[Number]):
    """The epilogue's operands follow."""

    left: Number
    right: Number
    bias: Number
    result: Number
    rows: Number
    columns: Number
    terms: Number
    step: Number  # in bytes, from one of the matrix's rows or columns to the next
    block: Number


class FewRowsPlan(NamedTuple):
    unit: VectorUnit
    itemsize: int
    layout: Literal["rows", "columns"]
    epilogue: Epilogue
    accesses: tuple[str, ...]

    def task(self) -> Task:
        return Task(scratch_bytes=FEW_ROWS * BLOCK_COLUMNS * self.itemsize)


def most_terms(unit: VectorUnit, itemsize: int, layout: str) -> int:
    at_once = STREAMS["rows"] if layout == "rows" else 2 * unit.vector_bytes // itemsize
    return _MOST_ADDITIONS * at_once
